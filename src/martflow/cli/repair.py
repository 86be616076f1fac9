"""`martflow repair`."""

from typing import Annotated

import typer

from martflow.cli.options import (
    AllowUncommitted,
    DryRun,
    Exclude,
    Json,
    ProjectDir,
    Reason,
    Select,
    Target,
    Waive,
    WaivedBy,
)
from martflow.cli.running import carry_out
from martflow.cli.status import opened
from martflow.cli.terminal import OK, console, print_json, print_lines, print_warnings
from martflow.planning.request import Request
from martflow.project.calendar import date_spans
from martflow.run.accept import accept_dates


def command(
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    redefined: Annotated[
        bool, typer.Option("--redefined", help="Also the dates that were built with older SQL.")
    ] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Build nothing, and take the listed dates of incremental marts as current.")
    ] = False,
    waive: Waive = None,
    reason: Reason = None,
    waived_by: WaivedBy = None,
    dry_run: DryRun = False,
    allow_uncommitted: AllowUncommitted = False,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    request = Request.of(locals() | {"repair": True})
    return _accept(request, dry_run, as_json) if accept else carry_out(request, dry_run, as_json)


def _accept(request: Request, dry_run: bool, as_json: bool) -> int:
    with opened(request.root, request.target, request.select, request.exclude) as (stored, selected):
        accepted = accept_dates(stored, selected, dry_run)
        print_warnings(console(stderr=as_json), stored.warnings())
    verb = "would be" if dry_run else "is now"
    lines = [
        f"{stored.project.label(node)} {verb} taken as right for {date_spans(days)}." for node, days in accepted.items()
    ]
    print_lines(console(stderr=as_json), ((line, "") for line in lines or ["No date is listed."]))
    if as_json:
        print_json({"accepted": accepted})
    return OK
