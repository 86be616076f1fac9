"""A written past partition is replaced only when nothing is lost, which is when what it read has only grown."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import date
from functools import cached_property

from martflow.state.digests import Change
from martflow.state.ledgers import Judge
from martflow.state.partitions import window_of
from martflow.state.reads import ANY_DATE, How
from martflow.state.receipts import Mark, Receipt
from martflow.state.verdicts import Asker, Held, Hold

_NEVER_BUILT = (Mark.ACCEPTED, 0)
"""The mark and the rows of a date that was missing when it was accepted."""


class Holds:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._mart, self._receipts = judge, judge.mart, judge.receipts
        self._found: dict[Asker, dict[date, Held]] = {}

    def of(self, partition: date, asker: Asker) -> Held | None:
        """Why a partition must be left as it is, if it must."""
        if self._judge.is_final:
            is_the_present = partition >= self._mart.settings.last_due(self._judge.through)
            return None if is_the_present else self._on_its_own(partition, asker)
        held = self._on_its_own(partition, asker)
        return held if held or self._mart.mode.is_partitioned else self._on_a_replay(partition, asker)

    def _on_a_replay(self, partition: date, asker: Asker) -> Held | None:
        """A cumulative mart must take in the later dates again too. One that reads itself starts from no rows."""
        latest = max(self._receipts, default=date.min)
        if partition > latest or (partition not in self._receipts and not self._mart.mode.carries_over):
            return None
        # Naming a past date asks for those that follow it. Naming the latest asks for no other.
        holds = self._of_built_dates(min(asker, Asker.PERSON) if partition < latest else Asker.MARTFLOW)
        if not self._mart.mode.takes_each_date_once:
            return next((held for day, held in holds.items() if day > partition), None)
        if not self._judge.history.beginning.is_own:
            return Held(Hold.OWN_ROWS)
        return next((held for day, held in holds.items() if day != partition), None)

    def _of_built_dates(self, asker: Asker) -> dict[date, Held]:
        if asker not in self._found:
            holds = {day: self._on_its_own(day, asker) for day in self._receipts}
            self._found[asker] = {day: held for day, held in holds.items() if held}
        return self._found[asker]

    def _on_its_own(self, partition: date, asker: Asker) -> Held | None:
        receipt = self._receipts.get(partition)
        if asker is Asker.TONIGHT and receipt is None:
            return None
        if lost := self._judge.lost_input(partition, receipt):
            return Held(Hold.EXPIRED, lost)
        if asker is Asker.TONIGHT:
            return None
        if self._filters_on_the_clock:
            return Held(Hold.CLOCK)
        if self._mart.settings.restate == "always":
            return None
        if receipt is None or partition in self._judge.history.gone or (receipt.mark, receipt.rows) == _NEVER_BUILT:
            return None if asker is Asker.PERSON else self._on_a_gap(partition)
        return self._on_written_rows(partition, receipt, asker)

    def _on_a_gap(self, partition: date) -> Held | None:
        """A snapshot's missing date gets today's rows only if they have stood since before it."""
        _, lookups = self._judge.reads.of(partition, self._judge.owner(partition) or partition, exact=False)
        if not (lookups and self._is_snapshot):
            return None
        earlier = self._built[: bisect_left(self._built, partition)]
        changed = next(self.changed_lookups(self._receipts[earlier[-1]] if earlier else None), None)
        return Held(Hold.SNAPSHOT, changed) if changed else None

    def _on_written_rows(self, partition: date, receipt: Receipt, asker: Asker) -> Held | None:
        if self._mart.settings.restate == "never":
            return Held(Hold.FINAL)
        changed = next(self.changed_lookups(receipt), None)
        if changed and self._is_snapshot:
            return Held(Hold.SNAPSHOT, changed)
        if asker is Asker.PERSON:
            return None
        for node, _, _, change in self._judge.compare(partition, receipt):
            if change is Change.REWRITTEN:
                return Held(Hold.REWRITTEN, node)
        if receipt.mark == Mark.ACCEPTED:
            return Held(Hold.REWRITTEN)
        if changed:
            return Held(Hold.LOOKUP, changed)
        return next((Held(Hold.UNWATCHED, each) for each in self.unwatched), None)

    def changed_lookups(self, receipt: Receipt | None) -> Iterator[str]:
        """Those with no digest count as changed."""
        if receipt is None or receipt.lookups is None:
            yield from self._lookups
            return
        for name, key, first, last, _, *earlier in receipt.lookups:
            node = self._judge.renamed.get(name, name)
            found = self._judge.reads.digests(node, key)
            if found is None or not found[1] or list(found[0].digest(first, last)) != earlier:
                yield node

    @cached_property
    def unwatched(self) -> list[str]:
        return sorted({each.input for each in self._judge.reads.all if each.how is How.UNWATCHED})

    @cached_property
    def _lookups(self) -> list[str]:
        partition = window_of(self._mart, ANY_DATE)[0]
        return sorted({each.input for each in self._judge.reads.of(partition, ANY_DATE)[1]})

    @cached_property
    def _built(self) -> list[date]:
        return [day for day, each in self._receipts.items() if (each.mark, each.rows) != _NEVER_BUILT]

    @cached_property
    def _is_snapshot(self) -> bool:
        return self._judge.facts.reads.is_snapshot(self._judge.node, self._judge.reads.all)

    @cached_property
    def _filters_on_the_clock(self) -> bool:
        return self._judge.facts.reads.clock_filter(self._judge.node, self._judge.reads.all) is not None
