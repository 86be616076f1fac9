"""Proves, from a query's filters, which days of each table can bear on its result. What is not proved is any day."""

import math
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlglot import exp

from martflow.sql.names import TableName
from martflow.sql.offsets import ANY_DAY, ColumnKey, Offset, Span, offset_of
from martflow.sql.references import AnalysedSql
from martflow.sql.scopes import Frame
from martflow.sql.syntax import first_select, output_name, star_of

_END_OF_DAY = 0.999999
_MIRRORED: dict[type, type] = {exp.EQ: exp.EQ, exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}


class Bound(NamedTuple):
    """Only the rows whose day in this column lies in the span matter."""

    column: str
    span: Span
    is_sure: bool = True
    """False for a bare name among several tables. It holds if this table has such a column."""
    form: str = ""
    """How the column holds its day: see `forms`."""


Bounds = frozenset[Bound]
_Known = dict[ColumnKey, Span]


def bounded_reads(analysed: AnalysedSql, wanted: Bounds, run_date: date | None = None) -> set[tuple[TableName, Bounds]]:
    """Each read of a table. `wanted` are the bounds that a reader puts on this query's own result."""
    if not analysed.script.first_pipe:  # sqlglot may move a pipe's filter past a step that it must follow.
        try:
            return _Proof(analysed, ZoneInfo("UTC")).run(wanted)
        except RecursionError:
            pass
    return {(name, frozenset()) for name in analysed.reads}


