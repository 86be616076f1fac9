"""Clones and copies of tables. BigQuery's own are free, and bring the table's policy tags and row policies along."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from google.cloud import bigquery

from martflow.problems import WarehouseError
from martflow.sql import days
from martflow.sql.names import TableName, quoted
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.api import TRANSIENT_REASONS, RefusedError
from martflow.warehouse.bigquery.catalog import Catalog, key_of, reference, required_filter, stamp_labels
from martflow.warehouse.bigquery.jobs import Jobs, Statement, was_filtered, was_masked
from martflow.warehouse.bigquery.layout import expiry_option, label_option
from martflow.warehouse.kept import KEPT_LIFETIME
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

_LAYOUT = ("schema", "timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter", "labels")


def cloning(source: TableName, name: TableName, stamp: Stamp | None, lifetime: timedelta | None) -> Statement:
    return _statement("CLONE", source, name, stamp_labels(stamp) if stamp else {}, lifetime)


def _statement(
    verb: str, source: TableName, name: TableName, labels: Mapping[str, str], lifetime: timedelta | None
) -> Statement:
    options = [*([expiry_option(lifetime)] if lifetime else []), *([label_option(labels)] if labels else [])]
    sql = f"CREATE TABLE {quoted(name)} {verb} {quoted(source)}"
    return Statement(Query(f"{sql} OPTIONS ({', '.join(options)})" if options else sql))


def _owner_of(table: TableName) -> str:
    return f"roles/bigquery.dataOwner on {table.project}.{table.dataset}"


@dataclass(frozen=True)
class Copies:
    jobs: Jobs
    catalog: Catalog
    stop: Stop

    def copy(self, source: TableName, name: TableName, stamp: Stamp | None) -> None:
        """A clone would leave the table's grants behind, and clones of clones go only three deep."""
        self.catalog.ensure_dataset(name, self.stop)
        table, policy = self.catalog.get(source, self.stop), self.catalog.iam_policy(source, self.stop)
        labels = {**(table.labels if table else {}), **(stamp_labels(stamp) if stamp else {})}
        try:
            self.jobs.run(_statement("COPY", source, name, labels, None), self.stop)
        except RefusedError as error:
            raise WarehouseError(self.why_refused(source, error)) from None
        try:
            if bindings := policy.get("bindings"):
                self.catalog.set_iam_policy(
                    name, self.catalog.iam_policy(name, Stop()) | {"bindings": bindings}, Stop()
                )
        except RefusedError as error:
            self.catalog.drop(name)
            raise WarehouseError(
                f"the grants on {source} cannot be carried over: {error.message} That takes {_owner_of(name)}."
            ) from None

    def keep(self, source: TableName, name: TableName, stamp: Stamp | None) -> str | None:
        """Returns the reason, if the table could not be cloned and a query has copied its rows."""
        self.catalog.ensure_dataset(name, self.stop)
        try:
            self.jobs.run(cloning(source, name, stamp, KEPT_LIFETIME), self.stop)
            return None
        except RefusedError as error:
            if error.reason in TRANSIENT_REASONS or not error.reason:
                raise
            why = self.why_refused(source, error)
        # The kept table must never stand half filled, so it is a clone of the finished copy.
        filled = replace(name, table=f"{name.table}_rows")
        try:
            self._fill(source, filled)
            self.jobs.run(cloning(filled, name, stamp, KEPT_LIFETIME), self.stop)
        except WarehouseError as error:
            raise WarehouseError(
                f"nothing was written, since the present rows cannot be kept for `martflow undo`. "
                f"A clone was refused: {why} A copy failed too: {error.message}"
            ) from None
        finally:
            self.catalog.drop(filled)
        return why

    def _fill(self, source: TableName, name: TableName) -> None:
        """The new table has the policy tags before it has a row. Like staged rows, it has no row policies."""
        if (table := self.catalog.get(source, self.stop)) is None:
            raise WarehouseError(f"{source} has gone.")
        layout = {key: value for key, value in table.to_api_repr().items() if key in _LAYOUT}
        empty = bigquery.Table.from_api_repr(layout | {"tableReference": reference(name).to_api_repr()})
        empty.expires = datetime.now(UTC) + KEPT_LIFETIME
        if key := key_of(table):
            empty.encryption_configuration = bigquery.EncryptionConfiguration(key)
        self.catalog.insert(empty, self.stop)
        rows = Query(f"SELECT * FROM {quoted(source)} AS t WHERE {days.any_partition(required_filter(table), 't')}")
        job = self.jobs.fill(reference(name), rows, key, self.stop)
        if was_masked(job) or (was_filtered(job) and not self.catalog.shows_all_rows(source, self.stop)):
            raise WarehouseError(f"the account is not shown all rows and values of {source}.")

    def why_refused(self, source: TableName, error: RefusedError) -> str:
        """For a table that BigQuery will not clone, copy or list the rows of."""
        if error.is_denial:
            return f"{error.message} To clone a table with row access policies takes {_owner_of(source)}."
        if self._has_fine_grained_dml(source):
            return (
                f"{source} has fine-grained DML (enable_fine_grained_mutations), "
                "and BigQuery can neither clone nor copy such a table, nor list its rows."
            )
        return error.message

    def _has_fine_grained_dml(self, table: TableName) -> bool:
        """The table's own resource does not tell."""
        tables = f"{quoted(table.project)}.{quoted(table.dataset)}.INFORMATION_SCHEMA.TABLES"
        sql = f"SELECT 1 FROM {tables} WHERE table_name = @name AND is_fine_grained_mutations_enabled = 'YES'"
        with suppress(WarehouseError):
            return bool(self.jobs.rows(Query(sql, {"name": table.table}), self.stop).values)
        return False
