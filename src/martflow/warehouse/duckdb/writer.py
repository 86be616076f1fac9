"""Writes a BigQuery syntax tree as DuckDB's SQL, asking the rules first about each node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel
from sqlglot.generators.duckdb import DuckDBGenerator

from martflow.problems import Location, Problem, WarehouseError
from martflow.sql.scopes import Scopes
from martflow.sql.types import UNKNOWN, Type
from martflow.warehouse.duckdb.query_types import QueryTypes
from martflow.warehouse.duckdb.snippets import checked, refused
from martflow.warehouse.duckdb.stages import Stages, plan_stages
from martflow.warehouse.duckdb.traits import Traits, note_traits

Rule = Callable[[Any, "Writer"], str | None]
"""Gives a node's SQL, which must be safe as an operand, or None to leave it to the next rule and then to sqlglot."""

_WRITTEN = "duckdb"
_OPERANDS = (exp.Column, exp.Literal, exp.RawString, exp.Null, exp.Boolean, exp.Paren, exp.Subquery, exp.Cast)


@dataclass(frozen=True)
class Value:
    """A variable, a function, or an argument of one."""

    sql: str
    type: Type
    text: str | None = None
    """What it holds, if that is a string literal."""
    takes: Sequence[Type] = ()
    """For a function: the types of its arguments."""


@dataclass
class Context:
    """What the statements of one file share."""

    path: str
    text: str
    stored: Callable[[exp.Table], Type]
    rules: Mapping[type[exp.Expr], Sequence[Rule]]
    functions: dict[str, Callable[[Sequence[Type]], Value]] = field(default_factory=dict)
    """For each temporary function, its SQL for arguments of the given types."""
    traits: dict[str, Traits] = field(default_factory=dict)
    """Of each temporary function."""
    is_own: bool = False
    """As in a `Query`."""
    untyped: list[Problem] = field(default_factory=list)
    """The refusals of values whose types are not known."""


class _Generator(DuckDBGenerator):
    def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> str:
        if key is None and isinstance(expression, exp.Expr) and (written := expression.meta_get(_WRITTEN)):
            return str(written)
        return super().sql(expression, key, comment)


