"""Runs each task of a run's loop as a Prefect task."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import count
from typing import Any

from prefect import allow_failure, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.futures import PrefectConcurrentFuture
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed

from martflow.orchestration.artifacts import Artifact, artifact_key
from martflow.orchestration.current import current_run, is_suspended
from martflow.orchestration.outbox import Outbox
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.pacing import Pacer
from martflow.planning.progress import Activity
from martflow.project.nodes import Kind
from martflow.project.settings import Settings
from martflow.reporting.nodes import task_message
from martflow.reporting.validation import validation_card, validation_page
from martflow.run.loop import Task, Timing, carry_out
from martflow.run.state import Day, Run
from martflow.warehouse.stop import StoppedError

# Tasks take only a name: Prefect walks every parameter, which for a whole project costs more than the task.
_dispatcher: ContextVar["Dispatcher"] = ContextVar("dispatcher")

# A task makes 3 events and a log line. Cloud's smallest plan takes 2,000 a minute, and alerts are events too.
_CLOUD_TASKS_PER_MINUTE = 400

_STATES: dict[Status, Callable[..., State[Any]]] = {
    Status.SUCCEEDED: Completed,
    Status.SKIPPED: partial(Completed, name="Skipped"),
    Status.WAIVED: partial(Completed, name="Waived"),
    Status.FAILED: Failed,
    # Of type Failed, because Prefect leaves the children of any other unfinished parent NotReady for ever.
    Status.BLOCKED: partial(Failed, name="Blocked"),
    Status.CANCELLED: Cancelled,
}


def _run_step(key: int, label: str) -> State[Any]:
    outcome, message = _dispatcher.get().work(key)
    # A blocked mart is no news: with the log set to errors, only the causes show.
    is_error = outcome.status == Status.FAILED or outcome.is_root_cause
    is_odd = outcome.status == Status.WAIVED or outcome.has_warnings
    get_run_logger().log(logging.ERROR if is_error else logging.WARNING if is_odd else logging.INFO, "%s", message)
    return _STATES[outcome.status](message=message)


_TASKS = {
    kind: task(name=kind.value, task_run_name="{label}", cache_policy=NO_CACHE, persist_result=False, retries=0)(
        _run_step
    )
    for kind in Kind
}


def task_pacer(settings: Settings) -> Pacer | None:
    rate = settings.tasks_per_minute or (_CLOUD_TASKS_PER_MINUTE if get_current_settings().connected_to_cloud else 0)
    return Pacer(rate, burst=rate // 8) if rate else None


def _has_result(future: PrefectConcurrentFuture[Any]) -> bool:
    """Prefect would ask its API for the state of a task that raised."""
    return future.wrapped_future.exception() is None and (future.state.is_completed() or future.state.is_failed())


class Dispatcher:
    def __init__(self, run: Run, outbox: Outbox) -> None:
        self._run, self._outbox = run, outbox
        self._task_pacer = task_pacer(run.project.settings)
        self._keys, self._tasks = count(), dict[int, Task]()
        self._futures: dict[str, PrefectConcurrentFuture[Any]] = {}

    def run(self, timing: Timing) -> None:
        self._run.listen(self._show_findings)
        token = _dispatcher.set(self)
        try:
            carry_out(self._run, self, timing)
        finally:
            _dispatcher.reset(token)

    def start(self, task: Task, on_end: Callable[[], None]) -> None:
        key, parents = self._admit(task), [self._futures[parent] for parent in task.step.parents]
        # allow_failure does not accept a crashed parent. Dropping its edge lets the child still end Blocked.
        edges = [allow_failure(each) for each in parents if _has_result(each)]
        future = _TASKS[task.step.kind].submit(key, task.label, wait_for=edges)  # type: ignore[call-overload]
        self._futures[task.step.id] = future

        context = copy_context()

        def ended(_: object) -> None:
            try:
                context.run(self._stop_if_refused, key)
            finally:
                on_end()

        future.add_done_callback(ended)

    def run_within(self, task: Task) -> None:
        key = self._admit(task)
        _TASKS[task.step.kind](key, task.label, return_state=True)
        self._stop_if_refused(key)

    def work(self, key: int) -> tuple[Outcome, str]:
        """Runs in the task's thread. Also returns the task's message."""
        task = self._tasks.pop(key)
        outcome = task.work(get_run_logger())
        return outcome, task_message(self._run.project, task.label, outcome)

    def _admit(self, task: Task) -> int:
        """Its key, once Prefect can take one more task."""
        if self._task_pacer:
            with suppress(StoppedError):
                self._run.stop.sleep(self._task_pacer.reserve(time.monotonic()) - time.monotonic())
        self._tasks[key := next(self._keys)] = task
        return key

    def _stop_if_refused(self, key: int) -> None:
        """Prefect refuses to start a task of a run that has been suspended."""
        if self._tasks.pop(key, None) and is_suspended():
            self._run.stop.request()

    def _show_findings(self, day: Day, change: Activity | Outcome) -> None:
        if isinstance(change, Outcome) and change.findings:
            day.run.observations.trends.read()  # The page may be written after the warehouse has closed.
            attempt = f" (attempt {number})" if (number := current_run().run_count) > 1 else ""
            prefix = f"{day.run_date}-" if day.run.request.has_many_dates else ""
            key = prefix + artifact_key(day.project.label(change.id))
            artifact = Artifact(key, validation_card(day, change) + attempt)
            self._outbox.put(artifact, "the artifacts", lambda: artifact.write(validation_page(day, change)))
