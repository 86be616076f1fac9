"""A resolver for a whole script, whose declarations give types to its variables and temporary functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from sqlglot import exp

from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql
from martflow.sql.resolver import Resolver
from martflow.sql.types import Type, written_type


class ScriptResolver(Resolver, ABC):
    def __init__(self, analysed: AnalysedSql, shape_of: Callable[[TableName], Type]) -> None:
        tables = self._tables = {id(each.node): shape_of(each.name) for each in analysed.references}
        functions = self._functions = dict[str, Type]()
        super().__init__(analysed.scopes, lambda node: tables[id(node)], lambda call: functions.get(call.name.lower()))

    def declare(self, statement: exp.Expr) -> None:
        if isinstance(statement, exp.Declare):
            for item in statement.expressions:
                value = self._typed(item.args.get("default"), item.args.get("kind"))
                self.variables = {**self.variables, **{name.name.lower(): value for name in item.this}}
            return
        signature, returns, outside = statement.this, statement.find(exp.ReturnsProperty), self.variables
        is_table = isinstance(statement.expression, exp.Select) or bool(returns and returns.args.get("is_table"))
        body = None if is_table or statement.find(exp.LanguageProperty) else statement.expression
        # A function sees its arguments, and no variables.
        self.variables = {
            each.name.lower(): self._argument(place, written_type(each.args.get("kind")))
            for place, each in enumerate(signature.expressions)
        }
        self._functions[signature.this.name.lower()] = self._typed(body, returns.this if returns else None)
        self.variables = outside

    def _argument(self, place: int, kind: Type) -> Type:
        """As the body of a function sees it."""
        return kind

    @abstractmethod
    def _typed(self, value: exp.Expr | None, kind: exp.Expr | None) -> Type:
        """That of a value which is declared to be of this kind. Either may be left out."""
