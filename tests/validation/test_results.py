"""What the owner of a suite is told, and the keys that let them live with it."""

import base64
import json
import re
from datetime import timedelta

import pytest

from martflow.reporting.validation import validation_card, validation_page
from tests.driver import Site
from tests.helpers import DAY, REPOSITORY, on_both, on_duckdb
from tests.planning.stored import PARTITION, march

POSITIVE = "{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}"
UNIQUE = "{type: expect_column_values_to_be_unique, kwargs: {column: id}}"
TYPES = {"id": "INT64", "n": "INT64", "x": "FLOAT64", "code": "STRING", "ok": "BOOL", "day": "DATE", "at": "TIMESTAMP"}


def suite(*expectations, keys=""):
    return keys + "\nexpectations:\n" + "".join(f"  - {each}\n" for each in expectations)


@pytest.fixture
def table(folder):
    rows = "1,5,1.5,007,true,2025-03-10,2025-03-10 00:00:00\n2,-3,NaN,7,false,2025-03-09,2025-03-10 00:00:00\n"
    schema = json.dumps([{"name": name, "type": kind} for name, kind in TYPES.items()])
    files = {"data/raw/t.csv": f"{','.join(TYPES)}\n{rows}", "data/raw/t.schema.json": schema}
    return folder.marts(m="FROM raw.t").write(files)


def found(folder, text, day=DAY):
    folder.write({"expectations/raw/t.yml": text})
    return folder.cli("validate", "--json", "--date", str(day)).nodes["suite:raw.t"]


@pytest.mark.parametrize(
    ("kind", "kwargs", "message"),
    [
        ("values_to_be_in_set", "column: n, value_set: [1, x]", "value_set: n is INT64, and 'x' is not"),
        ("values_to_be_in_set", "column: n, value_set: [1.5]", "n is INT64, and '1.5' is not"),
        ("values_to_be_in_set", "column: ok, value_set: [2]", "Write it as true or false"),
        ("values_to_be_in_set", "column: code, value_set: [[a]]", "expected single values"),
        ("values_to_be_between", "column: day, min_value: 2025-03-01 09:00:00", "min_value: day is DATE"),
        ("values_to_be_between", "column: n, min_value: '@run_date'", "n is INT64"),
        ("max_to_be_between", "column: at, max_value: 5", "at is TIMESTAMP"),
        ("values_to_match_regex", "column: n, regex: a", "n is INT64, and this needs STRING"),
        ("mean_to_be_between", "column: code, min_value: 1", "code is STRING, and this needs INT64"),
        ("pair_values_to_be_equal", "column_A: n, column_B: code", "cannot be compared"),
    ],
)
def test_an_argument_that_does_not_fit_its_column_is_an_error_in_check_and_in_a_run(table, kind, kwargs, message):
    (result,) = found(table, suite(f"{{type: expect_column_{kind}, severity: info, kwargs: {{{kwargs}}}}}"))[
        "expectations"
    ]
    assert (result["result"], message in result["observed"]) == ("error", True)
    (error,) = table.cli("check", "--json").json["errors"]
    assert (error["line"], message in error["message"]) == (3, True)


def test_arguments_keep_their_text_through_parameters_anchors_and_json(table):
    in_set = "{type: expect_column_values_to_be_in_set, kwargs: %s}"
    text = suite(
        in_set % "&base {column: code, value_set: [007]}",
        in_set % "{<<: *base, mostly: 0.9}",
        in_set % "{column: code, value_set: {$PARAMETER: codes}}",
        keys="suite_parameters: {codes: [007]}",
    )
    assert [each["samples"] for each in found(table, text)["expectations"]] == [['"7"']] * 3
    (table.root / "expectations/raw/t.yml").unlink()
    bound = (
        '{"type": "expect_column_max_to_be_between", "kwargs": {"column": "n", "max_value": 4.99999999999999999999}}'
    )
    table.write({"expectations/raw/t.json": f'{{"expectations": [{bound}]}}'})
    assert "4.99999999999999999999" in table.cli("validate", "--json").nodes["suite:raw.t"]["message"]


