"""Bit operators. sqlglot and DuckDB give them all one precedence, and DuckDB treats the sign apart."""

from collections.abc import Sequence

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.writer import Writer

_PRECEDENCE: dict[type[exp.Expr], int] = {
    exp.BitwiseOr: 0,
    exp.BitwiseXor: 1,
    exp.BitwiseAnd: 2,
    exp.BitwiseLeftShift: 3,
    exp.BitwiseRightShift: 3,
}
_FORMS: dict[type[exp.Expr], str] = {
    exp.BitwiseOr: "({} | {})",
    exp.BitwiseXor: "xor({}, {})",
    exp.BitwiseAnd: "({} & {})",
    exp.BitwiseLeftShift: "({} << {})",
    exp.BitwiseRightShift: "({} >> {})",
}


@rule(*_PRECEDENCE)
def operators(node: exp.Expr, w: Writer) -> str:
    """The chain leans left, so its weakest operator, the last of them, is found along that edge."""
    chain = [node]
    while type(chain[0].this) in _PRECEDENCE:
        chain.insert(0, chain[0].this)
    return _grouped(w.sql(chain[0].this), chain, t.BYTES if w.type(chain[0].this) == t.BYTES else t.INT64, w)


def _grouped(first: str, chain: Sequence[exp.Expr], kind: t.Type, w: Writer) -> str:
    if not chain:
        return cast(first, kind)
    at = min(reversed(range(len(chain))), key=lambda index: _PRECEDENCE[type(chain[index])])
    node = chain[at]
    is_shift = isinstance(node, exp.BitwiseLeftShift | exp.BitwiseRightShift)
    left = _grouped(first, chain[:at], kind, w)
    right = _grouped(w.sql(node.expression), chain[at + 1 :], t.INT64 if is_shift else kind, w)
    form = _FORMS[type(node)]

    def shifted(x: str, by: str) -> str:
        size = f"8 * octet_length({x})" if kind == t.BYTES else "64"
        value = _as_bits(form, x, f"CAST(CASE WHEN {by} > {size} THEN {size} ELSE {by} END AS INTEGER)", kind)
        return w.failing(node, f"{by} < 0", "bits cannot be shifted by a negative number.", value)

    def paired(x: str, y: str) -> str:
        message = "a bit operator takes BYTES of one length."
        value = _as_bits(form, x, f"CAST({y} AS BIT)", kind, if_empty=y)
        return w.failing(node, f"octet_length({x}) <> octet_length({y})", message, value)

    if is_shift or kind == t.BYTES:
        return using(shifted if is_shift else paired, left, right)
    return form.format(left, right)


def _as_bits(form: str, x: str, other: str, kind: t.Type, if_empty: str | None = None) -> str:
    """DuckDB has no string of no bits."""
    value = cast(form.format(f"CAST({x} AS BIT)", other), kind)
    return f"CASE WHEN octet_length({x}) = 0 THEN {if_empty or x} ELSE {value} END" if kind == t.BYTES else value


@rule(exp.BitwiseNot)
def inverted(node: exp.BitwiseNot, w: Writer) -> str | None:
    if w.type(node.this) != t.BYTES:
        return None
    return using(lambda x: _as_bits("(~{})", x, "", t.BYTES), w.sql(node.this))


@rule(exp.BitwiseCount)
def count_bits(node: exp.BitwiseCount, w: Writer) -> str:
    if w.type(node.this) == t.BYTES:
        return cast(f"bit_count(CAST({w.sql(node.this)} || unhex('00') AS BIT))", t.INT64)
    return cast(f"bit_count({cast(w.sql(node.this), t.INT64)})", t.INT64)
