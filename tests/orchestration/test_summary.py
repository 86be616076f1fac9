"""A summary ends with the state, names the mended dates, and gives a first command that works."""

import json
import shlex
from datetime import date

import pytest

from tests.orchestration.nights import ALREADY_DUE, DAILY, PARTITION, commands_in, load, march

pytestmark = pytest.mark.slow

POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]"
TOTAL = (
    "SELECT day, n + IFNULL((SELECT n FROM marts.total WHERE day = @run_date - 1), 0) AS n "
    "FROM raw.s WHERE day = @run_date"
)
MENDED = [
    "Mended 2025-03-01 of marts.daily: raw.s has more rows for the days that it read.",
    "Mended 2025-03-02 of marts.daily: it was missing.",
]


def with_daily(folder, settings=""):
    return folder.marts(daily=DAILY).write({"sql/daily.yml": PARTITION + settings})


def pasted(folder, result):
    return folder.cli(*shlex.split(commands_in(result.stderr + result.stdout)[0])[1:])


def last_line(text):
    return text.splitlines()[-1]


def test_the_terminal_names_the_mended_dates_and_ends_with_the_state(folder, api):
    load(with_daily(folder), (1, 1)).run(day=march(1))
    result = load(folder, (1, 1), (1, 2), (2, 4), (3, 8)).run(day=march(3))
    assert [line for line in result.stderr.splitlines() if line.startswith("Mended")] == MENDED
    assert last_line(result.stderr) == "1 mart, all current."
    assert result.json["mended"] == {"shop-prod.marts.daily": ["2025-03-01", "2025-03-02"]}
    history = folder.cli("history", "daily", "--json").json["nodes"]
    assert sorted(each["run_date"][-1] for each in history) == ["1", "1", "2", "3"]
    assert [each["run_date"][-1] for each in folder.cli("history", "--json").json["runs"]] == ["3", "1"]


def test_the_artifact_and_slack_name_the_mended_dates_and_end_with_the_state(nights, api):
    load(with_daily(nights.folder), (1, 1))
    nights.night(1)
    load(nights.folder, (1, 1), (1, 2), (2, 4), (3, 8))
    night = nights.night(3)
    assert night.page.endswith(f"### Past dates\n\n- {MENDED[0]}\n- {MENDED[1]}\n\n### State\n\n1 mart, all current.")
    assert night.blocks[-2:] == ["\n".join(["Past dates:", *MENDED]), "1 mart, all current."]
    assert night.alerts == {}
    row = json.loads(api.artifacts(night.id)["martflow-nodes"])[-1]
    assert list(row.values())[:3] == ["marts.daily, past dates", "succeeded", "2025-03-01 to 2025-03-02"]


def with_a_dated_table(folder):
    return load(folder.marts(today=DAILY, report="FROM marts.today"), (1, 1), (2, 2))


def test_the_first_command_after_a_refused_rollback_works_and_rolls_nothing_back(folder, api):
    with_a_dated_table(folder).run(day=march(2))
    refused = folder.run(day=march(1))
    assert "would roll it back" in refused.nodes["today"]["message"]
    result = pasted(folder, refused)
    assert result.code == 0
    assert last_line(result.stdout) == "2 marts, all current."
    assert folder.rows("SELECT n FROM marts.report") == [(2,)]


def test_the_first_command_after_a_refused_rollback_works_as_a_deployment(nights):
    with_a_dated_table(nights.folder)
    nights.night(2)
    refused = nights.night(1)
    assert refused.state == "Failed"
    night = nights.paste(refused.first_command)
    assert night.state == "Completed"
    assert night.blocks[-1] == "2 marts, all current."
    assert nights.rows("SELECT n FROM marts.report") == [(2,)]


def with_marts_of_one_date(folder):
    folder.marts(today="SELECT @run_date AS day", merged="SELECT 1 AS id, @run_date AS day")
    return folder.marts(report="FROM marts.today").write({"sql/merged.yml": "mode: merge\nunique_key: id"})


