"""What martflow asks of a write mode. The defaults are those of a table that each run replaces whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar, Protocol
from zoneinfo import ZoneInfo

from martflow.modes.grain import DAYS, Grain
from martflow.problems import Location, Problem, WarehouseError
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql

STAGED = "{staged}"
"""Stands for the staged table in the condition that `Mode.replaced` gives."""


class ModeSettings(Protocol):
    @property
    def partition_by(self) -> str | None: ...
    @property
    def partition_window(self) -> tuple[int, int]: ...
    @property
    def partition_grain(self) -> str: ...
    @property
    def unique_key(self) -> Sequence[str]: ...
    @property
    def require_previous_date(self) -> bool: ...
    def is_due(self, run_date: date) -> bool: ...


@dataclass(frozen=True)
class StoredRows:
    """The mart's table, if the new rows are going to join its rows."""

    table: TableName
    fields: Sequence[Field]
    required_filter: Field | None
    how_to_drop: str


@dataclass(frozen=True)
class NewRows:
    """One date's rows, staged."""

    table: TableName
    fields: Sequence[Field]
    count: int
    run_date: date
    zone: ZoneInfo
    at: Location
    whereabouts: str
    select: Callable[[str], list[tuple[Any, ...]]]
    stored: StoredRows | None

    def refusal(self, message: str) -> WarehouseError:
        return WarehouseError(message, self.at)


@dataclass(frozen=True)
class Check:
    """A query that gives a row only if the new rows must be refused."""

    sql: str
    refusal: Callable[..., WarehouseError]
    """Takes that row's values."""
    reads_stored_rows: bool = False


@dataclass(frozen=True)
class Mode:
    settings: ModeSettings
    reads_itself: bool

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """The settings that it cannot do without."""
    own_settings: ClassVar[tuple[str, ...]] = ()
    """Those that do nothing in any other mode."""
    stores_rows: ClassVar[bool] = True
    is_incremental: ClassVar[bool] = False
    """A run replaces only some of the rows."""
    keeps_dates_apart: ClassVar[bool] = False
    """Writing one date leaves the others as they were, so any date can be built at any time."""

    @property
    def keeps_history(self) -> bool:
        """Its table holds what earlier dates brought, and has a ledger of them."""
        return self.is_incremental or self.reads_itself

    @property
    def carries_over(self) -> bool:
        """What a date leaves depends on what the dates before it left."""
        return self.reads_itself or (self.is_incremental and not self.keeps_dates_apart)

    @property
    def takes_each_date_once(self) -> bool:
        """It keeps no earlier state of its rows, so building a date again would count it twice."""
        return self.reads_itself and not self.keeps_dates_apart

    @property
    def overlap(self) -> int:
        """How many days one date's rows share with the next date's."""
        return 0

    @property
    def grain(self) -> Grain:
        return DAYS

    def days_of(self, run_date: date) -> tuple[date, date]:
        """The first and the last day whose rows that date brings."""
        return run_date, run_date

    def covered_by(self, run_date: date) -> list[date]:
        """The earlier dates whose rows it brings in too."""
        return []

    @property
    def stamp(self) -> str:
        """What its table is marked with."""
        return self.name

    @classmethod
    def refused_settings(cls, given: set[str]) -> Iterator[tuple[str, str]]:
        """Each key with the reason."""
        return iter(())

    def refused_sql(self, name: TableName, path: str, analysed: AnalysedSql) -> Iterator[Problem]:
        return iter(())

    def needed_date(self, run_date: date) -> date | None:
        """An earlier date without which this one must not be built."""
        return None

    def visible_own_rows(self, fields: Sequence[Field], run_date: date, zone: ZoneInfo, at: Location) -> str | None:
        """For a mart that reads itself: a condition on its rows, as `own`, if it must not see them all."""
        return None

    def replaced(self, new: NewRows) -> str:
        """A condition on the stored rows, as `t`: those that the new ones replace. Raises to refuse them."""
        return "TRUE"

    def checks(self, new: NewRows) -> list[Check]:
        return []

    def billed_in_full(self, fields: Sequence[Field], is_partitioned: bool) -> Sequence[str]:
        """The stored columns that each date reads in every row, beyond what its query does."""
        return ()

    def emptied(self, new: NewRows, own_date_too: bool) -> list[date]:
        """The days that have rows, and would be left with none."""
        return []
