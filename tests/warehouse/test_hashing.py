"""The hash of rows, on every warehouse."""

import hashlib
import subprocess
import sys
from decimal import Decimal

from martflow.warehouse.hashing import row_hash
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import REPOSITORY

# For each column: a value, and the nearest other values.
VALUES = {
    "i": ["9007199254740993", "9007199254740992", "CAST(NULL AS INT64)"],
    "f": ["0.1", "0.10000000000000002", "CAST('nan' AS FLOAT64)", "CAST('inf' AS FLOAT64)", "CAST(NULL AS FLOAT64)"],
    "d": ["NUMERIC '12345678901234567890.000000001'", "NUMERIC '12345678901234567890.000000002'"],
    "s": ["'null'", "''", "'売'", "CAST(NULL AS STRING)"],
    "b": [r"b'\xff\x00'", r"b'\xfe\x00'", "CAST(NULL AS BYTES)"],
    "ts": ["TIMESTAMP '2025-03-01 00:00:00.000001+00'", "TIMESTAMP '2025-03-01 00:00:00+00'"],
    "dt": ["DATETIME '2025-03-01 00:00:00.000001'", "DATETIME '2025-03-01 00:00:00'"],
    "j": ["""JSON '{"a": [1, null]}'""", """JSON '{"a": [1]}'""", "CAST(NULL AS JSON)"],
    "a": ["[1, 2]", "[2, 1]", "ARRAY<INT64>[]"],
    "r": ["STRUCT(1 AS x, [STRUCT('a' AS z)] AS y)", "STRUCT(1 AS x, [STRUCT('b' AS z)] AS y)"],
    "order": ["TRUE", "FALSE"],
    "t": ["1", "2"],
}
HASH = row_hash(list(VALUES), "stored")


def row(**changed):
    values = {column: each[0] for column, each in VALUES.items()} | changed
    return "SELECT DATE '2025-03-01' AS day, " + ", ".join(f"{value} AS `{name}`" for name, value in values.items())


ROWS = [row(), *(row(**{column: value}) for column, values in VALUES.items() for value in values[1:])]


def ask(bench, sql):
    return bench.warehouse.query(Query(bench.localised(sql), is_own=True), Stop()).values


def digest_of(table):
    return f"SELECT day, COUNT(*) AS n, SUM({HASH}) AS total FROM marts.{table} AS stored GROUP BY day"


def test_rows_that_differ_in_any_value_have_different_hashes(bench):
    bench.build("x", " UNION ALL ".join(ROWS))
    hashes = [each for (each,) in ask(bench, f"SELECT {HASH} FROM marts.x AS stored")]
    assert len(set(hashes)) == len(ROWS)
    assert all(isinstance(each, Decimal) and 0 <= each < 2**40 for each in hashes)


def test_the_sum_ignores_the_order_of_rows_and_counts_repeats(bench):
    bench.build("x", " UNION ALL ".join(ROWS))
    bench.build("turned", " UNION ALL ".join(reversed(ROWS)))
    bench.build("twice", "SELECT * FROM marts.x UNION ALL SELECT * FROM marts.turned")
    found = ask(bench, " UNION ALL ".join(map(digest_of, ["x", "turned", "twice"])))
    first, second, twice = sorted(found)
    assert first == second
    assert twice == (first[0], 2 * len(ROWS), 2 * first[2])
    assert ask(bench, "SELECT COUNT(DISTINCT TO_JSON_STRING(stored)) FROM marts.twice AS stored") == [(len(ROWS),)]


def test_a_condition_picks_the_rows_to_hash_and_other_columns_do_not_count(bench):
    bench.build("x", "SELECT n, 'x' AS s FROM UNNEST([1, 2, NULL]) AS n")
    bench.build("y", "SELECT 1 AS n, 'y' AS s")
    sql = "SELECT SUM(IF({}, " + row_hash(["n"], "t") + ", NULL)) FROM marts.{} AS t"
    assert ask(bench, sql.format("t.n = 1", "x")) == ask(bench, sql.format("TRUE", "y"))
    assert ask(bench, sql.format("t.n IS NULL", "x")) != [(None,)]
    assert ask(bench, sql.format("FALSE", "x")) == [(None,)]
    assert ask(bench, "SELECT COUNT(DISTINCT TO_JSON_STRING(t)) FROM marts.x AS t") == [(3,)]
    assert ask(bench, f"SELECT SUM({row_hash([], 't')}) FROM marts.x AS t") == [(0,)]


def test_another_process_gets_the_same_local_hash(folder, tmp_path):
    sql = f"SELECT SUM({HASH}) FROM ({' UNION ALL '.join(ROWS)}) AS stored"
    with folder.settings().warehouse() as warehouse:
        ((ours,),) = warehouse.query(Query(sql), Stop()).values
    script = (
        "import sys, pathlib; from tests.warehouse.test_hashing import Query, Stop; from tests.helpers import Folder\n"
        "with Folder(pathlib.Path(sys.argv[1])).warehouse() as warehouse:\n"
        "    print(warehouse.query(Query(sys.argv[2]), Stop()).values[0][0])"
    )
    theirs = subprocess.check_output([sys.executable, "-c", script, tmp_path / "other", sql], cwd=REPOSITORY, text=True)
    assert Decimal(theirs) == ours


def test_the_local_hash_of_rows_stays_the_one_that_ledgers_hold(folder):
    sql = f"SELECT {row_hash(['n'], 't')} FROM (SELECT 1 AS n) AS t"
    low_half = hashlib.md5(b'{"n":1}').digest()[8:]
    with folder.settings().warehouse() as warehouse:
        assert warehouse.query(Query(sql, is_own=True), Stop()).values == [(int.from_bytes(low_half[:5], "little"),)]
