"""The one module that knows what formats 1 and 2 stored. It converts that as it is read.

Their ledgers had a row for each run date, with no digests. Format 1 had no receipts at all, and counted its versions
from 1. Format 2 kept some reasons for staleness in the run record. A mart's first write replaces its whole ledger, and
from then on nothing here is asked about it but its older definitions.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from martflow.modes.grain import DAYS
from martflow.project.calendar import date_range
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.sql.edits import folded_code_of
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.sql.offsets import OWN_DATE, Span
from martflow.state.definitions import Definitions, digest
from martflow.state.inputs import Inputs
from martflow.state.partitions import owner_of, window_of
from martflow.state.reads import How, Reads
from martflow.state.receipts import UNTIMED, Beginning, Mark, Receipt, Stamp, version_at
from martflow.warehouse.stored_json import read_json

_OFF_DATE_OR_AHEAD = frozenset("oh")
_BASIS_LENGTH = 10
_CHANGES = "changes"
_CHANGE_FIELDS = (
    Field("run_date", "DATE"),
    Field("last_date", "DATE"),
    Field("node_id", "STRING"),
    Field("occasion", "STRING"),
    Field("version", "INT64"),
)


@dataclass(frozen=True)
class _EarlierHead:
    since: date | None = None
    is_own: bool = False
    definition: str = ""


@dataclass(frozen=True)
class _EarlierReceipt:
    read_at: int = 0
    definition: str = ""
    rows: int | None = 0
    loaded_at: int = 0
    off_date: tuple[str, ...] = ()
    ahead: tuple[str, ...] = ()
    lineage: str = ""


class EarlierRows(NamedTuple):
    receipts: Mapping[date, Receipt]
    """By run date. Each `changed_at` is the version of its row."""
    beginning: Beginning = Beginning()
    damaged: Sequence[date | None] = ()

    @classmethod
    def of(cls, heads: Sequence[str | None], rows: Sequence[tuple[date, int, str]]) -> "EarlierRows":
        """A damaged receipt is as good as none, which is what format 1 had."""
        text = next(filter(None, heads), None)
        stored_head = read_json(text, _EarlierHead)
        head, receipts = stored_head or _EarlierHead(), {}
        damaged: list[date | None] = [None] if text and not stored_head else []
        for day, version, text in rows:
            stored = read_json(text, _EarlierReceipt) if text else None
            given = stored or _EarlierReceipt(rows=None)
            damaged += [day] if not version or (text and not stored) else []
            receipts[day] = Receipt(
                day.toordinal(),
                read_at=given.read_at or UNTIMED + version % UNTIMED,
                changed_at=version or 1,
                definition=given.definition or head.definition,
                rows=given.rows,
                loaded_at=given.loaded_at,
                mark=Mark.STALE if given.off_date or given.ahead else "",
                lineage=given.lineage,
            )
        return cls(receipts, Beginning(head.since, head.is_own), damaged)


def receipts_by_partition(mart: Mart, earlier: EarlierRows) -> dict[date, Receipt]:
    """A partition gets the receipt of the date that wrote it last."""
    by_date = earlier.receipts
    if mart.settings.partition_window == (0, 0) and mart.mode.grain is DAYS:
        return dict(by_date)
    writers = defaultdict[date, list[Receipt]](list)
    for day, receipt in by_date.items():
        for partition in window_of(mart, day):
            writers[partition].append(receipt)
    converted, through = {}, max(by_date, default=date.min)
    for partition, covering in sorted(writers.items()):
        receipts = [each for each in covering if each.changed_at] or covering  # An accepted gap wrote nothing.
        # Format 1 promised no order between overlapping windows.
        last = max(receipts, key=lambda each: (max(each.changed_at, UNTIMED), each.day))
        is_overwritten = last.day < receipts[-1].day and mart.mode.grain is DAYS
        owner = owner_of(mart, partition, through) if mart.mode.grain is DAYS else None
        converted[partition] = last._replace(
            day=max(last.day, owner.toordinal() if owner else 0),
            # Its readers were not stale for what a later date's window wrote.
            changed_at=receipts[0].changed_at if mart.mode.grain is DAYS else last.changed_at,
            rows=last.rows if len(window_of(mart, last.run_date)) == 1 else None,
            mark=Mark.STALE if is_overwritten else last.mark,
        )
    return converted


def _earlier_definition(mart: Mart) -> str:
    settings, code = mart.settings, folded_code_of(mart.sql)
    window = (settings.partition_by, settings.partition_window) if mart.mode.is_partitioned else None
    if mart.mode.grain is not DAYS:
        return digest(code, settings.mode, window, mart.mode.grain.name)
    if mart.function:
        return digest(code, folded_code_of(mart.function.signature))
    return digest(code, settings.mode, window, settings.unique_key)


class _EarlierDefinitions(Definitions):
    def parts(self, node: str) -> list[str]:
        return [each for each in super().parts(node) if self._project.is_view(each)]


class StoredDefinitions(Definitions):
    """It also knows the present SQL by the digests that an earlier release gave it."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self._earlier = _EarlierDefinitions(inputs, _earlier_definition)

    def translated(self, node: str, stored: str) -> str:
        present = self.in_the_files(node)
        return present if stored not in ("", present) and stored == self._earlier.in_the_files(node) else stored

    def translated_lineage(self, node: str, stored: str, is_held: Callable[[TableName], bool]) -> str:
        own, _, above = stored.partition("-")
        if own != self._earlier.own(node):
            return stored
        is_same = stored == self._earlier.lineage(node, is_held)
        return self.lineage(node, is_held) if is_same else f"{self.own(node)}-{above}"


