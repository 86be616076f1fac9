"""The columns of every table: their types, what reaches each, and the descriptions that they give or inherit."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple

from martflow.project.column_settings import ColumnPath, descriptions_in, path_of, types_in
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.sql.lineage import Traced, follow_columns, origins_of, stored
from martflow.sql.names import TableName
from martflow.sql.reach import ELEMENT, NOTHING, together
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import MOST_ROUNDS
from martflow.sql.types import DATE, NULL, UNKNOWN, Type, by_name, side_by_side, struct_of, written_type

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
    _doubts: dict[str, str] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def shape(self, node: str) -> Type:
        with self._lock:
            if node not in self._shapes:
                self._add_ancestors(node)
            return self._shapes[node]

    def stored(self, node: str) -> Type:
        """As its readers see it."""
        self.shape(node)
        return self._stored[node]

    def why_in_doubt(self, node: str) -> str:
        """Why a change cannot be followed into a mart, where that is so. It follows the mart's name."""
        self.shape(node)
        return self._doubts.get(node, "has SQL that the column cannot be followed through")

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
                self._stored[last] = stored(self._shapes[last], self._names[last])
                self._descriptions[last] = dict(self._inherited(last)) | self._given(last)

    @cached_property
    def _names(self) -> dict[str, TableName]:
        return self.project.tables

    def _traced(self, node: str) -> Type:
        if node in self.project.sources or self.project.marts[node].seed is not None:
            return self._with_declared(node, self.source_shape(self._names[node]))
        mart = inlined(self.project.marts[node], self.project.marts)
        analysed = None if node in self._on_cycles else mart.shared_tree()
        traced = self._followed(mart, analysed) if analysed else Traced(UNKNOWN)
        hidden = [name for name in mart.reads if traced.problems or not analysed or name not in analysed.reads]
        if node in self._on_cycles:
            self._doubts[node] = "is on a cycle"
        elif not mart.settings.parse:
            self._doubts[node] = "has SQL that is not parsed"
        elif mart.problems or traced.problems:
            self._doubts[node] = "has errors"
        elif hidden:
            self._doubts[node] = f"names {self.project.label(str(hidden[0]))} in depends_on, which gives no columns"
        unseen = (self._stored[each].total for name in hidden for each in self._nodes_behind(name))
        return self._with_declared(node, traced.shape.reached(together(*unseen).doubtful.deciding))

    def _followed(self, mart: Mart, analysed: AnalysedSql) -> Traced:
        """What a mart finds in its own table are its earlier results, so it is followed until their types are known."""
        own = self._with_declared(str(mart.name), UNKNOWN)

        def shape_of(name: TableName) -> Type:
            tables = [self._stored[each] for each in self._nodes_behind(name)]
            tables += [stored(own, mart.name)] if name.matches(mart.name) else []
            return reduce(by_name, tables or [UNKNOWN])

        for _ in range(MOST_ROUNDS):
            traced = follow_columns(analysed, shape_of)
            own, earlier = as_stored(traced.shape, mart), own
            if own == earlier or not any(name.matches(mart.name) for name in mart.reads):
                break
        return Traced(own, traced.problems)

    def _with_declared(self, node: str, shape: Type) -> Type:
        """Where not all of a table's columns are known, its settings name some."""
        if not shape.is_open:
            return shape
        columns = self.project.settings_of(node).columns
        types = {name.lower(): written_type(text) for name, text in types_in(columns).items()}
        names = dict.fromkeys(path_of(name)[0] for name in columns if not shape.named(path_of(name)[0]))
        declared = ((name, types.get(name, UNKNOWN).reached(shape.unlisted(name).total)) for name in names)
        return side_by_side(shape, struct_of(declared))

    def _nodes_behind(self, name: TableName) -> list[str]:
        """Those that have been worked out."""
        if (node := str(name)) in self._stored or not name.is_wildcard:
            return [node] if node in self._stored else []
        return [each for each, mart in self.project.marts.items() if each in self._stored and name.matches(mart.name)]

    def _column(self, node: str, kind: Type) -> Column:
        if node in self.project.sources:
            return Column(kind, frozenset(), frozenset())
        parents = (ColumnId(str(table), path) for table, path in origins_of(kind) if str(table) != node)
        return Column(kind, frozenset(parents), kind.total.steps)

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


def as_stored(result: Type, mart: Mart) -> Type:
    """A result as its table holds it. Keys and partitions decide which earlier rows stay."""
    settings, shape = mart.settings, result
    if added := mart.mode.added_columns:
        dates = DATE.reached(result.total.deciding.with_step(settings.mode))
        shape = side_by_side(result.without(added), struct_of((name, dates) for name in added))
    keeps_by_date = mart.mode.is_partitioned or settings.partition_expiration_days
    keys = [*settings.unique_key, *([settings.partition_by] if keeps_by_date and settings.partition_by else ())]
    doubt = result.total.doubtful if mart.settings_unreadable else NOTHING
    return shape.reached(together(doubt, *((shape.member(key) or NULL).total for key in keys)).deciding)


def members_below(shape: Type, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Type]]:
    for name, member in (shape.parts[0] if shape.name == "ARRAY" else shape).members:
        if name:
            yield (*above, name), member
            yield from members_below(member, (*above, name))
