"""Gives an incremental mart the rows that it had under its former name."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from martflow.modes.registry import stamps_history
from martflow.problems import Location, Problem, WarehouseError
from martflow.project.calendar import date_spans
from martflow.project.marts import Mart
from martflow.run.putting_back import PuttingBack, Source, can_share_a_table
from martflow.run.stored import Stored
from martflow.sql.names import TableName
from martflow.state.holds import Holds
from martflow.state.receipts import CLONE, OvertakenError, Stamp
from martflow.state.survey import Survey
from martflow.state.verdicts import Asker
from martflow.warehouse.ledger import Ledger, read_ledger
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.stop import Stop


def _refusal(mart: Mart, message: str) -> WarehouseError:
    return WarehouseError(f"renamed_from: {message}", mart.places.get("renamed_from") or Location(mart.path))


def no_former_table(mart: Mart) -> WarehouseError:
    assert mart.former_name
    former = mart.former_name.short(mart.default_project)
    return _refusal(mart, f"there is no table {former} to take rows from. Correct it, or remove it.")


def take_over(warehouse: Warehouse, mart: Mart, run_date: date, stop: Stop) -> None:
    """For a mart with no table. That comes last: until it is there, a run starts over. The old one stays."""
    assert mart.former_name
    placement, former, old = warehouse.placement, mart.former_name, replace(mart, name=mart.former_name)
    info = warehouse.describe(former, stop)
    if info is None or info.is_view:
        raise no_former_table(mart)
    before, ledger = read_ledger(warehouse, old, former, info, stop), placement.ledgers(mart.name)[0]
    warehouse.drop(ledger, stop)
    if warehouse.describe(source := before.former or before.table, stop, with_fields=False):
        warehouse.copy(source, ledger, None, stop)
    stamp = replace(info.stamp or Stamp(mart.mode.stamp, run_date), lineage=CLONE if placement.sandbox else "")
    warehouse.copy(former, placement.written(mart.name), stamp, stop)
    # A run with the older files may have written between the two.
    if read_ledger(warehouse, old, former, info, stop).version != before.version:
        warehouse.drop(placement.written(mart.name), stop)
        raise OvertakenError


@dataclass(frozen=True)
class LateRename:
    """For a mart that has a table already: it went back to an earlier name, or the setting came a night late."""

    stored: Stored
    mart: Mart
    info: TableInfo
    ledger: Ledger

    @cached_property
    def _former(self) -> tuple[Source, int] | None:
        """With the version of its ledger."""
        name, stored = self.mart.former_name, self.stored
        assert name
        info = stored.warehouse.describe(name, stored.stop)
        if info is None or info.is_view:
            return None
        ledger = read_ledger(stored.warehouse, replace(self.mart, name=name), name, info, stored.stop)
        return Source(name, info, ledger.history), ledger.version

    def source(self) -> Source | None:
        """None if it has nothing to take over. Raises if taking that over would lose rows."""
        own, former = self.ledger.history, str(self.mart.former_name)
        is_made = own.beginning.renamed_from == former
        if self._former is None:
            if is_made or self.ledger.earlier:
                return None
            raise no_former_table(self.mart)
        source, version = self._former
        has_gone_on = version > self.ledger.version and former not in self.stored.project.marts
        has_more = _newer(source, self._own) or own.beginning.unfinished == former
        is_foreign = not (source.history.receipts or source.history.beginning.is_own or is_made or self.ledger.earlier)
        if (is_made and not has_gone_on) or not (has_more or is_foreign):
            return None
        if not can_share_a_table(self.mart, self.info, source.info):
            self._refuse_to_lose(source)
        return source

    @property
    def _own(self) -> Source:
        return Source(self.mart.name, self.info, self.ledger.history)

    def _refuse_to_lose(self, source: Source) -> None:
        own, newer = self.ledger.history, _newer(self._own, source)
        judge = Survey(self.stored).judge(str(self.mart.name), own)
        holds = Holds(judge)
        lost = [each for each in newer if judge.is_final or holds.of(each, Asker.MARTFLOW)]
        # A table that began as a clone of the former one shares its receipts, or has a stamp and none yet.
        is_a_clone = len(newer) < len(own.receipts) or (self.info.stamp and not own.receipts)
        if lost or not (own.beginning.is_own or is_a_clone):
            rows = f"rows of {date_spans(lost)}" if lost else "rows"
            raise _refusal(
                self.mart,
                f"{self.mart.label} has a table of its own, whose {rows} could not be built again. "
                "Give the mart a name that has no table, or remove the setting. Both tables stay as they are.",
            )

    def make(self, warehouse: Warehouse, keep: Callable[[], None]) -> None:
        """Its own dates stay if they can, and are otherwise missing until the run has built them again."""
        if source := self.source():
            keep()
            own, theirs = self.ledger.history.receipts, set(_newer(source, self._own))
            can_share = can_share_a_table(self.mart, self.info, source.info)
            staying = {day: each for day, each in own.items() if can_share and day not in theirs}
            beginning = source.history.beginning._replace(renamed_from=str(source.table))
            putting = PuttingBack(self.stored, warehouse, self.mart, source, self.info)
            putting.with_receipts(self.ledger, staying, str(source.table), beginning)


def _newer(one: Source, other: Source) -> list[date]:
    """The partitions that only the first has, or that it wrote later."""
    theirs = other.history.receipts
    return [
        day for day, each in one.history.receipts.items() if day not in theirs or each.read_at > theirs[day].read_at
    ]


def is_alike(mart: Mart, columns: Iterable[str], other: TableInfo) -> bool:
    """Whether a new incremental mart has most of the columns of another incremental mart's table."""
    own, theirs = {name.lower() for name in columns}, {field.name.lower() for field in other.fields}
    has_history = other.stamp and stamps_history(other.stamp.mode)
    return bool(mart.mode.keeps_history and has_history and 3 * len(own & theirs) >= 2 * len(own | theirs))


def looks_renamed(mart: Mart, former: str) -> Problem:
    return Problem(
        Location(mart.path),
        f"this mart starts with no rows, and looks like {former}, whose file is gone. To keep that history, "
        f"set `renamed_from: {former}`.",
    )


def likely_renames(warehouse: Warehouse, mart: Mart, gone: Iterable[TableName], stop: Stop) -> Iterator[Problem]:
    """For a mart that has just been built for the first time."""
    for name in gone if mart.mode.keeps_history and not mart.former_name else ():
        own, other = (warehouse.describe(each, stop) for each in (warehouse.placement.written(mart.name), name))
        if own and other and is_alike(mart, (each.name for each in own.fields), other):
            yield looks_renamed(mart, name.short(mart.default_project))
