"""What each kind of step does once it has its turn."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from martflow.planning.outcomes import Outcome, Saving, Status
from martflow.planning.plan import Step
from martflow.planning.preflight import former_marts
from martflow.planning.progress import Activity
from martflow.planning.waivers import Waiver
from martflow.problems import CannotStartError, Location, Problem, WarehouseError, counted, listed
from martflow.project.calendar import date_spans
from martflow.project.models import format_duration
from martflow.project.nodes import Kind, suite_id
from martflow.run.descriptions import with_inherited_descriptions
from martflow.run.mart_build import (
    AlreadyAppliedError,
    MartBuild,
    PreviousDateMissingError,
    RollbackError,
    SupersededError,
)
from martflow.run.reading import ParentLacksDateError, RunReading
from martflow.run.renames import likely_renames
from martflow.run.state import Day
from martflow.run.unchanged import Unchanged
from martflow.validation.run import let_pass, run_validation
from martflow.warehouse.protocol import Charge, Staged, Warehouse
from martflow.warehouse.readiness import Probe
from martflow.warehouse.stop import StoppedError, TimedOutError

Logger = logging.Logger | logging.LoggerAdapter[Any]
# In an outage of the warehouse, asking for a waiver must not delay the news of a failure.
_WAIVER_PATIENCE = 20


class _RejectedError(Exception):
    def __init__(self, staged: Staged | None, causes: tuple[str, ...]) -> None:
        self.staged, self.causes = staged, causes


@dataclass(frozen=True)
class Assignment:
    day: Day
    step: Step
    blocked_by: tuple[str, ...] = ()
    staged: Staged | None = None
    """For a mart's own suite: the rows to check."""


