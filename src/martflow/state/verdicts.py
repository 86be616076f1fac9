"""The states that a partition can be in, and the reasons for leaving one as it is."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from martflow.state.digests import Days


class State(StrEnum):
    MISSING = "missing"
    STALE = "stale"
    """A day that it read has grown, or is missing or stale."""
    REWRITTEN = "rewritten"
    """A day that it read was rewritten. martflow cannot know which rows are right."""
    BEHIND = "behind"
    """It is a table, and only a source has changed."""
    CURRENT = "current"


class Verdict(NamedTuple):
    run_date: date
    """The date that the partition belongs to."""
    state: State = State.CURRENT
    cause: str | None = None
    """The input that has changed. The mart itself, where an earlier date of it has, or a write was interrupted."""
    waits_for: str | None = None
    """An input that is itself missing or stale on a day that was read."""
    is_redefined: bool = False
    rests_on_older_sql: str | None = None
    """An input whose rows came from older SQL."""
    keeps_old_keys: bool = False
    """It was merged again, which could remove no key. Building it once more would change nothing."""

    @property
    def is_due(self) -> bool:
        """Whether it makes `status` fail."""
        return self.state in (State.MISSING, State.STALE)

    @property
    def is_listed(self) -> bool:
        """Whether something is wrong with the partition itself, and not only with what it waits for."""
        return self.is_redefined or (self.state is not State.CURRENT and not self.is_inherited)

    @property
    def needs_a_build(self) -> bool:
        return self.is_listed and not self.keeps_old_keys

    @property
    def is_inherited(self) -> bool:
        """Building it would change nothing, until what it waits for has been built."""
        return self.state is State.STALE and self.cause is None


class Asker(IntEnum):
    """Who wants a partition built. Each may replace more than the one before."""

    MARTFLOW = auto()
    PERSON = auto()
    """By naming its date."""
    TONIGHT = auto()
    """The run of the present date, whose lookups are meant to be today's."""


class Hold(Enum):
    """Why building a past partition could lose rows for good, or give it those of another day."""

    REWRITTEN = auto()
    LOOKUP = auto()
    UNWATCHED = auto()
    SNAPSHOT = auto()
    FINAL = auto()
    EXPIRED = auto()
    CLOCK = auto()
    OWN_ROWS = auto()
    TOO_OLD = auto()
    ONLY_GOES_ON = auto()


class Held(NamedTuple):
    hold: Hold
    input: str | None = None


@dataclass
class MartState:
    """All that is kept of a mart once it has been judged."""

    verdicts: Mapping[date, Verdict] = field(default_factory=dict)
    """By partition. Those that are current, and rest on no older SQL, are left out."""
    latest: date | None = None
    """The last run date that it holds. None if it has not been built."""
    changed_at: int = 0
    identity: object = None
    """It differs whenever the mart's rows may."""
    days: Days | None = None
    """Of a mart whose receipts stand for its days."""
    unsettled: Sequence[int] = ()
    """The days that are missing or stale, in order. A table passes on those of its inputs."""
    on_older_sql: Sequence[int] = ()
    about_to_change: Sequence[int] = ()
    """In a forecast: the days that the run will write."""
    holds: Mapping[date, tuple[Held, bool]] = field(default_factory=dict)
    """For each listed partition that martflow leaves alone: why, and whether a person's backfill would build it."""
    waiting: Collection[date] = ()
    """The listed partitions that cannot be built before a missing or stale day that they read."""
    unwatched: Sequence[str] = ()
    """The inputs whose rows @run_date picks in a way that cannot be followed."""

    @property
    def is_behind(self) -> bool:
        return any(each.state is State.BEHIND for each in self.verdicts.values())


def any_within(days: Sequence[int], first: int, last: int) -> bool:
    """`days` are in order."""
    place = bisect_left(days, first)
    return place < len(days) and days[place] <= last
