"""How a node ended."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime
from enum import StrEnum

from pydantic import ByteSize

from martflow.planning import disclosure
from martflow.planning.disclosure import Forms
from martflow.planning.findings import Finding
from martflow.problems import Problem, counted, listed, readable
from martflow.project.calendar import seconds_between
from martflow.project.models import format_duration
from martflow.project.nodes import Kind

_MOST_CAUSES = 20
"""In a node's JSON. Each of 500 marts can be held back by the same 500 others."""


class Status(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    WAIVED = "waived"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Job:
    """A job that the warehouse bills."""

    id: str
    bytes_billed: int | None
    """None where BigQuery hides it, as it does for a table with row policies."""
    slot_ms: int
    is_restricted: bool = False
    """It read masked values, or a table with row policies."""


def bytes_billed(jobs: Iterable[Job]) -> int | None:
    """None unless that of each is known."""
    sizes = [job.bytes_billed for job in jobs]
    return None if None in sizes else sum(filter(None, sizes))


@dataclass(frozen=True, slots=True)
class Saving:
    """What building an unchanged table usually takes, or what a table's unchanged days would have."""

    seconds: float
    bytes_billed: int


def in_bytes(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")


def describe_jobs(jobs: Sequence[Job], with_ids: bool = False) -> str:
    billed = in_bytes(sum(job.bytes_billed or 0 for job in jobs))
    hidden = sum(job.bytes_billed is None for job in jobs)
    unknown = f" (row policies hide the bytes of {hidden:,})" if hidden else ""
    slot_time = format_duration(sum(job.slot_ms for job in jobs) / 1000)
    ids = f": {listed([job.id for job in jobs], most=3)}" if with_ids else ""
    return f"{billed} billed and {slot_time} of slot time in {counted(len(jobs), 'job')}{unknown}{ids}"


@dataclass(frozen=True, slots=True)
class Outcome:
    id: str
    kind: Kind
    status: Status
    message: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    blocked_by: tuple[str, ...] = ()
    """Root causes."""
    rows: int | None = None
    findings: tuple[Finding, ...] = ()
    evidence: str | None = None
    """Says where the rows that failed a validation can be seen."""
    jobs: tuple[Job, ...] = ()
    waiver: str | None = None
    missing_dates: tuple[date, ...] = ()
    """Those before the run date."""
    stale_dates: tuple[date, ...] = ()
    rollback_to: date | None = None
    """Set if it failed for holding a date in the future: the latest date that was meant."""
    proof: str | None = None
    """Of a table under `skip_unchanged`: what a later run needs in order to skip it."""
    saved: Saving | None = None
    """Set if it was skipped as unchanged."""
    warnings: tuple[Problem, ...] = ()
    """Where the result may not be what was meant, as where a local one may differ from BigQuery's."""
    quotes: tuple[Forms[str], ...] = ()
    """The parts of its message that come from an error which can quote values."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", readable(self.message))

    def failed_with(self, error: Exception, may_travel: bool) -> "Outcome":
        quotes = disclosure.passages_of(error, may_travel)
        return replace(self, status=Status.FAILED, message=disclosure.travelling(str(error), quotes), quotes=quotes)

    @property
    def is_rejected(self) -> bool:
        """Whether it is a mart whose own suite has failed."""
        return self.status == Status.FAILED and bool(self.blocked_by)

    @property
    def _passages(self) -> list[Forms[str]]:
        return [*self.quotes, *filter(None, (each.passage for each in self.findings))]

    @property
    def bare_message(self) -> str:
        """With no value of the data, whatever `samples` says."""
        return disclosure.bare(self.message, self._passages)

    @property
    def gist(self) -> str:
        """Why it failed, for a page. Each line stands by itself, and none is SQL."""
        blocking = [each.gist for each in self.findings if each.blocks]
        return "\n".join([self.bare_message.partition("\n")[0], *blocking]) if blocking else self.bare_message

    def in_full(self) -> "Outcome":
        """With all values, for the terminal of the person who asked."""
        if not (self.findings or self.quotes):
            return self
        findings = (
            replace(each.showing(each.forms.full), forms=None) if each.forms else each for each in self.findings
        )
        message = disclosure.in_full(self.message, self._passages)
        return replace(self, message=message, findings=tuple(findings), quotes=())

    @property
    def is_root_cause(self) -> bool:
        """A mart that lacks its own previous date, or an unselected parent's date, is blocked by itself."""
        return self.blocked_by == (self.id,) or (self.status == Status.FAILED and not self.blocked_by)

    @property
    def has_warnings(self) -> bool:
        """A validation that let the run go on, though not every expectation was met."""
        return self.status == Status.SUCCEEDED and not all(finding.passed for finding in self.findings)

    @property
    def causes(self) -> tuple[str, ...]:
        """The root causes that this outcome hands down to the node's children."""
        return (self.id,) if self.is_root_cause else self.blocked_by

    @property
    def seconds(self) -> float:
        return seconds_between(self.started_at, self.ended_at) if self.started_at and self.ended_at else 0.0

    def to_json(self) -> dict[str, object]:
        return {
            "id": self.id,
            "kind": self.kind.value,
            "status": self.status.value,
            "started_at": self.started_at and self.started_at.isoformat(timespec="microseconds"),
            "ended_at": self.ended_at and self.ended_at.isoformat(timespec="microseconds"),
            "blocked_by": list(self.blocked_by[:_MOST_CAUSES]),
            "blocked_by_count": len(self.blocked_by),
            "message": self.message,
            "rows": self.rows,
            "bytes_billed": bytes_billed(self.jobs),
            "slot_ms": sum(job.slot_ms for job in self.jobs),
            "job_ids": [job.id for job in self.jobs],
            "saved": asdict(self.saved) if self.saved else None,
            "waiver_reason": self.waiver,
            "missing_dates": [day.isoformat() for day in self.missing_dates],
            "stale_dates": [day.isoformat() for day in self.stale_dates],
            "expectations": [finding.to_json() for finding in self.findings],
        }


def saved_bytes(outcomes: Iterable[Outcome]) -> int:
    return sum(each.saved.bytes_billed for each in outcomes if each.saved)


def describe_savings(outcomes: Iterable[Outcome]) -> str:
    """Empty unless a table was skipped as unchanged, or built by day."""
    saving = [each for each in outcomes if each.saved]
    by_day = [each for each in saving if each.status == Status.SUCCEEDED]
    sentences = [_saved_by_skipping([each.saved for each in saving if each.saved and each.status == Status.SKIPPED])]
    if by_day:
        tables = counted(len(by_day), "table")
        sentences.append(f"Building only the changed days of {tables} saved about {in_bytes(saved_bytes(by_day))}.")
    return " ".join(filter(None, sentences))


def _saved_by_skipping(savings: Sequence[Saving]) -> str:
    if not savings:
        return ""
    seconds, billed = sum(each.seconds for each in savings), sum(each.bytes_billed for each in savings)
    cost = f" and {in_bytes(billed)} billed" if billed else ""
    return (
        f"Skipping {counted(len(savings), 'unchanged table')} saved about {format_duration(seconds)} of building{cost}."
    )
