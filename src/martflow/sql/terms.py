"""Reads an expression as a term: a column or @run_date, and the steps that are taken from it."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlglot import exp

from martflow.sql.date_functions import read_call
from martflow.sql.date_steps import Step, Typed
from martflow.sql.definitions import Definitions
from martflow.sql.outputs import Outputs
from martflow.sql.references import RUN_DATE
from martflow.sql.scopes import Frame
from martflow.sql.syntax import selected_as

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    exp.Add: operator.add,
    exp.Sub: operator.sub,
    exp.Mul: operator.mul,
}


class Column(NamedTuple):
    frame: Frame
    """An item of FROM, or a join where the name may belong to several."""
    name: str


class RunDate(NamedTuple):
    pass


class Choice(NamedTuple):
    """One of several values. None stands for one that cannot be read."""

    terms: tuple["Term | None", ...]
    picks: type[exp.Expr] | None = None
    """exp.Least, exp.Greatest, or exp.Between for any value from the first to the second."""


class Selected(NamedTuple):
    """A value from the one column of a subquery."""

    query: exp.Expr
    reader: "TermReader"


class Term(NamedTuple):
    start: Column | RunDate | Choice | Selected
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Term":
        return Term(self.start, (*self.steps, *steps))

    def decides(self, other: "Term") -> bool:
        """Whether rows that agree in this term agree in the other."""
        return self.start == other.start and self.steps == other.steps[: len(self.steps)]


@dataclass(frozen=True, eq=False)
class TermReader:
    outputs: Outputs
    definitions: Definitions
    arguments: Mapping[int, tuple[exp.Expr, "TermReader"]] = field(default_factory=dict)
    """Inside a function: by the id of each parameter, what was passed, and the reader for the caller."""

    def term(self, node: exp.Expr) -> Term | None:
        if isinstance(node, exp.Parameter):
            return Term(RunDate()) if node.name.lower() == RUN_DATE else None
        if meant := self.meaning(node):
            term = meant[1].term(meant[0])
            return term.then(Typed(is_date=False)) if term and self._may_be_retyped(node) else term
        if isinstance(node, exp.Column):
            column = self.column(node)
            return Term(column) if column else None
        if isinstance(node, exp.Query):
            return Term(Selected(node, self))
        if values := self.alternatives(node):
            picks = type(node) if isinstance(node, exp.Least | exp.Greatest) else None
            return Term(Choice(tuple(map(self.term, values)), picks))
        call = read_call(node, self.constant)
        inner = self.term(call.argument) if call else None
        return inner.then(*call.steps) if inner and call else None

    def element(self, array: exp.Expr) -> Term | None:
        """Any element of the array."""
        if meant := self.meaning(array):
            return meant[1].element(meant[0])
        if isinstance(array, exp.GenerateDateArray | exp.GenerateTimestampArray):
            ends = self.term(array.args["start"]), self.term(array.args["end"])
            step = array.args.get("step")
            counts_up = step is None or str(self.constant(step.this)).isdecimal()
            return Term(Choice(ends, exp.Between if counts_up else None))
        return Term(Choice(tuple(map(self.term, array.expressions)))) if isinstance(array, exp.Array) else None

    def meaning(self, node: exp.Expr) -> "tuple[exp.Expr, TermReader] | None":
        """What a variable, a parameter, an alias or a call of a temporary function stands for, and its reader."""
        if function := self.definitions.function_called(node):
            passed = {
                id(each): (value, self) for each, value in zip(function.parameters, node.expressions, strict=True)
            }
            return function.body, replace(self, arguments={**self.arguments, **passed})
        if not isinstance(node, exp.Column) or node.table:
            return None
        if alias := selected_as(node, self.outputs.scopes.of(node)):
            return alias, self
        if parameter := self.definitions.parameter(node):
            return self.arguments.get(id(parameter))
        variable = self.definitions.variable(node)
        return (variable.value, self) if variable and variable.value else None

    def column(self, node: exp.Column) -> Column | None:
        """None for a field of a struct."""
        if node.db or self.definitions.variable(node) or self.definitions.parameter(node):
            return None
        name = node.name.lower()
        for scope in self.outputs.scopes.of(node).levels():
            if node.table and (called := scope.called(node.table)):
                return Column(called[0], name)
            if not node.table and scope.frame and (found := self.column_in(scope.frame, name)):
                return found
        return None

    def column_in(self, frame: Frame, name: str) -> Column | None:
        holders = self.outputs.holders(frame, name)
        return Column(holders[0] if len(holders) == 1 else frame, name) if holders else None

    def alternatives(self, node: exp.Expr) -> list[exp.Expr]:
        """For IF, COALESCE, MAX and the like: the expressions of which the value is one, unless it is NULL."""
        if isinstance(node, exp.Max | exp.Min | exp.AnyValue | exp.Nullif):
            return [node.this]
        if isinstance(node, exp.Least | exp.Greatest | exp.Coalesce):
            is_settled = isinstance(node, exp.Coalesce) and self._is_run_date(node.this)
            return [node.this] if is_settled else [node.this, *node.expressions]
        if isinstance(node, exp.If | exp.Case):
            return [each for each in self._branches(node) if each and not _gives_no_value(each)]
        return []

    def truth(self, node: exp.Expr) -> bool | None:
        """That of a condition which is the same for every row, such as `@run_date IS NULL`."""
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.Boolean):
            return bool(node.this)
        if isinstance(node, exp.And):
            return False if any(self.truth(each) is False for each in node.flatten()) else None
        if isinstance(node, exp.Not):
            inner = self.truth(node.this)
            return None if inner is None else not inner
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null) and self._is_run_date(node.this):
            return bool(node.args.get("negate"))
        return None

    def constant(self, node: exp.Expr | None) -> int | str | None:
        """The whole number or the text that an expression always is."""
        if node is None:
            return None
        if isinstance(node, exp.Literal):
            return node.name if node.is_string else int(node.name) if node.name.isdecimal() else None
        if meant := self.meaning(node):
            return meant[1].constant(meant[0])
        if isinstance(node, exp.Column):
            return self.constant(self._written_as(node))
        if isinstance(node, exp.Paren | exp.Alias):
            return self.constant(node.this)
        if isinstance(node, exp.Cast):
            value = self.constant(node.this)
            return value if node.is_type("bigint" if isinstance(value, int) else "text") else None
        return self._number(node)

    def _number(self, node: exp.Expr) -> int | None:
        if isinstance(node, exp.Neg):
            value = self.constant(node.this)
            return -value if isinstance(value, int) else None
        if type(node) in _ARITHMETIC and isinstance(right := self.constant(node.expression), int):
            left = self.constant(node.this)
            return _ARITHMETIC[type(node)](left, right) if isinstance(left, int) else None
        return None

    def _written_as(self, node: exp.Column) -> exp.Expr | None:
        """The item of a CTE's SELECT list that the name means, as in `WITH settings AS (SELECT 7 AS days)`."""
        column = self.column(node)
        select = self.outputs.query_of(column.frame) if column else None
        return self.outputs.named(select, column.name) if column and isinstance(select, exp.Select) else None

    def _branches(self, node: exp.If | exp.Case) -> Iterator[exp.Expr | None]:
        for branch in node.args["ifs"] if isinstance(node, exp.Case) else [node]:
            compares_a_value = isinstance(node, exp.Case) and node.this
            truth = None if compares_a_value else self.truth(branch.this)
            if truth is not False:
                yield branch.args.get("true")
            if truth:
                return
        yield node.args.get("default") or node.args.get("false")

    def _is_run_date(self, node: exp.Expr) -> bool:
        """@run_date is never NULL."""
        if meant := self.meaning(node):
            return meant[1]._is_run_date(meant[0])
        if isinstance(node, exp.Paren | exp.Alias | exp.Date) or type(node) is exp.Cast:
            return self._is_run_date(node.this)
        return isinstance(node, exp.Parameter) and node.name.lower() == RUN_DATE

    def _may_be_retyped(self, node: exp.Expr) -> bool:
        """A DATE that is declared to be a DATETIME becomes one."""
        if function := self.definitions.function_called(node):
            kinds = [each.this for each in function.body.root().find_all(exp.ReturnsProperty)]
        elif isinstance(node, exp.Column):
            parameter, variable = self.definitions.parameter(node), self.definitions.variable(node)
            kinds = [parameter.args.get("kind") if parameter else variable and variable.kind]
        else:
            kinds = []
        return any(isinstance(kind, exp.DataType) and kind.is_type("timestamp") for kind in kinds)


def _gives_no_value(node: exp.Expr) -> bool:
    return isinstance(node, exp.Null) or (isinstance(node, exp.Anonymous) and node.name.upper() == "ERROR")
