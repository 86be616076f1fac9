"""`martflow pull`."""

from contextlib import closing
from typing import Annotated

import typer

from martflow.cli.options import Exclude, Json, ProjectDir, Select, Target
from martflow.cli.terminal import FAILED, OK, console, plain, print_json, print_lines, print_problems
from martflow.orchestration.credentials import credentials_of
from martflow.problems import CannotStartError, Location, Problem, counted, listed
from martflow.project.placement import Placement
from martflow.project.project import load_project
from martflow.project.sandbox import sandbox_of
from martflow.project.selectors import select_nodes
from martflow.project.settings import project_root
from martflow.review.pull import Pull
from martflow.run.signals import Signals
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.duckdb.data_folder import DATA_FOLDER


def command(
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    rows: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Also the first N rows of each, which is free. They may be personal."),
    ] = 0,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project, signals, output = load_project(project_root(project_dir)), Signals(), console(stderr=as_json)
    settings, name = project.settings, target or project.settings.target
    if settings.find_target(name).warehouse != "bigquery":
        advice = f"Use --target {settings.production_target}." if settings.production_target else "Add one that is."
        raise CannotStartError(f"pull reads from BigQuery, and the target {name} is not there. {advice}")
    sources = project.sources.keys() & select_nodes(project, select or (), exclude or ())
    if select and not sources:
        raise CannotStartError(
            f"no source is selected. Add a + for what is above it: --select +{select[0].lstrip('+')}."
        )
    placement = Placement(settings, sandbox_of(project, name))
    opened = BigQueryWarehouse.open(project, name, credentials_of(project, name), placement, only_reads=True)
    with closing(opened) as warehouse:
        pulled = signals.run_stoppable(lambda: Pull(project, warehouse, rows, signals.stop).run(sources))
    if pulled.row_files:
        caution = "these are production's rows, and may be personal. Git ignores them. Look before you share them."
        pulled.warnings.append(Problem(Location(DATA_FOLDER), f"{listed(pulled.row_files)}: {caution}"))
    print_lines(output, ((path, "") for path in pulled.files))
    print_problems(output, pulled.errors, pulled.warnings)
    output.print(plain(f"Wrote {counted(len(pulled.files), 'file')} for {counted(len(sources), 'source')}.", "bold"))
    if as_json:
        problems = {"warnings": pulled.warnings, "errors": pulled.errors}
        print_json({"files": pulled.files, **{key: [*map(Problem.to_json, each)] for key, each in problems.items()}})
    return FAILED if pulled.errors else OK
