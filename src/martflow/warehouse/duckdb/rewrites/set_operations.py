"""UNION, INTERSECT and EXCEPT. DuckDB has one way to match columns by name, and matches struct fields by name too."""

from collections.abc import Iterable, Iterator, Sequence

from sqlglot import exp

from martflow.warehouse.duckdb.query_types import SHARDS, Output, fits_itself
from martflow.warehouse.duckdb.rewrites.casts import converted
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.structs import field_names
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.writer import Writer


@rule(exp.Union, exp.Intersect, exp.Except)
def combine(node: exp.SetOperation, w: Writer) -> str | None:
    if node.meta_get(SHARDS):
        return None
    if node.args.get("by_name"):
        return _with_sides(node, _by_name(node, w), w)
    columns, right = w.types.columns(node), w.types.columns(node.right)
    if not any(map(w.types.has_unknown_columns, (node, node.right))) and any(map(_is_misnamed, right, columns)):
        w.put(node.right, _arranged(node.right, right, range(len(right)), columns, w))
    if isinstance(inner := node.left.unnest(), exp.SetOperation) and w.is_rewritten(inner):
        # sqlglot writes a chain in one go, and would not see that a link of it is rewritten.
        return _with_sides(node, [w.text(node.left), w.text(node.right)], w)
    return None


def _with_sides(node: exp.SetOperation, sides: Iterable[str], w: Writer) -> str:
    left, right = map(exp.var, sides)
    clauses = (each for each in node.iter_expressions() if each.arg_key not in ("this", "expression", "on"))
    kept = {str(each.arg_key): each.copy() for each in clauses}
    return w.text(type(node)(this=left, expression=right, distinct=node.args["distinct"], **kept))


def _by_name(node: exp.SetOperation, w: Writer) -> Iterator[str]:
    columns, left, right = map(w.types.columns, (node, node.left, node.right))
    odd = {each.name.lower() for each in left} ^ {each.name.lower() for each in right}
    if any(map(w.types.has_unknown_columns, (node.left, node.right))):
        w.refuse(node, "BY NAME over columns that are not known", "List them.")
    if odd and not (node.side or node.kind):
        w.refuse(node, f"BY NAME with {min(odd)} on one side only", "Nor can BigQuery: write FULL before it.")
    for side, own in ((node.left, left), (node.right, right)):
        numbers = {each.name.lower(): number for number, each in enumerate(own)}
        yield _arranged(side, own, [numbers.get(each.name.lower()) for each in columns], columns, w)


def _is_misnamed(given: Output, wanted: Output) -> bool:
    if given.node and fits_itself(given.node.unalias()):
        return False
    return bool(names := field_names(given.type)) and names != field_names(wanted.type)


def _arranged(
    side: exp.Expr, own: Sequence[Output], picked: Sequence[int | None], columns: Sequence[Output], w: Writer
) -> str:
    """The side's columns of these numbers, as the result has them."""
    items = []
    if list(picked) == list(range(len(own))) and not any(map(_is_misnamed, own, columns)):
        return w.text(side)
    for number, column in zip(picked, columns, strict=True):
        value = "NULL" if number is None else f"_column_{number}"
        if number is not None and _is_misnamed(own[number], column):
            value = converted(value, own[number].type, column.type)
        items.append(f"{value} AS {identifier(column.name)}" if column.name else value)
    names = ", ".join(f"_column_{number}" for number in range(len(own)))
    return f"SELECT {', '.join(items)} FROM ({w.text(side)}) AS _side({names})"
