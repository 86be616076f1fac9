"""Repeats a query of one day, month or year for each of several, so that the rows of two never meet."""

import re

from martflow.sql.edits import on_one_line, without_terminator
from martflow.sql.placeholders import edit_code
from martflow.sql.references import RUN_DATE

_RUN_DATE = re.compile(rf"@{RUN_DATE}\b", re.IGNORECASE)


def for_each_period(text: str, first: int, last: int, unit: str) -> str:
    """The offsets count from @run_date. The query keeps its lines, and its copies follow on the last one."""
    query = without_terminator(text)
    if not query or (first, last) == (0, 0):
        return text
    copies = [_shifted(on_one_line(query, {}), offset, unit) for offset in range(last - 1, first - 1, -1)]
    return " UNION ALL ".join(f"({each})" for each in [_shifted(query, last, unit), *copies])


def _shifted(query: str, offset: int, unit: str) -> str:
    day = f"DATE_{'ADD' if offset > 0 else 'SUB'}(@{RUN_DATE}, INTERVAL {abs(offset)} {unit.upper()})"
    return edit_code(query, lambda code: _RUN_DATE.sub(day, code)) if offset else query
