"""`docs` for 1,000 marts with 30 days of record: its time, its queries, its size, and its pages in Chromium."""

import json
import random
import shutil
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from unittest import mock

from playwright.sync_api import Page, sync_playwright

from benchmarks.processes import martflow, measure, median
from benchmarks.projects import layered_graph, write_project
from martflow.catalogue.facts import DAYS, gather
from martflow.project.project import load_project
from martflow.record.tables import EXPECTATIONS, FIELDS, FORMAT_VERSION, NODES, RUNS
from martflow.state.receipts import Stamp
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.duckdb.database import Entry
from martflow.warehouse.duckdb.syntax import literal, qualified
from martflow.warehouse.stop import Stop

SOURCES, KEYS, MEASURES = 40, [f"key_{n}" for n in range(5)], [f"measure_{n}" for n in range(15)]
LAST = datetime.now(UTC).date() - timedelta(days=1)
CHECKED = [*KEYS[:2], *MEASURES[:2]]
SUITE = "expectations:\n- {type: expect_table_row_count_to_be_between, history: {within: 30%}}\n" + "".join(
    f"- {{type: expect_column_values_to_not_be_null, kwargs: {{column: {name}}}}}\n" for name in CHECKED
)


def project_files(marts: int) -> dict[str, str]:
    """Each mart joins 1 to 4 parents, has 20 described columns, and a suite of 5 expectations."""
    rng, files = random.Random(1), {}
    described = {name: {"description": f"What the {name} of an order line stands for"} for name in [*KEYS, *MEASURES]}
    files["sql/_sources.yml"] = json.dumps({"raw.*": {"owner": "platform", "columns": described}})
    for number in range(SOURCES):
        files[f"data/raw/s{number}.schema.json"] = json.dumps([{"name": name, "type": "INT64"} for name in described])
    for number, (name, parents) in enumerate(layered_graph(marts).items()):
        first, *others = tables = [f"marts.{each}" for each in parents] or [f"raw.s{number % SOURCES}"]
        sums = (f"SUM(t{rng.randrange(len(tables))}.{rng.choice(MEASURES)}) AS {each}" for each in MEASURES)
        columns = ",\n  ".join([*(f"t0.{key}" for key in KEYS), *sums])
        joins = "".join(f"JOIN {table} AS t{n} USING ({KEYS[0]})\n" for n, table in enumerate(others, start=1))
        files[f"sql/{name}.sql"] = f"SELECT\n  {columns}\nFROM {first} AS t0\n{joins}GROUP BY ALL"
        settings = {
            "description": f"One row for each of the five keys, with the totals that report {number} needs",
            "owner": f"team-{number % 12}",
            "tags": [f"tag-{number % 7}"],
            "columns": {each: {"description": f"The {each} of report {number}, before returns"} for each in MEASURES},
        }
        files[f"sql/{name}.yml"] = json.dumps(settings | ({} if number % 10 else {"deadline": "07:00"}))
        files[f"expectations/marts/{name}.yml"] = SUITE
    return files


