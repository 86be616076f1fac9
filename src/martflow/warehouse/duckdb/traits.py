"""What an expression does that decides where, and how often, it may be written."""

from collections.abc import Iterable, Mapping
from enum import Flag, auto

from sqlglot import exp

_KEY = "traits"


class Traits(Flag):
    NONE = 0
    VOLATILE = auto()
    """It gives another value each time, as RAND() does."""
    QUERIES = auto()
    """It is a call of a function whose body holds a query."""
    RAISES = auto()
    """It calls ERROR, which DuckDB's TRY does not allow."""


def note_traits(nodes: Iterable[exp.Expr], functions: Mapping[str, Traits]) -> None:
    """An expression has the traits of all its parts. `functions` gives those of the temporary ones."""
    for node in nodes:
        if isinstance(node, exp.Rand | exp.Uuid | exp.Anonymous):
            own = own_traits(node, functions)
            around: exp.Expr | None = node
            while around and own not in traits_of(around):
                around.meta[_KEY] = traits_of(around) | own
                around = around.parent


def own_traits(node: exp.Expr, functions: Mapping[str, Traits]) -> Traits:
    """Whatever its arguments are."""
    if isinstance(node, exp.Anonymous):
        return Traits.RAISES if node.name.upper() == "ERROR" else functions.get(node.name.lower(), Traits.NONE)
    return Traits.VOLATILE if isinstance(node, exp.Rand | exp.Uuid) else Traits.NONE


def traits_of(node: exp.Expr) -> Traits:
    return node.meta_get(_KEY) or Traits.NONE


def is_volatile(node: exp.Expr) -> bool:
    return Traits.VOLATILE in traits_of(node)
