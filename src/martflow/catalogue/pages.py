"""What has a page: each mart, source and function, and each validation query. A suite is on its table's page."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from martflow.catalogue.facts import Facts
from martflow.planning.outcomes import Status
from martflow.project.nodes import suite_id
from martflow.project.validations import Validation
from martflow.record.recent import PastOutcome, deciding
from martflow.reporting.status import MartStatus

FOLDER = "tables"


class Badge(NamedTuple):
    text: str
    tone: Literal["good", "bad", "warning", "plain"]


_STATES = {
    "current": Badge("Current", "good"),
    "stale": Badge("Stale", "warning"),
    "unbuilt": Badge("Not built", "plain"),
}
_BUILDS = {Status.FAILED: Badge("Build failed", "bad"), Status.BLOCKED: Badge("Held back", "warning")}
_PROBES = {
    Status.SUCCEEDED: Badge("Ready", "good"),
    Status.FAILED: Badge("Not ready", "bad"),
    Status.WAIVED: Badge("Late, waived", "warning"),
}
_VERDICTS = {Status.FAILED: Badge("Validation failed", "bad"), Status.WAIVED: Badge("Validation waived", "warning")}
_CHECKS = {Status.SUCCEEDED: Badge("Passed", "good"), Status.BLOCKED: _BUILDS[Status.BLOCKED]}
_URGENCY = ("bad", "warning", "good", "plain")


@dataclass(frozen=True)
class Page:
    node: str
    name: str
    kind: str
    description: str
    owner: str
    tags: Sequence[str]
    badges: Sequence[Badge]
    """The worst news first."""
    validation: Validation | None
    """Its own suite, or the validation query itself."""

    @property
    def file(self) -> str:
        """It depends on the name alone, so links last. A name that some file system would bend gets a digest."""
        if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,99}", self.name):
            return f"{self.name}.html"
        digest = hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:10]
        return f"{re.sub(r'[^a-z0-9_.]+', '-', self.name.lower())[:80]}--{digest}.html"


def pages_of(facts: Facts) -> dict[str, Page]:
    """By node, in the order of the first page's list."""
    project, pages = facts.project, []
    for node in project.tables:
        settings, mart, info = project.settings_of(node), project.marts.get(node), facts.tables.get(node)
        description = settings.description or (info.descriptions.get((), "") if info else "")
        about = (description, settings.owner or "", mart.settings.tags if mart else ())
        suite = project.validations.get(suite_id(node))
        pages.append(
            Page(node, project.label(node), project.kind(node).value, *about, _badges(facts, node, suite), suite)
        )
    for node, check in project.validations.items():
        if check.is_check:
            about = (check.suite.description or "", project.owner(node) or "", ())
            pages.append(Page(node, node, "check", *about, _badges(facts, node, check), check))
    kinds = ("mart", "source", "function", "check")
    return {page.node: page for page in sorted(pages, key=lambda page: (kinds.index(page.kind), page.name))}


def last_outcome(facts: Facts, node: str) -> PastOutcome | None:
    """For the latest date on which a run did not leave it alone."""
    outcomes = map(deciding, reversed(facts.past.get(node, {}).values()))
    return next((each for each in outcomes if not each.is_left_alone), None)


def _badges(facts: Facts, node: str, validation: Validation | None) -> list[Badge]:
    def found() -> Iterator[Badge | None]:
        project, last = facts.project, last_outcome(facts, node)
        verdict = last_outcome(facts, validation.id) if validation else None
        if project.problems_of({node, validation.id if validation else node}):
            yield Badge("Has errors", "bad")
        if verdict:
            yield _VERDICTS.get(verdict.status)
        if last and node in project.sources:
            is_outweighed = last.status == Status.SUCCEEDED and verdict and verdict.status in _VERDICTS
            yield None if is_outweighed else _PROBES.get(last.status)
        elif last and node in project.marts and not (validation and validation.id in last.blocked_by):
            yield _BUILDS.get(last.status)
        elif last and node in project.validations:
            yield _CHECKS.get(last.status)
        # With nothing built at all, "not built" on every row would say nothing.
        if (status := facts.statuses.get(node)) and (facts.latest or status.state != "unbuilt"):
            yield from _state_badges(status)

    return sorted(filter(None, found()), key=lambda badge: _URGENCY.index(badge.tone))


def _state_badges(status: MartStatus) -> Iterator[Badge]:
    if status.state != "current" or not (status.rewritten or status.is_behind):
        yield _STATES[status.state]
    if status.rewritten:
        yield Badge("Input rewritten", "warning")
    if status.is_behind:
        yield Badge("Behind a source", "plain")
    if status.redefined or status.on_older_sql:
        yield Badge("Older SQL", "plain")
