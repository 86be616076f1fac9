"""Builds one mart for one date on any warehouse: guard, stage, validate, publish."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cache, cached_property

from martflow.modes.base import NewRows, StoredRows
from martflow.modes.grain import DAYS
from martflow.modes.registry import MODES, stamps_history
from martflow.planning.receipts import (
    UNTIMED,
    Beginning,
    Flag,
    OvertakenError,
    Receipt,
    Stamp,
    missing_dates,
)
from martflow.planning.request import Permissions
from martflow.problems import Location, WarehouseError
from martflow.project.calendar import date_spans
from martflow.project.marts import Mart
from martflow.project.settings import Settings
from martflow.run.descriptions import redescribe_function
from martflow.run.reading import Reading
from martflow.run.renames import with_renames
from martflow.run.unchanged import Unchanged
from martflow.sql.edits import place_in_original, replace_tables
from martflow.sql.names import quoted
from martflow.sql.references import analyse
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import Increment, Query, Staged, TableInfo, Warehouse, no_rows
from martflow.warehouse.schema_change import how_to_drop, refused_changes
from martflow.warehouse.stop import Stop

_MOST_ATTEMPTS = 5


@dataclass(frozen=True)
class Built:
    rows: int | None
    receipt: Receipt | None = None
    """Of a table without a history."""
    is_published_again: bool = False
    is_unchanged: bool = False
    emptied: Sequence[date] = ()
    """Other days than its own date, which had rows and now have none."""


class SupersededError(Exception):
    """A run with newer files has published the mart since this one began."""


class AlreadyAppliedError(Exception):
    pass


class RollbackError(WarehouseError):
    """The mart holds a later date."""


class PreviousDateMissingError(Exception):
    def __init__(self, missing: list[date]) -> None:
        self.missing = missing


@dataclass(frozen=True)
class MartBuild:
    warehouse: Warehouse
    settings: Settings
    mart: Mart
    run_date: date
    permissions: Permissions
    stop: Stop
    validate: Callable[[Staged | None], None] | None = None
    """Raises to keep the staged rows from being published. Without any, it checks the table as it stands."""
    reading: Reading = field(default_factory=Reading)
    unchanged: Unchanged | None = None

    def run(self) -> Built:
        sql = self._placed.sql
        try:
            built = self._attempts()
        except WarehouseError as error:
            is_in_its_sql = error.at and error.at.path == self.mart.path
            at = place_in_original(error.at, sql, self.mart.sql) if error.at and is_in_its_sql else error.at
            raise error if at == error.at else WarehouseError(error.message, at) from None
        if sandbox := self.warehouse.placement.sandbox:
            sandbox.held[self.mart.name] = self.reading.lineage()
        return built

    def _attempts(self) -> Built:
        for _ in range(_MOST_ATTEMPTS - 1):
            try:
                return self._attempt()
            except OvertakenError:
                self.stop.sleep(0.2)
        return self._attempt()

    @cached_property
    def _placed(self) -> Mart:
        return self.warehouse.placement.placed(self.mart)

    def _describe(self) -> TableInfo | None:
        return self.warehouse.describe(self._placed.name, self.stop)

    def _stage(self, mart: Mart) -> Staged:
        return self.warehouse.stage(mart, self.run_date, self.stop.within(mart.settings.timeout))

    def _attempt(self) -> Built:
        info = self._describe()
        if self.mart.mode.keeps_history and not self.permissions.full_refresh:
            info = with_renames(self.warehouse, self.mart, info, self.run_date, self.stop)
        self._guard_history(info)
        if self.mart.mode.keeps_history:
            return self._add_to_history(info)
        held = info.stamp if info else None
        if held:
            self._guard_rollback(held.run_date)
            self._guard_newer_files(held.definition, held.loaded_at)
        receipt, flags = self.reading.begin(held.version if held else 0)
        wanted = (receipt.definition, receipt.lineage)
        is_same = held and receipt.definition and (held.definition, held.lineage) == wanted
        if self.mart.function and is_same and not self.permissions.full_refresh:
            redescribe_function(self.warehouse, self._placed, info, self.stop)
            return Built(None, is_unchanged=True)
        is_again = bool(held and held.run_date >= self.run_date)
        # A table that does not depend on the date is as fresh for the later one that it held.
        is_dated = self.mart.uses_run_date or self.reading.is_dated()
        day = held.run_date if held and is_again and not is_dated and held.run_date <= self._today else self.run_date
        if self.unchanged:
            receipt = receipt._replace(seal=self.unchanged.seal(receipt, self.reading.describe))
            if info and (earlier := self.unchanged.receipt_of(info, receipt.seal)):
                return self._leave_unchanged(info, earlier._replace(loaded_at=receipt.loaded_at), day)
        flags |= {Flag.AGAIN} if is_again and day == self.run_date and self.permissions.is_for_its_date else set()
        details = (receipt.read_at, receipt.definition, receipt.basis, receipt.loaded_at, flags)
        stamp = Stamp(self.mart.mode.stamp, day, *details, follows=held.version if held else 0, lineage=receipt.lineage)
        if self.validate is None:
            rows = self.warehouse.build(self._placed, stamp, info, self.stop.within(self.mart.settings.timeout))
        else:
            staged = self._stage(self._placed)
            self.validate(staged)
            self.warehouse.publish(staged, stamp, None, self.stop)
            rows = staged.rows
        if not self.mart.mode.stores_rows:
            return Built(rows)
        return Built(rows, self._as_written(receipt, rows), is_again and self.permissions.is_for_its_date)

    def _leave_unchanged(self, info: TableInfo, receipt: Receipt, day: date) -> Built:
        """Its rows keep their version, so its readers may be unchanged too. They now stand for this date."""
        assert info.stamp
        assert self.unchanged
        if self.validate and not (receipt.passed and receipt.passed == self.unchanged.suite_digest):
            self.validate(None)
        flags = info.stamp.flags - {Flag.AGAIN} if day > info.stamp.run_date else info.stamp.flags
        stamp = replace(info.stamp, run_date=day, loaded_at=receipt.loaded_at, flags=flags)
        self.warehouse.restamp(self._placed, stamp, info, self.stop)
        return Built(receipt.rows or 0, self._as_written(receipt, receipt.rows), is_unchanged=True)

    def _as_written(self, receipt: Receipt, rows: int | None) -> Receipt:
        with suppress(WarehouseError):  # The rows are published. Without this, they are only built again.
            if receipt.seal and (info := self.warehouse.describe(self._placed.name, Stop(), with_fields=False)):
                return receipt._replace(rows=rows, written=info.version or "")
        return receipt

    @property
    def _today(self) -> date:
        return self.settings.latest_date(datetime.now(UTC))

    def _guard_newer_files(self, definition: str, loaded_at: int) -> None:
        own, own_time = self.reading.definition()
        if own and definition not in (own, "") and loaded_at > own_time:
            raise SupersededError

    def _guard_history(self, info: TableInfo | None) -> None:
        mode = self.mart.mode
        if info is None or mode.is_incremental or self.permissions.full_refresh:
            return
        if info.stamp and stamps_history(info.stamp.mode) and info.stamp.mode != mode.stamp:
            how = f"in mode {info.stamp.mode}" if info.stamp.mode in MODES else "from its own rows"
            fault = f"the table was last built {how}, and mode {mode.name} would replace its history."
            advice = "Is the mart's .yml missing or misnamed?"
        elif info.partitioned and info.stamp is None:
            fault = f"the table is partitioned and martflow never built it, so mode {mode.name} could drop history."
            advice = f"Use mode {' or '.join(name for name, each in MODES.items() if each.is_incremental)}."
        else:
            return
        raise WarehouseError(f"{fault} {advice} {how_to_drop(self.mart)}", Location(self.mart.path))

    def _guard_rollback(self, latest: date | None) -> None:
        allowed = self.permissions.allow_rollback or self.permissions.full_refresh
        depends_on_date = self.mart.uses_run_date or self.mart.mode.keeps_history
        if latest and self.run_date < latest and depends_on_date and not allowed:
            raise RollbackError(
                f"the table holds {latest}, and building {self.run_date} would roll it back. "
                "`martflow repair` fills in missing dates, and `martflow backfill` reloads past ones. "
                "To roll back all the same, add --allow-rollback.",
                Location(self.mart.path),
            )

    def _add_to_history(self, info: TableInfo | None) -> Built:
        mart, mode, drop_rows = self._placed, self.mart.mode, self.permissions.full_refresh
        ledger = read_ledger(self.warehouse, self.mart, mart.name, info, self.stop)
        # A rollback to a real date clears a mistyped one in the future, which would refuse every later run.
        forget_after = self._today if self.permissions.allow_rollback and self.run_date <= self._today else None
        held = {day: each for day, each in ledger.versions.items() if not drop_rows and day <= (forget_after or day)}
        before = ledger.receipt(self.run_date)
        if before.lineage or not self.warehouse.placement.sandbox:  # A clone's receipts are production's.
            self._guard_newer_files(before.definition, before.loaded_at)
        self._guard_date(held)
        receipt, flags = self.reading.begin(ledger.version)
        staged = self._stage(replace(mart, sql=self._with_own_rows(info)) if mode.reads_itself else mart)
        self.reading.confirm()
        new = self._new_rows(staged, info)
        replaced, emptied = mode.replaced(new), mode.emptied(new, own_date_too=self.permissions.must_keep_rows)
        if self.permissions.must_keep_rows:
            self._refuse_to_empty([self.run_date] if drop_rows and before.rows and not staged.rows else emptied)
        is_first = drop_rows or not (ledger.versions or ledger.has_other_rows)
        since = self.reading.first_due() if is_first and not (drop_rows or ledger.version) else None
        increment = Increment(
            ledger.table,
            # Other runs' writes matter only to a mart that builds on its earlier dates.
            expected_version=ledger.version if mode.carries_over else None,
            replaced="TRUE" if drop_rows else replaced,
            receipt=receipt._replace(rows=staged.rows),
            beginning=Beginning(since, is_first, receipt.definition),
            begins_anew=drop_rows or bool(ledger.version and (ledger.has_other_rows or not ledger.versions)),
            adopted=list(held) if ledger.has_other_rows else (),
            forget_up_to=ledger.version if ledger.outdated else 0,
            forget_after=forget_after,
            drop_rows=drop_rows,
            former_ledger=ledger.former,
            checks=mode.checks(new),
        )
        if self.validate:
            self.validate(staged)
        stamp = Stamp(mode.stamp, self.run_date, flags=flags & {Flag.REORDERED}, lineage=receipt.lineage)
        self.warehouse.publish(replace(staged, mart=mart), stamp, increment, self.stop)
        return Built(staged.rows, emptied=emptied)

    def _guard_date(self, held: Mapping[date, int]) -> None:
        mode = self.mart.mode
        if mode.takes_each_date_once and self.run_date in held and not self.permissions.reapply:
            raise AlreadyAppliedError
        if not mode.keeps_dates_apart:
            self._guard_rollback(max(held, default=None))
        elif mode.grain is not DAYS:
            first, last = mode.grain.period(self.run_date)
            self._guard_rollback(
                max((day for day in held if first <= day <= last and held[day] > UNTIMED), default=None)
            )
        if needed := mode.needed_date(self.run_date):
            others = {day: each for day, each in held.items() if day != self.run_date}
            if needed in (missing := missing_dates(self.mart, others, self.run_date - timedelta(days=1))):
                raise PreviousDateMissingError(missing)

    def _refuse_to_empty(self, emptied: Sequence[date]) -> None:
        if emptied:
            raise WarehouseError(
                f"it has rows for {date_spans(list(emptied))}, and its query now gives none, as when a source no "
                "longer has that day. Nothing was changed. If none is right, backfill that date.",
                Location(self.mart.path),
            )

    def _new_rows(self, staged: Staged, info: TableInfo | None) -> NewRows:
        fields, stored = (staged.info or self.warehouse.describe(staged.table, self.stop) or TableInfo(())).fields, None
        is_replaced = self.permissions.full_refresh or (
            info and (info.is_view or any(refused_changes(self.mart, info.fields, fields)))
        )
        if info and not is_replaced:
            stored = StoredRows(self._placed.name, info.fields, info.required_filter, how_to_drop(self.mart))
        return NewRows(
            table=staged.table,
            fields=fields,
            count=staged.rows or 0,
            run_date=self.run_date,
            zone=self.settings.zone,
            at=Location(self.mart.path),
            whereabouts=staged.whereabouts,
            select=cache(lambda sql: self.warehouse.query(Query(sql), self.stop).values),
            stored=stored,
        )

    def _with_own_rows(self, info: TableInfo | None) -> str:
        """The query, with its reads of the mart itself showing what was there before this date."""
        mart = self._placed
        if info is None or self.permissions.full_refresh:
            columns = mart.settings.column_types or {old.name: old.sql_type() for old in (info.fields if info else ())}
            if not columns or not mart.settings.parse:
                raise mart.lacks_first_rows()
            own_rows = no_rows(columns)
        elif mart.settings.parse and (
            visible := mart.mode.visible_own_rows(info.fields, self.run_date, self.settings.zone, Location(mart.path))
        ):
            own_rows = f"(SELECT * FROM {quoted(mart.name)} AS own WHERE {visible})"
        else:
            return mart.sql
        return replace_tables(mart.sql, analyse(mart.sql, mart.path, self.settings.project), {mart.name: own_rows})
