"""Gives an incremental model the mode that does what its strategy did, and a query that also starts from nothing."""

import math

from martflow.importing import microbatch
from martflow.importing.branches import Branch, compiled_branch, differs_only_by
from martflow.importing.clocks import use_run_date
from martflow.importing.drafts import Draft, columns_named
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest
from martflow.importing.sql_text import written
from martflow.importing.verdicts import LeftError
from martflow.problems import listed
from martflow.sql.edits import tokens_of
from martflow.sql.filters import conditions_around
from martflow.sql.names import quoted
from martflow.sql.offsets import Span
from martflow.sql.references import RUN_DATE
from martflow.sql.spans import days_of_result

_MAX_PARTITION = "_dbt_max_partition"


def fill(draft: Draft, manifest: Manifest, macros: Macros) -> None:
    node, strategy = draft.node, draft.node.config.incremental_strategy
    if days := macros.frozen_days(node, draft.sql):
        raise LeftError(
            f"Jinja wrote {listed(days)} into its SQL, so each night might take in the same rows. "
            "Move it by hand, with @run_date for a date that moves."
        )
    own_reads = _own_reads(draft)
    branch = Branch.INCREMENTAL if own_reads else compiled_branch(node, draft.sql, macros)
    _require_incremental(draft, branch)
    if own_reads:
        _start_from_nothing(draft, own_reads, macros)
    use_run_date(draft)
    if strategy == "microbatch":
        microbatch.fill(draft, manifest, macros)
    elif strategy == "insert_overwrite":
        _overwrite(draft, reads_itself=bool(own_reads))
    else:
        _merge_or_append(draft)
    uses_date = RUN_DATE in draft.analysed().parameters
    # A scheduler may give a variable another value each night.
    if (branch is Branch.INCREMENTAL or macros.variables_of(node)) and not (own_reads or uses_date):
        draft.verdict.doubts.append(
            "It follows neither its table nor the date, so each night may give the same rows. See that it is meant so."
        )
    if uses_date:
        since = f", which was {node.config.begin[:10]}" if node.config.begin else ""
        draft.verdict.remarks.append(f"With no table yet, backfill it from its first day{since}.")
    if draft.settings["mode"] == "append" and not own_reads:
        draft.verdict.remarks.append("Begin with a date that dbt has not run, or it gets that date's rows twice.")
    # martflow would otherwise take in the late rows that dbt misses, and the two could not be compared.
    draft.settings["restate"] = "never"


def _require_incremental(draft: Draft, branch: Branch) -> None:
    if branch is Branch.FIRST_BUILD:
        raise LeftError(
            "It was compiled for a first build, without what is_incremental() adds. "
            "Compile where its table exists, as in production, and without --full-refresh."
        )
    if branch is Branch.UNKNOWN:
        draft.verdict.doubts.append(
            "Its SQL does not show whether is_incremental() was true when it was compiled. "
            "See that the query picks only the new rows."
        )


def _own_reads(draft: Draft) -> list[int]:
    """The offsets at which it asks what its table holds."""
    tables = [each.offset for each in draft.analysed().references if each.name == draft.node.table]
    return tables + [token.start for token in tokens_of(draft.sql) if token.text.lower() == _MAX_PARTITION]


