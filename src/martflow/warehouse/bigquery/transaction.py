"""The script that adds a date's rows to a history, together with their row in its ledger."""

from collections.abc import Sequence
from typing import Any

from martflow.modes.base import STAGED, Delete, Statement
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.warehouse.bigquery.catalog import fields_of, required_filter
from martflow.warehouse.bigquery.ledgers import ledger_statement
from martflow.warehouse.protocol import Increment, Staged
from martflow.warehouse.schema_change import as_stored

REFUSED = "martflow: the new rows fail a check"


def transaction(staged: Staged, fields: Sequence[Field], increment: Increment, target: Any) -> str:
    """Each check rides on the statement that reads its columns anyway, and which changes no row without it."""
    table, source, stored = quoted(staged.mart.name), quoted(staged.table), fields_of(target.schema)
    required = required_filter(target)
    names = ", ".join(quoted(each.name) for each in fields)
    values = ", ".join(
        as_stored(f"s.{quoted(each.name)}", each, find_field(stored, each.name) or each) for each in fields
    )

    def where(statement: Statement) -> str:
        of_stored_rows = isinstance(statement, Delete)
        conditions = [days.any_partition(required, "t")] if required and of_stored_rows else []
        conditions.append(statement.condition.replace(STAGED, source))
        chosen = (each for each in increment.checks if each.reads_stored_rows == of_stored_rows)
        conditions += (f"IF(EXISTS ({each.sql}), ERROR('{REFUSED}'), TRUE)" for each in chosen)
        return " AND ".join(conditions)

    statements = [
        f"DELETE FROM {table} AS t WHERE {where(each)}"
        if isinstance(each, Delete)
        else f"INSERT INTO {table} ({names}) SELECT {values} FROM {source} AS s WHERE {where(each)}"
        for each in increment.statements
    ]
    return "; ".join(["BEGIN TRANSACTION", ledger_statement(increment.change), *statements, "COMMIT TRANSACTION"])
