"""Whole runs on the strict stand-in."""

import json
import shutil
import uuid

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.cloud import bigquery

from martflow.cli.terminal import jsonable
from martflow.sql.names import TableName
from martflow.warehouse.bigquery.catalog import schema_of
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, Folder, bigquery_target, eventually, finish
from tests.loopback import Loopback
from tests.strict.owner import Owner
from tests.warehouse.fake_bigquery import FakeBigQuery


@pytest.fixture
def client(stand_in):
    return stand_in.admin(f"shop-{uuid.uuid4().hex[:8]}")


@pytest.mark.slow
def test_the_shop_gives_the_same_rows_on_both_warehouses(folder, api, stand_in, client):
    (folder.root / "pyproject.toml").unlink()
    folder.cli("init")
    folder.settings(
        'timezone = "Asia/Tokyo"\n' + bigquery_target(stand_in.url) + '\nbilling_project = "who-pays"', client.project
    )
    with folder.warehouse("local") as local:
        for file in folder.root.glob("data/*/*"):
            if not file.name.endswith(".schema.json"):
                table = TableName(client.project, file.parent.name, file.stem)
                rows = jsonable(local.query(Query(f"SELECT * FROM `{table}`"), Stop()).as_dicts())
                client.create_dataset(table.dataset, exists_ok=True)
                config = bigquery.LoadJobConfig(schema=schema_of(local.describe(table, Stop()).fields))
                client.load_table_from_json(rows, str(table), job_config=config).result()

    Owner(stand_in).paste(folder.cli("iam", "--json").json["commands"])
    checked = folder.cli("check", "--json")
    assert (checked.json["errors"], any("COUNTIF(" in sql for sql in stand_in.dry_runs)) == ([], True)
    assert stand_in.statements == []
    for day in ("2025-03-13", "2025-03-14"):
        assert folder.run("--target", "local", day=day).code == 0
        result = folder.run(day=day)
        assert result.code == 0, result.stderr
    assert "billed and" in result.stderr
    assert all(node["job_ids"] for node in result.json["nodes"] if node["kind"] == "validation" or node["rows"])
    for mart in (node for node, each in folder.load().marts.items() if not each.function):
        local, remote = (
            folder.cli("query", "--json", "-t", target, f"SELECT * FROM `{mart}`").json for target in ("local", "prod")
        )
        assert local
        assert sorted(local, key=str) == sorted(remote, key=str), mart


def test_another_machine_resumes_beside_a_run_that_is_still_waiting(folder, tmp_path, api, stand_in, client):
    folder.settings(bigquery_target(stand_in.url), client.project).write(
        {"sql/_sources.yml": "raw.late: {wait: 5m, poll: 0.2s}"}
    )
    folder.marts(
        good="SELECT 1 AS n", bad="SELECT nothing FROM marts.good", below="FROM marts.bad", waits="FROM raw.late"
    )
    elsewhere = Folder(tmp_path / "elsewhere")
    shutil.copytree(folder.root, elsewhere.root, dirs_exist_ok=True)
    daily = folder.start("run", "--json", "--date", str(DAY))
    try:
        eventually(lambda: elsewhere.cli("history", "below", "--json").json["nodes"])
        recovery = elsewhere.marts(bad="FROM marts.good").run("--resume", "--select", "+below")
        assert [node["status"] for node in recovery.json["nodes"]] == ["succeeded", "succeeded", "skipped"]
        assert daily.poll() is None
    finally:
        client.create_dataset("raw")
        client.query("CREATE TABLE raw.late AS SELECT 2 AS n").result()
        finish(daily)
    assert {node["status"] for node in elsewhere.run("--resume").json["nodes"]} == {"skipped"}
    assert elsewhere.rows("SELECT below.n, waits.n AS m FROM marts.below, marts.waits") == [(1, 2)]


def test_a_waiting_run_honours_a_waiver_given_beside_it_but_a_later_run_does_not(folder, api, stand_in, client):
    never = "expectations: [{type: expect_column_values_to_be_null, kwargs: {column: n}}]"
    rule = "raw.late: {ready: {query: SELECT COUNT(*) FROM raw.loaded}, wait: 5m, poll: 0.2s}"
    folder.settings(bigquery_target(stand_in.url), client.project).marts(a="FROM raw.late").write(
        {"sql/_sources.yml": rule, "expectations/marts/a.yml": never}
    )
    client.create_dataset("raw")
    client.query("CREATE TABLE raw.late AS SELECT 1 AS n").result()
    daily = folder.start("run", "--json", "--date", str(DAY))
    try:
        eventually(lambda: folder.cli("history", "--json").json["runs"])
        assert folder.run("--resume", "--waive", "raw.late", "--waive", "suite:marts.a", "--reason", "known").code == 0
    finally:
        client.query("CREATE TABLE raw.loaded AS SELECT 1 AS n").result()
        result = finish(daily)
    suite = f"suite:{client.project}.a"
    assert (result.code, result.statuses[suite]) == (0, "waived")
    assert folder.run().statuses[suite] == "failed"


def test_the_key_in_a_credentials_block_signs_the_requests(folder, api):
    from prefect_gcp import GcpCredentials

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with FakeBigQuery() as server, Loopback() as tokens:
        tokens.replies = [(200, {"access_token": "loopback-token", "expires_in": 3600})]
        folder.settings(bigquery_target(server.url) + '\ncredentials_block = "test-key"')
        assert "does not exist" in folder.cli("history").stderr
        info = {
            "client_email": "m@example.com",
            "token_uri": tokens.url,
            "private_key": key.decode(),
            "project_id": "p",
        }
        GcpCredentials(service_account_info=json.dumps(info)).save("test-key", overwrite=True)
        assert folder.cli("history").code == 0
    assert {request.headers.get("authorization") for request in server.requests} == {"Bearer loopback-token"}


@pytest.mark.parametrize("trouble", ["503", "no reply", "backendError", "quotaExceeded", "accessDenied"])
def test_a_wait_outlasts_an_outage_but_not_a_missing_permission(folder, api, stand_in, client, monkeypatch, trouble):
    rule = "raw.late: {ready: {query: SELECT COUNT(*) FROM raw.late}, wait: 5m, poll: 0.1s}"
    folder.settings(bigquery_target(stand_in.url), client.project).marts(a="FROM raw.late")
    client.create_dataset("raw")
    client.query("CREATE TABLE raw.late AS SELECT 1 AS n").result()
    monkeypatch.setattr("martflow.warehouse.bigquery.api._MOST_PAUSES", 2)
    replies = {"503": [(503, {"error": {"code": 503, "message": "Unavailable"}})] * 7, "no reply": [None] * 7}
    outage, answer = replies.get(trouble, []), stand_in.reply_to
    stand_in.reply_to = lambda request: (
        outage.pop() if outage and "COUNT(*) FROM raw" in str(request.body) else answer(request)
    )
    stand_in.faults += [] if outage else [("COUNT.*FROM raw", trouble)] * 7
    result = folder.write({"sql/_sources.yml": rule}).run()
    ended = (result.code, len(outage) + len(stand_in.faults))
    assert ended == ((1, 6) if trouble == "accessDenied" else (0, 0))
