"""Expectations that each row meets or breaks. One condition both counts the failing rows and selects them."""

import math
import re
from fractions import Fraction
from functools import partial
from itertools import combinations
from typing import Any

from martflow.problems import counted
from martflow.validation.columns import NUMBERS, Column, all_of, any_of
from martflow.validation.measures import Aggregate, Measure, Measurement, Rule, fetch
from martflow.validation.ranks import Ranks

_SKIPPED = {
    "both_values_are_missing": all_of,
    "all_values_are_missing": all_of,
    "either_value_is_missing": any_of,
    "any_value_is_missing": any_of,
}


def of_rows(rule: Rule, metric: str) -> Measure:
    """`metric` is Great Expectations' name for the condition."""
    judged = _judged(rule)
    if rule.arguments.get("method") == "iqr":
        return _outside_the_fences(rule, metric)
    if rule.kind.endswith("to_be_unique"):
        keys = ", ".join(each.grouped for each in rule.columns)
        copies = f"({rule.select(judged, 'COUNT(*) AS martflow_copies')} GROUP BY {keys})"
        unexpected = Aggregate("CAST(IFNULL(SUM(IF(martflow_copies > 1, martflow_copies, 0)), 0) AS INT64)", copies)
        partition = ", ".join(each.partitioned for each in rule.columns)
        failing = f"{rule.select(judged)} QUALIFY COUNT(*) OVER (PARTITION BY {partition}) > 1"
    else:
        broken = _broken(rule, judged)
        unexpected, failing = rule.count(broken), rule.select(broken)
    return Measure([rule.count(), rule.count(judged), unexpected], partial(_found, rule, metric, failing))


def _found(rule: Rule, metric: str, failing: str, total: int, judged_rows: int, count: int) -> Measurement:
    metrics = {
        "table.row_count": total,
        "column_values.nonnull.unexpected_count": total - judged_rows,
        f"{metric}.filtered_row_count": judged_rows,
        f"{metric}.unexpected_count": count,
    }
    return Measurement(metrics, unexpected_share(count, total), failing, count, count, total, sampled=rule.columns)


def unexpected_share(count: int, total: int) -> str:
    return f"{count:,} of {counted(total, 'row')} unexpected ({100 * count / (total or 1):.3g}%)"


def _judged(rule: Rule) -> str:
    """The rows that `mostly` is a share of."""
    if "ignore_row_if" in rule.arguments:
        if (when := rule.arguments["ignore_row_if"]) in ("neither", "never"):
            return "TRUE"
        return f"NOT ({_SKIPPED[when](each.is_null for each in rule.columns)})"
    forbids_null = rule.kind.endswith("not_be_in_set") and None in rule.arguments["value_set"]
    return "TRUE" if rule.kind.endswith("be_null") or forbids_null else rule.column.is_filled


def _broken(rule: Rule, judged: str) -> str:
    given, column = rule.arguments, rule.column
    match rule.kind.removeprefix("expect_"):
        case "column_values_to_not_be_null":
            return column.is_null
        case "column_values_to_be_null":
            return column.is_filled
        case "column_values_to_not_be_in_set":
            return column.among(given["value_set"])
        case "column_values_to_be_in_set":
            return column.outside(given["value_set"])
        case "select_column_values_to_be_unique_within_record":
            return all_of([judged, any_of(_same(rule, *pair) for pair in combinations(rule.columns, 2))])
    return all_of([judged, f"({_met(rule)}) IS NOT TRUE" if len(rule.columns) > 1 else f"NOT ({_met(rule)})"])


def _met(rule: Rule) -> str:
    given, columns, column, zone = rule.arguments, rule.columns, rule.column, rule.subject.zone
    length = Column(f"LENGTH({column.sql})", "INT64")
    match rule.kind.removeprefix("expect_"):
        case "column_values_to_be_between":
            return column.within(given)
        case "column_value_lengths_to_be_between":
            return length.within(given)
        case "column_value_lengths_to_equal":
            return length.compared("=", given["value"])
        case "column_value_z_scores_to_be_less_than":
            return _usual_z_score(rule)
        case "column_values_to_not_be_outliers":
            return _no_outlier(rule)
        case "column_pair_values_to_be_equal":
            return column.against("=", columns[1], zone)
        case "column_pair_values_a_to_be_greater_than_b":
            greater = column.against(">", columns[1], zone)
            return any_of([greater, _same(rule, *columns)]) if given["or_equal"] else greater
        case "column_pair_values_to_be_in_set":
            return any_of(all_of([column.among([a]), columns[1].among([b])]) for a, b in given["value_pairs_set"])
        case "multicolumn_values_to_be_equal":
            return all_of(_same(rule, column, other) for other in columns[1:])
        case "multicolumn_sum_to_equal":
            kind = max((each.widened.type for each in columns), key=NUMBERS.index)
            return Column(f"({' + '.join(each.widened.sql for each in columns)})", kind).compared(
                "=", given["sum_total"]
            )
    return _matches(rule)


