"""Puts a mart's rows in place. CREATE OR REPLACE and WRITE_TRUNCATE strip a table, so they are the last resort."""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.edits import has_declarations, is_ordered, last_statement_offset
from martflow.sql.fields import Field, are_the_same_columns
from martflow.sql.names import quoted
from martflow.state.receipts import Flag, OvertakenError, Stamp
from martflow.warehouse.bigquery.catalog import Catalog, fields_of, key_of, reference, stamp_of
from martflow.warehouse.bigquery.copies import Copies
from martflow.warehouse.bigquery.jobs import Jobs, Statement, encrypted_with
from martflow.warehouse.bigquery.layout import (
    add_columns,
    apply_settings,
    creation_clauses,
    layout_changes,
    loses_layout,
)
from martflow.warehouse.bigquery.overwrite import Overwrite
from martflow.warehouse.bigquery.policies import Losses, row_policies
from martflow.warehouse.bigquery.protection import Protection
from martflow.warehouse.bigquery.visibility import Visibility
from martflow.warehouse.protocol import Query, Staged
from martflow.warehouse.schema_change import added_columns, breaking_changes
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Publisher:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stamp: Stamp
    stop: Stop
    key: str | None = None
    """That of the table which a new one replaces."""

    @property
    def _query(self) -> Query:
        return Query(self.mart.sql, {"run_date": self.stamp.run_date}, self.mart.path)

    @property
    def _protection(self) -> Protection:
        return Protection(self.jobs, self.catalog, self.mart, self.stop)

    @property
    def _losses(self) -> Losses:
        return Losses(self.jobs, self.catalog, self.mart, self.stop)

    @property
    def _visibility(self) -> Visibility:
        return Visibility(self.jobs, self.catalog, self.mart, self.stop)

    @property
    def _unfinished(self) -> Stamp:
        """For a new table that is yet to get its rows. A write follows it as it would follow no table."""
        return Stamp(
            self.stamp.mode, self.stamp.run_date, 0, flags=frozenset([Flag.WRITING]), lineage=self.stamp.lineage
        )

    def write_directly(self, table: Any) -> int | None:
        """Runs the query straight into the table, if a dry run shows that it fits. Returns the row count, or None."""
        if has_declarations(self.mart.sql):
            return None  # A dry run tells no columns of a script.
        dry_run, settings = self.jobs.dry_run(Statement(self._query), self.stop), self.mart.settings
        fields = fields_of(dry_run.schema or ())
        laid_out = table and (table.time_partitioning or table.range_partitioning or table.clustering_fields)
        if (laid_out or settings.partition_by or settings.cluster_by) and is_ordered(self.mart.sql):
            return None  # BigQuery neither partitions nor clusters an ordered result.
        if not self._visibility.is_sure(dry_run):
            return None
        if table is None:
            is_plain = not (self._protection.is_needed(fields) or self.mart.former_name)
            return int(self._create(self._query, fields).num_rows or 0) if is_plain else None
        if self._changes(table, fields):
            return None
        statement = Statement(self._query)
        if is_reordered(table, fields):
            statement = statement.around(f"SELECT {_listed(_in_its_order(table, fields))} FROM (", ") AS s")
        return int(self._overwrite(statement, table, fields).num_rows or 0)

    def restamp(self, held: Any) -> None:
        fields = fields_of(held.schema)
        protected = self._protection.after_writing(self._protection.before_writing(held, fields), fields)

        def edit(table: Any) -> list[str]:
            if table.modified != protected.modified or (stamp_of(table), table.num_rows) != (
                stamp_of(held),
                held.num_rows,
            ):
                raise OvertakenError
            return apply_settings(table, self.mart, self.stamp)

        self.catalog.update(self.mart.name, edit, self.stop, known=protected)

    def replace_rows(self, staged: Staged, fields: Sequence[Field]) -> None:
        table = self.catalog.get(self.mart.name, self.stop) or self._former_table(fields)
        if table is None:
            self._create(self._select(staged, fields), fields)
        elif changes := self._changes(table, fields):
            self._replace_table(staged, table, fields, changes)
        else:
            self._overwrite(Statement(self._select(staged, _in_its_order(table, fields))), table, fields)

    def _former_table(self, fields: Sequence[Field]) -> Any:
        """A renamed mart starts as a copy of its former table, if that has anything that its files do not give."""
        name = self.mart.former_name
        former = self.catalog.get(name, self.stop) if name and not self.catalog.datasets.placement.sandbox else None
        if not (name and former and former.table_type == "TABLE"):
            return None
        losses = replace(self._losses, mart=replace(self.mart, name=name))
        if not any(losses.of(former, fields, dropping=True)):
            return None
        if changes := self._changes(former, fields):
            losses.refuse(former, fields, changes, dropping=True)
        Copies(self.jobs, self.catalog, self.stop).copy(name, self.mart.name, self._unfinished)
        return self.catalog.get(self.mart.name, self.stop)

    def empty_creation(self, fields: Sequence[Field]) -> Statement:
        columns = ", ".join(f"{quoted(field.name)} {field.sql_type()}" for field in fields)
        create = f"CREATE TABLE IF NOT EXISTS {quoted(self.mart.name)} ({columns}) {self._clauses(fields)}"
        return Statement(Query(create, path=self.mart.path))

    def creation_from(self, query: Query, fields: Sequence[Field]) -> Statement:
        create = f"CREATE TABLE {quoted(self.mart.name)} {self._clauses(fields)} AS "
        return Statement(query, create, last_statement_offset(query.sql))

    def _clauses(self, fields: Sequence[Field]) -> str:
        return creation_clauses(self.mart, fields, self.stamp, self.key or self.catalog.datasets.target.kms_key)

    def check_change(self, table: Any, fields: Sequence[Field], renamed: Collection[str]) -> None:
        if not self.mart.mode.keeps_history:
            if changes := self._changes(table, fields):
                self._losses.refuse(table, fields, changes, self._needs_a_new_table(table, fields))
        elif gone := [*renamed, *(each.name for each in added_columns(fields, fields_of(table.schema)))]:
            for name in row_policies(self.jobs, self.catalog, self.mart.name, table, self.stop):
                policies = f"the row access policy {name}" if name else "row access policies"
                raise WarehouseError(
                    f"the table has {policies}, so BigQuery can neither rename nor drop the column {gone[0]}.",
                    Location(self.mart.path),
                )

    def _takes_as_it_is(self, table: Any, fields: Sequence[Field]) -> bool:
        if not (held := table and stamp_of(table)) or any(layout_changes(self.mart, table)):
            return False
        is_ours = (held.mode, held.lineage) == (self.stamp.mode, self.stamp.lineage)
        return is_ours and are_the_same_columns(fields_of(table.schema), fields)

    def _must_be_dropped(self, table: Any, fields: Sequence[Field]) -> bool:
        return any(layout_changes(self.mart, table)) or loses_layout(table, fields)

    def _needs_a_new_table(self, table: Any, fields: Sequence[Field]) -> bool:
        return self._must_be_dropped(table, fields) or self._protection.ends_with_the_schema(table, fields)

    def _changes(self, table: Any, fields: Sequence[Field]) -> list[str]:
        return list(layout_changes(self.mart, table)) or list(breaking_changes(fields_of(table.schema), fields))

    def _select(self, staged: Staged, fields: Sequence[Field]) -> Query:
        return Query(f"SELECT {_listed(fields)} FROM {quoted(staged.table)} AS s", path=self.mart.path)

    def _stamp_for(self, table: Any, fields: Sequence[Field]) -> Stamp:
        return (
            replace(self.stamp, flags=self.stamp.flags | {Flag.REORDERED})
            if is_reordered(table, fields)
            else self.stamp
        )

    def _create(self, query: Query, fields: Sequence[Field]) -> Any:
        self.catalog.ensure_dataset(self.mart.name, self.stop)
        if not self._protection.is_needed(fields):
            job = self.jobs.run(self.creation_from(query, fields), self.stop)
            try:
                self._visibility.require_all(job)
            except WarehouseError:
                self.catalog.drop(self.mart.name)
                raise
            return self._describe()
        self.jobs.run(replace(self, stamp=self._unfinished).empty_creation(fields), self.stop)
        try:
            return self._overwrite(Statement(query), self.catalog.get(self.mart.name, self.stop), fields)
        except BaseException:
            left = self.catalog.get(self.mart.name, Stop().within(10))
            if left and stamp_of(left) == self._unfinished:  # Its readers would take it for a mart with no rows.
                self.catalog.drop(self.mart.name)
            raise

    def _overwrite(self, statement: Statement, table: Any, fields: Sequence[Field], with_schema: bool = False) -> Any:
        """One job, so readers see one version whole. Without `with_schema`, the table keeps all but its rows."""
        options = {
            "destination": reference(self.mart.name),
            "create_disposition": "CREATE_NEVER",
            "write_disposition": "WRITE_TRUNCATE" if with_schema else "WRITE_TRUNCATE_DATA",
            **encrypted_with(key_of(table)),
        }
        self.stamp.require_to_follow(stamp_of(table))
        if with_schema:
            self._protection.access.apply(table)
        else:
            table = self._protection.before_writing(table, fields)
        written = Overwrite(self.jobs, self.catalog, self.mart.name, self.stamp, self.stop).run(
            table,
            prepare=lambda each: [] if with_schema else add_columns(each, fields),
            write=lambda tag: self._visibility.require_all(self.jobs.run(statement, self.stop, tag, **options)),
            finish=lambda each: apply_settings(
                each, self.mart, self._stamp_for(each, fields), table if with_schema else None
            ),
        )
        return self._protection.after_writing(written, fields)

    def _replace_table(self, staged: Staged, table: Any, fields: Sequence[Field], changes: Sequence[str]) -> None:
        needs_a_new_table, select = self._needs_a_new_table(table, fields), self._select(staged, fields)
        self._losses.refuse(table, fields, changes, needs_a_new_table)
        if not needs_a_new_table:
            self._overwrite(Statement(select), table, fields, with_schema=True)
            return
        self.stamp.require_to_follow(stamp_of(table))
        name, own = self.mart.name, replace(self, key=key_of(table))
        spare = replace(name, table=f"{name.table}__martflow_{uuid.uuid4().hex[:8]}")
        successor = replace(own, mart=replace(self.mart, name=spare), stamp=replace(self.stamp, follows=None))
        rename = f"ALTER TABLE {quoted(spare)} RENAME TO {quoted(name.table)}"
        script = f"DROP {'VIEW' if table.table_type == 'VIEW' else 'TABLE'} IF EXISTS {quoted(name)}; {rename}"
        try:
            if self._protection.is_needed(fields):  # A rename keeps what it is given here.
                successor._create(select, fields)
                last_resort = Statement(Query(rename, path=self.mart.path))
            else:
                script = (
                    f"DROP TABLE IF EXISTS {quoted(spare)}; {successor.creation_from(select, fields).sql}; {script}"
                )
                last_resort = own.creation_from(select, fields)
            self._swap(table, Statement(Query(script, path=self.mart.path)), last_resort)
        finally:
            self.catalog.drop(spare)
        self._describe(like=table)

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


def _listed(fields: Sequence[Field]) -> str:
    return ", ".join(f"s.{quoted(field.name)}" for field in fields)


def _in_its_order(table: Any, fields: Sequence[Field]) -> list[Field]:
    old = fields_of(table.schema)
    return [*old, *added_columns(old, fields)]


def is_reordered(table: Any, fields: Sequence[Field]) -> bool:
    """Whether adding the new columns at its end would leave another order than the query's."""
    return [each.name.lower() for each in table.schema] != [each.name.lower() for each in fields[: len(table.schema)]]
