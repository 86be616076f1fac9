"""Whole runs against a real Prefect server."""

import json
import logging
import random
import re
import signal
from datetime import datetime

import pytest
from prefect.settings import PREFECT_API_URL, PREFECT_CLOUD_API_URL, temporary_settings

from martflow.orchestration.dispatcher import task_pacer
from tests.helpers import DAY, ENDLESS, eventually, finish, short


@pytest.fixture
def five(folder, api):
    return folder.marts(
        table1="SELECT n FROM raw.source1",
        table2="SELECT n FROM raw.source2",
        table3="SELECT n FROM marts.table2",
        table4="SELECT a.n + b.n AS n FROM marts.table1 AS a, marts.table3 AS b",
        table5="SELECT n FROM marts.table3",
    ).write({"data/raw/source1.csv": "n\n1\n", "data/raw/source2.csv": "n\n2\n"})


def time_of(node, key):
    return datetime.fromisoformat(node[key])


def artifact_saying(api, folder, text):
    run = eventually(lambda: api.latest_run(folder))
    return eventually(lambda: text in (page := api.artifacts(run["id"]).get("martflow-progress", "")) and page)


def test_a_failure_blocks_its_branch_alone_and_prefect_shows_it(five, api):
    assert five.settings("samples = true").run().code == 0
    five.marts(table1="SELECT ERROR('<b>boom</b> [x](y)') AS n FROM raw.source1")
    result = five.write({"data/raw/source2.csv": "n\n20\n", "sql/table1.yml": "owner: growth"}).run()

    assert result.code == 1
    assert {name: status for name, status in result.statuses.items() if status != "succeeded"} == {
        "table1": "failed",
        "table4": "blocked",
    }
    assert result.nodes["table4"]["blocked_by"] == ["shop-prod.marts.table1"]
    assert [five.rows(f"SELECT n FROM marts.table{n}")[0][0] for n in range(1, 6)] == [1, 20, 20, 3, 20]
    assert "marts.table1 failed (mart, owner growth)" in result.stderr
    assert "holds back 1 mart: marts.table4" in result.stderr

    run_id = result.json["flow_run_id"]
    run, tasks = api.flow_run(run_id), api.task_runs(run_id)
    assert (run["name"], run["state_type"]) == (f"{DAY} on local", "FAILED")
    assert "1 root cause: marts.table1" in run["state"]["message"]
    assert {name: task["state_name"] for name, task in tasks.items()} == {
        **dict.fromkeys(["raw.source1", "raw.source2", "table2", "table3", "table5"], "Completed"),
        "table1": "Failed",
        "table4": "Blocked",
    }
    assert run["state"]["message"].startswith("See the artifact martflow-summary.")
    assert api.edges(run_id) == {
        ("raw.source1", "table1"),
        ("raw.source2", "table2"),
        ("table2", "table3"),
        ("table1", "table4"),
        ("table3", "table4"),
        ("table3", "table5"),
    }
    names = {task["id"]: name for name, task in tasks.items()}
    lines = [line for line in api.logs(run_id) if line["task_run_id"]]
    assert {line["task_run_id"] for line in lines} == set(names)
    assert all(names[line["task_run_id"]] in line["message"] for line in lines)
    said = {names[line["task_run_id"]]: (line["level"], line["message"]) for line in lines}
    assert said["table4"] == (
        logging.INFO,
        "marts.table4 blocked: held back by marts.table1.\nFile: sql/table4.sql. Parents: marts.table1, marts.table3.",
    )
    assert said["table1"] == (logging.ERROR, tasks["table1"]["state"]["message"])
    assert said["table1"][1].endswith("(y)\nFile: sql/table1.sql. Owner: growth. Parents: raw.source1.")
    rows = json.loads(api.artifacts(run_id)["martflow-nodes"])
    assert (len(rows), list(rows[1].values())) == (7, ["marts.table4", "blocked", "marts.table1", "", "sql/table4.sql"])
    resumed = five.run("--resume", "--select", "table2+", "--exclude", "table4").json["flow_run_id"]
    assert api.flow_run(resumed)["name"] == f"{DAY} on local, resumed, only table2+, without table4"

    summary = api.artifacts(run_id)["martflow-summary"]
    assert f"To go on from here, run:\n\n```\nmartflow run --resume --date {DAY} --target local\n```" in summary
    assert "holds back 1 mart: marts.table4" in summary
    assert '["marts.table4"]:::blocked' in summary
    assert "Slowest marts" in summary
    assert "boom" in summary
    assert "<b>" not in summary
    assert "\\[x\\]" in summary


