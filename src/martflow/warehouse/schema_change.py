"""What it takes to put a query's columns into an existing table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.fields import Field, find_field, standard_type
from martflow.sql.names import quoted

_WIDER_AND_WIDER = ("INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64")


def added_columns(old: Sequence[Field], new: Sequence[Field]) -> list[Field]:
    return [field for field in new if not find_field(old, field.name)]


def range_unit(start: int, end: int, step: int) -> str:
    return f"{start} to {end} in steps of {step}"


def partitioning_changes(mart: Mart, column: str, unit: str) -> Iterator[str]:
    """From that of its table. A table keeps what the .yml does not mention, and mode partition suits any grain."""
    settings = mart.settings
    if not settings.partition_by:
        return
    by_range, has_grain = settings.partition_range, "partition_grain" in settings.model_fields_set
    if column.lower() != settings.partition_by.lower():
        yield f"it is now partitioned by the column {settings.partition_by}"
    elif by_range and unit not in ("", wanted := range_unit(by_range.start, by_range.end, by_range.step)):
        yield f"it is now partitioned from {wanted}"
    elif has_grain and not mart.mode.is_partitioned and unit not in ("", settings.partition_grain):
        yield f"it is now partitioned by {settings.partition_grain}"


def breaking_changes(old: Sequence[Field], new: Sequence[Field]) -> Iterator[str]:
    """The changes that cannot be made in place, each naming its column."""
    for field in old:
        successor = find_field(new, field.name)
        if successor is None:
            yield f"the column {field.name} is gone"
        elif _shape(field) != _shape(successor):
            yield f"the column {field.name} changes from {field.declared_type} to {successor.declared_type}"


def refused_changes(mart: Mart, old: Sequence[Field], new: Sequence[Field]) -> Iterator[str]:
    """For an incremental mart: the changes that would lose values, each with the setting that allows it."""
    dropped = {name.lower() for name in mart.settings.dropped_columns}
    declared = {name.lower(): standard_type(kind.strip()) for name, kind in mart.settings.column_types.items()}
    added = added_columns(old, new)
    for field in old:
        name, successor = field.name, find_field(new, field.name)
        if successor is None:
            if name.lower() not in dropped:
                twin = next((each.name for each in added if _shape(each) == _shape(field)), None)
                rename = f"`renamed_columns: {{{name}: {twin}}}` or " if twin else ""
                yield f"the column {name} is gone (allow that with {rename}`dropped_columns: [{name}]`)"
            continue
        change = f"the column {name} changes from {field.declared_type} to {successor.declared_type}"
        if name.lower() in dropped:
            yield f"dropped_columns lists {name}, which the query still gives (take it out of one of them)"
        elif not is_widened(field, successor) and not _only_gains_fields(field, successor):
            yield change
        elif loses_digits(field, successor) and declared.get(name.lower()) != successor.type:
            yield f"{change}, which can round its values (allow that with `columns: {{{name}: {successor.type}}}`)"


def loses_digits(old: Field, new: Field) -> bool:
    return is_widened(old, new) and new.type == "FLOAT64"


def is_widened(old: Field, new: Field) -> bool:
    """BigQuery makes these changes in place."""
    is_plain = "REPEATED" not in (old.mode, new.mode) and {old.type, new.type} <= set(_WIDER_AND_WIDER)
    return is_plain and old.type != "BIGNUMERIC" and _WIDER_AND_WIDER.index(old.type) < _WIDER_AND_WIDER.index(new.type)


def _only_gains_fields(old: Field, new: Field) -> bool:
    if old.type != "STRUCT" or new.type != "STRUCT" or (old.mode == "REPEATED") != (new.mode == "REPEATED"):
        return _shape(old) == _shape(new)
    return all((inner := find_field(new.fields, each.name)) and _only_gains_fields(each, inner) for each in old.fields)


def as_stored(value: str, new: Field, stored: Field) -> str:
    """A struct goes into its column by position, and the table has its newer fields last."""
    if new.type != "STRUCT" or _shape(new) == _shape(stored):
        return value
    item = f"item_{len(value)}" if new.mode == "REPEATED" else value
    pairs = ((find_field(new.fields, each.name) or each, each) for each in stored.fields)
    fields = ", ".join(
        f"{as_stored(f'{item}.{quoted(one.name)}', one, other)} AS {quoted(one.name)}" for one, other in pairs
    )
    if new.mode == "REPEATED":
        items = f"UNNEST({value}) AS {item} WITH OFFSET AS {item}_at"
        return f"ARRAY(SELECT AS STRUCT {fields} FROM {items} ORDER BY {item}_at)"
    return f"IF({value} IS NULL, NULL, STRUCT({fields}))"


def _shape(field: Field) -> str:
    return replace(field, name="").declared_type.lower()


def how_to_drop(mart: Mart) -> str:
    return f"To drop its rows, run it alone, with --select {mart.label} --full-refresh."


def refuse_to_lose_history(mart: Mart, changes: Sequence[str]) -> None:
    if changes:
        raise WarehouseError(
            f"{'; '.join(changes)}. Its rows are history, so a run leaves them as they are. "
            f"Revert the change (for a type, a CAST will do), or remake the table by hand. {how_to_drop(mart)}",
            Location(mart.path),
        )
