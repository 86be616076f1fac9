"""An undo from its request to its record, for the command and for the flow. It builds nothing, so it has no tasks."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from martflow.orchestration.credentials import connect
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.request import Request
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.changes import git_commit
from martflow.project.nodes import Kind
from martflow.project.project import load_project
from martflow.project.selectors import select_nodes
from martflow.record.writer import Record
from martflow.reporting.undo import headline, undo_json, undo_lines
from martflow.run.protection import allowed_edits
from martflow.run.stored import Stored
from martflow.run.undo import Undo, Undone
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class UndoReport:
    has_succeeded: bool
    lines: list[str]
    json: dict[str, object]


def carry_out_undo(request: Request, run_id: str, started_by: str) -> UndoReport:
    if not request.select:
        raise CannotStartError("an undo needs --select to name the marts.")
    project = load_project(request.root, keep_trees=True)
    request = replace(request, target=request.target or project.settings.target)
    uncommitted, selected = (
        allowed_edits(project.settings, request),
        select_nodes(project, request.select, request.exclude),
    )
    try:
        with connect(project, request.target) as warehouse:
            stored = Stored(project, warehouse, request.target, Stop())
            undo = Undo(stored, run_id, request.undo_run, request.dry_run)
            record = Record(warehouse, run_id, 1, datetime.now(UTC), started_by, git_commit(project.root), uncommitted)
            results = []
            for undone in undo.of(selected):
                results.append(undone)
                if not request.dry_run:
                    _record(record, undo, results, request.reason)
    except WarehouseError as error:
        raise CannotStartError(f"the warehouse or its record cannot be used: {error}") from None
    has_succeeded = bool(results) and not any(each.error for each in results)
    return UndoReport(has_succeeded, list(undo_lines(project, request, results)), undo_json(project, results))


def _record(record: Record, undo: Undo, results: list[Undone], reason: str | None) -> None:
    """After each mart, so that a kill leaves a trace. It goes under the latest date, and so makes none due."""
    project, undone, now = undo.stored.project, results[-1], datetime.now(UTC)
    day = undo.stored.started or project.settings.run_date(now)
    why = f" Reason: {reason}" if reason else ""
    message = f"undo: {headline(project, undone)}{why}"
    outcome = Outcome(undone.node, Kind.MART, Status.SKIPPED, message, ended_at=now)
    record.add(day, outcome, None, waived_by=None, undone_to=None if undone.error else undone.kept.at)
    verdict = f"Undo of {', '.join(project.label(each.node) for each in results)}.{why}"
    record.end(day, "failed" if any(each.error for each in results) else "succeeded", verdict, undo.charge.jobs, now)
    record.flush()
