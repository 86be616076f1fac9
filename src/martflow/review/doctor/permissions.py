"""Proves each permission by using it. BigQuery's own test of permissions knows no datasets, and may fail open."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from google.cloud import bigquery

from martflow.problems import Location, WarehouseError, counted, listed
from martflow.project.diagnosis import Diagnosis
from martflow.project.project import Source
from martflow.project.settings import SETTINGS_FILE
from martflow.review.iam import grants
from martflow.review.iam.grants import Grant, Kind
from martflow.review.iam.needs import Needs
from martflow.sql import days
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.catalog import reference
from martflow.warehouse.bigquery.datasets import DatasetName, principal_of
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.bigquery.routines import Routines
from martflow.warehouse.bigquery.visibility import Visibility
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.protocol import Charge, MissingTableError, NeedsPartitionFilterError, Query
from martflow.warehouse.stop import Stop

T = TypeVar("T")
_MOST_BYTES = 10 * 2**20


class _DeniedError(Exception):
    """Its arguments are the permission, and BigQuery's message."""


def _using(permission: str, attempt: Callable[[], T]) -> T:
    try:
        return attempt()
    except RefusedError as error:
        if not error.is_denial:
            raise
        raise _DeniedError(f"bigquery.{permission}", str(error)) from None


def _denied(attempts: Mapping[str, Callable[[], object]]) -> Iterator[str]:
    """It stops where there is nothing to try the others on."""
    for permission, attempt in attempts.items():
        try:
            _using(permission, attempt)
        except _DeniedError as error:
            yield error.args[0]
            if permission.endswith(".create"):
                return