class RecordRows(Protocol):
    def small_table(self, table: str, fields: Sequence[Field]) -> list[tuple[Any, ...]]: ...
    def select(self, table: str, columns: str, rest: str) -> list[dict[str, Any]]: ...


class EarlierNews:
    """What format 2 called stale, by its record and by the versions of marts that are now watched by their rows."""

    def __init__(self, reads: Reads, record: RecordRows, rows_of: Callable[[str], EarlierRows]) -> None:
        self._reads, self._record, self._rows_of = reads, record, rows_of
        self._project: Project = reads.inputs.project

    def applied_to(self, node: str, earlier: EarlierRows) -> EarlierRows:
        receipts = dict(earlier.receipts)
        for day, version in self._changes["accepted", node].items():
            was = receipts.get(day) or Receipt(day.toordinal(), rows=0)
            if version > was.read_at:
                receipts[day] = was._replace(read_at=version, mark=Mark.ACCEPTED)
        news = [(self._changes["backfill", node], OWN_DATE), *self._news_above(node)]
        for versions, span in (each for each in news if each[0]):
            newest = max(versions.values())
            for day, receipt in receipts.items():
                if newest > receipt.read_at and _newest(versions, day, span) > receipt.read_at:
                    receipts[day] = receipt._replace(mark=Mark.STALE)
        return EarlierRows(dict(sorted(receipts.items())))

    def was_stale(self, table: str, stamp: Stamp) -> bool:
        if len(stamp.reads) != _BASIS_LENGTH or self._project.is_view(table):
            return False
        sources = self._reads.inputs.sources(table)
        news = [self._changes[occasion, each] for each in sources for occasion in ("backfill", "arrived")]
        is_reloaded = any(_newest(each, stamp.run_date, Span(-math.inf, 0)) > stamp.version for each in news)
        return is_reloaded or bool(stamp.flags & _OFF_DATE_OR_AHEAD)

    def _news_above(self, node: str) -> Iterator[tuple[Mapping[date, int], Span]]:
        project, reads = self._project, self._reads.of(node)
        is_snapshot = all(each.how is How.LOOKUP for each in reads)
        for read in reads:
            span = read.span if read.how is How.DATED else OWN_DATE if is_snapshot else Span(-math.inf, 0)
            for origin in [*read.via, *self._behind(read.input)] if read.watch else read.via:
                if not project.keeps_history(origin):
                    yield self._changes["backfill", origin], span
                    yield self._changes["arrived", origin], span
                    yield self._changes["published again", origin], OWN_DATE
                elif origin != node:
                    yield {day: each.changed_at for day, each in self._rows_of(origin).receipts.items()}, span

    def _behind(self, node: str) -> set[str]:
        """It, and all that reaches it through views and `table` marts."""
        found, pending = set[str](), [node]
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += () if self._project.keeps_history(each) else self._project.graph.parents[each]
        return found

    @cached_property
    def _changes(self) -> dict[tuple[str, str], dict[date, int]]:
        """By occasion and node: the version of the last such change of each date."""
        found = defaultdict[tuple[str, str], dict[date, int]](dict)
        rows = [each for each in self._record.small_table(_CHANGES, _CHANGE_FIELDS) if None not in each]
        for first, last, node, occasion, version in sorted(rows, key=lambda each: each[-1]):
            found[occasion, node] |= dict.fromkeys(date_range(first, last), version)
        for (node, day), version in self._late_arrivals().items():
            validation = self._project.validations.get(node)
            found["arrived", str(validation.table) if validation else node][day] = version
        return found

    def _late_arrivals(self) -> dict[tuple[str, date], int]:
        """When each source, or its suite, first passed for a date for which it had been late or rejected."""
        rest = (
            "WHERE kind != 'mart' AND format_version = 2 AND ended_at IS NOT NULL "
            "AND (status IN ('succeeded', 'failed', 'waived') OR (kind = 'source' AND status = 'cancelled')) "
            "QUALIFY FIRST_VALUE(status) OVER (PARTITION BY node_id, run_date ORDER BY ended_at) != 'succeeded' "
            "ORDER BY ended_at DESC"
        )
        rows = self._record.select("node_outcomes", "node_id, run_date, status, ended_at", rest)
        passed = (row for row in rows if row["status"] == "succeeded" and self._is_dated_guard(row["node_id"]))
        return {(row["node_id"], row["run_date"]): version_at(row["ended_at"]) for row in passed}

    def _is_dated_guard(self, node: str) -> bool:
        if source := self._project.sources.get(node):
            return source.rule.ready is not None
        suite = self._project.validations.get(node)
        return bool(suite and str(suite.table) in self._project.sources and suite.looks_at_the_date)


def _newest(versions: Mapping[date, int], run_date: date, span: Span) -> int:
    return max((each for day, each in versions.items() if span.first <= (day - run_date).days <= span.last), default=0)
