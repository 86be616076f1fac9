"""Parses a file into one query and the declarations before it."""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.bigquery import BigQueryParser
from sqlglot.tokenizer_core import Token, TokenType

from martflow.problems import CannotStartError, InvalidFileError, Location, Problem, did_you_mean
from martflow.sql.lexical import find_mistakes

CLOCKS = (exp.CurrentDate, exp.CurrentDatetime, exp.CurrentTime, exp.CurrentTimestamp)
IS_AGGREGATE, WRITTEN = "is_aggregate", "written"
"""Keys of a node's `meta`: for a call of a temporary aggregate function, and for a path or format as it was typed."""
_ONE_QUERY = "A file holds one query, optionally after CREATE TEMP FUNCTION and DECLARE statements."
_TOO_DEEP = "the query is nested too deeply to be parsed. Move inner parts into WITH clauses."
_COMPILED = (
    "sqlglot's compiled build is installed, and martflow cannot extend its parser. "
    "Uninstall the package sqlglotc, and depend on sqlglot rather than sqlglot[c]."
)
_RECURSION_LIMIT = 5000
_QUERY_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
# Other databases reserve these. In BigQuery they are names like any other.
_FOREIGN_KEYWORDS = {TokenType.CURRENT_USER, TokenType.CURRENT_ROLE}
_NAMES_AFTER_A_DOT = {TokenType.SELECT, TokenType.BETWEEN}
_TEMP_FUNCTION = re.compile(r"CREATE (OR REPLACE )?TEMP(ORARY)? ((AGGREGATE|TABLE) )?FUNCTION ")

# sqlglot logs SQL that it gives up on; martflow reports that itself, with the place.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class UnparsedSqlError(InvalidFileError):
    """sqlglot could not parse the text, which may be valid all the same."""


@dataclass(frozen=True)
class Script:
    declarations: tuple[exp.Expr, ...]
    query: exp.Query
    first_pipe: Location | None = None
    """Where it starts to use pipe syntax, which sqlglot turns into WITH clauses that are not quite the same."""

    @property
    def statements(self) -> tuple[exp.Expr, ...]:
        return (*self.declarations, self.query)


class _TooDeepError(Exception):
    pass


class _Dialect(BigQuery):
    def to_json_path(self, path: exp.Expr | None) -> exp.Expr | None:
        """sqlglot mends some paths that BigQuery rejects."""
        parsed = super().to_json_path(path)
        if path and parsed and path.is_string:
            parsed.meta[WRITTEN] = path.name
        return parsed


def _json_object(arguments: list[exp.Expr]) -> exp.Expr:
    pairs = zip(arguments[::2], arguments[1::2], strict=True)
    arguments.clear()  # sqlglot would count them against the node's own five.
    return exp.JSONObject(expressions=[exp.JSONKeyValue(this=key, expression=value) for key, value in pairs])


class _Parser(BigQueryParser):
    # sqlglot's guess at array paths loses real tables; references.py decides by scope instead.
    SUPPORTS_IMPLICIT_UNNEST: ClassVar[bool] = False
    # It would read `list[0]` and `t.array[0]` as new arrays.
    ARRAY_CONSTRUCTORS: ClassVar[dict[str, Any]] = {}
    # It would drop the columns of `JSON_OBJECT(key, value)`, which are keywords elsewhere.
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: parser for name, parser in BigQueryParser.FUNCTION_PARSERS.items() if name != "JSON_OBJECT"
    }
    FUNCTIONS: ClassVar[dict[str, Any]] = {**BigQueryParser.FUNCTIONS, "JSON_OBJECT": _json_object}

    temp_functions: frozenset[str] = frozenset()
    aggregate_functions: frozenset[str] = frozenset()
    rereads_left = 0

    def _retreat(self, index: int) -> None:
        """Backtracking doubles with each nested DATE( or STRUCT(, so it gets a budget."""
        self.rereads_left -= max(0, self._index - index)
        if self.rereads_left < 0:
            raise _TooDeepError
        super()._retreat(index)

    def _parse_function_call(self, *args: Any, **kwargs: Any) -> Any:
        """A temp function may share its name with another database's built-in, which sqlglot knows."""
        if self.temp_functions and self._curr and self._curr.text.lower() in self.temp_functions:
            kwargs["anonymous"] = True
        start, first = self._curr.start if self._curr else 0, self._index
        function = super()._parse_function_call(*args, **kwargs)
        call = function.this if isinstance(function, exp.Window) else function
        if isinstance(call, exp.Anonymous) and call.name.lower() in self.aggregate_functions:
            call.meta[IS_AGGREGATE] = True
        if isinstance(function, exp.StrToDate | exp.StrToTime) and self._tokens[first].text.upper().endswith("CAST"):
            function = _cast_with_format(function, self._tokens[first : self._index])
        if isinstance(function, CLOCKS):  # sqlglot keeps no place for these when they have no brackets.
            function.meta["start"] = start
        return function

    def _parse_pipe_syntax_aggregate_group_order_by(
        self, query: exp.Select, group_by_exists: bool = True
    ) -> exp.Select:
        """GROUP AND ORDER BY sorts by every key, and sorted aggregates come after the keys. sqlglot does neither."""
        if not group_by_exists:
            if self._match_text_seq("GROUP", "AND", advance=False):  # It would read a column.
                return query.select(append=False, copy=False)
            return super()._parse_pipe_syntax_aggregate_group_order_by(query, group_by_exists=False)
        sorts_all, of_aggregates = self._prev.token_type == TokenType.ORDER_BY, query.args.pop("order", None)
        query = super()._parse_pipe_syntax_aggregate_group_order_by(query)
        given = {each.this: each for each in query.args["order"].expressions} if query.args.get("order") else {}
        keys = [key for key in query.args["group"].expressions if sorts_all or key in given]
        orders = [given.get(key) or exp.Ordered(this=key.copy(), nulls_first=True) for key in keys]
        orders += of_aggregates.expressions if of_aggregates else []
        return query.order_by(*orders, append=False, copy=False) if orders else query

    def _parse_table_parts(self, *args: Any, **kwargs: Any) -> Any:
        """sqlglot loses where a name starts when it splits one such as `project.dataset`.table."""
        start = self._curr.start if self._curr else 0
        table = super()._parse_table_parts(*args, **kwargs)
        if isinstance(table, exp.Table):
            table.meta["start"] = start
        return table

    def _parse_table(self, *args: Any, **kwargs: Any) -> Any:
        """An array path takes WITH OFFSET, as UNNEST does."""
        table = super()._parse_table(*args, **kwargs)
        if isinstance(table, exp.Table) and self._match_pair(TokenType.WITH, TokenType.OFFSET):
            self._match(TokenType.ALIAS)
            name = self._parse_id_var(any_token=False, tokens=self.UNNEST_OFFSET_ALIAS_TOKENS)
            table.meta["with_offset"] = name.name if name else "offset"
        return table


