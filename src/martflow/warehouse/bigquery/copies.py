"""Clones and copies of tables. Both are free, and both bring the table's policy tags and row policies along."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from martflow.problems import WarehouseError
from martflow.sql.names import TableName, quoted
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import Catalog, stamp_labels
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import expiry_option, label_option
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop


def cloning(source: TableName, name: TableName, stamp: Stamp | None, lifetime: timedelta | None) -> Statement:
    return _statement("CLONE", source, name, stamp_labels(stamp) if stamp else {}, lifetime)


def _statement(
    verb: str, source: TableName, name: TableName, labels: Mapping[str, str], lifetime: timedelta | None
) -> Statement:
    options = [*([expiry_option(lifetime)] if lifetime else []), *([label_option(labels)] if labels else [])]
    sql = f"CREATE TABLE {quoted(name)} {verb} {quoted(source)}"
    return Statement(Query(f"{sql} OPTIONS ({', '.join(options)})" if options else sql))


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
            role = f"roles/bigquery.dataOwner on {name.project}.{name.dataset}"
            raise WarehouseError(
                f"the grants on {source} cannot be carried over: {error.message} That takes {role}."
            ) from None

    def why_refused(self, source: TableName, error: RefusedError) -> str:
        """For a table that BigQuery will not clone, copy or list the rows of."""
        if error.is_denial:
            return f"{error.message} A table with row access policies takes more rights to clone."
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
