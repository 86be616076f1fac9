"""BigQuery deletes what has expired, and no run would notice that a mart's rows or the record have gone."""

from collections.abc import Iterator
from concurrent.futures import Executor

from martflow.problems import counted
from martflow.project.diagnosis import Diagnosis
from martflow.project.project import Project
from martflow.sql.names import quoted
from martflow.warehouse.bigquery.catalog import Catalog
from martflow.warehouse.stop import Stop

_MOST_FIXES = 10


def check_expiry(project: Project, catalog: Catalog, pool: Executor, stop: Stop) -> Diagnosis:
    if sandbox := catalog.datasets.placement.sandbox:
        return Diagnosis(
            "expiry",
            "passed",
            f"a sandbox's table expires {counted(sandbox.lifetime.days, 'day')} after its last write.",
        )
    fixes = [*_of_datasets(project, catalog, stop), *_of_tables(project, catalog, pool, stop)]
    if not fixes:
        return Diagnosis("expiry", "passed", "no mart and no part of the record expires unless its .yml says so.")
    more = f" Then run doctor again for {len(fixes) - _MOST_FIXES:,} more." if fixes[_MOST_FIXES:] else ""
    message = f"BigQuery would delete marts or the record. Run there: {'; '.join(fixes[:_MOST_FIXES])}.{more}"
    return Diagnosis("expiry", "failed", message)


def _of_datasets(project: Project, catalog: Catalog, stop: Stop) -> Iterator[str]:
    """Their defaults pass to each new table."""
    settings = project.settings
    partitioned = {(settings.project, settings.record_dataset)} | {
        (mart.name.project, mart.name.dataset)
        for mart in project.marts.values()
        if mart.settings.partition_by and not mart.settings.partition_expiration_days
    }
    for name in catalog.datasets.locations(catalog.datasets.written, stop):
        if name != (settings.project, settings.staging_dataset) and (dataset := catalog.datasets.get(name, stop)):
            alter = f"ALTER SCHEMA `{'.'.join(name)}` SET OPTIONS"
            if dataset.default_table_expiration_ms:
                yield f"{alter} (default_table_expiration_days = NULL)"
            if dataset.default_partition_expiration_ms and name in partitioned:
                yield f"{alter} (default_partition_expiration_days = NULL)"


def _of_tables(project: Project, catalog: Catalog, pool: Executor, stop: Stop) -> Iterator[str]:
    record = catalog.names(project.settings.project, project.settings.record_dataset, stop)
    meant = {mart.name for mart in project.marts.values() if mart.settings.partition_expiration_days}
    names = [*(mart.name for mart in project.marts.values()), *record]
    for name, table in zip(names, pool.map(lambda name: catalog.get(name, stop), names), strict=True):
        if table and table.expires:
            kind = "VIEW" if table.table_type == "VIEW" else "TABLE"
            yield f"ALTER {kind} {quoted(name)} SET OPTIONS (expiration_timestamp = NULL)"
        if table and table.time_partitioning and table.time_partitioning.expiration_ms and name not in meant:
            yield f"ALTER TABLE {quoted(name)} SET OPTIONS (partition_expiration_days = NULL)"
