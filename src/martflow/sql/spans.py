"""Proves, from a query's filters, which days of each table can bear on its result. What is not proved is any day."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from sqlglot import exp

from martflow.sql.calendars import Calendar
from martflow.sql.conditions import Known, both
from martflow.sql.days import DATE_TYPES, filterable
from martflow.sql.definitions import Definitions
from martflow.sql.fields import Field, find_field
from martflow.sql.forms import ISO, Form
from martflow.sql.names import TableName
from martflow.sql.offsets import Range, Span, all_of
from martflow.sql.outputs import Outputs, Schemas
from martflow.sql.references import AnalysedSql
from martflow.sql.row_ranges import RowRanges, Rows
from martflow.sql.scopes import Frame
from martflow.sql.terms import Term, TermReader


class Bound(NamedTuple):
    """Of the rows that have a day in this column, only those whose day lies in the span matter."""

    column: str
    span: Span
    is_sure: bool = True
    """False for a bare name among several tables. It holds if this table has such a column."""
    form: str = ""
    """How the column holds its day: see `forms`."""


Bounds = frozenset[Bound]


def bounded_reads(
    analysed: AnalysedSql, wanted: Bounds, run_date: date | None = None, schemas: Schemas | None = None
) -> set[tuple[TableName, Bounds]]:
    """Each read of a table. `wanted` are the bounds that a reader puts on this query's own result.

    Without a `run_date`, a span holds for every date. With `schemas`, more is proved: that `day > @run_date - 7` leaves
    out the seventh day of a DATE, say, or which columns a union of two `SELECT *` matches.
    """
    return _proved(analysed, wanted, Calendar(run_date), schemas)


def spans_depend_on_date(analysed: AnalysedSql, wanted: Bounds, schemas: Schemas | None = None) -> bool:
    """False if `bounded_reads` gives the same for every run date, so that one answer serves them all."""
    calendar = Calendar(None)
    _proved(analysed, wanted, calendar, schemas)
    return calendar.missed_the_date


def days_of_result(analysed: AnalysedSql, column: str, run_date: date | None = None) -> Span:
    """The days in which a column of the query's result lies, whatever its tables hold. A TIMESTAMP's are UTC's."""
    outputs = Outputs(analysed)
    ranges = RowRanges(TermReader(outputs, Definitions(analysed, outputs)), Calendar(run_date))
    found = () if analysed.script.first_pipe else ranges.of_result(analysed.script.query, column)
    return next((each.days for each in found if each.form == Form()), Span())


class _Want(NamedTuple):
    """A bound on its way down, which is finer than whole days."""

    column: str
    range: Range
    is_sure: bool


_Wants = frozenset[_Want]


@dataclass
class _Findings:
    reads: set[tuple[TableName, Bounds]] = field(default_factory=set)
    visited: set[int] = field(default_factory=set)
    """The ids of tables and queries."""


def _proved(
    analysed: AnalysedSql, wanted: Bounds, calendar: Calendar, schemas: Schemas | None
) -> set[tuple[TableName, Bounds]]:
    unbounded = {(name, Bounds()) for name in analysed.reads}
    if analysed.script.first_pipe:  # sqlglot may move a pipe's filter past a step that it must follow.
        return unbounded
    outputs, findings = Outputs(analysed, schemas), _Findings()
    wants = (
        _Want(each.column.lower(), Range.of_days(each.span, Form.parse(each.form)), each.is_sure) for each in wanted
    )
    try:
        _Proof(TermReader(outputs, Definitions(analysed, outputs)), calendar, findings).run(analysed, frozenset(wants))
    except RecursionError:
        return unbounded
    return findings.reads


