"""The warehouse protocol on BigQuery."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import zip_longest
from typing import Any, ClassVar

from martflow.modes.base import Days
from martflow.problems import CannotStartError, WarehouseError, did_you_mean
from martflow.project.marts import Mart
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.sql.edits import has_declarations, is_ordered
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.api import RefusedError, make_client
from martflow.warehouse.bigquery.catalog import Catalog, fields_of, info_of
from martflow.warehouse.bigquery.claims import Claims
from martflow.warehouse.bigquery.copies import Copies, cloning
from martflow.warehouse.bigquery.datasets import Datasets
from martflow.warehouse.bigquery.day_publisher import CLAIMS_AT_ONCE, DayPublisher
from martflow.warehouse.bigquery.increments import IncrementPublisher
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import add_columns
from martflow.warehouse.bigquery.ledgers import ledger_parameters, ledger_statement, prepare_ledger
from martflow.warehouse.bigquery.partitions import PartitionReader
from martflow.warehouse.bigquery.policies import row_policies
from martflow.warehouse.bigquery.publisher import Publisher
from martflow.warehouse.bigquery.routines import Routines
from martflow.warehouse.bigquery.staging import STAGED_LIFETIME, Staging
from martflow.warehouse.bigquery.views import ViewPublisher
from martflow.warehouse.column_change import one_by_one
from martflow.warehouse.kept import KEPT_LIFETIME
from martflow.warehouse.partitions import Partitions
from martflow.warehouse.protocol import (
    LEDGER_FIELDS,
    LOOKUPS_AT_ONCE,
    NOTE_FIELDS,
    Charge,
    Estimate,
    Increment,
    LedgerChange,
    Query,
    Rows,
    Staged,
    TableInfo,
)
from martflow.warehouse.stop import Stop

_BATCH_BYTES = 900_000
_READERS: dict[str, Callable[[str], object]] = {"DATE": date.fromisoformat, "INT64": int, "STRING": str}


@dataclass(frozen=True)
class BigQueryWarehouse:
    lookups_at_once: ClassVar[int] = LOOKUPS_AT_ONCE

    project: Project
    placement: Placement
    jobs: Jobs
    catalog: Catalog
    process: str = field(default_factory=lambda: uuid.uuid4().hex[:6])
    """Keeps the staged tables of two processes apart, even those of one retried run."""
    _turns: dict[tuple[TableName, int], threading.Semaphore] = field(default_factory=dict)
    _appendable: set[TableName] = field(default_factory=set)
    _partitions: PartitionReader = field(default_factory=PartitionReader)

    @classmethod
    def untried(
        cls, project: Project, target_name: str, credentials: object, placement: Placement
    ) -> "BigQueryWarehouse":
        settings = project.settings
        connections = settings.concurrency_of(target_name) + LOOKUPS_AT_ONCE
        target = settings.find_target(target_name)
        payer = target.billing_project or placement.staging.project
        client = make_client(settings.project, payer, target, credentials, connections)
        datasets = Datasets(client, project, placement, target)
        charge = Charge(maximum_bytes_billed=settings.maximum_bytes_billed)
        return cls(project, placement, Jobs(client, datasets, charge), Catalog(client, datasets))

    @classmethod
    def open(
        cls, project: Project, target_name: str, credentials: object, placement: Placement, only_reads: bool = False
    ) -> "BigQueryWarehouse":
        warehouse = cls.untried(project, target_name, credentials, placement)
        try:
            warehouse.catalog.names(placement.staging.project, placement.staging.dataset, Stop(), patient=False)
        except WarehouseError as error:
            if not (only_reads and isinstance(error, RefusedError) and error.is_denial):
                raise CannotStartError(f"the target {target_name} cannot be used: {error}") from None
        return warehouse

    def close(self) -> None:
        self.jobs.client.close()  # type: ignore[no-untyped-call]

    def on_behalf_of(self, charge: Charge) -> "BigQueryWarehouse":
        return replace(self, jobs=replace(self.jobs, charge=charge))

    def refresh(self, names: Iterable[TableName], stop: Stop) -> None:
        """BigQuery holds the sources themselves."""

    def tables(self, project: str, dataset: str) -> list[TableName]:
        return self.catalog.names(project, dataset, Stop())

    def describe(self, name: TableName, stop: Stop, with_fields: bool = True) -> TableInfo | None:
        if self._is_function(name):
            return Routines(self.jobs, self.catalog).describe(name, stop)
        table = self.catalog.get(name, stop)
        return info_of(table) if table else None

    def expect_partitions(self, names: Iterable[TableName]) -> None:
        self._partitions.expect(names)

    def partitions(self, name: TableName, stop: Stop) -> Partitions | None:
        return self._partitions.read(name, self.jobs, self.catalog, stop)

    def partitions_now(self, name: TableName, stop: Stop) -> Partitions | None:
        return self._partitions.read(name, self.jobs, self.catalog, stop, again=True)

    def redescribe_function(self, function: Mart, stamp: Stamp, stop: Stop) -> None:
        Routines(self.jobs, self.catalog).redescribe(self.project, function, stamp, stop)

    def small_table(self, name: TableName, fields: Sequence[Field], stop: Stop) -> list[tuple[Any, ...]] | None:
        # A ledger of the first format lacks a column, and asking for that by name would be refused.
        rows = self.catalog.cells(name, stop, columns=() if fields == LEDGER_FIELDS else [each.name for each in fields])
        readers = [_READERS[each.type] for each in fields]
        typed = (tuple(cell and read(cell) for read, cell in zip_longest(readers, row)) for row in rows or ())
        return None if rows is None else list(typed)

    def has_row_policies(self, name: TableName, stop: Stop) -> bool:
        table = self.catalog.get(name, stop)
        return bool(table and row_policies(self.jobs, self.catalog, name, table, stop))

    def explain_missing(self, name: TableName) -> str:
        label = self.project.label
        if mart := self.project.marts.get(str(name)):
            return mart.why_unbuilt
        known = [*map(str, self.tables(name.project, name.dataset)), *self.project.marts]
        return f"no table {label(str(name))}.{did_you_mean(label(str(name)), map(label, known), cutoff=0.85)}"

    def query(self, query: Query, stop: Stop) -> Rows:
        return self.jobs.rows(query, stop)

    def estimate(self, query: Query, stop: Stop) -> Estimate:
        job = self.jobs.dry_run(Statement(query), stop)
        return Estimate(fields_of(job.schema or ()), job.total_bytes_processed or 0)

    def check_change(
        self, mart: Mart, fields: Sequence[Field], held: TableInfo, stop: Stop, renamed: Collection[str] = ()
    ) -> None:
        table, stamp = held.resource, Stamp(mart.mode.stamp, date.min)
        mart = replace(
            mart, name=TableName(table.project, table.dataset_id, table.table_id)
        )  # Perhaps its former name.
        Publisher(self.jobs, self.catalog, mart, stamp, stop).check_change(table, fields, renamed)

    def check_creation(self, mart: Mart, fields: Sequence[Field], stamp: Stamp, stop: Stop) -> str | None:
        """Under a name that no table has, in the staging dataset if the mart's own is yet to be created."""
        name = replace(self.placement.written(mart.name), table=f"{mart.name.table}__martflow_check")
        try:
            datasets = (name.dataset, self.placement.staging.dataset)
            dataset = next((each for each in datasets if self.catalog.datasets.get((name.project, each), stop)), None)
            if dataset is None:
                return f"there is no dataset {name.dataset} yet"
            mart = replace(mart, name=replace(name, dataset=dataset), own_name=mart.name)
            self.jobs.dry_run(self._creation(mart, fields, stamp, stop), stop)
        except RefusedError as error:
            if not error.is_denial:
                raise
            return f"these credentials may not create tables in {name.dataset}"
        return None

    def _creation(self, mart: Mart, fields: Sequence[Field], stamp: Stamp, stop: Stop) -> Statement:
        if not mart.mode.stores_rows:
            return ViewPublisher(self.jobs, self.catalog, mart, stamp, stop).creation()
        query = Query(mart.sql, {"run_date": stamp.run_date}, mart.path)
        publisher = Publisher(self.jobs, self.catalog, mart, stamp, stop)
        if mart.mode.keeps_history or is_ordered(mart.sql) or has_declarations(mart.sql):
            return publisher.empty_creation(fields)
        return publisher.creation_from(query, fields)

    def stage(self, mart: Mart, run_date: date, stop: Stop, tag: str = "") -> Staged:
        run = re.sub(r"\W", "", self.jobs.charge.run_id)[:8]
        table = self.placement.staged_apart(mart.name, run_date, run, self.process + tag)
        query = Query(mart.sql, {"run_date": run_date}, mart.path)
        created = Staging(self.jobs, self.catalog, mart, query, table, stop).run()
        rows = (created.num_rows or 0) if mart.mode.stores_rows else None
        return Staged(mart, table, rows, f"for {STAGED_LIFETIME.days} days", info_of(created))

    def discard(self, staged: Staged) -> None:
        self.catalog.drop(staged.table)

    def change_ledger(self, change: LedgerChange, stop: Stop) -> None:
        prepare_ledger(self.jobs, self.catalog, change, stop)
        statement = Statement(Query(ledger_statement(change), ledger_parameters(change), str(change.ledger)))
        with Claims(self.jobs, self.catalog, change, stop).ending(), self._turn(change.ledger):
            self.jobs.run(statement, stop)

    def _turn(self, name: TableName, at_once: int = 1) -> threading.Semaphore:
        """Writes of one ledger abort each other, and so do transactions on one table. This process's take turns."""
        return self._turns.setdefault((name, at_once), threading.Semaphore(at_once))

    def replace_days(
        self, rows: Mart | Staged, days: Days, stamp: Stamp, change: LedgerChange | None, stop: Stop
    ) -> int | None:
        mart, staged = (rows.mart, rows) if isinstance(rows, Staged) else (rows, None)
        with self._turn(mart.name, CLAIMS_AT_ONCE):
            return DayPublisher(self.jobs, self.catalog, mart, stamp, stop).replace_days(staged, days, change)

    def publish(self, staged: Staged, stamp: Stamp, increment: Increment | None, stop: Stop) -> None:
        assert staged.info
        publisher = IncrementPublisher(self.jobs, self.catalog, staged.mart, stamp, stop)
        if increment:
            with Claims(self.jobs, self.catalog, increment.change, stop).ending(), self._turn(increment.change.ledger):
                publisher.add_rows(staged, staged.info.fields, increment)
        else:
            with self._turn(staged.mart.name):
                publisher.replace_rows(staged, staged.info.fields)
        self.catalog.drop(staged.table)

    def _is_function(self, name: TableName) -> bool:
        return any(name in (each.name, self.placement.written(each.name)) for each in self.project.functions)

    def build(self, mart: Mart, stamp: Stamp, held: TableInfo | None, stop: Stop) -> int | None:
        table = held.resource if held else None
        if mart.function:
            Routines(self.jobs, self.catalog).publish(self.project, mart, stamp, stop)
            return None
        if not mart.mode.stores_rows:
            ViewPublisher(self.jobs, self.catalog, mart, stamp, stop).publish(table)
            return None
        if (rows := Publisher(self.jobs, self.catalog, mart, stamp, stop).write_directly(table)) is not None:
            return rows
        staged = self.stage(mart, stamp.run_date, stop)
        self.publish(staged, stamp, None, stop)
        return staged.rows

    def restamp(self, mart: Mart, stamp: Stamp, held: TableInfo, stop: Stop) -> None:
        Publisher(self.jobs, self.catalog, mart, stamp, stop).restamp(held.resource)

    def clone(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        self.catalog.ensure_dataset(name, stop)
        sandbox = self.placement.sandbox
        try:
            self.jobs.run(cloning(source, name, stamp, sandbox.lifetime if sandbox else None), stop)
        except RefusedError as error:
            raise WarehouseError(Copies(self.jobs, self.catalog, stop).why_refused(source, error)) from None

    def copy(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        if self.placement.sandbox:  # It grants nothing, and expires.
            self.clone(source, name, stamp, stop)
        else:
            Copies(self.jobs, self.catalog, stop).copy(source, name, stamp)

    def keep(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> str | None:
        return Copies(self.jobs, self.catalog, stop).keep(source, name, stamp)

    def why_not_cloned(self, source: TableName, name: TableName, stop: Stop) -> str | None:
        try:
            if self.catalog.datasets.get((name.project, name.dataset), stop):
                self.jobs.dry_run(cloning(source, name, None, KEPT_LIFETIME), stop)
        except RefusedError as error:
            return Copies(self.jobs, self.catalog, stop).why_refused(source, error)
        return None

    def drop(self, name: TableName, stop: Stop) -> None:
        (Routines(self.jobs, self.catalog).drop if self._is_function(name) else self.catalog.delete)(name, stop)

    def rename_columns(self, name: TableName, new_names: Mapping[str, str], stop: Stop) -> None:
        actions = ", ".join(f"RENAME COLUMN {quoted(old)} TO {quoted(new)}" for old, new in one_by_one(new_names))
        self.jobs.run(Statement(Query(f"ALTER TABLE {quoted(name)} {actions}", path=str(name))), stop)

    def append(self, name: TableName, fields: Sequence[Field], rows: Sequence[Mapping[str, Any]]) -> None:
        """By INSERT, which unlike a load job is exempt from a table's 1,500 modifications a day."""
        stop = Stop()
        self._ensure(name, fields, partition_by="run_date")
        sql = f"INSERT INTO {quoted(name)} ({', '.join(quoted(each.name) for each in fields)}) {_entries(fields)}"
        for batch in _batches(rows):
            self.jobs.run(Statement(Query(sql, {"entries": batch}, str(name))), stop)

    def put(self, name: TableName, rows: Sequence[tuple[str, int, str]]) -> None:
        self._ensure(name, NOTE_FIELDS)
        sql = (
            f"MERGE INTO {quoted(name)} AS t USING ({_entries(NOTE_FIELDS)}) AS s ON t.name = s.name "
            "WHEN MATCHED AND s.version > IFNULL(t.version, 0) "
            "THEN UPDATE SET version = s.version, content = s.content "
            "WHEN NOT MATCHED THEN INSERT (name, version, content) VALUES (s.name, s.version, s.content)"
        )
        names = [each.name for each in NOTE_FIELDS]
        for batch in _batches([dict(zip(names, row, strict=True)) for row in rows]):
            self.jobs.run(Statement(Query(sql, {"entries": batch}, str(name))), Stop())

    def _ensure(self, name: TableName, fields: Sequence[Field], partition_by: str | None = None) -> None:
        if name not in self._appendable:
            self.catalog.create(name, fields, Stop(), partition_by)
            self.catalog.update(name, lambda table: add_columns(table, fields), Stop())
            self._appendable.add(name)


def _entries(fields: Sequence[Field]) -> str:
    """A query of the rows in the parameter of that name."""
    values = (f"CAST(JSON_VALUE(entry, '$.{each.name}') AS {each.type}) AS {quoted(each.name)}" for each in fields)
    return f"SELECT {', '.join(values)} FROM UNNEST(JSON_QUERY_ARRAY(@entries)) AS entry"


def _batches(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for text in (json.dumps(row, default=str) for row in rows):
        if batch and size + len(text) > _BATCH_BYTES:
            yield f"[{','.join(batch)}]"
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    yield f"[{','.join(batch)}]"
