"""Keeps DuckDB's copies of the sources in step with their files in data/."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from martflow.problems import InvalidFileError, Location
from martflow.project.project import Project
from martflow.project.source_rules import SourceRule
from martflow.sql.names import TableName, normalized
from martflow.warehouse.duckdb.database import Database, Entry, explain
from martflow.warehouse.duckdb.formats import READERS
from martflow.warehouse.duckdb.formats.reading import Reading
from martflow.warehouse.duckdb.syntax import qualified
from martflow.warehouse.protocol import UnreadableSourceError
from martflow.warehouse.schema_file import read_schema_file
from martflow.warehouse.stop import Stop

DATA_FOLDER = "data"
_SCHEMA_SUFFIX = ".schema.json"


@dataclass
class _Files:
    """Paths relative to the project. More than one of a kind is a mistake."""

    rows: list[str] = field(default_factory=list)
    schemas: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


class DataFolder:
    """Tables that are no copies, such as those of marts whose file is gone, are left alone."""

    def __init__(self, project: Project, database: Database) -> None:
        self._project = project
        self._database = database
        self._loaded: set[TableName] = set()
        self._measures: dict[Entry, tuple[int, int]] = {}
        self._locks: dict[TableName, threading.Lock] = {}

    def datasets(self, project: str) -> set[str]:
        return {path.name for folder in self._project_folders(project) for path in folder.glob("*/")}

    def tables(self, project: str, dataset: str) -> set[TableName]:
        return {name for name, files in self._list(project, dataset).items() if files.rows}

    def schema_files(self, project: str, dataset: str) -> dict[TableName, str | None]:
        """Each table that has rows or a schema here, with the path of the schema."""
        listing = self._list(project, dataset).items()
        return {name: next(iter(files.schemas), None) for name, files in listing if files.rows or files.schemas}

    def stem(self, name: TableName) -> str:
        """The path of a new file for the table, without its ending."""
        return (
            (self._project_folders(name.project)[0] / name.dataset / name.table)
            .relative_to(self._project.root)
            .as_posix()
        )

    def paths(self, name: TableName) -> tuple[str, list[str]]:
        """Where its schema is or belongs, and its files of rows."""
        files = self._list(name.project, name.dataset).get(name, _Files())
        return next(iter(files.schemas), self.stem(name) + _SCHEMA_SUFFIX), files.rows

    def modified(self, name: TableName) -> datetime | None:
        """When its file of rows last changed."""
        for path in self._list(name.project, name.dataset).get(name, _Files()).rows:
            with suppress(OSError):
                return datetime.fromtimestamp((self._project.root / path).stat().st_mtime, UTC)
        return None

    def advice(self, name: TableName) -> str:
        """How to supply a table that has no file."""
        files = self._list(name.project, name.dataset).get(name, _Files())
        formats = ", ".join(READERS)
        if files.others:
            return f"{files.others[0]} is not read: a source's file ends in one of {formats}."
        advice = f"On the local target its rows go in {self.stem(name)} with one of {formats}."
        return f"{advice} An empty .jsonl is an empty table." if files.schemas else advice

    def load(self, name: TableName, stop: Stop, again: bool = False) -> None:
        """Copies the files behind a name, which may be a wildcard, if they changed.

        Only `again` looks a second time, so the marts of a run all read the version that was found ready.
        """
        if str(name) in self._project.marts or name.is_metadata or (name in self._loaded and not again):
            return
        listing = self._list(name.project, name.dataset)
        tables = {name}
        if name.is_wildcard:
            copies = (entry.name for entry in self._database.entries(name.project, name.dataset) if entry.copy_of)
            tables = set(filter(name.matches, [*listing, *copies]))
        for table in sorted(tables):
            with self._locks.setdefault(table, threading.Lock()):
                try:
                    self._load_table(table, listing, stop)
                except InvalidFileError as error:
                    raise UnreadableSourceError.of(*error.problems) from None
        self._loaded |= {name, *tables}

    def measure(self, copy: Entry, stop: Stop) -> tuple[int, int]:
        """The row count and a checksum of a source's copy, which a user may have edited in the database.

        No other process can write while this one has the database open, so each copy is measured once.
        """
        if copy not in self._measures:
            sql = f"SELECT count(*), coalesce(sum(hash(*COLUMNS(*))), 0) FROM {qualified(copy.name)}"
            with self._locks.setdefault(copy.name, threading.Lock()), self._database.cursor(stop) as cursor:
                (self._measures[copy],) = cursor.execute(sql).fetchall()
        return self._measures[copy]

    def _load_table(self, name: TableName, listing: dict[TableName, _Files], stop: Stop) -> None:
        files, entry = listing.get(name, _Files()), self._database.entry(name)
        if not files.rows:
            if entry and entry.copy_of:
                with self._database.cursor(stop) as cursor:
                    self._database.drop(cursor, entry)
            return
        path = files.rows[0]
        self._refuse_rivals(name, listing)
        if entry and entry.stamp and not self._project.source_rules.names_exactly(name):
            message = f"{name} holds a former mart's rows. To let this file replace them, name it in sql/_sources.yml."
            raise InvalidFileError.at(Location(path), message)
        rule = self._project.source_rules.rule_for(name)
        try:
            version = self._version(files, rule)
            if entry and entry.copy_of == version:
                return
            schema = read_schema_file(self._project.root, files.schemas[0]) if files.schemas else None
            with TemporaryDirectory(prefix="martflow-") as scratch, self._database.cursor(stop) as cursor:
                reading = Reading(cursor, self._project.root, path, schema, rule, Path(scratch), stop)
                try:
                    select = READERS[Path(path).suffix.lower()](reading)
                    self._database.create(cursor, Entry(name, "TABLE", version), select)
                except duckdb.Error as error:
                    stop.check()
                    raise reading.explain(explain(error)) from None
            if self._version(files, rule) != version:
                raise InvalidFileError.at(Location(path), "the file changed while it was read. Let it be finished.")
        except OSError as error:
            raise InvalidFileError.at(Location(path), f"the file cannot be read: {error.strerror}.") from None

    def _refuse_rivals(self, name: TableName, listing: dict[TableName, _Files]) -> None:
        files = listing[name]
        for paths in (files.rows, files.schemas):
            if len(paths) > 1:
                message = f"{paths[0]} and {paths[1]} are both for {self._project.label(str(name))}. Keep one."
                raise InvalidFileError.at(Location(paths[1]), message)
        others = [*(str(other) for other in listing if listing[other].rows), *self._project.marts]
        if twin := next((other for other in others if other != str(name) and other.lower() == str(name).lower()), None):
            message = f"{name} and {twin} differ only in case, which DuckDB ignores. Rename one."
            raise InvalidFileError.at(Location(files.rows[0]), message)

    def _version(self, files: _Files, rule: SourceRule) -> str:
        stats = {path: (self._project.root / path).stat() for path in (*files.rows, *files.schemas)}
        versions = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()]
        return f"copy of {versions} read with {(rule.encoding, rule.skip_rows, rule.delimiter)}"

    def _project_folders(self, project: str) -> list[Path]:
        data = self._project.root / DATA_FOLDER
        return [data, data / project] if project == self._project.settings.project else [data / project]

    def _list(self, project: str, dataset: str) -> dict[TableName, _Files]:
        listing: dict[TableName, _Files] = defaultdict(_Files)
        for folder in (base / dataset for base in self._project_folders(project)):
            relative = folder.relative_to(self._project.root).as_posix()
            for file in sorted(next(os.walk(folder), ("", [], []))[2]):
                is_schema = file.lower().endswith(_SCHEMA_SUFFIX)
                stem, _, suffix = file.rpartition(".")
                name = TableName(project, dataset, normalized(file[: -len(_SCHEMA_SUFFIX)] if is_schema else stem))
                if name.table and not file.startswith((".", "~$")) and str(name) not in self._project.marts:
                    files = listing[name]
                    kind = (
                        files.schemas if is_schema else files.rows if f".{suffix.lower()}" in READERS else files.others
                    )
                    kind.append(f"{relative}/{file}")
        return dict(listing)
