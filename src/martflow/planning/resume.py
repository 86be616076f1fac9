"""Decides what a resumed run can leave alone."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime

from martflow.planning.faults import Cause
from martflow.planning.outcomes import Status
from martflow.planning.plan import Plan, dated
from martflow.planning.previous_runs import PreviousRuns
from martflow.planning.staleness import Survey
from martflow.project.project import Project
from martflow.project.yaml_file import as_text

# Editing these changes no row and no verdict.
_INERT = {
    *("description", "owner", "tags", "notes", "key", "applies_to"),
    *("deadline", "timeout", "maximum_bytes_billed", "wait", "poll", "look_back_days", "look_ahead_days"),
    *("page", "columns"),
}


def definition_hash(project: Project, node: str) -> str:
    if mart := project.marts.get(node):
        sql = mart.sql + (mart.function.signature if mart.function else "")
        settings = mart.settings.model_dump(exclude=_INERT, exclude_defaults=True)
        settings |= {"columns": types} if (types := mart.settings.column_types) else {}
    elif source := project.sources.get(node):
        sql, settings = "", source.rule.model_dump(exclude=_INERT, exclude_defaults=True)
    else:
        validation = project.validations[node]
        settings, *shared = (suite.model_dump(exclude=_INERT, exclude_defaults=True) for suite in validation.suites)
        # 007 and 7 are one number, but two codes.
        spelled = [each.written for each in validation.entries if each.written != as_text(each.expectation.kwargs)]
        sql, settings = validation.sql or "", settings | ({"more": [shared, spelled]} if shared or spelled else {})
    return hashlib.sha256(repr((sql.strip(), sorted(settings.items()))).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ResumeRule:
    project: Project
    previous: Mapping[date, PreviousRuns]
    survey: Survey
    began: datetime | None
    """For a backfill. What succeeded before it began was built from the old rows, and what succeeded since counts."""
    forced: Collection[str]

    def already_done(self, plan: Plan) -> dict[date, set[str]]:
        """By date, the nodes of a linked plan that have succeeded, and that nothing has made stale since."""
        nodes = {
            key: [node, *([suite.id] if (suite := plan.steps[key].suite) else ())]
            for key, (node, _) in plan.origins.items()
            if not plan.steps[key].skip and key not in plan.outside
        }
        stale = {key for key in nodes if not all(self._is_current(node, plan.origins[key][1]) for node in nodes[key])}
        # By the whole order, since building a date of a replayed mart again undoes its later dates.
        redone = plan.whole_order.with_descendants(stale) & nodes.keys()
        redone |= {guard for key in redone for guard in self._source_guards(plan, key)}
        done = defaultdict(set)
        for key in nodes.keys() - redone:
            done[plan.origins[key][1]].update(nodes[key])
        return done

    def _source_guards(self, plan: Plan, key: str) -> Iterator[str]:
        """A source may have been reloaded since its validations passed, so they run again before it is read again."""
        project, (node, day) = self.project, plan.origins[key]
        keys = {*plan.steps[key].parents, *(dated(each, day) for each in project.through_views(node))}
        for each in keys & plan.origins.keys():
            guard = plan.origins[each][0]
            is_guard = guard in project.validations and not project.is_own_suite(guard)
            reads_a_source = is_guard and any(parent in project.sources for parent in project.order.parents[guard])
            if reads_a_source:
                yield each

    def _is_current(self, node: str, day: date) -> bool:
        project, attempt = self.project, self.previous[day].last_attempt(node)
        if attempt is None or attempt.status not in (Status.SUCCEEDED, Status.WAIVED, Status.SKIPPED):
            return False
        if node in self.forced or attempt.definition != definition_hash(project, node):
            return False
        if project.problems_of([node]) and attempt.status != Status.WAIVED:
            return False
        if node in project.marts and not self._has_its_rows(node, day):
            return False
        return self.began is None or attempt.started_at >= self.began

    def _has_its_rows(self, node: str, day: date) -> bool:
        """Its table may have been dropped since, or what it read have changed."""
        survey = self.survey
        stale = {each for each, fault in survey.own_faults.get(node, {}).items() if fault.cause != Cause.MISSING}
        if node not in survey.held:
            return False
        if self.project.keeps_history(node):
            return day in survey.held[node].versions and day not in stale
        # A table that has moved on to a later date is that date's business.
        latest = survey.held[node].latest
        return (latest > day and node in survey.inputs.dated_tables) or not (
            stale or (latest < day and self.project.is_plain_table(node))
        )