class _Proof:
    def __init__(self, analysed: AnalysedSql, zone: ZoneInfo) -> None:
        self._script, self._scopes, self._zone = analysed.script, analysed.scopes, zone
        self._names = {id(each.node): each.name for each in analysed.references}
        self._variables: dict[str, Offset] = {}
        self._visited: set[int] = set()
        self._ctes: set[tuple[int, Bounds]] = set()
        self._reads: set[tuple[TableName, Bounds]] = set()

    def run(self, wanted: Bounds) -> set[tuple[TableName, Bounds]]:
        for item in (each for statement in self._script.declarations for each in statement.find_all(exp.DeclareItem)):
            if (value := item.args.get("default")) and (offset := self._constant(value)):
                self._variables |= {name.name.lower(): offset for name in item.this}
            self._subqueries([item], {})
        self._query(self._script.query, wanted, {})
        for table in self._scopes.tables:
            if id(table) not in self._visited:
                self._table(table, frozenset())
        return self._reads

    def _query(self, query: exp.Expr, wanted: Bounds, outer: _Known) -> None:
        wanted = frozenset() if query.args.get("limit") else wanted
        if isinstance(query, exp.Subquery):
            self._query(query.this, wanted, outer)
        elif isinstance(query, exp.SetOperation):
            self._query(query.this, wanted, outer)
            self._query(query.expression, _by_position(query, wanted), outer)
        elif isinstance(query, exp.Select):
            self._select(query, wanted, outer)

    def _select(self, select: exp.Select, wanted: Bounds, outer: _Known) -> None:
        known, frame, guessed = dict(outer), self._scopes.from_clause(select), set[ColumnKey]()
        for bound in wanted:
            for column, span in self._pushed_down(select, bound):
                _narrow(known, {column: span})
                guessed |= set() if bound.is_sure else {column}
        joins = select.args.get("joins") or []
        where = select.args.get("where")
        # Each round can carry a bound across one more join.
        for _ in range(len(joins) + 1):
            _narrow(known, self._implied(where.this, known) if where else {})
            for join in () if any(each.side in ("RIGHT", "FULL") for each in joins) else joins:
                _narrow(known, self._implied_by_join(join, frame, known))
        for item in frame.items if frame else ():
            bounds = frozenset(
                Bound(name, span, owner == id(item) and (owner, name) not in guessed)
                for (owner, name), span in known.items()
                if owner in (id(item), id(frame))
            )
            if isinstance(item.node, exp.Table):
                self._table(item.node, bounds)
            elif isinstance(item.node, exp.Subquery):
                self._query(item.node, bounds, outer)
            else:
                self._subqueries([item.node], known)
        others = [each for each in select.iter_expressions() if each.arg_key not in ("with_", "from_", "joins")]
        self._subqueries([*others, *filter(None, (join.args.get("on") for join in joins))], known)

    def _subqueries(self, nodes: Iterable[exp.Expr], known: _Known) -> None:
        for node in nodes:
            for each in node.walk(prune=lambda inner: isinstance(inner, exp.Query)):
                if isinstance(each, exp.Query):
                    self._query(each, frozenset(), known)

    def _table(self, table: exp.Table, bounds: Bounds) -> None:
        self._visited.add(id(table))
        if id(table) in self._names:
            self._reads.add((self._names[id(table)], bounds))
        elif cte := self._scopes.of(table).cte(table):
            bounds = frozenset() if cte.parent and cte.parent.args.get("recursive") else bounds
            if (id(cte), bounds) not in self._ctes:
                self._ctes.add((id(cte), bounds))
                self._query(cte.this, bounds, {})

    def _pushed_down(self, select: exp.Select, bound: Bound) -> Iterator[tuple[ColumnKey, Span]]:
        """A bound on the result, as one on a column that it is made from."""
        named = [item for item in select.expressions if not star_of(item) and output_name(item).lower() == bound.column]
        offsets = [self._offset(named[0])] if named else [self._starred(select, bound.column)]
        clauses = [*select.expressions, *filter(None, [select.args.get("qualify"), select.args.get("order")])]
        windows = [window for clause in clauses for window in clause.find_all(exp.Window)]
        for offset in filter(None, offsets):
            keys = ([self._offset(key) for key in window.args.get("partition_by") or ()] for window in windows)
            if offset.column and all(offset in each for each in keys):
                yield offset.column, _before_offset(bound.span, offset)

    def _starred(self, select: exp.Select, name: str) -> Offset | None:
        stars = [item for item in select.expressions if star_of(item)]
        frame, star = self._scopes.from_clause(select), star_of(stars[0]) if len(stars) == 1 else None
        if frame is None or star is None:
            return None
        changed = [*(star.args.get("except_") or ()), *(star.args.get("replace") or ())]
        if any(each.alias_or_name.lower() == name for each in changed):
            return None
        owners = [_owner(frame)] if star is stars[0] else frame.called(stars[0].text("table"))
        return Offset((id(owners[0]), name)) if owners else None

    def _implied_by_join(self, join: exp.Join, whole: Frame | None, known: _Known) -> _Known:
        left, right = self._scopes.frames[id(join)].inputs
        implied = self._implied(join.args["on"], known) if join.args.get("on") else {}
        for name in (key.name.lower() for key in join.args.get("using") or ()):
            for owner in (whole, *left.items):
                _narrow(implied, {(id(right), name): known.get((id(owner), name), ANY_DAY)})
            _narrow(implied, {(id(_owner(left)), name): known.get((id(right), name), ANY_DAY)})
        # A left join keeps the rows on its left, whatever its condition says of them.
        return {key: span for key, span in implied.items() if not join.side or key[0] == id(right)}

    def _implied(self, condition: exp.Expr, known: _Known) -> _Known:
        """What holds for each row that meets the condition."""
        condition, found = condition.unnest(), _Known()
        if isinstance(condition, exp.And):
            for part in condition.flatten():
                _narrow(found, self._implied(part, known))
        elif isinstance(condition, exp.Or):
            found = _either([self._implied(part, known) for part in condition.flatten()])
        elif type(condition) in _MIRRORED:
            found = self._compared(condition.this, type(condition), condition.expression, known)
        elif isinstance(condition, exp.Between):
            found = self._between(condition.this, condition.args["low"], condition.args["high"], known)
        elif isinstance(condition, exp.In) and condition.expressions:
            found = _either([self._compared(condition.this, exp.EQ, each, known) for each in condition.expressions])
        elif isinstance(condition, exp.In) and (unnest := condition.args.get("unnest")):
            dates = unnest.expressions[0]
            if isinstance(dates, exp.GenerateDateArray) and not dates.find(exp.Neg):
                found = self._between(condition.this, dates.args["start"], dates.args["end"], known)
        return found

    def _between(self, value: exp.Expr, low: exp.Expr, high: exp.Expr, known: _Known) -> _Known:
        found = self._compared(value, exp.GTE, low, known)
        _narrow(found, self._compared(value, exp.LTE, high, known))
        return found

    def _compared(self, left: exp.Expr, test: type, right: exp.Expr, known: _Known) -> _Known:
        one, other, found = self._offset(left), self._offset(right), _Known()
        for subject, kind, limit in ((one, test, other), (other, _MIRRORED[test], one)):
            if subject and limit and subject.column and subject.column != limit.column:
                base = known.get(limit.column, ANY_DAY) if limit.column else None
                low = limit.days.first + (base.first if base else 0)
                high = limit.days.last + (base.last + _END_OF_DAY if base else 0)
                first = -math.inf if kind in (exp.LT, exp.LTE) else _floor(low)
                last = math.inf if kind in (exp.GT, exp.GTE) else -_floor(-high) - 1 if kind is exp.LT else _floor(high)
                span = Span(first, last if limit.is_constant or last <= 0 else math.inf)
                _narrow(found, {subject.column: _before_offset(span, subject)})
        return found

    def _offset(self, node: exp.Expr) -> Offset | None:
        return offset_of(node, self._named, self._zone)

    def _constant(self, node: exp.Expr) -> Offset | None:
        """An offset from @run_date itself."""
        return offset if (offset := self._offset(node)) and offset.column is None else None

    def _named(self, node: exp.Expr) -> Offset | None:
        if not isinstance(node, exp.Column):
            selected = node.unnest().expressions if isinstance(node.unnest(), exp.Select) else []
            return self._constant(selected[0]) if len(selected) == 1 else None
        name = node.name.lower()
        if not node.table and name in self._variables:
            return self._variables[name]
        for scope in self._scopes.of(node).levels() if not node.db else ():
            if scope.frame and (items := scope.called(node.table) if node.table else scope.frame.items):
                constants = filter(None, (self._constant_column(item, name) for item in items))
                return next(constants, None) or Offset((id(items[0] if node.table else _owner(scope.frame)), name))
        return None

    def _constant_column(self, item: Frame, name: str) -> Offset | None:
        """Of a CTE or a subquery, as in `WITH dates AS (SELECT @run_date - 7 AS since)`."""
        node = item.node
        cte = self._scopes.of(node).cte(node) if isinstance(node, exp.Table) else None
        select = (cte.this if cte else node).unnest()
        items = select.expressions if isinstance(select, exp.Select) else ()
        return next((self._constant(each) for each in items if output_name(each).lower() == name), None)


