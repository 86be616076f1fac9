"""The steps by which SQL makes one date from another, and what each does to a range.

`forward` says where the result lies, given the argument. `backward` says where the argument must lie for the result to
be in a range. Either may answer with more than the truth, or with None for "anywhere", but never with less.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from martflow.sql.calendars import Calendar
from martflow.sql.forms import DIGITS, ISO, UNIX_MICROS, Form, width_of
from martflow.sql.offsets import DAY, Range


class Step(ABC):
    @abstractmethod
    def forward(self, values: Range, calendar: Calendar) -> Range | None: ...

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return None


@dataclass(frozen=True)
class Typed(Step):
    """The value stays, and is or is not known to be a DATE."""

    is_date: bool

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        return values._replace(is_date=self.is_date)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return results


@dataclass(frozen=True)
class Shift(Step):
    micros: int

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = values if values.form.is_time else calendar.on_clock(values)
        return times and calendar.in_utc(times, lambda each: each.moved(self.micros, self.micros))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return Shift(-self.micros).forward(results, calendar)


@dataclass(frozen=True)
class Plus(Step):
    """A bare number adds days to a date, and its own unit to a count from 1970."""

    number: int

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        if values.form.kind != "unix":
            return Shift(self.number * DAY).forward(values, calendar)
        micros = self.number * UNIX_MICROS[values.form.detail]
        return calendar.in_utc(values, lambda each: each.moved(micros, micros))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return Plus(-self.number).forward(results, calendar)


@dataclass(frozen=True, eq=False)
class Blur(Step):
    """A move of at most this much either way, as into a zone that is not known. No two are the same step."""

    micros: int

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values)
        return times and times.moved(-self.micros, self.micros)._replace(is_date=False)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return self.forward(results, calendar)


@dataclass(frozen=True)
class AddMonths(Step):
    months: int

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values)
        return times and calendar.months_later(times, self.months)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(results)
        return times and calendar.before_months(times, self.months)


@dataclass(frozen=True)
class RoundDown(Step):
    """To a day in UTC, or to a part of one."""

    unit: int = DAY

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = self._times(values, calendar)
        return times and calendar.in_utc(times, lambda each: each.rounded_down(self.unit))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = self._times(results, calendar)
        return times and calendar.in_utc(times, lambda each: each.before_rounding(self.unit))

    def _times(self, values: Range, calendar: Calendar) -> Range | None:
        return values if values.form.is_time and self.unit < DAY else calendar.on_clock(values)


@dataclass(frozen=True)
class PeriodStart(Step):
    period: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values)
        return times and calendar.period_starts(times, self.period)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(results)
        return times and calendar.starting_in(times, self.period)


@dataclass(frozen=True)
class PeriodEnd(Step):
    period: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values)
        return times and calendar.period_ends(times, self.period)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(results)
        return times and calendar.ending_in(times, self.period)


@dataclass(frozen=True)
class ToClock(Step):
    """As `DATETIME(timestamp, zone)`."""

    zone: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values, self.zone)
        return times and times._replace(is_date=False)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(results)
        return times and times._replace(form=Form(zone=self.zone))


@dataclass(frozen=True)
class FromClock(Step):
    """As `TIMESTAMP(datetime, zone)`. In UTC, the argument may be a TIMESTAMP already."""

    zone: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        if not self.zone and values.form.zone and values.form.is_time:
            return Range(values.low, values.high, Form(zone=values.form.zone))
        times = calendar.on_clock(values)
        return times and Range(times.low, times.high, Form(zone=self.zone))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        if not self.zone and results.form.zone and results.form.is_time:
            return results._replace(form=Form("utc", zone=results.form.zone))
        return calendar.on_clock(results, self.zone)


@dataclass(frozen=True)
class ToCount(Step):
    """As UNIX_SECONDS, of a time that is rounded to the unit already."""

    unit: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = values if values.form.is_time and self.unit != "days" else calendar.on_clock(values)
        return times and Range(times.low, times.high, Form("unix", self.unit, times.form.zone))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        is_its_own = results.form[:2] == ("unix", self.unit)
        return results._replace(form=Form(zone=results.form.zone)) if is_its_own else None


@dataclass(frozen=True)
class FromCount(Step):
    """As TIMESTAMP_SECONDS."""

    unit: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        return ToCount(self.unit).backward(values, calendar)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return ToCount(self.unit).forward(results, calendar)


@dataclass(frozen=True)
class Rescale(Step):
    """As `seconds * 1000`, or `DIV(millis, 1000)`."""

    times: int = 1
    divisor: int = 1

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        counts = _in_unit(values, self.divisor, self.times)
        return counts and counts.rounded_down(UNIX_MICROS[counts.form.detail])

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        counts = _in_unit(results, self.times, self.divisor)
        return counts and counts.before_rounding(UNIX_MICROS[results.form.detail])


def _in_unit(counts: Range, times: int, divisor: int) -> Range | None:
    own = UNIX_MICROS[counts.form.detail] if counts.form.kind == "unix" else 0
    unit = next((name for name, micros in UNIX_MICROS.items() if micros * divisor == own * times), None)
    return counts._replace(form=counts.form._replace(detail=unit)) if unit else None


@dataclass(frozen=True)
class Format(Step):
    """As FORMAT_DATE, of a time that is rounded to the pattern's unit already."""

    pattern: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(values)
        return times and Range(times.low, times.high, Form("text", self.pattern), is_date=True)

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        if results.form == Form("text", self.pattern) and "%y" not in self.pattern:  # That hides the century.
            return results._replace(form=Form())
        return calendar.on_clock(results) if self.pattern == ISO else None


