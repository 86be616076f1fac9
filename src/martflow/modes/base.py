"""What martflow asks of a write mode. The defaults are those of a table that each run replaces whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol
from zoneinfo import ZoneInfo

from martflow.modes.grain import DAYS, Grain
from martflow.problems import Location, Problem, WarehouseError
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted
from martflow.sql.references import AnalysedSql

STAGED = "{staged}"
"""Stands for the staged table in a statement's condition."""


class Shape(Enum):
    VIRTUAL = auto()
    """It stores no rows."""
    WHOLE = auto()
    """Each build replaces all its rows."""
    PARTITIONED = auto()
    """Each day or month can be replaced, and the others stay as they were."""
    CUMULATIVE = auto()
    """Each date changes the rows that earlier dates left."""


class Delete(NamedTuple):
    """Removes the stored rows, called `t`, that meet a condition."""

    condition: str = "TRUE"


class Insert(NamedTuple):
    """Adds the staged rows, called `s`, that meet a condition."""

    condition: str = "TRUE"


Statement = Delete | Insert


class ModeSettings(Protocol):
    @property
    def partition_by(self) -> str | None: ...
    @property
    def partition_window(self) -> tuple[int, int]: ...
    @property
    def partition_grain(self) -> str: ...
    @property
    def unique_key(self) -> Sequence[str]: ...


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
    partitions: Sequence[date] = ()
    """Those that are to be written, each by its first day. A past date writes only some of its window."""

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
    is_incremental: ClassVar[bool] = False
    """A run replaces only some of the rows."""

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE if self.reads_itself else Shape.WHOLE

    @property
    def stores_rows(self) -> bool:
        return self.shape is not Shape.VIRTUAL

    @property
    def keeps_history(self) -> bool:
        """Its table holds what earlier dates brought, and has a ledger of them."""
        return self.shape in (Shape.PARTITIONED, Shape.CUMULATIVE)

    @property
    def is_partitioned(self) -> bool:
        return self.shape is Shape.PARTITIONED

    @property
    def carries_over(self) -> bool:
        """What a date leaves depends on what the dates before it left."""
        return self.reads_itself or self.shape is Shape.CUMULATIVE

    @property
    def takes_each_date_once(self) -> bool:
        """It keeps no earlier state of its rows, so building a date again would count it twice."""
        return self.reads_itself and self.shape is Shape.CUMULATIVE

    @property
    def grain(self) -> Grain:
        return DAYS

    def days_of(self, run_date: date) -> tuple[date, date]:
        """The first and the last day whose rows that date brings."""
        return run_date, run_date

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

    def visible_own_rows(self, fields: Sequence[Field], run_date: date, zone: ZoneInfo, at: Location) -> str | None:
        """For a mart that reads itself: a condition on its rows, as `own`, if it must not see them all."""
        return None

    def statements(self, new: NewRows) -> list[Statement]:
        """Those that put the new rows into the table, in one transaction. Raises to refuse the rows."""
        return [Delete(), Insert()]

    def combined(self, tables: Sequence[TableName]) -> str:
        """For a cumulative mart: a query of what these staged rows, taken in one after another, leave."""
        return f"SELECT * FROM {quoted(tables[-1])}"

    def leaves_old_rows(self, new: NewRows) -> bool:
        """For a cumulative mart whose every date has been staged again: whether any stored row would stay."""
        return False

    def added_keys(self, new: NewRows) -> int:
        """For a mart with a key: how many of the staged rows would replace no stored row."""
        return 0

    def checks(self, new: NewRows) -> list[Check]:
        return []

    def billed_in_full(self, fields: Sequence[Field], is_partitioned: bool) -> Sequence[str]:
        """The stored columns that each date reads in every row, beyond what its query does."""
        return ()
