"""What the emulator ignores or cannot do, through Google's real client."""

import re
import threading
from unittest import mock

import pytest
from google.cloud import bigquery

from martflow.problems import WarehouseError
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild, until_not_overtaken
from martflow.state.receipts import Flag, OvertakenError, Stamp
from martflow.warehouse.bigquery import api
from martflow.warehouse.bigquery.catalog import STAMP_LABELS
from martflow.warehouse.protocol import Charge
from martflow.warehouse.stop import Stop, StoppedError, TimedOutError
from tests.helpers import DAY, bigquery_target, eventually
from tests.warehouse.fake_bigquery import COLUMNS, FakeBigQuery, error

SQL = "-- 売上\nSELECT   1 AS n  /* as typed */ FROM `p-1.raw.sales` JOIN `sales.targets` USING (id) WHERE d = @run_date;\n"


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(api, "FIRST_PAUSE", 0.001)
    with FakeBigQuery() as fake:
        fake.tables["m"] = {"schema": COLUMNS}
        folder.settings(bigquery_target(fake.url)).marts(m=SQL)
        yield fake


def build(folder, charge=None, stop=None, validate=None):
    project = folder.load()
    with folder.warehouse() as warehouse:
        mart, working = project.marts["shop-prod.marts.m"], warehouse.on_behalf_of(charge or Charge())
        return build_alone(MartBuild(working, mart, stop or Stop(), validate=validate), DAY)


def test_a_mart_without_a_suite_is_one_job_with_the_analysts_text_labels_and_limits(folder, server):
    charge = Charge("Run-1", "marts.m", "Growth Team <x>" + "売" * 70, maximum_bytes_billed=5000)
    build(folder.write({"sql/m.yml": "timeout: 30m"}), charge)
    ((job_id, job),) = server.jobs.items()
    configuration, query = job["configuration"], job["configuration"]["query"]
    assert (query["query"], query["writeDisposition"], query["maximumBytesBilled"]) == (
        SQL,
        "WRITE_TRUNCATE_DATA",
        "5000",
    )
    assert query["queryParameters"] == [
        {"name": "run_date", "parameterType": {"type": "DATE"}, "parameterValue": {"value": str(DAY)}}
    ]
    assert 1_700_000 < int(configuration["jobTimeoutMs"]) <= 1_801_000
    labels = configuration["labels"]
    assert (labels["mart"], labels["run"], labels["owner"][:16]) == ("marts-m", "run-1", "growth-team--x-売")
    assert all(re.fullmatch(r"[\w-]{1,63}", value) and len(value.encode()) <= 128 for value in labels.values())
    assert [(each.id, each.bytes_billed, each.slot_ms) for each in charge.jobs] == [(job_id, 10485760, 1500)]
    assert not any("Authorization" in request.headers for request in server.requests)


def test_staged_rows_are_named_by_date_and_run_and_expire(folder, server):
    build(folder, Charge("abcdef12-0000"), validate=lambda *_: None)
    staging = next(iter(server.jobs.values()))["configuration"]["query"]["query"]
    inserted = re.search(
        r"CREATE OR REPLACE TABLE `shop-prod.martflow_staging.marts__m__20250310_abcdef12\w+` OPTIONS \(expiration_timestamp .*?\) AS ",
        staging,
    )
    assert staging.replace(inserted[0], "") == SQL


@pytest.mark.parametrize(
    "faults",
    [
        ["lose the reply"],
        [error(503, "backendError"), error(500, "internalError"), error(403, "rateLimitExceeded")],
        [(502, {}), "lose the reply"],
        [error(400, "tableUnavailable")],
    ],
)
def test_a_transient_failure_or_a_lost_reply_runs_the_write_once(folder, server, faults):
    server.insert_faults = list(faults)
    build(folder)
    attempts = [
        job for job in server.bodies("/bigquery/v2/projects/shop-prod/jobs") if not job["configuration"].get("dryRun")
    ]
    assert [job["jobReference"]["jobId"] for job in attempts] == list(server.jobs) * (len(faults) + 1)


