"""The result of a run, of one date or many, arranged for whoever must act on it: root causes first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import Literal

from martflow.planning.outcomes import Job, Outcome, Status
from martflow.planning.plan import Plan, dated
from martflow.planning.progress import Snapshot, result_of
from martflow.planning.request import Request
from martflow.problems import Location, Problem, counted, listed
from martflow.project.graph import Graph
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.project.selectors import select_nodes
from martflow.reporting.commands import command_for
from martflow.reporting.critical_path import critical_path
from martflow.reporting.sandbox import sandbox_json
from martflow.reporting.status import MartStatus, advice, statuses
from martflow.run.standing import Standing
from martflow.run.state import Day, Run


@dataclass(frozen=True)
class DayResult:
    run_date: date
    plan: Plan
    outcomes: Mapping[str, Outcome]

    @property
    def result(self) -> str:
        return result_of(Snapshot(len(self.plan.kinds), self.outcomes, (), ()))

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

    @classmethod
    def of(cls, run: Run, days: Sequence[Day] = ()) -> "Summary":
        """Of the whole run, unless some days are named."""

        def result(day: Day) -> DayResult:
            stopped = partial(Outcome, status=Status.CANCELLED, message="the run was stopped first.")
            outcomes = {
                node: day.progress.outcome(node) or stopped(node, kind) for node, kind in day.plan.kinds.items()
            }
            return DayResult(day.run_date, day.plan, outcomes)

        request = replace(run.request, first=days[0].run_date, last=None, repair=False) if days else run.request
        cautions = run.passes[0].plan.timetable.cautions
        return cls(
            run.project,
            request,
            [*map(result, days or run.days)],
            run.seconds,
            run.flow_run_id,
            cautions,
            None if days else run.standing,
            run.record_failure,
        )

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return [outcome for day in self.days for outcome in day.outcomes.values()]

    def entries(self, wanted: Callable[[Outcome], object]) -> list[Entry]:
        return [self._entry(day, each) for day in self.days for each in day.outcomes.values() if wanted(each)]

    def _entry(self, day: DayResult, outcome: Outcome) -> Entry:
        label = self.project.label(outcome.id)
        return Entry(
            outcome,
            dated(label, day.run_date) if self.request.has_many_dates else label,
            self.project.owner(outcome.id),
        )

    @cached_property
    def result(self) -> Literal["stopped", "failed", "succeeded"]:
        statuses = {outcome.status for outcome in self.outcomes}
        if Status.CANCELLED in statuses:
            return "stopped"
        has_errors = self.record_failure or any(day.plan.errors for day in self.days) or self._left_unrepaired
        return "failed" if has_errors or statuses & {Status.FAILED, Status.BLOCKED} else "succeeded"

    @property
    def _left_unrepaired(self) -> bool:
        if not (self.request.repair and self.standing):
            return False
        selected = select_nodes(self.project, self.request.select, self.request.exclude)
        return bool(self.standing.failure) or any(each.faults for node, each in self.marts.items() if node in selected)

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
    def jobs(self) -> list[Job]:
        return [job for outcome in self.outcomes for job in outcome.jobs]

    @property
    def critical_path(self) -> str | None:
        """Of a run of one date."""
        path = critical_path(self.days[0].plan, self.days[0].outcomes) if len(self.days) == 1 else None
        if path is None or self.flow_run_id is None:
            return None
        labels = [self.project.label(node) for node in path.nodes]
        shown = labels if len(labels) <= 10 else [*labels[:5], f"({len(labels) - 9:,} more)", *labels[-4:]]
        return f"{' -> '.join(shown)}: {path.breakdown}"

    @property
    def resume_command(self) -> str | None:
        if self.flow_run_id is None or not (self.result == "stopped" or self.root_causes or self.stray_errors):
            return None
        lacking = {self.project.label(parent) for day in self.days for parent in day.plan.outside}
        return command_for(self.request.resumed(sorted(lacking)), self.project.settings.names)

    @cached_property
    def marts(self) -> dict[str, MartStatus]:
        """What is out of date now, apart from the dates that this run has just failed to build."""
        survey = self.standing.survey if self.standing else None
        unbuilt = {
            (node, day.run_date) for day in self.days for node, outcome in day.outcomes.items() if outcome.causes
        }
        return statuses(survey, survey.own_faults, lambda node, day: (node, day) in unbuilt) if survey else {}

    @property
    def out_of_date(self) -> list[str]:
        """Sentences, those that call for a repair first."""
        older = [each.label for each in self.marts.values() if each.redefined or each.on_older_sql]
        failure = self.standing.failure if self.standing else None
        return [
            *(sentence for each in self.marts.values() for sentence in each.faults),
            *(sentence for sentence, _ in self._changed_sources),
            *([f"Built in part or whole with older SQL: {listed(older, most=10)}."] if older else []),
            *([f"What is out of date cannot be told: {failure}"] if failure else []),
        ]

    @property
    def remedies(self) -> list[tuple[str, str]]:
        """For what is out of date: a few words each, and a command."""
        asked, names = self.request, self.project.settings.names
        anew = Request(
            root=asked.root, target=asked.target, is_deployed=asked.is_deployed, project_dir=asked.project_dir
        )
        selectors = [each for _, selection in self._changed_sources for each in selection]
        again = command_for(replace(anew, first=asked.first, select=selectors), names)
        return [
            *advice(self.marts.values(), replace(anew, repair=True), names),
            *([("To build their readers again", again)] if selectors else []),
        ]

    @cached_property
    def _changed_sources(self) -> list[tuple[str, list[str]]]:
        """A sentence for each, and the selectors of what must follow it."""
        label, found = self.project.label, []
        for source, readers in (self.standing.changed_sources if self.standing else {}).items():
            can_run_again = any(not self.project.marts[each].mode.takes_each_date_once for each in readers)
            sentence = f"{label(source)} has changed since {listed([*map(label, readers)])} read it."
            found.append((sentence, [f"{label(source)}+"] if can_run_again else []))
        return found

    @property
    def warnings(self) -> list[Problem]:
        own = {each for outcome in self.outcomes for each in outcome.warnings}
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
            if statuses := Counter(outcome.status for outcome in self.outcomes if outcome.kind == kind):
                details = ", ".join(f"{statuses[status]:,} {status}" for status in Status if statuses[status])
                parts.append(f"{counted(statuses.total(), kind.value)}: {details}")
        dates = f"Over {counted(len(self.days), 'date')}, " if self.request.has_many_dates else ""
        return dates + ("; ".join(parts) or "nothing to build")

    @property
    def verdict(self) -> str:
        """One line that names the causes."""
        causes = [cause.label for cause in self.root_causes] + [str(each.location) for each in self.stray_errors]
        named = f"{counted(len(causes), 'root cause')}: {listed(causes, most=20)}. " if causes else ""
        return f"{named}{self.counts}."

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
            if each.faults or each.redefined or each.on_older_sql
        }
        changed = dict(self.standing.changed_sources) if self.standing else {}
        return ({"runs": runs} if self.request.has_many_dates else runs[0]) | {
            "out_of_date": listed_marts,
            "changed_sources": changed,
            **sandbox_json(self.standing),
        }

    def _with_dates(self, outcome: Outcome, run_date: date) -> Outcome:
        if not (status := self.marts.get(outcome.id)):
            return outcome
        earlier = tuple(day for day in status.missing if day < run_date)
        return replace(outcome, missing_dates=earlier or outcome.missing_dates, stale_dates=tuple(status.stale))
