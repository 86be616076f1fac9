"""Keeps the steps of pipe syntax in their order.

sqlglot gathers steps into one SELECT, where a WHERE would run before an earlier LIMIT. `|> SELECT *` ends one.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from martflow.sql.edits import tokens_of

_ENDING = {"SELECT", "EXTEND", "AGGREGATE", "AS", "PIVOT", "UNPIVOT", "UNION", "INTERSECT", "EXCEPT"}
_RUN_TOO_EARLY = {
    "WHERE": {"RIGHT", "FULL", "PIVOT", "UNPIVOT"},
    "ORDER BY": {"AGGREGATE", "DISTINCT", "PIVOT", "UNPIVOT"},
    **dict.fromkeys(("JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS"), frozenset({"PIVOT", "UNPIVOT"})),
}
"""For each step, those that would overtake it. Any step would overtake LIMIT and DISTINCT."""


@dataclass
class _Level:
    """What stands in one pair of brackets, up to the present token."""

    select_at: int | None = None
    steps: list[list[Token]] = field(default_factory=list)
    """Each from its `|>`."""


def with_steps_apart(text: str) -> str:
    """Every line keeps its number."""
    levels, ended = [_Level()], []
    for token in tokens_of(text):
        level, kind = levels[-1], token.token_type
        if kind == T.L_PAREN:
            levels.append(_Level())
        elif kind in (T.R_PAREN, T.SEMICOLON):
            ended.append(levels.pop())
            levels = levels or [_Level()]
        elif kind == T.PIPE_GT:
            level.steps.append([token])
        elif level.steps:
            level.steps[-1].append(token)
        elif kind == T.SELECT and level.select_at is None:
            level.select_at = token.start
    insertions = [each for level in (*ended, *levels) for each in _insertions(level)]
    for at, inserted in sorted(insertions, key=lambda each: each[0], reverse=True):
        text = text[:at] + inserted + text[at:]
    return text


def _insertions(level: _Level) -> list[tuple[int, str]]:
    found, gathered = [], list[list[Token]]()
    if level.steps and level.select_at is not None:
        found += [(level.select_at, "FROM ("), (level.steps[0][0].start, ") ")]
    for pipe, *step in level.steps:
        if any(_would_overtake(step, earlier) for earlier in gathered):
            found.append((pipe.start, "|> SELECT * "))
            gathered = []
        gathered = [] if _words(step)[0] in _ENDING else [*gathered, step]
    return found


def _would_overtake(step: list[Token], earlier: list[Token]) -> bool:
    (name, *words), (before, *used) = _words(step), _words(earlier)
    if before == "ORDER BY" and name in ("SELECT", "EXTEND"):
        # It would sort by a new column that takes the name of a key, or by another place in the list.
        aliases = {word for last, word in pairwise(words) if last not in (",", ".")}
        return bool(aliases & {*used} - {",", "."}) or any(map(str.isdigit, used))
    return before in ("LIMIT", "DISTINCT") or name in _RUN_TOO_EARLY.get(before, ())


def _words(step: list[Token]) -> list[str]:
    return [token.text.upper() for token in step]