@dataclass(frozen=True)
class Parse(Step):
    """As PARSE_DATE."""

    pattern: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        is_its_own = values.form == Form("text", self.pattern)
        return values.rounded_down()._replace(form=Form(), is_date=True) if is_its_own else None

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        times = calendar.on_clock(results)
        return times and times.before_rounding()._replace(form=Form("text", self.pattern))


@dataclass(frozen=True)
class AsText(Step):
    """A cast to STRING. The text of a time sorts by its day, and no more finely."""

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        if values.form.kind == "text":
            return values
        times = calendar.on_clock(values)
        return times and (times if times.is_date else times.whole_days())._replace(form=Form("text", ISO))

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return results.whole_days() if results.form.kind == "text" else calendar.on_clock(results)


@dataclass(frozen=True)
class AsNumber(Step):
    """A cast to INT64."""

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        return values if values.form.kind == "unix" or (values.is_date and _is_digits(values.form)) else None

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        return results.before_rounding() if _is_digits(results.form) else None


def _is_digits(form: Form) -> bool:
    return form.kind == "text" and form.detail in (DIGITS, "%Y%m", "%Y")


@dataclass(frozen=True)
class Head(Step):
    """The first characters of text, where those are its date."""

    length: int

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        return values.rounded_down()._replace(is_date=True) if self._is_date_of(values.form) else None

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        texts = results._replace(form=Form("text", ISO)) if results.form == Form() else results
        return texts.before_rounding() if self._is_date_of(texts.form) else None

    def _is_date_of(self, form: Form) -> bool:
        return form.kind == "text" and width_of(form.detail) == self.length


@dataclass(frozen=True)
class Prefix(Step):
    text: str

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        is_text = values.form.kind == "text"
        return values._replace(form=Form("text", self.text + values.form.detail)) if is_text else None

    def backward(self, results: Range, calendar: Calendar) -> Range | None:
        has_it = results.form.kind == "text" and results.form.detail.startswith(self.text)
        return results._replace(form=Form("text", results.form.detail.removeprefix(self.text))) if has_it else None


@dataclass(frozen=True, eq=False)
class TimeOfDay(Step):
    """Text such as ' 23:59:59', put after a date's."""

    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        return values.whole_days() if values.form.kind == "text" and values.is_date else None


@dataclass(frozen=True)
class WithoutHyphens(Step):
    def forward(self, values: Range, calendar: Calendar) -> Range | None:
        is_plain_text = values.form.kind == "text" and values.is_date
        return values._replace(form=Form("text", values.form.detail.replace("-", ""))) if is_plain_text else None
