"""Replaces a mart's rows and receipts with those of another table: a kept clone, or the mart under a former name."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date

from martflow.modes.base import NEW, OLD, Delete, Insert, Statement
from martflow.modes.partition import Partition
from martflow.problems import Location
from martflow.project.access_settings import PolicyTag
from martflow.project.column_settings import ColumnPath, leaves_of
from martflow.project.marts import Mart
from martflow.run.stored import Stored, now
from martflow.sql import days
from martflow.sql.fields import find_field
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


def _names(info: TableInfo | None) -> list[str]:
    return [each.name for each in info.fields] if info else []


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

    def with_receipts(
        self, ledger: Ledger, staying: Mapping[date, Receipt], unfinished: str, beginning: Beginning
    ) -> None:
        """The `staying` partitions are left as they are. `unfinished` is what the ledger says after a kill."""
        held, version = ledger.history.receipts, version_after(ledger.version)
        receipts = self._renewed(held, version) | dict(staying)
        day = max((each.run_date for each in receipts.values()), default=self._latest_date)
        is_in_place = self.info is not None and _has_same_columns(self.info, self.source.info)
        is_in_place = is_in_place and _names(self.info) == _names(self.source.info)
        staged = self._staged(self.mart, day, () if is_in_place else staying)
        if self.info and not is_in_place:
            ledger = self._doubted(ledger, unfinished)
        change = ledger.replacement(
            dict(sorted(receipts.items())), beginning._replace(unit=unit_of(self.mart), unfinished="")
        )
        increment = Increment(
            change, self._statements(staying if is_in_place else ()), not is_in_place, restores=self.source.info
        )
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

    def _staged(self, mart: Mart, day: date, staying: Collection[date] = ()) -> Staged:
        """With the mart's own rows of the `staying` partitions, in the source's columns."""
        source = self.source.info
        where = days.any_partition(source.required_filter, OLD)
        sql = f"SELECT * FROM {quoted(self.source.table)} AS {OLD} WHERE {where}"
        if staying and self.info:
            values = (
                f"{OLD}.{quoted(each.name)}"
                if find_field(self.info.fields, each.name)
                else f"CAST(NULL AS {each.sql_type()})"
                for each in source.fields
            )
            own = f"SELECT {', '.join(values)} FROM {quoted(self._table)} AS {OLD} WHERE {self._within(staying, OLD)}"
            sql = f"{sql} AND NOT IFNULL({self._within(staying, OLD)}, FALSE) UNION ALL {own}"
        settings = mart.settings.model_copy(update={"allow_filtered": False, "allow_masked": False})
        query = replace(mart, name=self._table, own_name=mart.name, sql=sql, settings=settings, trees={})
        if tags := self._tags:
            query = replace(
                query, policy_tags=lambda fields: {path: tags[path] for path in leaves_of(fields) if path in tags}
            )
        return self.warehouse.stage(query, day, self.stored.stop, "back")

    @property
    def _tags(self) -> dict[ColumnPath, PolicyTag]:
        """Only the mart's own table tells which of the tags martflow gave."""
        held = self.info.policy_tags if self.info else {}
        kept = self.source.info.policy_tags
        return {**held, **{path: tag for path, tag in kept.items() if path not in held or held[path].name != tag.name}}

    def _statements(self, staying: Collection[date]) -> list[Statement]:
        if not staying:
            return [Delete(), Insert()]
        stored, new = (f"NOT IFNULL({self._within(staying, alias)}, FALSE)" for alias in (OLD, NEW))
        return [Delete(stored), Insert(new)]

    def _within(self, partitions: Collection[date], alias: str) -> str:
        mode, zone = self.mart.mode, self.warehouse.placement.settings.zone
        assert isinstance(mode, Partition)
        return mode.within(partitions, self.source.info.fields, zone, Location(self.mart.path), alias)
