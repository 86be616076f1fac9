"""Several projects on one real server and worker, and what each one's Slack and pager are sent."""

import json
import re
import socket
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import copytree
from zoneinfo import ZoneInfo

import pytest
from prefect.settings import PREFECT_API_URL, PREFECT_FLOWS_HEARTBEAT_FREQUENCY, temporary_settings

from benchmarks.proxy import Proxy
from martflow.orchestration.deploy.setup import set_up
from tests.helpers import REPOSITORY, Folder, commit_all, eventually
from tests.loopback import Loopback
from tests.orchestration.site import Site, kill_tree, server_with_a_pool

# Where it is about noon, so that the week does not cross a midnight.
ZONE = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 12:+d}")
DAYS = {
    name: datetime.now(ZONE).date() + timedelta(days=n)
    for n, name in enumerate(["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"], -6)
}
OWNERS = ("GROWTH", "FINANCE")
SHARED = f'timezone = "{ZONE}"\nconcurrency = 1\nsamples = true\ntargets.prod = {{}}\n'
_COPIED = ("name", "tags", "parameters", "parameter_openapi_schema", "entrypoint", "work_pool_name", "job_variables")


class SlowProxy(Proxy):
    """It holds back each request for the blocks, for so many seconds."""

    delay = 0

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                time.sleep(self.delay if b"POST /api/block_documents/filter" in data else 0)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class Team(Site):
    def __init__(self, root, name, settings, api, receiver):
        super().__init__(Folder(root / name).marts(fine="SELECT 1 AS n"), api, receiver)
        self.name, self._settings, self._read = name, f'name = "{name}"\n{SHARED}{settings}\n', 0
        self.on("SUN")

    def on(self, day):
        """Makes it the date that a run builds today."""
        self.folder.settings(f"{self._settings}run_date_offset = {(DAYS[day] - DAYS['SUN']).days}", f"{self.name}-prod")
        return self

    def night(self, day, **marts):
        self.on(day).folder.marts(**marts)
        return self.start("daily", date=str(DAYS[day]))

    def deploy_like(self, other):
        """Without the ten seconds of another `prefect deploy`."""
        copytree(REPOSITORY / "flows", self.folder.root / "flows")
        self.ids = {}
        for name, theirs in other.ids.items():
            saved = self.api.request("GET", f"/deployments/{theirs}")
            flow = self.api.request("GET", f"/flows/{saved['flow_id']}")["name"].replace(other.name, self.name)
            steps = json.dumps(saved["pull_steps"]).replace(str(other.folder.root), str(self.folder.root))
            own = {"flow_id": self.api.post("/flows/", {"name": flow})["id"], "pull_steps": json.loads(steps)}
            self.ids[name] = self.api.post("/deployments/", {key: saved[key] for key in _COPIED} | own)["id"]

    def running(self, deployment, **parameters):
        """A run that Prefect takes to be under way, though it has no process."""
        body = {"parameters": parameters, "state": {"type": "RUNNING"}}
        return self.api.post(f"/deployments/{self.ids[deployment]}/create_flow_run", body)["id"]

    def beat_once(self, run_id):
        flow = {"prefect.resource.role": "flow", "prefect.resource.name": f"martflow-{self.name}-build-marts"}
        related = [
            flow | {"prefect.resource.id": "prefect.flow.any"},
            {"prefect.resource.role": "tag", "prefect.resource.id": "prefect.tag.martflow"},
        ]
        event = {"id": str(uuid.uuid4()), "event": "prefect.flow-run.heartbeat", "occurred": str(datetime.now(UTC))}
        resource = {"prefect.resource.id": f"prefect.flow-run.{run_id}"}
        self.api.request("POST", "/events", [event | {"resource": resource, "related": related}])

    def kill(self, run_id):
        """As the kernel does when memory runs out. The worker, which this test has started, is its parent."""
        pid = int(self.api.flow_run(run_id)["infrastructure_pid"].rpartition(":")[2])
        assert run_id.encode() in Path(f"/proc/{pid}/environ").read_bytes()
        kill_tree(pid)

    def states(self, run_id):
        """Without the steps by which a worker starts it."""
        found = sorted(self.api.request("GET", f"/flow_run_states/?flow_run_id={run_id}"), key=lambda s: s["timestamp"])
        return [
            each["name"] for each in found if each["type"] != "PENDING" and each["name"] not in ("Scheduled", "Late")
        ]

    def until(self, check):
        """It does not keep the server busy."""
        return eventually(lambda: time.sleep(0.9) or check(), 240)

    def ended(self, run_id, state):
        self.until(lambda: self.api.flow_run(run_id)["state_name"] == state)

    def shows(self, run_id, artifact, words):
        return self.until(
            lambda: words in (page := self.api.artifacts(run_id).get(f"martflow-{artifact}", "")) and page
        )

    def heard(self, **expected):
        """Each channel got just this since the last call, and the pager in this order. Returns Slack's commands."""
        count, give_up_at = self._read + sum(map(len, expected.values())), time.monotonic() + 200
        while len(self.receiver.requests) < count and time.monotonic() < give_up_at:
            time.sleep(0.2)
        requests, found = self.receiver.requests[self._read :], defaultdict(list)
        self._read += len(requests)
        for each in requests:
            found[each.path.strip("/").removesuffix("-s3cret")].append(_worded(each.body))
        assert _ordered(found) == _ordered(expected), json.dumps(found, indent=1)
        assert "s3cret" not in json.dumps([each.body.get("text") or each.body.get("payload") for each in requests])
        return re.findall("prefect deployment run [^`\n]*", "\n".join(each.body.get("text", "") for each in requests))


