"""What suites have rejected and people can still see: a mart's staged rows, and the rows that a view shows."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from martflow.planning.outcomes import Outcome, Status
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.sql.names import TableName
from martflow.state.receipts import version_after
from martflow.warehouse.notes import Notes

_MOST_DATES = 30


class StagedRows(NamedTuple):
    table: TableName
    version: int
    """When they were rejected."""


def shown_table(project: Project, node: str) -> str | None:
    """The table of a suite, if a view shows its rows whatever the verdict."""
    validation = project.validations.get(node)
    if validation is None or validation.is_check:
        return None
    table = str(validation.table)
    readers = project.graph.children[table] if table in project.sources else [table]
    return table if any(map(project.is_view, readers)) else None


def found_bad_rows(outcome: Outcome, is_dated: bool) -> bool:
    """A date that has no rows is late, and nothing shows it."""
    blocking = [each for each in outcome.findings if each.blocks and not (is_dated and each.key == "rows")]
    return outcome.status == Status.FAILED and bool(blocking)


@dataclass(frozen=True)
class Rejections:
    notes: Notes
    placement: Placement
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def shown_dates(self, table: str) -> list[date]:
        """Those for which the suite of a source or a view has failed on it as it stands, and not passed since."""
        return self.notes.get(f"rejected:{suite_id(table)}", list[date]) or []

    def note_shown(self, table: str, run_date: date, outcome: Outcome, is_dated: bool) -> None:
        """An outcome that says nothing of the rows, as after an outage, changes nothing."""
        if outcome.findings or outcome.status == Status.WAIVED:
            with self._lock:
                others = set(self.shown_dates(table)) - {run_date} if is_dated else set()
                self._set_shown(table, others | {run_date} if found_bad_rows(outcome, is_dated) else others)

    def clear_shown(self, table: str) -> None:
        self._set_shown(table, ())

    def _set_shown(self, table: str, days: Collection[date]) -> None:
        if days or self.shown_dates(table):
            self.notes.set(f"rejected:{suite_id(table)}", sorted(map(str, days))[-_MOST_DATES:])

    def staged(self, mart: Mart) -> dict[date, StagedRows]:
        """By run date. Their tables may be gone."""
        noted = self.notes.get(self._name(mart), dict[date, tuple[str, str, str, int]]) or {}
        return {day: StagedRows(TableName(*each[:3]), each[3]) for day, each in noted.items()}

    def set_staged(self, mart: Mart, run_date: date, rejected: TableName | None) -> None:
        """Newer rows take the place of all earlier ones, but in a partition mart only of their own date's."""
        with self._lock:
            self._set_staged(mart, run_date, rejected)

    def _set_staged(self, mart: Mart, run_date: date, rejected: TableName | None) -> None:
        before = self.staged(mart)
        after = {day: each for day, each in before.items() if day != run_date and mart.mode.is_partitioned}
        if rejected:
            after[run_date] = StagedRows(rejected, version_after())
        if after != before:
            noted = {
                str(day): (table.project, table.dataset, table.table, version)
                for day, (table, version) in sorted(after.items())[-_MOST_DATES:]
            }
            self.notes.set(self._name(mart), noted)

    def _name(self, mart: Mart) -> str:
        """A sandbox starts from production's notes, but not from its staged rows."""
        return f"staged:{self.placement.written(mart.name)}"
