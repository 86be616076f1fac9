"""How a run's alerts leave it, what it remembers, and what the automations say in its place."""

import random
import shlex
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from prefect import flow, tags
from prefect.cli._utilities import load_json_key_values
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import PrefectHTTPStatusError
from prefect.server.events.actions import SendNotification
from prefect.server.utilities.user_templates import render_user_template_sync

from martflow.alerts.alert import Alert, Origin
from martflow.alerts.incidents import FAILURE, Trouble
from martflow.orchestration.alerting import delivery
from martflow.orchestration.alerting.audience import is_on_call, is_shared
from martflow.orchestration.alerting.memory import SavedTroubles
from martflow.orchestration.deploy import templates
from martflow.orchestration.outbox import Outbox
from martflow.planning.request import Request
from martflow.project.names import Names
from martflow.reporting.commands import command_for
from tests.helpers import DAY, eventually
from tests.loopback import Loopback
from tests.orchestration.workspace import SETTINGS, request

pytestmark = pytest.mark.slow

NASTY = ["it's", '"so"', "a`b```c", "<!here> &amp;", "$(x) \\n", "売上", "true", "12", "null", "a=b", "two\nlines"]


def in_a_run(work):
    @flow
    def run():
        with Outbox() as outbox:
            result = work(outbox)
            outbox.wait(lambda: 60)
        return result

    return run()


@pytest.fixture
def receiver(workspace, monkeypatch):
    monkeypatch.setattr(delivery, "PAUSE", 0)
    with Loopback() as server:
        growth = {"MARTFLOW_SLACK_WEBHOOK_URL_GROWTH": f"{server.url}/growth"}
        workspace.set_up(SLACK_URL=f"{server.url}/main", PAGER_KEY="key", PAGER_URL=f"{server.url}/pager", **growth)
        yield server


def deliver(workspace, *owners):
    """A message for each, and a page."""

    def work(_):
        origin = Origin(workspace.folder.load().settings, "prod")
        with delivery.Delivery(origin, "martflow.test") as sending:
            for owner in owners:
                sending.tell(Alert("failure", "Bad.", owner=owner))
            sending.page(Alert("failure", "Bad."), "the key")

    time.sleep(1)  # The server loads an automation a moment after it answers.
    in_a_run(work)


def test_what_a_run_cannot_send_an_automation_does(workspace, receiver):
    answer = receiver.reply_to
    receiver.reply_to = lambda sent: answer(sent) if "Prefect" in str(sent.headers) else (403, "no")
    deliver(workspace, "growth")
    eventually(lambda: len(receiver.requests) == 2)
    assert [each["text"] for each in receiver.bodies("/main")] == ["[shop-prod, prod] Bad."]
    assert [each["dedup_key"] for each in receiver.bodies("/pager")] == ["the key"]


def test_pausing_an_automation_silences_the_run_too(workspace, receiver):
    request("PATCH", f"/automations/{workspace.automations()['martflow-paging']['id']}", {"enabled": False})
    deliver(workspace, "growth")
    assert [each.path for each in receiver.requests] == ["/growth"]


def test_a_role_that_cannot_see_automations_still_tells_people(workspace, receiver, monkeypatch):
    def forbidden(*_):
        asked = httpx.Request("GET", "http://127.0.0.1/automations")
        raise PrefectHTTPStatusError("Forbidden", request=asked, response=httpx.Response(403, request=asked))

    monkeypatch.setattr(SyncPrefectClient, "read_automations_by_name", forbidden)  # Only Prefect Cloud has roles.
    deliver(workspace, "growth")
    assert sorted(each.path for each in receiver.requests) == ["/growth", "/pager"]


def test_one_teams_flood_folds_and_leaves_room_for_the_others(workspace, receiver):
    workspace.folder.settings(f"{SETTINGS}\nmost_messages = 2")
    deliver(workspace, *["growth"] * 9, None)
    assert [len(receiver.bodies(path)) for path in ("/growth", "/main")] == [3, 1]
    assert "More than 2 messages of the kind failure for growth" in receiver.bodies("/growth")[2]["text"]


