"""Marts of months, and changes to a mart with a history."""

import random
from datetime import date, timedelta
from decimal import Decimal
from itertools import count

import pytest

from tests.driver import Killed
from tests.helpers import on_both, on_duckdb
from tests.model.stories import POSITIVE, listed, numbers
from tests.planning.stored import PARTITION, march

MONTH_TO_DATE = (
    "SELECT DATE_TRUNC(day, MONTH) AS month, SUM(n) AS n FROM raw.s "
    "WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date GROUP BY 1",
    "mode: partition\npartition_by: month\npartition_grain: month",
)
FEBRUARY = date(2025, 2, 1)


def load(site, changed=()):
    """A 1 on each day from 26 February, which is day -2 of March."""
    return site.load("s", [(march(1) + timedelta(day - 1), 0, dict(changed).get(day, 1)) for day in range(-2, 5)])


def built(summary):
    return sorted(
        str(day.run_date)
        for day in summary.days
        for node, each in day.outcomes.items()
        if each.kind == "mart" and each.status == "succeeded"
    )


def is_current(site):
    return all(each.state == "current" for each in site.status().values())


@on_both
def test_a_month_to_date_mart_keeps_earlier_months_and_a_backfill_builds_each_once(site):
    load(site).marts(m=MONTH_TO_DATE)
    assert [site.run(day).result for day in (date(2025, 2, 27), date(2025, 2, 28), march(2))] == ["succeeded"] * 3
    assert (site.rows("FROM marts.m"), is_current(site)) == ([(FEBRUARY, 3), (march(1), 2)], True)
    summary = load(site, {-2: 100}).run(date(2025, 2, 26), date(2025, 2, 27), select=["raw.s+"])
    assert built(summary) == ["2025-02-28"]
    assert (site.rows("FROM marts.m"), is_current(site)) == ([(FEBRUARY, 102), (march(1), 2)], True)


@on_duckdb
def test_an_earlier_date_never_rolls_a_month_back(site):
    load(site).marts(m=MONTH_TO_DATE).setting("catch_up_days = 0").run(date(2025, 2, 26))
    site.run(march(3))
    assert site.status()["m"].missing == [date(2025, 2, 28)]
    for asked in ({}, {"resume": True}, {"allow_rollback": True}):
        assert site.run(march(1), **asked).result == "succeeded"
        assert site.rows("FROM marts.m") == [(FEBRUARY, 1), (march(1), 3)]
    assert built(site.run(repair=True)) == ["2025-02-28"]
    assert site.rows("FROM marts.m") == [(FEBRUARY, 3), (march(1), 3)]
    assert listed(site) == {}


@on_duckdb
def test_a_backfill_of_a_month_checks_each_of_its_days(site):
    load(site, {2: -5}).marts(m=MONTH_TO_DATE).folder.write({"expectations/raw/s.yml": f"date_column: day\n{POSITIVE}"})
    assert built(site.run(date(2025, 2, 26), march(4), select=["raw.s+"])) == ["2025-02-28"]


@on_duckdb
def test_a_missed_date_sees_a_month_only_if_that_has_not_grown_since(site):
    sql = "SELECT @run_date AS day, n FROM marts.{} WHERE month = DATE_TRUNC(@run_date, MONTH)"
    once = (MONTH_TO_DATE[0], MONTH_TO_DATE[1] + "\nrun_on: {day: 1}")
    load(site).marts(m=MONTH_TO_DATE, once=once, d=(sql.format("m"), PARTITION), safe=(sql.format("once"), PARTITION))
    assert [site.run(march(day)).result for day in (1, 3)] == ["succeeded"] * 2
    assert built(site.run(repair=True)) == []
    assert numbers(site, "d") == [1, 3]
    assert numbers(site, "safe") == [1, 1, 1]
    assert listed(site) == {"d": {"missing": [2]}}


