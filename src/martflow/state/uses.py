"""What one query says of each table that it names: the days that bear on its result, and the columns."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cache, lru_cache
from typing import NamedTuple

from martflow.problems import Location
from martflow.project.functions import inlined
from martflow.sql.columns_read import columns_read
from martflow.sql.date_use import clock_filter, compared_with_date, is_labelled
from martflow.sql.days import PSEUDO_COLUMNS
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.spans import Bounds, bounded_reads, spans_depend_on_date
from martflow.state.inputs import Inputs

Columns = frozenset[str] | None
"""None stands for all."""
Schemas = Callable[[str], Sequence[Field] | None]
"""The columns on which a table can be filtered, if it exists. Only shards named by their dates have a suffix."""
_Known = tuple[tuple[TableName, tuple[Field, ...]], ...]


class Use(NamedTuple):
    input: str
    bounds: Bounds
    columns: Columns
    compared: Columns
    """The columns by which @run_date picks its rows. None if it does not."""


class Uses:
    def __init__(self, inputs: Inputs, schemas: Schemas) -> None:
        self._inputs, self._project, self._schemas = inputs, inputs.project, schemas
        self._widest, self._on = cache(self._find), lru_cache(4096)(self._find)
        self._depends_on_date = cache(self._spans_depend_on_date)
        self.clock_in, self.is_labelled = cache(self._clock_in), cache(self._is_labelled)

    def of(self, reader: str, wanted: Bounds, columns: Columns, run_date: date | None) -> list[Use]:
        """`wanted` and `columns` are what matters of the result. With no date, the spans hold for every date."""
        known = self._known(reader)
        if run_date and self._depends_on_date(reader, wanted, known):
            return self._on(reader, wanted, columns, known, run_date)
        return self._widest(reader, wanted, columns, known, None)

    def _known(self, reader: str) -> _Known:
        """A column's type can narrow a span: `day > @run_date - 7` leaves a seventh day only to a timestamp."""
        names = (name for name in self._project.marts[reader].reads if str(name) in self._project.graph.parents)
        found = ((name, self._schemas(str(name))) for name in names)
        return tuple(
            (name, tuple(each for each in fields if each not in PSEUDO_COLUMNS)) for name, fields in found if fields
        )

    def _spans_depend_on_date(self, reader: str, wanted: Bounds, known: _Known) -> bool:
        return bool(self._inputs.ask_sql(reader, lambda analysed: spans_depend_on_date(analysed, wanted, dict(known))))

    def _find(self, reader: str, wanted: Bounds, columns: Columns, known: _Known, run_date: date | None) -> list[Use]:
        def uses(analysed: AnalysedSql) -> list[Use]:
            read, compared = columns_read(analysed, columns), compared_with_date(analysed)
            schemas = dict(known)
            found = bounded_reads(analysed, wanted, run_date, schemas)
            return [
                Use(node, bounds, read.get(name), _among(compared.get(name), schemas.get(name)))
                for name, bounds in sorted(found, key=lambda each: (each[0], sorted(each[1])))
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


def _among(columns: Columns, fields: Sequence[Field] | None) -> Columns:
    """A bare name among several tables is no column of a table that is known to lack it."""
    if not columns or fields is None:
        return columns
    return frozenset(each for each in columns if find_field([*fields, *PSEUDO_COLUMNS], each)) or None
