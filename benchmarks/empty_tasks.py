"""The floor under any tool on Prefect: a flow of tasks that do nothing, wired as the marts are."""

import os
import sys

from benchmarks.projects import layered_graph

if __name__ == "__main__":
    os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false"}
    from prefect import flow, task
    from prefect.futures import PrefectFuture
    from prefect.task_runners import ThreadPoolTaskRunner

    @task
    def nothing() -> None:
        pass

    @flow(task_runner=ThreadPoolTaskRunner(max_workers=int(sys.argv[2])))
    def empty() -> None:
        futures: dict[str, PrefectFuture[None]] = {}
        for name, parents in layered_graph(int(sys.argv[1])).items():
            futures[name] = nothing.submit(wait_for=[futures[each] for each in parents])
        for future in futures.values():
            future.result()

    empty()
