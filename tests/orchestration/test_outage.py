"""Runs whose Prefect API goes away, and runs that die. benchmarks/outage.py times the first."""

import os
import re
import uuid
from contextlib import ExitStack

import pytest
from prefect import flow
from prefect.concurrency._leases import maintain_concurrency_lease

from benchmarks.proxy import OUTAGES, Proxy
from martflow.orchestration.server.dead_runs import end_dead_runs
from martflow.orchestration.shield import shielded
from martflow.warehouse.stop import Stop
from tests.helpers import Folder, eventually, finish

pytestmark = pytest.mark.slow

SUITE = "expectations: [{type: expect_table_row_count_to_be_between, kwargs: {min_value: 1}}]"


def waiting(folder, url):
    """A run that has begun, and builds its marts once raw.late comes."""
    folder.marts(a="FROM raw.late", b="FROM marts.a").write({"sql/_sources.yml": "raw.late: {wait: 5m, poll: 0.2s}"})
    process = folder.start("run", "--json", env=os.environ | {"PREFECT_API_URL": url})
    process.said = ""
    while "waiting" not in process.said:
        process.said += process.stderr.readline() or pytest.fail(process.said)
    return process


def test_every_mart_builds_and_the_command_ends_as_usual_however_the_api_is_down(tmp_path, api):
    with ExitStack() as stack:
        runs = {}
        for outage in OUTAGES:
            folder = Folder(tmp_path / outage).marts(bad="SELECT ERROR('no') AS n FROM marts.a")
            folder.write({"expectations/marts/a.yml": SUITE, "expectations/marts/b.yml": SUITE})
            proxy = stack.enter_context(Proxy(api.url))
            runs[folder] = process = waiting(folder, f"http://me:hunter2@{proxy.host}/api")
            stack.callback(process.kill)
            proxy.go_down(outage)
            folder.write({"data/raw/late.csv": "n\n1\n"})
        for folder, process in runs.items():
            result = finish(process)
            assert (result.code, result.statuses["b"], result.statuses["bad"]) == (1, "succeeded", "failed")
            assert folder.rows("SELECT status FROM martflow.runs WHERE ended_at IS NOT NULL") == [("failed",)]
            assert not re.search("hunter2|Traceback|ERROR +\\||WARNING", process.said + result.stderr + result.stdout)
            (line,) = [line for line in result.stderr.splitlines() if "Prefect API" in line]
            assert "missed the artifacts, some states and logs of its tasks, the run's end" in line
            run_id = result.json["flow_run_id"]
            assert api.flow_run(run_id)["state_type"] == "RUNNING"
            end_dead_runs(folder.root, api.url)  # As `martflow ui` does.
            assert "1 root cause: marts.bad" in api.flow_run(run_id)["state"]["message"]


def test_the_next_command_ends_a_run_that_was_killed_and_leaves_a_live_one(folder, api):
    process = waiting(folder, api.url)
    try:
        run_id = api.latest_run(folder)["id"]
        eventually(lambda: api.task_runs(run_id))
        end_dead_runs(folder.root)
        assert api.flow_run(run_id)["state_type"] == "RUNNING"
    finally:
        process.kill()
        finish(process)
    assert folder.write({"data/raw/late.csv": "n\n1\n"}).run().code == 0
    assert [each["state_type"] for each in (api.flow_run(run_id), *api.task_runs(run_id).values())] == ["CRASHED"] * 2
    assert list((folder.root / ".martflow/prefect/runs").iterdir()) == []


def test_a_build_goes_on_when_prefect_cannot_renew_its_concurrency_slot(api):
    """Prefect's engine holds a deployment's slot in just this way. A lease that does not exist fails to renew."""

    @flow
    def losing_its_slot():
        from prefect.runtime import flow_run

        run_id, stop = flow_run.id, Stop()
        with maintain_concurrency_lease(uuid.uuid4(), 300, raise_on_lease_renewal_failure=True):
            shielded(lambda: eventually(lambda: stop.requested or "goes on without" in str(api.logs(run_id))), stop)
        return stop.requested

    assert losing_its_slot() is False
