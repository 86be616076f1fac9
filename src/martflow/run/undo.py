"""`martflow undo`: puts back what the last write of each mart replaced, from the clone that was kept before it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from martflow.modes.registry import stamps_history
from martflow.planning.ask import Ask
from martflow.planning.choice import choose
from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.run.keeping import keep
from martflow.run.mart_build import until_not_overtaken
from martflow.run.putting_back import PuttingBack, Source
from martflow.run.stored import Stored
from martflow.sql import days
from martflow.sql.names import quoted
from martflow.state.partitions import first_due, window_of
from martflow.state.receipts import SPOILT, History, Mark, Receipt
from martflow.state.survey import Survey
from martflow.warehouse.kept import Kept, short_id
from martflow.warehouse.ledger import Ledger, ledger_version, unit_of
from martflow.warehouse.protocol import Charge, Query, TableInfo


@dataclass(frozen=True)
class Undone:
    node: str
    kept: Kept
    rows: int = 0
    """Of the clone."""
    lost_dates: list[date] = field(default_factory=list)
    """The run dates that the mart no longer holds."""
    has_same_sql: bool = False
    """The files still have the SQL whose write is undone."""
    earlier: Sequence[Kept] = ()
    built_again: list[date] = field(default_factory=list)
    """By the next night."""
    replaced_again: list[date] = field(default_factory=list)
    """The partitions that lie in the window of its next date."""
    why_copied: str | None = None
    """Why the rows that it replaced could not be kept in a clone."""
    error: str | None = None


@dataclass
class Undo:
    stored: Stored
    run_id: str
    """The undo's own, under which it keeps what it replaces."""
    of_run: str | None = None
    dry_run: bool = False
    charge: Charge = field(init=False)

    def __post_init__(self) -> None:
        self.charge = Charge(self.run_id, "undo", None, self.stored.project.settings.maximum_bytes_billed)
        self._warehouse, self._stop = self.stored.warehouse.on_behalf_of(self.charge), self.stored.stop
        self._placement = self._warehouse.placement

    def of(self, selected: Collection[str]) -> Iterator[Undone]:
        """Parents first, and only those with something to put back."""
        staging, project = self._placement.staging, self.stored.project
        tables = set(self._warehouse.tables(staging.project, staging.dataset))
        clones = {kept for each in tables if (kept := Kept.named(each.table)) and kept.table(self._placement) in tables}
        for node in (each for each in self.stored.inputs.rank if each in selected):
            mart = project.marts[node]
            if own := sorted(each for each in clones if each.is_of(mart.name) and not each.has_expired):
                try:
                    yield from until_not_overtaken(lambda: self._of_mart(mart, own), self._stop)  # noqa: B023
                except WarehouseError as error:
                    yield Undone(node, own[-1], error=str(error))

    def _of_mart(self, mart: Mart, clones: list[Kept]) -> list[Undone]:
        if mart.settings_unreadable:
            raise WarehouseError.of(*mart.problems)
        node, table = str(mart.name), self._placement.written(mart.name)
        info = self._warehouse.describe(table, self._stop)
        ledger = self.stored.ledger(node, table, info) if mart.mode.keeps_history else None
        # An undo that was killed has kept its own clone already, and is only finished.
        unfinished = next(
            (each for each in clones if ledger and ledger.history.beginning.unfinished == _mark(each)), None
        )
        last, clones = clones[-1], [each for each in clones if self._was_replaced(mart, each, info)]
        if (kept := unfinished if unfinished and not self.of_run else self._chosen(clones)) is None:
            return []
        source = self._source(mart, kept)
        earlier = [each for each in clones if each.version < kept.version]
        undone = Undone(node, kept, self._count(source), earlier=earlier)
        present = Source(table, info, ledger.history) if info and ledger else None
        if unfinished:  # What it has left of the table says less than the clone that it made first.
            present = self._source(mart, last)
        if not (self.dry_run or unfinished):
            undone = replace(undone, why_copied=keep(self._warehouse, mart, self.run_id, self._stop))
            doubt_readers(self.stored, node, kept.version)
        putting = PuttingBack(self.stored, self._warehouse, mart, source, info)
        if ledger:
            undone = self._with_receipts(putting, ledger, present, undone)
        elif not self.dry_run:
            putting.whole_table()
        self.stored.forget(node)
        return [undone]

    def _was_replaced(self, mart: Mart, kept: Kept, info: TableInfo | None) -> bool:
        """A clone whose write then failed holds nothing that the table lacks."""
        placement, clone = self._placement, self._warehouse.describe(kept.table(self._placement), self._stop)
        if info is None or clone is None:
            return clone is not None
        if not (mart.mode.keeps_history and info.stamp and stamps_history(info.stamp.mode)):
            return clone.stamp != info.stamp
        ledgers = (placement.ledgers(mart.name)[0], kept.ledger(placement))
        now, then = (ledger_version(self._warehouse, each, self._stop) for each in ledgers)
        return now != then or clone.fields != info.fields

    def _chosen(self, clones: list[Kept]) -> Kept | None:
        """A run that was retried has kept several, of which the first shows what it found."""
        run = short_id(self.of_run) if self.of_run else clones[-1].run if clones else None
        return next((each for each in clones if each.run == run), None)

    def _source(self, mart: Mart, kept: Kept) -> Source:
        table = kept.table(self._placement)
        info = self._warehouse.describe(table, self._stop) or TableInfo(())
        is_other_history = info.stamp and stamps_history(info.stamp.mode) and info.stamp.mode != mart.mode.stamp
        if is_other_history and not mart.mode.is_incremental:
            raise WarehouseError(
                "the kept rows were built in another mode. Revert the mart's files first.", Location(mart.path)
            )
        if not mart.mode.keeps_history:
            return Source(table, info, History())
        return Source(
            table, info, self.stored.ledger(str(mart.name), table, info, kept.ledger(self._placement)).history
        )

    def _count(self, source: Source) -> int:
        if source.info.rows is not None:
            return source.info.rows
        rows = f"{quoted(source.table)} AS t WHERE {days.any_partition(source.info.required_filter, 't')}"
        return int(self._warehouse.query(Query(f"SELECT COUNT(*) FROM {rows}"), self._stop).values[0][0])

    def _with_receipts(self, putting: PuttingBack, ledger: Ledger, present: Source | None, undone: Undone) -> Undone:
        """A partition that got its first rows since has replaced nothing, so it stays if the columns allow."""
        before, now = putting.source.history, present.history.receipts if present else {}
        was_empty = {
            day for day, each in before.receipts.items() if each.rows == 0 and putting.mart.mode.is_partitioned
        }
        added = {day: each for day, each in now.items() if day not in before.receipts or day in was_empty}
        staying = _staying(added, putting.source, present) if present and putting.mart.mode.is_partitioned else {}
        after = replace(before, receipts=dict(sorted({**before.receipts, **staying}.items())))
        in_the_files = self.stored.definitions.in_the_files(undone.node)
        has_same_sql = any(each.definition == in_the_files for each in now.values()) and any(
            each.definition not in ("", in_the_files) for each in list(before.receipts.values())[-1:]
        )
        lost = sorted({each.run_date for day, each in added.items() if day not in staying})
        undone = self._with_next_night(replace(undone, lost_dates=lost, has_same_sql=has_same_sql), after)
        if not self.dry_run:
            putting.with_receipts(ledger, staying, _mark(undone.kept), before.beginning)
        return undone

    def _with_next_night(self, undone: Undone, history: History) -> Undone:
        judge = Survey(self.stored).judge(undone.node, history)
        if judge.through == date.min:
            return undone
        tomorrow = judge.through = judge.through + timedelta(days=1)
        recent = tomorrow - timedelta(days=self.stored.project.settings.catch_up_days)
        ask = Ask(missing_from=recent, stale_from=recent, until=tomorrow - timedelta(days=1))
        window = window_of(judge.mart, first_due(judge.mart, tomorrow))
        replaced = [day for day in window if day in history.receipts]
        return replace(undone, built_again=list(choose(judge, ask, is_forecast=True).builds), replaced_again=replaced)


