"""JSON Lines: one object a line.

Each row is put in the schema's shape here, and DuckDB casts it whole. An expression for each field would take seconds
to plan, once there are hundreds.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from martflow.sql.fields import Field, find_field
from martflow.warehouse.duckdb.formats.inference import TEMPORAL_TYPES, infer_type
from martflow.warehouse.duckdb.formats.reading import MAX_ROW_BYTES, Reading, file_literal
from martflow.warehouse.duckdb.formats.text_values import castable, invalid, is_text, is_valid, unfilled
from martflow.warehouse.duckdb.syntax import column_type, identifier, literal

_SCALARS = {"BIGINT": "INT64", "UBIGINT": "INT64", "DOUBLE": "FLOAT64", "BOOLEAN": "BOOL"}
_FIX = "Correct the value, or the column's type."
_NO_OBJECT = 'this line is not one JSON object. Write one a line, as in {"id": 1}.'
# A table needs a column, and a file without rows or a schema names none.
_PLACEHOLDER = Field("_no_columns", "STRING")
# A float would round a NUMERIC.
_parse = json.JSONDecoder(parse_float=Decimal).decode
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=float).encode

_Shape = Callable[[Any], Any]


class _MisfitError(Exception):
    pass


def read_jsonl(reading: Reading) -> str:
    fields, rows = reading.schema or _infer(reading) or (_PLACEHOLDER,), reading.scratch / "rows.jsonl"
    shaper = _Shaper(reading.schema_name)
    shape = shaper.record(fields, "")

    def write_rows() -> Iterator[tuple[object, ...]]:
        with rows.open("wb") as output:
            for line, text in _lines(reading):
                try:
                    if not isinstance(row := _parse(text), dict):
                        raise _MisfitError(_NO_OBJECT)
                    output.write(f"{_dump(shape(row))}\n".encode())
                except (_MisfitError, ValueError, RecursionError) as error:
                    raise reading.error(line, str(error) if isinstance(error, _MisfitError) else _NO_OBJECT) from None
                yield from ((line, *each) for each in shaper.unchecked)
                shaper.unchecked.clear()

    values = reading.hand_over(write_rows(), width=3)
    tests = "".join(f"WHEN {literal(kind)} THEN NOT {is_valid('c2', kind)} " for kind in sorted(shaper.types))
    if tests and (found := values.first(f"CASE c1 {tests} END", "c0", "c1", "c2")):
        line, label, kind, text = found
        raise reading.error(line, invalid(label, text, kind, _FIX))
    as_text = ", ".join(f"{identifier(each.name)}: {literal(column_type(_as_text(each)))}" for each in fields)
    casts = (f"CAST({identifier(each.name)} AS {column_type(each)}) AS {identifier(each.name)}" for each in fields)
    return (
        f"SELECT {', '.join(casts)} FROM read_json({file_literal(rows)}, columns = {{{as_text}}}, records = true, "
        f"format = 'newline_delimited', auto_detect = false, maximum_object_size = {MAX_ROW_BYTES})"
    )


def _lines(reading: Reading) -> Iterator[tuple[int, str]]:
    return ((number, text) for number, line in enumerate(reading.lines(), start=1) if (text := line.strip()))


def _as_text(field: Field) -> Field:
    if field.type == "STRUCT":
        return replace(field, fields=tuple(map(_as_text, field.fields)))
    return Field(field.name, "STRING", field.mode)


class _Shaper:
    """Makes, for each field, a function that gives its value as DuckDB can cast it, or raises _MisfitError."""

    def __init__(self, schema_name: str) -> None:
        self._schema_name = schema_name
        self.types: set[str] = set()
        self.unchecked: list[tuple[str, str, str]] = []
        """The label, the type and the text of each value that DuckDB has yet to find valid."""

    def record(self, fields: Sequence[Field], parent: str) -> _Shape:
        members = {field.name: self._member(field, parent + field.name) for field in fields}
        always = [field.name for field in fields if field.mode != "NULLABLE"]

        def shape(value: Any) -> object:
            if not isinstance(value, dict):
                raise _MisfitError(f"{parent[:-1]} is not an object. {_FIX}")
            if not value.keys() <= members.keys():
                unknown = next(key for key in value if key not in members)
                raise _MisfitError(f"the key {parent}{unknown} is not in {self._schema_name}. Add it there.")
            return {key: members[key](each) for key, each in (dict.fromkeys(always) | value).items()}

        return shape

    def _member(self, field: Field, label: str) -> _Shape:
        single = self.record(field.fields, f"{label}.") if field.type == "STRUCT" else self._scalar(field.type, label)

        def nullable(value: Any) -> object:
            return None if value is None else single(value)

        def required(value: Any) -> object:
            if (shaped := nullable(value)) is None:
                raise _MisfitError(unfilled(label))
            return shaped

        def repeated(value: Any) -> object:
            """BigQuery has no NULL array, and takes a single value for a list of one."""
            return [*map(nullable, value)] if isinstance(value, list) else [] if value is None else [single(value)]

        return {"REQUIRED": required, "REPEATED": repeated}.get(field.mode, nullable)

    def _scalar(self, kind: str, label: str) -> _Shape:
        if kind == "JSON":
            return _dump
        needs_check, is_exact = not is_text(kind), kind in ("NUMERIC", "BIGNUMERIC")
        self.types |= {kind} if needs_check else set()
        sure = {"STRING": str, "INT64": int, "FLOAT64": Decimal, "BOOL": bool}.get(kind)

        def shape(value: Any) -> object:
            is_too_long = type(value) is int and abs(value) >= 2**63
            if type(value) is sure and not is_too_long:
                return value
            if isinstance(value, dict | list):
                raise _MisfitError(f"{label} is not a single {kind}. {_FIX}")
            text = str(value) if isinstance(value, str) or (is_exact and type(value) is Decimal) else _dump(value)
            if not needs_check:
                return text
            self.unchecked.append((label, kind, text))
            return castable(text, kind)

        return shape


def _infer(reading: Reading) -> tuple[Field, ...]:
    texts = reading.hand_over(_lines(reading), width=1)
    if found := texts.first("try(json_type(c0)) IS DISTINCT FROM 'OBJECT'"):
        raise reading.error(found[0], _NO_OBJECT)
    structure = reading.cursor.execute(f"SELECT json_group_structure(c0::JSON) FROM {texts.rows}").fetchall()[0][0]
    shape = json.loads(structure or "{}")
    fields = _fields(shape, "", reading) if isinstance(shape, dict) else ()
    return tuple(
        replace(field, type=infer_type(texts, f"(c0::JSON ->> {_pointer(field)})", field.name, TEMPORAL_TYPES).type)
        if shape[field.name] == "VARCHAR"
        else field
        for field in fields
    )


def _fields(shape: dict[str, object], parent: str, reading: Reading) -> tuple[Field, ...]:
    fields: list[Field] = []
    for name, inner in shape.items():
        if twin := find_field(fields, name):
            raise reading.error(1, f"the keys {parent}{twin.name} and {parent}{name} differ only in case. Use one.")
        mode = "NULLABLE"
        if isinstance(inner, list):
            inner, mode = inner[0], "REPEATED"
        if isinstance(inner, dict):
            fields.append(Field(name, "STRUCT", mode, _fields(inner, f"{parent}{name}.", reading)))
        elif isinstance(inner, list) or inner == "JSON":
            cause = f"the values of {parent}{name} have no one type, as when some numbers are in quotes."
            raise reading.error(1, f"{cause} Make them alike, or give the type in {reading.schema_name}.")
        else:
            fields.append(Field(name, _SCALARS.get(str(inner), "STRING"), mode))
    return tuple(fields)


def _pointer(field: Field) -> str:
    return literal('$."' + field.name.replace("\\", "\\\\").replace('"', '\\"') + '"')
