import json

import pytest

from martflow.validation.run import with_expectations_checked
from tests.helpers import short

NOT_NULL = "expectations: [{type: expect_column_values_to_not_be_null, kwargs: {column: n}}]\n"


def problems(folder):
    project = folder.load()
    return [str(problem) for problem in with_expectations_checked(project, project.validations).problems]


def query_suite(sql):
    return f"expectations: [{{type: unexpected_rows_expectation, kwargs: {{unexpected_rows_query: '{sql}'}}}}]"


@pytest.mark.parametrize(
    ("kind", "rest", "expected"),
    [
        (
            "column_values_to_not_be_nul",
            "kwargs: {column: n}",
            "2:5: unknown expectation type 'expect_column_values_to_not_be_nul'. Did you mean expect_column_values_to_not_be_null?",
        ),
        (
            "column_values_to_not_be_null",
            "kwargs: {colum: n}",
            "3:14: expect_column_values_to_not_be_null has no argument 'colum'. Did you mean column?",
        ),
        (
            "column_values_to_not_be_null",
            "severity: warn\n    kwargs: {column: n}",
            "3:5: severity: expected 'critical', 'warning' or 'info', not 'warn'. Did you mean warning?",
        ),
        ("column_values_to_not_be_null", "kwarg: {}", "unknown key 'kwarg'. Did you mean kwargs?"),
        ("column_values_to_not_be_null", "kwargs: {}", "column: this argument is required"),
        ("column_values_to_not_be_null", "kwargs: {column: n, severity: info}", "Put it beside `type`"),
        (
            "column_values_to_not_be_null",
            "kwargs: {column: n, mostly: 99}",
            "mostly: ensure this value is less than or equal to 1",
        ),
        ("column_values_to_not_be_null", "kwargs: {column: n, mostly: 0}", "cannot fail"),
        ("column_values_to_not_be_null", "kwargs: {column: n, row_condition: 'n >'}", "row_condition: syntax error"),
        (
            "column_values_to_not_be_null",
            "kwargs: {column: n, row_condition: n > 1, condition_parser: pandas}",
            "pandas",
        ),
        (
            "column_values_to_not_be_null",
            """kwargs: {column: n, row_condition: 'col("n") > 1 and col("n") < 5', condition_parser: great_expectations}""",
            "would read only the start",
        ),
        ("column_values_to_be_between", "kwargs: {column: n}", "cannot both be None"),
        ("column_values_to_be_between", "kwargs: {column: n, min_value: {$PARAMETER: low}}", "low has no value"),
        ("column_mean_to_be_between", "kwargs: {column: n}", "cannot fail"),
        ("table_row_count_to_be_between", "kwargs: {min_value: 0}", "cannot fail"),
        ("column_proportion_of_unique_values_to_be_between", "kwargs: {column: n, max_value: 1}", "cannot fail"),
        ("column_values_to_not_be_in_set", "kwargs: {column: n, value_set: []}", "cannot fail"),
        ("column_values_to_match_regex", "kwargs: {column: n}", "cannot fail"),
        ("column_values_to_match_regex", "kwargs: {column: n, regex: '[0-9]*'}", "unless it stands between ^ and $"),
        ("column_values_to_be_between", "kwargs: {column: n, min_value: .nan}", "cannot fail"),
        ("column_values_to_be_between", "kwargs: {column: n, min_value: '@rundate'}", 'write a date as "@run_date"'),
        (
            "column_values_to_be_between",
            "kwargs: {column: n, min_value: 2025-02-30}",
            "3:36: not valid YAML: 2025-02-30",
        ),
        (
            "column_values_to_not_be_null",
            """kwargs: {column: n, row_condition: 'col("n") > 1'}""",
            "needs condition_parser",
        ),
        ("column_values_to_match_like_pattern", "kwargs: {column: n, like_pattern: '%'}", "cannot fail"),
        ("column_values_to_be_in_type_list", "kwargs: {column: n}", "cannot fail"),
        ("column_values_to_be_of_type", "kwargs: {column: n, type_: STRNG}", "Did you mean STRING?"),
        ("column_values_to_match_regex", "kwargs: {column: n, regex: 'a{99999999999999999999}'}", "at most 1000"),
        ("column_values_to_match_regex_list", "kwargs: {column: n, regex_list: [a, '(?=a)']}", "RE2"),
        ("column_values_to_not_be_null", "snooze: {until: soon, reason: x}\n    kwargs: {column: n}", "not a date"),
        ("column_values_to_not_be_null", "snooze: {until: 2025-03-17}\n    kwargs: {column: n}", "reason is required"),
        ("column_values_to_be_increasing", "kwargs: {column: n}", "cannot run in a warehouse"),
    ],
)
def test_a_mistake_in_an_expectation_is_named_with_its_line(folder, kind, rest, expected):
    folder.marts(m="FROM raw.t").write(
        {"expectations/raw/t.yml": f"expectations:\n  - type: expect_{kind}\n    {rest}"}
    )
    (problem,) = problems(folder)
    assert problem.startswith("expectations/raw/t.yml:")
    assert expected in problem


