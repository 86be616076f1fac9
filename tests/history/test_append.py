"""Mode append adds each date's rows once."""

import random

from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, failure, killed_at, moments, succeeds
from tests.model.stories import POSITIVE, TODAY, backfill, built, guard, listed, load, nights, numbers
from tests.planning.stored import march

APPEND = "mode: append\n"
NEWER = "SELECT * FROM raw.s WHERE day > IFNULL((SELECT MAX(day) FROM marts.m), '2000-01-01')"
COLUMNS = "columns: {day: DATE, id: INT64, n: INT64}"


@on_both
def test_a_date_is_added_once_however_often_it_is_run_or_killed(site):
    nights(load(site.marts(m=(TODAY, APPEND)), {1: 1, 2: 2}), 1, 1)
    for moment in moments(site, random.Random(0)):
        if site.start(march(2), on_request=killed_at(moment)).finish().summary:
            break
    succeeds(site.run(march(2)))
    succeeds(backfill(site, 1, 2))
    assert numbers(site, "m") == [1, 2]


@on_both
def test_an_earlier_date_is_simply_added_and_a_late_row_builds_all_dates_again(site):
    nights(load(site.marts(m=(TODAY, APPEND)), {1: 1, 2: 2, 3: 3}), 3)
    assert built(backfill(site, 1, 2)) == {"m": [1, 2]}
    assert listed(site) == {}
    succeeds(load(site, {1: 1, 2: [2, 20], 3: 3, 4: 4}).run(march(4)))
    assert numbers(site, "m") == [1, 2, 20, 3, 4]
    assert listed(site) == {}


@on_duckdb
def test_a_late_row_that_is_rejected_holds_back_no_later_date(site):
    nights(load(guard(site.marts(m=(TODAY, APPEND)), "m", POSITIVE), {1: 1}), 1)
    assert load(site, {1: [1, -1], 2: 2}).run(march(2)).result == "succeeded"
    assert numbers(site, "m") == [1, 2]
    assert listed(site) == {"m": {"stale": [1]}}


@on_duckdb
def test_a_correction_is_listed_and_no_day_that_the_source_has_lost_is_dropped(site):
    nights(load(site.marts(m=(TODAY, APPEND)), {1: 1, 2: 2}), 1, 2)
    nights(load(site, {2: 5, 3: 3}), 3)
    backfill(site, 2, 2)
    assert numbers(site, "m") == [1, 2, 3]
    assert listed(site) == {"m": {"rewritten": [2]}}


@on_both
def test_one_that_goes_by_its_own_rows_owes_no_missed_night(site):
    nights(load(site.marts(m=(NEWER, APPEND + COLUMNS)), {1: 1}), 1)
    succeeds(load(site, {2: 2, 3: 3}).run(march(3)))
    succeeds(backfill(site, 1, 3))
    assert numbers(site, "m") == [1, 2, 3]
    assert listed(site) == {}


@on_duckdb
def test_a_replay_reads_the_rows_of_all_its_earlier_dates(site):
    first_seen = f"{TODAY} AND n NOT IN (SELECT n FROM marts.m)"
    nights(load(site.marts(m=(first_seen, APPEND + COLUMNS)), {1: 1, 2: 2, 3: [1, 3]}), 1, 2, 3)
    succeeds(load(site, {1: [1, 3], 2: 2, 3: [1, 3], 4: 4}).run(march(4)))
    assert numbers(site, "m") == [1, 3, 2, 4]


@on_duckdb
def test_a_replay_drops_no_column_either(site):
    nights(load(site.marts(m=(TODAY, APPEND)), {1: 1}), 1)
    load(site.marts(m=(TODAY.replace("*", "day, id"), APPEND)), {1: [1, 2], 2: 2})
    assert "the column n is gone" in failure(site.run(march(2)))
    assert numbers(site, "m") == [1]


@on_both
def test_one_that_reads_itself_only_in_a_filter_needs_no_declared_columns(site):
    newer = "id > (SELECT IFNULL(MAX(id), 0) FROM marts.m) -- The new ones."
    site.marts(m=(f"SELECT id, day FROM raw.s WHERE n BETWEEN 1 AND 2 AND {newer}\n;", "mode: append"))
    site.load("s", [(march(1), 1, 1), (march(1), 2, 3)])
    assert errors_of_check(site) == ""
    succeeds(site.run(march(1)))
    assert site.rows("SELECT * FROM marts.m") == [(1, march(1))]
