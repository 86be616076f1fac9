"""The run's loop: it starts a task for each step when the scheduler gives it its turn.

Starting everything up front would park a thread in every wait for a parent, and one late source would starve the rest.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from queue import SimpleQueue
from typing import Protocol, TypeVar

from martflow.planning.forecast import forecast
from martflow.planning.outcomes import Outcome
from martflow.planning.pacing import Pacer
from martflow.planning.plan import Step
from martflow.planning.planner import RunPlan
from martflow.planning.priority import expected_seconds, priorities
from martflow.planning.scheduler import Scheduler
from martflow.planning.scheduler import Turn as Scheduled
from martflow.problems import WarehouseError
from martflow.project.calendar import seconds_between
from martflow.run.guards import Guards
from martflow.run.state import Run
from martflow.run.steps import StepRun, crash_of
from martflow.run.work import Logger
from martflow.warehouse.stop import StoppedError

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    step: Step
    label: str
    work: Callable[[Logger], Outcome]
    """It never raises."""


class Runner(Protocol):
    """A way to run a task. Prefect gives one, and so do the tests."""

    def start(self, task: Task, on_end: Callable[[], None]) -> None:
        """`on_end` is called from any thread, even if the task never got to its work."""

    def run_within(self, task: Task) -> None:
        """In the thread of the task that asks."""


@dataclass(frozen=True)
class Timing:
    slots: int
    seconds: Mapping[str, float]
    priority: Mapping[str, float]
    due: Mapping[str, datetime] = field(default_factory=dict)
    """The deadlines that this run answers for."""

    @classmethod
    def of(cls, run: Run, due: Mapping[str, datetime]) -> "Timing":
        seconds = expected_seconds(run.plan, run.planner.previous.usual_seconds)
        due_in = {node: (at - run.now()).total_seconds() for node, at in due.items()}
        return cls(run.concurrency, seconds, priorities(run.plan, seconds, due_in), due)


def carry_out(run: Run, runner: Runner, timing: Timing) -> None:
    guards = Guards(run)
    Loop(run, run.planned, guards, runner, timing).run()
    if planned := _second_pass(run):
        priority = {node: timing.priority.get(node, 0) for node in planned.plan.steps}
        Loop(run, planned, guards, runner, Timing(timing.slots, {}, priority)).run()


def _second_pass(run: Run) -> RunPlan | None:
    """For a night's past dates that had to wait, and for those of the marts that were not due tonight."""
    if run.request.has_many_dates or run.stop.requested:
        return None
    project, tonight = run.project, run.planned.ask.first
    failed = project.order.with_descendants(node for node, days in run.failures.items() if tonight in days)
    idle = {node for node, step in run.plan.steps.items() if step.skip and node in project.marts}
    marts = project.graph.with_descendants((run.postponed | idle) - failed) & run.selected - failed
    try:
        planned = run.planner.second_pass(run.planned.ask.only_mending(), marts) if marts else None
    except (WarehouseError, StoppedError):
        return None  # The summary then says what is still out of date, or why that cannot be told.
    return planned if planned and planned.dates else None


