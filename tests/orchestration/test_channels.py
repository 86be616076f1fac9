"""What Slack and the pager receive from a real server's automations, through each type of block."""

import json
import time
import uuid

import pytest
from prefect.blocks.notifications import SlackWebhook
from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_API_URL, temporary_settings
from requests.adapters import HTTPAdapter

from martflow.alerts.alert import Alert, Origin
from martflow.orchestration import events
from martflow.orchestration.alerting.delivery import read_routes
from martflow.orchestration.deploy.doctor import trial_alerts
from martflow.orchestration.server.local import serving_ui
from martflow.project.names import Names
from martflow.warehouse.stop import Stop
from tests.helpers import eventually
from tests.loopback import Loopback
from tests.orchestration.workspace import SLACK, Workspace, as_cloud, request

pytestmark = pytest.mark.slow

NASTY = '<!channel> <@U1> <http://evil|click> !here> a&b &gt; *bold* _x_ ``` "it\'s" 100%20 {{url}} 売上\n\\1 end'
ELSEWHERE = "http://127.0.0.1/hook"
LINK = "http://127.0.0.1/runs/1"
# In the server, every request of apprise goes to the receiver, with the host that it was meant for in its path.
REDIRECT = """
import pathlib, requests.adapters
send = requests.adapters.HTTPAdapter.send
def redirected(self, request, **options):
    request.url = {url!r} + "/" + request.url.partition("://")[2]
    response = send(self, request, **options | {{"proxies": {{}}}})
    response._content = response.content.strip(b'"')  # Slack's ok is not JSON.
    return response
requests.adapters.HTTPAdapter.send = redirected
pathlib.Path(__file__).with_name("redirected").touch()
"""
TO_SLACK, TO_PAGERDUTY = "/hooks.slack.com/services/T0/B0/s3cret", "/events.pagerduty.com/v2/enqueue"


def slack_url():
    return read_routes(Names(None)).addresses["martflow-slack"].url


def test_on_cloud_a_new_address_gets_the_type_of_block_that_reaches_it(workspace):
    pagerduty = {"PAGER_KEY": "Key-s3cret", "PAGER_URL": "https://events.eu.pagerduty.com/v2/enqueue"}
    with as_cloud():
        workspace.set_up(SLACK_URL=ELSEWHERE, PAGER_KEY="Key-s3cret", PAGER_URL=ELSEWHERE)
        planned = workspace.set_up(dry_run=True, SLACK_URL=SLACK, **pagerduty)
        assert workspace.blocks() == ["webhook/martflow-pager", "webhook/martflow-slack"]
        assert workspace.set_up(SLACK_URL=SLACK, **pagerduty) == planned
        assert workspace.blocks() == ["pager-duty-webhook/martflow-pager", "slack-webhook/martflow-slack"]
        assert slack_url() == SLACK
        saved = request("POST", "/block_documents/filter", {"include_secrets": True})
        (pager,) = [each["data"] for each in saved if each["name"] == "martflow-pager"]
        assert (pager["integration_key"], pager["region_name"]) == ("Key-s3cret", "eu")
        used = {each["actions"][0].get("block_document_id") for each in workspace.automations().values()} - {None}
        assert used == {each["id"] for each in saved if each["name"].startswith("martflow-")}
        assert "s3cret" not in f"{planned} {workspace.automations()}"
        for again in (workspace.set_up(), workspace.set_up(SLACK_URL=SLACK)):
            assert {change.action for change in again} == {"unchanged", "left out"}


def test_a_replaced_block_stays_while_any_automation_uses_it(workspace):
    both = ["slack-webhook/martflow-slack", "webhook/martflow-slack"]
    with as_cloud():
        workspace.set_up(SLACK_URL=ELSEWHERE)
        ours = workspace.automations()["martflow-slack"]
        request("POST", "/automations/", {"name": "theirs", "trigger": ours["trigger"], "actions": ours["actions"]})
        workspace.set_up(parts=["webhooks"], SLACK_URL=SLACK)
        assert (workspace.blocks(), slack_url()) == (both, SLACK)
        assert workspace.set_up()[-1].note == "the old webhook is still used by theirs"
        request("DELETE", f"/automations/{workspace.automations()['theirs']['id']}")
        workspace.set_up()
        assert (workspace.blocks(), slack_url()) == (both[:1], SLACK)


