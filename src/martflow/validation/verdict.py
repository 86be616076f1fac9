"""Runs one validation and says what each expectation found. Whatever cannot be evaluated fails."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from martflow.planning.disclosure import Forms
from martflow.planning.findings import Finding
from martflow.problems import WarehouseError
from martflow.project.calendar import date_spans
from martflow.project.suites import Entry
from martflow.validation.arguments import ArgumentError
from martflow.validation.expectations import Prepared, blank_finding
from martflow.validation.measures import Aggregate, batches, fetch
from martflow.validation.subject import Subject
from martflow.warehouse.stop import StoppedError, TimedOutError


def prepare(subject: Subject) -> list[Prepared | Finding]:
    """Each expectation, or the finding that it does not fit the table."""

    def one(entry: Entry) -> Prepared | Finding:
        try:
            return Prepared(replace(subject, entry=entry), entry)
        except ArgumentError as error:
            return replace(blank_finding(subject, entry), raised=True, observed=str(error))

    return [one(entry) for entry in subject.validation.entries]


def aggregates_of(prepared: Prepared) -> list[Aggregate]:
    """How many rows the suite has, how many of them the expectation is about, and then its own."""
    return [_dated_rows(prepared.subject), prepared.rule.count(), *prepared.measure.aggregates]


def evaluate(subject: Subject) -> list[Finding]:
    """Raises WarehouseError if the rows cannot be reached at all."""
    every = prepare(subject)
    ready = [each for each in every if isinstance(each, Prepared)]
    values = _fetch(subject, ready) if ready else {}
    for each in ready:
        if not values[_dated_rows(each.subject)] and not each.subject.allows_empty:
            return [_no_rows(each.subject), *(each for each in every if isinstance(each, Finding))]
    findings = [_finding(each, values) if isinstance(each, Prepared) else each for each in every]
    subject.stop.check()
    return findings


def _dated_rows(subject: Subject) -> Aggregate:
    return Aggregate("COUNT(*)", subject.dated_rows)


def _fetch(subject: Subject, ready: Sequence[Prepared]) -> dict[Aggregate, Any]:
    """Where a statement fails, its values are left out, and each expectation asks for its own."""
    values: dict[Aggregate, Any] = {}
    for batch in batches(chain(*map(aggregates_of, ready))):
        with suppress(WarehouseError):
            values |= fetch(subject, batch)
    return values | fetch(subject, (rows for each in ready if (rows := _dated_rows(each.subject)) not in values))


def _no_rows(subject: Subject) -> Finding:
    which = f" with {subject.date_column} on {date_spans(subject.dates)}" if subject.date_column else ""
    observed = f"no rows{which}. If that can be right, set `allow_empty: true`."
    at = subject.entry.file.locate([]) if subject.entry else subject.validation.locate()
    return Finding("rows", "rows", at, "There must be rows to check.", "critical", False, observed, value=0)


def _finding(prepared: Prepared, known: Mapping[Aggregate, Any]) -> Finding:
    subject, wanted = prepared.subject, aggregates_of(prepared)
    try:
        values = known if all(each in known for each in wanted) else fetch(subject, wanted)
        _, rows, *own = (values[each] for each in wanted)
        if rows or not prepared.needs_rows:
            return prepared.finding(own)
    except (StoppedError, TimedOutError):
        raise
    except Exception as error:  # Great Expectations raises errors of every class.
        # A place in generated SQL would tell an owner nothing.
        failure = error if isinstance(error, WarehouseError) else WarehouseError(str(error)).quoting(str(error))
        return prepared.raised(failure)
    allowed = subject.allows_empty
    observed = "no rows to check" if allowed else "its row_condition matches no row, and allow_empty is off"
    return replace(prepared.saying(Forms(observed, observed, observed)), passed=allowed, checked_rows=0)
