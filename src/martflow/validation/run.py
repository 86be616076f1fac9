"""The door to this package. Great Expectations, which takes seconds to import, loads behind it on first use."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime
from functools import cache
from itertools import chain

from martflow.planning.disclosure import passages_of
from martflow.planning.findings import Earlier, describe
from martflow.planning.outcomes import Outcome, Status
from martflow.problems import WarehouseError
from martflow.project.models import format_duration
from martflow.project.nodes import Kind
from martflow.project.project import Project
from martflow.project.validations import Validation
from martflow.validation.subject import Subject
from martflow.warehouse.protocol import Staged, Warehouse
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.stop import Stop, TimedOutError


def with_expectations_checked(project: Project, nodes: Collection[str]) -> Project:
    """The project, with the mistakes in the types and arguments of these nodes' suites added to them."""
    wanted = [each for node, each in project.validations.items() if node in nodes and each.entries]
    if not wanted:
        return project
    from martflow.validation.arguments import find_problems

    of_entry = cache(find_problems)  # A shared one is in many suites.
    checked = {each.id: each.with_problems(*chain(*map(of_entry, each.entries))) for each in wanted}
    return replace(project, validations={**project.validations, **checked})


def run_validation(
    project: Project,
    warehouse: Warehouse,
    validation: Validation,
    run_date: date,
    stop: Stop,
    staged: Staged | None = None,
    earlier: Earlier | None = None,
    restrictions: Restrictions | None = None,
    has_a_terminal: bool = True,
    as_in_a_night: bool = False,
    will_publish: bool = True,
) -> Outcome:
    """Checks `staged` if given, else the table as it stands or the query's result. Raises only StoppedError."""
    from martflow.validation.verdict import evaluate

    started = datetime.now(project.settings.zone)
    restrictions = restrictions or Restrictions.of(project, warehouse, stop)
    subject = Subject(
        project,
        warehouse,
        validation,
        staged.table if staged else warehouse.placement.read(validation.table),
        run_date,
        stop.within(validation.timeout),
        earlier or {},
        restrictions=restrictions,
        has_a_terminal=has_a_terminal,
        as_in_a_night=as_in_a_night,
    )
    outcome = Outcome(validation.id, Kind.VALIDATION, Status.FAILED, started_at=started)
    try:
        if result := validation.as_a_mart:
            result = restrictions.tagging(result, warehouse)
            staged = warehouse.stage(warehouse.placement.placed(result), run_date, subject.stop)
            subject = replace(subject, table=staged.table)
        if staged and staged.info:
            subject.described[staged.table] = staged.info
        findings = tuple(evaluate(subject))
        outcome = replace(outcome, findings=findings, message=describe(findings))
        if not any(finding.blocks for finding in findings):
            outcome = let_pass(outcome, Status.SUCCEEDED) if will_publish else replace(outcome, status=Status.SUCCEEDED)
        elif staged:
            what = "The query's result is" if validation.is_check else "All the staged rows, good ones too, are"
            evidence = f"{what} in {staged.whereabouts}."
            outcome = replace(outcome, evidence=evidence, message=f"{outcome.message}\n{evidence}")
    except WarehouseError as error:
        outcome = outcome.failed_with(error, bool(passages_of(error)) and subject.lets_travel())
    except TimedOutError:
        limit = format_duration(validation.timeout or 0)
        outcome = replace(outcome, message=f"{validation.locate('timeout')}: it timed out after {limit}.")
    return replace(outcome, ended_at=datetime.now(project.settings.zone))


def let_pass(outcome: Outcome, status: Status) -> Outcome:
    """A mart's staged rows are about to be published, so that is where its failing rows will be."""
    if not outcome.findings:
        return replace(outcome, status=status)
    findings = tuple(replace(each, failing_rows_query=each.query_once_published) for each in outcome.findings)
    return replace(outcome, status=status, findings=findings, message=describe(findings), evidence=None)
