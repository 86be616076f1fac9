"""The commands that settle what is listed. The first one is to be run first, and loses nothing."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from martflow.planning.request import Request
from martflow.problems import listed
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.reporting.commands import command_for
from martflow.reporting.status import DECISIONS, MartStatus, Way

_MOST_MARTS = 10
Advice = list[tuple[str, str]]
"""Each a few words, and the command that they lead to."""


def advice(marts: Mapping[str, MartStatus], request: Request, project: Project, comes_first: bool = True) -> Advice:
    """`request` gives the target and the selection."""
    repair, names = replace(request, repair=True), project.settings.names
    found = choices(marts, request, project)
    if _dates(marts, "repair") or (_dates(marts, "wait") and not found):
        # A repair may settle the others too, or change what they need, so they are advised once it has run.
        return [("To mend that" if comes_first else "Then, to mend the rest", command_for(repair, names))]
    if _dates(marts, "redefined"):
        found.insert(0, ("To build those with older SQL again", command_for(replace(repair, redefined=True), names)))
    return found


def choices(marts: Mapping[str, MartStatus], request: Request, project: Project) -> Advice:
    """For the dates that need a decision. They start from the highest mart, since settling it may settle the others."""
    undecided = {node: each for node, each in marts.items() if each.ways.keys() & DECISIONS}
    if not undecided:
        return []
    node, status = min(undecided.items(), key=lambda each: not each[1].faults)
    label, path, found = status.label, project.marts[node].path.rsplit(".", 1)[0], Advice()
    request = replace(request, select=[label], exclude=())
    if days := status.ways.get("backfill"):
        first, last = span = _first_span(project, node, days)
        # It names no other mart and no other date, since a backfill gives each of those today's lookups.
        alike = [
            each.label
            for other, each in undecided.items()
            if "backfill" in each.ways and _first_span(project, other, each.ways["backfill"]) == span
        ]
        backfill = replace(request, first=first, last=last, select=alike[:_MOST_MARTS])
        dates = date_spans([day for day in days if day <= last])
        words = f"To build {dates} of {listed(backfill.select)} from the rows as they are now"
        found.append((words, command_for(backfill, project.settings.names)))
    # It builds nothing, so it has no deployment.
    keep = f"{'Or, to' if found else 'To'} keep {label} as it is"
    if "restate" in status.ways:
        keep += f" (`restate: always` in {path}.yml would let a repair use today's rows instead)"
    elif "refresh" in status.ways:
        keep += " (a backfill from its first date with --full-refresh would drop its rows and build them anew)"
    return [*found, (keep, f"{replace(request, repair=True).command} --accept")]


def _dates(marts: Mapping[str, MartStatus], way: Way) -> list[date]:
    return [day for each in marts.values() for day in each.ways.get(way, ())]


def _first_span(project: Project, node: str, days: list[date]) -> tuple[date, date]:
    """A wider range would build current dates again, with today's lookups."""
    settings, last = project.marts[node].settings, days[0]
    for day in days[1:]:
        if settings.last_due(date.fromordinal(day.toordinal() - 1)) != last:
            break
        last = day
    return days[0], last
