"""Aggregate and window functions, with DISTINCT, IGNORE NULLS, ORDER BY, LIMIT, HAVING MAX and OVER."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.decimals import DECIMALS, from_decimal_text
from martflow.warehouse.duckdb.rewrites.arithmetic import quotient
from martflow.warehouse.duckdb.rewrites.binary import as_bytes, as_letters
from martflow.warehouse.duckdb.rewrites.comparisons import may_be_nan, without_nan
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, using
from martflow.warehouse.duckdb.traits import is_volatile
from martflow.warehouse.duckdb.writer import Writer

_WRAPPERS = (exp.Window, exp.IgnoreNulls, exp.RespectNulls)


@dataclass
class _Call:
    """An aggregate call taken apart. sqlglot hangs some modifiers around it, and some around its argument."""

    w: Writer
    function: exp.Expr
    argument: exp.Expr
    modifiers: dict[type[exp.Expr], exp.Expr]

    @cached_property
    def value(self) -> str:
        return self.w.sql(self.argument)

    def of(self, name: str, value: str | None = None, skip_nulls: bool = False) -> str:
        """Another function with the same DISTINCT, ORDER BY and OVER."""
        value = value or self.value
        distinct = "DISTINCT " if exp.Distinct in self.modifiers else ""
        order = self.modifiers.get(exp.Order)
        ordering = f" ORDER BY {', '.join(map(self.w.text, order.expressions))}" if order else ""
        kept = f" FILTER (WHERE {self.value} IS NOT NULL)" if skip_nulls else ""
        over = ""
        if window := self.modifiers.get(exp.Window):
            bare = window.copy()
            bare.set("this", exp.var("f"))
            over = self.w.text(bare).removeprefix("f")
        return f"{name}({distinct}{value}{ordering}){kept}{over}"

    def collected(self, skip_nulls: bool) -> str:
        if skip_nulls and is_volatile(self.argument):  # FILTER would draw it again.
            return f"nullif(list_filter({self.of('array_agg')}, lambda _each: _each IS NOT NULL), [])"
        return self.of("array_agg", skip_nulls=skip_nulls)

    def limited(self, values: str) -> str:
        limit = self.modifiers.get(exp.Limit)
        return f"list_slice({values}, 1, {self.w.sql(limit.expression)})" if limit else f"({values})"


def _array_agg(call: _Call) -> str:
    return call.limited(call.collected(skip_nulls=exp.IgnoreNulls in call.modifiers))


def _array_concat_agg(call: _Call) -> str:
    return f"flatten({call.limited(call.collected(skip_nulls=True))})"


def _string_agg(call: _Call) -> str:
    kind, given = call.w.type(call.argument), call.function.args.get("separator")
    separator = as_letters(call.w.sql(given), kind) if given else "','"
    values = as_letters(call.limited(call.collected(skip_nulls=True)), t.array_of(kind))
    return as_bytes(f"list_aggregate({values}, 'string_agg', {separator})", kind)


def _count_if(call: _Call) -> str:
    return f"({call.of('count', f'CASE WHEN {call.value} THEN 1 END')})"


def _logical(call: _Call) -> str:
    name = "bool_and" if isinstance(call.function, exp.LogicalAnd) else "bool_or"
    return f"({call.of(name, cast(call.value, t.BOOL))})"


def _is_pivoted(call: _Call) -> bool:
    """DuckDB allows only one aggregate to an expression there."""
    return isinstance(call.function.find_ancestor(exp.Pivot, exp.Select), exp.Pivot)


def _sum(call: _Call) -> str | None:
    """DuckDB adds integers up in 128 bits, and floats up to infinity."""
    kind = call.w.type(call.argument)
    if kind not in (t.INT64, t.FLOAT64):
        return None
    if _is_pivoted(call):
        return cast(call.of("sum"), kind) if kind == t.INT64 else f"martflow_float_sum({call.of('array_agg')})"
    total = call.of("sum")
    if kind == t.FLOAT64:
        return call.w.failing(call.function, _overflows(total, call), "SUM overflows FLOAT64.", total)
    is_beyond = f"{total} NOT BETWEEN {-(2**63)} AND {2**63 - 1}"
    return call.w.failing(call.function, is_beyond, "SUM overflows INT64. CAST its argument to NUMERIC.", total)


def _overflows(result: str, call: _Call) -> str:
    return f"NOT isfinite({result}) AND {call.of('bool_and', f'isfinite({call.value})')}"


def _average(call: _Call) -> str | None:
    if (kind := call.w.type(call.argument)) == t.FLOAT64 and not _is_pivoted(call):
        mean = call.of("avg")
        return call.w.refusing(call.function, _overflows(mean, call), "an AVG whose sum overflows FLOAT64.", mean)
    if kind not in DECIMALS:
        return None
    if _is_pivoted(call) and kind == t.BIGNUMERIC:
        call.w.refuse(call.function, "AVG of BIGNUMERIC in a PIVOT", "CAST its argument to NUMERIC.")
    if _is_pivoted(call) or is_volatile(call.argument):
        mean = f"martflow_mean(CAST({call.of('array_agg')} AS VARCHAR[]), {DECIMALS[kind]})"
        return from_decimal_text(mean, kind, call.function, call.w)
    return quotient(call.of("sum"), call.of("count"), kind, call.function, call.w)


def _minimum(call: _Call) -> str | None:
    """NaN if any value is, as DuckDB's maximum is."""
    return f"(-{call.of('max', f'-({call.value})')})" if may_be_nan(call.argument, call.w) else None


