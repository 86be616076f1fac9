"""Digests stand for rows: their count, and the sum of their hashes over the columns that are read.

Days are numbered here as `date.toordinal` numbers them, since years of them are compared for each of many marts.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from martflow.state.definitions import digest

HASHES = 2**40
NO_DAY = 0
"""Before every day. All the rows of a lookup count as its rows."""
NEVER = date.max.toordinal() + 1
_UNHASHED = -1
# An earlier day, such as 0001-01-01, stands for "unknown", and never leaves a table.
_EARLIEST_REAL_DAY = date(1971, 1, 1).toordinal()


class Watch(NamedTuple):
    """A way to digest an input."""

    column: str = ""
    """The one that holds each row's day. A lookup has none."""
    form: str = ""
    hashed: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """What a receipt calls it. Watches of the same days differ only after the last bar."""
        return f"{self.column}|{self.form}|{digest(self.hashed)[:6]}"


Digest = tuple[int, int, int]
"""The count of some rows, the sum of their hashes, and how many of them were only counted."""


class Day(NamedTuple):
    rows: int = 0
    hash: int | None = 0
    """None if its rows were only counted."""
    changed_at: int = 0
    """The version of the last look that found it changed."""
    rewritten_at: int = 0


class Change(IntEnum):
    NONE = 0
    GROWN = 1
    REWRITTEN = 2


Found = Mapping[int, tuple[int, int | None]]
"""The count and the hash of each day that a look has read."""


class ByDay(Mapping[int, Day]):
    """In columns, which take a fifth of the memory of a dict. Each lists the days in order."""

    def __init__(
        self,
        days: Iterable[int],
        rows: Iterable[int],
        hashes: Iterable[int],
        changed_at: Iterable[int],
        rewritten_at: Iterable[int],
    ) -> None:
        """Where the rows were only counted, the hash is _UNHASHED."""
        self.days, self.rows, self.hashes = array("q", days), array("q", rows), array("q", hashes)
        self.changed_at, self.rewritten_at = array("q", changed_at), array("q", rewritten_at)

    @classmethod
    def of(cls, by_day: Mapping[int, Day]) -> "ByDay":
        if isinstance(by_day, cls):
            return by_day
        days = sorted(by_day)
        rows, hashes, changed_at, rewritten_at = zip(*map(by_day.__getitem__, days), strict=True) if days else [()] * 4
        return cls(days, rows, (_UNHASHED if each is None else each for each in hashes), changed_at, rewritten_at)

    def __getitem__(self, day: int) -> Day:
        at = bisect_left(self.days, day)
        if at == len(self.days) or self.days[at] != day:
            raise KeyError(day)
        hashed = None if self.hashes[at] == _UNHASHED else self.hashes[at]
        return Day(self.rows[at], hashed, self.changed_at[at], self.rewritten_at[at])

    def __iter__(self) -> Iterator[int]:
        return iter(self.days)

    def __len__(self) -> int:
        return len(self.days)


@dataclass(frozen=True)
class Days:
    """The digest of each day of one input."""

    by_day: Mapping[int, Day] = field(default_factory=dict)
    oldest: int = NO_DAY
    """Earlier days have left the input. Their digests stay, in case they come back."""
    began: int = NEVER
    """The oldest day that it has ever been seen to have."""
    is_written: bool = False
    """They are the partitions of a mart, and each hash is the identity of a write."""
    hashed_at: int | None = None
    """Where a look has only counted: the version of the earlier look whose hashes it has kept."""

    def digest(self, first: int, last: int) -> Digest:
        days, rows, hashes, unhashed = self._sums
        start = bisect_left(days, first if first > self.oldest else self.oldest)  # As `_slice`, for millions of calls.
        end = bisect_right(days, last, start)
        return rows[end] - rows[start], (hashes[end] - hashes[start]) % HASHES, unhashed[end] - unhashed[start]

    def rows(self, first: int, last: int) -> int:
        return self.digest(first, last)[0]

    def first_with_rows(self, first: int, last: int) -> int:
        start, end = self._slice(first, last)
        days, rows = self._columns.days, self._columns.rows
        return next((days[at] for at in range(start, end) if rows[at] and days[at] >= _EARLIEST_REAL_DAY), NO_DAY)

    def compared_to(self, earlier: Digest, first: int, last: int, read_at: int) -> Change:
        """How these days differ from an earlier digest of them."""
        now = self.digest(first, last)
        if now == earlier:
            return Change.NONE
        if self.is_written:
            return Change.GROWN
        (rows, _, unhashed), (rows_now, _, unhashed_now) = earlier, now
        seen = self.changed_since(first, last, read_at)
        is_older = self.hashed_at is not None and self.hashed_at < read_at
        if rows_now == rows and (unhashed_now != unhashed or is_older):
            # The two hashes are of different days, or a killed run has taken the newer look with it. No day has grown.
            return seen if seen is Change.REWRITTEN else Change.NONE
        return Change.REWRITTEN if rows_now <= rows or seen is Change.REWRITTEN else Change.GROWN

    def changed_since(self, first: int, last: int, version: int) -> Change:
        """By the times of the looks alone, for a reader whose digest is missing or no longer comparable."""
        start, end = self._slice(first, last)
        changed, rewritten = self._columns.changed_at, self._columns.rewritten_at
        if max(changed[start:end], default=0) <= version:
            return Change.NONE
        return Change.REWRITTEN if max(rewritten[start:end]) > version else Change.GROWN

    def has_lost(self, first: int, last: int) -> bool:
        """Whether one of these days was once in the input, and has left it."""
        return self.began <= last and max(first, self.began) < self.oldest

    def _slice(self, first: int, last: int) -> tuple[int, int]:
        days = self._columns.days
        start = bisect_left(days, first if first > self.oldest else self.oldest)
        return start, bisect_right(days, last, start)

    @cached_property
    def _columns(self) -> ByDay:
        return ByDay.of(self.by_day)

    @cached_property
    def _sums(self) -> tuple[Sequence[int], ...]:
        """The days, and the running total of each part of a digest."""
        days, rows, hashes = self._columns.days, self._columns.rows, self._columns.hashes
        unhashed = [count if hashed == _UNHASHED else 0 for count, hashed in zip(rows, hashes, strict=True)]
        return days, _running(rows), _running([0 if each == _UNHASHED else each for each in hashes]), _running(unhashed)


