"""Each run replaces the partitions for which it has rows, whichever those are."""

from collections.abc import Iterator, Sequence

from martflow.modes.base import NEW, OLD, Delete, Insert, Mode, NewRows, Shape, Statement
from martflow.modes.grain import GRAINS
from martflow.modes.partition import in_periods
from martflow.sql import days
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted


class Overwrite(Mode):
    name = "overwrite"
    needs = ("partition_by",)
    own_settings = ("look_back_days", "look_ahead_days")
    is_incremental = True
    keeps_old_keys = True

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE

    @classmethod
    def refused_settings(cls, given: set[str]) -> Iterator[tuple[str, str]]:
        if "partition_range" in given:
            yield "partition_range", "mode overwrite replaces days, so it takes no partition_range. Use another mode."

    def statements(self, new: NewRows) -> list[Statement]:
        return [Delete(self._replaced(new)), Insert()]

    def combined(self, tables: Sequence[TableName], last: NewRows) -> str:
        return self._latest_rows(tables, self._period(last))

    def leaves_old_rows(self, new: NewRows) -> bool:
        if new.stored is None:
            return True
        where = f"{days.any_partition(new.stored.required_filter, OLD)} AND ({self._replaced(new)}) IS NOT TRUE"
        return bool(new.select(f"SELECT 1 FROM {new.stored.rows} AS {OLD} WHERE {where} LIMIT 1"))

    def _replaced(self, new: NewRows) -> str:
        """In constants, which is what BigQuery prunes by. The rows with no day are one partition too."""
        field, grain = self._field(new), GRAINS[self.settings.partition_grain]
        given = {
            period for (period,) in new.select(f"SELECT DISTINCT {self._period(new)} FROM {quoted(new.table)} AS {NEW}")
        }
        conditions = [f"{OLD}.{quoted(field.name)} IS NULL"] if None in given else []
        if periods := given - {None}:
            conditions.append(in_periods(periods, grain, field, new.zone, OLD))
        return f"({' OR '.join(conditions) or 'FALSE'})"

    def _period(self, new: NewRows) -> str:
        day, unit = days.day_of(self._field(new), new.zone, NEW), self.settings.partition_grain
        return day if unit == "day" else f"DATE_TRUNC({day}, {unit.upper()})"

    def _field(self, new: NewRows) -> Field:
        return days.date_field(new.fields, self.settings.partition_by or "", "partition_by", new.at)
