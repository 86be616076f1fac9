import json
import random
from datetime import date

import pytest

from martflow.orchestration.credentials import connect
from martflow.orchestration.server.command_run import Caller, run_flow
from martflow.planning.request import Request
from martflow.reporting.summary import Summary
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild
from martflow.run.prepare import prepare_run
from martflow.run.signals import Signals
from tests.helpers import REPOSITORY, Folder, short

pytestmark = pytest.mark.slow

PARTITION = "mode: partition\npartition_by: day\n"
MARTS = {
    "clean": ("SELECT * FROM raw.orders", ""),
    "daily": ("SELECT @run_date AS day, SUM(n) AS n FROM marts.clean WHERE day = @run_date", PARTITION),
    "seen": ("SELECT * FROM marts.daily", "mode: view"),
    "total": (
        "SELECT day, n + IFNULL((SELECT n FROM marts.total WHERE day = DATE_SUB(@run_date, INTERVAL 1 DAY)), 0) AS n "
        "FROM marts.seen WHERE day = @run_date",
        PARTITION + "columns: {day: DATE, n: INT64}",
    ),
    "doubled": ("SELECT day, 2 * n AS n FROM marts.total WHERE day = @run_date", PARTITION),
    "latest": ("SELECT id, n, day FROM marts.clean WHERE day = @run_date", "mode: merge\nunique_key: id"),
    "late": (
        "SELECT day, SUM(n) AS n, @run_date AS as_of FROM marts.clean "
        "WHERE day BETWEEN DATE_SUB(@run_date, INTERVAL 1 DAY) AND @run_date GROUP BY day",
        PARTITION + "partition_window: [-1, 0]",
    ),
    "rolling": (
        "SELECT @run_date AS day, SUM(n) AS n FROM marts.daily WHERE day BETWEEN @run_date - 1 AND @run_date",
        PARTITION,
    ),
    "report": ("SELECT @run_date AS day, (SELECT SUM(n) FROM marts.doubled) + SUM(n) AS n FROM marts.latest", ""),
}


def march(day):
    return date(2025, 3, day)


def with_marts(folder):
    for name, (sql, settings) in MARTS.items():
        folder.marts(**{name: sql}).write({f"sql/{name}.yml": settings})
    return folder


