"""The Prefect half of `martflow doctor`. It only reads, unless it is asked to send test alerts."""

from collections.abc import Callable, Iterable, Iterator

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import (
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)

from martflow.orchestration.deploy.channels import on_cloud
from martflow.orchestration.deploy.doctor.alerting import check_automations, check_blocks
from martflow.orchestration.deploy.doctor.deployments import check_deployments
from martflow.orchestration.deploy.doctor.pools import check_pools
from martflow.orchestration.deploy.doctor.revisions import check_revisions
from martflow.orchestration.deploy.doctor.trial_alerts import send_test_alerts
from martflow.orchestration.server.api import api_host
from martflow.project.diagnosis import Diagnosis
from martflow.project.project import Project
from martflow.warehouse.stop import Stop, StoppedError

__all__ = ["check_prefect"]

_API, _TEST_ALERTS = "Prefect API", "test alerts"
_LOG_IN = "Run `prefect cloud login`, or set PREFECT_API_URL to your own server's address, ending in /api."
_Check = Callable[[SyncPrefectClient], Iterable[Diagnosis]]


def check_prefect(project: Project, target: str, send_alerts: bool, stop: Stop) -> Iterator[Diagnosis]:
    """Raises only StoppedError."""
    checks: dict[str, _Check] = {
        "deployments": lambda client: check_deployments(client, project, target),
        "work pools": lambda client: check_pools(client, project),
        "martflow": lambda client: check_revisions(client, project),
        "blocks": lambda client: check_blocks(client, project.settings),
        "automations": lambda client: check_automations(client, project),
        _TEST_ALERTS: lambda client: send_test_alerts(client, project, target, stop),
    }
    if get_current_settings().api.url:
        (api,) = _run(_API, _check_api)
    else:
        api = Diagnosis(_API, "failed", f"No Prefect API is configured. {_LOG_IN}")
    yield api
    for name, check in checks.items():
        stop.check()
        if api.status == "failed":
            yield Diagnosis(name, "skipped", "It needs the Prefect API.")
        elif name == _TEST_ALERTS and not send_alerts:
            yield Diagnosis(name, "skipped", "--send-alerts sends a test through each automation, and pages for real.")
        else:
            yield from _run(name, check)


def _check_api(client: SyncPrefectClient) -> Iterator[Diagnosis]:
    client.read_flows(limit=1)
    yield Diagnosis(_API, "passed", f"{'Prefect Cloud' if on_cloud() else 'The server'} at {_host()} answers.")


def _run(name: str, check: _Check) -> list[Diagnosis]:
    """A list, so that the settings do not stay in force while the caller works."""
    found: list[Diagnosis] = []
    try:
        # By default Prefect's client spends minutes on a server that hangs.
        impatient = temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 2, PREFECT_API_REQUEST_TIMEOUT: 15})
        with impatient, get_client(sync_client=True) as client:
            found.extend(check(client))
    except StoppedError:
        raise
    except Exception as error:
        found.append(Diagnosis(name, "failed", _explain(error)))
    return found


def _explain(error: Exception) -> str:
    """Never the error's own text, which can quote a URL with its password, or a block's secret."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        fix = "Run `prefect cloud login` with a key that may edit the workspace"
        return f"{_host()} answered {status}. {fix if on_cloud() else 'Set PREFECT_API_AUTH_STRING as on the server'}."
    cause = f"answered {status}" if status else f"gave no usable answer ({type(error).__name__})"
    return f"{_host()} {cause}. Check that it is up and that this machine reaches it. If it is the wrong one: {_LOG_IN}"


def _host() -> str:
    try:
        return api_host()
    except ValueError:
        return "PREFECT_API_URL"
