"""Builds a tiny mart in each mode for two dates, as a run would, and compares the rows."""

import json
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from martflow.planning.outcomes import Status
from martflow.problems import WarehouseError
from martflow.project.diagnosis import Diagnosis
from martflow.project.mart_settings import MartSettings
from martflow.project.marts import Mart
from martflow.project.placement import Placement
from martflow.project.suites import Suite, entries_of
from martflow.project.validations import Validation
from martflow.project.yaml_file import parse_yaml
from martflow.review.doctor import partitions
from martflow.review.doctor.permissions import Account
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted
from martflow.sql.references import analyse
from martflow.validation.run import run_validation
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.protocol import Query, Staged
from martflow.warehouse.stop import Stop

_SUITE = json.dumps(
    {
        "expectations": [
            {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 1}},
            {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "n"}},
            {"type": "expect_column_values_to_be_between", "kwargs": {"column": "n", "min_value": 1}},
        ]
    }
)


@dataclass(frozen=True)
class _Case:
    name: str
    settings: dict[str, Any]
    first_night: str
    """It reads {source}, which holds n = 1 and 2, by a two-part name."""
    second_night: str | None
    rows: list[int]
    """The values of n after both."""
    has_suite: bool = True
    refused: str | None = None
    """A query for the second date again, whose rows pass the suite and must change nothing."""


_DATED = "SELECT @run_date AS day, n FROM {source}"
_PARTITIONED = {"partition_by": "day", "require_partition_filter": True, "cluster_by": ["n"]}
_CASES = (
    _Case("table", {}, _DATED, "SELECT @run_date AS day, n + 1 AS n FROM {source}", [2, 3], has_suite=False),
    _Case("table with a suite", {}, "SELECT @run_date AS day, n, 'x' AS dropped FROM {source}", _DATED, [1, 2]),
    _Case(
        "view", {"mode": "view"}, "SELECT n FROM {source}", "SELECT n + 1 AS n FROM {source}", [2, 3], has_suite=False
    ),
    _Case(
        "partition",
        {"mode": "partition", **_PARTITIONED},
        _DATED,
        None,
        [1, 1, 2, 2],
        refused="SELECT DATE_ADD(@run_date, INTERVAL 1 DAY) AS day, n + 5 AS n FROM {source}",
    ),
    _Case(
        "partition with no suite", {"mode": "partition", **_PARTITIONED}, _DATED, None, [1, 1, 2, 2], has_suite=False
    ),
    _Case(
        "merge",
        {"mode": "merge", "unique_key": ["n"], **_PARTITIONED},
        _DATED,
        _DATED.replace(", n", ", n + 1 AS n"),
        [1, 2, 3],
    ),
    _Case("reading itself", {"columns": {"n": "INT64"}}, "SELECT IFNULL(MAX(n), 0) + 1 AS n FROM {own}", None, [2]),
)