@pytest.fixture(scope="module")
def redirected_server(tmp_path_factory):
    root = tmp_path_factory.mktemp("redirected")
    with Loopback() as receiver, pytest.MonkeyPatch.context() as patch:
        (root / "sitecustomize.py").write_text(REDIRECT.format(url=receiver.url))
        patch.setenv("PYTHONPATH", str(root))
        with serving_ui(root, port=0) as server:
            patch.undo()
            address = server.wait_until_ready(Stop())
            assert (root / "redirected").exists()
            yield f"{address}/api", receiver


@pytest.fixture
def site(redirected_server, folder, monkeypatch):
    url, receiver = redirected_server
    receiver.requests.clear()
    receiver.replies.clear()
    monkeypatch.setattr(trial_alerts, "TIME_TO_RING", 0)
    EventsWorker.drain_all()  # It stays with the server that it first sent to.
    with temporary_settings({PREFECT_API_URL: url}):
        made = Workspace(folder, monkeypatch)
        made.receiver = receiver
        yield made
        EventsWorker.drain_all()
        made.clear()


def set_up(site, route):
    """Returns the paths at which Slack and the pager receive."""
    elsewhere = {"SLACK_URL": f"{site.receiver.url}/s3cret", "PAGER_URL": f"{site.receiver.url}/pager"}
    if route == "server":
        site.set_up(PAGER_KEY="Key-s3cret", **elsewhere)
    else:
        with as_cloud():
            site.set_up(PAGER_KEY="Key-s3cret", **({"SLACK_URL": SLACK} if route == "cloud" else elsewhere))
    time.sleep(2)  # The server loads a new automation a moment after it answers.
    return (TO_SLACK, TO_PAGERDUTY) if route == "cloud" else ("/s3cret", "/pager")


def relayed(site, route):
    slack, pager = set_up(site, route)
    origin, resource = Origin(site.folder.load().settings, "prod", LINK), events.run_resource(uuid.uuid4())
    for relay in (False, True):  # The first has been delivered by its run.
        events.emit_page(origin, resource, Alert("failure", NASTY), "the key", relay)
        events.emit_alert(origin, resource, Alert("failure", NASTY), relay)
    eventually(lambda: site.receiver.bodies(slack) and site.receiver.bodies(pager), 30)
    time.sleep(2)  # A second page has its chance.
    (message,), (page,) = site.receiver.bodies(slack), site.receiver.bodies(pager)
    assert page["payload"]["summary"].strip() == f"[shop-prod, prod] {' '.join(NASTY.split())} {LINK}"
    assert (page["event_action"], page["payload"]["severity"]) == ("trigger", "critical")
    return message, page, "the key"


def test_through_prefects_slack_and_pagerduty_blocks_text_stays_text(site):
    message, page, key = relayed(site, "cloud")
    assert message["attachments"][0]["text"] == (
        "```\n[shop-prod, prod] ＜!channel＞ ＜@U1＞ ＜http://evil|click＞ !here＞ a&amp;b &amp;gt; *bold* _x_ ''' \"it's\" 100%20 {{url}} 売上\n"
        f"\\1 end\n{LINK}\n```"
    )
    assert (page["routing_key"], "dedup_key" in page) == ("Key-s3cret", False)
    assert list(page["payload"]["custom_details"].values()) == [key]


def test_on_cloud_a_crash_pages_with_the_runs_own_words(site):
    _, pager = set_up(site, "cloud")
    recovery = site.pool().deploy("recovery").ids["recovery"]
    run = request("POST", f"/deployments/{recovery}/create_flow_run", {"parameters": {"date": "2025-03-10"}})
    request("POST", f"/flow_runs/{run['id']}/set_state", {"state": {"type": "CRASHED", "message": "x" * 2000}})
    (page,) = eventually(lambda: site.receiver.bodies(pager), 30)
    summary = page["payload"]["summary"].strip()
    assert summary.startswith("[shop-prod, prod] The run for 2025-03-10 crashed before it started: xxx")
    assert (summary.endswith(run["id"]), len(summary) <= 1024) == (True, True)


def test_left_to_itself_prefects_slack_block_lets_a_mention_through_and_escapes_twice(monkeypatch):
    """Why its text is treated differently. If this fails, that may no longer be needed."""
    with Loopback() as receiver:
        send = HTTPAdapter.send

        def redirected(self, request, **options):
            request.url = receiver.url
            return send(self, request, **options | {"proxies": {}})

        monkeypatch.setattr(HTTPAdapter, "send", redirected)
        SlackWebhook(url=SLACK).notify("<!channel> and &lt;")
    assert receiver.requests[0].body["attachments"][0]["text"] == "<!channel> and &amp;lt;"


