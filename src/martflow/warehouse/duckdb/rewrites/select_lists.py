"""The names of a query's columns, stars over structs, and SELECT AS STRUCT and AS VALUE."""

from collections.abc import Sequence

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.syntax import output_name, star_of
from martflow.warehouse.duckdb.query_types import enclosing_set_operation
from martflow.warehouse.duckdb.rewrites.comparisons import ordering
from martflow.warehouse.duckdb.rewrites.names import path
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.unnest import has_fields, hidden_names
from martflow.warehouse.duckdb.snippets import VALUE_COLUMN, member, packed
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.writer import Writer

_SEEING_ALIASES = ("group", "having", "qualify", "order")


@rule(exp.Select)
def select(node: exp.Select, w: Writer) -> str | None:
    kind, is_value = node.args.get("kind"), _is_expression(node)
    sort_keys = _sort_keys(node, w) if kind == "STRUCT" and is_value else []
    if stages := w.stages.get(id(node)):
        stages.set_replacements_aside()
    unnamed = 0
    for item in node.expressions:
        if star := star_of(item):
            w.put(item, _star(item, star, node, w))
        elif kind == "VALUE" and not is_value:
            value = w.type(item)
            w.put(
                item,
                _fields(w.sql(item.unalias()), value, None, w)
                if value.name == "STRUCT"
                else f"{w.sql(item.unalias())} AS {VALUE_COLUMN}",
            )
        elif isinstance(item, exp.Alias):
            # DuckDB would take a name of an outer query for this alias, even within the item itself.
            if is_value and not enclosing_set_operation(node) and not any(map(node.args.get, _SEEING_ALIASES)):
                w.put(item, w.sql(item.this))
        elif name := output_name(item):
            if w.is_rewritten(item) or not isinstance(item, exp.Column) or item.table:
                w.put(item, f"{w.text(item)} AS {identifier(name)}")
        elif not is_value:
            w.put(item, f"{w.text(item)} AS f{unnamed}_")
            unnamed += 1
    if not kind and not stages:
        return None
    plain = stages.outer() if stages else node.copy()
    plain.set("kind", None)
    return _as_struct(node, plain, sort_keys, w) if kind == "STRUCT" and is_value else w.text(plain)


def _is_expression(query: exp.Expr) -> bool:
    while isinstance(query.parent, exp.Subquery | exp.SetOperation):
        query = query.parent
    is_rows = isinstance(query.parent, exp.From | exp.Join) and query.arg_key == "this"
    return not (is_rows or query.parent is None or isinstance(query.parent, exp.CTE))


def _star(item: exp.Expr, star: exp.Star, select: exp.Select, w: Writer) -> str | None:
    if star is item:
        return _all_columns(star, select, w)
    if isinstance(item, exp.Dot):
        return _fields(w.sql(item.this), w.types.of(item.this), star, w)
    assert isinstance(item, exp.Column)
    parts = item.parts[:-1]
    is_table = any(not isinstance(each.node, exp.Unnest) for each in w.types.scopes.of(item).called(parts[0].name))
    if is_table and len(parts) == 1:
        return None
    owner = path(item, parts, w) or ".".join(identifier(part.name) for part in parts)
    return _fields(owner, w.types.of(item), star, w)


def _all_columns(star: exp.Star, select: exp.Select, w: Writer) -> str | None:
    """The columns of USING come first, and an UNNEST's whole element is not a column."""
    items = (each.node for each in w.types.scopes.from_items(select))
    unnests = (each for each in items if isinstance(each, exp.Unnest) and has_fields(each, w))
    hidden = [hidden_names(each, w)[1] for each in unnests]
    dropped = {each.name.lower() for each in star.args.get("except_") or ()}
    joins = reversed(select.args.get("joins") or [])
    keys = {key.name.lower(): key.name for join in joins for key in join.args.get("using") or ()}
    keys = {key: identifier(name) for key, name in keys.items() if key not in dropped}
    if not hidden and not keys:
        return None
    rest = star.copy()
    replaced = {each.alias.lower(): each for each in rest.args.get("replace") or ()}
    first = [w.text(replaced.pop(key)) if key in replaced else name for key, name in keys.items()]
    rest.set("replace", list(replaced.values()))
    rest.set("except_", [*(rest.args.get("except_") or ()), *map(exp.var, (*hidden, *keys.values()))])
    return ", ".join([*first, w.text(rest)])


def _fields(struct: str, kind: t.Type, star: exp.Star | None, w: Writer) -> str:
    dropped = {each.name.lower() for each in (star and star.args.get("except_")) or ()}
    replaced = {each.alias.lower(): w.sql(each.this) for each in (star and star.args.get("replace")) or ()}
    if star and (missing := (dropped | replaced.keys()) - {key.lower() for key in kind.keys}):
        w.refuse(star, f"this star: it has no known field {min(missing)}")
    if kind.name != "STRUCT":
        return f"unnest({struct})"
    kept = (key for key in kind.keys if key.lower() not in dropped)
    return ", ".join(f"{replaced.get(key.lower(), member(struct, key))} AS {identifier(key)}" for key in kept)


def _sort_keys(node: exp.Select, w: Writer) -> list[tuple[str, t.Type]]:
    order, keys = node.args.get("order"), []
    for key in (ordered.this for ordered in (order.expressions if order else ())):
        item = w.types.selected_as(key) if isinstance(key, exp.Column) and not key.table else None
        if key.is_int and 0 < int(key.to_py()) <= len(node.expressions):
            item = node.expressions[int(key.to_py()) - 1]
        keys.append((w.sql(item.unalias() if item else key), w.types.of(item or key)))
    return keys


def _as_struct(node: exp.Select, plain: exp.Select, sort_keys: Sequence[tuple[str, t.Type]], w: Writer) -> str:
    """The plain query, packed by one around it. That one sorts again, since a subquery's order is not kept."""
    kind = w.types.of(enclosing_set_operation(node) or node)
    if kind.is_open:
        w.refuse(node, "SELECT AS STRUCT * over columns that are not known", "List them.")
    columns = [f"_column_{index}" for index in range(len(kind.keys) + len(sort_keys))]
    order = []
    for index, (key, its_type) in enumerate(sort_keys):
        plain.append("expressions", exp.var(key))
        order.append(ordering(columns[len(kind.keys) + index], its_type, node.args["order"].expressions[index]))
    row = packed(kind.keys, columns[: len(kind.keys)])
    sql = f"SELECT {row} FROM ({w.text(plain)}) AS _rows({', '.join(columns)})"
    return f"{sql} ORDER BY {', '.join(order)}" if order else sql
