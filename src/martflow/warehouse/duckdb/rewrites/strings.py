"""String functions at their edges: position 0, negative lengths, white space and NULL."""

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.conversions import as_text
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.rewrites.structs import by_position
from martflow.warehouse.duckdb.snippets import cast, isolated, using
from martflow.warehouse.duckdb.writer import Writer

_WHITE_SPACE = r"[\t-\r\x{85}\p{Z}]+"


def _not_negative(node: exp.Expr, count: exp.Expr | None, sql: str, value: str, w: Writer) -> str:
    if count is None or (isinstance(count, exp.Literal) and count.is_number):
        return value
    return w.failing(node, f"{sql} < 0", f"{w.name(node)} takes no negative length.", value)


@rule(exp.Substring)
def substring(node: exp.Substring, w: Writer) -> str:
    start, length = node.args.get("start"), node.args.get("length")

    def body(text: str, at: str, count: str) -> str:
        if not (start and start.is_int and start.to_py() > 0):
            size = f"length({text})"
            at = f"CASE WHEN {at} = 0 OR {at} < -{size} THEN 1 WHEN {at} < 0 THEN {size} + {at} + 1 ELSE {at} END"
        at, count = cast(at, t.INT64), cast(count, t.INT64)
        value = f"substring({text}, {at}, {count})" if length else f"substring({text}, {at})"
        return _not_negative(node, length, count, value, w)

    return using(body, w.sql(node.this), w.sql(start), w.sql(length))


@rule(exp.Left, exp.Right, exp.Repeat, exp.Pad)
def sized(node: exp.Expr, w: Writer) -> str:
    count, fill = node.args.get("times") or node.expression, node.args.get("fill_pattern")

    def body(text: str, n: str, pattern: str) -> str:
        value = f"{node.key}({text}, CAST({n} AS BIGINT))"
        if isinstance(node, exp.Pad):
            value = f"{'lpad' if node.args.get('is_left') else 'rpad'}({text}, CAST({n} AS INTEGER), {pattern})"
        return _not_negative(node, count, n, value, w)

    return using(body, w.sql(node.this), w.sql(count), w.sql(fill) if fill else "' '")


@rule(exp.Trim)
def trim(node: exp.Trim, w: Writer) -> str | None:
    """DuckDB leaves tabs and line breaks."""
    if node.expression:
        return None
    ends = {"LEADING": "^{0}", "TRAILING": "{0}$"}.get(str(node.args.get("position")), "^{0}|{0}$")
    return f"regexp_replace({w.sql(node.this)}, '{ends.format(_WHITE_SPACE)}', '', 'g')"


@rule(exp.Concat, exp.DPipe)
def concatenate(node: exp.Expr, w: Writer) -> str:
    def piece(each: exp.Expr) -> str:
        kind = w.type(each)
        if kind.parts:
            return by_position(each, w.types.of(node), w)
        return w.sql(each) if kind in (t.BYTES, t.UNKNOWN, t.NULL) else as_text(w.sql(each), kind)

    joined = f"({' || '.join(map(piece, node.iter_expressions()))})"
    has_null = any(isinstance(each, exp.Null) for each in node.iter_expressions())
    return cast(joined, w.types.of(node)) if has_null else joined


@rule(exp.Length)
def length(node: exp.Length, w: Writer) -> str:
    return f"{'octet_length' if w.type(node.this) == t.BYTES else 'length'}({w.sql(node.this)})"


@rule(exp.ByteLength)
def byte_length(node: exp.ByteLength, w: Writer) -> str:
    return f"{'octet_length' if w.type(node.this) == t.BYTES else 'strlen'}({w.sql(node.this)})"


@rule(exp.StrPosition)
def position(node: exp.StrPosition, w: Writer) -> str | None:
    """INSTR counts overlapping occurrences, and backwards from a negative position."""
    if not node.args.get("position"):
        return None

    def body(text: str, part: str, at: str, nth: str) -> str:
        places = (
            f"CASE WHEN {at} > 0 THEN range({at}, length({text}) + 2) ELSE range(length({text}) + {at} + 1, 0, -1) END"
        )
        found = f"list_filter({places}, lambda _i: substring({text}, _i, length({part})) = {part})[{nth}]"
        value = f"CASE WHEN {text} || {part} || {at} || {nth} IS NOT NULL THEN coalesce({found}, 0) END"
        return w.failing(node, f"{at} = 0 OR {nth} < 1", "INSTR counts positions and occurrences from 1.", value)

    nth = node.args.get("occurrence")
    return isolated(
        body, w.sql(node.this), w.sql(node.args["substr"]), w.sql(node.args["position"]), w.sql(nth) if nth else "1"
    )


