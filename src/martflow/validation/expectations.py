"""Takes one expectation from its file to its finding. martflow measures, and Great Expectations gives the verdict."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

from great_expectations.expectations import registry

from martflow.planning.findings import Finding, Observation
from martflow.problems import WarehouseError
from martflow.project.suites import QUERY_ARGUMENTS, Entry
from martflow.sql.fields import find_field
from martflow.sql.names import quoted
from martflow.validation import table_measures
from martflow.validation.arguments import BOUNDS, arguments, other_table, stand_in_bounds
from martflow.validation.column_measures import of_column
from martflow.validation.columns import Column
from martflow.validation.conversions import Converter
from martflow.validation.learning import Learned, learn
from martflow.validation.measures import Measure, Measurement, Rule
from martflow.validation.row_measures import of_rows
from martflow.validation.subject import Subject
from martflow.validation.wording import in_words, plainly, reveals_values, sample, shown

MOST_SAMPLES = 5
_PLOTTED = 29


class Prepared:
    """Raises ArgumentError if the expectation does not fit the table."""

    def __init__(self, subject: Subject, entry: Entry) -> None:
        self.subject, self.entry, self._expectation = subject, entry, entry.expectation
        self._key, kind = subject.validation.key_of(entry), entry.expectation.type
        converter = Converter(entry, subject.fields, subject.run_date, subject.zone)
        self._plain = arguments(entry, subject.run_date)
        self._typed = converter.arguments()
        self._learned = self._learn()
        self._built = registry.get_expectation_impl(kind)(**self._plain | self._stand_ins)
        given = {**dict(self._built), **self._typed, **(self._learned.bounds if self._learned else {})}
        if "partition_object" in self._typed:
            given["partition_object"] = self._plain["partition_object"] | self._typed["partition_object"]
        given |= {key: subject.resolve(sql) for key, sql in entry.expectation.queries() if key in QUERY_ARGUMENTS}
        if other := other_table(entry.expectation, subject.project.settings.project):
            given["other_table_name"] = subject.all_rows_of(other)
        columns = [Column.of(each) for each in converter.columns]
        self.rule = Rule(kind, given, columns, subject.rows(converter.condition()), subject)
        self.measure = _measure(self.rule, getattr(self._built, "map_metric", None))

    @property
    def needs_rows(self) -> bool:
        """Whether it is about values, which says nothing when there are none."""
        return not re.search(r"^expect_table|to_exist$|type|^unexpected_rows|^expect_query", self.rule.kind)

    @property
    def _stand_ins(self) -> dict[str, Any]:
        return stand_in_bounds(self._expectation, self._plain)

    def _learn(self) -> Learned | None:
        if not (history := self._expectation.history):
            return None
        earlier = self.subject.earlier.get(self._key, ())
        learned = learn(self._expectation.type, history, earlier, self.subject.run_date)
        return replace(learned, bounds={key: each for key, each in learned.bounds.items() if key in self._stand_ins})

    @cached_property
    def blank(self) -> Finding:
        expectation, learned = self._expectation, self._learned
        bounds = learned.bounds if learned and not learned.is_learning else {}
        expected = in_words(expectation, self._plain | bounds, self._typed | bounds)
        column = self._typed.get("column")
        if learned and learned.is_learning and len(learned.bounds) == 2:
            about = expectation.type.removeprefix("expect_").removesuffix("_to_be_between").replace("_", " ")
            expected = f"The {about}{f' of {column}' if column else ''} must stay near its usual value."
        return replace(
            blank_finding(self.subject, self.entry),
            expected=f"{expected} {learned.note}" if learned else expected,
            learning=bool(learned and learned.is_learning),
            column=column if column and find_field(self.subject.fields, column) else None,
        )

    def finding(self, values: Sequence[object]) -> Finding:
        """`values` are those of its measure's aggregates. Raises WarehouseError."""
        subject, kind = self.subject, self.rule.kind
        found = self.measure.finish(*values, *map(subject.query, self.measure.queries))
        if found.passed is None:
            found = self._judged(found)
        value: Any = found.value
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool) and math.isfinite(value)
        trend = self._trend(float(value), bool(found.passed)) if is_number else ()
        failing = None if found.passed else found.failing_rows
        return replace(
            self.blank,
            passed=bool(found.passed),
            trend=trend,
            observed=found.observed,
            value=float(value) if is_number and (subject.samples or trend or not reveals_values(kind)) else None,
            unexpected_rows=found.unexpected_rows,
            checked_rows=found.checked_rows,
            samples=self._samples(found) if subject.samples and not found.passed else (),
            failing_rows_query=failing,
            query_once_published=failing and subject.once_published(failing),
        )

    def _judged(self, found: Measurement) -> Measurement:
        # Its models round numbers, and a copy is not validated again.
        exact = {key: self.rule.arguments[key] for key in (*self._typed, *self._stand_ins)}
        built = self._built.copy(update=exact | dict(found.arguments))
        runtime = {"result_format": {"result_format": "BOOLEAN_ONLY" if found.observed else "BASIC"}}
        # It takes a metric that is absent for a pass, so each that it names must be there.
        needed = self._built.get_validation_dependencies(runtime_configuration=runtime).get_metric_names()
        result = built._validate({name: found.metrics[name] for name in needed}, runtime)
        if not found.observed:  # Only it works out a divergence.
            divergence = result["result"]["observed_value"]
            found = replace(found, value=divergence, observed=self.subject.hidden(shown(divergence)))
        return replace(found, passed=bool(result["success"]))

    def _trend(self, value: float, passed: bool) -> tuple[Observation, ...]:
        if not self._learned:
            return ()
        low, high = (None if self._learned.is_learning else float(self.rule.arguments[key]) for key in BOUNDS)
        latest = Observation(self.subject.run_date, value, low, high, met=passed)
        return (*self.subject.earlier.get(self._key, ())[-_PLOTTED:], latest)

    def _samples(self, found: Measurement) -> tuple[str, ...]:
        if found.sampled is None:
            return tuple(found.samples[: 2 * MOST_SAMPLES])
        names = [each.sql for each in found.sampled]
        key = [quoted(each) for each in self.subject.key if names and quoted(each) not in names]
        try:
            wanted = ", ".join([*names, *key]) or "*"
            rows = self.subject.query(f"SELECT {wanted} FROM ({found.failing_rows}) LIMIT {4 * MOST_SAMPLES}")
        except WarehouseError:
            return ()  # The verdict stands without them.
        return tuple(dict.fromkeys(sample(row, len(key), bool(names)) for row in rows.as_dicts()))[:MOST_SAMPLES]


