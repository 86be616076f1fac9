"""The dates that a mart builds, given its verdicts and what is asked. A task and a forecast both choose here."""

from dataclasses import dataclass, field
from datetime import date

from martflow.planning.ask import Ask
from martflow.state.holds import Holds
from martflow.state.ledgers import Judge
from martflow.state.partitions import partitions_between
from martflow.state.receipts import Receipt
from martflow.state.survey import Survey
from martflow.state.verdicts import Asker, Held, Hold, State, Verdict


@dataclass
class Choice:
    builds: dict[date, list[date]] = field(default_factory=dict)
    """The partitions that each run date writes, in the order of the dates."""
    named: set[date] = field(default_factory=set)
    """The run dates among them that were asked for by name."""
    held: dict[date, Held] = field(default_factory=dict)
    """Run dates that were asked for by name, and whose partitions must be left as they are."""
    restarts: bool = False
    """A cumulative mart that reads itself is built again from no rows."""
    dropped_from: date | None = None
    """In the forecast of a full refresh: the first date that the mart held."""


def choose(judge: Judge, ask: Ask, is_forecast: bool = False) -> Choice:
    return _Chooser(judge, ask, is_forecast).choice()


class _Chooser:
    def __init__(self, judge: Judge, ask: Ask, is_forecast: bool) -> None:
        self._judge, self._ask, self._is_forecast = judge, ask, is_forecast
        self._mart, self._holds, self._choice = judge.mart, Holds(judge), Choice()

    def choice(self) -> Choice:
        judge, named = self._judge, self._named_partitions()
        for partition in sorted({*judge.verdicts, *named}):
            owner = judge.owner(partition) or partition
            verdict = judge.verdicts.get(partition, Verdict(owner))
            if partition in named and self._is_still_to_do(partition, verdict):
                self._add(partition, owner, self._ask.asker)
            elif self._read_named_days(partition, verdict):
                self._add(partition, owner, Asker.PERSON)
            elif self._is_to_mend(partition, verdict):
                self._add(partition, owner, Asker.MARTFLOW)
        if self._choice.builds and (self._mart.mode.carries_over or self._mart.mode.takes_each_date_once):
            self._add_what_follows()
        self._choice.builds = dict(sorted(self._choice.builds.items()))
        return self._choice

    def _named_partitions(self) -> set[date]:
        """Those that belong to the named dates, and those of the named days that may need it."""
        ask, mode = self._ask, self._mart.mode
        if ask.first > ask.last:
            return set()
        first, last = min(ask.first, mode.days_of(ask.first)[0]), max(ask.last, mode.days_of(ask.last)[1])
        found = set()
        for partition in partitions_between(self._mart, first, last):
            start, end = mode.grain.period(partition)
            is_a_named_day = start <= ask.last and ask.first <= end
            # A month is built for its latest date, whichever of its dates is named.
            may_need_it = start < end or partition in self._judge.verdicts or self._holds.unwatched
            if (owner := self._judge.owner(partition)) and (ask.names(owner) or (is_a_named_day and may_need_it)):
                found.add(partition)
        return found

    def _is_still_to_do(self, partition: date, verdict: Verdict) -> bool:
        ask, receipt = self._ask, self._judge.receipts.get(partition)
        if receipt is None or verdict.needs_a_build:
            return True
        is_asked = not ask.resumes or receipt.read_at < ask.began or (self._judge.node, verdict.run_date) in ask.again
        if self._mart.mode.takes_each_date_once:
            return is_asked and ask.permissions.reapply
        has_new_days = self._judge.is_final and any(change for *_, change in self._judge.compare(partition, receipt))
        return is_asked or has_new_days or self._has_newer_lookups(receipt)

    def _has_newer_lookups(self, receipt: Receipt) -> bool:
        """A resumed run follows the marts that it has built since. It follows a source only if it is told to."""
        if self._ask.rebuild_reloaded:
            return bool(self._holds.unwatched or any(self._holds.changed_lookups(receipt)))
        states = map(self._judge.state_of, self._holds.changed_lookups(receipt))
        return any(each.changed_at > receipt.read_at for each in states)

    def _read_named_days(self, partition: date, verdict: Verdict) -> bool:
        """A backfill answers for all that its days were read by."""
        ask, receipt = self._ask, self._judge.receipts.get(partition)
        if not (ask.is_backfill and receipt and verdict.cause) or verdict.keeps_old_keys:
            return False
        for node, first, last, _ in self._judge.compare(partition, receipt):
            is_named = first <= ask.last.toordinal() and ask.first.toordinal() <= last
            if is_named or any(first <= day <= last for day in ask.named_days.get(node, ())):
                return True
        return False

    def _is_to_mend(self, partition: date, verdict: Verdict) -> bool:
        ask, receipt = self._ask, self._judge.receipts.get(partition)
        is_wanted = verdict.is_due and not verdict.is_inherited
        is_wanted = is_wanted or (ask.redefined and verdict.is_redefined and not verdict.keeps_old_keys)
        since = ask.missing_from if verdict.state is State.MISSING else ask.stale_from
        if not (is_wanted and since <= verdict.run_date <= ask.until):
            return False
        if ask.in_a_sandbox and ask.first <= ask.last and not (receipt and receipt.lineage):
            return False  # Production's own troubles are not for a sandbox to pay for.
        waits_for = set(self._judge.unsettled_inputs(partition, verdict.run_date))
        if self._is_forecast or not self._mart.settings.require_previous_date:
            waits_for.discard(self._judge.node)
        return not waits_for

    def _add(self, partition: date, owner: date, asker: Asker) -> None:
        choice, is_named = self._choice, asker is not Asker.MARTFLOW
        held = self._held(partition, asker)
        if held is None:
            choice.builds.setdefault(owner, []).append(partition)
        if is_named and held:
            choice.held.setdefault(owner, held)
        elif is_named:
            choice.named.add(owner)
            self._ask.named_days.setdefault(self._judge.node, set()).add(partition.toordinal())

    def _held(self, partition: date, asker: Asker) -> Held | None:
        if self._goes_on_top(partition):
            return None
        if self._judge.is_final and not self._judge.owes(partition):
            # A person may run its latest date a second time, or one that it has missed since.
            may_run = not self._ask.is_backfill and partition >= self._latest
            return None if may_run else Held(Hold.ONLY_GOES_ON)
        held, ask = self._holds.of(partition, asker), self._ask
        if held is None and self._restarts_for(partition) and (self._judge.since or date.min) < ask.stale_from:
            return Held(Hold.TOO_OLD)
        return held

    @property
    def _latest(self) -> date:
        """A rollback forgets a mistyped date in the future."""
        until = self._judge.through if self._ask.permissions.allow_rollback else date.max
        return max((day for day in self._judge.receipts if day <= until), default=date.min)

    def _goes_on_top(self, day: date) -> bool:
        """A person has allowed a cumulative mart to take in this date as it stands, out of order or once more."""
        allowed = self._ask.permissions.allow_rollback or self._ask.permissions.reapply
        return allowed and self._ask.names(day) and not (self._mart.mode.is_partitioned or self._mart.mode.is_final)

    def _restarts_for(self, day: date) -> bool:
        mode = self._mart.mode
        is_behind_its_latest = mode.carries_over and day <= (self._judge.latest or date.min)
        return mode.takes_each_date_once and (is_behind_its_latest or day in self._judge.receipts)

    def _add_what_follows(self) -> None:
        choice, receipts = self._choice, self._judge.receipts
        days = [day for day in choice.builds if not self._goes_on_top(day)]
        if not days or (self._mart.mode.is_partitioned and not self._is_forecast):
            return  # Each later partition turns stale by itself, and is chosen then.
        choice.restarts = any(map(self._restarts_for, days))
        is_replayed = self._mart.mode.carries_over and not self._judge.is_final
        following = [each for each in receipts if each > min(days) and is_replayed]
        for partition in receipts if choice.restarts else following:
            choice.builds.setdefault(self._judge.owner(partition) or partition, [partition])


def table_date(survey: Survey, node: str, ask: Ask) -> date | None:
    """The date for which a table or a view is built, if it is."""
    mart, state = survey.project.marts[node], survey.state(node)
    through = survey.facts.through(node)
    if through is None:
        return None
    is_named = ask.is_backfill or (ask.names(ask.first) and mart.settings.is_due(ask.first))
    day = (
        ask.first if is_named and not ask.is_backfill else mart.settings.last_due(max(through, state.latest or through))
    )
    verdict = next(iter(state.verdicts.values()), Verdict(day))
    has_changed = verdict.is_due and not verdict.is_inherited
    if is_named:
        is_done = ask.resumes and state.latest and state.changed_at >= ask.began and (node, day) not in ask.again
        is_current = not (has_changed or verdict.is_redefined) and (state.latest or day) >= day
        is_current = is_current or (
            verdict.state is State.MISSING and verdict.run_date > day <= (state.latest or date.min)
        )
        return None if is_done and is_current and node not in ask.needed else day
    is_to_mend = has_changed and (ask.missing_from <= day <= ask.until or (mart.settings.run_on and day <= ask.until))
    return day if is_to_mend or (ask.redefined and verdict.is_redefined) or node in ask.needed else None
