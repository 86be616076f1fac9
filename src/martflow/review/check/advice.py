"""Warnings: what will run, but probably not as its author believes."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from martflow.modes.registry import stamps_history
from martflow.problems import Location, Problem
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.project.settings_files import SQL_FOLDER
from martflow.review.flow import Flow
from martflow.run.renames import is_alike, looks_renamed
from martflow.sql.names import TableName
from martflow.warehouse.protocol import TableInfo


def warnings(project: Project) -> Iterator[Problem]:
    yield from _idle_checks(project)
    yield from _unguarded_views(project)
    yield from _expired_snoozes(project)


def _idle_checks(project: Project) -> Iterator[Problem]:
    for check in project.validations.values():
        if check.is_check and not check.guards and not check.problems:
            yield Problem(
                check.locate("guards"),
                f"{check.id} guards nothing, so every mart is published even if it fails. "
                "List the marts that it should hold back under `guards`.",
            )


def _expired_snoozes(project: Project) -> Iterator[Problem]:
    today = project.settings.run_date(datetime.now(UTC))
    for entry in {entry for each in project.validations.values() for entry in each.entries}:
        if (snooze := entry.expectation.snooze) and snooze.until < today:
            message = f"this snooze ended on {snooze.until} ({snooze.reason}). Remove it, or give it a later date."
            yield Problem(entry.locate("snooze"), message)


def _unguarded_views(project: Project) -> Iterator[Problem]:
    views = {node for node, mart in project.marts.items() if not mart.mode.stores_rows}
    checked = {
        str(name) for each in project.validations.values() if each.is_check and each.guards for name in each.reads
    }
    for node in project.sources:
        has_suite = suite_id(node) in project.validations
        if not has_suite and node not in checked:
            continue
        # A view on such a view shows the rows too.
        for view in sorted(project.graph.restricted_to(views | {node}).with_descendants([node]) - {node}):
            mart = project.marts[view]
            guarded_by_check = any(each.is_check and view in each.guards for each in project.validations.values())
            if has_suite or guarded_by_check:
                yield Problem(
                    mart.reads.get(project.sources[node].name, Location(mart.path)),
                    f"this view shows the rows of {project.label(node)} as they arrive, even those that fail its "
                    "validation. Use `mode: table` to keep them out.",
                )


def marts_gone(project: Project, built: Mapping[TableName, TableInfo], flow: Flow) -> Iterator[Problem]:
    """`built` are the tables that bear a mart's stamp."""
    renamed = {mart.former_name for mart in project.marts.values()}
    unbuilt = [mart for mart in project.marts.values() if mart.name not in built and not mart.former_name]
    for name, info in built.items():
        node, label = str(name), project.label(str(name))
        if node in project.marts or project.source_rules.names_exactly(name):
            continue
        has_history = bool(info.stamp and stamps_history(info.stamp.mode))
        heirs = [each for each in unbuilt if has_history and is_alike(each, flow.shape_of(each.name).names, info)]
        if source := project.sources.get(node):
            advice = f"Restore its file, or name it in {SQL_FOLDER}/_sources.yml if something else fills it now."
            yield Problem(source.first_read_at, f"the mart of {label} is gone, so this reads stale rows. {advice}")
        elif heirs and name not in renamed:
            yield from (looks_renamed(each, label) for each in heirs)
        elif name not in renamed:
            keep = "It is the only copy of its history: restore the file, or give its successor `renamed_from`."
            advice = keep if has_history else "Drop the table, or restore the file."
            yield Problem(Location(SQL_FOLDER), f"the mart of {label} is gone, and its table is going stale. {advice}")
