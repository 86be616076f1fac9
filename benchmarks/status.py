"""`status`, and the plan of one mart's backfill, on 1,000 partition marts with two years of receipts and record."""

import json
import tempfile
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from benchmarks.processes import martflow, measure, median
from benchmarks.projects import layered_graph, one_row_query, write_project
from martflow.project.project import load_project
from martflow.record.tables import FIELDS, FORMAT_VERSION, NODES, RUNS
from martflow.state.definitions import Definitions
from martflow.state.inputs import Inputs
from martflow.state.receipts import Receipt, Stamp
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.duckdb.database import Entry
from martflow.warehouse.duckdb.syntax import literal, qualified
from martflow.warehouse.stop import Stop

FIRST, DAYS, GRAPH = date(2023, 1, 1), 730, layered_graph(1000)
LAST = FIRST + timedelta(days=DAYS - 1)
EACH_DAY = (
    f"FROM (SELECT DATE '{FIRST}' + n::INT AS day, 1700000000000000 + n * 86400000000 AS night "
    f"FROM range({DAYS}) AS t(n))"
)


def project_files() -> dict[str, str]:
    """Every other mart reads a week of its parents."""
    files = {f"sql/{name}.yml": "mode: partition\npartition_by: day" for name in GRAPH}
    for number, (name, parents) in enumerate(GRAPH.items()):
        read = f"marts.{{}} WHERE day BETWEEN @run_date - {6 * (number % 2)} AND @run_date"
        files[f"sql/{name}.sql"] = f"SELECT @run_date AS day, * FROM ({one_row_query(parents, read)})"
    return files


def store_two_years(root: Path) -> None:
    """Writes what 730 quiet nights would have left. Running them would take hours."""
    project = load_project(root)
    inputs = Inputs(project)
    definitions = Definitions(inputs)
    with closing(open_warehouse(project, "local")) as warehouse, warehouse.database.cursor(Stop()) as cursor:
        database, placement = warehouse.database, warehouse.placement
        for node, rank in inputs.rank.items():
            name = project.marts[node].name
            database.create(
                cursor, Entry(name, "TABLE", stamp=Stamp("partition", LAST)), f"SELECT day, 1 AS id, 1 AS n {EACH_DAY}"
            )
            receipt = Receipt(-1, -1, *definitions.in_the_files(node), dict.fromkeys(inputs.direct(node), -1), rows=1)
            text = f"replace({literal(receipt.as_text())}, '-1', (night + {rank})::TEXT)"
            rows = f"SELECT day AS run_date, night + {rank} AS version, {text} AS receipt {EACH_DAY}"
            database.create(
                cursor,
                Entry(placement.ledgers(name)[0], "TABLE"),
                f"{rows} UNION ALL SELECT NULL, 1800000000000000, NULL",
            )
        common = f"{FORMAT_VERSION} AS format_version, day AS run_date, day::TEXT AS run_id, day AS started_at"
        nodes = literal(json.dumps(list(project.marts)))
        outcome = "'mart' AS kind, 'succeeded' AS status, day AS ended_at, 1 AS seconds, 'hash' AS definition_hash"
        for table, columns in (
            (RUNS, f"'started' AS status, {nodes} AS planned"),
            (NODES, f"{outcome}, unnest({nodes}::JSON::TEXT[]) AS node_id"),
        ):
            warehouse.append(placement.record(table), FIELDS[table], [])
            cursor.execute(
                f"INSERT INTO {qualified(placement.record(table))} BY NAME SELECT {common}, {columns} {EACH_DAY}"
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = write_project(Path(scratch), project_files())
        store_two_years(root)
        backfill = ("backfill", "--from", str(FIRST), "--to", str(LAST), "--select", max(GRAPH), "--dry-run")
        for title, arguments in (("status", ["status"]), ("the plan of one mart's 730 dates", backfill)):
            usage = median([measure(martflow(root, *arguments)) for _ in range(3)])
            print(f"{title}: {usage}; {usage.main_megabytes:,.0f} MB in its own process", flush=True)
