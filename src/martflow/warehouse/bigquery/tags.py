"""The policy tags of a table's columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from martflow.problems import Location, listed
from martflow.project.access_settings import Given, PolicyTag
from martflow.project.column_settings import ColumnPath
from martflow.project.marts import Mart
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.marks import Kind, mark, marks_of, set_marks
from martflow.warehouse.bigquery.schemas import Column, by_path, columns_of

Tags = Mapping[ColumnPath, PolicyTag]
_KINDS = {Given.DECLARED: Kind.DECLARED_TAG, Given.INHERITED: Kind.INHERITED_TAG}
DATA_POLICIES = ("dataPolicies", "dataPolicyList", "dataGovernanceTagsInfo")
"""The other ways in which BigQuery guards a column."""
ROLES = "roles/bigquery.dataOwner on {dataset}, and roles/datacatalog.viewer on the tag's taxonomy"


def _name_on(column: Column) -> str | None:
    return next(iter((column.get("policyTags") or {}).get("names") or ()), None)


def is_set(value: object) -> bool:
    """BigQuery leaves empty objects behind where a property has been cleared."""
    return any(map(is_set, value.values())) if isinstance(value, dict) else bool(value)


def guarded_columns(table: Any) -> set[ColumnPath]:
    columns = by_path([field.to_api_repr() for field in table.schema])
    return {path for path, column in columns if any(is_set(column.get(key)) for key in ("policyTags", *DATA_POLICIES))}


def tags_of(table: Any) -> dict[ColumnPath, PolicyTag]:
    marks, found = marks_of(table), {}
    for path, column in by_path([field.to_api_repr() for field in table.schema]):
        if name := _name_on(column):
            ours = (given for given, kind in _KINDS.items() if mark(kind, path, name) in marks)
            found[path] = PolicyTag(name, next(ours, Given.BY_HAND))
    return found


def set_tags(table: Any, wanted: Tags, removing: bool = False) -> list[str]:
    """With `removing`, the other tags go that martflow has added. Returns the changed properties."""
    held, columns = tags_of(table), columns_of(table)
    kept = {path: tag for path, tag in held.items() if tag.given is Given.BY_HAND or not removing}
    for path, tag in wanted.items():
        is_theirs = path in kept and kept[path] == PolicyTag(tag.name, Given.BY_HAND)
        kept[path] = kept[path] if is_theirs else tag
    differing = [
        (column, kept.get(path))
        for path, column in by_path(columns)
        if _name_on(column) != (kept[path].name if path in kept else None)
    ]
    for column, new in differing:
        column["policyTags"] = {"names": [new.name] if new else []}
    if differing:
        table.schema = columns
    ours = [mark(_KINDS[tag.given], path, tag.name) for path, tag in kept.items() if tag.given in _KINDS]
    return [*(["schema"] if differing else []), *set_marks(table, ours, *_KINDS.values())]


@contextmanager
def explained(mart: Mart, dataset: str, tags: Tags) -> Iterator[None]:
    """For a request that sets tags."""
    try:
        yield
    except RefusedError as error:
        if error.may_pass:
            raise
        columns = [".".join(path) for path in tags]
        way_out = (
            f" Or, if it is not restricted, set `columns: {{{columns[0]}: {{policy_tag: none}}}}`." if tags else ""
        )
        message = (
            f"the policy tags of {listed(columns) or 'its columns'} cannot be set: {error.message} "
            f"That takes {ROLES.format(dataset=dataset)}.{way_out}"
        )
        raise RefusedError(message, Location(mart.path), reason=error.reason) from None
