"""Turns a request into the steps of a run, and forecasts the dates that each will work on.

The steps are marts and their guards, with no edges between dates. Each mart's task decides its own dates.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.modes.grain import DAYS
from martflow.planning.ask import MOST_DATES, Ask
from martflow.planning.choice import Choice, choose, table_date
from martflow.planning.plan import Adjustments, Plan, make_plan, off_duty, readers_of, unselected_parents
from martflow.planning.preflight import readers_of_former_marts, unusable_parents
from martflow.planning.previous_runs import PreviousRuns
from martflow.planning.request import Request
from martflow.planning.resume import went_well
from martflow.planning.waivers import resolve_waivers
from martflow.problems import CannotStartError
from martflow.project.calendar import date_range
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.project.selectors import with_guards
from martflow.sql.names import TableName
from martflow.state.facts import Facts
from martflow.state.receipts import History
from martflow.state.survey import Survey

_SOME_DAY = -1
"""Stands for a change that no dated read can be known to see."""


@dataclass(frozen=True)
class RunPlan:
    plan: Plan
    ask: Ask
    forecast: Mapping[str, Choice] = field(default_factory=dict)
    """For each mart, parents first. A plain night makes none."""
    dates: Mapping[str, list[date]] = field(default_factory=dict)
    """For a backfill or a repair: those on which each node is expected to work."""


@dataclass(frozen=True)
class Planner:
    facts: Facts
    request: Request
    selected: Collection[str]
    previous: PreviousRuns
    """With the attempts of a run's one date."""
    exists: Callable[[TableName], bool]
    looks_at_the_date: Callable[[str], bool]
    """Whether a source or a validation can give another answer for another date."""

    @property
    def _project(self) -> Project:
        return self.facts.inputs.project

    def night(self, ask: Ask) -> RunPlan:
        project, day = self._project, ask.first
        skipped = off_duty(project, self.selected, day)
        working, waivers = set(self.selected) - skipped.keys(), dict[str, str]()
        if ask.resumes:
            ask = replace(ask, again={*ask.again, *((node, day) for node in working if self._is_to_redo(node))})
            ask, forecast = forecast_of(self.facts, working, ask)
            skipped |= dict.fromkeys(self._done(working, forecast), f"it has already succeeded for {day}.")
            attempts = self.previous.attempts
            waivers = {node: each.waiver for node in attempts for each in attempts[node] if each.waiver}
        return RunPlan(self._plan(self.selected, working, day, skipped, waivers), ask)

    def _is_to_redo(self, node: str) -> bool:
        """--reapply and --full-refresh ask for the very work that resuming leaves out. A Retry must not do it twice."""
        given = self.request.permissions
        if (given.reapply or given.full_refresh) and node not in self.previous.built_by(self.request.flow_run_id):
            return True
        attempts = {each: self.previous.last_attempt(each) for each in (node, suite_id(node))}
        if suite_id(node) in self._project.validations and attempts[node] and not attempts[suite_id(node)]:
            return True
        return any(attempt and not went_well(self._project, each, attempt) for each, attempt in attempts.items())

    def _done(self, working: set[str], forecast: Mapping[str, Choice]) -> set[str]:
        """A source may have been reloaded since its validations passed, so they run again before it is read again."""
        project = self._project
        guards = working - project.marts.keys() - {suite_id(node) for node in project.marts.keys() & working}
        unsettled = {node for node in guards if not went_well(project, node, self.previous.last_attempt(node))}
        unsettled |= {node for node, choice in forecast.items() if choice.builds or choice.held}
        unsettled |= {node for node in working if project.problems_of([node]) and node in project.marts}
        active = project.order.with_descendants(unsettled) & working
        for node in project.marts.keys() & active:
            checks = (project.through_views(node) & guards) - project.sources.keys()
            active |= {each for each in checks if project.sources.keys() & project.order.parents[each]}
            active.add(suite_id(node))
            # A view shows the rows of the moment, so its suite runs again too.
            views = filter(project.is_view, project.through_views(node))
            active |= {each for view in views if suite_id(view) in working for each in (view, suite_id(view))}
        return working - active

    def many_dates(self, ask: Ask, among: Collection[str]) -> RunPlan:
        """The marts below those of the forecast get a task too, since new rows may leave them stale."""
        project = self._project
        if cycles := project.order.restricted_to(project.order.with_ancestors(among)).cycles():
            raise CannotStartError("\n".join(map(str, project.problems_of(cycles))))
        ask, forecast = forecast_of(self.facts, among, ask)
        dates = {node: list(choice.builds) for node, choice in forecast.items() if choice.builds}
        if node := next((node for node, days in dates.items() if len(days) > MOST_DATES), None):
            raise CannotStartError(f"{project.label(node)} needs over {MOST_DATES:,} dates. Backfill them in parts.")
        marts = project.order.with_descendants(dates) & forecast.keys()
        nodes = set(among) if ask.is_backfill and dates else with_guards(project, marts) & set(self.selected)
        plan = self._plan(nodes, nodes, date.min, {}, {})
        return RunPlan(plan, ask, forecast, dates | self._guard_dates(nodes, dates, ask))

    def second_pass(self, ask: Ask, among: Collection[str]) -> RunPlan:
        """It has no steps for guards. A mart asks for the verdicts of its own dates."""
        project = self._project
        forecast = _forecast(Survey(self.facts), [node for node in self.facts.inputs.rank if node in among], ask)
        dates = {node: list(choice.builds) for node, choice in forecast.items() if choice.builds}
        marts = project.graph.with_descendants(dates) & forecast.keys()
        nodes = marts | {suite_id(node) for node in marts} & project.validations.keys()
        return RunPlan(make_plan(project, nodes, Adjustments()), ask, forecast, dates)

    def _guard_dates(self, nodes: set[str], mart_dates: Mapping[str, list[date]], ask: Ask) -> dict[str, list[date]]:
        """A table is built once, but takes in all the named days, so those are checked too."""
        project, dates = self._project, dict(mart_dates)
        readers, named = readers_of(project, nodes), date_range(ask.first, ask.last)
        for node in reversed(project.order.restricted_to(nodes).parents_first()):
            if node in project.marts:
                continue
            table = str(project.validations[node].table) if project.is_own_suite(node) else ""
            if table in nodes or project.checks_staged_rows(node):
                dates[node] = sorted(dates.get(table, ()))
                continue
            wanted = {day for reader in readers[node] for day in dates.get(reader, ())}
            is_dated = self.looks_at_the_date(node)
            if is_dated and (not readers[node] or any(map(self._takes_in_many_days, readers[node]))):
                wanted.update(named)
            dates[node] = sorted(wanted)[: None if is_dated else 1]
        return {node: days for node, days in dates.items() if node not in project.marts}

    def _takes_in_many_days(self, node: str) -> bool:
        mart = self._project.marts.get(node)
        if mart is None or mart.settings.run_on:
            return False
        return self._project.is_plain_table(node) or mart.mode.grain is not DAYS

    def _plan(
        self, nodes: Collection[str], working: set[str], day: date, skipped: dict[str, str], earlier: dict[str, str]
    ) -> Plan:
        project, request = self._project, self.request
        parents = unselected_parents(project, working) - set(self.selected)
        failures = unusable_parents(project, parents, day, self.previous, self.exists)
        failures |= readers_of_former_marts(project, working, self.previous, self.exists)
        waivers = resolve_waivers(project, self.selected, request.waive, request.reason)
        return make_plan(project, nodes, Adjustments(failures, skipped, waivers, earlier))


