"""What watching its inputs costs a night on BigQuery, and what it sees there."""

import re
from collections import Counter

import pytest

from martflow.run.mart_build import MartBuild
from tests.driver import Site
from tests.planning.stored import PARTITION, march

pytestmark = pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
DAILY = "SELECT day, SUM(n) AS n FROM {} WHERE day = @run_date GROUP BY day"
SHARDED = "SELECT @run_date AS day, SUM(n) AS n FROM `raw.t_*` WHERE _TABLE_SUFFIX = FORMAT_DATE('%Y%m%d', @run_date)"


class Watched(Site):
    """Its sources have three rows for each day from 1 to 20 March, with n of 1, 2 and 3."""

    def __init__(self, bench):
        super().__init__(bench)
        self.stand_in = bench.stand_in
        self.edit("CREATE SCHEMA raw")

    def edit(self, sql):
        self.bench.admin.query(sql).result()

    def source(self, name, options=""):
        days = "UNNEST(GENERATE_DATE_ARRAY('2025-03-01', '2025-03-20')) AS day"
        rows = f"SELECT day, n AS id, n FROM {days}, UNNEST([1, 2, 3]) AS n"
        self.edit(f"CREATE TABLE raw.{name} PARTITION BY day {options} AS {rows}")
        return self

    def add(self, *days, table="s"):
        rows = ", ".join(f"(DATE '{march(day)}', 9, 10)" for day in days)
        self.edit(f"INSERT INTO raw.{table} (day, id, n) VALUES {rows}")

    def night(self, *days, **asked):
        self.stand_in.statements.clear()
        summary = self.run(*map(march, days), **asked)
        assert summary.result == "succeeded", summary.verdict
        assert summary.warnings == []
        return summary

    def listed(self):
        """The days that `status` lists for the mart m, by their state."""
        self.stand_in.statements.clear()
        status = self.status()["m"]
        found = {"missing": status.missing, "stale": status.stale, "rewritten": status.rewritten}
        return {state: [each.day for each in days] for state, days in found.items() if days}

    def totals(self):
        return {day.day: n for day, n in self.rows("SELECT day, n FROM marts.m")}

    @property
    def watching(self):
        """The statements with which the last command looked at its inputs."""
        return [each.sql for each in self.stand_in.statements if each.labels.get("mart") == "watching"]

    @property
    def jobs(self):
        """Their number for each table, or each dataset's metadata."""
        tables = (re.search(r"FROM `shop-prod\.(\S+)`", sql)[1] for sql in self.watching)
        return Counter(each.replace(self.bench.dataset, "marts").replace("INFORMATION_SCHEMA.", "") for each in tables)

    def days_read(self):
        """The days that the scans only counted, and those that they hashed. Each scan is run again to tell."""
        scans = (sql for sql in self.watching if "INFORMATION_SCHEMA" not in sql)
        rows = [row for sql in scans for row in self.bench.admin.query(sql).result() if row.martflow_day]
        hashed = {row.martflow_day.day for row in rows if row.total is not None}
        return sorted({row.martflow_day.day for row in rows} - hashed), sorted(hashed)


@pytest.fixture
def site(bench):
    return Watched(bench).marts(m=(DAILY.format("raw.s"), PARTITION))


@pytest.mark.slow
def test_a_night_scans_each_changed_input_once_whatever_the_number_of_readers_and_dates(site):
    site.source("s").source("quiet").edit("CREATE TABLE raw.names AS SELECT 1 AS id, 'one' AS name")
    site.folder.write({"sql/_sources.yml": "raw.quiet: {ready: exists}"})
    recent = "FROM marts.shown WHERE day BETWEEN @run_date - 1 AND @run_date"
    site.marts(
        shown=("SELECT day, id, name FROM raw.s LEFT JOIN raw.names USING (id)", "mode: view"),
        named=(f"SELECT @run_date AS day, SUM(id) AS n, MAX(name) AS name {recent}", PARTITION),
        calm=(DAILY.format("raw.quiet"), PARTITION),
        below=(DAILY.format("marts.m"), PARTITION),
    )
    site.night(19, 20, select=["raw.*+"])
    assert site.jobs == {"raw.PARTITIONS": 1, "raw.s": 1, "raw.quiet": 1, "raw.names": 1}

    site.add(19, 20, 21)
    summary = site.night(21)
    assert site.jobs == {"raw.PARTITIONS": 1, "raw.s": 1}
    assert site.days_read() == ([], [19, 20, 21])
    assert len([each for each in summary.mends if each.outcome.kind == "mart"]) == 6
    assert site.totals() == {19: 16, 20: 16, 21: 10}

    site.night(21, resume=True)
    assert site.jobs == {}


