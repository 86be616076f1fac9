"""Which columns a change to each column can change. `impact` walks this graph, and so does the catalogue."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from martflow.project.column_settings import ColumnPath
from martflow.project.columns import ColumnId, ColumnLineage
from martflow.project.project import Project
from martflow.sql.names import TableName
from martflow.sql.reach import NOTHING, UNLISTED, Reach, together
from martflow.sql.types import Type


class Touch(NamedTuple):
    """How a change gets to one table."""

    columns: tuple[str, ...] | None
    """The only columns that can change. None if its rows can."""
    doubted: str | None
    """If the change cannot be followed all the way here: the mart in which it is lost."""


class ColumnGraph:
    """A place in it is a column, a nested field or, with an empty path, a table's choice of rows."""

    def __init__(self, lineage: ColumnLineage, nodes: Collection[str]) -> None:
        """`nodes` are the tables to follow a change through."""
        self.lineage = lineage
        self.places: dict[str, dict[ColumnPath, str]] = {node: {} for node in nodes}
        """By table, in the order of its columns. Each path has the name of its column as that is spelled."""
        self.sure: dict[ColumnId, list[ColumnId]] = defaultdict(list)
        self.doubtful: dict[ColumnId, list[ColumnId]] = defaultdict(list)
        """These two lead from a place to those that it changes."""
        self._tables = {name: node for node, name in lineage.project.tables.items() if node in nodes}
        self._wildcards = [name for name in self._tables if name.is_wildcard]
        self._link(list(self._listed()))
        for children in (*self.sure.values(), *self.doubtful.values()):
            children.sort()

    def _listed(self) -> Iterator[tuple[ColumnId, Reach]]:
        lineage, project = self.lineage, self.lineage.project
        unordered = {node: project.graph.parents[node] for node in project.graph.on_cycles()} | guessed_parents(project)
        for node in sorted(self.places):
            for spelled, reach in _places_in(lineage.shape(node)):
                path = tuple(map(str.lower, spelled))
                self.places[node].setdefault(path, spelled[0] if spelled else "")
                yield ColumnId(node, path), reach
            unseen = (lineage.stored(each).total for each in unordered.get(node, ()) if each in self.places)
            yield ColumnId(node, ()), together(*unseen).doubtful

    def _link(self, pending: list[tuple[ColumnId, Reach]]) -> None:
        """A column that no shape lists is added when it is first read."""
        while pending:
            place, reach = pending.pop()
            # Whatever changes the rows changes every column, and needs no edge to each.
            rows = self.lineage.shape(place.node).reach.sure if place.path else frozenset()
            for edges, origins in ((self.sure, reach.sure), (self.doubtful, reach.doubts - reach.sure)):
                for table, path in origins - rows:
                    if (node := self._tables.get(table)) is None:
                        continue
                    edges[ColumnId(node, path)].append(place)
                    if path not in (places := self.places[node]):
                        places[path] = places.get(path[:1], path[0])
                        pending.append((ColumnId(node, path), _member(self.lineage.shape(node), path).total))

    def named(self, table: TableName) -> list[str]:
        """As `tables_named`, but quick enough to ask for every table."""
        names = self._tables if table.is_wildcard else {table, *self._wildcards} & self._tables.keys()
        return sorted(self._tables[name] for name in names if _overlap(table, name))

    def starts(self, table: TableName, column: Iterable[str]) -> list[ColumnId]:
        """The places that change when a column does."""
        project, path = self.lineage.project, tuple(map(str.lower, column))
        starts: list[ColumnId] = []
        for node in self.named(table):
            around = set(_holders(self.lineage.shape(node), path))
            starts += (
                ColumnId(node, each) for each in self.places[node] if each[: len(path)] == path or each in around
            )
            if node in project.marts and project.marts[node].function:
                # Its callers are followed with its SQL in place of the call, so they do not name its columns.
                starts += (ColumnId(each, ()) for each in project.graph.children[node])
        return starts

    def touched(self, starts: Collection[ColumnId]) -> dict[str, Touch]:
        """By table. assets/touches.js in the catalogue walks the same way, and a test holds the two together."""
        reached = dict.fromkeys(starts, "")
        self._walk(reached, [self.sure])
        certain = {place.node for place in reached}
        self._walk(reached, [self.sure, self.doubtful])
        paths, doubted = defaultdict[str, set[ColumnPath]](set), dict[str, str]()
        for place, lost_in in reached.items():
            paths[place.node].add(place.path)
            doubted.setdefault(place.node, lost_in)
        return {
            node: Touch(self._column_names(node, own), None if node in certain else doubted[node])
            for node, own in paths.items()
        }

    def _walk(self, reached: dict[ColumnId, str], kinds: list[dict[ColumnId, list[ColumnId]]]) -> None:
        """Adds each place with the mart at which its way first became doubtful, the nearest first."""
        queue = list(reached)
        for place in queue:
            for edges in kinds:
                for child in edges.get(place, ()):
                    if child not in reached:
                        reached[child] = reached[place] or ("" if edges is self.sure else child.node)
                        queue.append(child)

    def _column_names(self, node: str, paths: Collection[ColumnPath]) -> tuple[str, ...] | None:
        names = (name for path, name in self.places[node].items() if path in paths)
        return None if () in paths else tuple(dict.fromkeys(names))


def tables_named(project: Project, table: TableName) -> list[str]:
    return [node for node, name in project.tables.items() if _overlap(table, name)]


def _overlap(one: TableName, other: TableName) -> bool:
    """A wildcard stands for its shards, and a shard for each wildcard that reads it."""
    return one.matches(other) or other.matches(one)


def guessed_parents(project: Project) -> dict[str, tuple[str, ...]]:
    """A file that does not parse has no place in the graph, so its text has to tell."""
    guessed = {}
    for node, mart in project.marts.items():
        if mart.problems and mart.seed is None and not mart.shared_tree():
            words = set(re.findall(r"[\w-]+", mart.sql))
            guessed[node] = tuple(each for each, name in project.tables.items() if name.prefix in words or not words)
    return guessed


def _places_in(kind: Type, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Reach]]:
    """An array shares its path with its elements, and a struct with its members that have no name."""
    yield path, kind.reach | (NOTHING if kind.name == "STRUCT" else kind.rest)
    for name, part in kind.members or [("", each) for each in kind.parts]:
        if name or kind.name == "ARRAY":
            yield from _places_in(part, (*path, name) if name else path)
        else:
            yield path, part.total
    if kind.is_open and (kind.name == "STRUCT" or not path):
        yield (*path, UNLISTED), kind.rest


def _member(kind: Type, path: ColumnPath) -> Type:
    """As far along the path as there is one."""
    for name in path:
        if name == UNLISTED or (member := (kind.element if kind.name == "ARRAY" else kind).member(name)) is None:
            break
        kind = member
    return kind


def _holders(kind: Type, path: ColumnPath) -> Iterator[ColumnPath]:
    """The places that hold a column without listing it, such as a JSON value or a table with no known schema."""
    for depth, name in enumerate(path):
        kind = kind.element if kind.name == "ARRAY" else kind
        if not kind.named(name):
            yield (*path[:depth], UNLISTED)
            yield from [path[:depth]] if depth and kind.name != "STRUCT" else ()
        kind = kind.member(name) or kind
