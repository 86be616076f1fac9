"""The run record, resuming and waiving."""

import os
import random
import shlex
import shutil
import time
from dataclasses import replace
from datetime import date, datetime

import pytest

from martflow.orchestration.credentials import connect
from martflow.planning.request import Permissions, Request
from martflow.run.prepare import prepare_run
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, finish

pytestmark = pytest.mark.slow

POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]\n"


@pytest.fixture
def chain(folder, api):
    folder.marts(a="FROM raw.s", b="FROM marts.a", c="FROM marts.b", apart="FROM raw.t")
    return folder.write({"data/raw/s.csv": "n\n1\n", "data/raw/t.csv": "n\n1\n"})


def redone(result):
    return {name for name, status in result.statuses.items() if status != "skipped"}


def resume_command(result):
    return shlex.split(result.stderr.partition("To go on from here: martflow ")[2].splitlines()[0])


def test_resume_redoes_what_failed_was_edited_or_is_older_than_a_parent_and_what_is_below(chain, api):
    chain.write({"expectations/marts/b.yml": POSITIVE}).marts(b="SELECT nothing FROM marts.a").run()
    resumed = chain.marts(b="FROM marts.a").run("--resume")
    assert (resumed.code, redone(resumed)) == (0, {"b", "suite:b", "c"})
    assert api.task_runs(resumed.json["flow_run_id"])["a"]["state_name"] == "Skipped"
    assert redone(chain.write({"sql/a.yml": "owner: someone"}).run("--resume")) == set()
    assert redone(chain.marts(c="SELECT n + 1 AS n FROM marts.b").run("--resume")) == {"c"}
    chain.run("--select", "a")
    assert redone(chain.run("--resume")) == {"b", "suite:b", "c"}
    assert redone(chain.run("--resume", day="2025-03-11")) == set(resumed.statuses)


def test_a_waiver_passes_for_its_date_alone_and_is_recorded(chain):
    late = "raw.t: {ready: {column: day}, wait: 6h}"
    chain.write({"expectations/marts/a.yml": POSITIVE, "data/raw/s.csv": "n\n-1\n"})
    assert "Add --reason" in chain.run("--waive", "suite:marts.a").stderr
    assert "--waive suite:marts.a" in chain.run("--waive", "marts.a", "--reason", "x").stderr

    chain.write({"sql/_sources.yml": late, "data/raw/t.csv": "n,day\n1,2025-03-01\n"})
    result = chain.run("--waive", "suite:marts.a", "--waive", "shop-prod.raw.t", "--reason", "refund day")
    assert (result.code, result.statuses["suite:a"], result.statuses["raw.t"]) == (0, "waived", "waived")
    assert "suite:marts.a was waived\n  waived: refund day" in result.stderr
    assert "staged rows" not in result.stderr
    assert chain.rows("SELECT n FROM marts.c") == [(-1,)]

    history = chain.cli("history", "a", "--json").json
    assert [(each["status"], each["waiver_reason"]) for each in history["nodes"]] == [
        ("succeeded", None),
        ("waived", "refund day"),
    ]
    assert [(each["result"], each["observed_value"]) for each in history["expectations"]] == [("failed", 1)]
    assert chain.marts(a="SELECT n FROM raw.s").run("--resume").statuses["suite:a"] == "waived"
    assert chain.run("--select", "a", day="2025-03-11").statuses["suite:a"] == "failed"
    assert [run["status"] for run in chain.cli("history", "--json").json["runs"]] == [
        "failed",
        "succeeded",
        "succeeded",
    ]


def test_the_command_that_resumes_a_run_keeps_its_flags_and_the_waivers_it_never_reached(chain):
    chain.write({"expectations/marts/b.yml": POSITIVE, "data/raw/s.csv": "n\n-1\n"}).marts(
        a="SELECT nothing FROM raw.s"
    )
    failed = chain.run("-s", "a+", "--full-refresh", "--waive", "suite:marts.b", "--reason", "it's a refund")
    command = resume_command(failed)
    assert "--full-refresh" in command
    assert chain.marts(a="FROM raw.s").cli(*command, "--json").statuses["suite:b"] == "waived"


def test_the_command_that_resumes_a_run_adds_the_parents_it_lacked_unless_it_drops_rows(chain):
    assert "+marts.b" not in resume_command(chain.run("-s", "c", "--full-refresh"))
    assert chain.cli(*resume_command(chain.run("-s", "c"))).code == 0
    assert chain.rows("SELECT n FROM marts.c") == [(1,)]


