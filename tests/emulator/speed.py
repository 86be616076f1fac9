"""The emulator asks DuckDB about every table and column that it holds several times for each request.

Here it remembers what it has stored, and asks about one table at a time. Everything lives in memory, which gives up time
travel. Old query results go, and each test starts from nothing.
"""

import json
import threading
from collections import deque
from contextlib import suppress

import duckdb
import governance
import modifications
from local_bigquery import app
from local_bigquery.catalog import metadata, row_access, tables
from local_bigquery.engine import database, types
from local_bigquery.jobs import store
from local_bigquery.models import RowAccessPolicy, Table
from local_bigquery.sql.rules import information_schema, partitions
from mends import around
from sqlglot import exp

_RESULTS_KEPT, _MANY_ROWS = 40, 100
_results, _jobs, _resources, _lock = deque(), {}, {}, threading.Lock()


def _attach_in_memory(connection, project):
    connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {database.quote(project)}")
    database._attached.add(project)


database._attach = _attach_in_memory
database.projects = lambda: sorted(database._attached)
database.execute(f"DETACH emulator; ATTACH ':memory:' AS emulator; {database.EMULATOR_SCHEMA}")


@around(metadata, "list_")
def remember_resources(original, *key):
    with _lock:
        if key not in _resources:
            _resources[key] = original(*key)
        return list(_resources[key])


def forget_resources(original, resource, *name):
    with _lock:
        try:
            return original(resource, *name)
        finally:
            model = resource if isinstance(resource, type) else type(resource)
            for key in [
                key for key in _resources if key[0] is model and key[1 : len(name) + 1] == name[: len(key) - 1]
            ]:
                del _resources[key]


around(metadata, "save")(forget_resources)
around(metadata, "delete")(forget_resources)


@around(database, "objects")
def find_one_table_and_count_its_rows(original, project, dataset, table=None):
    """DuckDB's estimate includes deleted rows."""
    if table is None:
        return original(project, dataset)
    stored = metadata.load(Table, project, dataset, table)
    is_table = dataset == tables.RESULTS or (stored and stored.schema_ and not (stored.view or stored.materializedView))
    found = [(table, "TABLE", 0)] if is_table else original(project, dataset, table)
    if not found or found[0][1] != "TABLE":
        return found
    with suppress(duckdb.Error):
        return [
            (table, "TABLE", database.fetch(f"SELECT count(*) FROM {database.quote(project, dataset, table)}")[0][0])
        ]
    return original(project, dataset, table)


@around(row_access, "secured")
def remember_the_tables_with_policies(original):
    with _lock:
        if (RowAccessPolicy,) not in _resources:
            _resources[RowAccessPolicy,] = original()
        return _resources[RowAccessPolicy,]


@around(partitions, "_hidden")
def ask_for_a_hidden_column_only_where_it_may_be(original, table):
    stored = metadata.load(Table, table.catalog, table.db, table.name)
    return original(table) if not stored or (stored.timePartitioning and not stored.timePartitioning.field) else False


@around(tables, "columns")
def describe_one_table(original, *name):
    with database.cursor() as cursor, suppress(duckdb.Error):
        described = cursor.execute(f"DESCRIBE {tables.name(*name)}").fetchall()
        return [
            types.field(column, cursor.sqltype(kind), nullable == "NO")
            for column, kind, nullable, *_ in described
            if column != tables.INGESTION_TIME or name[1] == tables.RESULTS
        ]
    return original(*name)


@around(information_schema, "_values")
def list_many_rows_in_one_literal(original, columns, rows):
    """Each of its rules would walk a node for every value, and two years of partitions have thousands."""
    if len(rows) <= _MANY_ROWS:
        return original(columns, rows)
    select, names = original(columns, rows[:1]), [column.split()[0] for column in columns]
    text = exp.Literal.string(json.dumps([dict(zip(names, row, strict=True)) for row in rows])).sql("duckdb")
    shape = json.dumps([dict.fromkeys(names, "VARCHAR")])
    select.args["from_"].set("this", exp.var(f"(SELECT unnest(from_json({text}, '{shape}'), recursive := true))"))
    return select


@around(store, "save")
def keep_a_job_in_memory(_, job):
    if job.status.state == "DONE" and not job.statistics.parentJobId:
        _results.append((job.jobReference.projectId, tables.RESULTS, job.jobReference.jobId))
        if len(_results) > _RESULTS_KEPT:
            database.execute(f"DROP TABLE IF EXISTS {tables.name(*_results.popleft())}")
    _jobs[job.jobReference.projectId, job.jobReference.jobId] = job
    return job


store.load = lambda *key: _jobs.get(key)


@app.post("/forget-everything")
def forget_everything():
    for project in database.projects():
        database.execute(f"DETACH {database.quote(project)}")
    database._attached.clear()
    for name in ("jobs", "iam_policies", *database.RESOURCES):
        database.execute(f"DELETE FROM emulator.{name}")
    database.execute("DROP SCHEMA emulator._results CASCADE; CREATE SCHEMA emulator._results")
    for kept in (_results, _jobs, _resources):
        kept.clear()
    modifications.forget()
    governance.forget()
