"""The short account at the end of a run, as lines of text with their styles."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from textwrap import indent

from martflow.planning.outcomes import describe_savings
from martflow.problems import listed
from martflow.project.models import format_duration
from martflow.reporting.sandbox import sandbox_lines
from martflow.reporting.summary import Entry, Summary

Line = tuple[str, str]
_MOST_IN_A_BACKFILL, _MOST_SENTENCES = 10, 20


def summary_lines(summary: Summary, links: Sequence[str] = ()) -> Iterator[Line]:
    most = _MOST_IN_A_BACKFILL if summary.request.has_many_dates else None

    def some(entries: list[Entry], lines: Callable[[Entry], Iterator[Line]]) -> Iterator[Line]:
        for entry in entries[:most]:
            yield from lines(entry)
        if most and (others := [entry.label for entry in entries[most:]]):
            yield f"So did {listed(others)}.\n", "yellow"

    yield "", ""
    yield from some(summary.root_causes, _cause)
    yield from some(summary.waived, partial(_note, verb="was waived"))
    yield from some(summary.warned, partial(_note, verb="has warnings"))
    if cancelled := summary.cancelled:
        yield f"Cancelled: {listed(cancelled, most=10)}.", "yellow"
    yield from sandbox_lines(summary.project, summary.standing)
    yield from _at_most(summary.mended, "", "--json has {} more.")
    yield from ((f"{each.location}: warning: {each.message}", "yellow") for each in summary.warnings)
    yield from ((str(error), "red") for error in summary.stray_errors)
    style = "bold green" if summary.result == "succeeded" else "bold red"
    yield f"{summary.request.title} {summary.result} after {format_duration(summary.seconds)}. {summary.counts}.", style
    if path := summary.critical_path:
        yield f"Critical path: {path}.", "dim"
    if summary.jobs:
        yield summary.cost, ""
    if savings := describe_savings(summary.outcomes):
        yield savings, ""
    yield from ((line, "dim") for line in links)
    yield from _state_lines(summary)


def _state_lines(summary: Summary) -> Iterator[Line]:
    sentences = summary.out_of_date
    if summary.state:
        yield summary.state, "bold green" if summary.state.endswith("all current.") else "bold yellow"
    yield from _at_most(sentences, "yellow", "`martflow status` has {} more.")
    if summary.resume_command:
        yield f"To go on from here: {summary.resume_command}", ""
    yield from remedy_lines(summary.remedies)


def _at_most(sentences: list[str], style: str, more: str) -> Iterator[Line]:
    yield from ((sentence, style) for sentence in sentences[:_MOST_SENTENCES])
    if len(sentences) > _MOST_SENTENCES:
        yield more.format(f"{len(sentences) - _MOST_SENTENCES:,}"), style


def remedy_lines(remedies: list[tuple[str, str]]) -> Iterator[Line]:
    for words, command in remedies:
        yield from ((f"{words}:", "yellow"), (f"  {command}", ""))


def _cause(cause: Entry) -> Iterator[Line]:
    outcome, owner = cause.outcome, f", owner {cause.owner}" if cause.owner else ""
    yield f"{cause.label} {outcome.status} ({outcome.kind}{owner})", "bold red"
    yield indent(outcome.message, "  "), ""
    if outcome.jobs:
        yield f"  job {outcome.jobs[-1].id}", "dim"
    yield f"  {cause.consequence()}\n", "yellow"


def _note(entry: Entry, verb: str) -> Iterator[Line]:
    yield f"{entry.label} {verb}", "bold yellow"
    yield indent(entry.outcome.message, "  ") + "\n", ""
