"""The same marts and checks as a project of martflow and of dbt, on the strict stand-in."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import NO_TELEMETRY, TOOLS, install
from benchmarks.processes import Usage, measure
from benchmarks.projects import write_files, write_project
from tests.strict.emulator import running_emulator
from tests.strict.stand_in import StrictBigQuery

AT_ONCE, SECONDS_A_STATEMENT = 8, 2
Check = tuple[str, str, list[str] | None]
"""A column, dbt's name of the test, and the accepted values."""
_EXPECTATIONS = {"not_null": "to_not_be_null", "unique": "to_be_unique", "accepted_values": "to_be_in_set"}


def install_tools() -> None:
    os.environ["NO_GCE_CHECK"] = "true"
    subprocess.run([TOOLS.parents[1] / "tests/emulator/install"], check=True)
    install("dbt-bigquery")


@contextmanager
def empty_warehouse() -> Iterator[tuple[Path, StrictBigQuery]]:
    """With a folder for the project."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_emulator(TOOLS / "emulator/bin/python", Path(scratch) / "emulator") as emulator,
        StrictBigQuery(emulator) as stand_in,
    ):
        for dataset in ("raw", "marts"):
            stand_in.admin("bench").create_dataset(dataset)
        yield Path(scratch) / "project", stand_in


def totals(stand_in: StrictBigQuery, names: Sequence[str]) -> list[tuple[object, ...]]:
    query = " UNION ALL ".join(f"SELECT '{name}', COUNT(*), SUM(n), SUM(id) FROM marts.{name}" for name in names)
    return sorted(tuple(row) for row in stand_in.admin("bench").query(query).result())


def write_martflow_project(root: Path, endpoint: str, files: dict[str, str], settings: str = "") -> None:
    target = f'warehouse = "bigquery"\nendpoint = "{endpoint}"\nconcurrency = {AT_ONCE}'
    write_project(root, files, f'{settings}\ntarget = "night"\n[tool.martflow.targets.night]\n{target}')


def write_suites(root: Path, names: Sequence[str], checks: Sequence[Check]) -> None:
    expectations = [
        {
            "type": f"expect_column_values_{_EXPECTATIONS[test]}",
            "kwargs": {"column": column} | ({"value_set": values} if values else {}),
        }
        for column, test, values in checks
    ]
    write_files(root, {f"expectations/marts/{name}.json": json.dumps({"expectations": expectations}) for name in names})


def write_dbt_project(
    root: Path, endpoint: str, models: Mapping[str, str], checks: Sequence[Check], filters: Mapping[str, str]
) -> None:
    """`filters` narrow the rows that some models' tests read."""

    def columns(name: str) -> list[object]:
        tests: dict[str, list[object]] = {}
        for column, test, values in checks:
            given = {"arguments": {"values": values}} if values else {}
            given |= {"config": {"where": filters[name]}} if name in filters else {}
            tests.setdefault(column, []).append({test: given} if given else test)
        return [{"name": column, "data_tests": each} for column, each in tests.items()]

    output = {"type": "bigquery", "method": "oauth-secrets", "token": "none", "api_endpoint": endpoint}
    output |= {"project": "bench", "dataset": "marts", "threads": AT_ONCE}
    files = {
        "models/schema.yml": json.dumps({"models": [{"name": name, "columns": columns(name)} for name in models]}),
        "dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}",
        "profiles.yml": json.dumps({"bench": {"target": "night", "outputs": {"night": output}}}),
    }
    write_files(root, files | {f"models/{name}.sql": sql for name, sql in models.items()})


def run_dbt(root: Path, command: str, day: str) -> Usage:
    line = [TOOLS / "dbt-bigquery/bin/dbt", command, "--vars", f"day: '{day}'"]
    return measure([*line, "--project-dir", root, "--profiles-dir", root], None, NO_TELEMETRY)
