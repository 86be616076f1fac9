"""The flow's side of the automatic resume. The automation only schedules a crashed run again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from prefect import get_run_logger
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import Abort
from prefect.runtime import flow_run

from martflow.orchestration import events
from martflow.orchestration.alerting.audience import is_on_call
from martflow.orchestration.background import attempt, repeatedly
from martflow.orchestration.credentials import connect
from martflow.orchestration.current import current_run
from martflow.orchestration.remains import end_tasks_of
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.project import Project
from martflow.run.pulse import Pulse
from martflow.warehouse.protocol import Charge, Warehouse
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Attempt:
    """How this attempt of the run came about."""

    is_automatic: bool = False
    was_stopped: bool = False
    """A person had cancelled or paused the attempt before it, and that crashed on its way out."""


def begin_attempt() -> Attempt:
    """After a crash, it calls off the page that would be sent for a resume that never starts."""
    run = current_run()
    if not run.empirical_policy.retry_type:
        return Attempt()
    with get_client(sync_client=True) as client:
        states = sorted(client.read_flow_run_states(run.id), key=lambda each: each.timestamp)
    if any(each.is_crashed() for each in states):
        events.emit_taken_over(run, run.run_count - 1, str(flow_run.flow_name))
    return attempt_after(states[:-1])


def attempt_after(states: list[State[Any]]) -> Attempt:
    """From the states before its own start, oldest first."""
    began = max((place for place, each in enumerate(states) if each.is_running()), default=0)
    since = states[began:]
    resumed = next((place for place, each in enumerate(since) if each.name == events.RESUMING), None)
    if resumed is None or any(each.is_final() for each in since[resumed:]):
        return Attempt()
    before_the_crash = since[: resumed - 1][-1:]
    stops = (each.is_cancelling() or each.is_cancelled() or each.is_paused() for each in before_the_crash)
    return Attempt(is_automatic=True, was_stopped=any(stops))


@contextmanager
def connect_alone(attempt_now: Attempt, stop: Stop, project: Project, target: str) -> Iterator[Warehouse]:
    """As `connect`. A run that could be resumed keeps a pulse, and a resume first waits for that to stop."""
    run_id, settings = str(flow_run.id), project.settings
    with connect(project, target) as warehouse:
        if not is_on_call(settings, target):
            yield warehouse
            return
        every = min(60, settings.alerts.heartbeat_timeout / 10)
        pulse = Pulse(warehouse.on_behalf_of(Charge(run_id, "run-record")), run_id, every)
        if attempt_now.is_automatic:
            _outlast(pulse, stop)
        with repeatedly("write the run's pulse", pulse.beat, every, only_in_between=True):
            yield warehouse


def _outlast(pulse: Pulse, stop: Stop) -> None:
    run_id = current_run().id
    try:
        if pulse.is_felt(stop):
            get_run_logger().warning(
                "The earlier attempt may still be alive. This one starts once its pulse has stopped."
            )
        while pulse.is_felt(stop):
            stop.sleep(pulse.every / 4)
    except WarehouseError as error:
        raise CannotStartError(f"whether the earlier attempt is still alive cannot be told: {error}") from None
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(run_id).state
        if state and state.is_final():
            raise Abort("The earlier attempt was alive, and has ended the run.")
        attempt("end the earlier attempt's tasks", lambda: end_tasks_of(client, run_id))
