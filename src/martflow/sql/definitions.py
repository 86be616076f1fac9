"""What a script's variables and temporary functions stand for, and the arguments of an inlined table function."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from martflow.sql.inlining import ARGUMENTS
from martflow.sql.outputs import Outputs
from martflow.sql.references import AnalysedSql
from martflow.sql.scopes import Scope


class Variable(NamedTuple):
    value: exp.Expr | None
    kind: exp.Expr | None = None


class TempFunction(NamedTuple):
    parameters: list[exp.Expr]
    body: exp.Expr


class Definitions:
    """A column hides a variable or a parameter of its name. A table with no schema is taken to have no such column,
    unless the query names one, as in `t.day = day`."""

    def __init__(self, analysed: AnalysedSql, outputs: Outputs) -> None:
        self._script, self._scopes, self._outputs = analysed.script, analysed.scopes, outputs
        self._variables: dict[str, Variable] = {}
        self._functions: dict[str, TempFunction] = {}
        for statement in analysed.script.declarations:
            if isinstance(statement, exp.Declare):
                for item in statement.expressions:
                    variable = Variable(item.args.get("default") or None, item.args.get("kind"))
                    self._variables |= {name.name.lower(): variable for name in item.this}
            elif statement.expression and not statement.find(exp.LanguageProperty):
                signature = statement.this
                self._functions[signature.this.name.lower()] = TempFunction(signature.expressions, statement.expression)

    def function_called(self, node: exp.Expr) -> TempFunction | None:
        if not isinstance(node, exp.Anonymous) or isinstance(node.parent, exp.Dot):
            return None
        function = self._functions.get(node.name.lower())
        return function if function and len(function.parameters) == len(node.expressions) else None

    def variable(self, column: exp.Column) -> Variable | None:
        """What the first part of the name stands for, if it is a variable or a table function's argument."""
        name = column.parts[0].name.lower()
        for scope in self._scopes.of(column).levels():
            for item in scope.called(ARGUMENTS):
                query = self._outputs.query_of(item)
                if query and (value := self._outputs.named(query, name)):
                    return None if self._is_hidden(column, until=scope) else Variable(value)
        if name not in self._variables or isinstance(column.root(), exp.Create) or self._is_hidden(column):
            return None
        return self._variables[name]

    def parameter(self, column: exp.Column) -> exp.Expr | None:
        """The parameter that the first part of the name stands for, in the body of a temporary function."""
        if not self._functions or not isinstance(statement := column.root(), exp.Create):
            return None
        name = column.parts[0].name.lower()
        found = next((each for each in statement.this.expressions if each.name.lower() == name), None)
        return None if found is None or self._is_hidden(column) else found

    def arguments_for(self, parameter: exp.Expr) -> Iterator[exp.Expr]:
        """One for each call."""
        for call in self._calls:
            if function := self.function_called(call):
                pairs = zip(function.parameters, call.expressions, strict=True)
                yield from (argument for each, argument in pairs if each is parameter)

    @cached_property
    def _calls(self) -> list[exp.Anonymous]:
        return [call for statement in self._script.statements for call in statement.find_all(exp.Anonymous)]

    @cached_property
    def _qualified(self) -> set[tuple[int, str]]:
        """Each item of FROM, with the columns that the script asks of it by `alias.name`."""
        columns = (each for statement in self._script.statements for each in statement.find_all(exp.Column))
        return {
            (id(item), column.name.lower())
            for column in columns
            if column.table
            for scope in self._scopes.of(column).levels()
            for item in scope.called(column.table)
        }

    def _is_hidden(self, column: exp.Column, until: Scope | None = None) -> bool:
        name = column.parts[0].name.lower()
        for scope in self._scopes.of(column).levels():
            if scope is until:
                break
            if scope.frame and (scope.called(name) or self._outputs.surely_has(scope.frame, name)):
                return True
            if scope.frame and any((id(item), name) in self._qualified for item in scope.frame.items):
                return True
        return False
