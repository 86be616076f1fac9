"""The page of what needs care: verdicts, validations, deadlines, waivers, snoozes and gaps in the guards."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from martflow.catalogue.exemptions import Event, Exemption
from martflow.catalogue.facts import Facts
from martflow.catalogue.findings import snoozes_in_force
from martflow.catalogue.pages import Page
from martflow.catalogue.results import day_results
from martflow.planning.outcomes import Status
from martflow.project.calendar import due_at
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.project.suites import Entry
from martflow.project.validations import Validation

_URGENCY = {"failed": 0, "missed": 0, "waived": 1, "snoozed": 1, "late": 1, "warning": 2, "recovered": 3}


class Strip(NamedTuple):
    """A word for each date."""

    page: Page
    cells: list[str]

    @property
    def last(self) -> str:
        return next((cell for cell in reversed(self.cells) if cell not in ("", "idle")), "")

    @property
    def trouble(self) -> int:
        """On how many dates."""
        return sum(cell in _URGENCY for cell in self.cells)

    @property
    def rank(self) -> tuple[int, int, str]:
        """Trouble that stands comes first, and then the most trouble."""
        return _URGENCY.get(self.last, 4), -self.trouble, self.page.name


class Waiver(NamedTuple):
    page: Page
    is_of_a_source: bool
    run_date: date
    reason: str
    by: str
    is_in_force: bool


class Unguarded(NamedTuple):
    """A mart with no suite."""

    page: Page
    marts_below: int
    guards: int
    """The validations of the tables that it reads."""
    validations_above: int


@dataclass(frozen=True)
class Health:
    in_trouble: list[Page]
    validations: list[Strip]
    deadlines: list[Strip]
    waivers: list[Waiver]
    snoozes: list[tuple[Page, Entry]]
    without_suite: list[Unguarded]


def health_of(facts: Facts, pages: Mapping[str, Page], exemptions: Sequence[Exemption]) -> Health:
    validated = [(page, page.validation) for page in pages.values() if page.validation]
    homes = {**pages, **{validation.id: page for page, validation in validated}}
    marts = [page for page in pages.values() if page.is_a_mart]
    deadlines = (Strip(page, deadline_results(facts, page.node)) for page in marts)
    waivers = (
        waiver
        for each in exemptions
        if each.how == "waived" and not each.is_older
        for waiver in _waivers(facts, homes[each.node], each)
    )
    return Health(
        in_trouble=sorted((page for page in pages.values() if page.trust.is_in_trouble), key=_where_it_began),
        validations=sorted(
            (Strip(page, day_results(facts, each.id)) for page, each in validated), key=lambda strip: strip.rank
        ),
        deadlines=sorted((strip for strip in deadlines if strip.cells), key=lambda strip: strip.rank),
        waivers=sorted(waivers, key=lambda each: (each.is_in_force, each.run_date), reverse=True),
        snoozes=[(page, entry) for page, each in validated for entry in snoozes_in_force(facts, each)],
        without_suite=sorted(
            (_unguarded(facts.project, page) for page in marts if not page.validation),
            key=lambda each: (each.guards > 0, each.validations_above > 0, -each.marts_below, each.page.name),
        ),
    )


def _where_it_began(page: Page) -> tuple[int, bool]:
    """The worst first, and among those the tables in which trouble began."""
    own = (page.node, page.validation.id if page.validation else "")
    return page.trust.rank, not any(each.node in own for each in page.trust.causes)


def guards_of(project: Project, mart: str) -> list[Validation]:
    """The validations that it waits for, and the suites of the marts that it reads. Those behind a view count."""
    parents = project.through_views(mart)
    return [
        project.validations[node] for node in sorted(project.validations.keys() & {*parents, *map(suite_id, parents)})
    ]


def _unguarded(project: Project, page: Page) -> Unguarded:
    below = project.marts.keys() & project.graph.with_descendants([page.node]) - {page.node}
    above = project.validations.keys() & project.order.with_ancestors([page.node])
    return Unguarded(page, len(below), len(guards_of(project, page.node)), len(above))


def _waivers(facts: Facts, page: Page, exemption: Exemption) -> Iterator[Waiver]:
    """One is in force until the rows pass by themselves, and for as long as a table has those that it let through."""
    given = defaultdict[tuple[date, str], list[Event]](list)
    for event in exemption.events:
        given[event.run_date, event.outcome.waiver or ""].append(event)
    for (day, reason), events in given.items():
        by = next((each.outcome.waived_by for each in events if each.outcome.waived_by), "")
        yield Waiver(page, exemption.node in facts.project.sources, day, reason, by, bool(exemption.holders))


def deadline_results(facts: Facts, mart: str) -> list[str]:
    """For each date met, late, missed or nothing. Dates from before its first daily run were never due."""
    settings, own, past = facts.project.settings, facts.project.marts[mart].settings, facts.past.get(mart, {})
    began = min((day for day, outcomes in past.items() if not all(each.is_backfill for each in outcomes)), default=None)

    def result(day: date, deadline: str) -> str:
        if began is None or day < began or not own.is_due(day):
            return ""
        due = due_at(deadline, day - timedelta(days=settings.run_date_offset), settings.zone)
        done = [each.ended_at for each in past.get(day, ()) if each.status in (Status.SUCCEEDED, Status.SKIPPED)]
        if done:
            return "met" if done[0] <= due.timestamp() else "late"
        return "missed" if due < facts.now else ""

    return [result(day, own.deadline) for day in facts.dates] if own.deadline else []
