"""INFORMATION_SCHEMA.PARTITIONS on the stand-in does what Google's page says."""

import io

import pytest
from google.cloud import bigquery

from tests.strict.test_rules import refused, run, user

VIEW = "d.INFORMATION_SCHEMA.PARTITIONS"
FIRST, SECOND = "20250301", "20250302"


@pytest.fixture
def admin(stand_in):
    client = stand_in.admin("shop-prod")
    client.create_dataset("d")
    run(client, "CREATE TABLE d.p (day DATE, s STRING) PARTITION BY day")
    run(client, "INSERT INTO d.p (day, s) VALUES ('2025-03-01', 'a')")
    run(client, "INSERT INTO d.p (day, s) VALUES ('2025-03-02', 'bb'), ('2025-03-02', NULL)")
    return client


def column(stand_in, name):
    return dict(run(user(stand_in), f"SELECT partition_id, {name} FROM {VIEW} WHERE table_name = 'p'"))


def times(stand_in):
    return column(stand_in, "last_modified_time")


def test_each_partition_has_its_own_time_rows_and_bytes(stand_in, admin):
    assert times(stand_in)[FIRST] < times(stand_in)[SECOND]
    assert column(stand_in, "total_rows") == {FIRST: 1, SECOND: 2}
    assert column(stand_in, "total_logical_bytes") == {FIRST: 8 + 3, SECOND: 8 + 4 + 8}


def test_a_write_moves_the_time_of_its_partition_and_of_the_table(stand_in, admin):
    as_json = bigquery.LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON")
    file = io.BytesIO(b'{"day": "2025-03-02"}')
    reload = "DELETE FROM d.p WHERE day = '2025-03-02'; INSERT INTO d.p (day, s) VALUES ('2025-03-02', 'cc')"
    writes = {
        "update": lambda: run(admin, "UPDATE d.p SET s = 'cc' WHERE s = 'bb'"),
        "delete": lambda: run(admin, "DELETE FROM d.p WHERE s IS NULL"),
        "the same rows again": lambda: run(admin, f"BEGIN TRANSACTION; {reload}; COMMIT TRANSACTION"),
        "stream": lambda: admin.insert_rows_json("d.p", [{"day": "2025-03-02"}]),
        "load": lambda: admin.load_table_from_file(file, "d.p", job_config=as_json).result(),
    }
    for kind, write in writes.items():
        before, modified = times(stand_in), admin.get_table("d.p").modified
        write()
        after = times(stand_in)
        assert after[FIRST] == before[FIRST], kind
        assert after[SECOND] > before[SECOND], kind
        assert admin.get_table("d.p").modified > modified, kind


def test_replacing_a_table_moves_every_time(stand_in, admin):
    before, modified = times(stand_in), admin.get_table("d.p").modified
    run(admin, "CREATE OR REPLACE TABLE d.p PARTITION BY day AS SELECT day, UPPER(s) AS s FROM d.p")
    after = times(stand_in)
    assert after[FIRST] > before[FIRST]
    assert after[SECOND] > before[SECOND]
    assert admin.get_table("d.p").modified > modified


def test_the_time_can_miss_a_delete_that_rows_and_bytes_show(stand_in, admin):
    stand_in.miss_deletes()
    before = times(stand_in)
    run(admin, "DELETE FROM d.p WHERE s IS NULL")
    assert times(stand_in) == before
    assert column(stand_in, "total_rows")[SECOND] == 1
    assert column(stand_in, "total_logical_bytes")[SECOND] == 8 + 4
    run(admin, "UPDATE d.p SET s = 'cc' WHERE s = 'bb'")
    assert times(stand_in)[SECOND] > before[SECOND]


def test_it_reads_a_limited_number_of_tables(stand_in, admin, monkeypatch):
    monkeypatch.setattr("tests.strict.rules.MOST_TABLES_IN_PARTITIONS", 1)
    run(admin, "CREATE TABLE d.other AS SELECT 1 AS n")
    assert refused(stand_in, lambda: run(user(stand_in), f"SELECT total_rows FROM {VIEW}")) == "partitions view"
    assert len(times(stand_in)) == 2


def test_it_needs_the_rights_to_get_and_list_tables_but_not_to_read_them(stand_in, admin):
    for permission in ("tables.get", "tables.list"):
        stand_in.access.withheld = {permission}
        assert refused(stand_in, lambda: times(stand_in)) == "partitions view"
    stand_in.access.withheld = {"tables.getData"}
    assert len(times(stand_in)) == 2
