"""Each run replaces the rows of a window of days around its date."""

from collections.abc import Sequence
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from martflow.modes.base import Check, Mode, NewRows
from martflow.modes.grain import DAYS, MONTHS, Grain
from martflow.problems import Location, WarehouseError, counted
from martflow.sql import days
from martflow.sql.fields import Field
from martflow.sql.names import quoted


class Partition(Mode):
    name = "partition"
    needs = ("partition_by",)
    own_settings = ("partition_window", "partition_grain", "look_back_days", "look_ahead_days")
    is_incremental = keeps_dates_apart = True

    @property
    def overlap(self) -> int:
        first, last = self.settings.partition_window
        return (last - first) * self.grain.longest

    @property
    def grain(self) -> Grain:
        return MONTHS if self.settings.partition_grain == MONTHS.name else DAYS

    def days_of(self, run_date: date) -> tuple[date, date]:
        first, last = self.settings.partition_window
        return self.grain.period(run_date, first)[0], self.grain.period(run_date, last)[1]

    def covered_by(self, run_date: date) -> list[date]:
        first, last = self.settings.partition_window
        since = self.grain.period(run_date, first - last)[0]
        return list(map(date.fromordinal, range(since.toordinal(), run_date.toordinal())))

    def needed_date(self, run_date: date) -> date | None:
        if not (self.reads_itself and self.settings.require_previous_date):
            return None
        # The days that this date's own window brings in need not be there yet.
        since = min(self.covered_by(run_date), default=run_date)
        earlier = (since - timedelta(days=back) for back in range(1, 32))
        return next(day for day in earlier if self.settings.is_due(day))

    def visible_own_rows(self, fields: Sequence[Field], run_date: date, zone: ZoneInfo, at: Location) -> str:
        """Hiding the days that it replaces, and later ones, makes a date give the same rows whenever it is built."""
        window = self._window(fields, run_date, zone, at)
        return f"own.{quoted(window.column)} < {days.literal(window.start)}"

    def replaced(self, new: NewRows) -> str:
        return days.within(self._window(new.fields, new.run_date, new.zone, new.at), "t")

    def checks(self, new: NewRows) -> list[Check]:
        window = self._window(new.fields, new.run_date, new.zone, new.at)
        column = f"s.{quoted(window.column)}"

        def refusal(count: int, least: object, most: object) -> WarehouseError:
            seen = "NULL" if least is None else str(least) if least == most else f"from {least} to {most}"
            span = " to ".join(map(str, dict.fromkeys(self.days_of(new.run_date))))
            is_monthly = self.grain is DAYS and least == most and str(least).startswith(f"{new.run_date:%Y-%m}-01")
            by_month = " For a table of months, set `partition_grain: month`." if is_monthly else ""
            return new.refusal(
                f"{counted(count, 'row')} outside {span}, with {window.column} {seen}. "
                f"Filter on @run_date, or give each row that date.{by_month} The rows are in {new.whereabouts}."
            )

        outside = (
            f"SELECT COUNT(*), MIN({column}), MAX({column}) FROM {quoted(new.table)} AS s "
            f"WHERE {column} IS NULL OR NOT ({days.within(window, 's')}) HAVING COUNT(*) > 0"
        )
        return [Check(outside, refusal)]

    def emptied(self, new: NewRows, own_date_too: bool) -> list[date]:
        is_one_day = self.days_of(new.run_date) == (new.run_date, new.run_date)
        if new.stored is None or (is_one_day and (new.count or not own_date_too)):
            return []
        window = self._window(new.fields, new.run_date, new.zone, new.at)
        day = days.day_of(days.date_field(new.fields, window.column, "partition_by", new.at), new.zone, "t")
        found = new.select(
            f"SELECT {day} FROM {quoted(new.stored.table)} AS t WHERE {days.within(window, 't')} "
            f"EXCEPT DISTINCT SELECT {day} FROM {quoted(new.table)} AS t"
        )
        return sorted(each for (each,) in found if own_date_too or each != new.run_date)

    def _window(self, fields: Sequence[Field], run_date: date, zone: ZoneInfo, at: Location) -> days.Window:
        first, last = self.days_of(run_date)
        return days.window_of(
            days.date_field(fields, self.settings.partition_by or "", "partition_by", at), first, last, zone
        )
