"""Gets a mart's table ready for its rows: their columns, their policy tags, and who may read them."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from martflow.project.marts import Mart
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.sql.values import literal_of
from martflow.warehouse.bigquery import tags
from martflow.warehouse.bigquery.access import Access
from martflow.warehouse.bigquery.catalog import Catalog, fields_of
from martflow.warehouse.bigquery.descriptions import changed_descriptions
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import add_columns
from martflow.warehouse.bigquery.marks import Kind, marks_of
from martflow.warehouse.protocol import Query
from martflow.warehouse.schema_change import added_columns
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Protection:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stop: Stop

    @property
    def access(self) -> Access:
        return Access(self.jobs, self.catalog, self.mart, self.stop)

    def _tags(self, fields: Sequence[Field]) -> tags.Tags:
        return self.mart.policy_tags(fields) if self.mart.policy_tags else {}

    def is_needed(self, fields: Sequence[Field]) -> bool:
        """Whether a new table must be made empty, and get its rows last."""
        return self.access.is_wanted or bool(self._tags(fields))

    def ends_with_the_schema(self, table: Any, fields: Sequence[Field]) -> bool:
        """Whether writing the table with a new schema would strip it, or leave the new rows open."""
        has_policies = self.access.is_wanted and self.mart.settings.row_policies
        return bool(has_policies or self._tags(fields) or marks_of(table, Kind.ROW_POLICY))

    def before_writing(self, table: Any, fields: Sequence[Field]) -> Any:
        """Returns the table as it is then. A table that nothing restricts costs no request."""
        if tags.guarded_columns(table):
            table = self._alter(table, fields)
        wanted = self._tags(fields)
        if wanted or self.access.is_wanted:  # A row policy may name a new column.
            table = self._update(table, fields, wanted, removing=False)
        return self.catalog.get(self.mart.name, self.stop) if self.access.apply(table) else table

    def after_writing(self, table: Any, fields: Sequence[Field]) -> Any:
        """A tag goes only when the values that it came with have gone."""
        return self._update(table, fields, self._tags(fields), removing=True) if self.mart.policy_tags else table

    def _update(self, table: Any, fields: Sequence[Field], wanted: tags.Tags, removing: bool) -> Any:
        def edit(current: Any) -> list[str]:
            return [*add_columns(current, fields), *tags.set_tags(current, wanted, removing)]

        if (
            "schema" not in tags.set_tags(deepcopy(table), wanted, removing)
            and wanted.keys() <= tags.tags_of(table).keys()
        ):
            return self.catalog.update(self.mart.name, edit, self.stop, table)
        with tags.explained(self.mart, f"{self.mart.name.project}.{self.mart.name.dataset}", wanted):
            return self.catalog.update(self.mart.name, edit, self.stop, table)

    def _alter(self, table: Any, fields: Sequence[Field]) -> Any:
        """Any patch of its schema would send the tags back, which takes the right to set them. A statement does not.

        It can reach no nested field, so those are still patched.
        """
        stored = fields_of(table.schema)
        new = added_columns(stored, fields)
        columns = {path[0]: text for path, text in changed_descriptions(table, self.mart).items() if len(path) == 1}
        described = [(field, text) for name, text in columns.items() if (field := find_field([*stored, *new], name))]
        statements = (
            [f"ADD COLUMN IF NOT EXISTS {quoted(each.name)} {each.sql_type()}" for each in new],
            [
                f"ALTER COLUMN {quoted(field.name)} SET OPTIONS (description = {literal_of(text) if text else 'NULL'})"
                for field, text in described
            ],
        )
        for actions in filter(None, statements):
            alter = f"ALTER TABLE {quoted(self.mart.name)} {', '.join(actions)}"
            self.jobs.run(Statement(Query(alter, path=self.mart.path)), self.stop)
        return self.catalog.get(self.mart.name, self.stop) if new or described else table
