"""The watchdog flow: it speaks for deadlines that no run can speak for, and shows the outside that Prefect lives."""

import time
import urllib.request
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

from prefect import flow, get_run_logger
from prefect.blocks.system import Secret
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.states import Scheduled

from martflow.alerts.alert import Origin
from martflow.orchestration import events
from martflow.orchestration.alerting.announcer import Announcer
from martflow.orchestration.alerting.audience import may_page
from martflow.orchestration.alerting.crashes import date_of
from martflow.orchestration.background import attempt
from martflow.orchestration.current import current_run, link_to
from martflow.orchestration.deploy.schedules import uncovered_deadlines
from martflow.orchestration.events import QUEUED
from martflow.orchestration.outbox import PATIENCE, Outbox
from martflow.planning.deadlines import News, Notice, deadlines_passed
from martflow.planning.request import Request
from martflow.planning.watchdog_times import GRACE, check_time
from martflow.project.names import WATCHDOG, Names
from martflow.project.project import Project, load_project
from martflow.project.settings import Settings, project_root
from martflow.reporting.commands import command_for

_LOOK_BACK = timedelta(hours=12)
TIME_LIMIT = 600


@flow(name=WATCHDOG, persist_result=False, retries=0, timeout_seconds=TIME_LIMIT)
def watchdog(target: str, project_dir: str | None = None) -> None:
    """Alerts on deadlines whose run never started or has died, then pings the dead man's switch.

    Args:
        target: The target of the daily build. Its warehouse is never opened.
        project_dir: The project's folder. By default it is found from the working folder upwards.
    """
    project, now = load_project(project_root(project_dir)), datetime.now(UTC)
    is_watched = may_page(project.settings, target)
    passed: dict[date, dict[str, datetime]] = defaultdict(dict)
    for run_date, node, due in deadlines_passed(project, now, _LOOK_BACK):
        passed[run_date][node] = due
    for run_date, deadlines in passed.items() if is_watched else ():
        _check(project, target, run_date, deadlines, now)
    attempt("schedule runs for new deadlines", lambda: _cover_new_deadlines(project, now))
    _ping(project.settings.names)


def _cover_new_deadlines(project: Project, now: datetime) -> None:
    """A deadline arrives with a merge, and a schedule only with `prefect deploy`. Single runs bridge the gap."""
    context = FlowRunContext.get()
    if not (context and context.flow_run and context.flow_run.deployment_id):
        return
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment(context.flow_run.deployment_id)
        if deployment.paused or not any(each.active for each in deployment.schedules):
            return
        uncovered = uncovered_deadlines(project, deployment, now - GRACE, now + timedelta(days=1))
        for at in sorted({check_time(due) for due in uncovered}):
            client.create_flow_run_from_deployment(
                deployment.id,
                parameters=context.flow_run.parameters,
                state=Scheduled(scheduled_time=at),
                idempotency_key=f"deadline {deployment.id} {at.isoformat()}",
            )
            get_run_logger().info("Its schedule leaves a deadline out, so the watchdog also runs at %s.", at)


def _check(project: Project, target: str, run_date: date, deadlines: dict[str, datetime], now: datetime) -> None:
    settled = {node for node, news in events.told_about(project, run_date, target) if news != News.AT_RISK}
    runs = _runs(project.settings, run_date, target, now)
    run = next(iter(runs), None)
    live_since = run.start_time if run and run.state and run.state.is_running() else None
    missed = [
        node
        for node, due in deadlines.items()
        if node not in settled and not (live_since and now < max(due, live_since) + GRACE)
    ]
    # Such a run has spoken for every deadline that it knew, so these were added since.
    if not missed or any(map(_built_everything, runs)):
        return
    cause, words = _why(run)
    # Under the run's own id, the events show on its page.
    resource = events.run_resource(run.id) if run else f"martflow.missing-run.{target}.{run_date}"
    given = current_run().parameters.get("project_dir")
    recovery = Request(
        root=project.root, first=run_date, target=target, resume=True, is_deployed=True, project_dir=given
    )
    for node in missed:
        get_run_logger().warning("%s missed its deadline for %s: %s", project.label(node), run_date, cause)
    with Outbox() as outbox:
        announcer = Announcer(
            project, Origin(project.settings, target, link_to(run.id) if run else None), resource, outbox
        )
        with announcer.delivery, announcer.announcing():
            notices = [Notice(node, News.MISSED, f"{cause}; due {deadlines[node]:%H:%M}") for node in missed]
            announcer.deadlines(notices, run_date, [(words, command_for(recovery, project.settings.names))])
        outbox.start_ending()
        outbox.wait(lambda: PATIENCE)
    # The events are its only memory, and they become readable a moment later.
    for _ in range(30):
        if {(node, News.MISSED) for node in missed} <= events.told_about(project, run_date, target):
            break
        time.sleep(1)


def _built_everything(run: FlowRun) -> bool:
    is_whole = not (run.parameters.get("select") or run.parameters.get("exclude"))
    return bool(is_whole and run.state and run.state.is_completed())


def _why(run: FlowRun | None) -> tuple[str, str]:
    """The cause, and the words that lead to the recovery command."""
    if run and run.state_name == QUEUED:
        return "its run is queued behind an earlier one", "To build it beside that one, run"
    if run and run.state_name == events.RESUMING:
        return "its run crashed, and no worker has resumed it", "See that a worker is up, then run"
    if run and run.state and not run.state.is_scheduled():
        return f"its run is {run.state_name}", "Once that is mended, run"
    return "no run has started", "See that the daily schedule is on and that a worker is up, then run"


def _runs(settings: Settings, run_date: date, target: str, now: datetime) -> list[FlowRun]:
    """Those that have started come first, and of those the latest."""
    due = {"after_": now - timedelta(days=8), "before_": now}
    wanted = FlowRunFilter.model_validate({"expected_start_time": due, "tags": {"all_": [events.ON_CALL_TAG]}})
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=wanted, sort=FlowRunSort.EXPECTED_START_TIME_DESC)
        flows = client.read_flows(
            flow_filter=FlowFilter.model_validate({"id": {"any_": list({run.flow_id for run in runs})}})
        )
    ours = {each.id for each in flows if settings.names.has_flow(each.name)}
    found = [
        run
        for run in runs
        if run.flow_id in ours and run.parameters.get("target") == target and date_of(settings, run) == run_date
    ]
    return sorted(found, key=lambda run: run.start_time.timestamp() if run.start_time else 0, reverse=True)


def _ping(names: Names) -> None:
    block = events.load_block(Secret, names.dead_mans_switch)
    for attempts_left in reversed(range(3)) if block else ():
        try:
            with urllib.request.urlopen(block.get(), timeout=10):
                return
        except Exception as error:
            # The type alone: the URL is the secret.
            get_run_logger().warning("Could not ping the dead man's switch: %s", type(error).__name__)
            time.sleep(attempts_left)
