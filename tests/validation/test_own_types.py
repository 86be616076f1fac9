"""A team's own types. tests/validation/test_oracle.py holds their verdicts to plain Python."""

import json

import jsonschema
import pytest

from martflow.planning.resume import definition_hash
from martflow.review.check.run import check_locally
from tests.helpers import on_both
from tests.validation.test_large_suites import validated

BALANCE = """\
description: Debits equal credits for each {key}
arguments: {key: column, tolerance: {type: number, default: 0}}
unexpected_rows_query: SELECT {key} FROM {batch} GROUP BY {key} HAVING ABS(SUM(debit - credit)) > {tolerance}
"""
TYPE, SUITE = "expectations/_types/expect_balance.yml", "expectations/raw/t.yml"


def use(kwargs="key: account", kind="expect_balance", rest=""):
    return f"expectations:\n  - type: {kind}\n    kwargs: {{{kwargs}}}\n    {rest}"


@pytest.fixture
def books(folder):
    rows = "account,debit,credit\na,5,5\nb,7,5\nb,1,1\n,0,0\n"
    files = {"data/raw/t.csv": rows, "data/raw/accounts.csv": "name\na\n", TYPE: BALANCE, SUITE: use()}
    return folder.marts(m="FROM raw.t").write(files)


def errors(folder):
    return [str(each) for each in check_locally(folder.load(), "local").errors]


def result(folder):
    (node,) = folder.cli("validate", "--json").json["nodes"]
    (found,) = node["expectations"]
    return found


def test_a_type_says_what_it_expected_and_shows_the_rows(books):
    found = result(books)
    assert found["result"] == "failed"
    assert found["expected"] == "Debits equal credits for each account (tolerance 0)."
    assert found["samples"] == ['{account: "b"}']
    assert books.rows(found["failing_rows_query"]) == [("b",)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({SUITE: use("key: account, tolerance: 2")}, "passed"),
        ({SUITE: use("key: account, tolerance: {$PARAMETER: t}") + "\nsuite_parameters: {t: 2}"}, "passed"),
        ({SUITE: use("key: account, row_condition: debit < 7")}, "passed"),
        ({SUITE: use("key: account, row_condition: debit > 99")}, "failed"),
        ({SUITE: use("key: account, mostly: 0.75")}, "passed"),
        ({SUITE: use("key: account, mostly: 0.76")}, "failed"),
        ({SUITE: use(rest="severity: warning")}, "warning"),
        ({SUITE: use(rest="snooze: {until: 2999-01-01, reason: known}")}, "warning"),
    ],
)
def test_it_takes_what_a_built_in_takes(books, files, expected):
    assert result(books.write(files))["result"] == expected


@pytest.mark.parametrize(
    "files",
    [
        {"expectations/_shared/all.yml": "applies_to: raw.*\n" + use()},
        {"expectations/_checks/c.sql": "FROM raw.t", "expectations/_checks/c.yml": use()},
    ],
)
def test_it_works_in_shared_files_and_validation_queries(books, files):
    (books.root / SUITE).unlink()
    assert result(books.write(files))["result"] == "failed"


def test_a_reference_waits_for_its_table_and_shows_the_values_with_their_key(books):
    given = "column: account, table: raw.accounts, other_column: name"
    books.write({SUITE: "key: debit\n" + use(given, "expect_column_values_to_exist_in")})
    assert "shop-prod.raw.accounts" in books.load().order.parents["suite:shop-prod.raw.t"]
    found = result(books)
    assert found["expected"] == "account values must exist in raw.accounts.name."
    assert found["observed"] == "2 of 4 rows unexpected (50%)"
    assert sorted(found["samples"]) == ['"b" (debit: 1)', '"b" (debit: 7)']


