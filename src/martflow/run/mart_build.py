"""Writes one mart on any warehouse: stage, validate, publish. What to write is decided before it comes here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TypeVar

from martflow.modes.base import Days
from martflow.planning.request import Permissions
from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.run.refusals import is_rebuilt_whole, refuse_to_replace_history
from martflow.sql.edits import place_in_original
from martflow.state.receipts import OvertakenError, Stamp
from martflow.warehouse.protocol import DayWriter, LedgerChange, Staged, TableInfo, Warehouse
from martflow.warehouse.seeds import with_rows
from martflow.warehouse.stop import Stop

T = TypeVar("T")
_MOST_ATTEMPTS = 5


class SupersededError(Exception):
    """A run with newer files has published the mart since this one began."""


class RollbackError(WarehouseError):
    def __init__(self, mart: Mart, latest: date, run_date: date, meant: date | None = None) -> None:
        self.meant = meant
        super().__init__(
            f"the table holds {latest}, and building {run_date} would roll it back. "
            "`martflow repair` fills in missing dates, and `martflow backfill` reloads past ones. "
            "To roll back all the same, add --allow-rollback.",
            Location(mart.path),
        )


def until_not_overtaken(attempt: Callable[[], T], stop: Stop) -> T:
    for _ in range(_MOST_ATTEMPTS - 1):
        try:
            return attempt()
        except OvertakenError:
            stop.sleep(0.2)
    return attempt()


@dataclass(frozen=True)
class MartBuild:
    warehouse: Warehouse
    mart: Mart
    stop: Stop
    permissions: Permissions = field(default_factory=Permissions)
    validate: Callable[[Staged, date], None] | None = None
    """Raises to keep the staged rows from being published."""
    keep: Callable[[], None] = lambda: None
    """Keeps a clone of its table, for `undo`."""

    @cached_property
    def placed(self) -> Mart:
        return self.warehouse.placement.placed(self.mart)

    def describe(self) -> TableInfo | None:
        """Its table, unless building it would drop history."""
        info = self.warehouse.describe(self.placed.name, self.stop)
        if info and not self.permissions.full_refresh:
            refuse_to_replace_history(self.mart, info)
        return info

    def stage(self, query: Mart, run_date: date, tag: str = "") -> Staged:
        """`query` is the placed mart, perhaps with other SQL."""
        with self._errors_placed(query):
            staged = self.warehouse.stage(query, run_date, self.stop.within(self.mart.settings.timeout), tag)
        return replace(staged, mart=self.placed)

    def replace_all(self, query: Mart, stamp: Stamp, info: TableInfo | None) -> int | None:
        """For a table or a view. Returns the count of rows."""
        query = with_rows(query, self.stop)
        is_the_only_copy = info and not info.is_view and not is_rebuilt_whole(info)
        if self.validate is None:
            if is_the_only_copy:
                self.keep()
            with self._errors_placed(query):
                return self.warehouse.build(query, stamp, info, self.stop.within(self.mart.settings.timeout))
        staged = self.stage(query, stamp.run_date)
        self.validate(staged, stamp.run_date)
        if is_the_only_copy:
            self.keep()
        self.warehouse.publish(staged, stamp, None, self.stop)
        return staged.rows

    def replace_days(self, rows: Mart | Staged, days: Days, stamp: Stamp, change: LedgerChange | None) -> int | None:
        """As the warehouse's own. Staged rows go once they are written."""
        if not isinstance(self.warehouse, DayWriter):
            return None
        if isinstance(rows, Mart):
            with self._errors_placed(rows):
                stop = self.stop.within(self.mart.settings.timeout)
                return self.warehouse.replace_days(rows, days, stamp, change, stop)
        if (count := self.warehouse.replace_days(rows, days, stamp, change, self.stop)) is not None:
            self.warehouse.discard(rows)
        return count

    @contextmanager
    def _errors_placed(self, query: Mart) -> Iterator[None]:
        try:
            yield
        except WarehouseError as error:
            is_in_its_sql = error.at and error.at.path == self.mart.path
            at = place_in_original(error.at, query.sql, self.mart.sql) if error.at and is_in_its_sql else error.at
            raise error if at == error.at else WarehouseError(error.message, at) from None
