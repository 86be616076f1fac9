"""Real Great Expectations, in the warehouse, on a hyphenated project with mixed-case and Japanese columns."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from ruamel.yaml import YAML

from martflow.planning.findings import Observation
from martflow.validation.arguments import NOT_IN_SQL, known_types
from martflow.validation.run import run_validation, with_expectations_checked
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, REPOSITORY

CASES = YAML(typ="safe").load(REPOSITORY / "tests/cases/expectations.yml")
ORDERS = r"""
SELECT
  n AS OrderId, n AS Same, 5 - n AS Rest, IF(n = 4, '梅田', '渋谷') AS `店舗`,
  CAST(n * 100 + IF(n = 4, 0.5, 0) AS NUMERIC) AS `金額`, CONCAT('A-', CAST(n + 6 AS STRING)) AS Sku,
  CASE n WHEN 1 THEN "it's {a}" WHEN 2 THEN ':b 100%' WHEN 3 THEN 'c\\d' END AS Memo, n < 4 AS Paid,
  IF(n = 1, DATE '2025-03-09', DATE '2025-03-10') AS Day,
  IF(n = 1, TIMESTAMP '2025-03-09 14:59:59+00', TIMESTAMP '2025-03-10 14:59:59+00') AS SeenAt,
  CAST(NULL AS STRING) AS Unused
