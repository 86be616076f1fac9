"""Prefect does not know what a worker or an image has installed, so each deployed run says which martflow it is."""

import os
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event

from martflow.orchestration import events
from martflow.problems import CannotStartError, InvalidFileError
from martflow.project.pin import installed, pin_of
from martflow.project.settings import project_root

STARTED = "martflow.started"
MEMORY = timedelta(days=2)


class Report(NamedTuple):
    run: str
    worker: str | None
    installed: str | None
    """The revision that ran."""
    pinned: str | None
    """The one that its checkout of the project pinned."""


def report_revision(flow: Any, flow_run: FlowRun, state: Any) -> None:
    """A hook for the start of a flow."""
    if not flow_run.deployment_id:
        return
    with suppress(CannotStartError, InvalidFileError, ValueError):  # The flow itself reports a broken project.
        pin = pin_of(project_root(flow_run.parameters.get("project_dir")))
        worker = os.environ.get("PREFECT__WORKER_NAME")
        report = Report(str(flow_run.id), worker, installed().revision, pin.revision if pin else None)
        emit_event(STARTED, {"prefect.resource.id": events.run_resource(flow_run.id)}, payload=report._asdict())


def reports_of(runs: list[FlowRun]) -> list[Report]:
    """The latest first."""
    wanted = {"event": {"name": [STARTED]}, "resource": {"id": [events.run_resource(run.id) for run in runs]}}
    found = sorted(events.read_events(wanted, MEMORY) if runs else (), key=lambda each: each.occurred, reverse=True)
    return [Report(*map(each.payload.get, Report._fields)) for each in found]  # type: ignore[arg-type]
