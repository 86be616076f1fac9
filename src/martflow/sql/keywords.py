"""Tells the words whose case BigQuery ignores from names. It needs tokens only. In doubt, a word is a name."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlglot.tokenizer_core import Token

_RESERVED = re.compile(
    "ALL|AND|ANY|ARRAY|AS|ASC|ASSERT_ROWS_MODIFIED|AT|BETWEEN|BY|CASE|CAST|COLLATE|CONTAINS|CREATE|CROSS|CUBE|CURRENT"
    "|DEFAULT|DEFINE|DESC|DISTINCT|ELSE|END|ENUM|ESCAPE|EXCEPT|EXCLUDE|EXISTS|EXTRACT|FALSE|FETCH|FOLLOWING|FOR|FROM"
    "|FULL|GROUP|GROUPING|GROUPS|HASH|HAVING|IF|IGNORE|IN|INNER|INTERSECT|INTERVAL|INTO|IS|JOIN|LATERAL|LEFT|LIKE"
    "|LIMIT|LOOKUP|MERGE|NATURAL|NEW|NO|NOT|NULL|NULLS|OF|ON|OR|ORDER|OUTER|OVER|PARTITION|PRECEDING|PROTO|QUALIFY"
    "|RANGE|RECURSIVE|RESPECT|RIGHT|ROLLUP|ROWS|SELECT|SET|SOME|STRUCT|TABLESAMPLE|THEN|TO|TREAT|TRUE|UNBOUNDED|UNION"
    "|UNNEST|USING|WHEN|WHERE|WINDOW|WITH|WITHIN"
)
# The word before, the word itself and the word after, where the one in the middle is a keyword or a type.
_KEYWORD_BETWEEN = re.compile(
    r"\S+ \w+ (\(|['\"].*)"  # A call, or a literal such as DATE '2025-03-10'.
    r"|; DECLARE .*|CURRENT ROW .*|NULLS (FIRST|LAST) .*|WITH OFFSET .*|\d+ OFFSET \d+"
    r"|OR REPLACE TEMP\w*|(CREATE|REPLACE) TEMP(ORARY)? (AGGREGATE|TABLE|FUNCTION)"
    r"|(TEMP|TEMPORARY|AGGREGATE|TABLE) FUNCTION \w+"
    r"|\) RETURNS (?!FROM|UNION|INTERSECT|EXCEPT|ORDER|LIMIT)\w+|RETURNS \w+ (AS|LANGUAGE)",
    re.DOTALL,
)
_WORDS = re.compile(r"[A-Za-z_]\w*(\s+\w+)*")
_TAKE_A_TYPE = ("ARRAY", "STRUCT", "RANGE")


def with_keywords_in_capitals(text: str, tokens: Sequence[Token]) -> list[str]:
    """The words of the text. Keywords, types and the names of built-in functions are put in capitals."""
    words = list(_words(text, tokens))
    capitals = [word.upper() for word in words]
    own_functions = {word for before, word in pairwise(capitals) if before == "FUNCTION"}
    types, in_paths = set(_places_of_types(capitals)), set(_places_in_paths(capitals))
    padded = [";", *capitals, ";"]

    def is_keyword(place: int) -> bool:
        word = capitals[place]
        if place in in_paths or not _WORDS.fullmatch(word):
            return False
        if _RESERVED.fullmatch(word) or place in types:
            return True
        return word not in own_functions and bool(_KEYWORD_BETWEEN.fullmatch(" ".join(padded[place : place + 3])))

    return [capitals[place] if is_keyword(place) else word for place, word in enumerate(words)]


def _words(text: str, tokens: Sequence[Token]) -> Iterator[str]:
    """sqlglot makes one token of some pairs, such as GROUP BY."""
    for token in tokens:
        word = text[token.start : token.end + 1]
        yield from word.split() if _WORDS.fullmatch(word) else [word]


def _places_in_paths(words: Sequence[str]) -> Iterator[int]:
    """Even a reserved word is a name in `raw.Order` or `raw.by-Range`."""
    last = -9
    for place, (before, after) in enumerate(zip(["", *words], [*words[1:], ""], strict=False)):
        goes_on = before == "-" and last == place - 2 and after != "("
        if "." in (before, after) or goes_on:
            last = place
            yield place


def _places_of_types(words: Sequence[str]) -> Iterator[int]:
    """As in `CAST(a AS date)`, `STRUCT<a date>`, `DECLARE a date` and `FUNCTION f(a date)`."""
    brackets = [""]
    padded = [";", ";", *words, ";"]
    for place, word in enumerate(words):
        earlier, before, _, after = padded[place : place + 4]
        if word == "(":
            brackets.append("types" if earlier == "FUNCTION" else "cast" if before in ("CAST", "SAFE_CAST") else "")
        elif word == "<" and before in _TAKE_A_TYPE and earlier != ".":
            brackets.append("angles")
        elif (word == ")" and len(brackets) > 1) or (word == ">" and brackets[-1] == "angles"):
            brackets.pop()
        elif _is_type(brackets[-1], earlier, before, after):
            yield place


def _is_type(bracket: str, earlier: str, before: str, after: str) -> bool:
    if bracket == "cast":
        return before == "AS"
    if bracket in ("types", "angles"):
        return after in (",", ")", ">")
    return earlier == "DECLARE" and before not in ("AS", ",") and after in ("DEFAULT", ";")