class Trial:
    def __init__(self, warehouse: BigQueryWarehouse, account: Account) -> None:
        self._warehouse, self._account, self._stop = warehouse, account, account.stop
        self._project, self._dataset = warehouse.placement.staging.project, f"martflow_doctor_{account.token}"
        self._obstacle: str | None = None
        self.may_create = True
        """Whether the account may create datasets."""

    @contextmanager
    def scratch_dataset(self) -> Iterator[list[Diagnosis]]:
        """An account that may create no dataset uses the staging one. The list tells afterwards of what is left."""
        settings, removal = self._warehouse.project.settings, list[Diagnosis]()
        try:
            self._warehouse.catalog.datasets.ensure((self._project, self._dataset), self._stop, timedelta(days=1))
        except WarehouseError as error:
            if isinstance(error, RefusedError) and error.is_denial:
                self.may_create, self._dataset = False, self._warehouse.placement.staging.dataset
            else:
                self._obstacle = f"no scratch dataset: {error}"
        scratch = settings.model_copy(
            update={"project": self._project, "record_dataset": self._dataset, "staging_dataset": self._dataset}
        )
        self._warehouse = replace(self._warehouse, placement=Placement(scratch))
        try:
            yield removal
        finally:
            removal += [] if self._obstacle else [self._remove()]

    def _remove(self) -> Diagnosis:
        client, place = self._warehouse.jobs.client, f"{self._project}:{self._dataset}"
        try:
            if self.may_create:
                call(
                    partial(
                        client.delete_dataset,
                        f"{self._project}.{self._dataset}",
                        delete_contents=True,
                        not_found_ok=True,
                        **ONCE,
                    ),
                    Stop(),
                )
                return Diagnosis("clean-up", "passed", f"the scratch dataset {place} is removed.")
            ours = [
                name
                for name in self._warehouse.tables(self._project, self._dataset)
                if self._account.token in name.table
            ]
            for name in ours:
                call(partial(client.delete_table, str(name), not_found_ok=True, **ONCE), Stop())
            return Diagnosis("clean-up", "passed", f"the trial's tables in {place} are removed.")
        except WarehouseError as error:
            what = (
                f"Run: bq rm -r -f -d {place}"
                if self.may_create
                else f"Drop the tables in {place} whose names hold {self._account.token}."
            )
            return Diagnosis("clean-up", "failed", f"{error} {what}")

    def run(self, pool: Executor) -> Iterator[Diagnosis]:
        source, today = self._name("source"), datetime.now(UTC).date()
        try:
            if self._obstacle:
                raise WarehouseError(self._obstacle)
            # As the record is written.
            rows = [{"run_date": today, "n": n} for n in (1, 2)]
            self._warehouse.append(source, (Field("run_date", "DATE"), Field("n", "INT64")), rows)
        except WarehouseError as error:
            yield Diagnosis("trial builds", "failed", f"{error} Mend what failed above, and try again.")
            return
        yield from pool.map(partial(self._try, source=source, today=today), _CASES)

    def try_partitions(self) -> Diagnosis:
        if self._obstacle:
            return Diagnosis(partitions.METADATA_CHECK, "skipped", "see trial builds.")
        return partitions.check_changes_show(self._warehouse, self._name("changes"), self._stop)

    def _name(self, what: str) -> TableName:
        return TableName(self._project, self._dataset, f"doctor_{self._account.token}_{what.replace(' ', '_')}")

    def _try(self, case: _Case, source: TableName, today: date) -> Diagnosis:
        check, name = f"trial build: {case.name}", self._name(case.name)
        default = self._warehouse.project.settings.project
        names = {"source": source.short(default), "own": name.short(default)}
        try:
            for days_ago, text in ((2, case.first_night), (1, case.second_night or case.first_night)):
                self._build(case, name, text.format(**names), today - timedelta(days=days_ago))
            if case.refused:
                with suppress(WarehouseError):
                    self._build(case, name, case.refused.format(**names), today - timedelta(days=1))
            where = "day > '2000-01-01'" if "partition_by" in case.settings else "TRUE"
            found = self._warehouse.query(Query(f"SELECT n FROM {quoted(name)} WHERE {where} ORDER BY n"), self._stop)
        except WarehouseError as error:
            return Diagnosis(
                check,
                "failed",
                f"{error} Mend what failed above. If nothing did, report this to martflow.",
            )
        if (rows := [n for (n,) in found.values]) != case.rows:
            return Diagnosis(
                check,
                "failed",
                f"it holds {rows}, where {case.rows} is right. Do not use this mode, and report it to martflow.",
            )
        return Diagnosis(
            check, "passed", f"two dates gave the right rows{', through a suite' if case.has_suite else ''}."
        )

    def _build(self, case: _Case, name: TableName, sql: str, day: date) -> None:
        project, analysed = self._warehouse.project, analyse(sql, case.name, self._project)
        settings = MartSettings.model_validate(case.settings)
        mart = Mart(name, case.name, sql, settings, analysed.reads, uses_run_date=bool(analysed.parameters))

        def validate(staged: Staged, day: date) -> None:
            file = parse_yaml(_SUITE, f"{case.name}'s suite")
            entries = entries_of(Suite.model_validate(file.data), file)
            suite = Validation(f"suite:{name}", name, file.path, file, entries=entries)
            outcome = run_validation(project, self._warehouse, suite, day, self._stop, staged)
            if outcome.status != Status.SUCCEEDED:
                raise WarehouseError(outcome.message)

        build_alone(MartBuild(self._warehouse, mart, self._stop, validate=validate if case.has_suite else None), day)
