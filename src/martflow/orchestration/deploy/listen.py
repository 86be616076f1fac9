"""Turns load-complete messages into runs of a deployment."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from martflow.alerts.pubsub import LoadComplete, listen
from martflow.orchestration.alerting.crashes import date_of
from martflow.orchestration.credentials import credentials_of
from martflow.orchestration.events import FOLLOW_UP
from martflow.orchestration.server.api import password_apart, require_api
from martflow.problems import CannotStartError
from martflow.project.names import DAILY
from martflow.project.project import Project
from martflow.project.settings import Settings
from martflow.warehouse.stop import Stop

_LONGEST_START = timedelta(minutes=15)
"""A run that has been Pending for longer may never start."""


def start_runs(
    project: Project, subscription: str, deployment_name: str, say: Callable[[str], None], stop: Stop
) -> None:
    require_api("`martflow listen` starts runs of a deployment")
    if deployment_name == DAILY:
        deployment_name = project.settings.names.flow(DAILY)
    with password_apart(), get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(deployment_name)
        except (ObjectNotFound, ValueError):
            raise CannotStartError(f"no deployment {deployment_name}. `prefect deploy --all` creates it.") from None

        def start(load: LoadComplete) -> None:
            run_date = load.run_date or project.settings.run_date(load.published_at)
            key = f"{subscription}/{load.id}"
            say(f"Message {load.id}: {start_once(client, deployment, project.settings, run_date, key)} for {run_date}.")

        credentials = credentials_of(project, deployment.parameters.get("target"))
        listen(subscription, project.settings.project, credentials, start, say, stop)


def start_once(
    client: SyncPrefectClient, deployment: DeploymentResponse, settings: Settings, run_date: date, key: str
) -> str:
    """Sees to it that a run will read the date's sources after now, and says which."""
    now = datetime.now(UTC)
    unfinished = {
        "deployment_id": {"any_": [deployment.id]},
        "state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}},
        "expected_start_time": {"before_": now + timedelta(minutes=1)},  # The server's clock may be a little ahead.
    }
    runs = [
        run
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(unfinished))
        if date_of(settings, run) == run_date and _builds_the_same(run, deployment)
    ]
    if waiting := next((run for run in runs if _will_read_everything(run, now)), None):
        return f"run {waiting.id} is waiting already"
    # A run that has begun may have read the source before this load, so another must follow it.
    run = client.create_flow_run_from_deployment(
        deployment.id,
        parameters={"date": str(run_date), "resume": True, "rebuild_reloaded": True},
        name=f"{FOLLOW_UP} of {run_date} on {deployment.parameters.get('target')}" if runs else None,
        idempotency_key=key,  # The API returns the same run for the same key, so a redelivery makes no second one.
    )
    followed = next((each for each in runs if each.id != run.id), None)
    return f"run {run.id}{f' follows run {followed.id}' if followed else ''}"


def _builds_the_same(run: FlowRun, deployment: DeploymentResponse) -> bool:
    names = ("target", "select", "exclude", "project_dir")
    return all((run.parameters.get(name) or None) == (deployment.parameters.get(name) or None) for name in names)


def _will_read_everything(run: FlowRun, now: datetime) -> bool:
    state = run.state
    if not state or state.is_running() or (state.is_pending() and now - state.timestamp > _LONGEST_START):
        return False
    resumes = run.parameters.get("resume") or run.run_count
    return bool(run.parameters.get("rebuild_reloaded") or not resumes)
