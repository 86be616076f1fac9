"""A bad week for two projects that share a server and a worker: every message, page and resolve, in order."""

import json
import re
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.helpers import Folder, eventually
from tests.loopback import Loopback
from tests.orchestration.site import Site, server_with_a_pool

# Where it is about noon, so that the week does not cross a midnight.
ZONE = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 12:+d}")
DAYS = {
    name: datetime.now(ZONE).date() + timedelta(days=n)
    for n, name in enumerate(["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"], -6)
}
SHARED = (
    f'timezone = "{ZONE}"\nconcurrency = 1\nsamples = true\ntargets.prod = {{}}\nalerts.heartbeat_timeout = "45s"\n'
)
SHOP = f"""{SHARED}name = "shop"
owners.growth = {{mention = "S0GROWTH", runbook = "https://wiki.example.com/growth"}}
owners.finance = {{mention = "U0FINANCE"}}
"""
GOOD, BAD = "SELECT 1 AS n", "SELECT ERROR('<!here> no') AS n"
HIDDEN = "it failed on the data. The whole error can quote values, so it is shown only on a terminal."
RECOVER = "prefect deployment run martflow-shop-build-marts/recovery"
RUNBOOK = "Runbook: https://wiki.example.com/growth\n"
ORDERS_KEY, CRASH_KEY = "martflow/shop/prod/failure/marts.orders", "martflow/shop/prod/crash"


class Week:
    def __init__(self, shop, ads, receiver):
        self.shop, self.ads, self._receiver, self._read = shop, ads, receiver, 0

    def night(self, day, site=None, **marts):
        site = site or self.shop
        offset = f"run_date_offset = {(DAYS[day] - DAYS['SUN']).days}"
        settings = (SHOP + offset, "shop-prod") if site is self.shop else (SHARED + offset, "ads-prod")
        site.folder.settings(*settings).marts(**marts)
        return site.start("daily", date=str(DAYS[day]))

    def heard(self, **expected):
        """Each channel got just this since the last call. Returns the first command that Slack advised."""
        count = self._read + sum(map(len, expected.values()))
        give_up_at = time.monotonic() + 150
        while len(self._requests()) < count and time.monotonic() < give_up_at:
            time.sleep(0.2)
        requests, found = self._requests()[self._read :], defaultdict(list)
        self._read += len(requests)
        for each in requests:
            found[each.path.strip("/").removesuffix("-s3cret").replace("/", "_")].append(_worded(each.body))
        assert dict(found) == expected, json.dumps(found, indent=1)
        texts = "\n".join(each.body.get("text", "") for each in requests)
        return next(iter(re.findall("prefect deployment run [^`\n]*", texts)), None)

    def _requests(self):
        return [each for each in self._receiver.requests if "ping" not in each.path]


def _worded(body):
    if "event_action" in body:
        text = f"{body['event_action']} {body['dedup_key']} {body.get('payload', {}).get('summary', '')}".strip()
    else:
        text = f"summary {body['text'].partition('. ')[0]}" if "blocks" in body else body["text"]
    for name, day in DAYS.items():
        text = text.replace(str(day), name)
    text = re.sub(r"(?<=for SAT: ).*s of work remain", "WHY", text)
    return re.sub(r"http://127\S+/flow-run/[\w-]+", "LINK", text)


def failed(mart, day, since=None, page=None):
    """The Slack message, or the page with this key."""
    who, ping, runbook, below = {
        "scratch": ("", "", "", "no other mart"),
        "funnel": (" (owner growth)", "<!subteam^S0GROWTH> ", RUNBOOK, "no other mart"),
        "orders": (" (owner finance)", "<@U0FINANCE> ", "", "1 mart: marts.report"),
    }[mart]
    headline = f"[shop, prod] marts.{mart}{who} failed for {day}. It holds back {below}."
    headline += f" It has been failing since {since}." if since else ""
    cause, command = f"sql/{mart}.sql:1:1: <!here> no", f"{RECOVER} -p date={day} -p target=prod"
    if page:
        return f"trigger {page} {headline} sql/{mart}.sql:1:1: {HIDDEN} Once it is mended, run: {command} LINK"
    cause = cause.replace("<", "&lt;").replace(">", "&gt;")
    return f"{ping}{headline}\n```{cause}```\nOnce it is mended, run:\n```{command}```\n{runbook}LINK"


def mended(who, day, since):
    return f"[shop, prod] Resolved: marts.{who} succeeded for {day}. It had been failing since {since}.\nLINK"


