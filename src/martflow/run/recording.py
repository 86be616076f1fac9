"""What a run writes to the record, from its start to its end."""

from functools import cache, partial

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.planning.resume import definition_hash
from martflow.planning.waivers import resolve_waivers
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.changes import git_commit
from martflow.project.sandbox import known_user
from martflow.record.writer import Record
from martflow.run.sandbox_reads import with_sandbox_reads
from martflow.run.standing import standing_of
from martflow.run.state import Day, Mend, Run
from martflow.warehouse.protocol import Charge


def user_name() -> str:
    return known_user() or "unknown"


def open_record(run: Run, attempt: int, started_by: str) -> Record:
    """Writes what the run is about to do, so that a kill leaves a trace. Outcomes are added as they come."""
    request, project, plan, run_id = run.request, run.project, run.plan, run.flow_run_id or ""
    warehouse = run.warehouse.on_behalf_of(Charge(run_id, "run-record"))
    record = Record(warehouse, run_id, attempt, run.now(), started_by, git_commit(project.root), run.uncommitted)
    definition = cache(partial(definition_hash, project))
    waived = dict.fromkeys(resolve_waivers(project, run.selected, request.waive, request.reason), request.waived_by)

    def add(day: Day, change: Activity | Outcome) -> None:
        if isinstance(change, Outcome) and (node := change.id) not in plan.outside:
            record.add(day.run_date, change, definition(node) if node in plan.touched else None, waived.get(node))

    def add_mend(mend: Mend) -> None:
        record.add(mend.run_date, mend.outcome, definition(mend.outcome.id), waived.get(mend.outcome.id))

    backfill = request.key + (" again" if request.resume else "") if request.is_backfill else None
    # A mart's dates are due from the first run that selects it, even if that has nothing for it to do.
    idle = {
        node
        for node in project.marts.keys() & run.selected
        if not project.marts[node].settings.is_due(run.planned.ask.first)
    }
    for day in run.days:
        planned = day.progress.kinds.keys() if request.has_many_dates else plan.touched | idle
        record.start(day.run_date, planned, "repair" if request.repair else backfill)
    run.listen(add)
    run.mend_listeners.append(add_mend)
    try:
        record.flush()
    except WarehouseError as error:
        raise CannotStartError(f"the run record cannot be written: {error}") from None
    return record


def write_record(run: Run, record: Record) -> None:
    """A failure is the run's own: without the record, learned bounds and `status` would be wrong in silence."""
    try:
        record.flush()
        run.stored.notes.save()
        run.record_failure = None
    except WarehouseError as error:
        run.record_failure = str(error)


def take_stock(run: Run) -> None:
    outcomes = {} if run.request.has_many_dates else run.snapshot().outcomes
    skipped = [node for node, each in outcomes.items() if each.status == Status.SKIPPED and not each.saved]
    standing = standing_of(run.stored, run.selected, [node for node in skipped if run.project.is_plain_table(node)])
    run.standing = standing and with_sandbox_reads(run, standing)
