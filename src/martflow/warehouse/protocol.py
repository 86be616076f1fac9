"""What martflow asks of a warehouse. All SQL that crosses it is BigQuery's, and any thread may call it."""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, ClassVar, Protocol, runtime_checkable

from martflow.modes.base import Check, Days, Statement
from martflow.planning.outcomes import Job
from martflow.problems import Location, Problem, WarehouseError
from martflow.project.access_settings import PolicyTag
from martflow.project.column_settings import ColumnPath
from martflow.project.marts import Mart
from martflow.project.placement import Placement
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted
from martflow.sql.references import AnalysedSql
from martflow.state.receipts import Beginning, Claim, Receipt, Stamp, version_after
from martflow.warehouse.partitions import Partitions
from martflow.warehouse.stop import Stop

Parameter = str | int | date | datetime
LOOKUPS_AT_ONCE = 32
"""Of tables and ledgers, which take no slot."""
LEDGER_FIELDS = (Field("run_date", "DATE"), Field("version", "INT64"), Field("receipt", "STRING"))
NOTE_FIELDS = (Field("name", "STRING"), Field("version", "INT64"), Field("content", "STRING"))
OVERTAKEN = "martflow: another run kept changing this mart"


class MissingTableError(WarehouseError):
    pass


class UnreadableSourceError(WarehouseError):
    """A source's file cannot be read, perhaps because it is still being written."""

    def __init__(self, message: str, at: Location | None = None) -> None:
        super().__init__(message, at)
        self.quoting(message, instead="the file cannot be read. `martflow check` says why.")


class NeedsPartitionFilterError(WarehouseError):
    """A query reads a table with require_partition_filter, and has no such filter."""


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    path: str = "query"
    """What errors call the text."""
    analysed: AnalysedSql | None = field(default=None, compare=False, repr=False)
    """The text, already parsed. A warehouse may use it up."""
    is_own: bool = False
    """martflow wrote it, and compares its result only with this warehouse's. So any hash function will do."""


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    values: list[tuple[Any, ...]]

    def as_dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.values]


@dataclass(frozen=True)
class Charge:
    """Whom some jobs are for. The warehouse adds to `jobs` and `warnings` as it runs them."""

    run_id: str = ""
    node: str = ""
    owner: str | None = None
    maximum_bytes_billed: int | None = None
    jobs: list[Job] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """What a person should know of a job that succeeded."""


@dataclass(frozen=True)
class TableInfo:
    fields: tuple[Field, ...]
    stamp: Stamp | None = None
    partitioned: bool = False
    required_filter: Field | None = None
    """The column on which every query must filter."""
    is_view: bool = False
    modified: datetime | None = None
    """Of a source, where the warehouse can tell."""
    version: str | None = None
    """Changes whenever its rows do. None where that cannot be known, as for a view."""
    loses_rows: bool = False
    """Its partitions expire, which need not change its version."""
    resource: Any = field(default=None, compare=False, repr=False)
    """The warehouse's own description, which spares it asking again."""
    descriptions: Mapping[ColumnPath, str] = field(default_factory=dict, compare=False)
    """Of each column, and under the empty path its own, where the warehouse keeps them."""
    rows: int | None = field(default=None, compare=False)
    """From metadata. None where that does not tell, as for a view or while rows are streamed in."""
    partition_by: str | None = field(default=None, compare=False)
    """Empty if no column partitions it. None where one could from now on."""
    partition_unit: str = field(default="", compare=False)
    """Such as day, or a range. Empty where that is not known."""
    fixed_columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Those that can be neither renamed nor dropped, each with what the table does by it."""
    policy_tags: Mapping[ColumnPath, PolicyTag] = field(default_factory=dict, compare=False)
    guarded_columns: Collection[ColumnPath] = field(default=(), compare=False)
    """Those with a policy tag, or with any other policy of their own."""
    view_query: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Staged:
    """A mart's new rows, which its readers cannot see yet."""

    mart: Mart
    table: TableName
    rows: int | None
    lifetime: str = "until the next build"
    info: TableInfo | None = None
    """If staging has described the table already."""

    @property
    def whereabouts(self) -> str:
        return f"`{self.table}` {self.lifetime}"


