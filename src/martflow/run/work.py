"""One node's work on one date, and what its task may ask of the loop."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Protocol

from martflow.planning.disclosure import passages_of
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.plan import Step, dated
from martflow.planning.progress import Activity
from martflow.problems import WarehouseError, listed
from martflow.run.mart_build import RollbackError
from martflow.run.state import Run
from martflow.warehouse.protocol import Charge, Warehouse
from martflow.warehouse.stop import StoppedError

Logger = logging.Logger | logging.LoggerAdapter[Any]


class Turn(Protocol):
    """A task's hold on the loop."""

    @property
    def logger(self) -> Logger: ...

    def await_next_probe(self, poll: float, latest: float) -> None:
        """Gives up the slot for at least a poll's length, but not past a time of the monotonic clock."""

    def run_within(self, step: Step, work: Callable[[Logger], Outcome]) -> Outcome:
        """Runs a mart's own suite as a task of its own."""

    def side_by_side(self, action: Callable[[date], object], days: Iterable[date]) -> None:
        """On as many slots as no other task wants."""

    def has_time_for(self, dates: int) -> bool:
        """Whether building so many more dates now would leave every deadline safe."""

    def seconds_to_spare(self) -> float:
        """How long it can wait before a deadline below it is at risk."""


@dataclass(frozen=True)
class Work:
    run: Run
    node: str
    run_date: date
    logger: Logger

    @property
    def label(self) -> str:
        return self.run.project.label(self.node)

    @cached_property
    def charge(self) -> Charge:
        project = self.run.project
        validation = project.validations.get(self.node)
        mart = project.marts.get(str(validation.table) if validation else self.node)
        limit = (mart and mart.settings.maximum_bytes_billed) or project.settings.maximum_bytes_billed
        return Charge(self.run.flow_run_id or "", self.label, project.owner(self.node), limit)

    @cached_property
    def warehouse(self) -> Warehouse:
        return self.run.warehouse.on_behalf_of(self.charge)

    def attempt(self, action: Callable[[], Outcome]) -> Outcome:
        """Never raises: whatever goes wrong is this node's outcome, and stays in its branch."""
        started = self.run.now()
        self.run.report(self.run_date, Activity(self.node, started))
        try:
            outcome = action()
        except Exception as error:
            outcome = self.failure(error)
        return replace(outcome, started_at=started, jobs=tuple(self.charge.jobs))

    def failure(self, error: Exception) -> Outcome:
        if isinstance(error, StoppedError):
            return self.ended(Status.CANCELLED, "the run was stopped.")
        if isinstance(error, WarehouseError):
            meant = error.meant if isinstance(error, RollbackError) else None
            may_travel = bool(passages_of(error)) and self._lets_values_travel()
            return replace(self.ended(Status.FAILED, "").failed_with(error, may_travel), rollback_to=meant)
        self.logger.exception("%s: unexpected error", self.label)
        return self.ended(Status.FAILED, f"unexpected {type(error).__name__}: {error}")

    def _lets_values_travel(self) -> bool:
        """An error does not say which column a value is from, so none that the node reads may be restricted."""
        project, stored = self.run.project, self.run.stored
        name = (
            project.validations[self.node].table if self.node in project.validations else stored.tables.name(self.node)
        )
        return project.settings.samples and stored.restrictions.may_leave([name], None, self.warehouse, self.run.stop)

    def ended(self, status: Status, message: str, rows: int | None = None) -> Outcome:
        kind = self.run.project.kind(self.node)
        return Outcome(self.node, kind, status, message, ended_at=self.run.now(), rows=rows)

    def blocked(self, causes: Iterable[str]) -> Outcome:
        """A cause of the same date goes by its plain id."""
        own_date = dated("", self.run_date)
        causes = tuple(sorted({each.removesuffix(own_date) for each in causes}))
        message = f"held back by {listed([self.run.project.label(each) for each in causes])}."
        return replace(self.ended(Status.BLOCKED, message), blocked_by=causes)

    def blocked_by_itself(self, message: str) -> Outcome:
        return replace(self.ended(Status.BLOCKED, message), blocked_by=(self.node,))


def causes_of(run: Run, outcome: Outcome, run_date: date) -> list[str]:
    """The root causes that an outcome hands down, each with its date."""
    return [dated(each, run_date) if each in run.project.order.parents else each for each in outcome.causes]
