"""What each owner answers for: their tables, the gaps in their guards, and their expectations that failed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from martflow.catalogue.cost import Spending, spending_of
from martflow.catalogue.exemptions import events_of
from martflow.catalogue.facts import Facts
from martflow.catalogue.findings import Unmet, unmet_in
from martflow.catalogue.health import Health, Strip, Unguarded
from martflow.catalogue.pages import Owner, Owners, Page
from martflow.planning.outcomes import Status
from martflow.project.outside_readers import OutsideReader
from martflow.project.validations import Validation


class Failed(NamedTuple):
    """One expectation, over all the dates of the site."""

    page: Page
    last: Unmet
    dates: list[date]


@dataclass
class OwnerView:
    owner: Owner
    tables: list[Spending] = field(default_factory=list)
    without_suite: list[Unguarded] = field(default_factory=list)
    failed: list[Failed] = field(default_factory=list)
    suites: list[Strip] = field(default_factory=list)
    readers: list[tuple[OutsideReader, Page]] = field(default_factory=list)

    @property
    def marts(self) -> int:
        return sum(each.page.is_a_mart for each in self.tables)

    @property
    def in_trouble(self) -> int:
        return sum(each.page.trust.is_in_trouble for each in self.tables)


def owner_views(facts: Facts, pages: Mapping[str, Page], health: Health, owners: Owners) -> list[OwnerView]:
    """By name. What nobody owns comes last."""
    readers = [(owners(each.owner), each, page) for page in pages.values() for each in page.used_by if each.owner]
    views = {owner: OwnerView(owner) for owner in owners.known.values()}
    for owner, reader, page in readers:
        views[owner].readers.append((reader, page))
    for spending in sorted(
        (spending_of(facts, page) for page in pages.values()), key=lambda each: (-each.bytes, -each.seconds)
    ):
        views[spending.page.owner].tables.append(spending)
    for gap in health.without_suite:
        views[gap.page.owner].without_suite.append(gap)
    for strip in health.validations:
        for owner in strip.page.suite_owners:
            views[owner].suites.append(strip)
    failures = (each for page in pages.values() if page.validation for each in _failed(facts, page, page.validation))
    for failed in sorted(failures, key=lambda each: (each.dates[-1], len(each.dates)), reverse=True):
        of_its_file = failed.last.entry and failed.last.entry.suite.owner
        for owner in {failed.page.suite_owners[0], *([owners(of_its_file)] if of_its_file else [])}:
            views[owner].failed.append(failed)
    return sorted(views.values(), key=lambda each: (not each.owner.name, each.owner.name.casefold()))


def _failed(facts: Facts, page: Page, validation: Validation) -> Iterator[Failed]:
    last, dates = dict[object, Unmet](), defaultdict[object, set[date]](set)
    for _, day, outcome in sorted(events_of(facts, validation.id), key=lambda each: each.run_date):
        unmet = unmet_in(facts, validation, outcome)
        if not outcome.findings and outcome.status in (Status.FAILED, Status.WAIVED):
            unmet = [Unmet("error", "The suite could not be checked.", "", validation.path)]
        for each in unmet:
            last[each.place, each.key] = each
            dates[each.place, each.key].add(day)
    return (Failed(page, each, sorted(dates[key])) for key, each in last.items())