def _ordered(channels):
    return {name: texts if name == "pager" else sorted(texts) for name, texts in channels.items()}


def _worded(body):
    if "event_action" in body:
        text = f"{body['event_action']} {body['dedup_key']} {body.get('payload', {}).get('summary', '')}".strip()
    else:
        text = f"summary {body['text'].partition('. ')[0]}" if "blocks" in body else body["text"]
    for name, day in DAYS.items():
        text = text.replace(str(day), name)
    for pattern, word in {
        r"http://127\S+/flow-run/[\w-]+": "LINK",
        r"(?<=/crash/)[\w-]+": "ID",
        r"(?<=commit )\w+": "HASH",
        r"(?<=since )\d\d:\d\d": "TIME",
        r"(?<=published at )\d\d:\d\d": "TIME",
        r"\S+(?= of work)": "SOME",
        r"(?s)(?<=  rows: )SELECT.*?(?=```)": "SQL",
        r"(?<=no table raw.late\.).*?(?=```)": "",
        r"(?<=status code: -9\.).*?cancellation\.": "",
    }.items():
        text = re.sub(pattern, word, text)
    return text


@contextmanager
def teams(root, **settings):
    """Yields the proxy through which the worker and its runs reach the server, and each project by its name."""
    with ExitStack() as stack:
        api = stack.enter_context(server_with_a_pool(root))
        stack.enter_context(temporary_settings({PREFECT_API_URL: api.url, PREFECT_FLOWS_HEARTBEAT_FREQUENCY: 30}))
        made = {name: Team(root, name, text, api, stack.enter_context(Loopback())) for name, text in settings.items()}
        first, *others = made.values()
        first.deploy()
        for team in others:
            team.deploy_like(first)
        for team in made.values():
            owners = {f"MARTFLOW_SLACK_WEBHOOK_URL_{name}": f"{team.receiver.url}/{name.lower()}" for name in OWNERS}
            with pytest.MonkeyPatch.context() as patch:
                for name, value in (team.secrets | (owners if team is first else {})).items():
                    patch.setenv(name, value)
                set_up(team.folder.root)
            commit_all(team.folder.root)
        proxy = stack.enter_context(SlowProxy(api.url))
        with first.worker(f"http://{proxy.host}/api"):
            yield proxy, made
