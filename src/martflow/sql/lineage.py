"""Asks the resolver about every name in a file. That finds its mistakes, and what reaches each column of its result."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from martflow.problems import Location, Problem, counted
from martflow.sql import signatures
from martflow.sql.declarations import ScriptResolver
from martflow.sql.meanings import Meaning, field_of, follow, meanings, why_missing
from martflow.sql.names import TableName
from martflow.sql.reach import ELEMENT, NOTHING, UNLISTED, UNSURE, Origin, Reach, together
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import remembered
from martflow.sql.scopes import LEAVES, Frame
from martflow.sql.types import BOOL, UNKNOWN, Type, unknown, written_type

ShapeOf = Callable[[TableName], Type]
"""Gives the shape of a table: the struct of its columns."""

# Bare words that functions take as arguments, and that sqlglot sometimes reads as columns.
_KEYWORDS = {
    *("microsecond", "millisecond", "second", "minute", "hour", "day", "week", "isoweek", "month", "quarter"),
    *("year", "isoyear", "dayofweek", "dayofyear", "nfc", "nfkc", "nfd", "nfkd"),
    *("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
}
# The arguments whose fields stay apart in the result. Every other argument reaches all of it.
_PASSED_ON: dict[type[exp.Expr], tuple[str, ...]] = {
    **dict.fromkeys((*signatures.CHOOSING, exp.ArrayAgg, exp.Bracket, exp.Cast, exp.TryCast), ("this",)),
    **dict.fromkeys((exp.Struct, exp.Tuple, exp.Array), ("expressions",)),
    **{kind: signatures.MEETING[kind] for kind in (exp.If, exp.Case, exp.Coalesce)},
}
# These can give back the values of an argument as they are.
_COPYING = {
    *_PASSED_ON,
    *(exp.Min, exp.Max, exp.PercentileDisc, exp.Greatest, exp.Least, exp.Nullif, exp.Lag, exp.Lead, exp.GroupConcat),
    *(exp.ArrayReverse, exp.ArraySlice, exp.ArrayConcat, exp.ArrayFirst, exp.ArrayLast),
    *(exp.SafeFunc, exp.Filter, exp.Collate, exp.Distinct, exp.Anonymous),
}
# These leave the fields of their first argument unchanged, as in ARRAY_AGG(row ORDER BY day LIMIT 1)[OFFSET(0)].
_KEEPING_FIELDS = {*signatures.CHOOSING, exp.ArrayAgg, exp.Bracket, exp.Distinct, exp.Struct, exp.Tuple}
_ONLY_NAMING = (exp.Column, exp.Query, exp.Alias, exp.Paren, exp.PropertyEQ)
_ARGUMENTS = TableName("", "", "")
"""Within a function, its arguments count as the columns of this table, by their places."""
_READ_AS_A_WHOLE = (exp.Column, exp.Dot, exp.Query, exp.Exists, exp.Window, exp.Anonymous, *signatures.CHAINED)
_AROUND_KEYS = (exp.Group, exp.Order, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Paren, exp.Ordered)


@dataclass(frozen=True)
class Traced:
    shape: Type
    problems: tuple[Problem, ...] = ()


def trace(analysed: AnalysedSql, text: str, path: str, default_project: str, shape_of: ShapeOf) -> Traced:
    """Finds the result's types and the mistakes. Nothing reaches the result."""
    return _traced(_Tracer(analysed, default_project, shape_of), analysed, text, path, shape_of)


def follow_columns(analysed: AnalysedSql, shape_of: ShapeOf) -> Traced:
    """Also finds what reaches each part of the result. `shape_of` gives each table as `stored` makes it."""
    return _traced(_Tracer(analysed, "", shape_of, keeps_steps=True), analysed, "", "", shape_of)


def stored(shape: Type, table: TableName) -> Type:
    """A table's shape, in which each column and field is its own origin, and so is the choice of its rows."""
    rows = Origin(table)
    rest = _own_reach(rows.at(UNLISTED)) if shape.is_open else NOTHING
    return replace(_at_origin(shape, rows), reach=Reach(deciders=frozenset([rows])), rest=rest)


