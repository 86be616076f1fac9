"""Takes one expectation from its file to its finding. martflow measures, and Great Expectations gives the verdict."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

from martflow.planning.disclosure import HIDDEN, Forms, passages_of, reveals_values, travelling, without_values
from martflow.planning.findings import Finding, Observation, Seen
from martflow.problems import WarehouseError
from martflow.project.suites import QUERY_ARGUMENTS, Entry
from martflow.sql.fields import find_field
from martflow.sql.names import quoted
from martflow.sql.recursion import enclosed
from martflow.validation import table_measures
from martflow.validation.arguments import BOUNDS, ArgumentError, arguments, model_of, other_table, stand_in_bounds
from martflow.validation.column_measures import of_column
from martflow.validation.columns import Column
from martflow.validation.conversions import Converter
from martflow.validation.learning import Learned, learn
from martflow.validation.measures import Measure, Measurement, Rule
from martflow.validation.own_measures import of_own_type
from martflow.validation.row_measures import of_rows
from martflow.validation.subject import Subject
from martflow.validation.wording import in_words, plainly, sample, shown, with_its_context

MOST_SAMPLES = 5
_PLOTTED = 29


class Prepared:
    """Raises ArgumentError if the expectation does not fit the table."""

    def __init__(self, subject: Subject, entry: Entry) -> None:
        self.subject, self.entry, self._expectation = subject, entry, entry.expectation
        self._key, kind = subject.validation.key_of(entry), entry.expectation.type
        self._kind = kind = "unexpected_rows_expectation" if entry.own_type else kind
        converter = Converter(entry, subject.fields, subject.run_date, subject.zone)
        self._plain = arguments(entry, subject.run_date)
        self._typed = converter.arguments()
        self._learned = self._learn()
        self._built = model_of(entry)(**self._plain | self._stand_ins)
        given = {**dict(self._built), **self._typed, **(self._learned.bounds if self._learned else {})}
        if "partition_object" in self._typed:
            given["partition_object"] = self._plain["partition_object"] | self._typed["partition_object"]
        given |= {key: subject.resolve(sql) for key, sql in entry.queries() if key in QUERY_ARGUMENTS}
        if not entry.own_type and (other := other_table(entry.expectation, subject.project.settings.project)):
            given["other_table_name"] = subject.all_rows_of(other)
        self._fields = converter.columns
        if self._learned and self._reveals_values and any(map(subject.is_restricted, self._columns)):
            raise ArgumentError(
                ["history"], "the column is restricted, and the record would keep its values. Give bounds."
            )
        columns = [Column.of(each) for each in converter.columns]
        self.rule = Rule(kind, given, columns, subject.rows(converter.condition()), subject)
        metric = getattr(self._built, "map_metric", None)
        self.measure = of_own_type(self.rule, entry) if entry.own_type else _measure(self.rule, metric)

    @property
    def needs_rows(self) -> bool:
        """Whether it is about values, which says nothing when there are none."""
        if self.entry.own_type:
            return bool(self._expectation.kwargs.get("row_condition"))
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
    def _columns(self) -> list[str]:
        return [field.name for field in self._fields]

    @cached_property
    def _reveals_values(self) -> bool:
        """Whether what it observes is, or may as well be, a value of the data."""
        kind = self._kind
        if reveals_values(kind) or not reveals_values(kind, is_restricted=True):
            return reveals_values(kind)
        return any(map(self.subject.is_restricted, self._columns))

    def _expected(self, with_values: bool) -> str:
        """Learned bounds are made of what it has observed."""
        expectation, learned, column = self._expectation, self._learned, self._typed.get("column")
        if learned is None:
            return self._in_words
        shows_bounds = not learned.is_learning and (with_values or not self._reveals_values)
        if not shows_bounds and len(learned.bounds) == 2:
            about = expectation.type.removeprefix("expect_").removesuffix("_to_be_between").replace("_", " ")
            expected = f"The {about}{f' of {column}' if column else ''} must stay near its usual value."
        else:
            bounds = learned.bounds if shows_bounds else {}
            expected = in_words(expectation, self._plain | bounds, self._typed | bounds)
        return f"{expected} {learned.note}" if shows_bounds or learned.is_learning else expected

    @cached_property
    def _in_words(self) -> str:
        if own := self.entry.own_type:
            return with_its_context(self._expectation, own.in_words(self.entry.own_arguments))
        return in_words(self._expectation, self._plain, self._typed)

    def _finding(self, forms: Forms[Seen]) -> Finding:
        column, learned = self._typed.get("column"), self._learned
        return replace(
            blank_finding(self.subject, self.entry).of(forms),
            learning=bool(learned and learned.is_learning),
            column=column if column and find_field(self.subject.fields, column) else None,
        )

    @cached_property
    def _lets_travel(self) -> bool:
        return self.subject.lets_travel(self._columns or None)

    def saying(self, observed: Forms[str]) -> Finding:
        """For when it has no value."""
        shows = (False, self._reveals_values and self._lets_travel, True)
        return self._finding(Forms(*map(Seen, map(self._expected, shows), observed)))

    def raised(self, error: WarehouseError) -> Finding:
        text = f"it could not be evaluated: {error.message}"
        quotes = passages_of(error, bool(passages_of(error)) and self.subject.lets_travel())
        return replace(self.saying(Forms(without_values(error, text), travelling(text, quotes), text)), raised=True)

    def finding(self, values: Sequence[object]) -> Finding:
        """`values` are those of its measure's aggregates. Raises WarehouseError."""
        subject = self.subject
        found = self.measure.finish(*values, *map(subject.query, self.measure.queries))
        if found.passed is None:
            found = self._judged(found)
        value: Any = found.value
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool) and math.isfinite(value)
        trend = self._trend(float(value), bool(found.passed)) if is_number else ()
        full = Seen(self._expected(True), found.observed, float(value) if is_number else None, (), trend)
        bare = Seen(self._expected(False), HIDDEN) if self._reveals_values else full
        shown_to_all = full if self._reveals_values and self._lets_travel else bare
        samples, travelling_samples = ((), ()) if found.passed else self._samples(found)
        failing = None if found.passed else found.failing_rows
        return replace(
            self._finding(
                Forms(bare, shown_to_all._replace(samples=travelling_samples), full._replace(samples=samples))
            ),
            passed=bool(found.passed),
            lesson=trend[-1] if trend else None,
            unexpected_rows=found.unexpected_rows,
            checked_rows=found.checked_rows,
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
            found = replace(found, value=divergence, observed=shown(divergence))
        return replace(found, passed=bool(result["success"]))

    def _trend(self, value: float, passed: bool) -> tuple[Observation, ...]:
        if not self._learned:
            return ()
        low, high = (None if self._learned.is_learning else float(self.rule.arguments[key]) for key in BOUNDS)
        latest = Observation(self.subject.run_date, value, low, high, met=passed)
        return (*self.subject.earlier.get(self._key, ())[-_PLOTTED:], latest)

    def _samples(self, found: Measurement) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """For a terminal, and those that may travel. The second lack any restricted column of the key."""
        subject = self.subject
        if found.sampled is None:
            given = tuple(found.samples[: 2 * MOST_SAMPLES])
            return given, given if given and self._lets_travel else ()
        may_travel = self._lets_travel if found.sampled else subject.lets_travel()
        if not (may_travel or subject.has_a_terminal):
            return (), ()
        names = [each.sql for each in found.sampled]
        key = [each for each in subject.key if names and quoted(each) not in names]
        try:
            wanted = ", ".join([*names, *map(quoted, key)]) or "*"
            rows = subject.query(
                enclosed(found.failing_rows or "", f"SELECT {wanted} FROM (", f") LIMIT {4 * MOST_SAMPLES}")
            ).as_dicts()
        except WarehouseError:
            return (), ()  # The verdict stands without them.

        def without(columns: Sequence[str]) -> tuple[str, ...]:
            kept = ({name: value for name, value in row.items() if name not in columns} for row in rows)
            texts = (sample(row, len(key) - len(columns), bool(names)) for row in kept)
            return tuple(dict.fromkeys(texts))[:MOST_SAMPLES]

        return without(()), without(list(filter(subject.is_restricted, key))) if may_travel else ()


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
