"""Faults that the random model has found, each cut down to a short story."""

from tests.driver import Killed
from tests.helpers import on_both
from tests.model.stories import (
    DAILY,
    MERGE,
    ROLLING,
    TODAY,
    WINDOWED,
    backfill,
    built,
    day_of,
    listed,
    load,
    nights,
    numbers,
)
from tests.planning.stored import PARTITION

pytestmark = on_both
STAMPED = "SELECT @run_date AS day, SUM(n) AS n FROM raw.s"
WEEKLY = (
    "SELECT day, n FROM raw.s WHERE day BETWEEN @run_date - 6 AND @run_date",
    PARTITION + "partition_window: [-6, 0]\nrun_on: monday",
)
"""3 March is a Monday."""
MONTH = (
    "SELECT {} AS day, SUM(n) AS n FROM raw.s WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date GROUP BY 1"
)
BY_MONTH = PARTITION + "partition_grain: month"
DAILY_OF_PARENT = (DAILY[0].replace("raw.s", "marts.parent"), PARTITION)


def test_a_backfill_stages_a_table_whose_rows_are_dated_by_the_run_date(site):
    load(site, {1: 1, 2: 2}).marts(parent=STAMPED, daily=DAILY_OF_PARENT)
    assert backfill(site, 1, 2).result == "succeeded"
    assert numbers(site, "daily") == [3, 3]


def test_a_reader_still_follows_a_table_that_has_become_a_partition_mart(site):
    load(site, {1: 1}).marts(parent="SELECT * FROM raw.s", daily=DAILY_OF_PARENT)
    nights(site, 1)
    load(site, {1: [1, 10], 2: 2}).marts(parent=(TODAY, PARTITION))
    backfill(site, 1, 1, select="parent", full_refresh=True)
    assert listed(site) == {"daily": {"stale": [1]}}
    nights(site, 2)
    assert numbers(site, "daily") == [11, 2]


def test_a_date_is_kept_if_it_read_days_that_its_parent_gave_up_with_its_mode(site):
    rolling = (ROLLING.format("marts.parent"), PARTITION)
    load(site, {1: 1, 2: 2}).marts(parent="SELECT * FROM raw.s", rolling=rolling)
    nights(site, 2)
    site.marts(parent=(TODAY, PARTITION))
    backfill(site, 2, 2, select="parent", full_refresh=True)
    site.run(repair=True)
    assert numbers(site, "rolling") == [3]


def test_a_reader_is_listed_when_a_partition_mart_has_become_a_table(site):
    load(site, {1: 1}).marts(parent=(TODAY, PARTITION), daily=DAILY_OF_PARENT)
    nights(site, 1)
    site.marts(parent="SELECT day, n + 1 AS n FROM raw.s")
    backfill(site, 1, 1, select="parent", full_refresh=True)
    assert listed(site) == {"daily": {"rewritten": [1]}}


def test_a_look_at_some_days_does_not_bring_back_those_that_have_expired(site):
    site.setting("catch_up_days = 1")
    load(site, {1: 1, 2: 2, 3: 3, 4: 4}).marts(daily=DAILY)
    backfill(site, 1, 4)
    load(site, {3: 3, 4: 4, 5: 5})
    nights(site, 5)
    backfill(site, 1, 1)
    backfill(site, 2, 2)
    assert numbers(site, "daily") == [1, 2, 3, 4, 5]


def test_a_second_pass_builds_the_tables_below_a_weekly_mart_that_it_mends(site):
    reader = (DAILY[0].replace("raw.s", "marts.whole"), PARTITION)
    load(site, {3: 3}).marts(weekly=WEEKLY, whole="SELECT * FROM marts.weekly", daily=reader)
    nights(site, 3)
    load(site, {3: [3, 30], 4: 4})
    nights(site, 4)
    assert numbers(site, "whole") == [3, 30]
    assert listed(site) == {}


def test_a_table_that_is_behind_is_built_once_in_a_resumed_run(site):
    parent = "SELECT day, n FROM raw.s UNION ALL SELECT day, n FROM marts.weekly"
    load(site, {3: 3, 4: 4}).marts(weekly=WEEKLY, parent=parent, daily=DAILY_OF_PARENT)
    nights(site, 3, 4)
    site.marts(daily=(DAILY_OF_PARENT[0].replace("SUM", "MAX"), PARTITION))
    load(site, {3: 3, 4: 4, 5: 5})
    summary = site.run(day_of(4), resume=True)
    assert built(summary) == {"parent": [4], "daily": [4]}
    assert [each.outcome.id for each in summary.mends] == []


