"""Reads an incremental mart's ledger: a receipt for each of its partitions.

Receipts are committed with the mart's rows, or follow them under a claim, so a kill cannot part the two. A ledger is a
small table of its own, because BigQuery limits the statements on any one table.
Its row without a date says how the mart began.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field

from martflow.modes.grain import DAYS, GRAINS
from martflow.modes.registry import stamps_history
from martflow.project.calendar import date_range, date_spans
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.fields import find_field
from martflow.sql.names import TableName, quoted
from martflow.state.partitions import oldest_kept, owner_of
from martflow.state.receipts import UNTIMED, Beginning, Claim, Entry, History, Receipt
from martflow.warehouse.formats import EarlierRows, receipts_by_partition
from martflow.warehouse.protocol import LEDGER_FIELDS, LedgerChange, Query, TableInfo, Warehouse
from martflow.warehouse.stop import Stop
from martflow.warehouse.stored_json import Natural, read_json

_Row = tuple[Any, ...]
_Ordinal = Annotated[int, Field(ge=1, le=date.max.toordinal())]
_StoredReceipt = tuple[_Ordinal, int, Natural, str, int | None, list[Entry] | None, list[Entry] | None, int, str, str]


@dataclass(frozen=True)
class _StoredBeginning:
    since: date | None
    is_own: bool
    unit: str
    at: int
    renamed_from: str = ""
    swapped: tuple[str, ...] = ()
    unfinished: str = ""


@dataclass(frozen=True)
class Ledger:
    table: TableName
    version: int = 0
    history: History = field(default_factory=History)
    versions: Mapping[date, int] | None = None
    """Of each row, if the rows hold `history` as it is. Otherwise the next write must replace them all."""
    is_outdated: bool = False
    """Its rows are of a table that has since been dropped or replaced."""
    former: TableName | None = None
    """Where its rows still are, until its first write copies them."""
    earlier: EarlierRows | None = None
    """What an earlier release wrote, from which `history` was made."""
    damaged: Sequence[date | None] = ()
    """The dates of the rows that cannot be read."""
    claimed: TableName | None = None
    claims: Sequence[Claim] = ()
    """Those on the mart's table. The receipts in `history` that they void are marked already."""

    @property
    def warnings(self) -> Iterator[str]:
        remedy = "The mart's rows are taken as they are, and its next write mends the ledger."
        if dates := [day for day in self.damaged if day]:
            yield f"{self.former or self.table} has a damaged row for {date_spans(dates)}. {remedy}"
        if None in self.damaged:
            yield f"{self.former or self.table} has a damaged row without a date. {remedy}"

    def change(self, receipts: Mapping[date, Receipt], beginning: Beginning, guards_all: bool) -> LedgerChange:
        """Without `guards_all`, other runs may write other partitions meanwhile."""
        held, first, last = self.history.receipts, min(receipts), max(receipts)
        ended = [each for each in self.claims if each.overlaps(first, last) or self._has_its_receipts(each)]
        voids_others = any(each.voided(held).keys() - receipts.keys() for each in ended)
        if self.versions is None or beginning != self.history.beginning or voids_others:
            return self.replacement({**held, **receipts}, beginning)
        change = LedgerChange(
            self.table, receipts, beginning, self.version, former=self.former, claimed=self.claimed, claims=ended
        )
        if guards_all:
            return change
        expected = max(self.versions.get(day, 0) for day in date_range(first, last))
        return replace(change, expected_version=expected, guarded=(first, last))

    def _has_its_receipts(self, claim: Claim) -> bool:
        receipts = map(self.history.receipts.get, date_range(claim.first, claim.last))
        return all(each and each.read_at == claim.version for each in receipts)

    def replacement(self, receipts: Mapping[date, Receipt], beginning: Beginning) -> LedgerChange:
        change = LedgerChange(self.table, receipts, beginning, self.version, replaces_all=True, former=self.former)
        return replace(change, is_outdated=self.is_outdated, claimed=self.claimed, claims=self.claims)


def unit_of(mart: Mart) -> str:
    return mart.mode.grain.name if mart.mode.is_partitioned else "date"


