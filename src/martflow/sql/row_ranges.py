"""Works out where the dates of a SELECT's rows lie, from its conditions and those of the queries that it reads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from martflow.sql.calendars import Calendar
from martflow.sql.conditions import Conditions, Known, both, traced_back
from martflow.sql.offsets import Range, all_of, any_of
from martflow.sql.outputs import is_value_table, using_keys
from martflow.sql.scopes import Frame
from martflow.sql.syntax import star_of
from martflow.sql.terms import Choice, Column, RunDate, Term, TermReader

_FIRST_COLUMN = ""


class Rows(NamedTuple):
    known: Known
    guessed: Known
    """Each of these holds if there is such a column. Nothing may be concluded from them."""


class RowRanges:
    def __init__(self, reader: TermReader, calendar: Calendar) -> None:
        self.reader, self._calendar, self._outputs = reader, calendar, reader.outputs
        self._results: dict[tuple[int, str, bool], list[Range]] = {}
        self._own: dict[int, Known] = {}

    def of_select(self, select: exp.Expr, given: Known) -> Rows:
        """The rows of its FROM clause that matter, among those that are `given` to."""
        frame = self._outputs.scopes.from_clause(select)
        if frame is None or select.args.get("match"):
            return Rows(given, {})
        rows, joins = Rows(given, {}), [each for each in frame.parts() if isinstance(each.node, exp.Join)]
        # Each round can carry a bound across one more join.
        for _ in range(len(joins) + 2):
            before = rows
            rows = Rows(both(rows.known, _within(frame, self._filtered(select, rows.known))), rows.guessed)
            for join in joins:
                rows = self._joined(join, rows)
            if rows == before:
                break
        return rows

    def of_result(self, query: exp.Expr, name: str) -> list[Range]:
        return self._of_result(query, name.lower(), exists=True)

    def through_windows(self, select: exp.Expr, term: Term | None, ranges: list[Range]) -> Known:
        """Where a term's column must lie for a row of the result to matter. A window must not mix it with others."""
        is_apart = term and all(any(key.decides(term) for key in keys) for keys in self._partition_keys(select))
        return traced_back(term, ranges, self._calendar) if is_apart else {}

    def starred_columns(self, select: exp.Expr, name: str) -> list[Column]:
        """Those that its stars may give under this name."""
        frame, found = self._outputs.scopes.from_clause(select), list[Column | None]()
        for item in self._outputs.stars_with(select, name) if frame and not is_value_table(select) else ():
            owners = [frame] if isinstance(item, exp.Star) else self._outputs.starred(select, item)
            found += [self.reader.column_in(owner, name) for owner in owners or () if owner]
        return [each for each in found if each]

    def _partition_keys(self, select: exp.Expr) -> Iterator[list[Term]]:
        named = {window.name.lower(): window for window in select.args.get("windows") or ()}
        clauses = [*select.expressions, *filter(None, [select.args.get("qualify"), select.args.get("order")])]
        for node in (each for clause in clauses for each in clause.walk(prune=lambda it: isinstance(it, exp.Query))):
            if isinstance(node, exp.Window):
                keys = named.get(node.text("alias").lower(), node).args.get("partition_by") or ()
                yield [term for key in keys if (term := self.reader.term(key))]

    def _conditions(self, known: Known) -> Conditions:
        return Conditions(self.reader, self._calendar, lambda term: self._of_term(term, known))

    def _filtered(self, select: exp.Expr, known: Known) -> Known:
        conditions, clauses = self._conditions(known), (select.args.get("where"), select.args.get("having"))
        found = [conditions.implied(clause.this) for clause in clauses if clause]
        if qualify := select.args.get("qualify"):
            implied = conditions.implied(qualify.this)
            found += [self.through_windows(select, Term(column), ranges) for column, ranges in implied.items()]
        return both(*found)

    def _joined(self, frame: Frame, rows: Rows) -> Rows:
        (left, right), join, conditions = frame.inputs, frame.node, self._conditions(rows.known)
        implied = conditions.implied(join.args["on"]) if join.args.get("on") else {}
        for key in using_keys(join):
            one, other = self.reader.column_in(left, key), self.reader.column_in(right, key)
            if one and other:
                implied = both(implied, conditions.between_terms(Term(one), exp.EQ, Term(other)))
        # An outer join keeps the rows of one side, or of both, whatever its condition says of them.
        if (filtered := {"": frame, "LEFT": right, "RIGHT": left}.get(join.text("side").upper())) is None:
            return rows
        bare = {Column(filtered, column.name): ranges for column, ranges in implied.items() if column.frame is frame}
        return Rows(both(rows.known, _within(filtered, implied)), both(rows.guessed, bare))

    def _of_term(self, term: Term | None, known: Known) -> list[Range]:
        if term is None:
            return []
        start = term.start
        if isinstance(start, RunDate):
            ranges = [Range(0, 0, is_date=True)]
        elif isinstance(start, Column):
            ranges = self._of_column(start, known, exists=True)
        elif isinstance(start, Choice):
            ranges = _chosen(start, [self._of_term(each, known) for each in start.terms])
        else:
            inner = self if start.reader is self.reader else RowRanges(start.reader, self._calendar)
            ranges = inner._of_result(start.query, _FIRST_COLUMN, exists=True)
        for step in term.steps:
            ranges = [found for each in ranges if (found := step.forward(each, self._calendar))]
        return all_of(ranges)

    def _of_column(self, column: Column, known: Known, *, exists: bool) -> list[Range]:
        """If the column `exists`, a bare name in a join around it means the same one."""
        frame, name = column
        ranges = list(known.get(column, ()))
        for other in known if exists else ():
            if other.name == name and other.frame.holds(frame):
                ranges += known[other]
        if isinstance(frame.node, exp.Join):
            ranges += self._of_join(frame, name, known)
        elif query := self._outputs.query_of(frame):
            ranges += self._of_result(query, name, exists=exists)
        elif isinstance(frame.node, exp.Unnest) and frame.alias.lower() == name:
            ranges += self._of_term(self.reader.element(frame.node.expressions[0]), {})
        return ranges

    def _of_join(self, frame: Frame, name: str, known: Known) -> list[Range]:
        is_key = name in using_keys(frame.node)
        left, right = (self._of_column(Column(side, name), known, exists=is_key) for side in frame.inputs)
        side = frame.node.text("side").upper() if is_key else ""
        return any_of([left, right]) if side == "FULL" else {"LEFT": left, "RIGHT": right}.get(side, left + right)

    def _of_result(self, query: exp.Expr, name: str, *, exists: bool) -> list[Range]:
        """Where a column of the query's result lies, whatever its tables hold."""
        key = (id(query), name, exists)
        if key not in self._results:
            self._results[key] = []  # For a CTE that reads itself.
            if isinstance(query, exp.Subquery):
                self._results[key] = self._of_result(query.this, name, exists=exists)
            elif isinstance(query, exp.SetOperation):
                self._results[key] = self._of_both_sides(query, name, exists=exists)
            elif isinstance(query, exp.Select):
                self._results[key] = self._selected(query, name, exists=exists)
        return self._results[key]

    def _of_both_sides(self, operation: exp.SetOperation, name: str, *, exists: bool) -> list[Range]:
        left = self._of_result(operation.this, name, exists=exists)
        if not isinstance(operation, exp.Union):
            return left
        other = name if name == _FIRST_COLUMN else self._outputs.on_the_right(operation, name)
        return [] if other is None else any_of([left, self._of_result(operation.expression, other, exists=exists)])

    def _selected(self, select: exp.Select, name: str, *, exists: bool) -> list[Range]:
        if id(select) not in self._own:
            self._own[id(select)] = {}
            self._own[id(select)] = self.of_select(select, {}).known
        known = self._own[id(select)]
        if item := select.expressions[0] if name == _FIRST_COLUMN else self._outputs.named(select, name):
            return [] if star_of(item) else self._of_term(self.reader.term(item), known)
        columns = self.starred_columns(select, name)
        exists = exists and len(self._outputs.stars_with(select, name)) == 1
        return [each for column in columns for each in self._of_column(column, known, exists=exists)]


def _within(frame: Frame, known: Known) -> Known:
    return {column: ranges for column, ranges in known.items() if frame.holds(column.frame)}


def _chosen(choice: Choice, alternatives: list[list[Range]]) -> list[Range]:
    """LEAST is no later than any of its values, even if nothing is known of the others."""
    ranges = any_of(alternatives)
    for place, alternative in enumerate(alternatives):
        is_floor = choice.picks is exp.Greatest or (choice.picks is exp.Between and place == 0)
        for each in alternative if choice.picks else ():
            if each.form.is_ordered:
                ranges.append(
                    Range(each.low, math.inf, each.form) if is_floor else Range(high=each.high, form=each.form)
                )
    return all_of(ranges)
