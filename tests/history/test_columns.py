"""No change of a mart's columns loses a value, unless a setting names it."""

import random
from unittest import mock

import pytest

from tests.driver import Killed
from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, failure, killed_at, moments, succeeds
from tests.model.stories import POSITIVE, guard, listed
from tests.planning.stored import PARTITION, march


def night(site, day, columns, settings=""):
    return site.marts(m=(f"SELECT @run_date AS day, {columns}", PARTITION + settings)).run(march(day))


def values(site, columns):
    return [row[1:] for row in site.rows(f"SELECT day, {columns} FROM marts.m")]


RENAMES = {
    "chain": ("1 AS a", "2 AS c", "{a: b, b: c}", "c", [(1,), (2,), (2,)]),
    "swap": ("1 AS a, 10 AS b", "2 AS b, 20 AS a", "{a: b, b: a}", "a, b", [(10, 1), (20, 2), (20, 2)]),
    "swap of types": ("1 AS a, 'x' AS b", "'y' AS a, 2 AS b", "{a: b, B: a}", "a, b", [("x", 1), ("y", 2), ("y", 2)]),
    "shift": ("1 AS a, 10 AS b", "2 AS b, 20 AS c", "{a: b, b: c}", "b, c", [(1, 10), (2, 20), (2, 20)]),
    "name used again": ("1 AS a", "2 AS b, 7 AS a", "{a: b}", "a, b", [(None, 1), (7, 2), (7, 2)]),
}


@on_both
@pytest.mark.parametrize("case", RENAMES)
def test_renames_are_one_mapping_that_is_applied_once(site, case):
    before, after, mapping, columns, expected = RENAMES[case]
    succeeds(night(site, 1, before))
    site.marts(m=(f"SELECT @run_date AS day, {after}", f"{PARTITION}renamed_columns: {mapping}"))
    assert errors_of_check(site) == ""
    succeeds(site.run(march(2)))
    assert errors_of_check(site) == ""
    succeeds(site.run(march(3)))
    assert values(site, columns) == expected


@on_duckdb
def test_a_chain_that_is_met_step_by_step_and_a_swap_that_a_new_table_is_born_with(site):
    succeeds(night(site, 1, "1 AS a, 5 AS x, 6 AS y", "renamed_columns: {x: y, y: x}"))
    succeeds(night(site, 2, "2 AS b, 5 AS x, 6 AS y", "renamed_columns: {x: y, y: x, a: b}"))
    succeeds(night(site, 3, "3 AS c, 5 AS x, 6 AS y", "renamed_columns: {x: y, y: x, a: b, b: c}"))
    assert values(site, "c, x, y") == [(1, 5, 6), (2, 5, 6), (3, 5, 6)]


@on_both
def test_a_mart_that_is_not_published_keeps_its_names(site):
    succeeds(night(site, 1, "1 AS amount"))
    assert night(guard(site, "m", POSITIVE), 2, "-1 AS n", "renamed_columns: {amount: n}").result == "failed"
    site.marts(m=("SELECT DATE '2020-01-01' AS day, 1 AS n", PARTITION + "renamed_columns: {amount: n}"))
    assert "outside 2025-03-02" in failure(site.run(march(2)))
    assert values(site, "amount") == [(1,)]


@on_both
def test_a_mart_that_reads_itself_sees_the_new_names_before_they_are_given(site):
    total = "1 + IFNULL((SELECT MAX({0}) FROM marts.m), 0) AS {0}"
    succeeds(night(site, 1, total.format("a"), "columns: {day: DATE, a: INT64}"))
    succeeds(night(site, 2, total.format("b"), "renamed_columns: {a: b}"))
    assert values(site, "b") == [(1,), (2,)]


@on_both
def test_a_change_that_can_round_needs_its_type_written(site):
    succeeds(night(site, 1, "9007199254740993 AS id"))
    assert "`columns: {id: FLOAT64}`" in failure(night(site, 2, "41 / 2 AS id"))
    assert "`columns: {id: FLOAT64}`" in errors_of_check(site)
    assert values(site, "id") == [(9007199254740993,)]
    succeeds(night(site, 2, "41 / 2 AS id", "columns: {id: FLOAT64}"))
    assert values(site, "id") == [(9007199254740992,), (20.5,)]


@on_both
def test_the_dates_that_lost_a_column_are_not_current_when_it_comes_back(site):
    succeeds(night(site, 1, "1 AS a, 2 AS b"))
    assert "`dropped_columns: [b]`" in failure(night(site, 2, "1 AS a"))
    assert "`dropped_columns: [b]`" in errors_of_check(site)
    succeeds(night(site, 2, "1 AS a", "dropped_columns: [b]"))
    succeeds(night(site, 3, "1 AS a, 2 AS b"))
    assert listed(site) == {"m": {"redefined": [1, 2]}}


@on_both
def test_check_refuses_another_mode_or_partitioning_as_a_run_does(site):
    succeeds(night(site, 1, "@run_date AS other"))
    site.marts(m=("SELECT @run_date AS day, @run_date AS other", "mode: partition\npartition_by: other"))
    assert "now partitioned by the column other" in errors_of_check(site)
    assert "now partitioned by the column other" in failure(site.run(march(2)))
    site.marts(m="SELECT @run_date AS day, @run_date AS other")
    assert "would replace its history" in errors_of_check(site)


@on_both
@pytest.mark.parametrize("case", ["chain", "swap"])
def test_a_rename_that_is_killed_again_and_again_is_applied_once(site, case):
    before, after, mapping, columns, expected = RENAMES[case]
    succeeds(night(site, 1, before))
    site.marts(m=(f"SELECT @run_date AS day, {after}", f"{PARTITION}renamed_columns: {mapping}"))
    for moment in moments(site, random.Random(case)):
        if site.start(march(2), on_request=killed_at(moment)).finish().summary:
            break
    succeeds(site.run(march(2)))
    assert values(site, columns) == expected[:2]


@on_duckdb
def test_a_swap_is_made_once_though_the_columns_get_their_old_order_back(site, monkeypatch):
    succeeds(night(site, 1, "1 AS a, 10 AS b"))
    with monkeypatch.context() as patch:
        patch.setattr("martflow.warehouse.duckdb.increments.ensure_ledger", mock.Mock(side_effect=Killed))
        assert night(site, 2, "20 AS a, 2 AS b", "renamed_columns: {a: b, b: a}") is None
    succeeds(site.run(march(2)))
    assert values(site, "a, b") == [(10, 1), (20, 2)]