def origins_of(kind: Type) -> set[Origin]:
    """The columns that it is computed from. A struct stands for its fields, and an empty path for a whole row."""
    found = {each.named for each in kind.total.values}
    return {
        each for each in found if not any((each.table, each.path[:end]) in found for end in range(1, len(each.path)))
    }


def _at_origin(shape: Type, origin: Origin) -> Type:
    places = [origin.at(name) if name else origin for name in shape.names] or [origin]
    rest = _own_reach(origin.at(UNLISTED)) if shape.is_open and shape.name == "STRUCT" else NOTHING
    parts = tuple(map(_at_origin, shape.parts, places))
    return Type(shape.name, parts, shape.names, shape.is_open, reach=_own_reach(origin), rest=rest)


def _own_reach(origin: Origin) -> Reach:
    alone = frozenset([origin])
    return Reach(values=alone, copies=alone)


def _traced(tracer: "_Tracer", analysed: AnalysedSql, text: str, path: str, shape_of: ShapeOf) -> Traced:
    script = analysed.script
    try:
        for statement in script.declarations:
            tracer.declare(statement)
        result = tracer.rows(script.query)
    except RecursionError:
        return Traced(unknown(tracer.doubt))
    # The same mistake is reported once for each line, where it was first met.
    found = (Problem(place_of(node, path, text), message) for node, message in reversed(tracer.mistakes))
    problems = sorted({(each.location.line, each.message): each for each in found}.values())
    if script.first_pipe:
        return Traced(unknown(tracer.doubt), tuple(_beyond_doubt(problems, analysed, shape_of)))
    return Traced(result if result.name == "STRUCT" else unknown(result.total), tuple(problems))


def place_of(node: exp.Expr, path: str, text: str) -> Location:
    """The start of the file for a node such as NULL, whose place sqlglot does not keep."""
    offset = next((each.meta["start"] for each in node.dfs() if "start" in each.meta), 0)
    return Location.of_offset(path, text, offset)


def _beyond_doubt(problems: list[Problem], analysed: AnalysedSql, shape_of: ShapeOf) -> list[Problem]:
    """sqlglot turns pipes into WITH clauses whose scopes differ, so only a name that exists nowhere is a mistake."""
    known = {name.lower() for table in analysed.reads for name in shape_of(table).names}
    for statement in analysed.script.statements:
        known |= {node.alias.lower() for node in statement.find_all(exp.Alias)}
    missing = ((problem, re.match(r"no column (\w+)", problem.message)) for problem in problems)
    return [problem for problem, found in missing if found and found[1].lower() not in known]


