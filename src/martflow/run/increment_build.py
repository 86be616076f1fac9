"""Adds rows to an incremental mart, together with their receipts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cache

from martflow.modes.base import Delete, Insert, NewRows, Statement, StoredRows
from martflow.modes.partition import Partition
from martflow.modes.table import WHAT_FITS
from martflow.problems import Location
from martflow.project.marts import Mart
from martflow.run.alteration import alter, swaps_made
from martflow.run.mart_build import MartBuild
from martflow.run.refusals import forgetting
from martflow.run.renames import take_over
from martflow.sql import days
from martflow.sql.edits import replace_tables
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.sql.recursion import with_columns
from martflow.sql.references import analyse
from martflow.state.partitions import window_of
from martflow.state.receipts import Beginning, Mark, Receipt, Stamp, version_after
from martflow.warehouse.column_change import ColumnChange, swaps
from martflow.warehouse.hashing import row_hash
from martflow.warehouse.ledger import Ledger, read_ledger, unit_of
from martflow.warehouse.protocol import DayWriter, Increment, LedgerChange, Query, Staged, TableInfo, no_rows
from martflow.warehouse.schema_change import how_to_drop, refuse_to_lose_history
from martflow.warehouse.stop import Stop

_MOST_TABLES_COMBINED = 50


@dataclass(frozen=True)
class DateToWrite:
    run_date: date
    receipts: Mapping[date, Receipt]
    """For each partition that it writes: what it reads."""
    query: Callable[[], AbstractContextManager[Mart]]
    """The placed mart, reading its inputs as that date must see them."""
    may_forget_days: bool = False
    """The SQL does not show that it reads all the days that it replaces."""


@dataclass
class Written:
    rows: dict[date, int] = field(default_factory=dict)
    """By run date."""
    emptied: list[date] = field(default_factory=list)
    """The partitions that had rows, and now have none."""


@dataclass(frozen=True)
class IncrementBuild:
    build: MartBuild
    ledger: Ledger
    info: TableInfo | None
    drops_rows: bool = False
    since: date | None = None
    """The first date that was due."""
    flags: frozenset[str] = frozenset()
    confirm: Callable[[], None] = lambda: None
    """Raises OvertakenError if an input has moved since its digests were taken."""

    @property
    def _mart(self) -> Mart:
        return self.build.placed

    def write(self, dates: Sequence[DateToWrite]) -> Written:
        """Several dates are a replay of a cumulative mart, which is published whole."""
        if not self._mart.mode.is_partitioned:
            return self._take_in(dates)
        (only,) = dates
        if written := self._write_directly(only):
            return written
        staged = self._stage(only, self._own_rows(only.run_date, None))
        new = replace(self._new_rows(staged, only.run_date), partitions=list(only.receipts))
        statements = self._mart.mode.statements(new)
        if only.may_forget_days and self._mart.mode.forgets_days(new):
            raise forgetting(self.build.mart)
        receipts, written = self._with_rows(only.receipts, new)
        self._validate(staged, only.run_date)
        before = self.ledger.history.receipts
        replaced = (
            day for day, each in receipts.items() if day in before and each.changed_at != before[day].changed_at
        )
        replaces_history = any(before[day].rows != 0 for day in replaced)
        self._publish(staged, new, receipts, statements, replaces_history)
        return written

    def _write_directly(self, only: DateToWrite) -> Written | None:
        """Rows that no suite must pass, and that replace none, need not be staged."""
        mode, info, warehouse = self._mart.mode, self.info, self.build.warehouse
        is_new = not self.drops_rows and self.ledger.history.receipts.keys().isdisjoint(only.receipts)
        is_plain = not (self.build.validate or mode.reads_itself or only.may_forget_days)
        if not (isinstance(warehouse, DayWriter) and isinstance(mode, Partition) and info and is_new and is_plain):
            return None
        column, change = find_field(info.fields, mode.settings.partition_by or ""), self._column_change(info.fields)
        is_routine = change and not change.is_any and not any(change.refusals())
        if not (is_routine and column and column.declared_type in days.DATE_TYPES):
            return None
        # Once they are written, its own table stands where the staged one would.
        new = self._new_rows(Staged(self._mart, self._mart.name, None, info=info), only.run_date)
        new = replace(new, partitions=list(only.receipts))
        claimed = self._ledger_change(self.ledger, only.receipts, new.fields)
        with only.query() as query:
            count = self.build.replace_days(query, mode.replaced_days(new), self._stamp(only.receipts, new), claimed)
        if count is None:
            return None
        self.confirm()
        receipts, written = self._with_rows(only.receipts, replace(new, count=count))
        self._end_claim(replace(claimed, receipts=receipts))
        return written

    def _end_claim(self, change: LedgerChange) -> None:
        """The rows are published, so a stop no longer applies."""
        self.build.warehouse.change_ledger(replace(change, claims=[*change.claims, change.own_claim]), Stop())

    def _stamp(self, receipts: Mapping[date, Receipt], new: NewRows) -> Stamp:
        lineage = max(each.lineage for each in receipts.values() if each.run_date == new.run_date)
        return Stamp(self._mart.mode.stamp, new.run_date, flags=self.flags, lineage=lineage)

    def _stage(self, each: DateToWrite, own_rows: str | None, tag: str = "") -> Staged:
        with each.query() as query:
            if own_rows:
                analysed = analyse(query.sql, query.path, query.default_project)
                query = replace(query, sql=replace_tables(query.sql, analysed, {query.name: own_rows}))
            query = replace(query, sql=with_columns(query.sql, query.mode.added_columns))
            staged = self.build.stage(query, each.run_date, tag)
        self.confirm()
        return staged

    def _validate(self, staged: Staged, run_date: date) -> None:
        if self.build.validate:
            self.build.validate(staged, run_date)

    def _with_rows(self, receipts: Mapping[date, Receipt], new: NewRows) -> tuple[dict[date, Receipt], Written]:
        """A partition that gets the rows that it had keeps its identity, so that its readers stay current."""
        before = {} if self.drops_rows else self.ledger.history.receipts
        is_rewrite = not before.keys().isdisjoint(receipts)
        if not is_rewrite and len(window_of(self._mart, new.run_date)) == len(receipts) == 1:
            counted = {partition: each._replace(rows=new.count) for partition, each in receipts.items()}
            return counted, Written({new.run_date: new.count})
        staged, stored = self._contents(new, with_stored=is_rewrite)
        written, counted = Written(), {}
        for partition, receipt in receipts.items():
            rows, earlier = staged.get(partition, (0, None))[0], before.get(partition)
            has_same_rows = stored is not None and staged.get(partition) == stored.get(partition)
            # One that has gone from the table is empty there, but its readers saw rows.
            is_same = bool(earlier and earlier.changed_at and has_same_rows and (rows or not earlier.rows))
            changed_at = earlier.changed_at if earlier and is_same else receipt.changed_at
            counted[partition] = receipt._replace(rows=rows, changed_at=changed_at)
            if not rows and stored and partition in stored:
                written.emptied.append(partition)
            written.rows[receipt.run_date] = written.rows.get(receipt.run_date, 0) + rows
        return counted, written

    def _contents(
        self, new: NewRows, with_stored: bool
    ) -> tuple[dict[date, tuple[int, object]], dict[date, tuple[int, object]] | None]:
        """The count and the hash of each partition: among the new rows and, if they can be compared, the stored."""
        column = days.date_field(new.fields, self._mart.settings.partition_by or "", "partition_by", new.at)
        day = days.day_of(column, new.zone, "t")
        grain = self._mart.mode.grain.name
        day = day if grain == "day" else f"DATE_TRUNC({day}, {grain.upper()})"
        window = days.window_of(
            column, min(new.partitions), self._mart.mode.grain.period(max(new.partitions))[1], new.zone
        )
        names = sorted(each.name for each in new.fields)
        change = self._column_change(new.fields)
        can_compare = with_stored and change and not change.is_any
        total = f"SUM({row_hash(names if can_compare else (), 't')})"
        tables = [new.table, *([self._mart.name] if can_compare else [])]
        selects = (
            f"SELECT {side} AS side, {day} AS martflow_day, COUNT(*) AS n, {total} AS total "
            f"FROM {quoted(table)} AS t WHERE {days.within(window, 't')} GROUP BY martflow_day"
            for side, table in enumerate(tables)
        )
        found: list[dict[date, tuple[int, object]]] = [{}, {}]
        for side, partition, rows, hashed in new.select(" UNION ALL ".join(selects)):
            found[side][partition] = (rows, hashed)
        return found[0], found[1] if can_compare else None

    def _take_in(self, dates: Sequence[DateToWrite]) -> Written:
        mode, written, pile = self._mart.mode, Written(), list[Staged]()
        with ExitStack() as passed:
            for number, each in enumerate(dates):
                own_rows = self._own_rows(each.run_date, pile[-1] if pile else None)
                staged = self._stage(each, own_rows, tag="replay" if dates[1:] else "")
                new = self._new_rows(staged, each.run_date)
                mode.statements(new)  # It may refuse the columns.
                if dates[1:]:  # Once the dates are combined, a check could no longer tell them apart.
                    new.require(mode.checks(replace(new, stored=None)))
                self._validate(staged, each.run_date)
                written.rows[each.run_date] = staged.rows or 0
                pile.append(staged)
                if dates[1:]:
                    passed.callback(self.build.warehouse.discard, staged)
                if pile[1:] and (mode.reads_itself or len(pile) == _MOST_TABLES_COMBINED or each is dates[-1]):
                    pile = [self._combined(pile, new, number)]
                    passed.callback(self.build.warehouse.discard, pile[0])
            new = self._new_rows(pile[0], dates[-1].run_date) if dates[1:] else new
            receipts = self._marked({each.run_date: each.receipts[each.run_date] for each in dates}, written, new)
            self._publish(pile[0], new, receipts, mode.statements(new), replaces_history=True)
        return written

    def _combined(self, pile: Sequence[Staged], last: NewRows, number: int) -> Staged:
        if not self._mart.mode.is_incremental:
            return pile[-1]
        query = replace(self._mart, sql=self._mart.mode.combined([each.table for each in pile], last), trees={})
        return self.build.stage(query, last.run_date, f"all{number}")

    def _marked(self, receipts: Mapping[date, Receipt], written: Written, new: NewRows) -> dict[date, Receipt]:
        """Merging a date again removes no key. So a date that may have lost some stays listed."""
        before, marked = self.ledger.history.receipts, {}
        gained = {day: written.rows[day] - ((day in before and before[day].rows) or 0) for day in receipts}
        # If more keys are new than rows have been gained, some have taken the place of others.
        added = 0 if before.keys().isdisjoint(receipts) else self._mart.mode.added_keys(new)
        has_swapped = added > max(0, sum(gained.values()))
        for day, receipt in receipts.items():
            has_lost_keys = day in before and (has_swapped or gained[day] < 0)
            mark = receipt.mark or (Mark.REWRITTEN if has_lost_keys else "")
            marked[day] = receipt._replace(rows=written.rows[day], mark=mark)
        is_whole = before.keys() <= receipts.keys()
        is_clean = (
            self.drops_rows or not self._mart.mode.keeps_old_keys or not any(each.mark for each in marked.values())
        )
        if is_clean or (is_whole and not self._mart.mode.leaves_old_rows(new)):
            return {day: each._replace(mark="") for day, each in marked.items()}
        return marked

    def _publish(
        self,
        staged: Staged,
        new: NewRows,
        receipts: Mapping[date, Receipt],
        statements: Sequence[Statement],
        replaces_history: bool,
    ) -> None:
        """Nothing has changed so far, and the suite has passed."""
        ledger, checks, change = self.ledger, self._mart.mode.checks(new), self._column_change(new.fields)
        is_foreign = self.info is not None and self.info.stamp is None
        if is_foreign:
            self._refuse_to_shrink(new)
        if self.info and (replaces_history or is_foreign or self.drops_rows or (change and change.is_any)):
            self.build.keep()
        if change and change.is_any:
            new.require(checks)
            ledger, checks = alter(self.build, ledger, change), []
        if self.drops_rows:
            statements = [Delete(), next((each for each in statements if isinstance(each, Insert)), Insert())]
        mode, stamp = self._mart.mode, self._stamp(receipts, new)
        increment = Increment(self._ledger_change(ledger, receipts, new.fields), statements, self.drops_rows, checks)
        is_routine = not mode.reads_itself and change and not change.is_any
        replaced = mode.replaced_days(new) if is_routine and isinstance(mode, Partition) else None
        if replaced and self.build.replace_days(staged, replaced, stamp, increment.change) is not None:
            self._end_claim(increment.change)
        else:
            self.build.warehouse.publish(staged, stamp, increment, self.build.stop)

    def _refuse_to_shrink(self, new: NewRows) -> None:
        """Where no .yml says that a mart which reads itself is a `table`, it may have been another tool's increment."""
        if new.stored is None or "mode" in self._mart.settings.model_fields_set:
            return
        ((count,),) = new.select(f"SELECT COUNT(*) FROM {new.stored.rows} AS t")
        if count > new.count:
            fault = f"martflow never built the table, and would replace its {count:,} rows with {new.count:,}."
            raise new.refusal(f"{fault} {WHAT_FITS} If that is meant, set `mode: table`.")

    def _ledger_change(self, ledger: Ledger, receipts: Mapping[date, Receipt], fields: Sequence[Field]) -> LedgerChange:
        mart, history = self.build.mart, ledger.history
        first = min(each.run_date for each in receipts.values())
        since, unit, beginning = min(self.since or first, first), unit_of(mart), history.beginning
        if self.drops_rows:
            beginning = Beginning(since, True, unit, version_after())
        elif ledger.versions is None or beginning.since is None:
            beginning = beginning._replace(since=since, unit=unit)
        beginning = beginning._replace(
            renamed_from=str(mart.former_name or ""), swapped=swaps(mart, fields), unfinished=""
        )
        if self.drops_rows:
            return ledger.replacement(receipts, beginning)
        today = self.build.warehouse.placement.settings.latest_date(datetime.now(UTC))
        # A rollback to a real date clears a mistyped one in the future, which would refuse every later run.
        if self.build.permissions.allow_rollback and first <= today:
            kept = {day: each for day, each in history.receipts.items() if each.run_date <= today}
            if len(kept) < len(history.receipts):
                return ledger.replacement(kept | dict(receipts), beginning)
        # Other runs' writes of other partitions matter only to a mart that builds on its earlier dates.
        return ledger.change(receipts, beginning, guards_all=not mart.mode.builds_side_by_side)

    def _column_change(self, fields: Sequence[Field] | None) -> ColumnChange | None:
        """None if no stored row stays."""
        return None if self.drops_rows else self._change_of_its_table(fields)

    def _change_of_its_table(self, fields: Sequence[Field] | None) -> ColumnChange | None:
        if self.info is None or self.info.is_view:
            return None
        swapped = swaps_made(self.ledger.history.beginning, self.info.fields)
        return ColumnChange(self.build.mart, self.info, fields, swapped)

    def _new_rows(self, staged: Staged, run_date: date) -> NewRows:
        """Raises if they cannot join the stored rows."""
        warehouse, stop, mart = self.build.warehouse, self.build.stop, self.build.mart
        fields, stored = (staged.info or warehouse.describe(staged.table, stop) or TableInfo(())).fields, None
        is_refreshed = self.drops_rows and self.build.permissions.full_refresh
        if not is_refreshed and (change := self._change_of_its_table(fields)):  # A replay may lose no column either.
            refuse_to_lose_history(mart, list(change.refusals()))
        if change := self._column_change(fields):
            rows = change.stored_rows(self._mart.name)
            latest = max((each.run_date for each in self.ledger.history.receipts.values()), default=None)
            stored = StoredRows(rows, change.stored, change.table.required_filter, how_to_drop(mart), latest)
        return NewRows(
            table=staged.table,
            fields=fields,
            count=staged.rows or 0,
            run_date=run_date,
            zone=warehouse.placement.settings.zone,
            at=Location(mart.path),
            whereabouts=staged.whereabouts,
            select=cache(lambda sql: warehouse.query(Query(sql, is_own=True), stop).values),
            stored=stored,
        )

    def _own_rows(self, run_date: date, so_far: Staged | None) -> str | None:
        """For a mart that reads itself: what was there before this date, if that is not simply its table."""
        mart, info = self._mart, self.info
        if not mart.mode.reads_itself:
            return None
        if so_far:
            return quoted(so_far.table)
        if info is None or self.drops_rows:
            columns = mart.settings.column_types or {old.name: old.sql_type() for old in (info.fields if info else ())}
            return no_rows(columns) if columns and mart.settings.parse else mart.first_rows()
        zone = self.build.warehouse.placement.settings.zone
        if (change := self._column_change(None)) is None or not mart.settings.parse:
            return None
        visible = mart.mode.visible_own_rows(change.stored, run_date, zone, Location(mart.path))
        if visible or change.renames:
            return f"(SELECT * FROM {change.stored_rows(mart.name)} AS own WHERE {visible or 'TRUE'})"
        return None


def build_alone(build: MartBuild, run_date: date) -> int | None:
    """Builds one date of a mart that belongs to no run, as for a trial. Its receipts have no digests."""
    mart, info, drops_rows = build.mart, build.describe(), build.permissions.full_refresh
    if not mart.mode.keeps_history:
        held = info.stamp.version if info and info.stamp else 0
        return build.replace_all(
            build.placed, Stamp(mart.mode.stamp, run_date, version_after(held), follows=held), info
        )
    if info is None and mart.former_name and not drops_rows:
        take_over(build.warehouse, mart, run_date, build.stop)
        info = build.describe()
    ledger = read_ledger(build.warehouse, mart, build.placed.name, info, build.stop)
    version = version_after(ledger.version)
    receipts = dict.fromkeys(window_of(mart, run_date), Receipt(run_date.toordinal(), version, version))
    only = DateToWrite(run_date, receipts, lambda: nullcontext(build.placed))
    return IncrementBuild(build, ledger, info, drops_rows).write([only]).rows[run_date]
