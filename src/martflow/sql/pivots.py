"""The columns of PIVOT and UNPIVOT."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING

from sqlglot import exp

from martflow.sql.reach import NOTHING, Reach, together
from martflow.sql.scopes import Frame
from martflow.sql.types import DATE, INT64, NUMBERS, STRING, Type, side_by_side, struct_of

if TYPE_CHECKING:
    from martflow.sql.resolver import Resolver


def pivoted(pivot: exp.Pivot, source: Frame, r: Resolver) -> Type:
    return (_unpivot if pivot.unpivot else _pivot)(pivot, pivot.args["fields"][0], source, r)


def _pivot(pivot: exp.Pivot, choice: exp.In, source: Frame, r: Resolver) -> Type:
    aliases = {each.alias.lower() for each in source.items}
    paths = [column.parts for each in (*pivot.expressions, choice.this) for column in each.find_all(exp.Column)]
    # Every column that is not used is a grouping key.
    keys = r.star(source).without(parts[len(parts) > 1 and parts[0].name.lower() in aliases].name for parts in paths)
    chooser = r.of(choice.this)
    chosen = chooser.total.computed(pivot.key)
    aggregates = [(each.alias, r.of(each).reached(chosen)) for each in pivot.expressions]
    names = [_value_name(value, chooser if value.is_string else r.of(value)) for value in choice.expressions]
    made = struct_of(
        (f"{prefix}_{name}" if prefix or needs_prefix else name, kind)
        for name, needs_prefix in names
        if name
        for prefix, kind in aggregates
    )
    if not all(name for name, _ in names):
        made = replace(made, is_open=True, rest=together(*(kind.total for _, kind in aggregates)))
    return side_by_side(keys, made).reached(keys.total.deciding)


def _value_name(value: exp.Expr, kind: Type) -> tuple[str, bool]:
    """Such as Q1, minus_1 or 2025_03_10, and whether it needs a _ before it. Empty where BigQuery's is not sure."""
    if value.alias or isinstance(value, exp.Null | exp.Boolean):
        return value.alias or value.sql(), False
    written = value.this if isinstance(value, exp.Cast) else value
    text = written.name if written.is_string else written.sql()
    if kind in NUMBERS and re.fullmatch(r"-?\d+(\.\d+)?", text):
        return f"{Decimal(text).normalize():f}".replace("-", "minus_").replace(".", "_point_"), text[0] != "-"
    if kind == DATE and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return text.replace("-", "_"), True
    return text if written.is_string and (kind == STRING or not text[:1].isdigit()) else "", False


def _unpivot(pivot: exp.Pivot, choice: exp.In, source: Frame, r: Resolver) -> Type:
    sets = [list(each.find_all(exp.Column, bfs=False)) for each in choice.expressions]
    columns = [column for each in sets for column in each]
    reach = together(*(r.of(column).total for column in columns)).with_step(pivot.key)
    names = [name.name for each in pivot.expressions for name in each.find_all(exp.Identifier, bfs=False)]
    values = [(name, r.of(column).mapped(lambda _: reach)) for name, column in zip(names, sets[0], strict=False)]
    label = choice.expressions[0].args.get("alias")
    labels = (INT64 if label and label.is_number else STRING).reached(Reach(steps=reach.steps & {pivot.key}))
    made = struct_of([*values, (choice.this.name, labels)])
    # A row whose values are NULL is left out.
    rows = NOTHING if pivot.args.get("include_nulls") else reach.deciding
    return side_by_side(r.star(source).without(column.name for column in columns), made).reached(rows)
