"""What each expectation asks of the warehouse, and the statements that answer all of them: as a rule, one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from martflow.validation.columns import Column
from martflow.validation.subject import Subject

# The time to plan a statement grows faster than its size, and BigQuery refuses one that is too long or too complex.
_MOST_AGGREGATES, _MOST_SOURCES, _MOST_CHARACTERS = 400, 50, 500_000


@dataclass(frozen=True)
class Rule:
    """An expectation, ready to be measured."""

    kind: str
    arguments: Mapping[str, Any]
    """With Great Expectations' defaults, and in the types of the columns."""
    columns: Sequence[Column]
    rows: str
    """What follows FROM to give the rows that it is about."""
    subject: Subject

    @property
    def column(self) -> Column:
        return self.columns[0]

    def aggregate(self, sql: str) -> "Aggregate":
        return Aggregate(sql, self.rows)

    def count(self, condition: str = "TRUE") -> "Aggregate":
        return self.aggregate("COUNT(*)" if condition == "TRUE" else f"COUNTIF({condition})")

    def select(self, condition: str = "TRUE", columns: str = "*") -> str:
        return f"SELECT {columns} FROM {self.rows}" + ("" if condition == "TRUE" else f" WHERE {condition}")


@dataclass(frozen=True)
class Aggregate:
    sql: str
    source: str
    """What follows FROM."""
    clause: str = ""
    """A WITH RECURSIVE that the source reads. It must start a statement, so the aggregate gets one of its own."""


@dataclass(frozen=True)
class Measurement:
    metrics: Mapping[str, Any]
    """What Great Expectations needs for its verdict, by its own names."""
    observed: str
    failing_rows: str | None = None
    """A query."""
    value: object = None
    unexpected_rows: int | None = None
    checked_rows: int | None = None
    samples: Sequence[str] = ()
    sampled: Sequence[Column] | None = None
    """The columns of the failing rows to take samples from. Empty for whole rows."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Those that Great Expectations must be given in another form."""
    passed: bool | None = None
    """Where Great Expectations cannot tell."""


@dataclass(frozen=True)
class Measure:
    aggregates: Sequence[Aggregate]
    finish: Callable[..., Measurement]
    """Takes the value of each aggregate, and then the rows of each query."""
    queries: Sequence[str] = ()


def batches(aggregates: Iterable[Aggregate]) -> Iterator[list[Aggregate]]:
    """Each is for one statement. BigQuery bills a column once in a statement, so they are as large as is safe."""
    by_source: dict[tuple[str, str], list[Aggregate]] = defaultdict(list)
    for each in dict.fromkeys(aggregates):
        by_source[each.clause, each.source].append(each)
    batch, sources, size = list[Aggregate](), set[str](), 0
    for (clause, source), group in by_source.items():
        if clause:
            yield group
            continue
        for each in group:
            is_new = source not in sources
            is_long = size + len(each.sql) + is_new * len(source) > _MOST_CHARACTERS
            if batch and (is_long or len(batch) == _MOST_AGGREGATES or len(sources) + is_new > _MOST_SOURCES):
                yield batch
                batch, sources, size = [], set(), 0
            size += len(each.sql) + (source not in sources) * len(source)
            batch.append(each)
            sources.add(source)
    if batch:
        yield batch


def statement(batch: Sequence[Aggregate]) -> str:
    """A query for one row, with a column for each aggregate in turn."""
    columns: dict[str, list[str]] = defaultdict(list)
    for index, each in enumerate(batch):
        columns[each.source].append(f"{each.sql} AS martflow_{index}")
    selects = [f"SELECT {', '.join(group)} FROM {source}" for source, group in columns.items()]
    joined = " CROSS JOIN ".join(f"({select}) AS part_{index}" for index, select in enumerate(selects))
    return batch[0].clause + (selects[0] if len(selects) == 1 else f"SELECT * FROM {joined}")


def fetch(subject: Subject, aggregates: Iterable[Aggregate]) -> dict[Aggregate, Any]:
    values: dict[Aggregate, Any] = {}
    for batch in batches(aggregates):
        (row,) = subject.query(statement(batch)).values
        values.update(zip(batch, row, strict=True))
    return values
