"""What a failure on one date holds back, and what a resumed run leaves alone."""

import pytest

from tests.driver import Killed, Site
from tests.helpers import on_duckdb
from tests.model.stories import MERGE, POSITIVE, ROLLING, TODAY, backfill, built, guard, listed, load, nights, numbers
from tests.planning.stored import PARTITION, march

pytestmark = on_duckdb
DAILY = (TODAY, PARTITION)
CHILD = ("SELECT day, n FROM marts.parent WHERE day = @run_date", PARTITION)
ONES = {1: 1, 2: 1, 3: 1}


@pytest.fixture
def site(bench):
    return load(Site(bench), ONES)


def kill_before(site, mart, day, *dates, **asked):
    """The run dies as soon as that mart has published the date before."""

    def kill():
        if run.run.outcome(site.prefix + mart, march(day - 1)):
            raise Killed

    run = site.start(*dates, on_request=kill, **asked)
    assert run.finish().summary is None


@pytest.mark.parametrize(("settings", "days"), [(PARTITION, [1, 3]), (MERGE, [1])])
def test_a_failed_date_holds_back_its_readers_and_only_a_cumulative_marts_later_dates(site, settings, days):
    guard(site, "parent", POSITIVE).marts(parent=(TODAY, settings), child=CHILD, report="FROM marts.parent")
    assert built(backfill(load(site, ONES | {2: -1}), 1, 3)) == {"parent": days, "child": days}


def test_a_table_is_built_once_after_every_date_that_it_reads(site):
    run = site.marts(parent=DAILY, report="FROM marts.parent").start(march(1), march(3), select=["parent+"]).finish()
    assert built(run.summary) == {"parent": [1, 2, 3], "report": [3]}
    assert [label.rpartition(".")[2] for label in run.started] == ["s", "parent", "report"]
    assert numbers(site, "report") == [1, 1, 1]


@pytest.mark.parametrize("last", [None, march(2)])
def test_a_reader_waits_for_what_is_behind_a_view_that_is_not_selected(site, last):
    nights(site.marts(base=DAILY, parent=("FROM marts.base", "mode: view"), child=CHILD), 1)
    run = site.start(march(2), last, select=["base", "child"]).finish()
    assert run.run.plan.steps[site.prefix + "child"].parents == (site.prefix + "base",)
    assert numbers(site, "child") == [1, 1]


def test_a_resumed_backfill_builds_what_it_had_not_come_to_though_that_was_built_before(site):
    backfill(site.marts(parent=DAILY, child=CHILD), 1, 3, "parent+")
    kill_before(site, "parent", 3, march(1), march(3), select=["raw.s+"])
    assert built(backfill(site, 1, 3, resume=True)) == {"parent": [3], "child": [1, 2, 3]}
    assert built(backfill(site, 1, 3, resume=True)) == {}


def test_a_resumed_backfill_builds_the_dates_of_a_mart_that_was_edited_and_what_reads_them(site):
    backfill(site.marts(parent=DAILY, child=CHILD, other=DAILY), 1, 2)
    site.marts(parent=(TODAY.replace("*", "day, id, n * 2 AS n"), PARTITION))
    assert built(backfill(site, 1, 2, resume=True)) == {"parent": [1, 2], "child": [1, 2]}
    assert numbers(site, "child") == [2, 2]


def test_a_resumed_replay_goes_on_from_the_first_date_that_it_must_redo(site):
    backfill(guard(site, "parent", POSITIVE).marts(parent=(TODAY, MERGE)), 1, 3)
    assert built(backfill(load(site, ONES | {2: 5}), 1, 3, resume=True)) == {"parent": [2, 3]}
    assert site.rows("SELECT day, n FROM marts.parent") == [(march(3), 1)]


def test_a_backfill_that_never_began_is_done_whole_though_it_is_told_to_resume(site):
    nights(site.marts(parent=DAILY), 1)
    assert built(backfill(site, 1, 1, resume=True)) == {"parent": [1]}


def test_a_resumed_run_builds_a_table_again_that_has_since_gone_back_to_an_earlier_date(site):
    nights(site.marts(t=TODAY), 2)
    assert built(site.run(march(2), resume=True)) == {}
    site.run(march(1), allow_rollback=True)
    assert built(site.run(march(2), resume=True)) == {"t": [2]}


def test_a_resumed_full_refresh_keeps_what_it_has_built_and_reaches_the_latest_date(site):
    backfill(site.marts(parent=DAILY), 1, 3)
    kill_before(site, "parent", 2, march(1), march(1), select=["parent"], full_refresh=True)
    assert listed(site) == {"parent": {"missing": [2, 3]}}
    assert built(backfill(site, 1, 1, "parent", full_refresh=True, resume=True)) == {"parent": [2, 3]}
    assert numbers(site, "parent") == [1, 1, 1]


def test_a_backfill_replays_only_a_mart_whose_dates_go_in_order(site):
    backfill(site.marts(a=DAILY, b=(TODAY, MERGE)), 1, 3)
    assert built(backfill(site, 2, 2)) == {"a": [2], "b": [2, 3]}


def test_a_check_that_uses_the_date_runs_on_each_date_and_any_other_once(site):
    suite = "guards: [child]\nexpectations: [{type: expect_table_row_count_to_be_between, kwargs: {min_value: 1}}]"
    for name, sql in (("dated", CHILD[0]), ("whole", "FROM marts.parent"), ("lookup", "FROM raw.s")):
        path = f"expectations/_checks/{name}"
        site.folder.write({f"{path}.sql": site.bench.localised(sql), f"{path}.yml": suite})
    summary = backfill(site.marts(parent=DAILY, child=CHILD), 1, 2)
    checked = [sorted(each for each in day.outcomes if each.startswith("check:")) for day in summary.days]
    assert checked == [["check:dated", "check:lookup", "check:whole"], ["check:dated"]]


def test_a_backfill_of_a_rolling_sum_reaches_the_dates_that_read_its_day_though_the_source_is_not_named(site):
    backfill(site.marts(m=(ROLLING.replace("- 2", "- 1").format("raw.s"), PARTITION)), 1, 3)
    assert built(backfill(load(site, ONES | {1: 5}), 1, 1, "m")) == {"m": [1, 2]}
    assert numbers(site, "m") == [5, 6, 2]


@pytest.mark.parametrize(("select", "errors"), [([], 1), (["a"], 0)])
def test_a_stray_file_fails_only_a_run_of_all_marts(site, select, errors):
    site.marts(a="SELECT 1 AS n", b="SELECT 1 AS n").folder.write({"sql/c.yml": ""})
    assert len(site.run(march(1), select=select).stray_errors) == errors


def test_a_backfill_of_a_source_reaches_a_weekly_mart_that_is_not_due_on_its_date(site):
    nights(site.marts(weekly=(ROLLING.format("raw.s"), PARTITION + "run_on: monday")), 3)
    assert built(backfill(load(site, ONES | {2: 5}), 2, 2)) == {"weekly": [3]}
    assert numbers(site, "weekly") == [7]
