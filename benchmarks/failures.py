"""The JSON of a run in which 50, and then 500, marts fail, and each holds back as many others."""

import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks.processes import environment, martflow, running_server
from benchmarks.projects import one_row_query, write_project


def main() -> None:
    sizes = {}
    with running_server() as server:
        for count in (50, 500):
            failing = [f"failing{number:03}" for number in range(count)]
            marts = dict.fromkeys(failing, "SELECT 1 AS id, 1 / 0 AS n") | {"hub": one_row_query(failing)}
            marts |= {f"below{number:03}": one_row_query(["hub"]) for number in range(count)}
            with tempfile.TemporaryDirectory() as scratch:
                root = write_project(Path(scratch), {f"sql/{name}.sql": sql for name, sql in marts.items()})
                output = subprocess.run(martflow(root, "run", "--json"), env=environment(server), capture_output=True)
            failed = sum(node["status"] == "failed" for node in json.loads(output.stdout)["nodes"])
            sizes[count] = len(output.stdout)
            print(f"{failed} failures: {sizes[count] / 1000:,.0f} kB", flush=True)
    print(f"ten times the failures give {sizes[500] / sizes[50]:.1f}x the JSON")