def forecast_of(facts: Facts, nodes: Collection[str], ask: Ask) -> tuple[Ask, dict[str, Choice]]:
    """Whatever builds a mart first builds those above it that are behind. The ask that it returns names them."""
    project, survey = facts.inputs.project, Survey(facts)
    marts = [node for node in facts.inputs.rank if node in nodes]
    forecast = _forecast(survey, marts, ask)
    built = {node for node, choice in forecast.items() if choice.builds}
    above = set(marts) if ask.rebuild_reloaded else project.graph.with_ancestors(built) & set(marts)
    needed = {node for node in above if not project.keeps_history(node) and _is_behind(survey, node)}
    ask = replace(ask, needed=needed)
    return ask, _forecast(Survey(facts), marts, ask) if needed - built else forecast


def _is_behind(survey: Survey, node: str) -> bool:
    state = survey.state(node)
    is_an_old_view = survey.project.is_view(node) and any(each.is_redefined for each in state.verdicts.values())
    is_unbuilt = state.latest is None and not survey.project.marts[node].settings.run_on
    return is_unbuilt or is_an_old_view or survey.table_judge(node).may_be_behind()


def _forecast(survey: Survey, marts: list[str], ask: Ask) -> dict[str, Choice]:
    ask, forecast = replace(ask, named_days={}), {}
    for node in survey.facts.read_ahead(marts):
        if survey.project.keeps_history(node):
            forecast[node] = _forecast_increments(survey, node, ask)
        elif day := table_date(survey, node, ask):
            forecast[node] = Choice({day: [day]})
            changing = [day for each in survey.inputs.direct(node) for day in survey.state(each).about_to_change]
            named = map(date.toordinal, date_range(ask.first, ask.last))
            is_moving_on = survey.state(node).latest != day
            days = [*changing, *named, day.toordinal() if is_moving_on else _SOME_DAY]
            survey.suppose_built(node, survey.state(node), days)
        else:
            forecast[node] = Choice()
    return forecast


def _forecast_increments(survey: Survey, node: str, ask: Ask) -> Choice:
    judge = survey.judge(node)
    drops = drops_rows(judge.history, node, ask)
    choice = choose(survey.judge(node, History()) if drops else judge, ask, is_forecast=True)
    choice.dropped_from = judge.since if drops and judge.receipts else None
    grain = judge.mart.mode.grain
    days = [
        day for partitions in choice.builds.values() for each in partitions for day in date_range(*grain.period(each))
    ]
    survey.suppose_built(node, survey.state_by(judge), map(date.toordinal, days))
    return choice


def drops_rows(history: History, node: str, ask: Ask) -> bool:
    """A run that resumes a full refresh does not drop what its first attempt has built."""
    if not ask.permissions.full_refresh or not ask.resumes:
        return ask.permissions.full_refresh
    return history.beginning.at < ask.began if ask.is_backfill else (node, ask.first) in ask.again
