"""An argument is worked out once, and where its call stands. Pasted into a function's SQL, it would be neither."""

from collections.abc import Callable
from functools import partial

from sqlglot import exp

from martflow.sql.syntax import is_aggregate
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.structs import by_position
from martflow.warehouse.duckdb.snippets import filled_in, is_constant, isolated
from martflow.warehouse.duckdb.traits import Traits, is_volatile, own_traits
from martflow.warehouse.duckdb.writer import Writer

_KEPT_AS_WRITTEN = (
    *(exp.Literal, exp.RawString, exp.Var, exp.WeekStart, exp.Interval),
    *(exp.JSONPath, exp.JSONKeyValue, exp.DataType, exp.Kwarg),
)
_FORMATTED = (exp.TsOrDsToDate, exp.TsOrDsToDatetime, exp.TsOrDsToTimestamp, exp.TsOrDsToTime)
_LEFT_ALONE = (
    *(exp.If, exp.Case, exp.Coalesce, exp.Connector, exp.AggFunc, exp.Struct, exp.Array, exp.Unnest, exp.Exists),
    *(exp.SafeFunc, exp.NetFunc, exp.Contains, exp.TimeToStr, exp.JSONObject),
)
"""These skip arguments, or have rules that name each argument once."""
_HAS_OWN_ROW = "has_own_row"


def with_bound_arguments(function: exp.Expr, w: Writer, write: Callable[[], str]) -> str:
    """What `write` gives when each argument is a name for its value."""
    is_formatted = isinstance(function, exp.TimeToStr)
    given = (
        each.this if is_formatted and isinstance(each, _FORMATTED) else each for each in function.iter_expressions()
    )
    arguments = [each for each in given if not isinstance(each, _KEPT_AS_WRITTEN) and w.constant(each) is None]

    def body(*values: str) -> str:
        for argument, value in zip(arguments, values, strict=True):
            w.put(argument, value)
        return write()

    return isolated(body, *map(w.sql, arguments))


@rule(*(kind for kind in exp.ALL_FUNCTIONS if not issubclass(kind, _LEFT_ALONE)), first=True)
def drawn_once(node: exp.Expr, w: Writer) -> str | None:
    if not any(map(is_volatile, node.iter_expressions())):
        return None
    return with_bound_arguments(node, w, lambda: w.rest(node, drawn_once))


@rule(exp.Case)
def chosen_once(node: exp.Case, w: Writer) -> str | None:
    """DuckDB compares the value with each WHEN anew."""
    if not node.this or not is_volatile(node.this):
        return None
    value = w.sql(node.this)
    w.put(node.this, "_chosen")
    return f"list_transform([{value}], lambda _chosen: {w.text(node)})[1]"


@rule(exp.Anonymous)
def call(node: exp.Anonymous, w: Writer) -> str | None:
    if not (function := w.function(node)):
        return None
    given = [by_position(each, kind, w) for each, kind in zip(node.expressions, function.takes, strict=True)]
    called, is_drawn = partial(filled_in, function.sql), any(map(is_volatile, node.expressions))
    if is_aggregate(node):
        if is_drawn or (isinstance(node.parent, exp.Window) and node.arg_key == "this"):
            w.refuse(node, f"{node.name} with OVER, or with RAND() as an argument", "Use built-in functions.")
        return called(*given)
    if Traits.QUERIES in own_traits(node, w.context.traits):
        return _in_a_query(called, given)
    # Pasted, a call within a call would multiply at each level.
    is_nested = any(map(w.function, (inner for each in node.expressions for inner in each.find_all(exp.Anonymous))))
    return isolated(called, *given) if is_drawn or is_nested else called(*given)


def _in_a_query(called: Callable[..., str], given: list[str]) -> str:
    """Pasted into the function's query, a name could mean a column of that query."""
    if not (bound := {at: value for at, value in enumerate(given) if not is_constant(value)}):
        return called(*given)
    names = (f"_given._given_{at}" if at in bound else value for at, value in enumerate(given))
    row = ", ".join(f"{value} AS _given_{at}" for at, value in bound.items())
    return f"(SELECT {called(*names)} FROM (SELECT {row}) AS _given)"


@rule(exp.Column, first=True)
def aggregated_here(node: exp.Column, w: Writer) -> str | None:
    """DuckDB gives an aggregate of outer values alone to the outer query. So they get a column of the inner one."""
    call = node.find_ancestor(exp.AggFunc, exp.Select)
    select = call and call.find_ancestor(exp.Window, exp.Pivot, exp.Select)
    if not (isinstance(call, exp.AggFunc) and isinstance(select, exp.Select) and select.args.get("from_")):
        return None
    if not select.parent_select and isinstance(w.root, exp.Query):
        return None
    if any(_is_own(column, select, w) for column in call.find_all(exp.Column)) or node is call.args.get("separator"):
        return None
    select.meta[_HAS_OWN_ROW] = True
    return f"CASE WHEN _own_row THEN {w.rest(node, aggregated_here)} END"


def _is_own(column: exp.Column, select: exp.Select, w: Writer) -> bool:
    name, frame = column.parts[0].name, w.types.scopes.from_clause(select)
    return bool(frame and frame.called(name)) or w.types.star(frame).member(name) is not None


@rule(exp.Select, first=True)
def own_row(node: exp.Select, w: Writer) -> None:
    if node.meta_get(_HAS_OWN_ROW):
        w.put(node.args["from_"], f" {w.text(node.args['from_'])} CROSS JOIN (SELECT true AS _own_row)")