@dataclass(frozen=True)
class LedgerChange:
    ledger: TableName
    receipts: Mapping[date, Receipt]
    """By partition. Each replaces that partition's row."""
    beginning: Beginning
    expected_version: int
    """Raise OvertakenError unless this is still the newest version among the `guarded` partitions."""
    guarded: tuple[date, date] | None = None
    """The first and the last. None for the whole ledger."""
    replaces_all: bool = False
    """Every other row goes too. Only then is a stored beginning replaced."""
    is_outdated: bool = False
    """The ledger's rows are of an earlier life of the table."""
    former: TableName | None = None
    """If the ledger does not exist yet, it starts as a copy of this one."""
    claimed: TableName | None = None
    """The mart's table."""
    claims: Sequence[Claim] = ()
    """Those on it that end with this change. Their writes must be over first."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex[:16], compare=False)

    @property
    def own_claim(self) -> Claim:
        version = max(each.read_at for each in self.receipts.values())
        return Claim(self.token, version, min(self.receipts), max(self.receipts))

    @property
    def version(self) -> int:
        """The least that its rows may get."""
        return version_after(*(each.read_at for each in self.receipts.values()))


@dataclass(frozen=True)
class Increment:
    """Rows that join an incremental mart. They are committed together with their receipts."""

    change: LedgerChange
    statements: Sequence[Statement]
    drop_rows: bool = False
    """All rows go, and the table may be replaced."""
    checks: Sequence[Check] = ()
    """No row and no column may change unless they pass."""
    restores: TableInfo | None = None
    """The table that the rows came from, if they are put back. Its columns bring their policies."""

    def run_checks(self, select: Callable[[Query], Rows]) -> None:
        for check in self.checks:
            for row in select(Query(check.sql)).values:
                raise check.refusal(*row)


@dataclass(frozen=True)
class Estimate:
    """What a dry run tells."""

    fields: tuple[Field, ...]
    """Empty for a script of several statements."""
    bytes: int


@runtime_checkable
class Estimator(Protocol):
    def estimate(self, query: Query, stop: Stop) -> Estimate:
        """Has the warehouse check a query without running it."""

    def check_change(
        self, mart: Mart, fields: Sequence[Field], held: TableInfo, stop: Stop, renamed: Collection[str] = ()
    ) -> None:
        """Raises if the policies of a mart's table would keep a run from giving it these columns."""

    def check_creation(self, mart: Mart, fields: Sequence[Field], stamp: Stamp, stop: Stop) -> str | None:
        """Has it check the statement that would create the mart. Returns why it could not, if it could not."""


@runtime_checkable
class DayWriter(Estimator, Protocol):
    """A warehouse in which statements and bytes are dear, and which can replace some days of a table in one."""

    def replace_days(
        self, rows: Mart | Staged, days: Days, stamp: Stamp, change: LedgerChange | None, stop: Stop
    ) -> int | None:
        """Returns the count of rows written, or None if it has changed nothing and another way is needed.

        With a `change`, its own claim then stands until `change_ledger` is given that claim.
        """

    def partitions_now(self, name: TableName, stop: Stop) -> Partitions | None:
        """As `partitions`, also for a table that has changed since its dataset was read."""


@runtime_checkable
class Describer(Protocol):
    """A warehouse that keeps descriptions. Each publish writes those that the mart's settings give."""

    def redescribe_function(self, function: Mart, stamp: Stamp, stop: Stop) -> None:
        """Without creating it again."""


