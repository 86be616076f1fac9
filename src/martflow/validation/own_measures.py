"""Expectations whose type is a query: a team's own, and the reference to another table."""

from dataclasses import replace
from fractions import Fraction

from martflow.project.own_types import EXIST_IN, SHIPPED
from martflow.project.suites import Entry
from martflow.sql.names import TableName
from martflow.validation.measures import Measure, Measurement, Rule
from martflow.validation.row_measures import unexpected_share
from martflow.validation.table_measures import count_of

# On BigQuery NaN equals nothing. In a key it counts as one value.
_UNLESS_BOTH_HAVE_NAN = (
    " AND NOT (IS_NAN(martflow_row.{column}) AND EXISTS "
    "(SELECT 1 FROM {table} AS martflow_other WHERE IS_NAN(martflow_other.{other_column})))"
)


def _query(rule: Rule, entry: Entry) -> str:
    own, given, subject = entry.own_type, entry.own_arguments, rule.subject
    if own is None or own is not SHIPPED[EXIST_IN]:
        return subject.resolve(entry.own_query or "", rule.rows)
    if rule.column.type == "FLOAT64":
        own = replace(own, query=own.query + _UNLESS_BOTH_HAVE_NAN)
    table = TableName.parse(given["table"].strip(), subject.project.settings.project)
    return subject.resolve(own.sql(given, lambda _: entry.locate()), rule.rows, whole=[table])


def of_own_type(rule: Rule, entry: Entry) -> Measure:
    """Only the reference has a column here. Like a built-in, it skips NULLs and shows that column's values."""
    query = _query(rule, entry)
    judged = rule.count(rule.column.is_filled if rule.columns else "TRUE")

    def finish(total: int, judged_rows: int, count: int) -> Measurement:
        passed = count <= (1 - Fraction(str(rule.arguments["mostly"]))) * judged_rows
        observed = unexpected_share(count, total) if count <= total else f"{count:,} unexpected rows, from {total:,}"
        return Measurement({}, observed, query, count, count, total, sampled=rule.columns, passed=passed)

    return Measure([rule.count(), judged, count_of(query)], finish)
