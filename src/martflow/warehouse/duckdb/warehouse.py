"""The warehouse protocol on DuckDB."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar

import duckdb

from martflow.modes.partition import Partition
from martflow.modes.table import Table
from martflow.problems import CannotStartError, WarehouseError, did_you_mean
from martflow.project.files import state_folder
from martflow.project.marts import Mart
from martflow.project.placement import STAGING_PREFIX, Placement
from martflow.project.project import Project
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName
from martflow.state.receipts import OvertakenError, Stamp
from martflow.warehouse.column_change import one_by_one
from martflow.warehouse.duckdb.data_folder import DataFolder
from martflow.warehouse.duckdb.database import WAREHOUSES_FOLDER, Cursor, Database, Entry, database_of, with_its_quote
from martflow.warehouse.duckdb.failures import explain_failure
from martflow.warehouse.duckdb.increments import apply_increment, change_ledger, ensure_ledger
from martflow.warehouse.duckdb.inlining import with_functions
from martflow.warehouse.duckdb.syntax import (
    column_list,
    column_type,
    field_of,
    identifier,
    literal,
    qualified,
)
from martflow.warehouse.duckdb.translate import translate
from martflow.warehouse.kept import Kept
from martflow.warehouse.partitions import Partitions
from martflow.warehouse.protocol import (
    LEDGER_FIELDS,
    NOTE_FIELDS,
    Charge,
    Increment,
    LedgerChange,
    MissingTableError,
    Query,
    Rows,
    Staged,
    TableInfo,
)
from martflow.warehouse.stop import Stop


class DuckDBWarehouse:
    lookups_at_once: ClassVar[int] = 1

    def __init__(self, project: Project, target_name: str, placement: Placement) -> None:
        self._project, self.placement = project, placement
        try:
            folder = state_folder(project.root, WAREHOUSES_FOLDER, database_of(project.settings, target_name))
        except OSError as error:
            raise CannotStartError(f"{error.filename} cannot be written: {error.strerror}.") from None
        self.database = Database(folder, project.settings.project)
        self._data = DataFolder(project, self.database)
        self._locks: dict[TableName, threading.Lock] = {}
        self._columns: dict[TableName, tuple[str, tuple[Field, ...]]] = {}
        """Of tables with a version, which each of their readers asks for."""
        self._swept: set[TableName] = set()
        self._spellings: dict[str, list[Mart]] = defaultdict(list)
        for node, mart in project.marts.items():
            self._spellings[node.lower()].append(mart)
        self._views = {
            placement.written(mart.name): node for node, mart in project.marts.items() if project.is_view(node)
        }

    def close(self) -> None:
        self.database.close()

    def on_behalf_of(self, charge: Charge) -> "DuckDBWarehouse":
        """Local jobs cost nothing."""
        return self

    def refresh(self, names: Iterable[TableName], stop: Stop) -> None:
        for name in names:
            self._data.load(name, stop, again=True)

    def tables(self, project: str, dataset: str) -> list[TableName]:
        stored = {entry.name for entry in self.database.entries(project, dataset) if entry.copy_of is None}
        names = stored | self._data.tables(project, dataset)
        return sorted(name for name in names if not name.table.startswith(STAGING_PREFIX))

    def describe(self, name: TableName, stop: Stop, with_fields: bool = True) -> TableInfo | None:
        self._data.load(name, stop)
        entry = self.database.entry(name)
        if entry is None:
            return None
        rows = content = None
        if entry.copy_of:
            rows, checksum = self._data.measure(entry, stop)
            content = f"{entry.copy_of} {rows} {checksum}"
        elif entry.stamp and entry.stamp.mode == Table.name and str(name) not in self._project.sources:
            content = entry.stamp.receipt_label
        elif entry.stamp and entry.stamp.mode == Partition.name:
            with self.database.cursor(stop) as cursor:
                rows = cursor.execute(f"SELECT count(*) FROM {qualified(name)}").fetchall()[0][0]
        version = content and hashlib.sha256(content.encode()).hexdigest()[:10]
        info = TableInfo((), entry.stamp, is_view=entry.kind == "VIEW", version=version, rows=rows)
        info = replace(info, partition_by=entry.partition_by)
        if not with_fields:
            return replace(info, modified=self._data.modified(name)) if entry.copy_of else info
        if (known := self._columns.get(name)) and known[0] == version:
            return replace(info, fields=known[1])
        with self.database.cursor(stop) as cursor:
            try:
                relation = cursor.sql(f"SELECT * FROM {qualified(name)}")
            except (duckdb.BinderException, duckdb.CatalogException):
                return info  # A view whose parents have changed.
            fields = tuple(map(field_of, relation.columns, relation.types))
        if version and self.database.entry(name) is entry:
            self._columns[name] = (version, fields)
        return replace(info, fields=fields)

    def expect_partitions(self, names: Iterable[TableName]) -> None:
        """DuckDB has no partitions."""

    def partitions(self, name: TableName, stop: Stop) -> Partitions | None:
        return None

    def sources_behind(self, view: TableName) -> list[TableName]:
        project, node = self._project, self._views.get(view, str(view))
        behind = project.through_views(node, project.graph) if project.is_view(node) else ()
        return [project.sources[each].name for each in behind if each in project.sources]

    def small_table(self, name: TableName, fields: Sequence[Field], stop: Stop) -> list[tuple[Any, ...]] | None:
        if self.database.entry(name) is None:
            return None
        with self.database.cursor(stop) as cursor:
            # Naming a ledger's columns would fail for one of the first format.
            wanted = "*" if fields == LEDGER_FIELDS else ", ".join(identifier(each.name) for each in fields)
            rows = cursor.execute(f"SELECT {wanted} FROM {qualified(name)}").fetchall()
        lacking = (None,) * (len(fields) - len(rows[0])) if rows else ()
        return [row + lacking for row in rows] if lacking else rows

    def has_row_policies(self, name: TableName, stop: Stop) -> bool:
        return False

    def explain_missing(self, name: TableName) -> str:
        label = self._project.label
        if mart := self._project.marts.get(str(name)):
            return mart.why_unbuilt
        datasets = self.database.datasets(name.project) | self._data.datasets(name.project)
        known = [str(table) for dataset in datasets for table in self.tables(name.project, dataset)]
        hint = did_you_mean(label(str(name)), map(label, [*known, *self._project.marts]), cutoff=0.85)
        return f"no table {label(str(name))}.{hint or ' ' + self._data.advice(name)}"

    def query(self, query: Query, stop: Stop) -> Rows:
        with self._prepared(query, stop) as (cursor, select):
            values = cursor.execute(select).fetchall()
            return Rows(tuple(column[0] for column in cursor.description), values)

    def stage(self, mart: Mart, run_date: date, stop: Stop, tag: str = "") -> Staged:
        stem = self.placement.staged_beside(mart.name, None)
        table = self.placement.staged_beside(mart.name, run_date if tag or mart.mode.is_partitioned else None)
        if table != stem:
            self._drop_rejected_earlier(stem)
        table = replace(table, table=f"{table.table}_{tag}") if tag else table
        return Staged(mart, table, self._create(mart, Entry(table, _kind(mart)), run_date, stop))

    def discard(self, staged: Staged) -> None:
        self.drop(staged.table, Stop())

    def _create(self, mart: Mart, entry: Entry, run_date: date, stop: Stop) -> int | None:
        if len(twins := self._spellings[str(mart.own_name or mart.name).lower()]) > 1:
            paths = " and ".join(twin.path for twin in twins)
            raise WarehouseError(f"{paths} differ only in case, which DuckDB ignores. Rename one.")
        query = Query(mart.sql, {"run_date": run_date}, mart.path, mart.take_tree())
        query = Query("SELECT 'function' AS kind") if mart.function else query  # A view that only bears its stamp.
        with self._prepared(query, stop, stored_as=entry) as (cursor, select):
            return self.database.create(cursor, entry, select)

    def _drop_rejected_earlier(self, stem: TableName) -> None:
        """The rows that an earlier process rejected for other dates. This one's may be in use."""
        with self._locks.setdefault(stem, threading.Lock()):
            if stem not in self._swept:
                self._swept.add(stem)
                with self.database.cursor(Stop()) as cursor:
                    for entry in self.database.entries(stem.project, stem.dataset):
                        if re.fullmatch(rf"{re.escape(stem.table)}__\d{{8}}(_[0-9a-z]+)?", entry.name.table):
                            self.database.drop(cursor, entry)

    def publish(self, staged: Staged, stamp: Stamp, increment: Increment | None, stop: Stop) -> None:
        stop.check()
        name = staged.mart.name
        if increment is None:
            self._require_to_follow(name, stamp)
            # The swap is instant. Left uninterrupted, its outcome is never in doubt.
            with self.database.cursor(Stop()) as cursor:
                self.database.rename(cursor, staged.table, Entry(name, _kind(staged.mart), stamp=stamp))
            return
        increment.run_checks(lambda query: self.query(query, stop))
        with self._locks.setdefault(name, threading.Lock()), self.database.cursor(stop) as cursor:
            new, old = self.describe(staged.table, stop), self.describe(name, stop)
            apply_increment(
                self.database, cursor, staged, stamp, increment, new.fields if new else (), old.fields if old else None
            )

    def change_ledger(self, change: LedgerChange, stop: Stop) -> None:
        with self.database.cursor(stop) as cursor:
            ensure_ledger(self.database, cursor, change)
            cursor.begin()
            change_ledger(cursor, change)
            cursor.commit()

    def build(self, mart: Mart, stamp: Stamp, held: TableInfo | None, stop: Stop) -> int | None:
        self._require_to_follow(mart.name, stamp)
        rows = self._create(mart, Entry(mart.name, _kind(mart), stamp=stamp), stamp.run_date, stop)
        self.drop(self.placement.staged_beside(mart.name, None), Stop())  # A suite may have rejected some.
        return rows

    def _require_to_follow(self, name: TableName, stamp: Stamp) -> None:
        held = self.database.entry(name)
        stamp.require_to_follow(held.stamp if held else None)

    def restamp(self, mart: Mart, stamp: Stamp, held: TableInfo, stop: Stop) -> None:
        if (entry := self.database.entry(mart.name)) is None or entry.stamp != held.stamp:
            raise OvertakenError
        with self.database.cursor(stop) as cursor, self.database.changing(cursor, replace(entry, stamp=stamp), False):
            pass

    def clone(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        if (original := self.database.entry(source)) is None:
            raise MissingTableError(self.explain_missing(source))
        with self.database.cursor(stop) as cursor:
            entry = Entry(name, "TABLE", stamp=stamp, partition_by=original.partition_by)
            self.database.create(cursor, entry, f"SELECT * FROM {qualified(source)}")

    copy = clone

    def keep(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        for entry in self.database.entries(name.project, name.dataset):
            if (kept := Kept.named(entry.name.table)) and kept.has_expired:
                self.drop(entry.name, stop)
        self.clone(source, name, stamp, stop)

    def why_not_cloned(self, source: TableName, name: TableName, stop: Stop) -> str | None:
        return None

    def drop(self, name: TableName, stop: Stop) -> None:
        if entry := self.database.entry(name):
            with self.database.cursor(stop) as cursor:
                self.database.drop(cursor, entry)

    def rename_columns(self, name: TableName, new_names: Mapping[str, str], stop: Stop) -> None:
        if (entry := self.database.entry(name)) is None:
            raise MissingTableError(self.explain_missing(name))
        lowered = {old.lower(): new for old, new in new_names.items()}
        entry = replace(entry, partition_by=lowered.get((entry.partition_by or "").lower(), entry.partition_by))
        with self.database.cursor(stop) as cursor, self.database.changing(cursor, entry, replace=False):
            for old, new in one_by_one(new_names):
                cursor.execute(f"ALTER TABLE {qualified(name)} RENAME {identifier(old)} TO {identifier(new)}")

    def append(self, name: TableName, fields: Sequence[Field], rows: Sequence[Mapping[str, Any]]) -> None:
        existing = self.describe(name, Stop())
        row_type = f"STRUCT({column_list(fields)})"
        with self.database.cursor(Stop()) as cursor:
            if existing is None:
                self.database.create(cursor, Entry(name, "TABLE"), f"SELECT unnest(NULL::{row_type}) WHERE false")
            for field in fields:
                if existing and not find_field(existing.fields, field.name):
                    cursor.execute(f"ALTER TABLE {qualified(name)} ADD {identifier(field.name)} {column_type(field)}")
            values = f"{literal(json.dumps(rows, default=str))}::JSON::{row_type}[]"
            cursor.execute(f"INSERT INTO {qualified(name)} BY NAME SELECT unnest({values}, max_depth := 2)")

    def put(self, name: TableName, rows: Sequence[tuple[str, int, str]]) -> None:
        table, row_type = qualified(name), f"STRUCT({column_list(NOTE_FIELDS)})"
        entries = json.dumps([dict(zip((each.name for each in NOTE_FIELDS), row, strict=True)) for row in rows])
        with self._locks.setdefault(name, threading.Lock()), self.database.cursor(Stop()) as cursor:
            if self.database.entry(name) is None:
                self.database.create(cursor, Entry(name, "TABLE"), f"SELECT unnest(NULL::{row_type}) WHERE false")
            cursor.begin()
            cursor.execute(f"INSERT INTO {table} SELECT unnest($1::JSON::{row_type}[], max_depth := 2)", [entries])
            is_newer = "(ifnull(s.version, 0), s.rowid) > (ifnull(t.version, 0), t.rowid)"
            newer = f"SELECT 1 FROM {table} AS s WHERE s.name = t.name AND {is_newer}"
            cursor.execute(f"DELETE FROM {table} AS t WHERE EXISTS ({newer})")
            cursor.commit()

    @contextmanager
    def _prepared(self, query: Query, stop: Stop, stored_as: Entry | None = None) -> Iterator[tuple[Cursor, str]]:
        """A cursor on which the query's declarations stand, and the query itself in DuckDB's SQL."""
        query, project = with_functions(query, self._project, self.placement), self._project.settings.project
        translation = translate(query, project, _Catalog(self, self._data, stop))
        if stored_as and translation.unstorable:
            raise WarehouseError.of(translation.unstorable)
        with self.database.cursor(stop) as cursor:
            try:
                translation.prepare(cursor)
                yield cursor, translation.select
            except duckdb.Error as error:
                stop.check()
                raise with_its_quote(explain_failure(error, query, translation.select), error) from None


@dataclass(frozen=True)
class _Catalog:
    warehouse: DuckDBWarehouse
    data: DataFolder
    stop: Stop

    def resolve(self, name: TableName) -> list[TableName]:
        for each in (name, *self.warehouse.sources_behind(name)):
            self.data.load(each, self.stop)
        names = filter(name.matches, self.warehouse.tables(name.project, name.dataset)) if name.is_wildcard else [name]
        return [each for each in names if self.warehouse.database.entry(each)]

    def fields(self, name: TableName) -> Sequence[Field]:
        return (self.warehouse.describe(name, self.stop) or TableInfo(())).fields

    def dataset(self, project: str, dataset: str) -> Mapping[TableName, str]:
        database = self.warehouse.database
        datasets = [dataset] if dataset else sorted(database.datasets(project) | self.data.datasets(project))
        entries = {name: database.entry(name) for each in datasets for name in self.warehouse.tables(project, each)}
        return {name: entry.kind if entry else "TABLE" for name, entry in entries.items()}

    def explain_missing(self, name: TableName) -> str:
        return self.warehouse.explain_missing(name)


def _kind(mart: Mart) -> str:
    return "TABLE" if mart.mode.stores_rows else "VIEW"