def test_only_changed_recent_partitions_are_hashed_and_status_hashes_none(site):
    site.source("s").night(20)
    assert site.days_read() == ([], list(range(6, 21)))

    site.add(2, 20, 21)
    assert site.listed() == {"stale": [20]}
    assert site.jobs == {"raw.PARTITIONS": 1}
    site.night(21)
    assert site.jobs == {"raw.PARTITIONS": 1, "raw.s": 1}
    assert site.days_read() == ([], [20, 21])
    assert site.totals() == {20: 16, 21: 10}
    assert site.listed() == {}
    assert site.jobs == {}


@pytest.mark.slow
def test_status_only_counts_a_source_that_has_no_partitions(site):
    site.load("s", [(march(20), 1, 1), (march(20), 2, 2)]).night(20)
    site.add(20)
    assert site.listed() == {"stale": [20]}
    assert site.jobs == {"raw.s": 1}
    assert site.days_read() == ([20], [])


@pytest.mark.slow
def test_a_delete_that_moves_no_time_is_still_seen(site):
    site.source("s").night(20)
    site.stand_in.miss_deletes()
    site.edit("DELETE FROM raw.s WHERE day = '2025-03-20' AND n = 3")
    assert site.listed() == {"rewritten": [20]}
    site.add(21)
    site.night(21)
    assert site.days_read() == ([], [20, 21])
    assert site.listed() == {"rewritten": [20]}
    assert site.totals() == {20: 6, 21: 10}


@pytest.mark.slow
def test_a_streaming_source_is_scanned_once_a_night_since_no_metadata_speaks_for_its_buffer(site):
    site.stand_in.streaming.add("shop-prod.raw.s")
    site.source("s").night(20)
    site.add(20, 21)
    assert site.listed() == {"stale": [20]}
    site.night(21)
    assert site.jobs["raw.s"] == 1
    assert site.days_read() == (list(range(1, 7)), list(range(7, 22)))
    assert site.totals() == {20: 16, 21: 10}
    site.stand_in.streaming.clear()
    assert site.listed() == {}


@pytest.mark.slow
def test_only_changed_shards_are_hashed(site):
    def add_shard(day):
        site.edit(
            f"CREATE TABLE raw.t_202503{day} AS SELECT DATE '{march(day)}' AS day, n AS id, n FROM UNNEST([1, 2]) AS n"
        )

    for day in (18, 19, 20):
        add_shard(day)
    site.marts(m=(SHARDED, PARTITION)).night(19, 20, select=["m"])
    site.add(19, table="t_20250319")
    assert site.listed() == {"stale": [19]}
    assert site.jobs == {}
    add_shard(21)
    site.night(21)
    assert site.jobs == {"raw.t_*": 1}
    assert site.days_read() == ([], [19, 21])
    assert site.totals() == {19: 13, 20: 3, 21: 3}


@pytest.mark.slow
@pytest.mark.parametrize("is_streaming", [False, True])
def test_a_source_that_requires_a_partition_filter_is_watched(site, is_streaming):
    site.stand_in.streaming.update(["shop-prod.raw.s"] if is_streaming else [])
    site.source("s", "OPTIONS (require_partition_filter = TRUE)").night(20)
    site.add(20, 21)
    site.night(21)
    assert site.totals() == {20: 16, 21: 10}
    assert site.stand_in.refusals == []


def changing_before_each_query(site, monkeypatch, *edits):
    """Each edit comes after the run has looked at the source, and before it reads the rows."""
    stage, pending = MartBuild.stage, list(edits)

    def stage_after_an_edit(*arguments):
        if pending:
            site.edit(pending.pop(0))
        return stage(*arguments)

    monkeypatch.setattr(MartBuild, "stage", stage_after_an_edit)


@pytest.mark.slow
def test_a_source_that_changes_between_the_look_and_the_build_is_looked_at_again(site, monkeypatch):
    changing_before_each_query(site.source("s"), monkeypatch, "UPDATE raw.s SET n = 7 WHERE n = 3")
    site.night(20)
    assert site.jobs == {"raw.PARTITIONS": 1, "raw.s": 2}
    assert site.totals() == {20: 10}
    site.add(21)
    assert site.night(21).mends == []
    assert site.listed() == {}


@pytest.mark.slow
def test_a_source_that_never_stands_still_fails_no_night_and_loses_no_row(site, monkeypatch):
    insert = "INSERT INTO raw.s (day, id, n) VALUES (DATE '2025-03-20', 9, 10)"
    changing_before_each_query(site.source("s"), monkeypatch, *[insert] * 3)
    site.night(20)
    assert site.listed() == {"stale": [20]}
    site.add(20, 21)
    site.night(21)
    assert site.totals() == {20: 46, 21: 10}
    assert site.listed() == {}
