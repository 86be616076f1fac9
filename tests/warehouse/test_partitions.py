"""What the metadata says about a source's rows, and about each of its days."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import duckdb
import pytest

from martflow.sql.names import TableName
from martflow.warehouse.partitions import Partitions
from martflow.warehouse.protocol import Charge
from martflow.warehouse.stop import Stop
from tests.bench import Bench
from tests.helpers import bigquery_target

FIRST, SECOND = date(2025, 3, 1), date(2025, 3, 2)
ROWS = "SELECT IF(n = 1, DATE '2025-03-01', DATE '2025-03-02') AS day, n FROM UNNEST([1, 2, 3]) AS n"
CHANGES = [
    "INSERT INTO raw.t (day, n) VALUES ('2025-03-02', 4)",
    "UPDATE raw.t SET n = 5 WHERE n = 2",
    "DELETE FROM raw.t WHERE n = 3",
]


def raw(table):
    return TableName("shop-prod", "raw", table)


class Sources:
    """The dataset raw on the stand-in. Its table t is partitioned by day."""

    def __init__(self, folder, stand_in):
        self.folder, self.stand_in, self.admin = folder, stand_in, stand_in.admin("shop-prod")
        folder.settings(bigquery_target(stand_in.url))
        self.run("CREATE SCHEMA raw")
        self.create("t")

    def run(self, sql):
        self.admin.query(sql).result()

    def create(self, *tables):
        for table in tables:
            self.run(f"CREATE TABLE raw.{table} PARTITION BY day AS {ROWS}")

    def partitions(self, table="t"):
        with self.folder.warehouse() as warehouse:
            return warehouse.partitions(raw(table), Stop())

    def describe(self, table="t"):
        with self.folder.warehouse() as warehouse:
            return warehouse.describe(raw(table), Stop())


@pytest.fixture
def sources(folder, stand_in):
    return Sources(folder, stand_in)


def rows_of(partitions):
    return {day: mark.rows for day, mark in partitions.days.items()}


def test_each_day_has_a_mark_that_holds_while_nothing_changes(sources):
    sources.run("INSERT INTO raw.t (day, n) VALUES (NULL, 9)")
    found = sources.partitions()
    assert found.column == "day"
    assert rows_of(found) == {FIRST: 1, SECOND: 2}
    assert found.is_settled
    assert sources.partitions() == found


@pytest.mark.parametrize("misses_deletes", [False, True])
def test_a_change_moves_the_version_and_the_mark_of_its_day_alone(sources, misses_deletes):
    if misses_deletes:
        sources.stand_in.miss_deletes()
    for sql, rows in zip(CHANGES, [4, 4, 3], strict=True):
        before, version = sources.partitions().days, sources.describe().version
        sources.run(sql)
        after, info = sources.partitions().days, sources.describe()
        assert after[FIRST] == before[FIRST], sql
        assert after[SECOND].text != before[SECOND].text, sql
        assert info.version != version, sql
        assert info.rows == rows, sql


def test_hours_fold_into_their_day_in_utc(sources):
    times = (
        "[TIMESTAMP '2025-03-01 01:00:00+00', TIMESTAMP '2025-03-02 08:00:00+09', TIMESTAMP '2025-03-02 00:00:00+00']"
    )
    rows = f"SELECT ts, 1 AS n FROM UNNEST({times}) AS ts"
    sources.run(f"CREATE TABLE raw.hours PARTITION BY TIMESTAMP_TRUNC(ts, HOUR) AS {rows}")
    before = sources.partitions("hours")
    sources.run("UPDATE raw.hours SET n = 2 WHERE ts = '2025-03-01 01:00:00+00'")
    after = sources.partitions("hours")
    assert rows_of(after) == {FIRST: 2, SECOND: 1}
    assert after.days[FIRST] != before.days[FIRST]
    assert after.days[SECOND] == before.days[SECOND]


def test_ingestion_time_is_named_by_its_pseudo_column(sources):
    sources.run("CREATE TABLE raw.loaded (n INT64) PARTITION BY _PARTITIONDATE")
    sources.run("INSERT INTO raw.loaded (_PARTITIONTIME, n) VALUES (TIMESTAMP '2025-03-01', 1)")
    found = sources.partitions("loaded")
    assert found.column == "_PARTITIONTIME"
    assert rows_of(found) == {FIRST: 1}


def test_an_empty_table_has_no_days(sources):
    sources.run("CREATE TABLE raw.nothing (day DATE) PARTITION BY day")
    assert sources.partitions("nothing") == Partitions("day", {}, is_settled=True)


def test_what_has_no_days_takes_no_job(sources):
    sources.run(f"CREATE TABLE raw.plain AS {ROWS}; CREATE VIEW raw.v AS SELECT * FROM raw.t")
    sources.run(f"CREATE TABLE raw.months PARTITION BY DATE_TRUNC(day, MONTH) AS {ROWS}")
    sources.run(f"CREATE TABLE raw.ranges PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(0, 9, 1)) AS {ROWS}")
    for table in ("plain", "v", "months", "ranges", "absent", "absent_*", "INFORMATION_SCHEMA.TABLES"):
        assert sources.partitions(table) is None, table
    assert sources.stand_in.statements == []


def test_rows_outside_every_partition_leave_it_unsettled(sources):
    sources.run("INSERT INTO raw.t (day, n) VALUES ('1900-01-01', 1)")
    assert not sources.partitions().is_settled


def test_a_streaming_buffer_leaves_it_unsettled_with_no_version(sources):
    sources.stand_in.streaming.add("shop-prod.raw.t")
    assert not sources.partitions().is_settled
    assert sources.describe().version is None
    assert sources.describe().rows is None


def test_one_job_serves_every_announced_table_and_thread(sources):
    sources.create("u", "w")
    names = [raw("t"), raw("u"), raw("w")]
    with sources.folder.warehouse() as warehouse, ThreadPoolExecutor(6) as pool:
        warehouse.expect_partitions([*names, raw("absent"), raw("shard_*")])
        found = list(pool.map(lambda name: warehouse.on_behalf_of(Charge()).partitions(name, Stop()), names * 2))
    assert [rows_of(each) for each in found] == [{FIRST: 1, SECOND: 2}] * 6
    assert len(sources.stand_in.statements) == 1


def test_a_table_that_changed_or_was_not_announced_takes_no_second_job(sources):
    sources.create("changed", "unannounced")
    with sources.folder.warehouse() as warehouse:
        warehouse.expect_partitions([raw("changed")])
        first = warehouse.partitions(raw("t"), Stop())
        sources.run("UPDATE raw.changed SET n = 7 WHERE n = 1")
        assert warehouse.partitions(raw("changed"), Stop()) is None
        assert warehouse.partitions(raw("unannounced"), Stop()) is None
        assert rows_of(warehouse.partitions(raw("t"), Stop())) == rows_of(first)
    assert len(sources.stand_in.statements) == 1


def test_the_job_stays_within_the_limit_on_tables(sources, monkeypatch):
    monkeypatch.setattr("tests.strict.rules.MOST_TABLES_IN_PARTITIONS", 2)
    monkeypatch.setattr("martflow.warehouse.bigquery.partitions.MOST_TABLES", 2)
    sources.create("a", "b")
    names = [raw("t"), raw("a"), raw("b")]
    with sources.folder.warehouse() as warehouse:
        warehouse.expect_partitions(names)
        answered = [name.table for name in names if warehouse.partitions(name, Stop())]
    assert answered == ["t", "a"]


def test_a_refused_job_gives_nothing_and_is_not_tried_again(sources):
    with sources.folder.warehouse() as warehouse:
        sources.stand_in.access.withheld = {"tables.list"}
        assert warehouse.partitions(raw("t"), Stop()) is None
        assert warehouse.partitions(raw("t"), Stop()) is None
    assert [each.rule for each in sources.stand_in.refusals] == ["partitions view"]


def test_shards_have_marks_without_a_job(sources):
    for suffix in ("20250301", "20250302", "20251399", "intraday_20250303"):
        sources.run(f"CREATE TABLE raw.events_{suffix} AS SELECT 1 AS n")
    before = sources.partitions("events_*")
    sources.run("UPDATE raw.events_20250302 SET n = 2 WHERE TRUE")
    after = sources.partitions("events_*")
    assert after.column == "_TABLE_SUFFIX"
    assert after.is_settled
    assert rows_of(after) == {FIRST: 1, SECOND: 1}
    assert after.days[FIRST] == before.days[FIRST]
    assert after.days[SECOND] != before.days[SECOND]
    assert sources.stand_in.statements == []


def test_a_shard_that_is_streamed_into_leaves_its_wildcard_unsettled(sources):
    sources.run("CREATE TABLE raw.events_20250301 AS SELECT 1 AS n")
    sources.stand_in.streaming.add("shop-prod.raw.events_20250301")
    found = sources.partitions("events_*")
    assert not found.is_settled
    assert rows_of(found) == {FIRST: None}


@pytest.fixture
def local(folder):
    folder.settings().marts(m="SELECT * FROM raw.t")
    return folder.write({"data/raw/t.csv": "day,n\n2025-03-01,1\n2025-03-02,2\n2025-03-02,3\n"})


def described(folder, table="t"):
    with folder.warehouse() as warehouse:
        return warehouse.describe(raw(table), Stop())


def edit_database(folder, sql):
    (file,) = folder.root.rglob("shop-prod.duckdb")
    with duckdb.connect(file) as connection:
        connection.execute(sql)


def test_duckdb_has_no_partitions(local):
    with local.warehouse() as warehouse:
        warehouse.expect_partitions([raw("t")])
        assert warehouse.partitions(raw("t"), Stop()) is None


def test_a_local_version_follows_the_file(local):
    before = described(local)
    assert before.rows == 3
    assert described(local).version == before.version
    local.write({"data/raw/t.csv": "day,n\n2025-03-01,7\n2025-03-02,2\n2025-03-02,3\n"})
    assert described(local).version != before.version


@pytest.mark.parametrize("sql", CHANGES)
def test_a_local_version_follows_an_edit_of_the_copy(local, sql):
    before = described(local)
    edit_database(local, sql)
    assert described(local).version != before.version


def test_a_table_that_a_user_keeps_in_the_database_has_no_version(local):
    described(local)
    edit_database(local, "CREATE TABLE raw.own AS SELECT 1 AS n")
    assert described(local, "own").version is None


def test_a_former_mart_that_is_read_as_a_source_has_no_local_version(folder):
    with Bench(folder, "duckdb", "shop-prod", None).opened() as bench:
        bench.build("former", "SELECT 1 AS n")
        name = bench.write("former").name
        bench.write("reader", "SELECT n FROM marts.former")
    (folder.root / "sql/former.sql").unlink()
    with folder.warehouse() as warehouse:
        assert warehouse.describe(name, Stop()).version is None
