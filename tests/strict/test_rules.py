"""Each rule of the stand-in refuses what it should, and lets the nearest valid request through."""

import pytest
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from tests.strict.refusal import PAGES

ONCE = {"retry": None, "job_retry": None}
INTO = {"destination": "shop-prod.d.t", "write_disposition": "WRITE_TRUNCATE_DATA"}


@pytest.fixture
def admin(stand_in):
    client = stand_in.admin("shop-prod")
    client.create_dataset("d")
    client.query(
        "CREATE TABLE d.t AS SELECT 1 AS n, 'x' AS s; CREATE VIEW d.v AS SELECT 1 AS n;"
        "CREATE TABLE d.p (day DATE, n INT64) PARTITION BY day OPTIONS (require_partition_filter = TRUE)"
    ).result()
    return client


def user(stand_in, project="shop-prod", location=None):
    return bigquery.Client(
        project, AnonymousCredentials(), location=location, client_options={"api_endpoint": stand_in.url}
    )


def run(client, sql, **options):
    return [tuple(row) for row in client.query(sql, bigquery.QueryJobConfig(**options), **ONCE).result(**ONCE)]


def refused(stand_in, request):
    with pytest.raises(GoogleAPICallError):
        request()
    return stand_in.refusals.pop().rule


def clustered(columns):
    return f"CREATE OR REPLACE TABLE d.c CLUSTER BY {columns} AS SELECT 1 a, 2 b, 3 c, 4 d, 5 e, b'' f"


DAY = {"query_parameters": [bigquery.ScalarQueryParameter("day", "DATE", "2025-03-10")]}
RECURSIVE = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 2) SELECT n FROM r"
QUERIES = [
    ("analysis", "SELECT 1 = '1'", {}, "SELECT 1 = 1", {}),
    ("analysis", "SELECT COUNT(*) OVER (PARTITION BY 0.5 + n) FROM d.t", {}, "SELECT COUNT(*) OVER (PARTITION BY n) FROM d.t", {}),
    ("not found", "SELECT * FROM d.none", {}, "SELECT t.n FROM `shop-prod.d.t`", {}),
    ("column names", "SELECT 1 AS `table.row_count`", {}, "SELECT 1 AS `店舗 id`, 2", {}),
    ("column names", "SELECT 1 AS a, 2 AS A", {}, "SELECT 1 AS a, 2 AS b", {}),
    ("column names", "CREATE TABLE d.u AS SELECT 1 AS _table_id", {}, "CREATE TABLE d.u AS SELECT 1 AS _id", {}),
    ("labels", "SELECT 1", {"labels": {"owner": "データ"}}, "SELECT 1", {"labels": {"owner": "デ-タ"}}),
    ("labels", "CREATE TABLE d.l OPTIONS (labels = [('a', 'B')]) AS SELECT 1 n", {}, "CREATE TABLE d.l OPTIONS (labels = [('a', 'b')]) AS SELECT 1 n", {}),
    ("partition filter", "SELECT n FROM d.p WHERE day > '2025-01-01' OR n = 1", {}, "WITH w AS (FROM d.p) SELECT n FROM w WHERE day > '2025-01-01' AND n = 1", {}),
    ("partition filter", "DELETE FROM d.p WHERE n = 1", {}, "DELETE FROM d.p WHERE day = '2025-01-01'", {}),
    ("partitioning", "CREATE TABLE d.q PARTITION BY s AS FROM d.t", {}, "CREATE TABLE d.q PARTITION BY day AS SELECT CURRENT_DATE() AS day", {}),
    ("clustering", clustered("a, b, c, d, e"), {}, clustered("a, b, c, d"), {}),
    ("clustering", clustered("f"), {}, clustered("a"), {}),
    ("query length", "SELECT 1 --" + "x" * 2**20, {}, "SELECT 1 --" + "x" * 2**10, {}),
    ("parameters", "CREATE TEMP FUNCTION f() AS (@day); SELECT f()", DAY, "CREATE TEMP FUNCTION f(x DATE) AS (x); SELECT f(@day)", DAY),
    ("transaction", "BEGIN TRANSACTION; DROP TABLE d.c; COMMIT TRANSACTION", {}, "BEGIN TRANSACTION; DELETE FROM d.c WHERE TRUE; COMMIT TRANSACTION", {}),
    ("recursion", f"SELECT * FROM ({RECURSIVE})", {}, RECURSIVE, {}),
    ("altered columns", "ALTER TABLE d.p RENAME COLUMN day TO other", {}, "ALTER TABLE d.p ADD COLUMN other INT64", {}),
    ("kept schema", "SELECT 1 AS n", INTO, "SELECT 1 AS n, 'y' AS s", INTO),
    ("bytes billed", "SELECT n FROM d.t", {"maximum_bytes_billed": 1000}, "SELECT COUNT(*) FROM d.t", {"maximum_bytes_billed": 1000}),
]  # fmt: skip
TESTED_APART = {
    "clone",
    "cloned policies",
    "altered columns",
    "table read",
    "true filter",
    "set category",
    "tagged column",
    "masking",
    "fine-grained DML",
    "clone chain",
    "partition count",
    "dataset access",
    "description",
    "location",
    "job location",
    "update rate",
    "permission",
    "authorized view",
    "view body",
    "partitions view",
    "fault",
}