def _staying(added: Mapping[date, Receipt], kept: Source, present: Source) -> Mapping[date, Receipt]:
    """Their rows fit if columns have only come, or only gone. After a rename, values would be misplaced."""
    old, new = ({(each.name, each.declared_type) for each in one.info.fields} for one in (kept, present))
    were_spoilt, spoilt = (
        {day for day, each in one.history.receipts.items() if each.definition == SPOILT} for one in (kept, present)
    )
    is_swapped = kept.history.beginning.swapped != present.history.beginning.swapped
    if is_swapped or present.info.partition_by != kept.info.partition_by or present.info.is_view:
        return {}
    if old == new:
        return added if spoilt <= were_spoilt else {}
    fits = old < new or new < old
    return {day: each._replace(definition=SPOILT) for day, each in added.items() if fits}


def doubt_readers(stored: Stored, node: str, since: int) -> None:
    """A changed lookup makes nothing stale by itself, but what was looked up since then is now taken back."""
    project, placement = stored.project, stored.warehouse.placement
    showing, pending, readers = {node}, [node], set[str]()
    while pending:
        children = set(project.graph.children[pending.pop()]) - showing
        readers.update(filter(project.keeps_history, children))
        showing |= children - readers
        pending += children - readers
    for reader in sorted(readers & stored.inputs.rank.keys()):
        mart, reads = project.marts[reader], stored.reads.of(reader)
        is_its_own = placement.sandbox is None or placement.holds(mart.name)
        if is_its_own and any(each.input in showing and each.watch for each in reads):
            ledger = stored.ledger(reader, stored.tables.table(reader), stored.tables.info(reader))
            later = {
                day: each for day, each in ledger.history.receipts.items() if each.read_at > since and not each.mark
            }
            if later and mart.settings.restate != "never":
                stale = {day: each._replace(mark=Mark.STALE) for day, each in later.items()}
                beginning = ledger.history.beginning._replace(unit=unit_of(mart))
                stored.warehouse.change_ledger(ledger.change(stale, beginning, guards_all=True), stored.stop)


def _mark(kept: Kept) -> str:
    return f"undo {kept.version}"