@pytest.mark.parametrize("asked", [2, pytest.param(1, marks=pytest.mark.slow)])
def test_the_first_command_after_a_mistyped_date_forgets_it(folder, api, asked):
    with_marts_of_one_date(folder).run(day=march(2))
    folder.run(day=date(2205, 3, 3))
    result = pasted(folder, folder.run(day=march(asked)))
    assert result.code == 0
    assert last_line(result.stdout) == "3 marts, all current."
    assert folder.rows("SELECT day FROM marts.report UNION DISTINCT SELECT day FROM marts.merged") == [("2025-03-02",)]


def test_the_alert_of_a_mistyped_date_has_the_command_that_forgets_it(nights):
    with_marts_of_one_date(nights.folder)
    nights.night(1)
    nights.start("daily", date="2205-03-02")
    refused = nights.night(2)
    assert {commands_in(each)[0] for each in refused.alerts["main"]} == {refused.first_command}
    assert "Retry" not in refused.page
    night = nights.paste(refused.first_command)
    assert night.state == "Completed"
    assert night.pages == ["resolve"]


def with_a_bad_row(folder):
    folder.marts(staged="FROM raw.s", daily=DAILY.replace("raw.s", "marts.staged"))
    return load(folder.write({"sql/daily.yml": PARTITION, "expectations/marts/daily.yml": POSITIVE}), (1, -7))


def test_the_first_command_works_once_the_source_is_corrected(folder, api):
    rejected = with_a_bad_row(folder).run(day=march(1))
    assert rejected.stderr.splitlines()[-2] == "Out of date: 1 of 2 marts (1 missing or stale)."
    result = pasted(load(folder, (1, 7)), rejected)
    assert result.code == 0
    assert last_line(result.stdout) == "2 marts, all current."
    assert folder.rows("SELECT n FROM marts.daily") == [(7,)]


@pytest.mark.parametrize("way", ["the command", "Retry"])
def test_a_deployed_run_goes_on_once_the_source_is_corrected(nights, way):
    with_a_bad_row(nights.folder)
    rejected = nights.night(1)
    assert rejected.pages == ["trigger"]
    load(nights.folder, (1, 7))
    night = nights.retry(rejected) if way == "Retry" else nights.paste(rejected.first_command)
    assert night.state == "Completed"
    assert night.pages == ["resolve"]
    assert night.page.endswith("2 marts, all current.")
    assert nights.rows("SELECT n FROM marts.daily") == [(7,)]


def test_a_mart_that_is_blocked_by_a_missing_date_is_advised_a_repair_first(nights):
    folder = load(nights.folder.settings("catch_up_days = 0\ntargets.prod = {}"), (1, 1), (2, 2), (3, 4))
    folder.marts(total=TOTAL).write({"sql/total.yml": PARTITION + "columns: {day: DATE, n: INT64}"})
    nights.night(1)
    blocked = nights.night(3)
    assert blocked.first_command == "prefect deployment run backfill/backfill -p target=prod"
    assert commands_in(blocked.alerts["main"][0]) == [blocked.first_command]
    night = nights.paste(blocked.first_command)
    assert night.blocks[-1] == "1 mart, all current."
    assert night.pages == ["resolve"]
    assert nights.rows("SELECT MAX(n) FROM marts.total") == [(7,)]


def test_a_date_that_waits_for_a_decision_above_it_is_not_advised_a_repair(folder, api):
    folder.marts(stock="SELECT @run_date AS day, n FROM raw.stock", below="FROM marts.stock WHERE day = @run_date")
    folder.write({"sql/_defaults.yml": PARTITION})
    for day in (1, 3):
        result = folder.write({"data/raw/stock.csv": f"n\n{day}\n"}).run(day=march(day))
    assert commands_in(result.stderr)[0].startswith("martflow backfill --from 2025-03-02 --to 2025-03-02")
    result = pasted(folder, pasted(folder, result))
    assert last_line(result.stdout) == "2 marts, all current."


