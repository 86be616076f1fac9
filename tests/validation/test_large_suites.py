"""What BigQuery refuses, or runs out of memory on, and what must not grow faster than the suite."""

import cProfile
import json
import math
import pstats
import random
import re
import statistics
from fractions import Fraction

import pytest

from martflow.review.check.run import check_locally
from martflow.validation import ranks, wording
from martflow.validation.run import run_validation, with_expectations_checked
from martflow.validation.subject import Subject
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, on_both, on_duckdb
from tests.validation.test_expectations import CASES, ORDERS, entry

CHAIN = (
    "WITH RECURSIVE up AS (SELECT n FROM {batch} UNION ALL SELECT n + 1 FROM up WHERE n < LAST), "
    "far AS (SELECT * FROM up) SELECT far.n FROM far WHERE n > 2"
)


@pytest.fixture
def sent(monkeypatch):
    statements, query = [], Subject.query
    monkeypatch.setattr(Subject, "query", lambda self, sql: statements.append(sql) or query(self, sql))
    return statements


def validated(bench, *expectations):
    suite = json.dumps(
        {"expectations": [{"type": kind, "kwargs": kwargs} for kind, kwargs in expectations]}, default=str
    )
    project = bench.folder.write({f"expectations/{bench.dataset}/t.json": suite}).load()
    project = with_expectations_checked(project, project.validations)
    assert project.problems == []
    (validation,) = project.validations.values()
    return run_validation(project, bench.warehouse, validation, DAY, Stop()).in_full().findings


@on_both
def test_recursive_queries_are_counted_sampled_and_compared(bench):
    bench.build("t", "SELECT 1 AS n")
    short, long = CHAIN.replace("LAST", "3"), CHAIN.replace("LAST", "4")
    plain = "WITH up AS (SELECT n + 2 AS n FROM {batch}) SELECT n FROM up"
    found = validated(
        bench,
        ("unexpected_rows_expectation", {"unexpected_rows_query": short}),
        ("unexpected_rows_expectation", {"unexpected_rows_query": f"-- Bracketed\n({long});"}),
        ("expect_query_results_to_match_comparison", {"base_query": short, "comparison_query": long}),
        ("expect_query_results_to_match_comparison", {"base_query": plain, "comparison_query": long}),
    )
    assert [(each.verdict, each.unexpected_rows) for each in found] == [("failed", n) for n in (1, 2, 1, 1)]
    assert found[0].samples == ("{n: 3}",)
    rows = [sorted(bench.warehouse.query(Query(each.failing_rows_query), Stop()).values) for each in found]
    assert rows == [[(3,)], [(3,), (4,)], [("comparison_query", 4)], [("comparison_query", 4)]]


@on_both
def test_a_snapshot_may_be_recursive(bench):
    sql = "WITH RECURSIVE up AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM up WHERE n < 2)\nSELECT n FROM up"
    bench.build("t", sql, "mode: snapshot\nunique_key: n")
    assert bench.rows("SELECT n FROM marts.t") == [(1,), (2,)]


UP = "WITH RECURSIVE up AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM up WHERE n < 3) SELECT MAX(n) AS n FROM up"


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("sql/f.sql", f"CREATE FUNCTION marts.f() AS (\n({UP}))", "f.sql:2:2: BigQuery takes no WITH RECURSIVE in a"),
        ("sql/f.sql", f"CREATE TABLE FUNCTION marts.f() AS\n{UP}", "f.sql:2:1: BigQuery takes no WITH RECURSIVE in a"),
        ("sql/m.sql", f"CREATE TEMP FUNCTION f() AS (({UP})); SELECT f() AS n", "no WITH RECURSIVE in a function"),
        ("sql/m.sql", f"SELECT * FROM ({UP})", "m.sql:1:16: BigQuery takes WITH RECURSIVE only at the start"),
        (
            "expectations/marts/t.yml",
            f"expectations: [{{type: expect_table_row_count_to_equal, kwargs: {{value: 1, row_condition: 'n < ({UP})'}}}}]",
            "row_condition: BigQuery takes WITH RECURSIVE only at the start",
        ),
    ],
)
def test_check_refuses_recursion_where_bigquery_does(folder, path, text, expected):
    (error,) = check_locally(folder.marts(t=UP, u=f"({UP})").write({path: text}).load(), "local").errors
    assert expected in str(error)


