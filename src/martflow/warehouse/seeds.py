"""Turns a seed into a query, which either warehouse builds as it does any other.

The reader of local data gives the rows and their types. They go into one string literal, since a literal for each
value would take many times the room, and minutes to parse.
"""

import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb

from martflow.problems import InvalidFileError, Location, Problem, WarehouseError, suggestion
from martflow.project.access_settings import UNRESTRICTED
from martflow.project.marts import Mart
from martflow.project.seeds import IN_THE_OPEN, MAX_SEED_BYTES, TOO_LARGE
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.sql.types import written_type
from martflow.sql.values import literal
from martflow.warehouse.duckdb.database import NO_DOWNLOADS, explain
from martflow.warehouse.duckdb.formats.csv_rows import read_csv
from martflow.warehouse.duckdb.formats.reading import Reading
from martflow.warehouse.duckdb.formats.text_values import FORMS
from martflow.warehouse.duckdb.syntax import field_of, identifier
from martflow.warehouse.protocol import no_rows
from martflow.warehouse.stop import Stop

_TYPES = ("STRING", *FORMS, "BYTES", "JSON")
_ROOM_FOR_COLUMNS = 40_000

_Row = Sequence[str | None]


class _Queries(NamedTuple):
    of_rows: str
    of_columns: str


class _UnfitSettingsError(InvalidFileError):
    """Unlike a fault of the rows, it quotes no value."""


def with_rows(mart: Mart, stop: Stop) -> Mart:
    """A seed with the query that gives its rows. Any other mart stays as it is. Raises WarehouseError."""
    if mart.seed is None:
        return mart
    try:
        return replace(mart, sql=_queries(mart, stop).of_rows)
    except _UnfitSettingsError as error:
        raise WarehouseError.of(*error.problems) from None
    except InvalidFileError as error:
        failure = WarehouseError.of(*error.problems)
        raise failure.quoting(failure.message, instead="the file cannot be read. `martflow check` says why.") from None


def with_typed_columns(mart: Mart) -> Mart:
    """A seed with a query that has its columns and no rows, or with the problems that a build would meet."""
    if mart.seed is None:
        return mart
    try:
        return replace(mart, sql="" if mart.problems else _queries(mart, Stop()).of_columns)
    except InvalidFileError as error:
        return replace(mart, sql="").with_problems(*error.problems)


def _queries(mart: Mart, stop: Stop) -> _Queries:
    fields, rows = _read(mart, stop)
    if problems := [*_typed_but_absent(mart, fields), *_restricted(mart, fields)]:
        raise _UnfitSettingsError(*problems)
    empty = f"SELECT * FROM {no_rows({field.name: field.type for field in fields})}"
    query = _select(fields, rows) if rows else empty
    if (size := len(query.encode())) > MAX_SEED_BYTES + _ROOM_FOR_COLUMNS:
        raise InvalidFileError.at(Location(mart.path), f"written out in full, it has {size:,} bytes, {TOO_LARGE}")
    return _Queries(query, empty)


def _read(mart: Mart, stop: Stop) -> tuple[list[Field], Sequence[_Row]]:
    """From the bytes that the project was loaded with, which the mart's definition stands for."""
    with TemporaryDirectory(prefix="martflow-") as scratch, duckdb.connect(config=NO_DOWNLOADS) as cursor:
        root, settings_path = Path(scratch), _settings_path(mart)
        (root / mart.path).parent.mkdir(parents=True)
        (root / mart.path).write_bytes(mart.seed or b"")
        reading = Reading(cursor, root, mart.path, None, mart.settings, root, stop, settings_path, _types(mart))
        cursor.execute("SET TimeZone = 'UTC'")
        try:
            typed = cursor.sql(read_csv(reading))
            fields = list(map(field_of, typed.columns, typed.types))
            return fields, typed.project(", ".join(map(_as_text, fields))).fetchall()
        except duckdb.Error as error:
            raise reading.explain(explain(error)) from None


