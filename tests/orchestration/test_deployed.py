"""The repository's own prefect.yaml, on a real server with a real process worker and loopback receivers."""

import json
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from benchmarks.proxy import Proxy
from tests.helpers import Folder, eventually, finish
from tests.loopback import Loopback
from tests.orchestration.site import Site, server_with_a_pool

pytestmark = pytest.mark.slow
NASTY = 'it\'s "broken" <!channel>\n{{url}} <http://evil|click>'
SETTINGS = 'samples = true\n[tool.martflow.targets.prod]\n[tool.martflow.alerts]\nheartbeat_timeout = "45s"'

LATE, ARRIVED = {"sql/_sources.yml": "raw.late: {wait: 5m, poll: 0.5s}"}, {"data/raw/late.csv": "n\n1\n"}
# Where it is about noon, so that no deadline falls on another day than its run.
ZONE = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 12:+d}")


def deadline_in(minutes):
    return f'deadline: "{datetime.now(ZONE) + timedelta(minutes=minutes):%H:%M}"'


class Heard(Site):
    def ended(self, run_id, alerts=0, pages=0):
        """Automations act a little later, so this also waits for that many of each."""
        state = super().ended(run_id)
        eventually(lambda: len(self.alerts()) >= alerts and len(self.pages()) >= pages)
        time.sleep(3)  # Whatever must not come has its chance.
        return state

    def alerts(self, containing=""):
        return [
            each["text"]
            for each in self.receiver.bodies("/slack-s3cret")
            if "blocks" not in each and containing in each["text"] and "Resolved" not in each["text"]
        ]

    def summaries(self):
        return [each for each in self.receiver.bodies("/slack-s3cret") if "blocks" in each]

    def pages(self):
        return [each for each in self.receiver.bodies("/pager") if each["event_action"] == "trigger"]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("deployed") / "project").settings(SETTINGS)
    with server_with_a_pool(folder.root) as api, Loopback() as receiver:
        site = Heard(folder, api, receiver).deploy()
        assert site.setup("--dry-run", secrets=False) == ["left out"] * 5 + ["create"] * 2
        assert site.setup() == ["create"] * 7
        yield site


@pytest.fixture
def idle(deployed):
    shutil.rmtree(deployed.folder.root / "sql")
    shutil.rmtree(deployed.folder.root / ".martflow/warehouses", ignore_errors=True)
    shutil.rmtree(deployed.folder.root / "data", ignore_errors=True)
    deployed.folder.settings(SETTINGS).marts(fine="SELECT 1 AS n").root.joinpath("data").mkdir()
    for incident in deployed.api.post("/variables/filter", {}):
        deployed.api.request("DELETE", f"/variables/{incident['id']}")
    deployed.receiver.requests.clear()
    return deployed


@pytest.fixture
def site(idle):
    with idle.worker():
        yield idle


def test_setup_changes_nothing_the_second_time_and_it_all_fits_in_four_and_four(deployed):
    assert deployed.setup() == ["unchanged"] * 7
    assert deployed.python("blocks/save_automations.py").count("unchanged") == 4
    assert [len(deployed.api.post(f"/{kind}/filter", {})) for kind in ("deployments", "automations")] == [4, 4]


def test_three_failures_make_three_messages_one_summary_and_one_page_and_retry_redoes_only_them(site):
    failing = {f"bad{n}": f"SELECT ERROR({json.dumps(NASTY)}) AS n" for n in range(3)}
    site.folder.marts(**failing, **{f"below{n}": f"FROM marts.bad{n % 3}" for n in range(10)})
    site.folder.write({"sql/bad0.yml": "owner: growth"})
    run_id = site.start("daily")
    assert site.ended(run_id, alerts=3, pages=1) == "FAILED"
    assert (len(site.alerts("failed for")), len(site.summaries()), len(site.pages())) == (3, 1, 1)
    assert len(site.alerts()) == 3
    (text,) = site.alerts("owner growth")
    for expected in (
        "holds back 4 marts",
        "```prefect deployment run build-marts/recovery -p date=",
        'it\'s "broken" &lt;!channel&gt;',
        "{{url}} &lt;http://evil|click&gt;",
        run_id,
    ):
        assert expected in text
    assert (site.pages()[0]["dedup_key"], site.pages()[0]["routing_key"]) == (
        "martflow/shop-prod/prod/failure/marts.bad0",
        "key-s3cret",
    )
    events = site.api.post("/events/filter", {"filter": {"event": {"prefix": ["martflow."]}}})
    assert "s3cret" not in json.dumps(
        [site.alerts(), site.summaries(), site.api.logs(run_id), site.api.artifacts(run_id), events]
    )

    assert "Traceback" not in json.dumps(site.api.logs(run_id))
    (labels,) = [each["resource"] for each in events["events"] if each["event"] == "martflow.page"]
    assert [labels[f"martflow.{name}"] for name in ("owner", "project", "target")] == ["growth", "shop-prod", "prod"]

    site.receiver.requests.clear()
    site.folder.marts(**dict.fromkeys(failing, "FROM raw.late")).write(LATE)
    site.set_state(run_id, type="SCHEDULED", name="AwaitingRetry")
    eventually(lambda: site.api.artifacts(run_id)["martflow-summary"].startswith("## Out of date"))
    site.folder.write(ARRIVED)
    assert site.ended(run_id) == "COMPLETED"
    assert "13 succeeded, 1 skipped" in site.api.flow_run(run_id)["state"]["message"]
    assert site.api.post("/artifacts/count", {"artifacts": {"flow_run_id": {"any_": [run_id]}}}) == 3
    assert (site.alerts("failed"), len(site.summaries()), site.pages()) == ([], 1, [])


