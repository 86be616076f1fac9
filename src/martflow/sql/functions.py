"""Persistent functions: the statement that defines one, and the calls of it in a query."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from martflow.problems import InvalidFileError, Location
from martflow.sql.edits import CALLED_PATH, NAMESPACES, on_one_line, tokens_of
from martflow.sql.names import TableName, quoted, split_name

_OPENING = re.compile(r"CREATE (?:OR REPLACE )?(?P<kind>(?:TABLE |AGGREGATE )?FUNCTION) (?:IF NOT EXISTS )?")
_TEMPORARY, _ANY_QUERY = "CREATE TEMP FUNCTION f", "; SELECT 1"
_OPENERS, _CLOSERS = (T.L_PAREN, T.L_BRACKET), (T.R_PAREN, T.R_BRACKET)


@dataclass(frozen=True)
class Function:
    """Its text is kept as a script, which is parsed, checked and edited like any other.

    That of a scalar function defines it as a temporary one. That of a table function is its query, with a variable for
    each parameter.
    """

    kind: str
    """FUNCTION, AGGREGATE FUNCTION or TABLE FUNCTION."""
    start: int
    """Where the script's own part begins."""
    parameters: tuple[tuple[str, str], ...] = ()
    """Of a table function: each name and type."""
    signature: str = ""
    """Of a table function: all between its name and its query."""
    language: str = "SQL"

    @property
    def gives_table(self) -> bool:
        return self.kind == "TABLE FUNCTION"

    def definition(self, script: str) -> str:
        """What follows its name."""
        own = script[self.start :]
        return f"{self.signature} {own}" if self.gives_table else own.removesuffix(_ANY_QUERY)

    def creation(self, name: TableName, script: str) -> str:
        """Its lines have the numbers that they have in the file."""
        above = "\n" * script.count("\n", 0, self.start)
        return f"CREATE OR REPLACE {self.kind} {quoted(name)}{above}{self.definition(script)}"


@dataclass(frozen=True)
class FunctionStatement:
    name: str
    """As it is written."""
    at: Location
    function: Function
    script: str


def function_statement(text: str, path: str) -> FunctionStatement | None:
    """None unless the text creates a persistent function. Raises InvalidFileError."""
    tokens = tokens_of(text) if "function" in text.lower() else []
    if not (opening := _OPENING.match("".join(f"{token.text.upper()} " for token in tokens[:9]))):
        return None
    rest = tokens[len(opening[0].split()) :]
    at = Location.of_offset(path, text, rest[0].start if rest else 0)
    bracket = next((index for index, token in enumerate(rest) if token.token_type == T.L_PAREN), 0)
    if not bracket or not (listed := _listed(rest, bracket, "<>")):
        raise InvalidFileError.at(at, "a function needs a name, and then its parameters in brackets.")
    ends = [index for index, token in enumerate(rest) if token.token_type == T.SEMICOLON] or [len(rest)]
    if more := next((token for token in rest[ends[0] :] if token.token_type != T.SEMICOLON), None):
        place = Location.of_offset(path, text, more.start)
        raise InvalidFileError.at(place, "another statement follows the function. A file holds one.")
    name, end = "".join(text[rest[0].start : rest[bracket].start].split()), rest[ends[0] - 1].end + 1
    after, kind = rest[listed.closer + 1 : ends[0]], opening["kind"]
    if kind != "TABLE FUNCTION":
        words = [token.text.upper() for token in after]
        language = next(
            (b for a, b in pairwise(words) if a == "LANGUAGE"), "SQL" if "AS" in words else "a remote service"
        )
        head = _in_place_of(text[: rest[bracket].start], _TEMPORARY.replace("FUNCTION", kind))
        function = Function(kind, len(head), language={"JS": "JavaScript", "PYTHON": "Python"}.get(language, language))
        return FunctionStatement(name, at, function, head + text[rest[bracket].start : end] + _ANY_QUERY)
    if not (query := next((token for token in after if token.token_type == T.ALIAS), None)):
        raise InvalidFileError.at(at, "a table function needs AS, and then its query.")
    written = (on_one_line(text[start:stop], {}).partition(" ") for start, stop in listed.items)
    parameters = tuple((parameter, its_type) for parameter, _, its_type in written)
    if any(its_type.upper().startswith(("TABLE", "ANY TABLE")) for _, its_type in parameters):
        raise InvalidFileError.at(at, "martflow cannot follow a table that is passed as an argument. Read it by name.")
    head = _in_place_of(text[: query.end + 1], "".join(f"DECLARE {a} {_declared(b)}; " for a, b in parameters))
    signature = on_one_line(text[rest[bracket].start : query.end + 1], {})
    return FunctionStatement(
        name, at, Function(kind, len(head), parameters, signature), head + text[query.end + 1 : end]
    )


