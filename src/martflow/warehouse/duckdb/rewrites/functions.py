"""The SAFE. prefix, IFERROR and its kin, and the functions that do not run locally."""

import re

from sqlglot import exp

from martflow.sql.syntax import is_aggregate
from martflow.warehouse.duckdb.built_ins import BUILT_INS
from martflow.warehouse.duckdb.rewrites.arguments import with_bound_arguments
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.structs import fitted
from martflow.warehouse.duckdb.snippets import using
from martflow.warehouse.duckdb.traits import Traits, is_volatile, own_traits, traits_of
from martflow.warehouse.duckdb.writer import Writer

_ON_BIGQUERY = "Build this mart on BigQuery."
_LIBRARIES = ("AEAD", "AI", "HLL_COUNT", "KEYS", "KLL_QUANTILES", "ML", "NET", "OBJ", "VECTOR_INDEX")
# In a struct, a NULL value is told from an error.
_FORMS = {
    ("IFERROR", 2): "coalesce(TRY({{'v': {}}}), {{'v': {}}})['v']",
    ("ISERROR", 1): "(TRY({{'v': {}}}) IS NULL)",
    ("NULLIFERROR", 1): "TRY({})",
    ("NULLIFZERO", 1): "nullif({}, 0)",
    ("ZEROIFNULL", 1): "coalesce({}, 0)",
}


@rule(exp.Anonymous, *exp.ALL_FUNCTIONS, first=True)
def by_name(node: exp.Expr, w: Writer) -> None:
    holder = node.parent
    if node.meta_get("end") is None:
        return  # No call: sqlglot made it.
    name = node.name if isinstance(node, exp.Anonymous) else w.name(node).lower()
    if isinstance(holder, exp.Dot) and node.arg_key == "expression":
        name = ".".join([*(part.name for part in holder.this.find_all(exp.Identifier, bfs=False)), name])
    if isinstance(holder, exp.NetFunc):
        name = f"NET.{name}"
    if isinstance(node, exp.Anonymous) and isinstance(holder, exp.Table):
        w.refuse(node, f"the table function {'.'.join(part.name for part in holder.parts)}", _ON_BIGQUERY)
    if name.upper().startswith("SAFE.") and "." not in name[5:]:
        w.refuse(node, "SAFE. before a window function", "Leave it out.")
    if "." in name and name.upper().removeprefix("SAFE.").split(".")[0] not in _LIBRARIES:
        advice = "Give it a file in sql/, or define it here with CREATE TEMP FUNCTION."
        w.refuse(node, f"the persistent function {name}", advice)
    if name.upper() not in BUILT_INS and name.lower() not in w.context.functions and not isinstance(holder, exp.Table):
        w.refuse(node, name.upper(), "If BigQuery has that function, build this mart there.")


@rule(exp.Anonymous)
def on_error(node: exp.Anonymous, w: Writer) -> str | None:
    name = node.name.upper()
    if not (form := _FORMS.get((name, len(node.expressions)))) or w.function(node):
        return None
    tried = node.expressions[0]
    if "TRY" in form and (tried.find(exp.AggFunc, exp.Window, exp.Query) or Traits.QUERIES in traits_of(tried)):
        w.refuse(node, f"{name} around an aggregate or a subquery", "Use SAFE_DIVIDE or SAFE_CAST.")
    if "TRY" in form and traits_of(tried):
        w.refuse(node, f"{name} around ERROR or RAND", _ON_BIGQUERY)
    given = [fitted(each, w) or w.sql(each) for each in node.expressions]
    return using(form.format, *given) if is_volatile(node) and name == "NULLIFZERO" else form.format(*given)


@rule(exp.Table)
def table_function(node: exp.Table, w: Writer) -> None:
    """Such as ML.PREDICT, VECTOR_SEARCH and GAP_FILL, which sqlglot knows and DuckDB does not."""
    if isinstance(node.this, exp.Func) and not isinstance(node.this, exp.Anonymous):
        name = re.match(r"[\w.]*", node.sql("bigquery").replace("`", ""))
        w.refuse(node, name[0].upper() if name else "this table function", _ON_BIGQUERY)


@rule(exp.SafeFunc)
def safe(node: exp.SafeFunc, w: Writer) -> str:
    """NULL for an error of the function itself, but not of its arguments."""
    function = node.this
    if is_aggregate(function) or own_traits(function, w.context.traits):
        return w.sql(function)  # TRY takes none of these, so an error there stops the query.

    def tried() -> str:
        w.put(function, None)
        w.apply(function)
        return f"TRY({w.sql(function)})"

    return with_bound_arguments(function, w, tried)


@rule(exp.Version)
def time_travel(node: exp.Version, w: Writer) -> None:
    w.refuse(node, "FOR SYSTEM_TIME AS OF", "Local tables have no earlier versions.")


@rule(exp.Collate)
def collate(node: exp.Collate, w: Writer) -> None:
    w.refuse(node, "COLLATE", _ON_BIGQUERY)


@rule(exp.Lambda)
def indexed_lambda(node: exp.Lambda, w: Writer) -> None:
    if len(node.expressions) > 1:
        w.refuse(node, "a lambda with two arguments", "Use UNNEST with WITH OFFSET.")
