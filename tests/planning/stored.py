"""Plans from made-up stored state, with no warehouse."""

from datetime import UTC, date, datetime, timedelta

from martflow.planning.faults import Evidence
from martflow.planning.staleness import Survey

from martflow.planning.outcomes import Status
from martflow.planning.planner import Stored, plan_run
from martflow.planning.previous_runs import Attempt, PreviousRuns
from martflow.planning.request import Request
from martflow.planning.resume import definition_hash
from martflow.project.selectors import select_nodes
from martflow.state.definitions import Definitions
from martflow.state.inputs import Inputs
from martflow.state.receipts import Holding
from tests.helpers import short

PARTITION = "mode: partition\npartition_by: day\n"


def march(day):
    return date(2025, 3, day)


def at(minute):
    return datetime(2025, 4, 1, tzinfo=UTC) + timedelta(minutes=minute)


def node(name):
    return name if "shop-prod" in name else f"shop-prod.{name}" if "." in name else f"shop-prod.marts.{name}"


def project_of(folder, **marts):
    for name, (sql, settings) in marts.items():
        folder.write({f"sql/{name}.sql": sql, f"sql/{name}.yml": settings})
    project = folder.load()
    assert project.problems == []
    return project


def attempt(project, name, minute, status=Status.SUCCEEDED, definition=None):
    return Attempt(status, at(minute), at(minute + 1), definition or definition_hash(project, node(name)))


def plan(project, first, last=None, held=(), attempts=(), began=None, **asked):
    """`held` gives the days of each mart, and `attempts` those of each mart and day."""
    request, inputs = (
        Request(root=project.root, first=march(first), last=last and march(last), **asked),
        Inputs(project),
    )
    survey, held = (
        Survey(inputs, Definitions(inputs), Evidence()),
        {node(name): days for name, days in dict(held).items()},
    )
    for name in inputs.rank:
        survey.add(name, Holding(dict.fromkeys(map(march, held[name]), 1)) if name in held else None)
    by_day = {}
    for (name, day), each in dict(attempts).items():
        by_day.setdefault(march(day), {})[node(name)] = [each]
    stored = Stored(PreviousRuns(), by_day, survey, lambda name: str(name) in held, lambda _: False, began)
    return plan_run(project, select_nodes(project, request.select, request.exclude), request, stored)


def key(dated):
    name, _, day = short(dated).partition("@")
    return name, int(day[-2:])


def before(run_plan, name, day):
    """Every step that must have ended first."""
    linked, own = run_plan.linked, f"{node(name)}@{march(day)}"
    return {key(each) for each in linked.whole_order.with_ancestors([own]) & linked.steps.keys() - {own}}


def needs(run_plan, name, day):
    """The steps whose failure blocks it."""
    return set(map(key, run_plan.linked.steps[f"{node(name)}@{march(day)}"].parents))


def work(run_plan):
    return {key(each) for each, step in run_plan.linked.steps.items() if not step.skip and step.kind == "mart"}
