"""The columns of every table: their types, where each comes from, and the descriptions that they give or inherit."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from martflow.project.column_settings import ColumnPath, descriptions_in, path_of, types_in
from martflow.project.functions import inlined
from martflow.sql.names import TableName
from martflow.sql.origins import ELEMENT, Origin, origins_of, steps_of, stored, trace_origins
from martflow.sql.types import UNKNOWN, Type, by_name, side_by_side, struct_of, written_type

if TYPE_CHECKING:
    from martflow.project.project import Project


class ColumnId(NamedTuple):
    node: str
    path: ColumnPath


class Description(NamedTuple):
    text: str
    given_by: ColumnId


@dataclass(frozen=True)
class Column:
    type: Type
    parents: frozenset[ColumnId]
    """The columns of other tables that its values come from. An empty path stands for a whole row."""
    steps: frozenset[str]
    """What is done to them. Nothing, if they pass through unchanged."""


@dataclass
class ColumnLineage:
    """Works out a table when it is first asked for, and those above it. Any thread may ask."""

    project: "Project"
    source_shape: Callable[[TableName], Type] = lambda _: UNKNOWN
    _shapes: dict[str, Type] = field(default_factory=dict)
    _stored: dict[str, Type] = field(default_factory=dict)
    _descriptions: dict[str, dict[ColumnPath, Description]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def shape(self, node: str) -> Type:
        with self._lock:
            if node not in self._shapes:
                self._add_ancestors(node)
            return self._shapes[node]

    def descriptions(self, node: str) -> Mapping[ColumnPath, Description]:
        """Its own, and those of the columns that it passes on unchanged."""
        if node not in self._may_inherit:
            return self._given(node)  # This spares parsing it.
        self.shape(node)
        return self._descriptions[node]

    def column(self, node: str, path: ColumnPath) -> Column | None:
        kind: Type | None = self.shape(node)
        for name in path:
            kind = kind and (kind.element if kind.name == "ARRAY" else kind).member(name)
        return self._column(node, kind) if kind else None

    def columns(self, node: str) -> dict[tuple[str, ...], Column]:
        """Those that are known, by their paths as they are spelled. Each is followed by its fields."""
        return {path: self._column(node, kind) for path, kind in members_below(self.shape(node))}

    @cached_property
    def _may_inherit(self) -> set[str]:
        graph = self.project.graph
        return graph.with_descendants(
            child for node in graph.parents if self._given(node) for child in graph.children[node]
        )

    @cached_property
    def _on_cycles(self) -> set[str]:
        return self.project.graph.on_cycles()

    def _given(self, node: str) -> dict[ColumnPath, Description]:
        given = descriptions_in(self.project.settings_of(node).columns)
        return {path: Description(text, ColumnId(node, path)) for path, text in given.items()}

    def _add_ancestors(self, node: str) -> None:
        pending = [node]
        while pending:
            last = pending[-1]
            parents = () if last in self._on_cycles else self.project.graph.parents[last]
            if waiting := [each for each in parents if each not in self._shapes]:
                pending += waiting
            elif (last := pending.pop()) not in self._shapes:
                self._shapes[last] = self._traced(last)
                self._stored[last] = stored(self._shapes[last], Origin(self._names[last]))
                self._descriptions[last] = dict(self._inherited(last)) | self._given(last)

    @cached_property
    def _names(self) -> dict[str, TableName]:
        return self.project.tables

    def _traced(self, node: str) -> Type:
        if node in self.project.sources or self.project.marts[node].seed is not None:
            return self._with_declared(node, self.source_shape(self._names[node]))
        mart = inlined(self.project.marts[node], self.project.marts)
        has_rows = node not in self._on_cycles and (not mart.function or mart.function.gives_table)
        analysed = (mart.trees.get(mart.sql) or mart.analysed()) if has_rows else None

        def shape_of(name: TableName) -> Type:
            if name == mart.name:
                return stored(self._with_declared(node, UNKNOWN), Origin(name))
            tables = [self._stored[each] for each in self._nodes_behind(name, node)]
            return tables[0] if len(tables) == 1 else stored(reduce(by_name, tables or [UNKNOWN]), Origin(name))

        return self._with_declared(node, trace_origins(analysed, shape_of) if analysed else UNKNOWN)

    def _with_declared(self, node: str, shape: Type) -> Type:
        """Where not all of a table's columns are known, its settings name some."""
        if not shape.is_open:
            return shape
        columns = self.project.settings_of(node).columns
        types = {name.lower(): written_type(text) for name, text in types_in(columns).items()}
        names = dict.fromkeys(path_of(name)[0] for name in columns if not shape.named(path_of(name)[0]))
        if origins_of(shape):  # Under a star, they come from its table.
            return shape.with_members([*shape.members, *((name, shape.member(name) or UNKNOWN) for name in names)])
        return side_by_side(shape, struct_of((name, types.get(name, UNKNOWN)) for name in names))

    def _nodes_behind(self, name: TableName, reader: str) -> list[str]:
        if (node := str(name)) in self._stored or not name.is_wildcard:
            return [node] if node in self._stored else []
        shards = (each for each in self.project.graph.parents[reader] if name.matches(self._names[each]))
        return [each for each in shards if each in self._stored]

    def _column(self, node: str, kind: Type) -> Column:
        if node in self.project.sources:
            return Column(kind, frozenset(), frozenset())
        origins = (origin for origin in origins_of(kind) if str(origin.table) != node)
        parents = (ColumnId(each, path) for table, path in origins for each in self._nodes_behind(table, node))
        return Column(kind, frozenset(parents), steps_of(kind))

    def _inherited(self, node: str) -> Iterator[tuple[ColumnPath, Description]]:
        """A column that is now one parent's and now another's inherits what all of them say."""
        for spelled, kind in members_below(self._shapes[node]) if node in self._may_inherit else ():
            column, path = self._column(node, kind), tuple(map(str.lower, spelled))
            if column.parents and column.steps <= {ELEMENT}:
                first, *others = map(self._described_below, sorted(column.parents))
                for rest, description in first.items():
                    is_agreed = all(rest in other and other[rest].text == description.text for other in others)
                    # An array's element has the array's fields, but is not what the array is.
                    if is_agreed and (rest or not column.steps):
                        yield (*path, *rest), description

    def _described_below(self, column: ColumnId) -> dict[ColumnPath, Description]:
        """The column's description and those of its fields, by the rest of their paths."""
        depth = len(column.path)
        found = self._descriptions[column.node].items()
        return {path[depth:]: description for path, description in found if path[:depth] == column.path}


def members_below(shape: Type, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Type]]:
    for name, member in (shape.parts[0] if shape.name == "ARRAY" else shape).members:
        if name:
            yield (*above, name), member
            yield from members_below(member, (*above, name))
