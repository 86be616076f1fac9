"""When a mart is due: `run_on` and `deadline`."""

import calendar
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from martflow.problems import did_you_mean, listed
from martflow.project.models import Model

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DEADLINE = r"([01]?\d|2[0-3]):([0-5]\d)(?: ?\+ ?([1-6])d)?"


class RunOn(Model):
    day: Annotated[StrictInt, Field(ge=1, le=31)] | None = None
    """Of the month. In a shorter month, its last day."""
    weekday: Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"] | None = None
    any_of: SkipJsonSchema[tuple["RunOn", ...]] = ()

    def includes(self, run_date: date) -> bool:
        if self.any_of:
            return any(each.includes(run_date) for each in self.any_of)
        if self.weekday:
            return WEEKDAYS[run_date.weekday()] == self.weekday
        return run_date.day == min(self.day or 1, calendar.monthrange(run_date.year, run_date.month)[1])

    def __str__(self) -> str:
        if self.any_of:
            return " and ".join(map(str, self.any_of))
        return f"{self.weekday.capitalize()}s" if self.weekday else f"day {self.day} of the month"


def _run_on(value: object) -> object:
    days = value.split(",") if isinstance(value, str) and "," in value else value
    if isinstance(days, list) and days:
        return {"any_of": [_run_on(each) for each in days]}
    if isinstance(value, str) and value.strip().lower() in WEEKDAYS:
        return {"weekday": value.strip().lower()}
    if isinstance(value, dict) and len(value) == 1 and None not in value.values() and "any_of" not in value:
        return value
    hint = did_you_mean(str(value), WEEKDAYS) or " Write a weekday such as monday, or {day: 1}."
    raise ValueError(f"{value!r} is not a day.{hint}")


def _deadline(text: str) -> str:
    if not re.fullmatch(_DEADLINE, text):
        raise ValueError(f'{text!r} is not a time of day. Write "07:00", or "07:00+1d" for the day after.')
    return text


_ONE_DAY: Any = RunOn | Literal[WEEKDAYS]
RunOnSetting = Annotated[RunOn, BeforeValidator(_run_on, json_schema_input_type=_ONE_DAY | list[_ONE_DAY])]
Deadline = Annotated[str, AfterValidator(_deadline), WithJsonSchema({"type": "string", "pattern": f"^{_DEADLINE}$"})]


def due_at(deadline: str, scheduled_day: date, zone: ZoneInfo) -> datetime:
    hour, minute, days_after = (int(number or 0) for number in re.findall(_DEADLINE, deadline)[0])
    return datetime.combine(scheduled_day + timedelta(days=days_after), time(hour, minute), zone)


def seconds_between(start: datetime, end: datetime) -> float:
    """Within one time zone, Python subtracts what the clock showed, and so is an hour out when the clocks change."""
    return (end.astimezone(UTC) - start.astimezone(UTC)).total_seconds()


def date_range(first: date, last: date) -> list[date]:
    return list(map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1)))


def runs_of_days(dates: Iterable[date]) -> list[tuple[date, date]]:
    """The first and the last of each run of neighbours among sorted dates."""
    runs: list[tuple[date, date]] = []
    for day in dates:
        first = runs.pop()[0] if runs and (day - runs[-1][1]).days == 1 else day
        runs.append((first, day))
    return runs


def date_spans(dates: Iterable[date], most: int = 8) -> str:
    """Sorted dates, with runs of days as "2025-03-01 to 2025-03-04"."""
    words = [str(first) if first == last else f"{first} to {last}" for first, last in runs_of_days(dates)]
    return listed(words, most)