@on_both
def test_an_argument_that_holds_quotes_or_sql_stays_text(bench):
    texts = ["it's", 'a "b"', "' OR TRUE --", "\\' OR TRUE #", "'''", "a\nb", "{batch}", "{text}", "@run_date", "007"]
    texts += ["(SELECT martflow_batch)", "`raw.x`; DROP TABLE t", ""]
    bench.build("t", f"SELECT s FROM UNNEST({json.dumps(texts)}) AS s")
    query = "SELECT s FROM {batch} WHERE s = {text} -- not {text}'s"
    bench.folder.write({TYPE: json.dumps({"arguments": {"text": "text"}, "unexpected_rows_query": query})})
    found = validated(bench, *(("expect_balance", {"text": text}) for text in texts))
    assert [each.samples for each in found] == [(f"{{s: {json.dumps(text)}}}",) for text in texts]


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ("key: acount", "expect_balance: no column acount"),
        ('key: "a\' OR TRUE --"', "expect_balance: no column a' OR TRUE --"),
        ("key: 'account` FROM x'", "key: 'account` FROM x' is not the name of a column"),
        ("key: [a, b]", "key: expected one column, not a list"),
        ("tolerance: 1", "key: this argument is required"),
        ("key: account, tolerence: 1", "no argument 'tolerence'. Did you mean tolerance?"),
        ("key: account, tolerance: 1 OR TRUE", "tolerance: '1 OR TRUE' is not a number"),
        ("key: account, tolerance: '1,5'", "tolerance: '1,5' is not a number"),
        ("key: account, mostly: 0", "cannot fail"),
        ("key: account, row_condition: debt > 1", "row_condition: no column debt"),
    ],
)
def test_an_argument_is_checked_by_its_kind(books, kwargs, expected):
    (error,) = errors(books.write({SUITE: use(kwargs)}))
    assert error.startswith(SUITE)
    assert expected in error


@pytest.mark.parametrize("table", ["accounts", "'raw.accounts WHERE 1=1'", "raw.a.b.c"])
def test_a_table_is_checked_as_a_name(books, table):
    given = f"column: account, table: {table}, other_column: name"
    (error,) = errors(books.write({SUITE: use(given, "expect_column_values_to_exist_in")}))
    assert ": table: " in error


def test_editing_the_type_is_editing_the_suite(books):
    before = definition_hash(books.load(), "suite:shop-prod.raw.t")
    books.write({TYPE: BALANCE.replace("> {", ">= {")})
    assert definition_hash(books.load(), "suite:shop-prod.raw.t") != before


def test_an_editor_completes_the_type_and_its_arguments(books):
    assert books.cli("schemas").code == 0
    suite, own = (json.loads((books.root / f"schemas/{name}.json").read_text()) for name in ("suite", "type"))

    def fits(kwargs):
        return jsonschema.Draft202012Validator(suite).is_valid(
            {"expectations": [{"type": "expect_balance", "kwargs": kwargs}]}
        )

    assert fits({"key": "a", "mostly": 0.5})
    assert not fits({"tolerance": 1})
    assert not fits({"key": "a", "other": 1})
    jsonschema.validate({"arguments": {"a": "text", "b": {"type": "number"}}, "unexpected_rows_query": "x"}, own)


