"""A mart's query as a past date must see its inputs: without later days, and with the dated tables of that date.

Production is never rewound. A table that uses @run_date is staged for its reader, and then discarded.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

from martflow.problems import Location, WarehouseError
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.run.work import Work
from martflow.sql import days
from martflow.sql.edits import has_declarations, on_one_line, replace_tables, without_terminator
from martflow.sql.fields import find_field
from martflow.sql.names import quoted
from martflow.sql.recursion import is_recursive
from martflow.state.definitions import digest
from martflow.state.reads import How, Read
from martflow.state.receipts import Flag, OvertakenError, Stamp
from martflow.warehouse.protocol import Staged

_Path = tuple[str, ...]
"""The views and tables between a mart and an input."""


@dataclass
class PastQuery:
    work: Work
    mart: Mart
    run_date: date
    validate: Callable[[str, Staged], None]
    """Checks the staged rows of another table, by its suite."""

    def __post_init__(self) -> None:
        self._stored, self._project = self.work.run.stored, self.work.run.project

    @cached_property
    def _reads(self) -> list[Read]:
        is_past = self.run_date < (self._stored.through(self.work.node) or self.run_date)
        if not (self.mart.mode.keeps_history or (is_past and self.mart.settings.run_on)):
            return []
        return [each for each in self._stored.reads.of(self.work.node, self.run_date) if each.input != self.work.node]

    @cached_property
    def _stamps(self) -> dict[str, Stamp | None]:
        """Of the tables that it is seen through."""
        tables = {each for read in self._reads for each in read.via if not self._project.is_view(each)}
        return {each: self._stored.stamp(each) for each in tables}

    @cached_property
    def tables_to_stage(self) -> set[str]:
        return {each for each in self._stamps if not self._stands_for_the_date(each)}

    def _stands_for_the_date(self, table: str) -> bool:
        """Whether its stored rows are those that its inputs' digests stand for."""
        stamp, survey = self._stamps[table], self.work.run.survey
        if stamp is None or stamp.run_date != self.run_date or Flag.WRITING in stamp.flags:
            return False
        for read in (each for each in self._reads if table in each.via):
            look = self._stored.looks.of(read.input) if read.watch else None
            if (look.since if look else survey.state(read.input).changed_at) > stamp.version:
                return False
        return True

    @cached_property
    def _last_days(self) -> Mapping[tuple[_Path, str], str]:
        """For each input whose days the SQL gives no end: a subquery of it that has one."""
        if self.run_date >= (self._stored.through(self.work.node) or self.run_date) or not self._reads:
            return {}
        as_written = self._stored.reads.as_written(self.work.node, self.run_date)
        is_open = {(each.via, each.input) for each in as_written if each.is_open or each.how is not How.DATED}
        by_input = defaultdict[tuple[_Path, str], list[Read]](list)
        for read in self._reads:
            by_input[read.via, read.input].append(read)
        return {
            key: self._up_to(max(reads, key=lambda each: each.span.last))
            for key, reads in by_input.items()
            if key in is_open and all(each.how is How.DATED for each in reads) and self._can_be_edited(key[0])
        }

    def _can_be_edited(self, path: _Path) -> bool:
        return all(self._project.marts[each].settings.parse for each in (self.work.node, *path))

    def _up_to(self, read: Read) -> str:
        reads, fields = self._stored.reads, self._stored.tables.fields(read.input) or ()
        column = read.watch.column if read.watch else reads.date_column(read.input)
        form = read.watch.form if read.watch else reads.own_form(column, fields)
        table, day = quoted(self._stored.tables.name(read.input)), find_field(fields, column)
        if day is None:
            return table  # There is no such table, as the query itself will say.
        is_hidden = day in days.PSEUDO_COLUMNS
        name = day.name if is_hidden else f"past.{quoted(day.name)}"
        condition = days.days_sql(day, form, name, None, self.run_date + timedelta(days=read.span.last))
        return f"(SELECT *{f', {name} AS {name}' if is_hidden else ''} FROM {table} AS past WHERE {condition})"

    @contextmanager
    def placed(self) -> Iterator[Mart]:
        """Raises OvertakenError if a table that was read as it stood has moved on meanwhile."""
        with ExitStack() as staged:
            yield self.work.warehouse.placement.placed(self._edited(self.mart, (), staged))
        for table in self._stamps.keys() - self.tables_to_stage:
            self._stored.tables.forget(table)
            if self._stored.stamp(table) != self._stamps[table]:
                raise OvertakenError

    def _edited(self, mart: Mart, path: _Path, staged: ExitStack) -> Mart:
        name = self._stored.tables.name
        replacements = {name(node): sql for (via, node), sql in self._last_days.items() if via == path}
        for node in {read.via[len(path)] for read in self._reads if read.via[: len(path)] == path and read.via != path}:
            if self._differs((*path, node)):
                replacements[name(node)] = self._stand_in((*path, node), staged)
        if not replacements:
            return mart
        mart = mart if replacements.keys() <= mart.reads.keys() else inlined(mart, self._project.marts)
        if (analysed := mart.analysed()) is None:
            message = f"with `parse: false`, martflow cannot show it its inputs as they were on {self.run_date}."
            raise WarehouseError(message, Location(mart.path))
        edited = replace(mart, sql=replace_tables(mart.sql, analysed, replacements), trees={})
        read = (edited.analysed() or analysed).reads
        return replace(edited, reads={**dict.fromkeys(read, Location(mart.path)), **mart.reads})

    def _differs(self, path: _Path) -> bool:
        """Whether a view or a table, as it stands, would show other rows than this date must see."""
        behind = [read.via[len(path) - 1 :] for read in self._reads if read.via[: len(path)] == path]
        if any(each in self.tables_to_stage for via in behind for each in via):
            return True
        ends = [via[len(path) - 1 :] for via, _ in self._last_days if via[: len(path)] == path]
        return any(all(map(self._project.is_view, via)) for via in ends)

    def _stand_in(self, path: _Path, staged: ExitStack) -> str:
        mart = self._project.marts[path[-1]]
        if mart.problems:
            raise WarehouseError.of(*mart.problems)
        query = self._edited(mart, path, staged)
        if self._project.is_view(path[-1]) and not (has_declarations(query.sql) or is_recursive(query.sql)):
            return f"({on_one_line(without_terminator(query.sql), {})})"
        warehouse, stop = self.work.warehouse, self.work.run.stop.within(mart.settings.timeout)
        query = replace(query, settings=query.settings.model_copy(update={"mode": "table"}))
        query = self._stored.restrictions.tagging(query, warehouse)
        rows = warehouse.stage(warehouse.placement.placed(query), self.run_date, stop, digest(self.work.node, path))
        self.validate(path[-1], rows)
        staged.callback(warehouse.discard, rows)
        return quoted(rows.table)
