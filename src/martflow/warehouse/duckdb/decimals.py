"""Exact arithmetic where DuckDB would use floats. Its widest decimal holds only a part of BIGNUMERIC's digits."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer

DECIMALS = {t.NUMERIC: 9, t.BIGNUMERIC: 38}
_HELD = r"-?\d{1,20}\.\d{18}0*"
_TOO_WIDE = "a BIGNUMERIC with over 20 digits before its point or 18 after it. Use NUMERIC or FLOAT64 for "


def decimal_text(operation: str, kind: t.Type, x: str, y: str = "0") -> str:
    """The result as BigQuery rounds it, or NULL where there is none."""
    return f"martflow_decimal('{operation}', CAST({x} AS VARCHAR), CAST({y} AS VARCHAR), {DECIMALS[kind]})"


def from_decimal_text(text: str, kind: t.Type, node: exp.Expr, w: Writer) -> str:
    if kind == t.NUMERIC:
        return cast(text, kind)

    def held(x: str) -> str:
        shown = f"rtrim(rtrim({x}, '0'), '.')"
        return w.refusing(node, f"NOT regexp_full_match({x}, '{_HELD}')", _TOO_WIDE, cast(x, kind), shown)

    return using(held, text)


def exactly(operation: str, kind: t.Type, node: exp.Expr, w: Writer, *operands: str) -> str:
    return from_decimal_text(decimal_text(operation, kind, *operands), kind, node, w)
