"""`martflow import`."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from martflow.cli.options import Json
from martflow.cli.terminal import OK, console, print_json, print_lines
from martflow.importing.project import import_dbt
from martflow.importing.report import REPORT_FILE, Report
from martflow.importing.verdicts import Status
from martflow.problems import CannotStartError, counted, listed
from martflow.project.settings import known_location


class Tool(StrEnum):
    DBT = "dbt"


def command(
    tool: Annotated[Tool, typer.Argument(help="The tool that the project comes from.")],
    manifest: Annotated[Path, typer.Argument(help="The target/manifest.json of `dbt compile`.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the project.")],
    location: Annotated[str, typer.Option(metavar="NAME", help="Where BigQuery keeps the datasets.")] = "US",
    as_json: Json = False,
) -> int:
    try:
        location = known_location(location)
    except ValueError as error:
        raise CannotStartError(f"--location: {error}") from None
    report, files = import_dbt(manifest, out, location)
    lines = [*_lines(report), (f"Wrote {counted(len(files), 'file')}. Next, read {out / REPORT_FILE}, and then:", "")]
    print_lines(console(stderr=as_json), [*lines, (f"  cd {shlex.quote(str(out))}\n  martflow check", "")])
    if as_json:
        print_json(report.to_json() | {"files": files})
    return OK


def _lines(report: Report) -> list[tuple[str, str]]:
    lines = []
    for status, style in ((Status.LEFT, "red"), (Status.REVIEW, "yellow")):
        for note, names in report.with_status(status).items():
            lines += [(f"{status}: {listed(names, most=3)}", style), (f"  {note}", "")]
    lines += ((each, "bold") for each in report.totals())
    if report.frozen:
        frozen = [f"{name} in {counted(files, 'file')}" for name, files in report.frozen.items()]
        lines.append((f"Frozen into the SQL: {listed(frozen, most=3)}.", ""))
    return lines
