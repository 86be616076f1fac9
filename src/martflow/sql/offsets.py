"""Stretches of time, counted from the run date: a span in days, and a range in microseconds."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from martflow.sql.forms import Form

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


class Span(NamedTuple):
    """Days from the run date, both ends included."""

    first: float = -math.inf
    last: float = math.inf

    def overlap(self, other: "Span") -> "Span":
        return Span(max(self.first, other.first), min(self.last, other.last))

    def holds(self, other: "Span") -> bool:
        return self.first <= other.first and other.last <= self.last

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last))


ANY_DAY, OWN_DATE = Span(), Span(0, 0)


class Range(NamedTuple):
    """Where a value lies, unless it is NULL: in microseconds from the run date's midnight, both ends included.

    They are read on the clock of the form's zone. Text that goes on after its date counts as later on that day.
    """

    low: float = -math.inf
    high: float = math.inf
    form: Form = Form()
    is_date: bool = False
    """The value is known to be a DATE, or the text of one."""

    @classmethod
    def of_days(cls, span: Span, form: Form) -> "Range":
        return cls(span.first * DAY, (span.last + 1) * DAY - 1, form)

    @property
    def days(self) -> Span:
        return Span(day_number(self.low), day_number(self.high))

    @property
    def is_open(self) -> bool:
        return self.low == -math.inf and self.high == math.inf

    def moved(self, least: float, most: float) -> "Range":
        return self._replace(low=self.low + least, high=self.high + most)

    def rounded_down(self, unit: int = DAY) -> "Range":
        """Where the values lie once each is rounded down."""
        return self._replace(low=_floor(self.low, unit), high=_floor(self.high, unit))

    def before_rounding(self, unit: int = DAY) -> "Range":
        """The values that lie in this range once they are rounded down."""
        return Range(-_floor(-self.low, unit), _floor(self.high, unit) + unit - 1, self.form)

    def whole_days(self) -> "Range":
        return Range.of_days(self.days, self.form)


def day_number(micros: float) -> float:
    return micros if math.isinf(micros) else int(micros // DAY)


def _floor(micros: float, unit: int) -> float:
    return micros if math.isinf(micros) else micros // unit * unit


def all_of(ranges: Iterable[Range]) -> list[Range]:
    """For a value that lies in each of the ranges: one range for each form."""
    found: dict[Form, Range] = {}
    for one in ranges:
        other = found.get(one.form, one)
        is_date = one.is_date or other.is_date
        found[one.form] = Range(max(one.low, other.low), min(one.high, other.high), one.form, is_date)
    return [each for each in found.values() if not each.is_open]


def any_of(alternatives: Iterable[list[Range]]) -> list[Range]:
    """For a value that is one of several. A form remains if each of them has a range in it."""
    found, *others = [all_of(each) for each in alternatives] or [[]]
    for ranges in others:
        found = [
            Range(min(one.low, other.low), max(one.high, other.high), one.form, one.is_date and other.is_date)
            for one in found
            for other in ranges
            if one.form == other.form
        ]
    return all_of(found)