@pytest.mark.parametrize("route", ["server", "cloud, other addresses"])
def test_through_a_webhook_the_json_is_exact_and_has_a_dedup_key(site, route):
    message, page, key = relayed(site, route)
    escaped = NASTY.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert message == {"text": f"[shop-prod, prod] {escaped}\n{LINK}", "mrkdwn": False, "unfurl_links": False}
    (headers,) = [each.headers for each in site.receiver.requests if each.path == "/pager"]
    assert (page["dedup_key"], page.get("routing_key") or headers["X-Routing-Key"]) == (key, "Key-s3cret")
    assert "s3cret" not in json.dumps(site.automations())


def trials(site):
    return {name.split()[-1]: each for name, each in site.doctor(send_alerts=True).items() if name.startswith("test ")}


@pytest.mark.parametrize("route", ["server", "cloud", "cloud, other addresses"])
def test_doctor_sends_a_test_through_each_automation_that_speaks_and_leaves_nothing(site, route):
    slack, pager = set_up(site, route)
    before = (request("POST", "/flow_runs/filter", {}), site.automations())
    if route == "server":
        found = trials(site)
    else:
        with as_cloud():
            found = trials(site)
    incident, (page, *later) = found.pop("incident"), site.receiver.bodies(pager)
    assert found.pop("martflow-resume").status == "skipped"
    assert [each.status for each in found.values()] == ["passed"] * 4, found
    assert ["This is a TEST" in json.dumps(each) for each in (page, *site.receiver.bodies(slack))] == [True] * 3
    if route == "cloud":
        assert (incident.status, later) == ("skipped", [])
    else:
        assert incident.status == "passed"
        assert [(each["event_action"], each["dedup_key"]) for each in later] == [("resolve", page["dedup_key"])]
    assert (request("POST", "/flow_runs/filter", {}), site.automations()) == before
    assert request("POST", "/events/filter", {"filter": {"event": {"prefix": [events.DEADLINE]}}})["total"] == 0


@pytest.mark.parametrize(
    ("route", "expected"),
    [
        ("server", "did not succeed within"),
        ("cloud", "The action failed: Notification failed"),
        ("cloud, other addresses", "was answered with 404"),
    ],
)
def test_doctor_notices_a_receiver_that_refuses(site, monkeypatch, route, expected):
    monkeypatch.setattr(trial_alerts, "PATIENCE", 12)
    set_up(site, route)
    request("PATCH", f"/automations/{site.automations()['martflow-heartbeat']['id']}", {"enabled": False})
    site.receiver.replies.extend([(404, "no_service")] * 50)
    found = trials(site)
    assert [found.pop(f"martflow-{name}").status for name in ("heartbeat", "resume")] == ["skipped"] * 2
    assert [each.status for each in found.values()] == ["failed"] * 3, found
    # The open-source server's Webhook blocks share their connections, so one call's end can cut off another.
    answered = [each.message for each in found.values() if "Webhook call failed" not in each.message]
    assert answered, found
    assert [each for each in answered if expected not in each] == []
    assert "Set MARTFLOW_PAGER_ROUTING_KEY" in found["martflow-paging"].message
    assert "s3cret" not in str(found)


def test_doctor_tells_an_event_that_was_lost_from_an_automation_that_did_not_fire(site, monkeypatch):
    monkeypatch.setattr(trial_alerts, "PATIENCE", 5)
    set_up(site, "server")
    lost = events.Event(event="martflow.page", resource={"prefect.resource.id": "never-sent"})
    monkeypatch.setattr(events, "emit_page", lambda *_, **__: lost)
    monkeypatch.setattr(events, "ALERT", "martflow.unheard")
    monkeypatch.setattr(events, "ON_CALL_TAG", "unheard")
    with as_cloud():
        found = trials(site)
    assert "never reached Prefect" in found["martflow-paging"].message
    assert "nothing fired" in found["martflow-slack"].message
    assert [found[name].status for name in ("martflow-paging", "martflow-slack", "sla")] == [
        "failed",
        "failed",
        "skipped",
    ]
    assert request("POST", "/flow_runs/filter", {"sort": "EXPECTED_START_TIME_DESC"})[0]["state_type"] == "CANCELLED"
