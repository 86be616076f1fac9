"""Puts the definitions of persistent functions into a query that calls them. Every line keeps its number."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from martflow.sql.edits import on_one_line, statement_offsets
from martflow.sql.functions import Call, Function, calls_in, is_any_type, replace_calls
from martflow.sql.names import TableName, quoted

ARGUMENTS = "martflow_arguments"
"""The alias of the subquery that holds the arguments of an inlined table function."""


@dataclass
class Inliner:
    default_project: str
    functions: Mapping[TableName, Function]
    script_of: Callable[[TableName], str]
    stand_in: Callable[[TableName], str | None] | None = None
    """For table functions: a subquery to take the place of a call, or None to leave the call."""
    used: list[TableName] = field(default_factory=list)
    """Each after those that it calls."""
    _definitions: dict[TableName, str] = field(default_factory=dict)

    def inline(self, text: str) -> str:
        """A scalar function becomes a temporary one, and a table function a subquery."""
        inlined = self._expanded(text, ())
        definitions = "".join(
            f"CREATE TEMP {self.functions[name].kind} {_temporary(name)}{self._definitions[name]}; "
            for name in self.used
            if not self.functions[name].gives_table
        )
        at = _after_plain_variables(inlined) if definitions else 0
        return inlined[:at] + definitions + inlined[at:]

    def _expanded(self, text: str, callers: tuple[TableName, ...]) -> str:
        # A function that calls itself has that problem already.
        known = self.functions.keys() - set(callers)
        calls = calls_in(text, self.default_project, known)
        for name in dict.fromkeys(call.name for call in calls):
            is_left_out = self.stand_in and self.functions[name].gives_table
            if name not in self._definitions and not is_left_out:
                function, script = self.functions[name], self.script_of(name)
                own = script[function.start :] if function.gives_table else function.definition(script)
                self._definitions[name] = self._expanded(on_one_line(own, {}), (*callers, name))
                self.used.append(name)
        scalars = {call.name: _temporary(call.name) for call in calls if not self.functions[call.name].gives_table}
        text, end = replace_calls(text, calls, scalars), sys.maxsize
        tables = {call.name for call in calls} - scalars.keys()
        # From the last to the first, since one may stand in another's arguments.
        while call := next((c for c in reversed(calls_in(text, self.default_project, tables)) if c.start < end), None):
            if rows := self.stand_in(call.name) if self.stand_in else self._subquery(text, call):
                alias = "" if call.has_alias else f" AS {quoted(call.name.table)}"
                lines = "\n" * (text.count("\n", call.start, call.end) - rows.count("\n"))
                text = text[: call.start] + rows + alias + lines + text[call.end :]
            end = call.start
        return text

    def _subquery(self, text: str, call: Call) -> str | None:
        """The arguments are the columns of an outer query. So, as on BigQuery, a column of the same name hides one."""
        parameters, query = self.functions[call.name].parameters, self._definitions[call.name]
        given = [on_one_line(text[start:end], {}) for start, end in call.arguments]
        if len(given) != len(parameters):
            return None
        if not parameters:
            return f"({query})"
        values = ", ".join(
            f"{value if is_any_type(kind) else f'CAST({value} AS {kind})'} AS {name}"
            for value, (name, kind) in zip(given, parameters, strict=True)
        )
        rows = f"UNNEST(ARRAY(SELECT AS STRUCT * FROM ({query}))) AS martflow_row"
        return f"(SELECT martflow_row.* FROM (SELECT {values}) AS {ARGUMENTS}, {rows})"


def _temporary(name: TableName) -> str:
    return re.sub(r"\W", "_", f"martflow_{name}")


def _after_plain_variables(text: str) -> int:
    """BigQuery wants DECLARE first, but a variable may need a function."""
    statements = pairwise([*statement_offsets(text), len(text)])
    is_plain_variable = re.compile(r"(?is)DECLARE\b(?!.*martflow_)").match
    return next((start for start, end in statements if not is_plain_variable(text[start:end])), 0)
