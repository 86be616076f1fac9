"""The script that adds a date's rows to a history, together with their row in its ledger."""

from collections.abc import Sequence
from typing import Any

from martflow.modes.base import STAGED
from martflow.planning.receipts import Stamp
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import quoted
from martflow.warehouse.bigquery.catalog import fields_of, required_filter
from martflow.warehouse.protocol import Increment, Staged
from martflow.warehouse.schema_change import as_stored

REFUSED = "martflow: the new rows fail a check"


def transaction(staged: Staged, fields: Sequence[Field], increment: Increment, stamp: Stamp, target: Any) -> str:
    """Each check rides on the statement that reads its columns anyway, and which changes no row without it."""
    table, source, ledger = quoted(staged.mart.name), quoted(staged.table), quoted(increment.ledger)
    replaced, stored = increment.replaced.replace(STAGED, source), fields_of(target.schema)
    if required := required_filter(target):
        replaced = f"{days.any_partition(required, 't')} AND {replaced}"
    names = ", ".join(quoted(each.name) for each in fields)
    values = ", ".join(
        as_stored(f"s.{quoted(each.name)}", each, find_field(stored, each.name) or each) for each in fields
    )
    adopted = f"UNNEST([{', '.join(map(days.literal, increment.adopted))}]) AS day"

    def checks(of_stored_rows: bool) -> list[str]:
        chosen = (each for each in increment.checks if each.reads_stored_rows == of_stored_rows)
        return [f"IF(EXISTS ({each.sql}), ERROR('{REFUSED}'), TRUE)" for each in chosen]

    statements = [
        "BEGIN TRANSACTION",
        *increment.ledger_statements(ledger, stamp.run_date, "@receipt", "@beginning", adopted),
        f"DELETE FROM {table} AS t WHERE {' AND '.join([replaced, *checks(True)])}",
        f"INSERT INTO {table} ({names}) SELECT {values} FROM {source} AS s "
        f"WHERE {' AND '.join(checks(False)) or 'TRUE'}",
        "COMMIT TRANSACTION",
    ]
    return "; ".join(statements)
