"""Whole days as conditions on a column. Comparing the bare column with constants lets BigQuery prune partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from martflow.problems import Location, WarehouseError, did_you_mean
from martflow.sql.fields import Field, find_field
from martflow.sql.forms import DIGITS, ISO, UNIX_MICROS, Form, width_of, written, zone_named
from martflow.sql.names import quoted

DATE_TYPES = ("DATE", "DATETIME", "TIMESTAMP")
PARTITION_TIME = Field("_PARTITIONTIME", "TIMESTAMP")
SHARD_SUFFIX = Field("_TABLE_SUFFIX", "STRING")
_PSEUDO_COLUMNS = (PARTITION_TIME, Field("_PARTITIONDATE", "DATE"))
PSEUDO_COLUMNS = (*_PSEUDO_COLUMNS, SHARD_SUFFIX)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Window:
    """The rows with `start <= column < end`. The bounds have the column's own type."""

    column: str
    start: date
    end: date


def filterable(fields: Sequence[Field]) -> list[Field]:
    """A table's columns, and those that it has if it is partitioned by the time at which its rows came."""
    return [*fields, *_PSEUDO_COLUMNS]


def date_field(fields: Sequence[Field], column: str, setting: str, at: Location | None = None) -> Field:
    """`setting` is what names the column, for errors."""
    field = find_field(fields, column)
    if field is None:
        hint = did_you_mean(column, [each.name for each in fields])
        raise WarehouseError(f"{setting}: there is no column {column}.{hint}", at)
    if field.declared_type not in DATE_TYPES:
        raise WarehouseError(f"{setting}: {column} is {field.declared_type}, not a DATE, DATETIME or TIMESTAMP.", at)
    return field


def window_of(field: Field, first: date, last: date, zone: ZoneInfo) -> Window:
    """The days of a TIMESTAMP are those of the project's time zone, but BigQuery's own partitions are UTC's."""
    zone = ZoneInfo("UTC") if field == PARTITION_TIME else zone
    start, end = first, last + timedelta(days=1)
    if field.type != "DATE":
        start, end = (
            datetime.combine(day, time(), zone if field.type == "TIMESTAMP" else None) for day in (start, end)
        )
    return Window(field.name, start, end)


def day_of(field: Field, zone: ZoneInfo, alias: str) -> str:
    column = f"{alias}.{quoted(field.name)}"
    return {"DATE": column, "TIMESTAMP": f"DATE({column}, '{zone.key}')"}.get(field.type, f"DATE({column})")


def day_sql(field: Field, form: str, column: str) -> str:
    """The day of each row, as a DATE. It is NULL where the value is no date. `column` is quoted already."""
    held = _form_held(field, form)
    zone = f", '{held.zone}'" if held.zone else ""
    if held.kind == "text":
        text = f"SUBSTR({column}, 1, {width_of(held.detail)})"
        if field.type == "INT64":
            text = f"CAST(IF({column} BETWEEN 10000101 AND 99991231, {column}, NULL) AS STRING)"
        return f"SAFE.PARSE_DATE('{held.detail}', {text})"
    if held.kind == "unix":
        # Years 1 to 9999, less a day at each end for the zone's sake.
        least, most = (_count(day, held._replace(zone="")) for day in (date(1, 1, 2), date(9999, 12, 30)))
        count = f"IF({column} BETWEEN {least} AND {most}, {column}, NULL)"
        if held.detail == "days":
            return f"DATE_FROM_UNIX_DATE({count})"
        return f"DATE(TIMESTAMP_{held.detail.upper()}({count}){zone})"
    if field.type == "STRING":
        return f"DATE(SAFE_CAST({column} AS TIMESTAMP){zone})"
    if zone and field.type != "TIMESTAMP":
        return f"DATE(TIMESTAMP({column}){zone})"
    return column if field.type == "DATE" else f"DATE({column}{zone})"


