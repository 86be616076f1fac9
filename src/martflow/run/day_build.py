"""Builds only those days of a `table` mart whose inputs have changed. The table ends as a full build would leave it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple
from zoneinfo import ZoneInfo

from martflow.modes.base import NEW, OLD, Days
from martflow.problems import WarehouseError
from martflow.project.calendar import runs_of_days
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.run.mart_build import MartBuild
from martflow.run.unchanged import Proof, Unchanged
from martflow.sql import days
from martflow.sql.fields import Field, are_the_same_columns, find_field
from martflow.sql.names import quoted
from martflow.sql.recursion import enclosed
from martflow.state.by_day import changed_days, dated_inputs, digests_by_day, why_built_whole
from martflow.warehouse.protocol import DayWriter, Estimate, Query, Staged, TableInfo

_LEAST_BYTES = 100 * 2**20
"""Below this, BigQuery's minimum for each table of each statement would eat the saving."""
_MOST_RANGES = 100


@dataclass(frozen=True)
class Seen:
    """What a build read. It is kept as a note, and counts only for the table with that version."""

    version: int
    rest: str
    """A digest of all but the dated rows of the inputs."""
    days: str


class DaysBuilt(NamedTuple):
    days: Sequence[date]
    rows: int
    full_bytes: int
    """What its query would have read in a full build."""


@dataclass
class DayBuild:
    build: MartBuild
    query: Mart
    unchanged: Unchanged

    def __post_init__(self) -> None:
        self._stored, self._node = self.unchanged.run.stored, self.unchanged.node
        self._full, self._seen = Estimate((), 0), None
        with suppress(WarehouseError):  # A full build says what is wrong, if anything.
            self._seen = self._look()

    def _look(self) -> Seen | None:
        """It comes before any build, so a change during the build is seen by the next."""
        stored, warehouse = self._stored, self.build.warehouse
        if not (isinstance(warehouse, DayWriter) and self.query.settings.partition_by and self.unchanged.digest("")):
            return None
        if why_built_whole(stored.reads, self._node):
            return None
        self._full = warehouse.estimate(Query(self.query.sql, path=self.query.path), self.build.stop)
        if self._full.bytes < _LEAST_BYTES:
            return None
        assert isinstance(stored.warehouse, DayWriter)
        dated, marks, rest = {}, {}, {}
        for name, each in dated_inputs(stored.reads, self._node).items():
            found = stored.warehouse.partitions_now(stored.tables.table(name), self.build.stop)
            if found and found.is_settled and each.is_partitioned_by(found.column):
                dated[name], marks[name] = each, {day: mark.text for day, mark in found.days.items()}
                rest[name] = (each, found.undated, repr(stored.tables.fields(name)))
        if not dated:
            return None
        return Seen(self.unchanged.stamp.version, self.unchanged.digest(rest, dated), digests_by_day(dated, marks))

    def remember(self) -> None:
        """Once the table has been built, whole or by day."""
        if self._seen:
            self._stored.notes.set(self._note, vars(self._seen))

    @property
    def _note(self) -> str:
        return f"days {self._node}"

    def run(self, info: TableInfo) -> DaysBuilt | None:
        """None if all of it must be built, or if that is no dearer."""
        if self._seen is None:
            return None
        proof, before = next(self.unchanged.proofs_of(info), None), self._stored.notes.get(self._note, Seen)
        if not (proof and before and (before.version, before.rest) == (proof.version, self._seen.rest)):
            return None
        column = find_field(info.fields, self.query.settings.partition_by or "")
        changed = changed_days(before.days, self._seen.days)
        fits = are_the_same_columns(info.fields, self._full.fields)
        if column is None or not fits or len(runs_of_days(changed)) > _MOST_RANGES:
            return None
        replaced = Days(column.name, _among(column, changed, OLD))
        where = f"\n) AS {NEW} WHERE {_among(column, changed, NEW)}"
        query = replace(self.query, sql=enclosed(self.query.sql, "SELECT * FROM (", where), trees={})
        if not self._is_cheaper(query, replaced):
            return None
        rows = self._write(query, replaced, proof)
        return None if rows is None else DaysBuilt(changed, rows, self._full.bytes)

    def _is_cheaper(self, query: Mart, replaced: Days) -> bool:
        """A MERGE is billed for the partitions that it replaces, too."""
        warehouse = self.build.warehouse
        assert isinstance(warehouse, DayWriter)
        stored_rows = f"SELECT * FROM {quoted(query.name)} AS {OLD} WHERE {replaced.stored}"
        with suppress(WarehouseError):
            sizes = [warehouse.estimate(Query(sql), self.build.stop).bytes for sql in (query.sql, stored_rows)]
            return sum(sizes) < self._full.bytes
        return False

    def _write(self, query: Mart, replaced: Days, proof: Proof) -> int | None:
        build, stamp = self.build, self.unchanged.stamp
        if not build.validate and (rows := build.replace_days(query, replaced, stamp, None)) is not None:
            return rows
        staged = build.stage(query, stamp.run_date)
        if build.validate and self._can_check_days_alone(proof):
            build.validate(staged, stamp.run_date)
        elif build.validate:
            whole = self._with_the_other_days(staged, replaced)
            build.validate(whole, stamp.run_date)
            build.warehouse.discard(whole)
        return build.replace_days(staged, replaced, stamp, None)

    def _can_check_days_alone(self, proof: Proof) -> bool:
        """The other days have met the same suite in full, and no expectation compares two days."""
        suite = self.unchanged.run.project.validations[suite_id(self._node)]
        has_passed = bool(proof.passed) and proof.passed == self.unchanged.suite_digest
        return has_passed and all(
            each.judges_each_day_alone(self.query.settings.partition_by) for each in suite.entries
        )

    def _with_the_other_days(self, staged: Staged, replaced: Days) -> Staged:
        """A view of the rows that the table will have."""
        columns = ", ".join(f"{OLD}.{quoted(each.name)}" for each in self._full.fields)
        sql = (
            f"SELECT {columns} FROM {quoted(staged.table)} AS {OLD} UNION ALL "
            f"SELECT {columns} FROM {quoted(self.query.name)} AS {OLD} WHERE NOT {replaced.stored}"
        )
        settings = self.query.settings.model_copy(update={"mode": "view"})
        view = replace(self.query, sql=sql, settings=settings, policy_tags=None, trees={})
        return self.build.stage(view, self.unchanged.stamp.run_date, "all")


def _among(column: Field, dates: Sequence[date], alias: str) -> str:
    """Nothing is proved of the rows with no day, so they are always built again."""
    windows = (days.within(days.window_of(column, *each, ZoneInfo("UTC")), alias) for each in runs_of_days(dates))
    return f"({' OR '.join([*windows, f'{alias}.{quoted(column.name)} IS NULL'])})"
