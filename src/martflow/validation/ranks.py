"""Finds the exact value at a rank, as for a median, with no sort of the table. BigQuery sorts on one worker.

An estimate says between which two values to look, and counting the rows below them shows whether it was right. That is
repeated until few enough values are left to fetch. A column with that few values needs no second statement.
"""

from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, NamedTuple

from martflow.problems import WarehouseError
from martflow.validation.columns import Column, all_of
from martflow.validation.measures import Aggregate, Rule, fetch

_FEW_VALUES = 5000
_STEPS = 1000
_MARGIN = 2
"""How many steps an estimate is expected to be off, at most."""
_MOST_ROUNDS = 40


class _Span(NamedTuple):
    """The values strictly between two others. None is no bound."""

    low: Any = None
    high: Any = None


class _Seen(NamedTuple):
    """The counts are of all rows that are below, or not above, each end of a span. The rest is of its inside."""

    below_low: int
    through_low: int
    below_high: int
    through_high: int
    estimates: Sequence[Any] | None
    values: Sequence[Any] | None
    copies: Sequence[int] | None


@dataclass(frozen=True)
class Ranks:
    rule: Rule
    column: Column
    counted: str
    """The condition on the rows that have a rank. It leaves out NULL and NaN."""

    @property
    def aggregates(self) -> list[Aggregate]:
        """For the suite's own statement."""
        return self._aggregates(_Span())

    def find(self, measured: Sequence[Any], wanted: Callable[[int], Collection[int]]) -> dict[int, Any]:
        """The value at each rank, from 1, that `wanted` gives for the number of rows. Empty if there is no row."""
        first, found = _Seen(*measured), dict[int, Any]()
        searches = {rank: _search(rank) for rank in wanted(first.through_high)} if first.through_high else {}
        spans, seen = {rank: next(search) for rank, search in searches.items()}, {_Span(): first}
        for _ in range(_MOST_ROUNDS):
            if not spans:
                return found
            asked = {span: self._aggregates(span) for span in spans.values() if span not in seen}
            values = fetch(self.rule.subject, chain(*asked.values()))
            seen |= {span: _Seen(*(values[each] for each in aggregates)) for span, aggregates in asked.items()}
            for rank, span in list(spans.items()):
                try:
                    spans[rank] = searches[rank].send(seen[span])
                except StopIteration as end:
                    found[rank] = end.value
                    del spans[rank]
        raise _changing()

    def _aggregates(self, span: _Span) -> list[Aggregate]:
        rule, column = self.rule, self.column

        def compared(operator: str, end: Any, otherwise: str) -> str:
            return otherwise if end is None else f"{column.sql} {operator} {column.literal(end)}"

        counts = [
            rule.count(all_of([self.counted, compared(operator, end, otherwise)]))
            for end, otherwise in ((span.low, "FALSE"), (span.high, "TRUE"))
            for operator in ("<", "<=")
        ]
        inside = all_of([self.counted, compared(">", span.low, "TRUE"), compared("<", span.high, "TRUE")])
        grouped = rule.select(inside, f"{column.sql} AS martflow_value, COUNT(*) AS martflow_rows")
        few = f"({grouped} GROUP BY 1 LIMIT {_FEW_VALUES + 1})"
        return [
            *counts,
            rule.aggregate(f"APPROX_QUANTILES(IF({inside}, {column.sql}, NULL), {_STEPS})"),
            *(Aggregate(f"ARRAY_AGG(martflow_{each} ORDER BY martflow_value)", few) for each in ("value", "rows")),
        ]


def _search(rank: int) -> Generator[_Span, _Seen, Any]:
    """Yields each span that it wants to see. The value is always inside `known`."""
    known = span = _Span()
    while True:
        seen = yield span
        if seen.below_low < rank <= seen.through_low:
            return span.low
        if seen.below_high < rank <= seen.through_high:
            return span.high
        if rank <= seen.below_low:
            known = span = _Span(known.low, span.low)
        elif rank > seen.through_high:
            known = span = _Span(span.high, known.high)
        elif not (seen.values and seen.copies and seen.estimates):
            raise _changing()
        elif len(seen.values) <= _FEW_VALUES:
            reached = zip(seen.values, accumulate(seen.copies), strict=True)
            return next((value for value, rows in reached if seen.through_low + rows >= rank), seen.values[-1])
        else:
            last = len(seen.estimates) - 1
            step = round(last * (rank - seen.through_low) / (seen.below_high - seen.through_low))
            known, span = span, _Span(seen.estimates[max(step - _MARGIN, 0)], seen.estimates[min(step + _MARGIN, last)])


def _changing() -> WarehouseError:
    return WarehouseError("the rows kept changing while they were counted. Check a table, or one date's rows.")