@pytest.mark.slow
def test_a_late_source_holds_no_slot_and_is_picked_up_when_it_comes(five, api):
    (five.root / "data/raw/source1.csv").unlink()
    five.settings("concurrency = 1").write({"sql/_sources.yml": "raw.source1: {wait: 2m, poll: 0.1s}"})
    process = five.start("run", "--json")
    try:
        page = artifact_saying(api, five, "4 of 7 done")
        table = eventually(lambda: api.artifacts(api.latest_run(five)["id"]).get("martflow-nodes"))
    finally:
        five.write({"data/raw/source1.csv": "n\n1\n"})
        result = finish(process)

    assert "no table raw.source1" in page
    assert [row["State"] for row in json.loads(table) if row["Node"] in ("marts.table1", "marts.table4")] == [
        "to come"
    ] * 2
    assert re.search(r"As of .* UTC\.(.|\n)*since \d\d:\d\d UTC, until \d\d:\d\d on", page)
    assert "marts.table1, marts.table4" in page
    assert result.code == 0
    arrived = time_of(result.nodes["raw.source1"], "ended_at")
    assert all(time_of(result.nodes[f"table{n}"], "ended_at") < arrived for n in (2, 3, 5))
    assert all(time_of(result.nodes[f"table{n}"], "started_at") > arrived for n in (1, 4))


def test_a_wait_that_runs_out_says_what_was_last_seen(five):
    rule = "raw.source1: {ready: {column: day}, wait: 0.3s, poll: 0.1s}"
    result = five.write({"sql/_sources.yml": rule, "data/raw/source1.csv": "n,day\n1,2025-03-08\n"}).run()
    message = result.nodes["raw.source1"]["message"]
    assert message.startswith("not ready after waiting 0.3s. Last seen:")
    assert "the newest is 2025-03-08" in message
    assert result.nodes["table4"]["blocked_by"] == ["shop-prod.raw.source1"]
    assert result.statuses["table5"] == "succeeded"


def test_every_kind_of_broken_file_stays_in_its_branch(folder, api):
    broken = {"syntax": "SELECT (", "yml": "SELECT 1 AS n", "twice": "SELECT 1 AS n", "slow": ENDLESS}
    folder.marts(**broken, cycle="FROM marts.loop", loop="FROM marts.cycle", fine="SELECT 1 AS n")
    folder.marts(**{f"below_{name}": f"FROM marts.{name}, marts.fine" for name in [*broken, "cycle"]})
    folder.write({"sql/yml.yml": "mod: view", "sql/marts/twice.sql": "SELECT 2", "sql/slow.yml": "timeout: 0.3s"})
    result = folder.run()

    assert (result.code, result.statuses["fine"], len(result.json["errors"])) == (1, "succeeded", 4)
    assert "timed out after 0.3s" in result.nodes["slow"]["message"]
    message = api.flow_run(result.json["flow_run_id"])["state"]["message"]
    for name in [*broken, "cycle"]:
        assert result.statuses[name] == "failed"
        assert result.nodes[f"below_{name}"]["blocked_by"] == [f"shop-prod.marts.{name}"]
        assert f"marts.{name}" in message


@pytest.mark.slow
def test_an_unselected_parent_is_read_as_it_stands_unless_missing_or_failed_for_the_date(five):
    missing = five.run("--select", "table5")
    assert missing.statuses == {"table3": "failed", "table5": "blocked"}
    assert "has no table yet" in missing.nodes["table3"]["message"]

    five.run()
    assert five.run("--select", "table5").statuses == {"table5": "succeeded"}

    five.marts(table2="SELECT nothing FROM raw.source2").run()
    assert five.run("--select", "table5").statuses["table5"] == "blocked"
    assert five.run("--select", "table5", day="2025-03-11").code == 0


@pytest.mark.parametrize("seed", range(2))
def test_random_graphs_keep_the_order_and_the_limit_in_the_real_flow(folder, api, seed):
    rng, parents = random.Random(seed), {}
    for name in (f"m{n}" for n in range(30)):
        parents[name] = rng.sample(list(parents), min(len(parents), rng.randint(0, 2)))
    failing = set(rng.sample(list(parents), 3))
    for name, reads in parents.items():
        value = "ERROR('no')" if name in failing else "MAX(x)"
        tables = "".join(f", marts.{parent}" for parent in reads)
        folder.marts(**{name: f"SELECT {value} AS n FROM UNNEST(GENERATE_ARRAY(1, {rng.randint(1, 10**5)})) x{tables}"})
    result = folder.settings("concurrency = 3").run()

    nodes, expected = result.nodes, {}
    for name, reads in parents.items():
        upstream_ok = all(expected[parent] == "succeeded" for parent in reads)
        expected[name] = "blocked" if not upstream_ok else "failed" if name in failing else "succeeded"
    assert result.statuses == expected
    spans = {name: (time_of(n, "started_at"), time_of(n, "ended_at")) for name, n in nodes.items() if n["started_at"]}
    assert all(spans[parent][1] <= start for name, (start, _) in spans.items() for parent in parents[name])
    assert max(sum(a <= start < b for a, b in spans.values()) for start, _ in spans.values()) <= 3
    assert api.edges(result.json["flow_run_id"]) == {(each, name) for name in parents for each in parents[name]}


