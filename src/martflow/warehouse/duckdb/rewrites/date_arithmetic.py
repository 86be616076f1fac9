"""Shifting, truncating and subtracting dates and times. DuckDB makes a DATETIME of every DATE that it touches."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.signatures import BUCKETS
from martflow.warehouse.duckdb.calendar_sql import (
    MICROSECONDS,
    MONTHS,
    in_calendar,
    interval_parts,
    on_a_day,
    part_of,
    span,
    to_civil,
    to_instant,
    truncated,
    zone_of,
)
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer

_SUBTRACTING = (exp.DateSub, exp.DatetimeSub, exp.TimestampSub, exp.TimeSub)


@rule(exp.DateAdd, exp.DatetimeAdd, exp.TimestampAdd, exp.TimeAdd, *_SUBTRACTING)
def shift(node: exp.Expr, w: Writer) -> str:
    kind, sign = w.type(node), "-" if isinstance(node, _SUBTRACTING) else "+"
    step = span(w.sql(node.expression), part_of(node.args.get("unit"), w, node))
    value = cast(f"({cast(w.sql(node.this), kind)} {sign} {step})", kind)
    return value if kind == t.TIME else in_calendar(value, node, w)


@rule(exp.MakeInterval)
def make_interval(node: exp.MakeInterval, w: Writer) -> str:
    counts = (
        (each.name, each.expression) if isinstance(each, exp.Kwarg) else (each.arg_key, each)
        for each in node.iter_expressions()
    )
    spans = (f"to_{part}s(CAST({w.sql(count)} AS INTEGER))" for part, count in counts)
    return f"({' + '.join(['to_days(0)', *spans])})"


@rule(exp.JustifyDays, exp.JustifyHours, exp.JustifyInterval)
def justify(node: exp.Expr, w: Writer) -> str:
    def parts(x: str) -> str:
        moves = f"{not isinstance(node, exp.JustifyDays)}, {not isinstance(node, exp.JustifyHours)}"
        return f"martflow_justified({interval_parts(x)}, {moves})"

    return using(
        lambda x: f"(to_months({x}[1]) + to_days({x}[2]) + to_microseconds({x}[3]))", using(parts, w.sql(node.this))
    )


@rule(exp.Interval)
def interval(node: exp.Interval, w: Writer) -> str | None:
    if isinstance(node.unit, exp.IntervalSpan):
        w.refuse(node, "an INTERVAL with a range of parts", "Add up intervals of one part each.")
    return None


@rule(exp.Add, exp.Sub)
def days_added(node: exp.Add | exp.Sub, w: Writer) -> str | None:
    left, right = w.types.of(node.this), w.types.of(node.expression)
    a, b, sign = node.this, node.expression, "+" if isinstance(node, exp.Add) else "-"
    if left in t.TEMPORAL and right in t.TEMPORAL:
        if {left, right} <= {t.DATE, t.DATETIME}:  # Whole days count as days, not as hours.
            return f"({cast(w.sql(a), t.DATETIME)} - {cast(w.sql(b), t.DATETIME)})"
        return f"to_microseconds(epoch_us({w.sql(a)}) - epoch_us({w.sql(b)}))"
    if (left, right) in ((t.DATE, t.INT64), (t.INT64, t.DATE)):
        day, count = (a, b) if left == t.DATE else (b, a)
        return in_calendar(f"({w.sql(day)} {sign} CAST({w.sql(count)} AS INTEGER))", node, w)
    if t.INTERVAL in (left, right) and w.types.of(node) in (t.DATETIME, t.TIMESTAMP):
        return in_calendar(f"({w.sql(a)} {sign} {w.sql(b)})", node, w)
    return None


@rule(exp.DateTrunc, exp.DatetimeTrunc, exp.TimestampTrunc, exp.TimeTrunc)
def truncate(node: exp.Expr, w: Writer) -> str:
    kind, part, zone = w.type(node), part_of(node.args.get("unit"), w, node), zone_of(node, w)
    value = cast(w.sql(node.this), kind)
    if kind == t.TIME:
        return cast(truncated(on_a_day(value), part), kind)
    if zone is None:
        return cast(truncated(to_civil(value, None), part), kind)
    if part in MICROSECONDS and part != "DAY":
        # By subtraction, so that an hour which occurs twice stays the one it was.
        def within(x: str, civil: str) -> str:
            return f"({x} - to_microseconds(epoch_us({civil}) - epoch_us({truncated(civil, part)})))"

        return using(lambda x, z: using(within, x, to_civil(x, z)), value, zone)
    return using(lambda x, z: to_instant(truncated(to_civil(x, z), part), z), value, zone)


@rule(exp.DateDiff, exp.DatetimeDiff, exp.TimestampDiff, exp.TimeDiff)
def difference(node: exp.Expr, w: Writer) -> str:
    """Whole units between TIMESTAMPs, but boundaries crossed between all else, whatever the function is called."""
    part = part_of(node.args.get("unit"), w, node)
    kind = t.supertype(map(w.type, (node.this, node.expression)))
    if kind not in t.TEMPORAL:
        kind = {"timestampdiff": t.TIMESTAMP, "timediff": t.TIME}.get(node.key, t.DATETIME)
    end, start = cast(w.sql(node.this), kind), cast(w.sql(node.expression), kind)
    if kind == t.TIMESTAMP and part in MICROSECONDS:
        return f"((epoch_us({end}) - epoch_us({start})) // {MICROSECONDS[part]})"
    if kind == t.TIMESTAMP:
        w.refuse(
            node, f"{w.name(node)} of TIMESTAMPs in parts longer than DAY", "Nor can BigQuery: use DATE() on each."
        )
    if kind == t.TIME:
        end, start = on_a_day(end), on_a_day(start)
    if part in MONTHS or part == "ISOYEAR":
        return f"date_diff('{part}', {start}, {end})"
    size = MICROSECONDS.get(part, 7 * MICROSECONDS["DAY"])
    return f"((epoch_us({truncated(end, part)}) - epoch_us({truncated(start, part)})) // {size})"


@rule(exp.LastDay)
def last_day(node: exp.LastDay, w: Writer) -> str:
    part = part_of(node.args.get("unit") or exp.var("MONTH"), w, node)
    start = truncated(cast(w.sql(node.this), t.DATETIME), part)
    following = (
        truncated(f"({start} + INTERVAL 53 WEEK)", part) if part == "ISOYEAR" else f"{start} + {span('1', part)}"
    )
    return f"({cast(following, t.DATE)} - 1)"


@rule(exp.GenerateDateArray, exp.GenerateTimestampArray)
def series(node: exp.Expr, w: Writer) -> str:
    kind, step = w.type(node), node.args["step"]
    start, end = (cast(w.sql(node.args.get(key)), kind.element) for key in ("start", "end"))
    part = part_of(step.args.get("unit"), w, node)

    def generate(a: str, b: str, count: str) -> str:
        values = cast(f"generate_series({a}, {b}, {span(count, part)})", kind)
        return w.failing(node, f"CAST({count} AS BIGINT) = 0", "the step of a series cannot be 0.", values)

    return using(generate, start, end, w.sql(step.this))


@rule(exp.Anonymous)
def bucket(node: exp.Anonymous, w: Writer) -> str | None:
    if node.name.upper() not in BUCKETS or len(node.expressions) < 2 or w.function(node):
        return None
    value, width, *origin = node.expressions
    kind = w.type(node)
    start = cast(w.sql(origin[0]) if origin else "'1950-01-01'", t.DATETIME)
    if origin and (months := MONTHS.get(width.text("unit").upper())):
        size = f"({cast(w.sql(width.this), t.INT64)} * {months})"
        return cast(using(_bucket_of_months, cast(w.sql(value), t.DATETIME), size, start), kind)
    return cast(f"time_bucket({w.sql(width)}, {cast(w.sql(value), t.DATETIME)}, {start})", kind)


def _bucket_of_months(value: str, size: str, origin: str) -> str:
    """DuckDB ignores the day and the time of the origin."""
    months = f"CAST(floor(date_diff('month', {origin}, {value}) / {size}) * {size} AS INTEGER)"
    start = f"({origin} + to_months({months}))"
    # The last days of two months count as the same day, so that only their times are compared.
    are_last = " AND ".join(f"last_day({each}) = CAST({each} AS DATE)" for each in (value, origin))
    is_earlier = f"{are_last} AND last_day({start}) = last_day({value}) AND {value}::TIME < {origin}::TIME"
    earlier = f"{origin} + to_months({months} - {size})"
    return f"CASE WHEN {value} < {start} OR ({is_earlier}) THEN {earlier} ELSE {start} END"