def read_ledger(
    warehouse: Warehouse,
    mart: Mart,
    name: TableName,
    info: TableInfo | None,
    stop: Stop,
    clone: TableName | None = None,
) -> Ledger:
    """`name` and `info` are of the mart's table. For a clone of that, give the `clone` of its ledger."""
    ledger = _as_written(warehouse, mart, name, info, stop, clone)
    receipts, claims = ledger.history.receipts, info.stamp.claims if info and info.stamp else ()
    for claim in claims:
        receipts = {**receipts, **claim.voided(receipts)}
    return replace(ledger, history=replace(ledger.history, receipts=receipts), claimed=name, claims=claims)


def _as_written(
    warehouse: Warehouse, mart: Mart, name: TableName, info: TableInfo | None, stop: Stop, clone: TableName | None
) -> Ledger:
    placement = warehouse.placement.production if name == mart.name else warehouse.placement
    table, former = (clone, None) if clone else placement.ledgers(mart.name)
    is_outdated = info is None or bool(info.stamp and not stamps_history(info.stamp.mode))
    rows = warehouse.small_table(table, LEDGER_FIELDS, stop)
    former = former if rows is None and not is_outdated else None
    if former and (rows := warehouse.small_table(former, LEDGER_FIELDS, stop)) is None:
        former = None
    ledger = _parsed(mart, Ledger(table, former=former), rows or ())
    if ledger.history.receipts and not is_outdated:
        return ledger
    # Whatever its table was meant to hold is still owed.
    owed = [each.run_date for each in ledger.history.receipts.values()] if info is None else []
    since = min(filter(None, [ledger.history.beginning.since, *owed]), default=None) if info is None else None
    found = _partitions_in_table(warehouse, mart, name, stop) if info and not info.is_view else None
    if found and info and info.stamp and is_outdated:
        # It was a `table`. Nothing tells which days have had late rows since, so they are listed, as built by that SQL.
        found = {day: each._replace(definition=info.stamp.definition) for day, each in found.items()}
    since = since if found is not None or is_outdated else ledger.history.beginning.since
    beginning = Beginning() if is_outdated else ledger.history.beginning
    history = History(found or {}, beginning._replace(since=since, is_own=found is None))
    return Ledger(table, ledger.version, history, None, is_outdated and bool(ledger.history.receipts), former)


def ledger_version(warehouse: Warehouse, ledger: TableName, stop: Stop) -> int:
    return max((version or 0 for _, version, _ in warehouse.small_table(ledger, LEDGER_FIELDS, stop) or ()), default=0)


def _parsed(mart: Mart, ledger: Ledger, rows: Sequence[_Row]) -> Ledger:
    dated = sorted((day, version or 0, text or "") for day, version, text in rows if day)
    heads = [text for day, _, text in rows if day is None]
    ledger = replace(ledger, version=max((version or 0 for _, version, _ in rows), default=0))
    beginning = next(filter(None, (read_json(text, _StoredBeginning) for text in heads)), None)
    if beginning is None and not any(text.startswith("[") for _, _, text in dated):
        earlier = EarlierRows.of(heads, dated)
        history = History(receipts_by_partition(mart, earlier), earlier.beginning)
        return replace(ledger, history=history, earlier=earlier, damaged=earlier.damaged)
    receipts, damaged = _receipts(mart, dated)
    damaged += [None] if beginning is None or len(heads) > 1 else []
    began = Beginning(**vars(beginning)) if beginning else Beginning()
    if began.unit != unit_of(mart):
        return replace(ledger, history=History(_regrouped(mart, receipts, began.unit), began), damaged=damaged)
    versions = None if damaged else {day: version for day, version, _ in dated}
    return replace(ledger, history=History(receipts, began), versions=versions, damaged=damaged)


def _receipts(mart: Mart, dated: Sequence[tuple[date, int, str]]) -> tuple[dict[date, Receipt], list[date | None]]:
    """With the partitions whose rows are damaged. Each of those keeps a receipt that has no digests."""
    contents: Sequence[_StoredReceipt | None] | None
    contents = read_json(f"[{','.join(text for _, _, text in dated)}]", list[_StoredReceipt])  # Far quicker.
    if contents is None or len(contents) != len(dated):
        contents = [read_json(text, _StoredReceipt) for _, _, text in dated]  # type: ignore[arg-type]
    receipts, damaged = {}, list[date | None]()
    for (day, version, _), content in zip(dated, contents, strict=True):
        if content:
            receipts[day] = Receipt._make(content)
        else:
            owner = owner_of(mart, day, dated[-1][0]) or day
            receipts[day] = Receipt(owner.toordinal(), version or UNTIMED, version or 1)
        if not (content and version):
            damaged.append(day)
    return receipts, damaged


