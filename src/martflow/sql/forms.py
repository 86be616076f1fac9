"""The ways in which a column can hold a day.

| Form | The day is |
| --- | --- |
| (empty) | that of a DATE or DATETIME, UTC's for a TIMESTAMP, and likewise for ISO text |
| `zone:Asia/Tokyo` | `DATE(column, 'Asia/Tokyo')` |
| `utc zone:Asia/Tokyo` | `DATE(TIMESTAMP(column), 'Asia/Tokyo')`, as for a DATETIME in UTC |
| `text:events_%Y%m%d` | the date with which the column's text starts. An INT64 has its digits for text. |
| `unix:seconds` | UTC's, of a count from 1970. So too `days`, `millis` and `micros`. A zone may follow. |
"""

import re
from datetime import UTC, date, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

ISO = "%Y-%m-%d"
DIGITS = "%Y%m%d"
UNIX_MICROS = {"days": 86_400_000_000, "seconds": 1_000_000, "millis": 1000, "micros": 1}
"""The microseconds in each unit of a count from 1970."""

_PART = re.compile(r"%.?")
_OFFSET = re.compile(r"(?:UTC)?([+-])(\d\d?)(?::([0-5]\d))?")
_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_%/.:-]*")


class Form(NamedTuple):
    kind: str = ""
    """Empty, `utc`, `text` or `unix`."""
    detail: str = ""
    """The pattern of text, or the unit of a count."""
    zone: str = ""
    """Empty for UTC."""

    @classmethod
    def parse(cls, text: str) -> "Form":
        held, _, zone = f" {text}".partition(" zone:")
        kind, _, detail = held.strip().partition(":")
        return cls(kind, detail, "" if zone == "UTC" else zone)

    @property
    def is_time(self) -> bool:
        return self.kind in ("", "utc")

    @property
    def is_ordered(self) -> bool:
        """Whether a later day has a greater value."""
        return self.kind != "text" or parts_of(self.detail) in (["%Y", "%m", "%d"], ["%Y", "%m"], ["%Y"])

    @property
    def names_a_day(self) -> bool:
        if self.kind == "text":
            return unit_of(self.detail) == "DAY"
        return self.is_time or (self.kind == "unix" and self.detail in UNIX_MICROS)

    def __str__(self) -> str:
        held = f"{self.kind}:{self.detail}" if self.detail else self.kind
        return f"{held} zone:{self.zone}".strip() if self.zone else held


def parts_of(pattern: str) -> list[str]:
    return _PART.findall(pattern)


def unit_of(pattern: str) -> str | None:
    """DAY, MONTH or YEAR, for a pattern that tells each of those from every other."""
    if not _PLAIN_TEXT.fullmatch(pattern):
        return None
    return {"%Y%d%m": "DAY", "%d%m%y": "DAY", "%Y%m": "MONTH", "%Y": "YEAR"}.get("".join(sorted(parts_of(pattern))))


def written(day: date, pattern: str) -> str:
    return day.strftime(pattern.replace("%Y", f"{day.year:04}"))


def width_of(pattern: str) -> int:
    return len(written(date.max, pattern))


def zone_named(name: str) -> tzinfo | None:
    """A zone as BigQuery names it, such as `Asia/Tokyo` or `+09:00`. None for any other text."""
    if not name:
        return UTC
    try:
        if found := _OFFSET.fullmatch(name):
            offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
            return timezone(-offset if found[1] == "-" else offset)
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None