@pytest.mark.parametrize("reason", ["jobBackendError", "jobInternalError", "rateLimitExceeded"])
def test_a_job_that_fails_for_a_transient_reason_runs_again_under_a_new_id(folder, server, reason):
    server.job_endings = [{"reason": reason, "message": "try again"}]
    build(folder)
    assert len(server.jobs) == 2


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("quotaExceeded", "too much"), ("accessDenied", "too much"), ("bytesBilledLimitExceeded", "maximum_bytes_billed")],
)
def test_a_final_error_is_not_retried(folder, server, reason, expected):
    server.insert_faults, server.job_endings = (
        [error(403, reason, "too much")],
        [{"reason": reason, "message": "too much"}],
    )
    for message, jobs in (("too much", 0), (expected, 1)):
        with pytest.raises(WarehouseError, match=message):
            build(folder)
        assert len(server.jobs) == jobs


def test_a_job_that_does_not_show_at_once_is_asked_for_again(folder, server):
    answer, unseen = server.answer, [error(404, "notFound", "Not found: Job")] * 3
    server.insert_faults = ["lose the reply"]
    server.answer = lambda method, path, body: (
        unseen.pop() if "/jobs/" in path and unseen else answer(method, path, body)
    )
    build(folder)
    assert (unseen, len(server.jobs)) == ([], 1)


def test_retries_come_to_an_end(folder, server):
    server.insert_faults = [error(503, "backendError", "still down")] * 50
    with pytest.raises(WarehouseError, match="still down"):
        build(folder)
    assert len(server.insert_faults) == 42


@pytest.mark.parametrize("token", ["USING", "SELECT"])
def test_an_error_points_at_the_analysts_own_line_and_column(folder, server, token):
    build(folder, validate=lambda *_: None)
    sent = next(iter(server.jobs.values()))["configuration"]["query"]["query"].splitlines()[1]
    server.job_endings = [
        {"reason": "invalidQuery", "message": f"Unrecognized name: id at [2:{sent.index(token) + 1}]"}
    ]
    with pytest.raises(
        WarehouseError, match=f"^sql/m.sql:2:{SQL.splitlines()[1].index(token) + 1}: Unrecognized name: id$"
    ):
        build(folder, validate=lambda *_: None)


def test_a_stop_or_a_time_out_cancels_the_job(folder, server):
    server.job_endings, stop = ["never", "never"], Stop()
    threading.Thread(target=lambda: eventually(lambda: server.jobs) and stop.request()).start()
    with pytest.raises(StoppedError):
        build(folder, stop=stop)
    with pytest.raises(TimedOutError):
        build(folder.write({"sql/m.yml": "timeout: 2s"}))
    assert [job["status"]["errorResult"]["reason"] for job in server.jobs.values()] == ["stopped", "stopped"]


@pytest.mark.parametrize("protection", ["policy tag on secret", "row access policy by_region", "IAM bindings"])
def test_a_table_is_not_replaced_if_a_policy_would_be_lost(folder, server, protection):
    secret = {"name": "secret", "type": "STRING", **({"policyTags": {"names": ["t"]}} if "tag" in protection else {})}
    server.tables["m"] = {"schema": {"fields": [*COLUMNS["fields"], secret]}}
    server.row_policies = ["by_region"] * ("row" in protection)
    if "IAM" in protection:
        server.iam = [{"role": "roles/bigquery.dataViewer", "members": ["group:readers@example.com"]}]
        folder.marts(m="SELECT 1 AS n").write({"sql/m.yml": "mode: view"})
    with pytest.raises(
        WarehouseError, match=f"(column secret is gone|changes to a view).*{protection}.*nothing was changed"
    ):
        build(folder)
    assert all(
        "martflow_staging" in job["configuration"]["query"]["query"].split(" AS ")[0] for job in server.jobs.values()
    )
    assert not any(request.method in ("PATCH", "DELETE") for request in server.requests)


def test_a_view_with_grants_is_edited_in_place(folder, server):
    server.tables["m"] = {"type": "VIEW", "view": {"query": "SELECT 0 AS n"}}
    server.iam = [{"role": "roles/bigquery.dataViewer", "members": ["group:readers@example.com"]}]
    build(folder.marts(m="SELECT 1 AS n;").write({"sql/m.yml": "mode: view"}))
    assert (server.jobs, server.tables["m"]["view"]["query"]) == ({}, "SELECT 1 AS n")


