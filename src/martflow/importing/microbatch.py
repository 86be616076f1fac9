"""dbt filters the parents of a microbatch model only when it runs. Here the query gets those filters, for @run_date."""

import re
from datetime import date

from martflow.importing.drafts import Draft, columns_named
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest, Node
from martflow.importing.sql_text import written
from martflow.importing.verdicts import LeftError
from martflow.modes.grain import GRAINS
from martflow.sql.edits import replace_tables
from martflow.sql.offsets import Span
from martflow.sql.spans import days_of_result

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
    filtered = {each.table: _one_batch(each, unit, draft.project) for each in parents}
    draft.sql = replace_tables(draft.sql, draft.analysed(), filtered)
    draft.settings["mode"] = "partition"
    if lookback := node.config.lookback:
        draft.settings |= {"partition_window": [-lookback, 0], "partition_batches": True}
    column = draft.settings["partition_by"]
    given = days_of_result(draft.analysed(), column, _ANY_DATE)
    if given.overlap(Span(*((day - _ANY_DATE).days for day in GRAINS[unit].period(_ANY_DATE)))) != given:
        draft.verdict.doubts.append(
            f"Its SQL does not show that each batch gives only rows of its own {unit} in {column}. "
            "See that it does: martflow adds up the batches, and refuses a row outside partition_window."
        )


def _is_filtered(parent: Node, code: str) -> bool:
    """`.render()` takes the filter off."""
    calls = re.findall(rf"""['"]{re.escape(parent.name)}['"][^()]*\)(\s*\.render\(\))?""", code)
    if any(calls) and not all(calls):
        raise LeftError(f"It reads {parent.name} both by batch and whole. Move it by hand, with mode partition.")
    if len(re.findall(r"\.render\(\)", code)) > len(re.findall(r"""['"][^()]*\)\s*\.render\(\)""", code)):
        raise LeftError("Its Jinja takes the batch's filter off some table. Move it by hand, with mode partition.")
    return not any(calls)


def _one_batch(parent: Node, unit: str, project: str) -> str:
    (column,) = columns_named([parent.config.event_time or ""], f"parent {parent.name}'s event_time")
    by = parent.config.partition_by
    day = column if by and (by.field.lower(), by.data_type.lower()) == (column.lower(), "date") else f"DATE({column})"
    period = f"BETWEEN DATE_TRUNC(@run_date, {unit.upper()}) AND LAST_DAY(@run_date, {unit.upper()})"
    return f"(SELECT * FROM {written(parent.table, project)} WHERE {day} {'= @run_date' if unit == 'day' else period})"
