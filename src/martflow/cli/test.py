"""`martflow test`."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent
from typing import Annotated

import typer

from martflow.cli.annotations import print_annotations
from martflow.cli.options import Format, Json, ProblemFormat, ProjectDir
from martflow.cli.terminal import FAILED, OK, console, plain, print_json, print_problems
from martflow.problems import Problem, counted
from martflow.project.project import load_project
from martflow.project.settings import project_root
from martflow.review.unit_tests.files import FOLDER
from martflow.review.unit_tests.run import Result, run_unit_tests

_STYLES = {"passed": "green", "failed": "red", "error": "red"}


def command(
    select: Annotated[
        list[str] | None,
        typer.Option("--select", "-s", metavar="SELECTOR", help="Only the tests of these marts. Repeatable."),
    ] = None,
    form: Format = ProblemFormat.TEXT,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    root = project_root(project_dir)
    project, output = load_project(root), console(stderr=as_json)
    results, errors = run_unit_tests(project, select or ())
    for result in results:
        title = f"{project.label(str(result.case.mart.name))}: {result.case.test.name}"
        output.print(plain(f"{result.status:<7}", _STYLES[result.status]) + plain(" ".join(title.split())))
        if result.diff:
            output.print(plain(indent(f"{result.case.locate('expect')}: {result.diff}", " " * 7)))
    if form == ProblemFormat.GITHUB:
        failures = [
            Problem(each.case.locate("expect"), f"{each.case.test.name}: {each.diff}") for each in results if each.diff
        ]
        print_annotations(output, root, [*failures, *errors], ())
    else:
        print_problems(output, errors, ())
    statuses = Counter(result.status for result in results)
    summary = f"{statuses['passed']:,} passed, {statuses['failed']:,} failed, {counted(len(errors), 'error')}."
    nothing = f"No test in {FOLDER}/ is for a selected mart." if select else f"There are no tests in {FOLDER}/."
    output.print(plain(summary if results or errors else nothing, "bold"))
    if as_json:
        parts: dict[str, Sequence[Result | Problem]] = {"tests": results, "errors": errors, "warnings": ()}
        print_json({key: [each.to_json() for each in part] for key, part in parts.items()})
    return FAILED if errors or statuses["failed"] else OK