class _Tracer(ScriptResolver):
    """Adds to each type the reach of whatever else decides the value, or chooses the rows."""

    def __init__(
        self, analysed: AnalysedSql, default_project: str, shape_of: ShapeOf, keeps_steps: bool = False
    ) -> None:
        super().__init__(analysed, shape_of)
        self._labels = {id(each.node): each.name.short(default_project) for each in analysed.references}
        self._keeps_steps = keeps_steps
        self.doubt = together(*(table.total for table in self._tables.values())).computed().doubtful

    def _typed(self, value: exp.Expr | None, kind: exp.Expr | None) -> Type:
        found = self.of(value).settled() if value else UNKNOWN
        return _as_declared(found, written_type(kind)) if kind else found

    def _argument(self, place: int, kind: Type) -> Type:
        if not self._keeps_steps:
            return kind
        return _at_origin(kind, Origin(_ARGUMENTS, (str(place),))).mapped(lambda reach: Reach(copies=reach.copies))

    def label(self, frame: Frame) -> str:
        return self._labels.get(id(frame.node)) or super().label(frame)

    def value(self, column: exp.Column, path: list[exp.Expr]) -> Type:
        """Where a name has several meanings all count, so that neither an error nor a spared mart rests on a guess."""
        found, fields = list(meanings(column, path, self)), path[1:]
        if len(found) == 1:
            return field_of(found[0], fields, self)
        if not found:
            if not fields and column.name.lower() in _KEYWORDS and _is_option(column):
                return UNKNOWN
            return self.report(path[0], why_missing(column, path, self))
        ends = [each._replace(type=end) for each in found if isinstance(end := follow(each.type, fields), Type)]
        return _any_of(ends) if ends else field_of(found[0], fields, self)

    def infer(self, node: exp.Expr) -> Type:
        kind = super().infer(node)
        if isinstance(node, _ONLY_NAMING):
            return kind
        passed_on = _PASSED_ON.get(type(node), ())
        others = [each for each in node.iter_expressions() if each.arg_key not in passed_on]
        match node:
            case exp.Dot() if not isinstance(node.expression, exp.Identifier | exp.Star):
                # `dataset.function(x)`, or a chained call such as `(x).upper()`, where sqlglot takes x for a name.
                is_name = all(isinstance(each, exp.Column | exp.Dot | exp.Identifier) for each in node.this.walk())
                return kind.reached(self._reach_of([node.expression]).computed(), NOTHING if is_name else self.doubt)
            case exp.Dot():
                return kind
            case exp.Exists():
                return BOOL.reached(self.rows(node.this).reach, self._step(node))
            case exp.Cast():
                kind = _as_declared(self.of(node.this), kind)
            case exp.Nullif():
                kind = kind.mapped(Reach.computed).mapped(self.of(node.this).total.__or__)
            case exp.Anonymous() if kind.total.copies:
                kind = kind.mapped(lambda reach: self._with_arguments(reach, node))
            case exp.Window() if node.args.get("alias") and node.parent_select:
                kind = kind.reached(self._named_windows(node.parent_select).computed())
        return _result_of(node, kind, self._reach_of(others).computed() | self._step(node))

    def _step(self, node: exp.Expr) -> Reach:
        return Reach(steps=frozenset(_steps_of(node))) if self._keeps_steps else NOTHING

    def _with_arguments(self, reach: Reach, call: exp.Anonymous) -> Reach:
        """That of a function's result, with what this call gives it in place of its arguments."""
        copies = {each for each in reach.copies if each.table != _ARGUMENTS}
        for _, (place, *path) in (each.named for each in reach.copies - copies):
            value = self.of(call.expressions[int(place)]) if int(place) < len(call.expressions) else UNKNOWN
            for name in path:
                value = (value.element if value.name == "ARRAY" else value).member(name) or UNKNOWN
            copies |= value.total.copies
        return reach._replace(copies=frozenset(copies))

    @remembered
    def row(self, frame: Frame) -> Type:
        row = super().row(frame)
        return row.reached(row.reach.with_step(ELEMENT)) if isinstance(frame.node, exp.Unnest) else row

    @remembered
    def rows(self, query: exp.Expr) -> Type:
        if clause := query.args.get("with_"):
            for cte in clause.expressions:  # One that nothing reads may have mistakes too.
                self.cte(cte)
        joined = self._from_reach(self.scopes.from_clause(query))
        result = super().rows(query).reached(joined.deciding)
        # Order chooses rows under LIMIT, and shows in arrays. Only a table's own rows have none.
        order = self._keys(query.args.get("order"), query)
        result = result.reached(order.deciding) if query.parent or query.args.get("limit") else result
        if isinstance(query, exp.SetOperation) and (query.args.get("distinct") or not isinstance(query, exp.Union)):
            return result.reached(self.rows(query.this).total.deciding, self.rows(query.expression).total.deciding)
        return result.reached(together(*self._row_choices(query)).deciding) if isinstance(query, exp.Select) else result

    def _from_reach(self, frame: Frame | None) -> Reach:
        if not frame:
            return NOTHING
        reaches = [*map(self._from_reach, frame.inputs), self.star(frame).reach]
        if condition := frame.node.args.get("on") or frame.node.args.get("version"):
            reaches.append(self._reach_of([condition]))
        return together(*reaches, self.doubt if frame.node.args.get("method") else NOTHING)

    def _row_choices(self, select: exp.Select) -> Iterator[Reach]:
        self._named_windows(select)  # One that nothing uses may have mistakes too.
        yield self._reach_of(map(select.args.get, ("where", "having", "qualify")))
        if select.args.get("distinct"):
            yield self.selected(select).total
        if select.args.get("laterals") or select.args.get("match"):
            yield self.doubt
        yield self._keys(group := select.args.get("group"), select)
        if group and group.args.get("all"):
            yield from (self.columns_of(item, select).total for item in select.expressions if not _aggregates(item))

    def _named_windows(self, select: exp.Select) -> Reach:
        return self._reach_of(each for window in select.args.get("windows") or () for each in window.iter_expressions())

    def _keys(self, clause: exp.Expr | None, query: exp.Expr) -> Reach:
        """The reach of GROUP BY or ORDER BY, in which a number stands for a column of the result."""
        if not clause:
            return NOTHING
        reach, result = self._reach_of([clause]), self.selected(query)
        around = (*_AROUND_KEYS, exp.Tuple) if isinstance(clause, exp.Group) else _AROUND_KEYS
        for number in clause.walk(prune=lambda node: not isinstance(node, around)):
            if isinstance(number, exp.Literal) and number.is_int:
                if result.is_open or result.name != "STRUCT":
                    reach |= result.total.doubtful if result.is_open else result.total
                elif 1 <= int(number.name) <= len(result.parts):
                    reach |= result.parts[int(number.name) - 1].total
                else:
                    selects = counted(len(result.parts), "column")
                    self.report(number, f"there is no column {number.name}: the query selects {selects}.")
        return reach

    def _reach_of(self, nodes: Iterable[exp.Expr | None]) -> Reach:
        """Checks the names in some expressions. It loops, since a long chain of ORs is a deep tree."""
        reaches, steps, pending = [], set[str](), [node for node in nodes if node][::-1]
        while pending:
            node = pending.pop()
            if isinstance(node, _READ_AS_A_WHOLE):
                reaches.append(self.of(node).total)
                continue
            steps.update(_steps_of(node) if self._keeps_steps else ())
            if type(node) not in LEAVES:
                pending += node.iter_expressions(reverse=True)
        return together(*reaches, Reach(steps=frozenset(steps)) if steps else NOTHING)


