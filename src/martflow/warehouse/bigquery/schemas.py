"""A table's schema as the API has it, with every property that the client does not know."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from martflow.project.column_settings import ColumnPath

Column = dict[str, Any]


def columns_of(table: Any) -> list[Column]:
    """A copy, which may be edited and assigned to `table.schema`."""
    return deepcopy([field.to_api_repr() for field in table.schema])


def by_path(columns: Sequence[Column], above: ColumnPath = ()) -> Iterator[tuple[ColumnPath, Column]]:
    for column in columns:
        path = (*above, column["name"].lower())
        yield path, column
        yield from by_path(column.get("fields") or (), path)