def test_the_missed_last_day_of_a_month_is_filled_in_from_the_month_that_has_ended(site):
    so_far = "SELECT @run_date AS day, SUM(n) AS n FROM marts.month WHERE day = DATE_TRUNC(@run_date, MONTH)"
    load(site, {-1: 1}).marts(month=(MONTH.format("DATE_TRUNC(day, MONTH)"), BY_MONTH), so_far=(so_far, PARTITION))
    nights(site, -1)
    load(site, {-1: 1, 0: 2, 1: 4})
    nights(site, 1)
    assert numbers(site, "so_far") == [1, 3, 4]


def test_a_date_waits_for_a_mart_that_it_looks_up_and_that_lacks_the_date(site):
    latest = ("SELECT id, n FROM raw.rates", MERGE)
    daily = "SELECT day, n * (SELECT SUM(n) FROM marts.latest) AS n FROM raw.s WHERE day = @run_date"
    load(site, {1: 1, 2: 2, 3: 3}).load("rates", [(day_of(1), 0, 1)]).marts(latest=latest, daily=(daily, PARTITION))
    nights(site, 1)
    site.load("rates", [(day_of(1), 0, 2)])
    nights(site, 3)
    assert site.status()["daily"].ways == {"wait": [day_of(2)]}


def test_a_window_that_is_made_narrower_empties_no_partition(site):
    load(site, {1: 1, 2: 2, 3: 3}).marts(daily=WINDOWED)
    nights(site, 3)
    site.marts(daily=DAILY).run(repair=True, redefined=True)
    assert numbers(site, "daily") == [1, 2, 3]
    assert listed(site) == {}


def test_a_reader_follows_a_parent_that_has_gone_from_days_to_months(site):
    quiet = (DAILY[0].replace("GROUP", "AND n < 2 GROUP"), PARTITION)
    load(site, {1: 1, 2: 2}).marts(parent=quiet, daily=DAILY_OF_PARENT)
    nights(site, 1, 2)
    site.marts(parent=(MONTH.format("day"), BY_MONTH))
    backfill(site, 1, 2, select="parent", full_refresh=True)
    assert listed(site) == {"daily": {"stale": [1, 2]}}


def test_a_plain_repair_is_not_advised_where_only_its_older_sql_read_a_missing_day(site):
    snapshot = (STAMPED, PARTITION)
    load(site, {1: 1}).marts(parent=snapshot, daily=(ROLLING.format("marts.parent"), PARTITION))
    nights(site, 1)
    load(site, {1: 2})
    nights(site, 3)
    site.marts(daily=DAILY_OF_PARENT)
    assert site.status()["daily"].ways == {"redefined": [day_of(1), day_of(3)], "wait": [day_of(2)]}


def test_a_merge_is_listed_when_a_corrected_key_reaches_it_through_a_partition_mart(site):
    merged = (TODAY.replace("raw.s", "marts.parent"), MERGE)
    site.load("s", [(day_of(1), 3, 1)]).marts(parent=(TODAY, PARTITION), merged=merged)
    nights(site, 1)
    backfill(site.load("s", [(day_of(1), 7, 1)]), 1, 1)
    assert listed(site) == {"merged": {"rewritten": [1]}}


def test_a_correction_that_a_killed_run_has_taken_in_is_not_called_rewritten(site):
    load(site, {1: 1}).marts(daily=DAILY, below=DAILY_OF_PARENT[0].replace("parent", "daily"))
    nights(site, 1)

    def kill_the_next_task():
        if run.started[-1].endswith("below"):
            raise Killed

    run = load(site, {1: 2}).start(day_of(1), on_request=kill_the_next_task)
    run.finish()
    assert numbers(site, "daily") == [2]
    assert listed(site) == {"below": {"stale": [1]}}


def test_a_table_that_becomes_a_partition_mart_lists_the_days_that_it_brings_along(site):
    load(site, {1: 1, 2: 2}).marts(daily=("SELECT day, SUM(n) AS n FROM raw.s GROUP BY day", "partition_by: day"))
    nights(site, 2)
    load(site, {1: [1, 10], 2: 2, 3: 3}).marts(daily=DAILY)
    nights(site, 3)
    assert listed(site) == {"daily": {"redefined": [1, 2]}}
    site.run(repair=True, redefined=True)
    assert numbers(site, "daily") == [11, 2, 3]
