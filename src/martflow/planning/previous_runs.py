"""What earlier runs did, as far as planning needs to know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from martflow.planning.outcomes import Status
from martflow.project.nodes import Kind


@dataclass(frozen=True)
class Publish:
    kind: Kind
    run_date: date
    started_at: datetime
    ended_at: datetime


@dataclass(frozen=True)
class Attempt:
    status: Status | None
    """None marks the start of a run that planned the node. If nothing follows, how it ended is unknown."""
    started_at: datetime
    ended_at: datetime
    definition: str | None = None
    waiver: str | None = None
    run_id: str | None = None


@dataclass(frozen=True)
class PreviousRuns:
    publishes: Mapping[str, Publish] = field(default_factory=dict)
    """The last success of each mart and validation, for any date."""
    usual_seconds: Mapping[str, float] = field(default_factory=dict)
    attempts: Mapping[str, Sequence[Attempt]] = field(default_factory=dict)
    """For one date, oldest first."""
    proofs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The latest few of each table under `skip_unchanged`."""
    last_bytes: Mapping[str, int] = field(default_factory=dict)
    """What each was billed for when it was last built."""

    def last_attempt(self, node: str) -> Attempt | None:
        return next(reversed(self.attempts.get(node, ())), None)

    def last_status(self, node: str) -> Status | None:
        """A cancelled attempt changed nothing, so it does not count."""
        statuses = (attempt.status for attempt in reversed(self.attempts.get(node, ())))
        return next((status for status in statuses if status not in (None, Status.CANCELLED)), None)

    def built_by(self, run_id: str | None) -> set[str]:
        return {
            node
            for node, attempts in self.attempts.items()
            if any(each.run_id == run_id and each.status == Status.SUCCEEDED for each in attempts)
        }
