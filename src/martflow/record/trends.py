"""The recent values of every expectation that observes a number, for its plot. The record is read once for all."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date

from martflow.planning.findings import LONGEST_MESSAGE, Finding, Observation
from martflow.planning.outcomes import Outcome, Status
from martflow.problems import CannotStartError, WarehouseError
from martflow.project.validations import Validation
from martflow.record.reader import RecordReader
from martflow.record.tables import EXPECTATIONS
from martflow.warehouse.stop import StoppedError

PLOTTED_DATES = 30
_PARTS = (
    *("run_date", "UNIX_MICROS(checked_at)", "observed_value"),
    *("IF(result = 'passed', 1, 0)", "IF(node_status IN ('succeeded', 'waived'), 1, 0)"),
)
_POINT = ", ' ', ".join(f"CAST({each} AS STRING)" for each in _PARTS)


class Trends:
    def __init__(self, record: RecordReader, validations: Iterable[Validation], dates: Collection[date]) -> None:
        self._record, self._dates = record, dates
        self._ids = {former: each.id for each in validations for former in (each.former_id, each.id) if former}
        self._recorded: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        """By validation: a key, its words, and its points. These stay one text, as a project has thousands."""
        self._own: dict[str, dict[date, Outcome]] = defaultdict(dict)
        self._is_read, self._lock = False, threading.Lock()

    def add(self, run_date: date, outcome: Outcome) -> None:
        self._own[outcome.id][run_date] = outcome

    def read(self) -> None:
        """If the record cannot be read, each plot starts with this run."""
        with self._lock, suppress(WarehouseError, CannotStartError, StoppedError):
            if self._is_read:
                return
            self._is_read = True
            rows = self._record.select(
                EXPECTATIONS,
                f"node_id, expectation_key, expected, STRING_AGG(CONCAT({_POINT}), '|') AS points",
                "WHERE node_id IN UNNEST(SPLIT(@nodes, '|')) AND run_date >= @first AND run_date < @last "
                "AND observed_value IS NOT NULL GROUP BY node_id, expectation_key, expected, format_version",
                nodes="|".join(self._ids),
                first=date.fromordinal(max(1, min(self._dates).toordinal() - PLOTTED_DATES)),
                last=max(self._dates),
            )
            for node, key, words, points in (row.values() for row in rows if row["points"]):
                self._recorded[self._ids[node]].append((key, words, points))

    def of(self, outcome: Outcome, run_date: date) -> list[tuple[Observation, ...]]:
        """For each finding, its recent values and then its own. One whose value may not be shown has none."""
        self.read()
        keys = Counter(each.key for each in outcome.findings)

        def identity(key: str, words: str) -> tuple[str, str]:
            """Two expectations that differ only in their bounds have one key."""
            return key, words[:LONGEST_MESSAGE] if keys[key] > 1 else ""

        earlier = defaultdict[tuple[str, str], dict[date, Observation]](dict)
        for key, words, seen in self._earlier(outcome.id, run_date):
            if seen.run_date < run_date and math.isfinite(seen.value):
                earlier[identity(key, words)][seen.run_date] = seen

        def trend(finding: Finding) -> tuple[Observation, ...]:
            if finding.trend or finding.value is None:
                return finding.trend
            by_date = earlier[identity(finding.key, finding.expected)]
            recent = (by_date[day] for day in sorted(by_date)[1 - PLOTTED_DATES :])
            return (*recent, Observation(run_date, finding.value, met=finding.passed))

        return [trend(each) for each in outcome.findings]

    def _earlier(self, node: str, run_date: date) -> Iterator[tuple[str, str, Observation]]:
        """Of two for one date, the later comes last."""
        points = ((point, key, words) for key, words, text in self._recorded[node] for point in text.split("|"))
        for point, key, words in sorted(points):
            day, _, value, met, accepted = point.split()
            seen = Observation(date.fromisoformat(day), float(value), met=met == "1", accepted=accepted == "1")
            yield key, words, seen
        own = self._own[node].copy()
        for earlier in sorted(filter(run_date.__gt__, own))[-PLOTTED_DATES:]:
            for each in own[earlier].findings:
                if each.value is not None:
                    is_accepted = own[earlier].status != Status.FAILED
                    yield (
                        each.key,
                        each.expected,
                        Observation(earlier, each.value, met=each.passed, accepted=is_accepted),
                    )
