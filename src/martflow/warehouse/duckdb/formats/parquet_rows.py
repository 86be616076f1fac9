"""Parquet, which carries its own types."""

import re
from typing import Any

from martflow.warehouse.duckdb.formats.reading import Reading, file_literal, refuse
from martflow.warehouse.duckdb.formats.text_values import unfilled
from martflow.warehouse.duckdb.syntax import column_type, field_of, identifier, literal

_NARROW = re.compile(r"\b(FLOAT|U?(TINYINT|SMALLINT|INTEGER))\b")


def read_parquet(reading: Reading) -> str:
    rows = f"read_parquet({file_literal(reading.root / reading.path)}, hive_partitioning = false)"
    relation = reading.cursor.sql(f"SELECT * FROM {rows}")
    if not reading.schema:
        return f"SELECT {', '.join(map(_widened, relation.columns, relation.types))} FROM {rows}"
    columns = []
    for field, position in zip(reading.schema, reading.match_schema(reading.schema, relation.columns, 1), strict=True):
        stored, value = f"c{position}", f"TRY_CAST(c{position} AS {column_type(field)})"
        fix = literal(f"', which is no {field.declared_type}. Correct the type in {reading.schema_name}.")
        failure = refuse(literal(f"{field.name} has '"), f"left({stored}::VARCHAR, 80)", fix)
        # A value that does not survive the way back was rounded or cut.
        same = f"TRY_CAST({value} AS {relation.types[position]}) IS NOT DISTINCT FROM {stored}"
        checked = f"CASE WHEN {same} THEN {value} ELSE {failure} END"
        if field.mode == "REQUIRED":
            checked = f"coalesce({checked}, {refuse(literal(unfilled(field.name)))})"
        columns.append(f"{checked} AS {identifier(field.name)}")
    aliases = ", ".join(f"c{position}" for position in range(len(relation.columns)))
    return f"SELECT {', '.join(columns)} FROM (SELECT 1 AS line, * FROM {rows} AS stored({aliases}))"


def _widened(name: str, stored: Any) -> str:
    """BigQuery computes in 64 bits, whatever the file holds."""
    column = identifier(name)
    return (
        f"CAST({column} AS {column_type(field_of(name, stored))}) AS {column}"
        if _NARROW.search(str(stored))
        else column
    )
