"""The page of what can be trusted: validations, waivers, snoozes, gaps in the guards, staleness and deadlines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from martflow.catalogue.facts import Facts
from martflow.catalogue.pages import Page
from martflow.catalogue.results import rule_of, verdicts
from martflow.planning.outcomes import Status
from martflow.project.calendar import due_at
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.project.validations import Validation
from martflow.record.recent import deciding

_URGENCY = {"failed": 0, "missed": 0, "waived": 1, "late": 1, "warning": 2, "recovered": 3}


class Strip(NamedTuple):
    """A word for each date."""

    page: Page
    cells: list[str]

    @property
    def last(self) -> str:
        return next((cell for cell in reversed(self.cells) if cell not in ("", "idle")), "")

    @property
    def rank(self) -> tuple[int, int, str]:
        """Trouble that stands comes first, and then the most trouble."""
        return _URGENCY.get(self.last, 4), -sum(cell in _URGENCY for cell in self.cells), self.page.name

    @property
    def as_json(self) -> dict[str, object]:
        return {"name": self.page.name, "file": self.page.file, "owner": self.page.owner, "cells": self.cells}


class Waiver(NamedTuple):
    page: Page
    what: str
    run_date: date
    reason: str
    by: str


class Snooze(NamedTuple):
    page: Page
    what: str
    until: date
    reason: str


class Unguarded(NamedTuple):
    page: Page
    marts_below: int
    validations_above: int


@dataclass(frozen=True)
class Health:
    validations: list[Strip]
    waivers: list[Waiver]
    snoozes: list[Snooze]
    unguarded: list[Unguarded]
    without_suite: list[Page]
    """Only their inputs are checked."""
    stale: list[tuple[Page, list[str]]]
    rewritten: list[tuple[Page, list[str]]]
    deadlines: list[Strip]

    def deadline_count(self, *words: str) -> int:
        return sum(cell in words for strip in self.deadlines for cell in strip.cells)


def health_of(facts: Facts, pages: Mapping[str, Page]) -> Health:
    project = facts.project
    validated = [Strip(page, verdicts(facts, page.validation)) for page in pages.values() if page.validation]
    marts = [page for page in pages.values() if page.kind == "mart"]
    guarded = {page.node for page in marts if guards_of(project, page.node)}
    deadlines = (Strip(page, deadline_results(facts, page.node)) for page in marts)
    return Health(
        sorted(validated, key=lambda strip: strip.rank),
        sorted(
            (each for page in pages.values() for each in _waivers(facts, page)),
            key=lambda each: facts.due - each.run_date,
        ),
        sorted((each for page in pages.values() for each in snoozes_of(facts, page)), key=lambda each: each.until),
        sorted(
            (_unguarded(project, page) for page in marts if page.node not in guarded),
            key=lambda each: (each.validations_above > 0, -each.marts_below, each.page.name),
        ),
        [page for page in marts if page.node in guarded and not page.validation],
        [(pages[node], each.faults) for node, each in facts.statuses.items() if each.missing or each.stale],
        [(pages[node], each.corrections) for node, each in facts.statuses.items() if each.rewritten],
        sorted((strip for strip in deadlines if strip.cells), key=lambda strip: strip.rank),
    )


def guards_of(project: Project, mart: str) -> list[Validation]:
    """The validations that it waits for, and the suites of the marts that it reads. Those behind a view count."""
    parents = project.through_views(mart)
    return [
        project.validations[node] for node in sorted(project.validations.keys() & {*parents, *map(suite_id, parents)})
    ]


def _unguarded(project: Project, page: Page) -> Unguarded:
    below = project.marts.keys() & project.graph.with_descendants([page.node]) - {page.node}
    return Unguarded(page, len(below), len(project.validations.keys() & project.order.with_ancestors([page.node])))


def _waivers(facts: Facts, page: Page) -> Iterator[Waiver]:
    """One is in force until its date passes by itself."""
    for node, what in {
        page.node: "late source",
        **({page.validation.id: "failed validation"} if page.validation else {}),
    }.items():
        for day, outcomes in facts.past.get(node, {}).items():
            if (last := deciding(outcomes)).status == Status.WAIVED:
                by = next((each.waived_by for each in reversed(outcomes) if each.waived_by), "")
                yield Waiver(page, what, day, last.waiver or "", by)


def snoozes_of(facts: Facts, page: Page) -> Iterator[Snooze]:
    for entry in page.validation.entries if page.validation else ():
        if (snooze := entry.expectation.snooze) and snooze.until >= facts.due:
            yield Snooze(page, ": ".join(filter(None, rule_of(entry))), snooze.until, snooze.reason)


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