def _settings_path(mart: Mart) -> str:
    return Path(mart.path).with_suffix(".yml").as_posix()


def _types(mart: Mart) -> dict[str, str]:
    types = {}
    for name, written in mart.settings.column_types.items():
        types[name.lower()] = written_type(written).name
        if types[name.lower()] not in _TYPES:
            message = f"a seed cannot hold {written}. Make {name} a STRING, and convert it in a mart that reads it."
            raise InvalidFileError.at(mart.places[f"columns.{name}"], message)
    return types


def _typed_but_absent(mart: Mart, fields: Sequence[Field]) -> Iterator[Problem]:
    for name in mart.settings.column_types:
        place = mart.places[f"columns.{name}"]
        # A folder's defaults also type the columns of other files.
        if not find_field(fields, name) and Path(place.path).stem == Path(mart.path).stem:
            hint = suggestion(name, (field.name for field in fields))
            yield Problem(place, f"columns: no column {name} in {mart.label}.{hint}")


def _restricted(mart: Mart, fields: Sequence[Field]) -> Iterator[Problem]:
    def refusal(place: Location, way_out: str) -> Problem:
        fault = f"the seed {mart.label} can have no policy tag or row policy. A seed's {IN_THE_OPEN}"
        return Problem(place, f"{fault} Or, if it is not restricted, {way_out}.")

    own_file = _settings_path(mart)
    tagged = [
        name
        for name, column in mart.settings.columns.items()
        if column.policy_tag not in (None, UNRESTRICTED) and find_field(fields, name)
    ]
    for name in tagged:
        yield refusal(mart.places[f"columns.{name}"], f"give the column {name} `policy_tag: none` in {own_file}")
    if mart.settings.row_policies:
        yield refusal(mart.places["row_policies"], f"set `row_policies: null` in {own_file}")
    if not tagged and mart.policy_tags and mart.policy_tags(fields):
        yield refusal(Location(mart.path), "remove the tags that were set on its table by hand")


def _as_text(field: Field) -> str:
    """DuckDB's SQL for the form that `_value` reads back."""
    column = identifier(field.name)
    if field.type == "BYTES":
        return f"to_base64({column})"
    text = f"CAST({column} AS VARCHAR)"
    return f"rtrim(rtrim({text}, '0'), '.')" if field.type in ("NUMERIC", "BIGNUMERIC") else text


def _select(fields: Sequence[Field], rows: Sequence[_Row]) -> str:
    marks = _unused_characters(rows)
    between_rows, between_cells, empty_text = next(marks), next(marks), next(marks)
    lines = (between_cells.join("" if cell is None else cell or empty_text for cell in row) for row in rows)
    text = literal(between_rows.join(lines), "STRING").replace("\0", r"\x00")
    values = (f"{_value(index, field, empty_text)} AS {quoted(field.name)}" for index, field in enumerate(fields))
    split = f"SELECT SPLIT(line, '{between_cells}') AS cells FROM UNNEST(SPLIT({text}, '{between_rows}')) AS line"
    return f"SELECT {', '.join(values)} FROM ({split}) AS seed"


def _unused_characters(rows: Sequence[_Row]) -> Iterator[str]:
    """The shortest first. None needs an escape in SQL."""
    used = {*"".join(filter(None, chain.from_iterable(rows))), *"'\\@"}
    candidates = chain("|~^", string.punctuation, map(chr, count(0xA1)))
    for character in candidates:
        if character not in used and character.isprintable():
            used.add(character)
            yield character


def _value(index: int, field: Field, empty_text: str) -> str:
    cell = f"NULLIF(seed.cells[OFFSET({index})], '')"
    match field.type:
        case "STRING":
            return f"REPLACE({cell}, '{empty_text}', '')"
        case "BYTES":
            return f"FROM_BASE64({cell})"
        case "JSON":
            return f"PARSE_JSON({cell})"
    return f"CAST({cell} AS {field.type})"
