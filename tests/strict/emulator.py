"""Starts the emulator, and asks it directly."""

import subprocess
from contextlib import contextmanager

import httpx

from tests.helpers import REPOSITORY


@contextmanager
def running_emulator(python, folder):
    """Its address. `python` is that of its own environment."""
    command = [python, REPOSITORY / "tests/emulator/serve.py", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


class Emulator:
    def __init__(self, url):
        limits = httpx.Limits(keepalive_expiry=1)  # Or a request can meet the emulator's closing of an idle connection.
        self._http = httpx.Client(base_url=url, timeout=60, limits=limits, trust_env=False, verify=False)  # Plain HTTP.

    def send(self, method, path, body=None, headers=None):
        reply = self._http.request(method, path, json=body, headers=headers)
        return reply.status_code, reply.json() if reply.content else {}

    def get(self, project, dataset, *rest):
        status, found = self.send("GET", "/".join(["/bigquery/v2/projects", project, "datasets", dataset, *rest]))
        return found if status == 200 else None

    def location(self, project, dataset):
        return (self.get(project, dataset) or {}).get("location")

    def tables(self, project, dataset):
        listed = (self.get(project, dataset, "tables?maxResults=10000") or {}).get("tables", ())
        return [each["tableReference"]["tableId"] for each in listed]

    def readable(self, name):
        """What a query finds under a name: a table, the newest of a wildcard's, or a view of INFORMATION_SCHEMA."""
        project, dataset, table = name
        if table.startswith("INFORMATION_SCHEMA."):
            query = {"query": f"SELECT * FROM `{project}`.{dataset}.{table}", "useLegacySql": False, "dryRun": True}
            return self.send("POST", f"/bigquery/v2/projects/{project}/queries", query)[1] | {"type": "VIEW"}
        if table.endswith("*"):
            shards = self.tables(project, dataset)
            table = max((shard for shard in shards if shard.startswith(table[:-1])), default=table)
        return self.get(project, dataset, "tables", table)

    def close(self):
        self._http.post("/forget-everything").raise_for_status()
        self._http.close()
