"""A sandbox builds on production's tables, and never changes them."""

import re
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from martflow.reporting.pages import summary_page
from martflow.reporting.terminal import summary_lines
from martflow.review.doctor.run import check_bigquery
from martflow.sql.names import TableName
from martflow.warehouse.stop import Stop
from tests.helpers import on_both, on_duckdb
from tests.model.stories import DAILY, POSITIVE, RUNNING, TALLY, load, nights, on_bigquery
from tests.planning.stored import PARTITION, march

PLAIN = "SELECT day, n FROM raw.s"
LATEST = ("SELECT id, day, n FROM raw.s WHERE day = @run_date", "mode: merge\nunique_key: id")


def dev(site, *select, day=2, **asked):
    return site.run(march(day), target="dev", select=select, **asked)


def said(summary):
    text = "\n".join(text for text, _ in summary_lines(summary))
    return re.sub(r"(under a minute|\d minutes?) ago", "just now", text)


def numbers(site, mart, target="dev"):
    return sorted(n for (n,) in site.rows(f"SELECT n FROM marts.{mart}", target))


def times_ten(mart):
    sql, settings = (mart, "") if isinstance(mart, str) else mart
    return sql.replace("raw.s", "(SELECT * REPLACE (n * 10 AS n) FROM raw.s)"), settings


def everything_in(admin):
    tables = (admin.get_table(each) for dataset in admin.list_datasets() for each in admin.list_tables(dataset))
    return {
        each.full_table_id: (each.to_api_repr(), each.view_query or sorted(map(str, admin.list_rows(each))))
        for each in tables
    }


@on_bigquery
@pytest.mark.slow
def test_every_mode_builds_with_the_right_only_to_read_production(site, monkeypatch):
    marts = {
        "plain": PLAIN,
        "checked": "SELECT day, n FROM marts.plain",
        "shown": ("SELECT p.n FROM marts.plain AS p JOIN raw.s USING (day)", "mode: view"),
        "daily": (DAILY[0], PARTITION + "require_partition_filter: true"),
        "latest": LATEST,
        "total": RUNNING,
        "tally": (TALLY[0].format("raw.s WHERE day = @run_date").replace("total", "tally"), TALLY[1]),
    }
    load(site.marts(**marts), {1: 1, 2: 2})
    site.folder.write(
        {
            f"expectations/{site.bench.dataset}/checked.yml": POSITIVE,
            "expectations/_checks/all.sql": site.bench.localised("SELECT n FROM marts.checked"),
            "expectations/_checks/all.yml": POSITIVE,
        }
    )
    assert nights(site, 1) == ["succeeded"]
    admin, before = site.bench.admin, everything_in(site.bench.admin)
    site.bench.stand_in.access.as_in_a_sandbox("shop-prod", "shop-dev")

    site.marts(**{name: times_ten(mart) for name, mart in marts.items() if name != "shown"})
    summary = dev(site)
    assert summary.result == "succeeded", said(summary)
    rows = {name: numbers(site, name if name != "daily" else "daily WHERE day > '2000-01-01'") for name in marts}
    assert rows == {
        **{name: [10, 20] for name in ("plain", "checked", "shown")},
        "daily": [1, 20],
        "latest": [20],
        "total": [1, 21],
        "tally": [21],
    }
    assert site.bench.stand_in.refusals == []
    assert everything_in(admin) == before

    sandbox = site.bench.stand_in.admin("shop-dev")
    in_a_week = datetime.now(UTC) + timedelta(days=7)
    made = [sandbox.get_table(name.replace(":", ".")) for name in everything_in(sandbox)]
    assert len(made) > len(marts)
    assert all(abs(table.expires - in_a_week) < timedelta(hours=2) for table in made)
    clones = {
        table.table_id for table in made if table.clone_definition and table.dataset_id.endswith(site.bench.dataset)
    }
    assert clones == {"daily", "latest", "total", "tally"}

    monkeypatch.setenv("MARTFLOW_USER", "bob")
    assert numbers(site, "plain") == [1, 2]
    site.marts(plain="SELECT day, n + 5 AS n FROM raw.s")
    assert dev(site, "plain").result == "succeeded"
    assert numbers(site, "plain") == [6, 7]
    monkeypatch.setenv("MARTFLOW_USER", "ann")
    site.marts(plain=times_ten(PLAIN))
    assert numbers(site, "plain") == [10, 20]


@on_duckdb
def test_a_parent_is_read_from_the_sandbox_only_while_it_has_its_present_sql(site):
    load(site.marts(a=PLAIN, b="SELECT n FROM marts.a", c="SELECT n FROM marts.b"), {2: 1})
    nights(site, 2)
    site.marts(a=times_ten(PLAIN))
    text = said(dev(site, "b"))
    assert "Read from production:" in text
    assert "a: for 2025-03-02, written just now, from other SQL than your files have" in text
    assert "raw.s: written just now" in said(dev(site, "a", "b"))
    summary = dev(site, "c")
    assert (numbers(site, "c"), summary.to_json()["sandbox"]["reads"][f"{site.prefix}b"]["from"]) == ([10], "sandbox")
    assert "Read from the sandbox" in summary_page(summary)

    site.marts(a=PLAIN)  # The sandbox's b has its own present SQL, and rows of the edit that is taken back.
    summary = dev(site, "c")
    assert (numbers(site, "c"), summary.to_json()["sandbox"]["reads"][f"{site.prefix}b"]["from"]) == ([1], "production")


