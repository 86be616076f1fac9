"""Publishes a mart as a view. One that has not changed is left alone: only an owner may redefine an authorized view."""

from dataclasses import replace
from typing import Any

from martflow.problems import Location, Problem, WarehouseError
from martflow.sql.edits import code_of, last_statement_offset, with_project, without_terminator
from martflow.sql.fields import Field
from martflow.sql.names import quoted
from martflow.sql.references import analyse
from martflow.state.receipts import Flag, Stamp
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import fields_of, stamp_of
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.bigquery.layout import apply_settings, creation_clauses, layout_changes
from martflow.warehouse.bigquery.publisher import Publisher
from martflow.warehouse.protocol import NeedsPartitionFilterError, Query


class ViewPublisher(Publisher):
    def publish(self, table: Any) -> None:
        self._protection.access.apply(self._put_in_place(table))

    def _put_in_place(self, table: Any) -> Any:
        fields = self._columns()
        if table is None:
            self._create_view()
        elif table.table_type != "VIEW":
            changes = list(layout_changes(self.mart, table))
            self._losses.refuse(table, fields, changes, dropping=True)
            create = self.creation()
            drop = f"DROP TABLE IF EXISTS {quoted(self.mart.name)}; "
            self._swap(table, replace(create, inserted=drop + create.inserted), create)
        elif code_of(table.view_query or "") != code_of(self._body):
            self._redefine(table)
        elif fields and _types(fields) != _types(fields_of(table.schema)):
            self._renew_columns(table)
        elif (held := stamp_of(table)) and _vouches_for(held) == _vouches_for(self.stamp):
            return self.catalog.update(
                self.mart.name, lambda each: apply_settings(each, self.mart, stamp_of(each) or held), self.stop, table
            )
        return self._describe(like=table)

    def creation(self) -> Statement:
        create = f"CREATE OR REPLACE VIEW {quoted(self.mart.name)} {creation_clauses(self.mart, (), self.stamp)} AS "
        return Statement(Query(self._body, path=self.mart.path), create, last_statement_offset(self._body))

    @property
    def _body(self) -> str:
        """A view's two-part names mean its own project, and BigQuery refuses them if that is not the job's."""
        mart, project = self.mart, self.mart.default_project
        if self.jobs.client.project == mart.name.project == project or not mart.settings.parse:
            return mart.sql
        return with_project(mart.sql, analyse(mart.sql, mart.path, project), project)

    def _columns(self) -> tuple[Field, ...]:
        try:
            return fields_of(self.jobs.dry_run(Statement(self._query), self.stop).schema or ())
        except NeedsPartitionFilterError:
            return ()  # A view may leave the filter to its readers.

    def _create_view(self) -> None:
        self.catalog.ensure_dataset(self.mart.name, self.stop)
        self.jobs.run(self.creation(), self.stop)

    def _redefine(self, view: Any) -> None:
        def edit(current: Any) -> list[str]:
            current.view_query = without_terminator(self._body)
            # Its schema is still that of the old query. The columns are described afterwards.
            return ["view_query", *{*apply_settings(current, self.mart, self.stamp)} - {"schema"}]

        try:
            # Editing the definition keeps the grants that replacing the view would lose.
            if self._protection.access.is_wanted or any(self._losses.of(view, fields_of(view.schema), dropping=True)):
                self.catalog.update(self.mart.name, edit, self.stop)
            else:
                self._create_view()
        except RefusedError as error:
            if not error.is_denial:
                raise
            dataset = f"{self.mart.name.project}.{self.mart.name.dataset}"
            advice = f"If this is an authorized view, changing it needs roles/bigquery.dataOwner on {dataset}."
            raise WarehouseError(f"{error.message} {advice}", Location(self.mart.path)) from None

    def _renew_columns(self, view: Any) -> None:
        """The columns that a view lists are those of the day that it was made. Its rows are right either way."""
        try:
            self._redefine(view)
        except WarehouseError as error:
            message = f"the view still lists its earlier columns: {error.message}"
            self.jobs.charge.warnings.append(Problem(Location(self.mart.path), message))


def _vouches_for(stamp: Stamp) -> tuple[object, ...]:
    return stamp.mode, stamp.definition, stamp.lineage, Flag.REORDERED in stamp.flags


def _types(fields: tuple[Field, ...]) -> list[tuple[str, str]]:
    return [(field.name, field.declared_type) for field in fields]
