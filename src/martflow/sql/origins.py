"""Which stored columns each column of a query comes from, and what is done to them on the way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlglot import exp

from martflow.sql import signatures
from martflow.sql.declarations import ScriptResolver
from martflow.sql.meanings import PSEUDO_COLUMNS, field_of, meanings
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import remembered
from martflow.sql.scopes import LEAVES, Frame
from martflow.sql.syntax import star_of
from martflow.sql.types import UNKNOWN, Type, array_of, struct_of, written_type

ELEMENT, UNSURE = "unnest", "?"
"""Steps that no function makes: taking an array's elements, and a way that cannot be followed."""
_ARGUMENTS = TableName("", "", "")
"""Within a function, its arguments count as the columns of this table, by their places."""
_ONLY_NAMING = (exp.Column, exp.Alias, exp.Paren, exp.Query, exp.Struct, exp.Tuple, exp.PropertyEQ)
# What these return has the fields of their first argument, as in ARRAY_AGG(row ORDER BY day LIMIT 1)[OFFSET(0)].
_KEEPING_FIELDS = (*signatures.CHOOSING, exp.ArrayAgg, exp.Bracket, exp.Distinct)
_HANDING_ON: dict[type[exp.Expr], tuple[str, ...]] = {
    **dict.fromkeys(signatures.CHOOSING, ("this",)),
    **dict.fromkeys((exp.Min, exp.Max, exp.PercentileDisc, exp.Nullif, exp.Cast, exp.TryCast), ("this",)),
    **dict.fromkeys((exp.SafeFunc, exp.Filter, exp.Collate, exp.ArrayReverse, exp.ArraySlice), ("this",)),
    **dict.fromkeys((exp.ArrayAgg, exp.Bracket, exp.ArrayFirst, exp.ArrayLast, exp.GroupConcat), ("this",)),
    **dict.fromkeys((exp.Distinct, exp.Array), ("expressions",)),
    **{
        kind: signatures.MEETING[kind]
        for kind in (exp.Coalesce, exp.Greatest, exp.Least, exp.ArrayConcat, exp.Lag, exp.Lead, exp.If, exp.Case)
    },
}
"""The arguments whose values each of these can give back as they are."""
_READ_AS_A_WHOLE = (exp.Column, exp.Dot, exp.Query, exp.Anonymous, *signatures.CHAINED)


class Origin(NamedTuple):
    table: TableName
    path: tuple[str, ...] = ()
    """Of a column or a nested field, in lower case. Empty for the whole row."""


@dataclass(frozen=True, eq=False)
class Sourced(Type):
    """A type that knows where its values come from. To the resolver it is a type like any other."""

    origins: frozenset[Origin] = field(default=frozenset(), repr=False)
    steps: frozenset[str] = field(default=frozenset(), repr=False)
    """The functions, operators and constants that went into it. None if it passes through unchanged."""
    copies: frozenset[Origin] = field(default=frozenset(), repr=False)
    """The origins whose values it can hold unchanged, if only in some rows, as after a COALESCE or a UNION."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and (self.name, self.parts, self.names) == (other.name, other.parts, other.names)

    __hash__ = Type.__hash__

    @property
    def element(self) -> Type:
        element = super().element
        inner = element if self.parts else self
        return _sourced(element, origins_of(inner), steps_of(inner) | {ELEMENT}, copies_of(inner))

    def member(self, name: str) -> Type | None:
        found = super().member(name)
        if found is None or self.named(name) or self.name == "ARRAY":
            return found
        return _sourced(found, self.origins, self.steps | {name}) if self.name == "JSON" else self.unlisted(name, found)

    def unlisted(self, name: str, kind: Type) -> "Sourced":
        """A member that is known only by being used."""
        copies = [Origin(table, (*path, name.lower())) for table, path in self.copies]
        if self.steps - {ELEMENT}:
            return _sourced(kind, self.origins, self.steps, copies)
        return _sourced(kind, (Origin(table, (*path, name.lower())) for table, path in self.origins), (), copies)


def _sourced(kind: Type, origins: Iterable[Origin], steps: Iterable[str], copies: Iterable[Origin] = ()) -> Sourced:
    traits = (kind.name, kind.parts, kind.names, kind.is_open, kind.literal)
    return Sourced(*traits, origins=frozenset(origins), steps=frozenset(steps), copies=frozenset(copies))


def copies_of(kind: Type) -> frozenset[Origin]:
    return kind.copies if isinstance(kind, Sourced) else frozenset().union(*map(copies_of, kind.parts))


def _holding(kind: Type, values: Sequence[Type]) -> Sourced:
    """The same, knowing that it can hold these values, or as an array hold them as its elements."""
    if kind.name == "ARRAY":
        values = [each if each.name == "ARRAY" else array_of(each) for each in values]
    else:
        values = [each.element if each.name == "ARRAY" else each for each in values]
    parts = tuple(
        _holding(part, [each.parts[index] if len(each.parts) == len(kind.parts) else each for each in values])
        for index, part in enumerate(kind.parts)
    )
    copies = frozenset().union(*map(copies_of, values))
    return _sourced(replace(kind, parts=parts), origins_of(kind), steps_of(kind), copies)


def origins_of(kind: Type) -> frozenset[Origin]:
    return kind.origins if isinstance(kind, Sourced) else frozenset().union(*map(origins_of, kind.parts))


def steps_of(kind: Type) -> frozenset[str]:
    if isinstance(kind, Sourced):
        return kind.steps
    return frozenset({kind.name.lower()}).union(*map(steps_of, kind.parts)) if kind.parts else frozenset()


def stored(shape: Type, origin: Origin) -> Sourced:
    """A table's shape, in which each column and field is its own origin."""
    places = [Origin(origin.table, (*origin.path, name.lower())) for name in shape.names] or [origin]
    return _sourced(replace(shape, parts=tuple(map(stored, shape.parts, places))), [origin], (), [origin])


