"""The optional .yml beside a mart's SQL or CSV."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from martflow.modes.registry import DEFAULT, MODES
from martflow.project.access_settings import Grants, Labels, RowPolicies
from martflow.project.calendar import Deadline, RunOnSetting
from martflow.project.column_settings import Columns, types_in
from martflow.project.csv_settings import CsvSettings
from martflow.project.models import Bytes, Model, Timeout, Words
from martflow.project.outside_readers import UsedBy
from martflow.project.settings import Dataset, ParameterName, ProjectId
from martflow.sql.references import RUN_DATE
from martflow.sql.values import literal_of


def _constant(value: Any) -> Any:
    literal_of(value)
    return value


Constant = Annotated[Any, AfterValidator(_constant)]
if TYPE_CHECKING:
    ModeName = str
else:
    ModeName = Literal[*MODES]


_MOST_PARTITIONS = 10_000
_Int64 = Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]


class PartitionRange(Model):
    start: _Int64
    end: _Int64
    """Exclusive. The rows outside the range share one partition."""
    step: Annotated[_Int64, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end must be greater than start.")
        if self.end - self.start > self.step * _MOST_PARTITIONS:
            raise ValueError(f"BigQuery allows a table {_MOST_PARTITIONS:,} partitions. Raise step.")
        return self


class Versions(Model):
    valid_from: str
    """The column in which the query gives the time at which a row's version starts."""
    valid_to: str
    """The column for its end, which the query gives as NULL."""
    compare: Words = ()
    """The columns whose change opens a version. By default all but those two."""
    ignore: Words = ()
    """The columns whose change opens none."""
    keep_missing: StrictBool = False
    """A key that the query no longer gives stays open."""


