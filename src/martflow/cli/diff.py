"""`martflow diff`."""

from enum import StrEnum
from typing import Annotated

import typer

from martflow.cli.options import Exclude, Json, ProjectDir, Select, Target
from martflow.cli.terminal import FAILED, OK, console, is_private, print_json, print_lines
from martflow.orchestration.credentials import connect
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.project import load_project
from martflow.project.selectors import select_nodes
from martflow.project.settings import project_root
from martflow.review.diff.formats import as_json as diff_json
from martflow.review.diff.formats import as_lines, as_markdown
from martflow.review.diff.marts import Comparer
from martflow.run.signals import Signals


class DiffFormat(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"


def command(
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Pair rows by this, in each mart that has it. Repeatable."),
    ] = None,
    digits: Annotated[
        int | None,
        typer.Option(min=1, max=17, metavar="N", help="Round FLOAT64 values to N significant digits first."),
    ] = None,
    form: Annotated[DiffFormat, typer.Option("--format", help="markdown suits a pull request.")] = DiffFormat.TEXT,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project, signals, output = load_project(project_root(project_dir)), Signals(), console(stderr=as_json)
    settings, name = project.settings, target or project.settings.target
    if not settings.find_target(name).write_to:
        sandboxes = " or ".join(f"--target {each}" for each, its in settings.targets.items() if its.write_to)
        advice = f"Use {sandboxes}." if sandboxes else 'Add a target with write_to = "{user}_{dataset}".'
        raise CannotStartError(f"diff compares a sandbox with production, and the target {name} is none. {advice}")
    selected = select_nodes(project, select or (), exclude or ())
    columns = [column.strip() for each in key or () for column in each.split(",") if column.strip()]
    try:
        with connect(project, name) as warehouse:
            comparer = Comparer(
                project, warehouse, signals.stop, columns, digits, is_private() and form == DiffFormat.TEXT
            )
            diff = signals.run_stoppable(
                lambda: comparer.compare(selected, bool(select), settings.concurrency_of(name))
            )
    except WarehouseError as error:
        raise CannotStartError(f"the tables cannot be read: {error}") from None
    print_lines(output, [(as_markdown(project, diff), "")] if form == DiffFormat.MARKDOWN else as_lines(project, diff))
    if as_json:
        print_json(diff_json(diff))
    return FAILED if any(mart.error for mart in diff.marts.values()) else OK
