import json
import os
import socket

import pytest

from tests.helpers import PrefectApi, finish


@pytest.mark.slow
def test_an_embedded_run_is_whole_in_the_ui_afterwards_and_the_next_run_uses_that_ui(folder):
    folder.marts(**{f"m{n}": "SELECT 1 AS n" for n in range(40)}, bad="SELECT (", below="FROM marts.bad")
    embedded = finish(folder.start("run", "--json"))
    assert embedded.code == 1
    assert "embedded" in embedded.stderr
    assert "Traceback" not in embedded.stderr

    ui = folder.start("ui", "--port", "0", "--json")
    try:
        api = PrefectApi(json.loads("".join(ui.stdout.readline() for _ in range(4)))["api_url"])
        states = [task["state_name"] for task in api.task_runs(embedded.json["flow_run_id"]).values()]
        assert sorted(states) == ["Blocked", *["Completed"] * 40, "Failed"]
        assert set(api.artifacts(embedded.json["flow_run_id"])) == {
            "martflow-progress",
            "martflow-summary",
            "martflow-nodes",
        }

        second = finish(folder.start("run", "--json", "--select", "m1"))
        assert "embedded" not in second.stderr
        assert api.flow_run(second.json["flow_run_id"])["state_type"] == "COMPLETED"
        assert "already running" in folder.cli("ui", "--port", "0").stderr
    finally:
        ui.terminate()
        stopped = finish(ui)
    assert stopped.code == 143
    assert "Traceback" not in stopped.stderr


@pytest.mark.slow
def test_an_api_that_does_not_answer_is_named_without_its_password(folder):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        environment = os.environ | {"PREFECT_API_URL": f"http://me:hunter2@{host}/api"}
        result = finish(folder.marts(m="SELECT 1 AS n").start("run", env=environment))
    assert result.code == 2
    assert f"the Prefect API at {host} cannot be used" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr


def test_a_taken_port_is_named(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = folder.cli("ui", "--port", str(taken.getsockname()[1]))
    assert result.code == 2
    assert "--port" in result.stderr
