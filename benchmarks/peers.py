"""The same 1,000 marts in martflow, dbt and SQLMesh, beside a bare thread pool and empty Prefect tasks."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.processes import Usage, martflow, measure, median, module, running_server
from benchmarks.projects import layered_graph, layered_project, one_row_query, write_files

MARTS, AT_ONCE, ROUNDS = 1000, 8, 2
TOOLS = Path(__file__).parents[1] / ".ci" / "tools"
PEERS = {
    "dbt": ["dbt-core==1.11.16", "dbt-duckdb==1.12.0", "duckdb==2.0.1"],
    "dbt2": ["dbt-core==2.0.0a4"],
    "dbt-bigquery": ["dbt-core==1.11.16", "dbt-bigquery==1.12.1"],
    "sqlmesh": ["sqlmesh==0.236.4", "duckdb==1.5.6"],
}
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true"}
GRAPH = layered_graph(MARTS)


def install(peer: str) -> None:
    subprocess.run(["uv", "venv", "--quiet", "--no-project", "--allow-existing", TOOLS / peer], check=True)
    options = ["--quiet", "--compile-bytecode", "--python", TOOLS / peer]
    subprocess.run(["uv", "pip", "install", *options, *PEERS[peer]], check=True)


def assert_built(database: Path) -> None:
    """Each layer adds 1, so a mart of the last one holds 8 only if its ancestors were built first."""
    with duckdb.connect(database, read_only=True) as connection:
        built = connection.sql("SELECT count(*) FROM information_schema.tables WHERE table_schema = 'marts'")
        assert built.fetchall() == [(MARTS,)]
        assert connection.sql(f"SELECT n FROM marts.{max(GRAPH)}").fetchall() == [(8,)]


def install_duckdb_library() -> None:
    """dbt's Rust engine would otherwise download its driver."""
    if not (TOOLS / "libduckdb").exists():
        options = ["--quiet", "--yes", "--channel", "conda-forge", "--prefix", TOOLS / "libduckdb"]
        subprocess.run(["micromamba", "create", *options, "libduckdb"], check=True)


def dbt(root: Path, peer: str = "dbt") -> Usage:
    models = {f"models/{name}.sql": one_row_query(parents, "{{{{ ref('{}') }}}}") for name, parents in GRAPH.items()}
    output = f"{{type: duckdb, path: {root}/bench.duckdb, schema: marts, threads: {AT_ONCE}}}"
    settings = {
        "dbt_project.yml": "name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}\n"
        "models: {bench: {+materialized: table}}",
        "profiles.yml": f"bench: {{target: local, outputs: {{local: {output}}}}}",
    }
    write_files(root, models | settings)
    command, variables = [TOOLS / peer / "bin/dbt", "run", "--project-dir", root, "--profiles-dir", root], NO_TELEMETRY
    if peer == "dbt2":
        command += ["--no-version-check", "--no-send-anonymous-usage-stats"]
        variables = NO_TELEMETRY | {"LD_LIBRARY_PATH": str(TOOLS / "libduckdb/lib")}
    usage = measure(command, None, variables)
    assert_built(root / "bench.duckdb")
    return usage


def sqlmesh(root: Path) -> Usage:
    models = {
        f"models/{name}.sql": f"MODEL (name marts.{name}, kind FULL);\n{one_row_query(parents)}"
        for name, parents in GRAPH.items()
    }
    connection = f"{{type: duckdb, database: {root}/bench.duckdb, concurrent_tasks: {AT_ONCE}}}"
    config = (
        f"gateways: {{local: {{connection: {connection}}}}}\nmodel_defaults: {{dialect: bigquery}}\n"
        "disable_anonymized_analytics: true"
    )
    write_files(root, models | {"config.yaml": config})
    command = [TOOLS / "sqlmesh/bin/sqlmesh", "--paths", root, "--log-file-dir", root / "logs", "plan"]
    usage = measure([*command, "--auto-apply", "--no-prompts"], None, NO_TELEMETRY | {"SQLMESH_HOME": f"{root}/home"})
    assert_built(root / "bench.duckdb")
    return usage


def thread_pool(root: Path) -> Usage:
    layered_project(root, MARTS)
    usage = measure(module("benchmarks.thread_pool", root, str(MARTS), str(AT_ONCE)))
    assert_built(root / "bench.duckdb")
    return usage


def embedded(root: Path) -> Usage:
    usage = measure(martflow(layered_project(root, MARTS), "run"))
    assert_built(root / ".martflow/warehouses/local/bench.duckdb")
    return usage


def served(root: Path) -> Usage:
    with running_server() as server:
        usage = measure(martflow(layered_project(root, MARTS), "run"), server)
    assert_built(root / ".martflow/warehouses/local/bench.duckdb")
    return usage


def floor(_: Path) -> Usage:
    with running_server() as server:
        return measure(module("benchmarks.empty_tasks", str(MARTS), str(AT_ONCE)), server)


SIDES: dict[str, Callable[[Path], Usage]] = {
    "martflow, server running": served,
    "martflow, embedded server": embedded,
    "dbt 2": partial(dbt, peer="dbt2"),
    "dbt": dbt,
    "SQLMesh": sqlmesh,
    "thread pool": thread_pool,
    "empty Prefect tasks": floor,
}


def main() -> None:
    for peer in ("dbt", "dbt2", "sqlmesh"):
        install(peer)
    install_duckdb_library()
    usages: dict[str, list[Usage]] = defaultdict(list)
    # In turns, so that a slow minute of the machine falls on all sides alike.
    for _ in range(ROUNDS):
        for name, side in SIDES.items():
            with tempfile.TemporaryDirectory() as scratch:
                usages[name].append(side(Path(scratch)))
            print(f"  {name}: {usages[name][-1]}", file=sys.stderr)
    fastest = min(median(usages[name]).seconds for name in ("dbt 2", "dbt", "SQLMesh"))
    for name, runs in usages.items():
        each = ", ".join(f"{run.seconds:.1f}" for run in runs)
        print(f"{name}: {median(runs)}, {median(runs).seconds / fastest:.2f}x the fastest peer (runs: {each} s)")
