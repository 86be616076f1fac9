"""The rows that a suite checks, and the SQL that reaches them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from zoneinfo import ZoneInfo

from martflow.planning.findings import Earlier
from martflow.project.calendar import date_range
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.project.suites import BATCH, Entry, Suite, with_batch
from martflow.project.validations import Validation
from martflow.sql import days
from martflow.sql.edits import on_one_line, replace_tables, without_terminator
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.sql.placeholders import replace_in_code
from martflow.sql.references import analyse
from martflow.warehouse.protocol import MissingTableError, Query, Rows, TableInfo, Warehouse
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.stop import Stop

_BATCH_MARK = "(SELECT martflow_batch)"


@dataclass(frozen=True)
class Subject:
    project: Project
    warehouse: Warehouse
    validation: Validation
    table: TableName
    """Where the rows are: the validated table itself, or a staged version."""
    run_date: date
    stop: Stop
    earlier: Earlier = field(default_factory=dict)
    entry: Entry | None = None
    """The expectation at hand. If it is a shared one, its file's keys count too."""
    described: dict[TableName, TableInfo] = field(default_factory=dict)
    """Shared by its copies."""
    restrictions: Restrictions | None = None
    """Without them, no value may travel."""
    has_a_terminal: bool = True
    """Otherwise nobody would see the samples that may not travel, so they are not fetched."""
    as_in_a_night: bool = False
    """Of a partition mart, only the rows that the run date has written are checked."""

    @property
    def zone(self) -> ZoneInfo:
        return self.project.settings.zone

    @property
    def _suites(self) -> list[Suite]:
        return [*([self.entry.suite] if self.entry else []), self.validation.suite]

    @property
    def allows_empty(self) -> bool:
        return any(suite.allow_empty for suite in self._suites)

    @property
    def key(self) -> list[str]:
        """A table's own suite knows it best."""
        names = next((suite.key for suite in reversed(self._suites) if suite.key), ())
        return [found.name for name in names if (found := find_field(self.fields, name))]

    def lets_travel(self, columns: Sequence[str] | None = None) -> bool:
        """Whether values of these columns may leave the terminal. None stands for any that its SQL can read."""
        if not (self.restrictions and self.validation.shows_values(self.project.settings.samples)):
            return False
        tables = [self.validation.table, *(self.validation.reads if columns is None else ())]
        return self.restrictions.may_leave(tables, columns, self.warehouse, self.stop)

    def is_restricted(self, column: str) -> bool:
        return bool(self.restrictions and self.restrictions.is_restricted(self.validation.table, (column.lower(),)))

    @property
    def fields(self) -> tuple[Field, ...]:
        return self._info.fields

    @property
    def _info(self) -> TableInfo:
        if self.table not in self.described:
            self.described[self.table] = self._describe()
        return self.described[self.table]

    def _describe(self) -> TableInfo:
        table = self.table
        if table.is_wildcard:
            table = max(filter(table.matches, self.warehouse.tables(table.project, table.dataset)), default=table)
        info = None if table.is_wildcard else self.warehouse.describe(table, self.stop)
        if info is None:
            raise MissingTableError(self.warehouse.explain_missing(self.table), self.validation.locate())
        return info

    def query(self, sql: str) -> Rows:
        return self.warehouse.query(Query(sql, {"run_date": self.run_date}), self.stop)

    def rows(self, condition: str | None = None) -> str:
        """What follows FROM to give the rows being checked, or those of them that meet an SQL condition."""
        rows = self._source(self.table, "TRUE") if self._is_all_to_publish else self.dated_rows
        return f"({self.resolve(f'SELECT * FROM {BATCH} WHERE ({condition}{chr(10)})')})" if condition else rows

    @cached_property
    def dated_rows(self) -> str:
        """What follows FROM to give the rows of the run's dates. There must be some."""
        present = self._mart.mode.present_rows("checked") if self._mart else "TRUE"
        return self._source(self.table, self._filter if present == "TRUE" else f"{self._filter} AND {present}")

    @property
    def _is_all_to_publish(self) -> bool:
        """Such rows are all checked, whatever their date. A staged view only shows rows, as the published one does."""
        return self._is_staged_mart and not self.project.is_view(str(self.validation.table))

    @property
    def _is_staged_mart(self) -> bool:
        return self._mart is not None and self.table != self.warehouse.placement.read(self.validation.table)

    def _source(self, table: TableName, condition: str) -> str:
        # A column named as its table would read as the table's whole row, unless that has another alias.
        if condition == "TRUE" and not find_field(self.fields, table.table):
            return quoted(table)
        return f"(SELECT * FROM {quoted(table)} AS checked WHERE {condition})"

    def once_published(self, sql: str) -> str:
        """A query of the staged rows, for when they have moved into the mart."""
        if not self._mart or not self._is_staged_mart:
            return sql
        settings, condition = self._mart.settings, "TRUE"
        if dated := find_field(self.fields, settings.partition_by or ""):
            if self._mart.mode.is_partitioned:
                condition = days.within(days.window_of(dated, self.dates[0], self.dates[-1], self.zone), "checked")
            elif settings.require_partition_filter:
                condition = days.any_partition(dated, "checked")
        table = self.warehouse.placement.placed(self._mart).name
        return sql.replace(quoted(self.table), self._source(table, condition))

    def all_rows_of(self, other: TableName) -> str:
        """What follows FROM to give the whole of another table."""
        whole = Validation("", other, self.validation.path)
        return replace(self, validation=whole, entry=None, table=self.warehouse.placement.read(other)).rows()

    def resolve(self, sql: str, rows: str | None = None, whole: Collection[TableName] = ()) -> str:
        """An owner's SQL, with {batch} and the table's own name both pointing at the version being checked.

        It has full names and no parameter, so that it runs in the console too. `rows` narrows the batch, and the
        tables in `whole` get any partition filter that they require.
        """
        sql = without_terminator(with_batch(sql, _BATCH_MARK))
        analysed = analyse(sql, self.validation.path, self.project.settings.project)
        tables = {name: quoted(name) for name in analysed.reads if not name.is_metadata}
        tables |= self.warehouse.placement.replacements(analysed) | {self.validation.table: quoted(self.table)}
        tables |= {
            name: self.all_rows_of(name) for name in whole if name != self.validation.table and not name.is_wildcard
        }
        sql = self.warehouse.placement.with_held_functions(replace_tables(sql, analysed, tables))
        return replace_in_code(
            on_one_line(sql, {"run_date": days.literal(self.run_date)}), _BATCH_MARK, rows or self.rows()
        )

    @cached_property
    def date_column(self) -> str | None:
        """Bounds that were learned from single builds say nothing of a partition mart's whole history."""
        mart, given = self._mart, next((suite.date_column for suite in self._suites if suite.date_column), None)
        is_partitioned = mart and mart.mode.is_partitioned and not self._is_staged_mart
        by_date = is_partitioned and (self.as_in_a_night or self.validation.learned_bounds)
        return given or (mart.settings.partition_by if mart and by_date else None)

    @cached_property
    def dates(self) -> list[date]:
        """The run date or, for a partition mart, every day that it writes on that date."""
        return date_range(*self._mart.mode.days_of(self.run_date)) if self._mart else [self.run_date]

    @property
    def _mart(self) -> Mart | None:
        return self.project.marts.get(str(self.validation.table))

    @cached_property
    def _filter(self) -> str:
        """Compares the bare column with constants, so that BigQuery reads one partition."""
        column, required = self.date_column, self._info.required_filter
        if column is None:
            return days.any_partition(required, "checked")
        if column.upper() == "_TABLE_SUFFIX" and (source := self.project.sources.get(str(self.table))):
            shard_format = (source.rule.ready and source.rule.ready.shard) or "%Y%m%d"
            condition = f"_TABLE_SUFFIX = {self.run_date.strftime(shard_format)!r}"
        else:
            is_shared = self.entry and self.entry.suite.date_column
            at = (
                self.entry.file.locate(["date_column"])
                if self.entry and is_shared
                else self.validation.locate("date_column")
            )
            dated = days.date_field(days.filterable(self.fields), column, "date_column", at)
            window = days.window_of(dated, self.dates[0], self.dates[-1], self.project.settings.zone)
            column, condition = dated.name, days.within(window, "checked")
        return days.in_any_partition(condition, column, required, "checked")