def test_every_rule_has_a_test():
    assert {case[0] for case in QUERIES} | TESTED_APART == set(PAGES)


def test_a_query_that_breaks_a_rule_is_refused_by_it(stand_in, admin):
    client = user(stand_in)
    for rule, bad, bad_options, good, good_options in QUERIES:
        assert refused(stand_in, lambda: run(client, bad, **bad_options)) == rule, bad  # noqa: B023
        run(client, good, **good_options)


def test_description_and_update_rate(stand_in, admin):
    client, table = user(stand_in), bigquery.Table("shop-prod.d.t")

    def describe(text):
        table.description = text
        client.update_table(table, ["description"], retry=None)

    assert refused(stand_in, lambda: describe("x" * 16_385)) == "description"
    table.schema = [bigquery.SchemaField("n", "INT64", description="x" * 1025)]
    assert refused(stand_in, lambda: client.update_table(table, ["schema"], retry=None)) == "description"
    for _ in range(5):
        describe("x")
    assert refused(stand_in, lambda: describe("x")) == "update rate"
    run(client, "INSERT INTO d.t (n) VALUES (2)")


def test_location_and_job_location(stand_in, admin):
    stand_in.admin("shop-prod", "asia-northeast1").create_dataset("tokyo")
    client = user(stand_in)
    assert refused(stand_in, lambda: run(client, "CREATE TABLE tokyo.t AS FROM d.t")) == "location"
    job = client.query("CREATE TABLE tokyo.t AS SELECT 1 AS n", **ONCE)
    assert refused(stand_in, lambda: client.get_job(job.job_id)) == "job location"
    assert client.get_job(job.job_id, location="asia-northeast1").destination.table_id == "t"


def test_permission_and_authorized_view(stand_in, admin):
    client = user(stand_in)
    stand_in.access.authorized_views.add("shop-prod.d.v")
    assert refused(stand_in, lambda: run(client, "CREATE OR REPLACE VIEW d.v AS SELECT 2 AS n")) == "authorized view"
    path = "/projects/shop-prod/datasets/d/tables/t/rowAccessPolicies"
    assert refused(stand_in, lambda: client._connection.api_request("GET", path)) == "permission"
    stand_in.access.narrow("shop-prod", sources=["shop-prod.d"], marts=[])
    assert run(client, "SELECT n FROM d.t") == [(1,)]
    assert refused(stand_in, lambda: run(client, "DELETE FROM d.t WHERE TRUE")) == "permission"


def test_the_rules_of_governed_tables(stand_in, admin):
    client, table = user(stand_in), admin.get_table("d.t")
    table.schema = [table.schema[0], bigquery.SchemaField("s", "STRING", policy_tags=bigquery.PolicyTagList(["tag"]))]
    assert refused(stand_in, lambda: client.update_table(table, ["schema"], retry=None)) == "set category"
    admin.update_table(table, ["schema"])
    stand_in.access.grants["*"].remove("categories.fineGrainedGet")
    assert refused(stand_in, lambda: run(client, "SELECT s FROM d.t")) == "tagged column"
    assert run(client, "SELECT n FROM d.t") == [(1,)]
    stand_in.governance.masked.add("tag")
    assert refused(stand_in, lambda: list(client.list_rows(table, retry=None))) == "masking"
    admin.query("CREATE ROW ACCESS POLICY one ON d.t GRANT TO ('allUsers') FILTER USING (n = 1)").result()
    assert refused(stand_in, lambda: run(client, "DELETE FROM d.t WHERE TRUE")) == "true filter"
    admin.query("SELECT 1 AS n", bigquery.QueryJobConfig(**INTO | {"write_disposition": "WRITE_TRUNCATE"})).result()
    assert stand_in.governance.row_policies(("shop-prod", "d", "t")) == []
    run(client, "CREATE TABLE d.a CLONE d.t"), run(client, "CREATE TABLE d.b CLONE d.a")
    run(client, "CREATE TABLE d.c CLONE d.b")
    assert refused(stand_in, lambda: run(client, "CREATE TABLE d.e CLONE d.c")) == "clone chain"
    stand_in.governance.enable_fine_grained_dml("shop-prod.d.t")
    assert refused(stand_in, lambda: run(client, "CREATE TABLE d.e COPY d.t")) == "fine-grained DML"
    stand_in.counts_partitions = True
    days = "SELECT day FROM UNNEST(GENERATE_DATE_ARRAY('2000-01-01', '2020-01-01')) AS day"
    create = f"CREATE TABLE d.f PARTITION BY day OPTIONS (description = '') AS {days}"
    assert refused(stand_in, lambda: run(client, create)) == "partition count"
    dataset = bigquery.Dataset("shop-prod.unowned")
    dataset.access_entries = []
    assert refused(stand_in, lambda: client.create_dataset(dataset, retry=None)) == "dataset access"


