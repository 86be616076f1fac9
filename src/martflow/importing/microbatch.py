"""dbt filters the parents of a microbatch model only when it runs. Here the query gets those filters, for @run_date."""

import re
from collections.abc import Mapping
from datetime import date

from martflow.importing.drafts import Draft, columns_named
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest, Node
from martflow.importing.sql_text import written
from martflow.importing.verdicts import LeftError
from martflow.modes.grain import GRAINS
from martflow.sql.edits import has_declarations, replace_tables
from martflow.sql.names import TableName
from martflow.sql.offsets import Span
from martflow.sql.recursion import is_recursive
from martflow.sql.spans import Bound, bounded_reads, days_of_result
from martflow.state.reads import span_of

_ANY_DATE = date(2001, 5, 16)


def fill(draft: Draft, manifest: Manifest, macros: Macros) -> None:
    node, unit = draft.node, draft.node.config.batch_size
    if unit != (draft.settings.get("partition_grain") or "day") or not draft.settings.get("partition_by"):
        raise LeftError("Its batches are not its partitions. Give it a partition_by of the same size.")
    code = macros.code_of(node)
    if re.search(r"\bmodel\.batch\b|__dbt_internal_microbatch", code):
        raise LeftError("Its Jinja uses the times of the batch. Move it by hand, with @run_date for them.")
    if "@run_date" in draft.sql or node.table in draft.analysed().reads:
        raise LeftError("Each batch also reads the clock or its own table. Move it by hand, with mode partition.")
    parents = [each for each in manifest.parents_of(node) if each.config.event_time and _is_filtered(each, code)]
    if not parents:
        draft.settings["mode"] = "overwrite"
        draft.verdict.remarks.append("No parent has an event_time, so each run reads all their rows, as in dbt.")
        return
    column, lookback = draft.settings["partition_by"], node.config.lookback
    event_times = {each.table: _event_time(each) for each in parents}
    # Where the rows of two batches could meet, as in a join or a window, each needs a query of its own.
    in_one_query = _keeps_periods_apart(draft, column, event_times, unit)
    if not in_one_query and (has_declarations(draft.sql) or is_recursive(draft.sql)):
        raise LeftError("Its query has a header or WITH RECURSIVE, so it cannot be run by batch. Move it by hand.")
    back = lookback if in_one_query else 0
    filtered = {each.table: _filtered(each, unit, back, draft.project) for each in parents}
    draft.sql = replace_tables(draft.sql, draft.analysed(), filtered)
    draft.settings["mode"] = "partition"
    if lookback:
        draft.settings |= {"partition_window": [-lookback, 0], "partition_batches": not in_one_query}
    if not _days(unit, back).holds(days_of_result(draft.analysed(), column, _ANY_DATE)):
        draft.verdict.doubts.append(
            f"Its SQL does not show that a batch gives only rows of its own {unit} in its partition_by. "
            "See that it does: martflow adds up the batches, and refuses a row outside partition_window."
        )


def _days(unit: str, back: int) -> Span:
    """Of the period of _ANY_DATE, and so many before it."""
    return span_of(_ANY_DATE, GRAINS[unit].period(_ANY_DATE, -back)[0], GRAINS[unit].period(_ANY_DATE)[1])


def _keeps_periods_apart(draft: Draft, column: str, event_times: Mapping[TableName, str], unit: str) -> bool:
    """Whether the SQL proves that each partition is made from the same period of those parents alone."""
    own = _days(unit, 0)
    return all(
        any(each.column == event_times[table].lower() and not each.form and own.holds(each.span) for each in bounds)
        for table, bounds in bounded_reads(draft.analysed(), frozenset([Bound(column, own)]), _ANY_DATE)
        if table in event_times
    )


def _is_filtered(parent: Node, code: str) -> bool:
    """`.render()` takes the filter off."""
    calls = re.findall(rf"""['"]{re.escape(parent.name)}['"][^()]*\)(\s*\.render\(\))?""", code)
    if any(calls) and not all(calls):
        raise LeftError(f"It reads {parent.name} both by batch and whole. Move it by hand, with mode partition.")
    if len(re.findall(r"\.render\(\)", code)) > len(re.findall(r"""['"][^()]*\)\s*\.render\(\)""", code)):
        raise LeftError("Its Jinja takes the batch's filter off some table. Move it by hand, with mode partition.")
    return not any(calls)


def _event_time(parent: Node) -> str:
    return columns_named([parent.config.event_time or ""], f"parent {parent.name}'s event_time")[0]


def _filtered(parent: Node, unit: str, back: int, project: str) -> str:
    column, by, part = _event_time(parent), parent.config.partition_by, unit.upper()
    day = column if by and (by.field.lower(), by.data_type.lower()) == (column.lower(), "date") else f"DATE({column})"
    first = f"DATE_SUB(@run_date, INTERVAL {back} {part})" if back else "@run_date"
    if unit == "day":
        days = f"BETWEEN {first} AND @run_date" if back else "= @run_date"
    else:
        days = f"BETWEEN DATE_TRUNC({first}, {part}) AND LAST_DAY(@run_date, {part})"
    return f"(SELECT * FROM {written(parent.table, project)} WHERE {day} {days})"
