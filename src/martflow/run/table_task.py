"""The task of a `table`, a view or a function."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

from martflow.planning.choice import table_date
from martflow.planning.outcomes import Outcome, Saving, Status, bytes_billed
from martflow.problems import counted
from martflow.project.calendar import date_spans
from martflow.run.column_order import order_flags
from martflow.run.day_build import DayBuild, DaysBuilt
from martflow.run.descriptions import redescribe_function
from martflow.run.mart_build import MartBuild, RollbackError, until_not_overtaken
from martflow.run.mart_task import MartTask
from martflow.run.unchanged import Proof, Unchanged
from martflow.run.view_check import publish_view
from martflow.run.work import Work
from martflow.state.receipts import Stamp, version_after
from martflow.warehouse.protocol import TableInfo


@dataclass
class TableTask:
    task: MartTask

    def run(self) -> None:
        task, run = self.task, self.task.run
        # A plain night builds every table, so it need not judge any.
        is_asked_for = task.tonight and (not task.ask.resumes or self._is_a_checked_view)
        if run.request.has_many_dates:  # A night may have moved it on since the plan was made.
            run.stored.forget(task.node)
        day = task.tonight if is_asked_for else table_date(run.survey, task.node, task.ask)
        if day is None:
            return
        why = None if is_asked_for else next(iter(run.survey.state(task.node).verdicts.values()), None)
        work, causes = task.work(day), task.causes(day, {})
        if causes:
            outcome = work.blocked(causes)
        else:
            outcome = task.attempt(work, lambda: until_not_overtaken(lambda: self._build(work), run.stop))
        run.report(day, outcome, why)

    @property
    def _is_a_checked_view(self) -> bool:
        return bool(self.task.step.suite) and not self.task.mart.mode.stores_rows

    def _build(self, work: Work) -> Outcome:
        task, stored, mart = self.task, self.task.run.stored, self.task.mart
        task.run.sandbox_tables.prepare(task.node, work.warehouse, work.run_date, task.ask)
        build = task.builder(work)
        info = build.describe()
        held = info.stamp if info else None
        if held and self._would_roll_back(held, work.run_date):
            return self._left_as_it_is(work, held)
        if held:
            task.guard_newer_files(stored.definitions.translated(task.node, held.definition), held.loaded_at)
        day = self._date_of_its_rows(held, work.run_date)
        query = task.query(work, build.mart, day)
        stamp = self._stamp(held, day, query.tables_to_stage)
        is_same = held and (held.definition, held.lineage) == (stamp.definition, stamp.lineage)
        if mart.function and is_same and not task.ask.permissions.full_refresh:
            redescribe_function(work.warehouse, build.placed, info, task.run.stop)
            return replace(task.published(work, None), message="unchanged.")
        unchanged = Unchanged(task.run, task.node, stamp)
        if info and (task.tonight or mart.seed is not None) and (proof := unchanged.proof_for(info)):
            return self._leave_unchanged(work, build, info, unchanged, proof)
        with query.placed() as placed:
            if self._is_a_checked_view:
                publish_view(task, build, placed, stamp, info, work.run_date)
                return task.published(work, None)
            by_day = DayBuild(build, placed, unchanged)
            some = by_day.run(info) if info else None
            rows = some.rows if some else build.replace_all(placed, stamp, info)
        by_day.remember()
        outcome = _of_some_days(task.published(work, rows), some) if some else task.published(work, rows)
        if mart.function:
            return replace(outcome, message="created.")
        if any(job.is_restricted for job in work.charge.jobs):
            return outcome  # A policy can change what its query sees, and no table's version would tell.
        return replace(outcome, proof=unchanged.proof(stamp.version, rows, task.verdicts.get(day)))

    def _would_roll_back(self, held: Stamp, run_date: date) -> bool:
        given = self.task.ask.permissions
        return (
            self.task.mart.uses_run_date
            and run_date < held.run_date
            and not (given.allow_rollback or given.full_refresh)
        )

    def _left_as_it_is(self, work: Work, held: Stamp) -> Outcome:
        task = self.task
        task.refuse_a_mistyped_date(held.run_date)
        if task.was_asked_for_its_own_sake:
            raise RollbackError(task.mart, held.run_date, work.run_date)
        task.run.postponed.add(task.node)
        return work.ended(Status.SKIPPED, f"it holds the later date {held.run_date}, and is not rolled back.")

    def _date_of_its_rows(self, held: Stamp | None, run_date: date) -> date:
        """A table whose own SQL does not use the date is as fresh for the later one that it held."""
        task = self.task
        is_dated = task.node in task.run.stored.inputs.dated_tables
        if held is None or task.mart.uses_run_date or (is_dated and task.ask.permissions.allow_rollback):
            return run_date
        today = task.run.project.settings.latest_date(datetime.now(UTC))
        return held.run_date if run_date < held.run_date <= today else run_date

    def _stamp(self, held: Stamp | None, day: date, staged_anew: set[str]) -> Stamp:
        run, node = self.task.run, self.task.node
        stored, seen = run.stored, [held.version if held else 0]
        if stored.inputs.is_seen_through(node):
            # Its readers' receipts hold the digests of its inputs, so its rows must be no older than those.
            seen += (look.at for each in stored.inputs.direct(node) if (look := stored.looks.refresh(each)))
        seen += (run.survey.state(each).changed_at for each in stored.inputs.stored(node))
        parts = {each: stored.stamp(each) for each in stored.definitions.parts(node) if each not in staged_anew}
        return Stamp(
            self.task.mart.mode.stamp,
            day,
            version_after(*seen),
            stored.definitions.as_published(node, {each: stamp.definition for each, stamp in parts.items() if stamp}),
            run.survey.table_judge(node).digest(day) if self.task.mart.mode.stores_rows else "",
            run.loaded_at,
            order_flags(stored, node),
            follows=held.version if held else 0,
            lineage=stored.lineage(node),
        )

    def _leave_unchanged(
        self, work: Work, build: MartBuild, info: TableInfo, unchanged: Unchanged, proof: Proof
    ) -> Outcome:
        """Its rows keep their version, so its readers may be unchanged too. They now stand for this date."""
        task, previous = self.task, self.task.run.planner.previous
        assert info.stamp
        if task.step.suite and not (proof.passed and proof.passed == unchanged.suite_digest):
            task.validate(None, work.run_date)
        stamp = replace(unchanged.stamp, version=info.stamp.version, flags=info.stamp.flags, follows=None)
        work.warehouse.restamp(build.placed, stamp, info, task.run.stop)
        verdict = task.verdicts.get(work.run_date)
        same = "its SQL and all that it reads are as they were" if task.mart.seed is None else "its file is as it was"
        return replace(
            task.published(work, proof.rows or 0),
            status=Status.SKIPPED,
            message=f"unchanged: {same} when it was built.",
            proof=unchanged.proof(stamp.version, proof.rows, verdict, proof.passed),
            saved=Saving(previous.usual_seconds.get(task.node, 0), previous.last_bytes.get(task.node, 0)),
        )


def _of_some_days(outcome: Outcome, built: DaysBuilt) -> Outcome:
    which = f" of {date_spans(built.days)}" if built.days else ""
    message = f"published {counted(built.rows, 'row')}{which}. The inputs of its other days are unchanged."
    saved = max(0, built.full_bytes - (bytes_billed(outcome.jobs) or 0))
    return replace(outcome, message=message, saved=Saving(0, saved))
