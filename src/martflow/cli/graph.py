"""`martflow graph`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from martflow.cli.options import Exclude, Json, ProjectDir, Select
from martflow.cli.terminal import FAILED, OK, console, plain, print_json, print_problems
from martflow.planning.plan import Adjustments, make_plan
from martflow.problems import listed
from martflow.project.nodes import Kind
from martflow.project.project import load_project
from martflow.project.selectors import select_nodes
from martflow.project.settings import project_root
from martflow.reporting import diagrams

_DRAWINGS = {"tree": diagrams.tree, "mermaid": diagrams.mermaid, "dot": diagrams.dot}


class GraphFormat(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"


def command(
    select: Select = None,
    exclude: Exclude = None,
    form: Annotated[GraphFormat, typer.Option("--format", help="How to draw it.")] = GraphFormat.TREE,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    project = load_project(project_root(project_dir))
    selected = select_nodes(project, select or (), exclude or ())
    plan = make_plan(project, selected, Adjustments())
    validations: dict[str, dict[str, Any]] = {
        node: {"path": each.path, "reads": sorted(map(str, each.reads)), "guards": each.guards}
        for node, each in project.validations.items()
        if node in selected
    }
    if as_json:
        files: dict[Kind, dict[str, object]] = {Kind.MART: {}, Kind.FUNCTION: {}}
        for node, mart in project.marts.items():
            if node in selected:
                about = {
                    "path": mart.path,
                    "reads": sorted(map(str, mart.reads)),
                    "calls": sorted(map(str, mart.calls)),
                    "owner": mart.settings.owner,
                    "description": mart.settings.description,
                    "tags": mart.settings.tags,
                }
                files[project.kind(node)][node] = about
        errors, warnings = ([problem.to_json() for problem in each] for each in (plan.errors, plan.warnings))
        print_json(
            {
                "marts": files[Kind.MART],
                "functions": files[Kind.FUNCTION],
                "sources": {
                    node: {"owner": source.rule.owner, "description": source.rule.description}
                    for node, source in project.sources.items()
                    if node in selected
                },
                "validations": validations,
                "errors": errors,
                "warnings": warnings,
            }
        )
    else:
        tables = selected - project.validations.keys()
        labels = {node: project.label(node) for node in tables}
        styles = {node: "failed" if step.failure else step.kind.value for node, step in plan.steps.items()}
        print(plain(_DRAWINGS[form](project.graph.restricted_to(tables), labels, styles)).plain, flush=True)
        for node, validation in validations.items() if form == "tree" else ():
            guards = listed([project.label(mart) for mart in validation["guards"]]) or "nothing"
            print(plain(f"{project.label(node)} guards {guards}").plain)
    print_problems(console(stderr=True), plan.errors, plan.warnings)
    return FAILED if plan.errors else OK
