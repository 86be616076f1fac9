"""`status`, and the plan of one mart's backfill, on 1,000 partition marts with two years of receipts and record."""

import json
import tempfile
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from benchmarks.processes import martflow, measure, median
from benchmarks.projects import layered_graph, one_row_query, write_project
from martflow.project.calendar import date_range
from martflow.project.project import load_project
from martflow.record.tables import FIELDS, FORMAT_VERSION, NODES, RUNS
from martflow.run.look import focus_of
from martflow.run.stored import Stored
from martflow.state.receipts import Beginning, History, Stamp, version_after
from martflow.state.survey import Survey
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.duckdb.database import Entry
from martflow.warehouse.duckdb.syntax import literal, qualified
from martflow.warehouse.protocol import LedgerChange
from martflow.warehouse.stop import Stop

FIRST, DAYS, GRAPH = date(2023, 1, 1), 730, layered_graph(1000)
LAST = FIRST + timedelta(days=DAYS - 1)
EACH_DAY = f"FROM (SELECT DATE '{FIRST}' + n::INT AS day FROM range({DAYS}) AS t(n))"


def project_files() -> dict[str, str]:
    """Every other mart reads a week of its parents. Those that have none read a source."""
    files = {f"sql/{name}.yml": "mode: partition\npartition_by: day" for name in GRAPH}
    for number, (name, parents) in enumerate(GRAPH.items()):
        days = f"WHERE day BETWEEN @run_date - {6 * (number % 2)} AND @run_date"
        query = (
            one_row_query(parents, f"marts.{{}} {days}")
            if parents
            else f"SELECT 1 AS id, SUM(n) AS n FROM raw.s {days}"
        )
        files[f"sql/{name}.sql"] = f"SELECT @run_date AS day, * FROM ({query})"
    return files | {"data/raw/s.csv": "day,n\n" + "".join(f"{day},1\n" for day in date_range(FIRST, LAST))}


def store_two_years(root: Path) -> None:
    """Writes what 730 quiet nights would have left. Running them would take hours."""
    project = load_project(root)
    with closing(open_warehouse(project, "local")) as warehouse, warehouse.database.cursor(Stop()) as cursor:
        database, placement, stored = (
            warehouse.database,
            warehouse.placement,
            Stored(project, warehouse, "local", Stop()),
        )
        stored.focus, survey = focus_of(LAST, DAYS), Survey(stored)
        for mart in project.marts.values():
            entry = Entry(mart.name, "TABLE", stamp=Stamp("partition", LAST))
            database.create(cursor, entry, f"SELECT day, 1 AS id, 1 AS n {EACH_DAY}")
        for node in stored.inputs.rank:
            judge = survey.judge(node, History())
            receipts = {day: judge.receipt(day, day, version_after()) for day in date_range(FIRST, LAST)}
            receipts = {day: each._replace(rows=1, loaded_at=each.read_at) for day, each in receipts.items()}
            ledger, beginning = placement.ledgers(project.marts[node].name)[0], Beginning(FIRST, True, "day")
            warehouse.change_ledger(LedgerChange(ledger, receipts, beginning, 0, replaces_all=True), Stop())
        stored.notes.save()
        common = f"{FORMAT_VERSION} AS format_version, day AS run_date, day::TEXT AS run_id, day AS started_at"
        common += ", 1 AS attempt"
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
