"""BigQuery takes WITH RECURSIVE only at the start of a whole query, so such a query cannot become a subquery."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from sqlglot import exp
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from martflow.sql.edits import last_statement_offset, tokens_of, without_terminator
from martflow.sql.names import quoted
from martflow.sql.statements import parse_script


def _starts(text: str) -> list[int]:
    """Of each WITH RECURSIVE."""
    pairs = pairwise(tokens_of(text) if "recursive" in text.lower() else ())
    return [first.start for first, second in pairs if (first.token_type, second.token_type) == (T.WITH, T.RECURSIVE)]


def is_recursive(text: str) -> bool:
    return bool(_starts(text))


def _depths(tokens: Sequence[Token]) -> list[int]:
    """After each token."""
    return list(accumulate((each.token_type == T.L_PAREN) - (each.token_type == T.R_PAREN) for each in tokens))


def _whole_query(text: str) -> list[Token]:
    """The last statement, without any brackets around all of it."""
    start = last_statement_offset(text)
    tokens = [each for each in tokens_of(text) if each.start >= start and each.token_type != T.SEMICOLON]
    while tokens[2:] and all(_depths(tokens)[:-1]):
        tokens = tokens[1:-1]
    return tokens


def misplaced_recursion(text: str, is_function: bool = False) -> int | None:
    """The offset of the first WITH RECURSIVE that BigQuery refuses."""
    starts = _starts(text)
    allowed = [each.start for each in _whole_query(text)[:1]] if starts and not is_function else []
    return next((start for start in starts if start not in allowed), None)


def _split(text: str) -> tuple[str, str]:
    """What must stay in front, and the rest of the query. Together they keep every line."""
    start = last_statement_offset(text)
    tokens = _whole_query(text) if is_recursive(text) else []
    if [each.token_type for each in tokens[:2]] == [T.WITH, T.RECURSIVE]:
        for (before, token), depth in zip(pairwise(tokens), _depths(tokens), strict=False):
            if depth == 0 and before.token_type == T.R_PAREN and token.token_type not in (T.COMMA, T.ALIAS):
                lines = "\n" * text.count("\n", start, tokens[0].start)
                return text[:start] + lines + text[tokens[0].start : token.start], text[
                    token.start : tokens[-1].end + 1
                ]
    return text[:start], without_terminator(text)[start:]


def enclosed(text: str, before: str, after: str) -> str:
    """The query between two pieces of another, such as `SELECT * FROM (` and `) LIMIT 1`."""
    front, rest = _split(text)
    return f"{front}{before}{rest}{after}"


def under_one_clause(queries: Sequence[str]) -> tuple[str, list[str]]:
    """One WITH RECURSIVE clause for all the queries, if any needs it, and each of them without its own."""
    if sum(map(is_recursive, queries)) > 1:
        queries = [_with_names_apart(each, f"martflow_{index}_") for index, each in enumerate(queries)]
    parts = [_split(each) for each in queries]
    definitions = [front[tokens[2].start : tokens[-1].end + 1] for front, _ in parts if (tokens := tokens_of(front))]
    return f"WITH RECURSIVE {', '.join(definitions)} " if definitions else "", [rest for _, rest in parts]


def _with_names_apart(text: str, prefix: str) -> str:
    """Puts the prefix before the name of each common table expression. Where one is read, the old name is its alias."""
    query = parse_script(text, "query").query
    defined = [each.args["alias"].this for each in query.find_all(exp.CTE)]
    edits = [(name, "") for name in defined]
    names = {name.name.lower() for name in defined}
    for table in query.find_all(exp.Table):
        if not table.db and table.name.lower() in names:
            edits.append((table.this, "" if table.alias else f" AS {quoted(table.name)}"))
    for name, alias in sorted(edits, key=lambda each: -each[0].meta["start"]):
        text = text[: name.meta["start"]] + quoted(prefix + name.name) + alias + text[name.meta["end"] + 1 :]
    return text


def with_columns(text: str, columns: Mapping[str, str]) -> str:
    """The query with more columns at its end, each given as SQL. It keeps every line."""
    added = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    return enclosed(text, f"SELECT *, {added} FROM (", ")") if columns else text
