"""Division by zero fails, NUMERIC keeps exactly nine decimals, and rounding an INT64 gives a FLOAT64."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.decimals import DECIMALS, decimal_text, exactly, from_decimal_text
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, isolated, using
from martflow.warehouse.duckdb.writer import Writer

_BY_ZERO = "division by zero. SAFE_DIVIDE gives NULL instead."


def quotient(a: str, b: str, kind: t.Type, node: exp.Expr, w: Writer) -> str:
    """NULL for a zero divisor. DuckDB divides decimals as floats, so NUMERIC goes through whole billionths."""
    if kind == t.BIGNUMERIC:
        return exactly("div", kind, node, w, a, b)
    if kind != t.NUMERIC:
        return f"({a} / nullif({b}, 0))"

    def rounded(x: str, y: str) -> str:
        return _numeric(f"sign({x}) * sign({y}) * ((abs({x}) * 2000000000 + abs({y})) // nullif(abs({y}) * 2, 0))")

    return using(rounded, _billionths(a), _billionths(b))


def _numeric(billionths: str) -> str:
    return cast(f"CAST({billionths} AS DECIMAL(38, 0)) * 0.000000001", t.NUMERIC)


def _billionths(value: str) -> str:
    return f"CAST(replace(CAST({cast(value, t.NUMERIC)} AS VARCHAR), '.', '') AS HUGEINT)"


def _product(a: str, b: str, node: exp.Expr, w: Writer) -> str:
    kind = w.types.of(node)
    if kind == t.BIGNUMERIC:
        return exactly("mul", kind, node, w, a, b)
    return cast(f"({a} * {b})", kind) if kind == t.NUMERIC else f"({a} * {b})"


@rule(exp.Div, exp.SafeDivide)
def divide(node: exp.Expr, w: Writer) -> str:
    kind, a, b = w.type(node), w.sql(node.this), w.sql(node.expression)
    is_safe, divisor = isinstance(node, exp.SafeDivide), node.expression
    may_overflow = t.FLOAT64 in map(w.types.of, (node.this, divisor)) and kind == t.FLOAT64
    if (is_safe and not may_overflow) or (divisor.is_number and abs(divisor.to_py()) >= 1):
        return quotient(a, b, kind, node, w)

    def body(x: str, y: str) -> str:
        value = quotient(x, y, kind, node, w)
        overflows = f"isinf({value}) AND isfinite({x})"
        if is_safe:
            return f"CASE WHEN {overflows} THEN NULL ELSE {value} END"
        if may_overflow:
            value = w.failing(node, overflows, "the result overflows FLOAT64.", value)
        return w.failing(node, f"{y} = 0 AND {x} IS NOT NULL", _BY_ZERO, value)

    return using(body, a, b)


@rule(exp.IeeeDivide)
def divide_as_floats(node: exp.IeeeDivide, w: Writer) -> str:
    return f"({cast(w.sql(node.this), t.FLOAT64)} / {cast(w.sql(node.expression), t.FLOAT64)})"


@rule(exp.IntDiv, exp.Mod)
def divide_whole(node: exp.Expr, w: Writer) -> str:
    kind = w.types.of(node)

    def body(a: str, b: str) -> str:
        value = f"({a} % {b})" if isinstance(node, exp.Mod) else f"({a} // {b})"
        if kind == t.BIGNUMERIC:
            value = exactly(node.key, kind, node, w, a, b)
        elif kind == t.NUMERIC:
            x, y = _billionths(a), _billionths(b)
            value = cast(f"({x} // {y})", kind) if isinstance(node, exp.IntDiv) else _numeric(f"{x} % {y}")
        is_safe = node.expression.is_number and node.expression.to_py()
        return value if is_safe else w.failing(node, f"{b} = 0 AND {a} IS NOT NULL", "division by zero.", value)

    return using(body, w.sql(node.this), w.sql(node.expression))


@rule(exp.Mul)
def multiply(node: exp.Mul, w: Writer) -> str | None:
    # A whole number adds no decimals, so no schema is needed.
    if node.this.is_int or node.expression.is_int or w.type(node) not in (t.NUMERIC, t.BIGNUMERIC):
        return None
    return _product(w.sql(node.this), w.sql(node.expression), node, w)


@rule(exp.SafeAdd, exp.SafeSubtract, exp.SafeMultiply, exp.SafeNegate)
def without_overflow(node: exp.Expr, w: Writer) -> str:
    kind = w.type(node)

    def body(a: str, b: str) -> str:
        forms = {"safeadd": f"{a} + {b}", "safesubtract": f"{a} - {b}", "safenegate": f"-{a}"}
        value = forms.get(node.key) or _product(a, b, node, w)
        if kind == t.FLOAT64:
            return f"CASE WHEN isinf({value}) AND isfinite({a}) AND isfinite({b}) THEN NULL ELSE {value} END"
        # A BIGNUMERIC that overflows here is far from overflowing on BigQuery.
        return value if kind == t.BIGNUMERIC else f"TRY({value})"

    return isolated(body, cast(w.sql(node.this), kind), cast(w.sql(node.expression), kind))


@rule(exp.Round, exp.Trunc, exp.Ceil, exp.Floor)
def round_off(node: exp.Expr, w: Writer) -> str:
    kind, digits = w.type(node), node.args.get("decimals")
    is_even = w.constant(node.args.get("truncate")) == "ROUND_HALF_EVEN"
    value = cast(w.sql(node.this), kind)
    if is_even and kind == t.BIGNUMERIC:
        w.refuse(node, "ROUND_HALF_EVEN of BIGNUMERIC", "CAST it to NUMERIC.")
    if digits is None:
        return cast(f"{node.key}({value})", kind)
    if kind == t.FLOAT64 and digits.is_int and 0 < int(digits.to_py()) < 16:
        return using(lambda x: (_round_float if node.key == "round" else _cut_float)(x, int(digits.to_py())), value)
    if kind != t.NUMERIC or (digits.is_int and not is_even):
        return cast(f"{node.key}({value}, CAST({w.sql(digits)} AS INTEGER))", kind)

    # DuckDB rounds a decimal only to a constant number of digits, and to even only as a float.
    def body(x: str, step: str) -> str:
        whole, twice_rest = f"(abs({x}) // {step})", f"(abs({x}) % {step} * 2)"
        tie = f"{whole} % 2 = 1" if is_even else "true"
        up = f"CAST({twice_rest} > {step} OR ({twice_rest} = {step} AND {tie}) AS INT)" if node.key == "round" else "0"
        return _numeric(f"sign({x}) * ({whole} + {up}) * {step}")

    return using(body, _billionths(value), f"CAST('1' || repeat('0', 9 - {w.sql(digits)}) AS HUGEINT)")


def _round_float(x: str, digits: int) -> str:
    """1.115 is a little less than that, which DuckDB loses when it multiplies by 100. printf does not."""
    is_half = f"abs({x} * {2 ** (digits + 1)}) % 2 = 1"
    return f"CASE WHEN {is_half} THEN round({x}, {digits}) ELSE CAST(printf('%.{digits}f', {x}) AS DOUBLE) END"


def _cut_float(x: str, digits: int) -> str:
    """Likewise 0.7 is a little less than that."""
    return f"CASE WHEN isfinite({x}) THEN CAST(printf('%.{digits + 25}f', {x})[:-26] AS DOUBLE) ELSE {x} END"


@rule(exp.Sign)
def sign(node: exp.Sign, w: Writer) -> str:
    if (kind := w.type(node)) == t.FLOAT64:
        return using(lambda x: f"CASE WHEN isnan({x}) THEN {x} ELSE sign({x}) END", cast(w.sql(node.this), kind))
    return cast(f"sign({w.sql(node.this)})", kind)


@rule(
    exp.Sqrt, exp.Ln, exp.Acos, exp.Asin, exp.Acosh, exp.Atanh, exp.Cot, exp.Sinh, exp.Cosh, exp.Exp, exp.Pow, exp.Log
)
def within_domain(node: exp.Expr, w: Writer) -> str:
    """Where DuckDB gives NaN or infinity for finite arguments, BigQuery fails."""
    kind, name = w.type(node), w.name(node)
    message = f"{name} is not defined for this value, or overflows."
    given = [w.sql(each) for each in (node.this, node.expression) if each]

    def exact(*operands: str) -> str:
        text = decimal_text(node.key, kind, *operands)
        is_given = " AND ".join(f"{each} IS NOT NULL" for each in operands)
        return w.failing(node, f"{is_given} AND {text} IS NULL", message, from_decimal_text(text, kind, node, w))

    def body(*operands: str) -> str:
        value = f"{node.key}({', '.join(operands)})"
        if isinstance(node, exp.Log):
            base, x = operands
            value = f"log10({x})" if name == "LOG10" else f"(ln({x}) / ln({base}))"
        outside = " AND ".join([f"NOT isfinite({value})", *(f"isfinite({each})" for each in operands)])
        return cast(w.failing(node, outside, message, value), kind)

    return using(exact, *given) if kind in DECIMALS else using(body, *(cast(each, t.FLOAT64) for each in given))


@rule(exp.RangeBucket)
def range_bucket(node: exp.RangeBucket, w: Writer) -> str:
    def body(x: str, bounds: str) -> str:
        has_place = f"NOT isnan({x})" if w.type(node.this) == t.FLOAT64 else f"{x} IS NOT NULL"
        return f"CASE WHEN {has_place} THEN len(list_filter({bounds}, lambda _each: _each <= {x})) END"

    return isolated(body, w.sql(node.this), w.sql(node.expression))


@rule(exp.CosineDistance)
def cosine_distance(node: exp.CosineDistance, w: Writer) -> str:
    message = "COSINE_DISTANCE is not defined for a vector of zeros."
    return using(lambda x: w.failing(node, f"isnan({x})", message, x), w.text(node))
