"""What a run works with: what its dates share, and each date's own plan and progress."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone

from martflow.planning.plan import Plan
from martflow.planning.planner import RunPlan, Stored
from martflow.planning.progress import Progress, Snapshot, merged
from martflow.planning.request import Request
from martflow.planning.timetable import Timetable
from martflow.project.project import Project
from martflow.record.observations import Observations
from martflow.record.reader import RecordReader
from martflow.run.holdings import Holdings
from martflow.run.sandbox_tables import SandboxTables
from martflow.run.standing import Standing
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop


@dataclass
class Run:
    request: Request
    """With its date and target filled in."""
    project: Project
    warehouse: Warehouse
    stop: Stop
    selected: set[str]
    holdings: Holdings
    loaded_at: int
    """When it read the project's files."""
    passes: list["Pass"] = field(default_factory=list)
    """One, unless the first leaves dates out of date that a further one can mend."""
    flow_run_id: str | None = None
    submitted: int = 0
    """How many Prefect tasks."""
    seconds: float = 0
    record_failure: str | None = None
    """Why some of the run record could not be written."""
    standing: Standing | None = None
    """What is out of date, once it has ended."""
    uncommitted: Sequence[str] = ()
    """The files that it was allowed to build a protected target from."""
    opened_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        self.sandbox_tables = SandboxTables(self.holdings, self.loaded_at)

    @property
    def target(self) -> str:
        return self.request.target or self.project.settings.target

    @property
    def days(self) -> list["Day"]:
        return [day for each in self.passes for day in each.days.values()]

    @property
    def concurrency(self) -> int:
        return self.project.settings.concurrency_of(self.target)

    @property
    def record(self) -> RecordReader:
        return self.holdings.record

    def snapshot(self) -> Snapshot:
        """In a backfill, each node is named with its date."""
        snapshots = {day.run_date: day.progress.snapshot() for day in self.days}
        return merged(snapshots) if self.request.has_many_dates else snapshots[self.days[0].run_date]

    def now(self) -> datetime:
        """With a fixed offset, so that sums and comparisons hold when the clocks change."""
        now = datetime.now(self.project.settings.zone)
        return now.replace(tzinfo=timezone(now.utcoffset() or timedelta(), now.tzname() or ""))


@dataclass(frozen=True)
class Day:
    run: Run
    run_date: date
    plan: Plan
    timetable: Timetable
    progress: Progress
    observations: Observations
    _below: dict[str, list[str]] = field(default_factory=dict, init=False)

    @property
    def project(self) -> Project:
        return self.run.project

    def marts_below(self, node: str) -> list[str]:
        """Labels of this date's marts that wait for a node, directly or not."""
        if node not in self._below:
            self._below[node] = self.project.marts_below(node, among=self.plan.touched)
        return self._below[node]


@dataclass(frozen=True)
class Pass:
    plan: RunPlan
    days: Mapping[date, Day]
    stored: Stored
