"""Options that several commands share."""

import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


def parse_date(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date. Write it as 2025-01-31.") from None


def date_option(flag: str, meaning: str) -> Any:
    return typer.Option(flag, parser=parse_date, metavar="YYYY-MM-DD", help=meaning)


def _remember_project_dir(context: typer.Context, folder: Path | None) -> Path | None:
    """The option is accepted before the command as well as after it."""
    if folder:
        context.meta["project_dir"] = folder
    return context.meta.get("project_dir")


ProjectDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The project. By default it is found from the working folder upwards.",
        callback=_remember_project_dir,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document; all else goes to standard error.")]
Target = Annotated[str | None, typer.Option("--target", "-t", metavar="NAME", help="A target of pyproject.toml.")]
RunDate = Annotated[datetime.date | None, date_option("--date", "@run_date. By default today plus run_date_offset.")]
Select = Annotated[
    list[str] | None,
    typer.Option(
        "--select",
        "-s",
        metavar="SELECTOR",
        help="A table, dataset.table, a glob, tag:x or changed:GIT_REF; +x adds ancestors, x+ descendants. Repeatable.",
    ),
]
Exclude = Annotated[list[str] | None, typer.Option(metavar="SELECTOR", help="Leave these out. Repeatable.")]


Resume = Annotated[bool, typer.Option("--resume", help="Leave alone what has already succeeded and is still current.")]
FullRefresh = Annotated[
    bool, typer.Option("--full-refresh", help="Drop all rows of the selected marts, history included, and start anew.")
]
Waive = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Let a validation or a late source pass this time. Repeatable.")
]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is recorded with the waiver.")]
WaivedBy = Annotated[str | None, typer.Option(metavar="NAME", help="Who gives the waiver. By default, your user name.")]
AllowUncommitted = Annotated[
    bool, typer.Option("--allow-uncommitted", help="Build a protected target from uncommitted files. It is recorded.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and do nothing.")]


class ProblemFormat(StrEnum):
    TEXT = "text"
    GITHUB = "github"


Format = Annotated[ProblemFormat, typer.Option("--format", help="github annotates the lines of a pull request.")]
