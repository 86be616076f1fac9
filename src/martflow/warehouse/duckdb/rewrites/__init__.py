"""Rules that make DuckDB give BigQuery's answer, or say that it cannot. One module to a kind of difference.

Each module has its cases in tests/cases/rewrites/. docs/local-sql.md sums up what they refuse.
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
