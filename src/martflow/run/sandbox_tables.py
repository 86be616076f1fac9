"""Gets a sandbox's tables ready for a step: the views that it reads, and the table that it is about to write."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.planning.ask import Ask
from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.run.column_order import order_flags
from martflow.run.mart_build import MartBuild
from martflow.run.stored import Stored
from martflow.state.receipts import CLONE, OvertakenError, Stamp, version_after
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.sandbox import last_build

_MOST_ATTEMPTS = 5
_MOST_DATES_DROPPED = 7
"""For a fresher clone. More are the work of a backfill or of a team's staging, and too dear to drop."""


def forget_outdated(stored: Stored, nodes: Collection[str]) -> None:
    """These are about to start over from production's, so the plan must not count on the sandbox's."""
    project, sandbox = stored.project, stored.warehouse.placement.sandbox
    for node in project.marts.keys() & set(nodes) if sandbox else ():
        if sandbox and not stored.is_in_the_sandbox(node):
            sandbox.held.pop(project.marts[node].name, None)


@dataclass
class SandboxTables:
    stored: Stored
    loaded_at: int
    cloned_dates: dict[str, Collection[date]] = field(default_factory=dict)
    """Those that each mart brought along from production, if this run cloned it."""
    dropped_dates: dict[str, list[date]] = field(default_factory=dict)
    """The sandbox's own, of each mart that was cloned again for being behind production."""
    _begun: set[str] = field(default_factory=set)
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    def bind_views(self, node: str, warehouse: Warehouse, run_date: date, also: Collection[str] = ()) -> None:
        project, rank = self.stored.project, self.stored.inputs.rank
        read = project.through_views(node) | set(also) if warehouse.placement.sandbox else ()
        views = filter(project.is_view, read)
        for view in sorted(views, key=lambda each: rank.get(each, 0)):
            with self._locks.setdefault(view, threading.Lock()):
                self._bind(view, warehouse, run_date)

    def prepare(self, node: str, warehouse: Warehouse, run_date: date, ask: Ask) -> None:
        if warehouse.placement.sandbox is None:
            return
        self.bind_views(node, warehouse, run_date)
        mart, is_a_night = self.stored.project.marts[node], ask.first == ask.last and not ask.is_backfill
        with self._locks.setdefault(node, threading.Lock()):
            if node not in self._begun:
                if not self.stored.is_in_the_sandbox(node) or (is_a_night and self._is_behind(mart, run_date)):
                    self._start_over(mart, warehouse, run_date, clone=not ask.permissions.full_refresh)
                    self.stored.forget(node)
                self._begun.add(node)

    def _is_behind(self, mart: Mart, run_date: date) -> bool:
        """Whether production has gone on since it was cloned, so that this date would leave a gap."""
        if not mart.mode.keeps_history:
            return False
        warehouse, stop, node = self.stored.warehouse, self.stored.stop, str(mart.name)
        own = self.stored.history(node).receipts.values()
        built, latest = (
            sorted({each.run_date for each in own if each.lineage}),
            max((each.run_date for each in own), default=date.max),
        )
        theirs = last_build(warehouse, mart, mart.name, stop)
        has_gap = theirs and any(latest < day < run_date for day in theirs.dates)
        if has_gap and len(built) <= _MOST_DATES_DROPPED:
            self.dropped_dates[node] = built
        return node in self.dropped_dates

    def _bind(self, view: str, warehouse: Warehouse, run_date: date) -> None:
        """Production's view shows production's tables, so one that the run leaves out is made here if it must be."""
        if not self.stored.is_unbound(view):
            return
        project = self.stored.project
        mart = project.marts[view]
        if mart.problems:
            raise WarehouseError.of(*mart.problems)
        self._start_over(mart, warehouse, run_date, clone=False)
        stored, build = self.stored, MartBuild(warehouse, mart, self.stored.stop)
        definition, lineage = stored.definitions.in_the_files(view), stored.lineage(view)
        stamp = Stamp(
            mart.mode.stamp, run_date, version_after(), definition, "", self.loaded_at, order_flags(stored, view)
        )
        build.replace_all(build.placed, replace(stamp, lineage=lineage), None)
        assert warehouse.placement.sandbox
        warehouse.placement.sandbox.held[mart.name] = lineage
        stored.forget(view)

    def _start_over(self, mart: Mart, warehouse: Warehouse, run_date: date, clone: bool) -> None:
        """What other SQL left would mix with the new rows, or refuse them. The ledger goes first, and comes last."""
        placement, stop = warehouse.placement, self.stored.stop
        assert placement.sandbox
        table, ledger = placement.placed(mart).name, placement.ledgers(mart.name)[0]
        if (there := warehouse.describe(table, stop, with_fields=False)) and not (there.stamp and there.stamp.lineage):
            raise WarehouseError(
                f"{table} is in the way, and no sandbox built it. Rename it, or give write_to datasets of its own.",
                Location(mart.path),
            )
        placement.sandbox.held.pop(mart.name, None)
        for _ in range(_MOST_ATTEMPTS):
            warehouse.drop(ledger, stop)
            warehouse.drop(table, stop)
            if not (clone and mart.mode.keeps_history) or self._clone(mart, warehouse, run_date):
                return
        raise OvertakenError

    def _clone(self, mart: Mart, warehouse: Warehouse, run_date: date) -> bool:
        """False if production wrote between the two clones, so that the ledger may not speak for the rows."""
        placement, stop = warehouse.placement, self.stored.stop
        info = warehouse.describe(mart.name, stop, with_fields=False)
        if info is None or info.is_view:
            return True
        before = read_ledger(warehouse, mart, mart.name, info, stop)
        self.cloned_dates[str(mart.name)] = {each.run_date for each in before.history.receipts.values()}
        stamp = replace(info.stamp or Stamp(mart.mode.stamp, run_date), lineage=CLONE)
        try:
            warehouse.clone(mart.name, placement.written(mart.name), stamp, stop)
            if warehouse.describe(source := before.former or before.table, stop, with_fields=False):
                warehouse.clone(source, placement.ledgers(mart.name)[0], None, stop)
        except WarehouseError as error:
            raise WarehouseError(
                f"production's table cannot be cloned: {error.message} "
                f"To start with no rows instead, run it alone, with --select {mart.label} --full-refresh.",
                Location(mart.path),
            ) from None
        return read_ledger(warehouse, mart, mart.name, info, stop).version == before.version
