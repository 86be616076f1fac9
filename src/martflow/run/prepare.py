"""Prepares a run. This needs no Prefect, so a bad call is refused at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache, partial

from martflow.planning.faults import Evidence
from martflow.planning.plan import unselected_parents
from martflow.planning.planner import Stored, plan_run
from martflow.planning.progress import Progress
from martflow.planning.receipts import version_after
from martflow.planning.request import Request
from martflow.planning.staleness import Survey
from martflow.planning.timetable import MOST_DATES
from martflow.planning.waivers import resolve_waivers
from martflow.problems import CannotStartError, Location, Problem, WarehouseError
from martflow.project.project import Project, load_project
from martflow.project.selectors import select_nodes
from martflow.project.settings import Settings, load_settings
from martflow.record.observations import Observations
from martflow.run.holdings import Holdings
from martflow.run.protection import allowed_edits
from martflow.run.state import Day, Pass, Run
from martflow.sql.names import TableName
from martflow.validation.run import with_expectations_checked
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop

_MOST_PASSES = 4
Connect = Callable[[Project, str], AbstractContextManager[Warehouse]]


@contextmanager
def prepare_run(request: Request, connect: Connect, stop: Stop) -> Iterator[Run]:
    """Raises CannotStartError when nothing can be attempted."""
    settings = load_settings(request.root)
    target, loaded_at = request.target or settings.target, version_after()
    first = None if request.repair else request.first or settings.run_date(request.scheduled)
    request = replace(request, target=target, first=first)
    # BigQuery gets the text, so only DuckDB has a use for the trees.
    project = load_project(request.root, keep_trees=settings.find_target(target).warehouse == "duckdb")
    if uncommitted := allowed_edits(settings, request):
        warnings = (
            Problem(Location(path), f"not committed, and used on the protected target {target}.")
            for path in uncommitted
        )
        project = replace(project, warnings=(*project.warnings, *warnings))
    if first and request.last:
        _check_range(settings, request, first, request.last)
    elif request.repair and request.permissions.full_refresh:
        raise CannotStartError(
            "full_refresh needs first_date and last_date. A repair drops no rows that it cannot rebuild."
        )
    elif request.permissions.full_refresh and not request.select:
        raise CannotStartError("--full-refresh drops rows, so it needs --select to name the marts.")
    selected = select_nodes(project, request.select, request.exclude)
    if request.is_backfill and project.marts.keys().isdisjoint(select_nodes(project, request.select)):
        advice = f"no mart is selected. Add a + for what is below it: --select {request.select[0]}+."
        raise CannotStartError(advice if selected else "no mart has changed, so there is nothing to backfill.")
    resolve_waivers(project, selected, request.waive, request.reason)  # A typo is refused before the warehouse opens.
    with connect(project, target) as warehouse:
        project = with_expectations_checked(project, selected)
        run = Run(request, project, warehouse, stop, selected, Holdings(project, warehouse, stop, first), loaded_at)
        run.uncommitted = uncommitted
        run.sandbox_tables.forget_outdated(() if request.repair else selected)
        try:
            run.passes.append(_plan_pass(run, request))
        except WarehouseError as error:
            raise CannotStartError(f"what earlier runs left cannot be read: {error}") from None
        if not run.days and not request.repair:
            raise CannotStartError(f"no selected mart is due from {first} to {request.last}: see its run_on.")
        yield run


def _check_range(settings: Settings, request: Request, first: date, last: date) -> None:
    if not request.select:
        raise CannotStartError("a backfill needs --select, such as --select raw.orders+.")
    if first > last:
        raise CannotStartError(f"--from {first} is after --to {last}.")
    if last > settings.latest_date(datetime.now(UTC)):
        raise CannotStartError(f"--to {last} is in the future. Daily runs would then be taken for rollbacks.")
    if (last - first).days >= MOST_DATES:
        raise CannotStartError(f"a backfill takes at most {MOST_DATES:,} dates. Split the range.")


def catch_up(run: Run) -> Pass | None:
    """A further pass, for what came to light in the last: a date that a daily run added, or a late source's rows."""
    request, survey = run.request, run.standing.survey if run.standing else None
    went_well = not any(outcome.causes for outcome in run.snapshot().outcomes.values()) if run.days else False
    if not (survey and request.has_many_dates and went_well) or len(run.passes) == _MOST_PASSES:
        return None
    if request.is_backfill:
        # Only its own marts' new dates are a backfill's business.
        before, dates = run.passes[0].stored.survey.held, run.passes[0].plan.timetable.dates
        known = {
            node: max(days[-1], before[node].latest if node in before else days[-1])
            for node, days in dates.items()
            if days and node in survey.held
        }
        if not (moved := [latest for node, latest in known.items() if survey.held[node].latest > latest]):
            return None
        request = replace(request, repair=True, first=min(moved), last=None)
    further = _plan_pass(run, request, survey)
    if not further.days or further.plan.timetable.dates == run.passes[-1].plan.timetable.dates:
        return None
    run.passes.append(further)
    return further


def _plan_pass(run: Run, request: Request, survey: Survey | None = None) -> Pass:
    record, warehouse, holdings = run.record, run.warehouse, run.holdings
    listing = cache(lambda project, dataset: set(warehouse.tables(project, dataset)))

    def exists(name: TableName) -> bool:
        table = warehouse.placement.read(name)
        return table in listing(table.project, table.dataset)

    # A whole daily run, the usual case, needs only the durations.
    previous, day = record.previous_runs(), None if request.has_many_dates else request.first
    looks_back, resumes = request.has_many_dates or request.resume, request.resume and not request.repair
    found = survey or (
        holdings.survey(run.selected, previous, day)
        if looks_back
        else Survey(holdings.inputs, holdings.definitions, Evidence())
    )
    nodes = unselected_parents(run.project, run.selected) | (run.selected if resumes else set())
    stored = Stored(
        previous=previous,
        attempts=record.attempts(day or date.min, day or date.max, nodes) if looks_back or nodes else {},
        survey=found,
        exists=exists,
        reads_changed_source=lambda node: bool(holdings.changed_sources(found, node, day, if_unsure=True)),
        began=record.began(request.key) if request.is_backfill and resumes else None,
    )
    plan = plan_run(run.project, run.selected, request, stored)
    validations = [each for node, each in run.project.validations.items() if node in run.selected]
    observations = Observations(record, validations, plan.days)
    days = {day: Day(run, day, each, plan.timetable, Progress(each), observations) for day, each in plan.days.items()}
    for each in days.values():
        each.progress.listen(partial(observations.add, each.run_date))
    return Pass(plan, days, stored)