@on_duckdb
def test_an_edit_stays_in_use_when_a_mart_above_it_is_edited(site):
    load(site.marts(a=PLAIN, b="SELECT n FROM marts.a", c="SELECT n FROM marts.b"), {2: 1})
    nights(site, 2)
    dev(site.marts(b="SELECT n + 5 AS n FROM marts.a"), "b")
    text = said(dev(site.marts(a=times_ten(PLAIN)), "c"))
    assert numbers(site, "c") == [6]
    assert "b: for 2025-03-02, written just now, from other SQL than your files have" in text


@on_both
def test_a_view_that_is_left_out_still_shows_the_sandboxs_tables(site):
    view = "mode: view"
    load(site.marts(a=PLAIN, v=("SELECT n FROM marts.a", view), w=("FROM marts.v", view), b="FROM marts.w"), {2: 1})
    nights(site, 2)
    assert dev(site.marts(a=times_ten(PLAIN)), "a", "b").result == "succeeded"
    assert numbers(site, "b") == [10]
    assert dev(site.marts(a=PLAIN), "b").result == "succeeded"
    assert numbers(site, "b") == [1]


@on_duckdb
def test_a_view_that_no_built_mart_reads_is_stale_until_a_repair(site):
    load(site.marts(a=PLAIN, v=("SELECT n FROM marts.a", "mode: view"), w=("FROM marts.v", "mode: view")), {2: 1})
    nights(site, 2)
    assert "w is a view that does not show the sandbox's tables" in said(dev(site.marts(a=times_ten(PLAIN)), "a"))
    assert site.run(target="dev", repair=True).result == "succeeded"
    assert numbers(site, "w") == [10]


@on_duckdb
def test_suites_and_validation_queries_see_the_sandboxs_tables(site):
    load(site.marts(a=PLAIN, b="SELECT 1 AS n", t_1="SELECT 1 AS n"), {2: 1})
    query = "SELECT n FROM marts.a WHERE n < 0 UNION ALL SELECT n FROM `marts.t_*` WHERE n < 0"
    suite = f'expectations: [{{type: unexpected_rows_expectation, kwargs: {{unexpected_rows_query: "{query}"}}}}]'
    site.folder.write(
        {
            f"expectations/{site.bench.dataset}/b.yml": site.bench.localised(suite),
            "expectations/_checks/c.sql": site.bench.localised("SELECT n FROM marts.a"),
            "expectations/_checks/c.yml": POSITIVE,
        }
    )
    assert nights(site, 2) == ["succeeded"]
    causes = dev(site.marts(a="SELECT day, -n AS n FROM raw.s")).root_causes
    assert sorted(cause.label for cause in causes) == ["check:c", f"suite:{site.bench.dataset}.b"]
    causes = dev(site.marts(a=PLAIN, t_1="SELECT -1 AS n")).root_causes
    assert [cause.label for cause in causes] == [f"suite:{site.bench.dataset}.b"]


@on_both
def test_a_wildcard_reads_each_shard_from_where_it_is(site):
    readers = {
        "star": "SELECT * FROM `marts.t_*`",
        "picked": "SELECT t.* EXCEPT (k), _TABLE_SUFFIX AS shard FROM `marts.t_*` AS t WHERE _TABLE_SUFFIX != 'c'",
        "bare": "SELECT * FROM `marts.t_*` WHERE _TABLE_SUFFIX = 'a'",
    }
    site.marts(**{f"t_{name}": f"SELECT {n} AS n, 0 AS k" for n, name in enumerate("abc")}, **readers)
    nights(site, 2)
    summary = dev(site.marts(t_a="SELECT 0 AS k, 10 AS n", t_d="SELECT 13 AS n, 0 AS k"), "t_a+", "t_d")
    assert summary.result == "succeeded", said(summary)
    assert numbers(site, "star") == [1, 2, 10, 13]
    assert site.rows("SELECT * FROM marts.picked", "dev") == [(1, "b"), (10, "a"), (13, "d")]
    assert [sorted(row) for row in site.rows("SELECT * FROM marts.bare", "dev")] == [[0, 10]]


@on_duckdb
def test_an_error_has_its_place_in_the_file(site):
    load(site.marts(a=PLAIN), {2: 1})
    sql = site.bench.localised("SELECT n\nFROM marts.a WHERE oops > 1")
    (cause,) = dev(site.marts(b=sql)).root_causes
    assert cause.outcome.message.startswith(f"sql/b.sql:2:{sql.splitlines()[1].index('oops') + 1}: ")


