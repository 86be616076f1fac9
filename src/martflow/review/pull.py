"""Writes the sources' schemas, and some of their rows if asked, into data/."""

import hashlib
import json
import re
import shlex
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from martflow.problems import Location, Problem, WarehouseError, listed
from martflow.project.changes import is_tracked
from martflow.project.files import STATE_FOLDER, state_folder
from martflow.project.project import Project
from martflow.review.sources import LocalSources
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import fields_of, stamp_of
from martflow.warehouse.bigquery.cells import as_row
from martflow.warehouse.bigquery.copies import Copies
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.duckdb.data_folder import DataFolder
from martflow.warehouse.protocol import LOOKUPS_AT_ONCE
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.schema_file import schema_text
from martflow.warehouse.stop import Stop

_DIGESTS = "pulled.json"
"""In .martflow/. It tells the rows that a pull wrote, and nobody has edited, from the user's own."""


@dataclass(frozen=True)
class _Fetched:
    source: TableName
    table: TableName
    """For a wildcard, its newest shard."""
    fields: Sequence[Field] = ()
    rows: str | None = None
    warning: str | None = None
    error: str | None = None


@dataclass
class Pulled:
    files: list[str] = field(default_factory=list)
    row_files: list[str] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)


class Pull:
    def __init__(self, project: Project, warehouse: BigQueryWarehouse, most_rows: int, stop: Stop) -> None:
        self._project, self._warehouse, self._most_rows, self._stop = project, warehouse, most_rows, stop
        self._restrictions = Restrictions.of(project, warehouse, stop)
        self._digests: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):  # Without them, all rows count as the user's own.
            self._digests = dict(json.loads((project.root / STATE_FOLDER / _DIGESTS).read_bytes()))

    def run(self, sources: Collection[str]) -> Pulled:
        project, pulled = self._project, Pulled()
        with LocalSources(project) as local, ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
            for found in pool.map(self._fetch, (project.sources[node].name for node in sorted(sources))):
                place, label = project.sources[str(found.source)].first_read_at, project.label(str(found.source))
                pulled.errors += [Problem(place, f"{label}: {found.error}")] if found.error else []
                pulled.warnings += [Problem(place, f"{label}: {found.warning}")] if found.warning else []
                try:
                    if found.fields:
                        self._save(found, local.data, pulled)
                except OSError as error:
                    pulled.errors.append(Problem(place, f"{error.filename} cannot be written: {error.strerror}."))
        return pulled

    def _fetch(self, source: TableName) -> _Fetched:
        warehouse, found = self._warehouse, _Fetched(source, source)
        try:
            if source.is_wildcard:
                shards = filter(source.matches, warehouse.tables(source.project, source.dataset))
                found = replace(found, table=max(shards, default=source))
            table = None if found.table.is_wildcard else warehouse.catalog.get(found.table, self._stop)
            if table is None:
                return replace(found, error=warehouse.explain_missing(source))
            if stamp_of(table) and not self._project.source_rules.names_exactly(source):
                advice = "Restore its file or, if it is a source, name it in sql/_sources.yml."
                return replace(found, error=f"martflow built it, so it may be a mart whose file is gone. {advice}")
            found = replace(found, fields=fields_of(table.schema))
            if not found.fields:
                return replace(found, warning="it has no columns.")
            if self._most_rows and table.table_type not in ("TABLE", "SNAPSHOT"):
                return replace(found, warning="no rows, since only a table can be read without a query.")
            return self._with_rows(found) if self._most_rows else found
        except WarehouseError as error:
            return replace(found, error=error.message)

    def _with_rows(self, found: _Fetched) -> _Fetched:
        """A laptop has no policies, so what has any stays in the warehouse."""
        warehouse, stop = self._warehouse, self._stop
        with suppress(RefusedError):  # Only an owner can tell. Others get no row unless a policy shows them all.
            if warehouse.catalog.row_policies(found.table, stop):
                return replace(found, warning="no rows, since it has row access policies.")
        left_out = [
            each.name for each in found.fields if self._restrictions.is_restricted(found.source, (each.name.lower(),))
        ]
        fields = [each for each in found.fields if each.name not in left_out]
        if not fields:
            return replace(found, warning="no rows, since every column is restricted.")
        try:
            columns = [each.name for each in fields] if left_out else []
            cells = warehouse.catalog.cells(found.table, stop, self._most_rows, columns) or []
        except RefusedError as error:
            why = (
                error.message
                if error.is_denial
                else Copies(warehouse.jobs, warehouse.catalog, stop).why_refused(found.table, error)
            )
            return replace(found, error=why)
        rows = "".join(json.dumps(as_row(fields, each), ensure_ascii=False) + "\n" for each in cells)
        warning = f"left out as restricted, and so NULL here: {listed(left_out, most=20)}." if left_out else None
        optional = [
            replace(each, mode="NULLABLE") if each not in fields and each.mode == "REQUIRED" else each
            for each in found.fields
        ]
        return replace(found, fields=optional, rows=rows, warning=warning)

    def _save(self, found: _Fetched, data: DataFolder, pulled: Pulled) -> None:
        """Without rows, a wildcard's schema goes under its prefix, so that pulls do not pile up shards."""
        is_one_table = found.rows is not None or not found.source.prefix
        name = found.table if is_one_table else replace(found.source, table=found.source.prefix)
        schema_path, rows_paths = data.paths(name)
        self._write(schema_path, schema_text(found.fields), pulled)
        own = [path for path in rows_paths if self._digests.get(path) != self._digest(path)]
        path = next(iter(rows_paths), f"{data.stem(name)}.jsonl")
        if found.rows is not None and not own and is_tracked(self._project.root, path):
            advice = shlex.join(["git", "rm", "--cached", "--", path])
            pulled.warnings.append(
                Problem(Location(path), f"git would commit new rows, so none were written. Run: {advice}")
            )
        elif found.rows is not None and not own:
            self._ignore(path)
            self._write(path, found.rows, pulled)
            pulled.row_files.append(path)
            self._digests[path] = self._digest(path)
            (state_folder(self._project.root) / _DIGESTS).write_text(json.dumps(self._digests), encoding="utf-8")
        elif found.rows is not None:
            pulled.warnings.append(
                Problem(Location(own[0]), "these rows are your own, so they stay. Remove the file to pull rows.")
            )
        try:
            data.load(name, self._stop, again=True)
        except WarehouseError as error:
            misfit = error.problem(Location(schema_path))
            pulled.warnings.append(
                replace(misfit, message=f"with its real columns, a local run would fail: {misfit.message}")
            )

    def _ignore(self, path: str) -> None:
        """Before it is written. The entry stands beside it, so the project's own .gitignore is left alone."""
        file = self._project.root / path
        listing, entry = file.with_name(".gitignore"), "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", file.name)
        lines = listing.read_bytes().splitlines() if listing.exists() else []
        if entry.encode() not in lines:
            listing.write_bytes(b"\n".join([*lines, entry.encode(), b""]))

    def _digest(self, path: str) -> str:
        with (self._project.root / path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _write(self, path: str, text: str, pulled: Pulled) -> None:
        file = self._project.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_name(f".{file.name}.part")
        unfinished.write_bytes(text.encode())
        unfinished.replace(file)
        pulled.files.append(path)
