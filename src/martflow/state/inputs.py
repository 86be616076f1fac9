"""Which tables each mart reads. A view is transparent: its reader's inputs are those behind it."""

import threading
from collections.abc import Callable
from functools import cache, cached_property, lru_cache
from typing import TypeVar

from martflow.project.functions import inlined
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.sql.references import AnalysedSql

T = TypeVar("T")


class Inputs:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.direct = cache(self._direct)
        self._tree = lru_cache(64)(self._parse)  # A tree is large.
        self._lock = threading.RLock()

    @cached_property
    def rank(self) -> dict[str, int]:
        """The marts that are on no cycle, parents first."""
        graph = self.project.graph
        order = graph.restricted_to(self.project.marts.keys() - graph.on_cycles()).parents_first()
        return {node: place for place, node in enumerate(order)}

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The present id of each mart that has a former one."""
        marts = self.project.marts
        former = {str(mart.former_name): node for node, mart in marts.items() if mart.former_name}
        return {name: node for name, node in former.items() if name not in marts}

    def _direct(self, node: str) -> list[str]:
        """Its parents, and what is behind those that are views."""
        return sorted(self.project.through_views(node, self.project.graph) - {node})

    def views(self, node: str) -> list[str]:
        return [each for each in self.direct(node) if self.project.is_view(each)]

    def stored(self, node: str) -> list[str]:
        """The marts with rows of their own."""
        return [each for each in self.direct(node) if each in self.project.marts and not self.project.is_view(each)]

    def sources(self, node: str) -> list[str]:
        return [each for each in self.direct(node) if each in self.project.sources]

    @cached_property
    def dated_tables(self) -> set[str]:
        """The `table` marts whose rows depend on @run_date. Each holds the rows of one date."""
        project, found = self.project, set[str]()
        for node in filter(project.is_plain_table, self.rank):
            if project.marts[node].uses_run_date or not found.isdisjoint(self.direct(node)):
                found.add(node)
        return found

    def is_steady(self, node: str) -> bool:
        """Whether a table's rows, and those that its suite looks at, follow from its inputs alone."""
        if self.project.marts[node].seed is not None:
            return True
        validation = self.project.validations.get(suite_id(node))
        if node in self.dated_tables or (validation and any(suite.date_column for suite in validation.suites)):
            return False
        return all(self.project.marts[each].is_steady for each in (node, *self.views(node)))

    def is_seen_through(self, node: str) -> bool:
        """Whether it is a table that can be staged for any date that a reader needs."""
        return node in self.dated_tables and not self.project.marts[node].settings.run_on

    def seen_through(self, node: str) -> list[str]:
        """Such tables among a mart's inputs."""
        return [each for each in self.direct(node) if self.is_seen_through(each)]

    def ask_sql(self, node: str, question: Callable[[AnalysedSql], T]) -> T | None:
        """Of its query, with the project's functions in place of their calls. None if that cannot be parsed."""
        with self._lock:
            analysed = self._tree(node)
            return question(analysed) if analysed else None

    def _parse(self, node: str) -> AnalysedSql | None:
        mart = self.project.marts[node]
        if mart.calls and mart.settings.parse and not mart.problems:
            return inlined(mart, self.project.marts).analysed()
        return mart.take_tree() or mart.analysed()
