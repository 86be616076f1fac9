"""dbt's tests, as suites that fail on the same rows."""

import pytest

from martflow.project.yaml_file import parse_yaml
from tests.driver import Site
from tests.helpers import DAY, on_duckdb
from tests.importing.manifests import converted, generic_test, incremental, model, relation

M = relation("m")
OWN_QUERY = f"select id from {M} where n < 0"
EXPECT = "dbt_expectations.expect_"
SOUND = "(1, 'ab', 5), (2, 'cd', 6)"
# Each test, with the rows that dbt passes beside SOUND, and those that it fails.
CASES = [
    ("not_null", {"column_name": "kind"}, {"where": "n > 9"}, "(3, NULL, 1)", "(3, NULL, 10)"),
    ("unique", {"column_name": "id"}, {}, "(NULL, 'a', 1), (NULL, 'a', 1)", "(1, 'a', 1)"),
    ("accepted_values", {"column_name": "kind", "values": ["ab", "cd", "007"]}, {}, "(3, NULL, 1), (4, '007', 1)", "(3, '7', 1)"),
    ("dbt_utils.accepted_range", {"column_name": "n", "min_value": 0, "inclusive": False}, {}, "(3, 'a', NULL)", "(3, 'a', 0)"),
    ("dbt_utils.unique_combination_of_columns", {"combination_of_columns": ["id", "kind"]}, {}, "(1, 'x', 1)", "(NULL, NULL, 1), (NULL, NULL, 2)"),
    ("dbt_utils.expression_is_true", {"column_name": "n", "expression": "> id"}, {"where": "id < 5"}, "(3, 'a', NULL), (9, 'a', 1)", "(3, 'a', 3)"),
    (f"{EXPECT}column_values_to_be_in_set", {"column_name": "kind", "value_set": ["ab", "cd"]}, {}, "(3, 'ab', 1)", "(3, NULL, 1)"),
    (f"{EXPECT}column_values_to_match_regex", {"column_name": "kind", "regex": "[a-d]{2}", "row_condition": "id < 5"}, {}, "(3, 'xabx', 1), (9, 'x', 1)", "(3, 'a', 1)"),
    (f"{EXPECT}table_row_count_to_be_between", {"max_value": 4, "strictly": True}, {}, "(3, 'a', 1)", "(3, 'a', 1), (4, 'a', 1)"),
    ("own", {}, {"error_if": ">1"}, "(3, 'a', -1)", "(3, 'a', -1), (4, 'a', -1)"),
    ("own", {}, {"fail_calc": "coalesce(sum(id), 0)", "error_if": "> 5"}, "(2, 'a', -1), (3, 'a', -1)", "(6, 'a', -1)"),
]  # fmt: skip


def rows(*more):
    return f"select * from unnest(array<struct<id int64, kind string, n int64>>[{', '.join([SOUND, *more])}])"


@on_duckdb
@pytest.mark.slow
def test_each_fails_where_dbts_does_and_nowhere_else(bench):
    nodes = []
    for number, (kind, kwargs, config, passing, failing) in enumerate(CASES):
        for name, sql in ((f"passes{number}", rows(passing)), (f"fails{number}", rows(passing, failing))):
            query = OWN_QUERY.replace(M, relation(name))
            nodes += [model(name, sql, parents=()), generic_test(kind, query, f"t_{name}", name, config, **kwargs)]
    files = converted(*nodes)[1]
    bench.folder.write(
        {path.replace("/marts/", f"/{bench.dataset}/"): bench.localised(text) for path, text in files.items()}
    )
    outcomes = Site(bench).run(DAY).outcomes
    failed = {each.id.rpartition(".")[2] for each in outcomes if each.status == "failed"}
    assert failed == {f"fails{number}" for number in range(len(CASES))}


def expectations(*nodes, path="expectations/marts/m.yml", **more):
    return parse_yaml(converted(*nodes, **more)[1][path], "").data["expectations"]


@pytest.mark.parametrize(
    ("kind", "kwargs"),
    [
        ("unique", {"column_name": "id || kind"}),
        ("accepted_values", {"column_name": "kind", "values": ["{{ var('kind') }}"]}),
        ("accepted_values", {"column_name": "day", "values": ["current_date"], "quote": False}),
        ("dbt_utils.accepted_range", {"column_name": "n", "max_value": "id"}),
        (f"{EXPECT}table_row_count_to_be_between", {"min_value": 1, "group_by": ["kind"]}),
        ("dbt_utils.at_least_one", {"column_name": "n"}),
    ],
)
def test_any_other_becomes_its_compiled_query(kind, kwargs):
    (found,) = expectations(model(), generic_test(kind, OWN_QUERY, **kwargs))
    assert found["kwargs"] == {"unexpected_rows_query": "select id from `marts.m` where n < 0"}


def test_a_project_that_has_its_own_not_null_keeps_it():
    test = generic_test("not_null", OWN_QUERY, column_name="id")
    (found,) = expectations(model(), test, macros={"default__test_not_null": "() %}"})
    assert found["type"] == "unexpected_rows_expectation"


def test_thresholds_keep_both_severities():
    found = expectations(model(), generic_test("not_null", OWN_QUERY, config={"error_if": "> 5"}, column_name="id"))
    assert [each.get("severity") for each in found] == [None, "warning"]


@pytest.mark.parametrize(("key", "path"), [("id", "expectations/marts/m.yml"), ("kind", "expectations/_checks/t.sql")])
def test_a_rule_on_all_rows_of_an_incremental_mart_reads_all_its_rows(key, path):
    assert path in converted(incremental(unique_key=key), generic_test("unique", OWN_QUERY, column_name="id"))[1]


def test_a_reference_to_a_descendant_is_a_validation_query():
    test = generic_test(
        "relationships",
        OWN_QUERY + f" and id not in (select id from {relation('child')})",
        column_name="id",
        to="ref('child')",
        field="id",
    )
    test["depends_on"]["nodes"].append("model.shop.child")
    assert "expectations/_checks/t.sql" in converted(model(), model("child", parents=["model.shop.m"]), test)[1]


def test_one_that_dbt_judged_while_compiling_is_left():
    conversion, _ = converted(model(), generic_test("own", "select 1 as n from (select 1) where false"))
    assert "reads no table" in conversion.rules["test.shop.t"].verdict.why_left


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"overrides": {"vars": {"rate": 2}}}, "overrides rate"),
        ({"expect": {"format": "sql", "rows": "select 1"}}, "is SQL"),
    ],
)
def test_a_unit_test_that_is_more_than_rows_is_left(more, why):
    test = {"name": "u", "depends_on": {"nodes": ["model.shop.m"]}, "expect": {"rows": []}} | more
    assert why in converted(model(), unit_tests={"u": test})[0].cases["u"].verdict.why_left
