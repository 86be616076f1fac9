"""A marker in tagged and untagged columns goes through all that martflow does, and is then looked for everywhere."""

import json
from types import SimpleNamespace

import pytest

from martflow.alerts import pubsub
from tests.access.governed import PII, Governed
from tests.bench import Bench
from tests.helpers import DAY, bigquery_target, eventually
from tests.history.steps import rename
from tests.orchestration.nights import deployed
from tests.orchestration.workspace import Workspace

pytestmark = pytest.mark.slow
TAGGED, UNTAGGED, NUMBER = "hush-tagged", "hush-plain", "777123"
PEOPLE = f"SELECT 1 AS id, '{TAGGED}' AS email, '{UNTAGGED}' AS note, -{NUMBER} AS pay"
SUITE = """key: [email, id]
expectations:
  - {type: expect_column_values_to_be_in_set, kwargs: {column: address, value_set: [x]}}
  - {type: expect_column_values_to_be_in_set, kwargs: {column: note, value_set: [x]}}
  - {type: expect_column_values_to_be_in_set, kwargs: {column: shouted, value_set: [x]}}
  - {type: expect_column_min_to_be_between, kwargs: {column: pay, min_value: 0}}
  - {type: expect_column_sum_to_be_between, kwargs: {column: pay, min_value: 0}}
  - {type: expect_column_values_to_be_null, kwargs: {column: id, row_condition: "CAST(email AS INT64) > 0"}}
  - {type: unexpected_rows_expectation, kwargs: {unexpected_rows_query: "FROM {batch}"}}
"""
M = "SELECT id, email, email AS address, UPPER(email) AS shouted, note, pay FROM raw.people"
MERGE = "mode: merge\nunique_key: id"


@pytest.fixture
def scene(folder, api, stand_in, monkeypatch):
    workspace, topic = Workspace(folder, monkeypatch), []
    monkeypatch.setenv("MARTFLOW_USER", "ann")
    client = SimpleNamespace(publish=lambda _, data, **__: topic.append(data.decode()))
    monkeypatch.setattr(pubsub, "_library", lambda: SimpleNamespace(PublisherClient=lambda **_: client))
    monkeypatch.setattr(pubsub.ResultPublisher, "close", lambda _: None)
    with Bench(folder, "bigquery", "shop-prod", stand_in).opened() as bench:
        bench.dataset = "marts"
        sandbox = f'[tool.martflow.targets.dev]\nwrite_to = "ann_{{dataset}}"\nwarehouse = "bigquery"\nendpoint = "{stand_in.url}"'
        folder.settings(f'{bigquery_target(stand_in.url)}\nresults_topic = "results"\n{sandbox}')
        stand_in.access.as_an_owner()
        with deployed(workspace, api, monkeypatch) as nights:
            yield SimpleNamespace(site=Governed(bench), nights=nights, api=api, topic=topic)
    workspace.clear()


def told_by(scene, night):
    """By where it went."""
    api, requests = scene.api, scene.nights._receiver.requests
    wanted = {"filter": {"event": {"prefix": ["martflow."]}, "resource": {"id": [f"prefect.flow-run.{night.id}"]}}}
    told = {
        "slack": [each.body for each in requests if each.path != "/pager"],
        "pager": [each.body for each in requests if each.path == "/pager"],
        "events": eventually(lambda: api.post("/events/filter", wanted)["events"]),
        "logs": eventually(lambda: api.logs(night.id)),
        "artifacts": api.artifacts(night.id),
        "states": [api.flow_run(night.id), scene.nights.tasks(night, 3)],
        "topic": scene.topic,
    }
    return {place: json.dumps(content).lower() for place, content in told.items()}


def places_of(marker, told):
    return {place for place, text in told.items() if marker in text}


def test_no_value_leaves_the_warehouse_unless_samples_let_it(scene, tmp_path):
    site, folder = scene.site, scene.site.folder
    site.people(PEOPLE, email=PII, pay=PII).marts(
        m=(M, MERGE), broken="SELECT CAST(note AS INT64) AS n FROM raw.people"
    )
    folder.write({"expectations/marts/m.yml": SUITE})

    told = told_by(scene, scene.nights.night(10))
    assert "1 of 1 row unexpected" in told["pager"]
    assert "select * from" in told["slack"]
    assert [places_of(each, told) for each in (TAGGED, UNTAGGED, NUMBER)] == [set()] * 3
    waived = scene.nights.start(
        "recovery", date=str(DAY), select=["m"], waive=["suite:marts.m"], reason="Known", waived_by="A"
    )
    assert waived.state == "Completed"
    assert not [each for each in (TAGGED, UNTAGGED, NUMBER) if each in json.dumps(vars(waived)).lower()]
    assert UNTAGGED in folder.cli("validate").stdout

    (folder.root / "expectations/marts/m.yml").rename(suite := tmp_path / "m.yml")
    site.marts(m=(M.replace("note,", "CONCAT(note, '!') AS note,"), MERGE)).night(target="dev", select=["m"])
    assert UNTAGGED in folder.cli("diff", "--target", "dev").stdout
    summary = folder.cli("diff", "--target", "dev", "--format", "markdown").stdout
    site.night(select=["m"])
    assert site.undo("marts.m").has_succeeded
    rename(site, "m", "renamed", M, MERGE).night(select=["renamed"])
    assert folder.cli("pull", "--rows", "5").code == 0
    suite.rename(folder.root / "expectations/marts/renamed.yml")
    assert folder.cli("docs").code == 0
    files = {
        str(path.relative_to(folder.root)): path.read_bytes().lower()
        for path in folder.root.rglob("*")
        if path.is_file()
    }
    assert "marts.m" in summary
    assert not [each for each in (TAGGED, UNTAGGED, NUMBER) if each in summary.lower()]
    assert [path for path, content in files.items() if TAGGED.encode() in content or NUMBER.encode() in content] == []
    assert [path for path, content in files.items() if UNTAGGED.encode() in content] == ["data/raw/people.jsonl"]
    assert not [name for name, *_ in site.columns_holding(UNTAGGED) if "martflow." in name]

    site.setting("samples = true")
    told = told_by(scene, scene.nights.night(11))
    assert places_of(UNTAGGED, told) >= {"slack", "logs", "artifacts"}
    assert "pager" not in places_of(UNTAGGED, told)
    assert [places_of(each, told) for each in (TAGGED, NUMBER)] == [set()] * 2
    holding = [*site.columns_holding(TAGGED), *site.columns_holding(NUMBER)]
    assert len({name for name, *_ in holding}) > 5
    assert [each for each in holding if each[2] != PII] == []
