"""What BigQuery refuses and DuckDB does not, as far as it shows without asking BigQuery."""

import unicodedata
from collections.abc import Iterator

from sqlglot import exp

from martflow.problems import Location, Problem
from martflow.project.marts import Mart
from martflow.project.models import KeyPath
from martflow.sql.edits import has_declarations, last_statement_offset
from martflow.sql.meanings import PSEUDO_COLUMNS
from martflow.sql.recursion import misplaced_recursion
from martflow.sql.references import RUN_DATE
from martflow.sql.statements import find_name
from martflow.sql.types import NULL, UNKNOWN, Type

_MOST_CLUSTERING_COLUMNS, _LONGEST_NAME, _LONGEST_DESCRIPTION, _DEEPEST = 4, 300, 16_384, 15
_CLUSTERED = ("BIGNUMERIC", "BOOL", "DATE", "DATETIME", "GEOGRAPHY", "INT64", "NUMERIC", "RANGE", "STRING", "TIMESTAMP")
_NOT_COMPARED = ("ARRAY", "GEOGRAPHY", "JSON")
_KEPT_PREFIXES = (
    *("_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_COLIDENTIFIER"),
    *("_CHANGE_SEQUENCE_NUMBER", "_CHANGE_TYPE", "_CHANGE_TIMESTAMP"),
)


def of_recursion(sql: str, path: str, is_function: bool = False) -> Iterator[Problem]:
    if (offset := misplaced_recursion(sql, is_function)) is not None:
        message = (
            "BigQuery takes no WITH RECURSIVE in a function. Put that query in a mart or a view, and read that."
            if is_function or offset < last_statement_offset(sql)
            else "BigQuery takes WITH RECURSIVE only at the start of the whole query. Move it there."
        )
        yield Problem(Location.of_offset(path, sql, offset), message)


def of_settings(mart: Mart, shape: Type) -> Iterator[tuple[KeyPath, str]]:
    settings = mart.settings
    if len(settings.cluster_by) > _MOST_CLUSTERING_COLUMNS:
        yield (
            ["cluster_by"],
            f"BigQuery clusters by at most {_MOST_CLUSTERING_COLUMNS} columns. Keep those most filtered on.",
        )
    if settings.partition_range and (kind := _type_of(shape, settings.partition_by or "")) not in (None, "INT64"):
        yield ["partition_range"], f"{settings.partition_by} is {kind}, and ranges need an INT64. Remove this key."
    for index, name in enumerate(settings.cluster_by):
        if (kind := _type_of(shape, name)) and kind not in _CLUSTERED:
            yield ["cluster_by", index], f"{name} is {kind}, and BigQuery clusters only by {', '.join(_CLUSTERED)}."
    for index, name in enumerate(settings.unique_key):
        if (kind := _type_of(shape, name)) in _NOT_COMPARED:
            yield ["unique_key", index], f"{name} is {kind}, which BigQuery cannot compare. Use another column."
    if len(settings.description or "") > _LONGEST_DESCRIPTION:
        yield ["description"], f"BigQuery takes at most {_LONGEST_DESCRIPTION:,} characters. Shorten it."


def _type_of(shape: Type, name: str) -> str | None:
    column = shape.member(name)
    return None if column is None or column in (UNKNOWN, NULL) else column.name


def of_query(mart: Mart, shape: Type) -> Iterator[Problem]:
    analysed = mart.shared_tree() if mart.uses_run_date and has_declarations(mart.sql) else None
    for function in (each for each in analysed.script.declarations if isinstance(each, exp.Create)) if analysed else ():
        if any(each.name.lower() == RUN_DATE for each in function.find_all(exp.Parameter)):
            name = function.this.this.name
            message = f"BigQuery allows no @run_date in the body of a function. Pass it to {name} as an argument."
            yield Problem(find_name(mart.sql, mart.path, name), message)
    for name, fault in _column_faults(shape, depth=0):
        yield Problem(find_name(mart.sql, mart.path, name) if name else Location(mart.path), fault)


def _column_faults(shape: Type, depth: int) -> Iterator[tuple[str, str]]:
    for name, member in shape.members:
        if odd := next((each for each in name if not _allowed_in_column(each)), None):
            yield name, f"BigQuery allows no {odd!r} in the name of a column, as in {name}. Rename it with AS."
        elif name.upper().startswith(_KEPT_PREFIXES) and name.lower() not in PSEUDO_COLUMNS:
            yield name, f"BigQuery keeps names that start as {name} does for itself. Rename it with AS."
        elif len(name) > _LONGEST_NAME:
            yield name, f"BigQuery allows a column's name {_LONGEST_NAME} characters. Rename it with AS."
        inner = member.element if member.name == "ARRAY" else member
        if inner.members and depth == _DEEPEST:
            yield name, f"BigQuery nests at most {_DEEPEST} levels of STRUCT, and {name} is one more."
        else:
            yield from _column_faults(inner, depth + 1)


def _allowed_in_column(character: str) -> bool:
    category = unicodedata.category(character)
    return category[0] in "LMN" or category in ("Pc", "Pd") or character in "&%=+:'<>#|" or character.isspace()
