"""`martflow status`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from martflow.cli.options import Exclude, Json, ProjectDir, Select, Target
from martflow.cli.terminal import FAILED, OK, console, print_json, print_lines, print_problems, print_warnings
from martflow.orchestration.credentials import connect
from martflow.planning.request import Request
from martflow.problems import CannotStartError, WarehouseError, counted
from martflow.project.project import load_project
from martflow.project.selectors import select_nodes
from martflow.project.settings import project_root
from martflow.reporting.advice import advice
from martflow.reporting.status import statuses, worth_counting
from martflow.reporting.terminal import remedy_lines
from martflow.run.stored import Stored
from martflow.state.survey import Survey
from martflow.warehouse.stop import Stop


def command(
    select: Select = None,
    exclude: Exclude = None,
    target: Target = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    with opened(project_dir, target, select or (), exclude or ()) as (stored, selected):
        project = stored.project
        # A mart can be mended only after its parents.
        with_parents = statuses(
            project, Survey(stored).states(project.graph.with_ancestors(project.marts.keys() & selected))
        )
        marts = {node: each for node, each in with_parents.items() if node in selected}
        through = max(filter(None, map(stored.through, marts)), default=None)
        warnings = stored.warnings()
    output, errors = console(stderr=as_json), project.problems_of(project.marts.keys() & selected)
    print_problems(output, errors)
    print_warnings(output, warnings)
    for each in marts.values():
        print_lines(output, ((sentence, "yellow") for sentence in each.faults))
        print_lines(output, ((note, "dim") for note in each.notes))
    states = Counter(each.state for each in worth_counting(project, marts).values())
    name = target or project.settings.target
    counts = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items())) or "none selected"
    due = f", through {through}" if through else ""
    print_lines(output, [(f"{counted(states.total(), 'mart')} on the target {name}{due}: {counts}.", "bold")])
    above = [f"+{each.removeprefix('+')}" for each in select or ()]
    request = Request(root=project.root, target=name, select=above, exclude=exclude or ())
    is_listed = any(each.faults or each.notes for each in marts.values())
    print_lines(output, remedy_lines(advice(with_parents if is_listed else {}, request, project)))
    if as_json:
        print_json(
            {
                "marts": {node: each.to_json() for node, each in sorted(marts.items())},
                "warnings": warnings,
                "errors": [each.to_json() for each in errors],
            }
        )
    return FAILED if errors or any(each.missing or each.stale for each in marts.values()) else OK


@contextmanager
def opened(
    project_dir: Path | None, target: str | None, select: Sequence[str], exclude: Sequence[str]
) -> Iterator[tuple[Stored, set[str]]]:
    project = load_project(project_root(project_dir), keep_trees=True)
    selected = select_nodes(project, select, exclude)
    try:
        with connect(project, target) as warehouse:
            yield Stored(project, warehouse, target, Stop()), selected
    except WarehouseError as error:
        raise CannotStartError(f"the warehouse or its record cannot be used: {error}") from None
