"""Date parts and time zones in DuckDB's SQL."""

import re

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer

MICROSECONDS = {
    "MICROSECOND": 1,
    "MILLISECOND": 1000,
    "SECOND": 10**6,
    "MINUTE": 60 * 10**6,
    "HOUR": 3600 * 10**6,
    "DAY": 86400 * 10**6,
}
MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
"""As a date part, each stands for the week that starts on it."""

_OFFSET = r"^(?:UTC)?([+-])(\d\d?):?(\d\d)?$"
NO_ZONE = "(?i)(ACT|AET|AGT|ART|AST|BET|BST|CAT|CNT|CST|CTT|EAT|ECT|IET|IST|JST|MIT|NET|NST|PLT|PNT|PRT|PST|SST|VST)"
"""DuckDB takes these for time zones. The tz database, which BigQuery follows, does not."""
_ZONE_NAME = re.compile(r"'[A-Za-z][\w/]*'")


def part_of(unit: exp.Expr | None, w: Writer, call: exp.Expr) -> str:
    name = (unit.this.name if isinstance(unit, exp.WeekStart) else unit.name if unit else "").upper()
    name = {"WEEK": "SUNDAY", "ISOWEEK": "MONDAY"}.get(name, name)
    if name not in (*MICROSECONDS, *MONTHS, *WEEKDAYS, "ISOYEAR"):
        w.refuse(call, f"{w.name(call)} with the date part {name or 'left out'}")
    return name


def span(count: str, part: str) -> str:
    if part in MONTHS:
        return f"to_months(CAST({count} AS INTEGER) * {MONTHS[part]})"
    size = 7 * MICROSECONDS["DAY"] if part in WEEKDAYS else MICROSECONDS.get(part)
    return f"to_microseconds(CAST({count} AS BIGINT) * {size})"


def truncated(civil: str, part: str) -> str:
    """The start of the period, as a DATETIME."""
    if part not in WEEKDAYS:
        return f"date_trunc('{part}', {civil})"
    shift = f"INTERVAL {(1 - WEEKDAYS.index(part)) % 7} DAY"  # DuckDB's weeks start on Monday.
    return f"(date_trunc('week', {civil} + {shift}) - {shift})"


def to_civil(instant: str, zone: str | None) -> str:
    """What the clocks of a zone show at a TIMESTAMP."""
    if zone is None:
        return cast(instant, t.DATETIME)
    instant = cast(instant, t.TIMESTAMP)
    if _ZONE_NAME.fullmatch(zone):
        return f"timezone({zone}, {instant})"
    return using(
        lambda x, z: _by_zone(z, f"CAST({x} AS TIMESTAMP) + {_offset(z)}", f"timezone({_named(z)}, {x})"), instant, zone
    )


def to_instant(civil: str, zone: str | None) -> str:
    """The TIMESTAMP at which the clocks of a zone show a time."""
    if zone is None:
        return cast(civil, t.TIMESTAMP)

    def convert(x: str, z: str) -> str:
        # Of an hour that occurs twice BigQuery takes the first, which has the offset of the day before.
        name = z if _ZONE_NAME.fullmatch(z) else _named(z)
        first = f"(timezone({name}, {x} - INTERVAL 24 HOUR) + INTERVAL 24 HOUR)"
        named = f"CASE WHEN timezone({name}, {first}) = {x} THEN {first} ELSE timezone({name}, {x}) END"
        return named if name == z else _by_zone(z, f"CAST({x} - {_offset(z)} AS TIMESTAMPTZ)", named)

    return using(convert, cast(civil, t.DATETIME), zone)


def offset_text(instant: str, civil: str, separator: str) -> str:
    """Such as +09:00."""
    minutes = f"((epoch_us({civil}) - epoch_us({instant})) // 60000000)"
    sign = f"CASE WHEN {minutes} < 0 THEN '-' ELSE '+' END"
    return f"printf('%s%02d{separator}%02d', {sign}, abs({minutes}) // 60, abs({minutes}) % 60)"


def zone_of(node: exp.Expr, w: Writer, key: str = "zone") -> str | None:
    zone = node.args.get(key)
    if re.fullmatch(NO_ZONE, name := w.constant(zone) or ""):
        w.refuse(node, f"the time zone {name}", "Nor can BigQuery: write a name such as Asia/Tokyo, or an offset.")
    if not zone or name:
        return w.sql(zone) if zone else None
    return using(lambda x: w.failing(node, f"regexp_full_match({x}, '{NO_ZONE}')", "no time zone ", x, x), w.sql(zone))


def in_calendar(value: str, node: exp.Expr, w: Writer) -> str:
    """DuckDB's calendar goes on: past 9999-12-31, which often stands for no end, and for milliseconds as seconds."""
    message = f"{w.name(node) if isinstance(node, exp.Func) else 'the result'} goes beyond the years 1 to 9999."
    return using(lambda x: w.failing(node, f"year({x}) NOT BETWEEN 1 AND 9999", message, x), value)


def interval_parts(x: str) -> str:
    """Its months, days and microseconds, as three arguments."""
    return f"year({x}) * 12 + month({x}), day({x}), (hour({x}) * 60 + minute({x})) * 60000000 + microsecond({x})"


def on_a_day(time: str) -> str:
    """A TIME as a DATETIME, which more of DuckDB's functions take."""
    return f"(DATE '1970-01-01' + {time})"


def _by_zone(zone: str, if_offset: str, if_named: str) -> str:
    """DuckDB knows no zone such as +09:00."""
    return f"CASE WHEN regexp_matches({zone}, '{_OFFSET}') THEN {if_offset} ELSE {if_named} END"


def _named(zone: str) -> str:
    return f"regexp_replace({zone}, '{_OFFSET}', 'UTC')"


def _offset(zone: str) -> str:
    sign, hours, minutes = (f"regexp_extract({zone}, '{_OFFSET}', {group})" for group in (1, 2, 3))
    return f"to_minutes(CAST({sign} || '1' AS INT) * (CAST({hours} AS INT) * 60 + CAST('0' || {minutes} AS INT)))"
