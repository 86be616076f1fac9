"""`martflow history`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from martflow.cli.options import Json, ProjectDir, Target
from martflow.cli.query import print_table
from martflow.cli.terminal import OK, console, print_json, print_warnings
from martflow.orchestration.credentials import connect
from martflow.problems import CannotStartError, WarehouseError, cut, did_you_mean
from martflow.project.nodes import suite_id, table_named
from martflow.project.project import Project, load_project
from martflow.project.selectors import find_table
from martflow.project.settings import project_root
from martflow.record.reader import RecordReader
from martflow.warehouse.stop import Stop

_COLUMNS = {
    "runs": ("run_date", "status", "started_at", "run_id", "message"),
    "nodes": ("run_date", "node_id", "status", "ended_at", "seconds", "row_count", "bytes_billed", "message"),
    "expectations": ("run_date", "result", "expected", "observed"),
}


def command(
    table: Annotated[str | None, typer.Argument(metavar="[TABLE]", help="A mart, a source or check:NAME.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest to show.")] = 20,
    target: Target = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project = load_project(project_root(project_dir))
    nodes = _nodes(project, table) if table else []
    try:
        with connect(project, target) as warehouse:
            record = RecordReader(warehouse, Stop())
            found = (
                {"nodes": record.outcomes(nodes, limit), "expectations": record.expectations(nodes, limit)}
                if table
                else {"runs": record.runs(limit)}
            )
            print_warnings(console(stderr=True), record.damaged())
    except WarehouseError as error:
        raise CannotStartError(f"the run record cannot be read: {error}") from None
    if table and not any(found.values()) and nodes[0] not in project.order.parents:
        hint = did_you_mean(table, map(project.label, project.order.parents))
        raise CannotStartError(f"neither the project nor the record has {table}.{hint}")
    if as_json:
        print_json(found)
    elif not any(found.values()):
        lacking = "for that table" if table else "yet"
        print(f"The record of the target {target or project.settings.target} has nothing {lacking}.")
    for name, rows in found.items():
        if rows and not as_json:
            print_table(_COLUMNS[name], [_cells(project, row, _COLUMNS[name]) for row in rows])
            print()
    return OK


def _nodes(project: Project, text: str) -> list[str]:
    if (name := table_named(text)) is None:
        return [text]
    table = find_table(project, name)
    return [str(table), suite_id(table)]


def _cells(project: Project, row: dict[str, Any], columns: Sequence[str]) -> list[object]:
    def cell(column: str, value: object) -> object:
        if isinstance(value, datetime):
            return f"{value.astimezone(project.settings.zone):%Y-%m-%d %H:%M:%S}"
        if isinstance(value, str):
            return project.label(value) if column == "node_id" else cut(value.partition("\n")[0], 110)
        return round(value, 2) if isinstance(value, float) else "" if value is None else value

    return [cell(column, row[column]) for column in columns]
