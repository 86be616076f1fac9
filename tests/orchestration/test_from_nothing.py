"""docs/deploy.md, followed from an empty folder with no file edited. BigQuery is the stand-in, and GitHub a local repository."""

import json
import os
import re
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.helpers import eventually, git, service_account_key
from tests.loopback import Loopback
from tests.orchestration.site import Site
from tests.orchestration.workspace import request
from tests.strict.owner import Owner

pytestmark = [pytest.mark.slow, pytest.mark.calendar]
_EXPRESSION = re.compile(r"\$\{\{ (?:vars|secrets)\.(\w+) \}\}")


def shell(script, folder, environment):
    """This environment stands for the one that `uv run` would make from the pin. test_install.py makes that one."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", script.replace("uv run ", "")]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    result = subprocess.run(command, cwd=folder, env=os.environ | path | environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_the_workflow(checkout, secrets):
    """As a runner does: a secret that is not set is empty. Returns what the last step printed."""

    def filled(variables):
        return {
            name: _EXPRESSION.sub(lambda found: secrets.get(found[1], ""), text) for name, text in variables.items()
        }

    job = YAML(typ="safe").load(checkout / ".github/workflows/deploy.yml")["jobs"]["deploy"]
    exported = checkout.parent / "exported"
    environment = filled(job["env"]) | {"GITHUB_ENV": str(exported), "RUNNER_TEMP": str(checkout.parent)}
    for step in job["steps"]:
        if "if" in step:
            assert (step["if"], exported.read_text()) == ("env.IMAGE != ''", "IMAGE=\n")
        elif step.get("run", "pip").split()[0] != "pip":
            printed = shell(step["run"], checkout, environment | filled(step.get("env", {})))
    return printed


def test_from_init_to_a_scheduled_run_and_a_clean_doctor(workspace, api, stand_in, tmp_path, monkeypatch):
    root, repository, key = tmp_path / "sales", tmp_path / "sales.git", tmp_path / "key.json"
    git(tmp_path, "init", "--bare", "-b", "main", repository)
    with Loopback() as receiver, Loopback() as tokens:
        tokens.replies = [(200, {"access_token": "token", "expires_in": 3600})] * 100
        key.write_text(service_account_key(tokens.url))
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", stand_in.url)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))

        answers = (
            f"--project acme-dw --location EU --timezone Europe/Berlin --repository {shlex.quote(str(repository))}"
        )
        shell(f"martflow init sales --empty {answers} --pool process", tmp_path, {})
        Owner(stand_in).paste(shell("martflow iam", root, {}).splitlines())
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
        workspace.pool()
        for arguments in (
            ["init", "-b", "main"],
            ["add", "."],
            ["commit", "-m", "Start"],
            ["push", repository, "main"],
        ):
            git(root, *arguments)

        site = Site(workspace.folder, api, receiver)
        secrets = site.secrets | {"PREFECT_API_URL": api.url, "MARTFLOW_GCP_KEY": key.read_text()}
        with site.worker():
            git(tmp_path, "clone", repository, "checkout")
            deployed = run_the_workflow(tmp_path / "checkout", secrets)
            assert " 0 failed" in deployed
            assert "skipped martflow on martflow: No run has shown" in deployed

            # The server also has the runs of other tests.
            daily = request("GET", "/deployments/name/martflow-sales-build-marts/daily")["id"]
            scheduled = {"deployment_id": {"any_": [daily]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
            wanted = {"flow_runs": scheduled, "sort": "EXPECTED_START_TIME_ASC", "limit": 1}
            (run,) = eventually(lambda: api.post("/flow_runs/filter", wanted), 150)
            assert run["auto_scheduled"]
            now = {"scheduled_time": datetime.now(UTC).isoformat()}  # Nobody can wait until three.
            site.set_state(run["id"], force=True, type="SCHEDULED", state_details=now)
            assert site.ended(run["id"]) == "COMPLETED"
            checks = json.loads(shell("martflow doctor --target prod --json", root, {}))["checks"]

    assert [each["name"] for each in checks if each["status"] != "passed"] == ["test alerts"]
    assert "martflow on martflow" in [each["name"] for each in checks]
    (row,) = stand_in.admin("acme-dw", "EU").query("SELECT greeting FROM marts.example").result()
    assert row.greeting == "Hello"
    assert "1 succeeded" in receiver.bodies("/slack-s3cret")[-1]["text"]
