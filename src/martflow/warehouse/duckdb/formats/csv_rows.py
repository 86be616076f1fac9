"""CSV and TSV. DuckDB's sniffer drops rows and columns in silence, so it is told the columns, and reads them as text.

One scan finds the columns whose values are all plain. Only the others pay for a closer look.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import duckdb

from martflow.problems import InvalidFileError
from martflow.sql.fields import Field
from martflow.warehouse.duckdb.formats.csv_file import TITLE_HINT, CsvFile
from martflow.warehouse.duckdb.formats.inference import infer_type
from martflow.warehouse.duckdb.formats.reading import Reading, Texts, text_rows
from martflow.warehouse.duckdb.formats.text_values import (
    converted,
    invalid,
    is_empty,
    is_plain,
    is_valid,
    plain_value,
    unfilled,
)
from martflow.warehouse.duckdb.syntax import identifier, literal

SAMPLE_ROWS = 5000


class _Column(NamedTuple):
    text: str
    field: Field
    is_plain: str
    """A condition on each value, under which the type stands and DuckDB's own cast is right."""


def read_csv(reading: Reading) -> str:
    file, body = CsvFile(reading), reading.scratch / "body.csv"
    if not file.is_spaced:
        file.copy_body(body)
        # DuckDB names neither the line nor the remedy, and it refuses some rows that are only untidy or long.
        with suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
            return _select(file, Texts(reading, _rows(file, body, parallel=True), file.line_of))
    file.tidy_body(body)
    return _select(file, Texts(reading, _rows(file, body, parallel=False), file.line_of))


def _rows(file: CsvFile, body: Path, parallel: bool) -> str:
    """Those that hold anything. It fails at one that `CsvFile` would refuse."""
    names = {f"c{index}": name for index, name in enumerate(file.names[: file.width])}
    blank = {text: rf"coalesce(regexp_full_match({text}, '[\s\pZ]+'), {text} IS NULL)" for text in names}
    faults = [
        " AND ".join(f"{text} = {literal(name)}" for text, name in names.items() if name),
        *(f"{text} != '' AND NOT {blank[text]}" for text, name in names.items() if not name),
    ]
    return (
        f"(SELECT row_number() OVER () AS line, * FROM {text_rows(body, file.width, file.delimiter, parallel)} "
        f"WHERE CASE WHEN {' OR '.join(faults)} THEN error('a row is faulty') WHEN c0 BETWEEN '!' AND '~' THEN true "
        f"ELSE NOT ({' AND '.join(blank.values())}) END)"
    )


def _select(file: CsvFile, texts: Texts) -> str:
    reading = texts.reading
    columns = _declared(file, reading, reading.schema) if reading.schema else _guessed(file, texts)
    tests = ", ".join(f"bool_and({column.is_plain})" for column in columns)
    (are_plain,) = reading.cursor.execute(f"SELECT {tests} FROM {texts.rows}").fetchall()
    values = []
    for (text, field, _), plain in zip(columns, are_plain, strict=True):
        value = _checked(texts, text, field) if plain is False else plain_value(text, field.type)
        values.append(f"{value} AS {identifier(field.name)}")
    return f"SELECT {', '.join(values)} FROM {texts.rows}"


def _declared(file: CsvFile, reading: Reading, schema: Sequence[Field]) -> list[_Column]:
    columns, positions = [], reading.match_schema(schema, file.names, file.header_line, TITLE_HINT)
    for field, text in zip(schema, (f"c{position}" for position in positions), strict=True):
        if field.type == "STRUCT" or field.mode == "REPEATED":
            raise reading.error(1, f"{field.name} is nested or repeated, which CSV cannot hold. Use a .jsonl file.")
        is_filled = f"coalesce({text} != '', false) AND " if field.mode == "REQUIRED" else ""
        columns.append(_Column(text, field, is_filled + is_plain(text, field.type)))
    return columns


def _guessed(file: CsvFile, texts: Texts) -> list[_Column]:
    """From the first rows."""
    columns, sample = [], replace(texts, rows="sample")
    texts.reading.cursor.execute(f"CREATE OR REPLACE TEMP TABLE sample AS FROM {texts.rows} LIMIT {SAMPLE_ROWS}")
    for text, name in ((f"c{index}", name) for index, name in enumerate(file.names) if name):
        try:
            kind, pattern = infer_type(sample, text, name)
            columns.append(_Column(text, Field(name, kind), is_plain(text, kind, pattern)))
        except InvalidFileError:
            columns.append(_Column(text, Field(name, "STRING"), "false"))
    return columns


def _checked(texts: Texts, text: str, field: Field) -> str:
    """The value of a column that is not plain throughout. Raises at the first that does not fit."""
    fix = "Correct the value, or the column's type."
    if not texts.reading.schema:
        field, fix = replace(field, type=infer_type(texts, text, field.name).type), "Correct the value."
    if found := texts.first(f"NOT {is_valid(text, field.type)}", text):
        raise texts.reading.error(found[0], invalid(field.name, found[1], field.type, fix))
    if field.mode == "REQUIRED" and (found := texts.first(is_empty(text, field.type))):
        raise texts.reading.error(found[0], unfilled(field.name))
    return converted(text, field.type)
