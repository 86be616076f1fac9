"""Shows a run as it goes: a live block on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from martflow.cli.terminal import is_private, plain
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.project.models import format_duration
from martflow.reporting.summary import Summary
from martflow.run.state import Day, Run

STYLES = {
    Status.SUCCEEDED: "green",
    Status.FAILED: "bold red",
    Status.BLOCKED: "yellow",
    Status.CANCELLED: "dim",
    Status.SKIPPED: "dim",
    Status.WAIVED: "magenta",
}
_MOST_ACTIVITIES = 12


@contextmanager
def showing_progress(output: Console, run: Run) -> Iterator[None]:
    run.listen(partial(_print_date if run.request.has_many_dates else _print_node, output))
    rate = 1 if run.request.has_many_dates else 4
    live = Live(
        console=output,
        get_renderable=lambda: _block(run, output.width),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=rate,
    )
    with live if output.is_terminal else nullcontext():
        yield


def _print_node(output: Console, day: Day, change: Activity | Outcome) -> None:
    if isinstance(change, Outcome):
        word, style, detail = (
            change.status.value,
            STYLES[change.status],
            (change.in_full() if is_private() else change).message,
        )
    elif change.waiting_for and not output.is_terminal:
        word, style, detail = "waiting", "cyan", change.waiting_for
    else:
        return
    line = plain(f"{day.run.now():%H:%M:%S} ", "dim") + plain(f"{word:<9} ", style)
    line += plain(f"{day.project.label(change.id)}  ") + plain(detail.partition("\n")[0], "dim")
    if output.is_terminal:
        line.truncate(output.width, overflow="ellipsis")
    output.print(line)


def _print_date(output: Console, day: Day, change: Activity | Outcome) -> None:
    if isinstance(change, Outcome) and day.progress.done:
        summary = Summary.of(day.run, [day])
        style = "green" if summary.result == "succeeded" else "red"
        output.print(plain(f"{day.run_date} {summary.result:<9} ", style) + plain(summary.verdict, "dim"))


def _block(run: Run, width: int) -> RenderableType:
    snapshot, now = run.snapshot(), run.now()
    heading = Table.grid(padding=(0, 1))
    stopping = "; stopping (Ctrl-C again leaves at once)" if run.stop.requested else ""
    heading.add_row(ProgressBar(snapshot.total, len(snapshot.outcomes), width=24), plain(snapshot.headline + stopping))
    lines = []
    for each in (*snapshot.running, *snapshot.waiting)[:_MOST_ACTIVITIES]:
        elapsed = format_duration(int((now - each.since).total_seconds()))
        line = plain("  waiting ", "cyan") if each.waiting_for else plain("  running ", "blue")
        line += plain(f"{run.project.label(each.id)}  ") + plain(f"{elapsed}  {each.waiting_for or ''}", "dim")
        line.truncate(width, overflow="ellipsis")
        lines.append(line)
    return Group(heading, *lines)
