"""`undo` as a command and from the backfill deployment."""

import shlex

import pytest

from tests.helpers import REPOSITORY
from tests.orchestration.nights import DAILY, PARTITION, load, march

pytestmark = pytest.mark.slow


def test_a_deployment_undoes_a_backfill_once_and_the_record_has_it(nights):
    load(nights.folder.marts(daily=DAILY).write({"sql/daily.yml": PARTITION}), (1, 1))
    nights.night(1)
    load(nights.folder, (1, 9))
    bad = nights.start("backfill", first_date="2025-03-01", last_date="2025-03-01", select=["daily"])
    undo = nights.start("backfill", undo_run=bad.id, select=["daily"], reason="a bad load")
    assert undo.state == "Completed"
    assert f"marts.daily has got back the 1 row that it had before the run {bad.id[:8]}" in undo.page
    assert nights.retry(undo).state == "Failed"
    assert nights.rows("SELECT n FROM marts.daily") == [(1,)]
    last = nights.folder.cli("history", "--json", "--target", "prod").json["runs"][0]
    assert (last["run_id"], last["message"]) == (undo.id, "Undo of marts.daily. Reason: a bad load")


def test_the_manuals_steps_lead_from_a_bad_change_to_right_tables(folder, api):
    good = "SELECT day, SUM(n) AS n, 'x' AS note FROM raw.s WHERE day = @run_date GROUP BY day"
    folder.marts(daily=good, report="SELECT SUM(n) AS n FROM marts.daily").write({"sql/daily.yml": PARTITION})
    load(folder, (1, 1), (2, 2)).run(day=march(1))
    folder.marts(daily=DAILY.replace("SUM(n)", "0")).write({"sql/daily.yml": f"{PARTITION}dropped_columns: [note]"})
    assert folder.run(day=march(2)).code == 0
    folder.marts(daily=good).write({"sql/daily.yml": PARTITION})
    steps = (REPOSITORY / "docs/undo.md").read_text("utf-8").partition("## What is kept")[0]
    commands = [line for line in steps.splitlines() if line.startswith("$ martflow ")]
    assert [folder.cli(*shlex.split(each)[2:]).code for each in commands] == [0] * 4
    assert folder.rows("SELECT n, note FROM marts.daily ORDER BY day") == [(1, "x"), (2, "x")]
    assert folder.rows("FROM marts.report") == [(3,)]
