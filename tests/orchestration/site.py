"""Projects deployed with the repository's own prefect.yaml, on a real server with a real process worker."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from prefect.workers.process import ProcessWorker

from martflow.orchestration.server.local import serving_ui
from martflow.warehouse.stop import Stop
from tests.helpers import REPOSITORY, PrefectApi, eventually


@contextmanager
def server_with_a_pool(root):
    with serving_ui(root, port=0) as server:
        api = PrefectApi(f"{server.wait_until_ready(Stop())}/api")
        template = ProcessWorker.get_default_base_job_template()
        api.post("/work_pools/", {"name": "martflow", "type": "process", "base_job_template": template})
        yield api


class Site:
    """One project. Its channels are paths of a loopback receiver."""

    def __init__(self, folder, api, receiver, path=""):
        self.folder, self.api, self.receiver = folder, api, receiver
        self.environment = os.environ | {"PREFECT_API_URL": api.url, "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}
        self.secrets = {
            "MARTFLOW_SLACK_WEBHOOK_URL": f"{receiver.url}{path}/slack-s3cret",
            "MARTFLOW_PAGER_URL": f"{receiver.url}{path}/pager",
            "MARTFLOW_PAGER_ROUTING_KEY": "key-s3cret",
            "MARTFLOW_DEAD_MANS_SWITCH_URL": f"{receiver.url}{path}/ping-s3cret",
        }

    def deploy(self):
        """Schedules are off, so that only the tests start runs."""
        for name in ("flows", "blocks"):
            shutil.copytree(REPOSITORY / name, self.folder.root / name)
        yaml = (REPOSITORY / "prefect.yaml").read_text().replace("  - cron:", "  - active: false\n        cron:")
        self.folder.write({"prefect.yaml": yaml})
        self.python("-m", "prefect", "--no-prompt", "deploy", "--all")
        found = self.api.post("/deployments/filter", {})
        self.ids = {each["name"]: each["id"] for each in found if str(self.folder.root) in str(each["pull_steps"])}
        return self

    def python(self, *arguments, secrets=False):
        environment = self.environment | (self.secrets if secrets else {})
        result = subprocess.run(
            [sys.executable, *arguments], cwd=self.folder.root, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def setup(self, *options, secrets=True):
        changes = json.loads(self.python("-m", "martflow", "setup", "--json", *options, secrets=secrets))["changes"]
        return [change["action"] for change in changes]

    def start(self, deployment, **parameters):
        return self.api.post(f"/deployments/{self.ids[deployment]}/create_flow_run", {"parameters": parameters})["id"]

    def paste(self, command):
        """Returns the run that it starts."""
        return self.python("-m", *shlex.split(command)).partition("UUID: ")[2][:36]

    def set_state(self, run_id, force=False, **state):
        assert self.api.post(f"/flow_runs/{run_id}/set_state", {"state": state, "force": force})["status"] == "ACCEPT"

    def ended(self, run_id):
        final = ("COMPLETED", "FAILED", "CRASHED")
        return eventually(lambda: (found := self.api.flow_run(run_id)["state_type"]) in final and found, 240)

    @contextmanager
    def worker(self, api_url=None):
        command = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "martflow"]
        environment = self.environment | {
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_API_URL": api_url or self.api.url,
        }
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            command, cwd=self.folder.root.parent, env=environment, start_new_session=True, **quiet
        ) as worker:
            try:
                yield
            finally:
                kill_tree(worker.pid)


def kill_tree(pid):
    children = [
        int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(child)
