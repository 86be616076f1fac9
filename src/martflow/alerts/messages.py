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
    resumed = resumed.waiving(())  # Whoever pastes the command must not give another's waiver.
    label, verb = project.label(node), "failed" if outcome.status == Status.FAILED else "is blocked"
    consequence = Entry(outcome, label, None, tuple(held_back)).consequence()
    advice = [("Once it is mended, run", command_for(resumed, names))]
    if outcome.rollback_to:
        advice = [("To forget that date, run", command_for(resumed, names))]
    elif outcome.status == Status.BLOCKED:
        advice = [("To build the missing dates, run", command_for(replace(fresh(resumed), repair=True), names))]
    if not outcome.kind.is_built:
        blanks = "your name and the reason" if resumed.is_deployed else "the reason"
        advice.append((f"To let it pass instead, fill in {blanks}", command_for(resumed.waiving([label]), names)))
    headline = f"{_who(project, node)} {verb} for {run_date}. It {consequence}.{_affected(project, node, held_back)}"
    alert = Alert("failure", headline, outcome.message, advice, node, project.owner(node), outcome.gist)
    pages = _pages(project, {node, *project.order.with_descendants([node])})
    return Cause(FAILURE, node, label, run_date, alert, pages, len(held_back))


def errors(summary: Summary) -> Cause:
    headline = f"The run for {summary.request.title} has errors that belong to no mart."
    advice = [("Once they are mended, run", summary.resume_command)] if summary.resume_command else []
    alert = Alert("failure", headline, "\n".join(map(str, summary.stray_errors)), advice, ERRORS)
    return Cause(FAILURE, ERRORS, "the project's files or record", summary.days[0].run_date, alert, pages=True)


def caution(project: Project, outcome: Outcome, run_date: date, request: Request) -> Alert:
    kind = "waiver" if outcome.status == Status.WAIVED else "warning"
    is_its_own = kind == "waiver" and {outcome.id, project.label(outcome.id)} & set(map(str.strip, request.waive))
    by = f" by {request.waived_by}" if is_its_own else ""
    headline = f"{kind.capitalize()}{by} for {run_date}: {_who(project, outcome.id)}. Nothing is held back."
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


def late(project: Project, notice: Notice, run_date: date, alert: Alert) -> Cause:
    node, weight = notice.node, len(project.marts_below(notice.node))
    return Cause(DEADLINE, node, project.label(node), run_date, alert, _pages(project, {node}), weight, notice.behind)


def crash_ended(summary: Summary, dates: Sequence[date], is_refused: bool) -> Alert | None:
    """`dates` are those of the runs that had not got to their end. A run that has failed calls nothing resolved."""
    run_date = summary.days[-1].run_date
    crashed = f"the run for {date_spans(dates)}" if dates else "an earlier run"
    if is_refused:
        return Alert("warning", f"The pager would not end the incident of {crashed}. Resolve it by hand.")
    if summary.result != "succeeded":
        return None
    since = "has now succeeded" if dates == [run_date] else f"the run for {run_date} has succeeded since"
    return Alert("resolved", f"Resolved: {crashed} had not got to its end, and {since}.")


def resolved(project: Project, node: str, how: str) -> Alert:
    who = "The run" if node == ERRORS else _who(project, node)
    return Alert("resolved", f"Resolved: {who} {how}.", node=node, owner=project.owner(node))
