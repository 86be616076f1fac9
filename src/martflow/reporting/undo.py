"""What an undo has put back, and what will happen to those rows next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from martflow.planning.request import Request
from martflow.problems import counted, listed
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.run.keeping import copy_warning
from martflow.run.undo import Undone
from martflow.warehouse.kept import KEPT_LIFETIME, Kept


def headline(project: Project, undone: Undone, dry_run: bool = False) -> str:
    label = project.label(undone.node)
    if undone.error:
        return f"{label} was not put back: {undone.error}"
    verb = "would get" if dry_run else "has got"
    return f"{label} {verb} back the {counted(undone.rows, 'row')} that it had {_when(project, undone.kept)}."


def _when(project: Project, kept: Kept) -> str:
    return f"before the run {kept.run}, at {kept.at.astimezone(project.settings.zone):%Y-%m-%d %H:%M}"


def undo_lines(project: Project, request: Request, results: Sequence[Undone]) -> Iterator[str]:
    if not results:
        of_run = f" from the run {request.undo_run}" if request.undo_run else ""
        yield (
            f"Nothing was put back: no selected mart has a clone{of_run}. One is kept for {KEPT_LIFETIME.days} days, "
            "and only where a write replaced rows that could not be built again."
        )
    for undone in results:
        yield headline(project, undone, request.dry_run)
        if not undone.error:
            yield from (f"  {line}" for line in _details(project, request, undone))
    restored = [each.node for each in results if not each.error]
    readers = sorted(map(project.label, project.graph.with_descendants(restored) - set(restored)))
    if readers and not request.dry_run:
        yield f"To bring {listed(readers)} in line now:"
        below = [f"{project.label(each)}+" for each in restored]
        yield f"  {_repair(request, below, list(map(project.label, restored)))}"
    if restored and not request.dry_run:
        yield f"The rows that this replaced are kept for {KEPT_LIFETIME.days} days, and another undo puts them back."


def _details(project: Project, request: Request, undone: Undone) -> Iterator[str]:
    label, mart = project.label(undone.node), project.marts[undone.node]
    if undone.why_copied:
        yield copy_warning("Its present table", undone.why_copied)
    if undone.lost_dates:
        yield f"The rows of {date_spans(undone.lost_dates)} go, since they were written later."
    if undone.has_same_sql:
        what = "SQL" if mart.seed is None else "content"
        yield f"{mart.path} still has the {what} that wrote the undone rows. Revert it before the next run."
    if not mart.mode.keeps_history:
        yield f"The next run replaces these rows again. To stop that, remove {mart.path}, or give it another `table`."
    elif undone.built_again:
        dates = date_spans(undone.built_again)
        yield f"The next run builds {dates} again, from the inputs as they are then. To stop that:"
        yield f"  {_repair(request, [label])} --accept"
    else:
        yield "The next run builds no past date of it again."
    if undone.replaced_again:
        days = date_spans(undone.replaced_again)
        yield f"Its next date replaces its whole window, with {days}. To stop that, run with --exclude {label}."
    for kept in undone.earlier[-3:][::-1]:
        yield f"--run {kept.run} would put back what it had {_when(project, kept)}."


def _repair(request: Request, select: Sequence[str], exclude: Sequence[str] = ()) -> str:
    return replace(
        Request(root=request.root, target=request.target, repair=True), select=select, exclude=exclude
    ).command


def undo_json(project: Project, results: Sequence[Undone]) -> dict[str, object]:
    restored = {
        each.node: {"kept_at": each.kept.at, "rows": each.rows, "run": each.kept.run, "built_again": each.built_again}
        for each in results
        if not each.error
    }
    return {"restored": restored, "failed": {each.node: each.error for each in results if each.error}}
