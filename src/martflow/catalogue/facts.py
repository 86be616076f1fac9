"""Everything that the site needs from the warehouse. It changes nothing there."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property

from martflow.planning.deadlines import due_by_the_calendar
from martflow.problems import WarehouseError
from martflow.project.calendar import date_range
from martflow.project.columns import ColumnLineage
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.record.reader import RecordReader
from martflow.record.recent import (
    NightCost,
    PastDates,
    PastOutcome,
    deciding,
    merged,
    older_outcomes,
    recent_costs,
    recent_outcomes,
    waived_or_snoozed,
)
from martflow.record.sandbox import record_of
from martflow.reporting.status import MartStatus, statuses
from martflow.review.flow import with_seeds
from martflow.review.sources import LiveSources, LocalSources
from martflow.run.stored import Stored
from martflow.sql.fields import Field, of_fields
from martflow.sql.types import UNKNOWN
from martflow.state.reads import Reads
from martflow.state.survey import Survey
from martflow.state.verdicts import MartState
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.stop import Stop

DAYS = 30


@dataclass(frozen=True)
class Facts:
    project: Project
    target: str
    now: datetime
    latest: date | None
    """The last date for which a run was started. None if there is no record."""
    dates: list[date]
    """Those that the site shows."""
    past: Mapping[str, PastDates]
    states: Mapping[str, MartState]
    statuses: Mapping[str, MartStatus]
    """These two are what `status` works from, and what it says."""
    due: Mapping[str, date]
    """The latest date of each mart that has fallen due by the calendar."""
    tables: Mapping[str, TableInfo]
    """As the warehouse has them."""
    lineage: ColumnLineage
    reads: Reads
    warnings: Sequence[str] = ()
    showing_values: Collection[str] = ()
    """The validations whose values may be shown today. The record can be older than a setting or a policy tag."""
    costs: Sequence[NightCost] = ()
    older: Mapping[str, PastDates] = field(default_factory=dict)
    """As `past`, for the earlier dates that a waived or snoozed failure can have reached."""

    @property
    def as_of(self) -> date:
        """The run date that the site speaks of."""
        return self.latest or self.project.settings.run_date(self.now)

    @cached_property
    def last_due(self) -> date:
        return max(self.due.values(), default=date.min)

    @property
    def is_overdue(self) -> bool:
        """Whether a date has fallen due for which no run has been started."""
        return bool(self.latest) and self.last_due > self.as_of

    def marts_checked_by(self, node: str) -> list[str]:
        """Those that a validation query reads. They are published before it runs, so it holds none of them back."""
        validation = self.project.validations.get(node)
        tables = map(str, validation.reads) if validation and validation.is_check else ()
        return [each for each in tables if each in self.project.marts]

    def last_outcome(self, node: str) -> tuple[date, PastOutcome] | None:
        """For the latest date on which a run did not leave it alone."""
        outcomes = ((day, deciding(each)) for day, each in reversed(self.past.get(node, {}).items()))
        return next(((day, each) for day, each in outcomes if not each.is_left_alone), None)


def gather(project: Project, target: str, warehouse: Warehouse, now: datetime) -> Facts:
    """Raises WarehouseError."""
    stop, settings = Stop(), project.settings
    latest = record_of(project, warehouse, stop).latest_date(settings.latest_date(now))
    due = due_by_the_calendar(project, now)
    dates = _dates(latest, max([settings.run_date(now) - timedelta(days=1), *due.values()])) if latest else []
    past = _past(project, warehouse, dates) if dates else {}
    stored = Stored(project, warehouse, target, stop)
    states = Survey(stored).states(project.marts)

    if settings.find_target(target).warehouse == "bigquery":
        tables = _described(project, warehouse, list(project.tables))
        shapes = {node: of_fields(info.fields) for node, info in tables.items() if info.fields}
    else:
        tables = _described(project, warehouse, list(project.marts))
        with LocalSources(project) as files:
            shapes = {node: files.shape_of(source.name) for node, source in project.sources.items()}
    lineage = ColumnLineage(project, with_seeds(project, lambda name: shapes.get(str(name), UNKNOWN)))
    dated = (node for node in project.sources if checked_date_column(project, node))
    fields: dict[str, Sequence[Field] | None] = {node: info.fields for node, info in tables.items()}
    fields |= {node: stored.tables.fields(node) for node in dated}
    showing = {
        node
        for node, each in project.validations.items()
        if each.shows_values(settings.samples)
        and stored.restrictions.may_leave([each.table, *each.reads], None, warehouse, stop)
    }
    return Facts(
        project=project,
        target=target,
        now=now.astimezone(settings.zone),
        latest=latest,
        dates=dates,
        past=past,
        states=states,
        statuses=statuses(project, states),
        due=due,
        tables=tables,
        lineage=lineage,
        reads=Reads(stored.inputs, fields.get),
        warnings=stored.warnings(),
        showing_values=showing,
        costs=recent_costs(stored.record.production, dates[0], dates[-1]) if dates else (),
        older=_older(project, stored.record.production, dates[0]) if dates else {},
    )


def checked_date_column(project: Project, source: str) -> str:
    """The `date_column` of its suite, in lower case. Empty if there is none."""
    validation = project.validations.get(suite_id(source))
    return (validation.suite.date_column or "").lower() if validation else ""


def _dates(latest: date, due: date) -> list[date]:
    """Nights without a run must show as gaps. Only a record that is older than all of them is shown as it was."""
    last = max(latest, due) if (due - latest).days < DAYS else latest
    return date_range(date.fromordinal(max(1, last.toordinal() - DAYS + 1)), last)


def _past(project: Project, warehouse: Warehouse, dates: list[date]) -> dict[str, PastDates]:
    """In a sandbox, its own for the marts that it holds and their suites, and production's for the rest."""
    record = RecordReader(warehouse, Stop(), dates[0])
    past = recent_outcomes(record.production, dates[0], dates[-1])
    for node, own in recent_outcomes(record, dates[0], dates[-1]).items() if warehouse.placement.sandbox else ():
        mart = project.marts.get(str(project.validations[node].table) if node in project.validations else node)
        if mart is None:
            past[node] = dict(sorted((own | past.get(node, {})).items()))
        elif warehouse.placement.holds(mart.name):
            past[node] = own
    return _under_present_names(project, past)


