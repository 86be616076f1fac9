"""Profiles a table and writes a starter suite that passes on it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from martflow.problems import counted
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.project.validations import FOLDER, Validation
from martflow.sql.fields import Field
from martflow.sql.names import TableName, quoted
from martflow.validation.subject import Subject
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.stop import Stop

_NUMBERS = ("INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC")
_MOST_CATEGORIES = 10


@dataclass(frozen=True)
class _Suggestion:
    reason: str
    type: str
    kwargs: Mapping[str, Any]
    severity: str = "critical"


def suite_path(project: Project, table: TableName) -> str:
    return f"{FOLDER}/{project.label(str(table)).removesuffix(f'.{table.table}').replace('.', '/')}/{table.table}.yml"


def suggest_suite(project: Project, warehouse: Warehouse, table: TableName, run_date: date, stop: Stop) -> str:
    path = suite_path(project, table)
    existing = project.validations.get(suite_id(table))
    is_forbidden = existing is not None and not existing.shows_values(True)
    restrictions = Restrictions.of(project, warehouse, stop)
    subject = Subject(project, warehouse, Validation("", table, path), warehouse.placement.read(table), run_date, stop)
    columns = [field for field in subject.fields if field.mode != "REPEATED" and field.type != "STRUCT"]
    measures = [f"{sql} AS {name}_{index}" for index, field in enumerate(columns) for name, sql in _measures(field)]
    (profile,) = subject.query(
        f"SELECT {', '.join(['COUNT(*) AS n', *measures])} FROM {subject.rows()} AS t"
    ).as_dicts()
    rows, mart = profile["n"], project.marts.get(str(table))

    names = [field.name for field in subject.fields]
    suggestions = [
        _Suggestion(
            "The columns of today. More may come.",
            "expect_table_columns_to_match_set",
            {"column_set": names, "exact_match": False},
        )
    ]
    # A run checks only the rows that it adds to an incremental mart, so the whole table's count says nothing.
    if rows > 3 and not (mart and mart.mode.is_incremental):
        reason = f"It has {counted(rows, 'row')}. Under half of that suggests a partial load."
        suggestions.append(
            _Suggestion(reason, "expect_table_row_count_to_be_between", {"min_value": rows // 2}, "warning")
        )
    for index, field in enumerate(columns if rows else ()):
        seen = {name: profile[f"{name}_{index}"] for name, _ in _measures(field)}
        # They would be committed with the suite.
        with_values = not is_forbidden and restrictions.may_leave([table], [field.name], warehouse, stop)
        suggestions += _for_column(subject, field, rows, seen, is_first=index == 0, with_values=with_values)
    lines = [
        f"# A starter suite for {project.label(str(table))}, which passes on its {counted(rows, 'row')} of today.",
        f"# Save it as {path}. Keep what must always hold, and delete the rest.",
        *([] if rows else ["allow_empty: true  # The table is empty. Remove this once it has rows."]),
        *(["samples: false"] if is_forbidden else []),
        "expectations:",
    ]
    return "\n".join([*lines, "\n\n".join(map(_as_yaml, suggestions))]) + "\n"


def _measures(field: Field) -> Iterator[tuple[str, str]]:
    column = f"t.{quoted(field.name)}"
    yield "filled", f"COUNTIF({column} IS NOT NULL)"
    if field.type in ("STRING", "INT64"):
        yield "distinct", f"COUNT(DISTINCT {column})"
    if field.type in _NUMBERS:
        yield "least", f"MIN({column})"


def _for_column(
    subject: Subject, field: Field, rows: int, seen: Mapping[str, Any], is_first: bool, with_values: bool
) -> Iterator[_Suggestion]:
    column, filled, distinct = {"column": field.name}, seen["filled"], seen.get("distinct")
    is_key = bool(re.search(r"(^|_)(id|key|code|sku)$", field.name, re.IGNORECASE))
    if filled == rows:
        yield _Suggestion("Never NULL today.", "expect_column_values_to_not_be_null", column)
    elif filled >= 0.8 * rows:
        mostly = (100 * filled // rows - 5) / 100
        reason = f"NULL in {rows - filled:,} of {rows:,} rows today."
        yield _Suggestion(reason, "expect_column_values_to_not_be_null", {**column, "mostly": mostly}, "warning")
    if distinct == rows > 1 and (is_key or is_first):
        yield _Suggestion(
            "Every row has its own value: it looks like a key.", "expect_column_values_to_be_unique", column
        )
    least = seen.get("least")
    if isinstance(least, int | float | Decimal) and least >= 0 and not is_key:
        yield _Suggestion("Never negative today.", "expect_column_values_to_be_between", {**column, "min_value": 0})
    if with_values and field.type == "STRING" and distinct and distinct <= min(_MOST_CATEGORIES, filled / 2):
        name = f"t.{quoted(field.name)}"
        sql = f"SELECT DISTINCT {name} FROM {subject.rows()} AS t WHERE {name} IS NOT NULL ORDER BY 1"
        values = [value for (value,) in subject.query(sql).values]
        if not any(value.strip().startswith("@run_date") for value in values):
            reason = f"Only {counted(distinct, 'value')} today. A new one may be fine, so this only warns."
            yield _Suggestion(reason, "expect_column_values_to_be_in_set", {**column, "value_set": values}, "warning")


def _as_yaml(suggestion: _Suggestion) -> str:
    kwargs = ", ".join(f"{key}: {_scalar(value)}" for key, value in suggestion.kwargs.items())
    severity = "" if suggestion.severity == "critical" else f"\n    severity: {suggestion.severity}"
    return f"  # {suggestion.reason}\n  - type: {suggestion.type}\n    kwargs: {{{kwargs}}}{severity}"


def _scalar(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_scalar, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z]\w*", value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
