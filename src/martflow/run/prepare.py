"""Prepares a run. This needs no Prefect, so a bad call is refused at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache, partial

from martflow.planning.ask import MOST_DATES, Ask, ask_of
from martflow.planning.plan import unselected_parents
from martflow.planning.planner import Planner, RunPlan
from martflow.planning.request import Request
from martflow.planning.waivers import resolve_waivers, with_its_person
from martflow.problems import CannotStartError, Location, Problem, WarehouseError
from martflow.project.calendar import date_range
from martflow.project.nodes import suite_id
from martflow.project.project import Project, load_project
from martflow.project.sandbox import known_user
from martflow.project.selectors import named_nodes, select_nodes, with_marts_to_stage
from martflow.project.settings import Settings, load_settings
from martflow.record.observations import Observations
from martflow.run.look import focus_of
from martflow.run.protection import allowed_edits
from martflow.run.sandbox_tables import forget_outdated
from martflow.run.state import Run
from martflow.run.stored import Stored
from martflow.sql.names import TableName
from martflow.state.receipts import version_after, version_at
from martflow.validation.run import with_expectations_checked
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop

Connect = Callable[[Project, str], AbstractContextManager[Warehouse]]


@contextmanager
def prepare_run(request: Request, connect: Connect, stop: Stop) -> Iterator[Run]:
    """Raises CannotStartError when nothing can be attempted."""
    settings = load_settings(request.root)
    target, loaded_at = request.target or settings.target, version_after()
    first = None if request.repair else request.first or settings.run_date(request.scheduled)
    # On a worker, the account that the process runs under is nobody's.
    request = with_its_person(
        replace(request, target=target, first=first), None if request.is_deployed else known_user()
    )
    # BigQuery gets the text, so only DuckDB has a use for the trees.
    project = load_project(request.root, keep_trees=settings.find_target(target).warehouse == "duckdb")
    if uncommitted := allowed_edits(settings, request):
        warnings = (
            Problem(Location(path), f"not committed, and used on the protected target {target}.")
            for path in uncommitted
        )
        project = replace(project, warnings=(*project.warnings, *warnings))
    selected = _selection(project, request)
    with connect(project, target) as warehouse:
        project = with_expectations_checked(project, selected)
        stored = Stored(project, warehouse, target, stop, first)
        forget_outdated(stored, () if request.repair else selected)
        try:
            planner, planned = _plan(stored, request, selected)
        except WarehouseError as error:
            raise CannotStartError(f"what earlier runs left cannot be read: {error}") from None
        validations = [each for node, each in project.validations.items() if node in selected]
        observations = Observations(stored.record, validations, _dates_at_most(stored, planned))
        run = Run(
            request, project, warehouse, stop, selected, stored, planner, planned, observations, loaded_at, uncommitted
        )
        if not (run.days or request.dry_run):
            with suppress(WarehouseError):  # What a look has found is found again by the next.
                stored.notes.save()
        yield run


def _selection(project: Project, request: Request) -> set[str]:
    first, last = request.first, request.last
    if first and last:
        _check_range(project.settings, request, first, last)
    elif request.repair and request.permissions.full_refresh:
        raise CannotStartError(
            "full_refresh needs first_date and last_date. A repair drops no rows that it cannot rebuild."
        )
    elif request.permissions.full_refresh and not request.select:
        raise CannotStartError("--full-refresh drops rows, so it needs --select to name the marts.")
    selected = select_nodes(project, request.select, request.exclude)
    is_a_sandbox = project.settings.find_target(request.target or project.settings.target).write_to
    if is_a_sandbox and not (request.has_many_dates or request.permissions.full_refresh):
        unwanted = select_nodes(project, request.exclude) & project.marts.keys() if request.exclude else set()
        selected |= with_marts_to_stage(project, selected - set(map(suite_id, unwanted)))
    if first and last:
        _check_marts(project, request, selected, date_range(first, last))
    resolve_waivers(project, selected, request.waive, request.reason)  # A typo is refused before the warehouse opens.
    return selected


def _check_marts(project: Project, request: Request, selected: set[str], days: list[date]) -> None:
    if project.marts.keys().isdisjoint(select_nodes(project, request.select)):
        advice = f"no mart is selected. Add a + for what is below it: --select {request.select[0]}+."
        raise CannotStartError(advice if selected else "no mart has changed, so there is nothing to backfill.")
    marts = [project.marts[node] for node in selected if node in project.marts]
    is_named = (
        all(each.mode.keeps_history for each in marts)
        and named_nodes(project, request.select) >= set(selected) & project.marts.keys()
    )
    if is_named and not any(mart.settings.is_due(day) for mart in marts for day in days):
        raise CannotStartError(f"no selected mart is due from {days[0]} to {days[-1]}: see its run_on.")


def _check_range(settings: Settings, request: Request, first: date, last: date) -> None:
    if not request.select:
        raise CannotStartError("a backfill needs --select, such as --select raw.orders+.")
    if first > last:
        raise CannotStartError(f"--from {first} is after --to {last}.")
    if last > settings.latest_date(datetime.now(UTC)):
        raise CannotStartError(f"--to {last} is in the future. Daily runs would then be taken for rollbacks.")
    if (last - first).days >= MOST_DATES:
        raise CannotStartError(f"a backfill takes at most {MOST_DATES:,} dates. Split the range.")


def _plan(stored: Stored, request: Request, selected: set[str]) -> tuple[Planner, RunPlan]:
    project, record, warehouse = stored.project, stored.record, stored.warehouse
    listing = cache(lambda project, dataset: set(warehouse.tables(project, dataset)))

    def exists(name: TableName) -> bool:
        table = warehouse.placement.read(name)
        return table in listing(table.project, table.dataset)

    ask, previous = _ask(stored, request), record.previous_runs()
    if not request.has_many_dates:
        # A whole daily run, the usual case, needs only the durations.
        nodes = unselected_parents(project, selected) | (selected if request.resume else set())
        attempts = record.attempts(ask.first, ask.first, nodes) if nodes else {}
        previous = replace(previous, attempts=attempts.get(ask.first, {}))
    if ask.in_a_sandbox and ask.resumes:  # A mart that is current in production has not been tried here for that.
        untried = (node for node in project.marts.keys() & selected if not stored.is_in_the_sandbox(node))
        ask = replace(ask, again={(node, ask.first) for node in untried})
    planner = Planner(stored, request, selected, previous, exists, partial(_looks_at_the_date, stored))
    return planner, planner.many_dates(ask, selected) if request.has_many_dates else planner.night(ask)


def _ask(stored: Stored, request: Request) -> Ask:
    """It also tells `stored` which dates are due for this run, and which days its looks hash."""
    project, last = stored.project, request.last or request.first
    if last:
        stored.asked_through = last
        stored.start(last)
    ask = ask_of(request, project.settings, stored.started, stored.has_a_calendar)
    focus = focus_of(stored.started or datetime.now(UTC).date(), project.settings.catch_up_days)
    if request.first and last:
        focus = replace(focus, named=range(request.first.toordinal(), last.toordinal() + 1))
    if request.is_backfill:
        focus = replace(
            focus,
            reloaded=project.graph.with_descendants(
                named_nodes(project, request.select) & project.graph.parents.keys()
            ),
        )
        if request.resume and (began := stored.record.began(request.key)):
            ask = replace(ask, resumes=True, began=version_at(began))
    stored.focus = focus
    return ask


def _looks_at_the_date(stored: Stored, guard: str) -> bool:
    """A table that uses @run_date holds one date, so a validation query on it cannot be asked about another."""
    project = stored.project
    if source := project.sources.get(guard):
        return source.rule.ready is not None or bool(stored.looks.watches.awaited(guard, None))
    reads_one_date = not stored.inputs.dated_tables.isdisjoint(project.through_views(guard))
    return project.validations[guard].looks_at_the_date and not reads_one_date


def _dates_at_most(stored: Stored, planned: RunPlan) -> list[date]:
    """The first and the last date that the run is likely to check."""
    ask = planned.ask
    days = [day for each in planned.dates.values() for day in each] or [min(ask.missing_from, ask.first), ask.last]
    return [min(days), max(*days, stored.started or date.min)]
