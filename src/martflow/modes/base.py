"""What martflow asks of a write mode. The defaults are those of a table that each run replaces whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol
from zoneinfo import ZoneInfo

from martflow.modes.grain import DAYS, Grain
from martflow.problems import Location, Problem, WarehouseError, did_you_mean
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.sql.references import AnalysedSql

STAGED, STORED = "{staged}", "{stored}"
"""They stand for the two tables in a statement's condition."""
NEW, OLD = "martflow_new", "martflow_old"
"""The aliases of a staged and a stored row. Within a subquery, a column of the same name would hide one."""
SAME_VALUES = "{same_values}"
"""A condition that the two rows are equal in every column that the mode compares. NULL equals NULL."""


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
    """Removes the stored rows that meet a condition."""

    condition: str = "TRUE"


class Insert(NamedTuple):
    """Adds the staged rows that meet a condition."""

    condition: str = "TRUE"


class Update(NamedTuple):
    """Changes the stored rows that meet a condition."""

    assignment: str
    condition: str


class Upsert(NamedTuple):
    """Each staged row takes the place of the stored row with its key, or is added."""

    same_key: str
    among: str
    """A condition on the stored rows that can have such a key."""

    def apart(self) -> tuple[Delete, Insert]:
        return Delete(f"{self.among} AND EXISTS (SELECT 1 FROM {STAGED} AS {NEW} WHERE {self.same_key})"), Insert()


Statement = Delete | Insert | Update | Upsert


class Days(NamedTuple):
    """Some days of a table, whose rows are to be replaced."""

    column: str
    stored: str
    """A condition on the stored rows of those days."""
    written: str = "TRUE"
    """One on the new rows that take their place."""
    allowed: str = "TRUE"
    """One that every new row must meet."""


class VersionSettings(Protocol):
    @property
    def valid_from(self) -> str: ...
    @property
    def valid_to(self) -> str: ...
    @property
    def compare(self) -> Sequence[str]: ...
    @property
    def ignore(self) -> Sequence[str]: ...
    @property
    def keep_missing(self) -> bool: ...


class ModeSettings(Protocol):
    @property
    def versions(self) -> VersionSettings | None: ...
    @property
    def partition_by(self) -> str | None: ...
    @property
    def partition_window(self) -> tuple[int, int]: ...
    @property
    def partition_grain(self) -> str: ...
    @property
    def unique_key(self) -> Sequence[str]: ...
    @property
    def model_fields_set(self) -> set[str]: ...


@dataclass(frozen=True)
class StoredRows:
    """The mart's table, if the new rows are going to join its rows."""

    rows: str
    """What follows FROM to read it. The columns have the names that the write will give them."""
    fields: Sequence[Field]
    required_filter: Field | None
    how_to_drop: str
    latest: date | None
    """The last run date that they hold. None if another tool has written them."""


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

    def require_columns(self, setting: str, names: Sequence[str]) -> None:
        if unknown := next((name for name in names if not find_field(self.fields, name)), None):
            hint = did_you_mean(unknown, [each.name for each in self.fields])
            raise self.refusal(f"{setting}: there is no column {unknown}.{hint}")

    def require(self, checks: Sequence["Check"]) -> None:
        for check in checks:
            for row in self.select(check.sql):
                raise check.refusal(*row)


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

    is_final: ClassVar[bool] = False
    """It only goes on. No date before its latest is ever built."""
    keeps_old_keys: ClassVar[bool] = False
    """Taking in a date again removes none of the rows that it no longer gives."""

    @property
    def shape(self) -> Shape:
        return Shape.CUMULATIVE if self.reads_itself else Shape.WHOLE

    @property
    def added_columns(self) -> Mapping[str, str]:
        """The SQL of each DATE column that it adds to the query's."""
        return {}

    @property
    def dated_by(self) -> str:
        """The column that holds the date which wrote a row. For a reader by it, receipts stand for the rows."""
        return ""

    def compares(self, column: str) -> bool:
        """Whether SAME_VALUES takes that column into account."""
        return column not in self.added_columns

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
    def builds_side_by_side(self) -> bool:
        return self.is_partitioned and not self.reads_itself

    @property
    def takes_each_date_once(self) -> bool:
        """It keeps no earlier state of its rows, so building a date again would count it twice."""
        return self.reads_itself and self.shape is Shape.CUMULATIVE

    @property
    def key(self) -> Sequence[str]:
        """The columns that tell its stored rows apart, if it knows of any."""
        return self.settings.unique_key

    def present_rows(self, alias: str) -> str:
        """A condition on the stored rows that stand for the query's."""
        return "TRUE"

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

    def refused_columns(self, names: Sequence[str]) -> Iterator[str]:
        """Why it cannot store a result with these columns."""
        for name in self.added_columns.keys() & set(map(str.lower, names)):
            yield f"mode {self.name} adds the column {name} itself. Give the query's column another name."

    def statements(self, new: NewRows) -> list[Statement]:
        """Those that put the new rows into the table, in one transaction. Raises to refuse the rows."""
        return [Delete(), Insert()]

    def combined(self, tables: Sequence[TableName], last: NewRows) -> str:
        """For a cumulative mart: a query of what these staged rows, taken in one after another, leave."""
        return f"SELECT * FROM {quoted(tables[-1])}"

    @staticmethod
    def _latest_rows(tables: Sequence[TableName], key: str) -> str:
        """For each value of the key, the rows of the last table that has it."""
        turns = (f"SELECT *, {turn} AS martflow_turn FROM {quoted(table)}" for turn, table in enumerate(tables))
        return (
            f"SELECT * EXCEPT (martflow_turn) FROM ({' UNION ALL '.join(turns)}) AS {NEW} WHERE TRUE "
            f"QUALIFY {NEW}.martflow_turn = MAX({NEW}.martflow_turn) OVER (PARTITION BY {key})"
        )

    def leaves_old_rows(self, new: NewRows) -> bool:
        """For a cumulative mart whose every date has been staged again: whether any stored row would stay."""
        return False

    def added_keys(self, new: NewRows) -> int:
        """For a mart with a key: how many of the staged rows would replace no stored row."""
        return 0

    def forgets_days(self, new: NewRows) -> bool:
        """Whether the new rows would take the place of other days' rows."""
        return False

    def checks(self, new: NewRows) -> list[Check]:
        return []

    def billed_in_full(self, fields: Sequence[Field], is_partitioned: bool) -> Sequence[str]:
        """The stored columns that each date reads in every row, beyond what its query does."""
        return ()
