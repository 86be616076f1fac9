"""Lets a partition's rows and its receipt be written by two statements, in place of a transaction of five.

A claim is a label on the mart's table. It is set before the rows are written, and removed after the receipts are.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

from martflow.problems import WarehouseError
from martflow.sql.names import quoted
from martflow.state.receipts import Claim, OvertakenError
from martflow.warehouse.bigquery.catalog import Catalog, claim_label, claims_in
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.protocol import LedgerChange, Query
from martflow.warehouse.stop import Stop, TimedOutError


@dataclass(frozen=True)
class Claims:
    jobs: Jobs
    catalog: Catalog
    change: LedgerChange
    stop: Stop

    @contextmanager
    def ending(self) -> Iterator[None]:
        """For a block that writes the change."""
        self.end_others_writes()
        yield
        self._remove(self.change.claims)

    def end_others_writes(self) -> None:
        """A killed run's job goes on in BigQuery, and a slow run may be about to start its own."""
        for claim in self.change.claims:
            if claim.token != self.change.token:
                self._end_write(claim)

    def _end_write(self, claim: Claim) -> None:
        """An id can be used once, so a job that does nothing under the next one keeps that write from starting."""
        attempts = self.jobs.tagged(claim.token, self.stop)
        if not attempts or attempts[-1].error_result:
            attempts.append(self.jobs.take_next(self._nothing, claim.token, len(attempts), self.stop))
        if attempts[-1].state != "DONE" and attempts[-1].query != self._nothing.sql:
            while any(each.state != "DONE" for each in self.jobs.tagged(claim.token, self.stop)):
                self.stop.sleep(1)
            raise OvertakenError  # Its receipts may follow now.

    @property
    def _nothing(self) -> Statement:
        """It names a table, so that it runs in the same location."""
        return Statement(Query(f"SELECT 1 FROM {quoted(self.change.ledger)} LIMIT 0", path=str(self.change.ledger)))

    def add(self, table: Any) -> list[str]:
        """An edit of the table's labels, which BigQuery makes only if no other has come since it was read."""
        own = self.change.own_claim
        unseen = set(claims_in(table.labels)) - {own, *self.change.claims}
        if any(each.overlaps(own.first, own.last) for each in unseen):
            raise OvertakenError
        table.labels = table.labels | dict([claim_label(own)])
        return ["labels"]

    def write(self, statement: Statement) -> Any:
        """Runs the job that the claim is for. If it is known to have changed nothing, the claim goes."""
        own, is_started = self.change.own_claim, False
        try:
            self._require_the_same_receipts()
            is_started = True
            job = self.jobs.run(statement, self.stop, own.token)
        except Exception as error:
            if not is_started or self.jobs.has_failed(own.token, error):
                self._remove([own])
            raise
        if job.query == self._nothing.sql:
            self._remove([own])
            raise OvertakenError
        return job

    def _require_the_same_receipts(self) -> None:
        """Another run may have claimed, written and released these partitions since the ledger was read."""
        first, last = map(str, self.change.guarded or ("", date.max))
        rows = self.catalog.cells(self.change.ledger, self.stop, columns=("run_date", "version")) or ()
        versions = (int(version or 0) for day, version in rows if first <= (day or "") <= last)
        if max(versions, default=0) != self.change.expected_version:
            raise OvertakenError

    def _remove(self, claims: Sequence[Claim]) -> None:
        """A claim that stays only has its dates built once more, and the next write of them removes it."""

        def edit(table: Any) -> list[str]:
            held = [key for key, _ in map(claim_label, claims) if key in table.labels]
            table.labels = {**table.labels, **dict.fromkeys(held)}
            return ["labels"] if held else []

        if claims and self.change.claimed:
            with suppress(WarehouseError, TimedOutError):
                self.catalog.update(self.change.claimed, edit, Stop().within(30))
