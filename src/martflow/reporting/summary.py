"""The result of a run, of one date or many, arranged for whoever must act on it: root causes first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import Literal

from martflow.planning.outcomes import Job, Outcome, Status, describe_jobs, in_bytes
from martflow.planning.plan import Plan, dated
from martflow.planning.progress import Snapshot, result_of
from martflow.planning.request import Request
from martflow.problems import Location, Problem, counted, listed
from martflow.project.graph import Graph
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.project.selectors import select_nodes
from martflow.reporting.advice import Advice, advice
from martflow.reporting.commands import command_for, fresh, going_on
from martflow.reporting.critical_path import critical_path
from martflow.reporting.mends import mend_sentences, mends_json
from martflow.reporting.plan import cautions_of
from martflow.reporting.sandbox import sandbox_json
from martflow.reporting.status import MartStatus, state_line, statuses, worth_counting
from martflow.run.standing import Standing
from martflow.run.state import Day, Mend, Run
from martflow.state.verdicts import MartState


@dataclass(frozen=True)
class DayResult:
    run_date: date
    plan: Plan
    outcomes: Mapping[str, Outcome]
    nodes: Set[str]
    """Those that have an outcome, or are expected to."""

    @classmethod
    def so_far(cls, day: Day) -> "DayResult":
        return cls(day.run_date, day.plan, day.progress.snapshot().outcomes, day.progress.kinds.keys())

    @property
    def result(self) -> str:
        return result_of(Snapshot(len(self.nodes), self.outcomes, (), ()))

    @property
    def graph(self) -> Graph:
        """Its nodes, with each mart's own suite before the mart."""
        parents = {node: list(step.parents) for node, step in self.plan.steps.items()}
        for node, step in self.plan.steps.items():
            if step.suite:
                parents |= {step.suite.id: [], node: [*step.parents, step.suite.id]}
        return Graph(parents)


@dataclass(frozen=True)
class Entry:
    """One node on one date."""

    outcome: Outcome
    label: str
    """With the date, if the run has several."""
    owner: str | None
    held_back: tuple[str, ...] = ()
    """For a root cause: labels of the marts that it kept from being published."""

    def consequence(self, most: int = 5) -> str:
        if not self.held_back:
            return "holds back no other mart"
        return f"holds back {counted(len(self.held_back), 'mart')}: {listed(self.held_back, most)}"


