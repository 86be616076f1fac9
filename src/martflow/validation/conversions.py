"""Converts an expectation's arguments to the types of its columns, from the text as it was written."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

from great_expectations.expectations.legacy_row_conditions import condition as condition_grammar

from martflow.problems import did_you_mean
from martflow.project.suites import Entry
from martflow.sql.days import DATE_TYPES
from martflow.sql.fields import Field, find_field
from martflow.sql.values import read_value
from martflow.validation.arguments import (
    BOUNDED_BY_ITS_COLUMN,
    ArgumentError,
    MissingColumnError,
    with_run_date,
    written_arguments,
)
from martflow.validation.columns import NUMBERS, ORDERED, TYPES, Column, all_of, any_of, can_hold, is_nan, type_name

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list")
# Which types a column may have, by a part of the expectation's name. The first that matches counts.
_COLUMN_TYPES = {
    "regex|like_pattern": ("STRING",),
    "lengths": ("STRING", "BYTES"),
    "_(mean|median|stdev|sum|z_scores)_to|outliers": NUMBERS,
    "_(min|max|quantile_values)_to|column_values_to_be_between": ORDERED,
    "_set$|divergence|pair_|multicolumn|within_record": ORDERED,
}
_OPERATORS = {"==": "=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}


def named_columns(entry: Entry) -> list[str]:
    """The columns that an expectation takes for granted."""
    if re.search(r"to_exist$|^expect_table", entry.expectation.type) and not entry.own_type:
        return []
    written = written_arguments(entry)
    names = (written.get(key) or [] for key in _COLUMN_ARGUMENTS)
    return [name for each in names for name in (each if isinstance(each, list) else [each])]


def _parsed(condition: str) -> dict[str, Any]:
    """Great Expectations' older form, such as col("n") > 1, in its present one."""
    parts = condition_grammar.parse_string(condition)
    if "notnull" in parts:
        return {"column": {"name": parts["column"]}, "is_null": "false"}
    parameter = parts["condition_value" if "condition_value" in parts else "fnumber"]
    return {"column": {"name": parts["column"]}, "operator": parts["op"], "parameter": parameter}