def load(folder, amounts):
    """Order 0 comes every day, and the others on one day in three. Each hundred in a day's amount brings a late one."""
    keys = {day: (0, 1 + day % 3, *range(4, 4 + n // 100)) for day, n in amounts.items()}
    rows = "".join(f"{key},{march(day)},{n + key}\n" for day, n in amounts.items() for key in keys[day])
    return folder.write({"data/raw/orders.csv": "id,day,n\n" + rows})


def backfill(folder, first, last, *options, select="raw.orders+"):
    return folder.cli(
        "backfill", "--json", "--from", str(march(first)), "--to", str(march(last)), "-s", select, *options
    )


def without_catching_up(folder):
    return folder.settings("catch_up_days = 0")


def tables(folder):
    return {name: sorted(folder.rows(f"SELECT * FROM marts.{name}"), key=str) for name in MARTS}


@pytest.mark.parametrize("seed", range(3))
def test_after_any_mix_of_runs_failures_and_reloads_a_backfill_equals_a_clean_build(folder, tmp_path, api, seed):
    rng, amounts, troubled = random.Random(seed), {}, set()
    with_marts(folder)
    for day in range(1, 6):
        amounts[day] = rng.randint(1, 99)
        if day > 1 and rng.random() < 0.6:
            reloaded = rng.randrange(1, day)
            amounts[reloaded] += 100
            troubled.add(reloaded)
        load(folder, amounts)
        if 1 < day < 5 and rng.random() < 0.4:
            folder.write({"data/raw/orders.csv": 'id\n"cut off'})
            troubled.add(day)
        if folder.run(day=march(day)).code:
            troubled.add(day)
    assert troubled
    assert backfill(load(folder, amounts), min(troubled), max(troubled)).code == 0

    clean = load(with_marts(Folder(tmp_path / "clean")), amounts)
    assert [clean.run(day=march(day)).code for day in amounts] == [0] * 5
    assert tables(folder) == tables(clean)


def test_the_plan_says_what_runs_when_and_a_hole_is_blocked_until_it_is_filled(folder, api):
    load(with_marts(folder), dict.fromkeys(range(1, 7), 1))
    assert backfill(folder, 1, 4).code == 0
    plan = {
        short(each["id"]): (each["how"], [day[-1] for day in each["dates"]])
        for each in backfill(folder, 1, 2, "--dry-run").json["plan"]
    }
    assert plan == {
        "clean": ("once, before the range", ["4"]),
        "daily": ("in parallel", ["1", "2"]),
        "rolling": ("in parallel", ["1", "2", "3"]),
        "seen": ("once, before the range", ["4"]),
        "late": ("in parallel", ["1", "2", "3"]),
        "doubled": ("in parallel", ["1", "2", "3", "4"]),
        **dict.fromkeys(["total", "latest"], ("in order", ["1", "2", "3", "4"])),
        "report": ("once, after the range", ["4"]),
    }
    result = without_catching_up(folder).run(day=march(6))
    assert (result.statuses["total"], result.nodes["doubled"]["blocked_by"]) == ("blocked", ["shop-prod.marts.total"])
    assert "marts.daily lacks 2025-03-05." in result.stderr
    assert result.nodes["daily"]["missing_dates"] == ["2025-03-05"]


def test_a_failed_date_holds_back_what_builds_on_it_and_resume_does_the_rest(folder, api):
    load(with_marts(folder), dict.fromkeys(range(1, 4), 1))
    folder.marts(daily=MARTS["daily"][0] + " AND IF(@run_date = '2025-03-02' AND n < 9, ERROR('bad day'), TRUE)")
    failed = backfill(folder, 1, 3, select="+total")
    nodes = {(short(node["id"]), run["date"][-1]): node for run in failed.json["runs"] for node in run["nodes"]}
    assert (failed.code, nodes["daily", "3"]["status"]) == (1, "succeeded")
    assert "2025-03-03 failed" in failed.stderr
    page = api.artifacts(failed.json["runs"][0]["flow_run_id"])["martflow-summary"]
    assert "| marts.total | succeeded: 2025-03-01<br>blocked: 2025-03-02 to 2025-03-03 |" in page
    assert "- **Built**: 2025-03-01\n- **Failed**: 2025-03-02 to 2025-03-03" in page
    pages = api.artifacts(failed.json["runs"][0]["flow_run_id"])
    assert "failed: 1 of 3 dates built, 2 failed;" in pages["martflow-progress"]
    assert "```\nmartflow backfill --resume --from 2025-03-01" in pages["martflow-progress"]
    assert ["marts.total", "blocked", "2025-03-02 to 2025-03-03", "marts.daily for 2025-03-02"] in [
        list(row.values())[:4] for row in json.loads(pages["martflow-nodes"])
    ]
    assert nodes["total", "3"]["blocked_by"] == ["shop-prod.marts.daily@2025-03-02"]
    resumed = backfill(load(folder, {1: 1, 2: 10, 3: 1}), 1, 3, "--resume", select="+total")
    assert resumed.code == 0
    assert folder.rows("SELECT n FROM marts.total ORDER BY day") == [(4,), (27,), (30,)]
    again = backfill(folder, 1, 3, "--resume", select="+total")
    assert (again.code, again.json["runs"]) == (0, [])


def test_a_mart_that_adds_to_its_own_rows_is_replayed_only_from_scratch(folder, api):
    folder.marts(
        sums="SELECT IFNULL((SELECT n FROM marts.sums), 0) + SUM(n) AS n FROM raw.orders WHERE day = @run_date AND id = 0"
    )
    assert backfill(load(folder, {1: 1, 2: 2, 3: 4}).write({"sql/sums.yml": "columns: {n: INT64}"}), 1, 3).code == 0
    assert backfill(load(folder, {1: 1, 2: 20, 3: 4}), 2, 2).code == 0
    assert folder.rows("SELECT n FROM marts.sums") == [(25,)]
    assert backfill(folder, 1, 1, "--full-refresh").code == 0
    assert folder.rows("SELECT n FROM marts.sums") == [(25,)]


def test_the_command_offered_for_a_hole_in_a_mart_that_adds_to_its_own_rows_fills_it(folder, api):
    folder.marts(m="SELECT IFNULL(MAX(n), 0) + EXTRACT(DAY FROM @run_date) AS n FROM marts.m")
    without_catching_up(folder).write({"sql/m.yml": "columns: {n: INT64}"}).run(day=march(1))
    command = folder.run(day=march(3)).stderr.partition("To mend that:\n  martflow ")[2].splitlines()[0]
    assert folder.cli(*command.split()).code == 0
    assert folder.rows("SELECT n FROM marts.m") == [(6,)]


def test_a_date_that_a_daily_run_adds_during_a_backfill_is_replayed_too(folder, tmp_path, api):
    load(with_marts(folder), dict.fromkeys(range(1, 4), 1))
    backfill(folder, 1, 2)
    load(folder, {1: 50, 2: 1, 3: 1})
    signals = Signals()
    request = Request(root=folder.root, first=march(1), last=march(1), select=["raw.orders+"])
    with prepare_run(request, connect, signals.stop) as run:
        project = run.project
        for node in project.graph.parents_first():
            if node in project.marts:
                build_alone(MartBuild(run.warehouse, project.marts[node], run.stop), march(3))
        run_flow(run, Caller(signals, print))
    clean = load(with_marts(Folder(tmp_path / "clean")), {1: 50, 2: 1, 3: 1})
    backfill(clean, 1, 3)
    assert tables(folder) == tables(clean)
    assert Summary.of(run).result == "succeeded"


def test_thresholds_learn_from_passed_and_waived_runs(folder, api):
    suite = "expectations: [{type: expect_table_row_count_to_be_between, history: {within: 30%, last: 2}}]"
    folder.marts(m="FROM raw.t").write({"expectations/raw/t.yml": suite})

    def run(day, rows, *options):
        result = folder.write({"data/raw/t.csv": "n\n" + "1\n" * rows}).run(*options, day=march(day))
        return result.nodes["suite:raw.t"], result.json["flow_run_id"]

    assert "still learning bounds" in run(1, 10)[0]["message"]
    assert [run(2, 10)[0]["status"], run(3, 13)[0]["status"]] == ["succeeded"] * 2
    rejected, run_id = run(4, 20)
    assert rejected["status"] == "failed"
    assert "within 30% of 11.5, the median of the last 2 runs" in rejected["message"]
    assert any("data:image/svg+xml" in page for page in api.artifacts(run_id).values())
    assert run(4, 20, "--waive", "suite:raw.t", "--reason", "a new shop")[0]["status"] == "waived"
    assert run(5, 20)[0]["status"] == "succeeded"


def only(folder, *names):
    for name in names:
        folder.marts(**{name: MARTS[name][0]}).write({f"sql/{name}.yml": MARTS[name][1]})
    return folder


def planned(result, name):
    return next([int(day[-2:]) for day in each["dates"]] for each in result.json["plan"] if short(each["id"]) == name)


def test_reloaded_days_are_validated_though_a_table_stands_between_and_waivers_hold(folder, api):
    suite = "date_column: day\nexpectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, max_value: 99}}]"
    only(folder, "clean", "latest").write({"expectations/raw/orders.yml": suite})
    waive = ("--waive", "suite:raw.orders", "--reason", "a big day")
    load(folder, {1: 1, 2: 500, 3: 1})
    assert [folder.run(*(waive if day == 2 else ()), day=march(day)).code for day in (1, 2, 3)] == [0, 0, 0]
    assert backfill(folder, 1, 1).code == 0  # The second day is only replayed, with its waiver.

    load(folder, {1: 700, 2: 500, 3: 1})
    assert backfill(folder, 1, 1, select="clean").code == 1
    assert folder.rows("SELECT MAX(n) FROM marts.clean") == [(508,)]
    assert backfill(folder, 1, 1, *waive).code == 0
    assert folder.rows("SELECT MAX(n) FROM marts.clean") == [(710,)]


def test_dates_that_rest_on_a_rebuilt_one_are_reported_until_they_are_replayed(folder, api):
    load(only(without_catching_up(folder), "clean", "daily", "seen", "total"), dict.fromkeys(range(1, 5), 1))
    backfill(folder, 1, 3)
    rebuilt = load(folder, {1: 100, 2: 1, 3: 1, 4: 1}).run(day=march(1))
    assert rebuilt.nodes["total"]["stale_dates"] == ["2025-03-02", "2025-03-03"]
    assert "marts.total took in 2025-03-02 before an earlier date" in folder.run(day=march(4)).stderr
    backfill(folder, 2, 3, select="total+")
    assert folder.run(day=march(4)).nodes["total"]["stale_dates"] == []


def test_the_plan_names_the_dates_that_it_leaves_and_those_that_it_drops(folder, api):
    load(only(folder, "clean", "latest"), dict.fromkeys(range(1, 5), 1)).marts(
        snapshot="SELECT @run_date AS day, n FROM marts.latest",
        weekly="SELECT @run_date AS day FROM raw.orders",
    ).write({"sql/snapshot.yml": PARTITION})
    backfill(folder.write({"sql/weekly.yml": PARTITION + "run_on: monday"}), 1, 4)
    assert load(folder, {1: 1, 2: 1, 3: 1, 4: 1, 5: 9}).run(day=march(5)).code == 0
    plan = backfill(folder, 2, 2, "--dry-run")
    assert "marts.snapshot is left as it is for 2025-03-02" in "".join(plan.json["cautions"])
    assert (
        "marts.latest loses its dates from 2025-03-01" in backfill(folder, 2, 2, "--dry-run", "--full-refresh").stderr
    )
    assert "no selected mart is due" in backfill(folder, 4, 4, select="weekly").stderr


def test_a_mart_that_reads_all_earlier_days_is_rebuilt_to_its_latest_date_unless_its_settings_say_less(folder, api):
    folder.marts(ever="SELECT @run_date AS day, SUM(n) AS n FROM raw.orders WHERE day <= @run_date AND id = 0")
    backfill(load(folder, {1: 1, 2: 1, 3: 1}).write({"sql/ever.yml": PARTITION}), 1, 3)
    assert "marts.ever: 3 dates" in backfill(load(folder, {1: 5, 2: 1, 3: 1}), 1, 1).stderr
    assert folder.rows("SELECT n FROM marts.ever ORDER BY day") == [(5,), (6,), (7,)]
    folder.write({"sql/ever.yml": PARTITION + "look_back_days: 1"})
    assert backfill(folder, 1, 3).code == 0
    assert planned(backfill(load(folder, {1: 9, 2: 1, 3: 1}), 1, 1, "--dry-run"), "ever") == [1, 2]


def test_a_backfill_learns_thresholds_date_by_date(folder, api):
    suite = "date_column: day\nexpectations: [{type: expect_table_row_count_to_be_between, history: {within: 30%}}]"
    load(only(folder, "clean", "daily"), dict.fromkeys(range(1, 5), 1))
    result = backfill(folder.write({"expectations/raw/orders.yml": suite, "expectations/marts/daily.yml": suite}), 1, 4)
    suites = [node for node in result.json["runs"][-1]["nodes"] if node["kind"] == "validation"]
    assert ["the median of the last 3 runs" in node["expectations"][0]["expected"] for node in suites] == [True] * 2


def test_a_resumed_backfill_builds_a_table_that_was_dropped_since(folder, api):
    load(only(folder, "clean", "daily"), {1: 1, 2: 1}).marts(report="SELECT SUM(n) AS n FROM marts.daily")
    assert backfill(folder, 1, 2).code == 0
    rows = folder.rows("FROM marts.report")
    folder.drop("report")
    assert backfill(folder, 1, 2, "--resume").code == 0
    assert folder.rows("FROM marts.report") == rows


def test_a_backfill_shows_each_unmet_warning(folder, api):
    suite = "expectations: [{type: expect_column_values_to_be_null, kwargs: {column: n}, severity: warning}]"
    load(only(folder, "clean", "daily"), {1: 1, 2: 1}).write({"expectations/marts/daily.yml": suite})
    result = backfill(folder, 1, 2)
    assert (result.code, "suite:marts.daily for 2025-03-02 has warnings" in result.stderr) == (0, True)
    assert "Validation warnings" in api.artifacts(result.json["runs"][0]["flow_run_id"])["martflow-summary"]


def test_the_manuals_example_prints_what_the_manual_says(folder, api):
    folder.marts(
        daily="SELECT day, SUM(n) AS n FROM raw.orders WHERE day = @run_date GROUP BY day",
        rolling="SELECT @run_date AS day, SUM(n) AS n FROM marts.daily WHERE day BETWEEN @run_date - 2 AND @run_date",
        report="SELECT day, rolling.n - daily.n AS earlier FROM marts.daily JOIN marts.rolling USING (day)",
    ).write({"sql/daily.yml": PARTITION, "sql/rolling.yml": PARTITION})
    backfill(load(folder, dict.fromkeys(range(3, 6), 1)), 3, 5)
    example = (REPOSITORY / "docs/repair.md").read_text("utf-8").partition("$ martflow backfill")[2].partition("```")[0]
    options, _, printed = example.partition("\n")
    assert folder.cli("backfill", *options.split()).stdout == printed
