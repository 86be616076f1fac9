"""`martflow backfill`."""

from datetime import date
from typing import Annotated

from martflow.cli.options import (
    AllowUncommitted,
    DryRun,
    Exclude,
    FullRefresh,
    Json,
    ProjectDir,
    Reason,
    Resume,
    Select,
    Target,
    Waive,
    WaivedBy,
    date_option,
)
from martflow.cli.running import carry_out
from martflow.planning.request import Request


def command(
    first_date: Annotated[date, date_option("--from", "The first date.")],
    last_date: Annotated[date, date_option("--to", "The last date.")],
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    resume: Resume = False,
    full_refresh: FullRefresh = False,
    waive: Waive = None,
    reason: Reason = None,
    waived_by: WaivedBy = None,
    dry_run: DryRun = False,
    allow_uncommitted: AllowUncommitted = False,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    return carry_out(Request.of(locals()), dry_run, as_json)
