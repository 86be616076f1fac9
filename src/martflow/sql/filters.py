"""Finds the conditions of WHERE, HAVING and QUALIFY in a query's text, so that they can be edited there."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlglot.tokenizer_core import Token, TokenType

from martflow.sql.edits import tokens_of

_STARTS = {TokenType.WHERE, TokenType.HAVING, TokenType.QUALIFY}
_ENDS = _STARTS | {
    *(TokenType.GROUP_BY, TokenType.WINDOW, TokenType.ORDER_BY, TokenType.LIMIT, TokenType.PIPE_GT),
    *(TokenType.UNION, TokenType.INTERSECT, TokenType.EXCEPT, TokenType.SEMICOLON),
    *(TokenType.FULL, TokenType.INNER, TokenType.OUTER),  # As in FULL UNION ALL BY NAME.
}
_OPENING = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.CASE}
_CLOSING = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END}


class Condition(NamedTuple):
    """The offsets of a clause, or of one of the parts that AND joins in it."""

    start: int
    end: int


def conditions_around(text: str, offsets: Collection[int]) -> list[Condition] | None:
    """The outermost conditions that hold these offsets, in order. None if an offset lies in no condition."""
    conditions = list(_conditions(tokens_of(text)))
    around = {next((each for each in conditions if each.start <= at < each.end), None) for at in offsets}
    return None if None in around else sorted(filter(None, around))


def _conditions(tokens: Sequence[Token]) -> Iterator[Condition]:
    """Those of an outer clause come before those within it."""
    for index, token in enumerate(tokens):
        if token.token_type in _STARTS:
            yield from _parts(tokens[index + 1 :])


def _parts(rest: Sequence[Token]) -> list[Condition]:
    """Of the clause with which these tokens start."""
    parts: list[list[Token]] = [[]]
    depth, in_between, has_or = 0, False, False
    for token in rest:
        kind = token.token_type
        depth += (kind in _OPENING) - (kind in _CLOSING)
        if depth < 0 or (depth == 0 and kind in _ENDS):
            break
        if depth == 0 and kind == TokenType.AND and not in_between:
            parts.append([])
            continue
        if depth == 0 and kind in (TokenType.BETWEEN, TokenType.AND):
            in_between = kind == TokenType.BETWEEN
        has_or = has_or or (depth == 0 and kind == TokenType.OR)
        parts[-1].append(token)
    found = [Condition(part[0].start, part[-1].end + 1) for part in parts if part]
    return [Condition(found[0].start, found[-1].end)] if has_or else found
