"""Writes one mart on any warehouse: stage, validate, publish. What to write is decided before it comes here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TypeVar

from martflow.modes.registry import MODES, stamps_history
from martflow.planning.request import Permissions
from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.edits import place_in_original
from martflow.state.receipts import OvertakenError, Stamp
from martflow.warehouse.protocol import Staged, TableInfo, Warehouse
from martflow.warehouse.schema_change import how_to_drop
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

    @cached_property
    def placed(self) -> Mart:
        return self.warehouse.placement.placed(self.mart)

    def describe(self) -> TableInfo | None:
        """Its table, unless building it would drop history."""
        info, mode = self.warehouse.describe(self.placed.name, self.stop), self.mart.mode
        if info is None or mode.is_incremental or self.permissions.full_refresh:
            return info
        if info.stamp and stamps_history(info.stamp.mode) and info.stamp.mode != mode.stamp:
            how = f"in mode {info.stamp.mode}" if info.stamp.mode in MODES else "from its own rows"
            fault = f"the table was last built {how}, and mode {mode.name} would replace its history."
            advice = "Is the mart's .yml missing or misnamed?"
        elif info.partitioned and info.stamp is None:
            fault = f"the table is partitioned and martflow never built it, so mode {mode.name} could drop history."
            advice = f"Use mode {' or '.join(name for name, each in MODES.items() if each.is_incremental)}."
        else:
            return info
        raise WarehouseError(f"{fault} {advice} {how_to_drop(self.mart)}", Location(self.mart.path))

    def stage(self, query: Mart, run_date: date, tag: str = "") -> Staged:
        """`query` is the placed mart, perhaps with other SQL."""
        with self._errors_placed(query):
            staged = self.warehouse.stage(query, run_date, self.stop.within(self.mart.settings.timeout), tag)
        return replace(staged, mart=self.placed)

    def replace_all(self, query: Mart, stamp: Stamp, info: TableInfo | None) -> int | None:
        """For a table or a view. Returns the count of rows."""
        if self.validate is None:
            with self._errors_placed(query):
                return self.warehouse.build(query, stamp, info, self.stop.within(self.mart.settings.timeout))
        staged = self.stage(query, stamp.run_date)
        self.validate(staged, stamp.run_date)
        self.warehouse.publish(staged, stamp, None, self.stop)
        return staged.rows

    @contextmanager
    def _errors_placed(self, query: Mart) -> Iterator[None]:
        try:
            yield
        except WarehouseError as error:
            is_in_its_sql = error.at and error.at.path == self.mart.path
            at = place_in_original(error.at, query.sql, self.mart.sql) if error.at and is_in_its_sql else error.at
            raise error if at == error.at else WarehouseError(error.message, at) from None
