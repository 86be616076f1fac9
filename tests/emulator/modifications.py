"""Keeps the time at which the rows of each table, and of each partition, last changed.

INFORMATION_SCHEMA.PARTITIONS follows docs/information-schema-partitions. A table's partitions are looked at before each
write and when the view is read, so a difference between two looks is the work of the last write.
"""

import datetime
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import duckdb
from fastapi import Response
from local_bigquery import app
from local_bigquery.catalog import metadata, names, tabledata, tables
from local_bigquery.engine import database
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import query
from local_bigquery.models import Table
from local_bigquery.sql.rules import information_schema
from mends import around

# From docs/reference/standard-sql/data-types#data_type_sizes. Other scalars take 8 bytes, and a NULL none.
_SIZES = {"BOOL": 1, "BOOLEAN": 1, "NUMERIC": 16, "BIGNUMERIC": 32}
_OF_ANY_LENGTH = ("STRING", "BYTES", "JSON", "GEOGRAPHY", "RECORD", "STRUCT")


@dataclass(frozen=True)
class _Write:
    at: int = 0
    misses_deletes: bool = False


@dataclass(frozen=True)
class _Partition:
    rows: int
    bytes: int
    checksum: int
    """Of the rows and their places in storage, so that writing the same rows again changes it."""
    table_created_at: int
    modified_at: int = 0


_last_writes, _last_looks, _switches, _lock = {}, {}, set(), threading.RLock()


def forget():
    for kept in (_last_writes, _last_looks, _switches):
        kept.clear()


@app.post("/miss-deletes")
def miss_deletes():
    """Of last_modified_time, Google says: "Modifications that involve record deletions might not be reflected"."""
    _switches.add("miss deletes")


@contextmanager
def _writing(name):
    if name[1] == tables.RESULTS:
        yield
        return
    stored = metadata.load(Table, *name)
    if stored and stored.timePartitioning:
        with suppress(BigQueryError, duckdb.Error):  # The write itself says what is wrong.
            _look(name)
    yield
    with _lock:
        at = max(int(metadata.now()), _last_writes.get(name, _Write()).at + 1)
        _last_writes[name] = _Write(at, "miss deletes" in _switches)


@around(query, "_run")
def note_dml(original, cursor, tree, context, destination, config, dry_run, isolated):
    if dry_run or not isinstance(tree, names.DML):
        return original(cursor, tree, context, destination, config, dry_run, isolated)
    with _writing(query._target(tree, context)):
        return original(cursor, tree, context, destination, config, dry_run, isolated)


@around(tables, "write")
def note_a_load_a_copy_or_a_destination(original, cursor, sql, bound, name, *rest, **options):
    with _writing(name):
        return original(cursor, sql, bound, name, *rest, **options)


@around(tabledata, "insert_all")
def note_streamed_rows(original, project, dataset, table, *rest):
    with _writing((project, dataset, table)):
        return original(project, dataset, table, *rest)


@around(tables, "load")
def count_changed_rows_as_a_modification(original, *name):
    table = original(*name)
    return table.replace(lastModifiedTime=str(max(int(table.lastModifiedTime), _last_writes.get(name, _Write()).at)))


def _look(name):
    """The table's partitions by id, each with the time of the last write that showed in it."""
    with _lock:
        table = tables.load(*name)
        write, before = _last_writes.get(name, _Write()), _last_looks.get(name, {})
        written_at = max(write.at, int(table.creationTime))
        found = {}
        for key, new in _measure(name, table).items():
            old = before.get(key)
            if old is None or old.table_created_at != new.table_created_at:
                found[key] = replace(new, modified_at=written_at)
            elif old.checksum == new.checksum or (write.misses_deletes and new.rows < old.rows):
                found[key] = replace(new, modified_at=old.modified_at)
            else:
                found[key] = replace(new, modified_at=written_at)
        _last_looks[name] = found
        return found


def _measure(name, table):
    size = " + ".join(map(_size, tables.fields(table))) or "0"
    sql = (
        f"SELECT {_partition_id(table)}, count(*), sum({size}), sum(hash(rowid, *COLUMNS(*))) "
        f"FROM {tables.name(*name)} GROUP BY 1 ORDER BY 1"
    )
    with suppress(duckdb.CatalogException):  # A table without columns is not stored.
        return {key: _Partition(*facts, int(table.creationTime)) for key, *facts in database.fetch(sql)}
    return {}


@app.get("/sizes/{project}/{dataset}/{table}")
def sizes(project: str, dataset: str, table: str):
    """For each partition: the values of the partitioning column, and the bytes of each column."""
    return Response(_sizes(project, dataset, table, tables.load(project, dataset, table).model_dump_json()))


@lru_cache(256)
def _sizes(project, dataset, table, resource):
    """The table's resource has the time of its last write, so it is part of the key."""
    stored = Table.model_validate_json(resource)
    fields, by = tables.fields(stored), stored.timePartitioning and stored.timePartitioning.field
    values = f"list(DISTINCT CAST({database.quote(by) if by else 'NULL'} AS VARCHAR))"
    sums = ", ".join(f"sum({_size(each)})" for each in fields)
    sql = f"SELECT {_partition_id(stored)}, {values}, {sums} FROM {tables.name(project, dataset, table)} GROUP BY 1"
    names = [each.name for each in fields]
    found = database.fetch(sql)
    return json.dumps(
        [{"id": key, "values": held, "sizes": dict(zip(names, its, strict=True))} for key, held, *its in found]
    )


def _partition_id(table):
    """From docs/partitioned-tables#date_timestamp_partitioned_tables."""
    if not (partitioning := table.timePartitioning):
        return "NULL"
    column = f"CAST({database.quote(partitioning.field or tables.INGESTION_TIME)} AS TIMESTAMP)"
    pattern = information_schema.PARTITION_FORMATS[partitioning.type or "DAY"]
    return (
        f"CASE WHEN {column} IS NULL THEN '__NULL__' "
        f"WHEN year({column}) NOT BETWEEN 1960 AND 2159 THEN '__UNPARTITIONED__' "
        f"ELSE strftime({column}, '{pattern}') END"
    )


def _size(field):
    """A nested value is measured by its text, which is near enough."""
    column = database.quote(field.name)
    if field.mode == "REPEATED" or field.type in _OF_ANY_LENGTH:
        return f"coalesce(2 + strlen(CAST({column} AS VARCHAR)), 0)"
    return f"if({column} IS NULL, 0, {_SIZES.get(field.type, 8)})"


def _partitions_view(project, dataset):
    columns = [
        *information_schema.IDENTITY,
        *("partition_id", "total_rows INT64", "total_logical_bytes INT64", "total_billable_bytes INT64"),
        *("last_modified_time TIMESTAMP", "storage_tier"),
    ]
    rows = []
    for table in information_schema._tables(project, dataset):
        name = tuple(information_schema._identity(table))
        for key, each in _look(name).items() if table.type == "TABLE" else ():
            time = datetime.datetime.fromtimestamp(each.modified_at / 1000, datetime.UTC).isoformat()
            rows.append([*name, key, each.rows, each.bytes, each.bytes, time, "ACTIVE"])
    return columns, rows


information_schema.VIEWS["PARTITIONS"] = _partitions_view
