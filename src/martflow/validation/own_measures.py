"""Expectations whose type is a query: a team's own, and the reference to another table."""

from fractions import Fraction

from martflow.project.suites import Entry
from martflow.sql.names import TableName
from martflow.validation.measures import Measure, Measurement, Rule
from martflow.validation.row_measures import unexpected_share
from martflow.validation.table_measures import count_of


def of_own_type(rule: Rule, entry: Entry) -> Measure:
    """Only the reference has a column here. Like a built-in, it skips NULLs and shows that column's values."""
    subject = rule.subject
    whole = (
        [TableName.parse(entry.own_arguments["table"].strip(), subject.project.settings.project)]
        if rule.columns
        else []
    )
    query = subject.resolve(entry.own_query or "", rule.rows, whole)
    judged = rule.count(rule.column.is_filled if rule.columns else "TRUE")

    def finish(total: int, judged_rows: int, count: int) -> Measurement:
        passed = count <= (1 - Fraction(str(rule.arguments["mostly"]))) * judged_rows
        observed = unexpected_share(count, total) if count <= total else f"{count:,} unexpected rows, from {total:,}"
        return Measurement({}, observed, query, count, count, total, sampled=rule.columns, passed=passed)

    return Measure([rule.count(), judged, count_of(query)], finish)
