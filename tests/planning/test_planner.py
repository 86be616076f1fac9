"""The edges between dates, and what a resumed run leaves alone."""

import pytest

from martflow.planning.outcomes import Status
from martflow.planning.request import Permissions
from tests.planning.stored import PARTITION, at, attempt, before, march, needs, node, plan, project_of, work

DAILY = ("SELECT day, n FROM raw.s WHERE day = @run_date", PARTITION)
WINDOWED = (
    "SELECT day, n FROM raw.s WHERE day BETWEEN @run_date - 1 AND @run_date",
    PARTITION + "partition_window: [-1, 0]",
)
MERGED = ("SELECT id, day, n FROM raw.s WHERE day = @run_date", "mode: merge\nunique_key: id")
CHILD = ("SELECT day, n FROM marts.parent WHERE day = @run_date", PARTITION)


def marts(steps):
    return {step for step in steps if step[0] != "raw.s"}


def test_the_dates_of_a_partition_mart_wait_only_for_their_parents_dates_so_far(folder):
    planned = plan(project_of(folder, parent=DAILY, child=CHILD), 1, 3, select=["parent+"])
    assert marts(before(planned, "parent", 3)) == set()
    assert marts(before(planned, "child", 2)) == {("parent", 1), ("parent", 2)}
    assert needs(planned, "child", 2) == {("parent", 2)}


@pytest.mark.parametrize(("parent", "blocks_its_next_date"), [(WINDOWED, False), (MERGED, True)])
def test_a_date_that_overwrites_rows_follows_the_date_before_it_and_its_readers(folder, parent, blocks_its_next_date):
    planned = plan(project_of(folder, parent=parent, child=CHILD), 1, 3, select=["parent+"])
    assert marts(before(planned, "parent", 3)) == {("parent", 1), ("parent", 2), ("child", 1), ("child", 2)}
    assert (("parent", 2) in needs(planned, "parent", 3)) == blocks_its_next_date


def test_overlapping_windows_keep_their_order_with_no_reader_between_them(folder):
    planned = plan(project_of(folder, parent=WINDOWED), 1, 1, held={"parent": [1, 2, 3]}, select=["parent"])
    assert marts(before(planned, "parent", 3)) == {("parent", 1), ("parent", 2)}


def test_a_table_is_built_once_after_every_date_that_it_reads(folder):
    planned = plan(project_of(folder, parent=DAILY, report=("FROM marts.parent", "")), 1, 3, select=["parent+"])
    assert needs(planned, "report", 3) == {("parent", 1), ("parent", 2), ("parent", 3)}


@pytest.mark.parametrize("last", [None, 2])
def test_a_reader_waits_for_what_is_behind_a_view_that_is_not_selected(folder, last):
    marts = {"base": DAILY, "parent": ("FROM marts.base", "mode: view"), "child": CHILD}
    planned = plan(project_of(folder, **marts), 1, last, held={"parent": [1]}, select=["base", "child"])
    assert needs(planned, "child", 1) == {("base", 1)}


@pytest.mark.parametrize(
    ("flaw", "redone"),
    [
        ({}, set()),
        ({"minute": 0}, {("parent", 2), ("child", 2)}),
        ({"status": Status.FAILED}, {("parent", 2), ("child", 2)}),
        ({"status": None}, {("parent", 2), ("child", 2)}),
        ({"definition": "other"}, {("parent", 2), ("child", 2)}),
        ({"days": [1, 3]}, {("parent", 2), ("child", 2)}),
    ],
    ids=["none", "before the backfill", "failed", "killed", "edited", "its rows are gone"],
)
def test_a_resumed_backfill_redoes_a_date_with_a_flaw_and_what_reads_it(folder, flaw, redone):
    project, flaw = project_of(folder, parent=DAILY, child=CHILD), {"minute": 20, **flaw}
    held = {"parent": flaw.pop("days", [1, 2]), "child": [1, 2]}
    attempts = {(name, day): attempt(project, name, 20) for name in ("raw.s", "parent", "child") for day in (1, 2)}
    attempts["parent", 2] = attempt(project, "parent", **flaw)
    assert work(plan(project, 1, 2, held, attempts, began=at(10), select=["parent+"], resume=True)) == redone


