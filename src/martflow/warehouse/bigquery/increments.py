"""Adds a date's rows to a mart's history, once its table and its ledger are ready for them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.state.receipts import OvertakenError
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import fields_of
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.bigquery.layout import add_columns, apply_settings, layout_changes
from martflow.warehouse.bigquery.ledgers import ledger_parameters, prepare_ledger
from martflow.warehouse.bigquery.policies import row_policies
from martflow.warehouse.bigquery.publisher import Publisher, is_reordered
from martflow.warehouse.bigquery.transaction import REFUSED, transaction
from martflow.warehouse.protocol import Increment, Query, Rows, Staged, TableInfo
from martflow.warehouse.schema_change import breaking_changes, is_widened, refuse_to_lose_history, refused_changes


class IncrementPublisher(Publisher):
    def add_rows(self, staged: Staged, fields: Sequence[Field], increment: Increment) -> None:
        table, change = self.catalog.get(self.mart.name, self.stop), increment.change
        is_routine = self._takes_as_it_is(table, fields) and not (increment.drop_rows or change.is_outdated)
        if not is_routine:  # What follows is outside the transaction, so a check within it would come too late.
            increment.run_checks(self._rows)
            increment = replace(increment, checks=())
        prepare_ledger(self.jobs, self.catalog, change, self.stop)
        if not is_routine:
            self._prepare_table(table, staged, fields, increment)
            table = self.catalog.get(self.mart.name, self.stop)
        # Its earlier rows stay, so a tag goes only where the files say so.
        table = self._protection.after_writing(self._protection.before_writing(table, fields), fields)
        # Stamped first: from now on the table holds history, whatever happens next.
        table = self.catalog.update(
            self.mart.name,
            lambda each: add_columns(each, fields) + apply_settings(each, self.mart, self._stamp_for(each, fields)),
            self.stop,
            known=table,
        )
        script = transaction(staged, fields, increment, table)
        try:
            self.jobs.run(Statement(Query(script, ledger_parameters(change), self.mart.path)), self.stop)
        except RefusedError as error:
            if REFUSED not in error.message:
                raise
            increment.run_checks(self._rows)  # For the message.
            raise OvertakenError from None

    def _rows(self, query: Query) -> Rows:
        return self.jobs.rows(query, self.stop)

    def _prepare_table(self, table: Any, staged: Staged, fields: Sequence[Field], increment: Increment) -> None:
        if table is None:
            # A transaction holds no CREATE TABLE, so the table comes first, empty.
            self.catalog.ensure_dataset(self.mart.name, self.stop)
            self.jobs.run(self.empty_creation(fields), self.stop)
        elif not increment.drop_rows and table.table_type != "VIEW":
            self._alter_in_place(table, fields)
        elif increment.restores and self._has_policies_to_keep(table, fields, increment.restores):
            self._restore_in_place(table, fields, increment.restores)
        elif changes := self._changes(table, fields):
            self._replace_table(staged, table, fields, changes)
        elif increment.restores and is_reordered(table, fields):
            self._replace_table(staged, table, fields, ["its columns go back to their earlier order"])

    def _has_policies_to_keep(self, table: Any, fields: Sequence[Field], source: TableInfo) -> bool:
        if self._must_be_dropped(table, fields):
            return False
        is_protected = source.guarded_columns or self._protection.ends_with_the_schema(table, fields)
        return bool(is_protected) or any(self._losses.of(table, fields, dropping=False))

    def _restore_in_place(self, table: Any, fields: Sequence[Field], source: TableInfo) -> None:
        """A column that comes back has its policy tags before it has a value."""
        changed = [old for old in fields_of(table.schema) if any(breaking_changes([old], fields))]
        if row_policies(self.jobs, self.catalog, self.mart.name, table, self.stop):  # BigQuery then drops no column.
            changed = [old for old in changed if find_field(fields, old.name)]
        self._alter([f"DROP COLUMN {quoted(each.name)}" for each in changed])

        def bring_back(current: Any) -> list[str]:
            kept = {each.name.lower(): each.to_api_repr() for each in source.resource.schema}
            present = [each.to_api_repr() for each in current.schema]
            for column in present:  # After a swap, another name has the tags.
                if tags := kept.pop(column["name"].lower(), {}).get("policyTags"):
                    column["policyTags"] = tags
            current.schema = [*present, *kept.values()]
            return ["schema"]

        self.catalog.update(self.mart.name, bring_back, self.stop)

    def _alter_in_place(self, table: Any, fields: Sequence[Field]) -> None:
        """Each statement is whole by itself, and a run that finds it done leaves it out."""
        stored = fields_of(table.schema)
        refuse_to_lose_history(
            self.mart, [*layout_changes(self.mart, table), *refused_changes(self.mart, stored, fields)]
        )
        pairs = [(old, find_field(fields, old.name)) for old in stored]
        dropped = [f"DROP COLUMN {quoted(old.name)}" for old, new in pairs if new is None]
        widened = [
            f"ALTER COLUMN {quoted(old.name)} SET DATA TYPE {new.type}"
            for old, new in pairs
            if new and is_widened(old, new)
        ]
        self._alter(widened)
        self._alter(dropped)

    def _alter(self, actions: Sequence[str]) -> None:
        if actions:
            alter = f"ALTER TABLE {quoted(self.mart.name)} {', '.join(actions)}"
            self.jobs.run(Statement(Query(alter, path=self.mart.path)), self.stop)
