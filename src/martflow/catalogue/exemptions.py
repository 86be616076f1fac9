"""The failures that a waiver, a snooze or `optional` let through, and the tables that still hold their rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial
from math import inf
from typing import Literal, NamedTuple

from martflow.catalogue.facts import Facts
from martflow.catalogue.results import result_of
from martflow.planning.outcomes import Status
from martflow.project.project import Project
from martflow.record.recent import PastOutcome
from martflow.sql.references import RUN_DATE

How = Literal["waived", "snoozed", "optional"]
_HOWS: tuple[How, ...] = ("waived", "snoozed", "optional")


class Event(NamedTuple):
    at: float
    run_date: date
    outcome: PastOutcome


class _Span(NamedTuple):
    """The time in which a table had those rows. It never ends, if the table has them now."""

    since: float
    until: float


@dataclass(frozen=True)
class Exemption:
    """The failures of one validation or source that were let through in one way, until it passed."""

    node: str
    how: How
    events: Sequence[Event]
    holders: frozenset[str]
    """The tables that have those rows now, or rows that were made from them."""


def older_exemptions(facts: Facts) -> list[Exemption]:
    """Those of the dates before the site's."""
    if not facts.older:
        return []
    past = {node: facts.older.get(node, {}) | facts.past.get(node, {}) for node in {*facts.older, *facts.past}}
    found = exemptions_of(replace(facts, past=past), before=facts.dates[0])
    return [each for each in found if each.how != "optional"]  # `status` tells which dates lack a late source.


def exemptions_of(facts: Facts, before: date = date.max) -> list[Exemption]:
    project, found = facts.project, []
    writes = cache(partial(_writes, facts))
    order = [node for node in facts.states if node in project.marts]
    for node in (*project.sources, *project.validations):
        for (how, until), events in _until_passed(facts, node, before).items():
            validation = project.validations.get(node)
            spans = dict.fromkeys([node], _Span(events[0].at, until))
            if validation and not validation.is_check:
                spans[str(validation.table)] = spans[node]
            for mart in order:
                above = [
                    spans[each]
                    for each in (*project.graph.parents[mart], *project.order.parents[mart])
                    if each in spans
                ]
                if not above or mart in spans:
                    continue
                read = _Span(min(each.since for each in above), max(each.until for each in above))
                # Once a late source's rows come, `status` tells which dates lack them.
                by_date = project.keeps_history(mart) and validation is not None
                if span := read if project.is_view(mart) else _kept(read, writes(mart), by_date):
                    spans[mart] = span
            found.append(Exemption(node, how, events, frozenset(each for each in spans if spans[each].until == inf)))
    return found


def events_of(facts: Facts, node: str) -> list[Event]:
    """In the order in which they happened."""
    past = facts.past.get(node, {})
    return sorted((Event(each.ended_at, day, each) for day in past for each in past[day]), key=lambda each: each.at)


def _until_passed(facts: Facts, node: str, before: date) -> dict[tuple[How, float], list[Event]]:
    """By how they were let through, and when a later run found that the trouble was gone."""
    results = [(each, result_of(facts, node, each.outcome)) for each in events_of(facts, node)]
    grouped = defaultdict[tuple[How, float], list[Event]](list)
    for place, (event, result) in enumerate(results):
        for how in (each for each in _HOWS if each == result and event.run_date < before):
            passes = _passes(results[place + 1 :], how)
            by_date = _checks_one_date(facts.project, node)
            until = next((each.at for each in passes if not by_date or each.run_date == event.run_date), inf)
            grouped[how, until].append(event)
    return grouped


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


def _writes(facts: Facts, mart: str) -> list[Event]:
    """A table that was found unchanged is as good as built."""
    events = events_of(facts, mart)
    return [each for each in events if each.outcome.status == Status.SUCCEEDED or each.outcome.is_unchanged]


def _kept(read: _Span, writes: Sequence[Event], by_date: bool) -> _Span | None:
    """How long a mart kept what it built while its inputs had those rows. None if it built nothing then."""
    during = [each for each in writes if read.since <= each.at < read.until]
    later = [each for each in writes if each.at >= read.until]
    if not during:
        return None
    if not by_date:
        return _Span(during[0].at, later[0].at if later else inf)
    rebuilt = {each.run_date: each.at for each in reversed(later)}
    return _Span(during[0].at, max(rebuilt.get(each.run_date, inf) for each in during))
