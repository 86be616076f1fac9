"""What each publish leaves behind, by which a later run can tell whether its rows are still right.

A version is a time in microseconds, raised past every version that its writer had seen. So no two clocks need agree.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic_core import from_json

from martflow.modes.grain import DAYS
from martflow.problems import WarehouseError
from martflow.project.calendar import date_range
from martflow.project.marts import Mart

UNTIMED = 10**15
"""The version of what was stored without a receipt. Format 1 counted from 1, and every time lies above this."""
CLONE = "clone"
"""The lineage of a table that a sandbox has yet to write to."""


def version_at(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)


def version_after(*seen: int) -> int:
    return max(time.time_ns() // 1000, max(seen, default=0) + 1)


class Receipt(NamedTuple):
    """Of one mart on one date. The defaults are for rows that have none, which are taken as current."""

    read_at: int = UNTIMED
    loaded_at: int = 0
    """When its run read the project's files."""
    definition: str = ""
    """A digest of its SQL, and that of the views that it read."""
    basis: str = ""
    """The same, together with the tables without a history that it is built from."""
    inputs: Mapping[str, int] = {}
    """The version of each mart that it read."""
    sources: Mapping[str, str | None] = {}
    off_date: Sequence[str] = ()
    """Tables that it read while they held another date."""
    ahead: Sequence[str] = ()
    """Marts that it read after later dates had changed their rows."""
    rows: int | None = None
    lineage: str = ""
    """Only a sandbox sets it. See `Definitions.lineage`."""
    seal: str = ""
    """Only `skip_unchanged` sets these three. See `Unchanged.seal`."""
    written: str = ""
    """The warehouse's version of the table, as this run left it."""
    passed: str = ""
    """A digest of the suite that these rows have met in full."""

    def as_text(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value}, separators=(",", ":"))


NO_RECEIPT = Receipt()


def parse_receipts(texts: Sequence[str | None]) -> list[Receipt]:
    """In one call, which is several times quicker than one for each."""
    return [Receipt(**each) for each in from_json(f"[{','.join(text or '{}' for text in texts)}]")]


class OvertakenError(WarehouseError):
    """Another run changed the mart, or what it reads, meanwhile. The build can start over."""

    def __init__(self, message: str = "another run kept changing this mart, or what it reads.") -> None:
        super().__init__(message)


class Flag(StrEnum):
    WRITING = "w"
    """The write began, and may not have ended. Nothing is known of the rows."""
    OFF_DATE = "o"
    """It was built from a table that held another date."""
    AHEAD = "h"
    """It was built from a mart whose later dates had changed its rows."""
    AGAIN = "a"
    """It replaced an earlier publish of the same date."""
    REORDERED = "r"
    """Its columns are stored in another order than a new table would have."""


@dataclass(frozen=True)
class Stamp:
    """Kept on a mart's table, so that it outlasts a lost record and a forgotten .yml.

    For a mart without a history, it names the one receipt in the record that speaks for the rows.
    """

    mode: str
    run_date: date
    version: int = UNTIMED
    definition: str = ""
    basis: str = ""
    loaded_at: int = 0
    flags: frozenset[Flag] = frozenset()
    follows: int | None = field(default=None, compare=False)
    """For a write: raise OvertakenError unless the table still has this version. 0 stands for none."""
    lineage: str = field(default="", compare=False)
    """As in a receipt. It also tells a sandbox's table from any other."""

    def require_to_follow(self, held: "Stamp | None") -> None:
        if self.follows not in (None, held.version if held else 0):
            raise OvertakenError

    @property
    def receipt_label(self) -> str:
        return f"{self.version}-{self.definition}-{self.basis}-{self.loaded_at}-{''.join(sorted(self.flags))}"

    @classmethod
    def parse(cls, mode: str, run_date: str, receipt_label: str | None, lineage: str | None = None) -> "Stamp":
        """Raises ValueError."""
        version, definition, basis, loaded_at, flags = (receipt_label or f"{UNTIMED}---0-").split("-")
        details = (int(version), definition, basis, int(loaded_at), frozenset(map(Flag, flags)))
        return cls(mode, date.fromisoformat(run_date), *details, lineage=lineage or "")


class Beginning(NamedTuple):
    """How a mart's history began, as its first write with a receipt found it."""

    since: date | None = None
    """The first date that was due."""
    is_own: bool = False
    """It began with no rows, so all that it holds came from its own dates."""
    definition: str = ""
    """Taken for that of its dates without a receipt."""

    def as_text(self) -> str:
        return json.dumps(self._asdict(), default=str)

    @classmethod
    def parse(cls, text: str | None) -> "Beginning":
        given: dict[str, Any] = json.loads(text or "{}")
        given["since"] = given.get("since") and date.fromisoformat(given["since"])
        return cls(**given)


@dataclass(frozen=True)
class Holding:
    """The dates that a mart holds, each with the version that wrote it. A mart without a history holds one."""

    versions: Mapping[date, int]
    """In the order of the dates."""
    receipts: Mapping[date, Receipt] = field(default_factory=dict)
    stamp: Stamp | None = None
    beginning: Beginning = field(default_factory=Beginning)

    @property
    def first(self) -> date:
        return next(iter(self.versions))

    @property
    def latest(self) -> date:
        return max(self.versions)


class Occasion(StrEnum):
    BACKFILL = "backfill"
    """A person said that the node's rows for these dates have changed."""
    PUBLISHED_AGAIN = "published again"
    ARRIVED = "arrived"
    """A source that was late or rejected for the date has passed."""
    ACCEPTED = "accepted"
    """A person takes these dates of a mart as right."""


class Change(NamedTuple):
    """What receipts alone do not tell."""

    node: str
    occasion: Occasion
    first: date
    last: date
    version: int


def missing_dates(mart: Mart, held: Mapping[date, int], through: date, since: date | None = None) -> list[date]:
    """Due dates since its first, which have not expired, and whose rows no later date's window has brought in."""
    start = min([*held, since or through + timedelta(days=1)])
    start = max(start, oldest_kept(mart, through))
    covered = covered_dates(mart, held)
    return [
        day
        for day in date_range(start, through)
        if day not in held and day not in covered and mart.settings.is_due(day)
    ]


def covered_dates(mart: Mart, held: Mapping[date, int]) -> dict[date, date]:
    """The dates that it lacks, each with the next date whose window has brought in its rows."""
    if not mart.mode.overlap and mart.mode.grain is DAYS:
        return {}
    first, covered_by = min(held, default=date.min), mart.mode.covered_by
    return {
        day: by
        for by in sorted(held, reverse=True)
        for day in covered_by(by)
        if day not in held and (day > first or mart.mode.grain is not DAYS)
    }


def oldest_kept(mart: Mart, today: date) -> date:
    days = mart.settings.partition_expiration_days
    return date.fromordinal(max(1, today.toordinal() - days + 1)) if days else date.min