class MartSettings(CsvSettings):
    """Settings of one mart. Every key is optional."""

    description: str | None = None
    """What one row of the mart is."""
    owner: str | None = None
    """Who to ask when it fails. Shown beside its failures."""
    tags: Words = ()
    """Labels for the selector tag:NAME."""
    used_by: UsedBy = ()
    """Dashboards and other readers outside the project, each with a name, and perhaps a url and an owner."""
    project: ProjectId | None = None
    """The Google project that it is built in. Two-part names in its SQL still mean the default project."""
    dataset: Dataset | None = None
    """In place of its folder's name."""
    table: str | None = None
    """In place of its file's name."""
    parameters: dict[ParameterName, Constant] = Field(default_factory=dict)
    """Constant query parameters, typed by their YAML values."""
    mode: ModeName = DEFAULT
    """How the result is stored."""
    partition_by: str | None = None
    """A DATE, DATETIME or TIMESTAMP column. Mode partition replaces the rows whose date in it is @run_date."""
    partition_window: tuple[StrictInt, StrictInt] = (0, 0)
    """The days around @run_date that mode partition replaces, such as [-3, 0] for rows that arrive late."""
    partition_batches: StrictBool = False
    """The query gives one partition, and is run for each of partition_window, with its date as @run_date."""
    partition_grain: Literal["day", "month", "year"] = "day"
    """What one partition holds. Mode partition replaces that of @run_date, and counts partition_window in these."""
    partition_range: PartitionRange | None = None
    """Partitions the table by ranges of an INT64 partition_by. Not for mode partition."""
    look_back_days: Annotated[StrictInt, Field(ge=0, le=36500)] | None = None
    """How many days before @run_date it reads. By default what its SQL proves."""
    look_ahead_days: Annotated[StrictInt, Field(ge=0, le=36500)] | None = None
    """How many days after @run_date it reads. By default what its SQL shows, or else none."""
    restate: Literal["always", "never"] | None = None
    """always: rebuild past dates from corrected rows and today's lookups. never: built dates are final."""
    partition_expiration_days: Annotated[StrictInt, Field(ge=1)] | None = None
    """BigQuery deletes partitions older than this."""
    require_partition_filter: StrictBool | None = None
    """BigQuery refuses queries that do not filter on partition_by."""
    cluster_by: Words = ()
    """BigQuery's clustering columns."""
    unique_key: Words = ()
    """The columns by which the modes merge and snapshot match rows."""
    versions: Versions | None = None
    """For a snapshot whose query dates its versions itself, such as one that dbt began."""
    columns: Columns = Field(default_factory=dict)
    """Descriptions and types. A type is that of a seed's column, or what a mart that reads itself finds at first."""
    labels: Labels = Field(default_factory=dict)
    """BigQuery's labels on its table or view."""
    grants: Grants = Field(default_factory=dict)
    """For each role, who gets it on the table or view."""
    row_policies: RowPolicies = Field(default_factory=dict)
    """BigQuery's row access policies, by name."""
    allow_filtered: StrictBool = False
    """It is meant to be built from only the rows that a row policy shows to martflow's account."""
    allow_masked: StrictBool = False
    """It is meant to be built from masked values."""
    renamed_from: str | None = None
    """Its former name, as dataset.table. Its first build takes over that table's rows, receipts and learned bounds."""
    renamed_columns: dict[str, str] = Field(default_factory=dict)
    """For an incremental mart: each column's old name, and its new one."""
    dropped_columns: Words = ()
    """For an incremental mart: columns that may go, with their values."""
    require_previous_date: StrictBool = True
    """A partition mart that reads itself is blocked while its previous date is missing."""
    run_on: RunOnSetting | None = None
    """A weekday, {day: 1}, or a list of them. On other run dates it is skipped."""
    deadline: Deadline | None = None
    """When it must be published, on the day that the run is scheduled: "07:00", or "07:00+1d"."""
    page: StrictBool = True
    """Whether trouble that touches this mart wakes someone."""
    timeout: Timeout | None = None
    """The longest that its query may run, such as 30m."""
    maximum_bytes_billed: Bytes | None = None
    """BigQuery refuses a job of this mart that would bill more, such as 500GB."""
    depends_on: Words = ()
    """Parents that the SQL does not show, as dataset.table."""
    parse: StrictBool = True
    """Set to false for valid SQL that martflow cannot parse, and list its parents in depends_on."""

    @property
    def column_types(self) -> dict[str, str]:
        return types_in(self.columns)

    def is_due(self, run_date: date) -> bool:
        return self.run_on is None or self.run_on.includes(run_date)

    def last_due(self, run_date: date) -> date:
        """This date, or the nearest before it on which the mart runs."""
        return next(day for back in range(32) if self.is_due(day := run_date - timedelta(days=back)))

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Keys that cannot stand as they are beside the others, each with the reason."""
        given = self.model_fields_set
        if not self.parse and "depends_on" not in given:
            yield "parse", "with `parse: false`, list the tables it reads under `depends_on` ([] if there are none)."
        if RUN_DATE in self.parameters:
            yield "parameters", "@run_date is the date of the run, and no constant. Remove it."
        for key in MODES[self.mode].needs:
            if not getattr(self, key):
                yield "mode", f"mode {self.mode} needs {key}. Add it."
        for key in sorted(given.difference(MODES[self.mode].own_settings)):
            if name := next((name for name, mode in MODES.items() if key in mode.own_settings), None):
                yield key, f"{key} does nothing in mode {self.mode}. Add `mode: {name}`, or remove it."
        for key in given & {
            "partition_expiration_days",
            "require_partition_filter",
            "partition_grain",
            "partition_range",
        }:
            if not self.partition_by:
                yield key, f"{key} needs partition_by. Add it."
        for key in given & {"partition_expiration_days", "partition_grain"} if self.partition_range else ():
            yield key, f"{key} is for partitions of time, and partition_range makes them of numbers. Remove one."
        yield from MODES[self.mode].refused_settings(given)
        if not -366 <= self.partition_window[0] <= self.partition_window[1] <= 366:
            yield "partition_window", "partition_window is [first, last], each within 366 days, such as [-3, 0]."
