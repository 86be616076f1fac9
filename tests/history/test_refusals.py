"""Writes that would lose rows are refused first, and a rename works or is refused."""

import random

import pytest

from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, failure, killed_at, moments, rename, succeeds
from tests.model.stories import DAILY, MERGE, fill_by_hand, listed, load, nights, numbers
from tests.planning.stored import PARTITION, march

MONTHS, WINDOW = f"{PARTITION}partition_grain: month", f"{PARTITION}partition_window: [-2, 0]"
TO_DATE = "FROM raw.s WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date"


@on_duckdb
@pytest.mark.parametrize(
    "mart",
    [
        ("SELECT day, n FROM raw.s WHERE day = @run_date", MONTHS),
        ("SELECT day, n FROM raw.s WHERE day = @run_date", MONTHS + "\nlook_back_days: 40"),
        ("SELECT day, n FROM raw.s WHERE day BETWEEN @run_date - 3 AND @run_date", MONTHS),
        ("SELECT DATE_TRUNC(day, MONTH) AS day, SUM(n) AS n FROM raw.s WHERE day = @run_date GROUP BY 1", MONTHS),
        ("SELECT @run_date AS day, n FROM raw.s", MONTHS),
        ("SELECT day, n FROM raw.s WHERE day = @run_date", WINDOW),
        ("SELECT @run_date AS day, SUM(n) AS n FROM raw.s WHERE day <= @run_date", WINDOW),
    ],
)
def test_a_query_that_is_narrower_than_what_it_replaces_is_refused(site, mart):
    load(site.marts(m=mart), {1: 1})
    assert "Their rows would be deleted" in errors_of_check(site)
    assert "Their rows would be deleted" in failure(site.run(march(1)))


@on_duckdb
@pytest.mark.parametrize(
    "mart",
    [
        (f"SELECT day, n {TO_DATE}", MONTHS),
        (f"SELECT @run_date AS day, SUM(n) AS n {TO_DATE}", MONTHS),
        ("SELECT day, n FROM raw.s WHERE day >= DATE_TRUNC(@run_date, MONTH) AND day < @run_date", MONTHS),
        ("SELECT DATE_TRUNC(@run_date, MONTH) AS day, n FROM raw.s WHERE day = @run_date", MONTHS),
        ("SELECT day, n FROM raw.s WHERE day = @run_date", MONTHS + "\nrun_on: {day: 1}"),
        ("SELECT day, n FROM raw.s WHERE day > @run_date - 3", WINDOW),
        ("SELECT day, 1 AS n FROM UNNEST(GENERATE_DATE_ARRAY(@run_date - 2, @run_date)) AS day", WINDOW),
    ],
)
def test_a_query_that_covers_what_it_replaces_is_not(site, mart):
    load(site.marts(m=mart), {1: 1})
    assert errors_of_check(site) == ""
    load(site, {1: 1}).run(march(1))
    succeeds(load(site, {1: 1, 2: 2}).run(march(2)))


@on_both
def test_a_day_in_place_of_a_month_is_refused_even_where_the_sql_does_not_show_it(site):
    load(
        site.marts(m=("SELECT day, n FROM raw.s WHERE MOD(UNIX_DATE(day) - UNIX_DATE(@run_date), 99) = 0", MONTHS)),
        {1: 1, 2: 2},
    )
    succeeds(site.run(march(1)))
    assert "Their rows would be deleted" in failure(site.run(march(2)))
    assert numbers(site, "m") == [1]


NEWER = "SELECT id FROM raw.s WHERE id > (SELECT MAX(id) FROM marts.m)"
NOT_YET = "SELECT id FROM raw.s LEFT JOIN marts.m AS t USING (id) WHERE t.id IS NULL"


@on_both
@pytest.mark.parametrize(
    "mart",
    [NEWER, (NEWER, "mode: table"), NOT_YET, "SELECT id FROM raw.s EXCEPT DISTINCT SELECT id FROM marts.m"],
    ids=["newer", "table", "not yet", "except"],
)
def test_another_tools_increment_is_not_taken_for_a_whole_table(site, mart):
    fill_by_hand(load(site, {1: [0, 0, 0, 0]}), "m", "SELECT id FROM UNNEST([0, 1, 2]) AS id")
    assert "`mode: append`" in failure(site.marts(m=mart).run(march(1)))
    succeeds(site.marts(m=(mart if isinstance(mart, str) else NEWER, "mode: append")).run(march(1)))
    assert site.rows("FROM marts.m") == [(0,), (1,), (2,), (3,)]


