"""What `martflow setup` refuses, and how it keeps projects apart. test_deployed.py has what it saves."""

import pytest

from martflow.orchestration.alerting.delivery import read_routes
from martflow.orchestration.deploy.setup import KEY_FILE, PAGER_KEY, PAGER_URL, PARTS, REPOSITORY_TOKEN, SLACK_URL
from martflow.problems import CannotStartError
from martflow.project.names import Names
from martflow.project.settings import load_settings
from martflow.project.template import write_project
from tests.helpers import Folder, bigquery_target, service_account_key
from tests.orchestration.workspace import SETTINGS, SLACK, Workspace, request


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        (SLACK_URL, "'http://127.0.0.1/s3cret'", "is not a URL"),
        (PAGER_KEY, "…", "is not a key"),
        (PAGER_KEY, '"s3cret"', "is not a key"),
        (REPOSITORY_TOKEN, '"s3cret"', "is not a key"),
        (PAGER_URL, "http://127.0.0.1/s3cret", f"Set {PAGER_KEY} too"),
        (KEY_FILE, "empty.json", "names no readable service account key"),
    ],
)
def test_a_mistaken_variable_is_named_without_its_value(folder, api, monkeypatch, variable, value, expected):
    folder.settings(bigquery_target("http://127.0.0.1:9050") + '\ncredentials_block = "key"')
    monkeypatch.chdir(folder.write({"empty.json": '{"private_key": ""}'}).root)
    monkeypatch.setenv(variable, value)
    result = folder.cli("setup", "--dry-run")
    assert (result.code, "s3cret" in result.stderr) == (2, False)
    assert variable in result.stderr
    assert expected in result.stderr


def test_a_heartbeat_timeout_that_healthy_runs_would_miss_is_refused(folder, api):
    result = folder.settings('[tool.martflow.alerts]\nheartbeat_timeout = "3m"').cli("setup", "--dry-run")
    assert result.code == 2
    assert "would mark healthy runs Crashed" in result.stderr
    assert folder.settings('[tool.martflow.alerts]\nheartbeat_timeout = "4m"').cli("setup", "--dry-run").code == 0


def project(tmp_path, monkeypatch, name, settings=""):
    made = Workspace(Folder(tmp_path / name), monkeypatch)
    made.folder.settings(settings, f"{name}-prod")
    return made


@pytest.mark.slow
def test_a_second_project_needs_a_name_and_then_touches_nothing_of_the_first(workspace, tmp_path, monkeypatch):
    workspace.set_up(SLACK_URL=SLACK)
    first, second = (workspace.automations(), workspace.blocks()), project(tmp_path, monkeypatch, "ads")
    for parts in (PARTS, ["webhooks"]):
        with pytest.raises(CannotStartError, match=r'another project: shop-prod\.marts.* name = "ads"'):
            second.set_up(parts=parts, SLACK_URL=f"{SLACK}2")
    second.folder.settings(
        'name = "ads"\ntimezone = "Asia/Tokyo"\nowners."Growth team" = {}\nowners.finance = {}', "ads-prod"
    )
    changes = second.set_up(SLACK_URL=f"{SLACK}2", MARTFLOW_SLACK_WEBHOOK_URL_GROWTH_TEAM=f"{SLACK}3")
    assert [str(each) for each in changes if "slack" in each.name] == [
        "create    block martflow-ads-slack",
        "create    block martflow-ads-slack-growth-team",
        "left out  block martflow-ads-slack-finance: MARTFLOW_SLACK_WEBHOOK_URL_FINANCE is not set",
        "create    automation martflow-ads-slack",
    ]
    assert {name: each for name, each in workspace.automations().items() if "-ads-" not in name} == first[0]
    assert read_routes(Names(None)).addresses["martflow-slack"].url == SLACK
    assert {change.action for each in (workspace, second) for change in each.set_up()} == {"unchanged", "left out"}
    assert second.pool().worker().deploy().failures() == {}
    assert "not exist" in workspace.failures()["deployment build-marts/daily"]

    workspace.folder.settings(SETTINGS, "shop-moved")
    assert [workspace.folder.cli("setup", *flag).code for flag in ([], ["--take-over"], [])] == [2, 0, 0]


def test_another_projects_key_is_shared_but_not_replaced(workspace, tmp_path, monkeypatch):
    target = bigquery_target("http://127.0.0.1:9050") + '\ncredentials_block = "martflow-key"'
    one, other = (project(tmp_path, monkeypatch, name, f'name = "{name}"\n{target}') for name in ("one", "other"))
    for name in ("one", "other"):
        (tmp_path / f"{name}.json").write_text(service_account_key())
    assert [each.set_up(KEY_FILE=str(tmp_path / "one.json"))[0].action for each in (one, other)] == [
        "create",
        "unchanged",
    ]
    with pytest.raises(CannotStartError, match="martflow-key holds the key of another project: one-prod"):
        other.set_up(KEY_FILE=str(tmp_path / "other.json"))


def test_a_paused_automation_is_named_and_stays_paused_through_an_update(workspace):
    workspace.set_up(SLACK_URL=SLACK)
    slack = workspace.automations()["martflow-slack"]["id"]
    request("PATCH", f"/automations/{slack}", {"enabled": False})
    workspace.folder.settings(SETTINGS.replace("4h", "5h"))
    for action in ("update", "unchanged"):
        change = workspace.set_up(parts=["automations"])[0]
        assert (change.action, change.note.endswith(f"prefect automation resume --id {slack}")) == (action, True)
    assert not workspace.automations()["martflow-slack"]["enabled"]


def test_init_names_the_project_and_its_key_after_its_folder(tmp_path):
    write_project(tmp_path / "Ad Marts")
    settings = load_settings(tmp_path / "Ad Marts")
    assert (settings.name, settings.targets["prod"].credentials_block) == ("ad-marts", "martflow-ad-marts")