def _start_from_nothing(draft: Draft, offsets: list[int], macros: Macros) -> None:
    """A first build in dbt had no such conditions. Here they hold for every row while the table has none."""
    table, by = written(draft.node.table, draft.project), draft.node.config.partition_by
    uses_variable = [draft.sql[at:].lower().startswith(_MAX_PARTITION) for at in offsets]
    is_empty = f"{_MAX_PARTITION} IS NULL" if any(uses_variable) else f"NOT EXISTS (SELECT 1 FROM {table})"
    conditions = conditions_around(draft.sql, offsets)
    needs_filter = draft.settings.get("require_partition_filter") and not any(uses_variable)
    if conditions is None or needs_filter or len(set(uses_variable)) > 1:
        draft.verdict.doubts.append(
            "It goes on from its existing table as it did. To start from nothing, or after --full-refresh, "
            "it needs `columns` with types, and a query that gives all rows while its table has none."
        )
    else:
        if not differs_only_by("\n".join(draft.sql[start:end] for start, end in conditions), draft.node, macros):
            draft.verdict.doubts.append(
                "It goes on from its existing table as it did, but dbt's first build had other SQL. "
                "See that it gives the right rows while its table has none, as after --full-refresh."
            )
        for start, end in reversed(conditions):
            draft.sql = f"{draft.sql[:start]}({draft.sql[start:end]} OR {is_empty}){draft.sql[end:]}"
    if any(uses_variable):
        if by is None:
            raise LeftError(f"It uses {_MAX_PARTITION}, and has no partition_by. Give it one.")
        name, kind = draft.settings["partition_by"], by.data_type.upper()
        latest = f"SELECT MAX({quoted(name)}) FROM {table} WHERE {quoted(name)} IS NOT NULL"
        draft.sql = f"DECLARE {_MAX_PARTITION} {kind} DEFAULT ({latest});\n\n{draft.sql}"
        draft.settings["columns"].setdefault(name, {})["type"] = kind


def _merge_or_append(draft: Draft) -> None:
    config, strategy = draft.node.config, draft.node.config.incremental_strategy
    if strategy not in ("merge", "append", "delete+insert"):
        raise LeftError(f"martflow does not know the strategy {strategy}. Move it by hand, with the mode that fits.")
    if strategy == "append" or not config.unique_key:
        draft.settings["mode"] = "append"
        return
    if config.merge_update_columns or config.merge_exclude_columns:
        raise LeftError(
            "Its merge updates only some columns, and martflow's replaces whole rows. "
            "Have the query read the other columns from its own table."
        )
    draft.settings |= {"mode": "merge", "unique_key": columns_named(config.unique_key, "unique_key")}
    if strategy == "delete+insert":
        draft.verdict.doubts.append(
            "Mode merge refuses two rows with one key. If the key is a day, use mode overwrite."
        )
    if config.incremental_predicates or config.predicates:
        draft.verdict.doubts.append(
            "Its incremental_predicates did not move, so a key is matched in the whole table. "
            "See that no key is stored twice, and what the merge bills."
        )


def _overwrite(draft: Draft, reads_itself: bool) -> None:
    """Mode partition empties the days of its window that get no rows. dbt does so only for those that are listed."""
    column = draft.settings.get("partition_by")
    if not column or draft.settings.get("partition_range"):
        raise LeftError("martflow overwrites only partitions of time. Merge on a key, or keep it in dbt.")
    is_by_day = not (reads_itself or draft.settings.get("partition_grain"))
    given = days_of_result(draft.analysed(), column) if is_by_day else Span()
    window = given if given.first == given.last else None
    if draft.node.config.partitions:
        window = _listed_days(draft)
        if window is None or not window.holds(given):
            window = None
            draft.verdict.doubts.append(
                "It now replaces the partitions for which the query has rows, in place of those in `partitions`. "
                "See that they are the same."
            )
    if window:
        draft.settings |= {"mode": "partition", "partition_window": _offsets(window) if any(window) else None}
        return
    draft.settings["mode"] = "overwrite"
    if math.isfinite(given.last - given.first):
        draft.verdict.remarks.append(
            f"If its query always gives every day from {given.first:+} to {given.last:+}, `mode: partition` with "
            f"`partition_window: {_offsets(given)}` lets martflow build a past date alone."
        )


def _offsets(span: Span) -> list[int]:
    return [int(span.first), int(span.last)]


def _listed_days(draft: Draft) -> Span | None:
    """None unless `partitions` are neighbouring days, counted from the clock."""
    offsets = set()
    for expression in draft.node.config.partitions:
        alone = Draft(draft.node, draft.project, f"SELECT day FROM a.b WHERE day = {expression}")
        use_run_date(alone)
        first, last = days_of_result(alone.analysed(), "day")
        if first != last or alone.verdict.doubts:
            return None
        offsets.add(first)
    return Span(min(offsets), max(offsets)) if max(offsets) - min(offsets) + 1 == len(offsets) else None