def test_clones_and_table_reads(stand_in, admin):
    client = user(stand_in)
    run(client, "CREATE TABLE d.c CLONE d.p OPTIONS (labels = [('a', 'b')])")
    clone = client.get_table("d.c")
    assert (clone.time_partitioning.field, clone.require_partition_filter, clone.labels) == ("day", True, {"a": "b"})
    assert refused(stand_in, lambda: run(client, "CREATE TABLE d.e CLONE d.v")) == "clone"
    assert refused(stand_in, lambda: list(client.list_rows("d.v", retry=None))) == "table read"
    admin.query("CREATE ROW ACCESS POLICY p ON d.t GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)").result()
    assert refused(stand_in, lambda: run(client, "CREATE TABLE d.e CLONE d.t")) == "cloned policies"
    assert refused(stand_in, lambda: run(client, "ALTER TABLE d.t DROP COLUMN s")) == "altered columns"


def test_default_project_and_view_body(stand_in, admin):
    stand_in.admin("who-pays").query("CREATE SCHEMA d; CREATE TABLE d.t AS SELECT 9 AS n").result()
    client, ours = (
        user(stand_in, "who-pays"),
        {"connection_properties": [bigquery.ConnectionProperty("dataset_project_id", "shop-prod")]},
    )
    assert (run(client, "SELECT n FROM d.t"), run(client, "SELECT n FROM d.t", **ours)) == ([(9,)], [(1,)])
    assert refused(stand_in, lambda: run(client, "CREATE VIEW d.w AS SELECT n FROM d.t", **ours)) == "view body"
    run(client, "CREATE VIEW d.w AS SELECT n FROM `shop-prod.d.t`", **ours)


def test_a_fault_keeps_what_came_before_it_but_no_open_transaction(stand_in, admin):
    client, stand_in.faults = user(stand_in), [("^SELECT 7", "invalid")]
    script = "DROP VIEW d.v; BEGIN TRANSACTION; DELETE FROM d.t WHERE TRUE; SELECT 7; COMMIT TRANSACTION"
    assert refused(stand_in, lambda: run(client, script)) == "fault"
    assert ([each.table_id for each in admin.list_tables("d")], run(client, "SELECT n FROM d.t")) == (
        ["p", "t"],
        [(1,)],
    )


def test_statements_and_the_columns_that_they_bill_are_counted(stand_in, admin):
    run(
        user(stand_in),
        "DECLARE k INT64 DEFAULT 0; SELECT n + k FROM (SELECT * FROM d.t); WITH w AS (FROM d.t) SELECT 1 FROM w WHERE s = ''",
    )
    assert [each.billed_columns for each in stand_in.statements] == [{("shop-prod.d.t", "n")}, {("shop-prod.d.t", "s")}]


def test_the_emulators_gaps_are_mended(stand_in, admin):
    client = user(stand_in)
    before = client.get_table("d.t").modified
    merge = "MERGE d.t USING (SELECT 2 AS n) AS s ON FALSE WHEN NOT MATCHED THEN INSERT (n) VALUES (s.n)"
    run(client, f"BEGIN TRANSACTION; {merge}; COMMIT TRANSACTION")
    assert sorted(run(client, "SELECT n FROM d.t")) == [(1,), (2,)]
    ((modified,),) = run(
        client, "SELECT last_modified_time FROM d.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = 't'"
    )
    assert modified == client.get_table("d.t").modified > before

    run(client, "CREATE TABLE d.nested AS SELECT STRUCT(1 AS a) AS s")
    table, view = client.get_table("d.nested"), client.get_table("d.v")
    table.schema = [bigquery.SchemaField("s", "RECORD", fields=[bigquery.SchemaField(name, "INT64") for name in "ab"])]
    view.view_query = "SELECT 5 AS n"
    client.update_table(table, ["schema"])
    client.update_table(view, ["view_query"])
    assert run(client, "SELECT s.a, s.b, n FROM d.nested, d.v") == [(1, None, 5)]
