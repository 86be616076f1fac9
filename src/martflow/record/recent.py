"""What the record says of a range of run dates, in a few queries whatever the number of marts."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

from martflow.planning.outcomes import Status
from martflow.project.nodes import suite_id
from martflow.record.reader import RecordReader
from martflow.record.tables import EXPECTATIONS, NODES, RUNS
from martflow.sql import days
from martflow.warehouse.protocol import Parameter

_DATES = "WHERE run_date BETWEEN @first AND @last"


class PastFinding(NamedTuple):
    key: str | None
    type: str
    column: str | None
    result: str
    expected: str
    observed: str


class PastOutcome(NamedTuple):
    status: Status
    ended_at: float
    """In seconds since 1970."""
    seconds: float = 0
    rows: int | None = None
    bytes_billed: int = 0
    is_backfill: bool = False
    """Or a repair."""
    blocked_by: Sequence[str] = ()
    waiver: str | None = None
    waived_by: str | None = None
    message: str | None = None
    """Of a validation only. That of a mart may quote a value of any table that it reads."""
    findings: Sequence[PastFinding] = ()
    is_unchanged: bool = False
    """It was skipped, since building or checking the mart again would give the same."""
    went_without: bool = False
    """It is an optional source that was not ready, and the run went on."""

    @property
    def is_left_alone(self) -> bool:
        """The run says nothing of it, as when it resumes or the mart is not due."""
        return self.status == Status.SKIPPED and not (self.is_unchanged or self.went_without)


PastDates = dict[date, list[PastOutcome]]
"""A node's outcomes for each run date, oldest first."""


def recent_outcomes(record: RecordReader, first: date, last: date) -> dict[str, PastDates]:
    return _outcomes(record, _DATES, "TRUE", "TRUE", first=first, last=last)


def older_failures(record: RecordReader, before: date) -> list[tuple[str, date, str | None, bool]]:
    """Each unmet expectation that let its rows through: its node, date and key, and whether it was waived."""
    columns = "DISTINCT node_id, run_date, expectation_key, result != 'warning' AS is_waived"
    waived = "node_status = 'waived' AND result IN ('failed', 'error')"
    where = f"WHERE run_date < @before AND ({waived} OR (node_status = 'succeeded' AND result = 'warning'))"
    return [tuple(row.values()) for row in record.select(EXPECTATIONS, columns, where, before=before)]


def outcomes_on(record: RecordReader, dates: Collection[date], nodes: Collection[str]) -> dict[str, PastDates]:
    """Without the expectations that were met."""
    on_dates = f"WHERE run_date IN ({', '.join(map(days.literal, sorted(dates)))})"
    of_nodes = "node_id IN UNNEST(SPLIT(@nodes, '|'))"
    return _outcomes(record, on_dates, of_nodes, "result != 'passed'", nodes="|".join(sorted(nodes)))


def _outcomes(
    record: RecordReader, on_dates: str, of_nodes: str, of_findings: str, **parameters: Parameter
) -> dict[str, PastDates]:
    runs = record.select(RUNS, "DISTINCT run_id", f"{on_dates} AND backfill IS NOT NULL", **parameters)
    backfills = {row["run_id"] for row in runs}

    findings: dict[tuple[str, date, int], list[PastFinding]] = defaultdict(list)
    columns = (
        "node_id, run_date, UNIX_MICROS(checked_at) AS ended, "
        "expectation_key, expectation_type, column_name, result, expected, observed"
    )
    for row in record.select(EXPECTATIONS, columns, f"{on_dates} AND {of_nodes} AND {of_findings}", **parameters):
        node, day, ended, *finding = row.values()
        findings[node, day, ended].append(PastFinding(*finding))

    columns = (
        "node_id, run_date, run_id, status, UNIX_MICROS(ended_at) AS ended, seconds, row_count, bytes_billed, "
        "NULLIF(blocked_by, '[]') AS causes, waiver_reason, waived_by, IF(kind = 'validation', message, NULL) AS said, "
        "kind = 'source' AND status = 'skipped' AND definition_hash IS NOT NULL AS went_without"
    )
    rows = record.select(NODES, columns, f"{on_dates} AND {of_nodes} AND ended_at IS NOT NULL", **parameters)
    # Of the skipped marts, only an unchanged one has a count of rows. Its suite is skipped with it.
    unchanged = {
        (node, row["run_date"], row["run_id"])
        for row in rows
        if row["status"] == Status.SKIPPED and row["row_count"] is not None
        for node in (row["node_id"], suite_id(row["node_id"]))
    }
    outcomes: dict[str, PastDates] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: (row["run_date"], row["ended"])):
        node, day = row["node_id"], row["run_date"]
        outcomes[node][day].append(
            PastOutcome(
                Status(row["status"]),
                row["ended"] / 1e6,
                row["seconds"] or 0,
                row["row_count"],
                row["bytes_billed"] or 0,
                row["run_id"] in backfills,
                json.loads(row["causes"]) if row["causes"] else (),
                row["waiver_reason"],
                row["waived_by"],
                row["said"],
                findings.get((node, day, row["ended"]), ()),
                row["status"] == Status.SKIPPED and (node, day, row["run_id"]) in unchanged,
                bool(row["went_without"]),
            )
        )
    return {node: dict(dates) for node, dates in outcomes.items()}


def deciding(outcomes: Sequence[PastOutcome]) -> PastOutcome:
    """The last of a date's outcomes that says anything. That nothing has changed since it passed adds nothing."""
    said = [each for each in outcomes if not each.is_left_alone] or [outcomes[-1]]
    while len(said) > 1 and said[-1].is_unchanged and (said[-2].status == Status.SUCCEEDED or said[-2].is_unchanged):
        said.pop()
    return said[-1]


class NightCost(NamedTuple):
    """Of all runs for one date, in bytes."""

    run_date: date
    billed: int
    watching: int
    saved: int


def recent_costs(record: RecordReader, first: date, last: date) -> list[NightCost]:
    """The latest comes first. Dates that billed and saved nothing are left out."""
    columns, totals = ("bytes_billed", "watching_bytes", "saved_bytes"), defaultdict[date, Counter[str]](Counter)
    for row in record.select(RUNS, f"run_date, {', '.join(columns)}", _DATES, first=first, last=last):
        totals[row["run_date"]].update({each: row[each] or 0 for each in columns})
    costs = (NightCost(day, *(its[each] for each in columns)) for day, its in totals.items() if its.total())
    return sorted(costs, reverse=True)
