"""A simulated night on BigQuery, in martflow and in dbt: 100 marts with 10 checks each, on the strict stand-in."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks import on_bigquery
from benchmarks.processes import Usage, martflow, measure, running_server
from benchmarks.projects import layered_graph

MARTS = int(os.environ.get("MARTFLOW_NIGHT_MARTS", "100"))
FIRST, SECOND = (str(datetime.now(UTC).date() - timedelta(back)) for back in (1, 0))
"""Dates fall due by the calendar, so after older ones every date since would be judged as missing."""
GRAPH = layered_graph(MARTS)
MODES = {name: (["table"] * 7 + ["partition"] * 2 + ["merge"])[number % 10] for number, name in enumerate(GRAPH)}
CHECKS = [
    *((column, "not_null", None) for column in ("day", "id", "n", "kind", "region", "code")),
    *((column, "unique", None) for column in ("id", "code")),
    ("kind", "accepted_values", ["new", "old"]),
    ("region", "accepted_values", ["east", "west"]),
]
EVENTS = (
    f"SELECT IF(id < 50, DATE '{FIRST}', DATE '{SECOND}') AS day, id, 0 AS n, IF(id < 70, 'new', 'old') AS kind, "
    "IF(MOD(id, 3) = 0, 'east', 'west') AS region, CONCAT('c', id) AS code FROM UNNEST(GENERATE_ARRAY(0, 99)) AS id"
)


def query(name: str, spell: Callable[[str], str], day: str) -> str:
    tables = [*map(spell, GRAPH[name])] or ["`bench.raw.events`"]
    rows = " UNION ALL ".join(f"SELECT * FROM {table} WHERE day = {day}" for table in tables)
    return f"SELECT day, id, MAX(n) + 1 AS n, kind, region, code FROM ({rows}) GROUP BY day, id, kind, region, code"


@contextmanager
def with_martflow(root: Path, endpoint: str) -> Iterator[Callable[[str, bool], Usage]]:
    settings = {
        "table": "",
        "partition": "mode: partition\npartition_by: day",
        "merge": "mode: merge\nunique_key: [id]",
    }
    files = {f"sql/{name}.sql": query(name, "marts.{}".format, "@run_date") for name in GRAPH}
    files |= {f"sql/{name}.yml": settings[mode] for name, mode in MODES.items()}
    on_bigquery.write_martflow_project(root, endpoint, files)

    def run(day: str, with_checks: bool) -> Usage:
        on_bigquery.write_suites(root, list(GRAPH) if with_checks else [], CHECKS)
        return measure(martflow(root, "run", "--date", day), server)

    with running_server() as server:
        yield run


@contextmanager
def with_dbt(root: Path, endpoint: str) -> Iterator[Callable[[str, bool], Usage]]:
    """Its static insert_overwrite is one MERGE, and quicker than the dynamic form that the emulator cannot run."""
    configs = {
        "table": "materialized='table'",
        "partition": "materialized='incremental', incremental_strategy='insert_overwrite', "
        """partition_by={'field': 'day', 'data_type': 'date'}, partitions=["DATE '" ~ var('day') ~ "'"]""",
        "merge": "materialized='incremental', unique_key='id'",
    }
    day = "DATE '{{ var('day') }}'"
    models = {
        name: f"{{{{ config({configs[mode]}) }}}}\n" + query(name, "{{{{ ref('{}') }}}}".format, day)
        for name, mode in MODES.items()
    }
    on_bigquery.write_dbt_project(root, endpoint, models, CHECKS, {})
    yield lambda day, with_checks: on_bigquery.run_dbt(root, "build" if with_checks else "run", day)


@dataclass(frozen=True)
class Night:
    usage: Usage
    statements: int
    billed: int
    columns: int
    rows: list[tuple[object, ...]]


def second_night(tool: Callable[..., object]) -> Night:
    with on_bigquery.empty_warehouse() as (root, stand_in), tool(root, stand_in.url) as run:
        stand_in.admin("bench").query(f"CREATE TABLE raw.events AS {EVENTS}").result()
        run(FIRST, with_checks=False)
        stand_in.statements.clear()
        stand_in.seconds_a_statement = on_bigquery.SECONDS_A_STATEMENT
        usage, statements = run(SECOND, with_checks=True), stand_in.statements
        return Night(
            usage,
            len(statements),
            sum(each.billed_bytes for each in statements),
            sum(len(each.billed_columns) for each in statements),
            on_bigquery.totals(stand_in, list(GRAPH)),
        )


def main() -> None:
    on_bigquery.install_tools()
    nights = {}
    for name, tool in (("martflow", with_martflow), ("dbt", with_dbt)):
        night = nights[name] = second_night(tool)
        counts = (
            f"{night.statements:,} statements, {night.billed / 2**30:.1f} GiB billed, {night.columns:,} columns read"
        )
        print(f"{name}: {night.usage}; {counts}", flush=True)
    ours, theirs = nights.values()
    assert ours.rows == theirs.rows, "the two built different tables"
    print(f"{ours.usage.seconds / theirs.usage.seconds:.2f}x the time, {ours.billed / theirs.billed:.2f}x the bytes")