STOCK = "SELECT @run_date AS day, n FROM raw.s"


@on_both
def test_going_back_to_an_earlier_name_brings_the_dates_in_between(site):
    succeeds(load(site.marts(a=(STOCK, PARTITION)), {1: 1}).run(march(1)))
    succeeds(load(rename(site, "a", "b", STOCK, PARTITION), {1: 2}).run(march(2)))
    succeeds(load(rename(site, "b", "a", STOCK, PARTITION), {1: 3}).run(march(3)))
    assert numbers(site, "a") == [1, 2, 3]
    succeeds(load(rename(site, "a", "b", STOCK, PARTITION), {1: 4}).run(march(4)))
    assert numbers(site, "b") == [1, 2, 3, 4]
    assert listed(site) == {}


def renamed_a_night_late(site, sql, settings):
    nights(load(site.marts(old=(sql, settings)), {1: 1}), 1)
    rename(site, "old", "new", sql, settings).marts(new=(sql, settings))
    return site


@on_both
def test_a_rename_that_comes_a_night_late_keeps_the_rows_of_both_tables_through_any_kill(site):
    nights(load(renamed_a_night_late(site, STOCK, PARTITION), {1: 2}), 2)
    load(rename(site, "old", "new", STOCK, PARTITION), {1: 3})
    for moment in moments(site, random.Random(0)):
        if site.start(march(3), on_request=killed_at(moment)).finish().summary:
            break
    succeeds(site.run(march(3)))
    assert numbers(site, "new") == [1, 2, 3]


@on_both
def test_a_merge_that_is_renamed_late_takes_in_its_own_dates_again(site):
    sql = "SELECT day, id, n FROM raw.s WHERE day = @run_date"
    nights(load(renamed_a_night_late(site, sql, "mode: merge\nunique_key: day"), {1: 1, 2: 2, 3: 3}), 2)
    succeeds(rename(site, "old", "new", sql, "mode: merge\nunique_key: day").run(march(3)))
    assert numbers(site, "new") == [1, 2, 3]


@on_both
def test_a_late_rename_is_refused_where_it_would_lose_the_new_tables_rows(site):
    sql = "SELECT day, id, n FROM raw.s"
    nights(load(renamed_a_night_late(site, sql, MERGE), {1: 2}), 2)
    load(rename(site, "old", "new", sql, MERGE), {1: [3, 4]})
    assert "rows of 2025-03-02 could not be built again" in errors_of_check(site)
    assert "rows of 2025-03-02 could not be built again" in failure(site.run(march(3)))
    assert numbers(site, "old") == [1]
    assert numbers(site, "new") == [2]


@on_duckdb
def test_a_mistyped_former_name_is_refused_and_a_full_refresh_takes_no_rows_back(site):
    nights(load(site.marts(old=DAILY), {1: 1, 2: 2, 3: 3}), 1)
    nights(rename(site, "old", "new", *DAILY), 2)
    succeeds(site.run(march(2), select=["new"], full_refresh=True))
    succeeds(site.setting("catch_up_days = 0").run(march(3)))
    assert numbers(site, "new") == [2, 3]
    assert "there is no table" in failure(rename(site, "odl", "new", *DAILY).run(march(3)))


@on_duckdb
def test_a_late_rename_takes_another_tools_rows_and_replaces_none(site):
    sql = "SELECT id, n FROM raw.s WHERE day = @run_date"
    for name in ("old", "other"):
        fill_by_hand(site, name, "SELECT 7 AS id, 7 AS n")
    nights(load(rename(site, "old", "new", sql, MERGE).marts(new=(sql, MERGE)), {1: 1, 2: 2}), 1)
    succeeds(rename(site, "old", "new", sql, MERGE).run(march(2)))
    assert site.rows("FROM marts.new") == [(0, 2), (7, 7)]
    fill_by_hand(site, "other", "SELECT 8 AS id, 8 AS n")
    assert "whose rows could not be built again" in failure(rename(site, "new", "other", sql, MERGE).run(march(2)))
