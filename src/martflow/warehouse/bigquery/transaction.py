"""The script that adds a date's rows to an incremental mart, together with their row in its ledger."""

from collections.abc import Mapping, Sequence
from typing import Any

from martflow.modes.base import NEW, OLD, SAME_VALUES, STAGED, STORED, Check, Delete, Insert, Update, Upsert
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
    values = {
        each.name: as_stored(f"{NEW}.{quoted(each.name)}", each, find_field(stored, each.name) or each)
        for each in fields
    }
    same_values = _same_values({name: sql for name, sql in values.items() if staged.mart.mode.compares(name)})

    def where(statement: Delete | Insert | Update) -> str:
        of_stored_rows = not isinstance(statement, Insert)
        conditions = [days.any_partition(required, OLD)] if required and of_stored_rows else []
        condition = statement.condition.replace(STAGED, source).replace(STORED, table)
        conditions.append(condition.replace(SAME_VALUES, same_values))
        chosen = (each for each in increment.checks if each.reads_stored_rows == of_stored_rows)
        conditions += map(_passed, chosen)
        return " AND ".join(conditions)

    def head(statement: Delete | Insert | Update) -> str:
        if isinstance(statement, Insert):
            return f"INSERT INTO {table} ({names}) SELECT {', '.join(values.values())} FROM {source} AS {NEW}"
        if isinstance(statement, Update):
            return f"UPDATE {table} AS {OLD} SET {statement.assignment.replace(STAGED, source)}"
        return f"DELETE FROM {table} AS {OLD}"

    def merge(statement: Upsert) -> str:
        checked = " AND ".join(map(_passed, increment.checks)) or "TRUE"
        assignments = ", ".join(f"{quoted(name)} = {value}" for name, value in values.items())
        return (
            f"MERGE INTO {table} AS {OLD} USING (SELECT * FROM {source} WHERE {checked}) AS {NEW} "
            f"ON {statement.same_key} AND {statement.among} AND {days.any_partition(required, OLD)} "
            f"WHEN MATCHED THEN UPDATE SET {assignments} "
            f"WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({', '.join(values.values())})"
        )

    statements = [
        merge(each) if isinstance(each, Upsert) else f"{head(each)} WHERE {where(each)}"
        for each in increment.statements
    ]
    return "; ".join(["BEGIN TRANSACTION", ledger_statement(increment.change), *statements, "COMMIT TRANSACTION"])


def _passed(check: Check) -> str:
    return f"IF(EXISTS ({check.sql}), ERROR('{REFUSED}'), TRUE)"


def _same_values(values: Mapping[str, str]) -> str:
    """As one equality of texts: BigQuery compares no arrays, and joins a correlated subquery by equality alone."""
    stored = ", ".join(f"{OLD}.{quoted(name)} AS {quoted(name)}" for name in values)
    staged = ", ".join(f"{sql} AS {quoted(name)}" for name, sql in values.items())
    return f"TO_JSON_STRING(STRUCT({stored})) = TO_JSON_STRING(STRUCT({staged}))"
