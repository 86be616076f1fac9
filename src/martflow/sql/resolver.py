"""The one resolver of names and types. It answers one question at a time, so a query pays only for what is asked.

sqlglot's own `qualify` and `annotate_types` stop at the first mistake, refuse some valid SQL and lose the fields of
structs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sqlglot import exp

from martflow.problems import counted, listed, suggestion
from martflow.sql import expressions
from martflow.sql.meanings import MISTAKEN, field_of, likeliest
from martflow.sql.pivots import pivoted
from martflow.sql.reach import NOTHING, Reach
from martflow.sql.scopes import Frame, Scopes, names_rows, written_name
from martflow.sql.syntax import left_operands, output_name, star_of
from martflow.sql.types import INT64, NULL, UNKNOWN, Type, by_name, side_by_side, struct_of, supertype, unknown

MOST_ROUNDS = 200
"""A query that reads its own result is followed until nothing changes, which takes at most a round for each column."""

R = TypeVar("R", bound="Resolver")
N = TypeVar("N")


def remembered(method: Callable[[R, N], Type]) -> Callable[[R, N], Type]:
    def answer(self: R, node: N) -> Type:
        key = (method, id(node))
        if (known := self.answers.get(key)) is None:
            known = self.answers[key] = method(self, node)
        return known

    return answer


@dataclass
class Resolver:
    scopes: Scopes
    stored: Callable[[exp.Table], Type]
    """Gives the columns of a table in the warehouse."""
    returned: Callable[[exp.Anonymous], Type | None]
    """Gives None unless the function is one that the user defined."""
    variables: Mapping[str, Type] = field(default_factory=dict)
    doubt: Reach = NOTHING
    """The reach of something that cannot be followed."""
    mistakes: list[tuple[exp.Expr, str]] = field(default_factory=list)
    """Those that were met on the way to the answers."""
    answers: dict[tuple[Any, int], Type] = field(default_factory=dict)

    def report(self, node: exp.Expr, message: str) -> Type:
        self.mistakes.append((node, message))
        return MISTAKEN

    @remembered
    def of(self, node: exp.Expr | None) -> Type:
        """The type of an expression."""
        return NULL if node is None else self.infer(node)

    def infer(self, node: exp.Expr) -> Type:
        try:
            return expressions.infer(node, self)
        except RecursionError:
            return unknown(self.doubt)

    def value(self, column: exp.Column, path: list[exp.Expr]) -> Type:
        """The type of a path such as `o.address.city`, which starts with the parts of `column`."""
        meaning = likeliest(column, path, self)
        return field_of(meaning, path[1:], self) if meaning else UNKNOWN

    def rows(self, query: exp.Expr) -> Type:
        """The result of a query. That of SELECT AS VALUE need not be a struct."""
        result = self.selected(query)
        if query.args.get("kind") != "VALUE":
            return result
        return result.parts[0].settled() if len(result.parts) == 1 else unknown(result.total)

    @remembered
    def selected(self, query: exp.Expr) -> Type:
        """The columns of a query, as its own ORDER BY sees them."""
        if isinstance(query, exp.Select):
            return side_by_side(*(self.columns_of(item, query) for item in query.expressions))
        if isinstance(query, exp.SetOperation):
            return self._combined(query)
        return self.rows(query.this) if isinstance(query, exp.Subquery) else unknown(self.doubt)

    def columns_of(self, item: exp.Expr, select: exp.Expr) -> Type:
        """What one item of a SELECT list adds to the result."""
        if not (star := star_of(item)):
            name, value = output_name(item), self.of(item)
            if name == "*":  # `project.dataset.table`.*
                return Type("STRUCT", is_open=True, rest=value.total)
            # A misspelt column has a misspelt name, for which its readers are not to blame.
            return Type("STRUCT", (value,), (name,), is_open=value is MISTAKEN and not isinstance(item, exp.Alias))
        frame = self.scopes.from_clause(select)
        source = self.star(frame) if star is item else self.spread(self.of(item))
        excepted, replaced = star.args.get("except_") or [], star.args.get("replace") or []
        is_open = source.is_open
        for each in [*excepted, *(each.args.get("alias") or each for each in replaced)]:
            if not source.member(each.name):
                label = self.label(frame) if star is item and frame else item.sql("bigquery").partition(".*")[0]
                self.report(each, f"no column {each.name} in {label}.{suggestion(each.name, source.names)}")
                is_open = True
        values = {each.alias.lower(): self.of(each) for each in replaced}
        kept = source.without(each.name for each in excepted).members
        rows = source.reach.deciding
        members = [(name, values.get(name.lower()) or kind.settled().reached(rows)) for name, kind in kept]
        members += ((each.alias, self.of(each)) for each in replaced if not source.named(each.alias))
        rest = source.rest | rows if is_open else NOTHING
        return replace(struct_of(members), is_open=is_open, rest=rest)

    def spread(self, row: Type) -> Type:
        """The fields of a value as columns, as in `value.*`."""
        return row if row.name == "STRUCT" else Type("STRUCT", is_open=True, reach=row.reach, rest=row.total)

    def _combined(self, operation: exp.SetOperation) -> Type:
        for earlier in left_operands(operation, (exp.SetOperation,)):
            self.rows(earlier)
        left, right = self.rows(operation.this), self.rows(operation.expression)
        right = right if isinstance(operation, exp.Union) else right.deciding
        if operation.args.get("by_name") or operation.kind or operation.side:
            return self._matched_by_name(operation, self.spread(left), self.spread(right))
        are_known = all(side.name == "STRUCT" and not side.is_open for side in (left, right))
        if are_known and len(left.parts) != len(right.parts):
            widths = f"has {counted(len(right.parts), 'column')}, and the other has {len(left.parts)}"
            self.report(operation.right, f"this side of {operation.key.upper()} {widths}. Give both the same columns.")
        return supertype((left, right))

    def _matched_by_name(self, operation: exp.SetOperation, left: Type, right: Type) -> Type:
        both, mode = by_name(left, right, supertype), (operation.side or operation.kind).upper()
        if wanted := operation.args.get("on"):
            members = ((each.name, next(iter(both.named(each.name)), both.unlisted(each.name))) for each in wanted)
            return struct_of(members).reached(both.reach)
        if mode in ("FULL", "OUTER") or (both.is_open and not mode):
            return both
        if both.is_open:
            return Type("STRUCT", is_open=True, reach=both.reach, rest=both.total.computed().doubtful)
        only_left, only_right = left.without(right.names).names, right.without(left.names).names
        if not mode and (odd := next(filter(None, (*only_left, *only_right)), None)):
            cause = f"only one side of {operation.key.upper()} BY NAME has the column {odd}"
            self.report(operation.right, f"{cause}. Give both the same columns.")
            return replace(both, is_open=True)
        return both.without(only_right if mode == "LEFT" else [*only_left, *only_right])

    def cte(self, cte: exp.CTE) -> Type:
        key = ("cte", id(cte))
        if key not in self.answers:
            self.answers[key] = unknown(self.doubt)  # What a definition sees that needs itself from the start.
            is_recursive = cte.parent and cte.parent.args.get("recursive") and isinstance(cte.this.unnest(), exp.Union)
            self.answers[key] = self._recursive(cte) if is_recursive else self.rows(cte.this)
        return self.answers[key]

    def _recursive(self, cte: exp.CTE) -> Type:
        result, earlier = self.rows(cte.this.unnest().this), self.answers
        for _ in range(MOST_ROUNDS):
            # Each round forgets the answers of the last, which rest on a result that has since changed.
            self.answers = {**earlier, ("cte", id(cte)): result}
            result, before = self.rows(cte.this), result
            if result.is_same(before):
                return result
        return unknown(self.doubt)

    @remembered
    def row(self, frame: Frame) -> Type:
        """What the alias of a FROM item stands for."""
        match node := frame.node:
            case exp.Table() if names_rows(node):
                cte = self.scopes.of(node).cte(node)
                return self.cte(cte) if cte else self.stored(node)
            case exp.Subquery():
                return self.rows(node)
            case exp.Unnest():
                element, *others = (self.of(array).element.settled() for array in node.expressions)
                return unknown(element.total, *(each.total for each in others)) if others else element
            case exp.Pivot():
                return pivoted(node, frame.inputs[0], self)
            case exp.Values():
                first_row = map(self.of, node.expressions[0].expressions)
                return struct_of(zip(node.alias_column_names, first_row, strict=False))
        return unknown(self.doubt)

    @remembered
    def star(self, frame: Frame | None) -> Type:
        """The columns that a FROM clause, or a part of one, brings into sight."""
        if not frame:
            return struct_of(())
        if isinstance(frame.node, exp.Join):
            return self._joined(frame.node, *frame.inputs)
        value = self.row(frame)
        if value.name == "STRUCT" and not isinstance(frame.node, exp.Unnest):
            return value
        # A value that is no struct is one column, named as its item is.
        has_fields = value.name == "STRUCT" or value.is_open
        columns = self.spread(value) if has_fields else struct_of([(frame.alias, value)]).reached(value.reach)
        if isinstance(frame.node, exp.Unnest) and frame.node.args.get("offset"):
            return side_by_side(columns, struct_of([(frame.node.text("offset") or "offset", INT64)]))
        return columns

    def _joined(self, join: exp.Join, *sides: Frame) -> Type:
        keys = [key.this if isinstance(key, exp.Column) else key for key in join.args.get("using") or ()]
        left, right = ({each.alias.lower() for each in side.items if not each.is_in_backticks} for side in sides)
        for alias in (left & right) - {"", *(key.name.lower() for key in keys)}:
            self.report(join.this, f"two tables in this FROM are called {alias}. Give one another name with AS.")
        shared = struct_of((key.name, self._shared_key(key, join, sides)) for key in keys)
        columns = side_by_side(shared, *(self.star(side).without(shared.names) for side in sides))
        return columns.reached(shared.total.deciding)

    def _shared_key(self, key: exp.Expr, join: exp.Join, sides: Sequence[Frame]) -> Type:
        """It has the values of the side whose rows are all kept."""
        left, right = (self._key(key, side) for side in sides)
        return supertype(
            (
                left.deciding if join.side == "RIGHT" else left,
                right if join.side in ("RIGHT", "FULL") else right.deciding,
            )
        )

    def _key(self, key: exp.Expr, side: Frame) -> Type:
        name, columns = key.name, self.star(side)
        if len(columns.named(name)) > 1:
            return self.report(key, f"USING: the column {name} is ambiguous in {self.label(side)}. Join with ON.")
        found = columns.member(name) or next(map(self.row, side.called(name)), None)
        return found or self.report(key, f"no column {name} in {self.label(side)}.{suggestion(name, columns.names)}")

    def label(self, frame: Frame) -> str:
        """What messages call it."""
        match node := frame.node:
            case exp.Join():
                return listed(list(dict.fromkeys(map(self.label, frame.items))))
            case exp.Pivot():
                return "the result of the pivot"
            case exp.Table() if names_rows(node):
                return written_name(node)
            case exp.Unnest():
                return frame.alias or output_name(node.expressions[0]) or "the array"
        return frame.alias or ("the subquery" if isinstance(node, exp.Subquery) else "the table function")
