"""`skip_unchanged`: a project that has it ends each night with the tables of one that has not."""

import random
import re
from datetime import timedelta

import pytest
from google.cloud import bigquery

from martflow.planning.outcomes import Status, describe_savings
from martflow.sql.names import TableName
from martflow.sql.steadiness import is_steady
from martflow.warehouse.bigquery.catalog import info_of
from tests.bench import Bench
from tests.driver import Site
from tests.helpers import DAY, Folder, asked_seeds, on_duckdb

SOURCES, NIGHTS = ("a", "b", "c"), 8
NOT_NEGATIVE = "{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}"
LEARNED = "{type: expect_column_sum_to_be_between, kwargs: {column: n}, history: {within: 50%, last: 2, at_least: 2}}"


def night(number):
    return DAY + timedelta(days=number)


def guard(site, mart, *expectations):
    site.folder.write({f"expectations/{site.bench.dataset}/{mart}.yml": f"expectations: [{', '.join(expectations)}]"})


def outcomes(site, summary):
    return {each.id.replace(site.prefix, ""): each for each in summary.outcomes}


def skipped(site, summary):
    return {name for name, each in outcomes(site, summary).items() if each.saved}


def random_mart(rng, above):
    """Its SQL and its settings."""
    kind = rng.choice(["table"] * 5 + ["view", "dated", "partition", "weekly"])
    rows = " UNION ALL ".join(f"SELECT id, n FROM {each}" for each in rng.sample(above, rng.randint(1, 2)))
    value = f"SUM(n) + {rng.randint(0, 3)}" + " + EXTRACT(DAY FROM @run_date)" * (kind == "dated")
    sql = f"SELECT {'@run_date AS day, ' * (kind == 'partition')}id, {value} AS n FROM ({rows}) GROUP BY id"
    settings = {"view": "mode: view", "partition": "mode: partition\npartition_by: day", "weekly": "run_on: monday"}
    return kind, (sql, settings.get(kind, ""))


def change_something(rng, sites, kinds, day):
    name, choice = rng.choice(list(kinds)), rng.random()
    if choice < 0.5:
        source, rows = rng.choice(SOURCES), [(day, key, rng.randint(-1, 9)) for key in range(2)]
        return [site.load(source, rows) for site in sites]
    if choice < 0.75 and kinds[name] != "view":
        expectations = rng.sample([NOT_NEGATIVE, LEARNED, NOT_NEGATIVE.replace("0}", "5}")], rng.randint(1, 2))
        return [guard(site, name, *expectations) for site in sites]
    above, kind = [*(f"raw.{each}" for each in SOURCES), *(f"marts.{each}" for each in kinds if each < name)], None
    while kind != kinds[name]:
        kind, mart = random_mart(rng, above)
    return [site.marts(**{name: mart}) for site in sites]


@pytest.mark.parametrize(
    ("bench", "seed"),
    asked_seeds() or [("duckdb", 0), ("bigquery", 0)],
    indirect=["bench"],
)
@pytest.mark.slow
def test_skipping_changes_no_table_and_no_status(bench, tmp_path, seed):
    rng, kinds, spared = random.Random(seed), {}, 0
    with Bench(Folder(tmp_path / "plain"), "duckdb", bench.project, None).opened() as plain:
        sites = [Site(bench).skipping(), Site(plain)]
        for number in range(7):
            above = [*(f"raw.{each}" for each in SOURCES), *(f"marts.{each}" for each in kinds)]
            kinds[f"m{number}"], mart = random_mart(rng, above)
            for site in sites:
                site.marts(**{f"m{number}": mart})
        for site in sites:
            for source in SOURCES:
                site.load(source, [(DAY, 0, 3), (DAY, 1, 4)])
        day = DAY
        for number in range(NIGHTS):
            for _ in range(rng.choice([0, 1, 1, 2]) if number else 0):
                change_something(rng, sites, kinds, day)
            asked = rng.choice([{}, {}, {}, {"resume": True}, {"select": [f"m{rng.randrange(7)}"]}]) if number else {}
            summaries = [site.run(day, **asked) for site in sites]
            spared += len(skipped(sites[0], summaries[0]))
            held_back = [
                {name for name, each in outcomes(*pair).items() if each.causes}
                for pair in zip(sites, summaries, strict=True)
            ]
            assert held_back[0] == held_back[1]
            for name in kinds:
                assert sites[0].rows(f"SELECT * FROM marts.{name}") == sites[1].rows(f"SELECT * FROM marts.{name}"), (
                    name
                )
            # Rows that were not written again make nothing below them stale.
            stale = [{name for name, each in site.status().items() if each.faults} for site in sites]
            assert stale[0] <= stale[1]
            day += timedelta(days=rng.choice([0, 1, 1, 1]))
    assert spared or asked_seeds()


def test_an_unchanged_table_satisfies_its_readers_and_only_an_edited_or_learning_suite_runs_again(bench):
    site = Site(bench).skipping().load("a", [(DAY, 1, 1)])
    site.marts(
        base="SELECT id, n FROM raw.a",
        below="SELECT * FROM marts.base",
        daily=("SELECT @run_date AS day, n FROM marts.below", "mode: partition\npartition_by: day"),
    )
    guard(site, "base", NOT_NEGATIVE)
    guard(site, "below", LEARNED)
    assert skipped(site, site.run(night(0))) == set()

    summary = site.run(night(1))
    found = {name: each.status.value for name, each in outcomes(site, summary).items() if "raw" not in name}
    assert found == {
        "base": "skipped",
        "suite:base": "skipped",
        "below": "skipped",
        "suite:below": "succeeded",
        "daily": "succeeded",
    }
    assert (summary.result, summary.out_of_date, len(site.rows("FROM marts.daily"))) == ("succeeded", [], 2)
    billed = "" if bench.kind == "duckdb" else " and 40.0 MiB billed"
    assert re.fullmatch(
        rf"Skipping 2 unchanged tables saved about .* of building{billed}\.", describe_savings(summary.outcomes)
    )

    guard(site, "base", NOT_NEGATIVE.replace("0}", "5}"))
    found = outcomes(site, site.run(night(2)))
    assert ("now fail its suite" in found["base"].message, found["daily"].status) == (True, Status.BLOCKED)


