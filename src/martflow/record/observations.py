"""What the suites that learn their bounds saw on earlier dates. The record is read once, for all of them."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import date
from functools import cached_property

from martflow.planning.findings import Earlier, Observation
from martflow.planning.outcomes import Outcome, Status
from martflow.project.validations import Validation
from martflow.record.reader import RecordReader
from martflow.record.tables import EXPECTATIONS, NODES, RUNS
from martflow.record.trends import PLOTTED_DATES, Trends

_ACCEPTED = "node_status IN ('succeeded', 'waived')"
_OF_THE_NODES = "node_id IN UNNEST(SPLIT(@nodes, '|')) AND run_date < @last"


class Observations:
    def __init__(self, record: RecordReader, validations: Iterable[Validation], dates: Collection[date]) -> None:
        self._record, self._dates = record.production, dates
        every = list(validations)
        self._learners = {each.id: each for each in every if each.learned_bounds}
        self.trends = Trends(self._record, every, dates)
        self._own: dict[str, dict[date, Outcome]] = defaultdict(dict)
        self._lost: dict[str, set[date]] = {}
        self._lock = threading.Lock()

    def add(self, run_date: date, change: object) -> None:
        """The later dates of a backfill learn from its earlier ones. A sandbox learns from production alone."""
        if isinstance(change, Outcome) and change.findings:
            self.trends.add(run_date, change)
        if isinstance(change, Outcome) and change.id in self._learners and not self._record.warehouse.placement.sandbox:
            self._own[change.id][run_date] = change

    def before(self, validation: Validation, run_date: date) -> Earlier:
        """A waived run counts, so a new level is learned in time."""
        if validation.id not in self._learners:
            return {}
        with self._lock:
            seen = {key: dict(by_date) for key, by_date in self._recorded[validation.id].items()}
        for day, outcome in list(self._own[validation.id].items()):
            accepted = outcome.status in (Status.SUCCEEDED, Status.WAIVED)
            for key, lesson in ((each.key, each.lesson) for each in outcome.findings if each.lesson):
                by_date = seen.setdefault(key, {})
                if accepted or not (day in by_date and by_date[day].accepted):
                    by_date[day] = replace(lesson, accepted=accepted)
        return {key: [by_date[day] for day in sorted(by_date) if day < run_date] for key, by_date in seen.items()}

    def lost(self, validation: Validation, run_date: date) -> list[date]:
        """The earlier dates for which it may have passed, and of which the record has no result."""
        with self._lock:
            if validation.id not in self._lost:
                others = filter(self._may_be_learning, self._learners.values())
                self._lost |= self._read_lost({validation.id, *(each.id for each in others)} - self._lost.keys())
        return sorted(
            day for day in self._lost[validation.id] if day < run_date and day not in self._own[validation.id]
        )

    def _may_be_learning(self, validation: Validation) -> bool:
        recorded, first = self._recorded[validation.id], min(self._dates)
        return any(
            sum(each.accepted and day < first and rule.learns_from(day, first) for day, each in recorded[key].items())
            < rule.needed
            for key, rule in validation.learned_bounds
        )

    @cached_property
    def _recorded(self) -> dict[str, dict[str, dict[date, Observation]]]:
        """By validation and expectation."""
        rules = [each for validation in self._learners.values() for each in validation.learned_bounds]
        ids = {former: each.id for each in self._learners.values() for former in (each.former_id, each.id) if former}
        weekday = "IF(expectation_key IN UNNEST(SPLIT(@seasonal, '|')), EXTRACT(DAYOFWEEK FROM run_date), 0)"
        rank = (
            f"DENSE_RANK() OVER (PARTITION BY node_id, expectation_key, {_ACCEPTED}, run_date >= @first, {weekday} "
            "ORDER BY run_date DESC)"
        )
        rows = self._record.select(
            EXPECTATIONS,
            "node_id, expectation_key, run_date, observed_value, min_bound, max_bound, "
            f"result = 'passed' AS met, {_ACCEPTED} AS accepted",
            f"WHERE {_OF_THE_NODES} AND expectation_key IN UNNEST(SPLIT(@keys, '|')) AND observed_value IS NOT NULL "
            f"QUALIFY run_date >= @first OR {rank} <= {max(PLOTTED_DATES, *(rule.last for _, rule in rules))} "
            "ORDER BY run_date, accepted, checked_at",
            nodes="|".join(ids),
            keys="|".join({key for key, _ in rules}),
            seasonal="|".join({key for key, rule in rules if rule.season}),
            first=min(self._dates),
            last=max(self._dates),
        )
        found: dict[str, dict[str, dict[date, Observation]]] = defaultdict(lambda: defaultdict(dict))
        for row in rows:
            node, key, *values = row.values()
            found[ids[node]][key][row["run_date"]] = Observation(*values)
        return found

    def _read_lost(self, nodes: Collection[str]) -> dict[str, set[date]]:
        def pairs(table: str, rest: str) -> set[tuple[str, date]]:
            rows = self._record.select(
                table, "DISTINCT node_id, run_date", rest, nodes="|".join(nodes), last=max(self._dates)
            )
            return {(row["node_id"], row["run_date"]) for row in rows}

        lost = pairs(RUNS, f", UNNEST(JSON_VALUE_ARRAY(planned)) AS node_id WHERE {_OF_THE_NODES}")
        lost -= pairs(EXPECTATIONS, f"WHERE {_OF_THE_NODES}") if lost else set()
        lost -= pairs(NODES, f"WHERE {_OF_THE_NODES} AND status != 'succeeded'") if lost else set()
        by_node = {node: set[date]() for node in nodes}
        for node, day in lost:
            by_node[node].add(day)
        return by_node
