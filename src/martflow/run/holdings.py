"""Reads what the marts hold, and what the record adds, to tell what is out of date."""

import math
import threading
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property

from martflow.planning.definitions import Definitions
from martflow.planning.faults import Evidence
from martflow.planning.inputs import Inputs
from martflow.planning.outcomes import Status
from martflow.planning.previous_runs import PreviousRuns
from martflow.planning.receipts import Change, Holding, Occasion, parse_receipts, version_at
from martflow.planning.staleness import Survey
from martflow.planning.timetable import looks_at_the_date
from martflow.problems import WarehouseError
from martflow.project.project import Project
from martflow.record.sandbox import record_of
from martflow.sql.names import TableName
from martflow.warehouse.ledger import Ledger, read_ledger
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.stop import Stop


@dataclass
class Holdings:
    project: Project
    warehouse: Warehouse
    stop: Stop
    first: date | None = None
    """The earliest date of the run that asks."""
    _source_versions: dict[TableName, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.inputs, self._lock = Inputs(self.project), threading.Lock()
        self.definitions = Definitions(self.inputs)
        self.record = record_of(self.project, self.warehouse, self.stop, self.first)

    def info(self, node: str) -> TableInfo | None:
        name = (self.project.marts.get(node) or self.project.sources[node]).name
        return self.warehouse.describe(self.warehouse.placement.read(name), self.stop, with_fields=False)

    def lineage(self, node: str) -> str:
        """What a sandbox would mark the mart with, were it built now."""
        placement = self.warehouse.placement
        return self.definitions.lineage(node, placement.holds) if placement.sandbox else ""

    def is_current(self, node: str) -> bool:
        """Whether a sandbox holds the mart as the files, and its other tables, would have it."""
        sandbox = self.warehouse.placement.sandbox
        held = sandbox and sandbox.held.get(self.project.marts[node].name)
        return bool(held) and held == self.lineage(node)

    def is_unbound(self, view: str) -> bool:
        marts, placement = self.project.marts, self.warehouse.placement
        behind = (marts[each].name for each in (view, *self.inputs.direct(view)) if each in marts)
        return bool(placement.sandbox) and any(map(placement.holds, behind)) and not self.is_current(view)

    def ledger(self, node: str, info: TableInfo | None) -> Ledger:
        mart = self.project.marts[node]
        return read_ledger(self.warehouse, mart, self.warehouse.placement.read(mart.name), info, self.stop)

    @cached_property
    def first_dates(self) -> dict[str, date]:
        return self.record.first_dates()

    def survey(
        self, nodes: Collection[str], previous: PreviousRuns | None = None, kept_date: date | None = None
    ) -> Survey:
        """Of these marts and their ancestors."""
        previous = previous or self.record.previous_runs(only_with_receipts=True)
        survey = Survey(self.inputs, self.definitions, self._evidence(), kept_date)
        wanted = self.project.graph.with_ancestors(self.project.marts.keys() & set(nodes))
        order = [node for node in self.inputs.rank if node in wanted]

        def fetch(node: str) -> Ledger | TableInfo | None:
            info = self.info(node)
            return self.ledger(node, info) if self.project.keeps_history(node) else info

        with ThreadPoolExecutor(at_once := self.warehouse.lookups_at_once) as pool:
            # In batches, which bounds the memory.
            for batch in (order[start : start + 2 * at_once] for start in range(0, len(order), 2 * at_once)):
                for node, found in zip(batch, pool.map(fetch, batch), strict=True):
                    survey.add(node, found.holding() if isinstance(found, Ledger) else _holding(found, previous, node))
        return survey

    def _evidence(self) -> Evidence:
        project, changes, not_arrived = self.project, self.record.changes(), defaultdict(set)
        for (node, day), attempt in self.record.false_starts().items():
            if (source := self._guarded_by(node)) in project.sources and looks_at_the_date(project, node):
                if attempt.status == Status.SUCCEEDED:
                    changes.append(Change(source, Occasion.ARRIVED, day, day, version_at(attempt.ended_at)))
                elif attempt.status != Status.WAIVED:
                    not_arrived[source].add(day)
        # A run for a date that is not due yet, as a mistyped one is, makes it due for no other mart.
        horizon = self.record.latest_date(project.settings.run_date(datetime.now(UTC)))
        return Evidence(horizon, changes, not_arrived, lambda node: self.first_dates.get(node), self.is_unbound)

    def _guarded_by(self, node: str) -> str:
        return str(self.project.validations[node].table) if node in self.project.validations else node

    def last_news(self, node: str, run_date: date) -> float:
        """The version of the last change that the record has of a table. One that is late for this date is about to."""
        with self._lock, suppress(WarehouseError):
            versions, late = self._news
            return math.inf if (node, run_date) in late else versions.get(node, 0)
        return math.inf

    @cached_property
    def _news(self) -> tuple[dict[str, int], set[tuple[str, date]]]:
        starts = [(self._guarded_by(node), day, each) for (node, day), each in self.record.false_starts().items()]
        starts = [each for each in starts if each[0] in self.project.sources]
        news = [(each.version, each.node) for each in self.record.changes() if each.occasion == Occasion.BACKFILL]
        news += [(version_at(each.ended_at), source) for source, _, each in starts]
        late = {(source, day) for source, day, each in starts if each.status != Status.SUCCEEDED}
        return {node: version for version, node in sorted(news)}, late

    def source_version(self, source: str, run_date: date) -> str | None:
        """As it was when this run first asked, since its last probe. For a wildcard, that of the date's shard."""
        name, ready = self.project.sources[source].name, self.project.sources[source].rule.ready
        if name.is_wildcard:
            suffix = run_date.strftime((ready and ready.shard) or "%Y%m%d")
            name = TableName(name.project, name.dataset, name.prefix + suffix[_shared_length(name.prefix, suffix) :])
        if name not in self._source_versions:
            try:
                info = self.warehouse.describe(self.warehouse.placement.read(name), self.stop, with_fields=False)
            except WarehouseError:
                return None  # Its probe, or the query that reads it, says what is wrong.
            self._source_versions[name] = info.version if info else None
        return self._source_versions[name]

    def forget_version(self, source: str) -> None:
        for name in filter(self.project.sources[source].name.matches, list(self._source_versions)):
            self._source_versions.pop(name, None)

    def changed_sources(self, survey: Survey, node: str, run_date: date | None, if_unsure: bool) -> list[str]:
        """Those that have changed since the mart read them: for this date, or else for its latest."""
        held = survey.held.get(node)
        if held is None or self.project.is_view(node) or (day := run_date or held.latest) not in held.versions:
            return []
        read = held.receipts[day].sources if day in held.receipts else {}

        def has_changed(source: str) -> bool:
            now = self.source_version(source, day)
            return now != read[source] if now and read.get(source) else if_unsure

        return [each for each in self.inputs.direct(node) if each in self.project.sources and has_changed(each)]


def _shared_length(prefix: str, suffix: str) -> int:
    """How much of a shard's date the prefix spells already, as `events_2025*` does."""
    return next(length for length in range(len(suffix), -1, -1) if prefix.endswith(suffix[:length]))


def _holding(info: TableInfo | None, previous: PreviousRuns, node: str) -> Holding | None:
    if info is None or (stamp := info.stamp) is None:
        return None
    receipts = parse_receipts(previous.receipts.get(node, ()))
    own = {receipt.read_at: receipt for receipt in receipts}.get(stamp.version)
    return Holding({stamp.run_date: stamp.version}, {stamp.run_date: own} if own else {}, stamp)
