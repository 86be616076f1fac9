"""A validation's or a source's results by day. Every attempt of a date is kept."""

from collections.abc import Sequence
from datetime import datetime

from martflow.catalogue.facts import Facts
from martflow.catalogue.findings import met_in, unmet_in
from martflow.planning.disclosure import HIDDEN
from martflow.planning.outcomes import Status
from martflow.project.validations import Validation
from martflow.record.recent import PastOutcome, deciding


def result_of(facts: Facts, node: str, outcome: PastOutcome) -> str:
    if outcome.is_unchanged:
        return "unchanged"
    if outcome.went_without:
        return "optional"
    if outcome.status != Status.SUCCEEDED:
        return outcome.status.value if outcome.status in (Status.FAILED, Status.WAIVED) else "idle"
    validation = facts.project.validations.get(node)
    results = {each.result for each in unmet_in(facts, validation, outcome)} if validation else set()
    return "snoozed" if "snoozed" in results else "warning" if results else "passed"


def day_results(facts: Facts, node: str) -> list[str]:
    """A word for each date. It is empty for a date that has no outcome."""

    def of_date(outcomes: Sequence[PastOutcome]) -> str:
        last = result_of(facts, node, deciding(_attempts(outcomes)))
        has_failed = any(each.status in (Status.FAILED, Status.WAIVED) for each in outcomes)
        return "recovered" if last in ("passed", "unchanged") and has_failed else last

    past = facts.past.get(node, {})
    return [of_date(past[day]) if day in past else "" for day in facts.dates]


def _attempts(outcomes: Sequence[PastOutcome]) -> Sequence[PastOutcome]:
    """Those that looked at the rows, oldest first. A later run that never got to them hides none."""
    looked = [each for each in outcomes if each.status in (Status.SUCCEEDED, Status.FAILED, Status.WAIVED)]
    return looked or [deciding(outcomes)]


def results_of(facts: Facts, validation: Validation) -> dict[str, object]:
    """Texts repeat from day to day, so each is kept once, and a finding is a list of their numbers."""
    zone, texts = facts.project.settings.zone, dict[str, int]()

    def attempt(outcome: PastOutcome) -> dict[str, object]:
        unmet = [
            (each.result, each.expected, each.observed, each.place) for each in unmet_in(facts, validation, outcome)
        ]
        met = [(each.result, each.expected, each.observed) for each in met_in(facts, validation, outcome)]
        found: dict[str, object] = {
            "verdict": result_of(facts, validation.id, outcome),
            "at": f"{datetime.fromtimestamp(outcome.ended_at, zone):%Y-%m-%d %H:%M}",
            "findings": [[texts.setdefault(text, len(texts)) for text in each] for each in (*unmet, *met)],
        }
        if outcome.waiver:
            found["waiver"] = [outcome.waiver, outcome.waived_by]
        if found["verdict"] not in ("passed", "unchanged"):
            may_be_shown = validation.id in facts.showing_values or outcome.status in (Status.BLOCKED, Status.SKIPPED)
            found["report"] = outcome.message if may_be_shown else None if outcome.findings else HIDDEN
        return found

    past = facts.past.get(validation.id, {})
    days = [[*map(attempt, reversed(_attempts(past[day])))] if day in past else [] for day in facts.dates]
    return {"verdicts": day_results(facts, validation.id), "days": days, "texts": list(texts)}
