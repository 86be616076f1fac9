"""`martflow docs`."""

from pathlib import Path
from typing import Annotated

import typer

from martflow.catalogue.facts import gather
from martflow.catalogue.folder import write_site
from martflow.catalogue.site import site_files
from martflow.cli.options import Json, ProjectDir, Target
from martflow.cli.terminal import FAILED, OK, console, print_json, print_lines, print_problems, print_warnings
from martflow.orchestration.credentials import connect
from martflow.problems import CannotStartError, WarehouseError, counted
from martflow.project.files import state_folder
from martflow.project.project import load_project
from martflow.project.settings import project_root
from martflow.run import stored


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default .martflow/docs. Your own files there are left alone.")
    ] = None,
    target: Target = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project, output = load_project(project_root(project_dir), keep_trees=True), console(stderr=as_json)
    name = target or project.settings.target
    try:
        with connect(project, name) as warehouse:
            facts = gather(project, name, warehouse, stored.now())
    except WarehouseError as error:
        raise CannotStartError(f"the warehouse or its record cannot be used: {error}") from None
    folder, files = (out or state_folder(project.root) / "docs").absolute(), site_files(facts)
    write_site(folder, files)

    print_problems(output, project.problems)
    print_warnings(output, facts.warnings)
    marts = counted(len(project.marts) - len(project.functions), "mart")
    record = f"its record through {facts.latest}" if facts.latest else "no record yet"
    print_lines(
        output,
        [
            (f"Wrote the catalogue of {marts} on the target {name}, with {record}.", "bold"),
            (f"Open {(folder / 'index.html').as_uri()}", ""),
        ],
    )
    if as_json:
        errors = [each.to_json() for each in project.problems]
        print_json({"folder": str(folder), "files": sorted(files), "errors": errors})
    return FAILED if project.problems else OK
