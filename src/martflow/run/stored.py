"""The facts from which verdicts are made, read from the warehouse and the record."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache

from martflow.planning.deadlines import due_by_the_calendar
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.record.sandbox import record_of
from martflow.run.look import Focus, focus_of
from martflow.run.looks import Looks
from martflow.run.rejections import Rejections
from martflow.run.tables import Tables
from martflow.run.watches import Watches
from martflow.sql.names import TableName
from martflow.state.digests import Days
from martflow.state.inputs import Inputs
from martflow.state.reads import Reads
from martflow.state.receipts import History, Stamp
from martflow.warehouse.formats import EarlierNews, EarlierRows, StoredDefinitions, receipts_by_partition
from martflow.warehouse.ledger import Ledger, gone_partitions, read_ledger
from martflow.warehouse.notes import Notes
from martflow.warehouse.protocol import Charge, TableInfo, Warehouse
from martflow.warehouse.restrictions import Restrictions, describe_in
from martflow.warehouse.stop import Stop

_STARTED = "started"


def now() -> datetime:
    """The clock by which dates fall due."""
    return datetime.now(UTC)


def goes_by_the_calendar(project: Project, target: str | None) -> bool:
    """In production a date falls due, and passes, whether or not a run has been started for it."""
    return project.settings.find_target(target or project.settings.target).is_production


class Stored:
    """As it is made, it suits `status`: it hashes nothing, and dates fall due by the calendar in production."""

    def __init__(
        self,
        project: Project,
        warehouse: Warehouse,
        target: str | None,
        stop: Stop,
        first: date | None = None,
    ) -> None:
        self.charge = Charge(node="watching", maximum_bytes_billed=project.settings.maximum_bytes_billed)
        """For the scans and the metadata that tell what has changed."""
        self.project, self.warehouse, self.stop = project, warehouse.on_behalf_of(self.charge), stop
        self.inputs = Inputs(project)
        self.definitions = StoredDefinitions(self.inputs)
        self.record, self.notes = record_of(project, warehouse, stop, first), Notes(warehouse, stop)
        self.rejections = Rejections(self.notes, warehouse.placement)
        self.tables = Tables(self.definitions, self.warehouse, stop)
        self.reads = Reads(self.inputs, self.tables.fields)
        self.restrictions = Restrictions(project, self._described)
        self.focus: Focus | None = None
        self.looks = Looks(self.tables, Watches(self.reads, self.tables.fields), self.notes, self._focus)
        self.asked_through: date | None = None
        """A run that names dates counts those as due, and none by the calendar."""
        self.damaged: set[str] = set()
        self.has_a_calendar = goes_by_the_calendar(project, target)
        self._earlier = EarlierNews(self.reads, self.record.production, lru_cache(32)(self._earlier_rows))
        self._fetched: dict[str, History] = {}
        watched = (*project.sources, *filter(project.keeps_history, project.marts))
        warehouse.expect_partitions(map(self.tables.table, watched))

    def warnings(self) -> list[str]:
        label, failures = self.project.label, sorted(self.looks.failures.items())
        unseen = (
            f"{label(node)} cannot be watched, so late rows of it would go unseen: {why}" for node, why in failures
        )
        return [*sorted(self.damaged | self.notes.damaged), *self.record.damaged(), *unseen]

    def forget(self, node: str) -> None:
        """Its table may have changed."""
        self.tables.forget(node)
        self.looks.forget(node)
        self.restrictions.forget(self.tables.name(node))
        self._fetched.pop(node, None)

    def _described(self, name: TableName) -> TableInfo | None:
        if str(name) in self.project.graph.parents:
            return self.tables.info(str(name), with_fields=True)
        return describe_in(self.warehouse, self.warehouse.placement, name, self.stop)

    @cached_property
    def started(self) -> date | None:
        """The latest date for which a run has been started. One that is not due yet, as if mistyped, does not count."""
        noted = None if self.warehouse.placement.sandbox else self.notes.get(_STARTED, date)
        return max(filter(None, [noted, self.record.latest_date(self.project.settings.run_date(now()))]), default=None)

    def start(self, day: date) -> None:
        if day <= self.project.settings.run_date(now()):
            self.started = max(day, self.started or day)
            self.notes.set(_STARTED, str(self.started))

    def through(self, node: str) -> date | None:
        if self.asked_through:
            return max(self.asked_through, self.started or date.min)
        return max(filter(None, [self.started, self._calendar.get(node)]), default=None)

    @cached_property
    def _calendar(self) -> dict[str, date]:
        return due_by_the_calendar(self.project, now()) if self.has_a_calendar else {}

    def _focus(self) -> Focus:
        return self.focus or focus_of(self.started or now().date(), self.project.settings.catch_up_days, hashes=False)

    def first_planned(self, node: str) -> date | None:
        """A renamed mart's history is due, whether a run has come to it or not."""
        mart, through = self.project.marts[node], self.through(node)
        if mart.former_name and through:
            return mart.settings.last_due(through)
        return self._first_dates.get(node)

    @cached_property
    def _first_dates(self) -> dict[str, date]:
        return self.record.first_dates()

    def read_ahead(self, nodes: Sequence[str]) -> Iterator[str]:
        at_once = self.warehouse.lookups_at_once
        if at_once == 1 or len(nodes) < 2:
            yield from nodes
            return
        with ThreadPoolExecutor(at_once) as pool:
            # In batches, which bounds the memory.
            for batch in (nodes[start : start + 2 * at_once] for start in range(0, len(nodes), 2 * at_once)):
                list(pool.map(self._fetch, batch))
                try:
                    yield from batch
                finally:
                    for node in batch:
                        self._fetched.pop(node, None)

    def _fetch(self, node: str) -> None:
        self.tables.info(node)
        for source in self.inputs.sources(node):
            self.tables.version(source)
        if self.project.keeps_history(node):
            history = self._fetched[node] = self.history(node)
            latest = history.receipts[max(history.receipts)] if history.receipts else None
            for name, key, *_ in (latest and latest.reads) or ():
                if key:
                    self.days(name, key)

    def history(self, node: str) -> History:
        return self._fetched.get(node) or self.ledger(node, self.tables.table(node), self.tables.info(node)).history

    def ledger(self, node: str, table: TableName, info: TableInfo | None, clone: TableName | None = None) -> Ledger:
        mart = self.project.marts[node]
        ledger = read_ledger(self.warehouse, mart, table, info, self.stop, clone)
        receipts = ledger.history.receipts
        if ledger.earlier:
            receipts = receipts_by_partition(mart, self._earlier.applied_to(node, ledger.earlier))
        stored = {each.definition for each in receipts.values()}
        present = {each: self.definitions.translated(node, each) for each in stored}
        if any(old != new for old, new in present.items()):
            receipts = {day: each._replace(definition=present[each.definition]) for day, each in receipts.items()}
        self.damaged.update(ledger.warnings)
        history = replace(ledger.history, receipts=receipts)
        gone = gone_partitions(self.warehouse, mart, table, info, history, self.stop) if info else frozenset[date]()
        return replace(ledger, history=replace(history, gone=gone))

    def _earlier_rows(self, node: str) -> EarlierRows:
        mart, info = self.project.marts[node], self.tables.info(node)
        receipts = read_ledger(self.warehouse, mart, self.tables.table(node), info, self.stop).history.receipts
        return EarlierRows({day: each for day, each in receipts.items() if each.reads is None})

    def stamp(self, node: str) -> Stamp | None:
        return self.tables.stamp(node)

    def version(self, node: str) -> str | None:
        return self.tables.version(node)

    def days(self, node: str, key: str) -> tuple[Days, bool] | None:
        return self.looks.days(node, key)

    def was_stale(self, table: str) -> bool:
        stamp = self.stamp(table)
        return stamp is not None and self._earlier.was_stale(table, stamp)

    def lineage(self, node: str) -> str:
        """What a sandbox would mark the mart with, were it built now."""
        placement = self.warehouse.placement
        return self.definitions.lineage(node, placement.holds) if placement.sandbox else ""

    def is_in_the_sandbox(self, node: str) -> bool:
        """Whether a sandbox holds the mart as the files, and its other tables, would have it."""
        sandbox = self.warehouse.placement.sandbox
        held = sandbox and sandbox.held.get(self.project.marts[node].name)
        return bool(held) and held == self.lineage(node)

    def rejecting_suite(self, view: str) -> str | None:
        project = self.project
        shown = () if project.marts[view].function else (view, *self.inputs.views(view), *self.inputs.sources(view))
        guarded = (each for each in shown if suite_id(each) in project.validations)
        return next((suite_id(each) for each in guarded if self.rejections.shown_dates(each)), None)

    def is_unbound(self, view: str) -> bool:
        marts, placement = self.project.marts, self.warehouse.placement
        behind = (marts[each].name for each in (view, *self.inputs.direct(view)) if each in marts)
        return bool(placement.sandbox) and any(map(placement.holds, behind)) and not self.is_in_the_sandbox(view)