BEFORE = (
    "SELECT day, id, n, 'x' AS note, STRUCT(n AS a) AS s, [STRUCT(n AS a)] AS items FROM raw.s WHERE day = @run_date"
)
CHANGES = {
    "table": ("new", BEFORE, "renamed_from: marts.old", "n", [1, 1]),
    "column": ("old", BEFORE.replace("id, n,", "id, n AS m,"), "renamed_columns: {n: m}", "m", [1, 1]),
    "dropped": ("old", BEFORE.replace("'x' AS note, ", ""), "dropped_columns: [note]", "n", [1, 1]),
    "widened": ("old", BEFORE.replace("id, n,", "id, n + NUMERIC '0.5' AS n,"), "", "n", [1, Decimal("1.5")]),
    "field": (
        "old",
        BEFORE.replace("STRUCT(n AS a)", "STRUCT(7 AS b, n AS a)"),
        "",
        "s.a + items[0].a + IFNULL(s.b + items[0].b, 0) * 10",
        [2, 142],
    ),
}


@on_both
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_is_killed_again_and_again_loses_no_row(site, change):
    name, sql, settings, value, expected = CHANGES[change]
    load(site).marts(old=(BEFORE, PARTITION)).run(march(1))
    for file in site.folder.root.glob("sql/old.*"):
        file.unlink()
    site.marts(**{name: (sql, PARTITION + settings)})
    rng, is_local = random.Random(change), site.bench.kind == "duckdb"
    for moment in range(12) if is_local else [rng.randrange(4, 30)]:
        requests = count()

        def kill():
            if next(requests) >= moment:  # noqa: B023
                raise Killed

        site.start(march(2), on_request=kill).finish()
        assert site.rows("SELECT day FROM marts.old")[0] == (march(1),)
    summary = site.run(march(2))
    assert not summary.root_causes, summary.root_causes[0].outcome.message
    assert site.rows(f"SELECT {value} FROM marts.{name}") == [(each,) for each in expected]
    assert site.status()[name].missing == []


@on_duckdb
@pytest.mark.parametrize("catch_up_days", [0, 14])
def test_a_night_or_else_a_repair_renames_a_mart_that_is_not_due(site, catch_up_days):
    site.setting(f"catch_up_days = {catch_up_days}")
    monthly = f"{PARTITION}run_on: {{day: 1}}\n"
    load(site).marts(old=(BEFORE, monthly)).run(march(1))
    for file in site.folder.root.glob("sql/old.*"):
        file.unlink()
    site.marts(new=(BEFORE, f"{monthly}renamed_from: marts.old")).run(march(2))
    assert site.status()["new"].missing == ([] if catch_up_days else [march(1)])
    assert site.run(repair=True).result == "succeeded"
    assert (site.rows("SELECT day FROM marts.new"), is_current(site)) == ([(march(1),)], True)


@on_duckdb
def test_a_renamed_mart_keeps_its_learned_bounds_and_one_that_only_looks_so_is_warned_of(site):
    suite = (
        "expectations: [{type: expect_column_sum_to_be_between, kwargs: {column: n}, history: {within: 9%, last: 1}}]"
    )
    folder, dataset = site.folder, site.bench.dataset
    load(site, {2: 50}).marts(old=(BEFORE, PARTITION)).folder.write({f"expectations/{dataset}/old.yml": suite})
    site.run(march(1))
    for file in list(folder.root.rglob("old.*")):
        file.rename(file.with_stem("new"))
    site.marts(new=(BEFORE, f"{PARTITION}renamed_from: {dataset}.old"), twin=(BEFORE, PARTITION))
    summary = site.run(march(2))
    assert "within 9% of 1" in summary.root_causes[0].outcome.message
    assert [f"`renamed_from: {dataset}.old`" in each.message for each in summary.warnings] == [True]


@on_both
def test_check_names_the_setting_that_allows_a_change(site):
    load(site).marts(old=(BEFORE, PARTITION), gone=("SELECT day, n AS own FROM raw.s WHERE day = @run_date", PARTITION))
    site.run(march(1))
    for file in list(site.folder.root.glob("sql/gone.*")):
        file.rename(file.with_stem("heir"))
    site.marts(old=(CHANGES["column"][1], PARTITION))
    if site.bench.kind == "duckdb":
        site.bench.warehouse.close()
    found = site.folder.cli("check", "--json").json
    errors, warnings = (" ".join(each["message"] for each in found[kind]) for kind in ("errors", "warnings"))
    assert "`renamed_columns: {n: m}` or `dropped_columns: [n]`" in errors
    assert f"set `renamed_from: {site.bench.dataset}.gone`" in warnings
    assert "Drop the table" not in warnings
