"""Runs suites on tables as they stand."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Plan, Step
from martflow.planning.request import Request
from martflow.problems import CannotStartError
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.project.selectors import select_validations
from martflow.record.observations import Observations
from martflow.record.reader import RecordReader
from martflow.reporting.summary import DayResult, Summary
from martflow.validation.run import run_validation, with_expectations_checked
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop, StoppedError


def validate_tables(
    project: Project,
    warehouse: Warehouse,
    select: Sequence[str],
    exclude: Sequence[str],
    target: str,
    run_date: date,
    stop: Stop,
) -> Summary:
    started = time.monotonic()
    nodes = sorted(select_validations(project, select, exclude))
    stray = [problem for problem in project.stray_problems if problem.location.path.startswith("expectations/")]
    if not nodes and not stray:
        among = " for this selection" if select or exclude else ""
        raise CannotStartError(f"there is no suite to run{among}. `martflow suggest TABLE` prints one to start from.")
    project = with_expectations_checked(project, nodes)
    observations = Observations(
        RecordReader(warehouse, stop, run_date), map(project.validations.__getitem__, nodes), [run_date]
    )

    def run(node: str) -> Outcome:
        if problems := project.problems_of([node]):
            return Outcome(node, Kind.VALIDATION, Status.FAILED, "\n".join(map(str, problems)))
        try:
            validation = project.validations[node]
            earlier = observations.before(validation, run_date)
            return run_validation(project, warehouse, validation, run_date, stop, earlier=earlier)
        except StoppedError:
            return Outcome(node, Kind.VALIDATION, Status.CANCELLED, "it was stopped.")

    with ThreadPoolExecutor(project.settings.concurrency_of(target)) as pool:
        outcomes = dict(zip(nodes, pool.map(run, nodes), strict=True))
    plan = Plan({node: Step(node, Kind.VALIDATION) for node in nodes}, (*stray, *project.problems_of(nodes)))
    request = Request(root=project.root, first=run_date, target=target)
    return Summary(project, request, [DayResult(run_date, plan, outcomes, outcomes.keys())], time.monotonic() - started)
