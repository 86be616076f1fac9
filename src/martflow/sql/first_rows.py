"""What a query finds in its own table before there is one."""

from martflow.sql.edits import last_statement_offset, on_one_line, without_terminator
from martflow.sql.filters import conditions_around
from martflow.sql.names import TableName
from martflow.sql.recursion import is_recursive
from martflow.sql.references import AnalysedSql


def no_rows_of_its_own(text: str, analysed: AnalysedSql, table: TableName) -> str | None:
    """A subquery with the query's own columns and no rows. None unless the query reads the table in filters alone.

    A filter changes no column, so the query without those filters has the same ones.
    """
    conditions = conditions_around(text, [each.offset for each in analysed.references if each.name == table])
    if conditions is None or is_recursive(text):
        return None
    for start, end in reversed(conditions):
        text = f"{text[:start]}TRUE{text[end:]}"
    return f"(SELECT * FROM ({on_one_line(without_terminator(text[last_statement_offset(text) :]), {})}) LIMIT 0)"
