"""1,000 marts that each have a suite of three expectations, on a Prefect server that is already running."""

import tempfile
from pathlib import Path

from benchmarks.processes import martflow, measure, running_server
from benchmarks.projects import layered_graph, layered_project, write_files

MARTS = 1000
SUITE = """
expectations:
  - {type: expect_column_values_to_be_unique, kwargs: {column: id}}
  - {type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 1, max_value: 8}}
  - {type: expect_table_row_count_to_be_between, history: {within: 30%}}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, running_server() as server:
        root = layered_project(Path(scratch), MARTS)
        write_files(root, {f"expectations/marts/{name}.yml": SUITE for name in layered_graph(MARTS)})
        usage = measure(martflow(root, "run"), server)
        completed = server.post("/task_runs/count", {"task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}})
    print(f"{usage}; {usage.main_megabytes:,.0f} MB in the flow's process; {completed:,} completed task runs")
