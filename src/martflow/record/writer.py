"""Writes the run record, in batches."""

import json
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime

from martflow.planning.findings import LONGEST_MESSAGE
from martflow.planning.outcomes import Job, Outcome, bytes_billed
from martflow.record.tables import EXPECTATIONS, FIELDS, FORMAT_VERSION, NODES, RUNS
from martflow.warehouse.protocol import Warehouse


@dataclass
class Record:
    warehouse: Warehouse
    run_id: str
    attempt: int
    started_at: datetime
    started_by: str
    git_commit: str | None = None
    uncommitted: Sequence[str] = ()
    _unwritten: dict[str, list[dict[str, object]]] = field(default_factory=lambda: {name: [] for name in FIELDS})
    _writing: threading.Lock = field(default_factory=threading.Lock)

    def start(self, run_date: date, planned: Collection[str], backfill: str | None) -> None:
        """Says what the run is about to touch. After a kill, a resumed run trusts no older outcome of those nodes."""
        self._add(
            RUNS,
            run_date,
            status="started",
            started_at=self.started_at,
            planned=json.dumps(sorted(planned)),
            backfill=backfill,
        )

    def end(
        self, run_date: date, result: str, verdict: str, jobs: Collection[Job], ended_at: datetime, **costs: int | None
    ) -> None:
        times = {"started_at": self.started_at, "ended_at": ended_at}
        self._add(RUNS, run_date, status=result, **times, bytes_billed=bytes_billed(jobs), **costs, message=verdict)

    def add(
        self,
        run_date: date,
        outcome: Outcome,
        definition: str | None,
        waived_by: str | None,
        undone_to: datetime | None = None,
    ) -> None:
        """`definition` is None for a node that the run left alone, and `waived_by` unless this run waives it."""
        self._add(
            NODES,
            run_date,
            node_id=outcome.id,
            kind=outcome.kind.value,
            status=outcome.status.value,
            started_at=outcome.started_at,
            ended_at=outcome.ended_at,
            seconds=outcome.seconds,
            row_count=outcome.rows,
            bytes_billed=bytes_billed(outcome.jobs),
            slot_ms=sum(job.slot_ms for job in outcome.jobs),
            job_ids=json.dumps([job.id for job in outcome.jobs[-20:]]),
            definition_hash=definition,
            blocked_by=json.dumps(outcome.blocked_by),
            waiver_reason=outcome.waiver,
            waived_by=waived_by if outcome.waiver else None,
            receipt=outcome.proof,
            undone_to=undone_to,
            message=outcome.message[:LONGEST_MESSAGE],
        )
        for finding in outcome.findings:
            self._add(
                EXPECTATIONS,
                run_date,
                node_id=outcome.id,
                node_status=outcome.status.value,
                checked_at=outcome.ended_at,
                expectation_key=finding.key,
                expectation_type=finding.type,
                column_name=finding.column,
                severity=finding.severity,
                result=finding.verdict,
                expected=finding.expected[:LONGEST_MESSAGE],
                observed=finding.observed[:LONGEST_MESSAGE],
                observed_value=finding.lesson.value if finding.lesson else finding.value,
                min_bound=finding.lesson.low if finding.lesson else None,
                max_bound=finding.lesson.high if finding.lesson else None,
                unexpected_rows=finding.unexpected_rows,
                checked_rows=finding.checked_rows,
            )

    def flush(self) -> None:
        """Rows that cannot be written stay for the next call, and keep no other table's from being written."""
        with self._writing, ThreadPoolExecutor(self.warehouse.lookups_at_once) as pool:
            writes = [pool.submit(self._write, table) for table in reversed(FIELDS) if self._unwritten[table]]
        for write in writes:
            write.result()

    def _write(self, table: str) -> None:
        batch = self._unwritten[table][:]
        self.warehouse.append(self.warehouse.placement.record(table), FIELDS[table], batch)
        del self._unwritten[table][: len(batch)]

    def _add(self, table: str, run_date: date, **values: object) -> None:
        common: dict[str, object] = {
            "format_version": FORMAT_VERSION,
            "run_id": self.run_id,
            "attempt": self.attempt,
            "run_date": run_date,
        }
        if table == RUNS:
            common |= {"git_commit": self.git_commit, "started_by": self.started_by}
            common["uncommitted"] = json.dumps(self.uncommitted) if self.uncommitted else None
        self._unwritten[table].append({each.name: None for each in FIELDS[table]} | common | values)
