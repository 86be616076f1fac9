"""The metadata of tables."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from google.cloud import bigquery

from martflow.planning.pacing import Pacer
from martflow.problems import WarehouseError
from martflow.sql import days
from martflow.sql.fields import Field, find_field, standard_type
from martflow.sql.names import TableName
from martflow.state.receipts import Claim, Stamp, version_at
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.datasets import Datasets
from martflow.warehouse.bigquery.descriptions import descriptions_of
from martflow.warehouse.bigquery.tags import guarded_columns, tags_of
from martflow.warehouse.protocol import MissingTableError, TableInfo
from martflow.warehouse.schema_change import range_unit
from martflow.warehouse.stop import Stop

_MODE_LABEL, _DATE_LABEL, _RECEIPT_LABEL = STAMP_LABELS = "martflow_mode", "martflow_date", "martflow_receipt"
_LINEAGE_LABEL, _CLAIM_LABEL = "martflow_lineage", "martflow_writing_"
# BigQuery allows an account 100 requests a second for each method.
_LOOKUPS_A_MINUTE, _LOOKUPS_AT_ONCE = 70 * 60, 25


def reference(name: TableName) -> bigquery.TableReference:
    return bigquery.DatasetReference(name.project, name.dataset).table(name.table)


def fields_of(schema: Sequence[bigquery.SchemaField]) -> tuple[Field, ...]:
    def inner(field: Any) -> tuple[Field, ...]:
        element = field.range_element_type
        return (Field("", element.element_type),) if element else fields_of(field.fields)

    return tuple(
        Field(each.name, standard_type(each.field_type), each.mode or "NULLABLE", inner(each)) for each in schema
    )


def schema_of(fields: Sequence[Field]) -> list[bigquery.SchemaField]:
    def inner(field: Field) -> dict[str, Any]:
        is_range = field.type == "RANGE" and field.fields
        return {"range_element_type": field.fields[0].type} if is_range else {"fields": schema_of(field.fields)}

    modes = {"REPEATED": "REPEATED"}
    return [
        bigquery.SchemaField(each.name, each.type, modes.get(each.mode, "NULLABLE"), **inner(each)) for each in fields
    ]


def partition_column(table: Any) -> Field | None:
    partitioning = table.time_partitioning or table.range_partitioning
    if partitioning is None:
        return None
    return find_field(fields_of(table.schema), partitioning.field) if partitioning.field else days.PARTITION_TIME


def required_filter(table: Any) -> Field | None:
    hive = table.to_api_repr().get("externalDataConfiguration", {}).get("hivePartitioningOptions", {})
    if hive.get("requirePartitionFilter") and hive.get("fields"):
        return find_field(fields_of(table.schema), hive["fields"][0])
    # Older tables have the setting inside their partitioning, and the client warns of its own property for that.
    formerly = table.time_partitioning and table.time_partitioning.to_api_repr().get("requirePartitionFilter")
    required = formerly if table.require_partition_filter is None else table.require_partition_filter
    return partition_column(table) if required else None


def stamp_labels(stamp: Stamp) -> dict[str, str]:
    labels = {_MODE_LABEL: stamp.mode, _DATE_LABEL: stamp.run_date.isoformat(), _RECEIPT_LABEL: stamp.receipt_label}
    labels |= dict(map(claim_label, stamp.claims))
    return labels | ({_LINEAGE_LABEL: stamp.lineage} if stamp.lineage else {})


def stamp_of(table: bigquery.Table) -> Stamp | None:
    return stamp_in(table.labels)


def stamp_in(labels: Mapping[str, str]) -> Stamp | None:
    with suppress(KeyError, ValueError):
        stamp = Stamp.parse(
            labels[_MODE_LABEL], labels[_DATE_LABEL], labels.get(_RECEIPT_LABEL), labels.get(_LINEAGE_LABEL)
        )
        return replace(stamp, claims=claims_in(labels))
    return None


def claim_label(claim: Claim) -> tuple[str, str]:
    return _CLAIM_LABEL + claim.token, f"{claim.version}_{claim.first}_{claim.last}"


def claims_in(labels: Mapping[str, str]) -> tuple[Claim, ...]:
    held = ((key, *value.split("_")) for key, value in sorted(labels.items()) if key.startswith(_CLAIM_LABEL) and value)
    return tuple(
        Claim(key.removeprefix(_CLAIM_LABEL), int(version), date.fromisoformat(first), date.fromisoformat(last))
        for key, version, first, last in held
    )


def metadata_version(table: Any) -> str:
    """The time alone may miss a delete, a partition that has expired, or a table that was put in its place."""
    modified, created = (version_at(each) if each else "" for each in (table.modified, table.created))
    return f"{modified}-{table.num_rows}-{table.num_bytes}-{created}"


def _metadata_covers_rows(table: Any) -> bool:
    return table.table_type == "TABLE" and not table.streaming_buffer


def version_of(table: Any) -> str | None:
    return metadata_version(table) if table.modified and _metadata_covers_rows(table) else None


def rows_of(table: Any) -> int | None:
    return table.num_rows if _metadata_covers_rows(table) else None


def info_of(table: Any) -> TableInfo:
    modified = table.modified if table.table_type == "TABLE" else None
    partitioning = table.time_partitioning or table.range_partitioning
    return TableInfo(
        fields_of(table.schema),
        stamp_of(table),
        bool(partition_column(table)),
        required_filter(table),
        table.table_type == "VIEW",
        modified,
        version_of(table),
        loses_rows=bool(table.time_partitioning and table.time_partitioning.expiration_ms),
        resource=table,
        descriptions=descriptions_of(table),
        rows=rows_of(table),
        partition_by=(partitioning and partitioning.field) or "",
        partition_unit=_partition_unit(table),
        fixed_columns=_fixed_columns(table),
        policy_tags=tags_of(table),
        guarded_columns=guarded_columns(table),
        view_query=table.view_query if table.table_type == "VIEW" else table.mview_query,
    )


def _partition_unit(table: Any) -> str:
    if by_range := table.range_partitioning:
        return range_unit(by_range.range_.start, by_range.range_.end, by_range.range_.interval)
    return str(table.time_partitioning.type_).lower() if table.time_partitioning else ""


def _fixed_columns(table: Any) -> dict[str, str]:
    constraints = table.to_api_repr().get("tableConstraints") or {}
    foreign = (pair for key in constraints.get("foreignKeys") or () for pair in key.get("columnReferences") or ())
    keys = [*(constraints.get("primaryKey") or {}).get("columns", ()), *(pair["referencingColumn"] for pair in foreign)]
    column = partition_column(table)
    return (
        dict.fromkeys(keys, "keyed")
        | dict.fromkeys(table.clustering_fields or (), "clustered")
        | ({column.name: "partitioned"} if column else {})
    )


def key_of(table: Any) -> str | None:
    """The one that encrypts it, unless that is Google's."""
    name = table.encryption_configuration.kms_key_name if table and table.encryption_configuration else None
    return re.sub("/cryptoKeyVersions/.*", "", name) if name else None


