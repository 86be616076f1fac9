"""What a partition reads: some days of an input, or all of it as a lookup.

A read is dated where the SQL bounds a day of the input from above by @run_date. Views are seen through, and so are
the tables that use @run_date.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import date
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from martflow.modes.grain import DAYS
from martflow.problems import Location
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.sql.days import PSEUDO_COLUMNS, SHARD_SUFFIX
from martflow.sql.fields import Field, find_field
from martflow.sql.forms import DIGITS, Form
from martflow.sql.offsets import ANY_DAY, OWN_DATE, Span
from martflow.sql.spans import Bound, Bounds
from martflow.state.digests import Watch
from martflow.state.inputs import Inputs
from martflow.state.uses import Columns, Schemas, Use, Uses

ANY_DATE = date(2001, 5, 16)
"""For questions whose answer is the same on every date."""


class How(Enum):
    DATED = auto()
    LOOKUP = auto()
    UNWATCHED = auto()
    """@run_date picks the rows in a way that cannot be followed."""


class Read(NamedTuple):
    input: str
    how: How
    watch: Watch | None = None
    """How to digest the input. None for the partitions of a `partition` mart, whose receipts stand for their rows."""
    span: Span = ANY_DAY
    is_open: bool = False
    """The SQL gives the days no end, so martflow must."""
    via: tuple[str, ...] = ()
    """The views and tables on the way to the input."""
    compared: Columns = None
    """For a read that is not dated: the columns by which @run_date picks its rows all the same."""
    is_joined: bool = False
    """A table on the way is read with no bound, so it dates none of its reader's rows."""

    @property
    def is_bounded(self) -> bool:
        """The SQL gives its days a start and an end."""
        return self.how is How.DATED and not self.is_open and self.span.first > -math.inf


