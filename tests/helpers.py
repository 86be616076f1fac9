"""Projects on disk, the command line, and the Prefect API, as the tests use them."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import duckdb
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from prefect.client.base import PrefectHttpxSyncClient
from typer.testing import CliRunner

from martflow.cli.app import app
from martflow.project.project import load_project
from martflow.warehouse.connect import open_warehouse

REPOSITORY = Path(__file__).resolve().parents[1]
DAY = date(2025, 3, 10)
ENDLESS = (
    "SELECT SUM(MOD(a * b + c, 7)) AS n FROM UNNEST(GENERATE_ARRAY(1, 100000)) AS a, "
    "UNNEST(GENERATE_ARRAY(1, 100000)) AS b, UNNEST(GENERATE_ARRAY(1, 100000)) AS c"
)
on_both = pytest.mark.parametrize("bench", ["duckdb", pytest.param("bigquery", marks=pytest.mark.slow)], indirect=True)
on_duckdb = pytest.mark.parametrize("bench", ["duckdb"], indirect=True)


def asked_seeds():
    """MARTFLOW_MODEL_SEEDS=0-199 asks for those, on each warehouse."""
    first, _, last = os.environ.get("MARTFLOW_MODEL_SEEDS", "0--1").partition("-")
    return [(kind, seed) for seed in range(int(first), int(last or first) + 1) for kind in ("duckdb", "bigquery")]


def eventually(check, seconds=90):
    """The first true value of `check`. The limit only keeps a broken test from hanging."""
    give_up_at = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.1)
    return value


def bigquery_target(endpoint):
    """Settings that make BigQuery the default target. They must come last."""
    text = 'target = "prod"\n[tool.martflow.targets.prod]\nwarehouse = "bigquery"\n'
    return text + (f'endpoint = "{endpoint}"' if endpoint else "")


def service_account_key(token_uri="http://127.0.0.1"):
    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    account = {"type": "service_account", "client_email": "m@example.com", "project_id": "p"}
    return json.dumps(account | {"token_uri": token_uri, "private_key": key.decode()})


def short(node):
    return node.replace("shop-prod.", "").replace("marts.", "")


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def nodes(self):
        return {short(node["id"]): node for node in self.json["nodes"]}

    @property
    def statuses(self):
        return {name: node["status"] for name, node in self.nodes.items()}


class Folder:
    def __init__(self, root):
        self.root = root
        (root / "sql").mkdir(parents=True)
        self.settings()

    def settings(self, text="", project="shop-prod"):
        return self.write({"pyproject.toml": f'[tool.martflow]\nproject = "{project}"\n{text}\n'})

    def write(self, files):
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def marts(self, **queries):
        return self.write({f"sql/{name}.sql": sql for name, sql in queries.items()})

    def load(self):
        return load_project(self.root)

    def problems(self):
        return [str(problem) for problem in self.load().problems]

    def warehouse(self, target=None):
        project = self.load()
        return closing(open_warehouse(project, target or project.settings.target))

    def cli(self, *arguments):
        result = CliRunner().invoke(app, [*arguments, "--project-dir", str(self.root)], catch_exceptions=False)
        return Result(result.exit_code, result.stdout, result.stderr)

    def run(self, *arguments, day=DAY):
        return self.cli("run", "--json", "--date", str(day), *arguments)

    def rows(self, sql):
        result = self.cli("query", "--json", sql)
        assert result.code == 0, result.stderr
        return [tuple(row.values()) for row in result.json]

    def drop(self, table):
        """As a person would, behind martflow's back. On the local target."""
        with duckdb.connect(self.root / ".martflow/warehouses/local/shop-prod.duckdb") as connection:
            connection.execute(f"DROP TABLE marts.{table}")

    def start(self, *arguments, **options):
        """The command in a process of its own."""
        command = [sys.executable, "-m", "martflow", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.root, **pipes, **options)


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=180)
    finally:
        process.kill()
    return Result(process.returncode, stdout, stderr)


class PrefectApi:
    def __init__(self, url):
        self.url = url
        # The server answers 503 while SQLite has another writer, and counts on its own client to try again.
        self._client = PrefectHttpxSyncClient(base_url=url, timeout=60, headers={"Connection": "close"})

    def post(self, path, body):
        return self._client.post(path, json=body).json()

    def request(self, method, path, body=None):
        response = self._client.request(method, path, json=body)
        return response.json() if response.content else None

    def flow_run(self, run_id):
        return self._client.get(f"/flow_runs/{run_id}").json()

    def latest_run(self, folder):
        runs = self.post("/flow_runs/filter", {"sort": "EXPECTED_START_TIME_DESC", "limit": 20})
        return next((run for run in runs if run["parameters"].get("project_dir") == str(folder.root)), None)

    def task_runs(self, run_id):
        runs = self.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [run_id]}}})
        return {short(run["name"]): run for run in runs}

    def edges(self, run_id):
        runs = self.task_runs(run_id)
        names = {run["id"]: name for name, run in runs.items()}
        return {(names[each["id"]], name) for name in runs for each in runs[name]["task_inputs"].get("wait_for", ())}

    def artifacts(self, run_id):
        found = self.post("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run_id]}}})
        return {artifact["key"] or artifact["description"]: artifact["data"] for artifact in found}

    def logs(self, run_id):
        return self.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run_id]}}})


def git(root, *arguments):
    """Deaf to the developer's own configuration."""
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True, env=environment)


def commit_all(root):
    for arguments in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "All")):
        git(root, *arguments)