class Catalog:
    def __init__(self, client: bigquery.Client, datasets: Datasets) -> None:
        self._client, self.datasets = client, datasets
        self._pacer = Pacer(_LOOKUPS_A_MINUTE, _LOOKUPS_AT_ONCE)
        self._shows_everything: dict[TableName, bool] = {}

    def get(self, name: TableName, stop: Stop) -> bigquery.Table | None:
        with suppress(MissingTableError):
            return self._get(name, stop)
        return None

    def _get(self, name: TableName, stop: Stop) -> bigquery.Table:
        time.sleep(max(0, self._pacer.reserve(time.monotonic()) - time.monotonic()))
        return call(lambda: self._client.get_table(reference(name), **ONCE), stop)

    def key_of(self, name: TableName, stop: Stop) -> str | None:
        """The key for a table's rows, wherever they are copied: its own, the target's, or its dataset's."""
        with suppress(RefusedError):  # A validation query has neither a table nor a dataset.
            if key := key_of(self.get(name, stop)) or self.datasets.target.kms_key:
                return key
            dataset = self.datasets.get((name.project, name.dataset), stop)
            if dataset and dataset.default_encryption_configuration:
                return str(dataset.default_encryption_configuration.kms_key_name)
        return self.datasets.target.kms_key

    def _request(self, method: str, name: TableName, rest: str, stop: Stop, **options: Any) -> dict[str, Any]:
        """The client has no method for these calls, or drops the parts that it does not know."""
        connection: Any = self._client._connection
        path = quote(reference(name).path) + rest
        return dict(call(partial(connection.api_request, method, path, timeout=ONCE["timeout"], **options), stop))

    def iam_policy(self, name: TableName, stop: Stop) -> dict[str, Any]:
        return self._request("POST", name, ":getIamPolicy", stop, data={"options": {"requestedPolicyVersion": 1}})

    def set_iam_policy(self, name: TableName, policy: Mapping[str, Any], stop: Stop) -> None:
        """Its etag has BigQuery refuse it if another edit came first."""
        self._request("POST", name, ":setIamPolicy", stop, data={"policy": policy})

    def row_policies(self, name: TableName, stop: Stop) -> dict[str, str]:
        """The filter of each."""
        found, page = {}, dict[str, str]()
        while True:
            reply = self._request("GET", name, "/rowAccessPolicies", stop, query_params=page)
            for each in reply.get("rowAccessPolicies") or ():
                found[each["rowAccessPolicyReference"]["policyId"]] = each["filterPredicate"]
            if not reply.get("nextPageToken"):
                return found
            page = {"pageToken": reply["nextPageToken"]}

    def shows_everything(self, name: TableName, stop: Stop) -> bool:
        """Whether the account saw all of a table when it was first asked. Only then may it list the rows, for free."""
        if name not in self._shows_everything:
            self._shows_everything[name] = self._may_list(name, (), stop) or self._is_a_view(name, stop)
        return self._shows_everything[name]

    def shows_all_rows(self, name: TableName, stop: Stop) -> bool:
        """Whether no row policy hides any from the account now, whatever its columns have."""
        if self._may_list(name, (), stop) or self._is_a_view(name, stop):
            return True
        with suppress(RefusedError):
            table = self._get(name, stop)
            guarded = {path[0] for path in guarded_columns(table)}
            column = next((each.name for each in table.schema if each.name.lower() not in guarded), None)
            return bool(guarded and column and self._may_list(name, [column], stop))
        return False

    def _may_list(self, name: TableName, columns: Sequence[str], stop: Stop) -> bool:
        """What is no table, such as a wildcard, can have no row policy."""
        try:
            if not (name.is_wildcard or name.is_metadata):
                self.cells(name, stop, 1, columns)
        except RefusedError as error:
            if error.may_pass:
                raise
            return False
        return True

    def _is_a_view(self, name: TableName, stop: Stop) -> bool:
        """A job lists the tables behind it too."""
        with suppress(RefusedError):
            return bool(self._get(name, stop).table_type == "VIEW")
        return False

    def names(self, project: str, dataset: str, stop: Stop, patient: bool = True) -> list[TableName]:
        def listing() -> list[TableName]:
            found = self._client.list_tables(bigquery.DatasetReference(project, dataset), page_size=1000, **ONCE)
            return sorted(TableName(project, dataset, each.table_id) for each in found)

        with suppress(MissingTableError):
            return call(listing, stop, patient)
        return []

    def cells(
        self, name: TableName, stop: Stop, most: int | None = None, columns: Sequence[str] = ()
    ) -> list[list[Any]] | None:
        """Rows as text, read without a job. The client's own call needs the schema first, and is many times slower."""
        rows, page = list[list[Any]](), dict[str, str]()
        with suppress(MissingTableError):
            while True:
                options = {"formatOptions.useInt64Timestamp": "true", "maxResults": most - len(rows)} if most else {}
                options |= {"selectedFields": ",".join(columns)} if columns else {}
                reply = self._request("GET", name, "/data", stop, query_params=page | options)
                rows += ([cell["v"] for cell in row["f"]] for row in reply.get("rows") or ())
                if not reply.get("pageToken") or len(rows) == most:
                    return rows
                page = {"pageToken": reply["pageToken"]}
        return None

    def ensure_dataset(self, name: TableName, stop: Stop) -> None:
        self.datasets.ensure((name.project, name.dataset), stop)

    def create(self, name: TableName, fields: Sequence[Field], stop: Stop, partition_by: str | None = None) -> None:
        self.ensure_dataset(name, stop)
        table = bigquery.Table(reference(name), schema_of(fields))
        if partition_by:
            table.time_partitioning = bigquery.TimePartitioning("MONTH", field=partition_by)
        if key := self.datasets.target.kms_key:
            table.encryption_configuration = bigquery.EncryptionConfiguration(key)
        self.insert(table, stop)

    def insert(self, table: bigquery.Table, stop: Stop) -> None:
        call(lambda: self._client.create_table(table, exists_ok=True, **ONCE), stop)

    def drop(self, name: TableName) -> None:
        """For staged tables, which expire by themselves if this fails."""
        with suppress(WarehouseError):
            self.delete(name, Stop(), patient=False)

    def delete(self, name: TableName, stop: Stop, patient: bool = True) -> None:
        call(lambda: self._client.delete_table(reference(name), not_found_ok=True, **ONCE), stop, patient)

    def update(self, name: TableName, change: Callable[[Any], Sequence[str]], stop: Stop, known: Any = None) -> Any:
        """`change` edits the table and names the properties it changed. It is repeated if another edit came first.

        `known` is the table as it was a moment ago.
        Every write comes here, so this is where a sandbox's table gets its whole lifetime again.
        """
        for attempts_left in reversed(range(5)):
            table, known = deepcopy(known) or self._get(name, stop), None
            properties = list(dict.fromkeys([*change(table), *self._renew(table)]))
            try:
                return call(lambda: self._client.update_table(table, properties, **ONCE), stop) if properties else table  # noqa: B023
            except RefusedError as error:
                if error.status != 412 or not attempts_left:
                    raise
        return None

    def _renew(self, table: Any) -> list[str]:
        if (sandbox := self.datasets.placement.sandbox) is None:
            return []
        due = datetime.now(UTC) + sandbox.lifetime
        if table.expires and abs(table.expires - due) < timedelta(hours=1):
            return []
        table.expires = due
        return ["expires"]
