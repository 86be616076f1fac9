"""The record as a sandbox sees it: its own for the marts that it holds, and production's for the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

from martflow.planning.previous_runs import Attempt, PreviousRuns
from martflow.project.project import Project
from martflow.record.reader import RecordReader
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop


def record_of(project: Project, warehouse: Warehouse, stop: Stop, first: date | None = None) -> RecordReader:
    if warehouse.placement.sandbox:
        return _SandboxRecord(warehouse, stop, first, project=project)
    return RecordReader(warehouse, stop, first)


@dataclass(frozen=True)
class _SandboxRecord(RecordReader):
    project: Project = field(kw_only=True)

    def _is_held(self, node: str) -> bool:
        return node in self.project.marts and self.warehouse.placement.holds(self.project.marts[node].name)

    def previous_runs(self) -> PreviousRuns:
        own, theirs = super().previous_runs(), self.production.previous_runs()
        return PreviousRuns(
            {**theirs.publishes, **{node: each for node, each in own.publishes.items() if self._is_held(node)}},
            {**theirs.usual_seconds, **own.usual_seconds},
            last_bytes={**theirs.last_bytes, **own.last_bytes},
            proofs={
                node: [*own.proofs.get(node, ()), *theirs.proofs.get(node, ())]
                for node in {*own.proofs, *theirs.proofs}
            },
        )

    def attempts(self, first: date, last: date, nodes: Collection[str]) -> dict[date, dict[str, list[Attempt]]]:
        """What it did to a mart that it does not hold is void, so a resumed run builds that mart."""
        return {
            day: {node: each for node, each in by_node.items() if node not in self.project.marts or self._is_held(node)}
            for day, by_node in super().attempts(first, last, nodes).items()
        }

    def damaged(self) -> list[str]:
        return [*super().damaged(), *self.production.damaged()]

    def latest_date(self, until: date) -> date | None:
        return super().latest_date(until) or self.production.latest_date(until)
