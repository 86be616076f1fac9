"""Decides what to compare of each mart: which columns, which dates, and by which key."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from itertools import compress

from martflow.modes.base import Shape
from martflow.planning.disclosure import without_values
from martflow.problems import CannotStartError, WarehouseError, counted, suggestion
from martflow.project.calendar import date_range, date_spans, runs_of_days
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.record.reader import RecordReader
from martflow.review.diff.rows import RowChanges, RowComparison, Side
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.state.inputs import Inputs
from martflow.state.receipts import History, Mark
from martflow.warehouse.column_change import ColumnChange, swaps
from martflow.warehouse.formats import StoredDefinitions
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import Charge, Query, Rows, TableInfo, Warehouse
from martflow.warehouse.restrictions import Restrictions, describe_in
from martflow.warehouse.sandbox import LastBuild, last_build, production_has_its_sql
from martflow.warehouse.stop import Stop


@dataclass
class MartDiff:
    label: str
    is_new: bool = False
    types: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """Before and after, of each column that is added, removed or retyped."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Each column's name in production, and its new one."""
    key: Sequence[str] = ()
    dates: Sequence[date] = ()
    """The days that were compared, unless the whole table was."""
    rows: RowChanges | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    is_certain: bool = True
    """False where the sandbox's table may not show all that the edit changes."""
    gave_other_rows: bool = False
    """The receipts show it, whatever the tables do."""

    @property
    def differs(self) -> bool:
        return bool(self.types or self.renamed or self.gave_other_rows or (self.rows and not self.rows.are_equal))


@dataclass(frozen=True)
class Diff:
    marts: Mapping[str, MartDiff]
    not_built: Sequence[str]
    """Marts that were asked for, edited or below a compared one, and not built from the present files."""


