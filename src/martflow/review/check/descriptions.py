"""Finds descriptions and policy tags of columns that do not exist."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from martflow.problems import InvalidFileError, Location, Problem, suggestion
from martflow.project.column_settings import path_of
from martflow.project.project import Project
from martflow.project.yaml_file import read_yaml
from martflow.review.flow import Flow
from martflow.sql.types import Type


def problems(project: Project, flow: Flow) -> Iterator[Problem]:
    """A default or a glob covers many tables, and a column of any one of them will do."""
    faults: dict[tuple[str, tuple[str, ...]], list[str | None]] = defaultdict(list)
    for node, table in project.tables.items():
        function = node in project.marts and project.marts[node].function
        for name, column in project.settings_of(node).columns.items():
            if column.description and function and not function.gives_table:
                faults[_place(project, node, name)].append(f"{project.label(node)} is a function, with no columns.")
            elif column.description or column.policy_tag:
                faults[_place(project, node, name)].append(
                    missing_part(flow.shape_of(table), name, project.label(node))
                )
    for (path, keys), found in faults.items():
        if all(found):
            location = Location(path)
            with suppress(InvalidFileError):
                location = read_yaml(project.root, path).locate(keys)
            yield Problem(location, f"columns: {found[0]}")


def _place(project: Project, node: str, name: str) -> tuple[str, tuple[str, ...]]:
    """The file that describes it, and the keys there."""
    if node in project.marts:
        return project.marts[node].places[f"columns.{name}"].path, ("columns", name)
    columns = project.sources[node].rule.columns
    entry = next(each for each in project.source_rules.entries if each.values.get("columns") is columns)
    return entry.location.path, (entry.key, "columns", name)


def missing_part(shape: Type, name: str, label: str) -> str | None:
    for depth, part in enumerate(path_of(name)):
        owner = shape.element if shape.name == "ARRAY" else shape
        if (member := owner.member(part)) is None or owner.name == "JSON":
            return f"no {'field' if depth else 'column'} {part} in {label}.{suggestion(part, owner.names)}"
        shape, label = member, f"{label}.{part}"
    return None
