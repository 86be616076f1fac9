"""Rows that come late, with default settings. The next night takes them in."""

from datetime import date

import pytest

from tests.driver import Killed
from tests.helpers import on_both
from tests.model.stories import (
    DAILY,
    POSITIVE,
    TALLY,
    WINDOWED,
    backfill,
    built,
    listed,
    load,
    nights,
    numbers,
    outcome,
)
from tests.planning.stored import PARTITION, march

pytestmark = on_both
CLEAN = "SELECT day, n FROM raw.s"
DAILY_OF_CLEAN = (DAILY[0].replace("raw.s", "marts.clean"), PARTITION)


@pytest.fixture
def site(site):
    return site.skipping()


def test_a_day_that_has_not_arrived_is_not_published_and_the_next_night_fills_it_in(site):
    load(site, {1: 1}).marts(daily=DAILY)
    assert nights(site, 1, 2) == ["succeeded", "failed"]
    assert listed(site) == {"daily": {"missing": [2]}}
    assert built(load(site, {1: 1, 2: 2, 3: 3}).run(march(3))) == {"daily": [2, 3]}
    assert numbers(site, "daily") == [1, 2, 3]
    assert listed(site) == {}


def test_no_night_waits_for_a_source_that_has_quiet_days(site):
    load(site, {-2: 1, 1: 2}).marts(daily=DAILY)
    assert nights(site, 1, 2) == ["succeeded", "succeeded"]
    assert numbers(site, "daily") == [2]
    assert listed(site) == {}


def test_the_day_of_a_waived_source_is_taken_in_when_it_comes(site):
    load(site, {1: 1}).marts(daily=DAILY).folder.write({"sql/_sources.yml": "raw.s: {ready: {column: day}}"})
    nights(site, 1)
    assert site.run(march(2), waive=["raw.s"], reason="the feed is late").result == "succeeded"
    assert built(load(site, {1: 1, 2: 2, 3: 3}).run(march(3))) == {"daily": [2, 3]}
    assert numbers(site, "daily") == [1, 2, 3]
    assert listed(site) == {}


def test_late_rows_reach_a_mart_through_the_table_between(site):
    nights(load(site, {1: 1}).marts(clean=CLEAN, daily=DAILY_OF_CLEAN), 1)
    assert built(load(site, {1: [1, 100], 2: 2}).run(march(2))) == {"clean": [2], "daily": [1, 2]}
    assert numbers(site, "daily") == [101, 2]
    assert listed(site) == {}


def test_late_rows_reach_a_mart_whose_lookup_has_not_changed(site):
    sql = "SELECT day, SUM(price) AS n FROM raw.s JOIN raw.products USING (n) WHERE day = @run_date GROUP BY day"
    site.marts(daily=(sql, PARTITION)).table("products", "n INT64, price INT64", [(7, 100)])
    nights(load(site, {1: 7}), 1)
    assert load(site, {1: [7, 7], 2: 7}).run(march(2)).state == "1 mart, all current."
    assert numbers(site, "daily") == [200, 100]


def test_late_rows_that_a_parents_window_takes_in_reach_its_reader(site):
    sums = (WINDOWED[0].replace(", n", ", SUM(n) AS n") + " GROUP BY day", WINDOWED[1])
    site.marts(daily=sums, report=("SELECT day, n FROM marts.daily WHERE day = @run_date", PARTITION))
    nights(load(site, {0: 100, 1: 7}), 0)
    nights(load(site, {0: [100, 5000], 1: 7}), 1)
    assert numbers(site, "daily") == [5100, 7]
    assert numbers(site, "report") == [5100, 7]
    assert listed(site) == {}


def test_a_running_sum_over_all_days_follows_a_late_row(site):
    running = "SELECT * FROM (SELECT day, SUM(n) OVER (ORDER BY day) AS n FROM marts.daily) WHERE day = @run_date"
    nights(load(site, {1: 1, 2: 10, 3: 100}).marts(daily=DAILY, running=(running, PARTITION)), 1, 2)
    assert built(load(site, {1: [1, 4], 2: 10, 3: 100}).run(march(3))) == {"daily": [1, 3], "running": [1, 2, 3]}
    assert numbers(site, "running") == [5, 15, 115]
    assert listed(site) == {}


def test_a_late_row_meets_its_sources_suite_before_any_mart_takes_it_in(site):
    load(site, {1: 1}).marts(daily=WINDOWED).folder.write({"expectations/raw/s.yml": f"date_column: day\n{POSITIVE}"})
    nights(site, 1)
    summary = load(site, {1: [1, -500], 2: 2}).run(march(2))
    assert outcome(summary, "daily").status == "blocked"
    assert numbers(site, "daily") == [1]
    assert listed(site) == {"daily": {"missing": [2]}}