class Writer:
    """A rule's SQL is noted on its node, and the tree stays as parsed, so that types can be asked at any time."""

    def __init__(self, context: Context, root: exp.Expr, variables: Mapping[str, Value]) -> None:
        self.context, self.root, self.variables = context, root, variables
        types = {name: value.type for name, value in variables.items()}
        self.types = QueryTypes(Scopes(root), context.stored, self._returned, types)
        self._generator = _Generator(
            dialect=DuckDB(), identify=True, comments=False, unsupported_level=ErrorLevel.IGNORE
        )
        self._nodes = list(root.dfs())
        self._places: dict[tuple[str, ...], Location] = {}
        self.stages: dict[int, Stages] = {}

    def write(self) -> str:
        note_traits(self._nodes, self.context.traits)
        self.stages = plan_stages(self._nodes, self)
        lifted = {part: stages for stages in self.stages.values() for part in stages.names}
        for node in self._children_first():
            self.apply(node)
            if id(node) in lifted:
                lifted[id(node)].lift(node)
        return self.text(self.root)

    def apply(self, node: exp.Expr, after: Rule | None = None) -> None:
        rules = self.context.rules.get(type(node), ())
        for rule in rules[rules.index(after) + 1 :] if after else rules:
            if (written := rule(node, self)) is not None:
                self.put(node, written)
                return

    def rest(self, node: exp.Expr, after: Rule) -> str:
        """What the later rules make of a node, for a rule that wraps them."""
        self.apply(node, after)
        return self.sql(node)

    def put(self, node: exp.Expr, sql: str | None) -> None:
        node.meta[_WRITTEN] = sql

    def is_rewritten(self, node: exp.Expr) -> bool:
        return node.meta_get(_WRITTEN) is not None

    def text(self, node: exp.Expr) -> str:
        if self.is_rewritten(node):
            return str(node.meta[_WRITTEN])
        sql = self._generator.generate(node)
        for message in self._generator.unsupported_messages:
            self.refuse(node, "this", f"{message.rstrip('.')}.")
        return sql

    def sql(self, node: exp.Expr | None) -> str:
        """The node as an operand."""
        if node is None:
            return "NULL"
        return self.text(node) if isinstance(node, _OPERANDS) or self.is_rewritten(node) else f"({self.text(node)})"

    def type(self, node: exp.Expr | None) -> Type:
        """For a rule that cannot be sure of its result without it."""
        kind = self.types.of(node)
        if node and kind == UNKNOWN:
            shown = node.sql("bigquery")[:60]
            message = f"the local target cannot run {shown}, whose type is not known. CAST it to its type."
            self.context.untyped.append(Problem(self.place(node), message))
        return kind

    def constant(self, node: exp.Expr | None) -> str | None:
        """The text of a string literal, or of a variable that holds one."""
        if isinstance(node, exp.Column) and self.types.is_variable(node):
            return self.variables[node.parts[0].name.lower()].text
        return node.name if node and (node.is_string or isinstance(node, exp.RawString)) else None

    def function(self, call: exp.Anonymous) -> Value | None:
        define = self.context.functions.get(call.name.lower())
        if define is None or (isinstance(call.parent, exp.Dot) and call.arg_key == "expression"):
            return None
        return define([self.types.of(argument).settled() for argument in call.expressions])

    @cached_property
    def aliases(self) -> set[str]:
        """Of every FROM item. Most names are none of these, and need no schema to be understood."""
        return {frame.alias.lower() for frame in self.types.scopes.frames.values()}

    @cached_property
    def item_aliases(self) -> set[str]:
        return {node.alias.lower() for node in self._nodes if type(node) is exp.Alias}

    @cached_property
    def unnests(self) -> dict[int, exp.Unnest]:
        return {number: node for number, node in enumerate(self._nodes) if type(node) is exp.Unnest}

    @cached_property
    def kinds(self) -> set[Any]:
        return set(map(type, self._nodes))

    def place(self, node: exp.Expr) -> Location:
        around: exp.Expr | None = node
        while around:
            starts = (start for each in around.dfs() if (start := each.meta_get("start")) is not None)
            if (start := next(starts, None)) is not None:
                return Location.of_offset(self.context.path, self.context.text, start)
            around = around.parent
        return Location(self.context.path)

    def name(self, call: exp.Expr) -> str:
        """Of a function, as the analyst wrote it."""
        start, end = call.meta_get("start"), call.meta_get("end")
        if start is not None and end is not None:
            return self.context.text[start : end + 1].upper()
        return call.sql("bigquery").partition("(")[0]

    def reject(self, node: exp.Expr, message: str) -> NoReturn:
        """For SQL that BigQuery rejects too."""
        raise WarehouseError(message, self.place(node))

    def refuse(self, node: exp.Expr, what: str, advice: str = "") -> NoReturn:
        raise WarehouseError(f"the local target cannot run {what}. {advice}".rstrip(), self.place(node))

    def failing(self, node: exp.Expr, condition: str, message: str, value: str, shown: str | None = None) -> str:
        """`value`, or an error at the node's place for a row that meets the condition. `shown` ends its message."""
        return checked(condition, self._placed(node, message), value, shown)

    def refusing(self, node: exp.Expr, condition: str, what: str, value: str, shown: str | None = None) -> str:
        """As `failing`, for a row that BigQuery would answer. So SAFE and IFERROR do not make a NULL of it."""
        return refused(condition, self._placed(node, f"the local target cannot run {what}"), value, shown)

    def _placed(self, node: exp.Expr, message: str) -> str:
        # DuckDB matches GROUP BY to SELECT by the expression, so two spellings of one must name the same place.
        leaves = node.find_all(exp.Column, exp.Literal)
        shape = (message, *(leaf.name.lower() for leaf in leaves))
        return f"{self._places.setdefault(shape, self.place(node))}: {message}"

    def _returned(self, call: exp.Anonymous) -> Type | None:
        function = self.function(call)
        return function.type if function else None

    def _children_first(self) -> list[exp.Expr]:
        """Left to right too, which puts a SELECT list before the clauses that name its items."""
        ordered, pending = [], [self.root]
        while pending:
            ordered.append(pending.pop())
            pending += ordered[-1].iter_expressions()
        return ordered[::-1]