def store_a_month(root: Path) -> None:
    """Writes what 30 nights would have left, since running them would take hours.

    One validation in 50 failed, and one in ten of those was waived.
    """
    project = load_project(root)
    with closing(open_warehouse(project, "local")) as warehouse, warehouse.database.cursor(Stop()) as cursor:
        for mart in project.marts.values():
            row = ", ".join(f"1::BIGINT AS {name}" for name in [*KEYS, *MEASURES])
            warehouse.database.create(cursor, Entry(mart.name, "TABLE", stamp=Stamp("table", LAST)), f"SELECT {row}")

        def insert(table: str, columns: str, rows: str) -> None:
            warehouse.append(name := warehouse.placement.record(table), FIELDS[table], [])
            common = f"{FORMAT_VERSION} AS format_version, day AS run_date, day::TEXT AS run_id, 1 AS attempt"
            cursor.execute(f"INSERT INTO {qualified(name)} BY NAME SELECT {common}, {columns} FROM {rows}")

        nodes, first = literal(json.dumps(list(project.marts))), date.fromordinal(LAST.toordinal() - DAYS + 1)
        days = f"(SELECT n, DATE '{first}' + n::INT AS day FROM range({DAYS}) AS t(n))"
        builds = (
            "(SELECT *, hash(node, n) % 50 = 0 AS fails, day + to_minutes((1700 + hash(n, node) % 170)::INT) AS ended, "
            "(1 + hash(node) % 500) * (100 + hash(node, n) % 20 + IF(hash(node) % 97 = 0, 5 * n, 0))::BIGINT AS size "
            f"FROM {days}, (SELECT unnest({nodes}::JSON::TEXT[]) AS node))"
        )
        is_waived = "fails AND hash(node, n) % 500 = 0"
        status = f"IF({is_waived}, 'waived', IF(fails, 'failed', 'succeeded'))"
        ending = "ended AS started_at, ended AS ended_at, size * 100000 AS bytes_billed"
        insert(RUNS, f"'started' AS status, day AS started_at, {nodes} AS planned", days)
        built = f"IF(fails AND NOT ({is_waived}), 'failed', 'succeeded') AS status"
        insert(
            NODES,
            f"node AS node_id, 'mart' AS kind, {built}, {ending}, size / 500 AS seconds, size AS row_count",
            builds,
        )
        message = "IF(fails, repeat('1 of 5 expectations not met. ', 12), '5 expectations met.') AS message"
        checked = f"{status} AS status, IF({is_waived}, 'A known gap', NULL) AS waiver_reason, 1 AS seconds"
        insert(NODES, f"'suite:' || node AS node_id, 'validation' AS kind, {checked}, {ending}, {message}", builds)
        suite = next(iter(project.validations.values()))
        key = suite.key_of(suite.entries[1])
        learned = "format('The row count must stay near its usual value, from {} to {}.', size - 9, size + 9)"
        findings = (
            f"'suite:' || node AS node_id, {status} AS node_status, ended AS checked_at, 'expect' AS expectation_type, "
            f"IF(name = 'key_0', '{key}', name) AS expectation_key, "
            "IF(fails AND name = 'key_0', 'failed', 'passed') AS result, "
            f"IF(name = '', {learned}, name || ' values must never be null.') AS expected, "
            "IF(name = '', size::TEXT, format('{} of {:,} rows unexpected (0%)', (result = 'failed')::INT, size)) "
            "AS observed"
        )
        insert(EXPECTATIONS, findings, f"{builds}, (SELECT unnest({['', *CHECKED]}) AS name)")


def queries_for(root: Path) -> int:
    project = load_project(root)
    with (
        closing(open_warehouse(project, "local")) as warehouse,
        mock.patch.object(warehouse, "query", wraps=warehouse.query) as query,
    ):
        facts = gather(project, "local", warehouse, datetime.now(UTC))
    if facts.warnings:
        raise SystemExit(f"The record was not read whole: {facts.warnings[0]}")
    return query.call_count


def time_pages(site: Path) -> None:
    """From the request for a page, with an empty cache, until what it is for is there."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for file, typed, awaited in (
            ("index.html", "report 777 returns", ".hit"),
            ("health.html", "", ".strip a"),
            ("cost.html", "", ".listing.ready"),
            ("tables/marts.m00500.html", "", ".node"),
            ("tables/raw.s0.html#column=key_0", "", ".touches tbody tr"),
        ):
            times, cpu = [], []
            for _ in range(5):
                page, began = browser.new_page(), time.monotonic()
                page.goto(f"{site.as_uri()}/{file}")
                if typed:
                    page.fill("#search", typed)
                page.wait_for_selector(awaited)
                times.append(time.monotonic() - began)
                cpu.append(cpu_seconds_of(page))
                page.close()
            took = f"{statistics.median(times):.2f} s wall, {statistics.median(cpu):.2f} s CPU"
            print(f"{file}{' and a search' * bool(typed)}: {took}", flush=True)


def cpu_seconds_of(page: Page) -> float:
    """Of the process that drew it, since that began."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    return next(
        each["value"] for each in session.send("Performance.getMetrics")["metrics"] if each["name"] == "ProcessTime"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for marts in (100, 1000):
            root = write_project(Path(scratch, str(marts)), project_files(marts), "run_date_offset = -1")
            store_a_month(root)
            print(f"{marts:,} marts: {queries_for(root)} queries", flush=True)
        site = Path(scratch, "site")
        print(f"docs: {median([measure(martflow(root, 'docs', '--out', str(site))) for _ in range(3)])}", flush=True)
        sizes = [path.stat().st_size for path in site.rglob("*.*")]
        print(f"{len(sizes):,} files, {sum(sizes) / 1e6:.1f} MB", flush=True)
        time_pages(site)
