"""The words of pages, waivers and the pages of the UI, from real runs that need no server."""

import json
import random
import shlex
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from martflow.alerts import messages
from martflow.alerts.alert import Origin
from martflow.planning.progress import Activity
from martflow.planning.request import Request
from martflow.planning.waivers import with_its_person
from martflow.problems import CannotStartError, Location, Problem, cut_between_words
from martflow.project.changes import with_its_commit
from martflow.reporting.nodes import node_rows, rows_after_its_death
from martflow.reporting.pages import after_its_death, progress_page, summary_page
from martflow.reporting.slack import summary_message
from martflow.reporting.summary import Summary
from martflow.reporting.terminal import summary_lines
from martflow.run.prepare import prepare_run
from martflow.steps import check_settings
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.stop import Stop
from tests.driver import Driven
from tests.helpers import DAY, commit_all, git

POSITIVE = "{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}"
NO_ROWS = "{type: unexpected_rows_expectation, kwargs: {unexpected_rows_query: 'SELECT n FROM {batch} WHERE n < 0'}}"


def connect(project, target, hook=None):
    return closing(open_warehouse(project, target))


def finished(folder, **asked):
    driven = Driven(SimpleNamespace(connect=connect), Request(root=folder.root, first=DAY, **asked), random.Random(0))
    return Summary.of(driven.finish().run)


def test_a_page_says_what_failed_and_quotes_no_sql(folder):
    folder.marts(a="SELECT -1 AS n").write({"expectations/marts/a.yml": f"expectations:\n- {POSITIVE}\n- {NO_ROWS}"})
    summary = finished(folder)
    (cause,) = summary.root_causes
    alert = messages.failure(summary.project, cause.outcome, [], DAY, summary.request).alert
    page = Origin(summary.project.settings, "prod").page(alert.for_a_page())
    assert "SELECT" in alert.detail
    assert "SELECT" not in json.dumps(page)
    assert "n values must be greater than or equal to 0. Observed: 1 of 1 row" in page["payload"]["summary"]
    assert "This query must give no rows. Observed:" in page["payload"]["summary"]


@pytest.mark.parametrize("seed", range(5))
def test_a_long_text_is_cut_where_a_word_ends(seed):
    rng = random.Random(seed)
    text = "".join("x" * rng.randint(1, 9) + rng.choice("  \n") for _ in range(50))
    for most in range(30, 200):
        short = cut_between_words(text, most)
        assert len(short) <= most
        assert text.split()[: len(short.split()) - 1] == short.split()[:-1]


def test_a_waiver_needs_a_person(folder):
    waiver = Request(root=folder.root, waive=["raw.s"], reason="late", is_deployed=True)
    with pytest.raises(CannotStartError, match="Add the parameter waived_by with your name"):
        with_its_person(waiver, known_person=None)
    assert with_its_person(waiver, known_person="Aiko").waived_by == "Aiko"


def test_a_waiver_is_recorded_with_its_person_and_rides_in_no_other_command(folder):
    folder.marts(a="SELECT -1 AS n", b="SELECT nothing").write(
        {"expectations/marts/a.yml": f"expectations: [{POSITIVE}]"}
    )
    summary = finished(folder, waive=["suite:marts.a"], reason="refunds", waived_by="Aiko")
    (cause,) = summary.root_causes
    alert = messages.failure(summary.project, cause.outcome, [], DAY, summary.request.resumed([])).alert
    assert [command for _, command in alert.advice] == [summary.resume_command]
    assert summary.resume_command == f"martflow run --resume --date {DAY} --target local"
    assert folder.rows("SELECT waived_by FROM martflow.node_outcomes WHERE status = 'waived'") == [("Aiko",)]


