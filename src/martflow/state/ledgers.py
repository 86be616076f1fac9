"""The verdict on each partition of an incremental mart. Nothing else decides whether one is current."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import cache, cached_property

from martflow.modes.grain import DAYS
from martflow.state.digests import HASHES, NEVER, NO_DAY, ByDay, Change, Days
from martflow.state.facts import Facts
from martflow.state.partition_reads import DaysRead, PartitionReads
from martflow.state.partitions import first_due, oldest_kept, owner_of, partitions_between, window_of
from martflow.state.reads import How
from martflow.state.receipts import History, Mark, Receipt
from martflow.state.verdicts import MartState, State, Verdict, any_within

StateOf = Callable[[str], MartState]


class Judge:
    def __init__(self, facts: Facts, state_of: StateOf, node: str, history: History) -> None:
        project = facts.inputs.project
        self.facts, self.state_of, self.node, self.history = facts, state_of, node, history
        self.mart, self.receipts = project.marts[node], history.receipts
        judge = weakref.proxy(self)  # Without a cycle, years of receipts are freed as soon as they have been judged.
        self.reads = PartitionReads(facts, node, lambda each: judge.days if each == node else state_of(each).days)
        self.renamed = facts.inputs.renamed
        self._definition = facts.definitions.in_the_files(node)
        self._has_one_owner = self.mart.settings.partition_window == (0, 0) and self.mart.mode.grain is DAYS
        self.unsettled, self.on_older_sql = list[int](), list[int]()
        """As in `MartState`. They grow as `verdicts` are made, since a mart may depend on its own earlier dates."""
        self._settled = cache(lambda name, key: judge._settled_days(judge.renamed.get(name, name), key))
        self._own = MartState(unsettled=self.unsettled, on_older_sql=self.on_older_sql)

    @cached_property
    def latest(self) -> date | None:
        return date.fromordinal(max(each.day for each in self.receipts.values())) if self.receipts else None

    @cached_property
    def since(self) -> date | None:
        """The first date that was due."""
        first = date.fromordinal(min(each.day for each in self.receipts.values())) if self.receipts else None
        began = self.history.beginning.since or (None if first else self.facts.first_planned(self.node))
        return min(filter(None, (first, began)), default=None)

    @cached_property
    def through(self) -> date:
        return self.facts.through(self.node) or self.latest or date.min

    def owner(self, partition: date) -> date | None:
        """A partition stays with a later date that it was written for, while that date's window covers it."""
        owner = owner_of(self.mart, partition, self.through) if self.through > date.min else None
        written_for = self.receipts[partition].run_date if partition in self.receipts else None
        if written_for and written_for > (owner or date.min) and partition in window_of(self.mart, written_for):
            return written_for
        return owner

    @cached_property
    def days(self) -> Days:
        """Its partitions, as its readers see them."""
        by_day = _as_days(self.receipts)
        first_written = next((day for day, at in zip(by_day.days, by_day.changed_at, strict=True) if at), NO_DAY)
        oldest = max(first_written, oldest_kept(self.mart, self.through).toordinal())
        began = self._partitions[0].toordinal() if self._partitions else NEVER
        return Days(by_day, oldest, began, is_written=True)

    @cached_property
    def _partitions(self) -> list[date]:
        """Those that it has, and those that were due."""
        if self.since is None or self.through == date.min:
            return list(self.receipts)
        first_date = first_due(self.mart, self.since)
        # Once its first date is built, a window that is widened owes no earlier day.
        has_begun = any(each.run_date <= first_date for each in self.receipts.values())
        first = min(self.receipts) if has_begun else window_of(self.mart, first_date)[0]
        last = self.mart.mode.days_of(self.through)[1]
        absent = [each for each in partitions_between(self.mart, first, last) if each not in self.receipts]
        due = [each for each in absent if (owner := self.owner(each)) and owner >= self.since]
        return sorted([*self.receipts, *filter(self.owes, due)])

    @cached_property
    def is_final(self) -> bool:
        """It only goes on. So does an `append` that reads no dated day, and goes by its own rows to find new ones."""
        mode = self.mart.mode
        goes_by_its_rows = mode.is_incremental and mode.takes_each_date_once and mode.reads_itself
        return mode.is_final or (goes_by_its_rows and all(each.how is How.LOOKUP for each in self.reads.all))

    def owes(self, partition: date) -> bool:
        """A final mart can take in a missed date only before the next, and only if its inputs still show that date."""
        if not self.is_final:
            return True
        if partition <= (self.latest or date.min):
            return False
        shows_any_date = self.reads.all and all(each.is_bounded for each in self.reads.all)
        return bool(shows_any_date) or partition >= self.mart.settings.last_due(self.through)

    @cached_property
    def verdicts(self) -> dict[date, Verdict]:
        """Of the partitions that have not expired, and are anything but current."""
        verdicts, oldest, written_at = {}, oldest_kept(self.mart, self.through), 0
        is_cumulative = self.mart.mode.carries_over and not self.mart.mode.is_partitioned
        for partition in self._partitions:
            receipt = self.receipts.get(partition)
            if partition < oldest or (receipt and self.is_final):
                continue
            verdict = self._judge(partition, receipt)
            if is_cumulative and receipt:
                verdict = self._after_earlier_dates(verdict, partition, is_overtaken=receipt.read_at < written_at)
                written_at = max(written_at, receipt.read_at if receipt.mark != Mark.ACCEPTED else 0)
            if verdict:
                verdicts[partition] = verdict
                self._pass_on(partition, verdict)
        return verdicts

    def _judge(self, partition: date, receipt: Receipt | None) -> Verdict | None:
        if receipt is None or partition in self.history.gone:
            return Verdict(self.owner(partition) or partition, State.MISSING)
        if self._has_one_owner and self._is_untouched(receipt):
            return None
        is_redefined = receipt.definition not in ("", self._definition) or receipt.mark == Mark.REDEFINED
        changes, waits_for, older = self._changes(partition, receipt)
        owner = self.owner(partition) or partition
        state, cause = self._state(receipt, changes, waits_for)
        if owner > receipt.run_date and not is_redefined and self._can_move_on(partition, receipt):
            state, cause = State.MISSING, None
        keeps_old_keys = receipt.mark in (Mark.REWRITTEN, Mark.REDEFINED) and not changes
        keeps_old_keys = keeps_old_keys and receipt.definition == self._definition
        verdict = Verdict(owner, state, cause, waits_for, is_redefined, older, keeps_old_keys)
        return None if verdict == Verdict(owner) else verdict

    def _is_untouched(self, receipt: Receipt) -> bool:
        """A quick answer for nearly every partition of a long history: all is exactly as its receipt says."""
        if receipt.mark or receipt.definition != self._definition or receipt.reads is None:
            return False
        for name, key, first, last, oldest, rows, hashed, unhashed in receipt.reads:
            days = self._settled(name, key)
            if days is None or NO_DAY < oldest < days.oldest or days.digest(first, last) != (rows, hashed, unhashed):
                return False
        return True

    def _settled_days(self, node: str, key: str) -> Days | None:
        """Of another input, if none of its days is out of date, and a receipt's digest can be compared with them."""
        theirs = self._input_state(node)
        if node == self.node or theirs.unsettled or theirs.on_older_sql or theirs.about_to_change:
            return None
        days, is_exact = self.reads.digests(node, key) or (None, False)
        if days is None or (days.is_written and self.facts.inputs.project.marts[node].mode.grain is not DAYS):
            return None
        return days if is_exact else None

    def _state(self, receipt: Receipt, changes: dict[Change, str], waits_for: str | None) -> tuple[State, str | None]:
        if Change.GROWN in changes:
            return State.STALE, changes[Change.GROWN]
        if Change.REWRITTEN in changes and self.mart.settings.restate == "always":
            return State.STALE, changes[Change.REWRITTEN]
        if receipt.mark == Mark.STALE:
            return State.STALE, self.node
        if waits_for:
            return State.STALE, None
        if Change.REWRITTEN in changes or receipt.mark == Mark.REWRITTEN:
            return State.REWRITTEN, changes.get(Change.REWRITTEN)
        return State.CURRENT, None

    def _can_move_on(self, partition: date, receipt: Receipt) -> bool:
        """Whether the later date that a partition now belongs to could write it."""
        return self.mart.settings.restate != "never" and not self.lost_input(partition, receipt)

    def _changes(self, partition: date, receipt: Receipt) -> tuple[dict[Change, str], str | None, str | None]:
        """An input for each kind of change since the receipt, one that is unsettled, and one that is on older SQL."""
        changes: dict[Change, str] = {}
        waits_for = older = None
        for node, first, last, change in self.compare(partition, receipt):
            theirs = self._input_state(node)
            if change or (theirs.about_to_change and any_within(theirs.about_to_change, first, last)):
                changes[change or Change.GROWN] = node
            if theirs.unsettled and any_within(theirs.unsettled, first, last):
                waits_for = node
            if theirs.on_older_sql and any_within(theirs.on_older_sql, first, last):
                older = node
        return changes, waits_for, older

    def compare(self, partition: date, receipt: Receipt) -> Iterator[tuple[str, int, int, Change]]:
        """Each dated read of a written partition, with how its days have changed since."""
        if self.mart.settings.restate == "never":
            return
        if receipt.reads is None:
            yield from self._compare_without_digests(partition, receipt)
            return
        for name, key, first, last, oldest, rows, hashed, unhashed in receipt.reads:
            node = self.renamed.get(name, name)
            if (found := self.reads.digests_for_a_receipt(node, key)) is None:
                if not key and any(each.input == node for each in self.reads.all):  # It has become a lookup.
                    yield node, first, last, Change.REWRITTEN
                continue
            days, is_exact = found
            if days.is_written:  # It may have gone from days to months since.
                first = self.reads.start_of_partition(node, first)
            if not key and not days.is_written:  # It read partitions, and no count can be compared with those.
                yield node, first, last, Change.REWRITTEN
            elif is_exact and not NO_DAY < oldest < days.oldest:
                yield node, first, last, days.compared_to((rows, hashed, unhashed), first, last, receipt.read_at)
            else:
                yield node, first, last, days.changed_since(first, last, receipt.read_at)

    def _compare_without_digests(self, partition: date, receipt: Receipt) -> list[tuple[str, int, int, Change]]:
        """Its inputs are taken to have been as they were first seen."""

        def compared(exact: bool) -> list[tuple[str, int, int, Change]]:
            return [
                (node, first, last, found[0].changed_since(first, last, receipt.read_at))
                for node, key, first, last in self.reads.of(partition, receipt.run_date, exact)[0]
                if (found := self.reads.digests(node, key))
            ]

        roughly = compared(exact=False)
        return compared(exact=True) if any(change for *_, change in roughly) else roughly

    def lost_input(self, partition: date, receipt: Receipt | None) -> str | None:
        """An input that no longer has a day which the partition read, or would read."""
        known = set()
        for name, key, _, _, oldest, *_ in (receipt and receipt.reads) or ():
            known.add(node := self.renamed.get(name, name))
            if (found := self.reads.digests_for_a_receipt(node, key)) and NO_DAY < oldest < found[0].oldest:
                return node
        run_date, has_rows = self.owner(partition) or partition, receipt is not None and receipt.rows != 0

        def lost(exact: bool) -> str | None:
            reads = (each for each in self.reads.of(partition, run_date, exact)[0] if each.input not in known)
            return next((each.input for each in reads if self._is_lost(each, has_rows)), None)

        return lost(exact=False) and lost(exact=True)

    def _is_lost(self, read: DaysRead, has_rows: bool) -> bool:
        """For a read of which no receipt says which days had rows."""
        if (found := self.reads.digests(read.input, read.key)) is None:
            return False
        days, _ = found
        if has_rows and read.input != self.node:  # They may be older than the first look at the input.
            return read.last < days.oldest or days.has_lost(read.first, read.last)
        if read.first == NO_DAY or not days.has_lost(read.first, read.last):
            return False  # A read of all days so far takes those that are left.
        # A parent has not lost the first dates that it still owes.
        return date.fromordinal(max(read.first, days.began)) not in self._input_state(read.input).verdicts

    def unsettled_inputs(self, partition: date, run_date: date) -> list[str]:
        """Those that are missing or stale on a day that the partition would read."""
        dated = self.reads.of(partition, run_date)[0]
        return [node for node, _, first, last in dated if any_within(self._input_state(node).unsettled, first, last)]

    def receipt(self, partition: date, run_date: date, read_at: int) -> Receipt:
        """Of what the partition would read now. The write adds the rest."""
        receipt = Receipt(run_date.toordinal(), read_at, read_at, self._definition)
        if self.mart.settings.restate == "never":
            return receipt
        dated, lookups = self.reads.of(partition, run_date)
        return receipt._replace(reads=self.reads.entries(dated), lookups=self.reads.entries(lookups))

    def _after_earlier_dates(self, verdict: Verdict | None, day: date, is_overtaken: bool) -> Verdict | None:
        """Each date of a cumulative mart builds on the ones before it."""
        if not (is_overtaken or self.unsettled or self.on_older_sql):
            return verdict
        verdict = verdict or Verdict(day)
        if self.on_older_sql:
            verdict = verdict._replace(rests_on_older_sql=self.node)
        if self.unsettled:
            cause = verdict.cause if verdict.state is State.STALE else None
            verdict = verdict._replace(state=State.STALE, cause=cause, waits_for=verdict.waits_for or self.node)
        return verdict._replace(state=State.STALE, cause=self.node, keeps_old_keys=False) if is_overtaken else verdict

    def _pass_on(self, partition: date, verdict: Verdict) -> None:
        first, last = self.mart.mode.grain.period(partition)
        days = range(first.toordinal(), min(last, max(first, verdict.run_date)).toordinal() + 1)
        if verdict.is_due:
            self.unsettled += days
        if verdict.is_redefined or verdict.rests_on_older_sql:
            self.on_older_sql += days

    def _input_state(self, node: str) -> MartState:
        return self._own if node == self.node else self.state_of(node)


def _as_days(receipts: Mapping[date, Receipt]) -> ByDay:
    """A partition counts as one row, whose hash is its last write. An empty one is as good as none."""
    partitions = sorted(receipts)
    written = [receipts[each] for each in partitions]
    return ByDay(
        days=map(date.toordinal, partitions),
        rows=[each.rows != 0 for each in written],
        hashes=[0 if each.rows == 0 else each.changed_at % HASHES for each in written],
        changed_at=[each.changed_at for each in written],
        rewritten_at=[0] * len(written),
    )
