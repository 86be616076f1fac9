"""Runs suites on tables as they stand, or on a mart's rejected rows while those are its newest."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Plan, Step
from martflow.planning.request import Request
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.marts import Mart
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.project.selectors import select_validations
from martflow.record.observations import Observations
from martflow.record.reader import RecordReader
from martflow.reporting.summary import DayResult, Summary
from martflow.run.rejections import Rejections
from martflow.validation.run import run_validation, with_expectations_checked
from martflow.warehouse.notes import Notes
from martflow.warehouse.protocol import Staged, Warehouse
from martflow.warehouse.stop import Stop, StoppedError


def validate_tables(
    project: Project,
    warehouse: Warehouse,
    select: Sequence[str],
    exclude: Sequence[str],
    target: str,
    given_date: date | None,
    stop: Stop,
    published: bool = False,
) -> Summary:
    started, run_date = time.monotonic(), given_date or project.settings.run_date(datetime.now(UTC))
    nodes = sorted(select_validations(project, select, exclude))
    stray = [problem for problem in project.stray_problems if problem.location.path.startswith("expectations/")]
    if not nodes and not stray:
        among = " for this selection" if select or exclude else ""
        raise CannotStartError(f"there is no suite to run{among}. `martflow suggest TABLE` prints one to start from.")
    project = with_expectations_checked(project, nodes)
    rejections = Rejections(Notes(warehouse, stop), warehouse.placement)
    marts = {node: project.marts[str(project.validations[node].table)] for node in filter(project.is_own_suite, nodes)}
    rejected = {
        node: found
        for node, mart in marts.items()
        if not published and (found := _newest_rejected(warehouse, rejections, mart, given_date, stop))
    }
    dates = [run_date, *(day for day, _ in rejected.values())]
    observations = Observations(
        RecordReader(warehouse, stop, min(dates)), map(project.validations.__getitem__, nodes), dates
    )

    def run(node: str) -> Outcome:
        if problems := project.problems_of([node]):
            return Outcome(node, Kind.VALIDATION, Status.FAILED, "\n".join(map(str, problems)))
        try:
            validation = project.validations[node]
            day, staged = rejected.get(node, (run_date, None))
            if staged and project.is_view(table := str(validation.table)):
                behind = project.sources.keys() & project.through_views(table, project.graph)
                with suppress(WarehouseError):  # Its query says what is wrong.
                    warehouse.refresh([project.sources[each].name for each in behind], stop)
            earlier = observations.before(validation, given_date or day)
            outcome = run_validation(
                project, warehouse, validation, given_date or day, stop, staged, earlier, will_publish=not staged
            )
            if not (outcome.findings and node in marts):
                return outcome
            rows = f"the unpublished rows that were rejected for {day}" if staged else "the published rows"
            first, newline, rest = outcome.message.partition("\n")
            return replace(outcome, message=f"{first} Checked {rows}.{newline}{rest}")
        except StoppedError:
            return Outcome(node, Kind.VALIDATION, Status.CANCELLED, "it was stopped.")

    with ThreadPoolExecutor(project.settings.concurrency_of(target)) as pool:
        outcomes = dict(zip(nodes, pool.map(run, nodes), strict=True))
    plan = Plan({node: Step(node, Kind.VALIDATION) for node in nodes}, (*stray, *project.problems_of(nodes)))
    request = Request(root=project.root, first=run_date, target=target)
    return Summary(project, request, [DayResult(run_date, plan, outcomes, outcomes.keys())], time.monotonic() - started)


def _newest_rejected(
    warehouse: Warehouse, rejections: Rejections, mart: Mart, given_date: date | None, stop: Stop
) -> tuple[date, Staged] | None:
    """With their run date. An incremental mart's rows are only for that date."""
    try:
        for day, rows in sorted(rejections.staged(mart).items(), reverse=True):
            if mart.mode.keeps_history and given_date not in (None, day):
                continue
            held = warehouse.describe(warehouse.placement.written(mart.name), stop, with_fields=False)
            is_outdated = not mart.mode.is_partitioned and held and held.stamp and held.stamp.version > rows.version
            if not is_outdated and (info := warehouse.describe(rows.table, stop)):
                return day, Staged(mart, rows.table, info.rows, "until they are replaced or expire", info)
    except WarehouseError as error:
        if not error.is_denial:  # Who may not see staged rows checks the published ones, and is told so.
            raise CannotStartError(f"what earlier runs rejected cannot be read: {error}") from None
    return None