@dataclass
class Account:
    warehouse: BigQueryWarehouse
    needs: Needs
    email: str | None
    token: str
    """In the name of everything that this doctor creates."""
    stop: Stop

    def how_to_grant(self, *wanted: Grant) -> str:
        if self.email is None:
            roles = listed([f"{each.role} on {each.resource}" for each in wanted])
            return f"Grant {roles} to the account that runs martflow."
        commands = (each.command(principal_of(self.email), self.needs.payer) for each in wanted)
        return "\n".join(["Have an owner run:", *commands])

    def how_to_grant_on(self, dataset: DatasetName, role: str) -> str:
        return self.how_to_grant(Grant.on_dataset(role, dataset))

    def may_write(self, dataset: DatasetName, may_create: bool) -> Diagnosis:
        label = ".".join(dataset)
        name, missing = f"permissions on {label}", list[str]()
        try:
            if not self._exists(dataset, missing):
                if may_create:
                    return Diagnosis(name, "passed", "it does not exist yet, and these credentials may create it.")
                cause = f"it does not exist, and bigquery.datasets.create is missing on {dataset[0]}."
                return Diagnosis(name, "failed", f"{cause} {self._how_to_prepare()}")
            trial = TableName(*dataset, f"martflow_doctor_{self.token}")
            missing += _denied(self._writes(trial))
            missing += _denied(self._definitions(trial)) if self._holds_functions(dataset) else ()
        except WarehouseError as error:
            return Diagnosis(name, "failed", f"a trial table could not be used: {error}")
        if missing:
            return Diagnosis(
                name, "failed", f"missing: {', '.join(missing)}. {self.how_to_grant_on(dataset, grants.EDITOR)}"
            )
        return Diagnosis(name, "passed", "a trial table was created, written, read, changed and removed.")

    def _how_to_prepare(self) -> str:
        account = ["--account", self.email.rpartition(":")[2]] if self.email else []
        command = shlex.join(["martflow", "iam", "--target", self.needs.target_name, *account])
        return f"`{command}` prints the commands that create it, and grant {grants.EDITOR} there."

    def _exists(self, dataset: DatasetName, missing: list[str]) -> bool:
        try:
            return bool(_using("datasets.get", lambda: self.warehouse.catalog.datasets.get(dataset, self.stop)))
        except _DeniedError as error:
            missing.append(error.args[0])
            return True

    def _writes(self, name: TableName) -> dict[str, Callable[[], object]]:
        client, stop = self.warehouse.jobs.client, self.stop
        table = bigquery.Table(reference(name), [bigquery.SchemaField("n", "INT64")])
        table.expires = datetime.now(UTC) + timedelta(hours=1)  # Should it not be removed.
        table.description = "A trial of martflow doctor."

        def request(method: Callable[..., object], *arguments: object, **options: object) -> Callable[[], object]:
            return partial(call, partial(method, *arguments, **options, **ONCE), stop)

        return {
            "tables.list": partial(self.warehouse.tables, name.project, name.dataset),
            "tables.create": request(client.create_table, table, exists_ok=True),
            "tables.get": request(client.get_table, table),
            "tables.update": request(client.update_table, table, ["description"]),
            "tables.updateData": partial(
                self.warehouse.query, Query(f"INSERT INTO {quoted(name)} (n) VALUES (1)"), stop
            ),
            "tables.getData": partial(self.warehouse.query, Query(f"SELECT n FROM {quoted(name)}"), stop),
            "tables.getIamPolicy": request(client.get_iam_policy, table),
            "tables.delete": request(client.delete_table, table, not_found_ok=True),
        }

    def _holds_functions(self, dataset: DatasetName) -> bool:
        names = (self.warehouse.placement.written(each.name) for each in self.warehouse.project.functions)
        return any((name.project, name.dataset) == dataset for name in names)

    def _definitions(self, table: TableName) -> dict[str, Callable[[], object]]:
        name, routine = replace(table, table=f"{table.table}_function"), dict[str, object]()
        request = partial(Routines(self.warehouse.jobs, self.warehouse.catalog).request, name=name, stop=self.stop)
        create = Query(f"CREATE OR REPLACE FUNCTION {quoted(name)}() AS (1)")
        return {
            "routines.create": partial(self.warehouse.jobs.run, Statement(create), self.stop),
            "routines.get": lambda: routine.update(request("GET") or {}),
            "routines.update": lambda: routine and request("PUT", body=routine),
            "routines.delete": partial(request, "DELETE"),
        }

    def may_read(self, dataset: DatasetName) -> Diagnosis:
        project = self.warehouse.project
        here = (each for each in self.needs.sources if (each.name.project, each.name.dataset) == dataset)
        sources = [each for each in here if not each.name.is_metadata]
        name, faults, awaited, wanted = f"sources in {'.'.join(dataset)}", list[str](), [], list[Grant]()
        if not sources:
            try:
                tables = _using("tables.list", lambda: self.warehouse.tables(*dataset))
            except _DeniedError as error:
                return Diagnosis(
                    name, "failed", f"missing: {error.args[0]}. {self.how_to_grant_on(dataset, grants.VIEWER)}"
                )
            except WarehouseError as error:
                return Diagnosis(name, "failed", error.message)
            if not (self.warehouse.placement.sandbox and tables):
                return Diagnosis(name, "passed", "it holds no source, and its tables can be listed.")
            # A sandbox reads production's marts and record too. One table of a dataset shows whether it may.
            sources = [Source(tables[0], Location(SETTINGS_FILE))]
        for source in sources:
            label = project.label(str(source.name))
            try:
                faults += (f"{label}: {fault}" for fault in self._hidden_parts(source, self._read(source)))
            except _DeniedError as error:
                is_tagged = "policy tag" in error.args[1]
                faults.append(
                    f"{label} needs {'Fine-Grained Reader for its policy tags' if is_tagged else error.args[0]}"
                )
                tags = sorted(self.needs.tags_read_in(source.name)) if is_tagged else []
                wanted += (Grant(grants.TAG_READER, Kind.TAG, tag) for tag in tags)
                wanted += [] if is_tagged else [Grant.on_dataset(grants.VIEWER, dataset)]
            except MissingTableError:
                if source.rule.wait:
                    awaited.append(label)
                else:
                    faults.append(f"there is no {label}: correct the name at {source.first_read_at}, or load the table")
            except WarehouseError as error:
                faults.append(f"{label}: {error.message}")
        if faults:
            grant = self.how_to_grant(*dict.fromkeys(wanted)) if wanted else ""
            return Diagnosis(
                name, "failed", f"{'; '.join(faults[:10])}{' and more' if faults[10:] else ''}. {grant}".strip()
            )
        if awaited:
            return Diagnosis(
                name, "skipped", f"not there yet, so a run would wait: {listed(awaited)}. Any others can be read."
            )
        return Diagnosis(name, "passed", f"{counted(len(sources), 'source')} can be read.")

    def _hidden_parts(self, source: Source, job: Any) -> set[str]:
        """Why the marts that read it would fail."""
        warehouse, faults = self.warehouse, set[str]()
        readers = (each for each in warehouse.project.marts.values() if source.name in each.reads)
        for mart in readers if job else ():
            try:
                Visibility(warehouse.jobs, warehouse.catalog, mart, self.stop).require_all(job)
            except WarehouseError as error:
                faults.add(error.message.removesuffix("."))
        return faults

    def _read(self, source: Source) -> Any:
        """With LIMIT 0, which is free and needs the same rights. Returns the job, if it ran. Raises if it may not."""
        table = name = source.name
        if name.is_wildcard:
            shards = _using("tables.list", lambda: self.warehouse.tables(name.project, name.dataset))
            table = max(filter(name.matches, shards), default=name)
        info = None if table.is_wildcard else _using("tables.get", lambda: self.warehouse.describe(table, self.stop))
        if info is None:
            raise MissingTableError(str(name))
        where = days.any_partition(info.required_filter, "t")
        # Nobody should open a restricted column to the account only so that this passes.
        unread = {path[0] for path in info.policy_tags if not self.needs.is_read(name, path[0])}
        columns = [f"t.{quoted(each.name)}" for each in info.fields if each.name.lower() not in unread]
        selected = (", ".join(columns) or "1") if unread else "*"
        statement = Statement(Query(f"SELECT {selected} FROM {quoted(name)} AS t WHERE {where} LIMIT 0"))
        try:
            # The limit is for a view or an external table that BigQuery would scan all the same.
            jobs = replace(self.warehouse.jobs, charge=Charge(node="doctor", maximum_bytes_billed=_MOST_BYTES))
            return _using("tables.getData", lambda: jobs.run(statement, self.stop, use_query_cache=False))
        except NeedsPartitionFilterError:  # Of a table behind a view. The marts bring their own filters.
            return None
        except MissingTableError as error:  # It exists, so it is in another location, or a view of what is gone.
            raise WarehouseError(error.message) from None
        except RefusedError as error:
            if error.reason != "bytesBilledLimitExceeded":
                raise
            return None
