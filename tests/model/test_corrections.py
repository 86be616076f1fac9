"""Rows that are corrected, reloaded or forgotten. martflow lists what it cannot know, and loses nothing."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.helpers import on_both
from tests.model.stories import (
    DAILY,
    MERGE,
    POSITIVE,
    ROLLING,
    WINDOWED,
    backfill,
    built,
    guard,
    listed,
    load,
    nights,
    numbers,
    outcome,
)
from tests.planning.stored import PARTITION, march

pytestmark = on_both


@pytest.fixture
def site(site):
    return site.skipping()


def test_a_correction_is_listed_and_a_backfill_of_its_day_mends_all_that_read_it(site):
    nights(load(site, {1: 1, 2: 10}).marts(daily=DAILY, rolling=(ROLLING.format("raw.s"), PARTITION)), 1, 2)
    nights(load(site, {1: 5, 2: 10, 3: 100}), 3)
    assert numbers(site, "daily") == [1, 10, 100]
    assert listed(site) == {"daily": {"rewritten": [1]}, "rolling": {"rewritten": [1, 2]}}
    assert built(backfill(site, 1, 1)) == {"daily": [1], "rolling": [1, 2]}
    assert numbers(site, "daily") == [5, 10, 100]
    assert numbers(site, "rolling") == [5, 15, 115]
    assert listed(site) == {}


def test_a_day_that_is_loaded_twice_is_not_doubled(site):
    nights(load(site, {1: 100}).marts(daily=DAILY), 1)
    nights(site.load("s", [(march(1), 0, 100), (march(1), 0, 100), (march(2), 0, 5)]), 2)
    assert numbers(site, "daily") == [100, 5]
    assert listed(site) == {"daily": {"rewritten": [1]}}


def test_days_that_settle_within_the_window_are_never_listed(site):
    site.marts(daily=WINDOWED)
    for today in range(1, 6):
        summary = load(site, {day: min(2, today - day) for day in range(1, today + 1)}).run(march(today))
        assert summary.state == "1 mart, all current."
    assert numbers(site, "daily") == [2, 2, 2, 1, 0]
    assert listed(site) == {}


def test_a_day_that_the_source_has_forgotten_is_no_fault_and_is_never_emptied(site):
    nights(load(site, {1: 1}).marts(daily=DAILY), 1)
    nights(load(site, {2: 2}), 2)
    assert "no longer has the days that it reads" in outcome(site.run(march(1)), "daily").message
    nights(site, 2)
    assert numbers(site, "daily") == [1, 2]
    assert listed(site) == {}


def test_a_late_row_does_not_reprice_its_day_unless_the_mart_restates(site):
    sql = "SELECT day, SUM(price) AS n FROM raw.s JOIN raw.products USING (n) WHERE day = @run_date GROUP BY day"
    site.marts(daily=(sql, PARTITION)).table("products", "n INT64, price INT64", [(7, 100)])
    nights(load(site, {1: [7, 7]}), 1)
    nights(load(site, {1: [7, 7, 7], 2: 7}).table("products", "n INT64, price INT64", [(7, 10)]), 2)
    assert site.run(repair=True).result == "failed"
    assert numbers(site, "daily") == [200, 10]
    assert listed(site) == {"daily": {"stale": [1]}}
    site.marts(daily=(sql, PARTITION + "restate: always")).run(repair=True)
    assert numbers(site, "daily") == [30, 10]
    assert listed(site) == {}


def test_the_advised_resume_works_once_the_source_is_corrected(site):
    site.marts(clean="SELECT day, n FROM raw.s", daily=(DAILY[0].replace("raw.s", "marts.clean"), PARTITION))
    rejected = load(guard(site, "daily", POSITIVE), {1: -7}).run(march(1))
    assert rejected.result == "failed"
    assert built(load(site, {1: 7}).command(rejected.resume_command)) == {"clean": [1], "daily": [1]}
    assert numbers(site, "daily") == [7]
    assert listed(site) == {}


def test_a_resumed_backfill_also_mends_the_mart_that_took_the_bad_row(site):
    site.marts(daily=DAILY, guarded=("SELECT day, n FROM raw.s WHERE day = @run_date", PARTITION))
    rejected = backfill(load(guard(site, "guarded", POSITIVE), {1: -1000, 2: 2}), 1, 2)
    assert built(rejected) == {"daily": [1, 2], "guarded": [2]}
    assert built(load(site, {1: 1, 2: 2}).command(rejected.resume_command)) == {"daily": [1], "guarded": [1]}
    assert numbers(site, "daily") == [1, 2]
    assert numbers(site, "guarded") == [1, 2]
    assert listed(site) == {}


def test_a_merge_that_gains_a_filter_loses_its_keys_or_stays_listed(site):
    sql = "SELECT id FROM raw.s WHERE day = @run_date"
    site.load("s", [(march(1), 1, 1), (march(1), 2, -1), (march(2), 3, 1)])
    nights(site.marts(m=(sql, MERGE)), 1, 2)
    assert built(site.marts(m=(sql + " AND n > 0", MERGE)).run(repair=True, redefined=True)) == {"m": [1, 2]}
    assert site.rows("FROM marts.m") == [(1,), (2,), (3,)]
    assert listed(site) == {"m": {"redefined": [1, 2]}}
    backfill(site, 1, 2, "m", full_refresh=True)
    assert site.rows("FROM marts.m") == [(1,), (3,)]
    assert listed(site) == {}


def test_a_reader_of_a_merge_keeps_what_it_saw_on_each_date(site):
    columns, first = "day DATE, id INT64, ordered_on DATE, status STRING", (march(1), 1, march(1), "open")
    count = "SELECT ordered_on AS day, COUNTIF(status = 'open') AS n FROM marts.orders WHERE ordered_on = @run_date GROUP BY 1"
    site.marts(
        orders=("SELECT id, ordered_on, status FROM raw.s WHERE day = @run_date", MERGE), daily=(count, PARTITION)
    )
    nights(site.table("s", columns, [first]), 1)
    nights(site.table("s", columns, [first, (march(2), 1, march(1), "shipped"), (march(2), 2, march(2), "open")]), 2)
    assert built(site.run(repair=True)) == {}
    assert numbers(site, "daily") == [1, 1]
    assert listed(site) == {"daily": {"rewritten": [1]}}


def test_a_reader_of_a_running_month_keeps_the_month_as_it_stood(site):
    month = (
        "SELECT DATE_TRUNC(day, MONTH) AS day, SUM(n) AS n FROM raw.s "
        "WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date GROUP BY 1"
    )
    pace = "SELECT @run_date AS day, n FROM marts.month WHERE day = DATE_TRUNC(@run_date, MONTH)"
    site.marts(month=(month, PARTITION + "partition_grain: month"), pace=(pace, PARTITION))
    nights(load(site, {1: 1, 2: 10, 3: 100}), 1, 2, 3)
    assert numbers(site, "pace") == [1, 11, 111]
    assert listed(site) == {}
    assert built(backfill(site, 1, 1)) == {"month": [3]}
    assert numbers(site, "pace") == [1, 11, 111]
    assert listed(site) == {}


def test_a_snapshots_missed_date_is_not_invented_from_todays_rows(site):
    site.marts(stock=("SELECT @run_date AS day, n FROM raw.stock", PARTITION))
    nights(site.table("stock", "n INT64", [(1,)]), 1)
    nights(site.table("stock", "n INT64", [(3,)]), 3)
    assert site.run(repair=True).result == "failed"
    assert numbers(site, "stock") == [1, 3]
    assert listed(site) == {"stock": {"missing": [2]}}


def test_no_backfill_or_second_run_overwrites_a_snapshot(site):
    site.marts(stock=("SELECT @run_date AS day, n FROM raw.stock", PARTITION))
    for day in (1, 2):
        nights(site.table("stock", "n INT64", [(day,)]), day)
    assert built(backfill(site, 1, 1, "raw.stock+")) == {}
    assert outcome(site.run(march(1)), "stock").status == "skipped"
    assert numbers(site, "stock") == [1, 2]
    assert listed(site) == {}


def test_late_sales_do_not_bring_todays_stock_into_a_snapshots_past(site):
    sold = "(SELECT SUM(n) FROM marts.daily WHERE day BETWEEN @run_date - 6 AND @run_date)"
    site.marts(daily=DAILY, stock=(f"SELECT @run_date AS day, on_hand, {sold} AS n FROM raw.stock", PARTITION))
    load(site, {1: 1, 2: 1, 3: 1})
    for day in (1, 2, 3):
        nights(site.table("stock", "on_hand INT64", [(day * 100,)]), day)
    load(site, {1: [1, 5], 2: 1, 3: 1}).run(march(1), select=["daily"])
    assert built(site.run(repair=True)) == {"stock": [3]}
    assert site.rows("SELECT on_hand, n FROM marts.stock") == [(100, 1), (200, 2), (300, 8)]
    assert listed(site) == {"stock": {"stale": [1, 2]}}


def test_no_repair_loses_the_old_version_of_a_row_that_was_updated_in_place(site):
    versions = (
        "SELECT id, plan, updated_on FROM raw.customers AS c WHERE updated_on <= @run_date "
        "AND NOT EXISTS (SELECT 1 FROM marts.versions AS v WHERE v.id = c.id AND v.updated_on = c.updated_on) "
        "UNION ALL SELECT * FROM marts.versions"
    )
    changes = "SELECT updated_on AS day, id, plan FROM raw.customers WHERE updated_on = @run_date"
    site.marts(
        versions=(versions, "columns: {id: INT64, plan: STRING, updated_on: DATE}"), changes=(changes, PARTITION)
    )
    site.folder.write({"sql/_sources.yml": "raw.customers: {ready: exists}"})
    columns, other = "id INT64, plan STRING, updated_on DATE", (2, "free", march(1))
    nights(site.table("customers", columns, [(1, "free", march(1)), other]), 1)
    nights(site.table("customers", columns, [(1, "pro", march(2)), other]), 2, 4)
    site.run(repair=True)
    both = [(march(1), "free"), (march(2), "pro")]
    assert site.rows("SELECT updated_on, plan FROM marts.versions WHERE id = 1") == both
    site.marts(changes=(changes.replace("plan FROM", "plan, UPPER(plan) AS code FROM"), PARTITION))
    assert built(site.run(repair=True, redefined=True)) == {"changes": [2, 3, 4]}
    assert site.rows("SELECT day, plan FROM marts.changes WHERE id = 1") == both
    assert listed(site) == {"changes": {"rewritten": [1], "redefined": [1]}, "versions": {"rewritten": [1]}}


def test_no_backfill_gives_past_dates_the_rows_that_the_clock_picks(site):
    days = [datetime.now(UTC).date() - timedelta(days=ago) for ago in (3, 2, 1)]
    site.marts(daily=("SELECT @run_date AS day, MAX(day) AS seen FROM raw.s WHERE day = CURRENT_DATE() - 1", PARTITION))
    summary = site.load("s", [(day, 0, 1) for day in days]).run(days[0], days[-1], select=["daily"])
    assert built(summary) == {}
    assert "picks rows by the clock" in summary.cautions[0]
    assert site.status()["daily"].state == "unbuilt"
    if site.bench.kind == "duckdb":
        site.bench.warehouse.close()
    checked = site.folder.cli("check", "--json")
    assert checked.code == 1
    assert "the clock picks the rows" in checked.json["errors"][0]["message"]


def test_a_name_that_is_also_a_keyword_cannot_change_its_case_unseen(site):
    sql = "SELECT TO_JSON_STRING(STRUCT('2025-03-10' AS date, '09:00' AS time)) AS payload"
    nights(site.marts(feed=sql), 1)
    site.marts(feed=sql.replace("date", "Date").replace("time", "Time"))
    assert listed(site) == {"feed": {"redefined": [1]}}
    nights(site, 2)
    assert [json.loads(each) for (each,) in site.rows("FROM marts.feed")] == [{"Date": "2025-03-10", "Time": "09:00"}]
