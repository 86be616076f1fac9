"""The dates that a mart with a history has taken in, each with its receipt.

They are committed with the mart's rows, so a kill cannot part the two. A ledger is a small table of its own, because
BigQuery limits the statements on any one table. Its row without a date holds a version, which every write raises: two
writers then always conflict, even on an empty mart.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache

from martflow.modes.registry import stamps_history
from martflow.planning.receipts import Beginning, Holding, Receipt, parse_receipts
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.fields import find_field
from martflow.sql.names import TableName, quoted
from martflow.warehouse.protocol import LEDGER_FIELDS, Query, TableInfo, Warehouse
from martflow.warehouse.stop import Stop


@cache
def _same_object(day: date) -> date:
    """A thousand ledgers hold the same few hundred dates."""
    return day


@dataclass(frozen=True)
class Ledger:
    table: TableName
    version: int = 0
    versions: Mapping[date, int] = field(default_factory=dict)
    """In the order of the dates."""
    _texts: Mapping[date | None, str | None] = field(default_factory=dict)
    outdated: bool = False
    """Its rows are of a table that has since been dropped or replaced."""
    has_other_rows: bool = False
    """The mart's table has rows, and the ledger no date. `versions` then holds the days that those rows show."""
    former: TableName | None = None
    """Where its rows still are, until its first write copies them."""

    def receipt(self, day: date) -> Receipt:
        return parse_receipts([self._texts.get(day)])[0]

    def holding(self) -> Holding | None:
        receipts = dict(zip(self.versions, parse_receipts([*map(self._texts.get, self.versions)]), strict=True))
        return Holding(self.versions, receipts, beginning=Beginning.parse(self._texts.get(None))) if receipts else None


def read_ledger(warehouse: Warehouse, mart: Mart, name: TableName, info: TableInfo | None, stop: Stop) -> Ledger:
    """`name` and `info` are of the mart's table."""
    placement = warehouse.placement.production if name == mart.name else warehouse.placement
    table, former = placement.ledgers(mart.name)
    outdated = info is None or bool(info.stamp and not stamps_history(info.stamp.mode))
    rows = warehouse.small_table(table, LEDGER_FIELDS, stop)
    if (
        rows is not None
        or outdated
        or former is None
        or (rows := warehouse.small_table(former, LEDGER_FIELDS, stop)) is None
    ):
        former = None
    version = max((version for _, version, _ in rows or ()), default=0)
    versions = {} if outdated else dict(sorted((_same_object(day), written) for day, written, _ in rows or () if day))
    if versions:
        return Ledger(
            table,
            version,
            mart.mode.grain.last_written(versions),
            {day: text for day, _, text in rows or ()},
            former=former,
        )
    found = _dates_in_table(warehouse, mart, name, stop) if info and not info.is_view else None
    return Ledger(table, version, dict.fromkeys(found or (), 1), {}, outdated, found is not None, former)


def _dates_in_table(warehouse: Warehouse, mart: Mart, name: TableName, stop: Stop) -> list[date] | None:
    """Of a table that something else has filled. None if it has no rows. Only partitions tell their dates."""
    info, settings = warehouse.describe(name, stop) or TableInfo(()), warehouse.placement.settings
    column = find_field(info.fields, mart.settings.partition_by or "") if mart.mode.keeps_dates_apart else None
    rows = f"FROM {quoted(name)} AS t WHERE {days.any_partition(info.required_filter, 't')}"
    if column is None or column.declared_type not in days.DATE_TYPES:
        return [] if warehouse.query(Query(f"SELECT 1 {rows} LIMIT 1", path=mart.path), stop).values else None
    found = warehouse.query(
        Query(f"SELECT DISTINCT {days.day_of(column, settings.zone, 't')} {rows}", path=mart.path), stop
    ).values
    # A day such as 0001-01-01 or 9999-12-31 stands for "unknown", and was never a run date.
    oldest, latest = date(1971, 1, 1), settings.latest_date(datetime.now(UTC))
    grain, offset = mart.mode.grain, -mart.settings.partition_window[1]
    periods = {grain.period(day, offset) for (day,) in found if day and oldest <= day <= latest}
    # Each by its last due date. The present month is taken to hold its first day alone.
    dates = sorted(first if last >= latest else max(first, mart.settings.last_due(last)) for first, last in periods)
    return list(filter(mart.settings.is_due, dates)) if found else None