@dataclass(frozen=True)
class Converter:
    """Its methods raise ArgumentError."""

    entry: Entry
    fields: Sequence[Field]
    run_date: date
    zone: ZoneInfo

    @cached_property
    def columns(self) -> list[Field]:
        kind, columns = self.entry.expectation.type, [self._field(name) for name in named_columns(self.entry)]
        allowed = next((types for pattern, types in _COLUMN_TYPES.items() if re.search(pattern, kind)), TYPES)
        for field in columns:
            if type_name(field) not in allowed:
                needed = "a type whose values can be compared" if allowed == ORDERED else " or ".join(allowed)
                advice = "Cast it in the query, or use an unexpected_rows_expectation."
                raise ArgumentError(
                    ["kwargs"], f"{field.name} is {field.declared_type}, and this needs {needed}. {advice}"
                )
        for one, other in pairwise(columns if re.search("_than_b|be_equal|within_record", kind) else ()):
            self._check_comparable(one, other)
        return columns

    def arguments(self) -> dict[str, Any]:
        """Those that stand for a column's name or for its values."""
        converted = {}
        for key, text in self._written.items():
            try:
                if text is not None and (value := self._argument(key, text)) is not None:
                    converted[key] = value
            except ArgumentError:
                raise
            except ValueError as error:
                raise ArgumentError(["kwargs", key], f"{key}: {error}") from None
        return converted

    def condition(self) -> str | None:
        """Its row_condition as SQL, in whichever form it is written."""
        if self.entry.expectation.sql_condition or not (written := self._written.get("row_condition")):
            return self.entry.expectation.sql_condition
        try:
            return self._condition(written if isinstance(written, dict) else _parsed(written))
        except ArgumentError:
            raise
        except ValueError as error:
            raise ArgumentError(["kwargs", "row_condition"], f"row_condition: {error}") from None

    @cached_property
    def _written(self) -> dict[str, Any]:
        return written_arguments(self.entry)

    def _field(self, name: str) -> Field:
        if field := find_field(self.fields, name):
            return field
        is_nested = "." in name and find_field(self.fields, name.split(".")[0])
        hint = " For a field of a STRUCT, use an unexpected_rows_expectation." if is_nested else ""
        raise MissingColumnError(
            [], f"there is no column {name}.{hint or did_you_mean(name, [f.name for f in self.fields])}"
        )

    def _spelling(self, name: str) -> str:
        """Column names ignore case in BigQuery, but not in Great Expectations."""
        return field.name if (field := find_field(self.fields, name)) else name

    def _check_comparable(self, one: Field, other: Field) -> None:
        types = {one.type, other.type}
        if len(types) > 1 and not types <= set(NUMBERS) and not types <= set(DATE_TYPES):
            cause = f"{one.name} is {one.type} and {other.name} is {other.type}, which cannot be compared."
            raise ArgumentError(["kwargs"], f"{cause} Cast one in the query, or use an unexpected_rows_expectation.")

    def _argument(self, key: str, text: Any) -> Any:
        kind, columns = self.entry.expectation.type, self.columns
        match key:
            case "column" | "column_A" | "column_B":
                return self._spelling(text)
            case "column_list" | "column_set":
                return [self._spelling(each) for each in text]
            case "regex" | "regex_list" | "like_pattern" | "like_pattern_list":
                return text
            case "value_set":
                return [self._member(each, columns[0]) for each in text]
            case "value_pairs_set":
                return [(self._member(one, columns[0]), self._member(other, columns[1])) for one, other in text]
            case "partition_object" if "values" in text:
                return {"values": [self._member(each, columns[0]) for each in text["values"]]}
            case "quantile_ranges":
                ranges = [
                    (self._bound(low, columns[0]), self._bound(high, columns[0], is_late=True))
                    for low, high in text["value_ranges"]
                ]
                return {"quantiles": [Decimal(each) for each in text["quantiles"]], "value_ranges": ranges}
            case "sum_total":
                return self._bound(text, max(columns, key=lambda each: NUMBERS.index(each.type)))
            case "min_value" | "max_value" if BOUNDED_BY_ITS_COLUMN.search(kind):
                is_strict = bool(self.entry.expectation.kwargs.get(f"strict_{key[:3]}"))
                return self._bound(text, columns[0], is_late=(key == "max_value") != is_strict)
            case "min_value" | "max_value" | "value":
                return self._bound(text, Field("what it measures", "FLOAT64" if "count" not in kind else "INT64"))
        return None

    def _member(self, text: Any, field: Field) -> Any:
        if isinstance(text, list | dict):
            raise ValueError("expected single values. Put text that has brackets or a colon in quotes.")
        value = None if text is None else read_value(str(with_run_date(text, self.run_date)), field)
        if not can_hold(field.type, value):
            raise ValueError(f"{field.name} is {field.type}, which cannot hold {text:.80}. Correct it, or remove it.")
        return value

    def _bound(self, text: str | None, field: Field, is_late: bool = False) -> Any:
        """As a bound on moments, a day runs from its first to its last, in the project's time zone."""
        if text is None:
            return None
        text = str(with_run_date(text, self.run_date))
        if field.type in ("DATETIME", "TIMESTAMP") and ":" not in text:
            day, zone = read_value(text, field, "DATE"), self.zone if field.type == "TIMESTAMP" else None
            return datetime.combine(day, time.max if is_late else time.min, zone)
        if field.type in NUMBERS and is_nan(number := read_value(text, field, "FLOAT64")):
            raise ValueError("NaN is no bound. Remove it.")
        if field.type in NUMBERS and field.type != "FLOAT64":
            return read_value(text, field, "NUMERIC") if math.isfinite(number) else Decimal(number)
        return read_value(text, field)

    def _condition(self, written: Mapping[str, Any]) -> str:
        if "conditions" in written:
            parts = [self._condition(each) for each in written["conditions"]]
            return any_of(parts) if written["type"] == "or" else all_of(parts)
        field = self._field(written["column"]["name"])
        column, operator = Column.of(field), written.get("operator", "")
        if "is_null" in written:
            return column.is_null if read_value(written["is_null"], Field("is_null", "BOOL")) else column.is_filled
        if "other_column" in written:
            other = self._field(written["other_column"]["name"])
            self._check_comparable(field, other)
            compared = column.against(_OPERATORS.get(operator, "="), Column.of(other), self.zone)
            return compared if operator in _OPERATORS else f"NOT ({compared})"
        if operator.startswith(("<", ">")):
            return column.compared(operator, self._bound(written["parameter"], field, operator in ("<=", ">")))
        members = written["parameter"] if operator.endswith("IN") else [written["parameter"]]
        values = [self._member(each, field) for each in members]
        return column.among(values) if operator in ("==", "IN") else column.outside(values)


def type_fault(entry: Entry, fields: Sequence[Field], zone: ZoneInfo) -> ArgumentError | None:
    """`fields` are the columns whose types are known. The rest is left to the run."""
    converter = Converter(entry, fields, date(2000, 1, 1), zone)
    try:
        converter.arguments()
        converter.condition()
    except ArgumentError as error:
        return None if isinstance(error, MissingColumnError) else error
    return None