def test_the_advised_waiver_is_refused_until_it_has_a_reason(folder):
    summary = finished(folder.marts(a="FROM raw.late"))
    alert = messages.failure(summary.project, summary.root_causes[0].outcome, [], DAY, summary.request).alert
    *_, option, reason = shlex.split(alert.advice[1][1])
    assert option == "--reason"
    with pytest.raises(CannotStartError, match="Add --reason"):
        finished(folder, waive=["raw.late"], reason=reason)


def test_a_backfill_counts_each_mart_once_and_names_no_address(folder):
    folder.marts(a="SELECT @run_date AS day", b="SELECT @run_date AS day, nothing")
    folder.write({"sql/_defaults.yml": "mode: partition\npartition_by: day"})
    summary = finished(folder, last=DAY + timedelta(days=2), select=["a", "b"])
    assert summary.counts.startswith("Over 3 dates, 2 marts in 6 builds: 3 succeeded")
    assert f"marts.b for {DAY}" in summary.verdict
    assert "@20" not in summary.verdict + summary_page(summary)


@pytest.fixture
def waiting(folder):
    folder.settings('targets.dev.write_to = "dev_{dataset}"').marts(a="FROM raw.late", b="FROM marts.a")
    with prepare_run(Request(root=folder.root, first=DAY, target="dev"), connect, Stop()) as run:
        run.flow_run_id = "id"
        run.report(DAY, Activity("shop-prod.raw.late", run.now(), "no rows"))
        yield run


def test_marts_behind_a_late_source_say_so(waiting):
    rows = node_rows(waiting, has_ended=False)
    assert [row["Cause or result"] for row in rows] == ["no rows", "waits for raw.late", "waits for raw.late"]
    assert [row["State"] for row in rows_after_its_death(rows)] == ["was waiting", "not reached", "not reached"]


def test_a_killed_run_waits_no_more_and_has_its_command(waiting):
    page = after_its_death(progress_page(waiting, waiting.now()))
    assert page.startswith(f"## {DAY} on sandbox dev died with 0 of 3 done\n")
    assert "### Waiting" not in page
    assert f"martflow run --resume --date {DAY} --target dev" in page
    assert after_its_death(progress_page(waiting, waiting.now(), has_ended=True)) is None


def test_a_stopped_run_names_what_it_cancelled(waiting):
    summary, names = Summary.of(waiting), "marts.a, marts.b, raw.late"
    assert f"### Cancelled\n\n{names}." in summary_page(summary)
    assert summary.verdict.startswith(f"Cancelled: {names}.")
    assert f"Cancelled: {names}" in json.dumps(summary_message(summary, None))
    assert (f"Cancelled: {names}.", "yellow") in summary_lines(summary)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[tool.martflow\n", "pyproject.toml:1:15: not valid TOML"),
        (b'\xef\xbb\xbf[tool.martflow]\nproject = "shop-prod"', "without a byte order mark"),
        (b'[tool.martflow]\nproject = "shop-prod"\n[tool.prefect.flows]\nheartbeat_frequency = "x"', "heartbeat"),
    ],
)
def test_settings_that_would_keep_prefect_from_starting_are_named_with_their_commit(folder, content, cause):
    assert check_settings(str(folder.root)) == {}
    commit_all(folder.write({"pyproject.toml": content}).root)
    with pytest.raises(CannotStartError, match=rf"(?s){cause}.* last changed in commit \w+ by A \(All\)\.$"):
        check_settings(str(folder.root))


def test_no_commit_is_blamed_for_what_it_may_not_have_done(folder, tmp_path):
    error = CannotStartError("Bad.", [Problem(Location("pyproject.toml"), "Bad.")])
    commit_all(folder.root)
    git(folder.root, "commit", "--allow-empty", "-m", "Later")
    git(tmp_path, "clone", "--depth=1", folder.root.as_uri(), "clone")
    assert with_its_commit(error, folder.root).endswith("by A (All).")
    assert with_its_commit(error, tmp_path / "clone").startswith("Bad. The code is at commit")
    assert "not committed" in with_its_commit(error, folder.settings("concurrency = 0").root)
