"""Puts a mart's rows in place. CREATE OR REPLACE and WRITE_TRUNCATE strip policies, so they are the last resort."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.edits import has_declarations, is_ordered, last_statement_offset
from martflow.sql.fields import Field
from martflow.sql.names import quoted
from martflow.state.receipts import Flag, OvertakenError, Stamp
from martflow.warehouse.bigquery.catalog import Catalog, fields_of, reference, stamp_of
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import (
    add_columns,
    apply_settings,
    creation_clauses,
    layout_changes,
    loses_layout,
)
from martflow.warehouse.bigquery.overwrite import Overwrite
from martflow.warehouse.bigquery.policies import policies, refuse_to_lose_policies, row_policies
from martflow.warehouse.protocol import Query, Staged
from martflow.warehouse.schema_change import (
    added_columns,
    breaking_changes,
)
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Publisher:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stamp: Stamp
    stop: Stop

    @property
    def _query(self) -> Query:
        return Query(self.mart.sql, {"run_date": self.stamp.run_date}, self.mart.path)

    def write_directly(self, table: Any) -> int | None:
        """Runs the query straight into the table, if a dry run shows that it fits. Returns the row count, or None."""
        if has_declarations(self.mart.sql):
            return None  # A dry run tells no columns of a script.
        fields = fields_of(self.jobs.dry_run(Statement(self._query), self.stop).schema or ())
        settings = self.mart.settings
        laid_out = table and (table.time_partitioning or table.range_partitioning or table.clustering_fields)
        if (laid_out or settings.partition_by or settings.cluster_by) and is_ordered(self.mart.sql):
            return None  # BigQuery neither partitions nor clusters an ordered result.
        if table is None:
            return int(self._create(self._query, fields).num_rows or 0)
        if is_reordered(table, fields) or self._changes(table, fields):
            return None
        return int(self._overwrite(self._query, table, fields).num_rows or 0)

    def restamp(self, held: Any) -> None:
        def edit(table: Any) -> list[str]:
            if table.modified != held.modified:
                raise OvertakenError
            return apply_settings(table, self.mart, self.stamp)

        self.catalog.update(self.mart.name, edit, self.stop, known=held)

    def replace_rows(self, staged: Staged, fields: Sequence[Field]) -> None:
        table = self.catalog.get(self.mart.name, self.stop)
        if table is None:
            self._create(self._select(staged, fields), fields)
        elif changes := self._changes(table, fields):
            self._replace_table(staged, table, fields, changes)
        elif is_reordered(table, fields) and not any(policies(self.jobs, self.mart, table, False, self.stop)):
            self._overwrite(self._select(staged, fields), table, fields, with_schema=True)
        else:
            old = fields_of(table.schema)
            self._overwrite(self._select(staged, [*old, *added_columns(old, fields)]), table, fields)

    def empty_creation(self, fields: Sequence[Field]) -> Statement:
        columns = ", ".join(f"{quoted(field.name)} {field.sql_type()}" for field in fields)
        clauses = creation_clauses(self.mart, fields, self.stamp)
        create = f"CREATE TABLE IF NOT EXISTS {quoted(self.mart.name)} ({columns}) {clauses}"
        return Statement(Query(create, path=self.mart.path))

    def creation_from(self, query: Query, fields: Sequence[Field]) -> Statement:
        create = f"CREATE TABLE {quoted(self.mart.name)} {creation_clauses(self.mart, fields, self.stamp)} AS "
        return Statement(query, create, last_statement_offset(query.sql))

    def check_change(self, table: Any, fields: Sequence[Field]) -> None:
        if not self.mart.mode.keeps_history:
            if changes := self._changes(table, fields):
                self._refuse_to_lose_policies(table, fields, changes)
        elif gone := added_columns(fields, fields_of(table.schema)):
            for policy in row_policies(self.jobs, self.mart, table, self.stop):
                raise WarehouseError(
                    f"the table has {policy}, so BigQuery can neither rename nor drop the column {gone[0].name}.",
                    Location(self.mart.path),
                )

    def _must_be_dropped(self, table: Any, fields: Sequence[Field]) -> bool:
        return any(layout_changes(self.mart, table)) or loses_layout(table, fields)

    def _refuse_to_lose_policies(self, table: Any, fields: Sequence[Field], changes: Sequence[str]) -> None:
        refuse_to_lose_policies(self.jobs, self.mart, table, changes, self._must_be_dropped(table, fields), self.stop)

    def _changes(self, table: Any, fields: Sequence[Field]) -> list[str]:
        return list(layout_changes(self.mart, table)) or list(breaking_changes(fields_of(table.schema), fields))

    def _select(self, staged: Staged, fields: Sequence[Field]) -> Query:
        columns = ", ".join(f"s.{quoted(field.name)}" for field in fields)
        return Query(f"SELECT {columns} FROM {quoted(staged.table)} AS s", path=self.mart.path)

    def _stamp_for(self, table: Any, fields: Sequence[Field]) -> Stamp:
        return (
            replace(self.stamp, flags=self.stamp.flags | {Flag.REORDERED})
            if is_reordered(table, fields)
            else self.stamp
        )

    def _create(self, query: Query, fields: Sequence[Field]) -> Any:
        self.catalog.ensure_dataset(self.mart.name, self.stop)
        self.jobs.run(self.creation_from(query, fields), self.stop)
        return self._describe()

    def _overwrite(self, query: Query, table: Any, fields: Sequence[Field], with_schema: bool = False) -> Any:
        """One job, so readers see one version whole. Without `with_schema`, the table keeps all but its rows."""
        options = {
            "destination": reference(self.mart.name),
            "create_disposition": "CREATE_NEVER",
            "write_disposition": "WRITE_TRUNCATE" if with_schema else "WRITE_TRUNCATE_DATA",
        }
        return Overwrite(self.jobs, self.catalog, self.mart.name, self.stamp, self.stop).run(
            table,
            prepare=lambda each: [] if with_schema else add_columns(each, fields),
            write=lambda tag: self.jobs.run(Statement(query), self.stop, tag, **options),
            finish=lambda each: apply_settings(
                each, self.mart, self._stamp_for(each, fields), table if with_schema else None
            ),
        )

    def _replace_table(self, staged: Staged, table: Any, fields: Sequence[Field], changes: Sequence[str]) -> None:
        self._refuse_to_lose_policies(table, fields, changes)
        select = self._select(staged, fields)
        if self._must_be_dropped(table, fields):
            self.stamp.require_to_follow(stamp_of(table))
            spare = replace(self.mart.name, table=f"{self.mart.name.table}__martflow_{uuid.uuid4().hex[:8]}")
            script = (
                f"DROP TABLE IF EXISTS {quoted(spare)}; "
                f"CREATE TABLE {quoted(spare)} {creation_clauses(self.mart, fields, self.stamp)} AS {select.sql}; "
                f"DROP {'VIEW' if table.table_type == 'VIEW' else 'TABLE'} IF EXISTS {quoted(self.mart.name)}; "
                f"ALTER TABLE {quoted(spare)} RENAME TO {quoted(self.mart.name.table)}"
            )
            try:
                self._swap(table, Statement(Query(script, path=self.mart.path)), self.creation_from(select, fields))
            finally:
                self.catalog.drop(spare)
            self._describe(like=table)
        else:
            self._overwrite(select, table, fields, with_schema=True)

    def _swap(self, old: Any, script: Statement, creation: Statement) -> None:
        """Runs a script that drops the table and makes its successor, which BigQuery cannot do in one step.

        In one job, the gap is short and no kill of ours falls into it. The job itself can still fail halfway.
        """
        self.stop.check()
        try:
            self.jobs.run(script, Stop())
        except WarehouseError:
            left = self.catalog.get(self.mart.name, Stop())
            if left and (left.created == old.created or stamp_of(left) != self.stamp):
                raise  # The old table is still there, or another run's.
            try:
                if left is None:
                    self.jobs.run(creation, Stop())
            except WarehouseError as error:
                raise WarehouseError(
                    f"{error.message} Its old table is dropped, so it has none until you run again.", error.at
                ) from None

    def _describe(self, like: Any = None) -> Any:
        """The rows are published by now, so a stop no longer applies. A stamp that is there stays: it may be newer."""
        return self.catalog.update(
            self.mart.name, lambda each: apply_settings(each, self.mart, self._stamp_on(each), like), Stop()
        )

    def _stamp_on(self, table: Any) -> Stamp:
        held = stamp_of(table)
        return held if held and held.version > self.stamp.version else self.stamp


def is_reordered(table: Any, fields: Sequence[Field]) -> bool:
    """Whether adding the new columns at its end would leave another order than the query's."""
    return [each.name.lower() for each in table.schema] != [each.name.lower() for each in fields[: len(table.schema)]]