@dataclass(frozen=True)
class Summary:
    project: Project
    request: Request
    days: Sequence[DayResult]
    seconds: float = 0
    flow_run_id: str | None = None
    """None for `validate`, which builds nothing."""
    cautions: Sequence[str] = ()
    standing: Standing | None = None
    record_failure: str | None = None
    mends: Sequence[Mend] = ()
    watching: Sequence[Job] = ()
    """The jobs that told what has changed."""
    was_cut_short: bool = False
    """It was stopped, if only among its past dates."""

    @classmethod
    def of(cls, run: Run, days: Sequence[Day] = ()) -> "Summary":
        """Of the whole run, unless some days are named."""

        def result(day: Day) -> DayResult:
            stopped = partial(Outcome, status=Status.CANCELLED, message="the run was stopped first.")
            outcomes = {
                node: day.progress.outcome(node) or stopped(node, kind) for node, kind in day.progress.kinds.items()
            }
            return DayResult(day.run_date, day.plan, outcomes, outcomes.keys())

        request = replace(run.request, first=days[0].run_date, last=None, repair=False) if days else run.request
        return cls(
            run.project,
            request,
            [*map(result, days or run.days)],
            run.seconds,
            run.flow_run_id,
            () if days else cautions_of(run),
            None if days else run.standing,
            run.record_failure,
            list(run.mends),
            list(run.stored.charge.jobs) if not days or days[-1] is run.days[-1] else (),
            was_cut_short=not days and run.stop.requested and run.standing is None,
        )

    def in_full(self) -> "Summary":
        """With the values of the data, for the terminal of the person who asked."""
        days = [
            replace(day, outcomes={node: each.in_full() for node, each in day.outcomes.items()}) for day in self.days
        ]
        return replace(self, days=days, mends=[each._replace(outcome=each.outcome.in_full()) for each in self.mends])

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome for day in self.days for outcome in day.outcomes.values()]

    def entries(self, wanted: Callable[[Outcome], object]) -> list[Entry]:
        return [self._entry(day, each) for day in self.days for each in day.outcomes.values() if wanted(each)]

    def _entry(self, day: DayResult, outcome: Outcome) -> Entry:
        node = dated(outcome.id, day.run_date) if self.request.has_many_dates else outcome.id
        return Entry(outcome, self.project.label(node), self.project.owner(outcome.id))

    @cached_property
    def result(self) -> Literal["stopped", "failed", "succeeded"]:
        statuses = {outcome.status for outcome in self.outcomes}
        if self.was_cut_short or Status.CANCELLED in statuses:
            return "stopped"
        has_errors = self.record_failure or any(day.plan.errors for day in self.days) or self._left_unrepaired
        return "failed" if has_errors or statuses & {Status.FAILED, Status.BLOCKED} else "succeeded"

    @property
    def _left_unrepaired(self) -> bool:
        if not (self.request.repair and self.standing):
            return False
        selected = select_nodes(self.project, self.request.select, self.request.exclude)
        return bool(self.standing.failure) or any(
            each.state == "stale" for node, each in self.marts.items() if node in selected
        )

    @cached_property
    def root_causes(self) -> list[Entry]:
        """Those that hold back the most come first."""
        held_back: dict[str, set[str]] = defaultdict(set)
        for day in self.days:
            for node, outcome in day.outcomes.items():
                # A cause of another date is named with that date already.
                for cause in set(outcome.blocked_by) - {node} if outcome.kind == Kind.MART else ():
                    held_back[dated(cause, day.run_date) if cause in day.outcomes else cause].add(
                        self.project.label(node)
                    )

        def marts_behind(day: DayResult, node: str) -> list[str]:
            return sorted(held_back[dated(node, day.run_date)]) if self.flow_run_id else self.project.marts_below(node)

        causes = [
            replace(self._entry(day, outcome), held_back=tuple(marts_behind(day, node)))
            for day in self.days
            for node, outcome in day.outcomes.items()
            if outcome.is_root_cause
        ]
        return sorted(causes, key=lambda cause: (-len(cause.held_back), cause.label))

    @property
    def warned(self) -> list[Entry]:
        return self.entries(lambda outcome: outcome.has_warnings)

    @property
    def waived(self) -> list[Entry]:
        return self.entries(lambda outcome: outcome.status == Status.WAIVED)

    @property
    def cancelled(self) -> list[str]:
        """The labels of what a stop has cut off, each once. Those that were under way come first."""
        cut_off = [each for each in self.outcomes if each.status == Status.CANCELLED]
        ordered = sorted(cut_off, key=lambda each: (each.started_at is None, each.kind != Kind.MART, each.id))
        return [self.project.label(node) for node in dict.fromkeys(each.id for each in ordered)]

    @property
    def jobs(self) -> list[Job]:
        outcomes = [*self.outcomes, *(each.outcome for each in self.mends)]
        return [*(job for outcome in outcomes for job in outcome.jobs), *self.watching]

    @property
    def cost(self) -> str:
        """Empty if no job has run."""
        billed = in_bytes(sum(job.bytes_billed or 0 for job in self.watching))
        watching = f" Watching for changed rows took {billed} of that." if self.watching else ""
        return f"{describe_jobs(self.jobs)}.{watching}" if self.jobs else ""

    @property
    def critical_path(self) -> str | None:
        """Of a run of one date."""
        path = critical_path(self.days[0].plan, self.days[0].outcomes) if not self.request.has_many_dates else None
        if path is None or self.flow_run_id is None:
            return None
        labels = [self.project.label(node) for node in path.nodes]
        shown = labels if len(labels) <= 10 else [*labels[:5], f"({len(labels) - 9:,} more)", *labels[-4:]]
        return f"{' -> '.join(shown)}: {path.breakdown}"

    @property
    def resume_command(self) -> str | None:
        if self.flow_run_id is None or not (self.result == "stopped" or self.root_causes or self.stray_errors):
            return None
        causes = [each.outcome for each in self.root_causes]
        # A mart that is blocked by a missing date would be blocked again, so the remedy for that date comes first.
        if causes and all(each.status == Status.BLOCKED for each in causes) and self._advice(comes_first=True):
            return None
        lacking = {self.project.label(parent) for day in self.days for parent in day.plan.outside}
        request = going_on(self.request, causes, sorted(lacking)).waiving(self._unused_waivers)
        return command_for(request, self.project.settings.names)

    @property
    def _unused_waivers(self) -> list[str]:
        """One that was used is in the record, which a resumed run honours. A backfill's are for dates to come too."""
        used = {name for each in self.waived for name in (each.outcome.id, each.label)}
        return [name for name in self.request.waive if self.request.has_many_dates or name.strip() not in used]

    @property
    def can_be_retried(self) -> bool:
        """Whether Prefect's Retry does as the command that resumes it would."""
        return self.request.is_deployed and not any(each.outcome.rollback_to for each in self.root_causes)

    @cached_property
    def marts(self) -> dict[str, MartStatus]:
        """What is out of date now, apart from the dates that this run has just failed to build."""
        unbuilt = {
            (node, day.run_date) for day in self.days for node, outcome in day.outcomes.items() if outcome.causes
        }
        return statuses(self.project, self._states, lambda node, day: (node, day) in unbuilt)

    @cached_property
    def _states(self) -> Mapping[str, MartState]:
        """A table that this run has built is as fresh as it can be, however often its sources change."""
        states = self.standing.states if self.standing else {}
        changed = self.standing.changed_sources.values() if self.standing else ()
        unbuilt = {mart for marts in changed for mart in marts} | {each.id for each in self.outcomes if each.causes}
        return {
            node: replace(each, verdicts={}) if each.is_behind and node not in unbuilt else each
            for node, each in states.items()
        }

    @property
    def state(self) -> str:
        """Such as "20 marts, all current." Empty for `validate`."""
        if self.standing is None:
            is_a_run = self.flow_run_id or self.was_cut_short
            return (
                "The run did not get to its end, so `martflow status` must tell what is out of date."
                if is_a_run
                else ""
            )
        if self.standing.failure:
            return f"What is out of date cannot be told: {self.standing.failure}"
        return state_line(worth_counting(self.project, statuses(self.project, self._states)))

    @property
    def mended(self) -> list[str]:
        return mend_sentences(self.project, self.mends)

    @property
    def out_of_date(self) -> list[str]:
        """Sentences, those that call for a repair first."""
        older = [each.label for each in self.marts.values() if each.redefined or each.on_older_sql]
        return [
            *(sentence for each in self.marts.values() for sentence in each.faults),
            *(sentence for each in self.marts.values() for sentence in each.corrections),
            *(sentence for sentence, _ in self._changed_sources),
            *([f"Built in part or whole with older SQL: {listed(older, most=10)}."] if older else []),
        ]

    def _advice(self, comes_first: bool) -> Advice:
        return advice(self.marts, fresh(self.request), self.project, comes_first)

    @property
    def remedies(self) -> list[tuple[str, str]]:
        """For what is out of date: a few words each, and a command. They come after the one that resumes."""
        selectors = [each for _, selection in self._changed_sources for each in selection]
        again = replace(fresh(self.request), first=self.request.first, select=selectors)
        return [
            *self._advice(comes_first=not self.resume_command),
            *([("To build their readers again", command_for(again, self.project.settings.names))] if selectors else []),
            *self._giving_up,
        ]

    @property
    def _giving_up(self) -> Advice:
        """A repair would fail for ever on dates that have no rows, if a suite wants some."""
        if not self.request.repair:
            return []
        unbuilt = [each for each in self.outcomes if each.causes and self.project.keeps_history(each.id)]
        empty = {each.id for each in unbuilt if each.is_rejected and each.rows == 0}
        otherwise = {each.id for each in unbuilt if not (each.is_rejected and each.rows == 0)}
        # Accepting takes every listed date of a mart, so it must have no other.
        marts = sorted(node for node in empty - otherwise if node in self.marts and not self.marts[node].ways)
        if not marts:
            return []
        request = replace(fresh(self.request), repair=True, select=[*map(self.project.label, marts)], exclude=())
        return [("Or, if those dates should have no rows, to go without them", f"{request.command} --accept")]

    @cached_property
    def _changed_sources(self) -> list[tuple[str, list[str]]]:
        """A sentence for each, and the selectors of what must follow it."""
        label, found = self.project.label, []
        for source, readers in (self.standing.changed_sources if self.standing else {}).items():
            sentence = f"{label(source)} has changed since {listed([*map(label, readers)])} read it."
            found.append((sentence, [f"{label(source)}+"]))
        return found

    @property
    def warnings(self) -> list[Problem]:
        outcomes = [*self.outcomes, *(each.outcome for each in self.mends)]
        own = {each for outcome in outcomes for each in outcome.warnings}
        own |= {Problem(Location("martflow"), each) for each in (self.standing.warnings if self.standing else ())}
        return sorted(own.union(*(day.plan.warnings for day in self.days)))

    @property
    def stray_errors(self) -> list[Problem]:
        """Errors that no failed node reports."""
        errors = {error for day in self.days for error in day.plan.errors} & {*self.project.stray_problems}
        return sorted(errors) + self._record_errors

    @property
    def _record_errors(self) -> list[Problem]:
        lost = "the run record could not be written, so later runs can neither resume nor learn from this one"
        return [Problem(Location("the run record"), f"{lost}: {self.record_failure}")] if self.record_failure else []

    @property
    def counts(self) -> str:
        """Such as "15 marts: 12 succeeded, 1 failed, 2 blocked; 6 sources: 6 succeeded"."""
        parts = []
        for kind in (Kind.MART, Kind.FUNCTION, Kind.SOURCE, Kind.VALIDATION):
            if outcomes := [outcome for outcome in self.outcomes if outcome.kind == kind]:
                statuses, nodes = Counter(each.status for each in outcomes), len({each.id for each in outcomes})
                details = ", ".join(f"{statuses[status]:,} {status}" for status in Status if statuses[status])
                times = counted(len(outcomes), "build" if kind.is_built else "check")
                parts.append(
                    f"{counted(nodes, kind.value)}{f' in {times}' if len(outcomes) > nodes else ''}: {details}"
                )
        dates = f"Over {counted(len(self.days), 'date')}, " if self.request.has_many_dates else ""
        return dates + ("; ".join(parts) or "nothing to build")

    @property
    def verdict(self) -> str:
        """One line that names the causes."""
        causes = [cause.label for cause in self.root_causes] + [str(each.location) for each in self.stray_errors]
        named = f"{counted(len(causes), 'root cause')}: {listed(causes, most=20)}. " if causes else ""
        cancelled = f"Cancelled: {listed(self.cancelled, most=10)}. " if self.cancelled else ""
        return f"{named}{cancelled}{self.counts}."

    def to_json(self) -> dict[str, object]:
        runs: list[dict[str, object]] = [
            {
                "date": day.run_date.isoformat(),
                "flow_run_id": self.flow_run_id,
                "nodes": [
                    self._with_dates(outcome, day.run_date).to_json() for _, outcome in sorted(day.outcomes.items())
                ],
                "errors": [error.to_json() for error in (*day.plan.errors, *self._record_errors)],
                "warnings": [warning.to_json() for warning in replace(self, days=[day]).warnings],
            }
            for day in self.days
        ]
        listed_marts = {
            node: each.to_json()
            for node, each in self.marts.items()
            if each.faults or each.rewritten or each.redefined or each.on_older_sql
        }
        changed = dict(self.standing.changed_sources) if self.standing else {}
        return ({"runs": runs} if self.request.has_many_dates else runs[0]) | {
            "out_of_date": listed_marts,
            "changed_sources": changed,
            "mended": mends_json(self.mends),
            **sandbox_json(self.standing),
        }

    def _with_dates(self, outcome: Outcome, run_date: date) -> Outcome:
        if not (status := self.marts.get(outcome.id)):
            return outcome
        earlier = tuple(day for day in status.missing if day < run_date)
        return replace(outcome, missing_dates=earlier or outcome.missing_dates, stale_dates=tuple(status.stale))