def test_an_owner_hears_once_of_a_date_that_needs_a_decision_and_again_only_for_a_new_one(nights):
    rows = dict.fromkeys(range(1, 6), 1)
    load(with_daily(nights.folder, "owner: growth"), *rows.items())
    nights.start("backfill", first_date="2025-03-01", last_date="2025-03-02", select=["daily"])

    load(nights.folder, *(rows | {1: 9}).items())
    first = nights.night(3)
    assert first.state == "Completed"
    assert first.pages == []
    assert list(first.alerts) == ["growth"]
    (message,) = first.alerts["growth"]
    assert "marts.daily (owner growth) needs a decision on 2025-03-01." in message
    assert "from rows of raw.s that have been rewritten since" in message
    assert commands_in(message) == [first.first_command, "martflow repair --target prod --select marts.daily --accept"]

    quiet = nights.night(4)
    assert quiet.alerts == {}
    assert "Out of date: 1 of 1 mart (1 with rewritten dates)." in quiet.page

    load(nights.folder, *(rows | {1: 9, 3: 9}).items())
    (message,) = nights.night(5).alerts["growth"]
    assert "needs a decision on 2025-03-01, 2025-03-03." in message
    rebuild, keep = commands_in(message)
    assert nights.paste(rebuild).alerts == {}
    assert nights.folder.cli(*shlex.split(keep)[1:]).code == 0
    assert nights.rows("SELECT n FROM marts.daily ORDER BY day") == [(9,), (1,), (1,), (1,), (1,)]
    assert "current" in nights.folder.cli("status", "--target", "prod").stdout.splitlines()[-1]


def test_past_dates_that_would_risk_a_deadline_are_tasks_of_a_second_pass(nights, api):
    folder = with_daily(nights.folder).marts(report="SELECT SUM(n) AS n FROM marts.daily")
    load(folder.write({"sql/report.yml": ALREADY_DUE}), (1, 1), (2, 2), (3, 4))
    nights.night(1)
    night = nights.night(3)
    tasks = nights.tasks(night, 5)
    order = sorted(tasks, key=lambda name: tasks[name]["start_time"])
    assert order == ["raw.s", "daily", "report", "daily, past dates", "report, past dates"]
    assert {each["state_name"] for each in tasks.values()} == {"Completed"}
    assert "built 2025-03-02." in tasks["daily, past dates"]["state"]["message"]
    assert ("daily, past dates", "report, past dates") in api.edges(night.id)
    assert night.blocks[-1] == "2 marts, all current."
    assert nights.rows("FROM marts.report") == [(7,)]


@pytest.mark.parametrize("settings", ["", ALREADY_DUE], ids=["first pass", "second pass"])
def test_a_past_date_that_cannot_be_built_is_listed_and_pages_nobody(nights, settings):
    folder = with_daily(nights.folder, settings).write({"expectations/marts/daily.yml": POSITIVE})
    load(folder, (1, 1), (2, -2), (3, 4))
    nights.night(1)
    night = nights.night(3)
    assert night.state == "Completed"
    assert night.pages == []
    assert night.alerts == {}
    assert "FAILED" not in {each["state_type"] for each in nights.tasks(night, 4 if settings else 3).values()}
    assert "marts.daily could not be built for 2025-03-02: not published: its suite failed." in night.page
    assert night.blocks[-2] == "Out of date: 1 of 1 mart (1 missing or stale).\nmarts.daily lacks 2025-03-02."
    load(folder, (1, 1), (2, 2), (3, 4))
    assert nights.paste(night.first_command).blocks[-1] == "1 mart, all current."


def test_the_incident_of_a_weekly_mart_ends_when_a_later_night_mends_it(nights):
    folder = with_daily(nights.folder, "run_on: monday").write({"expectations/marts/daily.yml": POSITIVE})
    load(folder, (3, -1))
    assert nights.night(3).pages == ["trigger"]
    load(folder, (3, 1))
    night = nights.night(4)
    assert "Mended 2025-03-03 of marts.daily: it was missing." in night.page
    assert night.pages == ["resolve"]


def test_a_mended_past_date_is_not_called_resolved_while_the_nights_own_date_fails(nights):
    folder = with_daily(nights.folder).write({"expectations/marts/daily.yml": POSITIVE})
    load(folder, (1, -1))
    nights.night(1)
    load(folder, (1, 1), (2, -1))
    night = nights.night(2)
    assert "Mended 2025-03-01 of marts.daily" in night.page
    (message,) = night.alerts["main"]
    assert "failed for 2025-03-02. It holds back 1 mart: marts.daily. It has been failing since 2025-03-01." in message
    assert night.pages == ["trigger"]
