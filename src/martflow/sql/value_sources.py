"""Follows a value back, through CTEs, variables and functions, to what it is made from."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sqlglot import exp

from martflow.sql.definitions import Definitions
from martflow.sql.names import TableName
from martflow.sql.outputs import Outputs, is_value_table
from martflow.sql.references import RUN_DATE, AnalysedSql
from martflow.sql.scopes import Frame
from martflow.sql.statements import CLOCKS
from martflow.sql.syntax import first_select, selected_as, star_of

WHOLE_ROW = "*"


class Sources(NamedTuple):
    columns: frozenset[tuple[TableName, str]] = frozenset()
    has_date: bool = False
    """It is made from @run_date, in one branch of a union at least."""
    clocks: frozenset[int] = frozenset()
    """The ids of the calls of CURRENT_DATE and its kin."""
    has_more: bool = False
    """It is also made from something else, such as a count, or a branch of a union that has no date."""


def merged(parts: Iterable[Sources]) -> Sources:
    found = Sources()
    for part in parts:
        found = Sources(
            found.columns | part.columns,
            found.has_date or part.has_date,
            found.clocks | part.clocks,
            found.has_more or part.has_more,
        )
    return found


class ValueSources:
    def __init__(self, analysed: AnalysedSql) -> None:
        self._scopes, self.outputs = analysed.scopes, Outputs(analysed)
        self._definitions = Definitions(analysed, self.outputs)
        self._found: dict[tuple[int, str], Sources] = {}

    def of(self, node: exp.Expr) -> Sources:
        return self._once(node, "", lambda: merged(self._parts(node)))

    def of_result(self, query: exp.Expr, name: str) -> Sources:
        """Of one column of a query's result."""
        return self._once(query, name, lambda: self._result(query, name))

    def of_items(self, items: Iterable[Frame], name: str) -> Sources:
        return merged(self._item(item, name) for item in items)

    def _once(self, node: exp.Expr, name: str, find: Callable[[], Sources]) -> Sources:
        key = (id(node), name)
        if key not in self._found:
            self._found[key] = Sources()  # For a CTE that reads itself.
            self._found[key] = find()
        return self._found[key]

    def _parts(self, node: exp.Expr) -> Iterator[Sources]:
        for each in node.walk(prune=lambda inner: isinstance(inner, exp.Query | exp.Column | exp.Exists)):
            if isinstance(each, exp.Query):
                yield self.of_result(each, WHOLE_ROW)
            elif isinstance(each, exp.Column):
                yield self._column(each)
            elif isinstance(each, exp.Parameter):
                yield Sources(has_date=each.name.lower() == RUN_DATE)
            elif isinstance(each, CLOCKS):
                yield Sources(clocks=frozenset([id(each)]))
            elif isinstance(each, exp.Count | exp.Window | exp.Exists | exp.Rand):
                yield Sources(has_more=True)
            elif function := self._definitions.function_called(each):
                yield self._without_arguments(function.body)

    def _without_arguments(self, body: exp.Expr) -> Sources:
        """What a function adds to its arguments. Those of one call must not count for another."""
        found = []
        for each in body.walk():
            if isinstance(each, (exp.Parameter, *CLOCKS)):
                found.append(self.of(each))
            elif function := self._definitions.function_called(each):
                found.append(self._without_arguments(function.body) if function.body is not body else Sources())
            elif isinstance(each, exp.Column) and not self._definitions.parameter(each) and each.parent_select:
                found.append(self.of(each))
        return merged(found)

    def _column(self, column: exp.Column) -> Sources:
        first, *rest = (part.name.lower() for part in column.parts)
        if alias := selected_as(column, self._scopes.of(column)):
            return self.of(alias)
        if variable := self._definitions.variable(column):
            return self.of(variable.value) if variable.value else Sources()
        if parameter := self._definitions.parameter(column):
            return merged(map(self.of, self._definitions.arguments_for(parameter)))
        for scope in self._scopes.of(column).levels():
            if called := scope.called(first):
                return self.of_items(called, rest[0] if rest else WHOLE_ROW)
            if scope.frame and (holders := self.outputs.holders(scope.frame, first)):
                return self._bare(holders, first)
        return Sources(has_more=True)

    def _bare(self, holders: list[Frame], name: str) -> Sources:
        """An UNNEST is taken to have the name only if it is known to, or if nothing else can."""
        likely = [each for each in holders if not isinstance(each.node, exp.Unnest) or each.alias.lower() == name]
        return self.of_items(likely or holders, name)

    def _item(self, item: Frame, name: str) -> Sources:
        if table := self.outputs.table_of(item):
            return Sources(columns=frozenset([(table, name)]))
        if query := self.outputs.query_of(item):
            return self.of_result(query, name)
        if isinstance(item.node, exp.Unnest):
            return merged(map(self.of, item.node.expressions))
        inputs = (each for frame in item.inputs for each in self.outputs.holders(frame, name))
        return self.of_items(inputs, name)._replace(has_more=True)

    def _result(self, query: exp.Expr, name: str) -> Sources:
        if isinstance(query, exp.Subquery):
            return self.of_result(query.this, name)
        if isinstance(query, exp.SetOperation):
            return self._of_both_sides(query, name)
        if name == WHOLE_ROW or is_value_table(query):
            return merged(self._selected(query, item, WHOLE_ROW) for item in query.expressions)
        if item := self.outputs.named(query, name):
            return self.of(item)
        return merged(self._selected(query, item, name) for item in self.outputs.stars_with(query, name))

    def _of_both_sides(self, operation: exp.SetOperation, name: str) -> Sources:
        right_name = name if name == WHOLE_ROW else self.outputs.on_the_right(operation, name)
        left = self.of_result(operation.this, name)
        if right_name is None:
            right = self._by_place(operation, name)
        else:
            right = self.of_result(operation.expression, right_name)
        return merged([left, right, Sources(has_more=left.has_date != right.has_date)])

    def _by_place(self, operation: exp.SetOperation, name: str) -> Sources:
        """The right side's column has no name, or stands behind a star. It then most likely has the same name."""
        names, items = self.outputs.names(operation.this), first_select(operation.expression).expressions
        is_plain = isinstance(operation.expression.unnest(), exp.Select) and not any(map(star_of, items))
        if is_plain and name in names and len(names) == len(items):
            return self.of(items[names.index(name)])
        return self.of_result(operation.expression, name)._replace(has_more=True)

    def _selected(self, select: exp.Expr, item: exp.Expr, name: str) -> Sources:
        frame = self._scopes.from_clause(select)
        starred = self.outputs.starred(select, item) if star_of(item) else None
        if starred is None or frame is None:
            return self.of(item)
        if name != WHOLE_ROW and isinstance(item, exp.Star):
            return self._bare(self.outputs.holders(frame, name), name)
        return self.of_items(starred, name)
