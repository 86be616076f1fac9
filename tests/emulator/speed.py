"""The emulator asks DuckDB about every table and column that it holds several times for each request.

Here it remembers what it has stored, and asks about one table at a time. Everything lives in memory, which gives up time
travel. Old query results go, and each test starts from nothing.
"""

import threading
from collections import deque
from contextlib import suppress

import duckdb
import governance
import modifications
from local_bigquery import app
from local_bigquery.catalog import metadata, tables
from local_bigquery.engine import database, types
from local_bigquery.jobs import store
from local_bigquery.models import Table
from mends import around

_RESULTS_KEPT = 40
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


@around(tables, "_lookup")
def count_rows_exactly(original, *name):
    """DuckDB's estimate includes deleted rows."""
    count, stored = f"SELECT count(*) FROM {tables.name(*name)}", metadata.load(Table, *name)
    if stored and stored.schema_ and not (stored.view or stored.materializedView or tables.expired(stored)):
        with suppress(duckdb.Error):
            return "TABLE", database.fetch(count)[0][0]
    found = original(*name)
    return ("TABLE", database.fetch(count)[0][0]) if found and found[0] == "TABLE" else found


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
