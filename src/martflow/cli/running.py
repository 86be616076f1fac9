"""What `run`, `backfill` and `repair` share: prepare, show the progress, run the flow, and print the summary."""

from contextlib import nullcontext

from rich.console import Console

from martflow.cli.live import showing_progress
from martflow.cli.process import leave_at_once
from martflow.cli.terminal import FAILED, OK, console, is_private, plain, print_json, print_lines, print_problems
from martflow.orchestration.credentials import connect
from martflow.orchestration.server.command_run import Caller, run_flow
from martflow.orchestration.server.local import early_server
from martflow.planning.outcomes import in_bytes
from martflow.planning.request import Request
from martflow.problems import counted
from martflow.project.calendar import date_spans
from martflow.project.changes import is_under_git
from martflow.reporting.nodes import NODES
from martflow.reporting.plan import cautions_of, planned_marts
from martflow.reporting.summary import Summary
from martflow.reporting.terminal import summary_lines
from martflow.run.cost import estimated_bytes
from martflow.run.prepare import prepare_run
from martflow.run.signals import Signals
from martflow.run.standing import standing_of
from martflow.run.state import Run


def carry_out(request: Request, dry_run: bool, as_json: bool) -> int:
    output, signals = console(stderr=as_json), Signals()
    # A repair often finds nothing to do.
    starting = nullcontext() if dry_run or request.repair else early_server(request.root)
    with signals.handled(), starting as server, prepare_run(request, connect, signals.stop) as run:
        planned = _print_plan(output, run, dry_run)
        if dry_run:
            errors = run.project.problems_of(run.selected)
            print_problems(output, errors)
            if as_json:
                print_json({"runs": [], **planned, "errors": [error.to_json() for error in errors]})
            return FAILED if errors else OK
        if run.days:
            with showing_progress(output, run):
                caller = Caller(signals, lambda text: output.print(plain(text, "dim")), server, leave_at_once.set)
                address = run_flow(run, caller)
        else:
            run.standing = standing_of(run.stored, run.selected)
    summary, links = Summary.of(run).in_full() if is_private() else Summary.of(run), []
    if run.flow_run_id:
        links.append(f"In the Prefect UI: {address}" if address else "`martflow ui` shows this run.")
        links += [f"Its artifact {NODES} lists every node, as does --json."] if summary.root_causes else []
    print_lines(output, summary_lines(summary, links))
    if as_json:
        print_json(summary.to_json() | planned)
    return signals.exit_code if signals.received else OK if summary.result == "succeeded" else FAILED


def _print_plan(output: Console, run: Run, with_cost: bool) -> dict[str, object]:
    """Returns it for the JSON."""
    request = run.request
    if run.project.settings.find_target(run.target).protected and not is_under_git(request.root):
        output.print(plain(f"warning: outside a git repository, nothing protects the target {run.target}.", "yellow"))
    if not request.has_many_dates:
        output.print(plain(f"Building {request.first} on the target {run.target}.", "bold"))
        return {}
    what = "Repair" if request.repair else f"Backfill of {request.first} to {request.last}"
    output.print(plain(f"{what} on the target {run.target}:{'' if run.days else ' nothing to build.'}", "bold"))
    plan, costs, cautions = planned_marts(run), estimated_bytes(run) if with_cost else {}, cautions_of(run)
    for each in plan:
        is_by_date = run.project.keeps_history(each.id)
        dates = f"{counted(len(each.dates), 'date')} {each.how}" if is_by_date else each.how
        drops = ", after dropping its rows" if each.drops_rows else ""
        cost = f", about {in_bytes(costs[each.id])}" if each.id in costs else ""
        output.print(plain(f"  {run.project.label(each.id)}: {dates} ({date_spans(each.dates)}){drops}{cost}"))
    if costs:
        output.print(
            plain(f"Their queries would read about {in_bytes(sum(costs.values()))}, apart from any that show no size.")
        )
    print_lines(output, ((f"warning: {caution}", "yellow") for caution in cautions))
    return {"plan": [each._asdict() | {"bytes": costs.get(each.id)} for each in plan], "cautions": cautions}
