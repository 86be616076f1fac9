"""Random expectations on a small table, with what each must find, worked out in plain Python."""

import math
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import combinations, pairwise

from tests.validation.random_tables import COLUMNS, NUMBERS, POOLS, TOKYO, random_rows

OWN_TYPES = {
    "expect_text_to_differ": """
arguments: {column: column, text: text}
unexpected_rows_query: SELECT * FROM {batch} AS b WHERE b.{column} = {text}
""",
    "expect_type_max_to_have_few_copies": """
description: No {key} comes more than {most} times
arguments: {key: column, most: {type: number, default: 1}, less: {type: number, default: 0}}
unexpected_rows_query: |
  SELECT MIN(id) AS id FROM {batch} AS b -- Each group goes by its first row.
  GROUP BY b.{key} HAVING COUNT(*) > {most}-{less}
""",
}


@dataclass
class Expected:
    kwargs: dict
    passed: bool
    count: int | None = None
    rows: list | None = None
    """The ids of the failing rows, or whole rows where they are not the table's."""


def is_nan(value):
    return isinstance(value, float) and math.isnan(value)


def is_in(value, members):
    return any(value == each or (is_nan(value) and is_nan(each)) for each in members)


def within(value, given):
    low, high = given.get("min_value"), given.get("max_value")
    if value is None or is_nan(value):
        return False
    if isinstance(value, datetime):  # Bounds are days in Tokyo.
        value = value.astimezone(TOKYO).date()
    is_above = low is None or (value > low if given.get("strict_min") else value >= low)
    return is_above and (high is None or (value < high if given.get("strict_max") else value <= high))


def comparable(a, b):
    if isinstance(a, datetime) != isinstance(b, datetime):
        return [each.astimezone(TOKYO).date() if isinstance(each, datetime) else each for each in (a, b)]
    return (float(a), float(b)) if float in (type(a), type(b)) else (a, b)


def equal(a, b):
    return None not in (a, b) and (pair := comparable(a, b))[0] == pair[1]


def same(a, b):
    return equal(a, b) or (a is None and b is None)


def like(pattern):
    return re.compile(
        "".join({"%": ".*", "_": "."}.get(each) or re.escape(each[-1]) for each in re.findall("!.|.", pattern))
    )


