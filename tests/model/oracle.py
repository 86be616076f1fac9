"""The rows that a partition should have, in plain Python over the rows of its inputs. It imports nothing of martflow."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from tests.model.marts import ALL_EARLIER, DECLARED, RATES


class Read(NamedTuple):
    input: str
    first: date
    last: date
    how: str
    """A "dated" read is watched. A "lookup" shows the input as it stood, and so do the "later" days of an open bound."""


class Reading(NamedTuple):
    rows: list
    reads: dict
    """The rows of each read."""


@dataclass
class Oracle:
    marts: dict
    tables: dict
    """The rows of the sources, and of the marts that are read as they stand."""

    def reading(self, mart, run_date, partition=None, is_past=False, own_rows=()):
        """A merge has no partition. A table that reads itself adds to `own_rows`."""
        query = _Query(self, mart, run_date, is_past)
        first, last = date.min, date.max
        if mart.is_partitioned and not mart.shape.is_labelled:
            first, last = partition, end_of_month(partition) if mart.shape.is_by_month else partition
        return Reading(sorted(query.rows_of(mart, first, last, own_rows)), query.reads)

    def is_dated_table(self, name):
        mart = self.marts.get(name)
        if mart is None or mart.shape.mode != "table" or mart.is_incremental:
            return False
        return bool(mart.shape.backs) or any(map(self.is_dated_table, self.behind_views(mart)))

    def behind_views(self, mart):
        for parent in mart.parents:
            is_view = parent in self.marts and self.marts[parent].kind == "view"
            yield from self.behind_views(self.marts[parent]) if is_view else [parent]

    def is_seen_through(self, name, reader):
        """A table that uses @run_date is taken as of its reader's date."""
        mart = self.marts.get(name)
        if mart is None or mart.kind == "view":
            return mart is not None
        has_past_dates = reader.is_incremental or reader.shape.is_weekly
        return has_past_dates and self.is_dated_table(name) and not mart.shape.is_weekly

    def parts(self, mart, reader=None):
        """The mart, and the views and tables whose SQL counts as its own."""
        through = [self.marts[each] for each in mart.parents if self.is_seen_through(each, reader or mart)]
        return [mart, *(part for each in through for part in self.parts(each, reader or mart))]

    def inputs(self, mart):
        """The tables that it reads, through those parts."""
        parts = self.parts(mart)
        names = {name for each in parts for name in (*each.parents, *([RATES] if each.looks_up else []))}
        return names - {each.name for each in parts} | {mart.name}


class _Query:
    def __init__(self, oracle, reader, run_date, is_past):
        self.oracle, self.reader, self.run_date, self.is_past, self.reads = oracle, reader, run_date, is_past, {}

    def rows_of(self, mart, first, last, own_rows=()):
        """Those of its rows whose day is within the bounds."""
        if mart.shape.is_labelled:  # Its query reads its inputs, whether or not the reader wants that date.
            rows = self._computed(mart, date.min, date.max, own_rows)
            return rows if first <= self.run_date <= last else []
        return self._computed(mart, first, last, own_rows)

    def _computed(self, mart, first, last, own_rows):
        start, end = self._filter(mart)
        rows = [row for parent in mart.parents for row in self._input(parent, max(first, start), min(last, end))]
        plus = mart.plus + (_total(self._read(RATES, date.min, date.max, "lookup")) if mart.looks_up else 0)
        if mart.shape.reads_itself:
            yesterday = self.run_date - timedelta(1)
            earlier = self._read(mart.name, yesterday, yesterday, "dated") if mart.is_partitioned else own_rows
            return [(self.run_date, 0, _total(rows) + _total(earlier) + plus)]
        rows = [(self._day(mart, day), key, n) for day, key, n in rows]
        if mart.sums:
            sums = Counter()
            for day, key, n in rows:
                sums[day, key] += n
            rows = [(*group, n) for group, n in sums.items()]
        return [(day, key, n + plus) for day, key, n in rows]

    def _day(self, mart, day):
        if mart.shape.is_labelled:
            return self.run_date
        return day if mart.kind == "days_of_month" else mart.partition_of(day)

    def _filter(self, mart):
        if mart.shape.is_by_month:
            (month,) = mart.window(self.run_date)
            return month, min(self.run_date, end_of_month(month))
        if not mart.shape.backs:
            return date.min, date.max
        first = date.min if mart.back == ALL_EARLIER else self.run_date - timedelta(mart.back)
        return first, date.max if mart.is_open else self.run_date

    def _input(self, name, first, last):
        mart = self.oracle.marts.get(name)
        if first > last:
            return []
        if self.oracle.is_seen_through(name, self.reader):
            return self.rows_of(mart, first, last)
        if last < date.max:
            return self._by_date(name, first, last)
        if not (name == DECLARED or (mart and mart.is_partitioned)):
            return self._read(name, first, last, "lookup")
        later = [] if self.is_past else self._read(name, self.run_date + timedelta(1), last, "later")
        return self._by_date(name, first, self.run_date) + later

    def _by_date(self, name, first, last):
        """A month that was still running is a lookup, for a reader of days."""
        mart = self.oracle.marts.get(name)
        if not (mart and mart.shape.is_by_month) or self.reader.shape.is_by_month:
            return self._read(name, first, last, "dated")
        running = (self.run_date + timedelta(1)).replace(day=1)
        ended = self._read(name, first, min(last, running - timedelta(1)), "dated")
        return ended + self._read(name, max(first, running), last, "lookup")

    def _read(self, name, first, last, how):
        rows = [row for row in self.oracle.tables.get(name, ()) if first <= row[0] <= last]
        if first <= last:
            self.reads[Read(name, first, last, how)] = rows
        return rows


def merged(mart, rows_by_date):
    """Each key has the row of the last date that gave it."""
    by_key = {}
    for rows in rows_by_date:
        by_key |= {row[1] if mart.kind == "latest" else row[:2]: row for row in rows}
    return sorted(by_key.values())


def by_day(rows):
    days = {}
    for row in sorted(rows):
        days.setdefault(row[0], []).append(row)
    return days


def changed_days(before, after):
    """The rows of each day that differs, before and after."""
    old, new = by_day(before), by_day(after)
    return {day: (old.get(day, []), new.get(day, [])) for day in {*old, *new} if old.get(day) != new.get(day)}


def is_rewritten(before, after):
    """Of a changed day: it has no more rows than before, or only the same rows over again."""
    return len(after) <= len(before) or (bool(before) and after == sorted(before * (len(after) // len(before))))


def end_of_month(day):
    return (day.replace(day=28) + timedelta(4)).replace(day=1) - timedelta(1)


def _total(rows):
    return sum(n for _, _, n in rows)
