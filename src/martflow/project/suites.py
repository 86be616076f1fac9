"""The structure of a suite: Great Expectations' own shape, and a few keys of martflow's."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from string import Formatter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from martflow.problems import InvalidFileError, Location, did_you_mean
from martflow.project.models import Model, Timeout, Words
from martflow.project.own_types import SHIPPED, OwnType
from martflow.project.yaml_file import YamlFile
from martflow.sql.placeholders import replace_in_code

BATCH = "{batch}"
MOST_REMEMBERED = 100
QUERY_ARGUMENTS = ("unexpected_rows_query", "base_query", "comparison_query")
Severity = Literal["critical", "warning", "info"]


def _share(value: object) -> float:
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", str(value).strip()):
        return float(found[1]) / 100
    raise ValueError(f"{value!r} is not a percentage. Write it as 30%.")


class LearnedBounds(Model):
    within: Annotated[float, BeforeValidator(_share, json_schema_input_type=str)]
    """How far the value may lie from the median of earlier runs, such as 30%."""
    last: Annotated[StrictInt, Field(ge=1, le=MOST_REMEMBERED)] = 7
    """How many earlier run dates count."""
    at_least: Annotated[StrictInt, Field(ge=1)] = 3
    """With fewer earlier runs than this, it does not block."""
    season: Literal["week"] | None = None
    """With week, it learns from the same weekday only."""

    @property
    def needed(self) -> int:
        return min(self.at_least, self.last)

    def learns_from(self, earlier: date, run_date: date) -> bool:
        return self.season is None or earlier.weekday() == run_date.weekday()


def _date(value: object) -> date:
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text := str(value).strip()):
        raise ValueError(f"{text!r:.60} is not a date. Write it as 2025-03-17.")
    return date.fromisoformat(text)


class Snooze(Model):
    until: Annotated[date, BeforeValidator(_date)]
    """The last run date on which a failure is only a warning."""
    reason: Annotated[str, Field(pattern=r"\S")]
    """What is known of the problem."""


class Expectation(Model):
    type: str
    """One of Great Expectations' types, such as expect_column_values_to_not_be_null, or one of your own."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its arguments."""
    severity: Annotated[Severity, BeforeValidator(lambda value: str(value).strip().lower())] = "critical"
    """critical blocks; warning and info only report."""
    history: LearnedBounds | None = None
    """Takes the bounds that kwargs leave out from earlier runs."""
    snooze: Snooze | None = None
    """For a known problem: it blocks nothing until a date."""
    description: str | None = None
    """What it means, in your own words. Shown in results."""
    notes: str | list[str] | None = None
    """Shown when it is not met, such as what to do then."""
    meta: dict[str, Any] | None = None
    id: str | None = None
    rendered_content: Any = None

    @property
    def sql_condition(self) -> str | None:
        """A row_condition in BigQuery's SQL, as opposed to Great Expectations' own forms."""
        condition = self.kwargs.get("row_condition")
        is_sql = isinstance(condition, str) and not self.kwargs.get("condition_parser")
        return condition if is_sql and not re.match(r"\s*col\(", str(condition)) else None

    def queries(self) -> Iterator[tuple[str, str]]:
        """Each argument that holds SQL, as a query in which {batch} stands for the rows being checked."""
        for argument in QUERY_ARGUMENTS:
            if isinstance(text := self.kwargs.get(argument), str):
                yield argument, _unescaped(text)
        if self.sql_condition:
            yield "row_condition", f"SELECT 1 FROM {BATCH} WHERE (\n{self.sql_condition}\n)"
        if isinstance(other := self.kwargs.get("other_table_name"), str):
            yield "other_table_name", f"SELECT 1 FROM `{other.replace('`', '')}`"


class Suite(Model):
    """A Great Expectations suite."""

    expectations: tuple[Expectation, ...] = ()
    """What must hold."""
    date_column: str | None = None
    """Check only the rows whose date in this column is @run_date. A mart's staged rows are all checked."""
    key: Words = ()
    """The columns that identify a row. They are shown beside failing values."""
    applies_to: Words | None = None
    """For a file in expectations/_shared/: names, globs or tag:… of the tables that it guards."""
    allow_empty: StrictBool = False
    """Pass when there are no rows to check."""
    samples: StrictBool | None = None
    """Set to false to keep the table's values out of results, as for personal data."""
    owner: str | None = None
    """Who to ask when it fails. By default, the owner of its mart."""
    timeout: Timeout | None = None
    """The longest that it may run, such as 10m."""
    guards: Words | None = None
    """For a validation query: the marts that it holds back, in place of those worked out from its SQL."""
    description: str | None = None
    name: str | None = None
    notes: str | list[str] | None = None
    meta: dict[str, Any] | None = None
    id: str | None = None
    suite_parameters: dict[str, Any] | None = None
    """Values for arguments written as {$PARAMETER: name}."""


