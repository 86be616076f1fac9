"""martflow keeps to the rules of BigQuery that the emulator alone would let it break."""

import json
from datetime import date

import pytest
from google.cloud import bigquery

from martflow.problems import WarehouseError
from martflow.validation.run import run_validation
from martflow.warehouse.bigquery.catalog import fields_of, schema_of
from martflow.warehouse.protocol import Charge
from martflow.warehouse.readiness import Probe
from martflow.warehouse.stop import Stop
from tests.bench import Bench
from tests.helpers import DAY

NEXT_DAY = date(2025, 3, 11)


@pytest.fixture
def bench(folder, stand_in, request):
    with Bench(folder, "bigquery", "shop-prod", stand_in, getattr(request, "param", "")).opened() as opened:
        yield opened


def prepare(bench, sql, project="shop-prod", location=None):
    admin = bench.stand_in.admin(project, location)
    admin.create_dataset("raw", exists_ok=True)
    admin.query(bench.localised(sql)).result()


def verdict(bench, table, suite):
    project = bench.folder.write({f"expectations/{table.replace('.', '/')}.yml": json.dumps(suite)}).load()
    return run_validation(project, bench.warehouse, project.validations[f"suite:shop-prod.{table}"], DAY, Stop())


def expect(kind, **kwargs):
    return {"type": kind if kind.startswith("unexpected") else f"expect_{kind}", "kwargs": kwargs}


@pytest.mark.parametrize("bench", ['billing_project = "who-pays"'], indirect=True)
def test_two_part_names_never_mean_the_billing_project(bench):
    prepare(bench, "CREATE TABLE raw.t AS SELECT 1 AS n")
    prepare(bench, "CREATE TABLE raw.t AS SELECT 666 AS n", "who-pays")
    bench.build("direct", "SELECT t.n FROM raw.t")
    bench.build("unparsed", "SELECT n FROM raw.t", "parse: false\ndepends_on: [raw.t]")
    bench.build("merged", "SELECT n FROM `raw.t`", "mode: merge\nunique_key: n")
    bench.build("seen", "SELECT t.n FROM `raw.t` JOIN raw.t AS b USING (n) JOIN `raw`.t AS c USING (n)", "mode: view")
    assert [bench.rows(f"FROM marts.{name}") for name in ("direct", "unparsed", "merged", "seen")] == [[(1,)]] * 4
    rule = expect("unexpected_rows_expectation", unexpected_rows_query="SELECT n FROM raw.t WHERE n != 1")
    assert verdict(bench, "raw.t", {"expectations": [rule]}).status == "succeeded"


@pytest.mark.parametrize(
    ("layout", "filled"),
    [
        ("PARTITION BY loaded", "loaded"),
        ("PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(0, 10, 1))", "n"),
        ("PARTITION BY _PARTITIONDATE", "_PARTITIONTIME"),
    ],
)
def test_a_required_partition_filter_is_added_wherever_martflow_reads(bench, layout, filled):
    for table in ("raw.t", "raw.shard_20250310", "marts.m"):
        bench.admin.create_dataset(bench.dataset, exists_ok=True)
        prepare(
            bench,
            f"CREATE TABLE {table} (n INT64, day DATE, loaded DATE) {layout} OPTIONS (require_partition_filter = TRUE);"
            f"INSERT INTO {table} (n, day, loaded) VALUES (-1, '2025-03-10', NULL), (2, '2025-03-09', '2025-03-09')",
        )
    bench.folder.write({"sql/_sources.yml": "raw.*: {ready: {column: day}}"})
    bench.write("reader", "SELECT 1 AS n FROM raw.t, `raw.shard_*`")
    project = bench.folder.load()
    for source in project.sources.values():
        assert Probe(project, bench.warehouse, source, DAY, Stop()).run(last=True).ready
        assert "newest is 2025-03-10" in Probe(project, bench.warehouse, source, NEXT_DAY, Stop()).run(last=True).seen
    one_row = {"date_column": "day", "expectations": [expect("table_row_count_to_equal", value=1)]}
    same = {"expectations": [expect("table_row_count_to_equal_other_table", other_table_name="raw.shard_20250310")]}
    assert [verdict(bench, "raw.t", suite).status for suite in (one_row, same)] == ["succeeded"] * 2
    bench.build(
        "m", "SELECT n, @run_date AS day, @run_date AS loaded FROM UNNEST([2, 3]) AS n", "mode: merge\nunique_key: n"
    )
    assert bench.rows(f"SELECT n FROM marts.m WHERE {filled} IS NULL OR {filled} IS NOT NULL") == [(-1,), (2,), (3,)]


