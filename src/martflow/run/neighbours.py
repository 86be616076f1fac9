"""Lets neighbouring dates of a `partition` mart share a statement.

It is a UNION ALL of each date's own query, so it gives the same rows whatever the SQL does with the date.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from martflow.modes.grain import DAYS
from martflow.project.marts import Mart
from martflow.run.increment_build import DateToWrite
from martflow.sql import days
from martflow.sql.edits import has_declarations, on_one_line, without_terminator
from martflow.sql.fields import Field
from martflow.sql.names import quoted
from martflow.sql.recursion import is_recursive
from martflow.sql.references import RUN_DATE

_MOST_DATES, _MOST_CHARACTERS = 16, 200_000
"""BigQuery refuses to plan a query that is too long or has too many parts."""


def can_share(mart: Mart) -> bool:
    """A `timeout` is for one date."""
    settings = mart.settings
    is_daily = mart.mode.builds_side_by_side and mart.mode.grain is DAYS and settings.partition_window == (0, 0)
    return (
        is_daily and settings.parse and not (settings.timeout or has_declarations(mart.sql) or is_recursive(mart.sql))
    )


def neighbours(mart: Mart, dates: Sequence[date]) -> list[list[date]]:
    most, groups = min(_MOST_DATES, _MOST_CHARACTERS // len(mart.sql)), list[list[date]]()
    for day in dates:
        if groups and len(groups[-1]) < most and groups[-1][-1] + timedelta(days=1) == day:
            groups[-1].append(day)
        else:
            groups.append([day])
    return groups


def as_one(dates: Sequence[DateToWrite], column: Field, zone: ZoneInfo) -> DateToWrite:
    receipts = {partition: receipt for each in dates for partition, receipt in each.receipts.items()}
    return DateToWrite(dates[-1].run_date, receipts, partial(_union, dates, column, zone))


@contextmanager
def _union(dates: Sequence[DateToWrite], column: Field, zone: ZoneInfo) -> Iterator[Mart]:
    with ExitStack() as stack:
        queries = {each.run_date: stack.enter_context(each.query()) for each in dates}
        parts = (_of_its_day(query.sql, day, column, zone) for day, query in queries.items())
        yield replace(queries[dates[-1].run_date], sql=" UNION ALL ".join(parts), trees={})


def _of_its_day(sql: str, day: date, column: Field, zone: ZoneInfo) -> str:
    """A row of a neighbour's day would otherwise pass unnoticed."""
    rows, name = on_one_line(without_terminator(sql), {RUN_DATE: days.literal(day)}), quoted(column.name)
    is_within = days.within(days.window_of(column, day, day, zone), "dated")
    return f"SELECT * REPLACE (IF({is_within}, dated.{name}, ERROR('another day')) AS {name}) FROM ({rows}) AS dated"
