"""Finds, before a run, the tables whose reading would go wrong in silence."""

from collections.abc import Callable, Collection
from datetime import date

from martflow.planning.outcomes import Status
from martflow.planning.previous_runs import PreviousRuns
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.sql.names import TableName


def unusable_parents(
    project: Project,
    parents: Collection[str],
    run_date: date,
    previous: PreviousRuns,
    exists: Callable[[TableName], bool],
) -> dict[str, str]:
    """Why each of these unselected marts cannot be read as it stands, if it cannot."""
    reasons = {}
    for node in parents:
        fix = f"Build it first, with --select +{project.label(node)}."
        # A plain table that has been published since is read as it stands.
        attempt, publish = previous.last_attempt(node), previous.publishes.get(node)
        is_mended = attempt and publish and publish.ended_at > attempt.ended_at and not project.keeps_history(node)
        if (status := previous.last_status(node)) in (Status.FAILED, Status.BLOCKED) and not is_mended:
            reasons[node] = f"it is not selected, and its last build for {run_date} ended {status}. {fix}"
        elif node in project.marts and not exists(project.marts[node].name):
            reasons[node] = f"it is not selected, and has no table yet. {fix}"
    return reasons


def former_marts(project: Project, previous: PreviousRuns) -> list[TableName]:
    gone = (node for node, each in previous.publishes.items() if each.kind == Kind.MART and node not in project.marts)
    names = (TableName.parse(node, project.settings.project) for node in gone)
    return [name for name in names if not project.source_rules.names_exactly(name)]


def readers_of_former_marts(
    project: Project, selected: Collection[str], previous: PreviousRuns, exists: Callable[[TableName], bool]
) -> dict[str, str]:
    """A table whose mart is gone would pass for a source that is always ready, and never be built again."""
    former = former_marts(project, previous)
    failures = {}
    for node in selected if former else ():
        source, mart = project.sources.get(node), project.marts.get(node)
        reads = {source.name: source.first_read_at} if source else {}
        if mart:
            reads = {
                name: at for name, at in mart.reads.items() if name.is_wildcard and str(name) not in project.sources
            }
        for name, place in reads.items():
            if table := next((each for each in former if name.matches(each) and (name == each or exists(each))), None):
                label = project.label(str(table))
                failures[node] = (
                    f"{place}: {label} was a mart, but its file is gone, so its table is no longer built. "
                    f"Restore the file or change the query. "
                    f"If something else fills it now, add `{label}:` to sql/_sources.yml."
                )
    return failures
