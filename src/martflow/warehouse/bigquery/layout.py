"""A mart's settings as the partitioning, clustering and options of its table."""

from collections.abc import Iterator, Sequence
from typing import Any

from martflow.modes.grain import DAYS
from martflow.problems import Location
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.catalog import fields_of, partition_column, schema_of, stamp_labels
from martflow.warehouse.bigquery.descriptions import apply_descriptions
from martflow.warehouse.schema_change import breaking_changes

_DAY_MS = 86_400_000


def creation_clauses(mart: Mart, fields: Sequence[Field], stamp: Stamp) -> str:
    """What follows the name in CREATE TABLE or CREATE VIEW. The stamp is there from the table's first moment."""
    settings, clauses = mart.settings, []
    if settings.partition_by:
        field = days.date_field(fields, settings.partition_by, "partition_by", Location(mart.path))
        column = quoted(field.name)
        by_day = column if field.type == "DATE" else f"DATE({column})"
        clauses.append(f"PARTITION BY {by_day if mart.mode.grain is DAYS else f'{field.type}_TRUNC({column}, MONTH)'}")
    if settings.cluster_by:
        clauses.append(f"CLUSTER BY {', '.join(map(quoted, settings.cluster_by))}")
    return " ".join([*clauses, f"OPTIONS ({label_option(stamp)})"])


def label_option(stamp: Stamp) -> str:
    labels = ", ".join(f"('{key}', '{value}')" for key, value in stamp_labels(stamp).items())
    return f"labels = [{labels}]"


def layout_changes(mart: Mart, table: Any) -> Iterator[str]:
    """The changes that need the table dropped. A table keeps the partitioning that the .yml does not mention."""
    if (table.table_type == "VIEW") == mart.mode.stores_rows:
        yield f"it changes to a {'table' if mart.mode.stores_rows else 'view'}"
    elif column := mart.settings.partition_by:
        current = table.time_partitioning and table.time_partitioning.field
        if (current or "").lower() != column.lower():
            yield f"it is now partitioned by the column {column}"


def loses_layout(table: Any, fields: Sequence[Field]) -> bool:
    """Whether a column by which the table is partitioned or clustered goes, or changes its type."""
    partitioned_by = partition_column(table)
    names = {*(table.clustering_fields or ()), *([partitioned_by.name] if partitioned_by else ())}
    return any(breaking_changes([field for field in fields_of(table.schema) if field.name in names], fields))


def add_columns(table: Any, fields: Sequence[Field]) -> list[str]:
    """And the new fields of its structs. The others keep their descriptions and policy tags. Returns what changed."""

    def extended(stored: Sequence[dict[str, Any]], new: Sequence[Field]) -> list[dict[str, Any]]:
        names = {each["name"].lower() for each in stored}
        kept = [
            each | {"fields": extended(each["fields"], its.fields)}
            if each.get("fields") and (its := find_field(new, each["name"]))
            else each
            for each in stored
        ]
        return [*kept, *(each.to_api_repr() for each in schema_of(new) if each.name.lower() not in names)]

    before = [each.to_api_repr() for each in table.schema]
    table.schema = after = extended(before, fields)
    return ["schema"] if after != before else []


def apply_settings(table: Any, mart: Mart, stamp: Stamp, described_like: Any = None) -> list[str]:
    """Sets what the .yml gives, and what a replaced table had. Returns the changed properties."""
    settings, changed = mart.settings, []
    wanted = {
        "labels": {**(described_like.labels if described_like else {}), **table.labels, **stamp_labels(stamp)},
        "description": None if settings.description else described_like and described_like.description,
        "clustering_fields": list(settings.cluster_by) or None,
        "require_partition_filter": settings.require_partition_filter,
    }
    for name, value in wanted.items():
        if value is not None and getattr(table, name) != value:
            setattr(table, name, value)
            changed.append(name)
    partitioning, expiry = table.time_partitioning, settings.partition_expiration_days
    if partitioning and expiry and partitioning.expiration_ms != expiry * _DAY_MS:
        partitioning.expiration_ms = expiry * _DAY_MS
        table.time_partitioning = partitioning
        changed.append("time_partitioning")
    if described_like:
        schema = [field.to_api_repr() for field in table.schema]
        if _copy_descriptions([field.to_api_repr() for field in described_like.schema], schema):
            table.schema = schema
            changed.append("schema")
    return [*changed, *(each for each in apply_descriptions(table, mart) if each not in changed)]


def _copy_descriptions(old: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]]) -> bool:
    copied, by_name = False, {field["name"].lower(): field for field in old}
    for field in new:
        before = by_name.get(field["name"].lower(), {})
        if before.get("description") and not field.get("description"):
            field["description"], copied = before["description"], True
        copied |= _copy_descriptions(before.get("fields", ()), field.get("fields", ()))
    return copied
