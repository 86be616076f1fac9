"""The dates for which a run builds each mart, and runs each of their sources and validations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.modes.grain import DAYS
from martflow.planning.inputs import Inputs
from martflow.planning.plan import readers_of
from martflow.planning.request import Permissions
from martflow.problems import CannotStartError, listed
from martflow.project.nodes import suite_id
from martflow.project.project import Project

MOST_DATES = 3660


@dataclass(frozen=True)
class Timetable:
    inputs: Inputs
    dates: Mapping[str, list[date]]
    """For each node, in the order of the graph."""
    in_order: frozenset[str] = frozenset()
    """Nodes whose dates run one after another."""
    restarted: frozenset[str] = frozenset()
    """Marts whose first date drops their rows."""
    cautions: tuple[str, ...] = ()
    given: Permissions = field(default_factory=Permissions)
    """For every step."""

    def permissions(self, node: str, day: date) -> Permissions:
        feeds = self.inputs.feeds(node) if self.given.must_keep_rows else ()
        return replace(
            self.given,
            # A source may have lost a day. A mart's ledger shows that it has not.
            must_keep_rows=any(feed.origin in self.inputs.project.sources for feed in feeds),
            allow_rollback=self.given.allow_rollback or node in self.in_order,
            full_refresh=self.given.full_refresh or (node in self.restarted and self.dates[node][0] == day),
        )

    def how(self, mart: str) -> str:
        project = self.inputs.project
        if project.keeps_history(mart) or len(self.dates[mart]) > 1:
            return "in order" if mart in self.in_order else "in parallel"
        below = project.order.with_descendants([mart]) & self.dates.keys()
        return f"once, {'before' if any(map(project.keeps_history, below)) else 'after'} the range"

    def nodes_on(self) -> dict[date, set[str]]:
        nodes: dict[date, set[str]] = {}
        for node, days in self.dates.items():
            for day in days:
                nodes.setdefault(day, set()).add(node)
        return dict(sorted(nodes.items()))


def in_graph_order(project: Project, selected: Collection[str]) -> list[str]:
    graph = project.order.restricted_to(project.order.with_ancestors(selected))
    if cycles := graph.cycles():
        raise CannotStartError("\n".join(map(str, project.problems_of(cycles))))
    return [node for node in graph.parents_first() if node in selected]


def timetable_of(
    inputs: Inputs,
    selected: Collection[str],
    mart_dates: Mapping[str, list[date]],
    reloaded: Callable[[str], Iterable[date]],
    restarted: frozenset[str],
    cautions: tuple[str, ...],
    must_keep_rows: bool = False,
    unread: Sequence[date] = (),
    named: Collection[str] = (),
) -> Timetable:
    """Gives each guard the dates of the marts that wait for it, or else `unread`.

    One that a person has `named` gets those too if none of its marts is due, so that its change is recorded.
    A table without a history is built once but takes in other days too. `reloaded` names them, to be checked.
    """
    project, dates = inputs.project, dict(mart_dates)
    order, readers = in_graph_order(project, selected), readers_of(project, selected)
    by_date = {node for node, days in dates.items() if project.keeps_history(node) or len(days) > 1}
    below = project.order.with_descendants(by_date)
    for node in reversed(order):
        if node not in project.marts:
            wanted = {day for reader in readers[node] for day in dates[reader]}
            wanted = wanted or (set(unread) if node in named or not readers[node] else set())
            if _sees_past_dates(project, node):
                wanted = wanted.union(*(reloaded(each) for each in readers[node] if takes_in_many_days(project, each)))
            each_date = project.is_own_suite(node) or node in below or looks_at_the_date(project, node)
            dates[node] = sorted(wanted)[: None if each_date else 1]
    learners = {node for node, each in project.validations.items() if node in selected and each.learned_bounds}
    carried = project.order.with_descendants(node for node in by_date if project.marts[node].mode.carries_over)
    in_order = {
        node
        for node in by_date
        if node in carried
        or project.is_plain_table(node)
        or project.marts[node].mode.overlap
        or suite_id(node) in learners
    }
    ordered = {node: dates[node] for node in order}
    return Timetable(
        inputs,
        ordered,
        frozenset(in_order | learners),
        restarted,
        cautions,
        Permissions(is_for_its_date=False, must_keep_rows=must_keep_rows),
    )


def takes_in_many_days(project: Project, node: str) -> bool:
    """It is built once for all of them, or once for each month."""
    return project.is_plain_table(node) or (node in project.marts and project.marts[node].mode.grain is not DAYS)


def _sees_past_dates(project: Project, guard: str) -> bool:
    marts = project.marts.keys() & project.order.parents[guard]
    is_dated = not project.is_own_suite(guard) and looks_at_the_date(project, guard)
    return is_dated and all(project.keeps_history(mart) for mart in marts)


def looks_at_the_date(project: Project, guard: str) -> bool:
    """A source or validation that does not gives the same answer for every date, so it runs once."""
    if source := project.sources.get(guard):
        return source.rule.ready is not None
    validation = project.validations[guard]
    entries, sql = validation.entries, validation.sql
    is_dated = validation.learned_bounds or any(suite.date_column for suite in validation.suites)
    return bool(is_dated) or "run_date" in f"{[each.expectation for each in entries]!r} {sql}".lower()


def early_sight(project: Project, node: str, readers: Iterable[str]) -> str:
    return (
        f"{project.label(node)} keeps the rows that later dates brought, so "
        f"{listed(sorted(map(project.label, readers)))} may see them early."
    )
