"""NaN equals nothing and sorts first, where in DuckDB it equals itself and sorts last. Text is no number."""

from collections.abc import Iterable

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.scopes import alias_of
from martflow.sql.syntax import first_select, star_of
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.traits import is_volatile
from martflow.warehouse.duckdb.writer import Writer

_OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.LT: ">",
    exp.LTE: ">=",
}
_ADVICE = "Leave it out with IS_NAN."


def may_be_nan(node: exp.Expr, w: Writer) -> bool:
    return not (node.is_number or isinstance(node, exp.Rand)) and w.type(node) == t.FLOAT64


def compared(x: str, operator: str, y: str) -> str:
    """With =, > or >=, which DuckDB gets wrong only if NaN is on the left."""
    return f"({x} {operator} {y} AND NOT (isnan({x}) AND {y} IS NOT NULL))"


def without_nan(value: str, node: exp.Expr, place: str, w: Writer) -> str:
    return using(lambda x: w.refusing(node, f"isnan({x})", f"NaN in {place}. {_ADVICE}", x), value)


def _require_alike(node: exp.Expr, kinds: Iterable[t.Type], w: Writer) -> None:
    kinds = list(kinds)
    if t.STRING in kinds and (number := next((kind for kind in kinds if kind in t.NUMBERS), None)):
        advice = "CAST one side or, if a file in data/ was read with the wrong type, give it a schema."
        w.reject(node, f"BigQuery cannot compare STRING with {number.name}. {advice}")


@rule(*_OPERATORS, first=True)
def compare(node: exp.Expr, w: Writer) -> str | None:
    left, right = (node.expression, node.this) if isinstance(node, exp.LT | exp.LTE) else (node.this, node.expression)
    _require_alike(node, map(w.types.of, (left, right)), w)
    operator = _OPERATORS[type(node)]
    if not may_be_nan(left, w) or (operator == "=" and not may_be_nan(right, w)):
        return None
    x, y = w.sql(left), w.sql(right)
    # In a lambda, the key of a join would be hidden from DuckDB.
    is_key = isinstance(node, exp.EQ) and node.find_ancestor(exp.Join) and not is_volatile(node)
    test = compared(x, operator, y) if is_key else using(lambda a, b: compared(a, operator, b), x, y)
    return f"(NOT {test})" if isinstance(node, exp.NEQ) else test


@rule(exp.Between)
def between(node: exp.Between, w: Writer) -> str | None:
    operands = (node.this, node.args["low"], node.args["high"])
    _require_alike(node, map(w.types.of, operands), w)
    if not may_be_nan(node.args["high"], w):
        return None
    return using(lambda x, a, b: f"({compared(x, '>=', a)} AND {compared(b, '>=', x)})", *map(w.sql, operands))


@rule(exp.In, exp.Nullif, exp.Case, first=True)
def among(node: exp.Expr, w: Writer) -> None:
    if not node.this or isinstance(node.parent, exp.Pivot):
        return
    others = [each.this for each in node.args.get("ifs") or ()] or [
        each for each in node.iter_expressions() if each is not node.this
    ]
    kinds = (w.types.of(each).element if isinstance(each, exp.Unnest) else w.types.of(each) for each in others)
    _require_alike(node, (w.types.of(node.this), *kinds), w)
    if not all(each.is_number for each in others) and may_be_nan(node.this, w):
        w.put(node.this, without_nan(w.sql(node.this), node, "IN, NULLIF or a CASE of one value", w))


@rule(exp.Join, first=True)
def joined_using(node: exp.Join, w: Writer) -> None:
    for key in node.args.get("using") or ():
        sides = [w.types.star(side).named(key.name) for side in w.types.scopes.frames[id(node)].inputs]
        _require_alike(key, (kind for side in sides for kind in side), w)
        if all(t.FLOAT64 in side for side in sides) and isinstance(node.this, exp.Table | exp.Subquery):
            kept = w.refusing(key, f"isnan({identifier(key.name)})", f"NaN in USING. {_ADVICE}", "true")
            alias = f" AS {identifier(alias_of(node.this))}" if alias_of(node.this) else ""
            w.put(node.this, f"(SELECT * FROM {w.text(node.this)} WHERE {kept}){alias}")


@rule(exp.Greatest, exp.Least)
def extreme(node: exp.Expr, w: Writer) -> str:
    """NULL if any value is, and else NaN if any is."""
    kind = w.type(node)

    def body(*values: str) -> str:
        value = f"{node.key}({', '.join(values)})"
        if kind == t.FLOAT64 and isinstance(node, exp.Least):
            value = f"-greatest({', '.join(f'-({each})' for each in values)})"
        return f"CASE WHEN {' AND '.join(f'{each} IS NOT NULL' for each in values)} THEN {value} END"

    return using(body, *(cast(w.sql(each), kind) for each in node.iter_expressions()))


@rule(exp.Ordered)
def sort_key(node: exp.Ordered, w: Writer) -> str | None:
    key, query = node.this, node.parent and node.parent.parent
    kind, value = w.types.of(key), None
    if isinstance(query, exp.Query) and not key.is_int:
        item = w.types.selected_as(key) if isinstance(key, exp.Column) and not key.table else None
        value = item.unalias() if item else None
    elif isinstance(query, exp.Query) and 0 < (number := int(key.to_py())) <= len(columns := w.types.columns(query)):
        column = columns[number - 1]
        kind = column.type
        if kind == t.FLOAT64 and query is first_select(query) and column.node and not star_of(column.node):
            value = column.node.unalias()
        elif kind == t.FLOAT64:
            return ordering(identifier(column.name), kind, node)
    # An alias of RAND() can only be a key as it stands.
    return (
        ordering(w.sql(value or key), kind, node) if kind == t.FLOAT64 and not (value and is_volatile(value)) else None
    )


def ordering(value: str, kind: t.Type, key: exp.Expr) -> str:
    """The other way round by its negative, a float has NaN where BigQuery puts it."""
    is_descending = bool(key.args.get("desc"))
    if kind == t.FLOAT64:
        value, is_descending = f"-({value})", not is_descending
    return f"{value} {'DESC' if is_descending else 'ASC'} NULLS {'FIRST' if key.args.get('nulls_first') else 'LAST'}"