def test_the_time_of_ingestion_can_date_a_source(bench):
    prepare(bench, "CREATE TABLE raw.t (n INT64) PARTITION BY _PARTITIONDATE OPTIONS (require_partition_filter = TRUE)")
    prepare(bench, "INSERT INTO raw.t (n, _PARTITIONTIME) VALUES (1, '2025-03-10'), (2, '2025-03-09')")
    bench.write("m", "FROM raw.t")
    for column in ("_PARTITIONTIME", "_partitiondate"):
        project = bench.folder.write({"sql/_sources.yml": f"raw.t: {{ready: {{column: {column}}}}}"}).load()
        probes = (Probe(project, bench.warehouse, *project.sources.values(), day, Stop()) for day in (DAY, NEXT_DAY))
        assert [probe.run(last=False).ready for probe in probes] == [True, False]
        suite = {"date_column": column, "expectations": [expect("column_sum_to_be_between", column="n", max_value=1)]}
        assert verdict(bench, "raw.t", suite).status == "succeeded"


def test_a_view_may_leave_the_partition_filter_to_its_readers(bench):
    prepare(bench, "CREATE TABLE raw.t (day DATE) PARTITION BY day OPTIONS (require_partition_filter = TRUE)")
    assert bench.build("v", "SELECT day FROM raw.t", "mode: view") is None


def test_a_column_may_have_its_tables_name(bench):
    prepare(bench, "CREATE TABLE raw.status AS SELECT 'paid' AS status")
    bench.write("m", "FROM raw.status")
    rule = expect("column_values_to_not_be_null", column="status", row_condition="status = 'paid'")
    assert verdict(bench, "raw.status", {"expectations": [rule]}).status == "succeeded"


def test_any_owner_gives_a_valid_label(bench):
    for owner in ("データチーム", "Équipe", "E\u0301quipe", "İℝ々_²", "売" * 70):
        bench.build(
            "m", "SELECT 1 AS n", warehouse=bench.warehouse.on_behalf_of(Charge(node="marts.サーバー", owner=owner))
        )
    assert [each.labels["owner"] for each in bench.stand_in.statements][:3] == ["デ-タチ-ム", "équipe", "équipe"]


def test_an_editor_can_drop_a_column_but_never_a_row_policy(bench):
    bench.build("m", "SELECT 1 AS n, 2 AS a, 3 AS b")
    bench.build("m", "SELECT 1 AS n, 2 AS a")
    prepare(
        bench, "CREATE ROW ACCESS POLICY everyone ON marts.m GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
    )
    with pytest.raises(WarehouseError, match=r"the column a is gone.*its row access policies, so nothing was changed"):
        bench.build("m", "SELECT 1 AS n")
    assert bench.rows("FROM marts.m") == [(1, 2)]


def test_a_column_that_the_table_is_laid_out_by_can_go(bench):
    bench.build("m", "SELECT @run_date AS day, 1 AS a, 2 AS n", "partition_by: day\ncluster_by: [a]")
    bench.build("m", "SELECT @run_date AS day, 2 AS n", "partition_by: day")
    bench.build("m", "SELECT 3 AS n", "")
    assert bench.rows("FROM marts.m") == [(3,)]