def test_a_failure_gives_its_key_its_notes_and_a_query_that_runs(table):
    rule = POSITIVE.replace("{type", "{notes: [Ask finance., Then resume.], type")
    node = found(table, suite(rule, keys="key: [id, code]"))
    assert node["message"].splitlines()[3:6] == [
        '  such as: -3 (id: 2, code: "7")',
        "  notes: Ask finance.",
        "    Then resume.",
    ]
    assert [row[0] for row in table.rows(node["message"].partition("  rows: ")[2])] == [2]
    table.write({"expectations/raw/t.yml": suite(rule, keys="key: [idd]")})
    assert "key: no column idd" in table.cli("check", "--json").json["errors"][0]["message"]


def test_a_column_list_says_what_was_added_removed_and_moved(table):
    names = "[n, id, x, code, ok, day, gone]"
    (result,) = found(
        table, suite(f"{{type: expect_table_columns_to_match_ordered_list, kwargs: {{column_list: {names}}}}}")
    )["expectations"]
    assert result["observed"] == "added: at; removed: gone; in another place: id, n"


def test_a_snooze_warns_through_its_last_date_and_check_names_it_once_it_has_ended(table):
    text = suite(POSITIVE.replace("{type", "{snooze: {until: 2025-03-10, reason: migration}, type"))
    node = found(table, text)
    assert (node["status"], node["expectations"][0]["result"]) == ("succeeded", "warning")
    assert "snoozed: until 2025-03-10: migration" in node["message"]
    assert found(table, text, DAY + timedelta(1))["status"] == "failed"
    assert found(table, text.replace("column: n", "column: gone"))["status"] == "failed"
    for year, warnings in (("2025", 1), ("2999", 0)):
        table.write({"expectations/raw/t.yml": text.replace("2025", year)})
        assert (
            sum("snooze ended" in each["message"] for each in table.cli("check", "--json").json["warnings"]) == warnings
        )


def outcome_of(summary, ending):
    return next(
        each for node, each in summary.days[0].outcomes.items() if node.endswith(ending) and node.startswith("suite:")
    )


@on_both
@pytest.mark.parametrize("how", ["warning", "waiver"])
def test_once_a_marts_rows_are_published_its_failing_rows_are_read_there(bench, how):
    site = Site(bench).load("s", [(march(1), 1, -1), (march(2), 2, -2), (march(2), 3, 3)])
    site.marts(m=("SELECT * FROM raw.s WHERE day = @run_date", PARTITION))
    rule = POSITIVE.replace("{type", "{severity: warning, type") if how == "warning" else POSITIVE
    site.folder.write({f"expectations/{bench.dataset}/m.yml": suite(rule)})
    waiver = {"waive": [f"suite:{bench.dataset}.m"], "reason": "known"} if how == "waiver" else {}
    outcome = [outcome_of(site.run(march(day), **waiver), ".m") for day in (1, 2)][-1]
    assert site.rows(outcome.findings[0].failing_rows_query) == [(march(2), 2, -2)]
    assert "staged" not in outcome.message


@on_duckdb
def test_an_inherited_waiver_covers_only_the_expectations_that_had_failed(bench):
    site = Site(bench).load("s", [(DAY, 1, -1)]).marts(m="SELECT *, ERROR('not yet') AS e FROM raw.s")

    def resumed(*rules):
        site.folder.write({"expectations/raw/s.yml": suite(*rules)})
        return outcome_of(site.run(DAY, resume=True), "raw.s")

    site.folder.write({"expectations/raw/s.yml": suite(POSITIVE, UNIQUE)})
    assert outcome_of(site.run(DAY, waive=["suite:raw.s"], reason="a refund"), "raw.s").status == "waived"
    assert resumed(POSITIVE, UNIQUE).status == "waived"
    assert resumed(POSITIVE, UNIQUE, POSITIVE.replace("min_value: 0", "max_value: -5")).status == "failed"
    site.load("s", [(DAY, 1, -1), (DAY, 1, 1)]).marts(m="SELECT * FROM raw.s")
    outcome = resumed(POSITIVE, UNIQUE)
    assert (outcome.status, "holds only for what had failed" in outcome.message) == ("failed", True)
    site.load("s", [(DAY, 1, -1), (DAY, 2, 1)])
    assert resumed(POSITIVE, UNIQUE).status == "waived"
    assert site.rows("SELECT id FROM marts.m") == [(1,), (2,)]


