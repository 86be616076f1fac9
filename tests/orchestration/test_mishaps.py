"""Tasks that crash, runs that are stopped among their dates, and dates that run side by side."""

import threading

import pytest

from martflow.orchestration.dispatcher import Dispatcher
from martflow.problems import WarehouseError
from martflow.run.increment_task import IncrementTask
from tests.helpers import short
from tests.orchestration.nights import ALREADY_DUE, DAILY, PARTITION, load, march

pytestmark = pytest.mark.slow

POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]"
RANGE = {"first_date": "2025-03-01", "last_date": "2025-03-04", "select": ["raw.s+"]}


def with_marts(folder):
    folder.marts(daily=DAILY, below="FROM marts.daily WHERE day = @run_date", apart=DAILY)
    return load(folder.write({"sql/_defaults.yml": PARTITION}), *((day, day) for day in range(1, 5)))


def backfill(folder):
    result = folder.cli("backfill", "--json", "--from", "2025-03-01", "--to", "2025-03-04", "-s", "raw.s+")
    return result, {(short(each["id"]), run["date"][-1]): each for run in result.json["runs"] for each in run["nodes"]}


def before_writes(monkeypatch, mart, action):
    """`action` gets the run and the day of March."""
    write = IncrementTask._write

    def hooked(self, work, *arguments):
        if short(work.node) == mart:
            action(work.run, work.run_date.day)
        return write(self, work, *arguments)

    monkeypatch.setattr(IncrementTask, "_write", hooked)


def crashing(monkeypatch, label):
    work = Dispatcher.work

    def crash(self, key):
        if self._tasks[key].label == label:
            raise SystemExit
        return work(self, key)

    monkeypatch.setattr(Dispatcher, "work", crash)


@pytest.mark.parametrize("crashed", ["marts.daily", "suite:marts.daily"])
def test_a_crashed_task_is_a_root_cause_and_holds_back_its_branch_alone(folder, api, monkeypatch, crashed):
    crashing(monkeypatch, crashed)
    result = with_marts(folder).write({"expectations/marts/daily.yml": POSITIVE}).run(day=march(1))
    assert result.code == 1
    assert "cancelled" not in result.statuses.values()
    # A suite's task runs within its mart's.
    assert result.nodes["daily"]["message"] == "its Prefect task crashed."
    assert [short(each) for each in result.nodes["below"]["blocked_by"]] == ["daily"]
    assert result.statuses["apart"] == "succeeded"
    assert api.flow_run(result.json["flow_run_id"])["state_type"] == "FAILED"


def test_a_task_that_crashes_in_a_backfill_is_one_root_cause(folder, api, monkeypatch):
    crashing(monkeypatch, "marts.daily")
    result, nodes = backfill(with_marts(folder).write({"expectations/marts/daily.yml": POSITIVE}))
    assert "The backfill of 2025-03-01 to 2025-03-04 failed" in result.stderr
    assert [key for key, each in nodes.items() if each["status"] == "failed"] == [("daily", "1")]
    assert nodes["below", "4"]["blocked_by"] == ["shop-prod.marts.daily@2025-03-01"]
    assert nodes["apart", "4"]["status"] == "succeeded"


def test_a_task_that_crashes_in_a_second_pass_fails_nothing(nights, monkeypatch):
    with_marts(nights.folder).write({"sql/daily.yml": ALREADY_DUE})
    nights.night(1)
    crashing(monkeypatch, "marts.daily, past dates")
    night = nights.night(3)
    assert night.state == "Completed"
    assert night.pages == []
    assert "marts.daily could not be built for 2025-03-02: its Prefect task crashed." in night.page


def test_a_failure_between_two_dates_of_a_backfill_belongs_to_the_first_that_it_cut_off(folder, api, monkeypatch):
    decide = IncrementTask._decide

    def failing(self):
        if short(self.task.node) == "daily" and self._has_written:
            raise WarehouseError("the warehouse is away.")
        return decide(self)

    monkeypatch.setattr(IncrementTask, "_decide", failing)
    result, nodes = backfill(with_marts(folder))
    assert [nodes["daily", day]["status"] for day in "1234"] == ["succeeded", "failed", "blocked", "blocked"]
    assert nodes["below", "1"]["status"] == "succeeded"
    assert nodes["below", "4"]["blocked_by"] == ["shop-prod.marts.daily@2025-03-02"]
    assert "the warehouse is away." in result.stderr
    assert "To go on from here: martflow backfill --resume" in result.stderr


def test_a_backfill_has_one_task_for_each_mart_whose_dates_run_side_by_side(nights, api, monkeypatch):
    together = threading.Barrier(3, timeout=60)
    before_writes(monkeypatch, "below", lambda _, day: day > 1 and together.wait())
    with_marts(nights.folder)
    night = nights.start("backfill", **RANGE)
    assert night.state == "Completed"
    tasks = nights.tasks(night, 4)
    assert sorted(tasks) == ["apart", "below", "daily", "raw.s"]
    assert "4 dates: 2025-03-01 to 2025-03-04." in tasks["below"]["state"]["message"]
    assert api.edges(night.id) == {("raw.s", "daily"), ("raw.s", "apart"), ("daily", "below")}


def test_dates_that_run_side_by_side_keep_to_the_limit(folder, api):
    with_marts(folder).settings("concurrency = 2")
    spans = [(each["started_at"], each["ended_at"]) for each in backfill(folder)[1].values() if each["started_at"]]
    assert max(sum(first <= start < last for first, last in spans) for start, _ in spans) <= 2


def test_a_backfill_that_is_stopped_among_its_dates_goes_on_from_there(nights, monkeypatch):
    with_marts(nights.folder)
    with monkeypatch.context() as patch:
        before_writes(patch, "daily", lambda run, day: day == 3 and run.stop.request())
        stopped = nights.start("backfill", **RANGE)
    assert stopped.state == "Cancelled"
    assert stopped.alerts == {}
    assert stopped.page.endswith("`martflow status` must tell what is out of date.".replace("`", "\\`"))
    assert "started" not in {
        each["status"] for each in nights.folder.cli("history", "--json", "-t", "prod").json["runs"]
    }
    night = nights.paste(stopped.first_command)
    assert night.blocks[-1] == "3 marts, all current."
    assert nights.rows("SELECT SUM(n) FROM marts.below") == [(10,)]
    built = "SELECT COUNT(*) FROM martflow.node_outcomes WHERE node_id LIKE '%daily' AND status = 'succeeded'"
    assert nights.rows(f"{built} AND run_date = '2025-03-01'") == [(1,)]


def test_a_night_that_is_stopped_in_its_second_pass_says_so_and_retry_finishes_it(nights, monkeypatch):
    with_marts(nights.folder).write({"sql/below.yml": ALREADY_DUE})
    nights.night(1)
    with monkeypatch.context() as patch:
        before_writes(patch, "daily", lambda run, day: day == 2 and run.stop.request())
        stopped = nights.night(3)
    assert stopped.state == "Cancelled"
    assert stopped.pages == []
    night = nights.retry(stopped)
    assert "Mended 2025-03-02 of marts.below: it was missing." in night.page
    assert night.blocks[-1] == "3 marts, all current."