@dataclass(frozen=True)
class StepRun:
    assignment: Assignment
    logger: Logger
    await_next_probe: Callable[[float, float], None]
    """Gives up the slot for at least a poll's length, but not past a time of the monotonic clock."""
    run_inner: Callable[[Assignment], Outcome]
    """Runs a mart's own suite as a task of its own."""

    @property
    def _day(self) -> Day:
        return self.assignment.day

    @property
    def _step(self) -> Step:
        return self.assignment.step

    @property
    def _label(self) -> str:
        return self._day.project.label(self._step.id)

    @cached_property
    def _charge(self) -> Charge:
        project, node = self._day.project, self._step.id
        validation = project.validations.get(node)
        mart = project.marts.get(str(validation.table) if validation else node)
        limit = (mart and mart.settings.maximum_bytes_billed) or project.settings.maximum_bytes_billed
        return Charge(self._day.run.flow_run_id or "", self._label, project.owner(node), limit)

    @cached_property
    def _warehouse(self) -> Warehouse:
        return self._day.run.warehouse.on_behalf_of(self._charge)

    def run(self) -> Outcome:
        """Never raises: whatever goes wrong is this step's outcome, and stays in its branch."""
        outcome = self._attempt()
        if outcome.status == Status.FAILED and not self._step.kind.is_built:
            outcome = self._waived_if_covered(outcome)
        suite = self._step.suite
        if suite and outcome.status != Status.CANCELLED and self._day.progress.outcome(suite.id) is None:
            self.run_inner(Assignment(self._day, replace(suite, skip=outcome.message), outcome.causes))
        return outcome

    def _waived_if_covered(self, failure: Outcome) -> Outcome:
        step = self._step
        reason = step.waiver
        if reason is None or (step.inherits_waiver and step.kind == Kind.VALIDATION):
            # A recovery run beside this one may have let the node pass, and published what is below it.
            if not (waiver := self._latest_waiver()) or (reason is None and waiver.given_at < self._day.run.opened_at):
                return failure
            if not waiver.covers(failure.findings):
                uncovered = f"Its earlier waiver ({waiver.reason}) holds only for what had failed then."
                return replace(failure, message=f"{failure.message}\n{uncovered}")
            reason = waiver.reason
        waived = let_pass(failure, Status.WAIVED) if self.assignment.staged else replace(failure, status=Status.WAIVED)
        return replace(waived, waiver=reason, message=f"waived: {reason}\n{waived.message}")

    def _latest_waiver(self) -> Waiver | None:
        run = self._day.run
        try:
            return replace(run.record, stop=run.stop.within(_WAIVER_PATIENCE)).waiver(self._step.id, self._day.run_date)
        except (WarehouseError, CannotStartError, StoppedError, TimedOutError) as error:
            self.logger.warning("Could not look for a waiver: %s", error)
            return None

    def _attempt(self) -> Outcome:
        step, run = self._step, self._day.run
        if causes := self.assignment.blocked_by:
            labels = [run.project.label(cause) for cause in causes]
            return replace(self._ended(Status.BLOCKED, f"held back by {listed(labels)}."), blocked_by=causes)
        if step.skip:
            return self._ended(Status.SKIPPED, step.skip)
        if step.failure:
            return self._ended(Status.FAILED, step.failure)
        started = run.now()
        self._day.progress.update(Activity(step.id, started))
        try:
            run.sandbox_tables.prepare(step.id, self._warehouse, self._day.run_date, self._day.timetable)
            match step.kind:
                case Kind.SOURCE:
                    outcome = self._await_source(started)
                case Kind.VALIDATION:
                    outcome = self._validate()
                case Kind.MART | Kind.FUNCTION:
                    outcome = self._build_mart()
        except StoppedError:
            outcome = self._ended(Status.CANCELLED, "the run was stopped.")
        except WarehouseError as error:
            outcome = self._ended(Status.FAILED, str(error))
        except Exception as error:
            self.logger.exception("%s: unexpected error", self._label)
            outcome = self._ended(Status.FAILED, f"unexpected {type(error).__name__}: {error}")
        return replace(outcome, started_at=started, jobs=tuple(self._charge.jobs))

    def _ended(self, status: Status, message: str, rows: int | None = None) -> Outcome:
        return Outcome(self._step.id, self._step.kind, status, message, ended_at=self._day.run.now(), rows=rows)

    def _build_mart(self) -> Outcome:
        day, mart = self._day, with_inherited_descriptions(self._day.project, self._warehouse, self._step.id)
        permissions = day.timetable.permissions(self._step.id, day.run_date)
        run, node, previous = day.run, self._step.id, day.run.passes[0].stored.previous
        validate = self._validate_staged if self._step.suite else None
        reading = RunReading(
            run.holdings, node, day.run_date, run.loaded_at, day.plan.touched, node not in previous.publishes
        )
        unchanged = None
        if day.project.settings.skip_unchanged and day.project.is_plain_table(node):
            is_asked_for = run.request.has_many_dates or permissions.full_refresh or permissions.reapply
            unchanged = Unchanged(
                run.holdings, node, day.run_date, () if is_asked_for else previous.receipts.get(node, ())
            )
        try:
            built = MartBuild(
                self._warehouse,
                day.project.settings,
                mart,
                day.run_date,
                permissions,
                run.stop,
                validate,
                reading,
                unchanged,
            ).run()
        except TimedOutError:
            limit = format_duration(mart.settings.timeout or 0)
            message = f"{mart.path}:1:1: the query timed out after {limit}. Make it faster, or raise its `timeout`."
            return self._ended(Status.FAILED, message)
        except _RejectedError as error:
            if error.staged is None:
                message = "its rows are unchanged, and now fail its suite."
                return replace(self._ended(Status.FAILED, message), blocked_by=error.causes)
            message = f"not published: its suite failed. All its staged rows are in {error.staged.whereabouts}."
            return replace(self._ended(Status.FAILED, message, error.staged.rows), blocked_by=error.causes)
        except RollbackError:
            if not (
                run.request.has_many_dates or (run.request.resume and not run.holdings.inputs.shows_one_state(node))
            ):
                raise
            return self._ended(Status.SKIPPED, "a run for a later date has published it meanwhile.")
        except SupersededError:
            return self._ended(Status.SKIPPED, "a run that began later has published it, with other SQL.")
        except AlreadyAppliedError:
            return self._ended(Status.SKIPPED, f"it has taken in {day.run_date} already. --reapply adds it again.")
        except ParentLacksDateError as error:
            return replace(self._ended(Status.BLOCKED, str(error)), blocked_by=(self._step.id,))
        except PreviousDateMissingError as error:
            message = f"it reads its own previous date, and lacks {date_spans(error.missing)}. Repair that first."
            held = replace(self._ended(Status.BLOCKED, message), blocked_by=(self._step.id,))
            return replace(held, missing_dates=tuple(error.missing))
        if mart.function:
            return self._ended(Status.SUCCEEDED, "unchanged." if built.is_unchanged else "created.")
        receipt = built.receipt
        if receipt and receipt.seal and unchanged and (verdict := day.progress.outcome(suite_id(node))):
            is_clean = verdict.status == Status.SUCCEEDED and not verdict.has_warnings
            receipt = receipt._replace(passed=unchanged.suite_digest if is_clean else "")
        if built.is_unchanged:
            saved = Saving(previous.usual_seconds.get(node, 0), previous.last_bytes.get(node, 0))
            message = "unchanged: its SQL and all that it reads are as they were when it was built."
            return replace(self._ended(Status.SKIPPED, message, built.rows), receipt=receipt, saved=saved)
        message = "published as a view." if built.rows is None else f"published {counted(built.rows, 'row')}."
        warnings = set(self._charge.warnings)
        if node not in previous.publishes:
            warnings.update(likely_renames(self._warehouse, mart, former_marts(day.project, previous), run.stop))
        if built.emptied:
            emptied = f"it emptied {date_spans(list(built.emptied))}, which had rows"
            warnings.add(Problem(Location(mart.path), f"{emptied}. Each run replaces its whole partition_window."))
        for warning in sorted(warnings):
            self.logger.warning("%s: %s", self._label, warning)
        return replace(
            self._ended(Status.SUCCEEDED, message, built.rows),
            receipt=receipt,
            is_published_again=built.is_published_again,
            warnings=tuple(sorted(warnings)),
        )

    def _validate_staged(self, staged: Staged | None) -> None:
        if self._step.suite:
            verdict = self.run_inner(Assignment(self._day, self._step.suite, staged=staged))
            self._day.run.stop.check()
            if verdict.causes:
                raise _RejectedError(staged, verdict.causes)

    def _validate(self) -> Outcome:
        day, validation = self._day, self._day.project.validations[self._step.id]
        earlier = day.observations.before(validation, day.run_date)
        outcome = run_validation(
            day.project, self._warehouse, validation, day.run_date, day.run.stop, self.assignment.staged, earlier
        )
        # Bounds that are still being learned pass anything, so the reason must not be that the results were lost.
        if outcome.status == Status.SUCCEEDED and any(finding.learning for finding in outcome.findings):
            lost = day.observations.lost(validation, day.run_date)
            rules = validation.learned_bounds
            if any(sum(rule.learns_from(each, day.run_date) for each in lost) >= rule.needed for _, rule in rules):
                cause = f"the run record lacks its results of {date_spans(lost)}"
                message = f"it has no bounds, since {cause}. Check the rows, and waive it."
                return replace(outcome, status=Status.FAILED, message=message)
        return outcome

    def _await_source(self, started: datetime) -> Outcome:
        day, source = self._day, self._day.project.sources[self._step.id]
        probe = Probe(day.project, self._warehouse, source, day.run_date, day.run.stop)
        wait = 0 if self._step.waiver or day.run.request.has_many_dates else source.rule.wait
        give_up_at = time.monotonic() + wait
        reported = None
        while True:
            last = time.monotonic() >= give_up_at
            result = probe.run(last)
            day.run.holdings.forget_version(self._step.id)
            if result.ready:
                return self._ended(Status.SUCCEEDED, f"ready: {result.seen}")
            if last:
                prefix = f"not ready after waiting {format_duration(wait)}. Last seen: " if wait else ""
                return self._ended(Status.FAILED, prefix + result.seen)
            if result.seen != reported:
                reported = result.seen
                self.logger.info("%s: waiting up to %s; %s", self._label, format_duration(wait), reported)
                day.progress.update(Activity(self._step.id, started, reported, started + timedelta(seconds=wait)))
            self.await_next_probe(source.rule.poll, give_up_at)