def summary(day, result, project="shop"):
    return f"summary [{project}, prod] {day} {result}"


def unspoken(*lines):
    """What the automations send: to Slack, and to the pager."""
    return "\n".join([*lines, "LINK"]), " ".join(["trigger", CRASH_KEY, *lines, "LINK"])


@pytest.fixture
def week(tmp_path):
    shop, ads = Folder(tmp_path / "shop").settings(SHOP), Folder(tmp_path / "ads").settings(SHARED, "ads-prod")
    shop.marts(scratch=GOOD, funnel=GOOD, orders=GOOD, report="FROM marts.orders")
    shop.write(
        {
            "sql/scratch.yml": "page: false",
            "sql/funnel.yml": "owner: growth",
            "sql/orders.yml": "owner: finance",
        }
    )
    with server_with_a_pool(tmp_path) as api, Loopback() as receiver:
        sites = Site(shop, api, receiver).deploy(), Site(ads, api, receiver, "/ads").deploy()
        for owner in ("growth", "finance"):
            sites[0].secrets[f"MARTFLOW_SLACK_WEBHOOK_URL_{owner.upper()}"] = f"{receiver.url}/{owner}-s3cret"
        assert [each.setup().count("create") for each in sites] == [8, 6]
        assert [len(api.post(f"/{kind}/filter", {})) for kind in ("deployments", "automations")] == [8, 6]
        yield Week(*sites, receiver)


