"""What one expectation found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple, Self

from martflow.planning.disclosure import Forms
from martflow.problems import Location, counted, listed

LONGEST_MESSAGE = 4000
"""That the record keeps."""
_LONGEST_PRINTED_QUERY = 600
QUERY_RULES = ("This query must give no rows", "These queries must give the same rows")
"""In the words of an expectation, their SQL follows."""


@dataclass(frozen=True, slots=True)
class Observation:
    """One run's value for an expectation that learns, and the bounds that it was held to."""

    run_date: date
    value: float
    low: float | None = None
    high: float | None = None
    met: bool = True
    accepted: bool = True
    """Its suite passed or was waived, so later runs learn from it."""


Earlier = Mapping[str, Sequence[Observation]]
"""By the key of each expectation, oldest first."""


class Seen(NamedTuple):
    """All of a finding that can hold values of the data."""

    expected: str
    observed: str
    value: float | None = None
    samples: tuple[str, ...] = ()
    trend: tuple[Observation, ...] = ()


@dataclass(frozen=True)
class Finding:
    key: str
    """Names the expectation from run to run, whatever its bounds or its place in the file."""
    type: str
    location: Location
    expected: str
    """The expectation in words."""
    severity: str
    passed: bool
    observed: str
    column: str | None = None
    raised: bool = False
    """It could not be evaluated."""
    value: float | None = None
    """The observed value, if it is a number."""
    unexpected_rows: int | None = None
    checked_rows: int | None = None
    samples: tuple[str, ...] = ()
    trend: tuple[Observation, ...] = ()
    """For an expectation that learns: recent values, this run's last."""
    learning: bool = False
    """Too few runs came before to learn its bounds from."""
    failing_rows_query: str | None = None
    query_once_published: str | None = None
    """The same, for when a mart's staged rows have moved into it."""
    notes: str | None = None
    snooze: str | None = None
    """Until when, and why."""
    lesson: Observation | None = None
    """What later runs learn from. The record keeps it, even where it may not be shown."""
    forms: Forms[Seen] | None = None

    def of(self, forms: Forms[Seen]) -> Self:
        return replace(self.showing(forms.travelling), forms=forms)

    def showing(self, seen: Seen) -> Self:
        return replace(self, **seen._asdict())

    @property
    def passage(self) -> Forms[str] | None:
        """Its part of a message, but for the query."""
        unqueried = replace(self, failing_rows_query=None)
        return Forms(*(str(unqueried.showing(each)) for each in self.forms)) if self.forms and not self.passed else None

    @property
    def blocks(self) -> bool:
        return self.raised or (not self.passed and self.severity == "critical")

    @property
    def found_no_rows(self) -> bool:
        return self.key == "rows" or (self.type.startswith("expect_table_row_count") and self.value == 0)

    @property
    def let_through(self) -> int:
        """How many unexpected rows it has passed, as `mostly` allows."""
        return (self.unexpected_rows or 0) if self.passed else 0

    @property
    def verdict(self) -> str:
        return "passed" if self.passed else "error" if self.raised else "failed" if self.blocks else self.severity

    @property
    def facts(self) -> dict[str, str]:
        """What is said of one that was not met."""
        facts = {
            "observed": self.observed,
            "such as": ", ".join(self.samples),
            "snoozed": self.snooze,
            "notes": self.notes,
        }
        return {name: fact for name, fact in facts.items() if fact}

    @property
    def gist(self) -> str:
        """For a page: one line, with no value of the data and no query."""
        seen = self.forms.bare if self.forms else Seen(self.expected, self.observed)
        rule = next((each for each in QUERY_RULES if seen.expected.startswith(f"{each}: ")), seen.expected)
        return f"{self.location}: {rule.rstrip('.')}. Observed: {seen.observed.rstrip('.')}."

    def __str__(self) -> str:
        lines = [f"{name}: {fact}".replace("\n", "\n    ") for name, fact in self.facts.items()]
        if query := self.failing_rows_query:
            is_short = len(query) <= _LONGEST_PRINTED_QUERY
            lines.append(f"rows: {query if is_short else 'the query is in the artifact, and in --json'}")
        return "\n  ".join([f"{self.location}: {self.verdict}: {self.expected}", *lines])

    def to_json(self) -> dict[str, object]:
        return {
            "type": self.type,
            "column": self.column,
            "path": self.location.path,
            "line": self.location.line,
            "severity": self.severity,
            "result": self.verdict,
            "expected": self.expected,
            "observed": self.observed,
            "observed_value": self.value,
            "unexpected_rows": self.unexpected_rows,
            "checked_rows": self.checked_rows,
            "samples": list(self.samples),
            "failing_rows_query": self.failing_rows_query,
            "notes": self.notes,
            "snooze": self.snooze,
        }


def describe(findings: Sequence[Finding]) -> str:
    """A first line that counts them, then each that did not pass, blocking ones first."""
    unmet = sorted((each for each in findings if not each.passed), key=lambda each: not each.blocks)
    total = counted(len(findings), "expectation")
    tolerated = _let_through([each for each in findings if each.let_through])
    if not unmet:
        learning = sum(each.learning for each in findings)
        return f"{total} met{f'; {learning} still learning bounds' if learning else ''}{tolerated}."
    consequence = "" if unmet[0].blocks else ", with no need to block"
    return "\n".join([f"{len(unmet)} of {total} not met{consequence}{tolerated}.", *map(str, unmet)])


def _let_through(findings: Sequence[Finding]) -> str:
    counts = [f"{counted(each.let_through, 'unexpected row')} ({each.column or each.location})" for each in findings]
    return f"; mostly let through {listed(counts, most=3)}" if counts else ""