def is_any_type(written: str) -> bool:
    return written.upper().split() == ["ANY", "TYPE"]


def _declared(written: str) -> str:
    return "DEFAULT NULL" if is_any_type(written) else written


def _in_place_of(old: str, new: str) -> str:
    """What follows keeps its line, and its column if there is room."""
    return "\n" * old.count("\n") + new.ljust(len(old.rpartition("\n")[2]))


class _Listed(NamedTuple):
    items: list[tuple[int, int]]
    """Where each stands in the text."""
    closer: int
    """The index of the closing bracket."""


def _listed(tokens: Sequence[Token], opener: int, angles: str = "") -> _Listed | None:
    """What stands between a bracket and its match, split at commas. In types, `angles` are brackets too."""
    depth, first, items = 0, opener + 1, []
    for index in range(opener, len(tokens)):
        token = tokens[index]
        is_angle = bool(angles) and token.token_type != T.STRING and set(token.text) <= set(angles)
        depth += (token.token_type in _OPENERS) - (token.token_type in _CLOSERS)
        depth += token.text.count("<") - token.text.count(">") if is_angle else 0
        if depth == 0 or (depth == 1 and token.token_type == T.COMMA):
            items += [(tokens[first].start, tokens[index - 1].end + 1)] if index > first else []
            first = index + 1
        if depth == 0:
            return _Listed(items, index)
    return None


@dataclass(frozen=True)
class Call:
    name: TableName
    start: int
    name_end: int
    end: int
    arguments: Sequence[tuple[int, int]]
    has_alias: bool


def calls_in(text: str, default_project: str, known: Collection[TableName]) -> list[Call]:
    """In the order of the text. It needs tokens only, so `parse: false` is fine."""
    words = set(re.findall(r"\w+", text)) if known else set()
    tokens = tokens_of(text) if any(name.table in words for name in known) else []
    starts, calls = {token.start: index for index, token in enumerate(tokens)}, list[Call]()
    for index, token in enumerate(tokens):
        follows_a_dot = index > 1 and tokens[index - 1].token_type == T.DOT and tokens[index - 2].text.upper() != "SAFE"
        if follows_a_dot or not (path := CALLED_PATH.match(text, token.start)):
            continue
        parts, bracket = split_name("".join(path[1].split())), starts.get(path.end() - 1)
        name = TableName(*[default_project, *parts][-3:]) if len(parts) in (2, 3) else None
        is_inside_the_last = calls and token.start < calls[-1].name_end
        if name in known and name and bracket and not is_inside_the_last and (listed := _listed(tokens, bracket)):
            following = [each.token_type for each in tokens[listed.closer + 1 : listed.closer + 2]]
            has_alias = following in ([T.ALIAS], [T.VAR], [T.IDENTIFIER])
            calls.append(Call(name, token.start, path.end(1), tokens[listed.closer].end + 1, listed.items, has_alias))
    return calls


def stored_functions_in(text: str, default_project: str) -> set[TableName]:
    """Every function of a dataset that it calls, whoever has created it."""
    paths = (split_name("".join(found[1].split())) for found in CALLED_PATH.finditer(text))
    paths = (parts[1:] if parts[0].upper() == "SAFE" else parts for parts in paths)
    names = {TableName(*[default_project, *parts][-3:]) for parts in paths if len(parts) in (2, 3)}
    possible = {name for name in names if name.dataset.lower() not in NAMESPACES}
    return {call.name for call in calls_in(text, default_project, possible)}


def replace_calls(text: str, calls: Sequence[Call], names: Mapping[TableName, str]) -> str:
    for call in reversed(calls):
        if call.name in names:
            lines = "\n" * text.count("\n", call.start, call.name_end)
            text = text[: call.start] + names[call.name] + lines + text[call.name_end :]
    return text
