"""martflow's own Prefect events, and the tags and labels by which automations find them. docs/alerts.md lists them."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.events import Event, ReceivedEvent, emit_event
from prefect.events.filters import EventFilter

from martflow.alerts.alert import Alert, Origin
from martflow.planning.deadlines import News, Notice, longest_deadline
from martflow.project.names import DAILY_NAME, PREFIX, Names
from martflow.project.project import Project
from martflow.reporting.nodes import SUMMARY
from martflow.reporting.slack import escape

DEPLOYED_TAG, ON_CALL_TAG, COMMAND_TAG = "martflow", "martflow-on-call", "martflow-command"
ALERT, PAGE, RESOLVE, DEADLINE = "martflow.alert", "martflow.page", "martflow.resolve", "martflow.deadline"
TAKEN_OVER = "martflow.taken-over"
"""Another attempt or run has taken up the work of a crashed one, which so needs neither a resume nor a page."""
QUEUED, RESUMING = "AwaitingConcurrencySlot", "AwaitingResume"
RUN_COUNT = "prefect.run-count"
"""The label of a state's event that says how often the run has begun."""
FOLLOW_UP = "Follow-up"
"""It starts the name of a run that `listen` has queued behind another for the same date."""
RELAY = "martflow.relay"
"""The label of an event that the run has not delivered itself. It names the automation that is to."""
REPORTED = f"See the artifact {SUMMARY}."
"""It starts the message of a failed run that has raised its own alerts, so the automations leave that run alone."""
# Prefect Cloud's smaller plans keep events for 7 days, and limit a query to as much.
_MEMORY, LONGEST_MEMORY = timedelta(days=4), timedelta(days=6, hours=18)
_PAGE_SIZE = 50  # The most that the API gives.


def run_resource(run_id: object) -> str:
    return f"prefect.flow-run.{run_id}"


def tagged(tag: str) -> dict[str, str]:
    return {"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{tag}"}


def flows_of(names: Names) -> dict[str, str | list[str]]:
    """`Names.has_flow`, for a trigger."""
    return {"prefect.resource.role": "flow", "prefect.resource.name": names.flows if names.name else f"!{PREFIX}*"}


def deployment_named(pattern: str) -> dict[str, str]:
    return {"prefect.resource.role": "deployment", "prefect.resource.name": pattern}


def _labels(origin: Origin, resource: str, owner: str | None = None, relay: str | None = None) -> dict[str, str]:
    labels = {"martflow.project": origin.settings.title, "martflow.target": origin.target, "martflow.owner": owner}
    return {name: value for name, value in {"prefect.resource.id": resource, **labels, RELAY: relay}.items() if value}


def emit_alert(origin: Origin, resource: str, alert: Alert, relay: bool) -> Event | None:
    """Templates escape nothing, so the text is ready for Slack as it stands."""
    payload = {"text": "\n".join(filter(None, [escape(origin.text(alert)), origin.link])), "node": alert.node}
    labels = _labels(origin, resource, alert.owner, origin.settings.names.slack if relay else None)
    return emit_event(f"{ALERT}.{alert.kind}", labels, payload=payload)


def emit_page(origin: Origin, resource: str, alert: Alert, key: str, relay: bool) -> Event | None:
    labels = _labels(origin, resource, alert.owner, origin.settings.names.paging if relay else None)
    payload = {"text": origin.page_text(alert), "dedup_key": key}
    return emit_event(PAGE, labels, related=[tagged(DEPLOYED_TAG), tagged(ON_CALL_TAG)], payload=payload)


def emit_resolve(origin: Origin, resource: str, key: str) -> None:
    emit_event(RESOLVE, _labels(origin, resource), payload={"dedup_key": key})


def emit_taken_over(crashed: FlowRun, run_count: int, flow_name: str) -> None:
    """With the labels of the crash's own event, so that it counts for the triggers which that has armed."""
    flow = {"prefect.resource.role": "flow", "prefect.resource.name": flow_name}
    related = [
        *map(tagged, crashed.tags),
        flow | {"prefect.resource.id": f"prefect.flow.{crashed.flow_id}"},
        deployment_named(DAILY_NAME) | {"prefect.resource.id": f"prefect.deployment.{crashed.deployment_id}"},
    ]
    emit_event(
        TAKEN_OVER, {"prefect.resource.id": run_resource(crashed.id), RUN_COUNT: str(run_count)}, related=related
    )


def emit_deadline(origin: Origin, notice: Notice, run_date: date, owner: str | None) -> None:
    labels = _labels(origin, f"martflow.mart.{notice.node}", owner) | {"martflow.date": str(run_date)}
    emit_event(f"{DEADLINE}.{notice.news}", labels, payload={"node": notice.node, "detail": notice.detail})


def told_about(project: Project, run_date: date, target: str) -> set[tuple[str, News]]:
    """What any run or the watchdog has said about this date's deadlines."""
    labels = {"martflow.project": project.settings.title, "martflow.target": target, "martflow.date": str(run_date)}
    wanted = {"event": {"prefix": [f"{DEADLINE}."]}, "resource": {"labels": labels}}
    # A mart can be published days before a deadline such as "07:00+5d".
    memory = min(max(_MEMORY, longest_deadline(project) + timedelta(hours=12)), LONGEST_MEMORY)
    return {(event.payload["node"], News(event.event.rpartition(".")[2])) for event in read_events(wanted, memory)}


def read_events(wanted: dict[str, Any], last: timedelta) -> Iterator[ReceivedEvent]:
    now = datetime.now(UTC)
    # Another machine's clock may be a little ahead.
    occurred = {"since": now - last, "until": now + timedelta(minutes=10)}
    with get_client(sync_client=True) as client:
        page = client.read_events(EventFilter.model_validate({**wanted, "occurred": occurred}), limit=_PAGE_SIZE)
        yield from page.events
        while page.next_page:
            page = client.read_events_page(str(page.next_page))
            yield from page.events


def load_block(kind: Any, name: str) -> Any:
    """None if it was never saved."""
    try:
        return kind.load(name, _sync=True)
    except ValueError as error:
        if "Unable to find block" in str(error):
            return None
        raise ValueError(f"the block {name} cannot be loaded") from None
