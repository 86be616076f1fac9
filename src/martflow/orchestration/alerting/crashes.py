"""Finds the runs that ended without speaking for themselves, and the incidents that an automation opens for them.

Prefect's events are their only memory. Such an incident is open until a run that builds as much gets to its end.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.events import ReceivedEvent

from martflow.alerts.incidents import CRASH
from martflow.orchestration import events
from martflow.project.names import DAILY_NAME
from martflow.project.settings import Settings

_ENDS = [f"prefect.flow-run.{state}" for state in ("Completed", "Failed", "Crashed", "TimedOut")]


@dataclass(frozen=True)
class Crash:
    end: ReceivedEvent
    run: FlowRun | None
    """None if it has been deleted."""
    run_date: date | None
    keys: tuple[str, ...]
    """Under which it may have paged."""

    @property
    def is_of_the_daily_run(self) -> bool:
        return _name_of(self.end, "deployment") == DAILY_NAME


def key_prefix(settings: Settings, target: str) -> str:
    return f"martflow/{settings.title}/{target}"


def date_of(settings: Settings, run: FlowRun) -> date:
    """A build takes its date for its name as it starts."""
    named = re.match(r"\d{4}-\d\d-\d\d", run.name)
    for written in (named and named[0], run.parameters.get("date")):
        with suppress(ValueError):
            return date.fromisoformat(str(written))
    return settings.run_date(run.expected_start_time or datetime.now(UTC))


def crashes_ended_by(settings: Settings, target: str, ending: FlowRun) -> list[Crash]:
    """Those that are over, now that this run has got to its end. As they share an incident, it is all or none."""
    wanted = {"event": {"name": _ENDS}, "related": {"id": [events.tagged(events.ON_CALL_TAG)["prefect.resource.id"]]}}
    found = events.read_events(wanted, events.LONGEST_MEMORY)
    ours = (each for each in found if settings.names.has_flow(_name_of(each, "flow")))
    ends = sorted(ours, key=lambda each: each.occurred)
    if not any(map(_is_unreported, ends)):
        return []
    ids = list(dict.fromkeys(each.resource.id.rpartition(".")[2] for each in ends))[-200:]
    with get_client(sync_client=True) as client:
        found_runs = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": ids}}))
    runs = {events.run_resource(run.id): run for run in found_runs}
    key, seen, crashes = f"{key_prefix(settings, target)}/{CRASH}", set(), list[Crash]()
    for end in ends:
        if (run := runs.get(end.resource.id)) and run.parameters.get("target") != target:
            continue
        if _is_unreported(end):
            # A mistyped date in the future would keep its incident open for good.
            run_date = min(date_of(settings, run), settings.latest_date(end.occurred)) if run else None
            keys = (key, f"{key}/{end.id}") if end.resource.id in seen else (key,)  # A later attempt has its own.
            crashes.append(Crash(end, run, run_date, keys))
        elif run is None or all(_covers(settings, run, each) for each in crashes):
            crashes = []
        seen.add(end.resource.id)
    return crashes if all(_covers(settings, ending, each) for each in crashes) else []


def _name_of(end: ReceivedEvent, role: str) -> str:
    return next((each.name or "" for each in end.related if each.role == role), "")


def _is_unreported(end: ReceivedEvent) -> bool:
    message = end.resource.get("prefect.state-message") or ""
    return not (end.event.endswith("Completed") or message.startswith(events.REPORTED))


def _covers(settings: Settings, run: FlowRun, crash: Crash) -> bool:
    """A run that has been deleted counts as a whole one."""
    asked, crashed = run.parameters, crash.run.parameters if crash.run else {}
    builds_as_much = all(not asked.get(name) or asked.get(name) == crashed.get(name) for name in ("select", "exclude"))
    return builds_as_much and date_of(settings, run) >= (crash.run_date or date.min)
