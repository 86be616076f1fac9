"""SQL that hashes rows. The numbers differ between warehouses, so compare only those of one warehouse."""

from collections.abc import Sequence

from martflow.sql.names import quoted

_LOW_40_BITS = 2**40 - 1


def row_hash(columns: Sequence[str], alias: str) -> str:
    """A NUMERIC expression that hashes these columns of the row called `alias`. It is never NULL.

    Its SUM stands for a set of rows in any order, counts a repeated row again, and cannot overflow. The names and the
    order of the columns count. Run it in a `Query` with `is_own`.
    """
    if not columns:
        return "CAST(0 AS NUMERIC)"
    values = ", ".join(f"{alias}.{quoted(column)}" for column in columns)
    return f"CAST(FARM_FINGERPRINT(TO_JSON_STRING(STRUCT({values}))) & {_LOW_40_BITS} AS NUMERIC)"
