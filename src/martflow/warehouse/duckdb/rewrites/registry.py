"""How a module offers its rules."""

from collections import defaultdict
from collections.abc import Callable

from sqlglot import exp

from martflow.warehouse.duckdb.writer import Rule

RULES: dict[type[exp.Expr], list[Rule]] = defaultdict(list)


def rule(*kinds: type[exp.Expr], first: bool = False) -> Callable[[Rule], Rule]:
    """Rules for one kind of node must not overlap, so that the order of imports decides nothing.

    A `first` rule comes before those. It checks or converts the node's operands, or wraps what `Writer.rest` gives.
    """

    def register(function: Rule) -> Rule:
        for kind in dict.fromkeys(kinds):
            RULES[kind].insert(0 if first else len(RULES[kind]), function)
        return function

    return register