def _ranked(node: exp.Expr, call: _Call) -> str:
    w, function = call.w, call.function
    return without_nan(w.sql(node), function, w.name(function), w) if may_be_nan(node, w) else w.sql(node)


def _value_at_extreme(call: _Call) -> str | None:
    """MAX_BY takes the value of the extreme row even if it is NULL."""
    key = _ranked(call.function.expression, call)
    name = "arg_max_null" if isinstance(call.function, exp.ArgMax) else "arg_min_null"
    return f"({call.of(name, f'{call.value}, {key}')})"


def _percentile(call: _Call) -> str:
    w, function = call.w, call.function
    kind, fraction = w.type(function), w.sql(function.expression)
    call.value = _ranked(call.argument, call)
    if isinstance(function, exp.PercentileCont):
        if kind == t.BIGNUMERIC:
            w.refuse(function, "PERCENTILE_CONT of BIGNUMERIC", "CAST its arguments to NUMERIC.")
        if exp.RespectNulls in call.modifiers:
            w.refuse(function, "PERCENTILE_CONT with RESPECT NULLS")
        if kind != t.NUMERIC:
            return cast(call.of("quantile_cont", f"{cast(call.value, t.FLOAT64)}, {fraction}"), kind)
    elif exp.RespectNulls not in call.modifiers:
        return f"({call.of('quantile_disc', f'{call.value}, {fraction}')})"

    def pick(values: str, p: str) -> str:
        if isinstance(function, exp.PercentileDisc):
            return f"{values}[greatest(CAST(ceil({p} * len({values})) AS BIGINT), 1)]"
        at = f"({p} * (len({values}) - 1))"
        low, high = (f"{values}[CAST({way}({at}) AS BIGINT) + 1]" for way in ("floor", "ceil"))
        return cast(f"{low} + ({high} - {low}) * ({at} - floor({at}))", kind)

    values = call.of("array_agg", skip_nulls=exp.RespectNulls not in call.modifiers)
    return using(pick, f"list_sort({values}, 'ASC', 'NULLS FIRST')", fraction)


def _correlation(call: _Call) -> str:
    """NULL for fewer than two pairs, where DuckDB gives NaN."""
    pair = f"{call.value}, {call.w.sql(call.function.expression)}"
    return f"CASE WHEN {call.of('regr_count', pair)} > 1 THEN {call.of('corr', pair)} END"


