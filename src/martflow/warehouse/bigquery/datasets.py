"""Datasets and their locations. A job can use only the datasets of one location, and a dataset can never move."""

import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from google.cloud import bigquery

from martflow.problems import WarehouseError
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.project.settings import Target
from martflow.sql.names import TableName
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.protocol import MissingTableError
from martflow.warehouse.stop import Stop

DatasetName = tuple[str, str]
"""A project and a dataset."""


def principal_of(email: str) -> str:
    address = email.rpartition(":")[2]
    return f"{'serviceAccount' if address.endswith('.gserviceaccount.com') else 'user'}:{address}"


def entry_for(principal: str, role: str) -> dict[str, str]:
    """In a dataset's list of access."""
    kind, _, address = principal.partition(":")
    return {
        "role": role,
        **({"userByEmail": address} if kind in ("user", "serviceAccount") else {"iamMember": principal}),
    }


def read_by(project: Project, placement: Placement) -> list[DatasetName]:
    """A sandbox reads production's marts and record too."""
    settings, names = project.settings, {source.name for source in project.sources.values()}
    if placement.sandbox:
        names |= {*project.tables.values(), TableName(settings.project, settings.record_dataset, "")}
    return sorted({(name.project, name.dataset) for name in names})


def written_by(project: Project, placement: Placement) -> list[DatasetName]:
    settings = project.settings
    own = [TableName(settings.project, name, "") for name in (settings.record_dataset, settings.staging_dataset)]
    tables = map(placement.written, [*own, *(mart.name for mart in project.marts.values())])
    ledgers = (placement.ledgers(mart.name)[0] for mart in project.marts.values() if mart.mode.keeps_history)
    return sorted({(table.project, table.dataset) for table in (*tables, *ledgers)})


def basic_readers(placement: Placement, name: DatasetName) -> Sequence[str] | None:
    """The groups of basic roles that may read a dataset of martflow's own. None for one of production's marts."""
    if placement.sandbox or name[1] == placement.settings.staging_dataset:
        return ()
    return ("projectReaders", "projectWriters") if name[1] == placement.settings.record_dataset else None


class Datasets:
    def __init__(self, client: bigquery.Client, project: Project, placement: Placement, target: Target) -> None:
        self._client, self._project, self.placement, self.target = client, project, placement, target
        self._account: str | None = None
        self.read, self.written = read_by(project, placement), written_by(project, placement)
        self._found: dict[DatasetName, bigquery.Dataset] = {}
        self._lock = threading.Lock()

    def get(self, name: DatasetName, stop: Stop) -> bigquery.Dataset | None:
        if name not in self._found:
            with suppress(MissingTableError):
                self._found[name] = call(
                    lambda: self._client.get_dataset(bigquery.DatasetReference(*name), **ONCE), stop
                )
        return self._found.get(name)

    def ensure(self, name: DatasetName, stop: Stop, lifetime: timedelta | None = None) -> None:
        """Asks first, which needs no right to create datasets."""
        with self._lock:
            if self.get(name, stop) is None:
                dataset = bigquery.Dataset(bigquery.DatasetReference(*name))
                if location := self.home(stop):
                    dataset.location = location
                if lifetime := lifetime or (self.placement.sandbox.lifetime if self.placement.sandbox else None):
                    dataset.default_table_expiration_ms = lifetime // timedelta(milliseconds=1)
                if (readers := basic_readers(self.placement, name)) is not None:
                    # Given no list, BigQuery would let in the project's basic viewers and editors.
                    entries = [{"role": "READER", "specialGroup": each} for each in readers]
                    entries += [
                        {"role": "OWNER", "specialGroup": "projectOwners"},
                        entry_for(self.account(stop), "OWNER"),
                    ]
                    dataset.access_entries = [bigquery.AccessEntry.from_api_repr(each) for each in entries]
                if self.target.kms_key:
                    dataset.default_encryption_configuration = bigquery.EncryptionConfiguration(self.target.kms_key)
                self._found[name] = call(lambda: self._client.create_dataset(dataset, exists_ok=True, **ONCE), stop)

    def account(self, stop: Stop) -> str:
        """The principal that the credentials stand for. A dry run tells, for nothing."""
        if self._account is None:
            config, job_id = bigquery.QueryJobConfig(dry_run=True), f"martflow_{uuid.uuid4().hex}"
            job = call(lambda: self._client.query("SELECT 1", config, job_id=job_id, job_retry=None, **ONCE), stop)
            subject = job._properties.get("principal_subject") or ""  # The client has no property for it.
            if not (job.user_email or subject):
                raise WarehouseError("BigQuery does not say whose credentials these are.")
            self._account = subject if subject.startswith("principal") else principal_of(job.user_email or subject)
        return self._account

    def home(self, stop: Stop) -> str | None:
        """Where new datasets belong: with the sources. Raises if the target's `location` has none of them."""
        configured = self._client.location
        of_sources = self.locations(self.read, stop)
        if not configured:
            seen = Counter((of_sources or self.locations(self.written, stop)).values())
            return seen.most_common(1)[0][0] if seen else None
        if of_sources and configured.lower() not in map(str.lower, of_sources.values()):
            name, theirs = next(iter(of_sources.items()))
            raise WarehouseError(
                f"the target's location is {configured}, but no source is there: {'.'.join(name)} is in {theirs}. "
                f'No dataset was created. Set location = "{theirs}" in pyproject.toml.'
            )
        return str(configured)

    def locations(self, names: Iterable[DatasetName], stop: Stop) -> dict[DatasetName, str]:
        """Of those that exist and may be seen."""
        found = {}
        for name in names:
            try:
                if (dataset := self.get(name, stop)) and dataset.location:
                    found[name] = str(dataset.location)
            except RefusedError as error:
                if not error.is_denial:
                    raise
                if location := self._location_of_a_source(name, stop):
                    found[name] = location
        return found

    def _location_of_a_source(self, dataset: DatasetName, stop: Stop) -> str | None:
        """A grant on a table does not show its dataset, but the table has the same location."""
        for name in (source.name for source in self._project.sources.values()):
            if (name.project, name.dataset) == dataset and not name.is_wildcard:
                with suppress(MissingTableError, RefusedError):
                    table = bigquery.DatasetReference(*dataset).table(name.table)
                    return call(partial(self._client.get_table, table, **ONCE), stop).location or None
        return None

    def job_locations(self, stop: Stop) -> list[str | None]:
        """Where a job may be whose reply was lost. Outside the US and the EU, it is found only by its location."""
        if self._client.location:
            return [self._client.location]
        return [*{*self.locations([*self.read, *self.written], stop).values()}, None]
