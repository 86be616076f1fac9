"""Keeps a clone of a mart before a run replaces rows that could not be built again."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from martflow.problems import Location, Problem, WarehouseError
from martflow.project.marts import Mart
from martflow.run.mart_build import until_not_overtaken
from martflow.run.refusals import is_rebuilt_whole
from martflow.run.stored import Stored
from martflow.sql.names import TableName
from martflow.state.receipts import OvertakenError, version_after
from martflow.warehouse.kept import Kept
from martflow.warehouse.ledger import ledger_version
from martflow.warehouse.protocol import CannotKeepError, TableInfo, Warehouse
from martflow.warehouse.stop import Stop


@dataclass
class Keeper:
    """Of one run, which keeps one clone of each mart."""

    warnings: dict[str, Problem | None] = field(default_factory=dict)
    """For each mart that has been seen to."""
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    def keep(self, warehouse: Warehouse, mart: Mart, run_id: str, stop: Stop) -> None:
        """Where BigQuery allows no clone, the write goes on, or no night of such a mart would ever succeed."""
        node = str(mart.name)
        with self._locks.setdefault(node, threading.Lock()):
            if node not in self.warnings:
                try:
                    keep(warehouse, mart, run_id, stop)
                    self.warnings[node] = None
                except CannotKeepError as error:
                    self.warnings[node] = Problem(Location(mart.path), cannot_keep("its table", error.message))


def cannot_keep(table: str, why: str) -> str:
    return f"no clone of {table} can be kept, so `martflow undo` cannot put back what this run replaces: {why}"


def unkept(stored: Stored, marts: Iterable[Mart]) -> Iterator[str]:
    warehouse = stored.warehouse

    def why(mart: Mart) -> str | None:
        node, clone = str(mart.name), Kept.of(mart.name, version_after(), "plan").table(warehouse.placement)
        with suppress(WarehouseError):  # Its build says what is wrong.
            if (info := stored.tables.info(node)) and not info.is_view and not is_rebuilt_whole(info):
                return warehouse.why_not_kept(stored.tables.table(node), clone, stored.stop)
        return None

    with ThreadPoolExecutor(warehouse.lookups_at_once) as pool:
        found = pool.map(lambda mart: (mart, why(mart)), marts)
        yield from (cannot_keep(mart.label, reason) for mart, reason in found if reason)


def keep(warehouse: Warehouse, mart: Mart, run_id: str, stop: Stop) -> Kept | None:
    """None if it has no table. The table comes last, since it is what makes the clone count."""
    placement = warehouse.placement
    table = placement.written(mart.name)

    def attempt() -> Kept | None:
        info, kept = warehouse.describe(table, stop, with_fields=False), Kept.of(mart.name, version_after(), run_id)
        if info is None or info.is_view:
            return None
        ledgers = (each for each in placement.ledgers(mart.name) if each)
        ledger = next((each for each in ledgers if warehouse.describe(each, stop, with_fields=False)), None)
        if ledger:
            warehouse.keep(ledger, kept.ledger(placement), None, stop)
        warehouse.keep(table, kept.table(placement), info.stamp, stop)
        if ledger and not _belong_together(warehouse, table, info, ledger, kept.ledger(placement), stop):
            warehouse.drop(kept.table(placement), stop)  # A write came between the two.
            raise OvertakenError
        return kept

    return until_not_overtaken(attempt, stop)


def _belong_together(
    warehouse: Warehouse, table: TableName, info: TableInfo, ledger: TableName, clone: TableName, stop: Stop
) -> bool:
    """Whether the clone of the ledger speaks for that of the table, which has the claims in `info`."""
    now = warehouse.describe(table, stop, with_fields=False)
    if now and now.stamp and info.stamp and not set(now.stamp.claims) <= set(info.stamp.claims):
        return False
    return ledger_version(warehouse, ledger, stop) == ledger_version(warehouse, clone, stop)
