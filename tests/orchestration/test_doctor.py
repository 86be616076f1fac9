"""The Prefect half of `martflow doctor`, on a real server. test_channels.py has its test alerts."""

import re
import shlex
import socket
import subprocess
import sys
from datetime import timedelta

import pytest
from prefect.blocks.system import Secret
from prefect.client.schemas.objects import FlowRun
from prefect.settings import PREFECT_API_URL, temporary_settings

from martflow.orchestration import revisions
from martflow.orchestration.deploy.doctor import check_prefect
from martflow.project.pin import Pin, installed
from martflow.project.template import Answers, Pool, write_project
from martflow.warehouse.stop import Stop, StoppedError
from tests.helpers import eventually
from tests.loopback import Loopback
from tests.orchestration.workspace import SETTINGS, SLACK, as_cloud, cron, request

pytestmark = pytest.mark.slow

DAILY, WATCHDOG = "build-marts/daily", "watchdog/watchdog"
TOKEN = "{{ prefect.blocks.secret.martflow-repository-token }}"
GIT = [{"prefect.deployments.steps.git_clone": {"repository": "https://example.com/marts.git"}}]


@pytest.fixture
def receiver():
    with Loopback() as server:
        yield server


@pytest.fixture
def healthy(workspace, receiver):
    workspace.pool().worker().deploy().set_up(SLACK_URL=f"{receiver.url}/s3cret")
    return workspace


def about(workspace, *prefixes):
    return {name: message for name, message in workspace.failures().items() if name.startswith(prefixes)}


def test_a_healthy_workspace_passes_and_is_left_as_it_was(healthy, receiver):
    def everything():
        kinds = ("automations", "block_documents", "flows")
        return [request("POST", f"/{kind}/filter", {}) for kind in kinds]

    before, found = everything(), healthy.doctor()
    assert {name for name, each in found.items() if each.status != "passed"} == {
        "martflow here",
        "block martflow-pager",
        "block martflow-dead-mans-switch",
        "automation martflow-paging",
        "test alerts",
    }
    assert {each.status for each in found.values()} == {"passed", "skipped"}
    assert "120 runs a month. The dead man's switch needs a period of 6h." in found[f"schedule {WATCHDOG}"].message
    assert (everything(), receiver.requests, "s3cret" in str(found)) == (before, [], False)


def test_an_empty_workspace_says_what_to_run(workspace):
    failures = workspace.failures()
    assert sum("prefect deploy --all" in failures[name] for name in failures if name.startswith("deployment")) == 4
    assert "prefect work-pool create martflow" in failures["work pool martflow"]
    assert "Set MARTFLOW_PAGER_ROUTING_KEY" in failures["block martflow-pager"]
    assert failures["automation martflow-heartbeat"] == "It does not exist. Run `martflow setup`."


@pytest.mark.parametrize(
    ("url", "reply", "expected"),
    [
        (None, None, "No Prefect API is configured"),
        ("http://me:s3cret@{closed}/api", None, "gave no usable answer (ConnectError)"),
        ("http://me:s3cret/x@{closed}/api", None, "gave no usable answer"),
        ("http://me:s3cret@{open}/api", (401, {}), "answered 401. Set PREFECT_API_AUTH_STRING"),
        ("http://me:s3cret@{open}", (200, "a web page"), "ending in /api"),
    ],
)
def test_without_an_api_the_rest_is_skipped_and_no_password_is_shown(folder, receiver, url, reply, expected):
    receiver.replies = [reply] * 5
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        hosts = {"closed": f"127.0.0.1:{unused.getsockname()[1]}", "open": receiver.url.removeprefix("http://")}
        with temporary_settings({PREFECT_API_URL: url and url.format(**hosts)}):
            first, *rest = check_prefect(folder.load(), "prod", True, Stop())
    assert (first.status, {each.status for each in rest}) == ("failed", {"skipped"})
    assert expected in first.message
    assert "s3cret" not in first.message


def test_it_can_be_stopped(workspace):
    stop = Stop()
    checks = check_prefect(workspace.folder.load(), "prod", False, stop)
    next(checks)
    stop.request()
    with pytest.raises(StoppedError):
        next(checks)


