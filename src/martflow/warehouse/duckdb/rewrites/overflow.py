"""FLOAT64 arithmetic fails where finite values give an infinite one."""

from collections.abc import Iterator

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.syntax import grouping_keys
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import using
from martflow.warehouse.duckdb.writer import Writer

_OPERATORS = (exp.Add, exp.Sub, exp.Mul)
_LINKS = (*_OPERATORS, exp.Paren, exp.Neg)


@rule(*_OPERATORS)
def chain(node: exp.Expr, w: Writer) -> str | None:
    """Once infinite, a sum or a product never gets finite again, so only the whole of a chain is checked."""
    if w.type(node) != t.FLOAT64 or not _is_whole(node, w):
        return None
    operands = list(_operands(node, w))

    def body(*values: str) -> str:
        for operand, value in zip(operands, values, strict=True):
            w.put(operand, value)
        result = f"({w.text(node)})"
        floats = (value for each, value in zip(operands, values, strict=True) if w.types.of(each) == t.FLOAT64)
        overflows = " AND ".join([f"NOT isfinite({result})", *(f"isfinite({each})" for each in floats)])
        return w.failing(node, overflows, "the result overflows FLOAT64.", result)

    return using(body, *map(w.sql, operands))


def _is_whole(node: exp.Expr, w: Writer) -> bool:
    """A key of GROUP BY must be written in the same way wherever it stands."""
    around = node.parent
    while isinstance(around, exp.Paren | exp.Neg):
        around = around.parent
    if not isinstance(around, _OPERATORS) or w.types.of(around) != t.FLOAT64:
        return True
    select = node.parent_select
    return bool(select) and any(node == key.unnest() for key in grouping_keys(select or node))


def _operands(node: exp.Expr, w: Writer) -> Iterator[exp.Expr]:
    def is_operand(each: exp.Expr) -> bool:
        return not isinstance(each, _LINKS) or w.is_rewritten(each) or w.types.of(each) != t.FLOAT64

    return filter(is_operand, node.dfs(prune=is_operand))
