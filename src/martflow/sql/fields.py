"""Columns, in BigQuery's terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from martflow.sql.types import NULL, UNKNOWN, Type, array_of, struct_of

_OTHER_SPELLINGS = {
    "INTEGER": "INT64",
    "FLOAT": "FLOAT64",
    "BOOLEAN": "BOOL",
    "RECORD": "STRUCT",
    "DECIMAL": "NUMERIC",
    "BIGDECIMAL": "BIGNUMERIC",
}


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    mode: str = "NULLABLE"
    fields: tuple["Field", ...] = ()
    """Of a STRUCT. A RANGE has one without a name, for the type of its ends."""

    @property
    def declared_type(self) -> str:
        """As in ARRAY<STRUCT<sku STRING>>."""
        return self.sql_type(quote="")

    def sql_type(self, quote: str = "`") -> str:
        inner = ", ".join(f"{quote}{field.name}{quote} {field.sql_type(quote)}" for field in self.fields)
        element = f"STRUCT<{inner}>" if self.type == "STRUCT" else self.type
        if self.type == "RANGE" and self.fields:
            element = f"RANGE<{self.fields[0].type}>"
        return f"ARRAY<{element}>" if self.mode == "REPEATED" else element


def standard_type(name: str) -> str:
    return _OTHER_SPELLINGS.get(name.upper(), name.upper())


def are_the_same_columns(one: Iterable[Field], other: Iterable[Field]) -> bool:
    """By name and type, in any order."""
    return {(each.name, each.sql_type()) for each in one} == {(each.name, each.sql_type()) for each in other}


def find_field(fields: Sequence[Field], name: str) -> Field | None:
    """Column names ignore case."""
    return next((field for field in fields if field.name.lower() == name.lower()), None)


def of_fields(fields: Sequence[Field]) -> Type:
    """The type of a table with these columns."""

    def type_of(field: Field) -> Type:
        element = of_fields(field.fields) if field.type == "STRUCT" else Type(field.type)
        return array_of(element) if field.mode == "REPEATED" else element

    return struct_of((field.name, type_of(field)) for field in fields)


def as_field(name: str, kind: Type) -> Field | None:
    """None unless its whole type is known."""
    element, mode = (kind.element, "REPEATED") if kind.name == "ARRAY" else (kind, "NULLABLE")
    fields = [as_field(*member) for member in element.members]
    if element in (UNKNOWN, NULL) or element.is_open or None in fields:
        return None
    return Field(name, element.name, mode, tuple(filter(None, fields)))


def known_fields(shape: Type) -> tuple[Field, ...]:
    """Empty unless all its columns and their types are known."""
    fields = [as_field(*member) for member in shape.members]
    return () if shape.is_open or None in fields else tuple(filter(None, fields))
