"""`martflow check`."""

from datetime import UTC, datetime
from typing import Annotated

import typer
from pydantic import ByteSize
from rich.console import Console

from martflow.cli.annotations import print_annotations
from martflow.cli.options import Format, Json, ProblemFormat, ProjectDir, RunDate, Target
from martflow.cli.terminal import FAILED, OK, console, plain, print_json, print_problems
from martflow.orchestration.credentials import connect
from martflow.problems import counted, listed
from martflow.project.project import Project, load_project
from martflow.project.settings import project_root
from martflow.review.check.run import Checked, check_locally, check_on_bigquery

Base = Annotated[
    str | None,
    typer.Option(
        metavar="REF", help="The git ref to compare marts with `used_by` against. By default the main branch."
    ),
]


def command(
    target: Target = None,
    run_date: RunDate = None,
    base: Base = None,
    form: Format = ProblemFormat.TEXT,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    root = project_root(project_dir)
    project, output = load_project(root, keep_trees=True), console(stderr=as_json)
    target = target or project.settings.target
    if project.settings.find_target(target).warehouse == "bigquery":
        with connect(project, target) as warehouse:
            day = run_date or project.settings.run_date(datetime.now(UTC))
            checked = check_on_bigquery(project, warehouse, target, day, base)
    else:
        checked = check_locally(project, target, base)
    _print_scans(output, project, checked)
    _print_tags(output, project, checked)
    _print_by_day(output, project, checked)
    if form == ProblemFormat.GITHUB:
        print_annotations(output, root, checked.errors, checked.warnings)
    else:
        print_problems(output, checked.errors, checked.warnings)
    found = f"{counted(len(checked.errors), 'error')}, {counted(len(checked.warnings), 'warning')}"
    output.print(plain(f"Checked {counted(len(project.marts) - len(project.functions), 'mart')}: {found}.", "bold"))
    if as_json:
        print_json(checked.to_json())
    return FAILED if checked.errors else OK


def _print_tags(output: Console, project: Project, checked: Checked) -> None:
    for node, columns in sorted(checked.policy_tags.items()):
        for column, tag in columns.items():
            verb = "will get" if tag["new"] else "has"
            line = f"{project.label(node)}.{column} {verb} the policy tag {tag['policy_tag']}"
            output.print(plain(line, "" if tag["new"] else "dim"))


def _print_by_day(output: Console, project: Project, checked: Checked) -> None:
    for node, why in sorted(checked.by_day.items(), key=lambda each: (bool(each[1]), each[0])):
        verdict = f"is built whole: {why}" if why else "builds only its changed days on BigQuery"
        output.print(plain(f"{project.label(node)} {verdict}.", "dim"))


def _print_scans(output: Console, project: Project, checked: Checked) -> None:
    def size(number: int) -> str:
        return f"{ByteSize(number).human_readable(separator=' '):>11}"

    for node, scan in sorted(checked.scans.items(), key=lambda each: (-each[1].bytes, each[0])):
        more = f"  and its part of {listed(list(map(project.label, scan.stand_ins)))}" if scan.stand_ins else ""
        output.print(plain(f"{size(scan.bytes)}  {project.label(node)}") + plain(more, "dim"))
    if checked.scans:
        output.print(plain(f"{size(sum(scan.bytes for scan in checked.scans.values()))}  would be scanned in all"))