@dataclass(frozen=True)
class Comparer:
    project: Project
    warehouse: Warehouse
    stop: Stop
    key: Sequence[str] = ()
    digits: int | None = None
    is_private: bool = True
    """The result is for the terminal of the person who asked, and not for a pull request."""

    def compare(self, selected: Collection[str], were_named: bool, concurrency: int) -> Diff:
        project, placement = self.project, self.warehouse.placement
        marts = [node for node in self._inputs.rank if node in selected]
        marts += sorted(project.marts.keys() & set(selected) - set(marts))
        marts = [node for node in marts if not project.marts[node].function]
        held = [node for node in marts if placement.holds(project.marts[node].name)]
        expected = set(marts) if were_named else project.graph.with_descendants(held)
        with ThreadPoolExecutor(concurrency) as pool:
            planned = set() if were_named else RecordReader(self.warehouse, self.stop).first_dates().keys()
            tried = [node for node in marts if node in planned and node not in expected]
            expected |= set(compress(tried, pool.map(self._is_edited, tried)))
            tables = dict(zip(held, pool.map(self._tables, held), strict=True))
            self._require_the_key([after for _, after in tables.values() if after])
            found = dict(zip(held, pool.map(lambda node: self._mart(node, *tables[node]), held), strict=True))
        self._pass_on_doubts(found)
        return Diff(found, [node for node in marts if node in expected and node not in found])

    def _pass_on_doubts(self, found: Mapping[str, MartDiff]) -> None:
        for node in [node for node, diff in found.items() if not diff.is_certain]:
            for reader in found.keys() & self.project.graph.with_descendants([node]):
                if found[reader].is_certain:
                    found[reader].is_certain = False
                    found[reader].notes.append(f"It rests on {found[node].label}, which may not show the whole change.")

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self.project)

    @cached_property
    def _definitions(self) -> StoredDefinitions:
        return StoredDefinitions(self._inputs)

    def _is_edited(self, node: str) -> bool:
        return not production_has_its_sql(self.warehouse, self._definitions, self.project.marts[node], self.stop)

    def _tables(self, node: str) -> tuple[TableInfo | None, TableInfo | None]:
        mart, describe = self.project.marts[node], self.warehouse.describe
        own = self.warehouse.placement.written(mart.name)
        return describe(self._in_production(mart).name, self.stop), describe(own, self.stop)

    def _in_production(self, mart: Mart) -> Mart:
        """Under its old name, until production has renamed it."""
        if mart.former_name and not self.warehouse.describe(mart.name, self.stop, with_fields=False):
            return replace(mart, name=mart.former_name)
        return mart

    def _require_the_key(self, tables: Sequence[TableInfo]) -> None:
        for name in self.key if tables else ():
            if not any(find_field(info.fields, name) for info in tables):
                hint = suggestion(name, (each.name for info in tables for each in info.fields))
                raise CannotStartError(f"--key: no mart in the sandbox has a column {name}.{hint}")

    def _mart(self, node: str, before: TableInfo | None, after: TableInfo | None) -> MartDiff:
        mart, diff = self.project.marts[node], MartDiff(self.project.label(node), is_new=before is None)
        try:
            table = self.warehouse.placement.written(mart.name)
            if after is None or (built := last_build(self.warehouse, mart, table, self.stop)) is None:
                raise WarehouseError("its table in the sandbox is being written, or is gone. Try again.")
            diff.renamed = self._renamed(mart, before, after) if before else {}
            diff.types = dict(_changed_types(_with_new_names(before.fields if before else (), diff), after.fields))
            diff.notes += self._cautions(mart, built)
            if before and mart.mode.shape is Shape.CUMULATIVE and not mart.mode.is_final:
                self._compare_receipts(mart, diff, before, after)
            own_dates = built.dates if mart.mode.is_partitioned else ()
            diff.dates = sorted({day for each in own_dates for day in date_range(*mart.mode.days_of(each))})
            self._compare_rows(mart, diff, before, after)
        except WarehouseError as error:
            # Only a view runs SQL that can fail on a value.
            is_safe = mart.mode.stores_rows or self._shows_values(mart)
            diff.error = error.message if is_safe else without_values(error, error.message)
        return diff

    def _renamed(self, mart: Mart, before: TableInfo, after: TableInfo) -> dict[str, str]:
        """Only a ledger tells whether production has made a swap of names."""
        swapped = swaps(mart, before.fields)
        if swapped and mart.mode.keeps_history:
            swapped = self._history(self._in_production(mart), before).beginning.swapped
        return ColumnChange(mart, before, after.fields, swapped).renames

    def _history(self, mart: Mart, info: TableInfo, table: TableName | None = None) -> History:
        return read_ledger(self.warehouse, mart, table or mart.name, info, self.stop).history

    def _compare_receipts(self, mart: Mart, diff: MartDiff, before: TableInfo, after: TableInfo) -> None:
        """A mart that adds to a clone of production's rows cannot lose those that its query no longer gives."""
        theirs = self._history(self._in_production(mart), before).receipts
        receipts = self._history(mart, after, self.warehouse.placement.written(mart.name)).receipts
        for day, own in receipts.items():
            if not own.lineage or (day in theirs and own.mark not in (Mark.REWRITTEN, Mark.REDEFINED)):
                continue
            diff.is_certain = False
            if day in theirs and own.rows is not None and (rows := theirs[day].rows) not in (None, own.rows):
                diff.gave_other_rows = True
                diff.notes.append(f"For {day} its query gave {counted(own.rows, 'row')}, and production's {rows:,}.")
        if not diff.is_certain and theirs.keys() & receipts.keys():
            diff.notes.append("It began with production's rows. Those that its query no longer gives are still there.")

    def _compare_rows(self, mart: Mart, diff: MartDiff, before: TableInfo | None, after: TableInfo) -> None:
        limit = mart.settings.maximum_bytes_billed or self.project.settings.maximum_bytes_billed
        warehouse = self.warehouse.on_behalf_of(Charge("diff", diff.label, mart.settings.owner, limit))

        def select(sql: str) -> Rows:
            return warehouse.query(Query(sql), self.stop)

        day = mart.settings.partition_by or ""
        table, condition = warehouse.placement.written(mart.name), self._condition(day, after, diff.dates)
        if before is None:
            ((count,),) = select(f"SELECT COUNT(*) FROM {quoted(table)} AS t WHERE {condition}").values
            diff.rows = RowChanges(0, count, count, 0)
            return
        by_new_name = {diff.renamed.get(each.name, each.name).lower(): each for each in before.fields}
        shared = [(old, new) for new in after.fields if (old := by_new_name.get(new.name.lower()))]
        names = [new.name.lower() for _, new in shared]
        key = self._key(mart, diff, names)
        former_day = next((old.name for old, new in shared if new.name.lower() == day.lower()), day)
        old_condition = self._condition(former_day, before, diff.dates)
        comparison = RowComparison(
            Side(self._in_production(mart).name, [old for old, _ in shared], old_condition),
            Side(table, [new for _, new in shared], condition),
            [names.index(name) for name in dict.fromkeys(map(str.lower, key))],
            self._shows_values(mart),
            self.digits,
        )
        rows = comparison.run(select)
        if rows.repeated_keys:
            repeats = counted(rows.repeated_keys, "value")
            diff.notes.append(f"The key ({', '.join(key)}) repeats {repeats}, so whole rows were compared.")
            key, rows = (), replace(comparison, key=()).run(select)
        diff.key, diff.rows = key, rows

    def _key(self, mart: Mart, diff: MartDiff, shared: Collection[str]) -> Sequence[str]:
        suite = self.project.validations.get(suite_id(mart.name))
        keys, day = (each.key for each in (suite.suites if suite else ())), mart.settings.partition_by
        of_suite = [*next(filter(None, keys), ())]
        # A suite sees one date's rows at a time, so its key need not tell the dates apart.
        if of_suite and day and diff.dates[1:] and day.lower() not in map(str.lower, of_suite):
            of_suite.insert(0, day)
        for key in filter(None, (self.key, mart.mode.key, of_suite)):
            if not (lacking := [name for name in key if name.lower() not in shared]):
                return key
            diff.notes.append(f"The key ({', '.join(key)}) was not used: {lacking[0]} is not in both tables.")
        return ()

    def _condition(self, day: str, info: TableInfo, dates: Sequence[date]) -> str:
        """A table that the edit partitions for the first time may have no such column in production."""
        column = find_field(info.fields, day)
        if not dates or column is None or column.declared_type not in days.DATE_TYPES:
            return days.any_partition(info.required_filter, "t")
        runs = runs_of_days(dates)
        windows = (
            days.within(days.window_of(column, run[0], run[-1], self.project.settings.zone), "t") for run in runs
        )
        return days.in_any_partition(f"({' OR '.join(windows)})", column.name, info.required_filter, "t")

    def _shows_values(self, mart: Mart) -> bool:
        if self.is_private:
            return True
        suite, by_default = self.project.validations.get(suite_id(mart.name)), self.project.settings.samples
        # A file that cannot be read may forbid them.
        is_asked_for = not suite.problems and suite.shows_values(by_default) if suite else by_default
        return is_asked_for and all(
            each.may_leave([mart.name], None, self.warehouse, self.stop) for each in self._restrictions
        )

    @cached_property
    def _restrictions(self) -> list[Restrictions]:
        """The sandbox's and production's, since the rows of both are shown."""
        in_production = partial(describe_in, self.warehouse, self.warehouse.placement.production, stop=self.stop)
        return [Restrictions.of(self.project, self.warehouse, self.stop), Restrictions(self.project, in_production)]

    def _cautions(self, mart: Mart, built: LastBuild) -> Iterator[str]:
        """Differences that the edit did not make."""
        node, holds = str(mart.name), self.warehouse.placement.holds
        if self._definitions.translated_lineage(node, built.lineage, holds) != self._definitions.lineage(node, holds):
            yield "A mart above it has changed since the sandbox built it. Run it again."
        old = self._in_production(mart)
        theirs = last_build(self.warehouse, old, old.name, self.stop) if mart.mode.stores_rows else None
        if theirs and mart.mode.is_partitioned:
            if lacking := sorted(set(built.dates) - set(theirs.dates)):
                yield f"Production has not built {date_spans(lacking)}."
        elif theirs and max(theirs.dates) != max(built.dates):
            yield f"Production holds {max(theirs.dates)}, and the sandbox {max(built.dates)}."


def _with_new_names(fields: Sequence[Field], diff: MartDiff) -> list[Field]:
    return [replace(each, name=diff.renamed.get(each.name, each.name)) for each in fields]


def _changed_types(old: Sequence[Field], new: Sequence[Field]) -> Iterator[tuple[str, tuple[str | None, str | None]]]:
    for each in new:
        before = find_field(old, each.name)
        if before is None or before.declared_type.lower() != each.declared_type.lower():
            yield each.name, (before.declared_type if before else None, each.declared_type)
    yield from ((each.name, (each.declared_type, None)) for each in old if not find_field(new, each.name))
