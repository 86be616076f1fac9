"""The two flows that build, which differ only in their request: plan, submit what is ready, report."""

import datetime
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from prefect import flow, get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.context import TagsContext
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner
from pydantic import Field

from martflow.orchestration.alerting.announcer import Announcer
from martflow.orchestration.alerting.audience import is_on_call
from martflow.orchestration.alerting.run_alerts import (
    alerting,
    announce_outcomes,
    due_times,
    tell_not_started,
    watching_deadlines,
)
from martflow.orchestration.artifacts import Artifact
from martflow.orchestration.current import current_run, has_run_before
from martflow.orchestration.dispatcher import Dispatcher
from martflow.orchestration.events import REPORTED
from martflow.orchestration.handover import handover
from martflow.orchestration.outbox import PATIENCE, Outbox
from martflow.orchestration.recording import person_who_started, recorded, starter
from martflow.orchestration.remains import clear_up_after
from martflow.orchestration.results_topic import publishing_results
from martflow.orchestration.resuming import Attempt, begin_attempt, connect_alone
from martflow.orchestration.shield import shielded
from martflow.orchestration.showing import shown, tidy_logs
from martflow.orchestration.undoing import carry_out_undo
from martflow.planning.request import Request
from martflow.problems import CannotStartError, cut, listed
from martflow.project.changes import with_its_commit
from martflow.project.names import BACKFILL, BUILD
from martflow.project.settings import Settings, load_settings, project_root
from martflow.reporting.markdown import code
from martflow.reporting.nodes import SUMMARY
from martflow.reporting.summary import Summary
from martflow.run.loop import Timing
from martflow.run.prepare import prepare_run
from martflow.run.state import Run
from martflow.warehouse.stop import Stop

# A deployed run has nobody waiting at a terminal, and without its final state it would be taken for crashed.
_PATIENCE_WHEN_DEPLOYED = 1800


_Words = Annotated[str, Field(min_length=1)]
"""Prefect refuses a blank in a pasted command as the run is created, where the person sees it."""


def _settings_if_valid() -> Settings | None:
    try:
        return load_settings(project_root(flow_run.parameters.get("project_dir")))
    except CannotStartError:
        return None  # The flow itself reports them.


def _name_by_date() -> str:
    settings, scheduled = _settings_if_valid(), flow_run.scheduled_start_time
    day = flow_run.parameters.get("date") or (settings.run_date(scheduled) if settings else scheduled.date())
    return _name(str(day), settings)


def _name(dates: str, settings: Settings | None) -> str:
    parameters = flow_run.parameters
    target = str(parameters.get("target"))
    words = [f"{dates} on {settings.describe_target(target) if settings else target}"]
    words += ["resumed"] if parameters.get("resume") else []
    for name, word in (("select", "only"), ("exclude", "without")):
        words += [f"{word} {listed(parameters[name], most=2)}"] if parameters.get(name) else []
    return cut(", ".join(words), 140)