class Reads:
    def __init__(self, inputs: Inputs, schemas: Schemas = lambda _: None) -> None:
        self.inputs, self._project, self._schemas = inputs, inputs.project, schemas
        self._uses = Uses(inputs, schemas)
        self._behind, self._remembered = cache(self._tables_behind), lru_cache(1024)(self._traced)

    def of(self, node: str, run_date: date | None = None, days: Span | None = None) -> list[Read]:
        """With spans that count from the run date. `days` are those of the partition, by default the whole window."""
        mart = self._project.marts[node]
        uses_date = mart.uses_run_date or self.inputs.seen_through(node)
        if not (mart.mode.is_partitioned and uses_date):
            return self.as_written(node, run_date)
        days = days or span_of(run_date or ANY_DATE, *mart.mode.days_of(run_date or ANY_DATE))
        return self._of(node, self._partition_of(node, days), run_date)

    def proved(self, node: str, run_date: date, days: Span) -> list[Read]:
        """For those days of a `partition` mart, whatever its settings say."""
        return self._follow(node, self._partition_of(node, days), None, run_date)

    def of_a_day(self, node: str) -> list[Read]:
        """For a `table` mart: with spans that count from a day of its partitioning column, which is UTC's."""
        column = (self._project.marts[node].settings.partition_by or "").lower()
        return self._follow(node, frozenset([Bound(column, OWN_DATE)]), None, None)

    def _partition_of(self, node: str, days: Span) -> Bounds:
        return frozenset(Bound(self.date_column(node), days, form=form) for form in ("", self._project_zone))

    def as_written(self, node: str, run_date: date | None) -> list[Read]:
        """By the filters in its SQL alone."""
        return self._of(node, frozenset(), run_date)

    def _of(self, node: str, wanted: Bounds, run_date: date | None) -> list[Read]:
        mart = self._project.marts[node]
        reads = self._follow(node, wanted, None, run_date)
        reads = [self._with_settings(node, each) for each in reads if each.input != node or mart.mode.is_partitioned]
        if any(each.how is How.DATED and not _is_table_of_the_night(each) for each in reads):
            reads = [_as_lookup(each) if _is_table_of_the_night(each) else each for each in reads]
        return list(dict.fromkeys(reads))

    def _follow(self, reader: str, wanted: Bounds, columns: Columns, run_date: date | None) -> list[Read]:
        """Many paths lead through the same views and tables. An answer holds until their columns change."""
        schemas = tuple(tuple(self._schemas(each) or ()) for each in self._behind(reader))
        return list(self._remembered(reader, wanted, columns, run_date, schemas))

    def _tables_behind(self, reader: str) -> list[str]:
        marts, parents = self._project.marts, self._project.graph.parents[reader]
        found = {*parents, *([reader] if marts[reader].mode.reads_itself else [])}
        found.update(*(self._behind(each) for each in parents if each != reader and self._is_transparent(reader, each)))
        return sorted(each for each in found if not (each in marts and marts[each].function))

    def _traced(self, reader: str, wanted: Bounds, columns: Columns, run_date: date | None, _: object) -> list[Read]:
        reads = []
        for use in self._uses.of(reader, wanted, columns, run_date):
            if use.input != reader and self._is_transparent(reader, use.input):
                reads += self._through(use, run_date)
            else:
                reads.append(self._read(use, is_own=use.input == reader))
        return reads

    def _is_transparent(self, reader: str, node: str) -> bool:
        if node not in self.inputs.rank:
            return False
        is_named = self._project.marts[node].name in self._project.marts[reader].reads
        return self._project.is_view(node) or (self.inputs.is_seen_through(node) and is_named)

    def _through(self, use: Use, run_date: date | None) -> list[Read]:
        """Where a bound cannot be followed into a view, the view itself is the input."""
        behind, itself = self._follow(use.input, use.bounds, use.columns, run_date), self._read(use)
        is_followed = any(each.how is How.DATED and not each.is_open for each in behind)
        is_followed = is_followed or self._picks_a_label(use, behind)
        is_by_date = any(each.how is How.DATED for each in behind)
        if (itself.how is How.DATED and not is_followed) or (itself.how is How.UNWATCHED and not is_by_date):
            return [itself]
        is_joined = not use.bounds and self.inputs.is_seen_through(use.input)
        return [each._replace(via=(use.input, *each.via), is_joined=each.is_joined or is_joined) for each in behind]

    def _picks_a_label(self, use: Use, behind: Sequence[Read]) -> bool:
        """A table whose rows are dated by @run_date itself holds one day, so it cannot stand for any other."""
        tables = filter(self.inputs.is_seen_through, _queries(use.input, behind))
        return any(self._uses.is_labelled(table, bound.column) for table in tables for bound in use.bounds)

    def _read(self, use: Use, is_own: bool = False) -> Read:
        fields = self._schemas(use.input)
        bounds = [each for each in _intersected(use.bounds) if _applies(each, fields)]
        closed = sorted((each for each in bounds if each.span.last < math.inf), key=_narrowest)
        by_date = self._always_by_date(use.input, bounds, fields)
        declared = [each for each in closed if each.column == self.date_column(use.input)]
        day = next(iter(declared if is_own else [*declared, *closed]), by_date)
        if day is None:
            how = How.UNWATCHED if use.compared is not None and not bounds else How.LOOKUP
            return Read(use.input, how, Watch(hashed=_hashed(use.columns, fields)), compared=use.compared)
        watch = Watch(day.column, day.form, _hashed(use.columns, fields))
        is_by_receipts = is_own or self._is_by_partition(use.input, day, fields)
        is_open = day.span.last == math.inf
        span = Span(day.span.first, max(day.span.first, 0)) if is_open else day.span
        return Read(use.input, How.DATED, None if is_by_receipts else watch, span, is_open)

    def _always_by_date(self, node: str, bounds: Sequence[Bound], fields: Sequence[Field] | None) -> Bound | None:
        """Partition marts and shards need no bound, and a source's `date_column` needs only a lower one."""
        column = self.date_column(node)
        if lower := [each for each in bounds if each.column == column]:
            return min(lower, key=_narrowest)
        if node in self._project.marts:
            return Bound(column, ANY_DAY, form=self.own_form(column, fields)) if column else None
        suffix = SHARD_SUFFIX.name.lower()
        if find_field(fields or (), suffix):
            unbounded = Bound(suffix, ANY_DAY, form=self.own_form(suffix, fields))
            return next((each for each in bounds if each.column == suffix), unbounded)
        return None

    def _is_by_partition(self, node: str, day: Bound, fields: Sequence[Field] | None) -> bool:
        mart = self._project.marts.get(node)
        if mart is None or day.column not in (self.date_column(node), mart.mode.dated_by):
            return False
        return Form.parse(day.form).zone == Form.parse(self.own_form(day.column, fields)).zone

    def date_column(self, node: str) -> str:
        """The one that is known to date a table's rows, in lower case. Empty if there is none."""
        if mart := self._project.marts.get(node):
            return (mart.settings.partition_by or "").lower() if mart.mode.is_partitioned else ""
        rule, suite = self._project.sources[node].rule, self._project.validations.get(suite_id(node))
        given = rule.date_column or (suite and suite.suite.date_column) or (rule.ready and rule.ready.column)
        return (given or "").lower()

    def day_of(self, read: Read) -> tuple[str, str]:
        """The column and the form by which a dated read picks its days."""
        if read.watch:
            return read.watch.column, read.watch.form
        mart = self._project.marts[read.input]
        column = self.date_column(read.input) or mart.mode.dated_by
        return column, self.own_form(column, self._schemas(read.input))

    def is_by_day_of(self, read: Read, column: str) -> bool:
        """Whether a dated read picks its days from that column, as martflow itself reads them."""
        return self.day_of(read) == (column, self.own_form(column, self._schemas(read.input)))

    def own_form(self, column: str, fields: Sequence[Field] | None) -> str:
        """How martflow itself reads a day in a column: for a TIMESTAMP, in the project's time zone."""
        field = find_field(fields or (), column)
        if field == SHARD_SUFFIX:
            return str(Form("text", DIGITS))
        is_zoned = field and field.type == "TIMESTAMP" and not column.startswith("_partition")
        return self._project_zone if is_zoned else ""

    @property
    def _project_zone(self) -> str:
        return str(Form.parse(f"zone:{self._project.settings.timezone}"))

    def _with_settings(self, node: str, read: Read) -> Read:
        """`look_back_days` and `look_ahead_days` overrule the SQL."""
        mart = self._project.marts[node]
        back, ahead = mart.settings.look_back_days, mart.settings.look_ahead_days
        if back is not None:
            read = self._dated_by_setting(read)
        if read.how is not How.DATED or (back, ahead) == (None, None):
            return read
        first = read.span.first if back is None else _first_day(mart, back, read.span)
        last = read.span.last if ahead is None else ahead
        return read._replace(span=Span(first, max(first, last)))

    def _dated_by_setting(self, read: Read) -> Read:
        if read.compared is None or read.watch is None:
            return read
        fields = self._schemas(read.input)
        compared = [each for each in read.compared if fields is None or find_field(fields, each)]
        column = self.date_column(read.input) or (compared[0] if len(compared) == 1 else "")
        if not column:
            return read
        watch = read.watch._replace(column=column, form=self.own_form(column, fields))
        return Read(read.input, How.DATED, watch, OWN_DATE, via=read.via)

    def is_snapshot(self, node: str, reads: Sequence[Read]) -> bool:
        """Its rows show its lookups as they stood on each date, which cannot be seen again."""
        if all(each.how is How.LOOKUP or each.input == node for each in reads):
            return True
        column = self._project.marts[node].settings.partition_by
        return bool(column) and any(self._uses.is_labelled(each, column) for each in _queries(node, reads))

    def clock_filter(self, node: str, reads: Sequence[Read]) -> Location | None:
        """Where its SQL, or that of what it is seen through, picks rows by the clock."""
        dated = [each for each in reads if each.how is not How.LOOKUP] or reads
        return next(filter(None, map(self._uses.clock_in, _queries(node, dated))), None)

    def bounded_sources(self, node: str, run_date: date | None) -> Iterator[Read]:
        """The reads of sources that its SQL bounds on both sides, through any views and tables."""
        pending: list[tuple[str, Bounds]] = [(node, frozenset())]
        seen = set(pending)
        while pending:
            reader, wanted = pending.pop()
            for use in self._uses.of(reader, wanted, frozenset(), run_date):
                is_passed_on = self._project.is_view(use.input) or self._project.is_plain_table(use.input)
                if use.input in self._project.sources:
                    read = self._read(use)
                    if read.is_bounded:
                        yield read
                elif is_passed_on and use.bounds and (use.input, use.bounds) not in seen:
                    seen.add((use.input, use.bounds))
                    pending.append((use.input, use.bounds))


