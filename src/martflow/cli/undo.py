"""`martflow undo`."""

import uuid
from typing import Annotated

import typer

from martflow.cli.options import AllowUncommitted, Exclude, Json, ProjectDir, Select, Target
from martflow.cli.terminal import FAILED, OK, console, print_json, print_lines
from martflow.orchestration.undoing import carry_out_undo
from martflow.planning.request import Request
from martflow.run.recording import user_name


def command(
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    undo_run: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Undo this run's write, in place of the last.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is recorded.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be put back, and change nothing.")] = False,
    allow_uncommitted: AllowUncommitted = False,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    report = carry_out_undo(Request.of(locals()), str(uuid.uuid4()), user_name())
    print_lines(console(stderr=as_json), ((line, "") for line in report.lines))
    if as_json:
        print_json(report.json)
    return OK if report.has_succeeded else FAILED