def test_a_deleted_marts_table_is_kept_but_is_no_source_until_it_is_named(chain):
    chain.marts(wild="SELECT * FROM `marts.a*`").run()
    (chain.root / "sql/a.sql").unlink()
    result = chain.write({"sql/_sources.yml": "marts.*: {ready: exists}"}).run()
    assert [result.statuses[name] for name in ("a", "b", "wild")] == ["failed", "blocked", "failed"]
    assert "marts.a was a mart, but its file is gone" in result.nodes["a"]["message"]
    assert chain.write({"sql/_sources.yml": "marts.a:"}).run().code == 0


def test_a_mart_off_its_day_is_skipped_with_what_only_it_needs_and_satisfies_its_children(chain):
    assert chain.write({"sql/a.yml": "run_on: Monday", "sql/apart.yml": "run_on: {day: 31}"}).run(day=DAY).code == 0
    (chain.root / "data/raw/s.csv").unlink()
    result = chain.run(day=date(2025, 4, 30))
    assert (result.code, redone(result)) == (0, {"b", "c", "apart", "raw.t"})


def test_a_newer_record_is_refused(chain, monkeypatch):
    monkeypatch.setattr("martflow.record.writer.FORMAT_VERSION", 99)
    chain.run()
    assert "from a newer martflow" in chain.run().stderr


SLOW = "(SELECT COUNT(DISTINCT x) FROM UNNEST(GENERATE_ARRAY(1, 1500000)) AS x)"
WIDE = "UNNEST(GENERATE_ARRAY(1, 20000)) AS id"
EVERY_MODE = {
    "plain": (f"SELECT id, n, @run_date AS day, {SLOW} AS slow FROM raw.s, {WIDE}", ""),
    "seen": ("SELECT COUNT(*) AS n FROM marts.plain", "mode: view"),
    "parts": (f"SELECT id, n, day, {SLOW} AS slow FROM marts.plain", "mode: partition\npartition_by: day"),
    "merged": (f"SELECT id * n AS id, day, {SLOW} AS slow FROM marts.plain", "mode: merge\nunique_key: id"),
    "counter": (
        f"SELECT id, (SELECT IFNULL(MAX(n), 0) FROM marts.counter) + 1 AS n, {SLOW} AS slow FROM marts.merged",
        "columns: {n: INT64}",
    ),
    "total": (
        f"SELECT @run_date AS day, IFNULL(MAX(n), 0) + (SELECT SUM(n) FROM marts.parts WHERE day = @run_date) AS n, {SLOW} AS slow FROM marts.total",
        "mode: partition\npartition_by: day\ncolumns: {n: INT64}",
    ),
    "last": (f"SELECT MAX(c.n) + MAX(t.n) AS n, {SLOW} AS slow FROM marts.counter AS c, marts.total AS t", ""),
}


def state(folder):
    digest = "SELECT COUNT(*), SUM(LENGTH(MD5(TO_JSON_STRING(t)))), MIN(TO_JSON_STRING(t)), MAX(TO_JSON_STRING(t))"
    return {name: folder.rows(f"{digest} FROM marts.{name} AS t") for name in EVERY_MODE}


def kill_and_resume(folder, seeds):
    for name, (sql, settings) in EVERY_MODE.items():
        folder.marts(**{name: sql}).write({f"sql/{name}.yml": settings})
    assert folder.write({"data/raw/s.csv": "n\n1\n"}).run(day="2025-03-09").code == 0
    live, saved, before = folder.root / ".martflow", folder.root / "saved", state(folder)
    shutil.copytree(live, saved)
    undisturbed = folder.write({"data/raw/s.csv": "n\n2\n"}).run()
    after, times = (
        state(folder),
        [each[key] for each in undisturbed.json["nodes"] for key in ("started_at", "ended_at")],
    )
    span = (datetime.fromisoformat(max(times)) - datetime.fromisoformat(min(times))).total_seconds()

    for seed in seeds:
        shutil.rmtree(live)
        shutil.copytree(saved, live)
        process = folder.start("run", "--date", str(DAY))
        assert any("raw.s" in line for line in process.stdout)
        time.sleep(random.Random(seed).uniform(0, span))
        process.kill()
        finish(process)
        killed = state(folder)
        assert all(killed[name] in (before[name], after[name]) for name in EVERY_MODE)
        print(f"seed {seed}: killed with {sum(killed[name] != before[name] for name in EVERY_MODE)} marts changed")
        assert folder.run("--resume").code == 0
        assert state(folder) == after


