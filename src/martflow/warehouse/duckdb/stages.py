"""Splits a SELECT in two, so that an argument is worked out where its call stands.

A function that holds a query becomes a subquery. In there, COUNT(*) and OVER () would see that query's rows, and RAND()
would be drawn once for all rows. So these are lifted into an inner SELECT, and the outer one makes the call:

    SELECT customer, tier(COUNT(*)) AS tier FROM orders GROUP BY customer
    SELECT _lifted_0 AS customer, tier(_lifted_1) AS tier FROM (SELECT customer, COUNT(*) FROM orders GROUP BY customer)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from sqlglot import exp

from martflow.sql.syntax import grouping_keys, is_aggregate, star_of
from martflow.warehouse.duckdb.query_types import collects_rows
from martflow.warehouse.duckdb.syntax import identifier
from martflow.warehouse.duckdb.traits import Traits, is_volatile, own_traits, traits_of

if TYPE_CHECKING:
    from martflow.warehouse.duckdb.writer import Writer

_MODIFIERS = (exp.IgnoreNulls, exp.RespectNulls)


class Step(IntEnum):
    """What a SELECT has made by the time that it works out an expression."""

    ROWS = 0
    GROUPS = 1
    WINDOWS = 2


_STEPS = {
    **dict.fromkeys(("having", "windows"), Step.GROUPS),
    **dict.fromkeys(("expressions", "qualify", "order"), Step.WINDOWS),
}
_CLAUSES = {Step.GROUPS: ("having", "windows", "qualify", "order"), Step.WINDOWS: ("qualify", "order")}
"""Those that go to the outer SELECT, by how far the inner one goes."""


def plan_stages(nodes: Iterable[exp.Expr], w: Writer) -> dict[int, Stages]:
    """By the id of each SELECT that must be split."""
    calls = defaultdict[int, list[exp.Expr]](list)
    for node in nodes:
        if traits_of(node) and _needs_settled_parts(node, w):
            if not (select := node.find_ancestor(exp.Select)):
                _refuse(node, w)
            calls[id(select)].append(node)
    return {key: Stages(each, w) for key, each in calls.items()}


def _needs_settled_parts(node: exp.Expr, w: Writer) -> bool:
    if _is_spread(node):
        return is_volatile(node)  # It is written once for each field.
    if Traits.QUERIES not in own_traits(node, w.context.traits) or is_aggregate(node):
        return False
    return any(is_volatile(each) or any(map(_sees_other_rows, _own_parts(each))) for each in node.expressions)


def _is_spread(node: exp.Expr) -> bool:
    if isinstance(node.parent, exp.Select) and node.arg_key == "expressions":
        return bool(isinstance(node, exp.Dot) and star_of(node)) or node.parent.args.get("kind") == "VALUE"
    return False


def _own_parts(node: exp.Expr) -> Iterator[exp.Expr]:
    return node.walk(prune=lambda each: isinstance(each, exp.Query))


def _sees_other_rows(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window) or is_aggregate(node)


def _is_plain_aggregate(node: exp.Expr) -> bool:
    """With its modifiers, and with no OVER."""
    whole = node
    while isinstance(whole.parent, _MODIFIERS):
        whole = whole.parent
    while isinstance(node, _MODIFIERS):
        node = node.this
    return is_aggregate(node) and not (isinstance(whole.parent, exp.Window) and whole.arg_key == "this")


def _refuse(call: exp.Expr, w: Writer) -> None:
    what = "RAND(), an aggregate or a window function as an argument here, of a function that holds a query"
    w.refuse(call, what, "Make the argument a column of a subquery first.")


class Stages:
    def __init__(self, calls: Sequence[exp.Expr], w: Writer) -> None:
        select = calls[0].find_ancestor(exp.Select)
        assert select
        self._select, self._w = select, w
        self._step, first = min(((self._step_of(call), call) for call in calls), key=lambda pair: pair[0])
        takes_a_window = any(isinstance(part, exp.Window) for call in calls for part in _own_parts(call))
        if self._step == Step.ROWS or (self._step == Step.GROUPS and takes_a_window):
            _refuse(first, w)
        self._around_calls = {id(each) for call in calls for each in self._path_from(call)}
        self._grouped = [item.unalias() for item in select.expressions if self._is_grouped(item)]
        self._keys = [*self._grouped, *grouping_keys(select)]
        clauses = (each for each in select.iter_expressions() if each.arg_key in _CLAUSES[self._step])
        lifted = [part for each in (*select.expressions, *clauses) for part in self._lifted_in(each)]
        self.names = {id(part): f"_lifted_{number}" for number, part in enumerate(lifted)}
        """The inner SELECT's column for each part that it works out."""
        self._values: dict[int, str] = {}
        self._replacements: dict[tuple[int, str], str] = {}

    def lift(self, node: exp.Expr) -> None:
        self._values[id(node)] = f"{self._w.sql(node)} AS {self.names[id(node)]}"
        self._w.put(node, self.names[id(node)])

    def set_replacements_aside(self) -> None:
        """A star is expanded in the inner SELECT, and what replaces its columns is worked out in the outer."""
        for item in filter(_is_table_star, self._select.expressions):
            for each in (star_of(item) or item).args.get("replace") or ():
                self._replacements[id(item), each.alias.lower()] = self._w.sql(each.this)
                self._w.put(each.this, "NULL")

    def outer(self) -> exp.Select:
        """Once all its parts are written. Each item keeps its place in the inner SELECT, as GROUP BY 1 needs."""
        w, values = self._w, dict(self._values)
        inner, outer = exp.Select(), self._select.copy()
        columns: list[str] = []
        for item, copy in zip(self._select.expressions, outer.expressions, strict=True):
            if _is_table_star(item):
                inner.append("expressions", exp.var(w.text(item)))
                w.put(copy, ", ".join(self._spread(item, columns)))
            else:
                inner.append("expressions", exp.var(values.pop(id(item.unalias()), "NULL")))
                columns.append(self.names.get(id(item.unalias()), f"_unused_{len(columns)}"))
        for value in values.values():
            inner.append("expressions", exp.var(value))
        for key in {"from_", "joins", "where", "group", "having", "windows"} - {*_CLAUSES[self._step]}:
            inner.set(key, outer.args.pop(key, None))
        if condition := outer.args.pop("having" if self._step == Step.GROUPS else "qualify", None):
            outer.set("where", exp.Where(this=condition.this))
            if w.is_rewritten(condition):  # ROLLUP gives no total of no rows.
                inner.set("having", exp.Having(this=exp.var("count(*) > 0")))
        outer.set("from_", exp.From(this=exp.var(f"({w.text(inner)}) AS _stage({', '.join(columns)})")))
        return outer

    def _spread(self, star: exp.Expr, columns: list[str]) -> Iterator[str]:
        if (kind := self._w.types.columns_of(star, self._select)).is_open:
            self._w.refuse(star, "this star over columns that are not known", "List them.")
        for key in kind.keys:
            columns.append(f"_spread_{len(columns)}")
            yield f"{self._replacements.get((id(star), key.lower()), columns[-1])} AS {identifier(key)}"

    def _path_from(self, node: exp.Expr) -> list[exp.Expr]:
        """Up to its item or clause."""
        path = [node]
        while path[-1].parent and path[-1].parent is not self._select:
            path.append(path[-1].parent)
        return path

    def _step_of(self, node: exp.Expr) -> Step:
        """A later clause that names an item works it out too."""
        *_, top = path = self._path_from(node)
        steps = [_STEPS.get(str(top.arg_key), Step.ROWS)]
        steps += (Step.GROUPS for each in path[1:] if isinstance(each, exp.Window))
        steps += (Step.ROWS for each in path[1:] if _is_plain_aggregate(each))
        if top.arg_key == "expressions":
            clauses = (each for each in self._select.iter_expressions() if each.arg_key != "expressions")
            names = (part for each in clauses for part in _own_parts(each) if isinstance(part, exp.Column))
            steps += (self._step_of(name) for name in names if self._w.types.selected_as(name) is top)
            steps += [Step.ROWS] if self._is_grouped(top) else []
        return min(steps)

    def _is_grouped(self, item: exp.Expr) -> bool:
        return bool(self._select.args.get("group")) and not any(map(_sees_other_rows, _own_parts(item)))

    def _lifted_in(self, node: exp.Expr) -> Iterator[exp.Expr]:
        """As little as can be, since a branch of IF that is not taken must not fail."""
        if id(node) not in self._around_calls and self._is_lifted(node):
            yield node
        elif not isinstance(node, exp.Query):
            for part in node.iter_expressions():
                yield from self._lifted_in(part) if part.arg_key != "except_" else ()

    def _is_lifted(self, node: exp.Expr) -> bool:
        if star_of(node):
            return False
        if any(node is each for each in self._grouped):
            return True
        if isinstance(node, exp.Column):
            return not (self._w.types.selected_as(node) or self._w.types.is_variable(node))
        if isinstance(node, exp.Window):
            return self._step == Step.WINDOWS
        if isinstance(node, exp.Query):
            return node.arg_key != "query"
        if isinstance(node, exp.Exists) or collects_rows(node) or node.args.get("query"):
            return True
        is_drawn = Traits.VOLATILE in own_traits(node, self._w.context.traits)
        return is_drawn or _is_plain_aggregate(node) or (node in self._keys and node.find(exp.Column) is not None)


def _is_table_star(item: exp.Expr) -> bool:
    return bool(star_of(item)) and not isinstance(item, exp.Dot)
