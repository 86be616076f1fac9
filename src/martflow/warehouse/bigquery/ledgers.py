"""Writes a mart's ledger, in one statement that can be part of the transaction that writes its rows."""

from martflow.sql import days
from martflow.sql.names import quoted
from martflow.warehouse.bigquery.catalog import Catalog
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.bigquery.layout import add_columns, key_option
from martflow.warehouse.protocol import LEDGER_FIELDS, OVERTAKEN, LedgerChange, Parameter, Query
from martflow.warehouse.stop import Stop


def prepare_ledger(jobs: Jobs, catalog: Catalog, change: LedgerChange, stop: Stop) -> None:
    """Before the mart's own table is made, which would otherwise lay claim to a former ledger of the same name."""
    name, ledger = quoted(change.ledger), catalog.get(change.ledger, stop)
    if ledger is None:
        rows = "SELECT CAST(NULL AS DATE) AS run_date, CAST(0 AS INT64) AS version"
        rows = f"SELECT run_date, version FROM {quoted(change.former)}" if change.former else rows
        catalog.ensure_dataset(change.ledger, stop)
        options = "".join(f" OPTIONS ({each})" for each in key_option(catalog.datasets.target.kms_key))
        create = (
            f"CREATE TABLE IF NOT EXISTS {name}{options} AS SELECT *, CAST(NULL AS STRING) AS receipt FROM ({rows})"
        )
        jobs.run(Statement(Query(create, path=str(change.ledger))), stop)
    if catalog.datasets.placement.sandbox or (ledger and len(ledger.schema) < len(LEDGER_FIELDS)):
        # In a sandbox, this also has the ledger expire with its table.
        catalog.update(change.ledger, lambda each: add_columns(each, LEDGER_FIELDS), stop, ledger)
    if change.is_outdated:
        # Once the table is there and stamped, a kill would leave the old dates looking like its own.
        forget = f"DELETE FROM {name} WHERE run_date IS NOT NULL AND IFNULL(version, 0) <= {change.expected_version}"
        jobs.run(Statement(Query(forget, path=str(change.ledger))), stop)


def ledger_parameters(change: LedgerChange) -> dict[str, Parameter]:
    """Each line of the receipts starts with its partition. The first stands for the row that has none."""
    lines = [f"{day}{receipt.as_text()}" for day, receipt in change.receipts.items()]
    return {"receipts": "\n".join(["-" * 10, *lines]), "beginning": change.beginning.as_text()}


def ledger_statement(change: LedgerChange) -> str:
    """The row without a date is written each time, so that two transactions always conflict."""
    ledger, guarded = quoted(change.ledger), "TRUE"
    if change.guarded:
        guarded = "run_date BETWEEN {} AND {}".format(*map(days.literal, change.guarded))
    version = (
        f"CASE WHEN IFNULL(MAX(IF({guarded}, version, NULL)), 0) = {change.expected_version} "
        f"THEN GREATEST(IFNULL(MAX(version), 0) + 1, {change.version}) ELSE ERROR('{OVERTAKEN}') END"
    )
    beginning, replaced = "@beginning", "TRUE"
    if not change.replaces_all:
        beginning = "IFNULL(MAX(CASE WHEN run_date IS NULL THEN receipt END), @beginning)"
        replaced = f"run_date IS NULL OR run_date IN ({', '.join(map(days.literal, change.receipts))})"
    lines = (
        "SELECT SAFE_CAST(SUBSTR(line, 1, 10) AS DATE) AS day, SUBSTR(line, 11) AS content "
        "FROM UNNEST(SPLIT(@receipts, '\\n')) AS line"
    )
    rows = (
        "SELECT day, written, IF(day IS NULL, began, content) AS content "
        f"FROM (SELECT {version} AS written, {beginning} AS began FROM {ledger}) AS head CROSS JOIN ({lines}) AS lines"
    )
    return (
        f"MERGE INTO {ledger} AS stored USING ({rows}) AS added ON FALSE "
        f"WHEN NOT MATCHED BY SOURCE AND ({replaced}) THEN DELETE "
        "WHEN NOT MATCHED THEN INSERT (run_date, version, receipt) VALUES (day, written, content)"
    )
