"""What a name in an expression means: a column, a table's row, an item of the SELECT list or a variable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sqlglot import exp

from martflow.problems import did_you_mean, listed, suggestion
from martflow.sql import types as t
from martflow.sql.scopes import Frame, Scope
from martflow.sql.syntax import selected_as
from martflow.sql.types import Type, unknown

if TYPE_CHECKING:
    from martflow.sql.resolver import Resolver

MISTAKEN = Type("UNKNOWN", is_open=True)
"""What a name that was reported stands for. Nothing that follows from it is reported again."""
PSEUDO_COLUMNS = {
    "_table_suffix": t.STRING,
    "_partitiontime": t.TIMESTAMP,
    "_partitiondate": t.DATE,
    "_file_name": t.STRING,
}
_TAKE_ROWS = (exp.JSONFormat, exp.Anonymous, exp.ArrayAgg, exp.AnyValue, exp.Order, exp.Format, exp.Search)
_TAKE_NO_ROWS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Sum, exp.Avg)


class Meaning(NamedTuple):
    """What the first part of a name may refer to."""

    type: Type
    label: str = ""
    """What messages call it, unless it is a row."""
    row_of: Frame | None = None
    """The FROM item, if the name is its alias."""
    is_variable: bool = False
    is_guess: bool = False
    """A table whose columns are not all known may have one of this name."""


def meanings(column: exp.Column, path: Sequence[exp.Expr], r: Resolver) -> Iterator[Meaning]:
    """The likeliest first. They are worked out one by one, since each may need a schema."""
    name = path[0].name
    for scope in r.scopes.of(column).levels():
        if scope.frame or scope.query:
            found = _meanings_in(scope, column, path, r)
            if first := next(found, None):
                yield first
                yield from found
                return
            yield from (Meaning(table.unlisted(name), is_guess=True) for table in _in_sight(scope, r) if table.is_open)
    if variable := r.variables.get(name.lower()):
        yield Meaning(variable, name, is_variable=True)
    elif pseudo := PSEUDO_COLUMNS.get(name.lower()):
        yield Meaning(pseudo, name)


def _meanings_in(scope: Scope, column: exp.Column, path: Sequence[exp.Expr], r: Resolver) -> Iterator[Meaning]:
    name, is_alone = path[0].name, not column.args.get("table")
    if scope.query and scope is r.scopes.of(column) and (item := selected_as(column, scope)):
        yield Meaning(r.of(item).settled(), name)
    unlikely = []
    for frame in scope.called(name):
        row = Meaning(r.row(frame), row_of=frame)
        has_namesake = is_alone and row.type.named(name)
        may_be_row = not is_alone or _may_be_row(column, frame, row.type)
        # Where a column is named after its table BigQuery takes the row, but the analyst means the column.
        if (has_namesake and frame.is_bare_table) or (len(path) > 1 and not row.type.member(path[1].name)):
            unlikely += [row] if may_be_row else []
        elif may_be_row or has_namesake:
            yield row
            return
    results = r.selected(scope.query).named(name) if scope.query else []
    found = r.star(scope.frame).named(name)
    if scope.frame and len(found) > 1 and not results and not unlikely:
        owners = [f"{each.alias}.{name}" for each in scope.frame.items if each.alias and r.row(each).named(name)]
        advice = f"Write {' or '.join(owners)}." if len(owners) > 1 else "Give one of them another name."
        r.report(path[0], f"the column {name} is ambiguous. {advice}")
        found = [unknown(*(each.total for each in found))]
    yield from (Meaning(each.settled(), name) for each in (*found, *results))
    yield from unlikely


def _in_sight(scope: Scope, r: Resolver) -> list[Type]:
    return [r.star(scope.frame), *([r.selected(scope.query)] if scope.query else ())]


def _may_be_row(column: exp.Column, frame: Frame, row: Type) -> bool:
    """`age` may mean a row of the table age. Where no row fits, it means a column, which may be gone."""
    if row.name != "STRUCT":
        return True
    if frame.is_in_backticks:
        # sqlglot wraps the arguments of CONTAINS_SUBSTR in LOWER.
        is_searched = isinstance(column.parent, exp.Lower) and isinstance(column.parent.parent, exp.Contains)
        return not row.named(column.name) and (is_searched or isinstance(column.parent, _TAKE_ROWS))
    return not isinstance(column.parent, _TAKE_NO_ROWS)


def likeliest(column: exp.Column, path: Sequence[exp.Expr], r: Resolver) -> Meaning | None:
    return next((each for each in meanings(column, path, r) if not each.is_guess), None)


def follow(kind: Type, fields: Sequence[exp.Expr]) -> Type | tuple[int, Type]:
    """The member at a path, or else which part is missing from what."""
    for index, part in enumerate(fields):
        member = kind.member(part.name) or (PSEUDO_COLUMNS.get(part.name.lower()) if index == 0 else None)
        # Only UNNEST and FLATTEN take a path through an array.
        through_array = kind.name == "ARRAY" and kind.element.name == "STRUCT"
        if member is None or (through_array and not part.find_ancestor(exp.Unnest, exp.Flatten)):
            return index, kind
        kind = member
    return kind


def field_of(start: Meaning, fields: Sequence[exp.Expr], r: Resolver) -> Type:
    end = follow(start.type, fields)
    if isinstance(end, Type):
        return end
    index, owner = end
    first = r.label(start.row_of) if start.row_of else start.label
    name, label = fields[index].name, ".".join([first, *(part.name for part in fields[:index])])
    if owner.name == "ARRAY":
        message = f"{label} is an array, so it has no field {name}. UNNEST it first."
    elif owner.name != "STRUCT":
        message = f"{label} is {owner.name}, so it has no field {name}."
    else:
        noun = "column" if start.row_of and index == 0 else "field"
        message = f"no {noun} {name} in {label}.{suggestion(name, owner.names)}"
    return r.report(fields[index], message)


def why_missing(column: exp.Column, path: Sequence[exp.Expr], r: Resolver) -> str:
    name, levels = path[0].name, list(r.scopes.of(column).levels())
    known = [*(each for scope in levels for table in _in_sight(scope, r) for each in table.names), *r.variables]
    if len(path) > 1:
        aliases = [item.alias for scope in levels if scope.frame for item in scope.frame.items if item.alias]
        hint = did_you_mean(name, [*aliases, *known]) or (f" FROM has {listed(aliases)}." if aliases else "")
        return f"no table alias or column {name}.{hint}"
    places = (
        f" in {r.label(scope.frame)}" if scope.frame else " in the result"
        for scope in levels
        if scope.frame or (scope.query and not isinstance(scope.query, exp.Select))
    )
    return f"no column {name}{next(places, '')}.{suggestion(name, known)}"
