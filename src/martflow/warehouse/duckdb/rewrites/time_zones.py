"""Making one kind of date or time from another, in a zone or in UTC."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.calendar_sql import MICROSECONDS, in_calendar, to_civil, to_instant, truncated, zone_of
from martflow.warehouse.duckdb.conversions import as_text, from_text, timestamp_text
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer


@rule(exp.Date, exp.Time, exp.TsOrDsToTime, exp.TsOrDsToDatetime)
def civil(node: exp.Expr, w: Writer) -> str:
    kind, given, value = w.types.of(node), w.types.of(node.this), w.sql(node.this)
    if zone := zone_of(node, w):
        return cast(to_civil(value, zone), kind)
    if given == t.STRING and (kind == t.DATE or not given.literal):
        return cast(from_text(value, t.TIME if kind == t.TIME else t.TIMESTAMP, node, w, w.constant(node.this)), kind)
    return cast(to_civil(value, None) if given == t.TIMESTAMP else value, kind)


@rule(exp.Datetime)
def datetime(node: exp.Datetime, w: Writer) -> str:
    value = w.sql(node.this)
    if w.type(node.expression) == t.TIME or (node.expression.is_string and w.type(node.this) == t.DATE):
        return f"({cast(value, t.DATE)} + {cast(w.sql(node.expression), t.TIME)})"
    return to_civil(value, zone_of(node, w, "expression"))


@rule(exp.Timestamp)
def timestamp(node: exp.Timestamp, w: Writer) -> str:
    value, zone = w.sql(node.this), zone_of(node, w)
    if zone is None and w.type(node.this) == t.STRING:
        return from_text(value, t.TIMESTAMP, node, w, w.constant(node.this))
    if w.type(node.this) == t.STRING:
        value = from_text(value, t.DATETIME, node, w, w.constant(node.this))
    return to_instant(value, zone)


@rule(exp.String)
def string(node: exp.String, w: Writer) -> str | None:
    kind = w.type(node.this)
    if kind == t.JSON:
        return None
    value = w.sql(node.this)
    return as_text(value, kind) if kind in (t.DATE, t.DATETIME, t.TIME) else timestamp_text(value, zone_of(node, w))


@rule(exp.CurrentDate, exp.CurrentDatetime, exp.CurrentTime)
def now(node: exp.Expr, w: Writer) -> str:
    return cast(to_civil("current_timestamp", zone_of(node, w, "this")), w.types.of(node))


@rule(exp.UnixToTime)
def from_unix(node: exp.UnixToTime, w: Writer) -> str:
    scale = node.args.get("scale")
    size = 10 ** (6 - int(scale.name if scale else 0))
    return cast(in_calendar(f"make_timestamp(CAST({w.sql(node.this)} AS BIGINT) * {size})", node, w), t.TIMESTAMP)


@rule(exp.UnixSeconds, exp.UnixMillis, exp.UnixMicros)
def to_unix(node: exp.Expr, w: Writer) -> str:
    """Rounds down, before 1970 too."""
    part = {"unixseconds": "SECOND", "unixmillis": "MILLISECOND", "unixmicros": "MICROSECOND"}[node.key]
    return f"(epoch_us({truncated(to_civil(cast(w.sql(node.this), t.TIMESTAMP), None), part)}) // {MICROSECONDS[part]})"


@rule(exp.DateFromUnixDate)
def from_unix_date(node: exp.DateFromUnixDate, w: Writer) -> str:
    return in_calendar(f"(DATE '1970-01-01' + CAST({w.sql(node.this)} AS INTEGER))", node, w)


@rule(exp.TimeFromParts, exp.TimestampFromParts)
def from_parts(node: exp.Expr, w: Writer) -> str:
    """The second 60 is the start of the next minute. DuckDB also takes the hour 24."""

    def body(*parts: str) -> str:
        *day, hour, minute, second = parts
        start = f"make_timestamp({', '.join(day or ('1970', '1', '1'))}, {hour}, {minute}, 0)"
        is_beyond = f"{hour} > 23 OR {second} NOT BETWEEN 0 AND 60"
        return w.failing(node, is_beyond, "there is no such time of day.", f"({start} + to_seconds({second}))")

    value = using(body, *(cast(w.sql(each), t.INT64) for each in node.iter_expressions()))
    return cast(value, t.TIME) if isinstance(node, exp.TimeFromParts) else in_calendar(value, node, w)


@rule(exp.DateFromParts)
def date_from_parts(node: exp.DateFromParts, w: Writer) -> str:
    return in_calendar(f"make_date({', '.join(map(w.sql, node.iter_expressions()))})", node, w)