@pytest.mark.long
def test_the_right_people_hear_once_and_incidents_end(week):
    shop, ads = week.shop, week.ads
    with shop.worker():
        # A scratch mart wakes nobody. The other project has a mart of the same name, and its own trouble.
        runs = week.night("MON", scratch=BAD), week.night("MON", ads, orders=BAD)
        theirs = "[ads-prod, prod] marts.orders failed for MON. It holds back no other mart."
        recover = "prefect deployment run build-marts/recovery -p date=MON -p target=prod"
        week.heard(
            slack=[failed("scratch", "MON"), summary("MON", "failed")],
            ads_slack=[f"{theirs}\n```sql/orders.sql:1:1: &lt;!here&gt; no```\nOnce it is mended, run:\n```{recover}```\nLINK", summary("MON", "failed", "ads-prod")],
            ads_pager=[f"trigger martflow/ads-prod/prod/failure/marts.orders {theirs} sql/orders.sql:1:1: {HIDDEN} Once it is mended, run: {recover} LINK"],
        )  # fmt: skip
        assert [shop.ended(each) for each in runs] == ["FAILED"] * 2

        # One page, for the cause that holds back most.
        shop.ended(week.night("TUE", funnel=BAD, orders=BAD))
        week.heard(
            growth=[failed("funnel", "TUE")],
            finance=[failed("orders", "TUE")],
            slack=[failed("scratch", "TUE", since="MON"), summary("TUE", "failed")],
            pager=[failed("orders", "TUE", page=ORDERS_KEY).replace("report. ", "report. Also: marts.funnel. ")],
        )

        # The incident stays open while one of its causes does.
        shop.ended(week.night("WED", funnel=GOOD))
        week.heard(
            growth=[mended("funnel (owner growth)", "WED", "TUE")],
            finance=[failed("orders", "WED", since="TUE")],
            slack=[failed("scratch", "WED", since="MON"), summary("WED", "failed")],
            pager=[failed("orders", "WED", since="TUE", page=ORDERS_KEY)],
        )

        # The third night is the same incident. A Retry that fails rings again. The advice mends both.
        shop.ended(run_id := week.night("THU", scratch=GOOD))
        week.heard(
            finance=[failed("orders", "THU", since="TUE")],
            slack=[mended("scratch", "THU", "MON"), summary("THU", "failed")],
            pager=[failed("orders", "THU", since="TUE", page=ORDERS_KEY)],
        )
        shop.set_state(run_id, type="SCHEDULED", name="AwaitingRetry")
        advice = week.heard(
            finance=[failed("orders", "THU", since="TUE")],
            slack=[summary("THU", "failed")],
            pager=[failed("orders", "THU", since="TUE", page=f"{ORDERS_KEY}/2")],
        )
        shop.ended(run_id)
        shop.folder.marts(orders=GOOD)
        assert shop.ended(shop.paste(advice)) == "COMPLETED"
        week.heard(
            finance=[mended("orders (owner finance)", "THU", "TUE")],
            slack=[summary("THU", "succeeded")],
            pager=[f"resolve {ORDERS_KEY}", f"resolve {ORDERS_KEY}/2"],
        )

        # The code cannot be fetched, so no line of martflow runs.
        path = f"/deployments/{shop.ids['daily']}"
        pull_steps = shop.api.request("GET", path)["pull_steps"]
        nowhere = {"prefect.deployments.steps.git_clone": {"repository": (shop.folder.root / "gone").as_uri()}}
        shop.api.request("PATCH", path, {"pull_steps": [nowhere]})
        run_id = week.night("FRI")
        assert shop.ended(run_id) == "CRASHED"
        shop.api.request("PATCH", path, {"pull_steps": pull_steps})
        message, page = unspoken(
            f"[shop, prod] The run for FRI crashed before it started: {shop.api.flow_run(run_id)['state']['message']}",
            "Its log says why, such as a failed git_clone. Once that is mended, run:",
            f"""{RECOVER} -p date=FRI -p 'target="prod"'""",
        )
        assert shop.ended(shop.paste(week.heard(slack=[message], pager=[page]))) == "COMPLETED"
        ended = "[shop, prod] Resolved: the run for {} got to its end, where an earlier one had not.\nLINK"
        week.heard(slack=[ended.format("FRI"), summary("FRI", "succeeded")], pager=[f"resolve {CRASH_KEY}"])

        # A missed deadline, a failure and the worker's death each page, in one run.
        shop.folder.write({"sql/report.yml": 'deadline: "00:00"', "sql/_sources.yml": "raw.late: {wait: 1h, poll: 1s}"})
        run_id = week.night("SAT", funnel=BAD, orders="FROM raw.late")
        late = "[shop, prod] marts.report missed its deadline for SAT: WHY; due 00:00."
        deadline_key, funnel_key = "martflow/shop/prod/deadline/marts.report", "martflow/shop/prod/failure/marts.funnel"
        week.heard(
            growth=[failed("funnel", "SAT")],
            slack=[f"{late}\nLINK"],
            pager=[f"trigger {deadline_key} {late} LINK", failed("funnel", "SAT", page=funnel_key)],
        )
        # The other project's watchdog does not take that run for its own.
        ads.folder.settings(f"{SHARED}run_date_offset = -1", "ads-prod").write({"sql/orders.yml": 'deadline: "09:00"'})
        ads.start("watchdog")
        theirs = "[ads-prod, prod] marts.orders missed its deadline for SAT: no run has started; due 09:00."
        words, recover = (
            "See that the daily schedule is on and that a worker is up, then run:",
            recover.replace("MON", "SAT"),
        )
        sunday = week.night("SUN", funnel="FROM raw.late", orders=GOOD)
        queued, _ = unspoken(
            "[shop, prod] The run for SUN is queued behind an earlier run, which has not ended.",
            "To build it beside that one, run:",
            f"""{RECOVER} -p date=SUN -p 'target="prod"'""",
        )
        week.heard(
            slack=[queued],
            ads_slack=[f"{theirs}\n{words}\n```{recover}```"],
            ads_pager=[f"trigger martflow/ads-prod/prod/deadline/marts.orders {theirs} {words} {recover}"],
        )
        eventually(
            lambda: shop.api.post("/flow_runs/count", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}}) == 1
        )
    assert shop.ended(run_id) == "CRASHED"
    message, page = unspoken(
        "[shop, prod] The run for SAT crashed: Its heartbeats stopped.",
        "See that the worker is up and has enough memory. Once that is mended, run:",
        f"""{RECOVER} -p date=SAT -p 'target="prod"'""",
    )
    week.heard(slack=[message], pager=[page])

    # The queued run goes well, and ends all three incidents of its own project.
    shop.folder.write({"sql/report.yml": 'deadline: "23:59"'})
    with shop.worker():
        met = "[shop, prod] Resolved: marts.report met its deadline for SUN. It had been late since SAT.\nLINK"
        week.heard(slack=[met], pager=[f"resolve {deadline_key}"])
        shop.folder.write({"data/raw/late.csv": "n\n1\n"})
        assert shop.ended(sunday) == "COMPLETED"
    time.sleep(3)  # Whatever must not come has its chance.
    week.heard(
        growth=[mended("funnel (owner growth)", "SUN", "SAT")],
        slack=[ended.format("SUN"), summary("SUN", "succeeded")],
        pager=[f"resolve {funnel_key}", f"resolve {CRASH_KEY}"],
    )  # fmt: skip
    assert [each["name"][:-9] for each in shop.api.post("/variables/filter", {})] == ["martflow-incidents-prod"]
