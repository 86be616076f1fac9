"""Each run replaces the rows that have the key of a new one, and adds the rest."""

from collections.abc import Sequence

from martflow.modes.base import (
    NEW,
    OLD,
    Check,
    Mode,
    NewRows,
    Shape,
    Statement,
    StoredRows,
    Upsert,
)
from martflow.problems import WarehouseError, counted
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted

_MOST_RANGES = 120


class Merge(Mode):
    name = "merge"
    needs = ("unique_key",)
    own_settings = ("unique_key", "look_back_days", "look_ahead_days")
    is_incremental = True
    keeps_old_keys = True

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE

    def statements(self, new: NewRows) -> list[Statement]:
        new.require_columns("unique_key", self.settings.unique_key)
        return [Upsert(self._same_key, self._partitions(new))]

    def combined(self, tables: Sequence[TableName], last: NewRows) -> str:
        """Each key keeps its last row. A key that one table has twice keeps both, for the check to refuse."""
        return self._latest_rows(tables, ", ".join(f"TO_JSON_STRING({column})" for column in self._columns))

    def leaves_old_rows(self, new: NewRows) -> bool:
        if new.stored is None or not self._has_key(new.stored):
            return True
        has_new_row = f"EXISTS (SELECT 1 FROM {quoted(new.table)} AS {NEW} WHERE {self._same_key})"
        where = f"{days.any_partition(new.stored.required_filter, OLD)} AND NOT {has_new_row}"
        return bool(new.select(f"SELECT 1 FROM {new.stored.rows} AS {OLD} WHERE {where} LIMIT 1"))

    def added_keys(self, new: NewRows) -> int:
        if new.stored is None or not self._has_key(new.stored):
            return 0
        where = f"{days.any_partition(new.stored.required_filter, OLD)} AND {self._partitions(new)}"
        is_stored = f"EXISTS (SELECT 1 FROM {new.stored.rows} AS {OLD} WHERE {where} AND {self._same_key})"
        return int(new.select(f"SELECT COUNT(*) FROM {quoted(new.table)} AS {NEW} WHERE NOT {is_stored}")[0][0])

    def _has_key(self, stored: StoredRows) -> bool:
        return all(find_field(stored.fields, name) for name in self.settings.unique_key)

    def checks(self, new: NewRows) -> list[Check]:
        stored = new.stored
        return [self._bad_keys(new), *([self._replaces_many(new, stored)] if stored and self._has_key(stored) else [])]

    def billed_in_full(self, fields: Sequence[Field], is_partitioned: bool) -> Sequence[str]:
        """BigQuery bills a MERGE for every column of the partitions that it changes."""
        if not is_partitioned:
            return [each.name for each in fields]
        return () if self._is_keyed_by_partition else self.settings.unique_key

    @property
    def _is_keyed_by_partition(self) -> bool:
        return (self.settings.partition_by or "").lower() in map(str.lower, self.settings.unique_key)

    def _partitions(self, new: NewRows) -> str:
        """Where the stored rows with these keys can be, in constants, which is what BigQuery prunes by.

        Unless the partitioning column is part of the key, a key's old row can be in any partition.
        """
        field = find_field(new.fields, self.settings.partition_by or "")
        if not (field and field.declared_type in days.DATE_TYPES and new.stored and self._is_keyed_by_partition):
            return "TRUE"
        if (find_field(new.stored.fields, field.name) or field).type != field.type:
            return "TRUE"
        column = f"{NEW}.{quoted(field.name)}"
        ranges = new.select(
            f"SELECT MIN({column}), MAX({column}) FROM {quoted(new.table)} AS {NEW} WHERE {column} IS NOT NULL "
            f"GROUP BY EXTRACT(YEAR FROM {column}), EXTRACT(MONTH FROM {column}) LIMIT {_MOST_RANGES + 1}"
        )
        between = (
            f"{OLD}.{quoted(field.name)} BETWEEN {days.literal(low)} AND {days.literal(high)}"
            for low, high in sorted(ranges)
        )
        return "TRUE" if len(ranges) > _MOST_RANGES else f"({' OR '.join(between) or 'FALSE'})"

    @property
    def _key(self) -> str:
        return f"unique_key ({', '.join(self.settings.unique_key)})"

    @property
    def _columns(self) -> list[str]:
        return [f"{NEW}.{quoted(name)}" for name in self.settings.unique_key]

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"{NEW}.{quoted(name)} = {OLD}.{quoted(name)}" for name in self.settings.unique_key)

    def _bad_keys(self, new: NewRows) -> Check:
        def refusal(nulls: int, duplicates: int) -> WarehouseError:
            fault = "is NULL in some rows" if nulls else f"has {counted(duplicates, 'duplicate value')}"
            return new.refusal(
                f"the {self._key} {fault}. Give one row for each key, as QUALIFY ROW_NUMBER() … = 1 does. "
                f"The rows are in {new.whereabouts}."
            )

        is_null = " OR ".join(f"{column} IS NULL" for column in self._columns)
        keys = (
            f"SELECT COUNT(*) AS n, LOGICAL_OR({is_null}) AS blank FROM {quoted(new.table)} AS {NEW} "
            f"GROUP BY {', '.join(self._columns)}"
        )
        return Check(
            f"SELECT COUNTIF(blank), COUNTIF(NOT blank) FROM ({keys}) WHERE blank OR n > 1 HAVING COUNT(*) > 0", refusal
        )

    def _replaces_many(self, new: NewRows, stored: StoredRows) -> Check:
        """After a change of mode or key, one new row could take the place of a long history."""

        def refusal(count: int) -> WarehouseError:
            return new.refusal(
                f"the table has {count:,} rows with one {self._key}, and merging would drop all but one. "
                f"Has its mode or key changed? {stored.how_to_drop}"
            )

        keys = f"SELECT DISTINCT {', '.join(self._columns)} FROM {quoted(new.table)} AS {NEW}"
        return Check(
            f"SELECT COUNT(*) FROM {stored.rows} AS {OLD} JOIN ({keys}) AS {NEW} ON {self._same_key} "
            f"WHERE {days.any_partition(stored.required_filter, OLD)} AND {self._partitions(new)} "
            f"GROUP BY {', '.join(self._columns)} HAVING COUNT(*) > 1 LIMIT 1",
            refusal,
            reads_stored_rows=True,
        )