@on_duckdb
def test_whatever_can_change_unseen_is_built_also_behind_a_view_or_a_function(bench):
    site = Site(bench).skipping().load("a", [(DAY, 1, 1)]).load("e_1", [(DAY, 1, 1)])
    site.marts(
        clock=("SELECT n, CURRENT_DATE() AS today FROM raw.a", "mode: view"),
        dice="CREATE FUNCTION marts.dice(n INT64) AS (n * RAND())",
        twice="CREATE FUNCTION marts.twice(n INT64) AS (n * 2)",
        by_view="SELECT n FROM marts.clock",
        by_function="SELECT marts.dice(n) AS n FROM raw.a",
        by_wildcard="SELECT n FROM `raw.e_*`",
        by_date="SELECT n FROM raw.a WHERE day <= @run_date",
        unparsed=("SELECT n FROM raw.a", "parse: false\ndepends_on: [raw.a]"),
        steady="SELECT marts.twice(n) AS n FROM raw.a",
    )
    assert site.run(night(0)).root_causes == []
    assert skipped(site, site.run(night(1))) == {"steady"}
    site.marts(steady="-- Twice.\nSELECT  marts.twice(n) AS n\nFROM raw.a")
    assert skipped(site, site.run(night(2))) == {"steady"}
    assert skipped(site, site.run(night(2), select=["steady"], full_refresh=True)) == set()
    assert skipped(site, site.run(night(2), night(2), select=["steady"])) == set()
    site.marts(twice="CREATE FUNCTION marts.twice(n INT64) AS (n * 3)")
    assert (skipped(site, site.run(night(3))), site.rows("FROM marts.steady")) == (set(), [(3,)])


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_on_bigquery_a_skip_runs_no_statement_and_what_metadata_cannot_vouch_for_is_built(bench):
    site = Site(bench).skipping().load("a", [(DAY, 1, 1)])
    bench.admin.query("CREATE VIEW raw.outside AS SELECT n FROM raw.a").result()
    expiring = bigquery.Table("shop-prod.raw.expiring", bench.admin.get_table("raw.a").schema)
    expiring.time_partitioning = bigquery.TimePartitioning(field="day", expiration_ms=86_400_000)
    bench.admin.create_table(expiring)
    site.marts(steady="SELECT n FROM raw.a", edited="SELECT n FROM raw.a")
    site.marts(by_view="SELECT n FROM raw.outside", by_expiry="SELECT n FROM raw.expiring")
    site.run(night(0))
    bench.admin.query(bench.localised("UPDATE marts.edited SET n = 7 WHERE TRUE")).result()
    summary = site.run(night(1))
    assert (skipped(site, summary), outcomes(site, summary)["steady"].jobs) == ({"steady"}, ())
    assert site.rows("FROM marts.edited") == [(1,)]


@pytest.mark.parametrize(
    "more", [{"streamingBuffer": {"estimatedRows": "1"}}, {"type": "EXTERNAL"}, {"type": "MATERIALIZED_VIEW"}]
)
def test_a_table_whose_rows_move_without_its_time_has_no_version(more):
    reference = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    table = {"tableReference": reference, "type": "TABLE", "lastModifiedTime": "1700000000000"}
    assert [bool(info_of(bigquery.Table.from_api_repr(each)).version) for each in (table, table | more)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("sql", "steady"),
    [
        ("SELECT model, language, changes, current_total, 'RAND() @x', r'a.b(' FROM d.t -- CURRENT_DATE", True),
        ("SELECT SAFE.LOG(n), NET.HOST(u), SAFE.NET.HOST(u), HLL_COUNT.MERGE(s), `p.udf.own`(n) FROM d.t", True),
        ("SELECT current_date", False),
        ("SELECT Current_Timestamp ()", False),
        ("SELECT safe.rand /* */ ()", False),
        ("SELECT GENERATE_UUID()", False),
        ("SELECT SESSION_USER()", False),
        ("SELECT @@time_zone", False),
        ("SELECT * FROM d.t TABLESAMPLE SYSTEM (1 PERCENT)", False),
        ("SELECT * FROM d.t FOR\nSYSTEM_TIME AS OF TIMESTAMP '2025-01-01'", False),
        ("SELECT * FROM `p.d.INFORMATION_SCHEMA.TABLES`", False),
        ("SELECT * FROM d.__TABLES__", False),
        ("SELECT * FROM APPENDS(TABLE d.t)", False),
        ("SELECT * FROM EXTERNAL_QUERY('c', 'SELECT 1')", False),
        ("SELECT * FROM ML.PREDICT(MODEL d.m, TABLE d.t)", False),
        ("SELECT udf.other(n) FROM d.t", False),
        ("SELECT `other-project`.udf.own(n) FROM d.t", False),
        ("SELECT `p.udf.関数`(n) FROM d.t", False),
        ("CREATE TEMP FUNCTION f() RETURNS FLOAT64 LANGUAGE js AS 'return 1'; SELECT f()", False),
    ],
)
def test_a_query_is_steady_only_if_nothing_but_its_tables_decides_its_rows(sql, steady):
    assert is_steady(sql, "p", [TableName("p", "udf", "own")]) == steady