def _running(values: Iterable[int]) -> Sequence[int]:
    return array("q", accumulate(values, initial=0))


_EMPTY = Day()


def is_repeated(before: Day, rows: int, hashed: int | None) -> bool:
    """Whether a day may hold only its earlier rows, several times over."""
    if not before.rows or rows <= before.rows or rows % before.rows:
        return False
    return before.hash is None or hashed is None or before.hash * (rows // before.rows) % HASHES == hashed


@dataclass(frozen=True)
class Sighting:
    """What one look has found of one watch."""

    found: Found
    """A day that is left out is as it was."""
    at: int
    recent_from: int
    repeated: Collection[int] = ()
    """The days that hold only their earlier rows, several times over."""
    reloaded: Collection[int] = ()
    """The days that a person says have changed. Where no earlier hash can tell, their word is taken."""

    def applied_to(self, before: Days | None) -> Days:
        """The first look finds nothing changed."""
        earlier = before.by_day if before else {}
        oldest = self._oldest(before or Days())
        now = {day: each for day, each in self.found.items() if not _EARLIEST_REAL_DAY <= day < oldest}
        changes = {day: self._change(day, earlier.get(day, _EMPTY)) for day in now} if before else {}
        # A row that moves leaves one day rewritten, and would make another look merely grown.
        worst = max(changes.values(), default=Change.NONE)
        by_day = dict(earlier)
        for day, (rows, hashed) in now.items():
            was = earlier.get(day, _EMPTY if before else Day(hash=None))
            change = worst if changes.get(day) else Change.NONE
            if day in self.reloaded and was.hash is None:
                change = Change.REWRITTEN
            by_day[day] = self._updated(was, rows, hashed, change)
        began = min(oldest, before.began if before else NEVER)
        return Days(by_day, NO_DAY if NO_DAY in by_day else oldest, began)

    def _oldest(self, before: Days) -> int:
        """An old day that has begun to shrink is leaving, as it does where rows are kept for so many hours."""
        rows = {day: each.rows for day, each in before.by_day.items() if day >= before.oldest}
        rows |= {day: each[0] for day, each in self.found.items()}
        oldest = min((day for day, count in rows.items() if count and day >= _EARLIEST_REAL_DAY), default=NEVER)
        is_leaving = oldest < self.recent_from and rows[oldest] < before.by_day.get(oldest, _EMPTY).rows
        return oldest + 1 if is_leaving and oldest not in self.reloaded else oldest

    def _change(self, day: int, was: Day) -> Change:
        rows, hashed = self.found[day]
        if rows == was.rows:
            return Change.NONE if None in (hashed, was.hash) or hashed == was.hash else Change.REWRITTEN
        return Change.GROWN if rows > was.rows and day not in self.repeated else Change.REWRITTEN

    def _updated(self, was: Day, rows: int, hashed: int | None, change: Change) -> Day:
        if hashed is None and rows == was.rows:
            hashed = was.hash
        changed_at = self.at if change else was.changed_at
        return Day(rows, hashed if rows else 0, changed_at, self.at if change is Change.REWRITTEN else was.rewritten_at)
