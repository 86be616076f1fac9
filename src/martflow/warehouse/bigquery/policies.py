"""What a table would lose if it were replaced. Any property counts, unless it is known here to be harmless."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from martflow.problems import Location, WarehouseError
from martflow.project.access_settings import Given
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery.access import grant_mark, grants_in, is_our_policy
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import Catalog, partition_column, required_filter
from martflow.warehouse.bigquery.jobs import Jobs, Statement, was_filtered
from martflow.warehouse.bigquery.marks import marks_of
from martflow.warehouse.bigquery.schemas import Column, by_path, columns_of
from martflow.warehouse.bigquery.tags import DATA_POLICIES, is_set, tags_of
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

_OUTPUT_ONLY = (
    *("kind", "etag", "id", "selfLink", "tableReference", "creationTime", "lastModifiedTime", "type", "location"),
    *("streamingBuffer", "cloneDefinition", "partitionDefinition"),
)
_CARRIED_OVER = (
    *("schema", "view", "description", "friendlyName", "labels", "expirationTime", "encryptionConfiguration"),
    *("timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter"),
)
_OF_ANY_COLUMN = ("name", "type", "mode", "fields", "description", "rangeElementType", "policyTags")
_OF_ANY_VIEW = ("query", "useLegacySql")
_DATASET_DEFAULTS = {"collation": "defaultCollation", "roundingMode": "defaultRoundingMode"}


@dataclass(frozen=True)
class Losses:
    """What martflow has added is none, since it adds that again."""

    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stop: Stop

    def refuse(self, table: Any, fields: Sequence[Field], changes: Sequence[str], dropping: bool) -> None:
        if lost := list(self.of(table, fields, dropping)):
            raise WarehouseError(
                f"{'; '.join(changes)}. That needs the table replaced, which would remove "
                f"{' and '.join(lost)}, so nothing was changed. Undo the change in the query, or make it by hand "
                "(ALTER TABLE … DROP COLUMN, say) and run again.",
                Location(self.mart.path),
            )

    def of(self, table: Any, fields: Sequence[Field], dropping: bool) -> Iterator[str]:
        """`fields` are the columns of its successor. Without `dropping`, only its rows and its schema are replaced."""
        resource, tags = table.to_api_repr(), tags_of(table)
        yield from (f"the policy tag on {'.'.join(path)}" for path, tag in tags.items() if tag.given is Given.BY_HAND)
        for path, column in by_path(columns_of(table)):
            stays = find_field(fields, path[0]) is not None
            yield from (f"{lost} of {'.'.join(path)}" for lost in self._of_a_column(column, stays))
        for key, value in (resource | resource.get("view", {})).items():
            is_harmless = key in (*_OUTPUT_ONLY, *_CARRIED_OVER, *_OF_ANY_VIEW) or key.startswith("num")
            yield from [f"its {key}"] if not is_harmless and self._is_its_own(key, value) else ()
        if table.table_type != "VIEW":
            names = row_policies(self.jobs, self.catalog, self.mart.name, table, self.stop)
            theirs = (name for name in names if not is_our_policy(name, table))
            yield from (f"the row access policy {name}" if name else "its row access policies" for name in theirs)
        if dropping:
            yield from self._of_dropping(table, fields)

    def _of_a_column(self, column: Column, stays: bool) -> Iterator[str]:
        """A column that goes may come back under another name, so its policies count all the same."""
        for key, value in column.items():
            if key not in _OF_ANY_COLUMN and (stays or key in DATA_POLICIES) and self._is_its_own(key, value):
                yield f"the {key}"
        if stays and column.get("mode") == "REQUIRED":
            yield "the NOT NULL"

    def _is_its_own(self, key: str, value: object) -> bool:
        """A default of its dataset comes to a new table too."""
        if not is_set(value) or str(value).endswith("_UNSPECIFIED"):
            return False
        if (default := _DATASET_DEFAULTS.get(key, key)) not in _DATASET_DEFAULTS.values():
            return True
        dataset = self.catalog.datasets.get((self.mart.name.project, self.mart.name.dataset), self.stop)
        return dataset is None or dataset.to_api_repr().get(default) != value

    def _of_dropping(self, table: Any, fields: Sequence[Field]) -> Iterator[str]:
        granted = {grant_mark(*each) for each in grants_in(self.catalog.iam_policy(self.mart.name, self.stop))}
        if granted - marks_of(table):
            yield "its IAM bindings"
        column = partition_column(table)
        is_unmentioned = self.mart.mode.stores_rows and not self.mart.settings.partition_by
        if column and is_unmentioned and (column == days.PARTITION_TIME or column == find_field(fields, column.name)):
            yield f"its partitioning by {column.name}"


def row_policies(jobs: Jobs, catalog: Catalog, name: TableName, table: Any, stop: Stop) -> list[str]:
    """Their names. Only owners may list them, so an empty name stands for those that a job has shown to be there."""
    try:
        if table.table_type != "VIEW":
            return list(catalog.row_policies(name, stop))
    except RefusedError as error:
        if not error.is_denial:
            raise
    return [""] if _is_filtered_when_read(jobs, name, table, stop) else []


def _is_filtered_when_read(jobs: Jobs, name: TableName, table: Any, stop: Stop) -> bool:
    if not table.schema:
        return False
    column, where = quoted(table.schema[0].name), days.any_partition(required_filter(table), "t")
    query = Query(f"SELECT t.{column} FROM {quoted(name)} AS t WHERE {where} LIMIT 1", path=str(name))
    return was_filtered(jobs.run(Statement(query), stop, use_query_cache=False))
