"""Keeps each version of each key, from a query of the present rows."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from martflow.modes.base import (
    NEW,
    OLD,
    SAME_VALUES,
    STAGED,
    STORED,
    Delete,
    Insert,
    Mode,
    NewRows,
    Shape,
    Statement,
    StoredRows,
    Update,
)
from martflow.problems import counted
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted

VALID_FROM, VALID_TO = "valid_from", "valid_to"


class Snapshot(Mode):
    name = "snapshot"
    needs = ("unique_key",)
    own_settings = ("unique_key", "versions")
    is_incremental = True
    is_final = True

    @property
    def added_columns(self) -> Mapping[str, str]:
        return {VALID_FROM: "@run_date", VALID_TO: "CAST(NULL AS DATE)"}

    @property
    def dated_by(self) -> str:
        return VALID_FROM

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE

    @property
    def takes_each_date_once(self) -> bool:
        return False

    @property
    def key(self) -> Sequence[str]:
        return [*self.settings.unique_key, VALID_FROM]

    @classmethod
    def refused_settings(cls, given: set[str]) -> Iterator[tuple[str, str]]:
        if "restate" in given:
            yield "restate", "mode snapshot never builds a past date again, so it takes no restate."
        if "partition_expiration_days" in given:
            yield "partition_expiration_days", "a snapshot's oldest rows may be its present ones, so none may expire."

    def present_rows(self, alias: str) -> str:
        return f"{alias}.{VALID_TO} IS NULL"

    def statements(self, new: NewRows) -> list[Statement]:
        self._refuse_duplicate_keys(new)
        if new.stored is None:
            return [Insert()]
        day, partitioned_by = days.literal(new.run_date), find_field(new.fields, self.settings.partition_by or "")
        is_given = f"EXISTS (SELECT 1 FROM {STAGED} AS {NEW} WHERE {SAME_VALUES})"
        present = (
            f"{self.present_rows(OLD)} AND {days.any_partition(new.stored.required_filter or partitioned_by, OLD)}"
        )
        if new.stored.latest is None:
            self._refuse_an_earlier_date(new, new.stored)
        takes_back: list[Statement] = [
            Delete(f"{OLD}.{VALID_FROM} >= {day}"),
            Update(f"{VALID_TO} = NULL", f"{OLD}.{VALID_TO} >= {day}"),
        ]
        return [
            *(takes_back if (new.stored.latest or date.max) >= new.run_date else []),
            Update(f"{VALID_TO} = {day}", f"{self.present_rows(OLD)} AND NOT {is_given}"),
            Insert(f"NOT EXISTS (SELECT 1 FROM {STORED} AS {OLD} WHERE {present} AND {SAME_VALUES})"),
        ]

    def _refuse_an_earlier_date(self, new: NewRows, stored: StoredRows) -> None:
        """With no receipts, only the rows tell how far it has come. An end in the year 9999 stands for none."""
        day = days.literal(new.run_date)
        is_later = f"{OLD}.{VALID_FROM} > {day} OR ({OLD}.{VALID_TO} > {day} AND {OLD}.{VALID_TO} < DATE '9999-01-01')"
        where = f"({is_later}) AND {days.any_partition(stored.required_filter, OLD)}"
        if new.select(f"SELECT 1 FROM {stored.rows} AS {OLD} WHERE {where} LIMIT 1"):
            raise new.refusal(f"the table has versions from after {new.run_date}, and takes in no earlier date.")

    def _refuse_duplicate_keys(self, new: NewRows) -> None:
        key = self.settings.unique_key
        new.require_columns("unique_key", key)
        columns = ", ".join(f"{NEW}.{quoted(name)}" for name in key)
        keys = f"SELECT 1 FROM {quoted(new.table)} AS {NEW} GROUP BY {columns}"
        if duplicates := new.select(f"SELECT COUNT(*) FROM ({keys} HAVING COUNT(*) > 1)")[0][0]:
            raise new.refusal(
                f"the unique_key ({', '.join(key)}) has {counted(duplicates, 'duplicate value')}. "
                f"Give one row for each key, as QUALIFY ROW_NUMBER() … = 1 does. The rows are in {new.whereabouts}."
            )

    def billed_in_full(self, fields: Sequence[Field], is_partitioned: bool) -> Sequence[str]:
        return [each.name for each in fields]
