"""The one verdict on each table: which date it holds, whether to trust it, and if not, where the trouble began.

It starts from what `status` says. The record adds what `status` does not judge: failures, waivers and snoozes, and,
outside production, dates for which no run was started. Every page shows this verdict, and makes none of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from martflow.catalogue.causes import Cause, Kind, failure, let_through, no_run
from martflow.catalogue.exemptions import Exemption
from martflow.catalogue.facts import Facts
from martflow.catalogue.results import result_of
from martflow.planning.outcomes import Status
from martflow.project.calendar import date_range
from martflow.project.nodes import suite_id
from martflow.record.recent import deciding
from martflow.state.verdicts import State

Tone = Literal["bad", "warning", "plain", "good"]
_OF_THE_ROWS: dict[Kind, str] = {
    "waived": "Waived failure",
    "snoozed": "Snoozed failure",
    "late": "Source was late",
    "rewritten": "Input rewritten",
}
"""These causes are in the rows themselves, so they reach a table that is up to date."""
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "Has errors": ("bad", "No run can update it until its files are mended."),
    "Validation failed": ("bad", "Its newest rows failed their checks."),
    "Build failed": ("bad", "Its last build failed, and published nothing."),
    "Not ready": ("bad", "Its rows had not come when the last run gave up waiting."),
    "Held back": ("warning", "The last run could not update it."),
    "Overdue": ("warning", "A later date is due."),
    "Stale": ("warning", "Some of its rows are missing or out of date."),
    "In doubt": ("warning", "Use it with care: a validation query that reads it has failed."),
    "Waived failure": ("warning", "Use it with care: it rests on rows that failed a check."),
    "Snoozed failure": ("warning", "Use it with care: it rests on rows that failed a check."),
    "Source was late": ("warning", "Use it with care: rows of a source had not come."),
    "Input rewritten": ("warning", "Use it with care: it rests on rows that have been rewritten since."),
    "Not built": ("plain", "No run has built it on this target."),
    "Not checked": ("plain", "No run has looked at it for the latest date."),
    "Behind a source": ("plain", "A source has changed since. The next run takes that in."),
    "Older SQL": ("plain", "Its rows are from before a change to the project's files."),
    "Current": ("good", "It is up to date, and rests on no recent failed check."),
    "Ready": ("good", "Its rows had come, and failed no check."),
    "Passed": ("good", "No expectation holds anything back."),
}
"""The worst first."""


@dataclass(frozen=True)
class Trust:
    word: str
    holds: date | None
    """The last run date of its rows. Only a mart has one."""
    causes: Sequence[Cause] = ()
    notes: Sequence[str] = ()
    """What else `status` and the record say of it."""

    @property
    def tone(self) -> Tone:
        return _VERDICTS[self.word][0]

    @property
    def meaning(self) -> str:
        return _VERDICTS[self.word][1]

    @property
    def rank(self) -> int:
        return list(_VERDICTS).index(self.word)

    @property
    def is_in_trouble(self) -> bool:
        return self.tone in ("bad", "warning")


def trust_in(facts: Facts, exemptions: Sequence[Exemption]) -> dict[str, Trust]:
    """For each table, function and validation query."""
    project, judge = facts.project, _Judge(facts, exemptions)
    checks = (node for node, each in project.validations.items() if each.is_check)
    for node in (*project.sources, *checks):
        judge.found[node] = judge.of_a_guard(node)
    # The states are in order, parents first. A mart on a cycle has none.
    for node in (*facts.states, *(project.marts.keys() - facts.states.keys())):
        judge.found[node] = judge.of_a_mart(node)
    return judge.found


class _Judge:
    def __init__(self, facts: Facts, exemptions: Sequence[Exemption]) -> None:
        self._facts, self._project = facts, facts.project
        self.found: dict[str, Trust] = {}
        self._run_dates = {day for dates in facts.past.values() for day in dates} | {facts.as_of}
        self._held: dict[str, dict[tuple[str, str], list[Exemption]]] = defaultdict(lambda: defaultdict(list))
        self._older: dict[str, dict[tuple[str, str], list[Exemption]]] = defaultdict(lambda: defaultdict(list))
        for each in exemptions:
            for holder in each.holders:
                (self._older if each.is_older else self._held)[holder][each.node, each.how].append(each)
        self._worded: dict[object, Cause] = {}
        self._checks = defaultdict[str, list[str]](list)
        for check in self._project.validations:
            for mart in facts.marts_checked_by(check):
                self._checks[mart].append(check)

    def of_a_guard(self, node: str) -> Trust:
        """A source or a validation query."""
        facts, is_source = self._facts, node in self._project.sources
        last = facts.last_outcome(node)
        own, causes = self._own_trouble(node), self._failures(node, [last[0]] if last else [])
        causes += self._exempted(self._held[node])
        if facts.is_overdue:
            causes.append(no_run(self._unstarted(facts.last_due)))
        applies = {
            **own,
            "Not ready" if is_source else "Validation failed": last and last[1].status == Status.FAILED,
            "Held back": last and last[1].status == Status.BLOCKED,
            **{_OF_THE_ROWS[each.kind]: True for each in causes if each.kind in _OF_THE_ROWS},
            "Not checked": not last or last[0] < facts.as_of or facts.is_overdue or last[1].status == Status.CANCELLED,
            "Ready" if is_source else "Passed": True,
        }
        return Trust(_worst(applies), None, _once(causes), list(self._warnings(node)))

    def of_a_mart(self, node: str) -> Trust:
        facts, status, last = self._facts, self._facts.statuses.get(node), self._facts.last_outcome(node)
        own = self._own_trouble(node)
        if status is None:
            return Trust(_worst(own | {"Not built": True}), None, self._failures(node, []))
        overdue = self._overdue(node)
        causes = self._causes(node, overdue, {*status.missing, *status.stale, *([last[0]] if last else [])})
        is_late = any(each.kind not in _OF_THE_ROWS for each in causes)
        doubts = [cause for check in self._checks[node] for cause in self._suite_failure(check)]
        applies = {
            **own,
            "Build failed": last and last[1].status == Status.FAILED,
            "Held back": last and last[1].status == Status.BLOCKED,
            "Overdue": overdue,
            "Stale": status.faults or is_late,
            "In doubt": doubts,
            **{_OF_THE_ROWS[each.kind]: True for each in causes if each.kind in _OF_THE_ROWS},
            "Not built": status.state == "unbuilt",
            "Behind a source": status.is_behind,
            "Older SQL": status.redefined or status.on_older_sql,
            "Current": True,
        }
        told = {f"{status.label} {each.words}" for each in causes if each.node == node}
        notes = (
            [each for each in (*status.faults, *status.notes) if each not in told] if facts.states[node].latest else []
        )
        return Trust(_worst(applies), self._holds(node), _once([*causes, *doubts]), [*notes, *self._warnings(node)])

    def _causes(self, node: str, overdue: Sequence[date], days: set[date]) -> list[Cause]:
        """`days` are those whose outcomes can explain its state."""
        facts, status = self._facts, self._facts.statuses[node]
        above = [each for parent in self._parents(node) for each in parent.causes if each.kind != "errors"]
        unstarted = (
            {*overdue, *(day for day in status.missing if day >= facts.dates[0] and day not in self._run_dates)}
            if facts.dates
            else set()
        )
        late = [*self._failures(node, days), *([no_run(unstarted)] if unstarted else [])]
        last = facts.last_outcome(node)
        if status.faults or (last and last[1].status == Status.BLOCKED):
            late += (each for each in above if each.kind not in _OF_THE_ROWS)
        verdicts = facts.states[node].verdicts.values()
        for suite in sorted({each.cause or "" for each in verdicts} & self._project.validations.keys()):
            late += self._suite_failure(suite)
        if not late or any(each.state is State.STALE and each.cause in self._project.tables for each in verdicts):
            late += self._as_causes("stale", node, status.faults)
        rewritten = [
            *self._as_causes("rewritten", node, status.corrections),
            *(each for each in above if each.kind == "rewritten"),
        ]
        return _once([*late, *self._exempted(self._held[node]), *rewritten])

    def _parents(self, node: str) -> list[Trust]:
        return [self.found[each] for each in self._project.graph.parents[node] if each in self._facts.states]

    def _holds(self, node: str) -> date | None:
        """A view stores nothing, and shows the oldest of its inputs."""
        own, mart = self._facts.states[node].latest, self._project.marts[node]
        if mart.function:
            return None
        inputs = [each.holds for each in self._parents(node) if each.holds]
        return min(inputs) if own and inputs and self._project.is_view(node) else own

    def _overdue(self, node: str) -> list[date]:
        """The dates that have fallen due since the last run was started.

        Once any mart's deadline has passed with no run, those without a deadline need not wait for the day's end.
        """
        mart, facts = self._project.marts[node], self._facts
        if mart.function or not facts.latest or not facts.states[node].latest:
            return []
        through = facts.due[node] if mart.settings.deadline else facts.last_due
        return [day for day in self._unstarted(through) if mart.settings.is_due(day)]

    def _unstarted(self, through: date) -> list[date]:
        return date_range(self._facts.as_of + timedelta(days=1), through) if through > self._facts.as_of else []

    def _own_trouble(self, node: str) -> dict[str, object]:
        suites = self._project.validations.keys() & {suite_id(node)}
        return {
            "Has errors": self._project.problems_of({node, *suites}),
            "Validation failed": any(self._suite_failure(each) for each in suites),
        }

    def _suite_failure(self, suite: str) -> list[Cause]:
        last = self._facts.last_outcome(suite)
        return [self._failure(suite, frozenset([last[0]]))] if last and last[1].status == Status.FAILED else []

    def _failures(self, node: str, days: Iterable[date]) -> list[Cause]:
        """Its own, its suite's, and those that held it back on these dates. A run records the root causes."""
        past, failed = self._facts.past.get(node, {}), defaultdict[str, set[date]](set)
        for day in past.keys() & days:
            outcome = deciding(past[day])
            for blocker in outcome.blocked_by or ([node] if outcome.status == Status.FAILED else []):
                name, _, on = (
                    blocker.rpartition("@") if blocker not in self._project.order.parents else (blocker, "", "")
                )
                if name in self._project.order.parents:
                    failed[name].add(date.fromisoformat(on) if on else day)
        causes = [self._failure(name, frozenset(dates)) for name, dates in sorted(failed.items())]
        if self._own_trouble(node)["Has errors"]:
            causes.insert(0, Cause("errors", node, "has errors in its files."))
        return causes + self._suite_failure(suite_id(node))

    def _failure(self, node: str, days: frozenset[date]) -> Cause:
        if (node, days) not in self._worded:
            self._worded[node, days] = failure(self._facts, node, days)
        return self._worded[node, days]

    def _exempted(self, held: Mapping[tuple[str, str], list[Exemption]]) -> list[Cause]:
        causes = []
        for exemptions in held.values():
            if (key := tuple(map(id, exemptions))) not in self._worded:
                self._worded[key] = let_through(self._facts, exemptions)
            causes.append(self._worded[key])
        return causes

    def _as_causes(self, kind: Kind, node: str, sentences: Sequence[str]) -> list[Cause]:
        return [Cause(kind, node, each.removeprefix(f"{self._project.label(node)} ")) for each in sentences]

    def _warnings(self, node: str) -> Iterator[str]:
        for each in self._project.validations.keys() & {node, suite_id(node)}:
            if (last := self._facts.last_outcome(each)) and result_of(self._facts, each, last[1]) == "warning":
                yield f"For {last[0]}, an expectation that only warns was not met."
        # These change no verdict, or one waived day would mark an incremental mart for ever.
        for cause in self._exempted(self._older[node]):
            validation = self._project.validations[cause.node]
            table = self._project.label(str(validation.table))
            subject = self._project.label(cause.node) if validation.is_check else f"the suite of {table}"
            reasons = "".join(f" Reason: {each}" for each in cause.reasons[:1])
            yield f"It still rests on older rows: {subject} {cause.words}{reasons}"


def _worst(applies: dict[str, object]) -> str:
    return next(word for word in _VERDICTS if applies.get(word))


def _once(causes: Iterable[Cause]) -> list[Cause]:
    """A node's failure is told once, with the dates that come first. `status` can have several sentences on it."""
    found: dict[object, Cause] = {}
    for each in causes:
        found.setdefault((each.kind, each.node, each.kind in ("stale", "rewritten") and each.words), each)
    return list(found.values())
