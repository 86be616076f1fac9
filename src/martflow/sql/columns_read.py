"""Finds the columns of each table that can bear on a query's result. It needs no schema, and errs towards more."""

from collections.abc import Iterable

from sqlglot import exp

from martflow.sql.names import TableName
from martflow.sql.outputs import Outputs, is_value_table
from martflow.sql.references import AnalysedSql
from martflow.sql.scopes import Frame
from martflow.sql.syntax import output_name, star_of

# A need is the name of a column, or one of these.
_EVERY_COLUMN, _ROWS = "*", ""


def columns_read(analysed: AnalysedSql, wanted: frozenset[str] | None = None) -> dict[TableName, frozenset[str] | None]:
    """Top-level names in lower case, or None for all. Some names may be another table's.

    `wanted` are the columns of the result that matter.
    """
    if analysed.script.first_pipe:
        return dict.fromkeys(analysed.reads)
    try:
        needs = _Needs(analysed).run([_EVERY_COLUMN] if wanted is None else [_ROWS, *map(str.lower, wanted)])
    except RecursionError:
        return dict.fromkeys(analysed.reads)
    return {name: None if _EVERY_COLUMN in each else frozenset(each - {_ROWS}) for name, each in needs.items()}


class _Needs:
    def __init__(self, analysed: AnalysedSql) -> None:
        self._script, self._scopes, self._outputs = analysed.script, analysed.scopes, Outputs(analysed)
        self._of_tables = {name: set[str]() for name in analysed.reads}
        self._seen: set[tuple[int, str]] = set()

    def run(self, wanted: Iterable[str]) -> dict[TableName, set[str]]:
        self._expressions(self._script.declarations)
        for need in wanted:
            self._query(self._script.query, need)
        for table in self._scopes.tables:
            if id(table) not in self._scopes.frames:  # As in `ML.PREDICT(MODEL m, TABLE t)`.
                self._item(Frame(table), _EVERY_COLUMN)
        return self._of_tables

    def _is_new(self, node: exp.Expr, need: str) -> bool:
        is_new = (id(node), need) not in self._seen
        self._seen.add((id(node), need))
        return is_new

    def _query(self, query: exp.Expr, need: str) -> None:
        if not self._is_new(query, need):
            return
        self._query(query, _ROWS)
        if need == _ROWS:
            self._rows(query)
        if isinstance(query, exp.Subquery):
            self._query(query.this, need)
        elif isinstance(query, exp.SetOperation):
            self._query(query.this, need)
            is_name = need not in (_ROWS, _EVERY_COLUMN)
            on_the_right = self._outputs.on_the_right(query, need) if is_name else need
            if not is_name or self._outputs.may_have(query.this, need):
                self._query(query.expression, _EVERY_COLUMN if on_the_right is None else on_the_right)
        elif isinstance(query, exp.Select) and need != _ROWS:
            self._selected(query, need)

    def _rows(self, query: exp.Expr) -> None:
        """What decides which rows the query gives, whichever of its columns are wanted."""
        if _compares_whole_rows(query):
            self._query(query, _EVERY_COLUMN)
        if frame := self._scopes.from_clause(query):
            self._frame(frame)
        if query.args.get("match"):
            self._items(self._scopes.from_items(query), [_EVERY_COLUMN])
        apart = ("with_", "this", "expression", "expressions")
        clauses = (each for each in query.iter_expressions() if each.arg_key not in apart)
        self._expressions(each for each in clauses if id(each) not in self._scopes.frames)

    def _frame(self, frame: Frame) -> None:
        node = frame.node
        for each in frame.inputs:
            self._frame(each)
        if isinstance(node, exp.Join):
            self._expressions(filter(None, [node.args.get("on")]))
            keys = [_EVERY_COLUMN] if node.method else [key.name.lower() for key in node.args.get("using") or ()]
            self._items(frame.items, keys)
        elif isinstance(node, exp.Pivot):
            self._items(frame.inputs[0].items, [_EVERY_COLUMN])
        else:
            self._item(frame, _ROWS)
            if isinstance(node, exp.Table) or self._outputs.query_of(frame) is None:
                self._expressions(each for each in node.iter_expressions() if each.arg_key not in ("joins", "pivots"))

    def _selected(self, select: exp.Select, need: str) -> None:
        need = _EVERY_COLUMN if is_value_table(select) else need
        for item in select.expressions:
            if (star := star_of(item)) is None:
                if need in (_EVERY_COLUMN, output_name(item).lower()) or not output_name(item):
                    self._expressions([item])
                continue
            self._expressions(star.args.get("replace") or ())
            if (starred := self._outputs.starred(select, item)) is None:
                self._expressions([item])
            elif need not in {each.name.lower() for each in star.args.get("except_") or ()}:
                self._items(starred, [need])

    def _expressions(self, nodes: Iterable[exp.Expr]) -> None:
        for node in nodes:
            for each in node.walk(prune=lambda inner: isinstance(inner, exp.Query)):
                if isinstance(each, exp.Query):
                    self._query(each, _ROWS if isinstance(each.parent, exp.Exists) else _EVERY_COLUMN)
                elif isinstance(each, exp.Column):
                    self._column(each)

    def _column(self, column: exp.Column) -> None:
        """Its first part may name a column, a table or an item of the SELECT list, at any level."""
        first, *rest = (part.name.lower() for part in column.parts)
        for scope in self._scopes.of(column).levels():
            if scope.query:
                self._query(scope.query, first)
            if called := scope.called(first):
                self._items(called, rest[:1] or [_EVERY_COLUMN])
                if rest:
                    return
            if scope.frame:
                self._items(scope.frame.items, [first])

    def _items(self, items: Iterable[Frame], needs: list[str]) -> None:
        for item in items:
            for need in needs:
                self._item(item, need)

    def _item(self, item: Frame, need: str) -> None:
        if name := self._outputs.table_of(item):
            self._of_tables[name].add(need)
        elif query := self._outputs.query_of(item):
            self._query(query, need)


def _compares_whole_rows(query: exp.Expr) -> bool:
    """As DISTINCT does. A clause that counts columns by their places is taken to do so too."""
    if query.args.get("distinct") or isinstance(query, exp.Except | exp.Intersect):
        return True
    for clause in filter(None, (query.args.get("group"), query.args.get("order"))):
        holders = (exp.Group, exp.Ordered, exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Paren)
        if clause.args.get("all") or any(isinstance(each.parent, holders) for each in clause.find_all(exp.Literal)):
            return True
    return False
