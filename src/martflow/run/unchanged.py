"""For seeds and `skip_unchanged`: proves that building a current table again would give the rows that it has."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.resume import definition_hash
from martflow.problems import WarehouseError
from martflow.project.nodes import suite_id
from martflow.project.suites import BATCH
from martflow.run.state import Run
from martflow.sql.references import RUN_DATE
from martflow.sql.steadiness import is_steady
from martflow.state.definitions import digest
from martflow.state.receipts import Stamp
from martflow.warehouse.protocol import TableInfo
from martflow.warehouse.stop import Stop

_RELEASE = version("martflow")  # Another may translate local SQL otherwise.


class Proof(NamedTuple):
    """Kept in the run record. Without it, the table is only built again."""

    version: int
    inputs: str
    """A digest of all that decides the rows."""
    written: str
    """The warehouse's version of the table as the run left it, which shows an edit by hand."""
    rows: int | None
    passed: str
    """A digest of the suite that these rows have met in full."""


@dataclass
class Unchanged:
    run: Run
    node: str
    stamp: Stamp
    """The one that a build would give the table now."""

    def __post_init__(self) -> None:
        project = self.run.project
        is_seed = project.marts[self.node].seed is not None
        applies = is_seed or (project.settings.skip_unchanged and project.is_plain_table(self.node))
        self._versions = self._versions_of_inputs() if applies else None
        self._inputs = self.digest(self.stamp.reads)

    def digest(self, more: object, without: Collection[str] = ()) -> str:
        """Of all that decides the rows, but for some inputs. Empty if something could change them unseen."""
        if self._versions is None:
            return ""
        settings = self.run.project.marts[self.node].settings
        versions = {node: each for node, each in self._versions.items() if node not in without}
        layout = (settings.partition_by, settings.partition_grain, settings.partition_range, settings.cluster_by)
        return digest(_RELEASE, self.stamp.definition, more, self.stamp.lineage, versions, layout)

    def _versions_of_inputs(self) -> dict[str, object] | None:
        project, stored = self.run.project, self.run.stored
        if self.stamp.definition != stored.definitions.in_the_files(self.node) or not stored.inputs.is_steady(
            self.node
        ):
            return None
        versions, settings = dict[str, object](), project.marts[self.node].settings
        if settings.allow_filtered or settings.allow_masked:
            return None
        for parent in (each for each in stored.inputs.direct(self.node) if not project.is_view(each)):
            info = None if stored.tables.name(parent).is_wildcard else stored.tables.info(parent)
            if not (info and info.version) or info.loses_rows:
                return None
            # Skipping a parent changes its labels, and so its version. Its own task sees an edit by hand.
            is_skippable = project.is_plain_table(parent) and info.stamp and stored.inputs.is_steady(parent)
            versions[parent] = info.stamp.version if info.stamp and is_skippable else info.version
        return versions

    def proof_for(self, table: TableInfo) -> Proof | None:
        """The one that speaks for the table's rows, if a build would give the same."""
        return next((each for each in self.proofs_of(table) if each.inputs == self._inputs), None)

    def proofs_of(self, table: TableInfo) -> Iterator[Proof]:
        """Those that speak for the table's rows, whatever its inputs are now. The latest comes first."""
        given = self.run.request.permissions
        if (
            not (self._inputs and table.stamp and table.version)
            or table.loses_rows
            or given.full_refresh
            or given.reapply
        ):
            return
        for text in reversed(self.run.planner.previous.proofs.get(self.node, ())):
            with suppress(TypeError, ValueError):
                proof = Proof(**json.loads(text))
                if (proof.version, proof.written) == (table.stamp.version, table.version):
                    yield proof

    def proof(self, stamped: int, rows: int | None, verdict: Outcome | None, passed: str = "") -> str | None:
        if not self._inputs:
            return None
        if verdict:
            passed = self.suite_digest if verdict.status == Status.SUCCEEDED and not verdict.has_warnings else ""
        warehouse, name = self.run.warehouse, self.run.project.marts[self.node].name
        with suppress(WarehouseError):  # The rows are published. Without a proof, they are only built again.
            info = warehouse.describe(warehouse.placement.written(name), Stop(), with_fields=False)
            if info and info.version:
                rows = rows if info.rows is None else info.rows  # A build of some days has counted only those.
                return json.dumps(Proof(stamped, self._inputs, info.version, rows, passed)._asdict())
        return None

    @cached_property
    def suite_digest(self) -> str:
        """Of its own suite, if that gives one verdict on the same rows whatever the date."""
        project = self.run.project
        validation = project.validations.get(suite_id(self.node))
        if validation is None or validation.learned_bounds or validation.reads:
            return ""
        if any(suite.date_column for suite in validation.suites):
            return ""
        arguments = [(each.expectation.kwargs, each.suite.suite_parameters) for each in validation.entries]
        sql = f"SELECT 1; {validation.all_sql.replace(BATCH, 'batch')}"
        is_same = RUN_DATE not in repr(arguments) and is_steady(sql, project.settings.project)
        return definition_hash(project, validation.id) if is_same else ""
