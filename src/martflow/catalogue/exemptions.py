"""The failures that a waiver, a snooze or `optional` let through, and the tables that still hold their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from math import inf
from typing import Literal, NamedTuple

from martflow.catalogue.facts import Facts
from martflow.catalogue.holders import Mark, holders_of
from martflow.catalogue.results import result_of
from martflow.planning.outcomes import Status
from martflow.project.project import Project
from martflow.record.recent import PastOutcome, merged
from martflow.sql.references import RUN_DATE

How = Literal["waived", "snoozed", "optional"]
_HOWS: tuple[How, ...] = ("waived", "snoozed", "optional")


class Event(NamedTuple):
    at: float
    run_date: date
    outcome: PastOutcome


@dataclass(frozen=True)
class Exemption:
    """The failures of one validation or source that were let through in one way, until it passed."""

    node: str
    how: How
    events: Sequence[Event]
    holders: frozenset[str]
    """The tables that have those rows now, or rows that were made from them."""
    is_older: bool
    """It is from before the dates that the site shows."""


def exemptions_of(facts: Facts) -> list[Exemption]:
    whole = replace(facts, past=merged(facts.older, facts.past)) if facts.older else facts
    found = [
        each for node in (*facts.project.sources, *facts.project.validations) for each in _let_through(whole, node)
    ]
    holders = holders_of(whole, [mark for mark, _, _ in found])
    return [
        Exemption(mark.node, how, events, frozenset(holders[mark]), events[0].run_date < facts.dates[0])
        for mark, how, events in found
    ]


def events_of(facts: Facts, node: str) -> list[Event]:
    """In the order in which they happened."""
    past = facts.past.get(node, {})
    return sorted((Event(each.ended_at, day, each) for day in past for each in past[day]), key=lambda each: each.at)


def _let_through(facts: Facts, node: str) -> Iterator[tuple[Mark, How, list[Event]]]:
    """The failures that were let through in one way, and that the same later run found to be gone, make one mark."""
    results = [(each, result_of(facts, node, each.outcome)) for each in events_of(facts, node)]
    by_date = _checks_one_date(facts.project, node)
    grouped = defaultdict[tuple[How, date | None, float, bool], list[Event]](list)
    for place, (event, result) in enumerate(results):
        for how in (each for each in _HOWS if each == result):
            passes = _passes(results[place + 1 :], how)
            until = next((each.at for each in passes if not by_date or each.run_date == event.run_date), inf)
            grouped[how, event.run_date if by_date else None, until, event.run_date < facts.dates[0]].append(event)
    for (how, day, until, _), events in grouped.items():
        yield Mark(node, day, events[0].at, until), how, events


def _passes(results: Sequence[tuple[Event, str]], how: How) -> Iterator[Event]:
    for event, result in results:
        if (event.outcome.status == Status.SUCCEEDED and result != how) or event.outcome.is_unchanged:
            yield event


def _checks_one_date(project: Project, node: str) -> bool:
    """If it does, passing for another date says nothing of the rows that failed."""
    if (validation := project.validations.get(node)) is None:
        return False
    if project.checks_staged_rows(node):
        return project.keeps_history(str(validation.table))
    return any(suite.date_column for suite in validation.suites) or f"@{RUN_DATE}" in validation.all_sql.lower()