def trace_origins(analysed: AnalysedSql, shape_of: Callable[[TableName], Type]) -> Type:
    """The query's result. `shape_of` gives each table as `stored` makes it."""
    resolver = _OriginResolver(analysed, shape_of)
    try:
        for statement in analysed.script.declarations:
            resolver.declare(statement)
        result = resolver.rows(analysed.script.query)
    except RecursionError:
        return UNKNOWN
    # sqlglot gives the stages of a pipe other scopes than BigQuery does.
    return result if result.name == "STRUCT" and not analysed.script.first_pipe else UNKNOWN


def _computed(kind: Type, inputs: Sequence[Type], steps: Iterable[str] = ()) -> Sourced:
    """Every part of it comes from all the inputs."""
    origins, steps = frozenset().union(*map(origins_of, inputs)), frozenset(steps).union(*map(steps_of, inputs))

    def whole(part: Type) -> Sourced:
        return _sourced(replace(part, parts=tuple(map(whole, part.parts))) if part.parts else part, origins, steps)

    return whole(kind)


def _either(kind: Type, sides: Sequence[Type]) -> Sourced:
    """A value that is now one side's and now another's."""
    sides = [side for side in sides if side.name != "NULL"]
    if kind.parts and all(len(side.parts) == len(kind.parts) and not side.is_open for side in sides):
        parts = tuple(_either(part, [side.parts[index] for side in sides]) for index, part in enumerate(kind.parts))
        return replace(_holding(_computed(kind, sides), sides), parts=parts)
    return _holding(_computed(kind, sides, [UNSURE] if kind.parts else ()), sides)


