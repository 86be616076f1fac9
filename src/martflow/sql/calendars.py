"""Moves ranges by months, periods and time zones: exactly if the run date is known, and else widely enough for any."""

import math
from calendar import monthrange
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache

from martflow.sql.forms import ISO, Form, zone_named
from martflow.sql.offsets import DAY, Range, day_number

MONTHS_IN = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
LONGEST = {"MONTH": 31, "QUARTER": 92, "YEAR": 366, "ISOYEAR": 371, **dict.fromkeys(WEEKDAYS, 7)}
"""The most days in each period. A week goes by the name of its first day."""

_ONE_DAY, _MICROSECOND = timedelta(days=1), timedelta(microseconds=1)


@dataclass
class Calendar:
    run_date: date | None
    missed_the_date: bool = False
    """Some answer was widened, since the run date is not known."""

    def period_starts(self, values: Range, period: str) -> Range:
        """Where the first days of the values' periods lie."""
        exact = self._by_day(values, lambda day: _start(day, period), lambda day: _start(day, period))
        return exact or values.rounded_down().moved((1 - LONGEST[period]) * DAY, 0)

    def period_ends(self, values: Range, period: str) -> Range:
        exact = self._by_day(values, lambda day: _end(day, period), lambda day: _end(day, period))
        return exact or values.rounded_down().moved(0, (LONGEST[period] - 1) * DAY)

    def starting_in(self, starts: Range, period: str) -> Range:
        """The periods whose first day is in the range."""
        days = starts.before_rounding()
        exact = self._by_day(days, lambda day: _end(day - _ONE_DAY, period) + _ONE_DAY, lambda day: _end(day, period))
        return (exact or days.moved(0, (LONGEST[period] - 1) * DAY)).whole_days()

    def ending_in(self, ends: Range, period: str) -> Range:
        days = ends.before_rounding()
        exact = self._by_day(
            days, lambda day: _start(day, period), lambda day: _start(day + _ONE_DAY, period) - _ONE_DAY
        )
        return (exact or days.moved((1 - LONGEST[period]) * DAY, 0)).whole_days()

    def months_later(self, values: Range, months: int) -> Range:
        days = self._by_day(values, lambda day: _add_months(day, months), lambda day: _add_months(day, months))
        days = days or values.rounded_down().moved(*_length_of(months))
        if values.is_date:
            return days
        # Several days can land on a month's last, so only a single value keeps its time of day.
        return days.moved(values.low % DAY, values.low % DAY) if values.low == values.high else days.whole_days()

    def before_months(self, results: Range, months: int) -> Range:
        """The values that lie in the range once the months are added."""

        def first_to_reach(result: date) -> date:
            day = _add_months(result, -months)
            return day if _add_months(day, months) >= result else day + _ONE_DAY

        exact = self._by_day(results, first_to_reach, lambda day: first_to_reach(day + _ONE_DAY) - _ONE_DAY)
        least, most = _length_of(months)
        return (exact or results.moved(-most, -least)).whole_days()

    def on_clock(self, values: Range, zone: str = "") -> Range | None:
        """The same times as that zone's clock shows them, in the plain form. None if they are no times."""
        if values.form == Form("text", ISO):
            values = values.whole_days()._replace(form=Form())
        if not values.form.is_time:
            return None
        if values.form.zone != zone:
            values = self._from_utc(self._to_utc(values, values.form.zone), zone)
        return values._replace(form=Form())

    def in_utc(self, values: Range, change: Callable[[Range], Range]) -> Range:
        """Changes the instants, and reads them on the same clock as before."""
        zone = values.form.zone
        return self._from_utc(change(self._to_utc(values, zone)), zone)

    def _to_utc(self, values: Range, zone: str) -> Range:
        low, high = (self._offsets(end, zone, is_utc=False) for end in (values.low, values.high))
        return values.moved(-max(low), -min(high))

    def _from_utc(self, values: Range, zone: str) -> Range:
        low, high = (self._offsets(end, zone, is_utc=True) for end in (values.low, values.high))
        return values.moved(min(low), max(high))

    def _offsets(self, micros: float, zone: str, *, is_utc: bool) -> set[int]:
        """The zone's lead on UTC at that time. There are two while its clocks change."""
        if not zone or math.isinf(micros):
            return {0}
        if self.run_date is None:
            self.missed_the_date |= len(_offsets_of(zone)) > 1
            return _offsets_of(zone)
        try:
            moment = datetime.combine(self.run_date, time(), UTC) + micros * _MICROSECOND
            local = moment.astimezone(zone_named(zone)) if is_utc else moment.replace(tzinfo=zone_named(zone))
        except OverflowError:
            return _offsets_of(zone)
        return {_offset_at(local.replace(fold=fold)) for fold in (0, 1)}

    def _by_day(self, values: Range, low: Callable[[date], date], high: Callable[[date], date]) -> Range | None:
        """From one midnight to another, each found from the day of that end. None without a run date."""
        if (today := self.run_date) is None:
            self.missed_the_date = True
            return None

        def changed(end: float, change: Callable[[date], date], otherwise: float) -> float:
            try:
                return (change(today + timedelta(days=day_number(end))) - today).days * DAY
            except (OverflowError, ValueError):  # An open end, or one beyond the calendar's.
                return otherwise

        return values._replace(low=changed(values.low, low, -math.inf), high=changed(values.high, high, math.inf))


def _start(day: date, period: str) -> date:
    if period in WEEKDAYS:
        return day - timedelta(days=(day.weekday() - WEEKDAYS.index(period)) % 7)
    if period == "ISOYEAR":
        return date.fromisocalendar(day.isocalendar().year, 1, 1)
    return day.replace(month=day.month - (day.month - 1) % MONTHS_IN[period], day=1)


def _end(day: date, period: str) -> date:
    return _start(_start(day, period) + timedelta(days=LONGEST[period]), period) - _ONE_DAY


def _add_months(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


@cache
def _length_of(months: int) -> tuple[int, int]:
    """The least and the most that adding these months can move a date."""
    starts = [date(year, month, 1) for year in range(2024, 2028) for month in range(1, 13)]
    lengths = [(_add_months(start, months) - start).days * DAY for start in starts]
    return min(lengths), max(lengths)


@cache
def _offsets_of(zone: str) -> set[int]:
    """All that the zone has had in this century."""
    named = zone_named(zone)
    return {_offset_at(datetime(year, month, 1, tzinfo=named)) for year in range(2000, 2038) for month in range(1, 13)}


def _offset_at(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // _MICROSECOND