def days_sql(field: Field, form: str, column: str, first: date | None, last: date | None) -> str:
    """True for the rows whose `day_sql` is from `first` to `last`, both included. None leaves an end open."""
    held, day = _form_held(field, form), day_sql(field, form, column)
    start = None if first == date.min else first
    end = None if last is None or last == date.max else last + timedelta(days=1)
    ends = [(sign, each) for sign, each in ((">=", start), ("<", end)) if each]
    if not _can_compare_bare(field, held):
        conditions = [f"{day} {sign} {literal(each)}" for sign, each in ends]
        return " AND ".join(conditions) or f"{day} IS NOT NULL"
    conditions = [f"{column} {sign} {_first_value(each, field, held)}" for sign, each in ends]
    if not conditions or not held.is_time:
        conditions.append(f"{day} IS NOT NULL")
    return " AND ".join(conditions)


def _form_held(field: Field, form: str) -> Form:
    """The form, as it applies to the field's type."""
    held, kind = Form.parse(form), field.declared_type
    if held == Form("text", ISO) and kind in DATE_TYPES:
        return Form()
    if held == Form() and field == SHARD_SUFFIX:
        return Form("text", ISO)
    if held.kind == "text":
        types = ["STRING", "INT64"] if held.detail == DIGITS else ["STRING"]
    elif held.kind == "unix":
        types = ["INT64"]
    else:
        types = ["TIMESTAMP"] if held.zone and not held.kind else [*DATE_TYPES, "STRING"]
    if not held.names_a_day or zone_named(held.zone) is None:
        raise WarehouseError(f"{field.name}: {form!r} is not a way to hold a day.")
    if kind not in types:
        wanted = f"a day as {form}" if form else "a day"
        raise WarehouseError(f"{field.name} is {kind}, so it cannot hold {wanted}. That needs {' or '.join(types)}.")
    return held


def _can_compare_bare(field: Field, held: Form) -> bool:
    """Text may leave out zeros or carry an offset, and partitions no table. A shard's suffix does neither."""
    if field.type == "STRING":
        return field == SHARD_SUFFIX and held.kind == "text" and held.is_ordered
    return not (field.type == "DATE" and held.zone)


def _first_value(day: date, field: Field, held: Form) -> str:
    """The least value of the column on that day."""
    if held.kind == "text":
        text = written(day, held.detail)
        return text if field.type == "INT64" else f"'{text}'"
    if held.kind == "unix":
        return str(_count(day, held))
    if field.type == "DATE":
        return literal(day)
    start = _midnight(day, held).astimezone(UTC)
    return literal(start if field.type == "TIMESTAMP" else start.replace(tzinfo=None))


def _count(day: date, held: Form) -> int:
    return (_midnight(day, held) - _EPOCH) // timedelta(microseconds=UNIX_MICROS[held.detail])


def _midnight(day: date, held: Form) -> datetime:
    return datetime.combine(day, time(), zone_named(held.zone))


def literal(bound: date) -> str:
    kind = "DATE" if not isinstance(bound, datetime) else "TIMESTAMP" if bound.tzinfo else "DATETIME"
    return f"{kind} '{bound}'"


def within(window: Window, alias: str) -> str:
    column = f"{alias}.{quoted(window.column)}"
    return f"{column} >= {literal(window.start)} AND {column} < {literal(window.end)}"


def any_partition(required: Field | None, alias: str) -> str:
    """True for every row, yet a filter as far as require_partition_filter is concerned."""
    if required is None:
        return "TRUE"
    column = f"{alias}.{quoted(required.name)}"
    least = {"INT64": str(-(2**63)), "STRING": "''"}.get(required.type, "'0001-01-01'")
    return f"({column} >= {least} OR {column} IS NULL)"


def in_any_partition(condition: str, column: str, required: Field | None, alias: str) -> str:
    """A condition on one column, with the partition filter that the table requires unless it is one already."""
    names = {each.name for each in _PSEUDO_COLUMNS} if required == PARTITION_TIME else {required and required.name}
    return condition if required is None or column in names else f"{condition} AND {any_partition(required, alias)}"
