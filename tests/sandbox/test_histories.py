"""In a sandbox, a mart with a history starts as a clone of production's."""

from unittest import mock

import pytest

from martflow.warehouse.duckdb.syntax import qualified
from martflow.warehouse.stop import Stop
from tests.driver import Killed
from tests.helpers import on_duckdb
from tests.model.stories import DAILY, RUNNING, TALLY, load, nights
from tests.planning.stored import PARTITION, march
from tests.sandbox.test_building import LATEST, PLAIN, dev, numbers, said, times_ten

pytestmark = pytest.mark.slow


@on_duckdb
def test_each_edit_of_a_history_starts_from_production_again(site):
    load(site.marts(daily=DAILY), {1: 1, 2: 2, 3: 3})
    nights(site, 1, 2)
    wider = (DAILY[0].replace("AS n", "* 10 AS n, 1 AS extra"), PARTITION)
    for day in (2, 3):
        assert dev(site.marts(daily=wider), day=day).result == "succeeded"
    assert numbers(site, "daily") == [1, 20, 30]
    assert dev(site.marts(daily=(DAILY[0].replace("AS n", "+ 5 AS n"), PARTITION)), day=1).result == "succeeded"
    assert (numbers(site, "daily"), numbers(site, "daily", None)) == ([2, 6], [1, 2])

    (cause,) = dev(site.marts(daily=("SELECT @run_date AS day, 'x' AS n", PARTITION))).root_causes
    assert f"--select {site.bench.dataset}.daily --full-refresh" in cause.outcome.message
    assert dev(site, "daily", full_refresh=True).result == "succeeded"
    assert (numbers(site, "daily"), numbers(site, "daily", None)) == (["x"], [1, 2])


@on_duckdb
def test_a_history_that_production_has_left_behind_is_cloned_again_unless_much_would_be_lost(site, monkeypatch):
    load(site.marts(total=RUNNING), dict.fromkeys(range(1, 7), 1))
    nights(site, 1)
    dev(site.marts(total=times_ten(RUNNING)), day=1)
    nights(site.marts(total=RUNNING), 2)
    text = said(dev(site.marts(total=times_ten(RUNNING)), day=3))
    assert "cloned again, without what the sandbox had built for 2025-03-01." in text
    assert numbers(site, "total") == [1, 2, 12]

    monkeypatch.setattr("martflow.run.sandbox_tables._MOST_DATES_DROPPED", 0)
    nights(site.marts(total=RUNNING), 3, 4)
    assert dev(site.marts(total=times_ten(RUNNING)), day=5).result == "failed"
    assert site.run(target="dev", repair=True).result == "succeeded"
    assert numbers(site, "total") == [1, 2, 12, 22, 32]


@on_duckdb
def test_the_run_says_what_a_date_that_production_has_taken_in_cannot_show(site):
    tally = (TALLY[0].format("raw.s WHERE day = @run_date"), TALLY[1])
    load(site.marts(total=tally, latest=LATEST), {1: 1, 2: 2})
    nights(site, 1, 2)
    text = said(dev(site.marts(total=times_ten(tally), latest=times_ten(LATEST))))
    assert numbers(site, "total") == [30]
    assert "total began with" not in text
    assert "latest began with the rows that production had written for 2025-03-02" in text
    assert "martflow repair --target dev --redefined" in text
    assert site.run(target="dev", repair=True, redefined=True).result == "succeeded"
    assert (numbers(site, "total"), numbers(site, "total", None)) == ([30], [3])


@on_duckdb
def test_a_backfill_and_a_resumed_run_work_on_the_sandbox(site):
    load(site.marts(total=RUNNING, a=PLAIN), {1: 1, 2: 2, 3: 3})
    nights(site, 1, 2, 3)
    site.marts(total=times_ten(RUNNING))
    assert site.run(march(2), march(2), target="dev", select=["total"]).result == "succeeded"
    assert (numbers(site, "total"), numbers(site, "total", None)) == ([1, 21, 51], [1, 3, 6])

    def status_of_a():
        return dev(site, "a", day=3, resume=True).days[0].outcomes[f"{site.prefix}a"].status

    assert [status_of_a(), status_of_a()] == ["succeeded", "skipped"]
    with site.opened("dev") as (project, warehouse):
        warehouse.drop(warehouse.placement.written(project.marts[f"{site.prefix}a"].name), Stop())
    assert status_of_a() == "succeeded"


@on_duckdb
def test_a_kill_at_any_moment_leaves_a_sandbox_that_the_next_run_completes(site):
    load(site.marts(total=RUNNING), {1: 1, 2: 2})
    nights(site, 1)
    for moment in range(1, 100):
        requests = iter(range(moment))
        site.marts(total=(RUNNING[0].replace("day, n +", f"day, n + {moment} +"), RUNNING[1]))

        def kill(requests=requests):
            if next(requests, None) is None:
                raise Killed

        ended = dev(site, on_request=kill)
        assert (dev(site).result, numbers(site, "total")) == ("succeeded", [1, 3 + moment])
        if ended:
            break
    assert 5 < moment < 99


@on_duckdb
def test_a_clone_is_made_again_if_production_writes_meanwhile(site, monkeypatch):
    load(site.marts(total=RUNNING), {1: 1, 2: 2, 3: 3})
    nights(site, 1)
    kind, pending = type(site.bench.warehouse), [2]
    clone = kind.clone

    def clone_during_a_night(*arguments):
        clone(*arguments)
        if pending:
            nights(site, pending.pop())

    monkeypatch.setattr(kind, "clone", clone_during_a_night)
    assert (dev(site, day=3).result, numbers(site, "total")) == ("succeeded", [1, 3, 6])


@on_duckdb
def test_accepting_a_date_in_a_sandbox_holds_there_alone(site):
    site.setting("catch_up_days = 0")
    load(site.marts(total=(TALLY[0].format("raw.s WHERE day = @run_date"), TALLY[1]), a=PLAIN), {1: 1, 3: 3})
    nights(site, 1, 3)
    with site.opened() as (project, warehouse):  # As if another tool had begun it, so that no repair can build it.
        ledger = qualified(warehouse.placement.ledgers(project.marts[f"{site.prefix}total"].name)[0])
        with warehouse.database.cursor(Stop()) as cursor:
            cursor.execute(f"UPDATE {ledger} SET receipt = NULL WHERE run_date IS NULL")
    assert site.status("dev")["total"].ways == {"refresh": [march(2)]}
    with mock.patch("martflow.cli.status.connect", site.connect):
        assert site.folder.cli("repair", "--accept", "--target", "dev").code == 0
    assert (site.status("dev")["total"].missing, site.status()["total"].missing) == ([], [march(2)])
