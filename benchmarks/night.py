"""A simulated night on BigQuery, in martflow and in dbt: 100 marts with 10 checks each, on the strict stand-in."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import NO_TELEMETRY, TOOLS, install
from benchmarks.processes import Usage, martflow, measure, running_server
from benchmarks.projects import layered_graph, write_files, write_project
from tests.strict.emulator import running_emulator
from tests.strict.stand_in import StrictBigQuery

MARTS, AT_ONCE, SECONDS_A_STATEMENT = int(os.environ.get("MARTFLOW_NIGHT_MARTS", "100")), 8, 2
FIRST, SECOND = "2025-03-10", "2025-03-11"
GRAPH = layered_graph(MARTS)
MODES = {name: (["table"] * 7 + ["partition"] * 2 + ["merge"])[number % 10] for number, name in enumerate(GRAPH)}
CHECKS = [
    *((column, "not_null", None) for column in ("day", "id", "n", "kind", "region", "code")),
    *((column, "unique", None) for column in ("id", "code")),
    ("kind", "accepted_values", ["new", "old"]),
    ("region", "accepted_values", ["east", "west"]),
]
EXPECTATIONS = {"not_null": "to_not_be_null", "unique": "to_be_unique", "accepted_values": "to_be_in_set"}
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
    target = f'warehouse = "bigquery"\nendpoint = "{endpoint}"\nconcurrency = {AT_ONCE}'
    write_project(root, files, f'target = "night"\n[tool.martflow.targets.night]\n{target}')
    expectations = [
        {
            "type": f"expect_column_values_{EXPECTATIONS[test]}",
            "kwargs": {"column": column} | ({"value_set": values} if values else {}),
        }
        for column, test, values in CHECKS
    ]

    def run(day: str, with_checks: bool) -> Usage:
        suite = json.dumps({"expectations": expectations})
        write_files(root, {f"expectations/marts/{name}.json": suite for name in GRAPH if with_checks})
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
    files = {
        f"models/{name}.sql": f"{{{{ config({configs[mode]}) }}}}\n" + query(name, "{{{{ ref('{}') }}}}".format, day)
        for name, mode in MODES.items()
    }
    tests: dict[str, list[object]] = {}
    for column, test, values in CHECKS:
        tests.setdefault(column, []).append({test: {"arguments": {"values": values}}} if values else test)
    columns = [{"name": column, "data_tests": each} for column, each in tests.items()]
    output = {"type": "bigquery", "method": "oauth-secrets", "token": "none", "api_endpoint": endpoint}
    output |= {"project": "bench", "dataset": "marts", "threads": AT_ONCE}
    files |= {
        "models/schema.yml": json.dumps({"models": [{"name": name, "columns": columns} for name in GRAPH]}),
        "dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}",
        "profiles.yml": json.dumps({"bench": {"target": "night", "outputs": {"night": output}}}),
    }
    write_files(root, files)

    def run(day: str, with_checks: bool) -> Usage:
        command = [TOOLS / "dbt-bigquery/bin/dbt", "build" if with_checks else "run", "--vars", f"day: '{day}'"]
        return measure([*command, "--project-dir", root, "--profiles-dir", root], None, NO_TELEMETRY)

    yield run


@dataclass(frozen=True)
class Night:
    usage: Usage
    statements: int
    billed: int
    columns: int
    rows: list[tuple[object, ...]]


def second_night(tool: Callable[..., object]) -> Night:
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_emulator(TOOLS / "emulator/bin/python", Path(scratch) / "emulator") as emulator,
        StrictBigQuery(emulator) as stand_in,
        tool(Path(scratch) / "project", stand_in.url) as run,
    ):
        admin = stand_in.admin("bench")
        for dataset in ("raw", "marts"):
            admin.create_dataset(dataset)
        admin.query(f"CREATE TABLE raw.events AS {EVENTS}").result()
        run(FIRST, with_checks=False)
        stand_in.statements.clear()
        stand_in.seconds_a_statement = SECONDS_A_STATEMENT
        usage, statements = run(SECOND, with_checks=True), stand_in.statements
        totals = " UNION ALL ".join(f"SELECT '{name}', COUNT(*), SUM(n), SUM(id) FROM marts.{name}" for name in GRAPH)
        return Night(
            usage,
            len(statements),
            sum(each.billed_bytes for each in statements),
            sum(len(each.billed_columns) for each in statements),
            sorted(tuple(row) for row in admin.query(totals).result()),
        )


def main() -> None:
    os.environ["NO_GCE_CHECK"] = "true"
    subprocess.run([TOOLS.parents[1] / "tests/emulator/install"], check=True)
    install("dbt-bigquery")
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