def test_a_mistyped_severity_type_and_argument_are_named_together(folder):
    suite = """expectations:
  - {type: expect_column_values_to_not_be_null, kwargs: {column: n}, severity: warn}
  - {type: expect_column_values_to_not_be_nul, kwargs: {column: n}}
  - {type: expect_column_values_to_be_unique, kwargs: {colum: n}}
"""
    folder.marts(m="FROM raw.t").write({"expectations/raw/t.yml": suite})
    assert [problem.rpartition("Did you mean ")[2] for problem in problems(folder)] == [
        "warning?",
        "expect_column_values_to_not_be_null?",
        "column?",
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"raw/orders.yml": ""}, "has no expectations"),
        ({"raw/ordres.yml": NOT_NULL}, "which no query reads and no file builds. Did you mean raw.orders?"),
        ({"raw/orders.yml.txt": NOT_NULL}, "Rename it to orders.yml"),
        ({"../sql/c.sql.txt": "FROM marts.a"}, "Rename it to c.sql"),
        ({"../sql/martflow/runs.sql": "FROM marts.a"}, "the dataset martflow is martflow's own"),
        ({"orders.yml": NOT_NULL}, "such as expectations/marts/orders.yml"),
        ({"raw/orders.yml": NOT_NULL, "shop-prod/raw/orders.yaml": NOT_NULL}, "are both for"),
        (
            {"raw/orders.json": '{\n\t"expectations": [\n\t\t{"typ": 1, "type": "x"}]}'},
            "orders.json:3:4: unknown key 'typ'",
        ),
        ({"_shared/s.yml": NOT_NULL + "applies_to: [raw.ordres]"}, "s.yml:2:14: applies_to: no source or mart"),
        ({"_shared/s.yml": NOT_NULL + "applies_to: [marts.a, marts.f]"}, "matches marts.f."),
        ({"_shared/s.yml": NOT_NULL}, "needs applies_to"),
        ({"raw/orders.yml": NOT_NULL + "applies_to: [a]"}, "Move this one there"),
        ({"marts/f.yml": NOT_NULL}, "a function has no rows"),
        ({"marts/a.yml": query_suite("FROM marts.b")}, "Write the rule as a validation query"),
        ({"raw/orders.yml": query_suite("FROM marts.b")}, "Write the rule as a validation query"),
        ({"_checks/c.sql": "FROM marts.a"}, "no c.yml with its expectations"),
        ({"_checks/c.sql": "FROM marts.a", "_checks/c.yml": NOT_NULL + "guards: [marts.bb]"}, "Did you mean marts.b?"),
        ({"_checks/c.sql": "FROM marts.b", "_checks/c.yml": NOT_NULL + "guards: [a]"}, "cannot also run before"),
    ],
)
def test_a_misplaced_or_impossible_suite_is_an_error(folder, files, expected):
    folder.marts(a="FROM raw.orders", b="FROM marts.a", f="CREATE FUNCTION marts.f() AS (1)")
    (problem,) = problems(folder.write({f"expectations/{path}": text for path, text in files.items()}))
    assert expected in problem


@pytest.mark.parametrize(
    ("sql", "extra", "guards"),
    [
        ("FROM raw.s", "", "a other"),
        ("FROM marts.a, marts.b", "", "both late"),
        ("FROM marts.a, raw.s", "", "both late only_a"),
        ("FROM marts.a", "guards: [other]", "other"),
        ("FROM (", "guards: [other]", "other"),
        ("FROM (", "", "a b both late only_a other"),
    ],
)
def test_a_validation_query_guards_what_reads_its_tables_and_descends_from_its_marts(folder, sql, extra, guards):
    folder.marts(a="FROM raw.s", b="SELECT 1", other="FROM raw.s", only_a="FROM marts.a")
    folder.marts(both="FROM marts.a, marts.b", late="FROM marts.both, marts.a")
    project = folder.write({"expectations/_checks/c.sql": sql, "expectations/_checks/c.yml": NOT_NULL + extra}).load()
    assert [short(mart) for mart in project.validations["check:c"].guards] == guards.split()


def test_a_suite_that_great_expectations_exported_loads_unchanged(folder):
    import great_expectations as gx
    from great_expectations.expectations.row_conditions import Column

    expectations = [
        gx.expectations.ExpectColumnValuesToBeBetween(
            column="n", max_value=1, severity="warning", row_condition=Column("n") > 0
        ),
        gx.expectations.ExpectColumnValuesToNotBeNull(column="n", notes="why", meta={"by": "team"}),
        gx.expectations.UnexpectedRowsExpectation(unexpected_rows_query="SELECT * FROM {batch} WHERE '{{' = ''"),
    ]
    exported = json.dumps(gx.ExpectationSuite(name="orders", expectations=expectations).to_json_dict(), indent=2)
    folder.marts(m="FROM raw.t").write({"data/raw/t.csv": "n\n1\n2\n", "expectations/raw/t.json": exported})
    result = folder.cli("validate", "--json")
    assert result.code == 0
    assert [each["result"] for each in result.nodes["suite:raw.t"]["expectations"]] == ["warning", "passed", "passed"]
