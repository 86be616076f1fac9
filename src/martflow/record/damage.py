"""Tells the rows of the record that martflow cannot have written. Every read passes over them."""

from collections.abc import Iterable

from martflow.planning.outcomes import Status
from martflow.project.nodes import Kind
from martflow.record.tables import EXPECTATIONS, FORMAT_VERSION, NODES, RUNS

_JSON_TEXT = r'"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'


def _filled(*columns: str) -> dict[str, str]:
    return {column: f"{column} IS NOT NULL" for column in columns}


def _one_of(column: str, values: Iterable[str]) -> dict[str, str]:
    return {column: f"{column} IN ({', '.join(repr(str(each)) for each in values)})"}


def _list_of_texts(column: str) -> dict[str, str]:
    """By a pattern, since the JSON functions of each warehouse are lenient in their own way."""
    pattern = rf"^\s*\[\s*({_JSON_TEXT}\s*(,\s*{_JSON_TEXT}\s*)*)?\]\s*$"
    return {column: f"{column} IS NULL OR REGEXP_CONTAINS({column}, r'{pattern}')"}


_COMMON = _filled("format_version", "run_id", "attempt", "run_date")
# What each column that a reader counts on holds, in every format.
_CONDITIONS = {
    RUNS: {
        **_COMMON,
        **_one_of("status", ("started", "succeeded", "failed", "stopped")),
        **_filled("started_at"),
        **_list_of_texts("planned"),
    },
    NODES: {
        **_COMMON,
        **_filled("node_id"),
        **_one_of("kind", Kind),
        **_one_of("status", Status),
        **_filled("ended_at", "seconds"),
        **_list_of_texts("blocked_by"),
        "receipt": "receipt IS NULL OR SAFE.PARSE_JSON(receipt) IS NOT NULL",
    },
    EXPECTATIONS: {
        **_COMMON,
        **_filled("node_id", "checked_at", "expectation_key", "expectation_type", "expected", "observed"),
        **_one_of("node_status", Status),
        **_one_of("result", ("passed", "info", "warning", "failed", "error")),
    },
}


def damaged_column(table: str) -> str:
    """SQL for the name of a row's first damaged column, or NULL. A row of a newer format is for its own release."""
    cases = " ".join(f"WHEN ({holds}) IS NOT TRUE THEN '{column}'" for column, holds in _CONDITIONS[table].items())
    return f"CASE WHEN format_version > {FORMAT_VERSION} THEN NULL {cases} END"