def _older(project: Project, record: RecordReader, before: date) -> dict[str, PastDates]:
    """Only of the nodes that a waived or snoozed failure can have reached."""
    renamed = _renamed(project)
    failures = [each for each in waived_or_snoozed(record) if renamed.get(each[0], each[0]) in project.validations]
    if not failures:
        return {}
    validations = [project.validations[renamed.get(node, node)] for node, _, _ in failures]
    guarded = (str(each.table) for each in validations if not each.is_check)
    below = project.order.with_descendants([*(each.id for each in validations), *guarded])
    former = (old for old, new in renamed.items() if new in below)
    return _under_present_names(
        project, older_outcomes(record, before, failures, [*(below - project.sources.keys()), *former])
    )


def _renamed(project: Project) -> dict[str, str]:
    """From the former id of each renamed mart, and of its suite, to the present one."""
    marts = {str(mart.former_name): node for node, mart in project.marts.items() if mart.former_name}
    marts = {old: new for old, new in marts.items() if old not in project.marts}
    return marts | {suite_id(old): suite_id(new) for old, new in marts.items()}


def _under_present_names(project: Project, past: dict[str, PastDates]) -> dict[str, PastDates]:
    """A renamed mart has the rows of its former table, so it has their past too."""
    former = {new: past.pop(old) for old, new in _renamed(project).items() if old in past}
    return merged(former, past) if former else past


def _described(project: Project, warehouse: Warehouse, nodes: list[str]) -> dict[str, TableInfo]:
    live, names = LiveSources(warehouse), project.tables

    def describe(node: str) -> TableInfo | None:
        with suppress(WarehouseError):  # Whoever writes the site need not have access to every source.
            return live.info(warehouse.placement.read(names[node]))
        return None

    with ThreadPoolExecutor(warehouse.lookups_at_once) as pool:
        return {node: info for node, info in zip(nodes, pool.map(describe, nodes), strict=True) if info}
