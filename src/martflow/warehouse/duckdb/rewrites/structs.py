"""Structs meet by position in BigQuery, and by name in DuckDB."""

from collections.abc import Iterable

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.signatures import FIXED, MEETING, TEMPORAL
from martflow.sql.syntax import is_grouping_key
from martflow.warehouse.duckdb.query_types import fits_itself
from martflow.warehouse.duckdb.rewrites.casts import converted
from martflow.warehouse.duckdb.rewrites.comparisons import compared, without_nan
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import isolated, member, packed, quantified, using
from martflow.warehouse.duckdb.writer import Writer

_SCALARS = {exp.Literal, exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Sum, exp.Concat, *FIXED, *TEMPORAL}
_NOT_VALUES = (exp.Any, exp.All, exp.Pivot, exp.PivotAlias, exp.Values)


@rule(exp.Struct, exp.Tuple)
def struct(node: exp.Expr, w: Writer) -> str | None:
    if isinstance(node, exp.Tuple):
        is_list = isinstance(node.parent, _NOT_VALUES) or (node.parent and isinstance(node.parent.parent, exp.Pivot))
        if is_list or is_grouping_key(node):
            return None
    if not node.expressions:
        w.refuse(node, "a struct with no fields")
    kind = w.types.expected(node)
    if kind.name != "STRUCT" or len(kind.parts) != len(node.expressions):
        kind = w.types.of(node)
    if len({key.lower() for key in kind.keys}) < len(kind.keys):
        w.refuse(node, "a struct with two fields of one name", "Rename one.")
    values = (each.expression if isinstance(each, exp.PropertyEQ) else each for each in node.expressions)
    return packed(kind.keys, [fitted(each, w) or w.sql(each) for each in values])


def fitted(node: exp.Expr, w: Writer) -> str | None:
    """The value with the field names that its place expects, if it has others."""
    if fits_itself(node) or _is_scalar(node):
        return None
    given = w.types.of(node)
    if not field_names(given) or field_names(given) == field_names(expected := w.types.expected(node)):
        return None
    return converted(w.sql(node), given, expected)


def _is_scalar(node: exp.Expr) -> bool:
    """Plainly so, which spares most queries a schema."""
    if isinstance(node, exp.Cast):
        return not t.written_type(node.to).parts
    return type(node) in _SCALARS and not isinstance(node, exp.Null)


@rule(exp.If, exp.Case, exp.Coalesce, exp.Nullif, exp.Lag, exp.Lead, exp.NullSafeEQ, exp.NullSafeNEQ, first=True)
def branches(node: exp.Expr, w: Writer) -> None:
    keys = MEETING.get(type(node), ("this", "expression"))
    values = [each for each in node.iter_expressions() if each.arg_key in keys and not isinstance(each, exp.Null)]
    if not any(map(_is_scalar, values)):
        for each in values:
            if renamed := fitted(each, w):
                w.put(each, renamed)
    if isinstance(node, exp.Case) and node.this and not _is_scalar(node.this):
        for when in (each.this for each in node.args["ifs"] if not _is_scalar(each.this)):
            w.put(when, by_position(when, w.types.of(node.this), w))


def by_position(node: exp.Expr, wanted: t.Type, w: Writer) -> str:
    """A value with the field names of another type."""
    given = _type_as_written(node, w) if field_names(wanted) else wanted
    return w.sql(node) if field_names(given) in ([], field_names(wanted)) else converted(w.sql(node), given, wanted)


@rule(exp.EQ, exp.NEQ, exp.In)
def compare(node: exp.Expr, w: Writer) -> str | None:
    """(a, NULL) = (a, NULL) is NULL, field by field. DuckDB says true."""
    if isinstance(node.parent, exp.Pivot) or any(map(_is_scalar, node.iter_expressions())):
        return None
    kind = w.types.of(node.this)
    if kind.name != "STRUCT":
        return None
    left = _type_as_written(node.this, w)
    if array := node.args.get("unnest"):
        element = _type_as_written(array.expressions[0], w).element

        def among(x: str, values: str) -> str:
            return quantified(f"list_transform({values}, lambda _each: {_equal(x, left, '_each', element)})", "true")

        return isolated(among, w.sql(node.this), w.sql(array.expressions[0]))
    if rows := node.args.get("query"):
        columns = [value for value, _ in _leaves("_row", w.types.of(rows))]
        leaves = _leaves(w.sql(node.this), left)
        fields = [without_nan(value, node, "IN", w) if its == t.FLOAT64 else value for value, its in leaves]
        if len(columns) != len(fields):
            return None
        return f"(({', '.join(fields)}) IN (SELECT {', '.join(columns)} FROM {w.sql(rows)} AS _rows(_row)))"
    others = node.expressions if isinstance(node, exp.In) else [node.expression]
    if not others or any(len(w.types.of(each).parts) != len(left.keys) for each in others):
        return None

    def body(x: str, *values: str) -> str:
        pairs = zip(values, others, strict=True)
        return " OR ".join(_equal(x, left, y, _type_as_written(other, w)) for y, other in pairs)

    equal = using(body, w.sql(node.this), *map(w.sql, others))
    return f"(NOT ({equal}))" if isinstance(node, exp.NEQ) else f"({equal})"


@rule(exp.Join)
def shared_columns(node: exp.Join, w: Writer) -> None:
    for key in node.args.get("using") or ():
        sides = [w.types.star(side).named(key.name) for side in w.types.scopes.frames[id(node)].inputs]
        if _differ_in_names(kind for side in sides for kind in side):
            w.refuse(key, f"USING ({key.name}), whose fields have other names on each side", "Join with ON.")


@rule(exp.Pivot)
def stacked_columns(node: exp.Pivot, w: Writer) -> None:
    sets = [list(each.find_all(exp.Column, bfs=False)) for each in node.args["fields"][0].expressions]
    if node.unpivot and any(_differ_in_names(map(w.types.of, columns)) for columns in zip(*sets, strict=False)):
        w.refuse(node, "an UNPIVOT of structs whose fields have other names", "CAST them to one type.")


def _differ_in_names(kinds: Iterable[t.Type]) -> bool:
    return len({tuple(names) for names in map(field_names, kinds) if names}) > 1


def _leaves(value: str, kind: t.Type) -> list[tuple[str, t.Type]]:
    if kind.name != "STRUCT":
        return [(value, kind)]
    return [leaf for key, part in zip(kind.keys, kind.parts, strict=True) for leaf in _leaves(member(value, key), part)]


def _equal(x: str, left: t.Type, y: str, right: t.Type) -> str:
    if left.name != "STRUCT" or len(left.keys) != len(right.keys):
        return compared(x, "=", y) if left == t.FLOAT64 else f"{x} = {y}"
    fields = zip(left.keys, left.parts, right.keys, right.parts, strict=True)
    return f"({' AND '.join(_equal(member(x, a), one, member(y, b), other) for a, one, b, other in fields)})"


def _type_as_written(node: exp.Expr, w: Writer) -> t.Type:
    return w.types.expected(node) if fits_itself(node) else w.types.of(node)


def field_names(kind: t.Type) -> list[str]:
    return [*map(str.lower, kind.keys), *(name for part in kind.parts for name in field_names(part))]
