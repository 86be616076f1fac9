"""Which partitions a statement reads, from ZetaSQL's analysis of it.

A filter goes down to a table as far as docs/querying-partitioned-tables lets it: it must compare the partitioning
column with constants. A filter here is a function of a row, and a row is a function from a column's id to its value.
"""

import operator
from datetime import UTC, date, datetime, timedelta

from tests.strict.statements import find

UNKNOWN = object()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COMPARISONS = {
    "$equal": operator.eq,
    "$not_equal": operator.ne,
    "$less": operator.lt,
    "$less_or_equal": operator.le,
    "$greater": operator.gt,
    "$greater_or_equal": operator.ge,
}
_DAY = 3  # In ZetaSQL's DateTimestampPart.


def opened(node):
    """Its kind, and its fields with those of its base classes."""
    kind = ""
    while len(node) == 1 and (key := next(iter(node))).endswith("_node"):
        kind, node = key.removeprefix("resolved_").removesuffix("_node"), node[key]
    fields = {}
    while node:
        fields, node = node | fields, node.get("parent")
    fields.pop("parent", None)
    return kind, fields


def _id(column):
    return column["column_id"]


class Pruning:
    def __init__(self, statement, parameters):
        self._parameters = {each["name"]: _parameter(each) for each in parameters}
        entries = (opened(each)[1] for listed in find(statement.tree, "with_entry_list") for each in listed)
        self._named = {each["with_query_name"]: each["with_subquery"] for each in entries}
        self.scans = []
        """Each read of a table: the scan's fields, and the filters that reach it."""
        self.target = None
        """The same, for the table that DML changes."""
        self._statement(*opened(statement.tree))

    def _statement(self, kind, fields):
        if kind in ("delete_stmt", "update_stmt"):
            self.target = (opened(fields["table_scan"])[1], [self._filter(fields["where_expr"])])
        elif kind == "merge_stmt":
            self.target = (opened(fields["table_scan"])[1], self._of_a_merge(fields))
        self._parts({key: value for key, value in fields.items() if key != "table_scan"})

    def _of_a_merge(self, fields):
        clauses = [opened(each)[1] for each in fields["when_clause_list"]]
        by_source = [each for each in clauses if each["match_type"] == "NOT_MATCHED_BY_SOURCE"]
        if not by_source:
            return [self._filter(fields["merge_expr"])]
        if self.value(fields["merge_expr"], lambda _: UNKNOWN) is False and len(by_source) == 1:
            return [self._filter(each["match_expr"]) for each in by_source if "match_expr" in each]
        return []

    def _parts(self, node):
        """Visits the outermost scans within, with no filter."""
        if isinstance(node, dict) and len(node) == 1 and next(iter(node)).endswith("_scan_node"):
            self._scan(node, [])
        elif isinstance(node, dict | list):
            for each in node.values() if isinstance(node, dict) else node:
                self._parts(each)

    def _filter(self, condition):
        return lambda row: self.value(condition, row)

    def _scan(self, node, filters):
        kind, fields = opened(node)
        ids = list(map(_id, fields.get("column_list", ())))
        if kind == "table_scan":
            self.scans.append((fields, filters))
        elif kind == "with_scan":
            self._scan(fields["query"], filters)
        elif kind == "with_ref_scan":
            query = self._named[fields["with_query_name"]]
            self._renamed(query, filters, ids, opened(query)[1].get("column_list", ()))
        elif kind == "set_operation_scan":
            for item in (opened(each)[1] for each in fields["input_item_list"]):
                self._renamed(item["scan"], filters, ids, item["output_column_list"])
        elif kind == "join_scan":
            self._join(fields, filters)
        else:
            if "input_scan" in fields:
                self._scan(fields["input_scan"], self._below(kind, fields, filters))
            self._parts([value for key, value in fields.items() if key != "input_scan"])

    def _renamed(self, node, filters, ids, columns):
        inner = dict(zip(ids, map(_id, columns), strict=False))
        self._scan(node, _through(filters, lambda row, key: row(inner[key]) if key in inner else UNKNOWN))

    def _below(self, kind, fields, filters):
        if kind == "filter_scan":
            return [*filters, self._filter(fields["filter_expr"])]
        if kind in ("project_scan", "aggregate_scan") and "grouping_set_list" not in fields:
            computed = (opened(each)[1] for each in (*fields.get("expr_list", ()), *fields.get("group_by_list", ())))
            made = {_id(each["column"]): each["expr"] for each in computed}
            return _through(filters, lambda row, key: self.value(made[key], row) if key in made else row(key))
        if kind == "analytic_scan":
            keys = [set(find(each.get("partition_by", {}), "column_id")) for each in fields["function_group_list"]]
            return _through(filters, lambda row, key: row(key) if all(key in each for each in keys) else UNKNOWN)
        return filters if kind in ("array_scan", "order_by_scan") else []

    def _join(self, fields, filters):
        """A filter passes along the equalities of the join, and never into a side that NULLs can stand in for."""
        kind, condition = fields.get("join_type", "INNER"), fields.get("join_expr")
        equal = {one: other for pair in _equalities(condition) for one, other in (pair, pair[::-1])}
        for side, is_kept in (("left_scan", kind in ("LEFT", "FULL")), ("right_scan", kind in ("RIGHT", "FULL"))):
            own = set(map(_id, opened(fields[side])[1].get("column_list", ())))
            may_be_null = kind == "FULL" or (kind != "INNER" and not is_kept)

            def seen(row, key, own=own, is_kept=is_kept, may_be_null=may_be_null):
                if key in own:
                    return UNKNOWN if may_be_null else row(key)
                return row(equal[key]) if key in equal and not is_kept else UNKNOWN

            joined_by = [self._filter(condition)] if condition and not is_kept else []
            self._scan(fields[side], [*_through(filters, seen), *joined_by])
        self._parts(condition)

    def value(self, node, row):
        kind, fields = opened(node)
        if kind == "column_ref":
            return row(_id(fields["column"]))
        if kind == "literal":
            return _literal(fields["value"].get("value", {}))
        if kind == "parameter":
            return self._parameters[fields["name"]]
        if kind == "function_call":
            values = [self.value(each, row) for each in fields.get("argument_list", ())]
            return _called(fields["function"]["name"].rpartition(":")[2], values)
        return UNKNOWN


