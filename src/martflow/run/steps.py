"""What a step does once it has its turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Step
from martflow.planning.planner import RunPlan
from martflow.problems import counted
from martflow.project.calendar import date_spans
from martflow.run.guards import Guards
from martflow.run.increment_task import IncrementTask
from martflow.run.mart_task import MartTask
from martflow.run.state import Run
from martflow.run.table_task import TableTask
from martflow.run.work import Logger, Turn, Work, causes_of


def crash_of(run: Run, step: Step) -> Outcome:
    """For a task that has ended without an outcome."""
    if run.stop.requested:
        return Outcome(step.id, step.kind, Status.CANCELLED, "the run was stopped.", ended_at=run.now())
    return Outcome(step.id, step.kind, Status.FAILED, "its Prefect task crashed.", ended_at=run.now())


@dataclass(frozen=True)
class StepRun:
    run: Run
    planned: RunPlan
    guards: Guards
    step: Step
    blocked_by: Sequence[str]
    turn: Turn
    has_a_task: bool = True

    def carry_out(self) -> Outcome:
        """Never raises. The outcome is that of all its dates together, and its causes hold back its whole children."""
        run, step = self.run, self.step
        if (
            self.blocked_by
            or step.skip
            or (step.failure and (step.kind.is_built or step.id in self.planned.plan.outside))
        ):
            return self._ended(self._without_work(self._work(self._dates[0])))
        try:
            self._do_the_work()
            failure = None
        except Exception as error:
            failure = self._work(self._dates[0]).failure(error)
        finally:
            if step.kind.is_built:
                run.stored.forget(step.id)
                run.survey.forget(step.id)
        return self._ended(failure)

    def crashed(self) -> Outcome:
        """Its suite gets no task, since this runs in the thread of the loop."""
        return replace(self, has_a_task=False)._ended(crash_of(self.run, self.step))

    def _work(self, day: date) -> Work:
        return Work(self.run, self.step.id, day, self.turn.logger)

    @property
    def _dates(self) -> list[date]:
        """Those for which it is expected to have an outcome."""
        if self._is_tonight:
            return [self.planned.ask.first]
        return self.planned.dates.get(self.step.id) or [
            min(day for days in self.planned.dates.values() for day in days)
        ]

    @property
    def _is_tonight(self) -> bool:
        return self.planned is self.run.planned and not self.run.request.has_many_dates

    def _without_work(self, work: Work) -> Outcome:
        if self.blocked_by:
            return work.blocked(self.blocked_by)
        return (
            work.ended(Status.SKIPPED, self.step.skip)
            if self.step.skip
            else work.ended(Status.FAILED, self.step.failure or "")
        )

    def _do_the_work(self) -> None:
        if not self.step.kind.is_built:
            self.guards.run_task(self.step, self.turn, self.planned)
            return
        task = MartTask(self.run, self.guards, self.step, self.turn, self.planned.ask)
        (IncrementTask if task.mart.mode.keeps_history else TableTask)(task).run()

    def _ended(self, whole: Outcome | None) -> Outcome:
        """`whole` is how the step ended as a whole, if it did not get as far as its dates."""
        run, node = self.run, self.step.id
        if not self._is_tonight and not run.request.has_many_dates:
            return self._second_pass_outcome(whole)
        # A failure belongs to the first date that it has cut off.
        left = [day for day in self._dates if run.outcome(node, day) is None]
        first, whole = (left[0], whole) if left else (self._dates[0], None)
        is_expected = self._is_tonight or self.planned.dates.get(node) or (whole and whole.is_root_cause)
        for day in self._dates if is_expected else ():
            if run.outcome(node, day) is None:
                run.report(day, self._for_want_of_work(day, whole, first))
            self._end_its_suite(day)
        if self._is_tonight:
            return self._with_mends(run.outcome(node, first) or self._for_want_of_work(first, whole, first))
        return self._of_all_dates(whole, first)

    def _for_want_of_work(self, day: date, whole: Outcome | None, first: date) -> Outcome:
        work = self._work(day)
        if whole and whole.causes and day != first:
            return work.blocked(causes_of(self.run, whole, first))
        if whole or self.run.stop.requested:
            return whole or work.ended(Status.CANCELLED, "the run was stopped.")
        above = self.run.project.order.with_ancestors([self.step.id]) & self.run.failures.keys() - {self.step.id}
        failed = [(on, each) for node in above for on, each in list(self.run.failures[node].items()) if on <= day]
        if failed and not self._is_tonight and self.step.kind.is_built:
            return work.blocked(cause for on, each in failed for cause in causes_of(self.run, each, on))
        return work.ended(
            Status.SKIPPED, f"it has already succeeded for {day}." if self._is_tonight else "nothing to do."
        )

    def _end_its_suite(self, day: date) -> None:
        run, suite, outcome = self.run, self.step.suite, self.run.outcome(self.step.id, day)
        if suite is None or outcome is None or outcome.status == Status.CANCELLED or run.outcome(suite.id, day):
            return

        def report(logger: Logger) -> Outcome:
            work = Work(run, suite.id, day, logger)
            unchecked = work.blocked(outcome.causes) if outcome.causes else work.ended(Status.SKIPPED, outcome.message)
            run.report(day, unchecked)
            return unchecked

        if self._is_tonight and self.has_a_task:
            self.turn.run_within(suite, report)
        else:
            report(self.turn.logger)

    def _with_mends(self, outcome: Outcome) -> Outcome:
        mended = self._mends(Status.SUCCEEDED) if self.step.kind.is_built else {}
        return (
            replace(outcome, message=f"{outcome.message} It also built {date_spans([*mended])}.") if mended else outcome
        )

    def _mends(self, *statuses: Status) -> dict[date, Outcome]:
        last = {day: outcome for day, outcome, _ in list(self.run.mends) if outcome.id == self.step.id}
        return {day: last[day] for day in sorted(last) if last[day].status in statuses}

    def _second_pass_outcome(self, whole: Outcome | None) -> Outcome:
        """A past date that cannot be built yet fails nothing."""
        work = self._work(self._dates[0])
        if whole and whole.is_root_cause:
            self.run.report(self._dates[0], whole)
        if self.run.stop.requested:
            return work.ended(Status.CANCELLED, "the run was stopped.")
        mended, failed = self._mends(Status.SUCCEEDED), self._mends(Status.FAILED, Status.BLOCKED)
        news = [f"built {date_spans([*mended])}."] if mended else []
        if failed:
            news.append(f"{date_spans([*failed])} could not be built: {failed[min(failed)].message}")
        return work.ended(Status.SUCCEEDED if mended else Status.SKIPPED, " ".join(news) or "nothing to do.")

    def _of_all_dates(self, whole: Outcome | None, first: date) -> Outcome:
        run, node, work = self.run, self.step.id, self._work(date.min)
        outcomes = {day.run_date: each for day in run.days if (each := day.progress.outcome(node))}
        failed = {day: each for day, each in outcomes.items() if each.causes} or (
            {first: whole} if whole and whole.causes else {}
        )
        jobs = tuple(job for each in outcomes.values() for job in each.jobs)
        if failed:
            day, outcome = min(failed.items(), key=lambda each: (each[1].status != Status.FAILED, each[0]))
            causes = sorted({cause for on, each in failed.items() for cause in causes_of(run, each, on)})
            message = f"for {date_spans(sorted(failed))}. On {day}: {outcome.message}"
            return replace(outcome, message=message, blocked_by=tuple(causes), jobs=jobs)
        done = sorted(day for day, each in outcomes.items() if each.status in (Status.SUCCEEDED, Status.WAIVED))
        if run.stop.requested and any(each.status == Status.CANCELLED for each in outcomes.values()):
            return work.ended(Status.CANCELLED, "the run was stopped.")
        if not done:
            return work.ended(Status.SKIPPED, "nothing to do.")
        return replace(work.ended(Status.SUCCEEDED, f"{counted(len(done), 'date')}: {date_spans(done)}."), jobs=jobs)
