from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from martflow.planning.deadlines import DeadlineWatch, News, deadlines_passed
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Adjustments, make_plan
from martflow.planning.priority import expected_seconds, priorities
from martflow.planning.progress import Activity, Progress
from martflow.project.nodes import Kind
from martflow.reporting.critical_path import CriticalPath, critical_path

SOURCE, A, B, LONG = (f"shop-prod.{name}" for name in ("raw.orders", "marts.a", "marts.b", "marts.long"))


def at(hour, minute):
    return datetime(2025, 3, 10, hour, minute, tzinfo=UTC)


@pytest.fixture
def watch(folder):
    project = folder.marts(a="FROM raw.orders", b="FROM marts.a", long="SELECT 1").load()
    plan = make_plan(project, project.order.parents, Adjustments())
    seconds = expected_seconds(plan, {A: 40 * 60, B: 12 * 60, LONG: 3 * 3600})
    return DeadlineWatch(project, plan, {B: at(7, 0)}, seconds, priorities(plan, seconds, {B: 7200}), slots=2)


def test_what_feeds_a_deadline_goes_before_a_longer_chain(watch):
    assert watch.priority[A] > watch.priority[B] > watch.priority[LONG]


def test_a_deadline_is_at_risk_then_missed_then_recovered_each_once(watch):
    progress = Progress(watch.plan.kinds)

    def look(*time):
        return [(notice.news, notice.detail) for notice in watch.review(progress.snapshot(), at(*time))]

    progress.update(Activity(SOURCE, at(5, 10), waiting_for="rows"))
    assert look(5, 57) == []
    assert look(5, 59) == [
        ("at-risk", "waiting for raw.orders since 05:10; 52m of work follow once that has come; due 07:00")
    ]
    assert look(6, 30) == []
    assert [news for news, _ in look(7, 0) + look(7, 1)] == ["missed"]
    progress.update(Outcome(B, Kind.MART, Status.SUCCEEDED, ended_at=at(7, 20)))
    assert look(7, 21) + look(7, 22) == [("recovered", "published at 07:20; due 07:00")]


def test_a_missed_deadline_waits_for_the_first_look_at_its_source_and_then_names_it(watch):
    progress = Progress(watch.plan.kinds)
    progress.update(Activity(SOURCE, at(7, 5)))
    assert watch.review(progress.snapshot(), at(7, 5)) == []
    (notice,) = watch.review(progress.snapshot(), at(7, 6))
    assert notice.detail == "still looking for raw.orders; 52m of work follow once that has come; due 07:00"
    assert notice.behind == {SOURCE}


@pytest.mark.parametrize("news", [News.MET, News.RECOVERED, News.MISSED])
def test_a_waiting_run_is_silent_about_a_deadline_that_another_has_settled_meanwhile(watch, news):
    progress, elsewhere = Progress(watch.plan.kinds), set()
    watch = replace(watch, told_by_others=lambda: elsewhere)
    progress.update(Activity(SOURCE, at(5, 10), waiting_for="rows"))
    assert [notice.news for notice in watch.review(progress.snapshot(), at(6, 30))] == ["at-risk"]
    elsewhere.add((B, news))
    assert watch.review(progress.snapshot(), at(7, 0)) == []


def test_the_forecast_counts_the_slots(watch):
    progress = Progress(watch.plan.kinds)
    progress.update(Outcome(SOURCE, Kind.SOURCE, Status.SUCCEEDED))
    progress.update(Activity(LONG, at(5, 0)))
    assert watch.review(progress.snapshot(), at(5, 1)) == []
    (notice,) = replace(watch, slots=1).review(progress.snapshot(), at(5, 1))
    assert notice.detail == "waiting for a slot; 3h51m of work remain; due 07:00"


def test_a_deadline_on_the_day_after_belongs_to_the_earlier_run_date(folder):
    folder.settings('timezone = "Asia/Tokyo"\nrun_date_offset = -1').marts(a="SELECT 1").write(
        {"sql/a.yml": 'deadline: "07:00+1d"'}
    )
    ((run_date, _, due),) = deadlines_passed(folder.load(), at(22, 5), timedelta(hours=12))
    assert (str(run_date), due) == ("2025-03-09", at(22, 0))


def test_the_critical_path_splits_its_time_into_source_slot_and_work(watch):
    spans = {SOURCE: (0, 10), A: (15, 35), B: (37, 40), LONG: (0, 39)}
    outcomes = {
        node: Outcome(node, watch.plan.steps[node].kind, Status.SUCCEEDED, "", at(5, start), at(5, end))
        for node, (start, end) in spans.items()
    }
    assert critical_path(watch.plan, outcomes) == CriticalPath((SOURCE, A, B), 10 * 60, 7 * 60, 23 * 60)


def test_a_duration_holds_when_the_clocks_go_back():
    started = datetime(2025, 11, 2, 1, 50, tzinfo=ZoneInfo("America/New_York"))
    ended = started.replace(minute=10, fold=1)
    assert Outcome("m", Kind.MART, Status.SUCCEEDED, started_at=started, ended_at=ended).seconds == 20 * 60


def test_the_wait_for_an_optional_source_puts_no_deadline_at_risk(folder, watch):
    watch.project = folder.write({"sql/_sources.yml": "raw.orders: {optional: true}"}).load()
    progress = Progress(watch.plan.kinds)
    progress.update(Activity(SOURCE, at(5, 10), waiting_for="rows"))
    assert watch.review(progress.snapshot(), at(6, 5)) == []
