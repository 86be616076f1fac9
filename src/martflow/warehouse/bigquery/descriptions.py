"""The descriptions of a table and its columns. One that the project does not give is left as it is."""

from collections.abc import Iterator, Sequence
from typing import Any

from martflow.problems import cut
from martflow.project.column_settings import ColumnPath, descriptions_in
from martflow.project.marts import Mart

_LONGEST_OF_A_COLUMN = 1024
"""BigQuery refuses a longer one, and with it the labels in the same request."""


def _wanted(mart: Mart) -> dict[ColumnPath, str]:
    columns = {path: cut(text, _LONGEST_OF_A_COLUMN) for path, text in descriptions_in(mart.settings.columns).items()}
    return columns | ({(): mart.settings.description} if mart.settings.description else {})


def _fields(schema: Sequence[dict[str, Any]], above: ColumnPath = ()) -> Iterator[tuple[ColumnPath, dict[str, Any]]]:
    for field in schema:
        path = (*above, field["name"].lower())
        yield path, field
        yield from _fields(field.get("fields") or (), path)


def descriptions_of(table: Any) -> dict[ColumnPath, str]:
    fields = _fields([field.to_api_repr() for field in table.schema])
    return {
        path: text
        for path, each in [((), {"description": table.description}), *fields]
        if (text := each.get("description"))
    }


def apply_descriptions(table: Any, mart: Mart) -> list[str]:
    """Returns the changed properties."""
    wanted, changed = _wanted(mart), set[str]()
    if wanted.get((), table.description) != table.description:
        table.description = wanted[()]
        changed.add("description")
    schema = [field.to_api_repr() for field in table.schema]
    for path, field in _fields(schema):
        if path in wanted and field.get("description") != wanted[path]:
            field["description"] = wanted[path]
            changed.add("schema")
    if "schema" in changed:
        table.schema = schema
    return sorted(changed)
