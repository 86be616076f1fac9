"""The key `columns`, of a mart or of a source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator
from sqlglot import exp
from sqlglot.errors import SqlglotError

from martflow.project.access_settings import PolicyTagName
from martflow.project.models import Model
from martflow.sql.fields import Field

ColumnPath = tuple[str, ...]
"""A column, or a nested field below it, in lower case."""


def _column_type(text: str) -> str:
    try:
        exp.DataType.build(text, dialect="bigquery")
    except (SqlglotError, ValueError):
        raise ValueError(f"{text!r} is not a type. Write one of BigQuery's, such as INT64 or DATE.") from None
    return text


ColumnType = Annotated[str, AfterValidator(_column_type)]


class Column(Model):
    description: str | None = None
    """What its values mean. By default, that of the column that it passes on unchanged."""
    type: ColumnType | None = None
    """One of BigQuery's, such as INT64."""
    policy_tag: PolicyTagName | None = None
    """By default, that of the column whose values it passes on. `none` declares it unrestricted."""


def _column(value: object) -> object:
    if isinstance(value, list):
        raise ValueError("expected a type, or {description: …}. Name a nested field with a dot, as in items.sku.")
    if isinstance(value, dict) and (rest := [key for key in value if value[key] is None and " " in str(key)]):
        raise ValueError(f"a comma ends the description before {rest[0]!r}. Put it in quotes.")
    try:
        return {"type": _column_type(str(value).strip())} if isinstance(value, str | int | float) else value
    except ValueError as error:
        raise ValueError(f"{error} A description goes under `description:`.") from None


Columns = dict[str, Annotated[Column, BeforeValidator(_column, json_schema_input_type=Column | str)]]
"""By name. A nested field is written with dots."""


def path_of(name: str) -> ColumnPath:
    return tuple(part.strip(" `").lower() for part in name.split("."))


def types_in(columns: Mapping[str, Column]) -> dict[str, str]:
    """Of whole columns, not of their fields."""
    return {name: column.type for name, column in columns.items() if column.type and "." not in name}


def policy_tags_in(columns: Mapping[str, Column]) -> dict[ColumnPath, str]:
    return {path_of(name): column.policy_tag for name, column in columns.items() if column.policy_tag}


def leaves_of(fields: Sequence[Field], above: ColumnPath = ()) -> Iterator[ColumnPath]:
    """The columns and fields that are no structs. Only they can have a policy tag."""
    for field in fields:
        path = (*above, field.name.lower())
        yield from leaves_of(field.fields, path) if field.type == "STRUCT" else [path]


def descriptions_in(columns: Mapping[str, Column]) -> dict[ColumnPath, str]:
    return {path_of(name): column.description for name, column in columns.items() if column.description}