class _Proof:
    def __init__(self, reader: TermReader, calendar: Calendar, findings: _Findings) -> None:
        self._reader, self._calendar, self._findings = reader, calendar, findings
        self._outputs, self._scopes = reader.outputs, reader.outputs.scopes
        self._ranges = RowRanges(reader, calendar)
        self._ctes: set[tuple[int, _Wants]] = set()

    def run(self, analysed: AnalysedSql, wants: _Wants) -> None:
        visited = self._findings.visited
        self._expressions((each for each in analysed.script.declarations if isinstance(each, exp.Declare)), {})
        self._query(analysed.script.query, wants, {})
        for table in self._scopes.tables:
            cte = table.find_ancestor(exp.CTE)
            if id(table) not in visited and (cte is None or id(cte.this) in visited):
                self._item(Frame(table), frozenset(), {})
        # A table that only an unused CTE names is listed all the same.
        for name in analysed.reads.keys() - {name for name, _ in self._findings.reads}:
            self._findings.reads.add((name, Bounds()))

    def _query(self, query: exp.Expr, wants: _Wants, outer: Known) -> None:
        self._findings.visited.add(id(query))
        wants = frozenset() if query.args.get("limit") or query.args.get("match") else wants
        known = outer
        if isinstance(query, exp.Subquery):
            self._query(query.this, wants, outer)
        elif isinstance(query, exp.SetOperation):
            self._query(query.this, wants, outer)
            self._query(query.expression, frozenset(self._on_the_right(query, wants)), outer)
        elif isinstance(query, exp.Select):
            known = self._select(query, wants, outer)
        apart = ("with_", "from_", "joins", "pivots", "this", "expression")
        self._expressions((each for each in query.iter_expressions() if each.arg_key not in apart), known)

    def _on_the_right(self, operation: exp.SetOperation, wants: _Wants) -> Iterator[_Want]:
        for want in wants:
            if name := self._outputs.on_the_right(operation, want.column):
                yield want._replace(column=name)

    def _select(self, select: exp.Select, wants: _Wants, outer: Known) -> Known:
        if (frame := self._scopes.from_clause(select)) is None:
            return outer
        pushed = [self._pushed_down(select, frame, want) for want in wants]
        rows = self._ranges.of_select(select, both(outer, *(each.known for each in pushed)))
        rows = Rows(rows.known, both(rows.guessed, *(each.guessed for each in pushed)))
        for part in frame.parts():
            if isinstance(part.node, exp.Join):
                self._expressions(filter(None, [part.node.args.get("on")]), rows.known)
            else:
                self._item(part, frozenset(self._wants_of(part, rows)), rows.known)
        return rows.known

    def _pushed_down(self, select: exp.Select, frame: Frame, want: _Want) -> Rows:
        """A bound on the result, as one on a column that it is made from."""
        if item := self._outputs.named(select, want.column):
            terms, exists = [self._reader.term(item)], True
        else:
            terms = [Term(each) for each in self._ranges.starred_columns(select, want.column)]
            exists = want.is_sure and len(self._outputs.stars_with(select, want.column)) == 1
        found = both(*(self._ranges.through_windows(select, term, [want.range]) for term in terms))
        found = {column: ranges for column, ranges in found.items() if frame.holds(column.frame)}
        return Rows(found, {}) if exists else Rows({}, found)

    def _wants_of(self, item: Frame, rows: Rows) -> Iterator[_Want]:
        for known, exists in ((rows.known, True), (rows.guessed, False)):
            for (frame, name), ranges in known.items():
                holders = self._outputs.holders(frame, name) if frame.holds(item) else []
                if item in holders:
                    tables = [each for each in holders if not isinstance(each.node, exp.Unnest)]
                    is_sure = (exists and (frame is item or tables == [item])) or self._outputs.surely_has(item, name)
                    yield from (_Want(name, each, is_sure) for each in ranges)

    def _item(self, item: Frame, wants: _Wants, known: Known) -> None:
        node, query = item.node, self._outputs.query_of(item)
        self._findings.visited.add(id(node))
        if table := self._outputs.table_of(item):
            self._findings.reads.add(
                (table, frozenset(_bounds(wants, filterable(self._outputs.schemas.get(table, ())))))
            )
        elif query and isinstance(node, exp.Table):
            self._cte(query, wants)
        elif query:
            self._query(query, wants, known)
        elif isinstance(node, exp.Pivot):
            self._pivoted(item, wants)
        if query is None:
            self._expressions((each for each in node.iter_expressions() if id(each) not in self._scopes.frames), known)

    def _pivoted(self, pivot: Frame, wants: _Wants) -> None:
        """UNPIVOT passes on the columns that it does not name."""
        (source,), named = pivot.inputs, {each.name.lower() for each in pivot.node.find_all(exp.Identifier)}
        passes_on = pivot.node.args.get("unpivot") and len(source.items) == 1
        for part in source.parts():
            self._item(part, frozenset(want for want in wants if passes_on and want.column not in named), {})

    def _cte(self, query: exp.Expr, wants: _Wants) -> None:
        clause = query.find_ancestor(exp.With)
        wants = frozenset() if clause and clause.args.get("recursive") else wants
        if (id(query), wants) not in self._ctes:
            self._ctes.add((id(query), wants))
            self._query(query, wants, {})

    def _expressions(self, nodes: Iterable[exp.Expr], known: Known) -> None:
        """Visits their subqueries, and those of the functions that they call."""
        for node in nodes:
            for each in node.walk(prune=lambda inner: isinstance(inner, exp.Query)):
                if isinstance(each, exp.Query):
                    self._query(each, frozenset(), known)
                elif isinstance(each, exp.Table):  # As in `ML.PREDICT(MODEL m, TABLE t)`.
                    self._item(Frame(each), frozenset(), {})
                elif isinstance(each, exp.Anonymous) and (meant := self._reader.meaning(each)):
                    body, reader = meant
                    _Proof(reader, self._calendar, self._findings)._expressions([body], known)


def _bounds(wants: _Wants, fields: list[Field]) -> Iterator[Bound]:
    for column in {want.column for want in wants}:
        own, stored = [want for want in wants if want.column == column], find_field(fields, column)
        is_sure = any(want.is_sure for want in own)
        for each in all_of(_as_stored(want.range, stored) for want in own):
            if each.form.names_a_day:
                yield Bound(column, each.days, is_sure, str(each.form))


def _as_stored(values: Range, stored: Field | None) -> Range:
    """What the column's type adds: a plainer form, or that it holds no time of day."""
    kind, form = stored.type if stored else "", values.form
    if kind in DATE_TYPES and form == Form("text", ISO):
        return values.whole_days()._replace(form=Form())
    if kind == "TIMESTAMP" and form.kind == "utc":
        return values._replace(form=Form(zone=form.zone))
    is_whole = (kind == "DATE" and form == Form()) or (kind == "INT64" and form.kind == "text") or form.detail == "days"
    return values.before_rounding() if is_whole else values
