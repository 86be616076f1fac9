"""Bills a statement as Google's pages say: pricing#analysis_pricing_models, and dml-syntax#on-demand-query-size-calculation.

Which partitions DML changes is not known before it runs, so all that its condition can reach are billed.
"""

import math
from collections import defaultdict
from datetime import UTC, date, datetime

from tests.strict import rules
from tests.strict.pruning import Pruning, may_pass
from tests.strict.statements import find

_MEGABYTE = 2**20
LEAST = 10 * _MEGABYTE
"""For each table that a statement reads."""


class Meter:
    def __init__(self, emulator):
        self._emulator, self._scales = emulator, {}

    @property
    def is_on(self):
        """Until a table is enlarged, none passes the minimum, and so none need be measured."""
        return bool(self._scales)

    def enlarge(self, name, size):
        """The table counts as that many bytes now. Rows that come later, or are built from it, grow alike."""
        name = tuple(name.split("."))
        self._scales[name] = size / sum(sum(each["sizes"].values()) for each in self._partitions(name))

    def _partitions(self, name):
        return self._emulator.send("GET", "/sizes/" + "/".join(name))[1]

    def measure(self, statement, parameters, behind):
        """Sets what it reads of each table. `behind` gives that for some columns of a view."""
        tables = {".".join(name): (name, table) for name, table in statement.reads.items()}
        pruning, used, cells = Pruning(statement, parameters), statement.used_ids, defaultdict(dict)
        for scan, filters in pruning.scans:
            name, table = tables[scan["table"]["name"]]
            columns = [each["name"] for each in scan.get("column_list", ()) if each["column_id"] in used]
            if "view" in table and columns:
                for each, its in behind(table, columns).items():
                    cells[each] |= its
            elif columns:
                cells[name] |= self._cells(name, table, scan, filters, columns)
        if pruning.target and _bills_its_partitions(statement):
            scan, filters = pruning.target
            name, table = tables[scan["table"]["name"]]
            columns = [each["name"] for each in table["schema"]["fields"]]
            changed = self._cells(name, table, scan, filters, columns)
            cells[name] |= {("changed", *key): size for key, size in changed.items()}
        statement.cells = dict(cells)

    def _cells(self, name, table, scan, filters, columns):
        """The bytes of each column in each partition that is read."""
        by = rules.partition_columns(table)
        key = next((each["column_id"] for each in scan.get("column_list", ()) if each["name"].lower() in by), None)
        partitions = self._partitions(name) if table["type"] == "TABLE" and name in self._scales else ()
        return {
            (each["id"], column): each["sizes"].get(column, 0) * self._scales[name]
            for each in partitions
            if key is None or any(may_pass(filters, key, _value(text)) for text in each["values"])
            for column in columns
        }

    def hand_on(self, sources, target):
        if scale := max((self._scales.get(each, 0) for each in sources), default=0):
            self._scales[target] = scale


def _value(text):
    if text is None or len(text) == len("2025-01-31"):
        return text and date.fromisoformat(text)
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def _bills_its_partitions(statement):
    """A MERGE that only inserts does not, nor a DELETE of whole partitions."""
    if statement.verb == "MERGE":
        return set(find(statement.tree, "action_type")) != {"INSERT"}
    table = statement.reads[statement.target]
    by_date = {each["name"] for each in table["schema"]["fields"] if each["type"] == "DATE"}
    is_daily = (table.get("timePartitioning") or {}).get("type") == "DAY"
    whole = {(".".join(statement.target), each) for each in by_date & rules.partition_columns(table) if is_daily}
    return statement.verb != "DELETE" or not statement.billed_columns <= whole


def processed(statement):
    return round(sum(sum(its.values()) for its in (statement.cells or {}).values()))


def billed(statement):
    if statement.noun in ("VIEW", "ROUTINE"):
        return 0
    if statement.cells is None:
        return LEAST * len({table for table, _ in statement.billed_columns})
    return sum(max(LEAST, math.ceil(sum(its.values()) / _MEGABYTE) * _MEGABYTE) for its in statement.cells.values())
