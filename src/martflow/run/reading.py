"""Notes, for its receipt, what a mart is about to read, and refuses inputs that would give it wrong rows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

from martflow.planning.inputs import Feed
from martflow.planning.receipts import UNTIMED, Flag, OvertakenError, Receipt, Stamp, missing_dates, version_after
from martflow.problems import Location, WarehouseError
from martflow.run.holdings import Holdings
from martflow.sql.column_order import OrderUse, order_use
from martflow.sql.offsets import OWN_DATE
from martflow.warehouse.protocol import TableInfo


class ParentLacksDateError(Exception):
    """The message is for the user."""


class Reading:
    """What a build asks of the run around it. These answers are for a mart that is built by itself."""

    def definition(self) -> tuple[str, int]:
        """The mart's, and when its file was read."""
        return "", 0

    def lineage(self) -> str:
        """Empty outside a sandbox."""
        return ""

    def is_dated(self) -> bool:
        """Whether its rows depend on the date through another table."""
        return False

    def describe(self, node: str) -> TableInfo | None:
        """A table that it reads, as it was just before the query."""
        return None

    def first_due(self) -> date | None:
        return None

    def begin(self, after: int) -> tuple[Receipt, frozenset[Flag]]:
        """Called just before the query. The receipt's version must come after `after`."""
        return Receipt(version_after(after)), frozenset()

    def confirm(self) -> None:
        """Raises OvertakenError if the query may have read another date's rows."""


