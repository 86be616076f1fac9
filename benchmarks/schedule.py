"""1,000 marts of skewed duration and one late source on 32 slots, through the real flow, in four orders of work.

The warehouse is DuckDB, with each query held for its mart's duration.
"""

import itertools
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from benchmarks.processes import Server, measure, module, running_server
from benchmarks.projects import layered_graph, layered_project, write_files, write_project
from martflow.planning.scheduler import Scheduler

MARTS, SLOTS, LATE_BY = 1000, 32, 20
GRAPH = layered_graph(MARTS)
LATE_READERS = [name for name, parents in GRAPH.items() if not parents][:10]
_rng = random.Random(1)
# Log-normal, with a median of 1.6 s, and cut at 20 s so that the two terms of the bound are near each other.
SECONDS = {name: min(20, _rng.lognormvariate(0.5, 1.2)) for name in GRAPH}


class FirstInFirstOut(Scheduler):
    def __init__(self, plan, slots, _priority):
        self._arrivals = itertools.count()
        super().__init__(plan, slots, {})

    def request_turn(self, node):
        self._priority[node] = -next(self._arrivals)
        super().request_turn(node)


class Waves(FirstInFirstOut):
    """No mart starts before the whole wave above it has ended. Marts that read only sources are the first wave."""

    def __init__(self, plan, slots, priority):
        self._wave = {}
        for node in plan.graph.parents_first():
            marts = [parent for parent in plan.steps[node].parents if ".marts." in parent]
            self._wave[node] = max((self._wave[parent] + 1 for parent in marts), default=0)
        self._left, self._held = Counter(self._wave.values()), []
        super().__init__(plan, slots, priority)

    def request_turn(self, node):
        if self._left[self._wave[node] - 1]:
            self._held.append(node)
        else:
            super().request_turn(node)

    def finish(self, node, causes=()):
        self._left[self._wave[node]] -= 1
        super().finish(node, causes)
        if not self._left[self._wave[node]]:
            held, self._held = self._held, []
            for each in held:
                self.request_turn(each)


ORDERS = {"martflow": Scheduler, "fifo": FirstInFirstOut, "waves": Waves}


def lower_bounds() -> tuple[float, float]:
    """The critical path, and the work divided by the slots."""
    ends = {}
    for name, parents in GRAPH.items():
        start = max((ends[parent] for parent in parents), default=LATE_BY if name in LATE_READERS else 0)
        ends[name] = start + SECONDS[name]
    return max(ends.values()), sum(SECONDS.values()) / SLOTS


def run_in_this_process(order: str, root: Path) -> None:
    from martflow.cli.app import main
    from martflow.run import loop
    from martflow.warehouse.duckdb.warehouse import DuckDBWarehouse

    late_file, build = root / "data/raw/late.csv", DuckDBWarehouse.build
    late_file.unlink(missing_ok=True)

    def start_scheduler(*arguments):
        threading.Timer(LATE_BY, late_file.write_text, ["id,n\n1,1\n"]).start()
        return ORDERS[order](*arguments)

    def slow_build(warehouse, mart, stamp, held, stop):
        ends_at = time.monotonic() + SECONDS[mart.name.table]
        rows = build(warehouse, mart, stamp, held, stop)
        stop.sleep(ends_at - time.monotonic())
        return rows

    sys.argv[1:] = ["run", "--json", "--project-dir", str(root)]
    with (
        patch.object(loop, "Scheduler", start_scheduler),
        patch.object(DuckDBWarehouse, "build", slow_build),
        (root / "report.json").open("w") as sys.stdout,
    ):
        main()


def makespan(order: str, root: Path, server: Server) -> float:
    """From the first task's start to the last one's end."""
    measure(module(__spec__.name, order, root), server)
    nodes = json.loads((root / "report.json").read_text())["nodes"]
    first, last = min(node["started_at"] for node in nodes), max(node["ended_at"] for node in nodes)
    return (datetime.fromisoformat(last) - datetime.fromisoformat(first)).total_seconds()


def main() -> None:
    path, work = lower_bounds()
    print(f"Lower bound {max(path, work):.1f} s: critical path {path:.1f} s, work / slots {work:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as scratch, running_server() as server:
        root = write_project(layered_project(Path(scratch), MARTS), {}, f"concurrency = {SLOTS}")
        files = {f"sql/{name}.sql": "SELECT id, n FROM raw.late" for name in LATE_READERS}
        write_files(root, files | {"sql/_sources.yml": "raw.late: {wait: 10m, poll: 1s}", "data/raw/late.csv": ""})
        for title, order in (
            ("martflow, first run", "martflow"),
            ("martflow, with history", "martflow"),
            ("first in, first out", "fifo"),
            ("waves", "waves"),
        ):
            seconds = makespan(order, root, server)
            print(f"{title}: {seconds:.1f} s, {seconds / max(path, work):.3f}x the lower bound", flush=True)


if __name__ == "__main__":
    run_in_this_process(sys.argv[1], Path(sys.argv[2]))
