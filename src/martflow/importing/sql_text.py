"""Turns dbt's compiled SQL into the text of a file. It edits no string, and regenerates nothing."""

import re
from collections.abc import Mapping

from sqlglot.tokenizer_core import TokenType

from martflow.importing.manifest import Manifest, Node
from martflow.importing.verdicts import LeftError
from martflow.sql.edits import tokens_of
from martflow.sql.names import TableName, quoted
from martflow.sql.placeholders import NOT_CODE, edit_code

_EPHEMERAL = "__dbt__cte__"
_PART = r"`([^`\n]+)`"
_NAME_OR_NO_CODE = re.compile(rf"{_PART}\.{_PART}\.{_PART}(?!\s*\.) | {NOT_CODE.pattern}", NOT_CODE.flags)
# dbt 2 puts the model's own query between these.
_WRAPPED = re.compile(r"--EPHEMERAL-SELECT-WRAPPER-START\s*select \* from \((.*)--EPHEMERAL-SELECT-WRAPPER-END", re.S)
_SAMPLED = re.compile(
    r"\(select \* from \S+ where (false limit 0\)|[^\n]{1,200} >= '\d{4}-\d\d-\d\d \d\d:[^']*\+00:00')"
)
_JINJA_COMMENT = re.compile(r"\{#-?(.*?)-?#\}", re.DOTALL)
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


def query_of(node: Node, manifest: Manifest) -> str:
    """Raises LeftError if the manifest holds none that can be used."""
    if not node.compiled_code:
        raise LeftError("dbt did not compile it. Compile the whole project against production, and import it again.")
    sql = node.compiled_code.replace("\r\n", "\n")
    if _SAMPLED.search(sql) and not _SAMPLED.search(node.raw_code):
        raise LeftError(
            "It was compiled for one batch or a sample, and reads only those rows. "
            "Import the manifest of a plain `dbt compile`."
        )
    if _EPHEMERAL in sql:
        views = {each.alias or each.name: each.table for each in manifest.parents_of(node) if each.is_ephemeral}
        views |= {each.name: each.table for each in manifest.parents_of(node) if each.is_ephemeral}
        sql = _reading_views(_without_ephemerals(sql), views, manifest.project)
    return tidy(with_short_names(sql, manifest.project))


def written(table: TableName, project: str) -> str:
    """In backticks, so that no alias or keyword can be mistaken for its dataset."""
    return quoted(table.short(project))


def with_short_names(sql: str, project: str) -> str:
    return _NAME_OR_NO_CODE.sub(lambda it: written(TableName(it[1], it[2], it[3]), project) if it[1] else it[0], sql)


def tidy(sql: str) -> str:
    """Without the blank lines and the spaces that Jinja leaves."""
    return edit_code(sql, lambda code: re.sub(r"\n{3,}", "\n\n", re.sub(r"(?<![ \t])[ \t]+\n", "\n", code))).strip()


def as_comment(text: str) -> str:
    return "".join(f"-- {line.strip()}".rstrip() + "\n" for line in text.strip().splitlines())


def indented(sql: str) -> str:
    """As it is, if a string in it has several lines."""
    if any("\n" in part for part in NOT_CODE.findall(sql) if part[0] in "'\""):
        return sql
    return re.sub(r"(?m)^(?=.)", "  ", sql)


def with_jinja_comments(sql: str, template: str) -> str:
    """Compiling drops them. Each goes above the line that followed it, or else to the top."""
    lost, position = [], 0
    for comment in _JINJA_COMMENT.finditer(template):
        following = _JINJA.sub("\n", template[comment.end() :]).strip().partition("\n")[0].strip()
        line = re.compile(rf"(?m)^([ \t]*){re.escape(following)}").search(sql, position) if following else None
        if line and not any(part.start() < line.start() < part.end() for part in NOT_CODE.finditer(sql)):
            text = re.sub(r"(?m)^(?=.)", line[1], as_comment(comment[1]))
            sql, position = sql[: line.start()] + text + sql[line.start() :], line.start() + len(text)
        else:
            lost.append(as_comment(comment[1]))
    return "".join(lost) + sql


def _without_ephemerals(sql: str) -> str:
    """dbt copies each into its readers, at the start of their first WITH clause."""
    if wrapped := _WRAPPED.search(sql):
        return wrapped[1]
    while True:
        tokens = tokens_of(sql)
        first = next((at for at, token in enumerate(tokens) if token.text.startswith(_EPHEMERAL)), 0)
        if not first or tokens[first - 1].token_type not in (TokenType.WITH, TokenType.RECURSIVE):
            return sql
        depth, last = 0, first + 2
        for last in range(first + 2, len(tokens) - 1):
            depth += (tokens[last].token_type == TokenType.L_PAREN) - (tokens[last].token_type == TokenType.R_PAREN)
            if depth == 0:
                break
        if last + 1 < len(tokens) and tokens[last + 1].token_type == TokenType.COMMA:
            sql = f"{sql[: tokens[first].start].rstrip(' ')} {sql[tokens[last + 1].end + 1 :].lstrip(' ')}"
        else:
            sql = sql[: tokens[first - 1].start] + sql[tokens[last].end + 1 :]


def _reading_views(sql: str, views: Mapping[str, TableName], project: str) -> str:
    def view(found: re.Match[str]) -> str:
        if (table := views.get(found[1])) is None:
            return found[0]
        return quoted(table.table) if found[2] else written(table, project)

    return edit_code(sql, lambda code: re.sub(rf"\b{_EPHEMERAL}(\w+)(?=(\.)?)", view, code))
