"""CAST and SAFE_CAST."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.calendar_sql import to_civil
from martflow.warehouse.duckdb.conversions import as_text, from_text
from martflow.warehouse.duckdb.decimals import decimal_text, from_decimal_text
from martflow.warehouse.duckdb.query_types import fits_itself
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, isolated, member, packed, spelled, using
from martflow.warehouse.duckdb.writer import Writer


@rule(exp.DataType)
def type_name(node: exp.DataType, w: Writer) -> str | None:
    """INT and NUMERIC are narrower in DuckDB."""
    kind = t.written_type(node)
    return None if "UNKNOWN" in spelled(kind) else spelled(kind)


@rule(exp.Cast, exp.TryCast)
def convert(node: exp.Cast, w: Writer) -> str | None:
    target = t.written_type(node.to)
    if node.args.get("format"):
        return None
    if "UNKNOWN" in spelled(target) or any(
        each.is_type("geography", "range") for each in node.to.find_all(exp.DataType)
    ):
        w.refuse(node, f"a cast to {node.to.sql('bigquery')}")
    if isinstance(node.this, exp.Array | exp.Struct | exp.Tuple) or (target.parts and fits_itself(node.this)):
        return cast(w.sql(node.this), target)  # Its parts have taken their names and types from the target.
    given = w.type(node.this)
    if t.INTERVAL in (given, target) and t.STRING in (given, target):
        w.refuse(node, "a cast between INTERVAL and STRING")

    def body(value: str) -> str:
        if given == t.STRING:
            return from_text(value, target, node, w, w.constant(node.this))
        if (given, target) == (t.FLOAT64, t.BIGNUMERIC) and not given.literal:
            return using(lambda x: _from_float(x, node, w), value)
        return converted(value, given, target)

    if target == t.NUMERIC and len(node.to.expressions) > 0:
        scale = node.to.expressions[1].name if len(node.to.expressions) > 1 else "0"
        return cast(f"round({body(w.sql(node.this))}, {int(scale)})", target)
    if isinstance(node, exp.TryCast):
        return isolated(lambda value: f"TRY({body(value)})", w.sql(node.this))
    return body(w.sql(node.this))


def _from_float(x: str, node: exp.Expr, w: Writer) -> str:
    value = from_decimal_text(decimal_text("value", t.BIGNUMERIC, f"martflow_exact_text({x})"), t.BIGNUMERIC, node, w)
    return w.failing(node, f"NOT abs({x}) < 5.8e38", "a number that is no valid BIGNUMERIC: ", value, shown=x)


@rule(exp.ParseNumeric, exp.ParseBignumeric)
def parse_number(node: exp.Expr, w: Writer) -> str:
    def body(text: str) -> str:
        kind, number = w.types.of(node), f"martflow_parsed_number({text})"
        value = from_text(number, kind, node, w)
        return w.failing(node, f"{number} IS NULL", f"text that is no valid {kind.name}: ", value, shown=text)

    return using(body, w.sql(node.this))


def converted(value: str, given: t.Type, target: t.Type) -> str:
    if target == t.STRING:
        return cast(as_text(value, given), target)
    if given == t.FLOAT64 and target == t.INT64:
        return cast(f"round({value})", target)  # DuckDB's cast rounds halves to even.
    if given == t.FLOAT64 and target == t.NUMERIC and not given.literal:
        return cast(f"printf('%.9f', CAST({value} AS DOUBLE))", target)  # DuckDB's cast invents digits.
    if given == t.TIMESTAMP and target == t.TIME:
        return cast(to_civil(value, None), target)
    if given.name == target.name == "ARRAY" and given != target:
        return f"list_transform({value}, lambda _each: {converted('_each', given.element, target.element)})"
    if given.name == target.name == "STRUCT" and given != target and len(given.parts) == len(target.parts):
        # By position, where DuckDB goes by name.
        def rebuilt(x: str) -> str:
            fields = map(converted, (member(x, key) for key in given.keys), given.parts, target.parts)
            return f"CASE WHEN {x} IS NOT NULL THEN {packed(target.keys, list(fields))} END"

        return using(rebuilt, value)
    return cast(value, target)


@rule(exp.Nullif, exp.Lag, exp.Lead, first=True)
def widened(node: exp.Expr, w: Writer) -> None:
    """The result is of the type in which the two values meet. DuckDB gives that of the first."""
    other = node.args.get("default") or node.expression
    if other and not (other.is_int or other.is_string):
        kind = w.types.of(node)
        if kind in (*t.NUMBERS, t.DATETIME):
            w.put(node.this, cast(w.sql(node.this), kind))
