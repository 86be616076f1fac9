"""The half of `doctor` that is about BigQuery."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from google.cloud import bigquery

from martflow.alerts.pubsub import check_topic
from martflow.review.doctor import trial
from martflow.review.doctor.run import check_bigquery
from martflow.warehouse.bigquery.partitions import query_partitions
from martflow.warehouse.stop import Stop
from tests.alerts.pubsub_server import small_server
from tests.helpers import bigquery_target
from tests.strict.access import FOR_A_NIGHT

OURS = ["shop-prod.marts", "shop-prod.martflow", "shop-prod.martflow_staging"]


@pytest.fixture
def admin(folder, stand_in):
    folder.settings(bigquery_target(stand_in.url) + '\nbilling_project = "who-pays"')
    folder.marts(m="SELECT n FROM raw.t, `raw.shard_*`").write({"sql/m.yml": "mode: merge\nunique_key: n"})
    folder.marts(f="CREATE FUNCTION marts.f() AS (1)")
    client = stand_in.admin("shop-prod")
    client.query(
        "CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT 1 AS n; CREATE TABLE raw.shard_1 AS SELECT 1 AS k"
    ).result()
    client.query("CREATE SCHEMA marts; CREATE TABLE marts.m AS SELECT 7 AS n").result()
    return client


@pytest.fixture
def one_case(monkeypatch):
    monkeypatch.setattr(trial, "_CASES", trial._CASES[:1])


def contents(admin):
    return {each.dataset_id: [table.table_id for table in admin.list_tables(each)] for each in admin.list_datasets()}


def failures(folder):
    return {
        each.name: each.message
        for each in check_bigquery(folder.load(), "prod", None, Stop())
        if each.status == "failed"
    }


@pytest.mark.parametrize("may_create_datasets", [True, False])
def test_it_builds_every_mode_and_leaves_nothing_behind(folder, stand_in, admin, may_create_datasets):
    for name in () if may_create_datasets else OURS[1:]:
        dataset = bigquery.Dataset(name)
        dataset.access_entries = [bigquery.AccessEntry("OWNER", "specialGroup", "projectOwners")]
        admin.create_dataset(dataset)
    stand_in.access.narrow("who-pays", ["shop-prod.raw"], ["shop-prod"] if may_create_datasets else OURS)
    before = contents(admin), admin.get_table("marts.m").etag
    result = folder.cli("doctor", "--json")
    checks = {each["name"]: each["status"] for each in result.json["checks"]}
    assert [checks[name] for name in checks if name.startswith("trial build")] == ["passed"] * 7
    assert checks["partition metadata"] == "passed"
    assert (result.code, [name for name in checks if checks[name] == "failed"]) == (1, ["Prefect API"]), result.stderr
    assert (contents(admin), admin.get_table("marts.m").etag) == before
    assert not stand_in.routines
    assert not any(".marts.m`" in each.sql for each in stand_in.statements)
    assert sum(len({table for table, _ in each.billed_columns}) for each in stand_in.statements) < 200  # 10 MB each


@pytest.mark.usefixtures("one_case")
def test_each_permission_that_is_withheld_is_named_with_its_grant(folder, stand_in, admin):
    for permission in FOR_A_NIGHT:
        stand_in.access.withheld = {permission}
        named = [
            message
            for message in failures(folder).values()
            if re.search(rf"bigquery\.{permission}\b(?! denied)", message)
        ]
        assert named, permission
        assert "roles/bigquery." in named[0]


@pytest.mark.usefixtures("one_case")
def test_it_names_what_is_wrong_with_sources_and_datasets(folder, stand_in, admin):
    expiring = bigquery.Dataset("shop-prod.martflow")
    expiring.default_table_expiration_ms = 60 * 86_400_000
    expiring.default_partition_expiration_ms = 60 * 86_400_000
    admin.create_dataset(expiring)
    doomed = admin.get_table("marts.m")
    doomed.expires = datetime.now(UTC) + timedelta(days=9)
    admin.update_table(doomed, ["expires"])
    admin.query("CREATE SCHEMA secret; CREATE TABLE secret.t AS SELECT 1 AS n").result()
    stand_in.admin("shop-prod", "EU").create_dataset("martflow_staging")
    stand_in.access.narrow("who-pays", ["shop-prod.raw"], OURS)
    found = failures(folder.marts(other="FROM raw.typo, secret.t"))
    assert "shop-prod.martflow_staging is in EU" in found["locations"]
    assert "there is no raw.typo" in found["sources in shop-prod.raw"]
    assert "GRANT `roles/bigquery.dataViewer` ON SCHEMA `shop-prod.secret` TO" in found["sources in shop-prod.secret"]
    assert re.findall(r"\((\w+) = NULL", found["expiry"]) == [
        "default_table_expiration_days",
        "default_partition_expiration_days",
        "expiration_timestamp",
    ]


@pytest.mark.usefixtures("one_case")
def test_a_source_with_a_row_policy_is_named(folder, stand_in, admin):
    admin.query(
        "CREATE ROW ACCESS POLICY few ON raw.t GRANT TO ('allAuthenticatedUsers') FILTER USING (n > 5)"
    ).result()
    checks = {each.name: each for each in check_bigquery(folder.load(), "prod", None, Stop())}
    assert checks["sources in shop-prod.raw"].status == "failed"
    assert "raw.t" in checks["sources in shop-prod.raw"].message


def test_a_wrong_result_fails_a_trial_build(folder, stand_in, admin, monkeypatch):
    monkeypatch.setattr(trial, "_CASES", trial._CASES[3:4])
    monkeypatch.setattr("martflow.sql.days.within", lambda _, alias: f"{alias}.day > '2000-01-01'")
    assert "holds [6, 7], where [1, 1, 2, 2] is right" in failures(folder)["trial build: partition"]


@pytest.fixture
def no_builds(monkeypatch):
    monkeypatch.setattr(trial, "_CASES", ())


def diagnoses(folder):
    return {each.name: each for each in check_bigquery(folder.load(), "prod", None, Stop())}


@pytest.mark.usefixtures("no_builds")
def test_a_delete_that_the_time_misses_still_shows(folder, stand_in, admin):
    stand_in.miss_deletes()
    assert diagnoses(folder)["partition metadata"].status == "passed"


@pytest.mark.usefixtures("no_builds")
@pytest.mark.parametrize(
    ("blank", "missed"), [({"modified": None}, "an update"), ({"rows": 0, "bytes": 0}, "a delete")]
)
def test_a_change_that_metadata_hides_is_named(folder, stand_in, admin, monkeypatch, blank, missed):
    def with_blanks(*arguments):
        found = query_partitions(*arguments)
        return {name: [each._replace(**blank) for each in partitions] for name, partitions in found.items()}

    stand_in.miss_deletes()
    monkeypatch.setattr("martflow.review.doctor.partitions.query_partitions", with_blanks)
    assert failures(folder)["partition metadata"].startswith(f"it did not show {missed}. ")


@pytest.mark.usefixtures("no_builds")
def test_the_right_to_read_the_partitions_of_sources_is_checked(folder, stand_in, admin):
    admin.query("CREATE SCHEMA logs; CREATE TABLE logs.t (day DATE) PARTITION BY day").result()
    folder.marts(other="SELECT day FROM logs.t")
    stand_in.access.narrow("who-pays", ["shop-prod.raw", "shop-prod.logs"], OURS)
    checks = diagnoses(folder)
    assert checks["partitions in shop-prod.logs"].status == "passed"
    assert "partitions in shop-prod.raw" not in checks

    stand_in.access.grants["shop-prod.logs"].discard("tables.list")
    found = failures(folder)
    assert "sources in shop-prod.logs" not in found
    assert "bigquery.tables.list" in found["partitions in shop-prod.logs"]
    assert "GRANT `roles/bigquery.dataViewer` ON SCHEMA `shop-prod.logs`" in found["partitions in shop-prod.logs"]


def test_a_target_that_is_out_of_reach_or_local_says_so(folder, monkeypatch):
    assert folder.cli("doctor", "--json").json["checks"][1]["status"] == "skipped"
    folder.settings(bigquery_target("http://127.0.0.1:1") + '\ncredentials_block = "none"')
    assert [each["status"] for each in folder.cli("doctor", "--json").json["checks"][1:8]] == ["failed"] + [
        "skipped"
    ] * 6


@pytest.mark.parametrize(("held", "status"), [(["pubsub.topics.publish"], "passed"), ([], "failed")])
def test_the_right_to_publish_results_is_checked(monkeypatch, held, status):
    with small_server(held) as port:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{port}")
        assert check_topic("results", "shop-prod", None).status == status