@on_duckdb
def test_an_unparsed_mart_is_refused_only_if_it_would_need_a_replacement(site):
    load(
        site.marts(a=PLAIN, b=("SELECT n FROM marts.a", site.bench.localised("parse: false\ndepends_on: [marts.a]"))),
        {2: 1},
    )
    nights(site, 2)
    assert dev(site, "b").result == "succeeded"
    (cause,) = dev(site, "a+").root_causes
    assert "which is in the sandbox, and with `parse: false`" in cause.outcome.message


@on_duckdb
def test_bounds_are_learned_from_productions_record(site):
    load(site.marts(a=PLAIN), {1: 1, 2: 1})
    suite = (
        "expectations: [{type: expect_column_sum_to_be_between, kwargs: {column: n}, history: {within: 10%, last: 3}}]"
    )
    site.folder.write({f"expectations/{site.bench.dataset}/a.yml": suite})
    assert nights(site, 1, 2, 3) == ["succeeded"] * 3
    assert dev(site, day=4).result == "succeeded"
    assert dev(site.marts(a=times_ten(PLAIN)), day=4).result == "failed"


@on_duckdb
def test_an_expired_table_is_not_read(site):
    load(site.marts(a=PLAIN), {2: 1})
    nights(site, 2)
    dev(site.marts(a=times_ten(PLAIN)))
    for days, rows in ((6, [10]), (8, [1])):
        with mock.patch("martflow.warehouse.sandbox.datetime") as clock:
            clock.now.return_value = datetime.now(UTC) + timedelta(days=days)
            assert numbers(site, "a") == rows


@on_bigquery
@pytest.mark.slow
def test_what_a_sandbox_may_not_clone_or_replace_is_explained(site):
    load(site.marts(daily=DAILY, a=PLAIN), {2: 2})
    nights(site, 2)
    admin, dataset = site.bench.stand_in.admin("shop-dev"), f"ann_{site.bench.dataset}"
    admin.create_dataset(dataset)
    admin.query(f"CREATE TABLE {dataset}.a AS SELECT 7 AS n").result()
    policy = "CREATE ROW ACCESS POLICY p ON marts.daily GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
    site.bench.admin.query(site.bench.localised(policy)).result()
    in_the_way, not_cloned = (cause.outcome.message for cause in dev(site).root_causes)
    assert f"{TableName('shop-dev', dataset, 'a')} is in the way" in in_the_way
    assert [row.n for row in admin.query(f"FROM {dataset}.a").result()] == [7]
    assert "row access policies takes roles/bigquery.dataOwner" in not_cloned
    assert dev(site, "daily", full_refresh=True).result == "succeeded"
    # The dataset was there before, with no expiry of its own.
    assert admin.get_table(f"{dataset}.daily").expires


@on_bigquery
@pytest.mark.slow
def test_check_and_doctor_need_no_right_to_write_production(site):
    load(site.marts(a=PLAIN, v=("SELECT n FROM marts.a", "mode: view")), {2: 1})
    nights(site, 2)
    stand_in = site.bench.stand_in
    stand_in.access.as_in_a_sandbox("shop-prod", "shop-dev")
    dev(site.marts(a="SELECT day, n, 1 AS extra FROM raw.s", v=("SELECT extra FROM marts.a", "mode: view")), "a")
    checked = site.folder.cli("check", "--json", "--target", "dev").json
    assert (checked["errors"], [each for each in checked["warnings"] if "dry run" in each["message"]]) == ([], [])

    found = {each.name: each for each in check_bigquery(site.folder.load(), "dev", None, Stop())}
    assert [each for each in found.values() if each.status != "passed"] == []
    assert {
        f"permissions on shop-dev.ann_{site.bench.dataset}",
        f"sources in shop-prod.{site.bench.dataset}",
    } <= found.keys()
    assert [each for each in stand_in.refusals if "shop-prod" in str(each)] == []


@on_both
def test_an_edited_function_is_the_sandboxs_own_and_so_are_the_views_that_call_it(site):
    function = "CREATE FUNCTION marts.scaled(x INT64) AS (x * {})"
    view = ("SELECT marts.scaled(n) AS n FROM raw.s", "mode: view")
    load(site, {1: 1}).marts(scaled=function.format(2), shown=view, total="SELECT SUM(n) AS n FROM marts.shown")
    site.run(march(1))
    assert dev(site.marts(scaled=function.format(3)), "scaled", "total", day=1).result == "succeeded"
    assert [numbers(site, name) for name in ("shown", "total")] == [[3], [3]]
    assert [numbers(site, name, None) for name in ("shown", "total")] == [[2], [2]]


@on_both
def test_a_table_function_that_is_not_selected_reads_the_sandboxs_table(site):
    function = "CREATE TABLE FUNCTION marts.above(least INT64) AS SELECT n FROM marts.base WHERE n > least"
    load(site, {1: 1}).marts(base=PLAIN, above=function, total="SELECT SUM(n) AS n FROM marts.above(0)").run(march(1))
    assert dev(site.marts(base="SELECT day, n * 5 AS n FROM raw.s"), "base", "total", day=1).result == "succeeded"
    assert numbers(site, "total") == [5]
    assert numbers(site, "total", None) == [1]