def may_pass(filters, key, value):
    """Whether a row with that value in that column can meet them all."""
    return all(each(lambda asked: value if asked == key else UNKNOWN) in (True, UNKNOWN) for each in filters)


def _through(filters, translate):
    return [lambda row, each=each: each(lambda key: translate(row, key)) for each in filters]


def _equalities(condition):
    kind, fields = opened(condition or {})
    name = fields["function"]["name"].rpartition(":")[2] if kind == "function_call" else ""
    arguments = [opened(each) for each in fields.get("argument_list", ())]
    if name == "$and":
        yield from (pair for each in fields["argument_list"] for pair in _equalities(each))
    elif name == "$equal" and all(kind == "column_ref" for kind, _ in arguments):
        yield tuple(_id(each["column"]) for _, each in arguments)


def _parameter(given):
    is_a_date = given["parameterType"]["type"] == "DATE"
    return date.fromisoformat(given["parameterValue"]["value"]) if is_a_date else UNKNOWN


def _literal(value):
    kind, held = next(iter(value.items()), (None, None))
    readers = {
        "date_value": lambda days: _EPOCH.date() + timedelta(days),
        "timestamp_value": datetime.fromisoformat,
        "int64_value": int,
        "bool_value": bool,
        "enum_value": int,
    }
    return None if kind is None else readers[kind](held) if kind in readers else UNKNOWN


def _called(name, values):
    if name in ("$and", "$or"):
        decisive = name == "$or"
        return next((each for each in (decisive, UNKNOWN, None) if any(each is one for one in values)), not decisive)
    if any(each is UNKNOWN for each in values):
        return UNKNOWN
    if name == "$is_null":
        return values[0] is None
    if None in values:
        return None
    if name in _COMPARISONS:
        return _COMPARISONS[name](*values)
    match name, values:
        case "$not", [value]:
            return not value
        case "$between", [value, low, high]:
            return low <= value <= high
        case "$in", [value, *others]:
            return value in others
        case "date", [datetime() as moment]:
            return moment.date()
        case "date", [date() as day]:
            return day
        case (("$add" | "$subtract"), [date() as day, int(count)]):
            return day + timedelta(count if name == "$add" else -count)
        case (("date_add" | "date_sub"), [date() as day, count, unit]) if unit == _DAY:
            return day + timedelta(count if name == "date_add" else -count)
    return UNKNOWN