def _clear_up(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """A worker calls it when the run's process has died."""
    with get_client(sync_client=True) as client:
        clear_up_after(client, flow_run.id)


@flow(
    name=BUILD,
    flow_run_name=_name_by_date,
    # The scheduler limits the work. A waiting source keeps its thread, so the pool must not be a second limit.
    task_runner=ThreadPoolTaskRunner(max_workers=sys.maxsize),
    persist_result=False,
    retries=0,
    on_crashed=[_clear_up],
)
def build_marts(
    target: str,
    date: datetime.date | None = None,
    select: list[str] | None = None,
    exclude: list[str] | None = None,
    resume: bool = False,
    waive: list[str] | None = None,
    reason: _Words | None = None,
    allow_rollback: bool = False,
    reapply: bool = False,
    full_refresh: bool = False,
    project_dir: str | None = None,
    rebuild_reloaded: bool = False,
    allow_uncommitted: bool = False,
    waived_by: _Words | None = None,
) -> State[Any]:
    """Builds the marts, each as soon as its own parents are done.

    Args:
        target: The warehouse to build in: a target of pyproject.toml, or local.
        date: The value of @run_date. By default the day on which the run was scheduled, plus run_date_offset.
        select: Build only these: a table, a glob, tag:x, +x with its ancestors, x+ with its descendants.
        exclude: Leave these out. The same selectors.
        resume: Leave alone what has already succeeded for the date and is still current.
        waive: Validations or late sources to let pass for this date, such as suite:raw.orders.
        reason: Why they are waived. It is recorded.
        allow_rollback: Let a mart that holds a later date be built for this earlier one.
        reapply: Let a mart that reads itself take in a date a second time.
        full_refresh: Drop all rows of the selected marts, history included, and start them anew.
        project_dir: The project's folder. By default it is found from the working folder upwards.
        rebuild_reloaded: With resume, also build the marts whose sources have changed since they were built.
        allow_uncommitted: Build a protected target from files that are not committed. It is recorded.
        waived_by: The name of the person who gives the waiver. It is recorded.
    """
    return _carry_out(locals())


def _name_by_range() -> str:
    first, last = (flow_run.parameters.get(name) for name in ("first_date", "last_date"))
    undated = "undo" if flow_run.parameters.get("undo") or flow_run.parameters.get("undo_run") else "repair"
    return _name(f"{first} to {last}" if first or last else undated, _settings_if_valid())


@flow(
    name=BACKFILL,
    flow_run_name=_name_by_range,
    task_runner=ThreadPoolTaskRunner(max_workers=sys.maxsize),
    persist_result=False,
    retries=0,
    on_crashed=[_clear_up],
)
def backfill(
    target: str,
    first_date: datetime.date | None = None,
    last_date: datetime.date | None = None,
    select: list[str] | None = None,
    exclude: list[str] | None = None,
    resume: bool = False,
    full_refresh: bool = False,
    waive: list[str] | None = None,
    reason: _Words | None = None,
    project_dir: str | None = None,
    redefined: bool = False,
    allow_uncommitted: bool = False,
    undo: bool = False,
    undo_run: str | None = None,
    waived_by: _Words | None = None,
) -> State[Any]:
    """Rebuilds a range of dates, and whatever must follow. With no dates, repairs what is missing or stale.

    Args:
        target: The warehouse to build in: a target of pyproject.toml, or local.
        first_date: The first run date to rebuild.
        last_date: The last one. Marts that carry rows over from day to day go on to their latest date.
        select: What to rebuild, such as raw.orders+ for everything below a reloaded source.
        exclude: Leave these out. The same selectors.
        resume: Leave alone what an earlier attempt of the same backfill has done.
        full_refresh: Drop all rows of the selected marts, and build them anew from the first date.
        waive: Validations or sources to let pass on every date of this backfill, such as suite:raw.orders.
        reason: Why they are waived. It is recorded.
        project_dir: The project's folder. By default it is found from the working folder upwards.
        redefined: With no dates, also rebuild those that were built with older SQL.
        allow_uncommitted: Build a protected target from files that are not committed. It is recorded.
        undo: With no dates: build nothing, and put back what the last write of each selected mart replaced.
        undo_run: The id of the run whose write is undone, in place of the last.
        waived_by: The name of the person who gives the waiver. It is recorded.
    """
    if undo or undo_run:
        return _undo(locals())
    return _carry_out(locals() | {"repair": not (first_date or last_date)})


def _undo(parameters: Mapping[str, Any]) -> State[Any]:
    tidy_logs()
    try:
        if parameters["first_date"] or parameters["last_date"] or parameters["full_refresh"]:
            raise CannotStartError("an undo takes no dates and no full_refresh.")
        if has_run_before():
            raise CannotStartError("a Retry would undo the undo. Start a new run.")
        report = carry_out_undo(Request.of(parameters), str(flow_run.id), starter())
    except CannotStartError as error:
        tell_not_started(str(error))
        return Failed(message=f"Nothing was put back: {error}")
    get_run_logger().info("%s", text := "\n".join(report.lines))
    Artifact(SUMMARY, "What was put back").write(code(text))
    return Completed(message=report.lines[0], data=report.json) if report.has_succeeded else Failed(message=text)


def _carry_out(parameters: Mapping[str, Any]) -> State[Any]:
    tidy_logs()
    if not (given := handover.get()):
        stop, attempt = Stop(), begin_attempt()
        if attempt.was_stopped:
            return Cancelled(message="A person had stopped it before it crashed, so it is not resumed.")
        return shielded(lambda: _build(_prepared(parameters, attempt, stop), attempt, Outbox(), stop), stop)
    given.run.flow_run_id = str(flow_run.id)
    given.begun.set()
    try:
        with TagsContext():  # A task with a tag asks the API for a concurrency slot.
            given.state = _build(nullcontext(given.run), Attempt(), given.outbox, given.run.stop)
        return given.state
    finally:
        given.ended.set()


@contextmanager
def _prepared(parameters: Mapping[str, Any], attempt: Attempt, stop: Stop) -> Iterator[Run]:
    if "last_date" in parameters and bool(parameters["first_date"]) != bool(parameters["last_date"]):
        raise CannotStartError("give both first_date and last_date, or neither for a repair.")
    context = {
        "resume": parameters["resume"] or has_run_before(),
        "scheduled": flow_run.scheduled_start_time,
        "flow_run_id": str(flow_run.id),
        "is_deployed": bool(current_run().deployment_id),
        "waived_by": parameters["waived_by"] or (person_who_started() if parameters["waive"] else None),
        # The attempt that crashed may have taken the date in already.
        "reapply": parameters.get("reapply", False) and not attempt.is_automatic,
    }
    with prepare_run(Request.of({**parameters, **context}), partial(connect_alone, attempt, stop), stop) as run:
        run.flow_run_id = str(flow_run.id)
        yield run


def _build(prepared: AbstractContextManager[Run], attempt: Attempt, outbox: Outbox, stop: Stop) -> State[Any]:
    is_deployed = current_run().deployment_id
    with outbox:
        try:
            with prepared as run, alerting(run, outbox, attempt.is_automatic) as announcer, shown(run, outbox):
                _run_tasks(run, announcer, outbox)
        except CannotStartError as error:
            cause = with_its_commit(error, Path(flow_run.parameters.get("project_dir") or "."))
            tell_not_started(cause)
            failure = "The backfill did not go through" if "last_date" in flow_run.parameters else "Nothing was built"
            return Failed(message=f"{failure}: {cause}")
        finally:
            outbox.wait(lambda: _PATIENCE_WHEN_DEPLOYED if is_deployed and not stop.requested else PATIENCE)
    summary = Summary.of(run)
    if summary.result == "succeeded":
        return Completed(message=summary.verdict, data=summary.to_json())
    if summary.result == "stopped":
        return Cancelled(message=f"Stopped. {REPORTED} {summary.verdict}")
    return Failed(message=f"{REPORTED} {summary.verdict}")


def _run_tasks(run: Run, announcer: Announcer | None, outbox: Outbox) -> None:
    due = {} if run.request.has_many_dates else due_times(run.days[0], flow_run.scheduled_start_time)
    timing = Timing.of(run, due if is_on_call(run.project.settings, run.target) else {})
    watching = (
        watching_deadlines(run.days[0], announcer, due, timing.seconds, timing.priority) if due else nullcontext()
    )
    announce_outcomes(announcer, run)
    with publishing_results(run), recorded(run), watching:
        try:
            Dispatcher(run, outbox).run(timing)
        finally:
            outbox.start_ending()
