"""Runs a mart's query into a table of the staging dataset, which has the mart's policy tags before it has a row."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from google.cloud import bigquery

from martflow.problems import WarehouseError
from martflow.project.marts import Mart
from martflow.sql.edits import has_declarations, last_statement_offset, with_project
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery import tags
from martflow.warehouse.bigquery.catalog import Catalog, fields_of, reference, schema_of
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import expiry_option, key_option
from martflow.warehouse.bigquery.visibility import Visibility
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop

STAGED_LIFETIME = timedelta(days=7)


@dataclass(frozen=True)
class Staging:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    query: Query
    name: TableName
    stop: Stop

    def run(self) -> Any:
        """Returns the table."""
        self.catalog.ensure_dataset(self.name, self.stop)
        if not self.mart.mode.stores_rows:
            self.jobs.run(self._of_a_view(), self.stop)
            return self._table()
        key = self.catalog.key_of(self.mart.name, self.stop)
        if self.mart.policy_tags is None:
            job = self.jobs.run(self._creation(key), self.stop)
        else:
            job = self._of_a_script(key) if has_declarations(self.query.sql) else self._of_a_query(key)
        try:
            Visibility(self.jobs, self.catalog, self.mart, self.stop).require_all(job)
        except WarehouseError:
            self.catalog.drop(self.name)
            raise
        return self._table()

    def _table(self) -> Any:
        if (table := self.catalog.get(self.name, self.stop)) is None:
            raise WarehouseError(f"the staged rows in {self.name} are gone. Run again.")
        return table

    def _creation(self, key: str | None) -> Statement:
        options = ", ".join([expiry_option(STAGED_LIFETIME), *key_option(key)])
        create = f"CREATE OR REPLACE TABLE {quoted(self.name)} OPTIONS ({options}) AS "
        return Statement(self.query, create, last_statement_offset(self.query.sql))

    def _of_a_view(self) -> Statement:
        """It copies no row, so the policies of the tables behind it hold. It may lie in another project than they."""
        mart, analysed = self.mart, self.mart.analysed()
        sql = with_project(mart.sql, analysed, mart.default_project) if analysed else mart.sql
        create = f"CREATE OR REPLACE VIEW {quoted(self.name)} OPTIONS ({expiry_option(STAGED_LIFETIME)}) AS "
        return Statement(Query(sql, path=mart.path), create, last_statement_offset(sql))

    def _of_a_query(self, key: str | None) -> Any:
        """No statement can make a table with tags."""
        assert self.mart.policy_tags
        fields = fields_of(self.jobs.dry_run(Statement(self.query), self.stop).schema or ())
        if not (wanted := self.mart.policy_tags(fields)):
            return self.jobs.run(self._creation(key), self.stop)
        table = bigquery.Table(reference(self.name), schema_of(fields))
        table.expires = datetime.now(UTC) + STAGED_LIFETIME
        if key:
            table.encryption_configuration = bigquery.EncryptionConfiguration(key)
        tags.set_tags(table, wanted)
        self.catalog.delete(self.name, self.stop)
        with tags.explained(self.mart, self._dataset, wanted):
            self.catalog.insert(table, self.stop)
        return self.jobs.fill(reference(self.name), self.query, key, self.stop)

    def _of_a_script(self, key: str | None) -> Any:
        """A script tells its columns only by running, and can have no destination."""
        assert self.mart.policy_tags
        self.jobs.run(self._creation(key).around("SELECT * FROM (", ") LIMIT 0"), self.stop)
        table = self._table()
        wanted = self.mart.policy_tags(fields_of(table.schema))
        with tags.explained(self.mart, self._dataset, wanted):
            self.catalog.update(self.name, lambda each: tags.set_tags(each, wanted), self.stop, table)
        insert = Statement(self.query, f"INSERT INTO {quoted(self.name)} ", last_statement_offset(self.query.sql))
        return self.jobs.run(insert.around("SELECT * FROM (", ")"), self.stop)

    @property
    def _dataset(self) -> str:
        return f"{self.name.project}.{self.name.dataset}"
