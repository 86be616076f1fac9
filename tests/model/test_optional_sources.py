"""The readers of an optional source go on without its day, and take it in when it comes."""

from datetime import UTC, datetime, timedelta

import pytest

from martflow.reporting.slack import summary_message
from martflow.reporting.terminal import summary_lines
from tests.helpers import on_both, on_duckdb
from tests.model.stories import DAILY, POSITIVE, TODAY, backfill, guard, listed, load, numbers
from tests.planning.stored import march

DATED_SUITE = {"expectations/raw/s.yml": f"date_column: day\n{POSITIVE}"}


def optional(site, rule=""):
    site.folder.write({"sql/_sources.yml": f"raw.s: {{optional: true, {rule}}}"})
    return site


def outcome(summary, node="shop-prod.raw.s"):
    return summary.days[0].outcomes[node]


@on_both
def test_a_partition_mart_and_a_table_go_on_and_catch_up(site):
    optional(site.skipping().marts(daily=DAILY, total="SELECT SUM(n) AS n FROM raw.s"), "ready: {column: day}")
    load(site, {1: 1}).run(march(1))
    late = site.run(march(2))
    assert late.result == "succeeded"
    assert outcome(late).status == "skipped"
    assert outcome(late, f"{site.prefix}daily").status == "succeeded"
    said = "raw.s is optional and was not ready for 2025-03-02"
    assert said in str(list(summary_lines(late)))
    assert said in str(summary_message(late, None))
    assert said in late.to_json()["warnings"][0]["message"]
    caught_up = load(site, {1: 1, 2: 2, 3: 3}).run(march(3))
    assert caught_up.warnings == []
    assert numbers(site, "daily") == [1, 2, 3]
    assert site.rows("SELECT n FROM marts.total") == [(6,)]
    assert listed(site) == {}


@on_duckdb
@pytest.mark.parametrize("rule", ["", "ready: {query: SELECT COUNT(*) FROM raw.s WHERE day = @run_date}"])
@pytest.mark.slow
def test_suites_that_find_no_rows_hold_nothing_back_and_check_the_rows_when_they_come(site, rule):
    counted = POSITIVE.replace("[{", "[{type: expect_table_row_count_to_be_between, kwargs: {min_value: 1}}, {")
    guard(guard(site.marts(daily=DAILY, today=TODAY), "daily", counted), "today", POSITIVE)
    optional(load(site, {1: 1}), rule).folder.write(DATED_SUITE)
    assert [site.run(march(day)).result for day in (1, 2, 3)] == ["succeeded"] * 3
    assert site.run(march(3), resume=True).result == "succeeded"
    assert backfill(site, 1, 3).result == "succeeded"
    rejected = load(site, {1: 1, 2: -2, 4: 4}).run(march(4))
    assert [each.label for each in rejected.root_causes] == ["suite:raw.s"]
    assert numbers(site, "daily") == [1]


@on_duckdb
@pytest.mark.slow
def test_rows_that_are_there_before_it_is_ready_are_still_checked(site):
    optional(load(site.marts(daily=DAILY), {1: -1}), "ready: {query: SELECT FALSE}").folder.write(DATED_SUITE)
    assert [each.label for each in site.run(march(1)).root_causes] == ["suite:raw.s"]


@on_duckdb
@pytest.mark.slow
def test_an_empty_result_fails_its_suite_unless_the_source_is_late_and_nothing_is_lost(site):
    site.marts(daily=(DAILY[0].replace("GROUP", "AND n > 1 GROUP"), DAILY[1]), copy="SELECT * FROM raw.s")
    optional(guard(guard(site, "daily", POSITIVE), "copy", POSITIVE), "ready: {column: day}")
    assert [each.label[-5:] for each in load(site, {1: 1}).run(march(1)).root_causes] == ["daily"]
    assert [each.label[-4:] for each in load(site, {}).run(march(2)).root_causes] == ["copy"]
    assert numbers(site, "copy") == [1]


@on_duckdb
@pytest.mark.slow
def test_an_empty_table_will_do_until_its_first_day_comes(site):
    optional(load(site.marts(daily=DAILY), {}))
    assert site.run(march(1)).result == "succeeded"
    load(site, {1: 1, 2: 2}).run(march(2))
    assert numbers(site, "daily") == [1, 2]


@on_both
def test_a_table_that_does_not_exist_fails_and_says_why(site):
    site.marts(m="SELECT * FROM raw.absent")
    site.folder.write({"sql/_sources.yml": "raw.absent: {optional: true, ready: {query: SELECT FALSE}}"})
    (cause,) = site.run(march(1)).root_causes
    assert cause.label == "raw.absent"
    assert "It is optional, but its readers cannot run without a table" in cause.outcome.message


@on_duckdb
def test_it_is_waited_for_but_never_until_a_deadline_is_at_risk(site, monkeypatch):
    # The driver runs a task in the loop's own thread, so the loop cannot hand a slot back to it.
    monkeypatch.setattr("martflow.run.loop.Loop.await_next_probe", lambda *_: None)
    optional(load(site.marts(daily=DAILY), {1: 1}), "wait: 100ms")
    assert "not ready after waiting 0.1s" in outcome(site.run(march(2))).message
    due = {f"{site.prefix}daily": datetime.now(UTC) + timedelta(minutes=1)}
    summary = optional(site, "wait: 5s").run(march(3), due=due)
    assert outcome(summary).status == "skipped"
    assert "after waiting" not in outcome(summary).message


def test_check_warns_of_a_reader_that_never_takes_a_late_day_in(folder):
    folder.marts(m=DAILY[0]).write(
        {"sql/m.yml": f"{DAILY[1]}restate: never", "sql/_sources.yml": "raw.s: {optional: true}"}
    )
    assert "raw.s is optional, and this mart never takes in a day that came late" in folder.cli("check").stdout
