"""`martflow run`."""

from typing import Annotated

import typer

from martflow.cli.options import (
    AllowUncommitted,
    Exclude,
    FullRefresh,
    Json,
    ProjectDir,
    Reason,
    Resume,
    RunDate,
    Select,
    Target,
    Waive,
    WaivedBy,
)
from martflow.cli.running import carry_out
from martflow.planning.request import Request


def command(
    date: RunDate = None,
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    resume: Resume = False,
    rebuild_reloaded: Annotated[
        bool, typer.Option("--rebuild-reloaded", help="With --resume, also build marts whose sources have changed.")
    ] = False,
    waive: Waive = None,
    reason: Reason = None,
    waived_by: WaivedBy = None,
    allow_rollback: Annotated[
        bool, typer.Option("--allow-rollback", help="Build a mart for an earlier date than the one it holds.")
    ] = False,
    reapply: Annotated[
        bool, typer.Option("--reapply", help="Let a mart that reads itself take in a date again.")
    ] = False,
    full_refresh: FullRefresh = False,
    allow_uncommitted: AllowUncommitted = False,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    return carry_out(Request.of(locals()), dry_run=False, as_json=as_json)
