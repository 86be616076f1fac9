"""What suites saw on earlier dates. The record is read once for all that learn their bounds, and once for the plots."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property

from martflow.planning.findings import LONGEST_MESSAGE, Earlier, Finding, Observation
from martflow.planning.outcomes import Outcome, Status
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.validations import Validation
from martflow.record.reader import RecordReader
from martflow.record.tables import EXPECTATIONS, NODES, RUNS
from martflow.warehouse.stop import StoppedError

_PLOTTED_DATES = 30
_ACCEPTED = "node_status IN ('succeeded', 'waived')"
_OF_THE_NODES = "node_id IN UNNEST(SPLIT(@nodes, '|')) AND run_date < @last"


class Observations:
    def __init__(self, record: RecordReader, validations: Iterable[Validation], dates: Collection[date]) -> None:
        self._record, self._dates = record.production, dates
        self._validations = list(validations)
        self._learners = {each.id: each for each in self._validations if each.learned_bounds}
        self._plotted: dict[str, dict[str, list[tuple[str, str]]]] | None = None
        self._own: dict[str, dict[date, Outcome]] = defaultdict(dict)
        self._lost: dict[str, set[date]] = {}
        self._lock = threading.Lock()

    def add(self, run_date: date, change: object) -> None:
        """The later dates of a backfill learn from its earlier ones. A sandbox learns from production alone."""
        if isinstance(change, Outcome) and change.findings and not self._record.warehouse.placement.sandbox:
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

    def trends(self, outcome: Outcome, run_date: date) -> list[tuple[Observation, ...]]:
        """For each finding, its recent values and then its own. One whose value may not be shown has none."""
        self.read_for_plots()
        recorded, keys = (self._plotted or {}).get(outcome.id, {}), Counter(each.key for each in outcome.findings)
        own = defaultdict[str, list[tuple[str, Observation]]](list)
        for day, earlier in sorted(self._own[outcome.id].copy().items())[-2 * _PLOTTED_DATES :]:
            for each in earlier.findings:
                if each.value is not None:
                    seen = Observation(day, each.value, met=each.passed, accepted=earlier.status != Status.FAILED)
                    own[each.key].append((each.expected[:LONGEST_MESSAGE], seen))

        def trend(finding: Finding) -> tuple[Observation, ...]:
            if finding.trend or finding.value is None:
                return finding.trend

            def is_its_own(words: str) -> bool:
                """Expectations that differ only in their bounds have one key."""
                return keys[finding.key] == 1 or words == finding.expected[:LONGEST_MESSAGE]

            texts = (text for words, text in recorded.get(finding.key, ()) if is_its_own(words))
            points = [*map(_point, sorted(point for text in texts for point in text.split("|")))]
            points += (seen for words, seen in own[finding.key] if is_its_own(words))
            by_date = {each.run_date: each for each in points if each.run_date < run_date and math.isfinite(each.value)}
            earlier = [by_date[day] for day in sorted(by_date)][1 - _PLOTTED_DATES :]
            return (*earlier, Observation(run_date, finding.value, met=finding.passed))

        return [trend(each) for each in outcome.findings]

    def read_for_plots(self) -> None:
        """Each series comes as one text, and stays so until it is drawn: a large project has thousands."""
        with self._lock:
            if self._plotted is not None:
                return
            self._plotted = defaultdict(lambda: defaultdict(list))
            ids = {former: each.id for each in self._validations for former in (each.former_id, each.id) if former}
            parts = (
                *("run_date", "UNIX_MICROS(checked_at)", "observed_value"),
                *("IF(result = 'passed', 1, 0)", f"IF({_ACCEPTED}, 1, 0)"),
            )
            point = ", ' ', ".join(f"CAST({each} AS STRING)" for each in parts)
            with suppress(WarehouseError, CannotStartError, StoppedError):  # A plot then starts with this run.
                for row in self._record.select(
                    EXPECTATIONS,
                    f"node_id, expectation_key, expected, STRING_AGG(CONCAT({point}), '|') AS points",
                    f"WHERE {_OF_THE_NODES} AND run_date >= @first AND observed_value IS NOT NULL "
                    "GROUP BY node_id, expectation_key, expected, format_version",
                    nodes="|".join(ids),
                    first=date.fromordinal(max(1, min(self._dates).toordinal() - _PLOTTED_DATES)),
                    last=max(self._dates),
                ):
                    if row["points"]:
                        self._plotted[ids[row["node_id"]]][row["expectation_key"]].append(
                            (row["expected"], row["points"])
                        )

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
            f"QUALIFY run_date >= @first OR {rank} <= {max(_PLOTTED_DATES, *(rule.last for _, rule in rules))} "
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


def _point(text: str) -> Observation:
    day, _, value, met, accepted = text.split()
    return Observation(date.fromisoformat(day), float(value), met=met == "1", accepted=accepted == "1")
