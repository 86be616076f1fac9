"""Replaces some days of a table with one MERGE, which conflicts only with writes of the same partitions."""

from collections.abc import Sequence
from typing import Any

from martflow.modes.base import NEW, OLD, Days
from martflow.sql.edits import has_declarations
from martflow.sql.fields import Field
from martflow.sql.names import quoted
from martflow.sql.recursion import is_recursive
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import fields_of
from martflow.warehouse.bigquery.claims import Claims
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.bigquery.layout import apply_settings
from martflow.warehouse.bigquery.overwrite import Overwrite
from martflow.warehouse.bigquery.publisher import Publisher
from martflow.warehouse.bigquery.transaction import REFUSED
from martflow.warehouse.protocol import LedgerChange, Query, Staged

CLAIMS_AT_ONCE = 8
"""BigQuery runs 2 such statements on a table at once, and queues 20."""
_MOST_LABELS = 64


class DayPublisher(Publisher):
    def replace_days(self, staged: Staged | None, days: Days, change: LedgerChange | None) -> int | None:
        """Without staged rows, the mart's query runs within the statement."""
        table = self.catalog.get(self.mart.name, self.stop)
        if table is None or (change and not _can_be_claimed(table, change)):
            return None
        fields = staged.info.fields if staged and staged.info else self._fields_of_its_query()
        if fields is None or not self._takes_as_it_is(table, fields):
            return None
        merge = self._merge(self._select(staged, fields) if staged else self._query, fields, days)
        table = self._protection.before_writing(table, fields)
        try:
            job = self._claimed(merge, table, fields, change) if change else self._stamped(merge, table, fields)
        except RefusedError as error:
            if REFUSED in error.message:
                return None  # The other way says which rows are outside.
            raise
        if job.dml_stats:
            return int(job.dml_stats.inserted_row_count or 0)
        count = Query(f"SELECT COUNT(*) FROM {quoted(self.mart.name)} AS {OLD} WHERE {days.stored}")
        return int(self.jobs.rows(count, self.stop).values[0][0])

    def _fields_of_its_query(self) -> Sequence[Field] | None:
        """None unless it can be a subquery, and is known to see all of its inputs."""
        if has_declarations(self.mart.sql) or is_recursive(self.mart.sql):
            return None
        dry_run = self.jobs.dry_run(Statement(self._query), self.stop)
        return fields_of(dry_run.schema or ()) if self._visibility.is_sure(dry_run) else None

    def _merge(self, rows: Query, fields: Sequence[Field], days: Days) -> Statement:
        """The check is on the value that is inserted, so no row that the query itself leaves out can meet it."""
        values = {quoted(each.name): f"{NEW}.{quoted(each.name)}" for each in fields}
        day = quoted(days.column)
        values[day] = f"IF({days.allowed}, {values[day]}, ERROR('{REFUSED}'))"
        written = "" if days.written == "TRUE" else f" AND ({days.written} OR NOT IFNULL({days.allowed}, FALSE))"
        return Statement(rows).around(
            f"MERGE INTO {quoted(self.mart.name)} AS {OLD} USING (",
            f") AS {NEW} ON FALSE WHEN NOT MATCHED BY SOURCE AND {days.stored} THEN DELETE "
            f"WHEN NOT MATCHED{written} THEN INSERT ({', '.join(values)}) VALUES ({', '.join(values.values())})",
        )

    def _claimed(self, merge: Statement, table: Any, fields: Sequence[Field], change: LedgerChange) -> Any:
        table = self._protection.after_writing(table, fields)
        claims = Claims(self.jobs, self.catalog, change, self.stop)
        claims.end_others_writes()
        self.catalog.update(
            self.mart.name,
            lambda each: apply_settings(each, self.mart, self._stamp_for(each, fields)) + claims.add(each),
            self.stop,
            known=table,
        )
        job = claims.write(merge)
        self._visibility.require_all(job)
        return job

    def _stamped(self, merge: Statement, table: Any, fields: Sequence[Field]) -> Any:
        """For a `table` mart, whose stamp is its receipt."""
        jobs = []

        def write(tag: str) -> None:
            jobs.append(self.jobs.run(merge, self.stop, tag))
            self._visibility.require_all(jobs[0])

        written = Overwrite(self.jobs, self.catalog, self.mart.name, self.stamp, self.stop).run(
            table,
            prepare=lambda _: [],
            write=write,
            finish=lambda each: apply_settings(each, self.mart, self._stamp_for(each, fields)),
        )
        self._protection.after_writing(written, fields)
        return jobs[0]


def _can_be_claimed(table: Any, change: LedgerChange) -> bool:
    is_routine = not (change.replaces_all or change.former)
    return is_routine and len(table.labels) + CLAIMS_AT_ONCE <= _MOST_LABELS
