"""Which dates of each mart a backfill builds, so that the present ends up right."""

import math
import shlex
from collections.abc import Collection, Iterator, Mapping
from datetime import date, timedelta

from martflow.modes.grain import DAYS
from martflow.planning.inputs import Feed, Inputs
from martflow.planning.receipts import Holding
from martflow.planning.timetable import MOST_DATES, Timetable, early_sight, in_graph_order, timetable_of
from martflow.problems import CannotStartError, listed
from martflow.project.calendar import date_range
from martflow.project.project import Project


def backfill_timetable(
    inputs: Inputs,
    selected: Collection[str],
    named: Collection[str],
    first: date,
    last: date,
    held: Mapping[str, Holding],
    full_refresh: bool,
) -> Timetable:
    """The rows of the `named` nodes have changed. Raises CannotStartError with every reason why it cannot be right."""
    project = inputs.project
    order = [node for node in in_graph_order(project, selected) if node in project.marts]
    with_history = set(filter(project.keeps_history, order))
    if reasons := list(_obstacles(project, selected, with_history, first, held, full_refresh)):
        raise CannotStartError("this backfill cannot be made right.\n" + "\n".join(reasons))
    cautions = list(_cautions(inputs, with_history, first, held, full_refresh))
    changed = dict.fromkeys(named, (first.toordinal(), last.toordinal()))
    replayed = project.order.with_descendants(node for node in with_history if project.marts[node].mode.carries_over)
    dates: dict[str, list[date]] = {}
    for node in order:
        mart, label = project.marts[node], project.label(node)
        earliest, latest = (
            (min(held[node].first, first), max(held[node].latest, last)) if node in held else (first, last)
        )
        if node not in with_history:
            dates[node] = [mart.settings.last_due(latest)]
            continue
        start, end, unproved = first.toordinal(), last.toordinal(), False
        for feed, (since, until) in _changed_feeds(inputs, node, selected, changed, (start, end)):
            # A weekly table shows each of its dates for up to a month.
            reach = min(latest.toordinal(), until - min(feed.span.first, 0) + 31 * len(feed.calendars))
            unproved |= feed.span.first == -math.inf and reach > until
            start, end = min(start, int(since - max(feed.span.last, 0))), int(max(end, until, reach))
        # Each overlapping window overwrites days of the next date, which must then be written again too.
        if node in replayed or full_refresh or mart.mode.overlap:
            end = max(end, latest.toordinal())
        elif unproved:
            cautions.append(
                f"{label} reads days before its run date, as far as its SQL shows, so it is built through "
                f"{date.fromordinal(end)}. If that is more than it needs, set look_back_days in its .yml."
            )
        start = (
            first.toordinal() if full_refresh or mart.mode.takes_each_date_once else max(start, earliest.toordinal())
        )
        days = date_range(date.fromordinal(start), date.fromordinal(min(end, start + MOST_DATES)))
        if len(days) > MOST_DATES:
            raise CannotStartError(
                f"{label} would be built from {days[0]} to {date.fromordinal(end)}, and a backfill takes at most "
                f"{MOST_DATES:,} dates. If that date was a mistake, run the mart with --allow-rollback first."
            )
        kept = held[node].versions if node in held and not full_refresh else ()
        dates[node] = mart.mode.grain.latest(filter(mart.settings.is_due, days), kept)
        changed[node] = (start, max([end, *map(date.toordinal, dates[node])]))
    asked = date_range(first, last)
    return timetable_of(
        inputs,
        selected,
        dates,
        lambda table: filter(project.marts[table].settings.is_due, asked),
        restarted=frozenset(with_history if full_refresh else ()),
        cautions=tuple(cautions),
        unread=asked,
        named=named,
    )


def _changed_feeds(
    inputs: Inputs, node: str, selected: Collection[str], changed: Mapping[str, tuple[int, int]], asked: tuple[int, int]
) -> Iterator[tuple[Feed, tuple[int, int]]]:
    """A source that only came along may have changed too, unless it is a lookup beside an input read by date."""
    feeds = inputs.feeds(node)
    has_dated_input = any(feed.is_filtered for feed in feeds)
    for feed in feeds:
        if feed.origin in changed:
            yield feed, changed[feed.origin]
        elif (
            feed.origin in inputs.project.sources
            and feed.origin in selected
            and (feed.is_filtered or not has_dated_input)
        ):
            yield feed, asked


def _cautions(
    inputs: Inputs, with_history: set[str], first: date, held: Mapping[str, Holding], full_refresh: bool
) -> Iterator[str]:
    project = inputs.project
    by_month = {node for node in with_history if project.marts[node].mode.grain is not DAYS}
    for node in sorted(by_month):
        if daily := project.graph.with_descendants([node]) & with_history - by_month:
            yield early_sight(project, node, daily)
    for node in sorted(with_history & held.keys()):
        if full_refresh and held[node].first < first:
            yield f"{project.label(node)} loses its dates from {held[node].first} to {first - timedelta(days=1)}."
        readers = project.graph.with_descendants([node]) & with_history - {node}
        is_replayed = not full_refresh and inputs.shows_one_state(node) and held[node].latest > first
        if is_replayed and readers:
            yield early_sight(project, node, readers)


def _obstacles(
    project: Project,
    selected: Collection[str],
    with_history: set[str],
    first: date,
    held: Mapping[str, Holding],
    full_refresh: bool,
) -> Iterator[str]:
    label, graph = project.label, project.order
    below, above = graph.with_descendants(with_history), graph.with_ancestors(with_history)
    for node in filter(project.is_plain_table, sorted(above)):
        if (is_dated := project.marts[node].uses_run_date) or (node in below and node in selected):
            readers = graph.with_descendants([node]) & with_history
            readers -= graph.with_descendants(child for each in readers for child in graph.children[each])
            names = sorted(map(label, readers))
            yield (
                f"{label(node)} {'uses @run_date' if is_dated else 'is built from marts with a history'} and holds its "
                f"latest date alone, but {listed(names)} needs it as it was on each date. Make {label(node)} a "
                f"partition mart{'' if is_dated else ' or a view'}. "
                f"Or add {_excluding(names)}, and leave the rest to `martflow repair`."
            )
    for node in sorted(with_history & held.keys()) if not full_refresh else ():
        if project.marts[node].mode.takes_each_date_once and first <= held[node].latest:
            yield (
                f"{label(node)} adds to its own rows, and no longer has them as they were before {first}. "
                f"Add {_excluding([label(node)])}, and leave the rest to `martflow repair`."
            )


def _excluding(labels: list[str]) -> str:
    return shlex.join(word for label in labels for word in ("--exclude", f"{label}+"))