def _owner(frame: Frame) -> Frame:
    """The item that a bare name belongs to, or else the whole FROM clause."""
    tables = [item for item in frame.items if not isinstance(item.node, exp.Unnest)]
    return tables[0] if len(tables) == 1 else frame


def _by_position(operation: exp.SetOperation, wanted: Bounds) -> Bounds:
    """Bounds on the columns of a set operation, under the names that its right side gives them."""
    if operation.args.get("by_name"):
        return wanted
    left, right = (first_select(side).expressions for side in (operation.this, operation.expression))
    if any(map(star_of, [*left, *right])):
        return frozenset()
    names = {output_name(one).lower(): output_name(other).lower() for one, other in zip(left, right, strict=False)}
    return frozenset(bound._replace(column=names[bound.column]) for bound in wanted if names.get(bound.column))


def _before_offset(span: Span, offset: Offset) -> Span:
    """The days of a column, if those of an expression on it are `span`."""
    last = -_floor(offset.days.first - span.last)
    return Span(_floor(span.first - offset.days.last), last if offset.is_constant or last <= 0 else math.inf)


def _floor(days: float) -> float:
    return days if math.isinf(days) else math.floor(days)


def _narrow(known: _Known, more: Mapping[ColumnKey, Span]) -> None:
    known |= {column: span.overlap(known.get(column, ANY_DAY)) for column, span in more.items() if span != ANY_DAY}


def _either(alternatives: list[_Known]) -> _Known:
    found, *others = alternatives
    for other in others:
        found = {column: span.joined(other[column]) for column, span in found.items() if column in other}
    return found