def test_a_killed_run_leaves_whole_tables_and_resumes_to_the_same_end(folder, api):
    kill_and_resume(folder, range(int(os.environ.get("MARTFLOW_KILL_MOMENTS", "3"))))


PARTITION = "mode: partition\npartition_by: day"


def test_a_dated_mart_is_never_built_from_a_table_that_has_moved_on(folder, api):
    folder.marts(
        today="FROM raw.s WHERE day = @run_date", passed_on="FROM marts.today", daily="FROM marts.passed_on"
    ).write({"sql/daily.yml": PARTITION, "data/raw/s.csv": "day,n\n2025-03-09,1\n2025-03-10,2\n"})
    assert [folder.run(day=day).code for day in ("2025-03-09", DAY)] == [0, 0]
    assert redone(folder.run("--resume", day="2025-03-09")) == set()
    assert folder.run("--select", "daily", day="2025-03-09").code == 0
    assert folder.rows("SELECT n FROM marts.passed_on") == [(2,)]
    assert folder.rows("SELECT n FROM marts.daily ORDER BY n") == [(1,), (2,)]


def test_resume_rebuilds_a_table_after_another_date_of_its_parent(folder, api):
    folder.marts(daily="SELECT @run_date AS day", days="SELECT COUNT(*) AS n FROM marts.daily")
    folder.write({"sql/daily.yml": PARTITION}).run()
    folder.run("--select", "daily", day="2025-03-09")
    assert redone(folder.run("--resume")) == {"days"}
    assert folder.rows("SELECT n FROM marts.days") == [(2,)]


@pytest.mark.parametrize("read", ["raw.s", "marts.shown_again"])
def test_resume_checks_a_source_again_before_a_mart_reads_it_again(folder, api, read):
    folder.marts(ratio=f"SELECT 10 / n AS n FROM {read}", fine="FROM raw.s", apart="FROM raw.t")
    folder.marts(shown="FROM raw.s", shown_again="FROM marts.shown")
    folder.write({"sql/shown.yml": "mode: view", "sql/shown_again.yml": "mode: view"})
    suites = {"expectations/raw/s.yml": POSITIVE, "expectations/raw/t.yml": POSITIVE}
    assert folder.write({**suites, "data/raw/s.csv": "n\n0\n", "data/raw/t.csv": "n\n1\n"}).run().code == 1
    resumed = folder.write({"data/raw/s.csv": "n\n-5\n"}).run("--resume")
    assert redone(resumed) == {"suite:raw.s", "ratio"}
    assert resumed.nodes["ratio"]["blocked_by"] == ["suite:shop-prod.raw.s"]


def test_a_dated_mart_is_blocked_while_an_unselected_parent_lacks_the_date(folder, api):
    folder.marts(days="SELECT @run_date AS day", seen="FROM marts.days", all_days="FROM marts.days")
    folder.marts(copy="FROM marts.seen WHERE day = @run_date")
    folder.write({"sql/days.yml": PARTITION, "sql/copy.yml": PARTITION, "sql/seen.yml": "mode: view"})
    folder.run(day="2025-03-09")
    result = folder.run("--select", "copy", "--select", "all_days")
    assert result.statuses == {"copy": "blocked", "all_days": "succeeded"}
    assert "marts.days, which lacks 2025-03-10" in result.nodes["copy"]["message"]


def test_a_retry_does_not_reapply_what_its_first_attempt_has(folder, api):
    folder.marts(m="SELECT IFNULL(MAX(n), 0) + 1 AS n FROM marts.m").write({"sql/m.yml": "columns: {n: INT64}"}).run()
    run_id = folder.run("--reapply").json["flow_run_id"]
    request = Request(root=folder.root, first=DAY, resume=True, permissions=Permissions(reapply=True))
    for flow_run_id, touched in ((run_id, set()), ("another", {"shop-prod.marts.m"})):
        with prepare_run(replace(request, flow_run_id=flow_run_id), connect, Stop()) as run:
            assert run.days[0].plan.touched == touched
