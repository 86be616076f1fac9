"""String functions on BYTES, which DuckDB has only for text. Each byte stands in as one letter."""

from string import ascii_lowercase, ascii_uppercase

from sqlglot import exp

from martflow.sql import types as t
from martflow.warehouse.duckdb.rewrites.registry import rule
from martflow.warehouse.duckdb.snippets import using
from martflow.warehouse.duckdb.writer import Writer

_OF_TEXT = (
    *(exp.Left, exp.Right, exp.Substring, exp.Pad, exp.Trim, exp.Reverse, exp.Replace, exp.Translate, exp.Split),
    *(exp.StrPosition, exp.StartsWith, exp.EndsWith, exp.Like, exp.Levenshtein, exp.Ascii, exp.ToCodePoints),
    *(exp.RegexpLike, exp.RegexpExtract, exp.RegexpExtractAll, exp.RegexpReplace, exp.RegexpInstr),
    *(exp.Upper, exp.Lower, exp.ArrayToString),
)
_BINARY = (t.BYTES, t.array_of(t.BYTES))


def _mapped(function: str, value: str, kind: t.Type) -> str:
    if kind not in _BINARY:
        return value
    return f"{function}({value})" if kind == t.BYTES else f"list_transform({value}, lambda _each: {function}(_each))"


def as_letters(value: str, kind: t.Type) -> str:
    return _mapped("martflow_bytes_as_letters", value, kind)


def as_bytes(value: str, kind: t.Type) -> str:
    return _mapped("martflow_letters_as_bytes", value, kind)


@rule(*_OF_TEXT, first=True)
def through_text(node: exp.Expr, w: Writer) -> str | None:
    if w.types.of(node.this) not in _BINARY:
        return None
    for each in node.iter_expressions():
        if w.types.of(each) in _BINARY:
            w.put(each, as_letters(w.sql(each), w.types.of(each)))
    if isinstance(node, exp.Upper | exp.Lower):  # Only ASCII's letters have a case.
        old, new = (ascii_lowercase, ascii_uppercase)[:: 1 if isinstance(node, exp.Upper) else -1]
        return as_bytes(f"translate({w.sql(node.this)}, '{old}', '{new}')", t.BYTES)
    return as_bytes(w.rest(node, through_text), w.types.of(node))


@rule(exp.CodePointsToBytes)
def from_numbers(node: exp.CodePointsToBytes, w: Writer) -> str:
    def body(numbers: str) -> str:
        digits = f"list_transform({numbers}, lambda _each: printf('%02x', _each))"
        value = f"unhex(list_reduce({digits}, lambda _so_far, _next: _so_far || _next, ''))"
        return w.failing(node, f"list_min({numbers}) < 0 OR list_max({numbers}) > 255", "a byte is 0 to 255.", value)

    return using(body, w.sql(node.this))


@rule(exp.ToBase32)
def to_base32(node: exp.ToBase32, w: Writer) -> str:
    return f"martflow_to_base32({w.sql(node.this)})"


@rule(exp.FromBase32)
def from_base32(node: exp.FromBase32, w: Writer) -> str:
    def body(text: str) -> str:
        value = f"martflow_from_base32({text})"
        return w.failing(node, f"{value} IS NULL", "text that is no base32: ", value, shown=text)

    return using(body, w.sql(node.this))


def _hashed(node: exp.Expr, w: Writer) -> str:
    return w.sql(node) if w.type(node) == t.BYTES else f"encode({w.sql(node)})"


@rule(exp.FarmFingerprint)
def fingerprint(node: exp.FarmFingerprint, w: Writer) -> str:
    if w.context.is_own:
        # DuckDB's own hash is faster, and it is the one that local ledgers hold.
        return f"CAST(CAST(md5_number_lower({w.sql(node.expressions[0])}) AS HUGEINT) - {2**63} AS BIGINT)"
    return f"martflow_fingerprint({_hashed(node.expressions[0], w)})"


@rule(exp.SHA2Digest)
def long_hash(node: exp.SHA2Digest, w: Writer) -> str | None:
    return f"martflow_sha512({_hashed(node.this, w)})" if node.text("length") == "512" else None
