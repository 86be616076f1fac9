"""Each reason to doubt a table, in a sentence."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import Literal, NamedTuple

from martflow.catalogue.exemptions import Event, Exemption
from martflow.catalogue.facts import Facts
from martflow.catalogue.findings import Unmet, unmet_in
from martflow.planning.outcomes import Status
from martflow.project.calendar import date_spans
from martflow.record.recent import deciding

Kind = Literal["errors", "failed", "no run", "stale", "waived", "snoozed", "late", "rewritten"]
_MOST_UNMET = 3


class Cause(NamedTuple):
    kind: Kind
    node: str
    """Where the trouble began. Empty if no run was started."""
    words: str
    """They follow the node's name."""
    on: date | None = None
    """The date of the results that show it."""
    unmet: Sequence[Unmet] = ()
    reasons: Sequence[str] = ()
    """Those of its waivers or snoozes."""


def no_run(days: Collection[date]) -> Cause:
    return Cause("no run", "", f"No run has been started for {date_spans(sorted(days))}.")


def failure(facts: Facts, node: str, days: Collection[date]) -> Cause:
    """Of a node that failed, or held others back, on these dates."""
    project, day, dates = facts.project, max(days), date_spans(sorted(days))
    outcomes = facts.past.get(node, {}).get(day, [])
    failed = [each for each in outcomes if each.status == Status.FAILED]
    if not failed:
        return Cause("failed", node, f"could not go ahead for {dates}, for want of an earlier date or of an input's.")
    is_over = deciding(outcomes).status in (Status.SUCCEEDED, Status.WAIVED)
    words = f"{'was not ready' if node in project.sources else 'failed'} for {dates}"
    words += ". It has gone ahead since." if is_over else "."
    if (validation := project.validations.get(node)) is None:
        return Cause("failed", node, words)
    unmet = [each for each in unmet_in(facts, validation, failed[-1]) if each.result in ("failed", "error")]
    return Cause("failed", node, words, day, unmet[:_MOST_UNMET])


def let_through(facts: Facts, exemptions: Sequence[Exemption]) -> Cause:
    """They are of one node, and were let through in one way."""
    node, how = exemptions[0].node, exemptions[0].how
    events: list[Event] = sorted((event for each in exemptions for event in each.events), key=lambda each: each.at)
    dates = date_spans(sorted({each.run_date for each in events}))
    reasons = list(dict.fromkeys(each.outcome.waiver for each in reversed(events) if each.outcome.waiver))
    if (validation := facts.project.validations.get(node)) is None:
        way = "It is optional" if how == "optional" else "That was waived"
        return Cause("late", node, f"was not ready for {dates}. {way}, and the run went on.", reasons=reasons)
    unmet = [each for each in unmet_in(facts, validation, events[-1].outcome) if each.result == how]
    snoozes = (each.entry.expectation.snooze for each in unmet if each.entry and how == "snoozed")
    reasons += dict.fromkeys(each.reason for each in snoozes if each)
    kind: Kind = "waived" if how == "waived" else "snoozed"
    words = f"failed for {dates}, and was {how}."
    return Cause(kind, node, words, events[-1].run_date, unmet[:_MOST_UNMET], reasons[:_MOST_UNMET])