@on_duckdb
def test_a_weekly_season_learns_each_weekday_apart_and_the_plot_keeps_failed_dates(bench):
    days = [march(1) + timedelta(count) for count in range(15)]  # From a Saturday to a Saturday.
    site = Site(bench).load(
        "s", [(day, 0, 8_000_000 if day.weekday() > 4 else 2_000_000) for day in days[:-1]] + [(days[-1], 0, 2_000_000)]
    )
    rule = "{type: expect_column_sum_to_be_between, kwargs: {column: n}, history: {within: 10%, last: 1, season: week}}"
    site.marts(m="FROM raw.s").folder.write({"expectations/raw/s.yml": suite(rule, keys="date_column: day")})
    asked = [days[index] for index in (0, 2, 7, 9, 14)]
    assert [outcome_of(site.run(day), "raw.s").status for day in asked] == ["succeeded"] * 4 + ["failed"]

    site.load("s", [(later := days[-1] + timedelta(7), 0, 8_100_000)])
    driven = site.start(later).finish()
    day, outcome = driven.run.days[0], outcome_of(driven.summary, "raw.s")
    assert validation_card(day, outcome) == "2025-03-22 passed: suite:raw.s"
    assert "within 10% of 8000000, the median of the last 1 Saturdays" in outcome.findings[0].expected
    page = validation_page(day, outcome)
    assert "| 2025-03-15 Sat | 2,000,000 | 7,200,000 to 8,800,000 | failed |" in page
    svg = base64.b64decode(re.search(r"base64,(.*)\)", page)[1]).decode()
    assert 'fill="#dc2626">Mar 15<' in svg
    right_edge = float(re.search(r'x="([\d.]+)"[^>]*>10,000,000<', svg)[1])
    assert right_edge >= 7 * len("10,000,000")


@pytest.mark.slow
def test_one_shared_file_guards_200_tables(folder):
    names = [f"orders_{index}" for index in range(200)]
    folder.marts(other="SELECT -1 AS n", tagged="SELECT 1 AS n", **{name: f"FROM raw.{name}" for name in names})
    folder.write({f"data/raw/{name}.csv": f"id,n\n1,{-1 if name == 'orders_7' else 1}\n" for name in names})
    shared = suite(POSITIVE, keys='applies_to: [raw.order*, "tag:finance"]\nowner: quality')
    folder.write({"sql/tagged.yml": "tags: [finance]", "expectations/_shared/positive.yml": shared})
    folder.write({"expectations/raw/orders_7.yml": suite(UNIQUE, keys="key: [id]\nowner: sales")})
    project = folder.load()
    assert len(project.validations) == 201
    assert [project.owner(f"suite:shop-prod.raw.orders_{index}") for index in (7, 8)] == ["sales", "quality"]
    assert project.validations["suite:shop-prod.raw.orders_7"].guards == ("shop-prod.marts.orders_7",)
    result = folder.cli("validate", "--json", "--select", "raw.*")
    assert sorted(result.statuses.values()) == ["failed"] + ["succeeded"] * 199
    own, failed = result.nodes["suite:raw.orders_7"]["expectations"]
    assert (own["result"], own["path"]) == ("passed", "expectations/raw/orders_7.yml")
    assert (failed["path"], failed["line"], failed["samples"]) == (
        "expectations/_shared/positive.yml",
        4,
        ["-1 (id: 1)"],
    )


def test_a_shared_files_date_column_does_not_narrow_the_tables_own_expectations(table):
    table.write({"expectations/_shared/s.yml": suite(POSITIVE, keys="applies_to: raw.t\ndate_column: day")})
    assert [each["result"] for each in found(table, suite(POSITIVE))["expectations"]] == ["failed", "passed"]


