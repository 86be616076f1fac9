"""What each publish leaves behind, by which a later run can tell whether its rows are still right.

A version is a time in microseconds, raised past every version that its writer had seen. So no two clocks need agree.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum
from typing import NamedTuple

from martflow.problems import WarehouseError

UNTIMED = 10**15
"""The version of what was stored without a receipt. Format 1 counted from 1, and every time lies above this."""
SPOILT = "spoilt"
"""The definition of rows that no SQL would give: they have lost a column, or `undo` has put them back into a table."""
CLONE = "clone"
"""The lineage of a table that a sandbox has yet to write to."""


def version_at(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)


def version_after(*seen: int) -> int:
    return max(time.time_ns() // 1000, max(seen, default=0) + 1)


Entry = tuple[str, str, int, int, int, int, int, int]
"""One read: its input, its watch's key, its first and last day, its oldest day with rows, and their digest."""


class Mark(StrEnum):
    """What a receipt's digests alone would not tell."""

    STALE = "stale"
    """An earlier release had found it so, or a write of its rows has not ended."""
    REWRITTEN = "rewritten"
    REDEFINED = "redefined"
    """These two are of a date that was merged again, and may have left keys that its query no longer gives."""
    ACCEPTED = "accepted"
    """A person has taken its rows as right. They did not come from what its digests stand for."""


class Receipt(NamedTuple):
    """Of one partition of an incremental mart. It is stored as a JSON array, which is quick to read."""

    day: int
    """Its run date."""
    read_at: int = UNTIMED
    changed_at: int = 0
    """The version of the write that last changed its rows. For its readers, this stands for them."""
    definition: str = ""
    rows: int | None = None
    reads: Sequence[Entry] | None = None
    """None if it has no digests, as with the rows of an earlier release or of another tool."""
    lookups: Sequence[Entry] | None = None
    loaded_at: int = 0
    """When its run read the project's files."""
    mark: str = ""
    lineage: str = ""
    """Only a sandbox sets it. See `Definitions.lineage`."""

    @property
    def run_date(self) -> date:
        return date.fromordinal(self.day)

    def as_text(self) -> str:
        return json.dumps(self, separators=(",", ":"))


class OvertakenError(WarehouseError):
    """Another run changed the mart, or what it reads, meanwhile. The build can start over."""

    def __init__(self, message: str = "another run kept changing this mart, or what it reads.") -> None:
        super().__init__(message)


class Flag(StrEnum):
    WRITING = "w"
    """The write began, and may not have ended. Nothing is known of the rows."""
    REORDERED = "r"
    """Its columns are stored in another order than a new table would have."""


class Claim(NamedTuple):
    """A write of some partitions has begun, and their receipts will follow it in a statement of their own.

    While it stands, it voids every other receipt of those partitions. So a kill between the two misleads nobody.
    """

    token: str
    """It names the label, and the job."""
    version: int
    """The `read_at` of the receipts that it will write."""
    first: date
    last: date

    def overlaps(self, first: date, last: date) -> bool:
        return self.first <= last and first <= self.last

    def voided(self, receipts: Mapping[date, Receipt]) -> dict[date, Receipt]:
        return {
            day: each._replace(mark=Mark.STALE, rows=None, changed_at=max(each.changed_at, self.version))
            for day, each in receipts.items()
            if self.first <= day <= self.last and each.read_at != self.version
        }


@dataclass(frozen=True)
class Stamp:
    """Kept on a mart's table, so that it outlasts a lost record and a forgotten .yml.

    For a `table` or a view, it is the receipt.
    """

    mode: str
    run_date: date
    version: int = UNTIMED
    definition: str = ""
    reads: str = ""
    """A digest of the marts that it read, followed by one of its sources."""
    loaded_at: int = 0
    flags: frozenset[str] = frozenset()
    follows: int | None = field(default=None, compare=False)
    """For a write: raise OvertakenError unless the table still has this version. 0 stands for none."""
    lineage: str = field(default="", compare=False)
    """As in a receipt. It also tells a sandbox's table from any other."""
    claims: tuple[Claim, ...] = field(default=(), compare=False)

    def require_to_follow(self, held: "Stamp | None") -> None:
        if self.follows not in (None, held.version if held else 0):
            raise OvertakenError

    @property
    def receipt_label(self) -> str:
        return f"{self.version}-{self.definition}-{self.reads}-{self.loaded_at}-{''.join(sorted(self.flags))}"

    @classmethod
    def parse(cls, mode: str, run_date: str, receipt_label: str | None, lineage: str | None = None) -> "Stamp":
        """Raises ValueError."""
        version, definition, reads, loaded_at, flags = (receipt_label or f"{UNTIMED}---0-").split("-")
        details = (int(version), definition, reads, int(loaded_at), frozenset(flags))
        return cls(mode, date.fromisoformat(run_date), *details, lineage=lineage or "")


class Beginning(NamedTuple):
    """How an incremental mart's rows began."""

    since: date | None = None
    """The first date that was due."""
    is_own: bool = False
    """It began with no rows, so all that it holds came from its own dates."""
    unit: str = ""
    """What each receipt is of: a day, a month, or a date taken in."""
    at: int = 0
    """The version of the write with which it began."""
    renamed_from: str = ""
    """The mart whose rows it has taken over."""
    swapped: tuple[str, ...] = ()
    """The entries of `renamed_columns` that have swapped names."""
    unfinished: str = ""
    """Set while BigQuery changes the table outside a transaction, so that a run can go on after a kill."""

    def as_text(self) -> str:
        return json.dumps(self._asdict(), default=str)


@dataclass(frozen=True)
class History:
    """What an incremental mart holds."""

    receipts: Mapping[date, Receipt] = field(default_factory=dict)
    """By partition, in order."""
    beginning: Beginning = field(default_factory=Beginning)
    gone: frozenset[date] = frozenset()
    """The partitions that had rows, and are no longer in the table."""
