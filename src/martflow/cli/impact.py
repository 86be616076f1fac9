"""`martflow impact`."""

from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size
from rich.console import Console

from martflow.cli.options import Json, ProjectDir, Target
from martflow.cli.terminal import OK, console, plain, print_json
from martflow.orchestration.credentials import connect
from martflow.problems import CannotStartError, WarehouseError, counted, listed
from martflow.project.project import Project, load_project
from martflow.project.settings import project_root
from martflow.review.impact import Affected, find_origin, impact, readers_reached, validations_reached
from martflow.review.sources import LiveSources, LocalSources


def command(
    name: Annotated[str, typer.Argument(metavar="TABLE[.COLUMN]", help="Such as raw.orders or raw.orders.status.")],
    target: Target = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project = load_project(project_root(project_dir), keep_trees=True)
    table, column = find_origin(project, name)
    if project.settings.find_target(target or project.settings.target).warehouse == "bigquery" and column:
        with connect(project, target) as warehouse:
            try:
                affected = impact(project, table, column, LiveSources(warehouse).shape_of)
            except WarehouseError as error:
                raise CannotStartError(str(error)) from None
    else:
        with LocalSources(project) as sources:
            affected = impact(project, table, column, sources.shape_of)
    output, origin = console(stderr=as_json), ".".join([project.label(str(table)), *column])
    output.print(
        plain(f"A change to {origin} can change {counted(len(affected), 'mart')}{':' if affected else '.'}", "bold")
    )
    rows = [_cells(project, each, bool(column)) for each in affected]
    _print_table(output, ["mart", "owner", "deadline", "what" if any(row[3] for row in rows) else ""], rows)
    if readers := readers_reached(project, table, affected):
        output.print(plain(f"It can change what is seen by {counted(len(readers), 'outside reader')}:", "bold"))
    rows = [[each.name, each.owner or "-", mart.label, each.url or "-"] for mart, each in readers]
    _print_table(output, ["used by", "owner", "reads", "url"], rows)
    validations = validations_reached(project, table, affected)
    if validations:
        output.print(plain(f"It can change the verdict of {counted(len(validations), 'validation')}:", "bold"))
    for validation in validations:
        owner = project.owner(validation.id)
        output.print(plain(f"  {project.label(validation.id)}{f' (owner {owner})' if owner else ''}"))
    if as_json:
        details = {str(each.mart.name): each.to_json() for each in affected}
        used_by = [each.model_dump() | {"mart": str(mart.name)} for mart, each in readers]
        ids = [each.id for each in validations]
        print_json({"marts": list(details), "details": details, "validations": ids, "used_by": used_by})
    return OK


def _print_table(output: Console, headings: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(cell_len, cells)) for cells in zip(headings, *rows, strict=True)]
    for row in [headings, *rows] if rows else ():
        line = "  ".join(set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True))
        output.print(plain(f"  {line.rstrip()}", "dim" if row is headings else ""))


def _cells(project: Project, affected: Affected, by_column: bool) -> list[str]:
    settings = affected.mart.settings
    what = listed(affected.columns) if affected.columns else "its rows" if by_column else ""
    what = f"cannot tell: {affected.doubt}" if affected.doubt else what
    return [project.label(str(affected.mart.name)), settings.owner or "-", settings.deadline or "-", what]