class Warehouse(Protocol):
    lookups_at_once: ClassVar[int]
    """How many tables and ledgers it pays to ask for at once."""

    @property
    def placement(self) -> Placement:
        """Callers turn every name into a table by this. The methods below take tables."""

    def on_behalf_of(self, charge: Charge) -> "Warehouse":
        """The same warehouse, with its jobs labelled, limited and counted for one node."""

    def refresh(self, names: Iterable[TableName], stop: Stop) -> None:
        """Picks up changes to these sources, where the warehouse keeps a copy of them."""

    def tables(self, project: str, dataset: str) -> list[TableName]:
        """The tables and views of a dataset, sorted; none if there is no such dataset."""

    def describe(self, name: TableName, stop: Stop, with_fields: bool = True) -> TableInfo | None:
        """None if there is no such table."""

    def expect_partitions(self, names: Iterable[TableName]) -> None:
        """Announces the tables whose `partitions` will be asked for. It sends no request."""

    def partitions(self, name: TableName, stop: Stop) -> Partitions | None:
        """The marks of a table that is partitioned by day or hour, or of a wildcard's daily shards.

        None where metadata cannot tell, and the rows must. An opened warehouse reads each dataset's partitions once, so
        that includes a table that had not been announced by then, or has changed since.
        """

    def small_table(self, name: TableName, fields: Sequence[Field], stop: Stop) -> list[tuple[Any, ...]] | None:
        """All rows of one of martflow's own, without a job. None if there is no such table.

        `fields` are in the table's order. A ledger may lack the last, which is then NULL.
        """

    def has_row_policies(self, name: TableName, stop: Stop) -> bool:
        """For a view: whether a table behind it has."""

    def explain_missing(self, name: TableName) -> str:
        """Says that there is no such table, and the likely fix."""

    def query(self, query: Query, stop: Stop) -> Rows: ...

    def stage(self, mart: Mart, run_date: date, stop: Stop, tag: str = "") -> Staged:
        """Runs the mart's query, and leaves its published table as it is. Each `tag` gives a table of its own."""

    def discard(self, staged: Staged) -> None:
        """For rows that were staged only to be read."""

    def publish(self, staged: Staged, stamp: Stamp, increment: Increment | None, stop: Stop) -> None:
        """Readers see the whole previous version or the whole new one. Without `increment`, all rows are replaced."""

    def change_ledger(self, change: LedgerChange, stop: Stop) -> None:
        """Leaves the mart's rows alone."""

    def build(self, mart: Mart, stamp: Stamp, held: TableInfo | None, stop: Stop) -> int | None:
        """As `stage` and then `publish` without an increment, in one step if that is cheaper. Returns the row count.

        `held` describes its table as it was a moment ago.
        """

    def restamp(self, mart: Mart, stamp: Stamp, held: TableInfo, stop: Stop) -> None:
        """Leaves its rows alone. Raises OvertakenError unless the table is still as `held` describes it."""

    def clone(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        """Makes a new table of the sandbox that has the rows and the layout of `source`."""

    def copy(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> None:
        """As `clone`, for a table that takes the other's place: it stands alone, and has the same labels and grants."""

    def keep(self, source: TableName, name: TableName, stamp: Stamp | None, stop: Stop) -> str | None:
        """Makes a clone that goes after KEPT_LIFETIME. If it must copy the rows instead, it returns the reason."""

    def why_not_cloned(self, source: TableName, name: TableName, stop: Stop) -> str | None:
        """What `keep` would return, as far as that can be told without trying."""

    def drop(self, name: TableName, stop: Stop) -> None:
        """Removes a table or a view of the sandbox, if it is there."""

    def rename_columns(self, name: TableName, new_names: Mapping[str, str], stop: Stop) -> None:
        """All at once, so two columns can swap their names."""

    def append(self, name: TableName, fields: Sequence[Field], rows: Sequence[Mapping[str, Any]]) -> None:
        """Adds rows to one of martflow's own tables, creating it and any column that it lacks."""

    def put(self, name: TableName, rows: Sequence[tuple[str, int, str]]) -> None:
        """Rows of NOTE_FIELDS, in one of martflow's own tables. Each replaces an older version of its name."""

    def close(self) -> None: ...


def no_rows(columns: Mapping[str, str]) -> str:
    """A subquery with these columns and types, to stand in for a table."""
    nulls = ", ".join(f"CAST(NULL AS {kind}) AS {quoted(name)}" for name, kind in columns.items())
    return f"(SELECT {nulls} LIMIT 0)"