def _cast_with_format(parsed: exp.Expr, tokens: Sequence[Token]) -> exp.Expr:
    """sqlglot makes a TIMESTAMP of any time, and rewrites the elements of the format that it knows."""
    at = max((at for at, token in enumerate(tokens) if token.token_type == TokenType.FORMAT), default=0)
    if kind := {"TIME": exp.ParseTime, "DATETIME": exp.ParseDatetime}.get(tokens[at - 1].text.upper()):
        parsed = kind(**parsed.args)
    parsed.meta[WRITTEN] = tokens[at + 1].text
    return parsed


def parse_script(text: str, path: str) -> Script:
    def problem(offset: int, message: str) -> Problem:
        return Problem(Location.of_offset(path, text, offset), message)

    # sqlglot spends about 25 frames on a bracket, so Python's default would refuse 40 nested calls.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    tokens = _tokenize(BigQuery(), text, path)
    statements = _split(tokens)
    if not statements:
        raise InvalidFileError(problem(0, "there is no query here. Write one SELECT."))
    if mistakes := _misplaced(statements) or find_mistakes(text, tokens):
        raise InvalidFileError(*(problem(*mistake) for mistake in mistakes[:20]))

    try:
        parser = _Parser(dialect=_Dialect())
    except TypeError:  # A compiled class refuses instances of its subclasses.
        raise CannotStartError(_COMPILED) from None
    pipes = (token.start for token in tokens if token.token_type == TokenType.PIPE_GT)
    pipe = next(pipes, None) if "|>" in text else None
    trees: list[exp.Expr] = []
    for statement in statements:
        tree = _parse_statement(parser, _without_spare_words(statement), text, path)
        if isinstance(tree, exp.Create):
            parser.temp_functions |= {tree.this.this.name.lower()}
            if _is_aggregate_function(statement):
                parser.aggregate_functions |= {tree.this.this.name.lower()}
        # For a pipe, sqlglot puts one node in both the SELECT list and GROUP BY. A copy has two.
        trees.append(tree if pipe is None else _with_named_steps(tree.copy()))
    *declarations, query = trees
    if not isinstance(query, exp.Query) or query.args.get("into"):
        raise InvalidFileError(problem(statements[-1][0].start, f"this is not a plain query. {_ONE_QUERY}"))
    return Script(tuple(declarations), query, None if pipe is None else Location.of_offset(path, text, pipe))


def _with_named_steps(tree: exp.Expr) -> exp.Expr:
    """After `|> AS name`, sqlglot reads from the alias itself and not from a table of that name."""
    for source in list(tree.find_all(exp.From)):
        if isinstance(source.this, exp.TableAlias):
            source.set("this", exp.Table(this=source.this.this))
    return tree


def _tokenize(dialect: BigQuery, text: str, path: str) -> list[Token]:
    tokenizer = dialect.tokenizer()
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        offset = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        offset = len(text) - len(text[offset:].lstrip())
        message = "a quote or a comment that starts here is never closed, or holds a bad escape. Close it."
        raise InvalidFileError.at(Location.of_offset(path, text, offset), message) from None
    for before, token in pairwise(tokens):
        kind = token.token_type
        if kind in _FOREIGN_KEYWORDS or (kind in _NAMES_AFTER_A_DOT and before.token_type == TokenType.DOT):
            token.token_type = TokenType.VAR
    return tokens


