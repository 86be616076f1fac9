"""Digests of what decides a mart's rows. Comments, layout, owners and the like are no part of them."""

import hashlib
from collections.abc import Callable
from functools import cache

from martflow.modes.grain import DAYS
from martflow.planning.inputs import Inputs
from martflow.project.marts import Mart
from martflow.sql.edits import code_of
from martflow.sql.names import TableName


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def own_definition(mart: Mart) -> str:
    settings = mart.settings
    window = (settings.partition_by, settings.partition_window) if mart.mode.keeps_dates_apart else None
    if mart.mode.grain is not DAYS:
        return digest(code_of(mart.sql), settings.mode, window, mart.mode.grain.name)
    if mart.function:
        return digest(code_of(mart.sql), code_of(mart.function.signature))
    return digest(code_of(mart.sql), settings.mode, window, settings.unique_key)


class Definitions:
    """Each answer is a definition and a basis, as a receipt holds them."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._project = inputs, inputs.project
        self._own = cache(self._own_definition)
        self._in_the_files: dict[str, tuple[str, str]] = {}

    def _own_definition(self, node: str) -> str:
        """A local view holds a copy of each function that it calls."""
        marts = self._project.marts
        has_copies = self._project.is_view(node) and marts[node].calls and not marts[node].function
        called = [marts[each] for each in self._inputs.views(node) if marts[each].function] if has_copies else []
        return digest(*map(own_definition, [marts[node], *called])) if called else own_definition(marts[node])

    def in_the_files(self, node: str) -> tuple[str, str]:
        pending = [node]
        while pending and node not in self._in_the_files:
            tables = self._inputs.tables(pending[-1]) if pending[-1] in self._inputs.rank else ()
            if unknown := [each for each in tables if each not in self._in_the_files]:
                pending += unknown
            else:
                self._in_the_files[pending[-1]] = self._combined(
                    pending[-1], self._own, lambda each: self._in_the_files.get(each, ("", ""))[1]
                )
                pending.pop()
        return self._in_the_files[node]

    def as_published(self, node: str, published: Callable[[str], str]) -> tuple[str, str]:
        """`published` gives the basis on a view or a table. One that has none is taken to be as its file says."""

        def basis(each: str) -> str:
            return published(each) or self.in_the_files(each)[1]

        return self._combined(node, basis, basis)

    def lineage(self, node: str, is_held: Callable[[TableName], bool]) -> str:
        """Its own SQL and, after a hyphen, that of every mart above it. For a view, where its parents are too."""
        marts, graph = self._project.marts, self._project.graph
        above = [(each, self._own(each)) for each in sorted(marts.keys() & graph.with_ancestors([node]) - {node})]
        behind = marts.keys() & self._inputs.direct(node) if self._project.is_view(node) else ()
        return f"{self._own(node)}-{digest(above, sorted(each for each in behind if is_held(marts[each].name)))}"

    def _combined(self, node: str, of_view: Callable[[str], str], of_table: Callable[[str], str]) -> tuple[str, str]:
        if self._project.is_view(node):
            return self._own(node), self._own(node)
        definition = digest(self._own(node), *map(of_view, self._inputs.views(node)))
        return definition, digest(definition, *map(of_table, self._inputs.tables(node)))
