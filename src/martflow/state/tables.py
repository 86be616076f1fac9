"""The verdict on a `table` or a view. It has one partition, which is judged as of its last due date."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date

from martflow.state.definitions import digest
from martflow.state.facts import Facts
from martflow.state.ledgers import StateOf
from martflow.state.partition_reads import DaysRead, PartitionReads
from martflow.state.receipts import Flag, Stamp
from martflow.state.verdicts import MartState, State, Verdict, any_within

_HALF = 7
"""A stamp has room for two digests of this length."""
_DaysOf = Callable[[MartState], Sequence[int]]


class TableJudge:
    def __init__(self, facts: Facts, state_of: StateOf, node: str) -> None:
        self._facts, self._state_of, self._node = facts, state_of, node
        self._inputs, self._mart = facts.inputs, facts.inputs.project.marts[node]
        self._reads = PartitionReads(facts, node, lambda each: state_of(each).days)

    def digest(self, run_date: date) -> str:
        """Of the marts that it reads, and then of its sources."""
        sources = [(each, self._facts.version(each)) for each in self._inputs.sources(self._node)]
        if self._mart.settings.run_on:
            marts: object = self._reads.entries(self._partitions_read(run_date))
        else:
            marts = [(each, self._state_of(each).identity) for each in self._inputs.stored(self._node)]
        return digest(marts)[:_HALF] + digest(sources)[:_HALF]

    def _partitions_read(self, run_date: date) -> list[DaysRead]:
        """A weekly table answers for these alone. Its other inputs move on each night, and it is not meant to."""
        return [each for each in self._reads.of(run_date, run_date)[0] if not each.key]

    def may_be_behind(self) -> bool:
        """Whether a source has changed since it was built, or could have done so unseen."""
        stamp, sources = self._facts.stamp(self._node), self._inputs.sources(self._node)
        if stamp is None or not sources or not self._mart.mode.stores_rows:
            return False
        if self._mart.settings.run_on and stamp.run_date != self._facts.through(self._node):
            return False
        names = self._inputs.project.sources
        can_tell = all(self._facts.version(each) and not names[each].name.is_wildcard for each in sources)
        return not can_tell or self.digest(stamp.run_date)[_HALF:] != stamp.reads[_HALF:]

    def state(self) -> MartState:
        stamp, through = self._facts.stamp(self._node), self._facts.through(self._node)
        verdict = self._judge(stamp, through) if stamp else self._judge_unbuilt(through)
        own = [verdict.run_date.toordinal()] if verdict else []
        theirs = [self._state_of(each) for each in self._inputs.direct(self._node)]
        # A suite holds its own readers back, and the rows that they have are sound.
        is_rejected = verdict and verdict.cause in self._inputs.project.validations
        is_unsettled = verdict and verdict.is_due and not verdict.is_inherited and not is_rejected
        is_older = verdict and verdict.is_redefined
        return MartState(
            verdicts={verdict.run_date: verdict} if verdict and verdict != Verdict(verdict.run_date) else {},
            latest=stamp.run_date if stamp else None,
            changed_at=stamp.version if stamp else 0,
            identity=stamp.version if stamp else self._facts.version(self._node),
            unsettled=_merged([own if is_unsettled else [], *(each.unsettled for each in theirs)]),
            on_older_sql=_merged([own if is_older else [], *(each.on_older_sql for each in theirs)]),
        )

    def _judge_unbuilt(self, through: date | None) -> Verdict | None:
        if through is None:
            return None
        since, due = self._facts.first_planned(self._node), self._mart.settings.last_due(through)
        return Verdict(due, State.MISSING) if since and since <= due else None

    def _judge(self, stamp: Stamp, through: date | None) -> Verdict:
        definition = self._facts.definitions.in_the_files(self._node)
        is_redefined = stamp.definition not in ("", definition) or stamp.mode != self._mart.mode.stamp
        due = self._mart.settings.last_due(through or stamp.run_date)
        older = self._input_with(lambda state: state.on_older_sql, self._inputs.direct(self._node), stamp.run_date)
        verdict = Verdict(stamp.run_date, is_redefined=is_redefined, rests_on_older_sql=older)
        if self._mart.mode.stores_rows and stamp.run_date < due:
            return verdict._replace(run_date=due, state=State.MISSING)
        if not self._mart.mode.stores_rows and (suite := self._facts.rejecting_suite(self._node)):
            return verdict._replace(run_date=due, state=State.STALE, cause=suite)
        waits_for = self._input_with(lambda state: state.unsettled, self._inputs.stored(self._node), stamp.run_date)
        reads = self.digest(stamp.run_date) if len(stamp.reads) == 2 * _HALF and not is_redefined else None
        if (cause := self._cause(stamp, reads)) or waits_for:
            return verdict._replace(state=State.STALE, cause=cause, waits_for=waits_for)
        is_its_night = not self._mart.settings.run_on or stamp.run_date == through
        if reads and reads[_HALF:] != stamp.reads[_HALF:] and is_its_night:
            return verdict._replace(state=State.BEHIND)
        return verdict

    def _cause(self, stamp: Stamp, reads: str | None) -> str | None:
        """What has made it stale. `reads` is None where its digest cannot be compared, and the versions must tell."""
        if not self._mart.mode.stores_rows:
            return self._node if self._facts.is_unbound(self._node) else None
        if Flag.WRITING in stamp.flags or self._facts.was_stale(self._node):
            return self._node
        parents = {each: self._state_of(each) for each in self._inputs.stored(self._node)}
        newer = [each for each, state in parents.items() if state.changed_at > stamp.version or state.about_to_change]
        if self._mart.settings.run_on:
            # It follows a table only on its own night, and a partition mart only on the days that it read.
            same_night = [each for each in newer if parents[each].latest == stamp.run_date and not parents[each].days]
            if same_night:
                return same_night[0]
            dated = self._partitions_read(stamp.run_date)
            newer = [each.input for each in dated if self._is_newer(each, stamp.version)]
        if reads is None or any(self._state_of(each).about_to_change for each in newer):
            return next(iter(newer), None)
        if reads[:_HALF] == stamp.reads[:_HALF]:
            return None
        return [*newer, *parents, self._node][0]

    def _is_newer(self, read: DaysRead, version: int) -> bool:
        state = self._state_of(read.input)
        is_changed = state.days and state.days.changed_since(read.first, read.last, version)
        return bool(is_changed) or any_within(state.about_to_change, read.first, read.last)

    def _input_with(self, days_of: _DaysOf, inputs: Iterable[str], run_date: date) -> str | None:
        """The first input that has such a day among those that the table reads."""
        for node in inputs:
            days = days_of(self._state_of(node))
            if days and self._reads_any(node, run_date, days):
                return node
        return None

    def _reads_any(self, node: str, run_date: date, days: Sequence[int]) -> bool:
        if not (self._mart.uses_run_date or self._mart.settings.run_on):
            return True
        dated, lookups = self._reads.of(run_date, run_date)
        spans = [each for each in dated if each.input == node]
        if not spans or any(each.input == node for each in lookups):
            return days[0] <= run_date.toordinal()
        return any(any_within(days, each.first, each.last) for each in spans)


def _merged(days: Iterable[Sequence[int]]) -> Sequence[int]:
    filled = [each for each in days if each]
    return filled[0] if len(filled) == 1 else sorted(set().union(*filled))