class Loop:
    """Only the thread of `run` starts and finishes steps. Tasks reach it through the inbox."""

    def __init__(self, run: Run, planned: RunPlan, guards: Guards, runner: Runner, timing: Timing) -> None:
        self._run, self._planned, self._guards, self._runner, self._timing = run, planned, guards, runner, timing
        self._scheduler, self._scheduling = Scheduler(planned.plan, timing.slots, timing.priority), threading.Lock()
        self._probe_pacer = Pacer(run.project.settings.probes_per_minute)
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._outcomes: dict[str, Outcome] = {}
        self._unfinished: set[str] = set()
        self._slot_granted: dict[str, threading.Event] = {}

    def run(self) -> None:
        stop = self._run.stop
        try:
            while not self._scheduler.done and not stop.requested:
                for turn in self._scheduled(self._scheduler.next_turns):
                    self._start(turn)
                # Every running task ends when the run is stopped, so a message always comes.
                self._inbox.get()()
        except BaseException:
            stop.request()
            raise
        finally:
            for granted in list(self._slot_granted.values()):
                granted.set()
            while self._unfinished:
                self._inbox.get()()

    def _scheduled(self, call: Callable[..., T], *arguments: object) -> T:
        with self._scheduling:
            return call(*arguments)

    def _start(self, turn: Scheduled) -> None:
        step = turn.step
        if step.id in self._unfinished:
            self._slot_granted.pop(step.id).set()
            return

        def work(logger: Logger) -> Outcome:
            self._outcomes[step.id] = self._step_run(turn, logger).carry_out()
            return self._outcomes[step.id]

        self._runner.start(self._task(step, work), lambda: self._inbox.put(partial(self._finish, turn)))
        self._unfinished.add(step.id)

    def _step_run(self, turn: Scheduled, logger: Logger) -> StepRun:
        own_turn = _Turn(self, turn.step, logger)
        return StepRun(self._run, self._planned, self._guards, turn.step, turn.blocked_by, own_turn)

    def _task(self, step: Step, work: Callable[[Logger], Outcome]) -> Task:
        self._run.submitted += 1
        label = self._run.project.label(step.id)
        return Task(step, label if self._planned is self._run.planned else f"{label}, past dates", work)

    def _finish(self, turn: Scheduled) -> None:
        node, project = turn.step.id, self._run.project
        self._unfinished.remove(node)
        outcome = self._outcomes.pop(node, None)
        causes = (outcome or self._step_run(turn, logging.getLogger(__name__)).crashed()).causes
        # In a backfill, a failure on one date holds back only the dates that read it, and each mart sees to that.
        is_by_date = project.keeps_history(node) or not turn.step.kind.is_built
        is_whole = outcome is None or turn.step.failure or turn.blocked_by
        if self._run.request.has_many_dates and is_by_date and not is_whole:
            causes = ()
        self._scheduled(self._scheduler.finish, node, turn.blocked_by or causes)

    def run_within(self, step: Step, work: Callable[[Logger], Outcome]) -> Outcome:
        self._runner.run_within(self._task(step, work))
        day = self._planned.ask.first
        if (outcome := self._run.outcome(step.id, day)) is None:
            self._run.report(day, outcome := crash_of(self._run, step))
        return outcome

    def await_next_probe(self, node: str, poll: float, latest: float) -> None:
        stop = self._run.stop
        self._inbox.put(partial(self._scheduled, self._scheduler.pause, node))
        stop.sleep(min(poll, latest - time.monotonic()))
        stop.sleep(self._probe_pacer.reserve(time.monotonic(), latest) - time.monotonic())
        granted = self._slot_granted[node] = threading.Event()
        stop.check()
        self._inbox.put(partial(self._scheduled, self._scheduler.request_turn, node))
        granted.wait()
        stop.check()

    def side_by_side(self, action: Callable[[date], object], days: Iterable[date]) -> None:
        """However it ends, it first waits for the dates that are under way."""
        pending, helpers = deque(days), list[Future[None]]()
        with ThreadPoolExecutor(self._timing.slots) as pool:
            try:
                while not self._run.stop.requested and (day := _taken(pending)):
                    for _ in range(len(pending)):
                        if not self._scheduled(self._scheduler.lend):
                            break
                        helpers.append(pool.submit(copy_context().run, self._help, action, pending))
                    action(day)
            finally:
                pending.clear()
        for helper in helpers:
            helper.result()

    def _help(self, action: Callable[[date], object], pending: deque[date]) -> None:
        """It keeps its slot only while no other task wants one."""
        try:
            while not self._run.stop.requested and (day := _taken(pending)):
                action(day)
                if self._scheduled(self._scheduler.is_wanted):
                    break
        finally:
            self._inbox.put(partial(self._scheduled, self._scheduler.take_back))

    def has_time_for(self, node: str, dates: int) -> bool:
        timing = self._timing
        return self._least_slack(timing.due, {node: timing.seconds.get(node, 0) * (1 + dates)}) >= 0

    def seconds_to_spare(self, node: str) -> float:
        below = self._planned.plan.graph.with_descendants([node])
        return max(0, self._least_slack(below & self._timing.due.keys(), {}))

    def _least_slack(self, marts: Iterable[str], longer: Mapping[str, float]) -> float:
        """The seconds by which the tightest deadline of these marts is safe, if some steps take longer."""
        run, timing = self._run, self._timing
        snapshot, now = run.snapshot(), run.now()
        due = {mart: timing.due[mart] for mart in marts if mart not in snapshot.outcomes}
        if not due:
            return math.inf
        ends = forecast(run.plan, snapshot, now, {**timing.seconds, **longer}, timing.priority, timing.slots)
        margin = run.project.settings.alerts.deadline_margin
        return min(seconds_between(now, at) - ends.get(mart, 0) - margin for mart, at in due.items())


def _taken(pending: deque[date]) -> date | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


class _Turn:
    def __init__(self, loop: Loop, step: Step, logger: Logger) -> None:
        self.logger, self.run_within, self.side_by_side = logger, loop.run_within, loop.side_by_side
        self.await_next_probe = partial(loop.await_next_probe, step.id)
        self.has_time_for = partial(loop.has_time_for, step.id)
        self.seconds_to_spare = partial(loop.seconds_to_spare, step.id)
