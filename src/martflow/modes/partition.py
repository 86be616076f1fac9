"""Each run replaces the rows of a window of days around its date."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from martflow.modes.base import NEW, OLD, Check, Days, Delete, Insert, Mode, NewRows, Shape, Statement
from martflow.modes.grain import DAYS, GRAINS, Grain
from martflow.problems import Location, WarehouseError, counted
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted


def in_periods(partitions: Iterable[date], grain: Grain, field: Field, zone: ZoneInfo, alias: str) -> str:
    windows = (days.window_of(field, first, last, zone) for first, last in _spans(partitions, grain))
    return f"({' OR '.join(days.within(window, alias) for window in windows)})"


def _spans(partitions: Iterable[date], grain: Grain) -> list[tuple[date, date]]:
    """The first and the last day of each run of neighbouring partitions."""
    spans: list[tuple[date, date]] = []
    for first, last in map(grain.period, sorted(partitions)):
        if spans and spans[-1][1] + timedelta(days=1) == first:
            first = spans.pop()[0]
        spans.append((first, last))
    return spans


class Partition(Mode):
    name = "partition"
    needs = ("partition_by",)
    own_settings = ("partition_window", "partition_batches", "look_back_days", "look_ahead_days")
    is_incremental = True

    @property
    def shape(self) -> Shape:
        return Shape.PARTITIONED

    @property
    def grain(self) -> Grain:
        return GRAINS[self.settings.partition_grain]

    @classmethod
    def refused_settings(cls, given: set[str]) -> Iterator[tuple[str, str]]:
        if "partition_range" in given:
            yield "partition_range", "mode partition replaces days, so it takes no partition_range. Use another mode."

    def days_of(self, run_date: date) -> tuple[date, date]:
        first, last = self.settings.partition_window
        return self.grain.period(run_date, first)[0], self.grain.period(run_date, last)[1]

    def visible_own_rows(self, fields: Sequence[Field], run_date: date, zone: ZoneInfo, at: Location) -> str:
        """Hiding the days that it replaces, and later ones, makes a date give the same rows whenever it is built."""
        window = days.window_of(self._field(fields, at), *self.days_of(run_date), zone)
        return f"own.{quoted(window.column)} < {days.literal(window.start)}"

    def statements(self, new: NewRows) -> list[Statement]:
        replaced = self.replaced_days(new)
        return [Delete(replaced.stored), Insert(replaced.written)]

    def replaced_days(self, new: NewRows) -> Days:
        stored, staged = (self.within(new.partitions, new.fields, new.zone, new.at, alias) for alias in (OLD, NEW))
        window = self._window(new)
        is_all = _spans(new.partitions, self.grain) == [self._span(new)]
        return Days(window.column, stored, "TRUE" if is_all else staged, days.within(window, NEW))

    def _span(self, new: NewRows) -> tuple[date, date]:
        """The days that the rows may have. Those of several dates reach from the first partition on."""
        first, last = self.days_of(new.run_date)
        return min([first, *new.partitions]), last

    def within(
        self, partitions: Iterable[date], fields: Sequence[Field], zone: ZoneInfo, at: Location, alias: str
    ) -> str:
        """A condition that the row with that alias is in one of these partitions."""
        return in_periods(partitions, self.grain, self._field(fields, at), zone, alias)

    def forgets_days(self, new: NewRows) -> bool:
        if (
            self.grain is DAYS
            or new.stored is None
            or not find_field(new.stored.fields, self.settings.partition_by or "")
        ):
            return False
        field = self._field(new.fields, new.at)
        month = days.window_of(field, *self.grain.period(new.partitions[-1]), new.zone)
        first, last = (
            f"(SELECT {end}({days.day_of(field, new.zone, OLD)}) FROM {rows} AS {OLD} WHERE {days.within(month, OLD)})"
            for end, rows in (("MIN", quoted(new.table)), ("MAX", new.stored.rows))
        )
        return bool(new.select(f"SELECT {first} > {last}")[0][0])

    def checks(self, new: NewRows) -> list[Check]:
        window = self._window(new)
        column = f"{NEW}.{quoted(window.column)}"

        def refusal(count: int, least: object, most: object) -> WarehouseError:
            seen = "NULL" if least is None else str(least) if least == most else f"from {least} to {most}"
            span = " to ".join(map(str, dict.fromkeys(self.days_of(new.run_date))))
            is_monthly = self.grain is DAYS and least == most and str(least).startswith(f"{new.run_date:%Y-%m}-01")
            by_month = " For a table of months, set `partition_grain: month`." if is_monthly else ""
            values = f"{window.column} {seen}"
            return new.refusal(
                f"{counted(count, 'row')} outside {span}, with {values}. "
                f"Filter on @run_date, or give each row that date.{by_month} The rows are in {new.whereabouts}."
            ).quoting(values, instead=f"another {window.column}")

        outside = (
            f"SELECT COUNT(*), MIN({column}), MAX({column}) FROM {quoted(new.table)} AS {NEW} "
            f"WHERE {column} IS NULL OR NOT ({days.within(window, NEW)}) HAVING COUNT(*) > 0"
        )
        return [Check(outside, refusal)]

    def _window(self, new: NewRows) -> days.Window:
        return days.window_of(self._field(new.fields, new.at), *self._span(new), new.zone)

    def _field(self, fields: Sequence[Field], at: Location) -> Field:
        return days.date_field(fields, self.settings.partition_by or "", "partition_by", at)
