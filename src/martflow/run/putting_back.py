"""Replaces a mart's rows and receipts with those of another table: a kept clone, or the mart under a former name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date

from martflow.modes.base import Delete, Insert, Statement
from martflow.modes.partition import Partition
from martflow.problems import Location
from martflow.project.marts import Mart
from martflow.run.stored import Stored, now
from martflow.sql import days
from martflow.sql.names import TableName, quoted
from martflow.state.receipts import SPOILT, Beginning, History, Mark, OvertakenError, Receipt, Stamp, version_after
from martflow.warehouse.ledger import Ledger, unit_of
from martflow.warehouse.protocol import Increment, Staged, TableInfo, Warehouse


@dataclass(frozen=True)
class Source:
    table: TableName
    info: TableInfo
    history: History


def can_share_a_table(mart: Mart, one: TableInfo | None, other: TableInfo) -> bool:
    """Whether some partitions of one table can stand beside those of the other."""
    return mart.mode.is_partitioned and one is not None and _has_same_columns(one, other)


def _has_same_columns(one: TableInfo, other: TableInfo) -> bool:
    first, second = ({(each.name, each.declared_type) for each in info.fields} for info in (one, other))
    return first == second and one.partition_by == other.partition_by and not one.is_view


@dataclass(frozen=True)
class PuttingBack:
    stored: Stored
    warehouse: Warehouse
    mart: Mart
    source: Source
    info: TableInfo | None
    """Of the mart's own table."""

    @property
    def _table(self) -> TableName:
        return self.warehouse.placement.written(self.mart.name)

    def whole_table(self) -> None:
        """For a mart with no ledger, whatever it stores now."""
        held = self.info.stamp if self.info else None
        day = held.run_date if held else self._latest_date
        follows = held.version if held else 0
        stamp = Stamp("table", day, version_after(follows), SPOILT, follows=follows, lineage=self._lineage)
        mart = replace(self.mart, settings=self.mart.settings.model_copy(update={"mode": "table"}))
        self.warehouse.publish(self._staged(mart, day), stamp, None, self.stored.stop)

    def with_receipts(self, ledger: Ledger, staying: Collection[date], unfinished: str, beginning: Beginning) -> None:
        """The `staying` partitions are left as they are. `unfinished` is what the ledger says after a kill."""
        held, version = ledger.history.receipts, version_after(ledger.version)
        receipts = self._renewed(held, version) | {day: held[day] for day in staying}
        day = max((each.run_date for each in receipts.values()), default=self._latest_date)
        staged = self._staged(self.mart, day)
        is_in_place = self.info is not None and _has_same_columns(self.info, self.source.info)
        if self.info and not is_in_place:
            ledger = self._doubted(ledger, unfinished)
        change = ledger.replacement(
            dict(sorted(receipts.items())), beginning._replace(unit=unit_of(self.mart), unfinished="")
        )
        increment = Increment(change, self._statements(staying), not is_in_place, restores=self.source.info)
        flags = self.source.info.stamp.flags if self.source.info.stamp else frozenset()
        stamp = Stamp(self.mart.mode.stamp, day, flags=flags, lineage=self._lineage)
        self.warehouse.publish(staged, stamp, increment, self.stored.stop)

    @property
    def _latest_date(self) -> date:
        return self.stored.started or now().date()

    @property
    def _lineage(self) -> str:
        return self.stored.lineage(str(self.mart.name))

    def _renewed(self, held: Mapping[date, Receipt], version: int) -> dict[date, Receipt]:
        """Rows that come back are news to their readers, and so is the end of a cumulative mart that loses dates."""
        receipts = dict(self.source.history.receipts)
        changed = {day for day, each in receipts.items() if day not in held or held[day].changed_at != each.changed_at}
        if receipts and not self.mart.mode.is_partitioned:
            changed.add(max(receipts))
        return receipts | {
            day: receipts[day]._replace(changed_at=version) for day in changed if receipts[day].changed_at
        }

    def _doubted(self, ledger: Ledger, unfinished: str) -> Ledger:
        """BigQuery changes no column within a transaction, so until then no receipt may vouch for the rows."""
        receipts = {
            day: each._replace(definition=SPOILT, mark=Mark.STALE) for day, each in ledger.history.receipts.items()
        }
        beginning = ledger.history.beginning._replace(unit=unit_of(self.mart), unfinished=unfinished)
        self.warehouse.change_ledger(ledger.replacement(receipts, beginning), self.stored.stop)
        written = self.stored.ledger(str(self.mart.name), self._table, self.info)
        if any(each.definition not in (SPOILT, "") for each in written.history.receipts.values()):
            raise OvertakenError
        return written

    def _staged(self, mart: Mart, day: date) -> Staged:
        rows = f"{quoted(self.source.table)} AS t WHERE {days.any_partition(self.source.info.required_filter, 't')}"
        query = replace(mart, name=self._table, own_name=mart.name, sql=f"SELECT * FROM {rows}", trees={})
        return self.warehouse.stage(query, day, self.stored.stop, "back")

    def _statements(self, staying: Collection[date]) -> list[Statement]:
        mode, zone = self.mart.mode, self.warehouse.placement.settings.zone
        if not (staying and isinstance(mode, Partition)):
            return [Delete(), Insert()]
        stored, new = (
            f"NOT IFNULL({mode.within(staying, self.source.info.fields, zone, Location(self.mart.path), alias)}, FALSE)"
            for alias in "ts"
        )
        return [Delete(stored), Insert(new)]