def test_a_resumed_replay_goes_on_from_the_first_date_that_it_must_redo(folder):
    project = project_of(folder, parent=MERGED)
    attempts = {("raw.s", 1): attempt(project, "raw.s", 20)}
    attempts |= {("parent", day): attempt(project, "parent", minute) for day, minute in ((1, 20), (2, 0), (3, 20))}
    planned = plan(project, 1, 3, {"parent": [1, 2, 3]}, attempts, began=at(10), select=["parent"], resume=True)
    assert work(planned) == {("parent", 2), ("parent", 3)}


def test_a_backfill_that_never_began_is_done_whole_though_it_is_told_to_resume(folder):
    project = project_of(folder, parent=DAILY)
    attempts = {(name, 1): attempt(project, name, 20) for name in ("raw.s", "parent")}
    assert work(plan(project, 1, 1, {"parent": [1]}, attempts, select=["parent"], resume=True)) == {("parent", 1)}


@pytest.mark.parametrize(("holds", "redone"), [(1, {("t", 2)}), (2, set())])
def test_a_resumed_run_builds_a_table_again_that_has_since_gone_back_to_an_earlier_date(folder, holds, redone):
    project = project_of(folder, t=("SELECT 1 AS n", ""))
    assert work(plan(project, 2, None, {"t": [holds]}, {("t", 2): attempt(project, "t", 20)}, resume=True)) == redone


def test_a_resumed_full_refresh_reaches_as_far_as_its_own_first_attempt_did(folder):
    project = project_of(folder, parent=DAILY)
    attempts = {("parent", day): attempt(project, "parent", minute, Status.FAILED) for day, minute in ((3, 20), (5, 0))}
    asked = {"select": ["parent"], "resume": True, "permissions": Permissions(full_refresh=True)}
    planned = plan(project, 1, 1, {"parent": [1]}, attempts, began=at(10), **asked)
    assert work(planned) == {("parent", 1), ("parent", 2), ("parent", 3)}


def test_only_a_mart_whose_dates_go_in_order_may_be_rolled_back_by_a_backfill(folder):
    timetable = plan(project_of(folder, a=DAILY, b=MERGED), 1, 2, select=["a", "b"]).timetable
    assert [timetable.permissions(node(name), march(1)).allow_rollback for name in "ab"] == [False, True]


def test_a_check_of_a_history_runs_on_each_date_and_one_of_a_lookup_once(folder):
    suite = "guards: [child]\nexpectations: [{type: expect_table_row_count_to_equal, kwargs: {value: 1}}]"
    for name, table in (("history", "marts.parent"), ("lookup", "raw.other")):
        folder.write({f"expectations/_checks/{name}.sql": f"FROM {table}", f"expectations/_checks/{name}.yml": suite})
    dates = plan(project_of(folder, parent=DAILY, child=CHILD), 1, 2, select=["parent+"]).timetable.dates
    assert (dates["check:history"], dates["check:lookup"]) == ([march(1), march(2)], [march(1)])


def test_a_backfill_of_a_rolling_sum_takes_its_source_as_changed_though_it_is_not_named(folder):
    rolling = ("SELECT @run_date AS day FROM raw.s WHERE day BETWEEN @run_date - 1 AND @run_date", PARTITION)
    planned = plan(project_of(folder, m=rolling), 1, 1, {"m": [1, 2, 3]}, select=["m"])
    assert work(planned) == {("m", 1), ("m", 2)}


@pytest.mark.parametrize(("select", "errors"), [([], 1), (["a"], 0)])
def test_a_stray_file_fails_only_a_run_of_all_marts(folder, select, errors):
    project = folder.marts(a="SELECT 1", b="SELECT 1").write({"sql/c.yml": ""}).load()
    assert len(plan(project, 1, select=select).days[march(1)].errors) == errors


def test_a_backfill_of_a_source_has_its_date_though_no_mart_is_due_so_that_a_repair_hears_of_it(folder):
    project = project_of(folder, weekly=(DAILY[0], PARTITION + "run_on: monday"))
    assert [list(plan(project, 4, 4, select=[each]).days) for each in ("raw.s+", "weekly")] == [[march(4)], []]
