"""Checks that this machine, the image and the workers all have the martflow that the project pins."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, WorkPool
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort

from martflow.orchestration.deploy.doctor.findings import DEPLOY, diagnose, redeploy
from martflow.orchestration.deploy.doctor.pools import deployments_by_pool, online_workers
from martflow.orchestration.revisions import MEMORY, Report, reports_of
from martflow.project.diagnosis import Diagnosis
from martflow.project.names import WATCHES
from martflow.project.pin import Pin, how_to_pin, installed, pin_of
from martflow.project.project import Project

_HERE = "martflow here"
_TIME_TO_REPORT = timedelta(minutes=2)
_UNKNOWN = "a martflow of no known commit or version"


def check_revisions(client: SyncPrefectClient, project: Project) -> Iterator[Diagnosis]:
    pin = pin_of(project.root)
    if pin is None:
        yield Diagnosis(_HERE, "skipped", f"The project pins no martflow, so nothing is compared. {how_to_pin()}")
    elif pin.revision is None:
        cause = "The project's martflow is no commit or version, so it can differ from one machine to the next."
        yield Diagnosis(_HERE, "failed", f"{cause} {how_to_pin(pin.extras)}")
    else:
        yield diagnose(_HERE, _faults_here(pin), f"It is {pin.revision}, which the project pins.")
        for name, deployments in deployments_by_pool(client, project).items():
            yield _check_pool(client, project, pin, client.read_work_pool(name), list(deployments.values()))


def _faults_here(pin: Pin) -> Iterator[str]:
    if not pin.is_met_by(own := installed().revision):
        yield (
            f"This is {own or _UNKNOWN}, and the project pins {pin.revision}. "
            f"`uv run martflow` runs that one. {how_to_pin(pin.extras)}"
        )


def _check_pool(
    client: SyncPrefectClient, project: Project, pin: Pin, pool: WorkPool, deployments: list[DeploymentResponse]
) -> Diagnosis:
    name, runs = f"martflow on {pool.name}", _recent_runs(client, deployments)
    reports, try_it = reports_of(runs), f"`prefect deployment run {project.settings.names.flow(WATCHES)}`"
    if pool.type == "process":
        # A worker that has been restarted has a new name, unless it is given one.
        by_worker = {each.worker: each for each in reversed(reports)}
        latest = [by_worker[worker.name] for worker in online_workers(client, pool) if worker.name in by_worker]
        start = shlex.join(["uv", "run", "prefect", "worker", "start", "--pool", pool.name])
        faults, fix = [], f"Pull the project on the worker's machine, and restart the worker there with `{start}`."
    else:
        # A run from before the pin was changed had the image or the packages of that time.
        latest = [each for each in reports if each.pinned == pin.revision][:1]
        faults = [fault for each in deployments for fault in _job_faults(project, pin, pool, each)]
        fix = f"Build and push the image again, if there is one, and run {DEPLOY}."
    faults += (
        f"{_subject(pool, each)} ran {each.installed or _UNKNOWN}, and the project pins {pin.revision}. "
        f"{fix} Then run {try_it}."
        for each in latest
        if not pin.is_met_by(each.installed)
    )
    if runs and _is_of_an_earlier_release(runs[0], reports, deployments):
        faults.append(f"Its last run had a martflow too old to name itself. {fix} Then run {try_it}.")
    if not (faults or latest):
        return Diagnosis(name, "skipped", f"No run has shown yet which one it has. For a short one, run {try_it}.")
    return diagnose(name, faults, f"Its last run had {pin.revision}, which the project pins.")


def _is_of_an_earlier_release(run: FlowRun, reports: list[Report], deployments: list[DeploymentResponse]) -> bool:
    """Only a run since the last deploy counts, and its report is given time to arrive."""
    assert run.start_time
    is_current = all(each.updated and each.updated < run.start_time for each in deployments)
    is_silent = run.start_time < datetime.now(UTC) - _TIME_TO_REPORT and all(
        each.run != str(run.id) for each in reports
    )
    return is_current and is_silent and bool(run.state and run.state.is_completed())


def _subject(pool: WorkPool, report: Report) -> str:
    return f"The worker {report.worker}" if pool.type == "process" else "Its last job"


def _recent_runs(client: SyncPrefectClient, deployments: list[DeploymentResponse]) -> list[FlowRun]:
    """Those that have started, the latest first."""
    started = {"after_": datetime.now(UTC) - MEMORY, "is_null_": False}
    return client.read_flow_runs(
        deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [each.id for each in deployments]}}),
        flow_run_filter=FlowRunFilter.model_validate({"start_time": started}),
        sort=FlowRunSort.START_TIME_DESC,
        limit=50,
    )


def _job_faults(project: Project, pin: Pin, pool: WorkPool, deployment: DeploymentResponse) -> Iterator[str]:
    if pin.is_local:
        yield "Its martflow is a folder of one machine. In pyproject.toml, name a repository that others can read."
    job, image = deployment.job_variables, project.settings.image
    if pool.is_managed_pool:
        packages = [each for each in job.get("pip_packages") or () if each.lower().startswith("martflow")]
        if packages and str(pin.revision) not in str(packages):
            change = "put `{{ martflow.requirement }}` or the pinned martflow in pip_packages"
            yield f"It installs another martflow than {pin.revision}. {redeploy(change)}"
    elif image and job.get("image") != pin.image(image):
        yield (
            f"It does not run the image {pin.image(image)}. "
            f"Build and push that, as the workflow deploy.yml does, then run {DEPLOY}."
        )
