"""The four automations. Their number grows with neither the marts nor the owners."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from prefect.events.schemas.automations import AutomationCore

from martflow.orchestration import events
from martflow.orchestration.deploy import templates
from martflow.orchestration.deploy.channels import Channel, send_action
from martflow.orchestration.deploy.claims import signature
from martflow.orchestration.events import ALERT, COMMAND_TAG, DEPLOYED_TAG, ON_CALL_TAG, RESUMING, RUN_COUNT, TAKEN_OVER
from martflow.project.names import DAILY_NAME
from martflow.project.settings import Settings

_BEAT = "prefect.flow-run.heartbeat"
_DAY = 24 * 3600
_FIRST_ATTEMPT = {RUN_COUNT: ["0", "1"]}
_LATER_ATTEMPTS = {RUN_COUNT: [f"{start}*" for start in range(2, 20)]}
Trigger = dict[str, Any]


def _states(*names: str) -> list[str]:
    return [f"prefect.flow-run.{name}" for name in names]


_CRASHED = _states("Crashed")
_ENDED = _states("Failed", "Crashed", "TimedOut", "Completed", "Cancelled")
_SETTLED = [TAKEN_OVER, *_states("Failed", "Completed", "Cancelled")]
"""After a crash, each of these leaves nothing to resume."""


def is_up_to_date(saved: AutomationCore, wanted: AutomationCore) -> bool:
    """Whether or not it is paused."""
    return (saved.trigger, saved.description, saved.actions) == (wanted.trigger, wanted.description, wanted.actions)


def wanted_automations(
    settings: Settings, root: Path, channels: Mapping[str, Channel]
) -> dict[str, AutomationCore | str]:
    """Each automation, or why it is left out."""
    names, triggers = settings.names, _Triggers(settings)
    slack, pager = channels.get(names.slack), channels.get(names.pager)

    def automation(name: str, description: str, trigger: Trigger, action: dict[str, Any]) -> AutomationCore:
        fields = {"name": name, "description": f"{description} {signature(settings, root)}"}
        return AutomationCore.model_validate({**fields, "trigger": trigger, "actions": [action]})

    wanted: dict[str, AutomationCore | str] = {
        names.slack: "Slack is not configured",
        names.paging: "the pager is not configured",
        names.heartbeat: automation(
            names.heartbeat,
            "Marks a run Crashed when its process has died.",
            triggers.silent(),
            {"type": "change-flow-run-state", "state": "CRASHED", "message": "Its heartbeats stopped."},
        ),
        names.resume: automation(
            names.resume,
            "Resumes a crashed daily run, once.",
            triggers.to_resume(),
            {"type": "change-flow-run-state", "state": "SCHEDULED", "name": RESUMING, "message": "It had crashed."},
        ),
    }
    if slack:
        relayed = _relayed(f"{ALERT}.*", names.slack)
        wanted[names.slack] = automation(
            names.slack,
            "Posts crashed, queued and slow runs, and what a run could not post. Pause it to silence all alerts.",
            _any(relayed, *triggers.unspoken(DEPLOYED_TAG), triggers.queued(), triggers.resumed(), *triggers.overdue()),
            send_action(slack, templates.slack_text(settings), subject="martflow"),
        )
    if pager:
        overdue = [] if slack else triggers.overdue()
        wanted[names.paging] = automation(
            names.paging,
            "Pages for crashes, and for whatever a run could not page itself. Pause it to silence all pages.",
            _any(_relayed(events.PAGE, names.paging), *triggers.unspoken(ON_CALL_TAG), *overdue),
            send_action(pager, templates.page_text(settings), templates.page_key(settings)),
        )
    return wanted


def _any(*triggers: Trigger) -> Trigger:
    return {"type": "compound", "require": "any", "within": None, "triggers": list(triggers)}


def _relayed(event: str, automation: str) -> Trigger:
    return {"type": "event", "posture": "Reactive", "expect": [event], "match": {events.RELAY: automation}}


def _once_a_day() -> Trigger:
    """for_each holds back repeats while `within` lasts."""
    return {"for_each": ["prefect.resource.id"], "within": timedelta(seconds=_DAY)}


def _unless(expected: list[str], seconds: float, after: list[str], *labels: str) -> Trigger:
    window = {"for_each": ["prefect.resource.id", *labels], "within": timedelta(seconds=seconds)}
    return {"posture": "Proactive", "after": after, "expect": expected, **window}


@dataclass(frozen=True)
class _Triggers:
    """On the runs of one project."""

    settings: Settings

    def silent(self) -> Trigger:
        alive_or_over = [_BEAT, *_ENDED, *_states("Suspended")]
        no_beat = _unless(alive_or_over, self.settings.alerts.heartbeat_timeout, [_BEAT])
        return self._of_runs([DEPLOYED_TAG, COMMAND_TAG], **no_beat)

    def to_resume(self) -> Trigger:
        """The first step passes once for each run, even if that never begins. The second leaves a pause."""
        alerts, by_hand = self.settings.alerts, _states("AwaitingRetry", "Scheduled")
        crashed = self._of_runs([DEPLOYED_TAG], DAILY_NAME, match=_FIRST_ATTEMPT, expect=_CRASHED, **_once_a_day())
        left_alone = self._after_a_first_crash(DEPLOYED_TAG, [*_SETTLED, *by_hand], alerts.resume_after)
        return {
            "type": "sequence",
            "within": timedelta(seconds=alerts.resume_within),
            "triggers": [crashed, left_alone],
        }

    def resumed(self) -> Trigger:
        return self._of_runs([DEPLOYED_TAG], expect=_states(RESUMING))

    def unspoken(self, tag: str) -> list[Trigger]:
        """The ends of runs that could not speak for themselves."""
        return [
            self._of_runs([tag], expect=_states("TimedOut")),
            self._of_runs([tag], expect=_states("Failed"), match={"prefect.state-message": f"!{events.REPORTED}*"}),
            self._of_runs([tag], f"!{DAILY_NAME}", expect=_CRASHED),
            self._of_runs([tag], DAILY_NAME, expect=_CRASHED, match=_LATER_ATTEMPTS),
            # The crash itself arms this one, so it fires whatever keeps the resume from starting.
            self._after_a_first_crash(tag, _SETTLED, self.settings.alerts.resume_within),
        ]

    def queued(self) -> Trigger:
        """A queued run enters that state again and again."""
        unexpected = {"prefect.resource.name": f"!{events.FOLLOW_UP}*"}
        return self._of_runs([ON_CALL_TAG], expect=_states(events.QUEUED), match=unexpected, **_once_a_day())

    def overdue(self) -> list[Trigger]:
        sla = self.settings.alerts.sla
        return [self._of_runs([ON_CALL_TAG], **_unless(_ENDED, sla, _states("Running")))] if sla else []

    def _after_a_first_crash(self, tag: str, expected: list[str], seconds: float) -> Trigger:
        return self._of_runs([tag], DAILY_NAME, match=_FIRST_ATTEMPT, **_unless(expected, seconds, _CRASHED, RUN_COUNT))

    def _of_runs(self, tags: list[str], deployment: str | None = None, **trigger: Any) -> Trigger:
        tagged = {"prefect.resource.role": "tag", "prefect.resource.id": [f"prefect.tag.{tag}" for tag in tags]}
        related: list[Mapping[str, object]] = [tagged, events.flows_of(self.settings.names)]
        if deployment:
            related.append(events.deployment_named(deployment))
        return {"type": "event", "posture": "Reactive", "match_related": related, **trigger}
