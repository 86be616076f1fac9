"""One look at an input: which of its days to read again, and the digests that result."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple

from martflow.sql.fields import find_field
from martflow.sql.forms import DIGITS, Form
from martflow.state.digests import NEVER, NO_DAY, Day, Days, Found, Sighting, Watch, is_repeated
from martflow.state.receipts import version_after
from martflow.warehouse.partitions import Partitions
from martflow.warehouse.scans import EVERY_DAY, Ranges, Scan, ranges_of
from martflow.warehouse.stored_json import Natural

_KEPT_DAYS = 14
"""How long a watch outlives the SQL that wanted it, for the sake of the receipts that name it."""
_StoredDay = tuple[Natural, Natural, Natural | None, Natural, Natural]
_StoredSeries = tuple[str, str, tuple[str, ...], int, int, int, list[_StoredDay]]
StoredLook = tuple[str | None, int, int, int, list[tuple[int, str]], list[_StoredSeries]]


class Series(NamedTuple):
    watch: Watch
    days: Days
    wanted_on: int


@dataclass(frozen=True)
class Look:
    version: str | None = None
    """The input's."""
    since: int = 0
    """When that version was first seen."""
    at: int = 0
    hashed_from: int = NEVER
    marks: Mapping[int, str] = field(default_factory=dict)
    series: Mapping[str, Series] = field(default_factory=dict)
    """By the key of each watch."""

    def of_the_same_days(self, key: str) -> Series | None:
        days = key.rpartition("|")[0]
        alike = (each for other, each in self.series.items() if other.rpartition("|")[0] == days)
        return max(alike, key=lambda each: each.wanted_on, default=None)

    def to_json(self) -> list[object]:
        series = [
            [*watch, wanted_on, days.oldest, days.began, [[day, *each] for day, each in days.by_day.items()]]
            for watch, days, wanted_on in self.series.values()
        ]
        return [self.version, self.since, self.at, self.hashed_from, list(self.marks.items()), series]

    @classmethod
    def from_json(cls, stored: StoredLook | None) -> "Look":
        if stored is None:
            return cls()
        version, since, at, hashed_from, marks, rows = stored
        series = {}
        for column, form, hashed, wanted_on, oldest, began, days in rows:
            watch, by_day = Watch(column, form, hashed), {each[0]: Day(*each[1:]) for each in days}
            series[watch.key] = Series(watch, Days(by_day, oldest, began), wanted_on)
        return cls(version, since, at, hashed_from, dict(marks), series)


@dataclass(frozen=True)
class Focus:
    """Which days are hashed. The others are compared by their counts alone."""

    today: int
    recent_from: int
    hashes: bool = True
    named: range = range(0)
    """A person's command names these days."""
    reloaded: Collection[str] = ()
    """The inputs whose named days a person says have changed."""


