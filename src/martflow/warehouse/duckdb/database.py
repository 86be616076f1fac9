"""DuckDB files as BigQuery projects: one attached file each, with names that respect case."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import duckdb

from martflow.modes.registry import stamps_history
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.files import STATE_FOLDER
from martflow.project.settings import LOCAL_TARGET, Settings
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.state.receipts import Stamp
from martflow.warehouse.duckdb.python_functions import add_python_functions
from martflow.warehouse.duckdb.syntax import catalog_of, field_of, identifier, literal, qualified
from martflow.warehouse.protocol import TableInfo
from martflow.warehouse.stop import Stop

Cursor = duckdb.DuckDBPyConnection
WAREHOUSES_FOLDER = "warehouses"
NO_DOWNLOADS: dict[str, Any] = {"autoinstall_known_extensions": False}
# Most marts and ledgers are small, and each takes whole blocks on disk and in memory. Only a new file can be told.
_SMALL_BLOCKS = " (BLOCK_SIZE 65536)"
_WITHOUT_VALUES = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException),
    *(duckdb.TransactionException, duckdb.OutOfMemoryException, duckdb.IOException),
)


@dataclass(frozen=True)
class Entry:
    name: TableName
    kind: str
    """TABLE or VIEW."""
    copy_of: str | None = None
    """For a source: which version of its files the table holds."""
    stamp: Stamp | None = None
    partition_by: str | None = None

    @property
    def note(self) -> str | None:
        """These are kept as the table's comment."""
        column = f" by {self.partition_by}" if self.partition_by else ""
        stamp = self.stamp
        if stamp is None:
            return self.copy_of
        lineage = f" lineage {stamp.lineage}" if stamp.lineage else ""
        return f"mart {stamp.mode} {stamp.run_date} receipt {stamp.receipt_label}{lineage}{column}"

    @classmethod
    def from_note(cls, name: TableName, kind: str, note: str | None) -> "Entry":
        if found := re.fullmatch(
            r"mart (\w+) ([\d-]{10})(?: receipt (\S+))?(?: lineage (\S+))?(?: by (.+))?", note or ""
        ):
            return cls(name, kind, stamp=Stamp.parse(found[1], found[2], found[3], found[4]), partition_by=found[5])
        return cls(name, kind, note if note and note.startswith("copy of ") else None)


class Database:
    """Only one process can open the files, so their catalog is read once and then kept here."""

    def __init__(self, folder: Path, default_project: str) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._attached: set[str] = set()
        self._datasets: dict[tuple[str, str], dict[str, Entry]] = {}
        self._connection = duckdb.connect(config=NO_DOWNLOADS | {"temp_directory": str(folder / "spill")})
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
        add_python_functions(self._connection)
        try:
            self._attach(default_project)
        except duckdb.Error as error:
            self._connection.close()
            raise CannotStartError(_explain_unopened(error, self._file(default_project))) from None

    def close(self) -> None:
        self._connection.close()

    def new_cursor(self) -> Cursor:
        with self._lock:
            return self._connection.cursor()

    @contextmanager
    def cursor(self, stop: Stop) -> Iterator[Cursor]:
        """A connection of its own. Closing it rolls back whatever it left open."""
        with self.new_cursor() as cursor:
            try:
                with stop.interrupting(cursor.interrupt):
                    yield cursor
            except duckdb.Error as error:
                stop.check()
                raise with_its_quote(WarehouseError(explain(error)), error) from None

    def entry(self, name: TableName) -> Entry | None:
        with self._lock:
            entry = self._entries(name.project, name.dataset).get(name.table.lower())
        return entry if entry and entry.name == name else None

    def entries(self, project: str, dataset: str) -> list[Entry]:
        with self._lock:
            entries = self._entries(project, dataset).values()
            return [entry for entry in entries if entry.name.dataset == dataset]

    def datasets(self, project: str) -> set[str]:
        with self._lock:
            self._entries(project, "")
            everything = (entry.name for entries in self._datasets.values() for entry in entries.values())
            return {name.dataset for name in everything if name.project == project}

    def create(self, cursor: Cursor, entry: Entry, select: str) -> int | None:
        """Makes `entry` hold `select`, in one transaction. Returns a table's row count."""
        with self.changing(cursor, entry):
            result = cursor.execute(f"CREATE {entry.kind} {qualified(entry.name)} AS {select}").fetchone()
        return result[0] if result else None

    def rename(self, cursor: Cursor, old: TableName, entry: Entry) -> None:
        """Puts `old` in the place of `entry`, in the same dataset, in one transaction."""
        with self.changing(cursor, entry):
            cursor.execute(f"ALTER {entry.kind} {qualified(old)} RENAME TO {identifier(entry.name.table)}")
        self._forget(old)

    def drop(self, cursor: Cursor, entry: Entry) -> None:
        cursor.execute(f"DROP {entry.kind} IF EXISTS {qualified(entry.name)}")
        self._forget(entry.name)

    @contextmanager
    def changing(self, cursor: Cursor, entry: Entry, replace: bool = True) -> Iterator[None]:
        """A transaction in which the block creates the table anew or, without `replace`, changes its rows."""
        name = entry.name
        entries = self._ensure_dataset(name)
        previous = entries.get(name.table.lower())
        cursor.begin()
        if previous and replace:
            cursor.execute(f"DROP {previous.kind} IF EXISTS {qualified(previous.name)}")
        if previous and not replace and entry.note and entry.note != previous.note:
            # DuckDB refuses to alter a table after changing its rows in the same transaction.
            cursor.execute(f"COMMENT ON {entry.kind} {qualified(name)} IS {literal(entry.note)}")
        yield
        if replace and entry.note:
            cursor.execute(f"COMMENT ON {entry.kind} {qualified(name)} IS {literal(entry.note)}")
        cursor.commit()
        with self._lock:
            entries[name.table.lower()] = entry

    def _forget(self, name: TableName) -> None:
        with self._lock:
            self._entries(name.project, name.dataset).pop(name.table.lower(), None)

    def _entries(self, project: str, dataset: str) -> dict[str, Entry]:
        if project not in self._attached and self._file(project).exists():
            self._attach(project)
        return self._datasets.get((project, dataset.lower()), {})

    def _ensure_dataset(self, name: TableName) -> dict[str, Entry]:
        # Two CREATE SCHEMA IF NOT EXISTS at once conflict, hence the lock.
        with self._lock:
            if name.project not in self._attached:
                self._attach(name.project)
            key = (name.project, name.dataset.lower())
            if key not in self._datasets:
                schema = f"{identifier(catalog_of(name.project))}.{identifier(name.dataset)}"
                self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            return self._datasets.setdefault(key, {})

    def _file(self, project: str) -> Path:
        return _file_of(self._folder, project)

    def _attach(self, project: str) -> None:
        entries = _attach(
            self._connection, self._folder, project, "" if self._file(project).exists() else _SMALL_BLOCKS
        )
        self._attached.add(project)
        for entry in entries:
            self._datasets.setdefault((project, entry.name.dataset.lower()), {})[entry.name.table.lower()] = entry


