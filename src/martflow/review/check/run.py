"""Puts all the checks together."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.problems import CannotStartError, Problem
from martflow.project.columns import ColumnLineage
from martflow.project.project import Project, load_project
from martflow.project.source_rules import readable_rules
from martflow.review import look_alikes
from martflow.review.check import advice, descriptions, local_seeds, named_columns, refusals, used_by
from martflow.review.check.access import AccessCheck
from martflow.review.check.by_day import obstacles
from martflow.review.check.dry_runs import DryRuns, Scan
from martflow.review.check.missing_tables import local_gaps
from martflow.review.check.watching import Watching
from martflow.review.flow import Flow, validation_queries
from martflow.review.sources import LocalSources
from martflow.run.stored import Stored
from martflow.sql.fields import known_fields
from martflow.sql.types import Type
from martflow.validation.run import with_expectations_checked
from martflow.warehouse.connect import open_warehouse
from martflow.warehouse.duckdb.database import built_tables, database_of
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Checked:
    errors: list[Problem]
    warnings: list[Problem]
    scans: Mapping[str, Scan] = field(default_factory=dict)
    policy_tags: Mapping[str, Mapping[str, Mapping[str, object]]] = field(default_factory=dict)
    by_day: Mapping[str, str] = field(default_factory=dict)
    """For each partitioned `table` mart: why it is built whole. Empty if it builds only its changed days."""
    shapes: Mapping[str, Type] = field(default_factory=dict)
    """On the local target: the columns of each mart."""

    def to_json(self) -> dict[str, object]:
        return {
            "errors": [each.to_json() for each in self.errors],
            "warnings": [each.to_json() for each in self.warnings],
            "scans": {node: {"bytes": scan.bytes, "stand_ins": scan.stand_ins} for node, scan in self.scans.items()},
            "policy_tags": self.policy_tags,
            "by_day": {node: {"applies": not why, "reason": why or None} for node, why in self.by_day.items()},
        }


def _ready_to_check(project: Project) -> Project:
    """A broken sql/_sources.yml holds back every source in a run. Here it must hide no other mistake."""
    if broken := [problem for entry in project.source_rules.entries for problem in entry.problems]:
        rules, more = readable_rules(project.root, project.settings.project)
        project = load_project(project.root, keep_trees=True, rules=rules)
        project = replace(project, stray_problems=(*project.stray_problems, *broken, *more))
    return with_expectations_checked(project, project.validations)


def check_locally(project: Project, target: str, base: str | None = None) -> Checked:
    project = _ready_to_check(project)
    with LocalSources(project) as sources:
        flow = Flow(project, sources.shape_of)
        queries = [*flow.parents_first(), *validation_queries(project)]
        errors = [problem for mart in queries for problem in flow.add(mart).problems]
        errors += [*named_columns.problems(project, flow), *descriptions.problems(project, flow)]
        alike = list(look_alikes.warnings(ColumnLineage(project, flow.shape_of)))
        missing, unknown = local_gaps(project, sources)
        watching = Watching(project, flow)
        errors += [*missing, *watching.errors(), *sources.problems]
        unknown = [*unknown, *watching.warnings(on_bigquery=False)]
        by_day = obstacles(watching.reads)
        earlier = used_by.in_git(project, flow, base)
    database = database_of(project.settings, target)
    built = built_tables(project.root, database, project.settings.project)
    built = {name: info for name, info in built.items() if name.dataset != project.settings.staging_dataset}
    risks = list(advice.marts_gone(project, built, flow))
    for mart in project.marts.values():
        if stored := built.get(mart.name) or (mart.former_name and built.get(mart.former_name)):
            errors += refusals.of_table(mart, stored, known_fields(flow.shape_of(mart.name)), None)
    # A checkout that has built nothing under either name cannot tell what production has.
    if renamed := [each for each in refusals.renamed_marts(project) if each.name in built]:
        with suppress(CannotStartError), closing(open_warehouse(project, database)) as warehouse:
            errors += refusals.of_renames(Stored(project, warehouse, database, Stop()), renamed)
    if tables := used_by.worth_a_look(project, built):
        with suppress(CannotStartError), closing(open_warehouse(project, database)) as warehouse:
            earlier += used_by.in_the_warehouse(warehouse, tables)
    risks += used_by.warnings(project, flow, earlier)
    checked = _with_the_rest(project, errors, [*unknown, *risks, *alike, *advice.warnings(project)])
    return replace(checked, by_day=by_day, shapes=flow.shapes)


def check_on_bigquery(
    project: Project, warehouse: Warehouse, target: str, run_date: date, base: str | None = None
) -> Checked:
    project = _ready_to_check(project)
    if sandbox := warehouse.placement.sandbox:
        sandbox.held.clear()  # The files are checked against what a merge would meet.
    dry_runs = DryRuns(project, warehouse, run_date)
    with ThreadPoolExecutor(project.settings.concurrency_of(target)) as pool:
        dry_runs.run(pool)
        built = dry_runs.stamped_tables(pool)
        gone = list(advice.marts_gone(project, built, dry_runs.flow))
    flow, watching = dry_runs.flow, Watching(project, dry_runs.flow)
    errors = [*dry_runs.errors, *named_columns.problems(project, flow), *descriptions.problems(project, flow)]
    errors += watching.errors()
    errors += refusals.of_renames(Stored(project, warehouse, target, Stop()), refusals.renamed_marts(project))
    alike = look_alikes.warnings(ColumnLineage(project, flow.shape_of))
    warnings = [*dry_runs.warnings, *gone, *alike, *advice.warnings(project), *watching.warnings(on_bigquery=True)]
    earlier = used_by.in_git(project, flow, base)
    earlier += used_by.in_the_warehouse(warehouse, used_by.worth_a_look(project, built))
    warnings += [*used_by.warnings(project, flow, earlier), *local_seeds.warnings(project, dry_runs.live_info)]
    access = AccessCheck(project, warehouse, dry_runs.live_info, dry_runs.columns)
    access.run()
    checked = _with_the_rest(project, [*errors, *access.errors], [*warnings, *access.warnings])
    return replace(
        checked, scans=dry_runs.scans, policy_tags=access.tags, by_day=obstacles(watching.reads, dry_runs.live_info)
    )


def _with_the_rest(project: Project, errors: Iterable[Problem], warnings: Iterable[Problem]) -> Checked:
    return Checked(sorted({*project.problems, *errors}), sorted({*project.warnings, *warnings}))
