"""Finds the nodes that a person means to waive."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from martflow.planning.findings import LONGEST_MESSAGE, Finding
from martflow.planning.request import Request
from martflow.problems import CannotStartError, did_you_mean
from martflow.project.nodes import suite_id
from martflow.project.project import Project


def resolve_waivers(
    project: Project, selected: Collection[str], names: Sequence[str], reason: str | None
) -> dict[str, str]:
    """Each waived node with the reason."""
    reason = (reason or "").strip()
    if names and not reason:
        raise CannotStartError(
            "a waiver is recorded with its reason. Add --reason with why, or in Prefect the parameter reason."
        )
    if reason and not names:
        raise CannotStartError("--reason goes with --waive, which names the validation or source.")
    known = {name: node for node in selected if node not in project.marts for name in (node, project.label(node))}
    for name in map(str.strip, names):
        if suite_id(name) in known and name not in known:
            raise CannotStartError(f"a mart cannot be waived. For its suite, write --waive {suite_id(name)}.")
        if name not in known:
            raise CannotStartError(f"{name} is no validation or source of this run.{did_you_mean(name, known)}")
    return {known[name.strip()]: reason for name in names}


def with_its_person(request: Request, known_person: str | None) -> Request:
    """`known_person` is whoever started the run, if that was a person and their name is known."""
    person = (request.waived_by or "").strip()
    if person and not request.waive:
        raise CannotStartError("--waived-by goes with --waive, which names the validation or source.")
    if request.waive and not (person or known_person):
        how = "the parameter waived_by" if request.is_deployed else "--waived-by"
        raise CannotStartError(f"a waiver is recorded with the person who gives it. Add {how} with your name.")
    return replace(request, waived_by=person or known_person) if request.waive else request


@dataclass(frozen=True)
class Waiver:
    """One that an earlier run gave."""

    reason: str
    given_at: datetime
    failed: Collection[tuple[str, str]]
    """The key and the words of each expectation that had failed. Empty if none could be checked."""

    def covers(self, findings: Sequence[Finding]) -> bool:
        """Learned bounds are in the words, and move with the record, so those go by their key alone."""
        keys, blocking = {key for key, _ in self.failed}, [each for each in findings if each.blocks]
        is_known = (
            each.key in keys if each.trend else (each.key, each.expected[:LONGEST_MESSAGE]) in self.failed
            for each in blocking
        )
        return all(is_known) if blocking else not self.failed
