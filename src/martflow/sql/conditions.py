"""Reads a condition as the ranges in which its columns must lie for it to be true."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from martflow.sql.calendars import WEEKDAYS, Calendar
from martflow.sql.date_functions import MICROS_IN, round_to, shift_by, unit_in
from martflow.sql.date_steps import Blur, Head
from martflow.sql.forms import width_of
from martflow.sql.offsets import Range, all_of, any_of
from martflow.sql.terms import Column, Selected, Term, TermReader

Known = Mapping[Column, list[Range]]
"""A row does not matter if one of these columns is outside one of its ranges."""

_Test = type[exp.Expr]
_MIRRORED: dict[_Test, _Test] = {exp.EQ: exp.EQ, exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}
_NEGATED: dict[_Test, _Test] = {exp.NEQ: exp.EQ, exp.LT: exp.GTE, exp.LTE: exp.GT, exp.GT: exp.LTE, exp.GTE: exp.LT}
_DIFFERENCES = (exp.DateDiff, exp.DatetimeDiff, exp.TimestampDiff)


def both(*parts: Known) -> Known:
    found: dict[Column, list[Range]] = {}
    for part in parts:
        for column, ranges in part.items():
            found[column] = all_of([*found.get(column, ()), *ranges])
    return {column: ranges for column, ranges in found.items() if ranges}


def _either(alternatives: Iterable[Known]) -> Known:
    first, *others = [*alternatives] or [{}]
    return both(
        {column: any_of([ranges, *(each.get(column, []) for each in others)]) for column, ranges in first.items()}
    )


def traced_back(term: Term | None, results: Iterable[Range], calendar: Calendar) -> Known:
    """Where the term's column must lie for the term to lie in these ranges."""
    if term is None or not isinstance(term.start, Column):
        return {}
    for step in reversed(term.steps):
        results = [found for each in results if (found := step.backward(each, calendar))]
    return both({term.start: [each._replace(is_date=False) for each in results]})


@dataclass(frozen=True)
class Conditions:
    reader: TermReader
    calendar: Calendar
    ranges_of: Callable[[Term | None], list[Range]]
    """What is known already of a term's value."""

    def implied(self, condition: exp.Expr) -> Known:
        """What holds for each row that meets the condition. Such a row has no NULL in these columns."""
        while isinstance(condition, exp.Paren | exp.Alias):
            condition = condition.this
        if meant := self.reader.meaning(condition):
            return replace(self, reader=meant[1]).implied(meant[0])
        if isinstance(condition, exp.And):
            return both(*map(self.implied, _operands(condition)))
        if isinstance(condition, exp.Or | exp.If | exp.Case):
            parts = _operands(condition) if isinstance(condition, exp.Or) else self.reader.alternatives(condition)
            return _either(self.implied(part) for part in parts if self.reader.truth(part) is not False)
        if isinstance(condition, exp.Not) and type(inner := condition.this.unnest()) in _NEGATED:
            return self._compared(inner.this, _NEGATED[type(inner)], inner.expression)
        return self._of_test(condition)

    def between_terms(self, left: Term | None, test: _Test, right: Term | None) -> Known:
        return both(self._limited(left, test, right), self._limited(right, _MIRRORED[test], left))

    def _of_test(self, test: exp.Expr) -> Known:
        if type(test) in _MIRRORED:
            return self._compared(test.this, type(test), test.expression)
        if isinstance(test, exp.Between):
            low, high = test.args["low"], test.args["high"]
            return both(self._compared(test.this, exp.GTE, low), self._compared(test.this, exp.LTE, high))
        if isinstance(test, exp.In) and test.expressions:
            return _either(self._compared(test.this, exp.EQ, each) for each in test.expressions)
        if isinstance(test, exp.In) and (query := test.args.get("query")):
            return self._limited(self.reader.term(test.this), exp.EQ, Term(Selected(query, self.reader)))
        if isinstance(test, exp.In) and (unnest := test.args.get("unnest")):
            return self._limited(self.reader.term(test.this), exp.EQ, self.reader.element(unnest.expressions[0]))
        if isinstance(test, exp.StartsWith):
            return self._starting_with(self.reader.term(test.this), self.reader.term(test.expression))
        return {}

    def _starting_with(self, text: Term | None, start: Term | None) -> Known:
        widths = [width_of(each.form.detail) for each in self.ranges_of(start) if each.form.kind == "text"]
        is_whole = any(each.is_date for each in self.ranges_of(start))
        return self._limited(text.then(Head(widths[0])), exp.EQ, start) if text and widths and is_whole else {}

    def _compared(self, left: exp.Expr, test: _Test, right: exp.Expr) -> Known:
        if isinstance(left.unnest(), _DIFFERENCES):
            return self._difference(left.unnest(), test, right)
        if isinstance(right.unnest(), _DIFFERENCES):
            return self._difference(right.unnest(), _MIRRORED[test], left)
        return self.between_terms(self.reader.term(left), test, self.reader.term(right))

    def _difference(self, difference: exp.Expr, test: _Test, limit: exp.Expr) -> Known:
        """`DATE_DIFF(a, b, MONTH) < 3` says that a's month starts before three months after b's does."""
        later, earlier = self.reader.term(difference.this), self.reader.term(difference.expression)
        amount, unit = self.reader.constant(limit), unit_in(difference)
        if later is None or earlier is None or not isinstance(amount, int):
            return {}
        shift = shift_by(amount, "WEEK" if unit in (*WEEKDAYS, "ISOWEEK") else unit)
        if shift is None or (rounding := round_to(unit)) is None:
            return {}
        has_a_date = any(each.is_date for term in (later, earlier) for each in self.ranges_of(term))
        if unit in MICROS_IN and not has_a_date:
            # Timestamps count the whole units between them, and dates the boundaries. The two differ by less than one.
            return self.between_terms(later, test, earlier.then(shift, Blur(MICROS_IN[unit])))
        return self.between_terms(later.then(rounding), test, earlier.then(rounding, shift))

    def _limited(self, subject: Term | None, test: _Test, limit: Term | None) -> Known:
        if subject is None or not isinstance(subject.start, Column) or (limit and limit.start == subject.start):
            return {}
        limits = [each for each in self.ranges_of(limit) if test is exp.EQ or each.form.is_ordered]
        return traced_back(subject, [_passing(test, each) for each in limits], self.calendar)


def _operands(chain: exp.Expr) -> list[exp.Expr]:
    """Of `a AND b AND c`, with no recursion."""
    parts = chain.dfs(prune=lambda each: type(each) is not type(chain))
    return [each for each in parts if type(each) is not type(chain)]


def _passing(test: _Test, limit: Range) -> Range:
    """The values that can pass the test against some value of the limit."""
    if test in (exp.LT, exp.LTE):
        return Range(high=limit.high - 1 if test is exp.LT else limit.high, form=limit.form)
    if test in (exp.GT, exp.GTE):
        return Range(low=limit.low + 1 if test is exp.GT else limit.low, form=limit.form)
    return Range(limit.low, limit.high, limit.form)
