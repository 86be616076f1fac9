"""Remembers what DuckDB has said of each table, for as long as no request or job can have changed any."""

import re
import threading
from contextlib import contextmanager, nullcontext

from local_bigquery import app
from local_bigquery.catalog import tables
from local_bigquery.engine import database
from local_bigquery.jobs import runner
from mends import around

_lock, _writers = threading.Lock(), 0
_known = {}
"""None during a write. Each write leaves a new one, so a look-up that it overtook is lost with the old."""


@contextmanager
def _writing():
    global _known, _writers
    with _lock:
        _known, _writers = None, _writers + 1
    try:
        yield
    finally:
        with _lock:
            _writers -= 1
            _known = None if _writers else {}


def _remembered(original, *name):
    known = _known
    if known is None or name[1] == tables.RESULTS:
        return original(*name)
    if (original, name) not in known:
        known[original, name] = original(*name)
    return list(known[original, name])


around(database, "objects")(_remembered)
around(tables, "columns")(_remembered)


@around(runner, "_execute")
def forget_at_a_job_that_writes(original, job, *rest):
    query = job.configuration.query
    only_reads = query and not query.destinationTable and re.fullmatch(r"SELECT\b[^;]*", query.query)
    with nullcontext() if only_reads else _writing():
        return original(job, *rest)


def forget_at_a_request_that_writes(inner):
    async def serve(scope, receive, send):
        only_reads = scope.get("method", "GET") == "GET" or scope["path"].endswith("/jobs")
        with nullcontext() if only_reads else _writing():
            await inner(scope, receive, send)

    return serve


app.add_middleware(forget_at_a_request_that_writes)
