"""The days that one partition reads, and their digests."""

import math
from collections.abc import Callable, Iterator
from datetime import date
from functools import cache, cached_property
from typing import NamedTuple

from martflow.modes.grain import DAYS
from martflow.sql.offsets import Span
from martflow.state.digests import NEVER, NO_DAY, Days
from martflow.state.facts import Facts
from martflow.state.reads import How, Read, span_of
from martflow.state.receipts import Entry


class DaysRead(NamedTuple):
    input: str
    key: str
    """That of its watch. Empty for the partitions of a mart."""
    first: int = NO_DAY
    last: int = NO_DAY


class PartitionReads:
    """For one mart, as its SQL and its inputs' columns are now."""

    def __init__(self, facts: Facts, node: str, partitions_of: Callable[[str], Days | None]) -> None:
        self._facts, self._node, self._partitions_of = facts, node, partitions_of
        self._project = facts.inputs.project
        self._mart = self._project.marts[node]
        self._widest = cache(lambda days: self._keyed(facts.reads.of(node, None, days)))
        self.digests = cache(self._digests)

    @cached_property
    def all(self) -> list[Read]:
        return self._facts.reads.of(self._node)

    def of(self, partition: date, run_date: date, exact: bool = True) -> tuple[list[DaysRead], list[DaysRead]]:
        """Its dated reads and its lookups. Without `exact`, which is slower, a month to date counts as 31 days."""
        mode = self._mart.mode
        days = span_of(run_date, *mode.grain.period(partition))
        if exact or mode.grain is not DAYS:
            reads = self._keyed(self._facts.reads.of(self._node, run_date, days))
        else:
            reads = self._widest(days)
        dated, lookups = list[DaysRead](), list[DaysRead]()
        for read, key in reads:
            if read.how is How.LOOKUP:
                lookups.append(DaysRead(read.input, key))
            elif read.how is How.DATED:
                for each, is_lookup in self._days_of(read, key, run_date):
                    (lookups if is_lookup else dated).append(each)
        return dated, lookups

    @staticmethod
    def _keyed(reads: list[Read]) -> list[tuple[Read, str]]:
        return [(read, read.watch.key if read.watch else "") for read in reads]

    def _days_of(self, read: Read, key: str, run_date: date) -> Iterator[tuple[DaysRead, bool]]:
        first, last = _absolute(read.span, run_date)
        if read.input == self._node:  # It sees none of the days that it replaces.
            last = min(last, self._mart.mode.days_of(run_date)[0].toordinal() - 1)
        grain = DAYS if key else self._project.marts[read.input].mode.grain
        if grain is not DAYS and first <= last:
            first = self.start_of_partition(read.input, first)
            # Later nights write over the month that is still running, so a daily reader cannot see it again.
            running = grain.period(date.fromordinal(run_date.toordinal() + 1))[0].toordinal()
            if self._mart.mode.grain is DAYS and last >= running:
                yield DaysRead(read.input, key, max(first, running), last), True
                last = running - 1
        if first <= last:
            yield DaysRead(read.input, key, first, last), False

    def start_of_partition(self, node: str, day: int) -> int:
        grain = self._project.marts[node].mode.grain
        return day if grain is DAYS or day == NO_DAY else grain.period(date.fromordinal(day))[0].toordinal()

    def _digests(self, node: str, key: str) -> tuple[Days, bool] | None:
        if key:
            return self._facts.days(node, key)
        days = self._partitions_of(node)
        return None if days is None else (days, True)

    def digests_for_a_receipt(self, node: str, key: str) -> tuple[Days, bool] | None:
        """Where the input is now read in another way, as after a change of its mode, those days stand in."""
        if found := self.digests(node, key):
            return found
        keys = (key for read, key in self._keyed(self.all) if read.input == node and read.how is How.DATED)
        return next(((found[0], False) for each in keys if (found := self.digests(node, each))), None)

    def entries(self, reads: list[DaysRead]) -> list[Entry] | None:
        """For a receipt. None unless every one of them has its digest."""
        entries: list[Entry] = []
        for node, key, first, last in dict.fromkeys(reads):
            found = self.digests(node, key)
            if found is None or not found[1]:
                return None
            days = found[0]
            entries.append((node, key, first, last, days.first_with_rows(first, last), *days.digest(first, last)))
        return entries


def _absolute(span: Span, run_date: date) -> tuple[int, int]:
    day = run_date.toordinal()
    first = NO_DAY if span.first == -math.inf else max(1, day + int(span.first))
    return first, min(NEVER - 1, max(1, day + int(span.last)))
