"""Validations in whole runs."""

import threading

import pytest

from martflow.orchestration.credentials import connect
from martflow.orchestration.server.command_run import Caller, run_flow
from martflow.planning.request import Request
from martflow.problems import WarehouseError
from martflow.run.prepare import prepare_run
from martflow.run.signals import Signals
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import finish

pytestmark = pytest.mark.slow

POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]\n"


@pytest.fixture
def built(folder, api):
    folder.marts(a="FROM raw.s", a2="FROM raw.s", below="FROM marts.a", apart="FROM raw.t")
    assert folder.write({"data/raw/s.csv": "n\n1\n", "data/raw/t.csv": "n\n1\n"}).run().code == 0
    return folder.write({"data/raw/s.csv": "n\n-2\n", "data/raw/t.csv": "n\n2\n"})


def values(folder):
    return {name: folder.rows(f"SELECT n FROM marts.{name}")[0][0] for name in ("a", "a2", "below", "apart")}


def test_a_failed_source_suite_keeps_the_old_rows_of_everything_that_reads_the_source(built, api):
    result = built.settings("samples = true").write({"expectations/raw/s.yml": POSITIVE}).run()
    assert values(built) == {"a": 1, "a2": 1, "below": 1, "apart": 2}
    assert result.nodes["below"]["blocked_by"] == ["suite:shop-prod.raw.s"]
    assert "holds back 3 marts" in result.stderr
    run_id = result.json["flow_run_id"]
    assert {("raw.s", "suite:raw.s"), ("suite:raw.s", "a"), ("suite:raw.s", "a2")} <= api.edges(run_id)
    (page,) = (page for key, page in api.artifacts(run_id).items() if key.startswith("suite-raw-s"))
    for expected in ("greater than or equal to 0", "1 of 1 row unexpected", "-2", "marts.a, marts.a2, marts.below"):
        assert expected in page


def test_a_rejected_mart_is_one_root_cause_and_its_rows_stay_until_the_next_build(built, api):
    result = built.write({"expectations/marts/a.yml": POSITIVE}).run()
    assert values(built) == {"a": 1, "a2": -2, "below": 1, "apart": 2}
    assert [result.statuses[name] for name in ("suite:a", "a", "below")] == ["failed", "failed", "blocked"]
    assert result.nodes["a"]["blocked_by"] == result.nodes["below"]["blocked_by"] == ["suite:shop-prod.marts.a"]
    run_id = result.json["flow_run_id"]
    assert "1 root cause: suite:marts.a." in api.flow_run(run_id)["state"]["message"]
    assert api.task_runs(run_id)["suite:a"]["state_name"] == "Failed"

    rejected = f"SELECT n FROM `{result.nodes['a']['message'].split('`')[1]}`"
    assert built.rows(rejected) == [(-2,)]
    assert built.write({"data/raw/s.csv": "n\n3\n"}).run().code == 0
    assert built.cli("query", rejected).code == 1


def test_a_reader_never_sees_a_rejected_row_or_a_missing_table(built):
    built.write({"expectations/marts/a.yml": POSITIVE})
    request, signals, seen, done = Request(root=built.root), Signals(), set(), threading.Event()
    with prepare_run(request, connect, signals.stop) as run:

        def poll():
            while not done.wait(0.002):
                try:
                    seen.update(run.warehouse.query(Query("SELECT n FROM marts.a"), Stop()).values)
                except WarehouseError as error:
                    seen.add(str(error))

        reader = threading.Thread(target=poll)
        reader.start()
        try:
            run_flow(run, Caller(signals, print))
        finally:
            done.set()
            reader.join()
    assert run.days[0].progress.outcome("shop-prod.marts.a").status == "failed"
    assert seen == {(1,)}


def test_a_validation_query_and_a_mistyped_suite_block_what_they_guard(built):
    check = {"_checks/sum.sql": "SELECT SUM(n) AS n FROM marts.a", "_checks/sum.yml": POSITIVE}
    suites = {"marts/apart.yml": POSITIVE.replace("min_value", "min"), "marts/below.yml": POSITIVE}
    result = built.write({f"expectations/{path}": text for path, text in (check | suites).items()}).run()
    assert values(built) == {"a": -2, "a2": -2, "below": 1, "apart": 1}
    assert result.nodes["below"]["blocked_by"] == result.nodes["suite:below"]["blocked_by"] == ["check:sum"]
    assert result.nodes["apart"]["blocked_by"] == ["suite:shop-prod.marts.apart"]
    assert [error["path"] for error in result.json["errors"]] == ["expectations/marts/apart.yml"]


def test_guards_come_along_with_a_selected_mart_and_select_no_further_marts(built):
    suite = POSITIVE.replace("}}]", "}, severity: warning}]")
    built.write(
        {"expectations/_checks/c.sql": "FROM marts.apart", "expectations/_checks/c.yml": POSITIVE + "guards: a"}
    )
    result = built.write({"expectations/raw/s.yml": suite, "expectations/raw/t.yml": POSITIVE}).run("--select", "+a")
    assert (result.code, set(result.nodes)) == (0, {"a", "raw.s", "suite:raw.s", "check:c"})
    assert "suite:raw.s has warnings" in result.stderr


def test_a_project_without_suites_never_imports_great_expectations(folder, api, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    trace = finish(folder.marts(m="SELECT 1 AS n").start("run")).stderr
    assert "prefect" in trace
    assert "great_expectations" not in trace
