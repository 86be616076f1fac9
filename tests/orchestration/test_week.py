"""A bad week on a real server and worker: every message, page and resolve. Its projects live through it side by side."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import datetime, timedelta

import pytest
from google.cloud import pubsub_v1

from martflow.orchestration.deploy.listen import start_runs
from martflow.warehouse.stop import Stop, StoppedError
from tests.alerts.pubsub_server import small_server
from tests.helpers import eventually, git
from tests.orchestration.week import DAYS, ZONE, teams

# A crashed run is resumed after 30 s, and pages if it is not under way after 90 s.
QUICK = 'alerts.heartbeat_timeout = "60s"'
OWNERS = """
owners.growth = {mention = "S0GROWTH", runbook = "https://wiki.example.com/growth"}
owners.finance = {mention = "U0FINANCE"}"""
GOOD, BAD = "SELECT 1 AS n", "SELECT ERROR('<!here> no') AS n"
POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]"
HIDDEN = "it failed on the data. The whole error can quote values, so it is shown only on a terminal."
KILLED = "Process exited with status code: -9."
NOT_RESUMED = "No resume got under way within 1m30s. "
CHECK_THE_WORKER = "See that the worker is up and has enough memory. "


def recover(team, day):
    return f"prefect deployment run martflow-{team.name}-build-marts/recovery -p date={day} -p target=prod"


def said(team, *lines):
    return "\n".join([f"[{team.name}, prod] {lines[0]}", *lines[1:], "LINK"])


def page(team, key, *parts):
    return " ".join([f"trigger martflow/{team.name}/prod/{key} [{team.name}, prod]", *parts, "LINK"])


def resolve(team, key):
    return f"resolve martflow/{team.name}/prod/{key}"


def summary(team, day, result):
    return f"summary [{team.name}, prod] {day} {result}"


def resumed(team, day, cause):
    promise = "It is being resumed. Nobody is paged unless that fails or a deadline is at risk."
    return said(team, f"The run for {day} crashed: {cause}", promise)


def unspoken(team, day, news, advice, key="crash"):
    """What the automations send for a run that cannot speak."""
    command = recover(team, day).replace("target=prod", """'target="prod"'""")
    lines = [f"The run for {day} {news}", f"{advice}Once that is mended, run:", command]
    return {"slack": [said(team, *lines)], "pager": [page(team, key, *lines)]}


def broken(team, mart, day, owner=None, since=""):
    """The Slack message, and the words of the page."""
    headline = (
        f"marts.{mart}{f' (owner {owner})' if owner else ''} failed for {day}. It holds back no other mart.{since}"
    )
    cause, command = f"sql/{mart}.sql:1:1:", recover(team, day)
    message = said(team, headline, f"```{cause} &lt;!here&gt; no```", "Once it is mended, run:", f"```{command}```")
    return message, f"{headline} {cause} {HIDDEN} Once it is mended, run: {command}"


def way_out(team, day, node):
    waiver = f"""{recover(team, day)} -p 'waive=["{node}"]' -p 'waived_by=""' -p 'reason=""'"""
    words = "To let it pass instead, fill in your name and the reason:"
    return "Once it is mended, run:", f"```{recover(team, day)}```", words, f"```{waiver}```"


@contextmanager
def listening(team):
    """Yields a function that says that a date is loaded, and returns what `listen` made of that."""
    lines, stop = [], Stop()

    def listen():
        with suppress(StoppedError):
            start_runs(team.folder.load(), "loads", "build-marts/daily", lines.append, stop)

    def loaded(day):
        before, data = len(lines), json.dumps({"date": str(DAYS[day])}).encode()
        pubsub_v1.PublisherClient().publish("projects/shop-prod/topics/loads", data).result()
        return eventually(lambda: lines[before:])[0].split(": ")[1].removesuffix(f" for {DAYS[day]}.")

    with ThreadPoolExecutor(1) as pool:
        listener = pool.submit(copy_context().run, listen)
        try:
            eventually(lambda: lines or listener.done())
            yield loaded
        finally:
            stop.request()
        listener.result()


def monday_a_late_source_rings_once_and_messages_share_a_run(shop):
    shop.on("MON").folder.marts(report="FROM raw.late")
    shop.folder.write({"sql/report.yml": 'deadline: "00:00"', "sql/_sources.yml": "raw.late: {wait: 18s, poll: 1s}"})
    with listening(shop) as loaded:
        run_id = loaded("MON").removeprefix("run ")
        assert loaded("MON") == f"run {run_id} is waiting already"
        late = "marts.report missed its deadline for MON: waiting for raw.late since TIME; SOME of work follow once that has come; due 00:00."
        shop.heard(slack=[said(shop, late)], pager=[page(shop, "deadline/marts.report", late)])
        # The run has read its other sources by now. One more run follows it, and nobody is advised to start a third.
        follow_up, _, followed = loaded("MON").removeprefix("run ").partition(" follows run ")
        assert followed == run_id
        assert loaded("MON") == f"run {follow_up} is waiting already"
    shop.ended(follow_up, "AwaitingConcurrencySlot")
    shop.set_state(follow_up, type="CANCELLED")
    assert '"State": "to come", "Cause or result": "waits for raw.late"' in shop.shows(run_id, "nodes", "waits for")
    wanted = {"flow_run_id": {"any_": [run_id]}, "key": {"any_": ["martflow-nodes"]}}
    assert shop.api.post("/artifacts/filter", {"artifacts": wanted})[0]["description"].startswith("As of ")
    headline = "raw.late failed for MON. It holds back 1 mart: marts.report."
    cause = "```not ready after waiting 18s. Last seen: sql/report.sql:1:6: no table raw.late.```"
    shop.heard(slack=[said(shop, headline, cause, *way_out(shop, "MON", "raw.late")), summary(shop, "MON", "failed")])
    shop.ended(run_id, "Failed")


def tuesday_a_slow_api_loses_no_owner_and_a_waiver_needs_a_person(shop, proxy):
    files = {"sql/funnel.yml": "owner: growth", "sql/orders.yml": "owner: finance", "sql/scratch.yml": "page: false"}
    shop.folder.write(files | {"expectations/marts/funnel.yml": POSITIVE, "sql/report.yml": 'deadline: "23:59"'})
    shop.folder.write({"data/raw/late.csv": "n\n1\n"})
    proxy.delay = 12
    run_id = shop.night("TUE", funnel="SELECT -1 AS n", orders=BAD, scratch=BAD)
    rejected = "suite:marts.funnel (owner growth) failed for TUE. It holds back 1 mart: marts.funnel."
    place, rule = "expectations/marts/funnel.yml:1:16:", "n values must be greater than or equal to 0."
    detail = f"```1 of 1 expectation not met.\n{place} failed: {rule}\n  observed: 1 of 1 row unexpected (100%)\n  such as: -1\n  rows: SQL```"
    runbook = "Runbook: https://wiki.example.com/growth"
    gist = f"1 of 1 expectation not met. {place} {rule} Observed: 1 of 1 row unexpected (100%)."
    orders, orders_page = broken(shop, "orders", "TUE", "finance")
    commands = shop.heard(
        growth=["<!subteam^S0GROWTH> " + said(shop, rejected, detail, *way_out(shop, "TUE", "suite:marts.funnel"), runbook)],
        finance=[f"<@U0FINANCE> {orders}"],
        slack=[
            said(shop, "Resolved: raw.late succeeded for TUE. It had been failing since MON."),
            said(shop, "Resolved: marts.report met its deadline for TUE. It had been late since MON."),
            broken(shop, "scratch", "TUE")[0],
            summary(shop, "TUE", "failed"),
        ],
        pager=[
            resolve(shop, "deadline/marts.report"),
            page(shop, "failure/suite:marts.funnel", rejected, "Also: marts.orders.", gist, "Once it is mended, run:", recover(shop, "TUE")),
        ],
    )  # fmt: skip
    proxy.delay = 0
    shop.ended(run_id, "Failed")

    (waiver,) = [each for each in commands if "waive" in each]
    blank = subprocess.run([sys.executable, "-m", *shlex.split(waiver)], env=shop.environment, capture_output=True)
    assert blank.returncode == 1
    assert b"should be non-empty" in b" ".join((blank.stdout + blank.stderr).split())
    shop.folder.marts(scratch=GOOD)
    run_id = shop.paste(waiver.replace('waived_by=""', "waived_by=Aiko").replace('reason=""', "reason=refund day"))
    waived = "suite:marts.funnel (owner growth)"
    shop.heard(
        growth=[
            said(shop, f"Waiver by Aiko for TUE: {waived}. Nothing is held back.", detail.replace("```1", "```waived: refund day\n1")),
            said(shop, f"Resolved: {waived} was waived for TUE. It had been failing since TUE."),
        ],
        finance=[f"<@U0FINANCE> {orders}"],
        slack=[said(shop, "Resolved: marts.scratch succeeded for TUE. It had been failing since TUE."), summary(shop, "TUE", "failed")],
        pager=[page(shop, "failure/marts.orders", orders_page)],
    )  # fmt: skip
    shop.ended(run_id, "Failed")
    assert "waive=" not in shop.shows(run_id, "summary", "To go on from here")
    recorded = "SELECT waived_by, waiver_reason FROM martflow.node_outcomes WHERE status = 'waived'"
    query = shop.python("-m", "martflow", "query", "--json", "--target", "prod", recorded)
    assert json.loads(query) == [{"waived_by": "Aiko", "waiver_reason": "refund day"}]


def the_shop(shop, proxy):
    monday_a_late_source_rings_once_and_messages_share_a_run(shop)
    tuesday_a_slow_api_loses_no_owner_and_a_waiver_needs_a_person(shop, proxy)


def wednesday_a_killed_run_is_resumed_and_wakes_nobody(stock):
    stock.folder.write({"sql/_sources.yml": "raw.late: {wait: 1h, poll: 1s}"})
    run_id = stock.night("WED", report="FROM raw.late")
    stock.shows(run_id, "progress", "1 of 3 done, 1 waiting")
    stock.kill(run_id)
    left = stock.shows(run_id, "progress", f"## {DAYS['WED']} on prod died with 1 of 3 done\n")
    assert "### Was waiting" in left
    assert recover(stock, DAYS["WED"]) in left
    stock.folder.write({"data/raw/late.csv": "n\n1\n"})
    ended = said(stock, "Resolved: the run for WED had not got to its end, and has now succeeded.")
    stock.heard(
        slack=[resumed(stock, "WED", KILLED), ended, summary(stock, "WED", "succeeded")],
        pager=[resolve(stock, "crash")],
    )
    stock.ended(run_id, "Completed")
    assert stock.states(run_id) == ["Running", "Crashed", "AwaitingResume", "Running", "Completed"]
    assert "2 marts: 1 succeeded, 1 skipped" in stock.api.flow_run(run_id)["state"]["message"]


def thursday_broken_settings_page_with_their_commit_and_friday_is_not_called_resolved(ads):
    ads.folder.write({"pyproject.toml": '[tool.martflow]\nproject = "ads-prod\n'})
    git(ads.folder.root, "commit", "-am", "Tidy the settings")
    run_id = ads.start("daily", date=str(DAYS["THU"]))
    cause = (
        "pyproject.toml:2:20: not valid TOML: Illegal character '\\n'. Check the quotes and brackets; text needs "
        "straight quotes. The file was last changed in commit HASH by A (Tidy the settings)."
    )
    ads.heard(**unspoken(ads, "THU", f"failed before it started: Nothing was built: {cause}", ""))
    ads.until(lambda: "Tidy the settings" in json.dumps(ads.api.logs(run_id)))

    ads.ended(ads.night("FRI", clicks=BAD), "Failed")
    message, words = broken(ads, "clicks", "FRI")
    ads.heard(
        slack=[message, summary(ads, "FRI", "failed")],
        pager=[page(ads, "failure/marts.clicks", words), resolve(ads, "crash")],
    )
    assert ads.states(run_id) == ["Failed"]


def saturday_code_that_cannot_be_fetched_is_tried_twice_and_pages_once(mail):
    path = f"/deployments/{mail.ids['daily']}"
    pull_steps = mail.api.request("GET", path)["pull_steps"]
    nowhere = {"prefect.deployments.steps.git_clone": {"repository": (mail.folder.root / "gone").as_uri()}}
    mail.api.request("PATCH", path, {"pull_steps": [nowhere]})
    run_id = mail.night("SAT")
    cause = "Process exited with status code: 1. Process exited with a general error."
    mail.heard(slack=[resumed(mail, "SAT", cause)])
    where = "The cause, such as a failed git_clone, is in its log or else in the worker's own output. "
    mail.heard(**unspoken(mail, "SAT", f"crashed before it started: {cause}", NOT_RESUMED + where))

    mail.api.request("PATCH", path, {"pull_steps": pull_steps})
    mail.night("SUN")
    ended = said(mail, "Resolved: the run for SAT had not got to its end, and the run for SUN has succeeded since.")
    mail.heard(
        slack=[ended, summary(mail, "SUN", "succeeded")], pager=[resolve(mail, "crash"), resolve(mail, "crash/ID")]
    )
    assert mail.states(run_id) == ["Crashed", "AwaitingResume", "Crashed"]


def sunday_a_resumed_run_pages_for_a_deadline_at_risk_and_for_a_second_crash(ops):
    due = f"{datetime.now(ZONE) + timedelta(minutes=9):%H:%M}"
    ops.folder.marts(report="FROM raw.late")
    ops.folder.write({"sql/report.yml": f'deadline: "{due}"', "sql/_sources.yml": "raw.late: {wait: 1h, poll: 1s}"})
    run_id = ops.running("daily")
    ops.beat_once(run_id)
    at_risk = f"marts.report may miss its deadline for SUN: waiting for raw.late since TIME; SOME of work follow once that has come; due {due}."
    ops.heard(
        slack=[resumed(ops, "SUN", "Its heartbeats stopped."), said(ops, at_risk)],
        pager=[page(ops, "deadline/marts.report", at_risk)],
    )
    ops.kill(run_id)
    ops.heard(**unspoken(ops, "SUN", f"crashed again: {KILLED}", CHECK_THE_WORKER, "crash/ID"))
    assert ops.states(run_id) == ["Running", "Crashed", "AwaitingResume", "Running", "Crashed"]


def only_a_daily_run_that_nobody_stopped_is_resumed(care):
    cancelled = care.running("daily", date=str(DAYS["MON"]))
    care.api.request("PATCH", f"/flow_runs/{cancelled}", {"infrastructure_pid": "elsewhere"})
    care.set_state(cancelled, type="CANCELLING")
    care.set_state(cancelled, force=True, type="CRASHED", message="Gone.")
    care.heard(slack=[resumed(care, "MON", "Gone.")])
    care.ended(cancelled, "Cancelled")
    assert care.api.artifacts(cancelled) == {}


def a_crashed_backfill_or_recovery_stays_as_it_is(hand):
    recovery = hand.running("recovery", date=str(DAYS["TUE"]), waive=["raw.s"], reason="late", waived_by="Aiko")
    hand.set_state(recovery, type="CRASHED", message="Gone.")
    hand.heard(**unspoken(hand, "TUE", "crashed: Gone.", CHECK_THE_WORKER))
    repair = hand.running("backfill")
    hand.set_state(repair, type="CRASHED", message="Gone.")
    command = """prefect deployment run martflow-hand-backfill/backfill -p resume=true -p 'target="prod"'"""
    hand.heard(slack=[said(hand, "The repair crashed: Gone.", f"{CHECK_THE_WORKER}Once that is mended, run:", command)])

    # With the automation paused, a daily run stays crashed too, and pages.
    (automation,) = hand.api.post("/automations/filter", {"automations": {"name": {"any_": ["martflow-hand-resume"]}}})
    hand.api.request("PATCH", f"/automations/{automation['id']}", {"enabled": False})
    daily = hand.running("daily", date=str(DAYS["WED"]))
    hand.set_state(daily, type="CRASHED", message="Gone.")
    hand.heard(**unspoken(hand, "WED", "crashed: Gone.", NOT_RESUMED + CHECK_THE_WORKER))
    assert [hand.states(each) for each in (recovery, repair, daily)] == [["Running", "Crashed"]] * 3


def a_resume_that_no_worker_takes_pages(idle):
    idle.api.post("/work_pools/", {"name": "deserted", "type": "process"})
    idle.api.request("PATCH", f"/deployments/{idle.ids['daily']}", {"work_pool_name": "deserted"})
    run_id = idle.running("daily", date=str(DAYS["THU"]))
    name = idle.api.flow_run(run_id)["name"]
    advice = "It keeps running. Its artifact martflow-progress says what it is waiting for."
    idle.heard(slack=[said(idle, f"The run {name} has not finished within its SLA of 10s. {advice}")])
    idle.set_state(run_id, type="CRASHED", message="Gone.")
    idle.heard(slack=[resumed(idle, "THU", "Gone.")])
    idle.heard(**unspoken(idle, "THU", "crashed: Gone.", NOT_RESUMED + CHECK_THE_WORKER))
    assert idle.states(run_id) == ["Running", "Crashed", "AwaitingResume"]


@pytest.mark.slow
def test_the_right_people_hear_the_truth_once_and_chores_wake_nobody(tmp_path, monkeypatch):
    stories = {
        "stock": wednesday_a_killed_run_is_resumed_and_wakes_nobody,
        "ads": thursday_broken_settings_page_with_their_commit_and_friday_is_not_called_resolved,
        "mail": saturday_code_that_cannot_be_fetched_is_tried_twice_and_pages_once,
        "ops": sunday_a_resumed_run_pages_for_a_deadline_at_risk_and_for_a_second_crash,
        "care": only_a_daily_run_that_nobody_stopped_is_resumed,
        "hand": a_crashed_backfill_or_recovery_stays_as_it_is,
        "idle": a_resume_that_no_worker_takes_pages,
    }
    settings = {"shop": OWNERS} | dict.fromkeys(stories, QUICK) | {"idle": f'{QUICK}\nalerts.sla = "10s"'}
    with small_server() as port, teams(tmp_path, **settings) as (proxy, made), ThreadPoolExecutor(len(made)) as pool:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{port}")
        counts = [len(made["shop"].api.post(f"/{kind}/filter", {})) for kind in ("deployments", "automations")]
        assert counts == [4 * len(made)] * 2
        lived = [pool.submit(copy_context().run, the_shop, made["shop"], proxy)]
        lived += [pool.submit(story, made[name]) for name, story in stories.items()]
        if failures := [error for each in lived if (error := each.exception())]:
            raise BaseExceptionGroup("the week went otherwise", failures)
        for team in made.values():
            team.heard()
