import pytest

from martflow.review.check.run import check_on_bigquery
from tests.helpers import DAY, bigquery_target
from tests.warehouse.fake_bigquery import COLUMNS, FakeBigQuery, error


class Estimating(FakeBigQuery):
    """Answers every dry run with the column n and 3 MiB, unless its SQL calls `refused`."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def _insert(self, job):
        assert job["configuration"]["dryRun"]
        self.sent.append(sql := job["configuration"]["query"]["query"])
        if "refused" in sql:
            return error(400, "invalidQuery", f"Function not found: refused at [1:{sql.index('refused') + 1}]")
        status, job = super()._insert(job)
        job["statistics"]["query"]["totalBytesProcessed"] = str(3 * 2**20)
        return status, job


def test_it_prints_bytes_and_stands_in_for_new_parents_only(folder):
    with Estimating() as fake:
        fake.tables = {"t": {"schema": COLUMNS}, "same": {"schema": COLUMNS}}
        folder.settings(bigquery_target(fake.url)).marts(
            same="SELECT n FROM raw.t",
            new="SELECT n FROM marts.same",
            child="SELECT n FROM marts.new",
            bad="SELECT n FROM marts.new WHERE refused(n)",
            below_bad="SELECT other FROM marts.bad",
            unnamed="SELECT 1",
            below_unnamed="SELECT other FROM marts.unnamed",
        )
        result = folder.cli("check", "--json")
    assert [(each["path"], each["column"], each["message"]) for each in result.json["errors"]] == [
        ("sql/bad.sql", 31, "Function not found: refused"),
        ("sql/unnamed.sql", 8, "the column 1 has no name, which a table needs. Name it with AS."),
    ]
    assert "raw.t has no readiness rule" in result.json["warnings"][0]["message"]
    assert result.json["scans"]["shop-prod.marts.child"] == {"bytes": 3 * 2**20, "stand_ins": ["shop-prod.marts.new"]}
    assert {"SELECT n FROM marts.same", "SELECT n FROM (SELECT CAST(NULL AS INT64) AS `n` LIMIT 0) AS `new`"} < set(
        fake.sent
    )
    assert "3.0 MiB  marts.same" in result.stderr
    assert "12.0 MiB  would be scanned in all" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_new_and_changed_marts_are_judged_together_and_nothing_is_built(bench):
    bench.build("parent", "SELECT 1 AS id, 2 AS dropped")
    bench.build("old", "SELECT 1 AS id")
    (bench.folder.root / "sql/old.sql").unlink()
    queries = {
        "parent": "SELECT 1 AS id, [STRUCT(@run_date AS day)] AS added",
        "new": "SELECT id, e.day FROM marts.parent, UNNEST(added) AS e",
        "newer": "SELECT day FROM marts.new",
        "loser": "SELECT id,\n  dropped FROM marts.parent",
        "typed": "SELECT no_such_function(day) AS n FROM marts.new",
        "lost": "SELECT 1 AS n FROM marts.nowhere_at_all",
    }
    for name, sql in queries.items():
        bench.write(name, sql)
    checked = check_on_bigquery(bench.folder.load(), bench.warehouse, "prod", DAY)
    assert [(each.location.path, each.location.line) for each in checked.errors] == [
        ("sql/loser.sql", 2),
        ("sql/lost.sql", 1),
        ("sql/typed.sql", 1),
    ]
    assert sorted(node.rpartition(".")[2] for node in checked.scans) == ["new", "newer", "parent"]
    assert any(".old is gone" in each.message for each in checked.warnings)
    assert [name.table for name in bench.warehouse.tables(bench.project, bench.dataset)] == ["old", "parent"]


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_suites_readiness_rules_and_create_statements_get_dry_runs_too(bench):
    bench.admin.query("CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT 1 AS n, 'x' AS s").result()
    bench.build("old", "SELECT n, s FROM raw.t")
    bench.write("new", "SELECT n, s FROM marts.old", "cluster_by: [n]")
    bench.write("nested", "SELECT [s] AS a, STRUCT(n) AS b FROM raw.t")
    suite = """expectations:
      - {type: expect_column_values_to_not_be_null, kwargs: {column: n}}
      - {type: expect_column_values_to_match_regex, kwargs: {column: n, regex: a}}
      - {type: unexpected_rows_expectation, kwargs: {unexpected_rows_query: "SELECT n FROM {batch} WHERE s > n"}}
    """
    tables = ("raw/t", f"{bench.dataset}/old", f"{bench.dataset}/new")
    bench.folder.write({f"expectations/{table}.yml": suite for table in tables})
    bench.folder.write({"sql/_sources.yml": "raw.t: {ready: {query: SELECT COUNT(*) FROM raw.t WHERE n = @run_date}}"})
    count = len(bench.stand_in.statements)
    checked = check_on_bigquery(bench.folder.load(), bench.warehouse, "prod", DAY)
    expected = {(f"expectations/{table}.yml", line) for table in tables for line in (3, 4)} | {("sql/_sources.yml", 1)}
    assert {(each.location.path, each.location.line) for each in checked.errors} == expected
    for each in checked.errors:
        assert ("this needs STRING" if each.location.line == 3 else "No matching signature") in each.message
    assert any("CREATE TABLE" in sql and "CLUSTER BY `n`" in sql for sql in bench.stand_in.dry_runs)
    assert len(bench.stand_in.statements) == count

    bench.stand_in.access.withheld = {"tables.create"}
    warnings = check_on_bigquery(bench.folder.load(), bench.warehouse, "prod", DAY).warnings
    assert any("CREATE statement of 3 marts: these credentials may not create" in each.message for each in warnings)


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_a_create_statement_that_bigquery_refuses_is_an_error(bench, monkeypatch):
    monkeypatch.setattr("martflow.review.check.limits._MOST_CLUSTERING_COLUMNS", 5)  # As if a limit had changed.
    bench.admin.create_dataset(bench.dataset)
    bench.write("m", "SELECT 1 AS a, 2 AS b, 3 AS c, 4 AS d, 5 AS e", "cluster_by: [a, b, c, d, e]")
    (error,) = check_on_bigquery(bench.folder.load(), bench.warehouse, "prod", DAY).errors
    assert error.message.startswith("BigQuery would not create its table: 5 clustering fields")


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_what_a_run_would_refuse_is_told_though_every_dry_run_of_a_query_passes(bench):
    partition = "mode: partition\npartition_by: day\n"
    bench.admin.query("CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT 1 AS n").result()
    bench.build("kept", "SELECT @run_date AS day, n FROM raw.t", partition)
    bench.write("kept", "SELECT @run_date AS day, 'x' AS n FROM raw.t")
    bench.write("strict", "SELECT @run_date AS day, 1 AS n", partition + "require_partition_filter: true")
    bench.write("careless", "SELECT n FROM marts.strict")
    bench.write("careful", "SELECT n FROM marts.strict WHERE day = @run_date")
    bench.write("script", "DECLARE d DEFAULT 1; SELECT d AS n")
    regex = "expectations: [{type: expect_column_values_to_match_regex, kwargs: {column: n, regex: a}}]"
    rules = "raw.t: {ready: {query: 'SELECT n, n AS m FROM raw.t'}}"
    bench.folder.write({f"expectations/{bench.dataset}/script.yml": regex, "sql/_sources.yml": rules})
    checked = check_on_bigquery(bench.folder.load(), bench.warehouse, "prod", DAY)
    errors, warnings = (
        {each.location.path: each.message for each in found} for found in (checked.errors, checked.warnings)
    )
    assert errors.keys() == {"sql/_sources.yml", "sql/kept.sql", f"expectations/{bench.dataset}/script.yml"}
    assert "must give one BOOL or count" in errors["sql/_sources.yml"]
    assert "the column n changes from INT64 to STRING" in errors["sql/kept.sql"]
    assert ("will require a filter on day" in warnings["sql/careless.sql"], "sql/careful.sql" in warnings) == (
        True,
        False,
    )
