"""Edits a query as text, so that the rest of it stays exactly as it was written."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from martflow.problems import Location
from martflow.sql.keywords import with_keywords_in_capitals
from martflow.sql.names import DATASET_PATTERN, TableName, split_name
from martflow.sql.references import AnalysedSql
from martflow.sql.scopes import alias_of

_PART = r"(?:`[^`]*`|\w+(?:-\w+)*\*?)"
_GAP = r"(?:\s|/\*(?s:.*?)\*/|(?:--|#).*)*+"
_PATH = re.compile(rf"{_PART}(?:{_GAP}\.{_GAP}{_PART})*")
CALLED_PATH = re.compile(rf"({_PATH.pattern}){_GAP}\(")
_EXCEPT = re.compile(rf"{_GAP}EXCEPT{_GAP}\(", re.IGNORECASE)
TABLE_SUFFIX = "_TABLE_SUFFIX"

# Functions of BigQuery's own whose names look like a dataset's.
NAMESPACES = {"safe", "net", "hll_count", "kll_quantiles", "keys", "aead", "ml", "ai", "obj", "vector_index"}


def tokens_of(text: str) -> list[Token]:
    with suppress(TokenError):  # The parser says what is wrong.
        return BigQuery().tokenize(text)
    return []


def replace_tables(text: str, analysed: AnalysedSql, replacements: Mapping[TableName, str]) -> str:
    """Each replacement is a quoted name or a subquery in brackets. It keeps the table's alias, and every line.

    One for a wildcard may have the column _TABLE_SUFFIX, which `*` goes on leaving out.
    """
    edits: set[tuple[int, int, str]] = set()
    for reference in analysed.references:
        node, replacement = reference.node, replacements.get(reference.name)
        if replacement and (written := _PATH.match(text, reference.offset)):
            takes_alias = not node.alias and node.parent and node.parent.key != "tableargument"
            alias = f" AS `{reference.name.prefix}`" if takes_alias and reference.name.prefix else ""
            edits.add((*written.span(), replacement + alias + "\n" * written[0].count("\n")))
            if reference.name.is_wildcard and f" AS {TABLE_SUFFIX} FROM " in replacement:
                edits.update(_hiding_the_suffix(text, node))
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def uses_table_suffix(analysed: AnalysedSql) -> bool:
    columns = (column for statement in analysed.script.statements for column in statement.find_all(exp.Column))
    return any(column.name.upper() == TABLE_SUFFIX for column in columns)


def _hiding_the_suffix(text: str, wildcard: exp.Table) -> Iterator[tuple[int, int, str]]:
    select = wildcard.find_ancestor(exp.Select)
    for item in select.expressions if select else ():
        is_its_own = isinstance(item, exp.Column) and item.table.lower() == alias_of(wildcard).lower()
        star = item.this if is_its_own else item
        if isinstance(star, exp.Star) and (end := star.meta_get("end")) is not None:
            if listed := _EXCEPT.match(text, end + 1):
                yield listed.end(), listed.end(), f"{TABLE_SUFFIX}, "
            else:
                yield end + 1, end + 1, f" EXCEPT ({TABLE_SUFFIX}) "


def place_in_original(at: Location, edited: str, original: str) -> Location:
    """Replacements keep the lines, and push aside what follows them on theirs."""
    long, short = ("".join(text.split("\n")[at.line - 1 : at.line]) for text in (edited, original))
    if long[: at.column] == short[: at.column]:
        return at
    edited_words, words = (re.findall(r"`[^`]*`|\w+|.", line) for line in (long, short))
    edited_starts, starts = ([0, *accumulate(map(len, each))] for each in (edited_words, words))
    word = bisect_right(edited_starts, at.column - 1) - 1
    for kind, first, last, own_first, _ in SequenceMatcher(None, edited_words, words, autojunk=False).get_opcodes():
        if first <= word < last:
            return replace(at, column=starts[own_first + (word - first) * (kind == "equal")] + 1)
    return replace(at, column=len(short) + 1)


def with_project(text: str, analysed: AnalysedSql, project: str) -> str:
    """Puts the project before each table, function and model that is named without one."""
    tokens = BigQuery().tokenize(text)
    after_safe = {token.start for before, token in pairwise(tokens) if before.text.upper() == "SAFE"}
    paths = {
        token.start: found
        for before, token in pairwise(tokens)
        if (before.token_type != TokenType.DOT or before.start in after_safe)
        and (found := _PATH.match(text, token.start))
    }

    def parts(offset: int) -> list[str]:
        return split_name(re.sub(rf"{_GAP}\.{_GAP}", ".", paths[offset][0])) if offset in paths else []

    offsets = {each.offset for each in analysed.references if len(parts(each.offset)) < len(split_name(str(each.name)))}
    for before, token in pairwise(tokens):
        if len(names := parts(token.start)) == 2 and re.fullmatch(DATASET_PATTERN, names[0]):
            is_call = text[paths[token.start].end() :].lstrip().startswith("(")
            if (is_call and names[0].lower() not in NAMESPACES) or _is_model_argument(text, before):
                offsets.add(token.start)
    for offset in sorted(offsets, reverse=True):
        rest = text[offset:]
        text = text[:offset] + (f"`{project}.{rest[1:]}" if rest.startswith("`") else f"`{project}`.{rest}")
    return text


def _is_model_argument(text: str, keyword: Token) -> bool:
    return keyword.text.upper() == "MODEL" and text[: keyword.start].rstrip().endswith("(")


def code_of(text: str) -> list[str]:
    """The words of a query, without its comments, layout, semicolons, and the case of its keywords and functions.

    A name keeps its case, even one such as `date`: it can reach the result, as a column's name or a key in JSON.
    """
    try:
        tokens = BigQuery().tokenize(text)
    except TokenError:
        return [text]
    return [word for word in with_keywords_in_capitals(text, tokens) if word != ";"]


def folded_code_of(text: str) -> list[str]:
    """What `code_of` gave before version 0.2.0, when it also folded names. Stored digests need it to stay as it is."""
    try:
        tokens = BigQuery().tokenize(text)
    except TokenError:
        return [text]
    kinds, words = [None, *(token.token_type for token in tokens), None], []
    for before, token, after in zip(kinds, tokens, kinds[2:], strict=False):
        word, kind = text[token.start : token.end + 1], token.token_type
        is_name = TokenType.DOT in (before, after) or (kind == TokenType.VAR and after != TokenType.L_PAREN)
        if kind != TokenType.SEMICOLON:
            words.append(word if is_name or word[-1:] in "'\"`" else " ".join(word.upper().split()))
    return words


def without_terminator(text: str) -> str:
    """A query that can stand in brackets: no closing semicolon, and no comment on its last line."""
    tokens = BigQuery().tokenize(text)
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    return text[: tokens[-1].end + 1] if tokens else ""


def on_one_line(text: str, parameters: Mapping[str, str]) -> str:
    """Without its comments, and with SQL in place of each named parameter, so that it runs wherever it is pasted."""
    words, end = list[str](), 0
    for token in BigQuery().tokenize(text):
        word = text[token.start : token.end + 1]
        if words[-1:] == ["@"] and word.lower() in parameters:
            words[-1] = parameters[word.lower()]
        else:
            words += [" " * (token.start > end), word if word[-1:] in "'\"`" else " ".join(word.split())]
        end = token.end + 1
    return "".join(words).strip()


def last_statement_offset(text: str) -> int:
    """Where the query starts, after any comments and declarations. It needs tokens only, so `parse: false` is fine."""
    return statement_offsets(text)[-1]


def has_declarations(text: str) -> bool:
    return len(statement_offsets(text)) > 1


def is_ordered(text: str) -> bool:
    """Whether the query ends in ORDER BY, perhaps with a LIMIT and in brackets."""
    kinds = [token.token_type for token in BigQuery().tokenize(text)]
    depths = list(accumulate((kind == TokenType.L_PAREN) - (kind == TokenType.R_PAREN) for kind in kinds))
    outermost = min((depth for kind, depth in zip(kinds, depths, strict=True) if kind == TokenType.SELECT), default=0)
    return any(kind == TokenType.ORDER_BY and depth <= outermost for kind, depth in zip(kinds, depths, strict=True))


def statement_offsets(text: str) -> list[int]:
    tokens = tokens_of(text)
    ends = [True, *(token.token_type == TokenType.SEMICOLON for token in tokens)]
    return [
        token.start
        for token, after_end, is_end in zip(tokens, ends, ends[1:], strict=False)
        if after_end and not is_end
    ] or [0]
