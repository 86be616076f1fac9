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
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.stop import Stop


@dataclass
class Keeper:
    """Of one run, which keeps one clone of each mart."""

    warnings: dict[str, Problem | None] = field(default_factory=dict)
    """For each mart that has been seen to."""
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    def keep(self, warehouse: Warehouse, mart: Mart, run_id: str, stop: Stop) -> None:
        node = str(mart.name)
        with self._locks.setdefault(node, threading.Lock()):
            if node not in self.warnings:
                why = keep(warehouse, mart, run_id, stop)
                self.warnings[node] = Problem(Location(mart.path), copy_warning("its table", why)) if why else None


def copy_warning(table: str, why: str) -> str:
    return f"{table} cannot be cloned for `martflow undo`, so a query copies it, and is billed for all of it: {why}"


def uncloned(stored: Stored, marts: Iterable[Mart]) -> Iterator[str]:
    warehouse = stored.warehouse

    def why(mart: Mart) -> str | None:
        node, clone = str(mart.name), Kept.of(mart.name, version_after(), "plan").table(warehouse.placement)
        with suppress(WarehouseError):  # Its build says what is wrong.
            if (info := stored.tables.info(node)) and not info.is_view and not is_rebuilt_whole(info):
                return warehouse.why_not_cloned(stored.tables.table(node), clone, stored.stop)
        return None

    with ThreadPoolExecutor(warehouse.lookups_at_once) as pool:
        found = pool.map(lambda mart: (mart, why(mart)), marts)
        yield from (copy_warning(mart.label, reason) for mart, reason in found if reason)


def keep(warehouse: Warehouse, mart: Mart, run_id: str, stop: Stop) -> str | None:
    """Returns the reason, if its table had to be copied. The table comes last, since it makes the clone count."""
    placement = warehouse.placement
    table = placement.written(mart.name)

    def attempt() -> str | None:
        info, kept = warehouse.describe(table, stop, with_fields=False), Kept.of(mart.name, version_after(), run_id)
        if info is None or info.is_view:
            return None
        ledgers = (each for each in placement.ledgers(mart.name) if each)
        ledger = next((each for each in ledgers if warehouse.describe(each, stop, with_fields=False)), None)
        if ledger:
            warehouse.keep(ledger, kept.ledger(placement), None, stop)
        why_copied = warehouse.keep(table, kept.table(placement), info.stamp, stop)
        if ledger and not _belong_together(warehouse, table, info, ledger, kept.ledger(placement), stop):
            warehouse.drop(kept.table(placement), stop)  # A write came between the two.
            raise OvertakenError
        return why_copied

    return until_not_overtaken(attempt, stop)


def _belong_together(
    warehouse: Warehouse, table: TableName, info: TableInfo, ledger: TableName, clone: TableName, stop: Stop
) -> bool:
    """Whether the clone of the ledger speaks for that of the table, which has the claims in `info`."""
    now = warehouse.describe(table, stop, with_fields=False)
    if now and now.stamp and info.stamp and not set(now.stamp.claims) <= set(info.stamp.claims):
        return False
    return ledger_version(warehouse, ledger, stop) == ledger_version(warehouse, clone, stop)
