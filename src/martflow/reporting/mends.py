"""Which past dates a night has built, and why."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date

from martflow.planning.outcomes import Status
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.run.state import Mend
from martflow.state.verdicts import State


def last_of_each(mends: Sequence[Mend]) -> list[Mend]:
    """A second pass may try a date again."""
    return list({(each.outcome.id, each.run_date): each for each in mends}.values())


def mend_sentences(project: Project, mends: Sequence[Mend]) -> list[str]:
    """What went badly comes first, since a long list is cut."""
    alike = defaultdict[tuple[str, bool, str], set[date]](set)
    latest = last_of_each(mends)
    rejections = Counter(each.outcome.id for each in latest if each.outcome.is_rejected)
    for mend in latest:
        outcome = mend.outcome
        if outcome.kind.is_built and outcome.status == Status.SUCCEEDED:
            alike[outcome.id, True, _why(project, mend)].add(mend.run_date)
        elif outcome.is_rejected and rejections[outcome.id] > 1:
            # Their own messages differ, since each names the staged table of its date.
            alike[outcome.id, False, "its suite failed."].add(mend.run_date)
        elif outcome.causes and (outcome.kind.is_built or outcome.is_root_cause):
            alike[outcome.id, False, outcome.message.partition("\n")[0]].add(mend.run_date)
    sentences = []
    for (node, is_built, why), days in sorted(alike.items(), key=lambda each: each[0][1]):
        label, dates = project.label(node), date_spans(sorted(days))
        if is_built:
            sentences.append(f"Mended {dates} of {label}: {why}.")
        else:
            sentences.append(
                f"{label} {'could not be built' if node in project.marts else 'did not pass'} for {dates}: {why}"
            )
    return sentences


def _why(project: Project, mend: Mend) -> str:
    verdict = mend.why
    if verdict and verdict.state is State.MISSING:
        return "it was missing"
    if verdict is None or verdict.cause in (None, mend.outcome.id):
        return "it follows a date that was built"
    changed = "was built again" if verdict.cause in project.marts else "has more rows"
    if verdict.cause in project.sources and project.marts[mend.outcome.id].settings.restate == "always":
        changed = "has other rows"
    return f"{project.label(verdict.cause or '')} {changed} for the days that it read"


def mends_json(mends: Sequence[Mend]) -> dict[str, list[str]]:
    built = defaultdict[str, set[str]](set)
    for mend in mends:
        if mend.outcome.kind.is_built and mend.outcome.status == Status.SUCCEEDED:
            built[mend.outcome.id].add(str(mend.run_date))
    return {node: sorted(days) for node, days in sorted(built.items())}
