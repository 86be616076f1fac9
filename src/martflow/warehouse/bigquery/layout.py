"""A mart's settings as the partitioning, clustering and options of its table."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.catalog import fields_of, info_of, partition_column, schema_of, stamp_labels
from martflow.warehouse.bigquery.descriptions import apply_descriptions, copy_descriptions
from martflow.warehouse.bigquery.marks import Kind, as_labels, is_of_marks, mark, marks_of, set_marks
from martflow.warehouse.bigquery.schemas import Column, columns_of
from martflow.warehouse.schema_change import breaking_changes, partitioning_changes

_DAY_MS = 86_400_000


def creation_clauses(mart: Mart, fields: Sequence[Field], stamp: Stamp, key: str | None = None) -> str:
    """What follows the name in CREATE TABLE or CREATE VIEW. The stamp is there from the table's first moment."""
    settings, clauses = mart.settings, []
    if settings.partition_by:
        clauses.append(f"PARTITION BY {_partition_expression(mart, settings.partition_by, fields)}")
    if settings.cluster_by:
        clauses.append(f"CLUSTER BY {', '.join(map(quoted, settings.cluster_by))}")
    marks = as_labels([mark(Kind.LABEL, *each) for each in settings.labels.items()])
    options = [label_option({**stamp_labels(stamp), **settings.labels, **marks}), *key_option(key)]
    return " ".join([*clauses, f"OPTIONS ({', '.join(options)})"])


def _partition_expression(mart: Mart, name: str, fields: Sequence[Field]) -> str:
    settings = mart.settings
    if by_range := settings.partition_range:
        if (found := find_field(fields, name)) is None or found.declared_type != "INT64":
            raise WarehouseError(f"partition_range: there is no INT64 column {name}.", Location(mart.path))
        return f"RANGE_BUCKET({quoted(found.name)}, GENERATE_ARRAY({by_range.start}, {by_range.end}, {by_range.step}))"
    field = days.date_field(fields, name, "partition_by", Location(mart.path))
    column = quoted(field.name)
    if settings.partition_grain != "day":
        return f"{field.type}_TRUNC({column}, {settings.partition_grain.upper()})"
    return column if field.type == "DATE" else f"DATE({column})"


def label_option(labels: Mapping[str, str]) -> str:
    """A label can hold no quote."""
    pairs = ", ".join(f"('{key}', '{value}')" for key, value in labels.items())
    return f"labels = [{pairs}]"


def key_option(key: str | None) -> list[str]:
    return [f"kms_key_name = '{key}'"] if key else []


def expiry_option(lifetime: timedelta) -> str:
    return f"expiration_timestamp = TIMESTAMP '{datetime.now(UTC) + lifetime:%Y-%m-%d %H:%M:%S}+00'"


def layout_changes(mart: Mart, table: Any) -> Iterator[str]:
    """The changes that need the table dropped."""
    if (table.table_type == "VIEW") == mart.mode.stores_rows:
        yield f"it changes to a {'table' if mart.mode.stores_rows else 'view'}"
    elif mart.settings.partition_by:
        info = info_of(table)
        yield from partitioning_changes(mart, info.partition_by or "", info.partition_unit)


def loses_layout(table: Any, fields: Sequence[Field]) -> bool:
    """Whether a column by which the table is partitioned or clustered goes, or changes its type."""
    partitioned_by = partition_column(table)
    names = {*(table.clustering_fields or ()), *([partitioned_by.name] if partitioned_by else ())}
    return any(breaking_changes([field for field in fields_of(table.schema) if field.name in names], fields))


def add_columns(table: Any, fields: Sequence[Field]) -> list[str]:
    """And the new fields of its structs. The others keep all their properties. Returns what changed."""

    def extended(stored: Sequence[Column], new: Sequence[Field]) -> list[Column]:
        names = {each["name"].lower() for each in stored}
        kept = [
            each | {"fields": extended(each["fields"], its.fields)}
            if each.get("fields") and (its := find_field(new, each["name"]))
            else each
            for each in stored
        ]
        return [*kept, *(each.to_api_repr() for each in schema_of(new) if each.name.lower() not in names)]

    before = columns_of(table)
    table.schema = after = extended(before, fields)
    return ["schema"] if after != before else []


def apply_settings(table: Any, mart: Mart, stamp: Stamp, replaced: Any = None) -> list[str]:
    """Sets what a replaced table had, and then what the .yml gives. Returns the changed properties."""
    settings = mart.settings
    changed = _carry_over(table, replaced) if replaced else []
    changed += _apply_labels(table, settings.labels)
    wanted = {
        "labels": {**table.labels, **stamp_labels(stamp)},
        "clustering_fields": list(settings.cluster_by) or None,
        "require_partition_filter": settings.require_partition_filter,
    }
    changed += _set(table, {name: value for name, value in wanted.items() if value is not None})
    if settings.partition_expiration_days:
        changed += _expire_partitions(table, settings.partition_expiration_days * _DAY_MS)
    return [*changed, *apply_descriptions(table, mart)]


def _set(table: Any, values: Mapping[str, object]) -> list[str]:
    changed = [name for name, value in values.items() if getattr(table, name) != value]
    for name in changed:
        setattr(table, name, values[name])
    return changed


def _expire_partitions(table: Any, milliseconds: int | None) -> list[str]:
    partitioning = table.time_partitioning
    if not partitioning or partitioning.expiration_ms == milliseconds:
        return []
    partitioning.expiration_ms = milliseconds
    table.time_partitioning = partitioning
    return ["time_partitioning"]


def _labels_of_others(table: Any) -> dict[str, str]:
    ours = marks_of(table, Kind.LABEL)
    return {key: value for key, value in table.labels.items() if mark(Kind.LABEL, key, value) not in ours}


def _apply_labels(table: Any, wanted: Mapping[str, str]) -> list[str]:
    theirs = _labels_of_others(table)
    ours = [mark(Kind.LABEL, key, value) for key, value in wanted.items() if theirs.get(key) != value]
    changed = _set(table, {"labels": {**dict.fromkeys(table.labels), **theirs, **wanted}})
    return [*changed, *set_marks(table, ours, Kind.LABEL)]


def _carry_over(table: Any, old: Any) -> list[str]:
    """What it was laid out by may have gone with a column."""
    labels = {key: value for key, value in _labels_of_others(old).items() if not is_of_marks(key)}
    values = {name: getattr(old, name) for name in ("description", "friendly_name", "expires")}
    changed = _set(table, values | {"labels": labels | table.labels}) + copy_descriptions(old, table)
    if table.table_type == "VIEW":
        return changed
    new = fields_of(table.schema)
    kept = {each.name for each in fields_of(old.schema) if not any(breaking_changes([each], new))}
    if clustering := [name for name in old.clustering_fields or () if name in kept]:
        changed += _set(table, {"clustering_fields": clustering})
    if (column := partition_column(table)) and column == partition_column(old):
        changed += _set(table, {"require_partition_filter": old.require_partition_filter})
        changed += _expire_partitions(table, old.time_partitioning and old.time_partitioning.expiration_ms)
    return changed
