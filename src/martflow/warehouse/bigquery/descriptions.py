"""The descriptions of a table and its columns. One that martflow has not written is left as it is."""

from typing import Any

from martflow.project.column_settings import ColumnPath
from martflow.project.marts import Mart
from martflow.warehouse.bigquery.schemas import by_path, columns_of
from martflow.warehouse.descriptions import digest_of, given_by


def descriptions_of(table: Any) -> dict[ColumnPath, str]:
    columns = by_path([field.to_api_repr() for field in table.schema])
    return {
        path: text
        for path, each in [((), {"description": table.description}), *columns]
        if (text := each.get("description"))
    }


def changed_descriptions(table: Any, mart: Mart) -> dict[ColumnPath, str]:
    """An empty one takes the place of each that martflow gave, and the project no longer does."""
    held = descriptions_of(table)
    outdated = {path: "" for path, text in held.items() if digest_of(path, text) in mart.described}
    return {path: text for path, text in (outdated | given_by(mart)).items() if text != held.get(path, "")}


def apply_descriptions(table: Any, mart: Mart) -> list[str]:
    """Returns the changed properties."""
    return _describe(table, changed_descriptions(table, mart))


def copy_descriptions(old: Any, table: Any) -> list[str]:
    held = descriptions_of(table)
    return _describe(table, {path: text for path, text in descriptions_of(old).items() if path not in held})


def _describe(table: Any, texts: dict[ColumnPath, str]) -> list[str]:
    changed, columns = [], columns_of(table) if texts else []
    if () in texts:
        table.description = texts[()] or None
        changed.append("description")
    if described := [(column, texts[path]) for path, column in by_path(columns) if path in texts]:
        for column, text in described:
            column["description"] = text
        table.schema = columns
        changed.append("schema")
    return changed
