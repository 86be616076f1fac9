"""Pieces of DuckDB SQL that many rules use."""

import re
from collections.abc import Callable

from martflow.problems import Location, WarehouseError
from martflow.sql.types import Type
from martflow.warehouse.duckdb.syntax import DUCKDB_TYPES, identifier, literal

VALUE_COLUMN = '"_value"'
"""Holds the rows of a SELECT AS VALUE that are not structs."""

_CONSTANT = re.compile(r"\(?-?[\d.]+(e-?\d+)?\)?|NULL|'[^']*'|CAST\(('[^']*'|[\d.]+) AS [\w (),]+\)")
_NAME = re.compile(r"""_bound\['v\d+'\]|("[^"]*"|\w+)(\.("[^"]*"|\w+))*""")
_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|\b_argument_(\d+)""")
_FAILURE = re.compile(
    r"(?:convert string|Unknown TimeZone) ['\"]martflow: (.*)(?:['\"] to BOOL|'! Candidate)", re.DOTALL
)


def is_constant(sql: str) -> bool:
    return bool(_CONSTANT.fullmatch(sql))


def using(body: Callable[..., str], *operands: str) -> str:
    """`body` of the operands, each evaluated once however often it is named there.

    Repeating them would double the SQL at each level of nesting, and draw RAND() twice.
    """
    if all(is_constant(each) or _NAME.fullmatch(each) for each in operands):
        return body(*operands)
    return isolated(body, *operands)


def isolated(body: Callable[..., str], *operands: str) -> str:
    """As `using`, and the body sees no column, aggregate or subquery, which TRY and lambdas do not allow."""
    bound = {f"v{index}": each for index, each in enumerate(operands) if not is_constant(each)}
    names = (f"_bound['v{index}']" if f"v{index}" in bound else each for index, each in enumerate(operands))
    if not bound:
        return body(*operands)
    row = ", ".join(f"'{name}': {value}" for name, value in bound.items())
    return f"list_transform([{{{row}}}], lambda _bound: {body(*names)})[1]"


def placeholder(number: int) -> str:
    """For an argument, in the SQL of a function."""
    return f"_argument_{number}"


def filled_in(function: str, *arguments: str) -> str:
    return _PLACEHOLDER.sub(lambda found: arguments[int(found[1])] if found[1] else found[0], function)


def checked(condition: str, message: str, value: str, shown: str | None = None) -> str:
    """Fails by a cast. DuckDB's error() is volatile, which TRY, DISTINCT aggregates and aliases refuse."""
    return f"CASE WHEN CAST({_message(condition, message, shown)} AS BOOLEAN) THEN NULL ELSE {value} END"


def refused(condition: str, message: str, value: str, shown: str | None = None) -> str:
    """Fails by an unknown time zone, an error that TRY does not catch."""
    trap = f"timezone({_message(condition, message, shown)}, TIMESTAMP '2000-01-01')"
    return f"CASE WHEN {trap} IS NULL THEN {value} END"


def _message(condition: str, message: str, shown: str | None) -> str:
    text = literal(f"martflow: {message}") + (f" || CAST({shown} AS VARCHAR)" if shown else "")
    return f"CASE WHEN {condition} THEN {text} END"


def failure_in(error: str, path: str) -> WarehouseError | None:
    """The failure that `checked` or `refused` raised, if any. Only text passes DuckDB, so its place is in it."""
    if not (found := _FAILURE.search(error)):
        return None
    placed = re.fullmatch(rf"{re.escape(path)}:(\d+):(\d+): (.*)", found[1], re.DOTALL)
    return (
        WarehouseError(placed[3], Location(path, int(placed[1]), int(placed[2])))
        if placed
        else WarehouseError(found[1])
    )


def spelled(kind: Type) -> str:
    if kind.name == "ARRAY":
        return f"{spelled(kind.element)}[]"
    if kind.name == "STRUCT":
        fields = (f"{identifier(key)} {spelled(part)}" for key, part in zip(kind.keys, kind.parts, strict=True))
        return f"STRUCT({', '.join(fields)})"
    return "BIGINT" if kind.name == "NULL" else DUCKDB_TYPES.get(kind.name, kind.name)


def cast(sql: str, kind: Type) -> str:
    return sql if kind.name == "UNKNOWN" else f"CAST({sql} AS {spelled(kind)})"


def packed(keys: list[str], values: list[str]) -> str:
    return "{" + ", ".join(f"{literal(key)}: {value}" for key, value in zip(keys, values, strict=True)) + "}"


def member(struct: str, key: str) -> str:
    return f"struct_extract({struct}, {literal(key)})"


def quantified(answers: str, decisive: str) -> str:
    """OR over a list of booleans if `decisive` is true, AND if it is false."""
    undecided = f"WHEN list_count({answers}) < len({answers}) THEN NULL"
    return f"CASE WHEN list_contains({answers}, {decisive}) THEN {decisive} {undecided} ELSE NOT {decisive} END"
