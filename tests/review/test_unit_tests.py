import pytest

from martflow.project.project import load_project
from martflow.review.unit_tests.run import run_unit_tests
from tests.helpers import REPOSITORY
from tests.review.tables import with_sources


def outcome(folder, sql, test):
    """`test` is the inside of one test, on one line."""
    folder.marts(m=sql).write({"tests/marts/m.yml": f"tests:\n- {{name: it works, {test}}}\n"})
    results, errors = run_unit_tests(folder.load())
    return "\n".join(map(str, errors)) or (str(results[0].diff) if results[0].diff else "passed")


def test_the_shops_tests_pass():
    results, errors = run_unit_tests(load_project(REPOSITORY))
    assert errors == []
    assert [result.status for result in results] == ["passed"] * 6


PASSING = {
    "left out is NULL or empty": ("SELECT b, ARRAY_LENGTH(tags) n, c FROM raw.t LEFT JOIN raw.u USING (id)", "given: {raw.t: [{ID: 1}]}, expect: [{b: null, n: 0, c: null}]"),
    "any order": ("SELECT a FROM raw.t ORDER BY a", "given: {t: [{a: 1}, {a: 2}]}, expect: [{a: 2}, {a: 1}]"),
    "nested values": ("SELECT s, items, j FROM raw.t", "given: {raw.t: [&r {s: {y: {z: 1}}, items: [{qty: 2}], j: {b: [1], a: x}}]}, expect: [*r]"),
    "merged anchors": ("SELECT a, b FROM raw.t", "given: {raw.t: [&r {a: 1, b: 1}, {<<: *r, b: 2}]}, expect: [*r, {a: 1, b: 2}]"),
    "text stays as written": ("SELECT code FROM raw.codes", """given: {raw.codes: [{code: 007}, {code: "'); --"}, {code: 1.50}]}, expect: [{code: "007"}, {code: "'); --"}, {code: "1.50"}]"""),
    "floats are close": ("SELECT CAST(0.1 AS FLOAT64) + 0.2 AS f", "expect: [{f: 0.3}]"),
    "JSON has one kind of number": ("SELECT JSON '[1.0, 2]' AS j", "expect: [{j: [1, 2.0]}]"),
    "moments": ("SELECT TIMESTAMP(@run_date) t, DATETIME(@run_date) d, b'a' y", "run_date: 2025-03-10, expect: [{t: '2025-03-10 09:00:00 +09:00', d: 2025-03-10T00:00:00, y: YQ==}]"),
    "a parent's real types": ("SELECT label FROM marts.parent WHERE later > DATE '2025-01-01'", "given: {marts.parent: [{label: 01, later: '2025-03-10'}]}, expect: [{label: '01'}]"),
    "unknown columns": ("SELECT n + 1 AS n, note, EXTRACT(DAY FROM d) d FROM ext.other", "given: {ext.other: [{n: 1, d: 2025-03-10}]}, expect: [{n: 2, note: null, d: 10}]"),
    "declared types": ("SELECT IFNULL(SUM(n), 0) n FROM ext.other", "types: {ext.other: {n: NUMERIC}}, expect: [{n: 0}]"),
}  # fmt: skip


@pytest.fixture
def shop(folder):
    parent = "SELECT CONCAT('x', CAST(a AS STRING)) AS label, DATE_ADD(day, INTERVAL 1 DAY) AS later FROM raw.t"
    return (
        with_sources(folder)
        .marts(parent=parent)
        .write({"data/raw/codes.schema.json": '[{"name": "code", "type": "STRING"}]'})
    )


