"""Reads the run record, as far back as it bears on a run."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from martflow.planning.outcomes import Status
from martflow.planning.previous_runs import Attempt, PreviousRuns, Publish
from martflow.planning.waivers import Waiver
from martflow.problems import CannotStartError, counted
from martflow.project.nodes import Kind
from martflow.record.damage import damaged_column
from martflow.record.tables import EXPECTATIONS, FIELDS, FORMAT_VERSION, NODES, RUNS
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.warehouse.protocol import Parameter, Query, Warehouse
from martflow.warehouse.stop import Stop

_RECENT_BUILDS = 7
_REMEMBERED_DATES = 400
_MOST_DAMAGE_NAMED = 20


@dataclass(frozen=True)
class RecordReader:
    warehouse: Warehouse
    stop: Stop
    first: date | None = None
    """The earliest date of the run that asks."""
    of_production: bool = False
    """In a sandbox, whether to read production's record. Bounds are always learned from that."""

    @cached_property
    def production(self) -> "RecordReader":
        return RecordReader(self.warehouse, self.stop, self.first, of_production=True)

    @cached_property
    def _since(self) -> date:
        """Counted in dates that had a run, so that a project which pauses forgets nothing."""
        past = [day for day in self._run_dates() if day <= (self.first or day)][-_REMEMBERED_DATES:]
        last = self.first or max(past, default=datetime.now(UTC).date())
        return min([*past, date.fromordinal(max(1, last.toordinal() - _REMEMBERED_DATES))])

    def _run_dates(self) -> list[date]:
        return sorted({day for (day,) in self.small_table(RUNS, [Field("run_date", "DATE")]) if day})

    def previous_runs(self) -> PreviousRuns:
        """A table that was left unchanged has a proof, but tells nothing of how long a build takes."""
        built = "OR (kind != 'source' AND status = 'succeeded')"
        recent = self.select(
            NODES,
            "node_id, kind, status, run_date, started_at, ended_at, seconds, bytes_billed, receipt",
            f"WHERE receipt IS NOT NULL {built} "
            f"QUALIFY ROW_NUMBER() OVER (PARTITION BY node_id, status ORDER BY ended_at DESC) <= {_RECENT_BUILDS}",
        )
        publishes: dict[str, Publish] = {}
        durations: dict[str, list[float]] = defaultdict(list)
        proofs: dict[str, list[str]] = defaultdict(list)
        billed: dict[str, int] = {}
        for row in sorted(recent, key=lambda row: row["ended_at"]):
            node = row["node_id"]
            publishes[node] = Publish(Kind(row["kind"]), row["run_date"], row["started_at"], row["ended_at"])
            proofs[node] += filter(None, [row["receipt"]])
            if row["status"] == Status.SUCCEEDED:
                durations[node].append(row["seconds"])
                billed[node] = row["bytes_billed"] or 0
        usual = {node: statistics.median(seconds) for node, seconds in durations.items()}
        return PreviousRuns(publishes, usual, proofs=proofs, last_bytes=billed)

    def attempts(self, first: date, last: date, nodes: Collection[str]) -> dict[date, dict[str, list[Attempt]]]:
        """Those of these nodes, and every waived one. By date and node, oldest first."""
        dates = "WHERE run_date BETWEEN @first AND @last"
        found: list[tuple[date, str, Attempt]] = []
        runs = f"{dates} AND planned IS NOT NULL"
        for run in self.select(RUNS, "run_date, started_at, planned", runs, first=first, last=last) if nodes else ():
            planned = Attempt(None, run["started_at"], run["started_at"])
            found += [(run["run_date"], node, planned) for node in json.loads(run["planned"]) if node in nodes]
        columns = "run_date, node_id, status, started_at, ended_at, definition_hash, waiver_reason, run_id"
        wanted = "waiver_reason IS NOT NULL OR node_id IN UNNEST(SPLIT(@nodes, '|'))"
        where = f"{dates} AND definition_hash IS NOT NULL AND ({wanted})"
        for row in self.select(NODES, columns, where, first=first, last=last, nodes="|".join(nodes)):
            started, ended = row["started_at"] or row["ended_at"], row["ended_at"]
            details = (row["definition_hash"], row["waiver_reason"], row["run_id"])
            attempt = Attempt(Status(row["status"]), started, ended, *details)
            found.append((row["run_date"], row["node_id"], attempt))
        attempts: dict[date, dict[str, list[Attempt]]] = {}
        for day, node, attempt in sorted(found, key=lambda each: each[2].ended_at):
            attempts.setdefault(day, {}).setdefault(node, []).append(attempt)
        return attempts

    def latest_date(self, until: date) -> date | None:
        """For which any run has been started."""
        return max((day for day in self._run_dates() if day <= until), default=None)

    def first_dates(self) -> dict[str, date]:
        """For which each node has been planned."""
        rest = ", UNNEST(JSON_VALUE_ARRAY(planned)) AS node GROUP BY node, format_version ORDER BY first_date DESC"
        return {row["node"]: row["first_date"] for row in self.select(RUNS, "node, MIN(run_date) AS first_date", rest)}

    def waiver(self, node: str, run_date: date) -> Waiver | None:
        """The latest with which a run let the node pass."""
        where, given = "WHERE run_date = @day AND node_id = @node", dict[str, Parameter](day=run_date, node=node)
        latest = f"{where} AND waiver_reason IS NOT NULL ORDER BY ended_at DESC LIMIT 1"
        for row in self.select(NODES, "waiver_reason, ended_at", latest, **given):
            unmet = f"{where} AND node_status = 'waived' AND result IN ('failed', 'error')"
            found = self.select(EXPECTATIONS, "expectation_key, expected, checked_at", unmet, **given)
            failed = {
                (each["expectation_key"], each["expected"]) for each in found if each["checked_at"] == row["ended_at"]
            }
            return Waiver(row["waiver_reason"], row["ended_at"], failed)
        return None

    def began(self, backfill: str) -> datetime | None:
        """When this backfill was last started afresh, or else first resumed."""
        rows = self.select(RUNS, "DISTINCT backfill, started_at", "WHERE STARTS_WITH(backfill, @key)", key=backfill)
        fresh = [row["started_at"] for row in rows if row["backfill"] == backfill]
        return max(fresh, default=None) or min((row["started_at"] for row in rows), default=None)

    def was_reloaded(self, run_date: date, since: datetime) -> bool:
        """Whether a backfill has named the date since then."""
        where = "WHERE run_date = @day AND started_at > @since AND STARTS_WITH(backfill, '[')"
        keys = (row["backfill"] for row in self.select(RUNS, "DISTINCT backfill", where, day=run_date, since=since))
        ranges = (re.findall(r"\d{4}-\d\d-\d\d", key)[:2] for key in keys)
        return any(each and each[0] <= str(run_date) <= each[-1] for each in ranges)

    def runs(self, most: int) -> list[dict[str, Any]]:
        """Latest first. A run with no end row is still going, or was killed."""
        latest = "QUALIFY ROW_NUMBER() OVER (PARTITION BY run_id, attempt, run_date ORDER BY ended_at DESC) = 1"
        columns = (
            "run_date, status, started_at, ended_at, bytes_billed, message, run_id, attempt, git_commit, started_by, "
            "uncommitted"
        )
        return self._latest(
            most, RUNS, columns, f"WHERE TRUE {latest} ORDER BY started_at DESC, run_date DESC LIMIT {most:d}"
        )

    def outcomes(self, nodes: list[str], most: int) -> list[dict[str, Any]]:
        where = f"WHERE node_id IN UNNEST(SPLIT(@nodes, '|')) ORDER BY ended_at DESC LIMIT {most:d}"
        return self._latest(most, NODES, "* EXCEPT (format_version, receipt)", where, nodes="|".join(nodes))

    def expectations(self, nodes: list[str], most: int) -> list[dict[str, Any]]:
        """Those of the `most` latest validations."""
        where = (
            "WHERE node_id IN UNNEST(SPLIT(@nodes, '|')) "
            f"QUALIFY DENSE_RANK() OVER (ORDER BY checked_at DESC) <= {most:d} ORDER BY checked_at DESC, expected"
        )
        return self._latest(most, EXPECTATIONS, "* EXCEPT (format_version)", where, nodes="|".join(nodes))

    def _latest(self, most: int, table: str, columns: str, rest: str, **parameters: Parameter) -> list[dict[str, Any]]:
        """A person who asks for more than the recent dates hold gets the older ones too."""
        rows = self.select(table, columns, rest, **parameters)
        if len(rows) < most and (oldest := min(self._run_dates(), default=date.max)) < self._since:
            return replace(self, first=oldest).select(table, columns, rest, **parameters)
        return rows

    def _name(self, table: str) -> TableName:
        placement = self.warehouse.placement
        return (placement.production if self.of_production else placement).record(table)

    def small_table(self, table: str, columns: Sequence[Field]) -> list[tuple[Any, ...]]:
        """Read without a job. The columns are in the table's order."""
        fields = [Field("format_version", "INT64"), *columns]
        rows = self.warehouse.small_table(self._name(table), fields, self.stop) or ()
        self._refuse_newer_formats(table, [row[0] or 0 for row in rows])
        return [row[1:] for row in rows]

    def _refuse_newer_formats(self, table: str, formats: Collection[int]) -> None:
        if (newest := max(formats, default=0)) > FORMAT_VERSION:
            name = self._name(table)
            raise CannotStartError(f"{name} has rows of format {newest}, from a newer martflow. Upgrade this one.")

    def select(self, table: str, columns: str, rest: str, **parameters: Parameter) -> list[dict[str, Any]]:
        """Of the rows that are not damaged."""
        if (remembered := self._remembered(table)) is None:
            return []
        source = f"(SELECT * FROM {remembered} WHERE {damaged_column(table)} IS NULL)"
        query = Query(f"SELECT {columns}, format_version FROM {source} {rest}", parameters, str(self._name(table)))
        rows = self.warehouse.query(query, self.stop).as_dicts()
        self._refuse_newer_formats(table, [row.pop("format_version") for row in rows])
        return rows

    def damaged(self) -> list[str]:
        """Names the latest rows that `select` passes over. One query asks all the tables."""
        selects = [
            f"SELECT '{table}' AS name, run_date, run_id, {damaged_column(table)} AS fault FROM {remembered}"
            for table in FIELDS
            if (remembered := self._remembered(table))
        ]
        sql = (
            f"SELECT name, run_date, run_id, fault, COUNT(*) AS n FROM ({' UNION ALL '.join(selects)}) "
            "WHERE fault IS NOT NULL GROUP BY name, run_date, run_id, fault "
            f"ORDER BY run_date DESC, name, run_id, fault LIMIT {_MOST_DAMAGE_NAMED}"
        )
        rows = self.warehouse.query(Query(sql, path=str(self._name(RUNS))), self.stop).values if selects else ()
        return [
            f"{self._name(table)} has {counted(count, 'damaged row')} with the run_date {day or 'NULL'} and the run_id "
            f"{run or 'NULL'}: the column {column} cannot be read. Such a row is passed over, and can be deleted."
            for table, day, run, column, count in rows
        ]

    def _remembered(self, table: str) -> str | None:
        """A subquery, or None if there is no such table. It is partitioned by date, so older dates cost nothing."""
        name = self._name(table)
        if (info := self.warehouse.describe(name, self.stop)) is None:
            return None
        # A table of an earlier format gets its new columns at its next write.
        lacking = "".join(
            f", CAST(NULL AS {each.type}) AS {each.name}"
            for each in FIELDS[table]
            if not find_field(info.fields, each.name)
        )
        dates = f"run_date >= {days.literal(self._since)} OR run_date IS NULL"
        return f"(SELECT *{lacking} FROM {quoted(name)} WHERE {dates})"
