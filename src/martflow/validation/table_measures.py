"""Expectations about a table's columns, its size, or the results of queries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations, zip_longest

from martflow.problems import WarehouseError, counted, listed
from martflow.sql.recursion import enclosed, under_one_clause
from martflow.validation.columns import one_nan
from martflow.validation.measures import Aggregate, Measure, Measurement, Rule
from martflow.validation.wording import shown
from martflow.warehouse.protocol import Rows

MOST_COMPARED = 200


def of_type(rule: Rule) -> Measure:
    """Great Expectations knows the types of its own engines only."""
    passed = rule.column.type in (rule.arguments.get("type_list") or [rule.arguments.get("type_")])
    return Measure([], lambda: Measurement({}, shown(rule.column.type), passed=passed))


def of_columns(rule: Rule) -> Measure:
    given, names = rule.arguments, [each.name for each in rule.subject.fields]
    metrics = {"table.columns": names, "table.column_count": len(names)}
    if rule.kind.endswith("to_exist"):
        place = f"it is column {names.index(given['column'])}" if given["column"] in names else None
        observed = "the column is not there" if place is None else "the column is there"
        found = Measurement(metrics, place if place and given["column_index"] is not None else observed)
    elif "count" in rule.kind:
        found = Measurement(metrics, shown(len(names)), value=len(names))
    else:
        expected = list(given.get("column_list") or given.get("column_set") or ())
        found = Measurement(metrics, _changes(expected, names, "ordered" in rule.kind) or shown(names))
    return Measure([], lambda: found)


def _changes(expected: Sequence[str], found: Sequence[str], in_order: bool) -> str:
    changes = {
        "added": [name for name in found if name not in expected],
        "removed": [name for name in expected if name not in found],
    }
    kept = [name for name in expected if name in found]
    if in_order and len(set(kept)) == len(kept):
        now = (name for name in found if name in expected)
        changes["in another place"] = [name for name, other in zip(now, kept, strict=True) if name != other]
    return "; ".join(f"{how}: {listed(names, most=50)}" for how, names in changes.items() if names)


def of_row_count(rule: Rule) -> Measure:
    def alone(count: int) -> Measurement:
        return Measurement({"table.row_count": count}, shown(count), rule.select(), count)

    def with_other(count: int, other: int) -> Measurement:
        metrics = {"table.row_count.self": count, "table.row_count.other": other}
        return Measurement(metrics, shown({"self": count, "other": other}), rule.select())

    if other_rows := rule.arguments.get("other_table_name"):
        return Measure([rule.count(), Aggregate("COUNT(*)", other_rows)], with_other)
    return Measure([rule.count()], alone)


def of_unexpected_rows(rule: Rule) -> Measure:
    query = rule.arguments["unexpected_rows_query"]

    def finish(count: int) -> Measurement:
        metrics = {"unexpected_rows_query.row_count": count, "unexpected_rows_query.table": []}
        return Measurement(metrics, counted(count, "row"), query, count, count, sampled=())

    return Measure([count_of(query)], finish)


def count_of(query: str) -> Aggregate:
    clause, (rest,) = under_one_clause([query])
    return Aggregate("COUNT(*)", f"({rest})", clause)


def of_comparison(rule: Rule) -> Measure:
    queries = {side: rule.arguments[f"{side}_query"] for side in ("base", "comparison")}

    def finish(*results: Rows) -> Measurement:
        if any(len(each.values) > MOST_COMPARED for each in results):
            raise WarehouseError(
                f"a query gave over {MOST_COMPARED} rows, and Great Expectations compares no more. "
                "Aggregate them, or use EXCEPT DISTINCT in an unexpected_rows_expectation."
            )
        base, other = ([tuple(map(one_nan, row)) for row in each.values] for each in results)
        if any(isinstance(value, list | dict) for row in (*base, *other) for value in row):
            raise WarehouseError("arrays, structs and JSON cannot be compared. Put them in TO_JSON_STRING().")
        only = [Counter(base) - Counter(other), Counter(other) - Counter(base)]
        count = max(each.total() for each in only)
        by_side = [
            [f"only in {side}_query: {shown(dict(zip(result.columns, row, strict=True)))}" for row in rows.elements()]
            for side, result, rows in zip(queries, results, only, strict=True)
        ]
        # The two sides of a difference stand together once each side is sorted.
        samples = [row for pair in zip_longest(*map(sorted, by_side)) for row in pair if row]
        metrics = {
            "base_query.table": [dict(enumerate(row)) for row in base],
            "comparison_query.data_source_table": [dict(enumerate(row)) for row in other],
        }
        observed = counted(count, "unexpected row")
        return Measurement(metrics, observed, _differing_rows(queries), count, count, samples=samples)

    limited = [enclosed(each, "SELECT * FROM (", f") LIMIT {MOST_COMPARED + 1}") for each in queries.values()]
    return Measure([], finish, limited)


def _differing_rows(queries: Mapping[str, str]) -> str:
    """Copies of a row are numbered, since EXCEPT DISTINCT would not see that one side has more."""
    numbered = "ROW_NUMBER() OVER (PARTITION BY TO_JSON_STRING(martflow_row)) AS copy_number"
    clause, plain = under_one_clause(list(queries.values()))
    # A query may have a WITH of its own, which BigQuery takes in no definition of a recursive clause.
    rows = {
        side: f"SELECT *, {numbered} FROM ({sql}) AS martflow_row" for side, sql in zip(queries, plain, strict=True)
    }
    return clause + " UNION ALL ".join(
        f"SELECT '{side}_query' AS only_in, * EXCEPT (copy_number) FROM ({rows[side]} EXCEPT DISTINCT {rows[other]})"
        for side, other in permutations(queries)
    )