def _any_of(found: Sequence[Meaning]) -> Type:
    """The likeliest meaning gives the values, and any other may decide them."""
    likeliest = next((each for each in found if not each.is_guess), found[0])
    kind, others = likeliest.type, [each.type for each in found if each is not likeliest]
    reach = together(*(each.total for each in others)).deciding
    if found[0].is_guess and not (likeliest.row_of or likeliest.is_variable):
        reach = reach.with_step(UNSURE)
    is_of_one_type = all((each, each.is_open) == (kind, kind.is_open) for each in others)
    return kind.reached(reach) if is_of_one_type else unknown(kind.total, reach)


def _result_of(node: exp.Expr, kind: Type, added: Reach) -> Type:
    """`kind` has the reach of the arguments that it passes on. `added` is that of the others, and the node's step."""
    if not added and not kind.total:
        return kind
    is_a_subquery = isinstance(node, exp.Array) and len(node.expressions) == 1
    if kind.parts and (type(node) in _KEEPING_FIELDS or is_a_subquery):
        return kind.reached(added)
    return kind.mapped(lambda reach: (reach if type(node) in _COPYING else reach.computed()) | added)


def _steps_of(node: exp.Expr) -> list[str]:
    if isinstance(node, exp.Literal | exp.Var | exp.Boolean | exp.Parameter):
        return [f"{node.key} {node.this}"]
    if isinstance(node, exp.Anonymous):
        return [node.name.lower()]
    return [] if type(node) in LEAVES or isinstance(node, exp.Null | exp.Paren | exp.Alias) else [node.key]


def _as_declared(value: Type, declared: Type) -> Type:
    """A cast keeps the fields of a struct apart."""
    if not declared.parts or value.is_open or (value.name, len(value.parts)) != (declared.name, len(declared.parts)):
        return declared.mapped(lambda _: value.total) if value.total else declared
    return replace(declared, parts=tuple(map(_as_declared, value.parts, declared.parts)), reach=value.reach)


def _is_option(column: exp.Column) -> bool:
    """Elsewhere `month` is a column like any other, as in DATE(year, month, 1)."""
    if isinstance(column.parent, exp.Anonymous):
        return column.index != 0
    return isinstance(column.parent, exp.Week | exp.WeekStart) or column.arg_key in ("unit", "form")


def _aggregates(item: exp.Expr) -> bool:
    return any(call.find_ancestor(exp.Window, exp.Select) is item.parent for call in item.find_all(exp.AggFunc))