@rule(exp.Upper, exp.Lower)
def change_case(node: exp.Expr, w: Writer) -> str:
    """DuckDB maps one letter to one, whatever stands around it. That is right for ASCII."""

    def body(x: str) -> str:
        return f"CASE WHEN strlen({x}) = length({x}) THEN {node.key}({x}) ELSE martflow_{node.key}({x}) END"

    return using(body, w.sql(node.this))


@rule(exp.Reverse)
def reverse(node: exp.Reverse, w: Writer) -> str:
    """By code point; DuckDB keeps an accent with its letter."""
    return f"array_to_string(list_reverse(str_split({w.sql(node.this)}, '')), '')"


@rule(exp.Split)
def split(node: exp.Split, w: Writer) -> str:
    text, by = w.sql(node.this), w.sql(node.expression)
    if node.expression.is_string and node.expression.name:
        return f"str_split({text}, {by})"
    return using(
        lambda x, y: f"CASE WHEN {y} IS NULL THEN NULL WHEN {x} = '' THEN [''] ELSE str_split({x}, {y}) END", text, by
    )


@rule(exp.Unicode)
def code_point(node: exp.Unicode, w: Writer) -> str:
    return cast(f"unicode({w.sql(node.this)} || chr(0))", t.INT64)


@rule(exp.Chr)
def character(node: exp.Chr, w: Writer) -> str:
    return f"chr(CAST({w.sql(node.expressions[0])} AS INTEGER))"


@rule(exp.ToCodePoints)
def to_code_points(node: exp.ToCodePoints, w: Writer) -> str:
    return f"list_transform(regexp_extract_all({w.sql(node.this)}, '(?s).'), lambda _c: CAST(unicode(_c) AS BIGINT))"


@rule(exp.CodePointsToString)
def from_code_points(node: exp.CodePointsToString, w: Writer) -> str:
    letters = f"list_transform({w.sql(node.this)}, lambda _c: chr(CAST(_c AS INTEGER)))"
    return f"list_reduce({letters}, lambda _so_far, _next: _so_far || _next, '')"


@rule(exp.Levenshtein)
def edit_distance(node: exp.Levenshtein, w: Writer) -> str:
    """DuckDB counts bytes."""
    most = node.args.get("max_dist")

    def body(x: str, y: str, limit: str) -> str:
        is_ascii = f"strlen({x} || {y}) = length({x} || {y})"
        value = f"CASE WHEN {is_ascii} THEN levenshtein({x}, {y}) ELSE martflow_edit_distance({x}, {y}) END"
        if not most:
            return value
        value = f"CASE WHEN {x} || {y} || {limit} IS NOT NULL THEN least({value}, {limit}) END"
        return w.failing(node, f"{limit} < 0", "max_distance cannot be negative.", value)

    return using(body, w.sql(node.this), w.sql(node.expression), w.sql(most))


@rule(exp.FromBase64)
def from_base64(node: exp.FromBase64, w: Writer) -> str:
    """The padding may be left out."""
    return using(lambda x: f"from_base64({x} || repeat('=', -length({x}) & 3))", w.sql(node.this))


@rule(exp.SafeConvertBytesToString)
def decode(node: exp.SafeConvertBytesToString, w: Writer) -> str:
    """DuckDB replaces a bad byte with a question mark, so the true ones are set aside first."""
    spaced = rf"regexp_replace(hex({w.sql(node.this)}), '..', '\0 ', 'g')"
    pieces = "replace(decode(unhex(replace(_hex, ' ', '')), 'replace'), '?', chr(65533))"
    return f"array_to_string(list_transform(str_split({spaced}, '3F '), lambda _hex: {pieces}), '?')"
