"""LIKE and regular expressions."""

import re

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import cast, isolated, quantified, using
from martflow.warehouse.duckdb.syntax import literal
from martflow.warehouse.duckdb.writer import Writer

_NOT_A_GROUP = re.compile(r"\\Q.*?\\E|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]", re.DOTALL)
_GROUP = re.compile(r"\((?!\?)|\(\?P?<\w")
_MARK = "\ufdd0"  # Unicode keeps it out of all text.
_ODD_SEARCH = "REGEXP_INSTR with an empty match, or with a capturing group in a pattern that is not a constant."


@rule(exp.Like)
def like(node: exp.Like, w: Writer) -> str | None:
    """A backslash escapes _ and %. DuckDB has no escape unless it is told of one."""
    pattern, operator = node.expression, "NOT LIKE" if node.args.get("negate") else "LIKE"
    if not isinstance(pattern, exp.Any | exp.All):
        is_plain = pattern.is_string and "\\" not in pattern.name
        return None if is_plain else f"({w.sql(node.this)} {operator} {w.sql(pattern)} ESCAPE '\\')"
    listed = pattern.this.unnest()
    if isinstance(listed, exp.Query):
        w.refuse(node, "LIKE ANY or LIKE ALL with a subquery")
    choices = [w.sql(each) for each in (listed.expressions if isinstance(listed, exp.Tuple) else [listed])]
    patterns = w.sql(listed.expressions[0]) if isinstance(listed, exp.Unnest) else f"[{', '.join(choices)}]"
    decisive = "true" if isinstance(pattern, exp.Any) else "false"

    def body(text: str, each: str) -> str:
        return quantified(f"list_transform({each}, lambda _pattern: {text} {operator} _pattern ESCAPE '\\')", decisive)

    return isolated(body, w.sql(node.this), patterns)


@rule(exp.RegexpExtract, exp.RegexpExtractAll)
def extract(node: exp.Expr, w: Writer) -> str:
    """The one capturing group if there is one, else the whole match."""
    constant, start, nth = w.constant(node.expression), node.args.get("position"), node.args.get("occurrence")
    groups = len(_GROUP.findall(_NOT_A_GROUP.sub("", constant))) if constant is not None else None
    if groups and groups > 1:
        w.refuse(
            node, f"{w.name(node)} with {groups} capturing groups", "Nor can BigQuery: write all but one as (?:...)."
        )

    def body(text: str, pattern: str, at: str, occurrence: str) -> str:
        rest = f"nullif(substring({text}, {at}), '')" if start else text
        group = f"CAST({_has_a_group(pattern)} AS INTEGER)" if groups is None else str(groups)
        found = f"regexp_extract_all({rest}, {pattern}, {group})"
        if isinstance(node, exp.RegexpExtractAll):
            # DuckDB finds one more empty match, at the very end.
            last = f"regexp_extract_all({text}, {pattern})[-1]"
            kept = f"CASE WHEN {text} <> '' AND {last} = '' THEN {found}[:-2] ELSE {found} END"
            return f"list_transform({kept}, lambda _each: coalesce(_each, ''))"
        value = f"{found}[{occurrence}]"
        message = f"{w.name(node)} counts positions and occurrences from 1."
        return w.failing(node, f"{at} < 1 OR {occurrence} < 1", message, value) if start else value

    return using(
        body, w.sql(node.this), w.sql(node.expression), *(w.sql(each) if each else "1" for each in (start, nth))
    )


@rule(exp.RegexpInstr)
def find(node: exp.RegexpInstr, w: Writer) -> str:
    """DuckDB tells no positions, so each match gets a mark at both its ends."""
    constant = w.constant(node.expression)
    grouped = _around_its_group(constant, node, w) if constant else None
    marked = rf"\1{_MARK}\2{_MARK}\3" if grouped else rf"{_MARK}\0{_MARK}"

    def body(text: str, pattern: str, at: str, nth: str, end: str) -> str:
        pieces = f"str_split(regexp_replace(substring({text}, {at}), {pattern}, '{marked}', 'g'), '{_MARK}')"
        place = f"{at} + length(array_to_string({pieces}[: 2 * {nth} - 1 + {end}], ''))"
        is_odd = f"list_contains({pieces}[2:-2:2], '')"
        is_odd += f" OR {_has_a_group(pattern)}" if constant is None else ""
        place = w.refusing(node, is_odd, _ODD_SEARCH, f"CASE WHEN len({pieces}) > 2 * {nth} THEN {place} ELSE 0 END")
        value = f"CASE WHEN {pattern} = '' OR {at} > length({text}) THEN 0 ELSE {place} END"
        value = f"CASE WHEN {text} || {pattern} || {at} || {nth} || {end} IS NOT NULL THEN {value} END"
        message = "REGEXP_INSTR counts positions and occurrences from 1, and its last argument is 0 or 1."
        return w.failing(node, f"{at} < 1 OR {nth} < 1 OR {end} NOT IN (0, 1)", message, cast(value, t.INT64))

    defaults = {"position": "1", "occurrence": "1", "option": "0"}
    options = (w.sql(node.args[key]) if node.args.get(key) else default for key, default in defaults.items())
    return using(body, w.sql(node.this), literal(grouped) if grouped else w.sql(node.expression), *options)


def _around_its_group(pattern: str, node: exp.Expr, w: Writer) -> str | None:
    """The pattern as three groups, of which its own is the second. None if it has no group."""
    masked = _NOT_A_GROUP.sub(lambda found: "x" * len(found[0]), pattern)
    if not _GROUP.search(masked):
        return None
    if not (found := re.fullmatch(r"(\(\?\w+\))?([^()|]*)(\((?!\?)[^()]*\))(?![*+?{])([^()|]*)", masked)):
        w.refuse(node, "REGEXP_INSTR with this capturing group", "Use one that is neither nested nor optional.")
    before, group, after = (pattern[slice(*found.span(number))] for number in (2, 3, 4))
    return f"{found[1] or ''}({before}){group}({after})"


def _has_a_group(pattern: str) -> str:
    bare = f"regexp_replace({pattern}, {literal(_NOT_A_GROUP.pattern)}, '', 'g')"
    return f"regexp_matches({bare}, '\\(([^?]|\\?P?<)')"
