"""What a run works with, and how each node has ended on each of its dates."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cached_property
from typing import NamedTuple

from martflow.planning.outcomes import Outcome
from martflow.planning.plan import Plan
from martflow.planning.planner import Planner, RunPlan
from martflow.planning.progress import Activity, Progress, Snapshot, merged
from martflow.planning.request import Request
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.record.observations import Observations
from martflow.record.reader import RecordReader
from martflow.run.keeping import Keeper, uncloned
from martflow.run.sandbox_tables import SandboxTables
from martflow.run.standing import Standing
from martflow.run.stored import Stored
from martflow.state.survey import Survey
from martflow.state.verdicts import Verdict
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop


class Mend(NamedTuple):
    """Work that a night did beside its own date. If it went badly, the date stays listed and nothing fails."""

    run_date: date
    outcome: Outcome
    why: Verdict | None = None


@dataclass
class Run:
    request: Request
    """With its date and target filled in."""
    project: Project
    warehouse: Warehouse
    stop: Stop
    selected: set[str]
    stored: Stored
    planner: Planner
    planned: RunPlan
    observations: Observations
    loaded_at: int
    """When it read the project's files."""
    uncommitted: Sequence[str] = ()
    """The files that it was allowed to build a protected target from."""
    flow_run_id: str | None = None
    submitted: int = 0
    """How many Prefect tasks."""
    seconds: float = 0
    record_failure: str | None = None
    """Why some of the run record could not be written."""
    standing: Standing | None = None
    """What is out of date, once it has ended."""
    mends: list[Mend] = field(default_factory=list)
    postponed: set[str] = field(default_factory=set)
    """The marts whose past dates are left to a second pass."""
    opened_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __post_init__(self) -> None:
        self.survey, self.sandbox_tables = Survey(self.stored), SandboxTables(self.stored, self.loaded_at)
        self.keeper = Keeper()
        self.failures: dict[str, dict[date, Outcome]] = defaultdict(dict)
        self._listeners: list[Callable[[Day, Activity | Outcome], None]] = []
        self.mend_listeners: list[Callable[[Mend], None]] = []
        self._lock = threading.Lock()
        self._days = {day: Day(self, day, Progress(kinds)) for day, kinds in self._planned_kinds().items()}

    def _planned_kinds(self) -> dict[date, dict[str, Kind]]:
        if not self.request.has_many_dates:
            return {self.planned.ask.first: self.plan.kinds}
        kinds = defaultdict[date, dict[str, Kind]](dict)
        for node, days in self.planned.dates.items():
            for day in days:
                kinds[day][node] = self.project.kind(node)
        return kinds

    @cached_property
    def uncloned(self) -> list[str]:
        """For a plan: a sentence for each mart whose table it would have to copy."""
        planned = (self.project.marts[node] for node, choice in self.planned.forecast.items() if choice.builds)
        return list(uncloned(self.stored, planned))

    @property
    def plan(self) -> Plan:
        return self.planned.plan

    @property
    def target(self) -> str:
        return self.request.target or self.project.settings.target

    @property
    def days(self) -> list["Day"]:
        """A night has one. A backfill or a repair gains one wherever a mart finds more to do than was forecast."""
        with self._lock:
            return [day for _, day in sorted(self._days.items())]

    @property
    def concurrency(self) -> int:
        return self.project.settings.concurrency_of(self.target)

    @property
    def record(self) -> RecordReader:
        return self.stored.record

    def listen(self, listener: Callable[["Day", Activity | Outcome], None]) -> None:
        self._listeners.append(listener)

    def outcome(self, node: str, run_date: date) -> Outcome | None:
        day = self._days.get(run_date)
        return day.progress.outcome(node) if day else None

    def report(self, run_date: date, change: Activity | Outcome, why: Verdict | None = None) -> None:
        if isinstance(change, Outcome):
            self.observations.add(run_date, change)
            if change.causes:
                self.failures[change.id][run_date] = change
        if self.request.has_many_dates or (run_date in self._days and self.outcome(change.id, run_date) is None):
            with self._lock:
                day = self._days.setdefault(run_date, Day(self, run_date, Progress({})))
            day.progress.update(change)
            for listener in self._listeners:
                listener(day, change)
        elif isinstance(change, Outcome):
            self.mends.append(mend := Mend(run_date, change, why))
            for mend_listener in self.mend_listeners:
                mend_listener(mend)

    def snapshot(self) -> Snapshot:
        """In a backfill, each node is named with its date."""
        snapshots = {day.run_date: day.progress.snapshot() for day in self.days}
        return merged(snapshots) if self.request.has_many_dates else snapshots[self.planned.ask.first]

    def now(self) -> datetime:
        """With a fixed offset, so that sums and comparisons hold when the clocks change."""
        now = datetime.now(self.project.settings.zone)
        return now.replace(tzinfo=timezone(now.utcoffset() or timedelta(), now.tzname() or ""))


@dataclass(frozen=True)
class Day:
    run: Run
    run_date: date
    progress: Progress
    _below: dict[str, list[str]] = field(default_factory=dict, init=False)

    @property
    def project(self) -> Project:
        return self.run.project

    @property
    def plan(self) -> Plan:
        return self.run.plan

    def marts_below(self, node: str) -> list[str]:
        """Labels of this run's marts that wait for a node, directly or not."""
        if node not in self._below:
            self._below[node] = self.project.marts_below(node, among=self.plan.touched)
        return self._below[node]