def unfollowed(reads: Sequence[Read]) -> list[str]:
    """The inputs whose rows @run_date picks, and which are not watched by day."""
    return sorted({each.input for each in reads if each.compared is not None})


def span_of(run_date: date, first: date, last: date) -> Span:
    return Span((first - run_date).days, (last - run_date).days)


def _first_day(mart: Mart, look_back_days: int, proved: Span) -> float:
    """A look-back never cuts into the mart's own window, nor into the days that a mart of months is proved to read."""
    first = min(-look_back_days, span_of(ANY_DATE, *mart.mode.days_of(ANY_DATE)).first)
    if mart.mode.grain is DAYS or proved.first == -math.inf:
        return first
    return min(first, proved.first)


def _queries(node: str, reads: Sequence[Read]) -> list[str]:
    return list(dict.fromkeys([node, *(each for read in reads for each in read.via)]))


def _is_table_of_the_night(read: Read) -> bool:
    """Such as "the prices in force on @run_date"."""
    return read.is_joined and read.watch is not None and read.span.first == -math.inf


def _as_lookup(read: Read) -> Read:
    return Read(read.input, How.LOOKUP, Watch(hashed=read.watch.hashed if read.watch else ()), via=read.via)


def _intersected(bounds: Bounds) -> list[Bound]:
    """One for each way in which a column holds its day."""
    found: dict[tuple[str, str], Bound] = {}
    for bound in sorted(bounds):
        other = found.get((bound.column, bound.form), bound)
        found[bound.column, bound.form] = bound._replace(span=bound.span.overlap(other.span))
    return list(found.values())


def _applies(bound: Bound, fields: Sequence[Field] | None) -> bool:
    if fields is None:
        return bound.is_sure
    field = find_field(fields, bound.column)
    if field is None:
        return bound.is_sure and bound.column == SHARD_SUFFIX.name.lower() and bool(bound.form)
    return field.type == "TIMESTAMP" or not bound.form.startswith("zone:")


def _narrowest(bound: Bound) -> tuple[float, float, str, bool]:
    return bound.span.last - bound.span.first, bound.span.last, bound.column, not bound.form


def _hashed(columns: Columns, fields: Sequence[Field] | None) -> tuple[str, ...]:
    names = [each.name.lower() for each in fields or () if each not in PSEUDO_COLUMNS]
    return tuple(sorted(name for name in names if columns is None or name in columns))
