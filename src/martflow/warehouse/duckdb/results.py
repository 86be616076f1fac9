"""What BigQuery asks of the columns that leave a query."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from sqlglot import exp

from martflow.problems import Problem
from martflow.sql.syntax import output_name, star_of
from martflow.sql.types import Type
from martflow.warehouse.duckdb.snippets import VALUE_COLUMN, member
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.writer import Writer

_MORE = "*"
"""Stands for columns that are not known."""


def as_result(select: str, writer: Writer) -> str:
    select = _respelled(select, columns := _columns(writer))
    arrays = list(_arrays(writer)) if columns else []
    return f"SELECT * REPLACE ({', '.join(arrays)}) FROM ({select})" if arrays else select


def _respelled(select: str, columns: Sequence[tuple[str, exp.Expr | None]]) -> str:
    """DuckDB would spell a column as its table does, not as the query does."""
    names = _filled_in(name for name, _ in columns)
    is_distinct = len({name.lower() for name in names}) == len(names)
    if _MORE in names or (
        is_distinct and all(isinstance(node, exp.Alias) or _is_qualified(node) for _, node in columns)
    ):
        return select
    if is_distinct and all(name for name, _ in columns) and VALUE_COLUMN not in select:
        return f"SELECT {', '.join(f'{each} AS {each}' for each in map(identifier, names))} FROM ({select})"
    return f"SELECT * FROM ({select}) AS _result({', '.join(map(identifier, names))})"


def _filled_in(names: Iterable[str]) -> list[str]:
    unnamed = (f"f{number}_" for number in count())
    return [name or next(unnamed) for name in names]


def _is_qualified(node: exp.Expr | None) -> bool:
    """Such a column has been given its name as an alias."""
    return isinstance(node, exp.Column) and bool(node.table) and not node.is_star


def _arrays(writer: Writer) -> Iterator[str]:
    """A NULL array leaves as an empty one, and an array that holds NULL cannot leave."""
    columns = writer.types.columns(writer.root)
    names = _filled_in(column.name for column in columns)
    uses = Counter(map(str.lower, names))
    for name, column in zip(names, columns, strict=True):
        if uses[name.lower()] == 1 and _holds_array(column.type):
            value = _leaving(identifier(name), column.type, name, column.node or writer.root, writer)
            yield f"{value} AS {identifier(name)}"


def _holds_array(kind: Type) -> bool:
    return kind.name == "ARRAY" or any(map(_holds_array, kind.parts))


def _leaving(value: str, kind: Type, path: str, node: exp.Expr, writer: Writer) -> str:
    if kind.name == "STRUCT":
        fields = (
            f"{identifier(key)} := {_leaving(member(value, key), part, f'{path}.{key}', node, writer)}"
            for key, part in zip(kind.keys, kind.parts, strict=True)
            if _holds_array(part)
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_update({value}, {', '.join(fields)}) END"
    elements = value
    if _holds_array(kind.element):
        elements = f"list_transform({value}, lambda _each: {_leaving('_each', kind.element, path, node, writer)})"
    message = f"the array {path} holds a NULL, which BigQuery cannot return. Leave NULLs out."
    return writer.failing(node, f"list_count({value}) < len({value})", message, f"coalesce({elements}, [])")


def _columns(writer: Writer) -> list[tuple[str, exp.Expr | None]]:
    """Their names and where they are made. None are given for a plain copy of a table."""
    query = writer.root
    while isinstance(query, exp.Subquery | exp.SetOperation) and not query.args.get("by_name"):
        query = query.this
    if isinstance(query, exp.Select):
        if _copies_a_table(query, writer):
            return []
        if not query.args.get("kind") and not any(map(star_of, query.expressions)):
            return [(output_name(item), item) for item in query.expressions]
    known = [(column.name, column.node) for column in writer.types.columns(query)]
    return [*known, (_MORE, None)] if writer.types.has_unknown_columns(query) else known


def why_not_storable(writer: Writer) -> Problem | None:
    seen = set()
    for number, (name, node) in enumerate(_columns(writer), start=1):
        if not name:
            place = writer.place(node or writer.root)
            return Problem(place, f"column {number} has no name, which a table needs. Name it with AS.")
        if name.lower() in seen:
            return Problem(
                writer.place(node or writer.root), f"two columns are called {name}. Rename one, or leave it out."
            )
        seen.add(name.lower())
    return None


def _copies_a_table(select: exp.Select, writer: Writer) -> bool:
    """Then its columns need not be looked up."""
    items = [each.node for each in writer.types.scopes.from_items(select)]
    is_table = len(items) == 1 and isinstance(items[0], exp.Table) and bool(items[0].db)
    return is_table and len(select.expressions) == 1 and isinstance(select.expressions[0], exp.Star)
