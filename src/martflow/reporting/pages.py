"""The Markdown of a run's artifacts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime

from martflow.planning.outcomes import Status, describe_jobs, describe_savings
from martflow.planning.progress import Activity
from martflow.planning.request import Request
from martflow.problems import listed
from martflow.project.calendar import date_spans
from martflow.project.models import format_duration
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.reporting.commands import command_for
from martflow.reporting.diagrams import mermaid
from martflow.reporting.graph_parts import affected_part
from martflow.reporting.markdown import bullets, code, lines, table, text
from martflow.reporting.nodes import NODES, SUMMARY
from martflow.reporting.sandbox import sandbox_lines
from martflow.reporting.summary import DayResult, Summary
from martflow.run.state import Day, Run

_MOST_ROWS = 50
_DONE = {Status.SUCCEEDED, Status.SKIPPED}
_IF_IT_DIES = "This page is written every minute. If that time is long past, the run has died. Only then, run:"


def _title(project: Project, request: Request) -> str:
    return f"{request.title} on {text(project.settings.describe_target(request.target or project.settings.target))}"


def progress_page(run: Run, as_of: datetime, has_ended: bool = False) -> str:
    return "\n\n".join(_progress_blocks(run, as_of, has_ended))


def _progress_blocks(run: Run, as_of: datetime, has_ended: bool) -> Iterator[str]:
    snapshot, label, request = run.snapshot(), run.project.label, run.request
    summary = Summary.of(run) if has_ended else None
    yield f"## {_title(run.project, request)}{f' {summary.result}' if summary else ''}: {snapshot.headline}"
    result = f", and {SUMMARY} has the result" if summary else ""
    yield f"As of {as_of:%Y-%m-%d %H:%M:%S %Z}. The artifact {NODES} lists every node{result}."
    if summary:
        yield from _way_on(summary)
        yield from _cancelled(summary)
    else:  # A run that is killed cannot add it.
        resumed = request.resumed([]).waiving(request.waive if request.has_many_dates else ())
        yield from (_IF_IT_DIES, code(command_for(resumed, run.project.settings.names)))
    if failed := [(label(key), each.message) for key, each in snapshot.outcomes.items() if each.is_root_cause]:
        yield from ("### Failed", bullets(failed))
    if snapshot.waiting:  # Only a run of one date waits.
        yield from (
            "### Waiting",
            bullets((label(each.id), _wait_text(run.days[0], each)) for each in snapshot.waiting),
        )
    if snapshot.running:
        yield "### Running"
        yield table(["Node", "Since"], ([label(each.id), f"{each.since:%H:%M:%S %Z}"] for each in snapshot.running))
    if request.has_many_dates:
        results = [DayResult.so_far(day) for day in run.days]
        yield from _dates(summary.days if summary else results)
        yield from _dates_of_marts(run.project, summary.days if summary else results)
    elif done := [outcome for outcome in snapshot.outcomes.values() if not outcome.is_root_cause]:
        yield "### Done, latest first"
        yield table(["Node", "Status", "Result"], ([label(o.id), o.status, o.message] for o in reversed(done)), 20)


def after_its_death(progress: str) -> str | None:
    """The last progress page of a killed run, in the past tense. None if the run had got to its end."""
    title, _, rest = progress.partition("\n\n")
    if _IF_IT_DIES not in rest:
        return None
    rest = rest.replace(_IF_IT_DIES, "Its process ended after that. Unless it has been resumed since, run:")
    rest = re.sub(r"(?m)^### (Waiting|Running)$", lambda heading: f"### Was {heading[1].lower()}", rest)
    name, _, counts = title.rpartition(": ")
    return f"{name} died with {re.sub(r', [0-9,]+ (running|waiting)', '', counts)}\n\n{rest}"


def _cancelled(summary: Summary) -> Iterator[str]:
    if cancelled := summary.cancelled:
        yield from ("### Cancelled", text(f"{listed(cancelled, most=_MOST_ROWS)}."))


def _wait_text(day: Day, waiting: Activity) -> str:
    marts = listed(day.marts_below(waiting.id)) or "none"
    until = f", until {waiting.until:%H:%M} on {waiting.until:%Y-%m-%d} at the latest" if waiting.until else ""
    return f"since {waiting.since:%H:%M %Z}{until}. Last seen: {waiting.waiting_for}\nMarts behind it: {marts}."


def _way_on(summary: Summary) -> Iterator[str]:
    if summary.resume_command:
        yield f"To go on from here, {'press Retry, or run' if summary.can_be_retried else 'run'}:"
        yield code(summary.resume_command)


def _dates(days: Sequence[DayResult]) -> Iterator[str]:
    results: dict[str, set[date]] = defaultdict(set)
    for day in days:
        results[day.result].add(day.run_date)
    yield "### Dates"
    yield bullets((word.capitalize(), date_spans(sorted(dates), most=40)) for word, dates in sorted(results.items()))


def _dates_of_marts(project: Project, days: Sequence[DayResult]) -> Iterator[str]:
    of_marts: dict[str, dict[str, set[date]]] = defaultdict(lambda: defaultdict(set))
    for day in days:
        for node in project.marts.keys() & day.nodes - day.plan.outside:
            status = day.outcomes[node].status.value if node in day.outcomes else "to come"
            of_marts[project.label(node)][status].add(day.run_date)
    rows = (
        [mart, "\n".join(f"{word}: {date_spans(sorted(dates))}" for word, dates in statuses.items())]
        for mart, statuses in sorted(of_marts.items(), key=lambda each: (each[1].keys() <= _DONE, each[0]))
    )
    yield from ("### Marts", table(["Mart", "Dates"], rows))


def summary_page(summary: Summary) -> str:
    return "\n\n".join(_summary_blocks(summary))


def _summary_blocks(summary: Summary) -> Iterator[str]:
    yield f"## {_title(summary.project, summary.request)}: {summary.result} after {format_duration(summary.seconds)}"
    yield f"{summary.counts}. {summary.cost}".rstrip()
    if summary.out_of_date:
        yield f"{text(summary.state)} The end of this page says which, and what to run."
    if savings := describe_savings(summary.outcomes):
        yield savings
    yield f"The artifact {NODES} is a searchable table of every node, with its state and cause."
    yield from _way_on(summary)
    yield from _cancelled(summary)
    if summary.request.has_many_dates:
        yield from _dates(summary.days)
    if summary.root_causes:
        yield "### Root causes"
        for cause in summary.root_causes[:_MOST_ROWS]:
            owner = f", owner {text(cause.owner)}" if cause.owner else ""
            yield f"**{text(cause.label)}** ({cause.outcome.kind}{owner})"
            yield text(f"{cause.outcome.message}\nIt {cause.consequence(most=30)}.")
        if others := [cause.label for cause in summary.root_causes[_MOST_ROWS:]]:
            yield f"Also failed: {text(listed(others, most=30))}."
    lists: dict[str, Sequence[tuple[object, str]]] = {
        "Waived": [(each.label, each.outcome.message) for each in summary.waived],
        "Validation warnings": [(each.label, each.outcome.message) for each in summary.warned],
        "Errors": [(each.location, each.message) for each in summary.stray_errors],
        "Warnings": [
            *((each.location, each.message) for each in summary.warnings),
            *(("plan", each) for each in summary.cautions),
        ],
    }
    yield from (f"### {heading}\n\n{bullets(items)}" for heading, items in lists.items() if items)
    if reads := [line for line, _ in sandbox_lines(summary.project, summary.standing)]:
        yield from ("### The sandbox", code("\n".join(reads)))
    if summary.request.has_many_dates:
        yield from _dates_of_marts(summary.project, summary.days)
    elif summary.root_causes:
        yield from _affected_part(summary)
    if path := summary.critical_path:
        yield from ("### Critical path", text(f"{path}."))
    built = summary.entries(lambda each: each.kind == Kind.MART and each.status == Status.SUCCEEDED)
    if slowest := sorted(built, key=lambda each: -each.outcome.seconds)[:10]:
        rows = (
            [e.label, f"{e.outcome.seconds:,.2f}", "view" if e.outcome.rows is None else f"{e.outcome.rows:,}"]
            for e in slowest
        )
        yield from ("### Slowest marts", table(["Mart", "Seconds", "Rows"], rows))
    billed = summary.entries(lambda each: each.jobs)
    if costliest := sorted(billed, key=lambda each: -sum(job.bytes_billed or 0 for job in each.outcome.jobs))[:10]:
        yield "### Highest cost"
        yield bullets((each.label, describe_jobs(each.outcome.jobs, with_ids=True)) for each in costliest)
    yield from _state_blocks(summary)


def _state_blocks(summary: Summary) -> Iterator[str]:
    if mended := summary.mended:
        yield from ("### Past dates", lines(mended))
    if summary.state:
        yield from ("### State", text(summary.state))
    if sentences := summary.out_of_date:
        yield lines(sentences)
    if remedies := summary.remedies:
        yield from _way_on(summary)
        yield from (f"{text(words)}:\n\n{code(command)}" for words, command in remedies)


def _affected_part(summary: Summary) -> Iterator[str]:
    (day,) = summary.days
    part, left_out = affected_part(day.graph, [cause.outcome.id for cause in summary.root_causes])
    labels = {node: summary.project.label(node) for node in part.parents}
    styles = {node: day.outcomes[node].status.value for node in part.parents}
    yield "### Affected part of the graph"
    yield f"```mermaid\n{mermaid(part, labels, styles)}\n```"
    more = f" {left_out:,} more affected nodes are not drawn." if left_out else ""
    yield f"Red failed, yellow was held back, green succeeded.{more}"
