import json
from dataclasses import replace
from datetime import timedelta

import pytest

from martflow.alerts import messages, slack
from martflow.alerts.alert import Alert, Origin
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Adjustments, make_plan
from martflow.planning.request import Request
from martflow.project.nodes import Kind
from martflow.reporting.slack import summary_message
from martflow.reporting.summary import DayResult, Summary
from martflow.run.standing import Standing
from martflow.state.verdicts import MartState, State, Verdict
from tests.helpers import DAY
from tests.loopback import Loopback
from tests.planning.stored import PARTITION


def summary_of(project, outcomes, **asked):
    day = DayResult(DAY, make_plan(project, project.marts, Adjustments()), outcomes, outcomes.keys())
    return Summary(project, Request(root=project.root, first=DAY, target="prod", **asked), [day], 61, "id")


def test_a_mass_failure_fits_slacks_limits_and_mentions_nobody(folder):
    folder.marts(**{f"m{n}": "SELECT 1" for n in range(300)}).write(
        {f"sql/m{n}.yml": f"owner: '<@U{n % 60}>'" for n in range(300)}
    )
    project = folder.load()
    outcomes = {
        node: Outcome(node, Kind.MART, Status.FAILED, "<!channel> <http://x|y> " + "&" * 5000) for node in project.marts
    }
    report = summary_of(project, outcomes)
    message = summary_message(report, None)
    texts = [block["text"]["text"] for block in message["blocks"]]
    assert (len(texts) <= 50, len(texts[0]) <= 150, max(map(len, texts)) <= 3000) == (True, True, True)
    assert "<" not in json.dumps(message)
    assert "martflow run --resume --date 2025-03-10 --target prod" in texts[-1]


def with_gaps(summary):
    """Every mart lacks the day before."""
    gap = DAY - timedelta(days=1)
    state = MartState({gap: Verdict(gap, State.MISSING)}, latest=DAY)
    return replace(summary, standing=Standing(dict.fromkeys(summary.project.marts, state)))


def test_a_summary_stays_under_ten_thousand_characters_and_cuts_no_command(folder):
    names = [f"m{n}_{'x' * 100}" for n in range(200)]
    settings = {f"sql/{name}.yml": f"{PARTITION}owner: {'o' * 90}{n % 20}" for n, name in enumerate(names)}
    project = folder.marts(**dict.fromkeys(names, "SELECT 1")).write(settings).load()
    outcomes = {node: Outcome(node, Kind.MART, Status.FAILED, "why " * 900) for node in project.marts}
    message = summary_message(with_gaps(summary_of(project, outcomes, select=["x"] * 300)), "http://link")
    assert len(json.dumps(message, ensure_ascii=False)) < 10_000
    lines = [line for block in message["blocks"][:-1] for line in block["text"]["text"].splitlines()]
    assert [line for line in lines if "--target" in line] == []
    assert lines[-1] == "The run's summary has the command to run."
    assert f"martflow status has {200 - sum('lacks 2025-03-09' in line for line in lines)} more." in lines
    assert sum("10 root causes" in line for line in lines) == 8


def test_a_lone_cause_keeps_its_advice(folder):
    project = folder.marts(a="SELECT 1").load()
    outcomes = {
        node: Outcome(node, Kind.MART, Status.FAILED, "long " * 80 + "Add --allow-rollback.") for node in project.marts
    }
    blocks = summary_message(summary_of(project, outcomes), None)["blocks"]
    assert any(block["text"]["text"].endswith("Add --allow-rollback.") for block in blocks)


def test_a_page_has_room_for_the_way_to_recover_however_long_the_cause(folder):
    project = folder.marts(a="FROM raw.late").load()
    late = Outcome("shop-prod.raw.late", Kind.SOURCE, Status.FAILED, "x" * 5000)
    request = Request(root=project.root, first=DAY, target="prod", is_deployed=True).resumed([])
    alert = messages.failure(project, late, ["marts.a"], DAY, request).alert
    page = Origin(project.settings, "prod", "http://link").page_text(replace(alert, headline="y" * 2000))
    recovery = "prefect deployment run build-marts/recovery -p date=2025-03-10 -p target=prod"
    assert (len(page), page.endswith(f"run: {recovery} http://link")) == (1024, True)
    assert alert.advice[1][1] == f"""{recovery} -p 'waive=["raw.late"]' -p 'waived_by=""' -p 'reason=""'"""


@pytest.mark.parametrize(("mention", "ping"), [("U012AB", "<@U012AB> "), ("S012AB", "<!subteam^S012AB> ")])
def test_only_the_configured_mention_pings_and_only_for_trouble(folder, mention, ping):
    nasty = "<!channel> <@U1> ``` <http://evil|click>"
    origin = Origin(folder.settings(f'owners.growth.mention = "{mention}"').load().settings, "prod")
    alert = Alert("failure", nasty, nasty, [("Run", "a <@U2>")], owner="Growth")
    text = origin.slack_message(alert)["text"]
    assert (text.startswith(ping), text.count("<"), text.count("```", text.index("\n"))) == (True, 1, 4)
    for quiet in (replace(alert, kind="warning"), replace(alert, owner="<@U1>"), replace(alert, owner=None)):
        assert "<" not in origin.slack_message(quiet)["text"]


def test_a_429_is_waited_out_and_a_refusal_names_no_url():
    with Loopback() as server:
        server.replies = [(429, "rate_limited", {"Retry-After": "0"})]
        slack.send(f"{server.url}/secret", {"text": "x"})
        assert server.bodies("/secret") == [{"text": "x"}] * 2
        server.replies = [(404, "no_service")]
        with pytest.raises(slack.NotSentError, match=r"^Slack answered 404$"):
            slack.send(f"{server.url}/secret", {"text": "x"})