FOLDED = BALANCE.replace("query: SELECT {key} FROM {batch} GROUP", "query: >-\n  SELECT {key} FROM {batch}\n  GROUP")


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BALANCE.replace("\n", "\r\n").encode(),
        BALANCE.replace("\n", "\r").encode(),
        "---\n" + BALANCE.replace("\n", "  \n\n").rstrip() + ";",
        BALANCE.replace("{key}", "{ key }"),
        FOLDED,
        FOLDED.replace(">-", "|").replace("{batch}", "{batch} -- the ledger's {rows}"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(books, saved):
    clean = result(books)
    found = result(books.write({TYPE: saved}))
    assert found["expected"] == clean["expected"]
    assert found["samples"] == clean["samples"]


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (BALANCE.encode("utf-16"), "not UTF-8"),
        ("", "unexpected_rows_query is required"),
        (FOLDED.replace("{batch}", "{batch} -- all rows"), "a comment would swallow the SQL after it"),
        (BALANCE.replace("> {tolerance}", "> '{tolerance}'"), "{tolerance} stands in quotes"),
        (BALANCE.replace("SELECT {key}", "SELECT `{key}`"), "{key} stands in quotes"),
        (BALANCE.replace("> {tolerance}", "> {{ tolerance }}"), "in single braces"),
        (BALANCE.replace("> {tolerance}", "> {tolerence}"), "no argument tolerence. Did you mean tolerance?"),
        (BALANCE.replace("> {tolerance}", "> 0 # {tolerance}"), "the query does not use {tolerance}"),
        (BALANCE.replace("{batch}", "raw.t"), "does not read {batch}"),
        (BALANCE.replace("key: column", "key: colum"), "Did you mean column?"),
        (BALANCE.replace("default: 0", "default: none"), "default: 'none' is not a number"),
        (BALANCE.replace("tolerance", "mostly"), "every type has mostly already"),
        (BALANCE.replace("> {tolerance}", "> {tolerance} AND “a” = 1"), "a typographic quote"),
    ],
)
def test_a_broken_file_names_its_cause_once_and_fails_its_suites(books, saved, expected):
    (error,) = errors(books.write({TYPE: saved}))
    assert error.startswith(TYPE)
    assert expected in error
    assert books.cli("validate", "--json").statuses == {"suite:raw.t": "failed"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("expect_balance.yaml", "defines expect_balance too"),
        ("expect_balance (1).yml", "Rename it"),
        ("expect_other.yml.txt", "Rename it to expect_other.yml"),
        ("expect_other.sql", "Put this query in expect_other.yml"),
        ("expect_other.py", "runs no Python class"),
    ],
)
def test_a_misnamed_file_is_an_error(books, name, expected):
    (error,) = errors(books.write({f"expectations/_types/{name}": BALANCE}))
    assert expected in error


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("expect_column_values_to_be_valid_zip5", "Write the rule as a query in expectations/_types/."),
        ("expect_column_values_to_be_even", "Write the rule as a query in expectations/_types/."),
        ("ExpectColumnValuesToBeUnique", "Did you mean expect_column_values_to_be_unique?"),
        ("expect_column_values_be_unique", "Did you mean expect_column_values_to_be_unique?"),
        ("expect_balanse", "Did you mean expect_balance?"),
    ],
)
def test_an_unknown_type_is_a_slip_or_needs_a_query(books, kind, expected):
    (error,) = errors(books.write({SUITE: use("column: account", kind)}))
    assert error.endswith(expected)


def test_a_python_class_that_is_registered_is_refused_in_words(books, monkeypatch):
    from great_expectations.expectations import ExpectColumnValuesToNotBeNull, registry

    monkeypatch.setattr(registry, "_registered_expectations", dict(registry._registered_expectations))

    class ExpectAccountsToBeOpen(ExpectColumnValuesToNotBeNull):
        pass

    assert registry.get_expectation_impl("expect_accounts_to_be_open") is ExpectAccountsToBeOpen
    (error,) = errors(books.write({SUITE: use("column: account", "expect_accounts_to_be_open")}))
    assert "runs no Python class of Great Expectations" in error


def test_a_suite_of_version_0_18_is_named_once_and_its_conversion_works(books):
    (books.root / SUITE).unlink()
    rule = {"expectation_type": "expect_column_values_to_not_be_null", "kwargs": {"column": "debit"}, "meta": {}}
    old = {"data_asset_type": None, "expectation_suite_name": "t", "expectations": [rule] * 3, "ge_cloud_id": None}
    (error,) = errors(books.write({"expectations/raw/t.json": json.dumps(old)}))
    assert error.endswith(
        "Great Expectations 0.18 or earlier. To convert it: rename expectation_type to type, "
        "rename expectation_suite_name to name, remove data_asset_type, remove ge_cloud_id."
    )
    del old["data_asset_type"], old["ge_cloud_id"]
    converted = json.dumps(old).replace("expectation_type", "type").replace("expectation_suite_name", "name")
    assert errors(books.write({"expectations/raw/t.json": converted})) == []
