"""`martflow iam`."""

from typing import Annotated

import typer

from martflow.cli.options import Json, ProjectDir, Target
from martflow.cli.terminal import FAILED, OK, console, plain, print_json, print_problems, print_warnings
from martflow.problems import CannotStartError
from martflow.project.project import load_project
from martflow.project.settings import project_root
from martflow.review.iam.commands import prepare


def command(
    target: Target = None,
    account: Annotated[
        str | None,
        typer.Option(metavar="EMAIL", help="Who gets the roles, or group:EMAIL. By default a new service account."),
    ] = None,
    subscription: Annotated[str | None, typer.Option(metavar="NAME", help="The one that `listen` reads.")] = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project = load_project(project_root(project_dir))
    settings = project.settings
    name = target or settings.production_target or settings.target
    if settings.find_target(name).warehouse != "bigquery":
        raise CannotStartError(f"the target {name} is DuckDB, which has no roles. Name another with --target.")
    made, errors = prepare(project, name, account, subscription), project.problems
    # Only commands go to standard output, so that it can be pasted or piped to a shell.
    if as_json:
        print_json({"account": made.member, "commands": made.commands, "warnings": made.warnings})
    else:
        console().print(plain("\n".join(made.commands)))
    notes = console(stderr=True)
    notes.print(plain(f"Have an owner run these. They prepare the target {name} for {made.member}.", "bold"))
    print_problems(notes, errors)
    print_warnings(notes, made.warnings + (["the roles that those files need may be missing."] if errors else []))
    return FAILED if errors else OK
