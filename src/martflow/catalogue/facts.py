"""Everything that the site needs from the warehouse. It changes nothing there."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from martflow.problems import WarehouseError
from martflow.project.calendar import date_range
from martflow.project.columns import ColumnLineage
from martflow.project.project import Project
from martflow.record.reader import RecordReader
from martflow.record.recent import NightCost, PastDates, recent_costs, recent_outcomes
from martflow.record.sandbox import record_of
from martflow.reporting.status import MartStatus, statuses
from martflow.review.sources import LiveSources, LocalSources
from martflow.run.stored import Stored
from martflow.sql.fields import of_fields
from martflow.sql.types import UNKNOWN
from martflow.state.survey import Survey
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
    statuses: Mapping[str, MartStatus]
    tables: Mapping[str, TableInfo]
    """As the warehouse has them."""
    lineage: ColumnLineage
    warnings: Sequence[str] = ()
    showing_values: Collection[str] = ()
    """The validations whose values may be shown today. The record can be older than a setting or a policy tag."""
    costs: Sequence[NightCost] = ()

    @property
    def due(self) -> date:
        return self.project.settings.run_date(self.now)


def gather(project: Project, target: str, warehouse: Warehouse, now: datetime) -> Facts:
    """Raises WarehouseError."""
    stop, settings = Stop(), project.settings
    latest = record_of(project, warehouse, stop).latest_date(settings.latest_date(now))
    dates = _dates(latest, settings.run_date(now)) if latest else []
    past = _past(project, warehouse, dates) if dates else {}
    stored = Stored(project, warehouse, target, stop)
    marts = statuses(project, Survey(stored).states(project.marts))

    if settings.find_target(target).warehouse == "bigquery":
        tables = _described(project, warehouse, list(project.tables))
        shapes = {node: of_fields(info.fields) for node, info in tables.items() if info.fields}
    else:
        tables = _described(project, warehouse, list(project.marts))
        with LocalSources(project) as files:
            shapes = {node: files.shape_of(source.name) for node, source in project.sources.items()}
    lineage = ColumnLineage(project, lambda name: shapes.get(str(name), UNKNOWN))
    showing = {
        node
        for node, each in project.validations.items()
        if each.shows_values(settings.samples)
        and stored.restrictions.may_leave([each.table, *each.reads], None, warehouse, stop)
    }
    now = now.astimezone(settings.zone)
    costs = recent_costs(stored.record.production, dates[0], dates[-1]) if dates else ()
    return Facts(project, target, now, latest, dates, past, marts, tables, lineage, stored.warnings(), showing, costs)


def _dates(latest: date, due: date) -> list[date]:
    """Nights without a run must show as gaps. Only a record that is older than all of them is shown as it was."""
    last = max(latest, due - timedelta(days=1)) if (due - latest).days < DAYS else latest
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
    return past


def _described(project: Project, warehouse: Warehouse, nodes: list[str]) -> dict[str, TableInfo]:
    live, names = LiveSources(warehouse), project.tables

    def describe(node: str) -> TableInfo | None:
        with suppress(WarehouseError):  # Whoever writes the site need not have access to every source.
            return live.info(warehouse.placement.read(names[node]))
        return None

    with ThreadPoolExecutor(warehouse.lookups_at_once) as pool:
        return {node: info for node, info in zip(nodes, pool.map(describe, nodes), strict=True) if info}