def _measure(rule: Rule, map_metric: str | None) -> Measure:
    if "type" in rule.kind:
        return table_measures.of_type(rule)
    if map_metric:
        return of_rows(rule, map_metric)
    by_name = {
        "to_exist$|^expect_table_column": table_measures.of_columns,
        "^expect_table_row": table_measures.of_row_count,
        "^unexpected_rows": table_measures.of_unexpected_rows,
        "^expect_query": table_measures.of_comparison,
    }
    return next((measure for name, measure in by_name.items() if re.search(name, rule.kind)), of_column)(rule)


def blank_finding(subject: Subject, entry: Entry) -> Finding:
    """All that is known before the expectation is held against the table."""
    expectation, notes = entry.expectation, entry.expectation.notes
    snooze = expectation.snooze if expectation.snooze and subject.run_date <= expectation.snooze.until else None
    return Finding(
        key=subject.validation.key_of(entry),
        type=expectation.type,
        location=entry.locate(),
        expected=plainly(expectation.type, entry.written),
        severity="warning" if snooze and expectation.severity == "critical" else expectation.severity,
        passed=False,
        observed="",
        notes=("\n".join(notes) if isinstance(notes, list) else notes) or None,
        snooze=f"until {snooze.until}: {snooze.reason}" if snooze else None,
    )