def test_an_authorized_view_is_redefined_only_when_it_changes(bench):
    bench.build("base", "SELECT 1 AS n")
    bench.build("v", "-- all of it\nSELECT * FROM marts.base;", "mode: view")
    bench.stand_in.access.authorized_views.add(f"shop-prod.{bench.dataset}.v")
    count = len(bench.stand_in.statements)
    bench.build("v", "SELECT *\nFROM marts.base -- reworded", day=NEXT_DAY)
    assert len(bench.stand_in.statements) == count
    with pytest.raises(
        WarehouseError,
        match=f"authorized view, changing it needs roles/bigquery.dataOwner on shop-prod.{bench.dataset}",
    ):
        bench.build("v", "SELECT n + 1 AS n FROM marts.base")


@pytest.mark.parametrize(
    ("faults", "fails"),
    [
        ([("RENAME", "backendError")], False),
        ([("RENAME", "invalid")], False),
        ([("^CREATE TABLE .*__martflow_", "invalid")], True),
    ],
)
def test_a_script_that_fails_halfway_leaves_a_mart(bench, faults, fails):
    bench.build("m", "SELECT @run_date AS day, 1 AS n")
    bench.stand_in.faults = list(faults)
    try:
        bench.build("m", "SELECT @run_date AS day, 2 AS n", "partition_by: day")
    except WarehouseError:
        assert fails
    assert bench.rows("SELECT n FROM marts.m") == [(1 if fails else 2,)]
    assert (bench.stand_in.faults, [name.table for name in bench.warehouse.tables("shop-prod", bench.dataset)]) == (
        [],
        ["m"],
    )


@pytest.mark.parametrize("reason", ["backendError", "invalid"])
def test_a_table_becomes_a_view_though_its_script_fails_after_the_drop(bench, reason):
    bench.build("m", "SELECT 1 AS n")
    bench.stand_in.faults = [("^CREATE OR REPLACE VIEW", reason)]
    bench.build("m", "SELECT 2 AS n", "mode: view")
    assert (bench.stand_in.faults, bench.rows("FROM marts.m")) == ([], [(2,)])


def test_datasets_are_created_where_the_sources_are_and_a_lost_job_is_found_there(bench, monkeypatch):
    prepare(bench, "CREATE TABLE raw.t AS SELECT 1 AS n", location="asia-northeast1")
    bench.write("m", "FROM raw.t", "mode: merge\nunique_key: n")
    reply_to, lost = bench.stand_in.reply_to, []

    def lose_each_first_reply(request):
        reply = reply_to(request)
        if request.path.endswith("/jobs") and request.body["jobReference"] not in lost:
            return lost.append(request.body["jobReference"])
        return reply

    monkeypatch.setattr(bench.stand_in, "reply_to", lose_each_first_reply)
    with bench.folder.warehouse() as warehouse:
        assert bench.build("m", warehouse=warehouse) == 1
    assert {bench.admin.get_dataset(name).location for name in bench.datasets.values()} == {"asia-northeast1"}


@pytest.mark.parametrize("bench", ['location = "US"'], indirect=True)
def test_no_dataset_is_created_in_a_location_without_sources(bench):
    prepare(bench, "CREATE TABLE raw.t AS SELECT 1 AS n", location="EU")
    bench.write("m", "FROM raw.t", "mode: merge\nunique_key: n")
    with bench.folder.warehouse() as warehouse, pytest.raises(WarehouseError, match=r'raw is in EU.*location = "EU"'):
        bench.build("m", warehouse=warehouse)
    assert [each.dataset_id for each in bench.admin.list_datasets()] == ["raw"]


def test_a_range_keeps_its_element_type():
    span = bigquery.SchemaField("span", "RANGE", range_element_type="DATE")
    assert [each.sql_type() for each in fields_of([span])] == ["RANGE<DATE>"]
    assert schema_of(fields_of([span])) == [span]


def test_a_source_that_is_granted_without_its_dataset_still_gives_its_location(bench):
    prepare(bench, "CREATE TABLE raw.t AS SELECT 1 AS n", location="asia-northeast1")
    bench.write("m", "SELECT n FROM raw.t")
    bench.stand_in.access.withheld = {"datasets.get"}
    with bench.folder.warehouse() as warehouse:
        assert warehouse.catalog.datasets.home(Stop()) == "asia-northeast1"
