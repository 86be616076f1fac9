"""When the watchdog runs, and how far back it asks. test_deployed.py has what it says."""

import uuid
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_CSRF_SUPPORT_ENABLED, temporary_settings

from martflow.orchestration.events import read_events, told_about
from martflow.orchestration.watchdog import watchdog
from martflow.planning.watchdog_times import GRACE, STEP, check_time, crons_for
from tests.helpers import eventually
from tests.loopback import Loopback
from tests.orchestration.workspace import SETTINGS, cron, request


@pytest.mark.parametrize(("zone", "day"), [("Asia/Kathmandu", 1), ("America/New_York", 9)])
def test_every_minute_of_a_day_is_checked_after_its_grace_and_within_a_quarter_of_an_hour(zone, day):
    midnight = datetime(2025, 3, day, tzinfo=ZoneInfo(zone))
    for due in (midnight + timedelta(minutes=minute) for minute in range(24 * 60)):
        assert GRACE <= check_time(due).astimezone(UTC) - due.astimezone(UTC) < GRACE + STEP


def test_deadlines_close_together_share_a_run_and_pings_are_six_hours_apart():
    deadlines = [datetime(2025, 3, 1, hour, minute, tzinfo=UTC) for hour, minute in [(6, 20), (6, 30), (9, 0)]]
    assert crons_for(deadlines, with_pings=False) == ["2 9 * * *", "32 6 * * *"]
    assert crons_for(deadlines, with_pings=True) == ["2 9 * * *", "32 0,6,12,18 * * *"]


@pytest.mark.parametrize(("covered", "active", "runs"), [(False, True, 1), (True, True, 0), (False, False, 0)])
@pytest.mark.slow
def test_the_watchdog_schedules_one_run_for_a_deadline_that_its_cron_leaves_out(workspace, covered, active, runs):
    zone = ZoneInfo("Asia/Tokyo")
    due = (datetime.now(zone) + timedelta(hours=3)).replace(second=0, microsecond=0)
    workspace.folder.settings(SETTINGS).write({"sql/report.yml": f'deadline: "{due:%H:%M}"'})
    (schedule,) = crons_for([due if covered else due + timedelta(hours=1)], with_pings=False)
    workspace.pool().deploy("watchdog", schedules=[cron(schedule, active=active)])
    parameters = {"target": "prod", "project_dir": str(workspace.folder.root)}
    with get_client(sync_client=True) as client:
        for _ in range(2):
            run = client.create_flow_run_from_deployment(workspace.ids["watchdog"], parameters=parameters)
            assert run_flow(watchdog, run, parameters, return_type="state").is_completed()
    ours = {"deployments": {"id": {"any_": [workspace.ids["watchdog"]]}}}
    found = request("POST", "/flow_runs/filter", ours)
    single = [each for each in found if each["state_type"] == "SCHEDULED" and not each["auto_scheduled"]]
    assert [(datetime.fromisoformat(each["expected_start_time"]), each["parameters"]) for each in single] == [
        (check_time(due), parameters)
    ] * runs


@pytest.mark.parametrize(("deadline", "days"), [("07:00", 4), ("12:00+4d", 5), ("23:59+6d", 6.75)])
def test_a_query_for_events_reaches_back_as_far_as_the_deadlines_need_and_never_seven_days(folder, deadline, days):
    project = folder.marts(a="SELECT 1").write({"sql/a.yml": f'deadline: "{deadline}"'}).load()
    with Loopback() as server:
        server.replies = [(200, {"events": [], "total": 0, "next_page": None})]
        with temporary_settings({PREFECT_API_URL: server.url, PREFECT_CLIENT_CSRF_SUPPORT_ENABLED: False}):
            told_about(project, date(2025, 3, 10), "prod")
    window = {key: datetime.fromisoformat(at) for key, at in server.requests[-1].body["filter"]["occurred"].items()}
    assert (window["until"] - window["since"]) / timedelta(days=1) == pytest.approx(days, abs=0.01)


def test_events_are_read_past_the_first_page(api):
    resource = {"prefect.resource.id": f"martflow.mart.{uuid.uuid4()}"}
    events = [
        {"id": str(uuid.uuid4()), "event": "martflow.test", "resource": resource, "occurred": str(datetime.now(UTC))}
        for _ in range(120)
    ]
    request("POST", "/events", events)
    wanted = {"resource": {"id": list(resource.values())}}
    eventually(
        lambda: {str(each.id) for each in read_events(wanted, timedelta(hours=1))} == {each["id"] for each in events}
    )
