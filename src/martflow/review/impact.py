"""Which marts and validations a change to a table, or to one of its columns, can change."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from martflow.problems import CannotStartError, did_you_mean, suggestion
from martflow.project.columns import ColumnLineage
from martflow.project.graph import Graph
from martflow.project.marts import Mart
from martflow.project.outside_readers import OutsideReader
from martflow.project.project import Project
from martflow.project.selectors import find_table, validations_reading
from martflow.project.validations import Validation
from martflow.review.column_graph import ColumnGraph, guessed_parents, tables_named
from martflow.review.flow import with_seeds
from martflow.sql.lineage import ShapeOf
from martflow.sql.names import TableName, split_name
from martflow.sql.types import Type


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
        readers = [each.model_dump() for each in self.mart.used_by]
        return about | {"columns": self.columns, "doubt": self.doubt, "used_by": readers}


def find_origin(project: Project, text: str) -> tuple[TableName, tuple[str, ...]]:
    """The table at the start of `text`, and the path of a column in it. The longest table name wins."""
    # As a column, `*` would be one that nothing reads.
    parts, tables = split_name(re.sub(r"(\..+)\.\*?$", r"\1", text.strip())), project.tables.values()
    for size in (3, 2):
        if len(parts) >= size:
            name = TableName(*[project.settings.project, *parts[:size]][-3:])
            if tables_named(project, name):
                return name, tuple(parts[size:])
    if any(table.table == parts[0] for table in tables):
        return find_table(project, parts[0]), tuple(parts[1:])
    labels = [project.label(node) for node in project.tables]
    hints = (did_you_mean(".".join(parts[:size]), labels, cutoff=0.8) for size in (3, 2))
    hint = next(filter(None, hints), "") or did_you_mean(parts[0], (table.table for table in tables))
    raise CannotStartError(f"no mart builds or reads {text!r}.{hint or ' `martflow graph` lists the tables.'}")


def impact(project: Project, table: TableName, column: tuple[str, ...], source_shape: ShapeOf) -> list[Affected]:
    """Sorted by name. With no column, everything downstream."""
    origins, guessed = tables_named(project, table), guessed_parents(project)
    parents = {node: [*each, *guessed.get(node, ())] for node, each in project.graph.parents.items()}
    downstream = Graph(parents).with_descendants(origins)
    if column:
        lineage = ColumnLineage(project, with_seeds(project, source_shape))
        own = lineage.shape(str(table)) if str(table) in project.marts else source_shape(table)
        _require_column(own, column, project.label(str(table)))
        affected = _through_columns(ColumnGraph(lineage, downstream), table, column)
    else:
        affected = {
            node: Affected(project.marts[node])
            for node in project.graph.with_descendants(origins) - project.sources.keys()
        }
        for start in sorted(downstream & guessed.keys()):
            for node in project.graph.with_descendants([start]):
                affected.setdefault(node, _in_doubt(project, node, start, "has errors"))
    return [each for node, each in sorted(affected.items()) if node != str(table)]


def validations_reached(project: Project, table: TableName, affected: Iterable[Affected]) -> list[Validation]:
    """Those that check or read the table, or a mart that it can change."""
    nodes = validations_reading(project, {*tables_named(project, table), *(str(each.mart.name) for each in affected)})
    return [project.validations[node] for node in sorted(nodes)]


def readers_reached(
    project: Project, table: TableName, affected: Iterable[Affected]
) -> list[tuple[Mart, OutsideReader]]:
    """The dashboards and other outside readers of the table, and of the marts that it can change."""
    marts = [project.marts.get(str(table)), *(each.mart for each in affected)]
    return [(mart, reader) for mart in marts if mart for reader in mart.used_by]


def _through_columns(graph: ColumnGraph, table: TableName, column: tuple[str, ...]) -> dict[str, Affected]:
    project, affected = graph.lineage.project, {}
    for node, touch in graph.touched(graph.starts(table, column)).items():
        if node not in project.marts:
            continue
        if touch.doubted:
            affected[node] = _in_doubt(project, node, touch.doubted, graph.lineage.why_in_doubt(touch.doubted))
        else:
            affected[node] = Affected(project.marts[node], touch.columns)
    return affected


def _in_doubt(project: Project, node: str, start: str, reason: str) -> Affected:
    subject = "it" if node == start else f"{project.label(start)}, above it,"
    return Affected(project.marts[node], doubt=f"{subject} {reason}")


def _require_column(shape: Type | None, column: tuple[str, ...], label: str) -> None:
    for name in column:
        if shape and not shape.member(name):
            raise CannotStartError(f"no column {name} in {label}.{suggestion(name, shape.names)}")
        shape, label = shape and shape.member(name), f"{label}.{name}"
