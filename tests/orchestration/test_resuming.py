"""What an attempt makes of its run's past, and of an earlier attempt that is still alive. test_week.py has the rest."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from prefect import states
from prefect.client.orchestration import get_client
from prefect.exceptions import Abort
from prefect.flow_engine import run_flow

from martflow.flows import build_marts
from martflow.orchestration.events import RESUMING
from martflow.orchestration.resuming import Attempt, attempt_after
from martflow.run.pulse import Pulse
from martflow.warehouse.stop import Stop
from tests.helpers import eventually, on_both
from tests.orchestration.workspace import SETTINGS, request

AUTOMATIC, STOPPED = Attempt(is_automatic=True), Attempt(is_automatic=True, was_stopped=True)


@pytest.mark.parametrize(
    ("past", "expected"),
    [
        ("Running Crashed Resume Pending", AUTOMATIC),
        ("Pending Crashed Resume Pending", AUTOMATIC),
        ("Running Cancelling Crashed Resume Pending", STOPPED),
        ("Running Suspended Crashed Resume Pending", STOPPED),
        ("Running Cancelling Cancelled AwaitingRetry Pending Crashed Resume Pending", AUTOMATIC),
        ("Running Crashed AwaitingRetry Pending", Attempt()),
        ("Running Crashed Resume Pending Crashed AwaitingRetry Pending", Attempt()),
        ("Running Crashed Resume Pending Running Failed AwaitingRetry Pending", Attempt()),
    ],
)
def test_an_attempt_knows_whether_the_automation_started_it(past, expected):
    made = [states.Scheduled(name=RESUMING) if name == "Resume" else getattr(states, name)() for name in past.split()]
    assert attempt_after(made) == expected


@on_both
def test_a_pulse_is_felt_from_a_beat_until_several_are_missed(bench):
    pulse = Pulse(bench.warehouse, "run", every=600)
    assert not pulse.is_felt(Stop())
    pulse.beat()
    assert pulse.is_felt(Stop())
    assert not Pulse(bench.warehouse, "another run", every=600).is_felt(Stop())
    assert not Pulse(bench.warehouse, "run", every=1e-6).is_felt(Stop())


def resume(run_id):
    with get_client(sync_client=True) as client:
        run = client.read_flow_run(run_id)
    return run_flow(build_marts, flow_run=run, parameters=run.parameters, return_type="state")


@pytest.mark.slow
@pytest.mark.parametrize("earlier", ["dies", "ends the run"])
def test_a_resume_builds_nothing_beside_an_attempt_that_is_alive(nights, workspace, api, monkeypatch, earlier):
    nights.folder.settings(f'{SETTINGS}\nheartbeat_timeout = "40s"').marts(a="SELECT 1 AS n")
    path = f"/deployments/{workspace.ids['daily']}/create_flow_run"
    run_id = request("POST", path, {"state": {"type": "RUNNING"}})["id"]
    for state in ({"type": "CRASHED"}, {"type": "SCHEDULED", "name": RESUMING}):
        request("POST", f"/flow_runs/{run_id}/set_state", {"state": state})
    # One process at a time can open the local database, so the earlier attempt's beats are stood in for.
    looks, is_alive = [], [True]
    monkeypatch.setattr(Pulse, "is_felt", lambda *_: looks.append(time.time()) or is_alive[0])
    with ThreadPoolExecutor(1) as pool:
        resuming = pool.submit(copy_context().run, resume, run_id)
        try:
            eventually(lambda: len(looks) > 2)
            assert api.task_runs(run_id) == {}
            if earlier == "ends the run":
                request("POST", f"/flow_runs/{run_id}/set_state", {"state": {"type": "COMPLETED", "message": "Mine."}})
        finally:
            is_alive[0] = False
    if earlier == "dies":
        assert resuming.result().message.startswith("1 mart: 1 succeeded")
    else:
        assert isinstance(resuming.exception(), Abort)
        assert api.flow_run(run_id)["state"]["message"] == "Mine."
        assert api.artifacts(run_id) == {}
