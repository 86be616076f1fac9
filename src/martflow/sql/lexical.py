"""Finds, in the tokens, the mistakes that BigQuery refuses and sqlglot lets through or explains badly."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

Mistake = tuple[int, str]
"""An offset in the text, and what is wrong there."""

_CLOSER_OF = {T.L_PAREN: T.R_PAREN, T.L_BRACKET: T.R_BRACKET}
_CLAUSES = (T.SELECT, T.FROM, T.WHERE, T.GROUP_BY, T.HAVING, T.QUALIFY, T.ORDER_BY, T.LIMIT)
_JOINS = {T.JOIN, T.INNER, T.CROSS, T.FULL}
_ENDS = {*_CLAUSES[1:], *_CLOSER_OF.values(), T.SEMICOLON, T.UNION, T.INTERSECT, T.PIPE_GT}
_LIST_OPENERS = {T.COMMA, T.SELECT, T.DISTINCT, T.GROUP_BY, T.ORDER_BY, T.PARTITION_BY, *_CLOSER_OF}
_NEEDS_SOMETHING = {T.WHERE, T.GROUP_BY, T.HAVING, T.ORDER_BY, T.LIMIT, T.ON, T.FROM, T.AND, T.OR, T.ALIAS}
_TYPOGRAPHIC_QUOTES = frozenset("“”‘’")
_FOREIGN_SIGNS = re.compile("[{“”‘’]|::")
_ENDS_OR_JOINS = _ENDS | _JOINS
_BEFORE_A_NAME = {T.DOT, T.PARAMETER}
# Most tokens are of these kinds, which start no mistake of order.
_PLAIN = {T.VAR, T.DOT, T.NUMBER, T.STRING, T.IDENTIFIER}
_TEXT = {T.STRING, T.RAW_STRING, T.BYTE_STRING, T.IDENTIFIER}


@dataclass
class _Level:
    """The inside of one pair of brackets."""

    opener: Token | None
    clause: T | None = None
    piped: bool = False


def find_mistakes(text: str, tokens: Sequence[Token]) -> list[Mistake]:
    # The extra end marks let every check look ahead without a bounds test.
    kinds = [*_kinds(tokens), *[T.SEMICOLON] * 4]
    places = [index for index in range(len(tokens)) if kinds[index] not in _PLAIN]
    foreign = list(_foreign_syntax(tokens, kinds)) if _FOREIGN_SIGNS.search(text) else []
    return foreign or sorted({*_gaps(tokens, kinds, places), *_structure(tokens, kinds, places)})


def _kinds(tokens: Sequence[Token]) -> Iterator[T]:
    """Token types, with a keyword that is only a name or part of an operator counted as a name."""
    previous = before = None
    for token in tokens:
        kind = token.token_type
        is_name = previous in _BEFORE_A_NAME and token.text.isalpha()
        is_operator = kind not in _PLAIN and kind == T.FROM and previous == T.DISTINCT and before in (T.IS, T.NOT)
        yield T.VAR if is_name or is_operator else kind
        before, previous = previous, kind


def _foreign_syntax(tokens: Sequence[Token], kinds: Sequence[T]) -> Iterator[Mistake]:
    for index, token in enumerate(tokens):
        kind = kinds[index]
        opens_template = kind == T.L_BRACE and kinds[index + 1] in (T.L_BRACE, T.MOD)
        if opens_template or kind == T.BLOCK_START:
            yield token.start, "templates are not expanded. Write plain SQL, with tables as dataset.table."
            return
        if kind == T.DCOLON:
            yield token.start, "BigQuery has no :: operator. Write CAST(value AS type)."
        elif kind not in _TEXT and not _TYPOGRAPHIC_QUOTES.isdisjoint(token.text):
            yield token.start, "a typographic quote, as word processors write. Use straight quotes."
            return


def _gaps(tokens: Sequence[Token], kinds: Sequence[T], places: Sequence[int]) -> Iterator[Mistake]:
    for index in places:
        token, kind, following = tokens[index], kinds[index], kinds[index + 1]
        if following == T.COMMA and kind in _LIST_OPENERS:
            yield (
                tokens[index + 1].start,
                "a comma with nothing before it. Remove it, or add what is missing.",
            )
        elif kind in _NEEDS_SOMETHING and following in _ENDS and not _is_group_and_order(tokens, index):
            yield token.start, f"nothing follows {token.text.upper()}. Complete it or remove it."
        elif kind == T.IN and following == T.L_PAREN and kinds[index + 2] == T.R_PAREN:
            yield token.start, "the list after IN is empty. Give it at least one value."
        elif kind == T.SELECT:
            first = index + 1 + (following in (T.DISTINCT, T.ALL))
            first += 2 * (kinds[first] == T.ALIAS)  # AS STRUCT or AS VALUE
            if kinds[first] in _ENDS:
                yield token.start, "SELECT lists no columns. Name them, or write *."


def _is_group_and_order(tokens: Sequence[Token], index: int) -> bool:
    """Whether it is the AND of pipe syntax's GROUP AND ORDER BY."""
    return [each.text.upper() for each in tokens[index - 1 : index + 2]] == ["GROUP", "AND", "ORDER BY"]


def _structure(tokens: Sequence[Token], kinds: Sequence[T], places: Sequence[int]) -> Iterator[Mistake]:
    levels = [_Level(None)]
    for index in places:
        token, kind, level = tokens[index], kinds[index], levels[-1]
        if kind in _CLOSER_OF:
            levels.append(_Level(token))
        elif kind in _CLOSER_OF.values():
            if level.opener is None or _CLOSER_OF[level.opener.token_type] != kind:
                yield token.start, f"this {token.text} closes nothing. Remove it, or add its opening bracket."
                return
            levels.pop()
        elif kind == T.PIPE_GT:
            level.piped = True
        elif kind in (T.SEMICOLON, T.UNION, T.INTERSECT) or (kind == T.EXCEPT and level.clause != T.SELECT):
            level.clause = None
        elif level.piped:
            continue  # Pipe operators come in any order, and most allow a trailing comma.
        elif kind == T.COMMA and level.clause != T.SELECT and kinds[index + 1] in _ENDS_OR_JOINS:
            yield token.start, "a comma with nothing after it. Remove it, or add what is missing."
        elif kind == T.SELECT:
            level.clause = kind
        elif kind in _CLAUSES and level.clause is not None:
            if _CLAUSES.index(kind) < _CLAUSES.index(level.clause):
                earlier = level.clause.name.replace("_", " ")
                yield token.start, f"{token.text.upper()} cannot follow {earlier}. Move it up."
            level.clause = kind
    if opener := levels[-1].opener:
        yield opener.start, f"this {opener.text} is never closed. Add its closing bracket."
