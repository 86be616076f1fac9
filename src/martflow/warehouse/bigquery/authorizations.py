"""An authorized routine reads a dataset on its callers' behalf. Any update of the routine ends that."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from google.cloud import bigquery

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.datasets import DatasetName
from martflow.warehouse.protocol import MissingTableError
from martflow.warehouse.stop import Stop


@dataclass
class Authorizations:
    client: bigquery.Client
    function: Mart
    found: dict[DatasetName, list[Any]] = field(default_factory=dict)
    """Its entries in each dataset's list of access."""
    is_whole: bool = True
    """Every dataset that it reads could be seen."""

    @classmethod
    def of(cls, client: bigquery.Client, project: Project, function: Mart, stop: Stop) -> "Authorizations":
        authorizations, node = cls(client, function), str(function.name)
        behind = project.through_views(node, project.graph) if node in project.marts else ()
        read = {*function.reads, *(project.tables[each] for each in behind)}
        for name in sorted({(each.project, each.dataset) for each in read}):
            try:
                if entries := list(
                    filter(authorizations._is_its_entry, authorizations._get(name, stop).access_entries)
                ):
                    authorizations.found[name] = entries
            except MissingTableError:
                continue
            except RefusedError as error:
                if not error.is_denial:
                    raise
                authorizations.is_whole = False
        return authorizations

    @contextmanager
    def kept(self, stop: Stop) -> Iterator[None]:
        """Raises before the block if the account could not authorize it again afterwards."""
        for name in self.found:
            self._write(name, [], stop, removing=False)
        try:
            yield
        finally:
            for name, entries in self.found.items():  # An entry that has expired must go before it can come back.
                self._write(name, [], Stop())
                self._write(name, entries, Stop())

    def _is_its_entry(self, entry: Any) -> bool:
        name = self.function.name
        wanted = {"projectId": name.project, "datasetId": name.dataset, "routineId": name.table}
        return bool(entry.to_api_repr().get("routine") == wanted)

    def _get(self, name: DatasetName, stop: Stop) -> Any:
        return call(lambda: self.client.get_dataset(bigquery.DatasetReference(*name), **ONCE), stop)

    def _write(self, name: DatasetName, entries: list[Any], stop: Stop, removing: bool = True) -> None:
        dataset = self._get(name, stop)
        others = [each for each in dataset.access_entries if not (removing and self._is_its_entry(each))]
        dataset.access_entries = [*others, *entries]
        try:
            call(lambda: self.client.update_dataset(dataset, ["access_entries"], **ONCE), stop)
        except RefusedError as error:
            label = ".".join(name)
            raise WarehouseError(
                f"it is an authorized routine of {label}, and has to be authorized again after any change: "
                f"{error.message} That takes roles/bigquery.dataOwner on {label}.",
                Location(self.function.path),
            ) from None