@pytest.mark.parametrize(
    ("deployment", "changes", "expected"),
    [
        ("daily", {"parameters": {"target": "local"}}, "the target local, not prod"),
        ("daily", {"schedules": [cron("0 3 * * *", parameters={"target": "dev"})]}, "the target dev, not prod"),
        ("backfill", {"parameters": {}}, "names no target"),
        ("daily", {"parameters": {"target": "prod", "date": "2025-03-10"}}, "2025-03-10 every night"),
        ("recovery", {"parameters": {"target": "prod"}}, "`resume: true`"),
        ("recovery", {"tags": ["martflow"]}, "lacks the tag martflow-on-call, so it never pages"),
        ("watchdog", {"paused": True}, "`paused: false`"),
        ("daily", {"schedules": []}, "No run is scheduled"),
        ("daily", {"schedules": [cron("0 3 * * *", active=False)]}, f"schedule resume {DAILY}"),
        ("daily", {"schedules": [cron("0 18 * * *", "UTC")]}, "`timezone: Asia/Tokyo`"),
        ("daily", {"schedules": [cron("0 8 * * *")]}, 'only starts at 08:00. Start it earlier, or give the mart `deadline: "07:00+1d"`'),
        ("watchdog", {"schedules": []}, '`schedules: [{cron: "2 1,7,13,19 * * *", timezone: Asia/Tokyo}]`'),
        ("watchdog", {"schedules": [cron("2 1,7,13,19 * * *", "UTC")]}, "deadline of marts.report (07:00)"),
        ("watchdog", {"schedules": [cron("0 * * * *")]}, '`- {cron: "2 7 * * *", timezone: Asia/Tokyo}`'),
        ("daily", {"job_variables": {"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "600"}}}, "Runs beat every 600s"),
    ],
)  # fmt: skip
def test_one_mistake_in_a_deployment_fails_one_check(workspace, deployment, changes, expected):
    workspace.pool().deploy(deployment, **changes)
    (message,) = [
        each for each in about(workspace, "deployment", "schedule", "jobs").values() if "not exist" not in each
    ]
    assert expected in message


def test_a_deployment_without_a_pool_fails(workspace):
    workspace.deploy("daily", work_pool_name=None, job_variables={})
    assert "no work pool" in workspace.failures()[f"deployment {DAILY}"]


def test_a_daily_deployment_that_listen_starts_needs_no_schedule(workspace):
    workspace.pool().deploy("daily", schedules=[])
    run = {"parameters": {"resume": True}, "idempotency_key": "loads/1"}
    request("POST", f"/deployments/{workspace.ids['daily']}/create_flow_run", run)
    assert workspace.doctor()[f"schedule {DAILY}"].status == "passed"


def test_the_printed_crons_cover_deadlines_that_were_added_later(healthy):
    healthy.folder.marts(monthly="SELECT 1", late="SELECT 1").write(
        {"sql/monthly.yml": 'deadline: "09:20"\nrun_on: {day: 31}', "sql/late.yml": 'deadline: "23:50+1d"'}
    )
    (message,) = healthy.failures().values()
    assert "marts.late (23:50), marts.monthly (09:20)" in message
    crons = re.findall(r'cron: "(.*?)"', message)
    assert crons == ["2 0 * * *", "32 9 * * *"]
    assert healthy.deploy("watchdog", schedules=list(map(cron, ["2 1,7,13,19 * * *", *crons]))).failures() == {}


@pytest.mark.parametrize(("kind", "fails"), [("process", False), ("prefect:managed", True)])
def test_a_watchdog_every_quarter_of_an_hour_fails_only_where_it_is_billed(workspace, kind, fails):
    workspace.pool(kind).deploy("watchdog", schedules=[cron("2,17,32,47 * * * *")])
    found = workspace.doctor()[f"schedule {WATCHDOG}"]
    assert (found.status == "failed") == fails
    assert ("2,880 minutes a month, and 4 runs would do" if fails else "a period of 15m") in found.message


def test_only_a_pool_with_workers_needs_one(workspace):
    assert "prefect worker start --pool martflow" in workspace.pool().deploy("daily").failures()["worker of martflow"]
    workspace.clear()
    assert workspace.pool("cloud-run-v2:push").deploy("daily").doctor()["worker of martflow"].status == "skipped"


@pytest.mark.parametrize(
    ("kind", "defaults", "changes", "expected"),
    [
        ("cloud-run-v2:push", {"timeout": 600}, {"pull_steps": GIT}, None),
        ("cloud-run-v2:push", {"timeout": 600}, {"pull_steps": GIT, "job_variables": {}}, "time-out of 10m would kill"),
        ("cloud-run-v2:push", {"timeout": 4 * 3600}, {"pull_steps": GIT, "job_variables": {}}, "`timeout: 43200`"),
        ("cloud-run-v2:push", {"memory": "512Mi"}, {"pull_steps": GIT}, "`memory: 2Gi`"),
        ("cloud-run-v2:push", {}, {}, "No pull step"),
        ("docker", {"image": "ours"}, {}, None),
        ("prefect:managed", {"image": "prefect", "pip_packages": ["martflow @ git+https://x"]}, {}, "No pull step"),
        ("prefect:managed", {"pip_packages": []}, {"pull_steps": GIT}, "Nothing installs martflow"),
    ],
)
def test_a_job_must_find_its_code_and_have_time_and_memory(workspace, kind, defaults, changes, expected):
    found = workspace.pool(kind, **defaults).deploy("daily", **changes).doctor()["jobs on martflow"]
    assert found.status == ("failed" if expected else "passed")
    assert (expected or "Nothing") in found.message
    assert "\n" not in found.message


@pytest.mark.parametrize(("wait", "expected"), [("14h", "`timeout: 54000`"), ("24h", "allows 24h at most")])
def test_a_run_must_outlive_the_wait_for_its_sources(workspace, wait, expected):
    workspace.folder.write({"sql/_sources.yml": f"raw.orders: {{wait: {wait}}}"})
    workspace.pool("cloud-run-v2:push", timeout=600).deploy("daily", pull_steps=GIT)
    assert expected in workspace.failures()["jobs on martflow"]


def test_setup_saves_the_token_that_the_pull_step_names(workspace):
    workspace.folder.write({"prefect.yaml": TOKEN})
    steps = [{"prefect.deployments.steps.git_clone": {"repository": "https://example.com/m", "access_token": TOKEN}}]
    assert "Set MARTFLOW_REPOSITORY_TOKEN" in workspace.pool().deploy(pull_steps=steps).failures()["jobs on martflow"]
    assert workspace.set_up()[0].action == "left out"
    changes = workspace.set_up(REPOSITORY_TOKEN="s3cret\n")
    assert Secret.load("martflow-repository-token").get() == "s3cret"
    assert "s3cret" not in str(changes)
    assert "jobs on martflow" not in workspace.failures()


def pinning(workspace, source, settings=""):
    workspace.folder.settings(f'{settings}\n{SETTINGS}\n[project]\ndependencies = ["martflow {source}"]')
    return workspace


def ran(workspace, monkeypatch, version, worker="one"):
    """A run of the watchdog starts on a machine that has this version."""
    run = request("POST", f"/deployments/{workspace.ids['watchdog']}/create_flow_run", {})
    request("POST", f"/flow_runs/{run['id']}/set_state", {"state": {"type": "RUNNING"}, "force": True})
    run = FlowRun.model_validate(run | {"parameters": {"project_dir": str(workspace.folder.root)}})
    with monkeypatch.context() as patch:
        patch.setenv("PREFECT__WORKER_NAME", worker)
        patch.setattr(revisions, "installed", lambda: Pin(f"=={version}"))
        revisions.report_revision(None, run, None)
    eventually(lambda: revisions.reports_of([run]))
    return workspace.doctor()["martflow on martflow"]


@pytest.mark.parametrize(
    ("source", "expected"), [("==0.0.1", "the project pins 0.0.1"), (">=0.1", "no commit or version")]
)
def test_this_machine_must_have_the_pinned_martflow(workspace, source, expected):
    message = pinning(workspace, source).failures()["martflow here"]
    assert expected in message
    pasted = re.search(r'"martflow (.*)"', message)[1]
    assert pinning(workspace, pasted).doctor()["martflow here"].status == "passed"


def test_each_worker_that_is_online_must_have_the_pinned_martflow(workspace, monkeypatch):
    pinning(workspace, "==2").pool().worker().deploy()
    assert ran(workspace, monkeypatch, "1", worker="gone").status == "skipped"
    assert "The worker one ran 1, and the project pins 2." in ran(workspace, monkeypatch, "1").message
    assert ran(workspace, monkeypatch, "2").status == "passed"
    assert "martflow on martflow" in pinning(workspace, "==3").failures()


def test_the_image_must_hold_the_pinned_martflow(workspace, monkeypatch):
    image = 'image = "example.com/marts"'
    pinning(workspace, "==2", image).pool("cloud-run-v2:push", image="x").deploy(
        job_variables={"image": "example.com/marts:2"}
    )
    assert "Its last job ran 1" in ran(workspace, monkeypatch, "1").message
    assert ran(workspace, monkeypatch, "2").status == "passed"
    assert (
        "does not run the image example.com/marts:3"
        in pinning(workspace, "==3", image).failures()["martflow on martflow"]
    )
    workspace.deploy(job_variables={"image": "example.com/marts:3"})
    assert workspace.doctor()["martflow on martflow"].status == "skipped"


def test_a_run_that_does_not_name_its_martflow_has_an_earlier_one(workspace, monkeypatch):
    monkeypatch.setattr("martflow.orchestration.deploy.doctor.revisions._TIME_TO_REPORT", timedelta())
    pinning(workspace, "==2").pool().worker().deploy()
    run = request("POST", f"/deployments/{workspace.ids['watchdog']}/create_flow_run", {})
    for state in ("RUNNING", "COMPLETED"):
        request("POST", f"/flow_runs/{run['id']}/set_state", {"state": {"type": state}, "force": True})
    assert "too old to name itself" in workspace.failures()["martflow on martflow"]


@pytest.mark.parametrize(
    ("pool", "kind", "defaults"),
    [
        (Pool.CLOUD_RUN, "cloud-run-v2:push", {"image": "prefect", "memory": "512Mi", "timeout": 600}),
        (Pool.MANAGED, "prefect:managed", {"pip_packages": []}),
    ],
)
def test_what_init_writes_for_a_cloud_pool_deploys_the_pinned_martflow(workspace, tmp_path, pool, kind, defaults):
    root = workspace.folder.root = tmp_path / "sales"
    write_project(root, Answers(repository="https://example.com/sales.git", pool=pool), empty=True)
    file = root / "pyproject.toml"
    file.write_text(file.read_text().replace(installed().source, "@ git+https://example.com/martflow@0123456"))
    workspace.pool(kind, **defaults).set_up(SLACK_URL=SLACK, REPOSITORY_TOKEN="s3cret")
    paste("prefect deploy --all", root)
    assert list(workspace.failures()) == ["martflow here"]
    assert "s3cret" not in str(request("POST", "/deployments/filter", {}))
    file.write_text(file.read_text().replace("@0123456", "@abcdef0"))
    assert "abcdef0" in workspace.failures()["martflow on martflow"]


def test_setup_mends_automations_that_are_doubled_out_of_date_or_left_over(healthy):
    slack = healthy.automations()["martflow-slack"]
    request("POST", "/automations/", {key: slack[key] for key in ("name", "trigger", "actions")})
    request("POST", "/automations/", {"name": "martflow-paging"} | {key: slack[key] for key in ("trigger", "actions")})
    healthy.folder.settings(SETTINGS.replace('sla = "4h"', 'heartbeat_timeout = "20m"'))
    assert {name: message.split(".")[0] for name, message in healthy.failures().items()} == {
        "automation martflow-slack": "There are 2 of this name, and each one acts",
        "automation martflow-heartbeat": "It does not match the settings and blocks",
        "automation martflow-paging": "It is left over: the pager is not configured",
    }
    healthy.set_up()
    assert healthy.failures() == {}


def test_setup_mends_a_block_that_cloud_does_not_run(healthy, receiver):
    with as_cloud():
        failure = healthy.failures()["block martflow-slack"]
        assert "reported not to run a custom-webhook block. Set MARTFLOW_SLACK_WEBHOOK_URL" in failure
        healthy.set_up(SLACK_URL=f"{receiver.url}/s3cret")
        assert healthy.failures() == {}


def test_a_block_whose_secret_was_edited_out_fails(healthy):
    (block,) = request("POST", "/block_documents/filter", {"block_documents": {"name": {"any_": ["martflow-slack"]}}})
    request(
        "PATCH", f"/block_documents/{block['id']}", {"data": {"name": "x", "url": "x"}, "merge_existing_data": False}
    )
    assert "Set MARTFLOW_SLACK_WEBHOOK_URL" in healthy.failures()["block martflow-slack"]


def paste(command, root):
    arguments = [sys.executable, "-m", *shlex.split(command)]
    result = subprocess.run(arguments, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_printed_commands_work_as_pasted(workspace, receiver):
    root, file = workspace.folder.root, workspace.with_prefect_yaml()
    workspace.set_up(SLACK_URL=receiver.url)
    create, _, deploy = re.findall("`(.*?)`", workspace.failures()["work pool martflow"])
    for command in (create, deploy):
        paste(command, root)
    assert workspace.worker().failures() == {}

    closed = {"is_paused": True, "concurrency_limit": 1}
    request("PATCH", "/work_pools/martflow", closed)
    request("PATCH", "/work_pools/martflow/queues/default", closed)
    request("PATCH", f"/automations/{workspace.automations()['martflow-resume']['id']}", {"enabled": False})
    for name in (DAILY, WATCHDOG):
        saved = request("GET", f"/deployments/name/{name}")
        request("PATCH", f"/deployments/{saved['id']}/schedules/{saved['schedules'][0]['id']}", {"active": False})
    commands = re.findall("`(.*?)`", str(workspace.failures()))
    assert len(commands) == 7
    for command in commands:
        paste(command, root)
    assert workspace.failures() == {}

    request("PATCH", f"/deployments/{saved['id']}", {"paused": True})
    workspace.folder.write({"sql/report.yml": 'deadline: "08:10"'})
    unpause, _, entry, deploy = re.findall("`(.*?)`", " ".join(workspace.failures().values()))
    file.write_text(f"{file.read_text()}      {entry}\n    {unpause}\n")
    paste(deploy, root)
    assert workspace.failures() == {}
