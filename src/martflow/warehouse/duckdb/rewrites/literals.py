"""1 is an INT64 and 1.5 a FLOAT64, unless it meets a NUMERIC. DuckDB reads a 32-bit integer and a decimal."""

import re

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.conversions import from_text
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.syntax import literal
from martflow.warehouse.duckdb.writer import Writer

_CARRYING = (
    exp.Alias,
    exp.Array,
    exp.Struct,
    exp.PropertyEQ,
    exp.Mul,
    exp.Add,
    exp.Sub,
    exp.If,
    exp.Case,
    exp.Coalesce,
)
_LIKE_A_DATE = re.compile(r"\d{4}-\d\d?-\d\d?\b|\d\d?:\d\d?:\d")
_WITH_A_ZONE = re.compile(r":[\d.]+ ?[+-]\d")


@rule(exp.Literal)
def typed_literal(node: exp.Literal, w: Writer) -> str | None:
    text, holder = node.name, node.parent
    while isinstance(holder, exp.Neg | exp.Paren):
        holder = holder.parent
    if node.is_string:
        # DuckDB coerces text to a date in a comparison, but in a UNION or an array it makes text of the date.
        is_carried = isinstance(holder, (*_CARRYING, exp.Select, exp.Tuple, exp.Greatest, exp.Least))
        has_zone = isinstance(holder, exp.Predicate) and _WITH_A_ZONE.search(text)
        kind = w.types.expected(node) if (is_carried or has_zone) and _LIKE_A_DATE.match(text) else t.STRING
        return from_text(literal(text), kind, node, w, text) if kind in t.TEMPORAL else None
    if text.isdigit():
        is_carried = isinstance(holder, _CARRYING) or (isinstance(holder, exp.Select) and node.arg_key == "expressions")
        if isinstance(holder, exp.Add | exp.Sub) and int(text) < 2**22:
            return None  # Only a 32-bit integer can be added to a DATE.
        return f"CAST({text} AS BIGINT)" if is_carried and int(text) < 2**63 else None
    if node.find_ancestor(exp.TableSample):
        return None
    kind = w.types.expected(node)
    if kind in (t.NUMERIC, t.BIGNUMERIC):
        return from_text(literal(text), kind, node, w, text)
    return text if "e" in text.lower() else f"{text}e0"


@rule(exp.HexString)
def hexadecimal(node: exp.HexString, w: Writer) -> str:
    return f"CAST({int(node.name, 16)} AS BIGINT)"
