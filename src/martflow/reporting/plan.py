"""The forecast of a backfill or a repair, as people are shown it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

from martflow.project.calendar import date_spans
from martflow.project.nodes import suite_id
from martflow.project.selectors import named_nodes
from martflow.run.state import Run
from martflow.state.verdicts import Held
from martflow.state.wording import why_held


class PlannedMart(NamedTuple):
    id: str
    dates: list[date]
    how: str
    drops_rows: bool


def planned_marts(run: Run) -> list[PlannedMart]:
    refreshes = run.request.permissions.full_refresh
    return [
        PlannedMart(
            node,
            list(choice.builds),
            _how(run, node),
            choice.restarts or (refreshes and run.project.keeps_history(node)),
        )
        for node, choice in run.planned.forecast.items()
        if choice.builds
    ]


def _how(run: Run, node: str) -> str:
    project = run.project
    if project.keeps_history(node):
        suite = project.validations.get(suite_id(node))
        return (
            "in parallel"
            if project.marts[node].mode.builds_side_by_side and not (suite and suite.learned_bounds)
            else "in order"
        )
    below = project.order.with_descendants([node]) & run.planned.dates.keys()
    return f"once, {'before' if any(map(project.keeps_history, below)) else 'after'} the range"


def cautions_of(run: Run) -> list[str]:
    """The named dates that are left as they are, what a full refresh leaves owing, and what cannot be undone."""
    project, cautions, ask = run.project, list[str](), run.planned.ask
    for node, choice in run.planned.forecast.items():
        held = defaultdict[Held, list[date]](list)
        for day, why in sorted(choice.held.items()):
            held[why].append(day)
        label = project.label(node)
        cautions += (
            f"{label} is left as it is for {date_spans(days)}: {why_held(project, why)}." for why, days in held.items()
        )
        if choice.dropped_from and choice.dropped_from < ask.first:
            dates = date_spans([choice.dropped_from])
            cautions.append(f"{label} loses its dates from {dates} up to {ask.first}, and will list them as missing.")
    return [*cautions, *_tables_of_one_date(run), *run.uncloned]


def _tables_of_one_date(run: Run) -> Iterator[str]:
    """Whoever names such a table in a backfill of several dates expects it to keep them all."""
    project, request = run.project, run.request
    if request.is_backfill and request.first != request.last:
        for node in sorted(named_nodes(project, request.select) & run.planned.forecast.keys()):
            is_read_by_date = any(map(project.keeps_history, project.graph.with_descendants([node])))
            if project.is_plain_table(node) and project.marts[node].uses_run_date and not is_read_by_date:
                yield (
                    f"{project.label(node)} is a table, so it holds the rows of one run date. "
                    "To keep every date, give it `mode: partition` and `partition_by`."
                )