class Oracle:
    """Has a method for each type of expectation, which draws its arguments and says what it must find."""

    def __init__(self, rng, rows):
        self.rng, self.rows, self.all_rows = rng, rows, rows
        self.other_rows = random_rows(rng)

    def draw(self, kind):
        rng, condition = self.rng, {}
        self.rows = self.all_rows
        if kind.startswith("expect_column_") and not re.search("exist$|type", kind) and rng.random() < 0.25:
            self.rows = self.all_rows[1:]
            as_object = {"type": "comparison", "column": {"name": "id"}, "operator": ">", "parameter": 0}
            condition = {"row_condition": rng.choice(["id > 0 -- not the first", as_object])}
        expected = getattr(self, kind.removeprefix("expect_"))()
        expected.kwargs |= condition
        return expected

    # What the methods below share

    def _column(self, *kinds):
        return self.rng.choice([name for name, kind in COLUMNS.items() if not kinds or kind in kinds])

    def _values(self, column):
        return [row[column] for row in self.rows if row[column] is not None]

    def _ids(self, holds):
        return [row["id"] for row in self.rows if holds(row)]

    def _members(self, column):
        pool = POOLS[COLUMNS[column]] + [None]
        members = self.rng.sample(pool, self.rng.randint(1, 3))
        return members + (self._values(column) if self.rng.random() < 0.4 else [])

    def _written(self, column, members):
        is_digits = COLUMNS[column] == "BOOL" and self.rng.random() < 0.5
        return [int(each) if is_digits and each is not None else each for each in members]

    def _bounds(self, pool, strict=True):
        low, high = sorted(self.rng.choices([each for each in pool if not is_nan(each)], k=2))
        bounds = self.rng.choice([{"min_value": low}, {"max_value": high}, {"min_value": low, "max_value": high}])
        return bounds | {f"strict_{key[:3]}": True for key in bounds if strict and self.rng.random() < 0.3}

    def _bounds_for(self, column, more=()):
        kind = COLUMNS[column]
        extra = {"INT64": [Decimal("0.5"), 10**30], "NUMERIC": [Decimal("0.0999999999999")]}.get(kind, [])
        return self._bounds([*POOLS["DATE" if kind == "TIMESTAMP" else kind], *extra, *more])

    def _row_wise(self, kwargs, is_judged, is_met):
        mostly = self.rng.choice([1, 1, 0.5])
        judged = self._ids(is_judged)
        failing = self._ids(lambda row: is_judged(row) and not is_met(row))
        passed = len(judged) - len(failing) >= mostly * len(judged)
        return Expected(kwargs | {"mostly": mostly}, passed, len(failing), failing)

    def _each_value(self, column, kwargs, is_met):
        return self._row_wise(
            {"column": column} | kwargs, lambda row: row[column] is not None, lambda row: is_met(row[column])
        )

    def _several(self, columns, kwargs, is_met):
        is_pair = "column_A" in kwargs
        ways = {
            "both_values_are_missing" if is_pair else "all_values_are_missing": all,
            "either_value_is_missing" if is_pair else "any_value_is_missing": any,
            "neither" if is_pair else "never": lambda _: False,
        }
        way = self.rng.choice(list(ways))
        return self._row_wise(
            kwargs | {"ignore_row_if": way},
            lambda row: not ways[way](row[name] is None for name in columns),
            lambda row: is_met(*(row[name] for name in columns)),
        )

    def _alike(self, count=2):
        kinds = self.rng.choice([NUMBERS, NUMBERS, ("STRING",), ("DATE", "TIMESTAMP")] if count == 2 else [NUMBERS])
        return self.rng.sample([name for name, kind in COLUMNS.items() if kind in kinds], count)

    def _statistic(self, work_out, failing=None, kinds=NUMBERS):
        column = self._column(*kinds)
        values = self._values(column)
        if any(map(is_nan, values)):
            nans = self._ids(lambda row: is_nan(row[column]))
            return Expected({"column": column, "min_value": 0.5}, False, rows=nans)
        is_exact = COLUMNS[column] in ("INT64", "NUMERIC")
        value = work_out([Fraction(each) if is_exact else each for each in values]) if values else None
        if isinstance(value, Fraction) and (value * 10**9).denominator == 1:
            near = [Decimal(f"{value * 10**9 + step}e-9") for step in (-1, 0, 1)]
            bounds = self._bounds(near)
        else:
            bounds = self._bounds_for(column)
        rows = self._ids(lambda row: row[column] is not None and (not failing or failing(row[column], value, bounds)))
        return Expected({"column": column} | bounds, within(value, bounds), rows=rows)

    def _extreme(self, side, work_out):
        def failing(value, extreme, bounds):
            return value == extreme or not within(value, {key: each for key, each in bounds.items() if side in key})

        return self._statistic(work_out, failing, (*NUMBERS, "DATE", "TIMESTAMP"))

    def _distinct(self, column):
        return {"NaN" if is_nan(each) else each for each in self._values(column)}

    def _share(self, column, value, rows=None):
        bounds = self._bounds([0.25, 0.5, 0.75])
        rows = rows(bounds) if rows else None
        filled = self._ids(lambda row: row[column] is not None)
        return Expected({"column": column} | bounds, within(value, bounds), rows=rows or filled)

    def _sets(self, no_others, has_all):
        column = self._column()
        members, held = self._members(column), [row[column] for row in self.rows]
        strays = self._ids(lambda row: no_others and row[column] is not None and not is_in(row[column], members))
        missing = {repr(each): each for each in members if has_all and not is_in(each, held)}
        count = len({repr(row[column]) for row in self.rows if row["id"] in strays}) if no_others else None
        rows = strays or [(each,) for each in missing.values()]
        return Expected({"column": column, "value_set": self._written(column, members)}, not rows, count, rows)

    def _patterns(self, key, negated):
        column, is_like = self._column("STRING"), "like" in key
        pool = ["%7", "a%", "_", "a!_b", "c\\d", "%'%"] if is_like else [r"^\d+$", "^$", "a", r"\{x\} :", "渋", r"\\"]
        patterns = self.rng.sample(pool, 2 if key.endswith("list") else 1)
        kwargs = {key: patterns if key.endswith("list") else patterns[0]} | ({"escape": "!"} if is_like else {})
        if key.endswith("list") and not negated:
            kwargs["match_on"] = self.rng.choice(["any", "all"])

        def is_met(text):
            found = [bool(like(each).fullmatch(text) if is_like else re.search(each, text)) for each in patterns]
            return not any(found) if negated else (all if kwargs.get("match_on") == "all" else any)(found)

        return self._each_value(column, kwargs, is_met)

    def _type(self, key):
        column, kind = self._column(), self.rng.choice(list(POOLS))
        return Expected({"column": column, key: [kind] if key == "type_list" else kind}, COLUMNS[column] == kind)

    def _finite(self):
        """Of FLOAT64, whose pool has no value so large that rounding would decide."""
        column = self._column("FLOAT64")
        return column, [each for each in self._values(column) if not is_nan(each)]

    # Row by row

    def column_values_to_not_be_null(self):
        column = self._column()
        return self._row_wise({"column": column}, lambda _: True, lambda row: row[column] is not None)

    def column_values_to_be_null(self):
        column = self._column()
        return self._row_wise({"column": column}, lambda _: True, lambda row: row[column] is None)

    def column_values_to_be_between(self):
        column = self._column(*NUMBERS, "DATE", "TIMESTAMP")
        bounds = self._bounds_for(column)
        return self._each_value(column, bounds, lambda value: within(value, bounds))

    def column_values_to_be_in_set(self):
        members = self._members(column := self._column())
        return self._each_value(
            column, {"value_set": self._written(column, members)}, lambda value: is_in(value, members)
        )

    def column_values_to_not_be_in_set(self):
        members = self._members(column := self._column())
        return self._row_wise(
            {"column": column, "value_set": self._written(column, members)},
            lambda row: row[column] is not None or None in members,
            lambda row: not is_in(row[column], members),
        )

    def column_values_to_be_unique(self):
        copies = Counter(map(repr, self._values(column := self._column())))
        return self._each_value(column, {}, lambda value: copies[repr(value)] == 1)

    def compound_columns_to_be_unique(self):
        columns = self.rng.sample(list(COLUMNS), 2)
        copies = Counter(repr(tuple(row[name] for name in columns)) for row in self.rows)
        return self._several(columns, {"column_list": columns}, lambda *values: copies[repr(values)] == 1)

    def column_value_lengths_to_be_between(self):
        bounds = self._bounds([1, 2, 3])
        return self._each_value(self._column("STRING"), bounds, lambda text: within(len(text), bounds))

    def column_value_lengths_to_equal(self):
        length = self.rng.randint(0, 3)
        return self._each_value(self._column("STRING"), {"value": length}, lambda text: len(text) == length)

    def column_value_z_scores_to_be_less_than(self):
        (column, values), both = self._finite(), self.rng.random() < 0.5
        spread = statistics.stdev(values) if len(values) > 1 else 0

        def is_met(value):
            score = (value - statistics.mean(values)) / spread if spread else 0
            return not is_nan(value) and (abs(score) if both else score) < 0.93

        return self._each_value(column, {"threshold": 0.93, "double_sided": both}, is_met)

    def column_values_to_not_be_outliers(self):
        (column, values), method = self._finite(), self.rng.choice(["iqr", "std"])

        def is_met(value):
            if is_nan(value) or len(set(values)) < 2:
                return not is_nan(value)
            if method == "std":
                return abs(value - statistics.mean(values)) < 0.93 * statistics.stdev(values)
            low, _, high = statistics.quantiles(values, method="inclusive")
            return low - 0.93 * (high - low) <= value <= high + 0.93 * (high - low)

        return self._each_value(column, {"method": method, "multiplier": 0.93}, is_met)

    def column_values_to_match_regex(self):
        return self._patterns("regex", False)

    def column_values_to_not_match_regex(self):
        return self._patterns("regex", True)

    def column_values_to_match_regex_list(self):
        return self._patterns("regex_list", False)

    def column_values_to_not_match_regex_list(self):
        return self._patterns("regex_list", True)

    def column_values_to_match_like_pattern(self):
        return self._patterns("like_pattern", False)

    def column_values_to_not_match_like_pattern(self):
        return self._patterns("like_pattern", True)

    def column_values_to_match_like_pattern_list(self):
        return self._patterns("like_pattern_list", False)

    def column_values_to_not_match_like_pattern_list(self):
        return self._patterns("like_pattern_list", True)

    def column_pair_values_to_be_equal(self):
        a, b = self._alike()
        return self._several([a, b], {"column_A": a, "column_B": b}, equal)

    def column_pair_values_a_to_be_greater_than_b(self):
        (a, b), or_equal = self._alike(), self.rng.random() < 0.5

        def is_met(x, y):
            return (or_equal and same(x, y)) or (None not in (x, y) and (pair := comparable(x, y))[0] > pair[1])

        return self._several([a, b], {"column_A": a, "column_B": b, "or_equal": or_equal}, is_met)

    def column_pair_values_to_be_in_set(self):
        a, b = self.rng.sample(list(COLUMNS), 2)
        pairs = [(row[a], row[b]) for row in self.rng.choices(self.rows, k=5)]
        kwargs = {"column_A": a, "column_B": b, "value_pairs_set": pairs}
        return self._several([a, b], kwargs, lambda x, y: any(is_in(x, [p]) and is_in(y, [q]) for p, q in pairs))

    def multicolumn_values_to_be_equal(self):
        columns = self._alike(self.rng.randint(2, 3))
        return self._several(columns, {"column_list": columns}, lambda first, *rest: all(same(first, x) for x in rest))

    def select_column_values_to_be_unique_within_record(self):
        columns = self._alike(self.rng.randint(2, 3))
        return self._several(
            columns, {"column_list": columns}, lambda *all_: not any(same(*pair) for pair in combinations(all_, 2))
        )

    def multicolumn_sum_to_equal(self):
        columns = self.rng.choice([["count", "order"], ["count", "金額"], ["金額", "Rows"], ["value", "missing"]])
        total = sum(
            0 if each is None or is_nan(each) else each for each in map(self.rng.choice(self.rows).get, columns)
        )
        kwargs = {"column_list": columns, "sum_total": total}
        return self._several(columns, kwargs, lambda *values: None not in values and sum(values) == total)

    # A column as a whole

    def column_min_to_be_between(self):
        return self._extreme("min", min)

    def column_max_to_be_between(self):
        return self._extreme("max", max)

    def column_sum_to_be_between(self):
        return self._statistic(sum)

    def column_mean_to_be_between(self):
        return self._statistic(statistics.mean)

    def column_median_to_be_between(self):
        return self._statistic(statistics.median)

    def column_stdev_to_be_between(self):
        column = self._column("FLOAT64")
        values, bounds = self._values(column), self._bounds([0.31, 0.93, 2.71])
        nans = self._ids(lambda row: is_nan(row[column]))
        passed = not nans and len(values) > 1 and within(statistics.stdev(values), bounds)
        return Expected(
            {"column": column} | bounds, passed, rows=nans or self._ids(lambda row: row[column] is not None)
        )

    def column_quantile_values_to_be_between(self):
        column, share = self._column(*NUMBERS), self.rng.choice([0, Decimal("0.3"), Decimal("0.5"), 1])
        values, nans = sorted(self._values(column)), self._ids(lambda row: is_nan(row[column]))
        bounds = self._bounds(POOLS[COLUMNS[column]], strict=False)
        value = values[max(math.ceil(share * len(values)) - 1, 0)] if values else None
        ranges = {"quantiles": [share], "value_ranges": [[bounds.get("min_value"), bounds.get("max_value")]]}
        rows = nans or self._ids(lambda row: row[column] is not None)
        return Expected({"column": column, "quantile_ranges": ranges}, not nans and within(value, bounds), rows=rows)

    def column_unique_value_count_to_be_between(self):
        column, bounds = self._column(), self._bounds([1, 2, 3])
        rows = self._ids(lambda row: row[column] is not None)
        return Expected({"column": column} | bounds, within(len(self._distinct(column)), bounds), rows=rows)

    def column_proportion_of_unique_values_to_be_between(self):
        column = self._column()
        return self._share(column, len(self._distinct(column)) / (len(self._values(column)) or 1))

    def column_proportion_of_non_null_values_to_be_between(self):
        column = self._column()
        share, nulls = len(self._values(column)) / len(self.rows), self._ids(lambda row: row[column] is None)
        return self._share(column, share, lambda bounds: share <= bounds.get("min_value", -1) and nulls)

    def column_distinct_values_to_be_in_set(self):
        return self._sets(True, False)

    def column_distinct_values_to_contain_set(self):
        return self._sets(False, True)

    def column_distinct_values_to_equal_set(self):
        return self._sets(True, True)

    def column_most_common_value_to_be_in_set(self):
        column, ties_okay = self._column(), self.rng.random() < 0.5
        members, first = self._members(column), statistics.multimode(self._values(column))
        passed = any(is_in(each, members) for each in first) and (ties_okay or len(first) == 1)
        kwargs = {"column": column, "value_set": self._written(column, members), "ties_okay": ties_okay}
        return Expected(kwargs, passed, rows=self._ids(lambda row: row[column] is not None))

    def column_kl_divergence_to_be_less_than(self):
        if is_binned := self.rng.random() < 0.4:
            column, edges = self._column("FLOAT64"), [-2, 0.5, 7]
            values, partition = self._values(column), {"bins": edges}
            counts = [sum(a <= x < b or x == b == 7 for x in values) for a, b in pairwise(edges)]
        else:
            values = self._values(column := self._column("STRING", "DATE", "NUMERIC", "INT64"))
            others = (each for each in POOLS[COLUMNS[column]] if each not in values[:1])
            partition = {"values": [*values[:1], *others][:2]}
            counts = [values.count(each) for each in partition["values"]]
        shares = [(count / len(values), weight) for count, weight in zip(counts, [0.75, 0.25], strict=True) if count]
        passed = bool(values) and sum(counts) == len(values) and sum(p * math.log(p / q) for p, q in shares) <= 0.3
        kwargs = {"column": column, "partition_object": partition | {"weights": [0.75, 0.25]}, "threshold": 0.3}
        nans = self._ids(lambda row: is_binned and is_nan(row[column]))
        return Expected(kwargs, passed, rows=nans or self._ids(lambda row: row[column] is not None))

    # Types that are queries

    def column_values_to_exist_in(self):
        column = self._column()
        other = self._column(COLUMNS[column])
        known = [row[other] for row in self.other_rows]
        return self._each_value(column, {"table": "marts.other", "other_column": other}, lambda x: is_in(x, known))

    def text_to_differ(self):
        column, text = self._column("STRING"), self.rng.choice([*POOLS["STRING"], "' OR TRUE --", "{batch}"])
        return self._row_wise({"column": column, "text": text}, lambda _: True, lambda row: row[column] != text)

    def type_max_to_have_few_copies(self):
        key, given = self._column(), self.rng.choice([{}, {"most": 2}, {"most": Decimal("0.5"), "less": -2}])
        groups = {repr(row[key]): self._ids(lambda other, row=row: is_in(row[key], [other[key]])) for row in self.rows}
        rows = [ids[0] for ids in groups.values() if len(ids) > given.get("most", 1) - given.get("less", 0)]
        return Expected({"key": key} | given, not rows, len(rows), rows)

    # The table

    def column_to_exist(self):
        column, index = self._column(), self.rng.randint(1, 3)
        return Expected({"column": column.upper(), "column_index": index}, ["id", *COLUMNS][index] == column)

    def column_type_to_be(self):
        return self._type("type_")

    def column_values_to_be_of_type(self):
        return self._type("type_")

    def column_values_to_be_in_type_list(self):
        return self._type("type_list")

    def table_column_count_to_be_between(self):
        bounds = self._bounds([11, 12, 13], strict=False)
        return Expected(bounds, within(len(COLUMNS) + 1, bounds))

    def table_column_count_to_equal(self):
        return Expected({"value": (count := self.rng.choice([11, 12]))}, count == len(COLUMNS) + 1)

    def table_columns_to_match_ordered_list(self):
        names = self.rng.choice([["id", *COLUMNS], [*COLUMNS, "id"], ["id", *COLUMNS, "more"]])
        return Expected({"column_list": names}, names == ["id", *COLUMNS])

    def table_columns_to_match_set(self):
        names, is_exact = self.rng.choice([[*COLUMNS, "ID"], [*COLUMNS], ["more"]]), self.rng.random() < 0.5
        return Expected(
            {"column_set": names, "exact_match": is_exact}, "ID" in names or ("at" in names and not is_exact)
        )

    def table_row_count_to_be_between(self):
        bounds = self._bounds([3, 5, 7])
        return Expected(bounds, within(len(self.rows), bounds), rows=self._ids(bool))

    def table_row_count_to_equal(self):
        count = len(self.rows) + self.rng.randint(0, 1)
        return Expected({"value": count}, count == len(self.rows), rows=self._ids(bool))

    def table_row_count_to_equal_other_table(self):
        most = self.rng.randint(2, 3)
        rows = self._ids(lambda row: row["id"] < most)
        return Expected({"other_table_name": "marts.pair", "row_condition": f"id < {most}"}, len(rows) == 2, rows=rows)

    def unexpected_rows_expectation(self):
        rows = self._ids(lambda row: row["date"] == date(2025, 3, 10))
        query = "SELECT * FROM {batch} -- today's\nWHERE `date` = @run_date;"
        return Expected({"unexpected_rows_query": query}, not rows, len(rows), rows)

    def query_results_to_match_comparison(self):
        column, last = self._column(), self.rng.choice([1, 1, 99])
        base, other = (
            Counter(repr(row[column]) for row in some) for some in (self.rows[1:], self.rows[:last] + self.rows[2:])
        )
        values = {repr(row[column]): row[column] for row in self.rows}
        sides = {"base_query": base - other, "comparison_query": other - base}
        select = f"SELECT `{column}` FROM marts.t AS other WHERE"
        kwargs = {
            "base_query": f"SELECT `{column}` FROM {{batch}} WHERE id > 0",
            "comparison_query": f"{select} id < {last} UNION ALL {select} id > 1",
        }
        rows = [(side, values[each]) for side, only in sides.items() for each in only.elements()]
        return Expected(kwargs, not rows, max(each.total() for each in sides.values()), rows)
