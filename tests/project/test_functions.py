"""Functions are files."""

import pytest

from tests.driver import Site
from tests.helpers import on_both, on_duckdb
from tests.planning.stored import PARTITION, march

DOUBLE = "CREATE OR REPLACE FUNCTION marts.double(x INT64) RETURNS INT64 AS (\n  x * {} -- the rate\n);"
FUNCTIONS = {
    "double": DOUBLE.format(2),
    "share": "CREATE FUNCTION marts.share(x INT64) AS (marts.double(x) + (SELECT MAX(n) FROM marts.copy))",
    "since": "CREATE TABLE FUNCTION marts.since(first_day DATE, least_n INT64) AS\n"
    "SELECT day, marts.double(n) AS n FROM raw.s WHERE day >= first_day AND n >= least_n;",
}
MARTS = {
    "copy": "SELECT * FROM raw.s",
    "daily": ("SELECT day, marts.share(SUM(n)) AS n FROM raw.s WHERE day = @run_date GROUP BY day", PARTITION),
    "recent": "SELECT SUM(r.n) AS n FROM marts.since(@run_date - 1, marts.double(1)) AS r",
    "shown": ("SELECT marts.double(n) AS n FROM marts.copy", "mode: view"),
}


@pytest.fixture
def site(bench):
    return Site(bench).load("s", [(march(1), 1, 1), (march(2), 2, 10)]).marts(**FUNCTIONS, **MARTS)


def outcomes(site, summary):
    return {node.removeprefix(site.prefix): each for node, each in summary.days[0].outcomes.items()}


@on_both
def test_a_function_is_created_before_its_callers_and_only_when_it_changed(site):
    first = outcomes(site, site.run(march(1)))
    assert {name: each.message for name, each in first.items() if each.kind == "function"} == dict.fromkeys(
        FUNCTIONS, "created."
    )
    assert [site.rows(f"SELECT n FROM marts.{name}") for name in ("daily", "recent", "shown")] == [
        [(12,)],
        [(20,)],
        [(2,), (20,)],
    ]
    assert site.rows("SELECT marts.share(1), (SELECT COUNT(*) FROM marts.since(DATE '2025-03-01', 0))") == [(12, 2)]

    site.marts(double=DOUBLE.format(3))
    assert {name for name, each in site.status().items() if each.redefined} >= {"double", "daily", "recent", "shown"}
    second = outcomes(site, site.run(march(2)))
    assert [second[name].message for name in FUNCTIONS] == ["created.", "unchanged.", "unchanged."]
    assert (site.status()["daily"].redefined, site.rows("FROM marts.shown")) == ([march(1)], [(3,), (30,)])


@on_duckdb
def test_a_table_behind_a_function_is_a_parent_of_its_callers(site):
    site.marts(copy="SELECT *, ERROR('no') AS e FROM raw.s")
    statuses = {name: each.status for name, each in outcomes(site, site.run(march(1))).items()}
    assert [statuses[name] for name in ("copy", "share", "daily", "recent")] == [
        "failed",
        "blocked",
        "blocked",
        "succeeded",
    ]
    listed = site.folder.cli("impact", "--json", f"{site.bench.dataset}.copy.n").stdout
    assert (".daily" in listed, ".recent" in listed) == (True, False)


@on_both
def test_check_sees_into_a_function_that_is_not_deployed_yet(site):
    site.marts(recent="SELECT\n  m FROM marts.since(@run_date, 1)")
    if site.bench.kind == "duckdb":
        site.bench.warehouse.close()
    target = ["--target", "prod"] * (site.bench.kind == "bigquery")
    (error,) = site.folder.cli("check", "--json", *target).json["errors"]
    assert (error["path"], error["line"], error["column"], "no column m" in error["message"]) == (
        "sql/recent.sql",
        2,
        3,
        True,
    )


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("CREATE FUNCTION udf.g(x INT64) AS (x)", "1:17: this creates udf.g, but the file builds udf.f"),
        ("CREATE FUNCTION udf.f(x INT64) AS (x);\nSELECT udf.f(1)", "2:1: another statement follows"),
        ("-- Two lines\nCREATE FUNCTION udf.f(x INT64) AS (\n  x,, 1)", "3:5: a comma"),
        ("CREATE FUNCTION udf.f() AS (@run_date)", "cannot use @run_date"),
        ("CREATE FUNCTION udf.f(x INT64) AS (udf.f(x))", "cannot call itself"),
        ("CREATE TABLE FUNCTION udf.f(t TABLE<n INT64>) AS SELECT * FROM t", "passed as an argument"),
    ],
)
def test_a_broken_function_is_one_problem_and_a_parent_of_its_callers(folder, sql, expected):
    project = folder.marts(**{"udf/f": sql, "m": "SELECT SAFE.udf.f(1) AS n", "other": "SELECT 'udf.f(1)' AS n"}).load()
    assert [expected in str(each) for each in project.problems] == [True]
    assert project.marts_below("shop-prod.udf.f") == ["marts.m"]


def test_unit_tests_and_queries_inline_functions_and_refuse_javascript_by_name(folder):
    files = {
        "udf/first": "CREATE FUNCTION `shop-prod.udf.first`(xs ANY TYPE) AS (xs[0] || (SELECT mark FROM raw.marks))",
        "udf/js": "CREATE FUNCTION udf.js(x STRING) RETURNS STRING LANGUAGE js AS r''' return x; '''",
        "udf/outer": "CREATE FUNCTION udf.outer_(x STRING) AS (udf.js(x))",
        "m": "DECLARE a DEFAULT udf.first(['a']); SELECT a, `udf`.first([name]) AS b FROM raw.t",
    }
    test = "tests: [{name: t, given: {raw.t: [{name: x}], raw.marks: [{mark: '!'}]}, expect: [{a: a!, b: x!}]}]"
    folder.marts(**files).write(
        {"tests/marts/m.yml": test, "data/raw/marks.csv": "mark\n?\n", "sql/udf/outer.yml": "table: outer_"}
    )
    result = folder.cli("test")
    assert result.code == 0, result.stdout + result.stderr
    assert folder.rows("SELECT udf.first(['q'])") == [("q?",)]
    assert (
        "1:8: the local target cannot run udf.js, which is written in JavaScript"
        in folder.cli("query", "SELECT udf.outer_('x')").stderr
    )