def _estimate(call: _Call) -> str:
    """The exact value, which is one that BigQuery's estimate may take."""
    w, function = call.w, call.function
    if isinstance(function, exp.ApproxDistinct):
        return f"({call.of('count', f'DISTINCT {call.value}')})"
    count = w.sql(function.expression)
    if isinstance(function, exp.ApproxQuantiles):
        call.value = _ranked(call.argument, call)
        values = call.of("array_agg", skip_nulls=exp.RespectNulls not in call.modifiers)

        def bounds(x: str, n: str) -> str:
            picked = f"list_transform(range({n} + 1), lambda _i: {x}[greatest((_i * len({x}) + {n} - 1) // {n}, 1)])"
            return f"CASE WHEN {x} IS NOT NULL THEN {picked} END"

        return using(bounds, f"list_sort({values}, 'ASC', 'NULLS FIRST')", count)
    boxed = f"{{'v': {call.value}}}"  # A histogram leaves out NULL, but not a struct that holds it.
    entries = f"map_entries({call.of('histogram', boxed)})"
    ranked = f"list_sort(list_transform({entries}, lambda _e: {{'n': -CAST(_e.value AS BIGINT), 'v': _e.key.v}}))"
    return f"list_transform(list_slice({ranked}, 1, {count}), lambda _e: {{'value': _e.v, 'count': -_e.n}})"


_FUNCTIONS: dict[type[exp.Expr], Callable[[_Call], str | None]] = {
    exp.ArrayAgg: _array_agg,
    exp.ArrayConcatAgg: _array_concat_agg,
    exp.GroupConcat: _string_agg,
    exp.CountIf: _count_if,
    exp.Sum: _sum,
    exp.Avg: _average,
    exp.Min: _minimum,
    **dict.fromkeys((exp.LogicalAnd, exp.LogicalOr), _logical),
    exp.Corr: _correlation,
    **dict.fromkeys((exp.ArgMax, exp.ArgMin), _value_at_extreme),
    **dict.fromkeys((exp.PercentileCont, exp.PercentileDisc), _percentile),
    **dict.fromkeys((exp.ApproxDistinct, exp.ApproxQuantiles, exp.ApproxTopK), _estimate),
}


@rule(*_WRAPPERS, *_FUNCTIONS)
def aggregate(node: exp.Expr, w: Writer) -> str | None:
    if isinstance(node.parent, _WRAPPERS) and node.arg_key == "this":
        return None  # It is written with its wrappers.
    modifiers: dict[type[exp.Expr], exp.Expr] = {}
    while isinstance(node, _WRAPPERS):
        modifiers[type(node)], node = node, node.this
    if type(node) not in _FUNCTIONS:
        return None
    argument = node.this
    while isinstance(argument, exp.Limit | exp.Order | exp.Distinct | exp.IgnoreNulls | exp.RespectNulls):
        modifiers[type(argument)] = argument
        argument = argument.expressions[0] if isinstance(argument, exp.Distinct) else argument.this
    return _FUNCTIONS[type(node)](_Call(w, node, argument, modifiers))


@rule(exp.HavingMax)
def having_extreme(node: exp.HavingMax, w: Writer) -> None:
    if not isinstance(node.parent, exp.AnyValue):
        w.refuse(node, "HAVING MAX or HAVING MIN in an aggregate other than ANY_VALUE")
    if may_be_nan(node.expression, w):
        w.put(node.expression, without_nan(w.sql(node.expression), node, "HAVING MAX or HAVING MIN", w))


@rule(exp.Lag, exp.Lead, first=True)
def offset_of(node: exp.Expr, w: Writer) -> None:
    if (offset := node.args.get("offset")) and not isinstance(offset, exp.Literal):
        message = f"{w.name(node)} takes no offset that is negative or NULL."
        w.put(offset, using(lambda x: w.failing(node, f"coalesce({x}, -1) < 0", message, x), w.sql(offset)))


@rule(exp.Group, exp.Having)
def no_total_of_nothing(node: exp.Expr, w: Writer) -> str | None:
    """Over no rows, ROLLUP gives none. DuckDB gives a grand total."""
    group, having = (node.parent and node.parent.args.get(key) for key in ("group", "having"))
    if not group or node is not (having or group) or not group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return None
    return f" HAVING {w.sql(node.this)} AND count(*) > 0" if having else f" {w.text(node)} HAVING count(*) > 0"
