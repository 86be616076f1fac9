"""Keeps the digests of the watched inputs up to date, with one scan for each that has changed."""

import threading
from collections.abc import Callable, Collection
from dataclasses import replace

from martflow.planning.disclosure import without_values
from martflow.problems import WarehouseError
from martflow.run.look import Focus, Look, Looking, StoredLook
from martflow.run.tables import Tables
from martflow.run.watches import Watches
from martflow.state.definitions import digest
from martflow.state.digests import Days, Watch
from martflow.warehouse.notes import Notes
from martflow.warehouse.scans import Scan

_MOST_MOVES = 2
"""An input that changes more often during a run is being written all the time, and is taken as it was last seen."""


class Looks:
    def __init__(self, tables: Tables, watches: Watches, notes: Notes, focus: Callable[[], Focus]) -> None:
        self._tables, self.watches, self._notes, self.focus = tables, watches, notes, focus
        self.failures: dict[str, str] = {}
        """Why each input that could not be looked at is not watched."""
        self._looks: dict[str, Look] = {}
        self._checked: set[str] = set()
        self._moves: dict[str, int] = {}
        self._locks: dict[str, threading.RLock] = {}

    def of(self, node: str) -> Look | None:
        with self._locks.setdefault(node, threading.RLock()):
            if node not in self._checked:
                self._look(node)
                self._checked.add(node)
            return self._looks.get(node)

    def days(self, node: str, key: str) -> tuple[Days, bool] | None:
        look = self.of(node) if node in self._tables.project.graph.parents else None
        if look is None:
            return None
        series = look.series.get(key) or look.of_the_same_days(key)
        return (series.days, key in look.series) if series else None

    def forget(self, node: str) -> None:
        """It may have changed, and so may the views on it."""
        project, pending = self._tables.project, [node]
        while pending:
            self._checked.discard(each := pending.pop())
            pending += (child for child in project.graph.children[each] if project.is_view(child))

    def refresh(self, node: str, needed: Collection[Watch] = ()) -> Look | None:
        """Looks again if the input has moved since the last look, or that lacks a watch."""
        with self._locks.setdefault(node, threading.RLock()):
            look = self._looks.get(node) if node in self._checked else None
            if look and any(each.key not in look.series for each in needed):
                self._checked.discard(node)
            elif look and look.version and self._moves.get(node, 0) < _MOST_MOVES and self._has_moved(node, look):
                self._moves[node] = self._moves.get(node, 0) + 1
                self._checked.discard(node)
            return self.of(node)

    def _has_moved(self, node: str, look: Look) -> bool:
        if self._tables.name(node).is_wildcard:
            return False  # Asking each of its shards again would take too long.
        for each in (node, *self._tables.behind(node)):
            self._tables.forget(each)
        return self._tables.version_of_rows(node) != look.version

    def _look(self, node: str) -> None:
        try:
            wanted = self.watches.of(node)
            if wanted and (fields := self._tables.fields(node)) is not None:
                before = self._looks.get(node) or Look.from_json(self._notes.get(node, StoredLook))  # type: ignore[arg-type]
                scan = Scan(self._tables.warehouse, self._tables.table(node), fields, None, self._tables.stop)
                self._looks[node] = self._looked_at(node, scan, before, wanted)
            else:
                self._looks.pop(node, None)
            self.failures.pop(node, None)
        except WarehouseError as error:
            self._looks.pop(node, None)
            self.failures[node] = without_values(error, error.message)

    def _looked_at(self, node: str, scan: Scan, before: Look, wanted: set[Watch]) -> Look:
        tables, focus, is_wildcard = self._tables, self.focus(), scan.table.is_wildcard
        partitions = tables.warehouse.partitions(scan.table, tables.stop) if is_wildcard else None
        if partitions:
            version = digest(tables.version(node), partitions.days) if partitions.is_settled else None
        else:
            version = tables.version_of_rows(node)
        is_unchanged = version is not None and version == before.version
        # An old day may have been corrected unseen, so the first look of a command that names it hashes it.
        names_old_days = node not in self._looks and bool(focus.named) and focus.named[0] < before.hashed_from
        if is_unchanged and not names_old_days and all(each.key in before.series for each in wanted):
            return before
        info = tables.info(node)
        if not is_wildcard and info and info.partitioned and any(each.column for each in wanted):
            partitions = tables.warehouse.partitions(scan.table, tables.stop)
        scan = replace(scan, required_filter=info.required_filter if info else None)
        look = Looking(scan, before, version, partitions, focus, node in focus.reloaded).look(wanted)
        if focus.hashes:
            self._notes.set(node, look.to_json())
        return look