def test_a_mass_failure_is_remembered_whole_beside_another_runs_and_leaves_nothing_once_mended(workspace):
    troubles = {(FAILURE, f"shop-prod.marts.売上{n}"): Trouble(DAY, DAY, 1.5, (f"key {n}",)) for n in range(150)}
    other = {(FAILURE, "other"): Trouble(DAY, DAY, 2)}

    def saved(changes, target="prod", is_aware=True):
        def work(outbox):
            memory = SavedTroubles(Names(None), target, outbox)
            if is_aware:
                memory.refresh()
            before = memory.read()
            memory.write(changes)
            return before

        return in_a_run(work)

    saved(troubles)
    saved(other, is_aware=False)
    assert saved({}, "prod-eu") == {}
    assert saved(dict.fromkeys(troubles | other)) == troubles | other
    assert request("POST", "/variables/filter", {}) == []


def pasted(command):
    """The deployment and the parameters, as a shell and Prefect's command line read them."""
    words = shlex.split(command)
    assert words[4::2] == ["-p"] * len(words[5::2])
    return words[3], load_json_key_values(words[5::2], "parameter")


def crash_message(settings, flow_name, parameters, at):
    run = SimpleNamespace(parameters=parameters, expected_start_time=at, run_count=1)
    event = SimpleNamespace(event="prefect.flow-run.Crashed", payload={}, resource={"prefect.state-message": "<!here>"})
    text = templates.slack_text(settings).replace("flow_run | ui_url", "''")
    SendNotification.validate_template(text, "body")
    return render_user_template_sync(text, {"flow_run": run, "flow": SimpleNamespace(name=flow_name), "event": event})


@pytest.mark.parametrize("text", NASTY)
def test_advice_gives_a_deployment_the_very_parameters_of_the_run(folder, text):
    settings, asked = folder.load().settings, {"target": text, "select": [text, "b+"]}
    waiver = {"waive": [text], "reason": text, "waived_by": text}
    for flow_name, deployment, dates, more in (
        ("build-marts", "build-marts/recovery", {"date": "2025-03-10"}, {}),
        (
            "backfill",
            "backfill/backfill",
            {"first_date": "2025-03-01", "last_date": "2025-03-02"} | waiver,
            {"resume": True},
        ),
    ):
        stopped = Request.of(asked | dates | {"is_deployed": True, "reapply": True, "allow_uncommitted": True}).resumed(
            []
        )
        message = crash_message(settings, flow_name, asked | dates | {"reapply": True}, datetime.now(UTC))
        in_slack = message[message.index("prefect deployment") :].strip()
        assert pasted(command_for(stopped, settings.names)) == pasted(in_slack) == (deployment, asked | dates | more)
        assert ("<" in message, "`" in in_slack) == (False, False)


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
def test_an_automation_works_out_the_same_run_date_as_the_run(folder, zone):
    settings, rng = folder.settings(f'timezone = "{zone}"\nrun_date_offset = -1').load().settings, random.Random(zone)
    for _ in range(8):
        midnight = datetime.now(settings.zone).replace(hour=0, minute=0) + timedelta(days=rng.randrange(3000))
        at = midnight.astimezone(UTC) + timedelta(minutes=rng.choice([-10, 10]))
        assert f"The run for {settings.run_date(at)} crashed" in crash_message(settings, "build-marts", {}, at)


def test_a_sandbox_pages_nobody_and_from_a_laptop_tells_nobody(folder, api):
    targets = (
        'targets.prod.warehouse = "bigquery"\ntargets.dev = {warehouse = "bigquery", write_to = "{user}_{dataset}"}'
    )
    settings = folder.settings(targets).load().settings

    def audience(_):
        return [(is_shared(settings, target), is_on_call(settings, target)) for target in ("prod", "dev")]

    assert in_a_run(audience) == [(True, False), (False, False)]
    with tags("martflow", "martflow-on-call"):
        assert in_a_run(audience) == [(True, True), (True, False)]
