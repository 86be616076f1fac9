"""Turns text into typed values. DuckDB's own casts round, truncate and guess, so each form is checked first."""

import base64
import re
from contextlib import suppress

from martflow.sql.fields import Field
from martflow.warehouse.duckdb.syntax import column_type, literal

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
DATE = r"\d{4}(-\d\d?-|/\d\d?/)\d\d?"
TIME = r"\d\d?:\d\d(:\d\d(\.\d{1,9})?)?"
ZONE = r" ?(Z|UTC|[+-]\d\d(:?\d\d)?)"
FORMS = {
    "INT64": (r"[+-]?\d+(\.0*)?", "1200"),
    "FLOAT64": (rf"{_NUMBER}|(?i:[+-]?(inf|infinity|nan))", "1200.5"),
    "NUMERIC": (_NUMBER, "1200.5"),
    "BIGNUMERIC": (r"[+-]?(\d+(\.\d{0,18}0*)?|\.\d{1,18}0*|\d+\.?\d*[eE]\+?\d+)", "1200.5, with up to 18 decimals"),
    "BOOL": (r"(?i:true|false|t|f|yes|no|y|n|1|0)", "true"),
    "DATE": (DATE, "2025-01-31"),
    "TIME": (TIME, "09:30:00"),
    "DATETIME": (rf"{DATE}([ T]{TIME})?", "2025-01-31 09:30:00"),
    "TIMESTAMP": (rf"{DATE}([ T]{TIME}({ZONE}| \w+/\w+)?)?", "2025-01-31 09:30:00+09:00"),
}
# DuckDB takes an offset only straight after the seconds.
_OFFSET_EDITS = ((r"([ T]\d\d?:\d\d)( ?[A-Z+-])", r"\1:00\2"), (r" ([+-]|Z$)", r"\1"))
_UNEDITED_TIMESTAMP = rf"{DATE}([ T]\d\d:\d\d:\d\d(\.\d{{1,9}})?(Z| UTC|[+-]\d\d(:\d\d)?)?)?"


def is_text(kind: str) -> bool:
    return _stored(kind) == "VARCHAR"


def converted(text: str, kind: str) -> str:
    """NULL where it cannot be. Here and below, `text` and the result are SQL."""
    if is_text(kind):
        return text
    value = f"nullif(trim({text}), '')"
    for pattern, edit in _OFFSET_EDITS if kind == "TIMESTAMP" else ():
        value = f"regexp_replace({value}, '{pattern}', '{edit}')"
    return f"try(from_base64({value}))" if kind == "BYTES" else f"TRY_CAST({value} AS {_stored(kind)})"


def is_empty(text: str, kind: str) -> str:
    return f"({text} IS NULL)" if is_text(kind) else f"(nullif(trim({text}), '') IS NULL)"


def is_valid(text: str, kind: str) -> str:
    if is_text(kind):
        return "true"
    has_form = fits(text, FORMS[kind][0]) if kind in FORMS else "true"
    return f"({is_empty(text, kind)} OR {has_form} AND {converted(text, kind)} IS NOT NULL)"


def is_plain(text: str, kind: str, pattern: str | None = None) -> str:
    """Whether it is valid, and needs no edit before its cast. `pattern` narrows the forms of its type."""
    if is_text(kind):
        patterns = [] if pattern is None else [pattern]
    elif kind == "TIMESTAMP":
        patterns = [_UNEDITED_TIMESTAMP, *filter(None, [pattern])]
    else:
        patterns = [pattern or FORMS.get(kind, ("",))[0]]
    tests = [f"regexp_full_match({text}, {literal(each)})" for each in patterns]
    tests += [] if is_text(kind) else [f"TRY_CAST({text} AS {_stored(kind)}) IS NOT NULL"]
    return f"({text} IS NULL OR {text} = '' OR {' AND '.join(tests)})" if tests else "true"


def plain_value(text: str, kind: str) -> str:
    return text if is_text(kind) else f"CAST(nullif({text}, '') AS {_stored(kind)})"


def fits(text: str, pattern: str) -> str:
    return f"regexp_full_match(trim({text}), {literal(pattern)})"


def castable(value: str, kind: str) -> str | None:
    """A valid value, with the edits that `converted` would make before its cast."""
    value = value.strip()
    for pattern, edit in _OFFSET_EDITS if kind == "TIMESTAMP" else ():
        value = re.sub(pattern, edit, value, count=1)
    if kind == "BYTES":
        with suppress(ValueError):
            value = "".join(f"\\x{byte:02x}" for byte in base64.b64decode(value, validate=True))
    return value or None


def invalid(label: str, value: str, kind: str, fix: str) -> str:
    like = f" such as {FORMS[kind][1]}" if kind in FORMS else ""
    return f"{label} has '{' '.join(value[:80].split())}', not a valid {kind}{like}. {fix}"


def unfilled(label: str) -> str:
    return f"{label} is empty, but its mode is REQUIRED. Fill it in."


def _stored(kind: str) -> str:
    return column_type(Field("", kind))