def test_one_slot_takes_the_longest_chain_first(folder, api):
    folder.settings("concurrency = 1").marts(
        a="SELECT 1 AS n", z1="SELECT 1 AS n", z2="FROM marts.z1", z3="FROM marts.z2"
    )
    order = sorted(folder.run().json["nodes"], key=lambda node: node["started_at"])
    assert [short(node["id"]) for node in order] == ["z1", "z2", "a", "z3"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_stops_the_query_and_the_wait_and_cancels_the_run(folder, api, number):
    folder.marts(slow=ENDLESS, below="FROM marts.slow", late="FROM raw.late")
    process = folder.write({"sql/_sources.yml": "raw.late: {wait: 1h}"}).start("run", "--json")
    try:
        artifact_saying(api, folder, "1 running, 1 waiting")
    finally:
        process.send_signal(number)
        result = finish(process)

    assert result.code == 128 + number
    assert set(result.statuses.values()) == {"cancelled"}
    assert "Traceback" not in result.stderr
    run_id = result.json["flow_run_id"]
    assert api.flow_run(run_id)["state_type"] == "CANCELLED"
    assert {task["state_type"] for task in api.task_runs(run_id).values()} == {"CANCELLED"}


def test_the_flow_can_be_called_from_python(five, api):
    from martflow.orchestration.flow import build_marts

    five.settings("run_date_offset = -1")
    state = build_marts(target="local", select=["+table3"], project_dir=str(five.root), return_state=True)
    run = api.latest_run(five)
    day = run["name"].removesuffix(" on local, only +table3")
    days_back = datetime.fromisoformat(run["expected_start_time"]).date() - datetime.fromisoformat(day).date()
    assert (state.is_completed(), days_back.days, state.result()["date"]) == (True, 1, day)

    refused = build_marts(target="prod", project_dir=str(five.root), return_state=True)
    assert refused.is_failed()
    assert "unknown target 'prod'" in refused.message


def test_tasks_are_paced_on_prefect_cloud_and_wherever_a_rate_is_set(folder):
    settings = folder.marts(m="SELECT 1 AS n").load().settings
    assert task_pacer(settings) is None
    assert task_pacer(settings.model_copy(update={"tasks_per_minute": 60})) is not None
    with temporary_settings({PREFECT_API_URL: f"{PREFECT_CLOUD_API_URL.value()}/accounts/a/workspaces/w"}):
        pacer = task_pacer(settings)
    started_in_a_minute = sum(pacer.reserve(now=0) < 60 for _ in range(1000))
    assert 400 <= started_in_a_minute < 2000 / 4


def test_a_mart_logs_one_line(five, api):
    run_id = five.run().json["flow_run_id"]
    assert eventually(lambda: sum("marts.table5" in line["message"] for line in api.logs(run_id))) == 1


def test_a_marts_warning_is_shown_everywhere(folder, api):
    sql = "SELECT day FROM raw.s WHERE day BETWEEN @run_date - 1 AND @run_date AND n = EXTRACT(DAY FROM @run_date)"
    folder.marts(m=sql).write({"data/raw/s.csv": "day,n\n2025-03-01,1\n2025-03-02,2\n"})
    folder.write({"sql/m.yml": "mode: partition\npartition_by: day\npartition_window: [-1, 0]"})
    for day in ("2025-03-01", "2025-03-02"):
        result = folder.run(day=day)
    (warning,) = result.json["warnings"]
    assert (result.code, warning["path"]) == (0, "sql/m.sql")
    assert "sql/m.sql:1:1: warning: it emptied 2025-03-01" in result.stderr
    assert "which had rows" in api.artifacts(result.json["flow_run_id"])["martflow-summary"]


@pytest.mark.slow
def test_a_reader_that_goes_away_costs_no_outcome(five):
    process = five.start("run")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(120), process.stderr.read()) == (0, "")
    assert five.rows("SELECT status, COUNT(*) FROM martflow.node_outcomes GROUP BY 1") == [("succeeded", 7)]


def test_file_names_that_are_not_utf_8_are_reported_like_any_other(five, api):
    five.settings("samples = true")
    result = five.write({"sql/caf\udce9.sql": "SELECT 1", "sql/marts/\udce8/bad.sql": "SELECT ERROR('no') AS n"}).run()
    assert (result.code, result.statuses["table4"]) == (1, "succeeded")
    assert [error["path"] for error in result.json["errors"]] == ["sql/caf\\xe9.sql"]
    assert five.rows("SELECT message FROM martflow.node_outcomes WHERE status = 'failed'") == [
        ("sql/marts/\\xe8/bad.sql:1:1: no",)
    ]
    assert "sql/caf\\xe9.sql" in api.flow_run(result.json["flow_run_id"])["state"]["message"]
    five.root = five.root.rename(five.root.with_name("caf\udce9"))
    assert "is not UTF-8" in five.run().stderr
