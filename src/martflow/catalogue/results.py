"""A validation's results by day, with no more of the data than `samples` allows today."""

from collections.abc import Sequence
from datetime import datetime

from martflow.catalogue.facts import Facts
from martflow.planning.disclosure import HIDDEN
from martflow.planning.outcomes import Status
from martflow.project.suites import Entry
from martflow.project.validations import Validation
from martflow.record.recent import PastFinding, PastOutcome, deciding

_SEVERITY = ("error", "failed", "warning", "info", "passed")


def verdict(outcome: PastOutcome) -> str:
    if outcome.is_unchanged:
        return "unchanged"
    if outcome.status == Status.SUCCEEDED:
        return "passed" if all(each.result == "passed" for each in outcome.findings) else "warning"
    return outcome.status.value if outcome.status in (Status.FAILED, Status.WAIVED) else "idle"


def verdicts(facts: Facts, validation: Validation) -> list[str]:
    """One for each date. It is empty for a date that has no outcome."""

    def of_date(outcomes: Sequence[PastOutcome]) -> str:
        last = verdict(deciding(outcomes)) if outcomes else ""
        return "recovered" if last == "passed" and any(each.status == Status.FAILED for each in outcomes) else last

    past = facts.past.get(validation.id, {})
    return [of_date(past.get(day, ())) for day in facts.dates]


def results_of(facts: Facts, validation: Validation) -> dict[str, object]:
    """Texts repeat from day to day, so each is kept once, and a finding is the numbers of its three."""
    project, texts = facts.project, dict[str, int]()
    shows_values = validation.id in facts.showing_values
    table = facts.tables.get(str(validation.table))
    is_restricted = bool(table and table.guarded_columns)

    def attempt(outcome: PastOutcome) -> dict[str, object]:
        findings = (
            outcome.findings if shows_values else (_without_values(each, is_restricted) for each in outcome.findings)
        )
        ordered = sorted(findings, key=lambda each: (_SEVERITY.index(each.result), each.expected))
        found: dict[str, object] = {
            "verdict": verdict(outcome),
            "at": f"{datetime.fromtimestamp(outcome.ended_at, project.settings.zone):%Y-%m-%d %H:%M}",
            "findings": [
                [texts.setdefault(text, len(texts)) for text in (each.result, each.expected, each.observed)]
                for each in ordered
            ],
        }
        if outcome.waiver:
            found["waiver"] = outcome.waiver
        if found["verdict"] not in ("passed", "unchanged"):
            has_no_values = outcome.status in (Status.BLOCKED, Status.SKIPPED)
            found["report"] = outcome.message if shows_values or has_no_values else None if ordered else HIDDEN
        return found

    def attempts(outcomes: Sequence[PastOutcome]) -> list[dict[str, object]]:
        """The one that stands, and the last failure before it."""
        last = deciding(outcomes)
        failures = [each for each in outcomes if each.status == Status.FAILED and last.status != Status.FAILED]
        return [*map(attempt, [last, *failures[-1:]])]

    past = facts.past.get(validation.id, {})
    days = [attempts(past[day]) if day in past else [] for day in facts.dates]
    return {"verdicts": verdicts(facts, validation), "days": days, "texts": list(texts)}


def _without_values(finding: PastFinding, is_restricted: bool) -> PastFinding:
    """The record may be from before samples were turned off."""
    from martflow.validation.wording import reveals_values  # It loads Great Expectations.

    if reveals_values(finding.type, is_restricted):  # Its learned bounds, too, are made of the table's values.
        return finding._replace(expected=f"{_in_words(finding.type)}: {finding.column}.", observed=HIDDEN)
    return finding._replace(observed=HIDDEN) if finding.result == "error" else finding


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
