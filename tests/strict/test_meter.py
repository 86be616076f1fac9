"""The stand-in's bill, against sums worked out by hand from Google's pages."""

import time
from datetime import date

import pytest

from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

pytestmark = pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
CELL = 100 * 2**20
"""One column of one partition. Each table has 3 columns in 10 partitions."""
DAY, ROW = "day = '2025-03-02'", "SELECT DATE '2025-03-02' AS day, 1 AS a, 1 AS b"
ADDING = "WHEN NOT MATCHED THEN INSERT (day, a, b) VALUES (s.day, s.a, s.b)"
REPLACING = f"MERGE INTO raw.u AS u USING (SELECT * FROM raw.t WHERE {DAY}) s ON FALSE {ADDING}"
CELLS = {
    "SELECT a FROM raw.t": 10,
    "SELECT a FROM (SELECT * FROM raw.t)": 10,
    "SELECT * FROM raw.t LIMIT 1": 30,
    "SELECT COUNT(*) FROM raw.t": 0,
    "SELECT x.a FROM raw.t x, raw.t y WHERE x.a = y.a": 10,
    f"SELECT a FROM raw.t WHERE {DAY}": 2,
    f"SELECT a FROM raw.t WHERE {DAY} OR b = 1": 30,
    f"SELECT a FROM raw.t WHERE {DAY} OR day IS NULL": 2,
    "SELECT a FROM raw.t WHERE day BETWEEN DATE_SUB(@run_date, INTERVAL 2 DAY) AND @run_date": 6,
    "SELECT a FROM raw.t WHERE day = (SELECT MAX(day) FROM raw.t)": 20,
    "SELECT a FROM raw.t WHERE day = '1999-01-01'": 0.1,
    f"WITH w AS (SELECT day, SUM(a) AS a FROM raw.t GROUP BY 1) SELECT a FROM w WHERE {DAY}": 2,
    f"SELECT a FROM (SELECT day, a FROM raw.t UNION ALL SELECT day, b FROM raw.u) WHERE {DAY}": 4,
    f"SELECT a FROM (SELECT day, a FROM raw.t LIMIT 5) WHERE {DAY}": 20,
    f"SELECT n FROM (SELECT day, SUM(a) OVER (PARTITION BY day) AS n FROM raw.t) WHERE {DAY}": 2,
    f"SELECT n FROM (SELECT day, SUM(a) OVER (ORDER BY day) AS n FROM raw.t) WHERE {DAY}": 20,
    f"SELECT t.a, u.a AS b FROM raw.t LEFT JOIN raw.u USING (day) WHERE {DAY}": 4,
    f"SELECT t.day FROM raw.t JOIN raw.u USING (a) WHERE t.{DAY}": 12,
    "SELECT a FROM raw.v": 10,
    f"INSERT INTO raw.u SELECT * FROM raw.t WHERE {DAY}": 3,
    f"UPDATE raw.u SET a = 1 WHERE {DAY}": 3,
    f"DELETE FROM raw.u WHERE {DAY} AND a = 5": 3,
    REPLACING: 3,
    f"{REPLACING} WHEN NOT MATCHED BY SOURCE AND u.{DAY} THEN DELETE": 6,
    f"MERGE INTO raw.u AS u USING ({ROW}) s ON u.b = s.b AND u.a < 0 WHEN MATCHED THEN UPDATE SET a = 2": 30,
    "CREATE TABLE raw.c CLONE raw.t": 0,
    "SELECT b FROM raw.c": 10,
    "CREATE TABLE raw.d AS SELECT a FROM raw.t": 10,
    "SELECT a FROM raw.d": 10,
    "DELETE FROM raw.u WHERE day = '2025-03-09'": 0,
}


@pytest.fixture
def large(bench):
    bench.admin.create_dataset("raw", exists_ok=True)
    rows = "SELECT day, 1 AS a, 1 AS b FROM UNNEST(GENERATE_DATE_ARRAY('2025-03-01', '2025-03-10')) AS day"

    def reset(*names):
        for name in names:
            bench.admin.query(f"CREATE OR REPLACE TABLE raw.{name} PARTITION BY day AS {rows}").result()
            bench.stand_in.meter.enlarge(f"{bench.project}.raw.{name}", 30 * CELL)

    reset("t", "u")
    bench.admin.query(f"CREATE VIEW raw.v AS SELECT * FROM `{bench.project}`.raw.t").result()
    return reset


def run(bench, sql):
    return bench.warehouse.jobs.run(Statement(Query(sql, {"run_date": date(2025, 3, 5)})), Stop())


def test_each_statement_bills_the_columns_of_the_partitions_that_it_reads(bench, large):
    billed = {}
    for sql in CELLS:
        billed[sql] = (run(bench, sql).total_bytes_billed or 0) / CELL
        if sql.startswith(("INSERT", "DELETE", "MERGE")):
            large("u")
    assert billed == CELLS


def test_a_dry_run_tells_the_bytes_and_a_job_takes_longer_with_more(bench, large):
    assert bench.warehouse.estimate(Query(f"SELECT a FROM raw.t WHERE {DAY}"), Stop()).bytes == 2 * CELL
    bench.stand_in.seconds_a_statement, bench.stand_in.seconds_a_byte = 0.1, 0.03 / CELL
    began = time.monotonic()
    run(bench, "SELECT a FROM raw.t")
    assert time.monotonic() - began >= 0.4
