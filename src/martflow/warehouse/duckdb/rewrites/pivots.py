"""PIVOT and UNPIVOT, whose columns DuckDB names and orders differently."""

from sqlglot import exp

from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.writer import Writer


@rule(exp.Table, exp.Subquery)
def pivoted(node: exp.Expr, w: Writer) -> str | None:
    if not (pivots := node.args.get("pivots")):
        return None
    plain = node.copy()
    plain.set("joins", None)
    plain.set("pivots", None)
    rows = w.text(plain)
    for pivot in pivots:
        rows = _turned(rows, pivot, w)
    return rows + "".join(f" {w.text(join)}" for join in node.args.get("joins") or ())


def _turned(rows: str, pivot: exp.Pivot, w: Writer) -> str:
    columns = w.types.row(w.types.scopes.frames[id(pivot)])
    if columns.is_open or not all(columns.names):
        w.refuse(pivot, "a PIVOT or UNPIVOT whose columns are not known", "Name each column and each value with AS.")
    plain, names = pivot.copy(), list(map(identifier, columns.names))
    plain.set("alias", None)
    alias = identifier(pivot.alias or f"_pivot_{w.place(pivot).line}_{w.place(pivot).column}")
    if not pivot.unpivot:
        return f"(SELECT * FROM {rows} {w.text(plain)}) AS {alias}({', '.join(names)})"
    kept = ""
    if len(values := pivot.expressions[0].expressions) > 1 and not pivot.args.get("include_nulls"):
        # DuckDB drops a row if any value is NULL, BigQuery if all are.
        plain.set("include_nulls", True)
        kept = " WHERE " + " OR ".join(f"{identifier(each.name)} IS NOT NULL" for each in values)
    label = f"{cast(names[-1], columns.parts[-1])} AS {names[-1]}"
    return f"(SELECT {', '.join([*names[:-1], label])} FROM {rows} {w.text(plain)}{kept}) AS {alias}"
