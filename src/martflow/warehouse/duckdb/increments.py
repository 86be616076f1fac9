"""Adds staged rows to a mart's history, in one transaction with its ledger."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import sqlglot
from sqlglot import exp

from martflow.modes.base import NEW, OLD, SAME_VALUES, STAGED, STORED, Insert, Update, Upsert
from martflow.project.placement import STAGING_PREFIX
from martflow.sql.fields import Field, find_field
from martflow.state.receipts import OvertakenError, Stamp
from martflow.warehouse.duckdb.database import Cursor, Database, Entry
from martflow.warehouse.duckdb.syntax import column_list, column_type, identifier, literal, qualified
from martflow.warehouse.protocol import Increment, LedgerChange, Staged
from martflow.warehouse.schema_change import refuse_to_lose_history, refused_changes


def apply_increment(
    database: Database,
    cursor: Cursor,
    staged: Staged,
    stamp: Stamp,
    increment: Increment,
    fields: Sequence[Field],
    old_fields: Sequence[Field] | None,
) -> None:
    """The caller holds the mart's lock: two DuckDB writers that fill the same new partition would both commit."""
    previous, column = database.entry(staged.mart.name), staged.mart.settings.partition_by
    before = previous.partition_by if previous else None
    entry = Entry(staged.mart.name, "TABLE", stamp=stamp, partition_by=column or before)
    table, source = qualified(entry.name), qualified(staged.table)
    kept = old_fields if previous and previous.kind == "TABLE" and not increment.drop_rows else None
    if kept is not None:
        if column and before and column.lower() != before.lower():
            refuse_to_lose_history(staged.mart, [f"it is now partitioned by the column {column}"])
        refuse_to_lose_history(staged.mart, list(refused_changes(staged.mart, kept, fields)))
        if previous and column_list(kept).lower() != column_list(fields).lower():
            _take_columns(database, cursor, previous, kept, fields)
    ensure_ledger(database, cursor, increment.change)
    with database.changing(cursor, entry, replace=kept is None):
        change_ledger(cursor, increment.change)
        if kept is None:
            # BigQuery's own widths, so that a later day's larger values fit.
            cursor.execute(f"CREATE TABLE {table} ({column_list(fields)})")
        compared = (identifier(each.name) for each in fields if staged.mart.mode.compares(each.name))
        same_values = " AND ".join(f"{NEW}.{name} IS NOT DISTINCT FROM {OLD}.{name}" for name in compared)
        apart = (each.apart() if isinstance(each, Upsert) else [each] for each in increment.statements)
        for statement in chain.from_iterable(apart):
            condition = _translated(statement.condition, {"staged": source, "stored": table}, same_values)
            if isinstance(statement, Insert):
                cursor.execute(f"INSERT INTO {table} BY NAME SELECT * FROM {source} AS {NEW} WHERE {condition}")
            elif isinstance(statement, Update):
                assignment = _translated(statement.assignment, {"staged": source})
                cursor.execute(f"UPDATE {table} AS {OLD} SET {assignment} WHERE {condition}")
            else:
                cursor.execute(f"DELETE FROM {table} AS {OLD} WHERE {condition}")
    database.drop(cursor, Entry(staged.table, "TABLE"))


def _take_columns(database: Database, cursor: Cursor, entry: Entry, old: Sequence[Field], new: Sequence[Field]) -> None:
    """Copies the table, since DuckDB adds columns only at the end, and a reader may go by their order."""
    columns = (
        f"CAST({identifier(each.name) if find_field(old, each.name) else 'NULL'} AS {column_type(each)}) "
        f"AS {identifier(each.name)}"
        for each in new
    )
    spare = replace(entry.name, table=f"{STAGING_PREFIX}{entry.name.table}__columns")
    database.create(cursor, Entry(spare, "TABLE"), f"SELECT {', '.join(columns)} FROM {qualified(entry.name)}")
    database.rename(cursor, spare, entry)


def ensure_ledger(database: Database, cursor: Cursor, change: LedgerChange) -> None:
    ledger, former = change.ledger, change.former
    if database.entry(ledger) is None:
        rows = f"SELECT * FROM {qualified(former)}" if former else "SELECT NULL::DATE AS run_date, 0::BIGINT AS version"
        database.create(cursor, Entry(ledger, "TABLE"), rows)
    if "receipt" not in cursor.sql(f"FROM {qualified(ledger)}").columns:
        cursor.execute(f"ALTER TABLE {qualified(ledger)} ADD receipt VARCHAR")


def change_ledger(cursor: Cursor, change: LedgerChange) -> None:
    """Within the caller's transaction."""
    ledger = qualified(change.ledger)
    guarded = "run_date BETWEEN '{}' AND '{}'".format(*change.guarded) if change.guarded else "true"
    found, newest = cursor.execute(f"SELECT max(version) FILTER ({guarded}), max(version) FROM {ledger}").fetchall()[0]
    if (found or 0) != change.expected_version:
        raise OvertakenError
    version = max(change.version, (newest or 0) + 1)
    rows = [f"({literal(str(day))}, {version}, {literal(each.as_text())})" for day, each in change.receipts.items()]
    if change.replaces_all:
        rows.append(f"(NULL, {version}, {literal(change.beginning.as_text())})")
        cursor.execute(f"DELETE FROM {ledger}")
    else:
        days = ", ".join(literal(str(day)) for day in change.receipts)
        cursor.execute(f"DELETE FROM {ledger} WHERE run_date IN ({days})")
        cursor.execute(f"UPDATE {ledger} SET version = {version} WHERE run_date IS NULL")
    cursor.execute(f"INSERT INTO {ledger} (run_date, version, receipt) VALUES {', '.join(rows)}")


def _translated(sql: str, tables: Mapping[str, str], same_values: str = "") -> str:
    sql = sql.replace(STAGED, "staged").replace(STORED, "stored").replace(SAME_VALUES, "martflow_same_values")
    parsed = sqlglot.parse_one(sql, dialect="bigquery")
    for table in list(parsed.find_all(exp.Table)):
        table.replace(exp.to_table(tables[table.name], dialect="duckdb", alias=table.args["alias"]))
    return parsed.sql("duckdb", identify=True).replace('"martflow_same_values"', same_values)
