"""The steps of one run, and the order between them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

from martflow.problems import Problem
from martflow.project.graph import Graph
from martflow.project.nodes import Kind, suite_id
from martflow.project.project import Project


@dataclass(frozen=True, slots=True)
class Step:
    id: str
    kind: Kind
    parents: tuple[str, ...] = ()
    failure: str | None = None
    """Set when the step is known to fail before the run starts. It then waits for nothing."""
    skip: str | None = None
    """Why there is nothing to do."""
    waiver: str | None = None
    """Why a failure is to pass."""
    inherits_waiver: bool = False
    """An earlier run gave it, for what had failed then."""
    suite: "Step | None" = None
    """A mart's own suite. It runs within the mart's turn, between staging and publishing."""


@dataclass(frozen=True)
class Plan:
    steps: Mapping[str, Step]
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    outside: frozenset[str] = frozenset()
    """Unselected parents, which are steps only to say why they block. The run does nothing to them."""

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Every node of the run: the steps, and the suites within them."""
        suites = {step.suite.id: Kind.VALIDATION for step in self.steps.values() if step.suite}
        return {node: step.kind for node, step in self.steps.items()} | suites

    @cached_property
    def touched(self) -> set[str]:
        """The nodes whose outcome in this run replaces an earlier one."""
        steps = [step for step in self.steps.values() if not step.skip and step.id not in self.outside]
        return {step.id for step in steps} | {step.suite.id for step in steps if step.suite}

    @cached_property
    def graph(self) -> Graph:
        return Graph({step.id: step.parents for step in self.steps.values()})


def dated(node: str, day: date) -> str:
    return f"{node}@{day}"


@dataclass(frozen=True)
class Adjustments:
    """What the files alone do not tell, each as a reason by node."""

    failures: Mapping[str, str] = field(default_factory=dict)
    """These may include unselected parents that cannot be read as they stand."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    waivers: Mapping[str, str] = field(default_factory=dict)
    earlier_waivers: Mapping[str, str] = field(default_factory=dict)


def unselected_parents(project: Project, selected: Collection[str]) -> set[str]:
    return {
        parent for node in selected for parent in project.through_views(node, but=selected) if parent not in selected
    }


def readers_of(project: Project, selected: Collection[str]) -> dict[str, list[str]]:
    """For each selected node, those that wait for it directly or through views."""
    readers: dict[str, list[str]] = {node: [] for node in selected}
    for node in selected:
        for parent in project.through_views(node) & readers.keys():
            readers[parent].append(node)
    return readers


def off_duty(project: Project, selected: Collection[str], run_date: date) -> dict[str, str]:
    """Marts whose `run_on` leaves this date out, and the sources and validations that only they need."""
    marts = {node: project.marts[node] for node in selected if node in project.marts}
    idle = {
        node: f"it runs on {mart.settings.run_on}."
        for node, mart in marts.items()
        if not mart.settings.is_due(run_date) and not mart.problems
    }
    # Validations come first, since a source's suite is among the source's children.
    readers = readers_of(project, selected) if idle else {}
    for nodes in (project.validations, project.sources) if idle else ():
        for node in nodes.keys() & set(selected):
            if readers[node] and all(reader in idle for reader in readers[node]):
                idle[node] = f"no mart that needs it runs on {run_date}."
    return idle


def make_plan(project: Project, selected: Collection[str], adjustments: Adjustments) -> Plan:
    outside = frozenset(node for node in adjustments.failures if node not in selected)
    steps = {node: Step(node, project.kind(node), failure=adjustments.failures[node]) for node in outside}
    working = {node for node in selected if node not in adjustments.skipped}
    waivers = {**adjustments.earlier_waivers, **adjustments.waivers}
    for node in selected:
        step = Step(node, project.kind(node), skip=adjustments.skipped.get(node), waiver=waivers.get(node))
        if node in waivers and node not in adjustments.waivers:
            step = replace(step, inherits_waiver=True)
        failure = "\n".join(map(str, project.problems_of([node]))) or adjustments.failures.get(node)
        if failure:
            steps[node] = replace(step, failure=failure, skip=step.skip if step.waiver else None)
        else:
            # A skipped step satisfies its children whatever becomes of its parents.
            usable = adjustments.skipped if step.skip else selected
            parents = {
                each for each in project.order.parents[node] if each in usable or (each in outside and not step.skip)
            }
            if not step.skip:  # A view that is left alone cannot pass on the wait for what is behind it.
                parents |= project.through_views(node, but=working) & (working | outside)
            steps[node] = replace(step, parents=tuple(sorted(parents)))
    for node in project.marts.keys() & selected:
        if (suite := steps.get(suite_id(node))) and not suite.failure:
            del steps[suite.id]
            both = set() if steps[node].failure else {*steps[node].parents, *suite.parents} - {suite.id}
            steps[node] = replace(steps[node], parents=tuple(sorted(both)), suite=replace(suite, parents=(), skip=None))
    errors = set(project.problems_of(node for node in selected if node not in waivers))
    if all(node in selected for node in project.marts):
        errors |= set(project.stray_problems)
    warnings = {*project.warnings, *project.problems} - errors
    return Plan(dict(sorted(steps.items())), tuple(sorted(errors)), tuple(sorted(warnings)), outside)
