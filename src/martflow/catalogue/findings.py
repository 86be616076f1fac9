"""What expectations found, with their places in today's files, and no more of the data than `samples` allows today."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from martflow.catalogue.facts import Facts
from martflow.planning.disclosure import HIDDEN, reveals_values
from martflow.planning.outcomes import Status
from martflow.project.suites import Entry
from martflow.project.validations import Validation
from martflow.record.recent import SNOOZED, PastFinding, PastOutcome

_SEVERITY = ("error", "failed", "warning", "info", "passed")


class Unmet(NamedTuple):
    """An expectation that a run did not find met."""

    result: str
    """As the record has it, or else waived or snoozed."""
    expected: str
    observed: str
    place: str
    """Its file and line. Only the suite's file, where that has no such expectation now."""
    entry: Entry | None = None
    key: str | None = None


def met_in(facts: Facts, validation: Validation, outcome: PastOutcome) -> list[PastFinding]:
    return sorted((_shown(facts, validation, each) for each in outcome.findings if each.result == "passed"), key=_rank)


def _rank(finding: PastFinding) -> tuple[int, str]:
    return _SEVERITY.index(finding.result), finding.expected


def _shown(facts: Facts, validation: Validation, finding: PastFinding) -> PastFinding:
    if validation.id in facts.showing_values:
        return finding
    table = facts.tables.get(str(validation.table))
    return _without_values(finding, bool(table and table.guarded_columns))


def _without_values(finding: PastFinding, is_restricted: bool) -> PastFinding:
    """The record may be from before samples were turned off."""
    if reveals_values(finding.type, is_restricted):  # Its learned bounds, too, are made of the table's values.
        return finding._replace(expected=f"{_in_words(finding.type)}: {finding.column}.", observed=HIDDEN)
    return finding._replace(observed=HIDDEN) if finding.result == "error" else finding


def unmet_in(facts: Facts, validation: Validation, outcome: PastOutcome) -> list[Unmet]:
    """The worst first."""
    unmet = []
    for finding in sorted((each for each in outcome.findings if each.result != "passed"), key=_rank):
        shown, entry = _shown(facts, validation, finding), _entry_of(validation, finding, outcome.message or "")
        place = line_of(entry) if entry else validation.path
        unmet.append(Unmet(_result(finding, entry, outcome), shown.expected, shown.observed, place, entry, finding.key))
    return unmet


def _result(finding: PastFinding, entry: Entry | None, outcome: PastOutcome) -> str:
    if finding.result in ("failed", "error") and outcome.status == Status.WAIVED:
        return "waived"
    if finding.result != "warning" or (entry and entry.expectation.severity != "critical"):
        return finding.result
    # The snooze may have been removed since, and a long message may have been cut.
    is_snoozed = SNOOZED in (outcome.message or "") or (entry and entry.expectation.snooze)
    return "snoozed" if is_snoozed else finding.result


def _entry_of(validation: Validation, finding: PastFinding, report: str) -> Entry | None:
    """Two that differ only in their bounds have one key, and the run's report tells which it was."""
    entries: Sequence[Entry] = [each for each in validation.entries if validation.key_of(each) == finding.key]
    for told in (f"{finding.result}: {finding.expected}", finding.result):
        if named := [each for each in entries if f"{each.locate()}: {told}" in report]:
            return named[0]
    is_critical = finding.result in ("failed", "error")
    return min(entries, key=lambda each: (each.expectation.severity == "critical") != is_critical, default=None)


def snoozes_in_force(facts: Facts, validation: Validation) -> Iterator[Entry]:
    """On the date that the site speaks of."""
    for entry in validation.entries:
        if entry.expectation.snooze and entry.expectation.snooze.until >= facts.as_of:
            yield entry


def line_of(entry: Entry) -> str:
    place = entry.locate()
    return f"{place.path}:{place.line}" if place.line else place.path


def rule_of(entry: Entry) -> tuple[str, str]:
    """An expectation as its file has it: what it is, and its arguments."""
    expectation = entry.expectation
    arguments = [f"{key}: {_as_typed(value)}" for key, value in entry.written.items()]
    arguments += [f"within {bounds.within:.0%} of earlier runs"] if (bounds := expectation.history) else []
    arguments += [f"severity: {expectation.severity}"] if expectation.severity != "critical" else []
    return expectation.description or _in_words(expectation.type), ", ".join(arguments)


def _in_words(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def _as_typed(value: object) -> str:
    return f"[{', '.join(map(_as_typed, value))}]" if isinstance(value, list) else str(value)
