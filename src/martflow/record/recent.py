"""What the record says of a range of run dates, in a few queries whatever the number of marts."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from martflow.planning.outcomes import Status
from martflow.project.nodes import suite_id
from martflow.record.reader import RecordReader
from martflow.record.tables import EXPECTATIONS, NODES, RUNS
from martflow.sql import days
from martflow.warehouse.protocol import Parameter

_DATES = "WHERE run_date BETWEEN @first AND @last"
SNOOZED = "  snoozed: until "
"""The record has a snoozed failure as a warning, and only its validation's message tells the two apart."""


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
    undone_to: float | None = None
    """It is an undo, which put back the rows of that time."""

    @property
    def is_left_alone(self) -> bool:
        """The run says nothing of it, as when it resumes or the mart is not due."""
        return self.status == Status.SKIPPED and not (self.is_unchanged or self.went_without)


PastDates = dict[date, list[PastOutcome]]
"""A node's outcomes for each run date, oldest first."""


def recent_outcomes(record: RecordReader, first: date, last: date) -> dict[str, PastDates]:
    return _outcomes(record, _DATES, "TRUE", "TRUE", first=first, last=last)


def waived_or_snoozed(record: RecordReader) -> list[tuple[str, date, int]]:
    """Each waived or snoozed validation that the record remembers: its node, its date, and its end in microseconds."""
    is_snoozed = f"status = 'succeeded' AND message LIKE '%{SNOOZED}%'"
    where = f"WHERE kind = 'validation' AND (status = 'waived' OR ({is_snoozed}))"
    rows = record.select(NODES, "node_id, run_date, UNIX_MICROS(ended_at) AS ended", where)
    return [(row["node_id"], row["run_date"], row["ended"]) for row in rows]


def older_outcomes(
    record: RecordReader, before: date, failures: Sequence[tuple[str, date, int]], below: Collection[str]
) -> dict[str, PastDates]:
    """Of the dates before that one, enough to follow those failures to the nodes `below` them.

    That is every outcome of their validations. Of the other nodes, it is the dates that failed, and whatever was built
    since the first failure of a later date.
    """
    dates = sorted({day for _, day, _ in failures if day < before})
    times = [f"run_date IN ({', '.join(map(days.literal, dates))})"] if dates else []
    if recent := [ended for _, day, ended in failures if day >= before]:
        times.append(f"UNIX_MICROS(ended_at) >= {min(recent)}")
    has_failed, is_below = (f"node_id IN UNNEST(SPLIT(@{name}, '|'))" for name in ("failed", "below"))
    return _outcomes(
        record,
        "WHERE run_date < @before",
        f"({has_failed} OR ({is_below} AND ({' OR '.join(times)})))",
        f"{has_failed} AND result != 'passed'",
        before=before,
        failed="|".join(sorted({node for node, _, _ in failures})),
        below="|".join(sorted(below)),
    )


def merged(*pasts: Mapping[str, PastDates]) -> dict[str, PastDates]:
    """Each node's dates, and each date's outcomes, stay in order."""
    outcomes: dict[str, PastDates] = defaultdict(lambda: defaultdict(list))
    for past in pasts:
        for node, dates in past.items():
            for day, each in dates.items():
                outcomes[node][day] = sorted([*outcomes[node][day], *each], key=lambda outcome: outcome.ended_at)
    return {node: dict(sorted(dates.items())) for node, dates in outcomes.items()}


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
    for row in record.select(EXPECTATIONS, columns, f"{on_dates} AND {of_findings}", **parameters):
        node, day, ended, *finding = row.values()
        findings[node, day, ended].append(PastFinding(*finding))

    columns = (
        "node_id, run_date, run_id, status, UNIX_MICROS(ended_at) AS ended, seconds, row_count, bytes_billed, "
        "NULLIF(blocked_by, '[]') AS causes, waiver_reason, waived_by, IF(kind = 'validation', message, NULL) AS said, "
        "kind = 'source' AND status = 'skipped' AND definition_hash IS NOT NULL AS went_without, "
        "UNIX_MICROS(undone_to) AS undone"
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
                row["undone"] and row["undone"] / 1e6,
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