def _same(rule: Rule, one: Column, other: Column) -> str:
    return any_of(
        [f"IFNULL({one.against('=', other, rule.subject.zone)}, FALSE)", all_of([one.is_null, other.is_null])]
    )


def _matches(rule: Rule) -> str:
    given, column = rule.arguments, rule.column
    key = rule.kind.rpartition("match_")[2]
    patterns = given[key] if key.endswith("list") else [given[key]]
    if "regex" in key:
        matches = [f"REGEXP_CONTAINS({column.sql}, {column.literal(each)})" for each in patterns]
    else:
        matches = [f"{column.sql} LIKE {column.literal(_with_backslashes(each, given['escape']))}" for each in patterns]
    if "not_match" in rule.kind:
        return f"NOT {any_of(matches)}"
    return all_of(matches) if given.get("match_on") == "all" else any_of(matches)


def _with_backslashes(pattern: str, escape: str | None) -> str:
    """BigQuery's LIKE has no other escape character."""

    def escaped(found: re.Match[str]) -> str:
        character = found[0][-1]
        return "\\" + character if character in "%_\\" else character

    return re.sub(rf"(?s){re.escape(escape)}.|\\", escaped, pattern) if escape else pattern


def _statistic(rule: Rule, sql: str) -> str:
    """Of the finite values. The others would leave nothing to compare with, so they just fail."""
    return f"({rule.select(rule.column.is_finite, sql.replace('{}', _as_float(rule.column)))} LIMIT 1)"


def _as_float(column: Column) -> str:
    return f"CAST({column.sql} AS FLOAT64)"


def _usual_z_score(rule: Rule) -> str:
    score = (
        f"SAFE_DIVIDE({_as_float(rule.column)} - {_statistic(rule, 'AVG({})')}, {_statistic(rule, 'STDDEV_SAMP({})')})"
    )
    threshold = float(rule.arguments["threshold"])
    below = f"ABS({score}) < {abs(threshold)!r}" if rule.arguments["double_sided"] else f"{score} < {threshold!r}"
    return f"{rule.column.is_finite} AND IFNULL({below}, TRUE)"


def _no_outlier(rule: Rule) -> str:
    value, multiplier = _as_float(rule.column), float(rule.arguments["multiplier"])
    mean, margin = _statistic(rule, "AVG({})"), _statistic(rule, f"{multiplier!r} * STDDEV_SAMP({{}})")
    return f"{rule.column.is_finite} AND IFNULL({value} = {mean} OR ABS({value} - {mean}) < {margin}, TRUE)"


def _outside_the_fences(rule: Rule, metric: str) -> Measure:
    """Outliers by the interquartile range. The quartiles come first, and then the rows beyond them are counted."""
    column, value = rule.column, Column(_as_float(rule.column), "FLOAT64")
    ranks = Ranks(rule, value, column.is_finite)

    def finish(total: int, filled: int, finite: int, *measured: Any) -> Measurement:
        beyond = dict.fromkeys("<>", 0)
        if finite:
            low, high = _quartiles(ranks, measured, finite)
            margin = float(rule.arguments["multiplier"]) * (high - low)
            fences = {"<": low - margin, ">": high + margin}
            counts = {sign: rule.count(all_of([ranks.counted, value.compared(sign, fences[sign])])) for sign in fences}
            values = fetch(rule.subject, counts.values())
            beyond = {sign: values[each] for sign, each in counts.items()}
        # The fences are made of the data's values, which a query that is shown to all must not hold.
        extremes = [_among_the_outermost(ranks, sign, rows) for sign, rows in beyond.items() if rows]
        failing = rule.select(all_of([column.is_filled, any_of([f"NOT ({column.is_finite})", *extremes])]))
        return _found(rule, metric, failing, total, filled, filled - finite + sum(beyond.values()))

    return Measure([rule.count(), rule.count(column.is_filled), rule.count(ranks.counted), *ranks.aggregates], finish)


def _quartiles(ranks: Ranks, measured: tuple[Any, ...], rows: int) -> list[float]:
    """Interpolated, as by PERCENTILE_CONT."""
    places = [1 + Fraction(quarter, 4) * (rows - 1) for quarter in (1, 3)]
    found = ranks.find(measured, lambda _: {rounded(each) for each in places for rounded in (math.floor, math.ceil)})
    around = ((Fraction(found[math.floor(each)]), Fraction(found[math.ceil(each)]), each % 1) for each in places)
    return [float(low + (high - low) * part) for low, high, part in around]


def _among_the_outermost(ranks: Ranks, sign: str, rows: int) -> str:
    order, innermost = ("ASC", "MAX") if sign == "<" else ("DESC", "MIN")
    values = ranks.rule.select(ranks.counted, f"{ranks.column.sql} AS martflow_value")
    outermost = f"{values} ORDER BY martflow_value {order} LIMIT {rows}"
    return f"{ranks.column.sql} {sign}= (SELECT {innermost}(martflow_value) FROM ({outermost}))"
