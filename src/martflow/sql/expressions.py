"""The type of an expression. It is UNKNOWN unless it is sure."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery

from martflow.sql import signatures
from martflow.sql import types as t
from martflow.sql.meanings import Meaning, field_of
from martflow.sql.references import RUN_DATE
from martflow.sql.syntax import first_select, left_operands, output_name
from martflow.sql.types import Member, Type, array_of, struct_of, supertype, unknown, written_type

if TYPE_CHECKING:
    from martflow.sql.resolver import Resolver

_TEXT, _INTEGER, _FRACTION = (replace(kind, literal=True) for kind in (t.STRING, t.INT64, t.FLOAT64))


def infer(node: exp.Expr, r: Resolver) -> Type:
    if isinstance(node, (exp.Column, exp.Dot)):
        return _path(node, r)
    for earlier in left_operands(node, signatures.CHAINED):
        r.of(earlier)
    kind = _by_signature(node, r) or _special(node, r)
    return _without_members(kind) if type(node) in signatures.SCALAR else kind


def _without_members(kind: Type) -> Type:
    """Then UNNEST of it brings no further names into sight."""
    if kind.name == "ARRAY":
        return array_of(_without_members(kind.element))
    return Type(kind.name, reach=kind.total) if kind.name == "UNKNOWN" else kind


def _path(path: exp.Expr, r: Resolver) -> Type:
    """A star at its end is left for the caller to expand."""
    node = path
    fields: list[exp.Expr] = []
    while isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier | exp.Star):
        fields[:0] = [] if isinstance(node.expression, exp.Star) else [node.expression]
        node = node.this
    if node is path and isinstance(node, exp.Dot):
        return t.UNKNOWN  # A call, such as `dataset.function(x)`.
    if not isinstance(node, exp.Column):
        return field_of(Meaning(r.of(node), output_name(node) or "the value"), fields, r)
    if node.meta_get("quoted_column"):
        return unknown(r.doubt)  # `project.dataset.table`.column: sqlglot forgets where the table ends.
    return r.value(node, [part for part in node.parts if type(part) is not exp.Star] + fields)


def _by_signature(node: exp.Expr, r: Resolver) -> Type | None:
    kind = type(node)
    if fixed := signatures.FIXED.get(kind):
        return fixed
    if kind in signatures.LIKE_FIRST:
        first = r.of(node.this)
        return first if isinstance(node, exp.Paren | exp.Neg | exp.Alias) else first.settled()
    if kind in signatures.BITWISE:
        return t.BYTES if r.of(node.this) == t.BYTES else t.INT64
    if kind in signatures.MEETING:
        return _met(node, r)
    if kind in signatures.FRACTIONAL:
        return _fractional(r.of(node.this))
    if default := signatures.TEMPORAL.get(kind):
        given = r.of(node.this)
        if given == t.DATE and default != t.DATE:
            return t.DATETIME
        return default if given in (t.STRING, t.NULL) else given
    return array_of(r.of(node.this).settled()) if kind in signatures.COLLECTING else None


def _met(node: exp.Expr, r: Resolver) -> Type:
    keys = signatures.MEETING[type(node)]
    sides = [r.of(each) for each in node.iter_expressions() if each.arg_key in keys]
    if isinstance(node, exp.Add | exp.Sub) and not all(side in t.NUMBERS for side in sides):
        moment = next((side for side in sides if side in t.TEMPORAL), None)
        if moment and t.INTERVAL in sides:
            return t.DATETIME if moment == t.DATE else moment
        if moment and t.INT64 in sides:
            return moment
        if moment and isinstance(node, exp.Sub) and sides[1] not in (t.UNKNOWN, t.NULL):
            return t.INTERVAL
        if moment or t.STRING in sides or {*sides} == {t.INTERVAL, t.UNKNOWN}:
            return t.UNKNOWN  # The other side decides between a point in time and an interval.
    elif isinstance(node, exp.Mul | exp.Div) and t.INTERVAL in sides:
        return t.INTERVAL
    # A branch of a CASE has yet to meet the others, so its literal can still give way.
    met = supertype(sides) if node.arg_key == "ifs" else supertype(sides).settled()
    return _fractional(met) if isinstance(node, signatures.DIVIDING) else met


def _special(node: exp.Expr, r: Resolver) -> Type:
    match node:
        case exp.Literal() | exp.RawString():
            is_text = isinstance(node, exp.RawString) or node.is_string
            return _TEXT if is_text else _INTEGER if node.name.isdigit() else _FRACTION
        case exp.Parameter():
            return t.DATE if node.name.lower() == RUN_DATE else t.UNKNOWN
        case exp.Cast():
            return written_type(node.to)
        case exp.Bracket():
            whole, index = r.of(node.this), node.expressions[0]
            if whole.name == "STRUCT" and index.is_int and not whole.is_open:
                position = int(index.to_py()) - (node.args.get("offset") or 0)
                if 0 <= position < len(whole.parts):
                    return whole.parts[position].reached(whole.reach.deciding)
            return whole if whole == t.JSON else whole.element.settled()
        case exp.Struct() | exp.Tuple():
            return struct_of(_field(each, r) for each in node.expressions)
        case exp.PropertyEQ() | exp.Kwarg():
            return r.of(node.expression)
        case exp.Array():
            return array_of(supertype(map(r.of, node.expressions)))
        case exp.Unnest() | exp.Distinct():
            return r.of(next(iter(node.expressions), None))
        case exp.Query():
            return _subquery(node, r)
        case exp.GenerateSeries():
            return array_of(supertype(map(r.of, node.iter_expressions())).settled())
        case exp.Extract():
            part = node.this.name.upper()
            return Type(part) if part in ("DATE", "TIME", "DATETIME") else t.INT64
        case exp.Concat() | exp.DPipe():
            first = next((kind for kind in map(r.of, node.iter_expressions()) if kind != t.UNKNOWN), t.UNKNOWN)
            return first if first in (t.BYTES, t.UNKNOWN) or first.name == "ARRAY" else t.STRING
        case exp.PercentileCont():
            # Exact only if both arguments are: 0.5 does not give way here.
            sides = (r.of(node.this), r.of(node.expression))
            return supertype(sides) if {*sides} <= {t.NUMERIC, t.BIGNUMERIC} else t.FLOAT64
        case exp.ArrayFirst() | exp.ArrayLast():
            return r.of(node.this).element.settled()
        case exp.ArrayToString():
            return t.BYTES if r.of(node.expression) == t.BYTES else t.STRING
        case exp.ApproxTopK():
            return array_of(struct_of((("value", r.of(node.this)), ("count", t.INT64))))
        case exp.JSONFormat():
            return t.JSON if node.args.get("to_json") else t.STRING
        case exp.Anonymous():
            return r.returned(node) or _built_in(node, r)
        case exp.Predicate() | exp.Connector() | exp.Not():
            return t.BOOL
    return written_type(BigQuery.EXPRESSION_METADATA.get(type(node), {}).get("returns"))


def _built_in(call: exp.Anonymous, r: Resolver) -> Type:
    """Of the functions that sqlglot does not know."""
    name = call.name.upper()
    if name in signatures.BUCKETS and call.expressions:
        given = r.of(call.expressions[0])
        return given if given in t.TEMPORAL else Type(name.removesuffix("_BUCKET"))
    if name in signatures.LIKE_ARGUMENTS:
        return supertype(map(r.of, call.expressions)).settled()
    return t.NULL if name == "ERROR" else t.UNKNOWN


def _subquery(query: exp.Query, r: Resolver) -> Type:
    rows = r.rows(query)
    if first_select(query).args.get("kind"):  # AS STRUCT or AS VALUE
        return replace(rows, parts=tuple(part.settled() for part in rows.parts))
    is_one_column = len(rows.parts) == 1 and not rows.is_open
    return rows.parts[0].settled().reached(rows.reach.deciding) if is_one_column else unknown(rows.total)


def _fractional(kind: Type) -> Type:
    return t.FLOAT64 if kind in (t.INT64, t.NULL) else kind.settled()


def _field(value: exp.Expr, r: Resolver) -> Member:
    """In `(a, b)` the fields have no names."""
    if isinstance(value, exp.PropertyEQ):
        return value.name, r.of(value.expression)
    return output_name(value) if isinstance(value.parent, exp.Struct) else "", r.of(value)
