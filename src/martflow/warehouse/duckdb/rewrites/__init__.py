"""Rules that make DuckDB give BigQuery's answer, or say that it cannot. One module to a kind of difference.

Each module has its rows in docs/local-sql.md, and its cases in tests/cases/rewrites/.
"""

from martflow.warehouse.duckdb.rewrites import (  # noqa: F401
    aggregates,
    arguments,
    arithmetic,
    arrays,
    binary,
    bits,
    casts,
    comparisons,
    date_arithmetic,
    date_formats,
    date_parts,
    functions,
    json_values,
    literals,
    names,
    normalization,
    overflow,
    patterns,
    pivots,
    printf,
    select_lists,
    set_operations,
    strings,
    structs,
    time_zones,
    unnest,
)
from martflow.warehouse.duckdb.rewrites.registry import RULES

__all__ = ["RULES"]