@pytest.mark.parametrize("title", PASSING)
def test_what_passes(shop, title):
    assert outcome(shop, *PASSING[title]) == "passed"


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("given: {raw.t: [{a: 1}]}, expect: [{a: 1}, {a: 1}]", "1 row missing (-), 0 not expected (+), 1 as expected."),
        ("given: {raw.t: [{a: 1}]}, expect: []", "0 rows missing (-), 1 not expected"),
        ("given: {raw.t: [{a: 1}]}, expect: [{a: null}]", "1 row missing"),
        ("given: {raw.t: [{a: 1}, {a: 2}]}, expect: [{a: 2}, {a: 1}], ordered: true", "their order is not"),
        ("given: {raw.tt: []}, expect: [{a: 1}]", "m.yml:2:28: the mart does not read raw.tt. Did you mean raw.t?"),
        ("given: {raw.t: [{dayy: 1}]}, expect: [{a: 1}]", "m.yml:2:37: no column dayy in raw.t. Did you mean day?"),
        ("given: {raw.t: [{s: {yy: 1}}]}, expect: [{a: 1}]", "m.yml:2:41: no column yy in s."),
        ("given: {raw.t: [{a: 1.5}]}, expect: [{a: 1}]", "m.yml:2:37: a is INT64, and '1.5' is not."),
        ("given: {raw.t: [{a: 1,000}]}, expect: [{a: 1}]", "no comma in a number"),
        ("given: {raw.t: [{day: 10/03/2025}]}, expect: [{a: 1}]", "Write it as 2025-01-31."),
        ("expect: [{b: 1}]", "m.yml:2:30: no column b in the result."),
        ("expected: [{a: 1}]", "unknown key 'expected'. Did you mean expect?"),
        ("given: {raw.t: [{a: 1}]}", "the key expect is required"),
        ("given: {raw.t: [{a: 1}]}, expect: [{}]", "no value could fail"),
        ("expect: []", "a test that cannot fail"),
    ],
)
def test_what_fails_or_is_refused(shop, test, message):
    assert message in outcome(shop, "SELECT a FROM raw.t ORDER BY a", test)


def test_a_run_date_is_required_where_it_is_used(folder):
    assert "the mart uses @run_date" in outcome(folder, "SELECT @run_date AS d", "expect: [{d: 2025-03-10}]")


def test_a_typo_is_caught_without_a_schema(folder):
    found = outcome(
        folder, "SELECT amount FROM ext.other", "given: {ext.other: [{amuont: 1}]}, expect: [{amount: null}]"
    )
    assert found.endswith("the mart reads no amuont. Did you mean amount?")


def test_a_partition_mart_sees_only_its_earlier_rows(folder):
    folder.write({"sql/m.yml": "mode: partition\npartition_by: day\ncolumns: {day: DATE, n: INT64}"})
    test = "run_date: 2025-03-10, given: {m: [{day: 2025-03-09, n: 1}, {day: 2025-03-10, n: 9}]}, expect: [{n: 2}]"
    assert outcome(folder, "SELECT @run_date AS day, MAX(n) + 1 AS n FROM marts.m", test) == "passed"


def test_the_command_prints_a_row_diff_and_goes_on_after_a_broken_file(shop):
    outcome(
        shop,
        "SELECT a, b FROM raw.t",
        "given: {raw.t: [{a: 1, b: 10}, {a: 2, b: 2}]}, expect: [{a: 1, b: 11}, {a: 2, b: 2}]",
    )
    shop.write({"tests/marts/parnet.yml": "tests: [{name: x, expect: [{label: x}]}]"})
    assert [line.strip() for line in shop.cli("test").stdout.splitlines()] == [
        "failed marts.m: it works",
        "tests/marts/m.yml:2:67: 1 row missing (-), 1 not expected (+), 1 as expected.",
        "a  b",
        "-  1  11",
        "+  1  10",
        "^^",
        "tests/marts/parnet.yml:1:1: no mart parnet. Did you mean parent?",
        "0 passed, 1 failed, 1 error.",
    ]
    result = shop.cli("test", "--json")
    (test,) = result.json["tests"]
    assert (result.code, test["status"], test["missing"], test["unexpected"]) == (
        1,
        "failed",
        [{"a": 1, "b": 11}],
        [{"a": 1, "b": 10}],
    )
    assert not (shop.root / ".martflow").exists()


def test_a_function_that_duckdb_lacks_gives_bigquerys_value(folder):
    assert outcome(folder, "SELECT FARM_FINGERPRINT('a') AS n", "expect: [{n: -5528939962900187677}]") == "passed"
