"""Checks the work pools that the deployments use: that a run starts there, finds its code, and is not killed."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prefect.blocks.system import Secret
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import WorkerFilter
from prefect.client.schemas.objects import Worker, WorkPool
from prefect.client.schemas.responses import DeploymentResponse

from martflow.orchestration.deploy.doctor.deployments import read_deployments
from martflow.orchestration.deploy.doctor.findings import DEPLOY, diagnose, redeploy
from martflow.orchestration.deploy.setup import REPOSITORY_TOKEN
from martflow.orchestration.events import load_block
from martflow.orchestration.watchdog import TIME_LIMIT
from martflow.problems import counted
from martflow.project.diagnosis import Diagnosis
from martflow.project.models import format_duration
from martflow.project.names import BACKFILLS, WATCHES
from martflow.project.project import Project

_HOUR = 3600
_LONGEST_RUN_WITHOUT_WORKER = 24 * _HOUR
_LEAST_MEGABYTES = 1024
_Deployments = Mapping[str, DeploymentResponse]


def deployments_by_pool(client: SyncPrefectClient, project: Project) -> Mapping[str, _Deployments]:
    by_pool: dict[str, dict[str, DeploymentResponse]] = defaultdict(dict)
    for name, deployment in read_deployments(client, project.settings.names).items():
        if deployment.work_pool_name:
            by_pool[deployment.work_pool_name][name] = deployment
    return by_pool


def online_workers(client: SyncPrefectClient, pool: WorkPool) -> list[Worker]:
    return client.read_workers_for_work_pool(pool.name, WorkerFilter.model_validate({"status": {"any_": ["ONLINE"]}}))


def check_pools(client: SyncPrefectClient, project: Project) -> Iterator[Diagnosis]:
    by_pool = deployments_by_pool(client, project)
    if not by_pool and not any(pool.name == "martflow" for pool in client.read_work_pools()):
        on_cloud = "cloud-run-v2:push --provision-infra" if project.settings.image else "prefect:managed"
        yield Diagnosis(
            "work pool martflow",
            "failed",
            "It does not exist. Run `prefect work-pool create martflow --type process`, or on Prefect Cloud "
            f"`prefect work-pool create martflow --type {on_cloud}`. Then run {DEPLOY}.",
        )
    elif not by_pool:
        yield Diagnosis("work pool martflow", "skipped", "No deployment uses it yet.")
    for name, deployments in by_pool.items():
        pool = client.read_work_pool(name)
        yield diagnose(f"work pool {name}", _admission(client, pool, deployments), f"This {pool.type} pool takes runs.")
        yield _check_worker(client, pool)
        jobs = [fault for each in deployments.items() for fault in _job_faults(project, pool, *each)]
        yield diagnose(f"jobs on {name}", jobs, "Nothing in their settings keeps a run from starting or finishing.")


def _admission(client: SyncPrefectClient, pool: WorkPool, deployments: _Deployments) -> Iterator[str]:
    name = shlex.quote(pool.name)
    yield from _closed("The pool", pool, deployments, "work-pool", name)
    for queue in client.read_work_queues(work_pool_name=pool.name):
        users = {key: each for key, each in deployments.items() if each.work_queue_name == queue.name}
        if users:
            arguments = f"{shlex.quote(queue.name)} --pool {name}"
            yield from _closed(f"Its queue {queue.name}", queue, users, "work-queue", arguments)


def _closed(what: str, gate: Any, users: _Deployments, command: str, arguments: str) -> Iterator[str]:
    """`gate` is a pool or a queue."""
    if gate.is_paused:
        yield f"{what} is paused. Run `prefect {command} resume {arguments}`."
    limit = gate.concurrency_limit
    if limit == 0 or (limit == 1 and WATCHES in users and len(users) > 1):
        effect = "a late build keeps the watchdog out" if limit else "nothing starts"
        fix = f"prefect {command} set-concurrency-limit {arguments} {len(users)}"
        yield f"{what} has a concurrency limit of {limit}, so {effect}. Run `{fix}`."


def _check_worker(client: SyncPrefectClient, pool: WorkPool) -> Diagnosis:
    name = f"worker of {pool.name}"
    if pool.is_push_pool or pool.is_managed_pool:
        return Diagnosis(name, "skipped", f"A {pool.type} pool needs none.")
    if workers := online_workers(client, pool):
        return Diagnosis(name, "passed", f"{counted(len(workers), 'worker')} online.")
    command = f"prefect worker start --pool {shlex.quote(pool.name)}"
    return Diagnosis(name, "failed", f"None is online. Where martflow is installed, keep `{command}` running.")


def _job_faults(project: Project, pool: WorkPool, name: str, deployment: DeploymentResponse) -> Iterator[str]:
    declared = pool.base_job_template.get("variables", {}).get("properties", {})
    # A variable that the pool does not declare has no effect.
    job = {key: deployment.job_variables.get(key, each.get("default")) for key, each in declared.items()}
    yield from _code_faults(pool, job, deployment.pull_steps or [])
    token = project.settings.names.repository_token
    if f"blocks.secret.{token}" in str(deployment.pull_steps) and not load_block(Secret, token):
        yield (
            f"The pull step needs the block {token}. Set {REPOSITORY_TOKEN}, and run `martflow setup`. "
            f"For a public repository: {redeploy('remove `access_token`')}"
        )
    if name != WATCHES:
        yield from _memory_faults(job.get("memory"))
    yield from _time_faults(project, pool, name, job.get("timeout"), declared.get("timeout", {}).get("maximum"))
    beat = str((job.get("env") or {}).get("PREFECT_FLOWS_HEARTBEAT_FREQUENCY", ""))
    timeout = project.settings.alerts.heartbeat_timeout
    if beat.isdigit() and timeout < 1.25 * int(beat):
        fix = redeploy(f'set `PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "{max(30, int(timeout / 3))}"` in job_variables.env')
        yield f"Runs beat every {beat}s, and are marked Crashed after {format_duration(timeout)} without a beat. {fix}"


def _code_faults(pool: WorkPool, job: Mapping[str, Any], pull_steps: list[dict[str, Any]]) -> Iterator[str]:
    steps = {name.rpartition(".")[2]: options for step in pull_steps for name, options in step.items()}
    # Without a pull step, `prefect deploy` writes one that names the folder it ran in. An image can hold the code.
    has_own_image = job.get("image") and not pool.is_managed_pool
    in_image = has_own_image and steps.get("set_working_directory")
    if pool.type != "process" and not in_image and steps.keys() <= {"set_working_directory", "check_settings"}:
        fix = redeploy("fill in the `pull` step with your repository")
        yield f"No pull step fetches the project, and a {pool.type} pool cannot see your folder. {fix}"
    installs = steps.keys() & {"pip_install_requirements", "run_shell_script"} or job.get("command")
    if pool.is_managed_pool and not installs and "martflow" not in str(job.get("pip_packages")):
        fix = redeploy("add `pip_packages` to job_variables, with the martflow line of pyproject.toml's dependencies")
        yield f"Nothing installs martflow on the managed pool. {fix}"


def _memory_faults(memory: object) -> Iterator[str]:
    size = re.fullmatch(r"(\d+)Mi?", str(memory))
    if size and int(size[1]) < _LEAST_MEGABYTES:
        yield f"{memory} of memory is too little for a build. {redeploy('set `memory: 2Gi` in job_variables')}"


def _time_faults(project: Project, pool: WorkPool, name: str, timeout: object, most: int | None) -> Iterator[str]:
    # An SLA only alerts, and a source may come at the end of its wait. A run has to outlive both.
    wait = max((source.rule.wait for source in project.sources.values()), default=0)
    sla = project.settings.alerts.sla or 0
    needed = {WATCHES: TIME_LIMIT, BACKFILLS: _HOUR}.get(name, int(max(wait, sla)) + _HOUR)
    limits = [most, _LONGEST_RUN_WITHOUT_WORKER if pool.is_push_pool or pool.is_managed_pool else None]
    longest = min(filter(None, limits), default=None)
    if longest and needed > longest:
        yield (
            f"A build may take {format_duration(needed)}, and this pool allows {format_duration(longest)} at most. "
            f"Shorten {'`wait` in sql/_sources.yml' if wait > sla else 'the `sla`'}, or use a process pool."
        )
    elif isinstance(timeout, int | float) and timeout < needed:
        enough = max(12 * _HOUR, int(max(wait, sla)) + _HOUR)
        fix = redeploy(f"set `timeout: {min(enough, longest or enough)}` in job_variables")
        yield f"A time-out of {format_duration(timeout)} would kill a run that is only slow, or waits for data. {fix}"
