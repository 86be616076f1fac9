"""The words of each alert, and whether it is worth waking someone."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from martflow.alerts.alert import Alert
from martflow.alerts.incidents import DEADLINE, FAILURE, Cause
from martflow.planning.deadlines import News, Notice
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.request import Request
from martflow.problems import cut, listed
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.reporting.advice import choices
from martflow.reporting.commands import command_for, fresh
from martflow.reporting.summary import Entry, Summary

ERRORS = "errors"
"""Stands for the errors of a run that belong to no node."""
_DEADLINE_WORDS = {
    News.AT_RISK: "may miss its deadline",
    News.MISSED: "missed its deadline",
    News.RECOVERED: "has recovered",
    News.MET: "met its deadline",
}


def _who(project: Project, node: str) -> str:
    owner = project.owner(node)
    return f"{project.label(node)}{f' (owner {owner})' if owner else ''}"


def _affected(project: Project, node: str, held_back: Sequence[str] = ()) -> str:
    """A sentence on the outside readers of a node, and of the marts with these labels. Empty if there are none."""
    labels = {project.label(node), *held_back}
    marts = (mart for mart in project.marts.values() if mart.used_by and mart.label in labels)
    readers = sorted({cut(str(reader), 80) for mart in marts for reader in mart.used_by})
    return f" That affects {listed(readers)}." if readers else ""


def _pages(project: Project, nodes: set[str]) -> bool:
    marts = [project.marts[node] for node in nodes if node in project.marts]
    return not marts or any(mart.settings.page for mart in marts)


def failure(project: Project, outcome: Outcome, held_back: Sequence[str], run_date: date, resumed: Request) -> Cause:
    """The summary has the command too, but comes only when the run ends, which may be hours later."""
    node, names = outcome.id, project.settings.names
    label, verb = project.label(node), "failed" if outcome.status == Status.FAILED else "is blocked"
    consequence = Entry(outcome, label, None, tuple(held_back)).consequence()
    advice = [("Once it is mended, run", command_for(resumed, names))]
    if outcome.rollback_to:
        advice = [("To forget that date, run", command_for(resumed, names))]
    elif outcome.status == Status.BLOCKED:
        advice = [("To build the missing dates, run", command_for(replace(fresh(resumed), repair=True), names))]
    if not outcome.kind.is_built:
        waived = replace(resumed, waive=[*resumed.waive, label], reason=resumed.reason or "waived from the alert")
        advice.append(("To let it pass instead", command_for(waived, names)))
    headline = f"{_who(project, node)} {verb} for {run_date}. It {consequence}.{_affected(project, node, held_back)}"
    alert = Alert("failure", headline, outcome.message, advice, node, project.owner(node), outcome.bare_message)
    pages = _pages(project, {node, *project.order.with_descendants([node])})
    return Cause(FAILURE, node, label, run_date, alert, pages, len(held_back))


def errors(summary: Summary) -> Cause:
    headline = f"The run for {summary.request.title} has errors that belong to no mart."
    advice = [("Once they are mended, run", summary.resume_command)] if summary.resume_command else []
    alert = Alert("failure", headline, "\n".join(map(str, summary.stray_errors)), advice, ERRORS)
    return Cause(FAILURE, ERRORS, "the project's files or record", summary.days[0].run_date, alert, pages=True)


def caution(project: Project, outcome: Outcome, run_date: date) -> Alert:
    kind = "waiver" if outcome.status == Status.WAIVED else "warning"
    headline = f"{kind.capitalize()} for {run_date}: {_who(project, outcome.id)}. Nothing is held back."
    return Alert(kind, headline, outcome.message, node=outcome.id, owner=project.owner(outcome.id))


def decision(summary: Summary, node: str) -> Alert:
    project, status = summary.project, summary.marts[node]
    headline = f"{_who(project, node)} needs a decision on {date_spans(status.undecided)}."
    detail = "\n".join(status.faults + status.corrections)
    return Alert(
        "decision",
        headline,
        detail,
        choices({node: status}, fresh(summary.request), project),
        node,
        project.owner(node),
    )


def deadline(project: Project, notice: Notice, run_date: date, advice: Sequence[tuple[str, str]] = ()) -> Alert:
    node = notice.node
    headline = f"{_who(project, node)} {_DEADLINE_WORDS[notice.news]} for {run_date}: {notice.detail}."
    headline += _affected(project, node) if notice.news in (News.AT_RISK, News.MISSED) else ""
    return Alert(f"deadline-{notice.news}", headline, "", advice, node, project.owner(node))


def missed(project: Project, node: str, run_date: date, alert: Alert) -> Cause:
    weight = len(project.marts_below(node))
    return Cause(DEADLINE, node, project.label(node), run_date, alert, _pages(project, {node}), weight)


def resolved(project: Project, node: str, how: str) -> Alert:
    who = "The run" if node == ERRORS else _who(project, node)
    return Alert("resolved", f"Resolved: {who} {how}.", node=node, owner=project.owner(node))
