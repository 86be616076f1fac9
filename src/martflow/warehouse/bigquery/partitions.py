"""Reads the marks of days: of partitions from INFORMATION_SCHEMA.PARTITIONS, and of shards from their tables."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from hashlib import sha256
from typing import Any, NamedTuple

from martflow.problems import WarehouseError
from martflow.sql.edits import TABLE_SUFFIX
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery.catalog import Catalog, metadata_version, partition_column, rows_of, version_of
from martflow.warehouse.bigquery.jobs import Jobs
from martflow.warehouse.partitions import Mark, Partitions
from martflow.warehouse.protocol import LOOKUPS_AT_ONCE, Query
from martflow.warehouse.stop import Stop

MOST_TABLES = 1000
"""BigQuery refuses a query of the view that reads more."""


class Partition(NamedTuple):
    """A row of the view."""

    id: str | None
    modified: datetime | None
    rows: int | None
    bytes: int | None


@dataclass(frozen=True)
class _Reading:
    version: str
    """The table's, from just before the job."""
    partitions: Sequence[Partition]


@dataclass
class _Dataset:
    lock: threading.Lock = field(default_factory=threading.Lock)
    expected: set[TableName] = field(default_factory=set)
    readings: dict[TableName, _Reading] | None = None
    """None until its job has been tried."""


class PartitionReader:
    """Runs at most one job for each dataset, which covers the tables that are expected by then."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._datasets: dict[tuple[str, str], _Dataset] = defaultdict(_Dataset)

    def expect(self, names: Iterable[TableName]) -> None:
        for name in names:
            with self._lock:
                self._datasets[name.project, name.dataset].expected.add(name)

    def read(self, name: TableName, jobs: Jobs, catalog: Catalog, stop: Stop, again: bool = False) -> Partitions | None:
        """With `again`, a table that its dataset's job does not speak for gets one of its own."""
        if name.is_wildcard:
            return _shards(name, catalog, stop)
        table = None if name.is_metadata else catalog.get(name, stop)
        column = partition_column(table) if _has_days(table) else None
        if table is None or column is None:
            return None
        readings, version = self._readings(name, table, jobs, catalog, stop), metadata_version(table)
        if (reading := readings.get(name)) is None or reading.version != version:
            if not again:
                return None
            reading = readings[name] = _Reading(version, query_partitions([name], jobs, stop)[name])
        undated = _mark([each for each in reading.partitions if each.id == "__NULL__"])
        is_settled = not table.streaming_buffer and not any(map(_awaits_its_day, reading.partitions))
        return Partitions(column.name, marks_of(reading.partitions), is_settled, undated.text)

    def _readings(
        self, name: TableName, table: Any, jobs: Jobs, catalog: Catalog, stop: Stop
    ) -> dict[TableName, _Reading]:
        with self._lock:
            dataset = self._datasets[name.project, name.dataset]
            others = sorted(dataset.expected - {name})
        with _holding(dataset.lock, stop):
            if dataset.readings is None:
                versions = {name: metadata_version(table)} | tables_with_days(others, catalog, stop)
                dataset.readings = {}
                with suppress(WarehouseError):  # The rows themselves can still say what has changed.
                    found = query_partitions(list(versions)[:MOST_TABLES], jobs, stop)
                    dataset.readings = {each: _Reading(versions[each], rows) for each, rows in found.items()}
            return dataset.readings


def _partitions_query(names: Sequence[TableName]) -> Query:
    view = replace(names[0], table="INFORMATION_SCHEMA.PARTITIONS")
    wanted = ", ".join(json.dumps(name.table, ensure_ascii=False) for name in names)
    columns = "table_name, partition_id, last_modified_time, total_rows, total_logical_bytes"
    return Query(f"SELECT {columns} FROM {quoted(view)} WHERE table_name IN ({wanted})", path=str(view))


def query_partitions(names: Sequence[TableName], jobs: Jobs, stop: Stop) -> dict[TableName, list[Partition]]:
    """Runs one job. The tables are all of one dataset."""
    found: dict[str, list[Partition]] = defaultdict(list)
    for table, *values in jobs.rows(_partitions_query(names), stop).values:
        found[table].append(Partition(*values))
    return {name: found[name.table] for name in names}


def marks_of(partitions: Iterable[Partition]) -> dict[date, Mark]:
    """The partitions of a day's hours share a mark."""
    by_day: dict[date, list[Partition]] = defaultdict(list)
    for partition in partitions:
        if day := _day_of((partition.id or "")[:8]):
            by_day[day].append(partition)
    return {day: _mark(by_day[day]) for day in sorted(by_day)}


def _mark(partitions: Sequence[Partition]) -> Mark:
    # The time may miss a delete, so the rows and the bytes count too.
    facts = sorted(f"{each.id} {each.modified} {each.rows} {each.bytes}" for each in partitions)
    counts = [each.rows for each in partitions if each.rows is not None]
    return Mark(_short(facts), sum(counts) if len(counts) == len(partitions) else None)


def _short(facts: Sequence[str]) -> str:
    return sha256("\n".join(facts).encode()).hexdigest()[:12]


def _day_of(text: str) -> date | None:
    if re.fullmatch(r"[0-9]{8}", text):
        with suppress(ValueError):
            return date.fromisoformat(text)
    return None


def _has_days(table: Any) -> bool:
    if table is None or table.table_type != "TABLE" or table.time_partitioning is None:
        return False
    return table.time_partitioning.type_ in ("DAY", "HOUR")


def _awaits_its_day(partition: Partition) -> bool:
    return (partition.id or "").endswith("UNPARTITIONED__") and partition.rows != 0


def tables_with_days(names: Sequence[TableName], catalog: Catalog, stop: Stop) -> dict[TableName, str]:
    """The version of each table that is partitioned by day or hour. A table that cannot be seen is left out."""

    def get(name: TableName) -> Any:
        with suppress(WarehouseError):
            return None if name.is_wildcard or name.is_metadata else catalog.get(name, stop)
        return None

    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        tables = dict(zip(names, pool.map(get, names), strict=True))
    return {name: metadata_version(table) for name, table in tables.items() if _has_days(table)}


def _shards(wildcard: TableName, catalog: Catalog, stop: Stop) -> Partitions | None:
    names = {}
    for name in filter(wildcard.matches, catalog.names(wildcard.project, wildcard.dataset, stop)):
        if day := _day_of(name.table.removeprefix(wildcard.prefix)):
            names[day] = name
    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        found = pool.map(lambda name: catalog.get(name, stop), names.values())
        tables = {day: table for day, table in zip(names, found, strict=True) if table is not None}
    if not tables:
        return None
    days = {day: Mark(_short([metadata_version(table)]), rows_of(table)) for day, table in tables.items()}
    return Partitions(TABLE_SUFFIX, days, is_settled=all(map(version_of, tables.values())))


@contextmanager
def _holding(lock: threading.Lock, stop: Stop) -> Iterator[None]:
    """A thread that waits for another's job still heeds its own stop."""
    while not lock.acquire(timeout=0.1):
        stop.check()
    try:
        yield
    finally:
        lock.release()
