"""Digests of what decides a mart's rows. Comments, layout, owners and the like are no part of them."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache

from martflow.project.marts import Mart
from martflow.sql.edits import code_of
from martflow.sql.names import TableName
from martflow.state.inputs import Inputs


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def own_definition(mart: Mart) -> str:
    settings, mode = mart.settings, mart.mode
    layout = (settings.partition_by, settings.partition_window, mode.grain.name) if mode.is_partitioned else None
    signature = code_of(mart.function.signature) if mart.function else None
    return digest(code_of(mart.sql), signature, settings.mode, layout, settings.unique_key)


class Definitions:
    def __init__(self, inputs: Inputs, of_mart: Callable[[Mart], str] = own_definition) -> None:
        self.inputs, self._project, self._of_mart = inputs, inputs.project, of_mart
        self.own = cache(self._own)
        self._in_the_files: dict[str, str] = {}

    def _own(self, node: str) -> str:
        """A local view holds a copy of each function that it calls."""
        marts = self._project.marts
        has_copies = self._project.is_view(node) and marts[node].calls and not marts[node].function
        called = [marts[each] for each in self.inputs.views(node) if marts[each].function] if has_copies else []
        return digest(*map(self._of_mart, [marts[node], *called])) if called else self._of_mart(marts[node])

    def parts(self, node: str) -> list[str]:
        """The other marts whose SQL counts as a mart's own, since its reads are followed through them."""
        if self._project.is_view(node) or node not in self.inputs.rank:
            return []
        return [*self.inputs.views(node), *self.inputs.seen_through(node)]

    def in_the_files(self, node: str) -> str:
        pending = [node]
        while node not in self._in_the_files:
            if unknown := [each for each in self.parts(pending[-1]) if each not in self._in_the_files]:
                pending += unknown
            else:
                self._in_the_files[pending[-1]] = self._combined(pending[-1], self._in_the_files)
                pending.pop()
        return self._in_the_files[node]

    def as_published(self, node: str, published: Mapping[str, str]) -> str:
        """`published` holds the definitions of the parts that are read as they stand in the warehouse."""
        return self._combined(node, {each: published.get(each) or self.in_the_files(each) for each in self.parts(node)})

    def _combined(self, node: str, of_parts: Mapping[str, str]) -> str:
        if self._project.is_view(node):
            return self.own(node)
        return digest(self.own(node), *(of_parts[each] for each in self.parts(node)))

    def lineage(self, node: str, is_held: Callable[[TableName], bool]) -> str:
        """Its own SQL and, after a hyphen, that of every mart above it. For a view, where its parents are too."""
        marts, graph = self._project.marts, self._project.graph
        above = [(each, self.own(each)) for each in sorted(marts.keys() & graph.with_ancestors([node]) - {node})]
        behind = marts.keys() & self.inputs.direct(node) if self._project.is_view(node) else ()
        return f"{self.own(node)}-{digest(above, sorted(each for each in behind if is_held(marts[each].name)))}"
