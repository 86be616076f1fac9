"""Values to and from text, as BigQuery writes and reads them."""

import re

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.calendar_sql import NO_ZONE, offset_text, on_a_day, to_civil, to_instant
from martflow.warehouse.duckdb.decimals import decimal_text, from_decimal_text
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer

_DAY = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d?-\d\d?"
_CLOCK = r"(?:[01]?\d|2[0-3]):\d\d?:\d\d?(?:\.\d{1,6})?"
_CIVIL = rf"{_DAY}(?:[ Tt]{_CLOCK})?"
_LEAP_SECOND = r"(:\d\d?):60(?:\.\d+)?$"
_DECIMAL = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
# DuckDB reads more than BigQuery does: 2.5 as an integer, y as true, 2025/03/01 as a date, the year 0, 24:00.
_READABLE = {
    t.INT64: r"\s*[+-]?(?:\d+|0[xX][0-9a-fA-F]+)\s*",
    t.NUMERIC: rf"\s*{_DECIMAL}\s*",
    t.BIGNUMERIC: rf"\s*{_DECIMAL}\s*",
    t.FLOAT64: rf"(?i)\s*(?:{_DECIMAL}|[+-]?(?:inf|infinity|nan))\s*",
    t.BOOL: "(?i)true|false",
    t.DATE: _DAY,
    t.TIME: _CLOCK,
    t.DATETIME: _CIVIL,
    t.TIMESTAMP: rf"({_CIVIL})(?: *([+-]\d\d?(?::?\d\d)?)| ?[Zz]| ([A-Za-z][\w/+:-]+))?",
}


def from_text(text: str, kind: t.Type, node: exp.Expr, w: Writer, constant: str | None = None) -> str:
    if kind == t.BYTES:
        return f"encode({text})"
    pattern = _READABLE.get(kind)
    plain = rf"{_DAY}(?:[ T]{_CLOCK}(?:[+-]\d\d(?::\d\d)?)?)?" if kind == t.TIMESTAMP else pattern
    if kind == t.BIGNUMERIC:
        plain = r"-?\d{1,20}(?:\.\d{1,18})?"
    if pattern is None or (
        constant is not None and re.fullmatch(plain or "", constant) and not re.search("[xXt]|:60", constant)
    ):
        return cast(text, kind)

    def read(x: str) -> str:
        value, unreadable = cast(x, kind), f"NOT regexp_full_match({x}, '{pattern}')"
        if kind in (t.DATETIME, t.TIME):
            value = _civil(x, kind)
        elif kind == t.BIGNUMERIC:
            value = from_decimal_text(decimal_text("value", kind, x), kind, node, w)
            unreadable += f" OR abs(TRY_CAST({x} AS DOUBLE)) > 5.8e38"
        elif kind == t.INT64:
            negative_hex = f"regexp_matches({x}, '-0[xX]')"
            value = f"CASE WHEN {negative_hex} THEN -CAST(trim({x}, ' -') AS BIGINT) ELSE CAST(trim({x}) AS BIGINT) END"
        elif kind == t.TIMESTAMP:
            civil, offset, name = (f"regexp_extract({x}, '^{pattern}$', {group})" for group in (1, 2, 3))
            value = to_instant(_civil(civil, t.DATETIME), f"coalesce(nullif({offset} || {name}, ''), 'UTC')")
            unreadable += f" OR regexp_matches({x}, ' {NO_ZONE}$')"
        return w.failing(node, unreadable, f"text that is no valid {kind.name}: ", value, shown=x)

    return using(read, text)


def _civil(text: str, kind: t.Type) -> str:
    """A leap second is the start of the next minute."""
    second_59 = f"regexp_replace(upper({text}), '{_LEAP_SECOND}', '\\1:59')"
    return f"({cast(second_59, kind)} + to_seconds(CAST(regexp_matches({text}, '{_LEAP_SECOND}') AS INTEGER)))"


def as_text(value: str, kind: t.Type) -> str:
    if kind == t.FLOAT64:
        return using(_float_text, value)
    if kind in (t.NUMERIC, t.BIGNUMERIC):
        return f"rtrim(rtrim(CAST({cast(value, kind)} AS VARCHAR), '0'), '.')"
    if kind == t.TIMESTAMP:
        return timestamp_text(value, None)
    if kind == t.DATETIME:
        return clock_text(value, "%Y-%m-%d %H:%M:%S")
    if kind == t.TIME:
        return clock_text(on_a_day(value), "%H:%M:%S")
    if kind == t.BYTES:
        return f"decode({value})"
    return value if kind == t.STRING else cast(value, t.STRING)


def clock_text(civil: str, pattern: str) -> str:
    """With no, three or six decimals of a second."""
    return rf"regexp_replace(strftime({civil}, '{pattern}.%f'), '(\.000000|000)$', '')"


def timestamp_text(instant: str, zone: str | None) -> str:
    if zone is None:
        return f"({as_text(to_civil(instant, None), t.DATETIME)} || '+00')"

    def write(x: str, civil: str) -> str:
        return f"({as_text(civil, t.DATETIME)} || replace({offset_text(x, civil, ':')}, ':00', ''))"

    return using(lambda x, z: using(write, x, to_civil(x, z)), cast(instant, t.TIMESTAMP), zone)


def _float_text(x: str) -> str:
    """15 digits if they read back as the same number, else 17."""
    short = f"printf('%.15g', CAST({x} AS DOUBLE))"
    exact = f"CASE WHEN CAST({short} AS DOUBLE) = {x} THEN {short} ELSE printf('%.17g', CAST({x} AS DOUBLE)) END"
    return f"CASE WHEN isnan({x}) THEN 'nan' WHEN {x} = 0 THEN '0' ELSE {exact} END"
