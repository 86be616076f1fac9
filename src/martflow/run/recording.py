"""What a run writes to the record, from its start to its end."""

from collections.abc import Sequence
from functools import cache, partial

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.planning.receipts import Change, Occasion, version_after
from martflow.planning.resume import definition_hash
from martflow.planning.waivers import resolve_waivers
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.changes import git_commit
from martflow.project.sandbox import known_user
from martflow.project.selectors import named_nodes
from martflow.record.writer import Record
from martflow.run.sandbox_reads import with_sandbox_reads
from martflow.run.standing import standing_of
from martflow.run.state import Day, Run
from martflow.warehouse.protocol import Charge


def user_name() -> str:
    return known_user() or "unknown"


def open_record(run: Run, days: Sequence[Day], attempt: int, started_by: str) -> Record:
    """Writes what the run is about to do, so that a kill leaves a trace. Outcomes are added as they come."""
    request, project, run_id = run.request, run.project, run.flow_run_id or ""
    warehouse = run.warehouse.on_behalf_of(Charge(run_id, "run-record"))
    record = Record(warehouse, run_id, attempt, run.now(), started_by, git_commit(project.root), run.uncommitted)
    definition = cache(partial(definition_hash, project))
    waived = resolve_waivers(project, run.selected, request.waive, request.reason)
    read_by_date = project.graph.with_ancestors(filter(run.holdings.inputs.outlasts_its_inputs, project.marts))

    def add(day: Day, change: Activity | Outcome) -> None:
        if isinstance(change, Outcome) and change.id not in day.plan.outside:
            node = change.id
            record.add(day.run_date, change, definition(node) if node in day.plan.touched else None, node in waived)
            if change.receipt and change.is_published_again and node in read_by_date:
                record.note(Change(node, Occasion.PUBLISHED_AGAIN, day.run_date, day.run_date, change.receipt.read_at))

    is_first_pass = len(run.passes) == 1
    if request.first and request.last and is_first_pass and run.passes[0].stored.began is None:
        named = {
            node for node in named_nodes(project, request.select) if node in project.sources or node in run.selected
        }
        for node in {*project.tables.keys() & named, *filter(project.keeps_history, run.selected)}:
            record.note(Change(node, Occasion.BACKFILL, request.first, request.last, version_after()))
    backfill = request.key + ("" if is_first_pass and not request.resume else " again") if request.is_backfill else None
    for day in days:
        record.start(day.run_date, day.plan.touched, "repair" if request.repair else backfill)
        day.progress.listen(partial(add, day))
    try:
        record.flush()
    except WarehouseError as error:
        raise CannotStartError(f"the run record cannot be written: {error}") from None
    return record


def write_record(run: Run, record: Record) -> None:
    """A failure is the run's own: without the record, learned bounds and `status` would be wrong in silence."""
    try:
        record.flush()
        run.record_failure = None
    except WarehouseError as error:
        run.record_failure = str(error)


def take_stock(run: Run) -> None:
    first = None if run.request.has_many_dates else run.days[0]
    outcomes = first.progress.snapshot().outcomes if first else {}
    skipped = [
        node
        for node, outcome in outcomes.items()
        if outcome.status == Status.SKIPPED and not outcome.saved and node in run.project.marts
    ]
    for source in run.project.sources if skipped else ():
        run.holdings.forget_version(source)
    standing = standing_of(run.holdings, run.selected, skipped, first.run_date if first else None)
    run.standing = standing and with_sandbox_reads(run, standing)