@dataclass
class RunReading(Reading):
    holdings: Holdings
    node: str
    run_date: date
    loaded_at: int
    built_first: Collection[str]
    """The nodes that this run has seen to for the date."""
    was_never_built: bool
    _infos: dict[str, TableInfo | None] = field(default_factory=dict)

    def definition(self) -> tuple[str, int]:
        return self.holdings.definitions.in_the_files(self.node)[0], self.loaded_at

    def lineage(self) -> str:
        return self.holdings.lineage(self.node)

    def is_dated(self) -> bool:
        return self.node in self.holdings.inputs.dated_tables

    def first_due(self) -> date | None:
        return self.holdings.first_dates.get(self.node) if self.was_never_built else None

    def begin(self, after: int) -> tuple[Receipt, frozenset[Flag]]:
        holdings, project, inputs = self.holdings, self.holdings.project, self.holdings.inputs
        self._infos.clear()
        feeds = [] if project.is_view(self.node) else inputs.feeds(self.node)
        versions, off_date = dict[str, int](), list[str]()
        ahead = [feed.origin for feed in feeds if self._was_read_ahead(feed)]
        for feed in filter(self._must_look_at, feeds):
            if project.keeps_history(feed.origin):
                version, is_ahead = self._read_history(feed)
                ahead += [feed.origin] if is_ahead else []
            else:
                stamp = self._stamp(feed.origin)
                version = stamp.version if stamp else UNTIMED
                off_date += [feed.origin] if stamp and self._is_off_date(feed, stamp) else []
            if not feed.via:
                versions.setdefault(feed.origin, version)
        direct = (feed.origin for feed in feeds if not feed.via)
        sources = {each: holdings.source_version(each, self.run_date) for each in direct if each in project.sources}
        definition, basis = holdings.definitions.as_published(self.node, self._basis)
        flags = {Flag.OFF_DATE: off_date, Flag.AHEAD: ahead, Flag.REORDERED: self._takes_over_a_wrong_order()}
        receipt = Receipt(
            read_at=version_after(after, *versions.values()),
            loaded_at=self.loaded_at,
            definition=definition,
            basis=basis,
            inputs=versions,
            sources=sources,
            off_date=sorted({*off_date}),
            ahead=sorted({*ahead}),
            lineage=self.lineage(),
        )
        return receipt, frozenset(flag for flag, is_set in flags.items() if is_set)

    def confirm(self) -> None:
        for table in self.holdings.inputs.dated_tables.intersection(self.holdings.inputs.tables(self.node)):
            info = self.holdings.info(table)
            if (info and info.stamp) != self._stamp(table):
                raise OvertakenError

    def _must_look_at(self, feed: Feed) -> bool:
        """Behind a table, only what could be of another date."""
        inputs, origin = self.holdings.inputs, feed.origin
        if not feed.via or origin not in inputs.project.marts:
            return origin in inputs.project.marts
        if feed.weekly_tables:
            return False  # They have long since read it.
        return (
            origin in inputs.dated_tables
            or inputs.shows_one_state(origin)
            or (inputs.project.keeps_history(origin) and origin not in self.built_first)
        )

    def _was_read_ahead(self, feed: Feed) -> bool:
        """By a weekly table, which then shows those rows all week."""
        stamps = map(self._stamp, feed.weekly_tables) if self.holdings.inputs.shows_one_state(feed.origin) else ()
        return any(stamp and Flag.AHEAD in stamp.flags for stamp in stamps)

    def describe(self, node: str) -> TableInfo | None:
        if node not in self._infos:
            self._infos[node] = self.holdings.info(node)
        return self._infos[node]

    def _stamp(self, node: str) -> Stamp | None:
        return info.stamp if (info := self.describe(node)) else None

    def _read_history(self, feed: Feed) -> tuple[int, bool]:
        """Its version, and whether later dates have changed the rows that this one needs."""
        project, inputs = self.holdings.project, self.holdings.inputs
        parent, ledger = project.marts[feed.origin], self.holdings.ledger(feed.origin, self.describe(feed.origin))
        due = parent.settings.last_due(self.run_date)
        if due not in ledger.versions and due in missing_dates(parent, ledger.versions, due):
            self._refuse_if_it_matters(feed.origin, due, f"lacks {due}")
        if not inputs.shows_one_state(feed.origin) or max(ledger.versions, default=due) <= due:
            return ledger.version, False
        is_replayed = feed.span == OWN_DATE and ledger.versions.get(due) == ledger.version
        return ledger.version, not is_replayed

    def _is_off_date(self, feed: Feed, stamp: Stamp) -> bool:
        inputs, table = self.holdings.inputs, feed.origin
        due, is_dated = inputs.project.marts[table].settings.last_due(self.run_date), table in inputs.dated_tables
        if Flag.WRITING in stamp.flags:
            state = "is being written, or its last write was interrupted"
        elif stamp.run_date < due:
            state = f"holds {stamp.run_date}, not {due}"
        elif stamp.run_date > due and is_dated:
            if inputs.project.keeps_history(self.node):
                raise WarehouseError(
                    f"it needs {inputs.project.label(table)} as of {due}, which holds {stamp.run_date} by now. "
                    "`martflow repair` builds both for each date that is missing or stale.",
                    Location(inputs.project.marts[self.node].path),
                )
            return True
        elif Flag.OFF_DATE in stamp.flags:
            state = "was built from a table of another date"
        elif is_dated and any(self._version(each) > stamp.version for each in self._dated_on_the_same_days(table)):
            state = "is older than a table that it is built from"
        else:
            return False
        self._refuse_if_it_matters(table, due if is_dated else None, state)
        return True

    def _dated_on_the_same_days(self, table: str) -> set[str]:
        inputs = self.holdings.inputs
        is_read_on_its_day = inputs.outlasts_its_inputs(self.node) and not inputs.project.marts[table].settings.run_on
        return inputs.dated_tables.intersection(inputs.tables(table)) if is_read_on_its_day else set()

    def _basis(self, node: str) -> str:
        return stamp.basis if (stamp := self._stamp(node)) else ""

    def _version(self, table: str) -> int:
        return stamp.version if (stamp := self._stamp(table)) else 0

    def _refuse_if_it_matters(self, parent: str, due: date | None, state: str) -> None:
        """No rows would pass for a quiet day. Older rows do for now, unless the date could never be built again."""
        project = self.holdings.project
        mode = project.marts[self.node].mode
        if mode.takes_each_date_once or (mode.keeps_history and due == self.run_date):
            raise ParentLacksDateError(
                f"it reads {project.label(parent)}, which {state}. `martflow repair` builds both."
            )

    def _takes_over_a_wrong_order(self) -> bool:
        """Raises if the mart would match columns by their places, in a table that stores them in another order."""
        project, inputs = self.holdings.project, self.holdings.inputs
        mart = project.marts[self.node]
        stored = [each for each in inputs.direct(self.node) if each in project.marts] + [
            self.node
        ] * mart.mode.reads_itself
        reordered = {each for each in stored if (stamp := self._stamp(each)) and Flag.REORDERED in stamp.flags}
        if not reordered:
            return False
        for reader in sorted([*inputs.views(self.node), self.node], key=lambda each: inputs.rank.get(each, 0)):
            analysed, names = project.marts[reader].analysed(), {project.marts[each].name: each for each in reordered}
            use = (
                order_use(analysed)
                if analysed
                else OrderUse(*[set(project.marts[reader].reads) if "*" in project.marts[reader].sql else set()] * 2)
            )
            for read in use.by_position:
                if table := next((names[name] for name in names if read.matches(name)), None):
                    raise WarehouseError(
                        f"{project.label(table)} stores its columns in another order than its query gives them, and "
                        "this query matches them by position. Name the columns in place of *.",
                        project.marts[reader].reads[read],
                    )
            is_passed_on = any(read.matches(name) for read in use.passed_on for name in names)
            reordered = reordered | {reader} if is_passed_on else reordered - {reader}
        return self.node in reordered and not mart.mode.keeps_history
