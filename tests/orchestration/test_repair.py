"""`status` and `repair`, as commands and as a flow."""

import shlex
import subprocess

import pytest

from martflow.flows import backfill
from tests.driver import Site
from tests.planning.stored import PARTITION, march

pytestmark = pytest.mark.slow

DAILY = "SELECT day, n FROM raw.s WHERE day = @run_date"


@pytest.fixture
def gapped(folder, api):
    folder.settings("catch_up_days = 0").marts(daily=DAILY, report="SELECT SUM(n) AS n FROM marts.daily")
    folder.write({"sql/daily.yml": PARTITION, "data/raw/s.csv": "day,n\n2025-03-01,1\n2025-03-02,10\n2025-03-03,100\n"})
    assert [folder.run(day=march(day)).code for day in (1, 3)] == [0, 0]
    return folder


def pasted(folder, text, after):
    return folder.cli(*shlex.split(text.partition(f"{after}:\n  martflow ")[2].splitlines()[0]))


def test_status_lists_a_gap_and_the_command_that_it_prints_mends_it(gapped):
    status = gapped.marts(new="SELECT 1 AS n").cli("status", "--json")
    assert status.code == 1
    assert {
        name.rpartition(".")[2]: (each["state"], each["missing_dates"], each["stale_dates"])
        for name, each in status.json["marts"].items()
    } == {
        "daily": ("stale", ["2025-03-02"], []),
        "report": ("stale", [], ["2025-03-03"]),
        "new": ("unbuilt", [], []),
    }
    assert status.json["marts"]["shop-prod.marts.daily"]["reasons"] == ["marts.daily lacks 2025-03-02."]
    plan = gapped.cli("repair", "--dry-run", "--json").json["plan"]
    assert [(each["id"].rpartition(".")[2], each["dates"]) for each in plan] == [
        ("daily", ["2025-03-02"]),
        ("report", ["2025-03-03"]),
    ]
    assert pasted(gapped, gapped.cli("status", "-s", "report").stdout, "To mend that").code == 0
    assert (gapped.cli("status").code, gapped.rows("FROM marts.report")) == (0, [(111,)])
    again = gapped.cli("repair", "--json")
    assert (again.code, again.json["runs"], again.json["plan"]) == (0, [], [])


def test_the_backfill_flow_repairs_when_it_is_given_no_dates(gapped):
    call = {"target": "local", "project_dir": str(gapped.root), "return_state": True}
    assert "give both" in backfill(first_date=march(1), **call).message
    assert [backfill(**call).is_completed() for _ in range(2)] == [True, True]
    assert gapped.rows("FROM marts.report") == [(111,)]


def test_what_a_repair_cannot_build_is_told_until_a_person_accepts_it(folder, api):
    folder.marts(seen="SELECT n FROM marts.seen UNION DISTINCT SELECT n FROM raw.s").write(
        {"sql/seen.yml": "columns: {n: INT64}"}
    )
    for day in (1, 3):
        folder.write({"data/raw/s.csv": f"n\n{day}\n"}).run(day=march(day))
    repair = folder.cli("repair")
    assert repair.code == 1
    assert folder.cli(*shlex.split(repair.stdout.splitlines()[-1])[1:]).code == 0
    assert folder.cli("status").code == 0
    assert sorted(folder.rows("FROM marts.seen")) == [(1,), (3,)]


def test_the_record_keeps_the_commit_and_who_started_a_run_and_gave_a_waiver(folder, api, monkeypatch):
    never = "expectations: [{type: expect_column_values_to_be_null, kwargs: {column: n}}]"
    folder.marts(m="SELECT 1 AS n").write({"expectations/marts/m.yml": never})
    git = ["git", "-C", folder.root, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "marts"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *command], check=True, capture_output=True, text=True).stdout.strip()
    monkeypatch.setenv("MARTFLOW_USER", "on-call")
    folder.run("--waive", "suite:marts.m", "--reason", "known")
    (run,) = folder.cli("history", "--json").json["runs"]
    assert (run["git_commit"], run["started_by"]) == (commit, "on-call")
    assert folder.rows("SELECT waived_by FROM martflow.node_outcomes WHERE status = 'waived'") == [("on-call",)]


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_on_bigquery_status_runs_as_many_jobs_for_any_number_of_marts_and_a_dry_run_has_bytes(bench):
    site, jobs = Site(bench).load("s", [(march(1), 0, 1)]), []
    for count in (1, 4):
        site.marts(**{f"p{n}": (DAILY, PARTITION) for n in range(count)}, **{f"t{n}": DAILY for n in range(count)}).run(
            march(1)
        )
        bench.stand_in.statements.clear()
        assert bench.folder.cli("status").code == 0
        jobs.append(len(bench.stand_in.statements))
    assert jobs[0] == jobs[1] <= 4
    plan = (
        site.marts(p0=(DAILY + " AND TRUE", PARTITION))
        .folder.cli("repair", "--redefined", "--dry-run", "--json")
        .json["plan"]
    )
    assert [type(each["bytes"]) for each in plan] == [int]