_OF_ONE_ROW = re.compile(
    r"expect_(column_values_to_(not_)?(be_(null|between|in_set|of_type|in_type_list)|match_(regex|like)\w*)"
    r"|(column_value_lengths|column_pair_values|multicolumn|select_column_values|table_columns?)_\w+|column_to_exist)"
)


@dataclass(frozen=True, eq=False)
class Entry:
    """An expectation in its file, which is a table's own or a shared one."""

    suite: Suite
    index: int
    file: YamlFile
    types: Mapping[str, OwnType]
    """Those of the project that are written as queries."""

    @property
    def expectation(self) -> Expectation:
        return self.suite.expectations[self.index]

    def judges_each_day_alone(self, column: str | None) -> bool:
        """Whether a table meets it exactly if the rows of each of that column's days do."""
        kind, given = self.expectation.type, self.expectation.kwargs
        if kind in self.types or "mostly" in given or BATCH in repr(given):
            return False
        if kind == "expect_compound_columns_to_be_unique":
            return column in given.get("column_list", ())
        return bool(_OF_ONE_ROW.fullmatch(kind))

    def locate(self, *keys: str | int) -> Location:
        return self.file.locate(["expectations", self.index, *keys])

    @cached_property
    def written(self) -> dict[str, Any]:
        """Its arguments with each value as the text that was typed: 007 may be a code, and 0.1 exact."""
        return self.file.as_text(["expectations", self.index]).get("kwargs") or {}

    @property
    def written_parameters(self) -> dict[str, Any]:
        return self.file.as_text(["suite_parameters"]) if self.suite.suite_parameters else {}

    @property
    def own_type(self) -> OwnType | None:
        return self.types.get(self.expectation.type)

    @cached_property
    def own_arguments(self) -> dict[str, Any]:
        """As they are written, with the value of each parameter. Raises InvalidFileError."""
        given = dict(self.written)
        for key, value in given.items():
            if isinstance(value, dict) and (name := value.get("$PARAMETER")):
                if str(name) not in (parameters := self.written_parameters):
                    hint = did_you_mean(str(name), parameters) or " Give it one under suite_parameters."
                    message = f"{key}: the parameter {name} has no value.{hint}"
                    raise InvalidFileError.at(self.locate("kwargs", key), message)
                given[key] = parameters[str(name)]
        return given

    @cached_property
    def own_query(self) -> str | None:
        """That of its type, with its arguments in it. Raises InvalidFileError."""
        own = self.own_type
        return own.sql(self.own_arguments, lambda keys: self.locate("kwargs", *keys)) if own else None

    def queries(self) -> list[tuple[str, str]]:
        """All its SQL, each under the name of its argument or its type. {batch} stands for the rows being checked."""
        if self.own_type is None:
            return list(self.expectation.queries())
        found = [each for each in self.expectation.queries() if each[0] == "row_condition"]
        with suppress(InvalidFileError):  # Its suite has those problems.
            found.append((self.expectation.type, self.own_query or ""))
        return found


def with_batch(sql: str, rows: str) -> str:
    return replace_in_code(sql, BATCH, rows)


def entries_of(suite: Suite, file: YamlFile, types: Mapping[str, OwnType] = SHIPPED) -> tuple[Entry, ...]:
    return tuple(Entry(suite, index, file, types) for index in range(len(suite.expectations)))


def _unescaped(text: str) -> str:
    """Great Expectations makes people write {{ for { and \\: for :. martflow takes that, and plain SQL too."""
    text = re.sub(r"(?<!\\)\\:", ":", text)
    try:
        pieces = list(Formatter().parse(text))
    except ValueError:
        return text
    if any(field not in (None, "batch") for _, field, _, _ in pieces):
        return text
    return "".join(literal + (BATCH if field else "") for literal, field, _, _ in pieces)
