"""martflow's own word for each key that people bring along from dbt."""

from collections.abc import Collection

_MODE = "table, view, partition or overwrite (for insert_overwrite), merge, append or snapshot"
_SUITES = "Tests go in a suite in expectations/."
_OWN_KEYS = {
    "materialized": ("mode", f"Write `mode`: {_MODE}."),
    "incremental_strategy": ("mode", f"Write `mode`: {_MODE}."),
    "strategy": ("mode", "Write `mode: snapshot`."),
    "config": ("mode", "Write its keys at the top of the file."),
    "models": ("mode", "Write a mart's keys at the top of its own .yml, and shared ones in _defaults.yml."),
    "schema": ("dataset", "Write `dataset`."),
    "database": ("project", "Write `project`."),
    "alias": ("table", "Write `table`."),
    "vars": ("parameters", "Write `parameters`, and @name in the SQL."),
    "event_time": ("partition_by", "Write `partition_by`."),
    "lookback": ("partition_window", "Write `partition_window`, such as [-3, 0]."),
    "on_schema_change": ("dropped_columns", "New columns are added. See `renamed_columns` and `dropped_columns`."),
    "meta": ("owner", "Write `owner`."),
    "tests": ("description", _SUITES),
    "data_tests": ("description", _SUITES),
    "data_type": ("type", "Write `type`."),
    "freshness": ("ready", "Write `ready`, with `lag_days` and `wait`."),
    "loaded_at_field": ("ready", "Write `ready: {column: …}`."),
    "threads": ("concurrency", "Write `concurrency`."),
}


def dbt_hint(key: str, known: Collection[str]) -> str:
    """Empty unless the keys that are allowed in that place include its counterpart."""
    own, advice = _OWN_KEYS.get(key.removeprefix("+"), ("", ""))
    return f" That is dbt's. {advice}" if own in known else ""
