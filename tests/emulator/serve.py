"""Serves local-bigquery on a free loopback port, offline. Runs in the emulator's own environment."""

import importlib
import logging
import shutil
import socket
import sys
import sysconfig
import threading
from pathlib import Path

import duckdb
import uvicorn
from local_bigquery.settings import settings

folder = Path(sys.argv[1])
real_connect = duckdb.connect
platform = real_connect().execute("PRAGMA platform").fetchone()[0]
for file in Path(sysconfig.get_path("purelib")).glob("duckdb_extension_*/extensions/*/*.duckdb_extension"):
    target = folder / "extensions" / file.parent.name / platform
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, target)


def connect(*arguments, config=None, **options):
    """Nothing may be downloaded, and the time zone can be set only once connected."""
    offline = {"extension_directory": str(folder / "extensions"), "autoinstall_known_extensions": False, "threads": 1}
    connection = real_connect(*arguments, config=offline, **options)
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


duckdb.connect = connect
sys.modules["pandas"] = None  # DuckDB would search the disk for it with each parameter.
logging.getLogger("sqlglot").setLevel(logging.ERROR)  # It warns of each PARTITION BY that DuckDB lacks.
settings.data_dir = folder / "data"
importlib.import_module("speed")  # And through it, the mends.
importlib.import_module("lookups")
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
server = uvicorn.Server(uvicorn.Config("local_bigquery:app", log_level="warning", timeout_graceful_shutdown=1))
threading.Thread(
    target=lambda: (sys.stdin.buffer.raw.read(), setattr(server, "should_exit", True)), daemon=True
).start()
server.run([listener])
