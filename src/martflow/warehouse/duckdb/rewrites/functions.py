"""Temporary functions, the SAFE. prefix, and functions that DuckDB has no equal of."""

import re

from sqlglot import exp

from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.structs import by_position, fitted
from martflow.warehouse.duckdb.snippets import isolated
from martflow.warehouse.duckdb.writer import Writer

_ON_BIGQUERY = "Build this mart on BigQuery."
_LIBRARIES = ("AEAD", "AI", "DETERMINISTIC_AEAD", "HLL_COUNT", "KEYS", "KLL_QUANTILES", "ML", "NET", "OBJ")
_KEPT_AS_WRITTEN = (
    exp.Literal,
    exp.RawString,
    exp.Var,
    exp.WeekStart,
    exp.Interval,
    exp.JSONPath,
    exp.DataType,
    exp.Kwarg,
)
# In a struct, a NULL value is told from an error.
_FORMS = {
    ("IFERROR", 2): "coalesce(TRY({{'v': {}}}), {{'v': {}}})['v']",
    ("ISERROR", 1): "(TRY({{'v': {}}}) IS NULL)",
    ("NULLIFERROR", 1): "TRY({})",
    ("NULLIFZERO", 1): "nullif({}, 0)",
    ("ZEROIFNULL", 1): "coalesce({}, 0)",
}
_FORMATTED = (exp.TsOrDsToDate, exp.TsOrDsToDatetime, exp.TsOrDsToTimestamp, exp.TsOrDsToTime)


@rule(exp.Anonymous)
def call(node: exp.Anonymous, w: Writer) -> str | None:
    if macro := w.function(node):
        given = (by_position(each, kind, w) for each, kind in zip(node.expressions, macro.takes, strict=True))
        return f"{macro.sql}({', '.join(given)})"
    name, holder = node.name, node.parent
    form = _FORMS.get((name.upper(), len(node.expressions)))
    if form and not (isinstance(holder, exp.Dot) and node.arg_key == "expression"):
        if "TRY" in form and node.expressions[0].find(exp.AggFunc, exp.Window, exp.Query):
            w.refuse(node, f"{name.upper()} around an aggregate or a subquery", "Use SAFE_DIVIDE or SAFE_CAST.")
        if "TRY" in form and any(each.name.upper() == "ERROR" for each in node.expressions[0].find_all(exp.Anonymous)):
            w.refuse(node, f"{name.upper()} around ERROR", _ON_BIGQUERY)
        return form.format(*(fitted(each, w) or w.sql(each) for each in node.expressions))
    if isinstance(holder, exp.Table):
        w.refuse(node, f"the table function {'.'.join(part.name for part in holder.parts)}", _ON_BIGQUERY)
    if isinstance(holder, exp.Dot) and node.arg_key == "expression":
        name = ".".join([*(part.name for part in holder.this.find_all(exp.Identifier, bfs=False)), name])
    if name.upper().startswith(("ST_", "JSON_CONTAINS")) or ("." in name and name.upper().split(".")[0] in _LIBRARIES):
        w.refuse(node, name.upper(), _ON_BIGQUERY)
    if "." in name:
        w.refuse(
            node,
            f"the persistent function {name}",
            "Give it a file in sql/, or define it here with CREATE TEMP FUNCTION.",
        )
    return None


@rule(exp.Dot)
def call_in_dataset(node: exp.Dot, w: Writer) -> None:
    """A persistent function may be named like a built-in one."""
    if isinstance(node.expression, exp.Func):
        name = f"{node.this.sql('bigquery')}.{w.name(node.expression).lower()}"
        if node.this.name.upper() in _LIBRARIES:
            w.refuse(node, name.upper(), _ON_BIGQUERY)
        w.refuse(
            node,
            f"the persistent function {name}",
            "Give it a file in sql/, or define it here with CREATE TEMP FUNCTION.",
        )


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
    if isinstance(function, exp.AggFunc | exp.Window) or (isinstance(function, exp.Anonymous) and w.function(function)):
        w.warn(node, f"SAFE. has no effect locally on {w.name(function)}: an error there stops the query.")
        return w.sql(function)
    given = (each.this if isinstance(each, _FORMATTED) else each for each in function.iter_expressions())
    arguments = [each for each in given if not isinstance(each, _KEPT_AS_WRITTEN) and w.constant(each) is None]

    def body(*values: str) -> str:
        for argument, value in zip(arguments, values, strict=True):
            w.put(argument, value)
        w.put(function, None)
        w.apply(function)
        return f"TRY({w.sql(function)})"

    return isolated(body, *map(w.sql, arguments))


@rule(exp.FarmFingerprint)
def fingerprint(node: exp.FarmFingerprint, w: Writer) -> str:
    w.warn(node, "FARM_FINGERPRINT is another hash locally: equal inputs match, but the numbers are not BigQuery's.")
    return f"CAST(CAST(md5_number_lower({w.sql(node.expressions[0])}) AS HUGEINT) - 9223372036854775808 AS BIGINT)"


@rule(exp.SHA2Digest)
def long_hash(node: exp.SHA2Digest, w: Writer) -> None:
    if node.text("length") == "512":
        w.refuse(node, "SHA512", _ON_BIGQUERY)


@rule(exp.TableSample)
def sample(node: exp.TableSample, w: Writer) -> None:
    w.warn(node, "TABLESAMPLE picks other rows locally.")


@rule(exp.Version)
def time_travel(node: exp.Version, w: Writer) -> None:
    w.refuse(node, "FOR SYSTEM_TIME AS OF", "Local tables have no earlier versions.")


@rule(
    exp.NetFunc,
    exp.SessionUser,
    exp.Collate,
    exp.Typeof,
    exp.Soundex,
    exp.StDistance,
    exp.StGeogPoint,
    exp.Search,
    exp.JSONKeysAtDepth,
    exp.JSONSet,
    exp.JSONStripNulls,
)
def unavailable(node: exp.Expr, w: Writer) -> None:
    name = f"NET.{w.name(node.this)}" if isinstance(node, exp.NetFunc) else w.name(node)
    w.refuse(node, "COLLATE" if isinstance(node, exp.Collate) else name, _ON_BIGQUERY)


@rule(exp.Lambda)
def indexed_lambda(node: exp.Lambda, w: Writer) -> None:
    if len(node.expressions) > 1:
        w.refuse(node, "a lambda with two arguments", "Use UNNEST with WITH OFFSET.")