def test_a_night_mends_the_child_of_a_run_that_was_killed_once_the_parent_was_published(site):
    nights(load(site, {1: 1}).marts(clean=CLEAN, daily=DAILY_OF_CLEAN), 1)

    def kill_the_child():
        if run.started[-1].endswith(".daily"):
            raise Killed

    run = load(site, {1: [1, 4], 2: 2}).start(march(1), on_request=kill_the_child)
    run.finish()
    assert numbers(site, "clean") == [1, 4, 2]
    assert listed(site) == {"daily": {"stale": [1]}}
    nights(site, 2)
    assert numbers(site, "daily") == [5, 2]
    assert listed(site) == {}


def test_a_total_is_built_again_when_a_date_that_it_has_added_gains_rows(site):
    site.marts(total=(TALLY[0].format("raw.s WHERE day = @run_date"), TALLY[1]))
    nights(load(site, {1: 1}), 1)
    nights(load(site, {1: [1, 100]}), 1)
    assert site.rows("FROM marts.total") == [(101,)]
    assert built(site.run(repair=True)) == {}
    assert listed(site) == {}


def test_a_missed_date_of_a_sum_with_no_end_sees_no_later_day(site):
    rolling = "SELECT @run_date AS day, SUM(n) AS n FROM marts.daily WHERE day > @run_date - 3"
    load(site, {1: 1, 2: 10, 3: 100, 4: 1000}).marts(daily=DAILY, rolling=(rolling, PARTITION))
    nights(site.setting("catch_up_days = 0"), 1, 3, 4)
    assert listed(site) == {"daily": {"missing": [2]}, "rolling": {"missing": [2], "stale": [3, 4]}}
    assert built(site.run(repair=True)) == {"daily": [2], "rolling": [2, 3, 4]}
    assert numbers(site, "rolling") == [1, 11, 111, 1110]
    assert listed(site) == {}


def test_a_backfill_cuts_no_later_days_off_a_column_that_does_not_date_the_source(site):
    site.marts(daily=("SELECT @run_date AS day, COUNT(*) AS n FROM raw.s WHERE ends_on >= @run_date", PARTITION))
    nights(site.table("s", "ends_on DATE", [("2025-06-01",), ("2025-07-01",)]), 1, 3)
    assert built(backfill(site, 2, 2, "daily")) == {"daily": [2]}
    assert numbers(site, "daily") == [2, 2, 2]
    assert listed(site) == {}


def test_a_gap_is_not_taken_for_covered_once_the_window_is_widened(site):
    nights(load(site, {day: day for day in range(1, 6)}).marts(daily=DAILY).setting("catch_up_days = 0"), 1, 3, 4)
    nights(site.marts(daily=tuple(each.replace("2", "1") for each in WINDOWED)), 5)
    assert listed(site) == {"daily": {"missing": [3], "redefined": [2, 4]}}
    assert built(site.run(repair=True)) == {"daily": [3]}
    assert numbers(site, "daily") == [1, 2, 3, 4, 5]
    assert listed(site) == {"daily": {"redefined": [2, 4]}}


def test_a_full_refresh_owes_the_dates_that_the_mart_had(site):
    nights(load(site, {1: 1, 2: 2}).marts(daily=DAILY), 1)
    site.run(march(2), select=["daily"], full_refresh=True)
    assert numbers(site, "daily") == [2]
    assert listed(site) == {"daily": {"missing": [1]}}
    site.run(repair=True)
    assert numbers(site, "daily") == [1, 2]


@pytest.mark.parametrize("catch_up_days", [0, 14])
def test_a_monthly_mart_that_misses_its_first_due_date_still_gets_it(site, catch_up_days):
    settings = "mode: partition\npartition_by: month\npartition_grain: month\npartition_window: [-1, -1]\n"
    closing = ("SELECT DATE_TRUNC(@run_date - 1, MONTH) AS month, 1 AS n", settings + "run_on: {day: 1}")
    nights(site.setting(f"catch_up_days = {catch_up_days}").marts(closing=closing, daily="SELECT 1 AS n"), 0, 2)
    assert listed(site) == ({} if catch_up_days else {"closing": {"missing": [1]}})
    site.run(repair=True)
    assert site.rows("FROM marts.closing") == [(date(2025, 2, 1), 1)]
    assert listed(site) == {}
