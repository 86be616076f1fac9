"""What a name means where DuckDB would choose otherwise: an alias before a column, a variable after one."""

from collections.abc import Sequence

from sqlglot import exp

from martflow.sql import types as t
from martflow.sql.meanings import likeliest, meanings
from martflow.sql.scopes import Frame
from martflow.sql.syntax import is_aggregate, is_grouping_key, star_of
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.unnest import element_of, element_type
from martflow.warehouse.duckdb.snippets import VALUE_COLUMN, packed
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.traits import is_volatile
from martflow.warehouse.duckdb.writer import Writer


@rule(exp.Column)
def name(node: exp.Column, w: Writer) -> str | None:
    if node.is_star or node.arg_key in ("except_", "using"):
        return None
    if node.parts[0].name.lower() in w.item_aliases and not any(meanings(node, node.parts, w.types)):
        _reject_an_alias(node, w)
    return path(node, node.parts, w)


def _reject_an_alias(node: exp.Column, w: Writer) -> None:
    """DuckDB lets WHERE and the SELECT list itself use the list's aliases."""
    name, select = node.parts[0].name, node.parent_select
    if select and any(item.alias.lower() == name.lower() and item is not node.parent for item in select.expressions):
        seeing = "BigQuery lets only GROUP BY, HAVING, QUALIFY and ORDER BY use an alias of the SELECT list"
        w.reject(node, f"no column {name}. {seeing}.")


def path(node: exp.Column, parts: Sequence[exp.Expr], w: Writer) -> str | None:
    first, *fields = (part.name for part in parts)
    key, start = first.lower(), None
    if item := w.types.selected_as(node):
        start = _selected(node, item, w)
    elif key in w.variables or (key in w.aliases and (not fields or w.unnests)):
        meaning = likeliest(node, parts, w.types)
        frame = meaning.row_of if meaning else None
        if meaning and meaning.is_variable:
            start = w.variables[key].sql
        elif frame and isinstance(frame.node, exp.Unnest):
            start = _element(frame.node, fields, w)
        elif frame and not fields:
            start = _row(frame, identifier(first), w)
    elif fields and key not in w.aliases and exp.Pivot in w.kinds and node.find_ancestor(exp.Pivot):
        start = identifier(first)  # Else DuckDB takes the field for the column that the pivot uses up.
    if start is None:
        return None
    return ".".join([f"({start})", *map(identifier, fields)]) if fields else start


def _element(unnest: exp.Unnest, fields: list[str], w: Writer) -> str:
    """`item.sku` is written as `sku` is, so that one may be selected and the other grouped by."""
    keys = [key.lower() for key in element_type(unnest, w).keys]
    element = element_of(unnest, w)
    if fields and fields[0].lower() in keys:
        return f"{element.partition('.')[0]}.{identifier(fields.pop(0))}"
    return element


def _row(frame: Frame, alias: str, w: Writer) -> str | None:
    """A table's alias as a value. DuckDB would prefer a column of that name."""
    kind = w.types.row(frame)
    if kind.name != "STRUCT":
        return None if kind == t.UNKNOWN else f"{alias}.{VALUE_COLUMN}"
    if not all(kind.names) or kind.is_open:
        return None
    return packed(kind.keys, [f"{alias}.{identifier(key)}" for key in kind.keys])


def _selected(node: exp.Column, item: exp.Expr, w: Writer) -> str | None:
    value, select = item.unalias(), item.parent
    is_whole = not node.table
    if is_whole and is_grouping_key(node) and select and not any(map(star_of, select.expressions[: item.index])):
        return str((item.index or 0) + 1)
    is_sort_key = isinstance(node.parent, exp.Ordered) and node.parent.parent and node.parent.parent.parent is select
    if (is_whole and is_sort_key) or is_volatile(value) or value.find(exp.Query):
        return None  # DuckDB too takes the alias for a sort key, and these must not be evaluated again.
    return w.sql(value)


@rule(exp.Group)
def group_by_all(node: exp.Group, w: Writer) -> str | None:
    """Spelled out, since DuckDB refuses it beside QUALIFY and groups by nothing but constants differently."""
    select = node.parent
    if not node.args.get("all") or not select or any(map(star_of, select.expressions)):
        return None
    keys = [str(number) for number, item in enumerate(select.expressions, start=1) if _is_inferred_key(item, w)]
    return f" GROUP BY {', '.join(keys) or '()'}"


def _is_inferred_key(item: exp.Expr, w: Writer) -> bool:
    own = item.walk(prune=lambda each: isinstance(each, exp.Query))
    if any(is_aggregate(each) or isinstance(each, exp.Window) for each in own):
        return False
    return not all(map(w.types.is_variable, item.find_all(exp.Column)))