def _split(tokens: Sequence[Token]) -> list[list[Token]]:
    statements: list[list[Token]] = [[]]
    for token in tokens:
        if token.token_type == TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return [statement for statement in statements if statement]


def _misplaced(statements: Sequence[Sequence[Token]]) -> list[tuple[int, str]]:
    mistakes = []
    seen_query = False
    for statement in statements:
        first = statement[0]
        opening = "".join(f"{token.text.upper()} " for token in statement[:6])
        if seen_query:
            mistakes.append((first.start, f"another statement follows the query. {_ONE_QUERY}"))
        elif first.token_type in _QUERY_STARTS:
            seen_query = True
        elif first.token_type == TokenType.IDENTIFIER:
            return [(first.start, "a query cannot start with a backtick. If this is a code fence, remove it.")]
        elif not opening.startswith("DECLARE ") and not _TEMP_FUNCTION.match(opening):
            word = first.text.upper()[:30]
            hint = did_you_mean(word, ["SELECT", "WITH"]) if first.token_type == TokenType.VAR else ""
            advice = hint or f" {_ONE_QUERY} martflow itself creates and fills the table."
            mistakes.append((first.start, f"{word} does not start a query.{advice}"))
    if not seen_query and not mistakes:
        mistakes.append((statements[-1][0].start, f"no query follows this declaration. {_ONE_QUERY}"))
    return mistakes


def _is_aggregate_function(tokens: Sequence[Token]) -> bool:
    opening = _TEMP_FUNCTION.match("".join(f"{token.text.upper()} " for token in tokens[:6]))
    return bool(opening and opening[4] == "AGGREGATE")


def _without_spare_words(tokens: list[Token]) -> list[Token]:
    """Those that sqlglot misreads, and that change no name or type. BigQuery gets the text as it was written."""
    spare, is_aggregate = set[int](), _is_aggregate_function(tokens)
    for index, (one, other) in enumerate(pairwise(tokens)):
        kinds = (one.token_type, other.token_type)
        is_last_comma = kinds == (TokenType.COMMA, TokenType.R_PAREN)  # `(SELECT 1,)` would be a struct.
        opens_array = kinds == (TokenType.ARRAY, TokenType.L_BRACKET) and tokens[index - 1].token_type != TokenType.DOT
        words = f"{one.text} {other.text}".upper() if is_aggregate else ""
        if is_last_comma or opens_array or words == "AGGREGATE FUNCTION":
            spare.add(index)
        elif words == "NOT AGGREGATE":
            spare |= {index, index + 1}
        elif kinds[1] == TokenType.DOT and one.text.upper() == "SAFE":
            following = " ".join(token.text.upper() for token in tokens[index + 2 : index + 6])
            spare |= {index, index + 1} if re.fullmatch(r"NET \. \w+ \(", following) else set()
    return [token for index, token in enumerate(tokens) if index not in spare]


def _parse_statement(parser: _Parser, tokens: list[Token], text: str, path: str) -> exp.Expr:
    start = Location.of_offset(path, text, tokens[0].start)
    parser.rereads_left = 100_000 + 8 * len(tokens)
    try:
        tree = parser.parse(tokens, text)[0]
    except _TooDeepError:
        raise UnparsedSqlError.at(start, _TOO_DEEP) from None
    except ParseError as error:
        raise UnparsedSqlError(_explain(error, tokens, text, start)) from None
    except Exception as error:  # sqlglot's builders raise whatever odd arguments lead to.
        raise UnparsedSqlError.at(start, f"the statement cannot be parsed: {error}.") from None
    if tree is None or isinstance(tree, exp.Command):
        raise UnparsedSqlError.at(start, "this statement cannot be parsed. Check its syntax.")
    return tree


def _explain(error: ParseError, tokens: Sequence[Token], text: str, start: Location) -> Problem:
    detail = error.errors[0] if error.errors else {}
    place = (detail.get("line"), detail.get("col"))
    token = next((token for token in tokens if (token.line, token.col) == place), tokens[0])
    cause = str(detail.get("description") or error).split(" but got <")[0].rstrip(".")
    if "recursion" in cause.lower():
        return Problem(start, _TOO_DEEP)
    if cause.startswith(("Required keyword", "Invalid expression")):
        cause = "something is missing or left over here, such as a comma, an operator or an argument"
    location = Location.of_offset(start.path, text, token.start)
    return Problem(location, f"syntax error at {token.text[:40]!r}: {cause[:1].lower()}{cause[1:]}.")


def find_name(text: str, path: str, name: str) -> Location:
    """Where valid SQL first uses a name, outside comments and strings; else the start of the file."""
    for token in BigQuery().tokenize(text):
        if token.text.lower() == name.lower() and token.token_type != TokenType.STRING:
            return Location.of_offset(path, text, token.start)
    return Location(path)