def _regrouped(mart: Mart, receipts: Mapping[date, Receipt], unit: str) -> dict[date, Receipt]:
    """After a change of mode or of grain, a receipt no longer tells how many rows its partition has."""
    regrouped, before, grains = {}, GRAINS.get(unit, DAYS), list(GRAINS.values())
    for first, receipt in receipts.items():
        last = max(first, min(before.period(first)[1], receipt.run_date))
        for day in date_range(first, last):
            is_finer = grains.index(mart.mode.grain) < grains.index(before)
            run_date = (owner_of(mart, day, receipt.run_date) or day) if is_finer else receipt.run_date
            regrouped[mart.mode.grain.period(day)[0]] = receipt._replace(day=run_date.toordinal(), rows=None)
    return regrouped


def _partitions_in_table(warehouse: Warehouse, mart: Mart, name: TableName, stop: Stop) -> dict[date, Receipt] | None:
    """Of a table that something else has filled. None if it has no rows. Only partitions tell their dates."""
    found = _days_in_table(warehouse, mart, name, stop)
    if not found:
        return None
    # A day such as 0001-01-01 or 9999-12-31 stands for "unknown", and was never a run date.
    oldest, today = date(1971, 1, 1), warehouse.placement.settings.latest_date(datetime.now(UTC))
    real = sorted(day for day in found if day and oldest <= day <= today)
    grain, receipts = mart.mode.grain, {}
    for day in real:
        partition = grain.period(day)[0]
        written_by = max(real[-1], grain.period(real[-1], -mart.settings.partition_window[1])[0])
        if owner := owner_of(mart, partition, written_by):
            receipts[partition] = Receipt(owner.toordinal(), changed_at=1)
    return receipts


def gone_partitions(
    warehouse: Warehouse, mart: Mart, name: TableName, info: TableInfo, history: History, stop: Stop
) -> frozenset[date]:
    """Those that had rows, have not expired, and have none now. The table's count of rows tells whether to look."""
    oldest = oldest_kept(mart, datetime.now(UTC).date() + timedelta(days=2)) if info.loses_rows else date.min
    counts = {day: each.rows for day, each in history.receipts.items() if day >= oldest}
    expected = sum(filter(None, counts.values()))
    if info.rows is None or info.rows == expected or not expected or not mart.mode.is_partitioned:
        return frozenset()
    # More rows than expected are no news while some counts are unknown, or old partitions are expiring.
    is_worth_a_scan = info.rows < expected or not (None in counts.values() or info.loses_rows)
    found = _days_in_table(warehouse, mart, name, stop, is_worth_a_scan)
    if found is None or found == {None}:
        return frozenset()
    there = {mart.mode.grain.period(day)[0] for day in found if day}
    return frozenset(day for day, rows in counts.items() if rows and day not in there)


def _days_in_table(
    warehouse: Warehouse, mart: Mart, name: TableName, stop: Stop, may_scan: bool = True
) -> set[date | None] | None:
    """The days that have rows. A row with no day, as in a table that is not partitioned by time, gives None."""
    info, zone = warehouse.describe(name, stop) or TableInfo(()), warehouse.placement.settings.zone
    column = find_field(info.fields, mart.settings.partition_by or "") if mart.mode.is_partitioned else None
    rows = f"FROM {quoted(name)} AS t WHERE {days.any_partition(info.required_filter, 't')}"
    if column is None or column.declared_type not in days.DATE_TYPES:
        return {None} if warehouse.query(Query(f"SELECT 1 {rows} LIMIT 1", path=mart.path), stop).values else set()
    has_utc_days = column.type != "TIMESTAMP" or zone.key == "UTC"
    marks = warehouse.partitions(name, stop) if has_utc_days else None
    if marks and marks.is_settled and marks.column.lower() == column.name.lower() and marks.days:
        return {day for day, mark in marks.days.items() if mark.rows != 0}
    if not may_scan:
        return None
    query = Query(f"SELECT DISTINCT {days.day_of(column, zone, 't')} {rows}", path=mart.path)
    return {day for (day,) in warehouse.query(query, stop).values}
