"""Carries the types of columns from the sources through the marts."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from martflow.problems import Location, Problem
from martflow.project.columns import as_stored
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.review.storable import as_mended, why_unstorable
from martflow.sql.edits import place_in_original
from martflow.sql.lineage import ShapeOf, Traced, trace
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import MOST_ROUNDS
from martflow.sql.types import Type, by_name, side_by_side, struct_of, unknown, written_type
from martflow.warehouse.seeds import with_typed_columns


class Flow:
    """Add marts parents first. One that has not been added has unknown columns."""

    def __init__(self, project: Project, source_shape: ShapeOf) -> None:
        self._project = project
        self._source_shape = source_shape
        self.shapes: dict[str, Type] = {}
        self.unstorable: dict[str, list[Problem]] = {}
        """Why no table can hold a result. A dry run would not tell."""

    def parents_first(self, nodes: Iterable[str] | None = None) -> list[Mart]:
        """Marts on a cycle have no order, and are left out. A seed comes as a query of its columns."""
        project = self._project
        wanted = (project.marts.keys() & set(project.marts if nodes is None else nodes)) - project.graph.cycles().keys()
        return [with_typed_columns(project.marts[node]) for node in project.graph.restricted_to(wanted).parents_first()]

    def shape_of(self, name: TableName) -> Type:
        marts = self._project.marts
        if str(name) in marts or str(name) in self.shapes:
            return self.shapes.get(str(name)) or unknown()
        if name.is_metadata:
            return unknown()
        if name.is_wildcard and (shards := [mart.name for mart in marts.values() if name.matches(mart.name)]):
            return reduce(by_name, map(self.shape_of, shards))
        return self._source_shape(name)

    def trace(self, analysed: AnalysedSql, text: str, path: str) -> Traced:
        return trace(analysed, text, path, self._project.settings.project, self.shape_of)

    def add(self, mart: Mart) -> Traced:
        own_sql, mart = mart.sql, inlined(mart, self._project.marts)
        node, analysed = str(mart.name), mart.shared_tree()
        declared = struct_of((name, written_type(kind)) for name, kind in mart.settings.column_types.items())
        self.shapes[node] = declared if declared.members else unknown()
        reads_itself = any(name.matches(mart.name) for name in mart.reads)
        for _ in range(MOST_ROUNDS):
            traced = self.trace(analysed, mart.sql, mart.path) if analysed else Traced(unknown())
            faults = why_unstorable(mart, analysed.script.query, traced.shape) if analysed and not mart.function else ()
            refused = (Problem(Location(mart.path), each) for each in mart.mode.refused_columns(traced.shape.names))
            self.unstorable[node] = [*faults, *refused]
            shape = as_stored(as_mended(traced.shape) if self.unstorable[node] else traced.shape, mart)
            if not reads_itself:
                break
            # What it finds in its own table are its own earlier results.
            if (own := side_by_side(shape, declared.without(shape.names))).is_same(self.shapes[node]):
                break
            self.shapes[node] = own
        self.shapes[node] = shape
        placed = (
            replace(each, location=place_in_original(each.location, mart.sql, own_sql)) for each in traced.problems
        )
        return Traced(shape, tuple(placed) if mart.seed is None else mart.problems)


def with_seeds(project: Project, source_shape: ShapeOf) -> ShapeOf:
    """Gives the columns of seeds too."""
    flow = Flow(project, source_shape)
    for seed in flow.parents_first(node for node, mart in project.marts.items() if mart.seed is not None):
        flow.add(seed)
    return flow.shape_of


def validation_queries(project: Project) -> list[Mart]:
    return [query for each in project.validations.values() if (query := each.as_a_mart)]
