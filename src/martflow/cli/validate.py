"""`martflow validate`."""

from typing import Annotated

import typer

from martflow.cli.live import STYLES
from martflow.cli.options import Exclude, Json, ProjectDir, RunDate, Select, Target
from martflow.cli.terminal import FAILED, OK, console, is_private, plain, print_json, print_lines
from martflow.orchestration.credentials import connect
from martflow.project.project import load_project
from martflow.project.settings import project_root
from martflow.reporting.terminal import summary_lines
from martflow.review.validate import validate_tables
from martflow.run.signals import Signals


def command(
    select: Select = None,
    exclude: Exclude = None,
    run_date: RunDate = None,
    target: Target = None,
    published: Annotated[
        bool, typer.Option("--published", help="Check each mart as it stands, even if newer rows were rejected.")
    ] = False,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project, signals, output = load_project(project_root(project_dir)), Signals(), console(stderr=as_json)
    name = target or project.settings.target
    with connect(project, name) as warehouse:
        summary = signals.run_stoppable(
            lambda: validate_tables(
                project, warehouse, select or (), exclude or (), name, run_date, signals.stop, published
            )
        )
    summary = summary.in_full() if is_private() else summary
    for node, outcome in summary.days[0].outcomes.items():
        line = plain(f"{outcome.status:<9} ", STYLES[outcome.status]) + plain(f"{project.label(node)}  ")
        output.print(line + plain(outcome.message.partition("\n")[0], "dim"))
    print_lines(output, summary_lines(summary))
    if as_json:
        print_json(summary.to_json())
    return signals.exit_code if signals.received else OK if summary.result == "succeeded" else FAILED
