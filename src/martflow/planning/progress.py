"""What is done, running and waiting in a run. Tasks write to it from their threads; displays read it."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import dated
from martflow.project.nodes import Kind


@dataclass(frozen=True)
class Activity:
    id: str
    since: datetime
    waiting_for: str | None = None
    """What a source lacked at the last probe, or None while the node works."""
    until: datetime | None = None
    """When its wait runs out."""


@dataclass(frozen=True)
class Snapshot:
    total: int
    outcomes: Mapping[str, Outcome]
    running: tuple[Activity, ...]
    waiting: tuple[Activity, ...]
    dates: str = ""

    @property
    def headline(self) -> str:
        statuses = Counter(outcome.status for outcome in self.outcomes.values())
        counts = {status.value: statuses[status] for status in Status if status != Status.SUCCEEDED}
        counts |= {"running": len(self.running), "waiting": len(self.waiting)}
        details = "".join(f", {number:,} {word}" for word, number in counts.items() if number)
        return f"{self.dates}{len(self.outcomes):,} of {self.total:,} {'steps ' if self.dates else ''}done{details}"


def result_of(day: Snapshot) -> str:
    """Of one date."""
    statuses = {outcome.status for outcome in day.outcomes.values()}
    if Status.CANCELLED in statuses:
        return "stopped"
    if len(day.outcomes) < day.total:
        return "to come"
    return "failed" if statuses & {Status.FAILED, Status.BLOCKED} else "built"


def merged(snapshots: Mapping[date, Snapshot]) -> Snapshot:
    """Of several dates, with each node's date in its id."""
    days = snapshots.items()
    results = Counter(map(result_of, snapshots.values()))
    others = "".join(f", {results[word]:,} {word}" for word in ("failed", "stopped") if results[word])
    return Snapshot(
        sum(each.total for _, each in days),
        {dated(node, day): outcome for day, each in days for node, outcome in each.outcomes.items()},
        tuple(replace(one, id=dated(one.id, day)) for day, each in days for one in each.running),
        tuple(replace(one, id=dated(one.id, day)) for day, each in days for one in each.waiting),
        dates=f"{results['built']:,} of {len(days):,} dates built{others}; ",
    )


class Progress:
    """Of one date."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self.kinds = dict(kinds)
        """The nodes that were planned, and any other that has ended."""
        self._outcomes: dict[str, Outcome] = {}
        self._activities: dict[str, Activity] = {}
        self._lock = threading.Lock()

    def update(self, change: Activity | Outcome) -> None:
        with self._lock:
            if isinstance(change, Outcome):
                self._outcomes[change.id] = change
                self.kinds = self.kinds if change.id in self.kinds else {**self.kinds, change.id: change.kind}
                self._activities.pop(change.id, None)
            else:
                self._activities[change.id] = change

    @property
    def done(self) -> bool:
        return len(self._outcomes) == len(self.kinds)

    def outcome(self, node: str) -> Outcome | None:
        return self._outcomes.get(node)

    def snapshot(self) -> Snapshot:
        with self._lock:
            outcomes, activities = dict(self._outcomes), list(self._activities.values())
        running = tuple(activity for activity in activities if activity.waiting_for is None)
        waiting = tuple(activity for activity in activities if activity.waiting_for is not None)
        return Snapshot(len(self.kinds), outcomes, running, waiting)
