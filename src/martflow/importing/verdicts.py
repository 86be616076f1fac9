"""What became of a model or a test."""

from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    MOVED = "moved"
    """It gives dbt's rows, or dbt's verdict."""
    REVIEW = "review"
    """Its files are written, and a person has to decide whether they are right."""
    LEFT = "left"
    """It has no files, and stays in dbt."""


class LeftError(Exception):
    """It cannot move. The message gives the reason, and what to do."""


@dataclass
class Verdict:
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Worth knowing, but of no bearing on its rows."""
    why_left: str | None = None

    @property
    def status(self) -> Status:
        return Status.LEFT if self.why_left else Status.REVIEW if self.doubts else Status.MOVED

    @property
    def notes(self) -> list[str]:
        return [note for status in reversed(Status) for note in self.reasons_for(status)]

    def reasons_for(self, status: Status) -> list[str]:
        if self.why_left:
            return [self.why_left] if status is Status.LEFT else []
        return list(dict.fromkeys({Status.MOVED: self.remarks, Status.REVIEW: self.doubts}.get(status, [])))

    def to_json(self) -> dict[str, object]:
        return {"status": str(self.status), "notes": self.notes}