@pytest.mark.parametrize("seed", range(40))
def test_a_search_finds_its_rank_however_bad_the_estimates_are(seed, monkeypatch):
    monkeypatch.setattr(ranks, "_FEW_VALUES", 3)
    rng = random.Random(seed)
    values = sorted(rng.choice([0, 50, 100, rng.randint(0, 100)]) for _ in range(rng.randint(1, 200)))
    rank = rng.randint(1, len(values))

    def see(span):
        low, high = -math.inf if span.low is None else span.low, math.inf if span.high is None else span.high
        inside = [each for each in values if low < each < high]
        counts = [
            sum(each < end or (each == end and or_at) for each in values) for end in (low, high) for or_at in (0, 1)
        ]
        few = sorted(set(inside))[:4]
        return ranks._Seen(*counts, inside and sorted(rng.choices(inside, k=9)), few, [*map(inside.count, few)])

    search = ranks._search(rank)
    span = next(search)
    with pytest.raises(StopIteration) as end:  # noqa: PT012
        for _ in range(len(set(values)) * 2):
            span = search.send(see(span))
    assert end.value.value == values[rank - 1]


@on_both
def test_medians_quantiles_and_outliers_of_many_values_are_exact_with_no_window(bench, sent, monkeypatch):
    monkeypatch.setattr(ranks, "_FEW_VALUES", 20)
    big = 2**60
    numbers = [n * n % 10007 + (n % 500 == 0) * (n - 1200) * 1000 for n in range(1, 2001)]
    bench.build(
        "t",
        f"SELECT n, n + {big} AS big, CONCAT('x', CAST(n AS STRING)) AS s FROM (SELECT MOD(i * i, 10007) + "
        "IF(MOD(i, 500) = 0, (i - 1200) * 1000, 0) AS n FROM UNNEST(GENERATE_ARRAY(1, 2000)) AS i)",
    )
    middle, texts = statistics.median(map(Fraction, numbers)) + big, sorted(f"x{n}" for n in numbers)
    exact = f"{middle // 1}.{5 if middle % 1 else 0}"
    ranges = {"quantiles": [0, 0.33, 1], "value_ranges": [[None, 0]] * 3}
    median, quantiles, outliers, common = validated(
        bench,
        ("expect_column_median_to_be_between", {"column": "big", "min_value": exact, "max_value": exact}),
        ("expect_column_quantile_values_to_be_between", {"column": "n", "quantile_ranges": ranges}),
        ("expect_column_values_to_not_be_outliers", {"column": "n", "method": "iqr", "multiplier": 1.5}),
        ("expect_column_most_common_value_to_be_in_set", {"column": "s", "value_set": texts[:1], "ties_okay": True}),
    )
    assert median.verdict == "passed", median.observed
    assert f"values: [{min(numbers)}, {sorted(numbers)[659]}, {max(numbers)}]" in quantiles.observed
    assert outliers.unexpected_rows == 4
    assert sorted(n for n, *_ in bench.rows(outliers.failing_rows_query)) == sorted(numbers[499::500])
    assert not re.search(r"\d{3}", re.sub("`.*?`", "", outliers.failing_rows_query))
    assert common.verdict == "passed"
    assert [sql for sql in sent if "OVER (" in sql] == []


def many(count):
    kinds = [
        lambda n: ("expect_column_values_to_be_between", {"column": "n", "min_value": -n}),
        lambda n: ("expect_column_values_to_not_be_in_set", {"column": "n", "value_set": [-n]}),
        lambda n: ("expect_column_values_to_not_be_null", {"column": "n", "row_condition": f"n > {-n}"}),
    ]
    return [kinds[n % 3](n) for n in range(count)]


@pytest.mark.slow
@on_duckdb
def test_the_work_grows_in_step_with_the_expectations(bench, sent):
    bench.build("t", "SELECT 1 AS n")
    validated(bench, *many(6))
    sentences, calls = len(wording._TEMPLATES), []
    for count in (60, 360):
        with cProfile.Profile() as profile:
            assert all(each.passed for each in validated(bench, *many(count)))
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] < 6.3 * calls[0]
    assert len(wording._TEMPLATES) == sentences
    assert max(sql.count("CROSS JOIN") for sql in sent) < 50


@on_duckdb
def test_a_sentence_made_from_its_form_is_the_one_rendered_from_its_own_arguments(bench, monkeypatch):
    bench.build("other", "SELECT 1 AS n")
    bench.build("t", ORDERS)
    given = (json.loads(bench.localised(json.dumps(entry(case, "breaks"), default=str))) for case in CASES)
    expectations = [(each["type"], each["kwargs"]) for each in given if "query" not in str(each)]
    by_form = [each.expected for each in validated(bench, *expectations)]
    monkeypatch.setattr(wording, "_form", lambda kwargs, _: kwargs)
    assert by_form == [each.expected for each in validated(bench, *expectations)]
