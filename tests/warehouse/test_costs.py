"""What a night costs on BigQuery, in the strict stand-in's count of statements, requests and billed columns."""

import re
from collections import Counter
from datetime import timedelta

import pytest

from martflow.planning.request import Request
from martflow.run.cost import estimated_bytes
from martflow.run.prepare import prepare_run
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.protocol import Query
from martflow.warehouse.readiness import Probe
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import DAY

pytestmark = pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
NEXT = DAY + timedelta(days=1)
TODAY = "SELECT * FROM raw.t WHERE day = @run_date"
LEARNED = "- {type: expect_table_row_count_to_be_between, history: {within: 90%}}\n"
TEN = "".join(
    f"- {{type: expect_column_{kind}, kwargs: {{column: {column}{more}}}}}\n"
    for column in ("id", "n")
    for kind, more in (
        ("values_to_not_be_null", ""),
        ("values_to_be_unique", ""),
        ("values_to_be_between", ", min_value: 0"),
        ("values_to_be_in_set", ", value_set: [1, 2, 3, 4]"),
        ("median_to_be_between", ", max_value: 9"),
    )
)


@pytest.fixture
def site(bench):
    return Site(bench).load("t", [(DAY, 1, 1), (NEXT, 2, 2)])


def add_suite(site, mart, expectations):
    site.folder.write({f"expectations/{site.bench.dataset}/{mart}.yml": f"expectations:\n{expectations}"})


def second_night(site):
    stand_in = site.bench.stand_in
    assert site.run(DAY).result == "succeeded"
    stand_in.statements.clear()
    stand_in.calls.clear()
    assert site.run(NEXT).result == "succeeded"
    return stand_in.statements, stand_in.calls


def owner(statement):
    return statement.labels.get("mart", "").rpartition("-")[2]


def test_each_kind_of_mart_keeps_to_its_count_of_statements(site):
    site.marts(
        plain="SELECT * FROM raw.t",
        guarded="SELECT * FROM raw.t",
        daily=(TODAY, "mode: partition\npartition_by: day"),
        merged=(TODAY, "mode: merge\nunique_key: [id]"),
        pruned=(TODAY, "mode: merge\nunique_key: [id, day]\npartition_by: day"),
        watched=(TODAY, "mode: partition\npartition_by: day"),
        shown=("SELECT id FROM raw.t", "mode: view"),
    )
    add_suite(site, "guarded", TEN)
    add_suite(site, "watched", TEN)
    statements, calls = second_night(site)
    counts = Counter(map(owner, statements))
    expected = {"plain": 1, "guarded": 3, "daily": 2, "watched": 4, "merged": 7, "pruned": 8, "shown": 0}
    assert {name: counts[name] for name in expected} == expected
    (measuring,) = (each for each in statements if re.fullmatch("suite.*guarded", each.labels.get("mart", "")))
    assert sorted(column for _, column in measuring.billed_columns) == ["id", "n"]

    (keys,) = (each for each in statements if any(table.endswith(".merged") for table, _ in each.billed_columns))
    (ranged,) = (each for each in statements if any(table.endswith(".pruned") for table, _ in each.billed_columns))
    assert ("BETWEEN" in keys.sql, ranged.sql.count(f"BETWEEN DATE '{NEXT}' AND DATE '{NEXT}'")) == (False, 2)

    def requests_for(table):
        return [method for method, path in calls if re.search(f"/tables/{table}$", path)]

    # The first look at a table is for its policy tags. The last at each is that of the summary, which says what is out of date.
    assert requests_for("plain") == ["GET", "GET", "PATCH", "GET", "PATCH", "GET"]
    assert requests_for("shown") == ["GET", "GET"]
    assert requests_for(r"\w+__guarded__\w+") == ["GET", "DELETE"]


def test_the_record_is_read_by_date_and_once_however_many_suites_learn(site):
    site.marts(a="SELECT * FROM raw.t", b="SELECT * FROM raw.t", c="SELECT * FROM raw.t")
    for mart in "abc":
        add_suite(site, mart, LEARNED)
    statements, _ = second_night(site)
    reads = [each.sql for each in statements if re.search(r"FROM `\S+record_\.", each.sql)]
    assert all(re.search(r"record_\.\w+` WHERE run_date >= DATE '202", sql) for sql in reads)
    assert sum("observed_value" in sql for sql in reads) == 1
    assert len(reads) == 5  # Before the run 1, for the three suites 3, and after it 1.
    assert sum(each.labels.get("mart", "").startswith("suite") for each in statements) == 3


def test_bigquery_holds_one_request_until_a_job_ends(site):
    stand_in = site.bench.stand_in
    stand_in.calls.clear()
    stand_in.seconds_a_statement = 1.5
    site.bench.warehouse.jobs.run(Statement(Query("SELECT 1")), Stop())
    asked = [re.search(r"/(jobs|queries)", path)[1] for _, path in stand_in.calls]
    assert (asked[0], set(asked[1:-1]), asked[-1]) == ("jobs", {"queries"}, "jobs")


@pytest.mark.parametrize(
    "rule", ["column: day", "query: 'SELECT COUNT(*) FROM raw.t WHERE day = @run_date AND @table = \"t\"'"]
)
def test_a_probe_scans_again_only_once_the_table_has_changed(site, rule):
    site.marts(m="SELECT * FROM raw.t").folder.write({"sql/_sources.yml": f"raw.t: {{ready: {{{rule}}}}}"})
    later, statements = NEXT + timedelta(days=1), site.bench.stand_in.statements
    with site.opened() as (project, warehouse):
        probe = Probe(project, warehouse, project.sources["shop-prod.raw.t"], later, Stop())
        assert ([probe.run(last=False).ready for _ in range(3)], len(statements)) == ([False] * 3, 1)
        site.bench.admin.query(f"INSERT INTO raw.t VALUES (DATE '{later}', 3, 3)").result()
        assert (probe.run(last=False).ready, len(statements)) == (True, 2)


def test_a_backfills_plan_counts_what_a_merge_reads_of_its_own_table(site):
    keyed = "mode: merge\npartition_by: day\nunique_key: "
    site.marts(
        whole=(TODAY, "mode: merge\nunique_key: [id]"),
        keys=(TODAY, f"{keyed}[id]"),
        pruned=(TODAY, f"{keyed}[id, day]"),
    )
    site.run(DAY)
    site.bench.stand_in.dry_runs.clear()
    with prepare_run(
        Request(root=site.folder.root, first=DAY, last=NEXT, select=["raw.t+"]), site.connect, Stop()
    ) as run:
        assert len(estimated_bytes(run)) == 3
    own = sorted(re.sub(r"`|shop-prod\.\w+\.| AS t.*", "", sql) for sql in site.bench.stand_in.dry_runs if sql != TODAY)
    assert own == ["SELECT t.day, t.id, t.n FROM whole", "SELECT t.id FROM keys"]
