"""Sends a test through each saved automation, and reads in Prefect's events what became of it.

The tests belong to a flow run of their own, which has no tags and no deployment.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.events.schemas.automations import Automation, CompoundTrigger, EventTrigger
from prefect.states import Cancelled

from martflow.alerts import pager, slack
from martflow.alerts.alert import Alert, Origin
from martflow.orchestration import events
from martflow.orchestration.deploy.channels import PAGERDUTY, Channel, channels_in_use, on_cloud
from martflow.orchestration.deploy.doctor.alerting import automation_faults, expected_automations, save_again
from martflow.project.diagnosis import Diagnosis
from martflow.project.names import BUILD, Names
from martflow.project.project import Project
from martflow.warehouse.stop import Stop

PATIENCE = 90
TIME_TO_RING = 30
_TEXT = "This is a TEST from `martflow doctor`. Nothing is wrong."
# The SLA's message starts with the run's name.
_RUN_NAME = "[This is a TEST from martflow doctor. Nothing is wrong.]"
_SLA = "sla"
_RECENT = timedelta(minutes=15)
_NAMESPACES = ("prefect", "prefect-cloud")


@dataclass(frozen=True)
class _Trial:
    name: str
    automation: Automation
    sent: list[str]
    """The ids of its events."""
    block: str | None

    def news(self) -> dict[str, dict[str, Any]]:
        """The payloads of what the automation reported about these events: triggered, action.executed and so on."""
        wanted = {"resource": {"id": [f"{each}.automation.{self.automation.id}" for each in _NAMESPACES]}}
        ours = {f"{each}.event.{event_id}" for each in _NAMESPACES for event_id in self.sent}
        return {
            event.event.partition(".automation.")[2]: event.payload
            for event in events.read_events(wanted, _RECENT)
            if any(related.id in ours for related in event.related)
        }


def send_test_alerts(client: SyncPrefectClient, project: Project, target: str, stop: Stop) -> Iterator[Diagnosis]:
    names, origin, ready = project.settings.names, Origin(project.settings, target), []
    channels = channels_in_use(client, names)
    for name, channel in channels.items():
        if channel.address and name not in (names.slack, names.pager):
            yield _post_to_an_owner(origin, name, channel.address.url)
    for name, wanted in expected_automations(client, project).items():
        saved = client.read_automations_by_name(name)
        if any(automation_faults(saved, wanted)):
            why = f"It is left out: {wanted}." if isinstance(wanted, str) else "Mend the automation first."
            yield Diagnosis(f"test alert {name}", "skipped", why)
        elif name == names.resume:
            yield Diagnosis(f"test alert {name}", "skipped", "Only a real daily run that crashes can try it.")
        else:
            ready.append(saved[0])
    if not ready:
        return
    blocks = {names.slack: names.slack, names.paging: names.pager}
    run = client.create_flow_run(
        Flow(lambda: None, name="martflow-doctor"), name=_RUN_NAME, parameters={"target": target}
    )
    waiting: list[_Trial] = []
    has_paged = False
    try:
        for each in ready:
            waiting += (_Trial(name, each, sent, blocks.get(each.name)) for name, sent in _send(origin, each, run))
        give_up_at = time.monotonic() + PATIENCE
        while waiting and time.monotonic() < give_up_at:
            stop.sleep(2)
            for trial in list(waiting):
                if (news := trial.news()).keys() & {"action.executed", "action.failed"}:
                    waiting.remove(trial)
                    diagnosis = _diagnose(names, trial, news)
                    has_paged |= trial.block == names.pager and diagnosis.status == "passed"
                    yield diagnosis
        yield from (_diagnose(names, trial, trial.news()) for trial in waiting)
        if has_paged and channels[names.pager].block_type != PAGERDUTY:
            stop.sleep(TIME_TO_RING)  # A pager does not ring for an incident that is resolved at once.
    finally:
        # Also when it is stopped, or the test has not reported: the page may be out all the same.
        is_sent = any(blocks.get(each.name) == names.pager for each in ready)
        resolved = _resolve(channels[names.pager], str(run.id)) if is_sent else None
        if waiting:  # A message that comes late still needs the run's name, to say that it is a test.
            client.set_flow_run_state(run.id, Cancelled(), force=True)
        else:
            client.delete_flow_run(run.id)
    if has_paged and resolved:
        yield resolved


def _resolve(channel: Channel, key: str) -> Diagnosis:
    name = "test incident"
    if channel.block_type == PAGERDUTY or not channel.address:
        return Diagnosis(name, "skipped", "Resolve it by hand: Prefect's PagerDuty block gives an incident no key.")
    try:
        pager.send(channel.address.url, channel.address.key, "resolve", key, {})
    except slack.NotSentError as error:
        return Diagnosis(name, "failed", f"It is still open, and runs could resolve none from here: {error}.")
    return Diagnosis(name, "passed", "It is resolved.")


def _post_to_an_owner(origin: Origin, block: str, url: str) -> Diagnosis:
    """No automation posts there: runs do, as this does."""
    try:
        slack.send(url, origin.slack_message(Alert("test", _TEXT)))
    except slack.NotSentError as error:
        return Diagnosis(f"test alert {block}", "failed", f"{error}. {save_again(origin.settings.names, block)}")
    return Diagnosis(f"test alert {block}", "passed", "Slack took the test. Only you can check which channel shows it.")


def _send(origin: Origin, automation: Automation, run: FlowRun) -> Iterator[tuple[str, list[str]]]:
    """The name of each test, and the ids of its events."""
    names, resource, trigger = origin.settings.names, events.run_resource(run.id), automation.trigger
    if isinstance(trigger, EventTrigger):
        yield automation.name, _let_the_window_close(names, trigger, run, events.DEPLOYED_TAG)
        return
    if automation.name == names.slack:
        event = events.emit_alert(origin, resource, Alert("test", _TEXT), relay=True)
    else:
        event = events.emit_page(origin, resource, Alert("test", _TEXT), str(run.id), relay=True)
    yield automation.name, [str(event.id)] if event else []
    assert isinstance(trigger, CompoundTrigger)
    for each in trigger.triggers:
        if isinstance(each, EventTrigger) and "prefect.flow-run.Running" in each.after:
            yield _SLA, _let_the_window_close(names, each, run, events.ON_CALL_TAG)


def _let_the_window_close(names: Names, trigger: EventTrigger, run: FlowRun, tag: str) -> list[str]:
    # Nobody can wait hours for a window to close, so the event that opens it is dated back. The last event makes
    # Prefect look at the window now. The first keeps an idle server from setting its clock by the old one.
    labels = {"prefect.resource.id": events.run_resource(run.id), "prefect.resource.name": _RUN_NAME}
    flow = {"prefect.resource.id": f"prefect.flow.{run.flow_id}", "prefect.resource.name": names.flow(BUILD)}
    related = [events.tagged(tag), flow | {"prefect.resource.role": "flow"}]
    emit_event("martflow.doctor", labels)
    long_ago = datetime.now(UTC) - trigger.within - timedelta(seconds=1)
    sent = [emit_event(next(iter(trigger.after)), labels, occurred=long_ago, related=related)]
    time.sleep(1)
    sent.append(emit_event("prefect.flow-run.Cancelled", labels, related=related))
    return [str(event.id) for event in sent if event]


def _diagnose(names: Names, trial: _Trial, news: dict[str, dict[str, Any]]) -> Diagnosis:
    name, block = f"test alert {trial.name}", trial.block
    fix = (
        f"Check the address and key. {save_again(names, block)}" if block else "See the automation's events in Prefect."
    )
    if "action.executed" in news:
        # Prefect counts a called webhook as executed, whatever it answered.
        status = news["action.executed"].get("status_code", 200)
        if status >= 300:
            return Diagnosis(name, "failed", f"The action ran, and was answered with {status}. {fix}")
        if not block:
            return Diagnosis(name, "passed", "It marked a silent test run Crashed.")
        unproved = "Slack for the message" if block == names.slack else "that someone's phone rang"
        return Diagnosis(name, "passed", f"Prefect reports that it sent the test. Only you can check {unproved}.")
    if "action.failed" in news:
        # What follows the colon can quote the block.
        reason = str(news["action.failed"].get("reason")).partition(":")[0]
        return Diagnosis(name, "failed", f"The action failed: {reason}. {fix}")
    if news:
        cause = f"It fired, but its action did not succeed within {PATIENCE}s: the receiver may refuse, or be down."
        return Diagnosis(name, "failed", f"{cause} {fix}")
    if not (trial.sent and any(events.read_events({"id": {"id": trial.sent}}, _RECENT))):
        cause = (
            "The test event never reached Prefect. Events travel by WebSocket: let it through proxies and firewalls."
        )
        return Diagnosis(name, "failed", f"{cause} Check this machine's clock too.")
    if on_cloud() and trial.name in (names.heartbeat, _SLA):
        cause = "It did not fire. The test relies on an event that is dated back, which Prefect Cloud may ignore."
        return Diagnosis(name, "skipped", cause)
    fix = "Try again later." if on_cloud() else "Run the server's background services: `prefect server services start`."
    return Diagnosis(name, "failed", f"Prefect has the test event, but nothing fired within {PATIENCE}s. {fix}")