def test_mode_table_refuses_a_partitioned_table_that_martflow_never_built(folder, server):
    server.tables["m"]["timePartitioning"] = {"type": "DAY"}
    with pytest.raises(WarehouseError, match="martflow never built it"):
        build(folder)
    assert server.jobs == {}


def test_a_warehouse_out_of_reach_exits_2(folder, server):
    server.answer = lambda *_: error(403, "accessDenied", "Access Denied: Project shop-prod")
    result = folder.run()
    assert (result.code, "Access Denied" in result.stderr) == (2, True)


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_a_table_keeps_its_layout_and_descriptions_through_every_kind_of_publish(bench):
    client, name = bench.admin, f"{bench.dataset}.m"
    bench.build("m", "SELECT @run_date AS day, 1 AS n, 2 AS old", "partition_by: day\ncluster_by: [n]")
    table = client.get_table(name)
    table.description = "by hand"
    table.schema = [
        bigquery.SchemaField(each.name, each.field_type, description=each.name * 2) for each in table.schema
    ]
    client.update_table(table, ["description", "schema"])
    for sql in ("1 AS n, 2 AS old", "1 AS n, 2 AS old, 3 AS added", "1 AS n"):
        bench.build("m", f"SELECT @run_date AS day, {sql}", "")
        table = client.get_table(name)
        assert (table.time_partitioning.field, table.clustering_fields, table.description) == ("day", ["n"], "by hand")
        assert [field.description for field in table.schema[:2]] == ["dayday", "nn"]


@pytest.mark.parametrize(
    ("sql", "jobs"),
    [
        ("SELECT n FROM raw.t ORDER BY n LIMIT 5", 2),
        ("(SELECT n FROM raw.t ORDER BY n);", 2),
        ("WITH t AS (SELECT n FROM raw.t ORDER BY n) SELECT RANK() OVER (ORDER BY n) AS n FROM t", 1),
    ],
)
def test_an_ordered_result_is_staged_before_it_is_clustered(folder, server, sql, jobs):
    del server.tables["m"]
    server.after_job = lambda: len(server.jobs) == jobs and server.tables.update(m={"schema": COLUMNS})
    build(folder.marts(m=sql).write({"sql/m.yml": "cluster_by: [n]"}))
    assert ["CLUSTER BY" in job["configuration"]["query"]["query"] for job in server.jobs.values()] == [False, True][
        -jobs:
    ]


def test_overwriting_a_later_date_that_was_published_meanwhile_is_not_silent(folder, server):
    later = {"martflow_mode": "table", "martflow_date": "2025-03-11"}
    server.after_job = lambda: server.tables["m"].update(labels=later)
    with pytest.raises(OvertakenError):
        build(folder)
    assert flags_of(server) == {Flag.WRITING}


def flags_of(server):
    return Stamp.parse(*(server.tables["m"]["labels"][name] for name in STAMP_LABELS)).flags


def test_a_write_that_failed_gives_the_table_its_labels_back(folder, server):
    build(folder)
    before, server.job_endings = (
        server.tables["m"]["labels"],
        [{"reason": "invalidQuery", "message": "division by zero"}],
    )
    with pytest.raises(WarehouseError, match="division by zero"):
        build(folder)
    assert server.tables["m"]["labels"] == before


def test_a_write_waits_for_the_job_that_a_killed_run_left_going(folder, server, monkeypatch):
    server.job_endings = ["never"]
    killed = mock.patch("martflow.warehouse.bigquery.jobs.Jobs._finished", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        build(folder)
    (left,), jobs_meanwhile = server.jobs.values(), []
    assert flags_of(server) == {Flag.WRITING}

    def let_it_end(stop, seconds):
        jobs_meanwhile.append(len(server.jobs))
        left["status"] = {"state": "DONE"}

    monkeypatch.setattr(Stop, "sleep", let_it_end)
    until_not_overtaken(lambda: build(folder), Stop())
    assert (jobs_meanwhile[0], len(server.jobs), Flag.WRITING in flags_of(server)) == (1, 2, False)