def test_a_failure_in_a_sandbox_tells_slack_and_pages_nobody(site):
    site.folder.marts(bad="SELECT (").settings(
        f'{SETTINGS}\n[tool.martflow.targets.stage]\nwrite_to = "stage_{{dataset}}"'
    )
    assert site.ended(site.start("daily", target="stage"), alerts=1) == "FAILED"
    assert (len(site.alerts("failed for")), site.pages()) == (1, [])


def test_the_watchdog_alerts_once_for_a_run_that_never_started_and_pings(site):
    site.folder.settings(f'timezone = "{ZONE}"\nrun_date_offset = -400\n{SETTINGS}')
    site.folder.write({"sql/fine.yml": deadline_in(minutes=-5)})
    assert [site.ended(site.start("watchdog"), alerts=1, pages=1) for _ in range(2)] == ["COMPLETED"] * 2
    (alert,) = site.alerts()
    assert "marts.fine missed its deadline" in alert
    assert "no run has started" in alert
    assert (len(site.pages()), len(site.receiver.bodies("/ping-s3cret"))) == (1, 2)
    assert not (site.folder.root / ".martflow/warehouses").exists()


def test_the_watchdog_leaves_alone_a_deadline_that_was_added_after_the_date_was_built(site):
    site.folder.settings(f'timezone = "{ZONE}"\nrun_date_offset = -300\n{SETTINGS}')
    assert site.ended(site.start("daily")) == "COMPLETED"
    site.folder.write({"sql/fine.yml": deadline_in(minutes=-5)})
    assert site.ended(site.start("watchdog")) == "COMPLETED"
    assert (site.alerts("deadline"), site.pages()) == ([], [])


def test_pause_and_resume_builds_nothing_twice_and_pages_nobody(site):
    site.folder.marts(report="FROM raw.late").write(LATE)
    run_id = site.start("daily")
    eventually(lambda: "1 of 3 done" in site.api.artifacts(run_id).get("martflow-progress", ""))
    site.set_state(run_id, type="PAUSED", name="Suspended", state_details={"pause_reschedule": True}, force=True)
    eventually(lambda: "stopped" in site.api.artifacts(run_id).get("martflow-summary", ""))
    eventually(lambda: "Finished in state Suspended" in json.dumps(site.api.logs(run_id)))
    site.folder.write(ARRIVED)
    site.api.post(f"/flow_runs/{run_id}/resume", {})
    assert site.ended(run_id) == "COMPLETED"
    assert "2 marts: 1 succeeded, 1 skipped" in site.api.flow_run(run_id)["state"]["message"]
    assert (site.alerts("failed"), site.pages()) == ([], [])


def test_while_prefect_hangs_a_deployed_run_builds_and_pages_and_afterwards_prefect_has_it_all(idle):
    idle.folder.marts(report="FROM raw.late", worse="SELECT ERROR('no') AS n FROM raw.late").write(LATE)
    run_id = idle.start("recovery")
    with Proxy(idle.api.url) as proxy:
        environment = idle.environment | {"PREFECT_API_URL": f"http://{proxy.host}/api"}
        with subprocess.Popen([sys.executable, "-m", "prefect.engine", run_id], env=environment) as engine:
            try:
                eventually(lambda: "waiting" in idle.api.artifacts(run_id).get("martflow-progress", ""))
                proxy.go_down("hangs")
                idle.folder.write(ARRIVED)
                (summary,) = eventually(idle.summaries)
                assert "3 marts: 2 succeeded, 1 failed" in summary["text"]
                assert (len(idle.alerts("marts.worse failed")), len(idle.pages())) == (1, 1)
                proxy.come_back()
                assert idle.ended(run_id) == "FAILED"
            finally:
                engine.kill()
    assert "marts.worse" in idle.api.artifacts(run_id)["martflow-summary"]
    assert "marts.worse" in json.dumps(idle.api.post("/variables/filter", {}))
    assert (len(idle.alerts("failed")), len(idle.pages())) == (1, 1)


def test_a_run_from_a_laptop_tells_nobody(deployed):
    deployed.receiver.requests.clear()
    result = finish(
        deployed.folder.settings(SETTINGS).marts(bad="SELECT (").start("run", "-s", "bad", env=deployed.environment)
    )
    time.sleep(4)
    assert (result.code, deployed.receiver.requests) == (1, [])
