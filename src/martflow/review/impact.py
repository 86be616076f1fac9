"""Which marts and validations a change to a table, or to one of its columns, can change."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from martflow.problems import CannotStartError, did_you_mean, suggestion
from martflow.project.graph import Graph
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.project.selectors import find_table, validations_reading
from martflow.project.validations import Validation
from martflow.review.flow import Flow, parsed
from martflow.sql.lineage import ShapeOf
from martflow.sql.names import TableName, split_name
from martflow.sql.types import Reach, Type


@dataclass(frozen=True)
class Affected:
    mart: Mart
    columns: tuple[str, ...] | None = None
    """The only columns that can change. None if its rows can, or it is not known which."""
    doubt: str | None = None
    """Why it is listed although the change could not be followed into it."""

    def to_json(self) -> dict[str, object]:
        settings = self.mart.settings
        about = {"path": self.mart.path, "owner": settings.owner, "deadline": settings.deadline}
        return about | {"columns": self.columns, "doubt": self.doubt}


def find_origin(project: Project, text: str) -> tuple[TableName, tuple[str, ...]]:
    """The table at the start of `text`, and the path of a column in it. The longest table name wins."""
    # As a column, `*` would be one that nothing reads.
    parts, tables = split_name(re.sub(r"(\..+)\.\*?$", r"\1", text.strip())), project.tables.values()
    for size in (3, 2):
        if len(parts) >= size:
            name = TableName(*[project.settings.project, *parts[:size]][-3:])
            if any(_overlap(name, table) for table in tables):
                return name, tuple(parts[size:])
    if any(table.table == parts[0] for table in tables):
        return find_table(project, parts[0]), tuple(parts[1:])
    labels = [project.label(node) for node in project.tables]
    hints = (did_you_mean(".".join(parts[:size]), labels, cutoff=0.8) for size in (3, 2))
    hint = next(filter(None, hints), "") or did_you_mean(parts[0], (table.table for table in tables))
    raise CannotStartError(f"no mart builds or reads {text!r}.{hint or ' `martflow graph` lists the tables.'}")


def impact(project: Project, table: TableName, column: tuple[str, ...], source_shape: ShapeOf) -> list[Affected]:
    """Sorted by name. With no column, everything downstream."""
    origins = {node for node, name in project.tables.items() if _overlap(table, name)}
    downstream = project.graph.with_descendants(origins)
    if column:
        affected = _through_columns(project, table, column, source_shape, downstream)
    else:
        affected = {node: Affected(project.marts[node]) for node in downstream & project.marts.keys()}
    cycles = project.graph.cycles().keys() & downstream if column else set()
    for doubtful, reason in (
        (cycles, "is on a cycle"),
        (_unparsed_readers(project, {*origins, *affected}), "has errors"),
    ):
        for start in sorted(doubtful):
            for node in project.graph.with_descendants([start]):
                subject = "it" if node == start else f"{project.label(start)}, above it,"
                affected.setdefault(node, Affected(project.marts[node], doubt=f"{subject} {reason}"))
    return [each for node, each in sorted(affected.items()) if node != str(table)]


def validations_reached(project: Project, table: TableName, affected: Iterable[Affected]) -> list[Validation]:
    """Those that check or read the table, or a mart that it can change."""
    origins = {node for node, name in project.tables.items() if _overlap(table, name)}
    nodes = validations_reading(project, origins | {str(each.mart.name) for each in affected})
    return [project.validations[node] for node in sorted(nodes)]


def _overlap(one: TableName, other: TableName) -> bool:
    return one.matches(other) or other.matches(one)


def _through_columns(
    project: Project, table: TableName, column: tuple[str, ...], source_shape: ShapeOf, downstream: set[str]
) -> dict[str, Affected]:
    flow = Flow(
        project, lambda name: source_shape(name).changed_at(column) if _overlap(table, name) else source_shape(name)
    )
    own = source_shape(table) if str(table) not in project.marts else None
    affected = {}
    for mart in flow.parents_first(project.graph.with_ancestors(downstream)):
        if mart.name == table:
            own = flow.add(mart).shape
        traced = flow.add(mart, column if table.matches(mart.name) else None)
        shape, node = traced.shape, str(mart.name)
        if traced.problems and any(flow.shape_of(name).total for name in mart.reads):
            shape = flow.shapes[node] = shape.reached(Reach.PERHAPS)
        if shape.total == Reach.YES:
            names = tuple(name for name, member in shape.members if member.total)
            affected[node] = Affected(mart, None if shape.reach or shape.rest else names)
        elif shape.total:
            affected[node] = Affected(mart, doubt=_doubt(project, mart, flow, bool(traced.problems)))
    _require_column(own, column, project.label(str(table)))
    return affected


def _require_column(shape: Type | None, column: tuple[str, ...], label: str) -> None:
    for name in column:
        if shape and not shape.member(name):
            raise CannotStartError(f"no column {name} in {label}.{suggestion(name, shape.names)}")
        shape, label = shape and shape.member(name), f"{label}.{name}"


def _doubt(project: Project, mart: Mart, flow: Flow, has_mistakes: bool) -> str:
    if not mart.settings.parse:
        return "its SQL is not parsed"
    if mart.problems or has_mistakes:
        return "it has errors"
    reaches = {name: flow.shape_of(name).total for name in mart.reads if name != mart.name}
    analysed = parsed(mart)
    if hidden := [name for name in reaches if reaches[name] and analysed and name not in analysed.reads]:
        return f"depends_on does not say which columns of {project.label(str(hidden[0]))} it uses"
    if Reach.YES not in reaches.values():
        return f"it reads {project.label(str(max(reaches, key=reaches.__getitem__)))}, which is in doubt"
    return "the column cannot be followed through its SQL"


def _unparsed_readers(project: Project, changing: set[str]) -> set[str]:
    """A file that does not parse has no place in the graph, so its text has to tell."""
    broken = {node: mart for node, mart in project.marts.items() if mart.problems and not parsed(mart)}
    parents = {node: list(each) for node, each in project.graph.parents.items()}
    for node, mart in broken.items():
        words = set(re.findall(r"[\w-]+", mart.sql))
        parents[node] += (each for each, name in project.tables.items() if name.prefix in words or not words)
    return Graph(parents).with_descendants(changing) & broken.keys()
