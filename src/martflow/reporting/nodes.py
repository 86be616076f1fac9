"""Each node of a run by itself: its line in the log, and its row in the table of all nodes."""

import json
from collections import defaultdict
from datetime import date

from martflow.planning.outcomes import Outcome, describe_jobs
from martflow.planning.plan import dated
from martflow.planning.progress import Snapshot
from martflow.problems import cut, listed, readable
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.reporting.mends import last_of_each
from martflow.run.state import Day, Run

PROGRESS, SUMMARY, NODES = "martflow-progress", "martflow-summary", "martflow-nodes"
_UNEVENTFUL = ["succeeded", "skipped"]
_ORDER = ["failed", "waiting", "running", "blocked", "waived", "cancelled", "to come", *_UNEVENTFUL]
_LONGEST_RESULT = 200
_MOST_BYTES = 4 * 2**20
"""Prefect Cloud takes 5 MiB in a request."""


def _file_of(project: Project, node: str) -> str:
    """A source has none."""
    found = project.marts.get(node) or project.validations.get(node)
    return readable(found.path) if found else ""


def task_message(project: Project, label: str, outcome: Outcome) -> str:
    parents = ", ".join(sorted(map(project.label, project.order.parents.get(outcome.id, ()))))
    facts = {"File": _file_of(project, outcome.id), "Owner": project.owner(outcome.id), "Parents": parents}
    cost = f" {describe_jobs(outcome.jobs, with_ids=True)}." if outcome.jobs else ""
    about = " ".join(f"{name}: {fact}." for name, fact in facts.items() if fact)
    message = outcome.message.removeprefix(f"{outcome.status}: ")
    return f"{label} {outcome.status}: {message}{cost}\n{about}".rstrip()


def node_rows(run: Run, has_ended: bool) -> list[dict[str, str]]:
    """Failures first. The dates on which a node fared alike share a row."""
    project, many = run.project, run.request.has_many_dates
    alike: dict[tuple[str, str, str], set[date]] = defaultdict(set)
    for day in run.days:
        snapshot = day.progress.snapshot()
        busy = {node: ("to come", cause) for node, cause in _behind(day, snapshot).items()}
        busy |= {each.id: ("running", "") for each in snapshot.running}
        busy |= {each.id: ("waiting", each.waiting_for or "") for each in snapshot.waiting}
        for node in day.progress.kinds:
            if outcome := snapshot.outcomes.get(node):
                state, cause = outcome.status.value, _cause(day, outcome)
            else:
                state, cause = ("cancelled", "") if has_ended else busy.get(node, ("to come", ""))
            alike[node, state, "" if many and state in _UNEVENTFUL else cause].add(day.run_date)
    rows = [
        {"Node": project.label(node), "State": state}
        | ({"Dates": date_spans(sorted(days), most=len(days))} if many else {})
        | {"Cause or result": cause, "Owner": project.owner(node) or "", "File": _file_of(project, node)}
        for (node, state, cause), days in sorted(alike.items(), key=lambda each: (_ORDER.index(each[0][1]), each[0]))
    ]
    return rows + _rows_of_past_dates(run)


def _behind(day: Day, snapshot: Snapshot) -> dict[str, str]:
    """For each node below a source that has not come, what it waits for."""
    sources: dict[str, list[str]] = defaultdict(list)
    for source in sorted(each.id for each in snapshot.waiting):
        for node in day.project.order.with_descendants([source]):
            sources[node].append(day.project.label(source))
    return {node: f"waits for {listed(labels)}" for node, labels in sources.items()}


def rows_after_its_death(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    states = {"waiting": "was waiting", "running": "was running", "to come": "not reached"}
    return [row | {"State": states.get(row["State"], row["State"])} for row in rows]


def within_the_limit(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Failures come first, so it is the uneventful rows that give way."""
    size = 0
    for count, row in enumerate(rows):
        size += len(json.dumps(json.dumps(row)))  # The table is sent as text within JSON.
        if size > _MOST_BYTES:
            rest = {"Node": f"{len(rows) - count:,} more rows", "Cause or result": "`martflow history` has every node."}
            return [*rows[:count], dict.fromkeys(rows[0], "") | rest]
    return rows


def _rows_of_past_dates(run: Run) -> list[dict[str, str]]:
    project, alike = run.project, defaultdict[tuple[str, str, str], list[date]](list)
    for day, outcome, _ in last_of_each(list(run.mends)):
        if outcome.kind.is_built or outcome.is_root_cause:
            cause = cut(outcome.message.partition("\n")[0], _LONGEST_RESULT) if outcome.causes else ""
            alike[outcome.id, outcome.status.value, cause].append(day)
    return [
        {
            "Node": f"{project.label(node)}, past dates",
            "State": state,
            "Cause or result": ": ".join(filter(None, [date_spans(sorted(days), most=len(days)), cause])),
            "Owner": project.owner(node) or "",
            "File": _file_of(project, node),
        }
        for (node, state, cause), days in sorted(alike.items(), key=lambda each: (_ORDER.index(each[0][1]), each[0]))
    ]


def _cause(day: Day, outcome: Outcome) -> str:
    if outcome.is_root_cause or not outcome.causes:
        return cut(outcome.message.partition("\n")[0], _LONGEST_RESULT)
    # A cause of another date is named with that date already.
    needs_date = day.project.order.parents if day.run.request.has_many_dates else ()
    return ", ".join(
        day.project.label(dated(each, day.run_date) if each in needs_date else each) for each in outcome.causes
    )
