"""The type of a column of text that has no schema."""

from collections.abc import Sequence
from typing import NamedTuple

from martflow.warehouse.duckdb.formats.reading import Texts
from martflow.warehouse.duckdb.formats.text_values import DATE, FORMS, TIME, ZONE, converted, fits

# Without a schema, a column takes the first type that all its values fit. Codes with a leading zero
# or a plus, and whole numbers too long for INT64, fit no number type, so they stay text.
_WHOLE = r"-?(0|[1-9]\d{0,18})"
_INFERRED = {
    "INT64": _WHOLE,
    "FLOAT64": r"-?(0|[1-9]\d{0,14})|-?((0|[1-9]\d*)\.\d*|\.\d+)([eE][+-]?\d+)?|-?\d[eE][+-]\d+",
    "BOOL": "(?i:true|false)",
    "DATE": DATE,
    "DATETIME": FORMS["DATETIME"][0],
    "TIMESTAMP": rf"{DATE}[ T]{TIME}{ZONE}",
}
TEMPORAL_TYPES = ("DATE", "DATETIME", "TIMESTAMP")
_CODE = r"[+-]?\d+"
_REGIONAL = (
    r"-?\d+,\d+|-?\d{1,3}([, \x{a0}\x{202f}]\d{3})+([.,]\d+)?|-?\d{1,3}(\.\d{3})+,\d+"
    r"|\d\d?[/.-]\d\d?[/.-]\d{4}([ T].*)?|\d\d?/\d\d?/\d\d|\d\d?[ -][A-Z][a-z]{2}[ -]\d{2,4}"
    r"|-?[$€£¥￥] ?\d[\d.,]*|-?\d[\d.,]* ?[€円]"
)


class Inferred(NamedTuple):
    type: str
    pattern: str | None = None
    """Further values that match it would leave the type as it is. None if any would."""


def infer_type(texts: Texts, text: str, label: str, types: Sequence[str] = tuple(_INFERRED)) -> Inferred:
    """From all the values. Refuses a column that only looks like text by mishap."""
    tests = {kind: fits(text, _INFERRED[kind]) for kind in types}
    if "INT64" in tests:
        tests["INT64"] += f" AND {converted(text, 'INT64')} IS NOT NULL"
    is_filled, is_regional = f"trim({text}) != ''", fits(text, _REGIONAL)
    counting = ", ".join(f"count(*) FILTER ({test})" for test in (*tests.values(), fits(text, _CODE), is_regional))
    query = f"SELECT count(*), {counting} FROM {texts.rows} WHERE {is_filled}"
    total, *counts, codes, regional = texts.reading.cursor.execute(query).fetchall()[0]
    best, fitting = max(zip(tests, counts, strict=True), key=lambda pair: pair[1])
    if not total:
        return Inferred("STRING", "")
    if fitting == total:
        return Inferred(best, _INFERRED[best])
    if "INT64" not in tests or codes == total:
        return Inferred("STRING", _CODE if codes == total else None)
    if regional and regional + fitting == total:
        odd, cause = is_regional, "a local way to write a number or date. Write 1200.5 and 2025-01-31."
    elif fitting * 2 > total:
        odd = f"NOT ({fits(text, _CODE) if best == 'INT64' else tests[best]})"
        cause = f"but most of its values are {best}. Correct it, or remove the row."
    else:
        return Inferred("STRING")
    line, value = texts.first(f"{is_filled} AND {odd}", text)
    as_text = f"If the column is text, say so in {texts.reading.schema_name}."
    raise texts.reading.error(line, f"{label} has {value[:80]!r}, {cause} {as_text}")
