"""Runs of the real deployments, carried out in this process, with a loopback Slack and pager."""

import re
import shlex
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

from prefect.cli._utilities import load_json_key_values
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow

from martflow.flows import backfill, build_marts
from martflow.orchestration.alerting import delivery
from tests.helpers import eventually
from tests.loopback import Loopback
from tests.orchestration.workspace import request

PARTITION = "mode: partition\npartition_by: day\n"
DAILY = "SELECT day, SUM(n) AS n FROM raw.s WHERE day = @run_date GROUP BY day"
ALREADY_DUE = 'deadline: "00:00"'
"""It is at risk at whatever hour the tests run."""


def march(day):
    return date(2025, 3, day)


def load(folder, *rows):
    """Each row of raw.s is a day of March and a number."""
    return folder.write({"data/raw/s.csv": "day,n\n" + "".join(f"{march(day)},{n}\n" for day, n in rows)})


def commands_in(text):
    """Those that stand apart, ready to be pasted."""
    return re.findall(r"(?m)(?:^ *|```|from here: )((?:martflow|prefect) [^`\n]*-(?:-target|p) [^`\n]*)", text)


@dataclass
class Night:
    id: str
    state: str
    page: str
    """The summary artifact."""
    blocks: list[str]
    """The texts of the summary in Slack, without the link."""
    alerts: dict[str, list[str]]
    """Slack's other messages, by channel."""
    pages: list[str]
    """What the pager was asked to do."""

    @property
    def first_command(self):
        command = commands_in(self.page)[0]
        assert commands_in("\n".join(self.blocks))[0] == command
        return command


class Nights:
    def __init__(self, workspace, api, receiver):
        self.folder, self._workspace, self._api, self._receiver = workspace.folder, workspace, api, receiver

    def night(self, day, **parameters):
        return self.start("daily", date=str(march(day)), **parameters)

    def paste(self, command):
        """Its parameters are read as a shell and Prefect's command line read them."""
        words = shlex.split(command)
        assert words[:3] == ["prefect", "deployment", "run"]
        return self.start(words[3].partition("/")[2], **load_json_key_values(words[5::2], "parameter"))

    def start(self, deployment, **parameters):
        path = f"/deployments/{self._workspace.ids[deployment]}/create_flow_run"
        return self._carry_out(request("POST", path, {"parameters": parameters})["id"])

    def retry(self, night):
        request("POST", f"/flow_runs/{night.id}/set_state", {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}})
        return self._carry_out(night.id)

    def tasks(self, night, count):
        """Their states reach the server a little late."""

        def ended():
            found = self._api.task_runs(night.id)
            return len(found) >= count and all(each["end_time"] and each["state"] for each in found.values()) and found

        return eventually(ended)

    def rows(self, sql):
        return [tuple(row.values()) for row in self.folder.cli("query", "--json", "--target", "prod", sql).json]

    def _carry_out(self, run_id):
        self._receiver.requests.clear()
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(run_id)
        flow = backfill if str(run.deployment_id) == self._workspace.ids["backfill"] else build_marts
        state = run_flow(flow, flow_run=run, parameters=run.parameters, return_type="state")
        alerts, blocks = {}, []
        for each in self._receiver.requests:
            if "blocks" in each.body:
                blocks += [block["text"]["text"] for block in each.body["blocks"] if "text" in block]
            elif "text" in each.body:
                alerts.setdefault(each.path.strip("/"), []).append(each.body["text"])
        pages = [each["event_action"] for each in self._receiver.bodies("/pager")]
        return Night(run_id, state.name, self._api.artifacts(run_id)["martflow-summary"], blocks, alerts, pages)


@contextmanager
def deployed(workspace, api, monkeypatch):
    monkeypatch.setattr(delivery, "PAUSE", 0)
    monkeypatch.chdir(workspace.folder.root)
    for file in list((workspace.folder.root / "sql").iterdir()):
        file.unlink()
    with Loopback() as receiver:
        growth = {"MARTFLOW_SLACK_WEBHOOK_URL_GROWTH": f"{receiver.url}/growth"}
        workspace.set_up(SLACK_URL=f"{receiver.url}/main", PAGER_KEY="key", PAGER_URL=f"{receiver.url}/pager", **growth)
        yield Nights(workspace.pool().deploy(schedules=[]), api, receiver)