FROM UNNEST([1, 2, 3, 4]) AS n
"""


def full_type(case):
    return case["type"] if case["type"].startswith("unexpected") else f"expect_{case['type']}"


def entry(case, side):
    return {"type": full_type(case), "kwargs": {**case.get("both", {}), **case[side]}}


@pytest.fixture
def check(bench):
    """Runs suites on the staged rows of marts.orders, all at once."""
    bench.build("other", "SELECT n FROM UNNEST([1, 2, 3, 4]) AS n")
    mart = bench.write("orders", ORDERS)
    staged, node = bench.warehouse.stage(mart, DAY, Stop()), f"suite:{mart.name}"

    def validate(project, day):
        return run_validation(project, bench.warehouse, project.validations[node], day, Stop(), staged)

    def run(*suites, day=DAY):
        projects = []
        for suite in suites:
            text = bench.localised(json.dumps(suite, default=str, ensure_ascii=False))
            project = bench.folder.write({f"expectations/{bench.dataset}/orders.yml": text}).load()
            projects.append(with_expectations_checked(project, [node]))
            assert projects[-1].problems == []
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(validate, projects, [day] * len(projects)))

    return run


def test_every_type_that_sql_can_evaluate_has_a_case():
    assert {full_type(case) for case in CASES} == set(known_types()) - NOT_IN_SQL


def test_every_case_passes_and_fails_as_it_should_from_8_threads(check):
    outcomes = check(*({"expectations": [entry(case, "meets"), entry(case, "breaks")]} for case in CASES))
    wrong = [
        [str(finding) for finding in outcome.findings] or outcome.message
        for outcome in outcomes
        if [finding.verdict for finding in outcome.findings] != ["passed", "failed"]
    ]
    assert wrong == []


@pytest.mark.parametrize("bench", ["duckdb"], indirect=True)  # Every warehouse gets the same SQL.
def test_no_expectation_downloads_a_row_for_each_of_the_tables(bench, monkeypatch):
    sql = ORDERS.replace("UNNEST([1, 2, 3, 4])", "UNNEST(GENERATE_ARRAY(1, 3000))").replace(
        "IF(n = 4, '梅田', '渋谷')", "CAST(GREATEST(n, 2) AS STRING)"
    )
    bench.build("other", "SELECT 1 AS n")
    mart, wasteful = bench.write("orders", sql), []
    staged = bench.warehouse.stage(mart, DAY, Stop())
    query, sent = bench.warehouse.query, []
    monkeypatch.setattr(bench.warehouse, "query", lambda *given: sent.append(query(*given)) or sent[-1])
    for case in {case["type"]: case for case in CASES}.values():
        suite = bench.localised(json.dumps({"expectations": [entry(case, "breaks")]}, default=str))
        project = bench.folder.write({f"expectations/{bench.dataset}/orders.yml": suite}).load()
        run_validation(project, bench.warehouse, project.validations[f"suite:{mart.name}"], DAY, Stop(), staged)
        if not 0 < sum(len(rows.values) for rows in sent) < 500:
            wasteful.append(case["type"])
        sent.clear()
    assert wasteful == []


def one(kind, severity="critical", **kwargs):
    return {"expectations": [{"type": f"expect_{kind}", "kwargs": kwargs, "severity": severity}]}


def test_a_result_says_what_was_expected_and_seen(check, bench):
    (outcome,) = check(one("column_values_to_be_between", column="金額", min_value=250, mostly=0.9))
    assert outcome.in_full().message.splitlines()[:4] == [
        "1 of 1 expectation not met.",
        f"expectations/{bench.dataset}/orders.yml:1:19: failed: "
        "金額 values must be greater than or equal to 250, at least 90 % of the time.",
        "  observed: 2 of 4 rows unexpected (50%)",
        "  such as: 100, 200",
    ]


def test_a_value_of_the_table_is_only_for_the_terminal_unless_samples_are_on(check):
    suites = [
        one("column_values_to_be_in_set", column="Sku", value_set=["x"]),
        one("column_distinct_values_to_be_in_set", column="Sku", value_set=["x"]),
        one("column_most_common_value_to_be_in_set", column="Sku", value_set=["x"]),
        one("column_values_to_not_be_null", column="Sku", row_condition="CAST(Sku AS INT64) > 0"),
        {
            "expectations": [
                {"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": "FROM {batch}"}}
            ]
        },
    ]
    for outcome in check(*suites):
        assert outcome.status == "failed"
        assert "A-" not in json.dumps(outcome.to_json())
        assert "A-" in outcome.in_full().message
    for outcome in check(*(suite | {"samples": True} for suite in suites)):
        assert "A-" in outcome.message
        assert "A-" not in outcome.bare_message


def test_only_critical_blocks_but_an_error_blocks_at_any_severity(check):
    many = "SELECT n FROM UNNEST(GENERATE_ARRAY(1, 300)) AS n"
    outcomes = check(
        one("column_values_to_not_be_null", "warning", column="Memo"),
        one("column_values_to_not_be_null", "INFO", column="Memo"),
        one("column_values_to_not_be_null", "info", column="Memos"),
        one("column_values_to_match_regex", "info", column="Sku", regex="A", row_condition="1 / (OrderId - 1) > 0"),
        one("query_results_to_match_comparison", "info", base_query=many, comparison_query=many),
    )
    assert [outcome.status for outcome in outcomes] == ["succeeded"] * 2 + ["failed"] * 3
    assert "warning: Memo values must never be null" in outcomes[0].message
    assert "there is no column Memos. Did you mean Memo?" in outcomes[2].message
    assert "over 200 rows" in outcomes[4].message


def test_a_date_column_leaves_no_staged_row_unchecked(check):
    (outcome,) = check(one("column_values_to_be_between", column="OrderId", min_value=2) | {"date_column": "Day"})
    assert (outcome.status, outcome.findings[0].checked_rows) == ("failed", 4)


@pytest.mark.parametrize(("column", "window", "rows"), [("Day", 0, 3), ("SeenAt", 0, 3), ("Day", -1, 4)])
def test_a_date_column_limits_a_published_table_to_the_days_of_a_run(bench, column, window, rows):
    bench.build("orders", ORDERS)
    mart = bench.write("orders", settings=f"mode: partition\npartition_by: Day\npartition_window: [{window}, 0]")
    suite = json.dumps(one("table_row_count_to_equal", value=rows) | {"date_column": column})
    project = bench.folder.write({f"expectations/{bench.dataset}/orders.yml": suite}).load()
    outcome = run_validation(project, bench.warehouse, project.validations[f"suite:{mart.name}"], DAY, Stop())
    assert outcome.status == "succeeded"


def test_one_expectation_that_the_warehouse_refuses_leaves_the_others_their_verdicts(check):
    broken = one("column_values_to_not_be_null", column="Sku", row_condition="CAST(Sku AS INT64) > 0")
    others = [one("column_values_to_not_be_null", column=name)["expectations"][0] for name in ("Sku", "Memo")]
    (outcome,) = check({"expectations": [*broken["expectations"], *others]})
    assert [finding.verdict for finding in outcome.findings] == ["error", "passed", "failed"]


def test_arguments_are_taken_and_shown_as_people_write_them(check):
    outcomes = check(
        one("column_min_to_be_between", column="SeenAt", min_value="2025-03-09 15:00:00"),
        one("column_values_to_be_between", column="Day", min_value="@run_date - 0 days"),
        one("column_values_to_be_in_set", column="Sku", value_set=["A-7", None]),
        one("column_values_to_match_regex", column="Sku", regex=r"^A-\d$"),
        {
            "expectations": [
                one("table_row_count_to_be_between", min_value=100)["expectations"][0] | {"history": {"within": "9%"}}
            ]
        },
    )
    findings = [outcome.findings[0] for outcome in outcomes]
    assert [finding.verdict for finding in findings] == ["failed"] * 5
    for finding, words in zip(findings, ["15:00:00", "2025-03-10", '"A-7" NULL', r'"^A-\d$"', "100 rows"], strict=True):
        assert words in finding.expected


def test_no_rows_to_check_is_a_failure_unless_allowed(check):
    suites = [
        one("column_values_to_not_be_null", "warning", column="Sku") | {"date_column": "Day"},
        one("column_mean_to_be_between", column="Same", min_value=1) | {"date_column": "Day"},
        one("column_values_to_not_be_null", column="Sku", row_condition="OrderId > 9"),
        one(
            "column_values_to_not_be_null",
            column="Sku",
            row_condition='col("Same") > 9',
            condition_parser="great_expectations",
        ),
    ]
    later = DAY.replace(day=20)
    assert [("allow_empty" in each.message, each.status) for each in check(*suites, day=later)] == [
        (True, "failed")
    ] * 4
    assert {each.status for each in check(*(suite | {"allow_empty": True} for suite in suites), day=later)} == {
        "succeeded"
    }


def test_each_thread_keeps_its_own_bounds_from_earlier_runs(folder):
    suite = "expectations: [{type: expect_table_row_count_to_be_between, history: {within: 10%, last: 1}}]"
    project = folder.marts(m="FROM raw.t").write({"expectations/raw/t.yml": suite, "data/raw/t.csv": "n\n1\n"}).load()
    (validation,) = project.validations.values()
    with folder.warehouse() as warehouse, ThreadPoolExecutor(8) as pool:
        key = run_validation(project, warehouse, validation, DAY, Stop()).findings[0].key

        def verdict(usual):
            earlier = {key: [Observation(DAY, usual, None, None)]}
            return run_validation(project, warehouse, validation, DAY, Stop(), earlier=earlier).status

        assert list(pool.map(verdict, [1, 100] * 8)) == ["succeeded", "failed"] * 8