@dataclass(frozen=True)
class Looking:
    scan: Scan
    before: Look
    version: str | None
    partitions: Partitions | None
    focus: Focus
    is_reloaded: bool

    def look(self, wanted: Collection[Watch]) -> Look:
        before, focus, at = self.before, self.focus, version_after(self.before.at)
        watches = {each.watch: each.wanted_on for each in before.series.values() if self._is_kept(each)}
        watches |= dict.fromkeys(wanted, focus.today)
        suspects = {watch: self._suspects(watch) for watch in watches}
        counts = {watch: self._counts_in_metadata(watch) for watch in watches}
        scanned = self.scan.run(
            {watch: self._counted(watch, days) for watch, days in suspects.items() if counts[watch] is None},
            {watch: self._hashed(watch, days) for watch, days in suspects.items()},
        )
        series = {}
        for watch, wanted_on in watches.items():
            earlier = self._earlier(watch)
            known = earlier.by_day if earlier else {}
            days = suspects[watch]
            found: dict[int, tuple[int, int | None]] = {day: (0, 0) for day in known if days is None or day in days}
            found |= {day: (rows, None) for day, rows in (counts[watch] or {}).items() if days is None or day in days}
            found |= scanned[watch]
            reloaded = focus.named if self.is_reloaded and watch.column else ()
            sighting = Sighting(found, at, focus.recent_from, self._repeated(watch, known, found), reloaded)
            digests = replace(sighting.applied_to(earlier), hashed_at=None if focus.hashes else before.at)
            series[watch.key] = Series(watch, digests, wanted_on)
        return Look(
            self.version, before.since if self._is_unchanged else at, at, focus.recent_from, self._marks, series
        )

    @property
    def _is_unchanged(self) -> bool:
        return self.version is not None and self.version == self.before.version

    @property
    def _marks(self) -> Mapping[int, str]:
        if self.partitions and self.partitions.is_settled:
            return {day.toordinal(): mark.text for day, mark in self.partitions.days.items()}
        return self.before.marks if self._is_unchanged else {}

    def _is_kept(self, series: Series) -> bool:
        watch = series.watch
        if not all(find_field(self.scan.fields, name) for name in filter(None, (watch.column, *watch.hashed))):
            return False
        return self.focus.today <= series.wanted_on + _KEPT_DAYS

    def _earlier(self, watch: Watch) -> Days | None:
        """A new watch goes on from the counts of another of the same days."""
        if series := self.before.series.get(watch.key):
            return series.days
        if not watch.column or (other := self.before.of_the_same_days(watch.key)) is None:
            return None
        counted = {day: each._replace(hash=None) if each.rows else each for day, each in other.days.by_day.items()}
        return Days(counted, other.days.oldest, other.days.began)

    def _suspects(self, watch: Watch) -> set[int] | None:
        """The days that may have changed, or None for any."""
        named = set(self.focus.named) if watch.column else set()
        if watch.key not in self.before.series:
            return None
        if self._is_unchanged:
            return named
        now, earlier = self._marks, self.before.marks
        if not (now and earlier and self._is_by_partition(watch)):
            return None
        changed = {day for day in {*now, *earlier} if now.get(day) != earlier.get(day)}
        # A day in another time zone lies in two partitions.
        return named | {
            day + shift for day in changed for shift in ((-1, 0, 1) if Form.parse(watch.form).zone else (0,))
        }

    def _is_by_partition(self, watch: Watch) -> bool:
        column = self.partitions.column.lower() if self.partitions else None
        if column == "_table_suffix":
            return (watch.column, Form.parse(watch.form)) == (column, Form("text", DIGITS))
        return watch.column == column or (watch.column, column) == ("_partitiondate", "_partitiontime")

    def _counts_in_metadata(self, watch: Watch) -> dict[int, int] | None:
        if not (self.partitions and self.partitions.is_settled and self._is_by_partition(watch)):
            return None
        rows = {day.toordinal(): mark.rows for day, mark in self.partitions.days.items() if mark.rows is not None}
        return rows if len(rows) == len(self.partitions.days) and not Form.parse(watch.form).zone else None

    def _counted(self, watch: Watch, suspects: set[int] | None) -> Ranges:
        if not watch.column:
            return EVERY_DAY if suspects is None and not self.focus.hashes else []
        return EVERY_DAY if suspects is None else ranges_of(suspects)

    def _hashed(self, watch: Watch, suspects: set[int] | None) -> Ranges:
        focus = self.focus
        if not focus.hashes or not watch.column:
            return EVERY_DAY if suspects is None and focus.hashes else []
        if suspects is None:
            return [(focus.recent_from, NEVER), *ranges_of(focus.named)]
        return ranges_of([day for day in suspects if day >= focus.recent_from or day in focus.named])

    def _repeated(self, watch: Watch, known: Mapping[int, Day], found: Found) -> set[int]:
        """Where the hashes say too little, as of one row or of no column but the day, whole rows must tell."""
        days = {day for day, each in found.items() if day != NO_DAY and is_repeated(known.get(day, Day()), *each)}
        says_little = set(watch.hashed) <= {watch.column}
        unsure = {
            day for day in days if says_little or known[day].rows == 1 or None in (known[day].hash, found[day][1])
        }
        distinct = self.scan.distinct_rows(watch, unsure) if unsure and self.focus.hashes else {}
        return (days - unsure) | {day for day, rows in distinct.items() if day in unsure and rows <= known[day].rows}


def focus_of(today: date, catch_up_days: int, hashes: bool = True) -> Focus:
    return Focus(today.toordinal(), max(1, today.toordinal() - catch_up_days), hashes)
