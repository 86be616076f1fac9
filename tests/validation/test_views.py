"""A view's suite: on a new definition before it is published, and on its rows each night."""

from datetime import timedelta

import pytest

from tests.driver import Site
from tests.helpers import DAY, on_both, on_duckdb

POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]\n"
NEXT = DAY + timedelta(1)
BY_DAY = ("SELECT * FROM marts.v WHERE day = @run_date", "mode: partition\npartition_by: day")


def ended(site, summary):
    return {each.id.replace(site.prefix, ""): each.status for each in summary.outcomes if "raw." not in each.id}


def guard(site, text=POSITIVE):
    site.folder.write({f"expectations/{site.bench.dataset}/v.yml": text})


@pytest.fixture
def site(bench):
    site = Site(bench).load("s", [(DAY, 1, 5)]).marts(v=("SELECT * FROM raw.s", "mode: view"), r="FROM marts.v")
    guard(site)
    return site


@on_both
def test_a_definition_is_checked_before_it_replaces_the_old_one_and_its_rows_each_night(site):
    assert ended(site, site.run(DAY)) == {"v": "succeeded", "suite:v": "succeeded", "r": "succeeded"}
    site.marts(v=("SELECT day, id, -n AS n FROM raw.s", "mode: view"))
    assert ended(site, site.run(DAY)) == {"v": "failed", "suite:v": "failed", "r": "blocked"}
    assert site.rows("SELECT n FROM marts.v") == [(5,)]
    assert site.status()["v"].state == "current"

    site.marts(v=("SELECT * FROM raw.s", "mode: view")).load("s", [(DAY, 1, -7)])
    assert ended(site, site.run(NEXT)) == {"v": "failed", "suite:v": "failed", "r": "blocked"}
    assert site.rows("SELECT n FROM marts.r") == [(5,)]
    assert site.status()["v"].state == "stale"


@on_duckdb
@pytest.mark.parametrize("mend", ["run --date 2025-03-10 --resume", "repair", "run --date 2025-03-11"])
@pytest.mark.parametrize("guarded", ["view", "source"])
def test_status_lists_each_view_that_shows_rejected_rows_until_they_pass(site, guarded, mend):
    site.marts(w=("FROM marts.v", "mode: view"))
    if guarded == "source":
        (site.folder.root / f"expectations/{site.bench.dataset}/v.yml").rename(site.folder.root / "s.yml")
        site.folder.write({"expectations/raw/s.yml": POSITIVE})
    site.run(DAY)
    site.load("s", [(DAY, 1, -7)]).run(DAY)
    told = site.command("martflow status")
    assert told.code == 1
    assert told.stdout.count("shows rows that suite:") == 2
    site.load("s", [(DAY, 1, 8)])
    assert site.command(f"martflow {mend}").result == "succeeded"
    assert {each.state for each in site.status().values()} == {"current"}


@on_duckdb
def test_a_waiver_lets_the_readers_go_on(site):
    site.run(DAY)
    site.load("s", [(DAY, 1, -7)]).run(DAY)
    site.run(DAY, resume=True, waive=[f"suite:{site.prefix}v"], reason="refunds")
    assert site.rows("SELECT n FROM marts.r") == [(-7,)]
    assert site.status()["v"].state == "current"


@on_duckdb
@pytest.mark.parametrize("asked", [{}, {"resume": True}, {"last": NEXT}])
def test_the_suite_guards_a_reader_that_is_selected_alone(site, asked):
    site.run(DAY)
    summary = site.load("s", [(DAY, 1, -7)]).run(NEXT, select=["r"], **asked)
    assert ended(site, summary) == {"suite:v": "failed", "r": "blocked"}


@on_duckdb
def test_a_resumed_reader_does_not_read_rows_that_came_after_the_suite_passed(site):
    site.marts(r="SELECT ERROR('no') AS n FROM marts.v").run(DAY)
    summary = site.marts(r="FROM marts.v").load("s", [(DAY, 1, -7)]).run(DAY, resume=True)
    assert ended(site, summary)["r"] == "blocked"


@on_duckdb
def test_a_rejected_date_holds_the_readers_back_until_it_is_mended(site):
    guard(site, POSITIVE + "date_column: day")
    site.run(DAY)
    later = NEXT + timedelta(1)
    site.load("s", [(DAY, 1, 5), (NEXT, 1, -7)]).run(NEXT)
    summary = site.load("s", [(DAY, 1, 5), (NEXT, 1, -7), (later, 1, 1)]).run(later)
    assert ended(site, summary)["r"] == "blocked"
    assert site.load("s", [(DAY, 1, 5), (NEXT, 1, 7), (later, 1, 1)]).run(later).result == "succeeded"
    assert site.status()["v"].state == "current"


@on_duckdb
@pytest.mark.parametrize(("keys", "built"), [("date_column: day", [(NEXT,)]), ("", [])])
@pytest.mark.parametrize("select", ["r", "v+"])
def test_a_backfill_builds_no_date_from_rejected_rows(site, keys, built, select):
    guard(site, POSITIVE + keys)
    later = NEXT + timedelta(1)
    site.marts(r=BY_DAY).load("s", [(later, 1, 1)]).run(later)
    site.load("s", [(DAY, 1, -7), (NEXT, 1, 7), (later, 1, 1)])
    assert site.run(DAY, NEXT, select=[select]).result == "failed"
    assert site.rows(f"SELECT day FROM marts.r WHERE day < '{later}'") == built


@on_duckdb
def test_a_shared_suite_guards_views(site):
    (site.folder.root / f"expectations/{site.bench.dataset}/v.yml").unlink()
    site.load("s", [(DAY, 1, -7)]).folder.write({"expectations/_shared/s.yml": POSITIVE + "applies_to: v"})
    assert ended(site, site.run(DAY))["r"] == "blocked"
    assert site.status()["v"].state == "unbuilt"
