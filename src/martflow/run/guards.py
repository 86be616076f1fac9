"""The verdicts of sources and validations. Each is found once for a date, when a task or a mart first needs it."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cache

from martflow.modes.table import Table
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Step
from martflow.planning.planner import RunPlan
from martflow.planning.waivers import Waiver
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.calendar import date_spans
from martflow.project.nodes import Kind, suite_id
from martflow.project.selectors import named_nodes
from martflow.run.rejections import found_bad_rows, shown_table
from martflow.run.sources import await_source
from martflow.run.state import Run
from martflow.run.work import Logger, Turn, Work, causes_of
from martflow.validation.run import let_pass, run_validation
from martflow.warehouse.protocol import Staged
from martflow.warehouse.stop import StoppedError, TimedOutError

# In an outage of the warehouse, asking for a waiver must not delay the news of a failure.
_WAIVER_PATIENCE = 20


class Guards:
    def __init__(self, run: Run) -> None:
        self._run, self._project = run, run.project
        self._is_dated = cache(run.planner.looks_at_the_date)
        self._steps = {step.suite.id: step.suite for step in run.plan.steps.values() if step.suite} | {**run.plan.steps}
        self._verdicts: dict[tuple[str, date | None], tuple[date, Outcome]] = {}
        self._locks: dict[tuple[str, date | None], threading.Lock] = {}

    def run_task(self, step: Step, turn: Turn, planned: RunPlan) -> None:
        """A suite with a `date_column` also checks every day that has changed since it last passed."""
        run, node = self._run, step.id
        changed, seen_at = self._changed_days(node)
        if reason := self._why_not_due(node):
            run.report(planned.ask.first, Work(run, node, planned.ask.first, turn.logger).ended(Status.SKIPPED, reason))
            return
        if run.request.has_many_dates:
            days = sorted({*planned.dates.get(node, ()), *changed})
            learns = node in self._project.validations and self._project.validations[node].learned_bounds
            if not learns:
                turn.side_by_side(lambda day: self.verdict(node, day, turn.logger), days)
            for day in days:
                run.stop.check()
                self.verdict(node, day, turn.logger)
        else:
            self._tonight(step, turn, [day for day in changed if day != run.planned.ask.first])
        if seen_at and not run.failures.get(node) and not run.stop.requested:
            run.stored.notes.set(node, seen_at)
        source, has_run = shown_table(self._project, node), not run.request.has_many_dates or planned.dates.get(node)
        if (
            source
            and source in self._project.sources
            and has_run
            and not (run.failures.get(node) or run.stop.requested)
        ):
            run.stored.rejections.clear_shown(source)

    def _why_not_due(self, node: str) -> str | None:
        """A + can reach the suite of a mart that the run leaves alone, and that has no rows for it yet."""
        run, project = self._run, self._project
        if run.request.has_many_dates or not project.is_own_suite(node) or run.warehouse.placement.sandbox:
            return None
        mart, day = str(project.validations[node].table), run.planned.ask.first
        latest = run.survey.state(mart).latest
        is_by_date = project.keeps_history(mart) or (project.checks_staged_rows(node) and self._is_dated(node))
        has_rows = latest and (not is_by_date or latest == day or (project.keeps_history(mart) and latest > day))
        if has_rows or mart in run.selected or node in named_nodes(project, run.request.select):
            return None
        return f"{project.label(mart)} is not selected, and has no rows for {day}. The suite runs when it is built."

    def of_a_mart(self, work: Work, staged: Staged | None) -> Outcome:
        """Its own suite, within its turn. Without staged rows, it checks the table or the view as it stands."""
        table = str(self._project.validations[work.node].table)
        outcome = self._with_rejected_dates(work, staged, self.evaluate(work, staged))
        if self._project.is_view(table):
            self._verdicts[self._key(work.node, work.run_date)] = (work.run_date, outcome)
        if outcome.status != Status.CANCELLED:
            rejected = staged.table if staged and outcome.status == Status.FAILED else None
            self._run.stored.rejections.set_staged(self._project.marts[table], work.run_date, rejected)
        return outcome

    def _with_rejected_dates(self, work: Work, staged: Staged | None, outcome: Outcome) -> Outcome:
        """A view goes on showing the rows of a date that has failed, so they are checked until they pass."""
        table = shown_table(self._project, work.node)
        if table is None or table not in self._project.marts or not self._is_dated(work.node):
            return outcome
        earlier = (day for day in self._run.stored.rejections.shown_dates(table) if day != work.run_date)
        checked = {day: self.evaluate(replace(work, run_date=day), staged, may_be_waived=True) for day in earlier}
        failed = {day: each for day, each in checked.items() if found_bad_rows(each, is_dated=True)}
        return self._held_back_by(outcome, failed, "are still rejected")

    def _note_what_views_show(self, work: Work, outcome: Outcome) -> None:
        if table := shown_table(self._project, work.node):
            self._run.stored.rejections.note_shown(table, work.run_date, outcome, self._is_dated(work.node))
            for node in [table] if table in self._project.marts else self._project.graph.children[table]:
                self._run.survey.forget(node)

    def _tonight(self, step: Step, turn: Turn, changed: list[date]) -> None:
        """The tables below take in all days at once, so a bad past day holds them back as tonight's would."""
        day = self._run.planned.ask.first
        work = Work(self._run, step.id, day, turn.logger)
        outcome = self._with_rejected_dates(work, None, self.evaluate(work, turn=turn))
        self._verdicts[self._key(step.id, day)] = (day, outcome)
        others = {each: self.verdict(step.id, each, turn.logger, may_be_waived=True)[1] for each in changed}
        failed = {each: other for each, other in others.items() if other.status in (Status.FAILED, Status.CANCELLED)}
        self._run.report(day, self._held_back_by(outcome, failed, "have changed since they last passed"))

    def _held_back_by(self, outcome: Outcome, failed: Mapping[date, Outcome], why: str) -> Outcome:
        if not failed or outcome.status == Status.FAILED:
            return outcome
        day, first = min(failed.items())
        message = f"the rows of {date_spans(sorted(failed))} {why}. On {day}: {first.message}"
        return replace(first, message=message, started_at=outcome.started_at, jobs=(), ended_at=self._run.now())

    def _changed_days(self, node: str) -> tuple[list[date], int]:
        """With the version of the look that found them."""
        run, validation = self._run, self._project.validations.get(node)
        source = str(validation.table) if validation and node == suite_id(validation.table) else ""
        watch = run.stored.looks.watches.of_suite(source) if source in self._project.sources else None
        look = run.stored.looks.refresh(source, [watch]) if watch else None
        if watch is None or look is None:
            return [], 0
        passed_at, days = run.stored.notes.get(node, int) or 0, look.series[watch.key].days
        last = (run.stored.through(source) or run.stored.started or date.min).toordinal()
        changed = (day for day, each in days.by_day.items() if each.rows and each.changed_at > passed_at)
        return [date.fromordinal(day) for day in sorted(changed) if days.oldest <= day <= last], look.at

    def _key(self, node: str, day: date) -> tuple[str, date | None]:
        return node, day if self._is_dated(node) else None

    def verdict(self, node: str, day: date, logger: Logger, may_be_waived: bool = False) -> tuple[date, Outcome]:
        """With the date for which it was found. That is another, if the guard does not look at the date."""
        key = self._key(node, day)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._verdicts:
                work, causes = Work(self._run, node, day, logger), self._causes_above(node, day, logger)
                outcome = work.blocked(causes) if causes else self.evaluate(work, may_be_waived=may_be_waived)
                self._verdicts[key] = (day, outcome)
                self._run.report(day, outcome)
            return self._verdicts[key]

    def causes(self, node: str, day: date, logger: Logger) -> list[str]:
        """Those that a guard holds against a date."""
        if node not in self._run.selected:
            return []
        on, outcome = self.verdict(node, day, logger)
        self._run.stop.check()
        return causes_of(self._run, outcome, on)

    def _causes_above(self, node: str, day: date, logger: Logger) -> list[str]:
        run, causes = self._run, []
        for parent in self._project.through_views(node):
            if parent not in self._project.marts:
                causes += [] if self._project.checks_staged_rows(parent) else self.causes(parent, day, logger)
            elif run.request.has_many_dates:
                failed = {
                    on: each
                    for on, each in run.failures.get(parent, {}).items()
                    if on == day or not self._is_dated(node)
                }
                causes += (cause for on, each in failed.items() for cause in causes_of(run, each, on))
        return causes

    def evaluate(
        self, work: Work, staged: Staged | None = None, turn: Turn | None = None, may_be_waived: bool = False
    ) -> Outcome:
        """`staged` are the rows that a mart's own suite checks. With a turn, a source is waited for."""
        step = self._steps.get(work.node) or Step(work.node, self._project.kind(work.node))
        if step.failure:
            outcome = work.ended(Status.FAILED, step.failure)
        elif step.kind == Kind.SOURCE:
            outcome = work.attempt(lambda: await_source(work, turn, may_wait=not step.waiver))
        else:
            outcome = work.attempt(lambda: self._unless_rows_are_to_come(work, staged, self._validate(work, staged)))
        if outcome.status == Status.FAILED:
            # A night's waiver is for its own date, and for the changed days that are checked with it.
            run = self._run
            is_for_it = may_be_waived or run.request.has_many_dates or work.run_date == run.planned.ask.first
            step = step if is_for_it else replace(step, waiver=None)
            outcome = self._waived_if_covered(work, step, outcome, bool(staged))
        if staged is None:
            self._note_what_views_show(work, outcome)
        return outcome

    def _validate(self, work: Work, staged: Staged | None) -> Outcome:
        run, day, validation = self._run, work.run_date, self._project.validations[work.node]
        run.sandbox_tables.bind_views(work.node, work.warehouse, day, also=() if staged else [str(validation.table)])
        earlier = run.observations.before(validation, day)
        outcome = run_validation(
            run.project,
            work.warehouse,
            validation,
            day,
            run.stop,
            staged,
            earlier,
            run.stored.restrictions,
            not run.request.is_deployed,
            as_in_a_night=True,
        )
        # Bounds that are still being learned pass anything, so the reason must not be that the results were lost.
        if outcome.status == Status.SUCCEEDED and any(finding.learning for finding in outcome.findings):
            lost, rules = run.observations.lost(validation, day), validation.learned_bounds
            if any(sum(rule.learns_from(each, day) for each in lost) >= rule.needed for _, rule in rules):
                cause = f"the run record lacks its results of {date_spans(lost)}"
                message = f"it has no bounds, since {cause}. Check the rows, and waive it."
                return replace(outcome, status=Status.FAILED, message=message)
        return outcome

    def _unless_rows_are_to_come(self, work: Work, staged: Staged | None, outcome: Outcome) -> Outcome:
        """A suite that fails only for want of rows is skipped, if an optional source has yet to bring them."""
        project, validation = self._project, self._project.validations[work.node]
        table, blocking = str(validation.table), [each for each in outcome.findings if each.blocks]
        if validation.is_check or not blocking or not all(each.found_no_rows for each in blocking):
            return outcome
        if staged and not staged.rows and self._holds_only_its_last_result(table):
            return outcome
        is_dated = any(suite.date_column for suite in validation.suites)
        for source in sorted(project.sources.keys() & project.graph.with_ancestors([table])):
            is_optional = project.sources[source].rule.optional
            if is_optional and ((source == table and is_dated) or self._is_late(source, work)):
                why = f"no rows to check for {work.run_date}: the optional source {project.label(source)} has none yet."
                return work.ended(Status.SKIPPED, why)
        return outcome

    def _holds_only_its_last_result(self, mart: str) -> bool:
        """An empty result would then take the place of all its rows. Only a table of one date is meant to have that."""
        mode = self._project.marts[mart].mode
        return (mode.name == Table.name or mode.is_final) and mart not in self._run.stored.inputs.dated_tables

    def _is_late(self, source: str, work: Work) -> bool:
        """A run that resumes, or that has not selected the source, has no verdict on it yet."""
        known = self._verdicts.get(self._key(source, work.run_date))
        outcome = known[1] if known else await_source(replace(work, node=source), None, may_wait=False)
        return outcome.status == Status.SKIPPED

    def _waived_if_covered(self, work: Work, step: Step, failure: Outcome, is_staged: bool) -> Outcome:
        reason = step.waiver
        if reason is None or (step.inherits_waiver and step.kind == Kind.VALIDATION):
            if (waiver := self._earlier_waiver(work, is_inherited=reason is not None)) is None:
                return failure
            if not waiver.covers(failure.findings):
                uncovered = f"Its earlier waiver ({waiver.reason}) holds only for what had failed then."
                return replace(failure, message=f"{failure.message}\n{uncovered}")
            reason = waiver.reason
        waived = let_pass(failure, Status.WAIVED) if is_staged else replace(failure, status=Status.WAIVED)
        return replace(waived, waiver=reason, message=f"waived: {reason}\n{waived.message}")

    def _earlier_waiver(self, work: Work, is_inherited: bool) -> Waiver | None:
        """It was given for the rows that its date had then, so a date that a person names again loses it."""
        run = self._run
        record = replace(run.record, stop=run.stop.within(_WAIVER_PATIENCE))
        try:
            waiver = record.waiver(work.node, work.run_date)
            # A recovery run beside this one may have let the node pass, and published what is below it.
            if waiver is None or waiver.given_at >= run.opened_at:
                return waiver
            is_inherited = is_inherited or not run.planned.ask.names(work.run_date)
            return waiver if is_inherited and not record.was_reloaded(work.run_date, waiver.given_at) else None
        except (WarehouseError, CannotStartError, StoppedError, TimedOutError) as error:
            work.logger.warning("Could not look for a waiver: %s", error)
            return None
