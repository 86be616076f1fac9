"""The columns of the tables that a test gives rows for."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from martflow.problems import WarehouseError
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.review.flow import Flow
from martflow.review.sources import LocalSources
from martflow.review.unit_tests.scratch import Scratch
from martflow.review.unit_tests.values import infer_fields
from martflow.sql.fields import Field, as_field, find_field, of_fields
from martflow.sql.lineage import trace
from martflow.sql.names import TableName
from martflow.sql.types import unknown, written_type

ANY_DAY = date(2000, 1, 1)


@dataclass(frozen=True)
class Columns:
    fields: tuple[Field, ...]
    guessed: bool = False
    """Some types come from the given values alone."""
    is_open: bool = False
    """The names do too."""


class Schemas:
    """A source's columns are those of its file. A mart's are those that its query gives on empty parents."""

    def __init__(self, project: Project, sources: LocalSources, empty: Scratch) -> None:
        self._project, self._sources, self._empty = project, sources, empty
        self._flow = Flow(project, sources.shape_of)
        self._marts: dict[str, tuple[Field, ...] | None] = {}

    def columns(self, read: TableName, rows: Sequence[Mapping[str, Any]], types: Mapping[str, str]) -> Columns:
        """`types` win over the real schema, and that wins over what the rows show."""
        declared = declared_fields(types)
        if real := self._real(read):
            return Columns(_merged(real, declared))
        shape = self._flow.shape_of(read)
        names = [Field(name, "STRING") for name in shape.names]
        shown = [each for each in infer_fields(rows) if shape.member(each.name)]
        traced = [field for member in shape.members if (field := as_field(*member))]
        return Columns(_merged(names, shown, traced, declared), guessed=True, is_open=shape.is_open)

    def stand_in(self, read: TableName, run_date: date) -> TableName:
        """A table for a name that may be a wildcard."""
        shard = replace(read, table=f"{read.prefix}{run_date:%Y%m%d}")
        return next(iter(self._matching(read)), shard) if read.is_wildcard else read

    def _matching(self, read: TableName) -> list[TableName]:
        return [
            mart.name for mart in self._project.marts.values() if read.matches(mart.name)
        ] or self._sources.matching(read)

    def _real(self, read: TableName) -> tuple[Field, ...]:
        return _merged(*(self._fields(name) or () for name in self._matching(read)))

    def _fields(self, name: TableName) -> tuple[Field, ...] | None:
        if str(name) not in self._project.marts:
            return self._sources.fields(name)
        if str(name) not in self._marts:
            missing = self._project.graph.with_ancestors([str(name)]) - self._marts.keys()
            self._marts |= dict.fromkeys(missing & self._project.marts.keys())
            for mart in self._flow.parents_first(missing):
                self._flow.add(mart)
                self._marts[str(mart.name)] = self._derive(inlined(mart, self._project.marts))
        return self._marts[str(name)]

    def _derive(self, mart: Mart) -> tuple[Field, ...] | None:
        own = declared_fields(mart.settings.column_types)
        with suppress(WarehouseError):
            for read in mart.reads:
                if fields := own if read == mart.name else self._real(read):
                    self._empty.put(self.stand_in(read, ANY_DAY), fields)
            return _merged(own, self._empty.run(mart, ANY_DAY, fetch=False)[0])
        return None


def declared_fields(types: Mapping[str, str]) -> tuple[Field, ...]:
    return tuple(filter(None, (as_field(name, written_type(kind)) for name, kind in types.items())))


def _merged(*layers: Sequence[Field]) -> tuple[Field, ...]:
    """Later types win. The order is that of first mention."""
    return tuple({field.name.lower(): field for layer in layers for field in layer}.values())


def with_unnamed_columns(mart: Mart, tables: Mapping[TableName, Columns]) -> dict[TableName, Columns]:
    """A table of unknown columns gains those that the mart reads and the test leaves out."""
    tables = dict(tables)
    analysed, project = mart.shared_tree(), mart.default_project
    while analysed and (candidates := [name for name, columns in tables.items() if columns.is_open]):
        shapes = {name: of_fields(columns.fields) for name, columns in tables.items()}
        traced = trace(analysed, mart.sql, mart.path, project, lambda name: shapes.get(name, unknown()))  # noqa: B023
        missing = (re.match(r"no column (\w+) in (.*?)\.(?: |$)", each.message) for each in traced.problems)
        for found in filter(None, missing):
            named = [name for name in candidates if name.short(project) in found[2].split(", ")]
            table = next((name for name in named or candidates if not find_field(tables[name].fields, found[1])), None)
            if table:
                tables[table] = replace(tables[table], fields=(*tables[table].fields, Field(found[1], "STRING")))
                break
        else:
            break
    return tables
