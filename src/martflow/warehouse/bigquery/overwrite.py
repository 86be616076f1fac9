"""Keeps a table's labels true to its rows, though BigQuery cannot change both at once.

The labels first say that a write has begun. A kill leaves them so, and the rows then count as unknown.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from martflow.problems import WarehouseError
from martflow.sql.names import TableName
from martflow.state.receipts import Flag, OvertakenError, Stamp, version_after
from martflow.warehouse.bigquery.catalog import STAMP_LABELS, Catalog, stamp_labels, stamp_of
from martflow.warehouse.bigquery.jobs import Jobs
from martflow.warehouse.stop import Stop, TimedOutError

Edit = Callable[[Any], list[str]]
"""Changes a table's metadata, and names the properties that it changed."""


@dataclass(frozen=True)
class Overwrite:
    jobs: Jobs
    catalog: Catalog
    name: TableName
    stamp: Stamp
    stop: Stop

    def run(self, table: Any, prepare: Edit, write: Callable[[str], object], finish: Edit) -> Any:
        """`write` runs the one job that writes the rows, with the tag that it is given. Returns the table after it."""
        before = stamp_of(table)
        self._let_finish(before)
        latest = max(self.stamp.run_date, before.run_date) if before else self.stamp.run_date
        # It vouches for no SQL. Its time only makes the job's tag unique.
        writing = Stamp(
            self.stamp.mode, latest, self.stamp.version, loaded_at=version_after(), flags=frozenset([Flag.WRITING])
        )

        def begin(current: Any) -> list[str]:
            if stamp_of(current) != writing:  # As it is when the reply to this very edit was lost.
                self.stamp.require_to_follow(stamp_of(current))
            return [*prepare(current), *_label(current, writing)]

        self.catalog.update(self.name, begin, self.stop, known=table)
        try:
            write(_tag(writing))
        except Exception as error:
            self._take_back(writing, before, error)
            raise
        rivals = []

        def end(current: Any) -> list[str]:
            # Another run began meanwhile, and either's job may have been the last. Both must write again.
            if (now := stamp_of(current)) and now.version != writing.version:
                rivals.append(now)
                version = version_after(now.version, writing.version)
                return _label(current, replace(writing, run_date=max(latest, now.run_date), version=version))
            return finish(current)

        written = self.catalog.update(self.name, end, Stop())  # The rows are published, so a stop no longer applies.
        if rivals:
            raise OvertakenError
        return written

    def _let_finish(self, earlier: Stamp | None) -> None:
        """A killed run's job goes on in BigQuery, and would write its rows under this run's labels."""
        was_running = False
        while earlier and Flag.WRITING in earlier.flags:
            attempts = self.jobs.tagged(_tag(earlier), self.stop)
            if not attempts or attempts[-1].state == "DONE":
                break
            was_running = True
            self.stop.sleep(1)
        if was_running:
            raise OvertakenError

    def _take_back(self, writing: Stamp, before: Stamp | None, error: Exception) -> None:
        """A job that is known to have failed changed nothing, so the old labels are true again."""
        briefly = Stop().within(10)
        with suppress(WarehouseError, TimedOutError):
            if self.jobs.has_failed(_tag(writing), error):
                self.catalog.update(
                    self.name, lambda each: _label(each, before) if stamp_of(each) == writing else [], briefly
                )


def _tag(stamp: Stamp) -> str:
    return f"{stamp.version}_{stamp.loaded_at}"


def _label(table: Any, stamp: Stamp | None) -> list[str]:
    table.labels = table.labels | (stamp_labels(stamp) if stamp else dict.fromkeys(STAMP_LABELS))
    return ["labels"]
