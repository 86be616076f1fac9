"""What protects a table, and would be lost if it were replaced."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from google.cloud import bigquery

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql import days
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.catalog import required_filter
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop


def refuse_to_lose_policies(
    jobs: Jobs, mart: Mart, table: Any, changes: Sequence[str], dropping: bool, stop: Stop
) -> None:
    if lost := list(policies(jobs, mart, table, dropping, stop)):
        raise WarehouseError(
            f"{'; '.join(changes)}. That needs the table replaced, which would remove "
            f"{' and '.join(lost)}, so nothing was changed. Undo the change in the query, or make it by hand "
            "(ALTER TABLE … DROP COLUMN, say) and run again.",
            Location(mart.path),
        )


def policies(jobs: Jobs, mart: Mart, table: Any, with_iam: bool, stop: Stop) -> Iterator[str]:
    yield from (f"the policy tag on {column}" for column in tagged(table.schema))
    if table.table_type != "VIEW":
        yield from row_policies(jobs, mart, table, stop)
    if with_iam and call(lambda: jobs.client.get_iam_policy(table, **ONCE), stop).bindings:
        yield "its IAM bindings"


def tagged(schema: Sequence[bigquery.SchemaField], parent: str = "") -> Iterator[str]:
    for field in schema:
        if (field.policy_tags and field.policy_tags.names) or field.to_api_repr().get("dataPolicies"):
            yield parent + field.name
        yield from tagged(field.fields, f"{parent}{field.name}.")


def row_policies(jobs: Jobs, mart: Mart, table: Any, stop: Stop) -> list[str]:
    connection: Any = jobs.client._connection  # The client has no method for this call.
    path = f"{quote(table.path)}/rowAccessPolicies"
    try:
        found = call(lambda: connection.api_request("GET", path, timeout=ONCE["timeout"]), stop)
    except RefusedError as error:
        if not error.is_denial:
            raise
        return ["its row access policies"] if _is_filtered_when_read(jobs, mart.name, table, stop) else []
    names = (each["rowAccessPolicyReference"]["policyId"] for each in found.get("rowAccessPolicies") or ())
    return [f"the row access policy {name}" for name in names]


def _is_filtered_when_read(jobs: Jobs, name: TableName, table: Any, stop: Stop) -> bool:
    """Only owners may list the policies, but any job tells whether it read a table that has some."""
    if not table.schema:
        return False
    column, where = quoted(table.schema[0].name), days.any_partition(required_filter(table), "t")
    query = Query(f"SELECT t.{column} FROM {quoted(name)} AS t WHERE {where} LIMIT 1", path=str(name))
    return was_filtered(jobs.run(Statement(query), stop, use_query_cache=False))


def was_filtered(job: Any) -> bool:
    statistics = job._properties.get("statistics", {})  # The client has no property for this one.
    return bool(statistics.get("rowLevelSecurityStatistics", {}).get("rowLevelSecurityApplied"))
