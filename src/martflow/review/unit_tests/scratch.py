"""A DuckDB in memory that holds a few tables, and runs a mart's SQL on them."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import duckdb

from martflow.problems import WarehouseError
from martflow.project.marts import Mart
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.warehouse.duckdb.database import explain
from martflow.warehouse.duckdb.failures import explain_failure
from martflow.warehouse.duckdb.python_functions import add_python_functions
from martflow.warehouse.duckdb.syntax import (
    catalog_of,
    column_list,
    column_type,
    field_of,
    identifier,
    literal,
    qualified,
)
from martflow.warehouse.duckdb.translate import translate
from martflow.warehouse.protocol import Query

Row = dict[str, Any]


class Scratch:
    """It is also the catalog that the translation asks. Its methods raise WarehouseError."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
        add_python_functions(self._connection)
        self._tables: dict[TableName, Sequence[Field]] = {}

    def close(self) -> None:
        self._connection.close()

    def put(self, name: TableName, fields: Sequence[Field], rows: Sequence[Row] = ()) -> None:
        catalog = identifier(catalog_of(name.project))
        values = ", ".join(f"({', '.join(_literal(row[each.name], each) for each in fields)})" for row in rows)
        try:
            self._connection.execute(
                f"ATTACH IF NOT EXISTS ':memory:' AS {catalog}; "
                f"CREATE SCHEMA IF NOT EXISTS {catalog}.{identifier(name.dataset)}; "
                f"CREATE OR REPLACE TABLE {qualified(name)} ({column_list(fields)})"
            )
            if rows:
                self._connection.execute(f"INSERT INTO {qualified(name)} VALUES {values}")
        except duckdb.Error as error:
            raise WarehouseError(f"{name} cannot be filled: {explain(error)}") from None
        self._tables[name] = fields

    def run(self, mart: Mart, run_date: date, fetch: bool = True) -> tuple[tuple[Field, ...], list[Row]]:
        query = Query(mart.sql, {"run_date": run_date}, mart.path)
        translation = translate(query, mart.default_project, self)
        if translation.unstorable:
            raise WarehouseError.of(translation.unstorable)
        with self._connection.cursor() as cursor:
            try:
                translation.prepare(cursor)
                relation = cursor.sql(translation.select)
                rows = relation.fetchall() if fetch else []
                fields = tuple(map(field_of, relation.columns, relation.types))
            except duckdb.Error as error:
                raise explain_failure(error, query, translation.select) from None
        return fields, [dict(zip((each.name for each in fields), row, strict=True)) for row in rows]

    def resolve(self, name: TableName) -> list[TableName]:
        return sorted(filter(name.matches, self._tables))

    def fields(self, name: TableName) -> Sequence[Field]:
        return self._tables[name]

    def dataset(self, project: str, dataset: str) -> Mapping[TableName, str]:
        return {name: "TABLE" for name in self._tables if name.project == project and dataset in ("", name.dataset)}

    def explain_missing(self, name: TableName) -> str:
        return f"no table {name}."


def _literal(value: Any, field: Field) -> str:
    return f"CAST({_untyped(value, field)} AS {column_type(field)})"


def _untyped(value: Any, field: Field) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return f"[{', '.join(_literal(each, Field(field.name, field.type, fields=field.fields)) for each in value)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(each.name)}: {_literal(value[each.name], each)}' for each in field.fields)}}}"
    return f"from_hex('{value.hex()}')" if isinstance(value, bytes) else literal(str(value))
