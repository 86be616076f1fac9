"""What one query says of each table that it names: the days that bear on its result, and the columns."""

from collections.abc import Iterator
from datetime import date
from functools import cache, lru_cache
from typing import NamedTuple

from martflow.problems import Location
from martflow.project.functions import inlined
from martflow.sql.columns_read import columns_read
from martflow.sql.date_use import clock_filter, compared_with_date, is_labelled
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.spans import Bounds, bounded_reads
from martflow.state.inputs import Inputs

Columns = frozenset[str] | None
"""None stands for all."""
ANY_DATE = date(2001, 5, 16)
"""It lies within a week, a month and a quarter, so a span that depends on those is not at its widest."""


class Use(NamedTuple):
    input: str
    bounds: Bounds
    columns: Columns
    compared: Columns
    """The columns by which @run_date picks its rows. None if it does not."""


class Uses:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._project = inputs, inputs.project
        self._widest, self._on = cache(self._find), lru_cache(4096)(self._find)
        self.clock_in, self.is_labelled = cache(self._clock_in), cache(self._is_labelled)

    def of(self, reader: str, wanted: Bounds, columns: Columns, run_date: date | None) -> list[Use]:
        """`wanted` and `columns` are what matters of the result. With no date, the spans hold for every date."""
        widest = self._widest(reader, wanted, columns, None)
        if run_date is None or widest == self._widest(reader, wanted, columns, ANY_DATE):
            return widest
        return self._on(reader, wanted, columns, run_date)

    def _find(self, reader: str, wanted: Bounds, columns: Columns, run_date: date | None) -> list[Use]:
        def uses(analysed: AnalysedSql) -> list[Use]:
            read, compared = columns_read(analysed, columns), compared_with_date(analysed)
            found = sorted(bounded_reads(analysed, wanted, run_date), key=lambda each: (each[0], sorted(each[1])))
            return [
                Use(node, bounds, read.get(name), compared.get(name))
                for name, bounds in found
                for node in self._nodes_named(reader, name)
            ]

        found = self._inputs.ask_sql(reader, uses)
        if found is not None:
            return found
        compared = frozenset[str]() if self._project.marts[reader].uses_run_date else None
        parents = [each for name in self._project.marts[reader].reads for each in self._nodes_named(reader, name)]
        return [Use(each, frozenset(), None, compared) for each in parents]

    def _nodes_named(self, reader: str, name: TableName) -> Iterator[str]:
        """A wildcard can stand for several marts."""
        marts = self._project.marts
        if str(name) in marts or str(name) in self._project.sources:
            yield str(name)
        elif name.is_wildcard:
            yield from (
                each for each in self._inputs.direct(reader) if each in marts and name.matches(marts[each].name)
            )

    def _clock_in(self, node: str) -> Location | None:
        """Where its query picks rows by the clock."""
        mart = self._project.marts[node]
        text = inlined(mart, self._project.marts).sql if not mart.problems else mart.sql
        if "current_" not in text.lower():
            return None
        place = self._inputs.ask_sql(node, lambda analysed: clock_filter(analysed, mart.path, text))
        return place if text == mart.sql or place is None else Location(mart.path)

    def _is_labelled(self, node: str, column: str) -> bool:
        return bool(self._inputs.ask_sql(node, lambda analysed: is_labelled(analysed, column)))
