"""Proves that the metadata of partitions can be read, and that it shows each kind of change to a day's rows."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import islice

from martflow.problems import WarehouseError, counted, listed
from martflow.project.diagnosis import Diagnosis
from martflow.review.doctor.permissions import Account
from martflow.review.iam.grants import VIEWER
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery import api
from martflow.warehouse.bigquery.datasets import DatasetName
from martflow.warehouse.bigquery.partitions import MOST_TABLES, marks_of, query_partitions, tables_with_days
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.partitions import Mark
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

METADATA_CHECK = "partition metadata"
_MOST_PAUSES = 3
_NEEDS = "INFORMATION_SCHEMA.PARTITIONS needs bigquery.tables.get and bigquery.tables.list on the whole dataset."
# The update keeps the number of rows and their size, so that only the time can show it. The delete leaves rows behind.
_CHANGES = {
    "an insert": "INSERT INTO {table} (day, n) VALUES (@day, 3)",
    "an update": "UPDATE {table} SET n = 4 WHERE day = @day AND n = 1",
    "a delete": "DELETE FROM {table} WHERE day = @day AND n = 2",
}


def check_source_partitions(account: Account, dataset: DatasetName) -> Diagnosis | None:
    """Runs the job that a night would. None if the dataset has no source for which a night would run it."""
    warehouse, check = account.warehouse, f"partitions in {'.'.join(dataset)}"
    names = (source.name for source in warehouse.project.sources.values())
    here = [name for name in names if (name.project, name.dataset) == dataset]
    tables = list(tables_with_days(here, warehouse.catalog, account.stop))[:MOST_TABLES]
    if not tables:
        return None
    try:
        query_partitions(tables, warehouse.jobs, account.stop)
    except WarehouseError as error:
        advice = f" {_NEEDS} {account.how_to_grant_on(dataset, VIEWER)}" if _is_denial(error) else ""
        cost = "Without their metadata, a run scans these sources to find the days that changed."
        return Diagnosis(check, "failed", f"{error.message} {cost}{advice}")
    return Diagnosis(check, "passed", f"the metadata of {counted(len(tables), 'partitioned source')} can be read.")


def check_changes_show(warehouse: BigQueryWarehouse, table: TableName, stop: Stop) -> Diagnosis:
    """Creates `table`, which the caller removes."""
    trial = _TrialTable(warehouse, table, datetime.now(UTC).date(), stop)
    try:
        trial.create()
        missed = trial.missed_changes()
    except WarehouseError as error:
        advice = _NEEDS if _is_denial(error) else "Mend what failed above. If nothing did, report this to martflow."
        return Diagnosis(METADATA_CHECK, "failed", f"{error.message} {advice}")
    if missed:
        advice = "A run can overlook such a change. Backfill the days that it touches, and report this to martflow."
        return Diagnosis(METADATA_CHECK, "failed", f"it did not show {listed(missed)}. {advice}")
    return Diagnosis(METADATA_CHECK, "passed", "it showed an insert, an update and a delete in a trial table.")


def _is_denial(error: WarehouseError) -> bool:
    return isinstance(error, api.RefusedError) and error.is_denial


@dataclass(frozen=True)
class _Look:
    """The two things that a run compares to learn of a change."""

    version: str | None
    mark: Mark | None

    def shows_a_change_since(self, earlier: "_Look") -> bool:
        return self.version != earlier.version and self.mark != earlier.mark


@dataclass(frozen=True)
class _TrialTable:
    warehouse: BigQueryWarehouse
    name: TableName
    day: date
    stop: Stop

    def create(self) -> None:
        expires = datetime.now(UTC) + timedelta(hours=1)  # Should it not be removed.
        options = f"expiration_timestamp = TIMESTAMP '{expires:%Y-%m-%d %H:%M:%S}+00'"
        rows = "SELECT @day AS day, n FROM UNNEST([1, 2]) AS n"
        self._run(f"CREATE TABLE {quoted(self.name)} PARTITION BY day OPTIONS ({options}) AS {rows}")

    def missed_changes(self) -> list[str]:
        missed, before = [], self._look()
        for change, sql in _CHANGES.items():
            self._run(sql.format(table=quoted(self.name)))
            after = self._await_change(before)
            if not after.shows_a_change_since(before):
                missed.append(change)
            before = after
        return missed

    def _await_change(self, before: _Look) -> _Look:
        """Google does not say how soon the metadata follows a write, so it is given a few seconds."""
        look = self._look()
        for pause in islice(api.pauses(), _MOST_PAUSES):
            if look.shows_a_change_since(before):
                break
            self.stop.sleep(pause)
            look = self._look()
        return look

    def _look(self) -> _Look:
        info = self.warehouse.describe(self.name, self.stop)
        partitions = query_partitions([self.name], self.warehouse.jobs, self.stop)[self.name]
        return _Look(info.version if info else None, marks_of(partitions).get(self.day))

    def _run(self, sql: str) -> None:
        self.warehouse.query(Query(sql, {"day": self.day}), self.stop)