@pytest.mark.parametrize(("start", "held"), [("applies_to:\n- raw.s\n", ["a"]), ("applies_to: [raw.s\n", ["a", "b"])])
def test_a_broken_shared_file_holds_back_its_own_tables_if_they_can_be_told(folder, start, held):
    folder.marts(a="FROM raw.s", b="SELECT 1").write({"expectations/_shared/s.yml": f"{start}expectations: [{{"})
    (broken,) = folder.load().validations.values()
    assert broken.problems
    assert broken.guards == tuple(f"shop-prod.marts.{name}" for name in held)


def aliases(form, levels=9):
    lines = (f"  a{n}: &a{n} " + form % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, levels))
    return "meta:\n  a0: &a0 {x: y}\n" + "\n".join(lines)


@pytest.mark.parametrize("path", ["expectations/raw/t.yml", "sql/m.yml", "sql/_sources.yml"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("[%s]", 30), "aliases repeat over 100,000 values"),
        (aliases("{<<: [%s]}", 20), "aliases repeat over 100,000 values"),
        (f"a: &a {'x' * 200_000}\nb: [*a, *a, *a, *a, *a, *a]", "1,000,000 characters"),
        ("a: &a [*a]", "50 levels"),
        ("a: " + "[" * 100_000, "50 levels"),
        ("- " * 100_000, "50 levels"),
        ("a0: &a0 []\n" + "\n".join(f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 60)), "50 levels"),
    ],
    ids=["lists", "merges", "texts", "itself", "brackets", "dashes", "chain"],
)
def test_a_yaml_file_past_the_limits_is_refused(folder, path, text, message):
    (problem,) = folder.marts(m="FROM raw.t").write({path: text}).problems()
    assert problem.startswith(path)
    assert message in problem


def test_a_quoted_empty_string_in_a_csv_is_no_null(folder):
    files = {
        "data/raw/two.csv": 'id, note, n\n1, "", ""\n2,, 0\n"", "a "",\n""", ""\n,,\n',
        "data/raw/one.csv": 'note\n""\n\n0\nx\ny\n',
    }
    folder.marts(m="FROM raw.one, raw.two").write(files)
    assert folder.rows("FROM raw.two") == [(1, "", None), (2, None, 0), (None, 'a ",\n"', None)]
    assert folder.rows("FROM raw.one") == [("",), ("0",), ("x",), ("y",)]


RECIPES = re.findall(
    r"```yaml\n# (\S+)\n(.*?)```",
    (REPOSITORY / "docs/suites.md").read_text("utf-8").partition("## Recipes")[2],
    re.DOTALL,
)
SPOILERS = {
    "expectations/raw/orders.yml": (
        "data/raw/orders.jsonl",
        r"2025-03-14 (1[89]|2\d)",
        "2025-03-14 17",
        "latest: 2025-03-14",
    ),
    "expectations/staging/orders.yml": ("data/raw/shops.csv", r"(?m)^2,", "92,", "such as: 2"),
    "expectations/marts/daily_sales.yml": (
        "data/raw/shops.csv",
        r"(?m)^2,",
        "92,",
        "only in comparison_query: {shop_id: 2,",
    ),
    "expectations/raw/shops.yml": ("data/raw/shops.csv", "postal_code", "zip", "added: zip; removed: postal_code"),
}


@on_duckdb
@pytest.mark.parametrize("path", SPOILERS)
def test_each_recipe_passes_in_the_shop_and_catches_its_fault(bench, path):
    assert dict(RECIPES).keys() == SPOILERS.keys()
    folder, (data, pattern, replacement, message) = bench.folder, SPOILERS[path]
    (folder.root / "pyproject.toml").unlink()
    assert folder.cli("init").code == 0
    folder.write({path: dict(RECIPES)[path]})
    table = path.removeprefix("expectations/").removesuffix(".yml").replace("/", ".")

    def outcome():
        return outcome_of(Site(bench).run(march(14), select=["+marts.daily_sales"]), table)

    assert outcome().status == "succeeded"
    folder.write({data: re.sub(pattern, replacement, (folder.root / data).read_text("utf-8"))})
    assert message in outcome().message