def database_of(settings: Settings, target: str) -> str:
    """The folder of a target's files. A sandbox shares that of the local target, which is its production."""
    return LOCAL_TARGET if settings.find_target(target).write_to else target


def built_tables(root: Path, target: str, project: str) -> dict[TableName, TableInfo]:
    """The tables that marts left in a target. It changes nothing, and sees none while another process holds them."""
    with suppress(duckdb.Error), duckdb.connect(config=NO_DOWNLOADS) as connection:
        entries = _attach(connection, root / STATE_FOLDER / WAREHOUSES_FOLDER / target, project, " (READ_ONLY)")

        def fields(entry: Entry) -> tuple[Field, ...]:
            has_history = entry.stamp and stamps_history(entry.stamp.mode)
            rows = connection.sql(f"FROM {qualified(entry.name)}") if has_history else None
            return () if rows is None else tuple(map(field_of, rows.columns, rows.types))

        return {
            each.name: TableInfo(fields(each), each.stamp, partition_by=each.partition_by)
            for each in entries
            if each.stamp and not each.stamp.lineage
        }
    return {}


def _file_of(folder: Path, project: str) -> Path:
    return folder / f"{quote(project)}.duckdb"


def _attach(connection: Cursor, folder: Path, project: str, options: str = "") -> list[Entry]:
    catalog = catalog_of(project)
    connection.execute(f"ATTACH {literal(str(_file_of(folder, project)))} AS {identifier(catalog)}{options}")
    here = f"database_name = {literal(catalog)}"
    listing = connection.execute(
        f"SELECT schema_name, table_name, 'TABLE', comment FROM duckdb_tables() WHERE {here} UNION ALL "
        f"SELECT schema_name, view_name, 'VIEW', comment FROM duckdb_views() WHERE {here} AND NOT internal"
    ).fetchall()
    return [Entry.from_note(TableName(project, dataset, table), kind, note) for dataset, table, kind, note in listing]


def explain(error: Exception) -> str:
    """DuckDB's message without its excerpt, which shows translated SQL that the analyst never wrote."""
    text = re.split(r"\n+LINE \d+:", str(error))[0]
    text = " ".join(re.sub(r"^[\w ]+ Error: ", "", text).split())
    return re.sub(r'!? Candidate bindings:[ :]*("[^"]+").*', r". Did you mean \1?", text)


def with_its_quote(error: WarehouseError, cause: duckdb.Error) -> WarehouseError:
    """An error can quote a value unless it came before any row was read, or is about the machine."""
    return error if isinstance(cause, _WITHOUT_VALUES) else error.quoting(error.message)


def _explain_unopened(error: duckdb.Error, file: Path) -> str:
    text = str(error)
    if "lock" not in text.lower() and "being used by another process" not in text:
        return f"the local database {file} cannot be opened: {explain(error)}"
    holder = re.search(r"PID (\d+)", text)
    who = f"process {holder[1]}" if holder else "another process"
    return (
        f"the local database {file} is in use by {who}. "
        "DuckDB allows one process at a time: wait for that one to end, or stop it."
    )