class _OriginResolver(ScriptResolver):
    def _typed(self, value: exp.Expr | None, kind: exp.Expr | None) -> Type:
        found = self.of(value).settled() if value else UNKNOWN
        return _holding(_computed(written_type(kind) if kind else found, [found]), [found])

    def _argument(self, place: int, kind: Type) -> Type:
        def copied(part: Type) -> Sourced:
            return _sourced(replace(part, parts=tuple(map(copied, part.parts))), (), (), copies_of(part))

        return copied(stored(kind, Origin(_ARGUMENTS, (str(place),))))

    def _with_arguments(self, result: Type, call: exp.Anonymous) -> Sourced:
        """A function's result, with what this call gives it in place of its arguments."""
        copies = {each for each in copies_of(result) if each.table != _ARGUMENTS}
        for _, (place, *path) in copies_of(result) - copies:
            value = self.of(call.expressions[int(place)]) if int(place) < len(call.expressions) else UNKNOWN
            for name in path:
                value = (value.element if value.name == "ARRAY" else value).member(name) or UNKNOWN
            copies |= copies_of(value)
        parts = tuple(self._with_arguments(each, call) for each in result.parts)
        return _sourced(replace(result, parts=parts), (), (), copies)

    def value(self, column: exp.Column, path: list[exp.Expr]) -> Type:
        name, found = path[0].name, list(meanings(column, path, self))
        sure = next((each for each in found if not each.is_guess), None)
        if sure and name.lower() not in PSEUDO_COLUMNS and (sure is found[0] or sure.row_of or sure.is_variable):
            return field_of(sure, path[1:], self)
        # No table is known to have it. It is clear whose it is only if just one can.
        frames = (scope.frame for scope in self.scopes.of(column).levels() if scope.frame)
        rows = [self.row(item) for frame in frames for item in frame.items]
        able = [row for row in rows if row.is_open or name.lower() in PSEUDO_COLUMNS]
        kind = field_of(sure, path[1:], self) if sure else UNKNOWN
        if len(able) != 1 or not isinstance(able[0], Sourced) or (sure and sure is not found[0] and origins_of(kind)):
            return _holding(_computed(kind, [kind], [UNSURE]), [kind])
        value: Type = able[0].unlisted(name, kind)
        for part in path[1:]:
            value = value.member(part.name) or UNKNOWN
        return value

    def infer(self, node: exp.Expr) -> Type:
        kind = super().infer(node)
        is_path = isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier | exp.Star)
        if is_path or isinstance(node, _ONLY_NAMING):
            return kind
        inputs, steps = [kind] if isinstance(node, exp.Anonymous) else [], set(_step_of(node))
        # What stands before the dot of a call is its dataset. It loops, since a long chain of ORs is a deep tree.
        pending = [node.expression] if isinstance(node, exp.Dot) else list(node.iter_expressions())
        while pending:
            if isinstance(each := pending.pop(), _READ_AS_A_WHOLE):
                inputs.append(self.of(each))
            else:
                steps.update(_step_of(each))
                pending += () if type(each) in LEAVES else each.iter_expressions()
        whole = _computed(kind, inputs, steps)
        keeps_fields = isinstance(node, _KEEPING_FIELDS) or (isinstance(node, exp.Array) and len(node.expressions) == 1)
        result = replace(whole, parts=kind.parts) if keeps_fields else whole
        if isinstance(node, exp.Anonymous):  # The body of a function gives its result.
            return _holding(result, [self._with_arguments(kind, node)])
        handed_on = [each for each in node.iter_expressions() if each.arg_key in _HANDING_ON.get(type(node), ())]
        if isinstance(node, exp.Bracket) and handed_on:
            return _holding(result, [kind])
        return _holding(result, list(map(self.of, handed_on))) if handed_on else result

    @remembered
    def selected(self, query: exp.Expr) -> Type:
        result = super().selected(query)
        if isinstance(query, exp.SetOperation):
            sides = [self.rows(query.this), *([self.rows(query.expression)] if isinstance(query, exp.Union) else ())]
            if not (query.args.get("by_name") or query.kind or query.side):
                return _either(result, sides)
            columns = (
                _either(kind, [*filter(None, (side.member(name) for side in sides))]) for name, kind in result.members
            )
            return replace(result, parts=tuple(columns))
        if isinstance(query, exp.Select) and result.is_open:
            # The columns that are not listed are those of the table under its star.
            starred = [row for row in self._starred(query) if row.is_open]
            if len(starred) == 1:
                only = starred[0]
                return _sourced(result, origins_of(only), steps_of(only) - {ELEMENT}, copies_of(only))
            return _sourced(result, (), [UNSURE])
        return result

    def _starred(self, select: exp.Select) -> Iterator[Type]:
        for item in select.expressions:
            if star := star_of(item):
                yield from map(self.row, self.scopes.from_items(select)) if star is item else [self.of(item)]

    @remembered
    def row(self, frame: Frame) -> Type:
        row, node = super().row(frame), frame.node
        if not isinstance(node, exp.Pivot):
            return row
        choice = node.args["fields"][0]
        chosen = choice.expressions if node.unpivot else [choice.this]
        inputs = [self.of(column) for each in chosen for column in each.find_all(exp.Column)]
        kept = self.star(frame.inputs[0]).without(column.name for column in node.find_all(exp.Column))
        held = inputs if node.unpivot else []
        made = (
            kind if kept.named(name) else _holding(_computed(kind, [kind, *inputs], [node.key]), [kind, *held])
            for name, kind in row.members
        )
        return replace(row, parts=tuple(made))

    @remembered
    def star(self, frame: Frame | None) -> Type:
        columns = super().star(frame)
        if not frame or not isinstance(join := frame.node, exp.Join) or not (keys := join.args.get("using")):
            return columns
        sides = {"RIGHT": frame.inputs[1:], "FULL": frame.inputs}.get(join.side, frame.inputs[:1])
        shared = struct_of(
            (name, _either(kind, [self.star(side).member(name) or UNKNOWN for side in sides]))
            for name, kind in columns.members[: len(keys)]
        )
        return replace(columns, parts=shared.parts + columns.parts[len(keys) :])


def _step_of(node: exp.Expr) -> list[str]:
    if isinstance(node, exp.Literal | exp.Var | exp.Boolean | exp.Parameter):
        return [f"{node.key} {node.this}"]
    if isinstance(node, exp.Anonymous):
        return [node.name.lower()]
    return [] if type(node) in LEAVES or isinstance(node, exp.Null | exp.Paren | exp.Alias) else [node.key]
