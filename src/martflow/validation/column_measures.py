"""Expectations about a column as a whole: a statistic, its set of values, or their distribution."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd  # type: ignore[import-untyped]

from martflow.problems import counted
from martflow.validation.columns import EXACT, Column, all_of, any_of, one_nan
from martflow.validation.measures import Aggregate, Measure, Measurement, Rule
from martflow.validation.ranks import Ranks
from martflow.validation.wording import shown

_MOST_VALUES = 20


def of_column(rule: Rule) -> Measure:
    match rule.kind.removeprefix("expect_column_").partition("_to_")[0]:
        case "distinct_values":
            return _distinct_values(rule)
        case "most_common_value":
            return _most_common(rule)
        case "kl_divergence" if "values" in rule.arguments["partition_object"]:
            return _categories(rule)
        case "kl_divergence":
            return _failing_on_nan(rule, _histogram(rule))
        case "quantile_values":
            return _failing_on_nan(rule, _quantiles(rule))
        case name if re.search("unique|non_null", name):
            return _counts(rule, name)
        case name:
            return _failing_on_nan(rule, _statistic(rule, name))


def _failing_on_nan(rule: Rule, measure: Measure) -> Measure:
    """As on BigQuery, one NaN makes a statistic NaN, which is within no bounds."""

    def finish(count: int, *values: object) -> Measurement:
        if not count:
            return measure.finish(*values)
        observed = f"NaN, which {counted(count, 'row')} hold{'s' * (count == 1)}"
        return Measurement({}, observed, rule.select(rule.column.is_nan), sampled=rule.columns, passed=False)

    has_nan = rule.column.type == "FLOAT64"
    return Measure([rule.count(rule.column.is_nan), *measure.aggregates], finish) if has_nan else measure


def _of_value(rule: Rule, metric: str, value: object, failing: str | None = None) -> Measurement:
    rows = rule.select(failing or rule.column.is_filled)
    return Measurement({metric: value}, shown(value), rows, value, sampled=rule.columns if failing else None)


def _counts(rule: Rule, name: str) -> Measure:
    filled, distinct = rule.count(rule.column.is_filled), rule.aggregate(f"COUNT(DISTINCT {rule.column.grouped})")
    if name == "unique_value_count":
        return Measure([distinct], partial(_of_value, rule, "column.distinct_values.count"))
    if name == "proportion_of_unique_values":
        return Measure([distinct, filled], lambda n, of: _of_value(rule, "column.unique_proportion", n / (of or 1)))

    def finish(count: int, total: int) -> Measurement:
        share, least = count / (total or 1), rule.arguments["min_value"]
        nulls = rule.column.is_null if least is not None and share <= least and share < 1 else None
        return _of_value(rule, "column.non_null_proportion", share, nulls)

    return Measure([filled, rule.count()], finish)


def _statistic(rule: Rule, name: str) -> Measure:
    column, metric = rule.column, f"column.{name}"
    total = rule.aggregate(f"SUM({column.widened.sql})")
    match name:
        case "min" | "max":
            extreme = f"{name.upper()}({column.sql})"
            beyond = column.within({key: value for key, value in rule.arguments.items() if name in key})
            failing = any_of([f"NOT ({beyond})", f"{column.sql} = ({rule.select(columns=extreme)})"])
            return Measure([rule.aggregate(extreme)], lambda value: _of_value(rule, metric, value, failing))
        case "sum":
            return Measure([total], partial(_of_value, rule, metric))
        case "mean":
            filled = rule.count(column.is_filled)
            return Measure([total, filled], lambda added, n: _of_value(rule, metric, _divided(added, n)))
        case "median":
            return _median(rule)
    # DuckDB refuses the deviation of an infinite value.
    deviation = rule.aggregate(f"STDDEV_SAMP(IF({column.is_finite}, CAST({column.sql} AS FLOAT64), NULL))")
    endless = rule.count(f"{column.is_filled} AND NOT ({column.is_finite})")
    return Measure(
        [deviation, endless], lambda value, n: _of_value(rule, "column.standard_deviation", math.nan if n else value)
    )


def _divided(total: Any, count: int) -> Any:
    if total is None:
        return None
    return total / count if isinstance(total, float) else EXACT.divide(total, count)


def _ranks(rule: Rule) -> Ranks:
    return Ranks(rule, rule.column, all_of([rule.column.is_filled, rule.column.is_not_nan]))


def _median(rule: Rule) -> Measure:
    ranks = _ranks(rule)

    def finish(*measured: Any) -> Measurement:
        middle = list(ranks.find(measured, lambda rows: {(rows + 1) // 2, rows // 2 + 1}).values())
        return _of_value(rule, "column.median", _halfway(middle[0], middle[-1]) if middle else None)

    return Measure(ranks.aggregates, finish)


def _halfway(one: Any, other: Any) -> Any:
    return _divided(one + other if isinstance(one, float) else EXACT.add(one, other), 2)


def _counted_values(rule: Rule) -> str:
    """Each value that is not NULL, with the number of its rows."""
    columns = f"{rule.column.sql} AS martflow_value, COUNT(*) AS martflow_rows"
    return f"({rule.select(rule.column.is_filled, columns)} GROUP BY 1)"


def _quantiles(rule: Rule) -> Measure:
    shares, ranges = (rule.arguments["quantile_ranges"][key] for key in ("quantiles", "value_ranges"))
    ranks = _ranks(rule)

    def ranks_among(rows: int) -> list[int]:
        return [min(max(math.ceil(Fraction(share) * rows), 1), rows) for share in shares]

    def finish(rows: int, *measured: Any) -> Measurement:
        found = ranks.find(measured, ranks_among)
        values = tuple(map(found.get, ranks_among(rows)))
        # Great Expectations would let a value pass that is up to 0.01% outside its range.
        passed = all(
            value is not None and (low is None or low <= value) and (high is None or value <= high)
            for value, (low, high) in zip(values, ranges, strict=True)
        )
        return replace(_of_value(rule, "", {"quantiles": shares, "values": values}), passed=passed)

    return Measure([rule.count(ranks.counted), *ranks.aggregates], finish)


def _distinct_values(rule: Rule) -> Measure:
    column, members = rule.column, rule.arguments["value_set"] or []
    strays = "FALSE" if "contain" in rule.kind else column.outside(members)
    wanted = [] if "be_in" in rule.kind else list({shown(each, whole=True): each for each in members}.values())

    def finish(unexpected: int, *counts: int) -> Measurement:
        missing = [value for value, count in zip(wanted, counts, strict=True) if not count]
        metrics = {
            "column.distinct_values.not_in_set.count": unexpected,
            "column.distinct_values.missing_from_column.count": len(missing),
            # It only repeats these two in its result.
            "column.distinct_values.not_in_set": [],
            "column.distinct_values.missing_from_column": [],
        }
        if "contain" in rule.kind:
            found = Measurement(metrics, counted(len(missing), "missing value"))
        else:
            observed = counted(unexpected, "unexpected value") + (f", {len(missing):,} missing" if missing else "")
            found = Measurement(metrics, observed, value=unexpected, unexpected_rows=unexpected)
        if unexpected or not missing:
            return replace(found, failing_rows=rule.select(strays), sampled=rule.columns)
        values = ", ".join(f"CAST({column.literal(each)} AS {column.type})" for each in missing)
        absent = f"SELECT missing FROM UNNEST([{values}]) AS missing"
        return replace(found, failing_rows=absent, samples=[shown(each) for each in missing])

    distinct = rule.aggregate(f"COUNT(DISTINCT IF({strays}, {column.sql}, NULL))")
    return Measure([distinct, *(rule.count(column.among([each])) for each in wanted)], finish)


def _most_common(rule: Rule) -> Measure:
    is_member = Column("martflow_value", rule.column.type).among(rule.arguments["value_set"] or [])
    first = (
        f"FROM {_counted_values(rule)} WHERE martflow_rows = (SELECT MAX(martflow_rows) FROM {_counted_values(rule)})"
    )
    some = f"(SELECT martflow_value {first} ORDER BY {is_member} DESC, martflow_value LIMIT {_MOST_VALUES})"

    def finish(values: Sequence[Any] | None) -> Measurement:
        tied = [one_nan(each) for each in values or ()]
        found = _of_value(rule, "column.most_common_value", tied)
        return replace(found, arguments={"value_set": [one_nan(each) for each in rule.arguments["value_set"] or ()]})

    return Measure([Aggregate("ARRAY_AGG(martflow_value ORDER BY martflow_value)", some)], finish)


def _without_values(rule: Rule) -> Measurement:
    """A column of NULLs has no distribution, and Great Expectations would divide by zero."""
    return Measurement({}, shown(None), rule.select(rule.column.is_filled), passed=False)


def _categories(rule: Rule) -> Measure:
    column, partition = rule.column, rule.arguments["partition_object"]
    is_other = Column("martflow_value", column.type).outside(partition["values"])
    others = Aggregate("ARRAY_AGG(martflow_rows)", f"(SELECT * FROM {_counted_values(rule)} WHERE {is_other})")

    def finish(rest: Sequence[int] | None, *expected: int) -> Measurement:
        if not (rest or any(expected)):
            return _without_values(rule)
        # The categories go by their positions, which pandas cannot take for another type.
        counts = pd.Series([*expected, *(rest or ())], name="count")
        metrics = {"column.value_counts": counts, "column_values.nonnull.count": int(counts.sum())}
        by_position = {"partition_object": {**partition, "values": list(range(len(expected)))}}
        return Measurement(metrics, "", rule.select(column.is_filled), arguments=by_position)

    return Measure([others, *(rule.count(column.among([each])) for each in partition["values"])], finish)


def _histogram(rule: Rule) -> Measure:
    column = Column(f"CAST({rule.column.sql} AS FLOAT64)", "FLOAT64")
    edges = [float(each) for each in rule.arguments["partition_object"]["bins"]]
    bins = [
        column.within({"min_value": low, "max_value": high, "strict_max": high < edges[-1]})
        for low, high in pairwise(edges)
    ]

    def finish(below: int, above: int, *counts: int) -> Measurement:
        if not below + above + sum(counts):
            return _without_values(rule)
        metrics = {
            "column.histogram": counts,
            "below_partition": below,
            "above_partition": above,
            "column_values.nonnull.count": below + above + sum(counts),
        }
        return Measurement(metrics, "", rule.select(column.is_filled))

    return Measure([*map(rule.count, [column.compared("<", edges[0]), column.compared(">", edges[-1]), *bins])], finish)
