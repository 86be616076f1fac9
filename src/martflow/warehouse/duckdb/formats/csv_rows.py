"""CSV and TSV: the types of their columns, and their values.

One scan finds the columns whose values are all plain. Only the others pay for a closer look.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from martflow.problems import InvalidFileError
from martflow.sql.fields import Field
from martflow.warehouse.duckdb.formats.csv_file import CsvFile
from martflow.warehouse.duckdb.formats.inference import Inferred, infer_type
from martflow.warehouse.duckdb.formats.reading import Reading, Texts
from martflow.warehouse.duckdb.formats.text_values import (
    converted,
    fits,
    invalid,
    is_empty,
    is_plain,
    is_valid,
    plain_value,
    unfilled,
)
from martflow.warehouse.duckdb.syntax import identifier

SAMPLE_ROWS = 5000
_NUMBERS = ("INT64", "FLOAT64", "NUMERIC", "BIGNUMERIC")
_THOUSANDS = r"[+-]?[1-9]\d{0,2}\.\d{3}"


class _Column(NamedTuple):
    text: str
    field: Field
    is_plain: str
    """A condition on each value, under which the type stands and DuckDB's own cast is right."""


def read_csv(reading: Reading) -> str:
    file = CsvFile(reading)
    texts = Texts(reading, file.rows(reading.scratch / "rows.csv"))
    columns = _declared(file, reading, reading.schema) if reading.schema else _guessed(file, texts)
    tests = ", ".join(f"bool_and({column.is_plain})" for column in columns)
    (are_plain,) = reading.cursor.execute(f"SELECT {tests} FROM {texts.rows}").fetchall()
    values = []
    for (text, field, _), plain in zip(columns, are_plain, strict=True):
        field = _checked(texts, text, field) if plain is False else field
        if field.type in _NUMBERS and file.delimiter != "," and not reading.rule.decimal_point:
            _refuse_thousands(texts, text, field)
        value = (converted if plain is False else plain_value)(text, field.type)
        values.append(f"{value} AS {identifier(field.name)}")
    return f"SELECT {', '.join(values)} FROM {texts.rows}"


def _declared(file: CsvFile, reading: Reading, schema: Sequence[Field]) -> list[_Column]:
    columns, positions = [], reading.match_schema(schema, file.names, file.header_line, reading.title_hint)
    for field, text in zip(schema, (f"c{position}" for position in positions), strict=True):
        if field.type == "STRUCT" or field.mode == "REPEATED":
            raise reading.error(1, f"{field.name} is nested or repeated, which CSV cannot hold. Use a .jsonl file.")
        is_filled = f"coalesce({text} != '', false) AND " if field.mode == "REQUIRED" else ""
        columns.append(_Column(text, field, is_filled + is_plain(text, field.type)))
    return columns


def _guessed(file: CsvFile, texts: Texts) -> list[_Column]:
    """From the first rows, unless a column is given a type."""
    columns, sample = [], replace(texts, rows="sample")
    texts.reading.cursor.execute(f"CREATE OR REPLACE TEMP TABLE sample AS FROM {texts.rows} LIMIT {SAMPLE_ROWS}")
    for text, name in ((f"c{index}", name) for index, name in enumerate(file.names) if name):
        given = texts.reading.type_given(name)
        try:
            kind, pattern = Inferred(given) if given else infer_type(sample, text, name)
            columns.append(_Column(text, Field(name, kind), is_plain(text, kind, pattern)))
        except InvalidFileError:
            columns.append(_Column(text, Field(name, "STRING"), "false"))
    return columns


def _checked(texts: Texts, text: str, field: Field) -> Field:
    """The field of a column that is not plain throughout. Raises at the first value that does not fit."""
    fix = "Correct the value, or the column's type."
    if not (texts.reading.schema or texts.reading.type_given(field.name)):
        field, fix = replace(field, type=infer_type(texts, text, field.name).type), "Correct the value."
    if found := texts.first(f"NOT {is_valid(text, field.type)}", text):
        raise texts.reading.error(found[0], invalid(field.name, found[1], field.type, fix))
    if field.mode == "REQUIRED" and (found := texts.first(is_empty(text, field.type))):
        raise texts.reading.error(found[0], unfilled(field.name))
    return field


def _refuse_thousands(texts: Texts, text: str, field: Field) -> None:
    """A spreadsheet that separates by no comma may write 1.200 for 1200. A value such as 1.5 shows that it does not."""
    has_point, is_ambiguous = f"contains({text}, '.')", fits(text, _THOUSANDS)
    if not (first := texts.first(has_point, text, is_ambiguous)) or not first[2]:
        return
    if not texts.first(f"{has_point} AND NOT {is_ambiguous}"):
        cause = f"{field.name} has {first[1].strip()!r}, which may be a local way to write thousands. Write 1200."
        advice = f"If the point marks decimals, set `decimal_point: true` in {texts.reading.rule_path}."
        raise texts.reading.error(first[0], f"{cause} {advice}")
