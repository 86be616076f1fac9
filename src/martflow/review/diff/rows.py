"""Compares the rows of two tables in one query, which reads each of them once.

Every value becomes its JSON text, so NULL and NaN equal themselves, and arrays, structs and JSON can be grouped.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.warehouse.protocol import Rows

COUNTS = ("before", "after", "added", "removed", "changed")
MOST_EXAMPLES = 3
_NOT_CAST = ("JSON", "BYTES", "GEOGRAPHY")


class Side(NamedTuple):
    table: TableName
    fields: Sequence[Field]
    """Those that both sides have, in the same order."""
    condition: str
    """On its rows, as `t`."""


class Example(NamedTuple):
    """Values are JSON texts, or NULL."""

    change: str
    row: Mapping[str, str]
    """The key of a changed row, and the whole of any other."""
    values: Mapping[str, tuple[str, str]] = {}
    """Before and after."""


@dataclass(frozen=True)
class RowChanges:
    before: int
    after: int
    added: int
    removed: int
    changed: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)
    examples: Sequence[Example] = ()
    repeated_keys: int = 0
    """If there are any, rows cannot be paired, and `changed` means nothing."""

    @property
    def are_equal(self) -> bool:
        return not (self.added or self.removed or self.changed)


@dataclass(frozen=True)
class RowComparison:
    before: Side
    after: Side
    key: Sequence[int]
    """Places among the fields. With none, whole rows are compared."""
    with_examples: bool
    digits: int | None = None

    def run(self, select: Callable[[str], Rows]) -> RowChanges:
        (found,) = select(self._sql()).as_dicts()
        names = [each.name for each in self.after.fields]
        return RowChanges(
            **{name: int(found[f"rows_{name}"] or 0) for name in COUNTS},
            by_column={names[place]: count for place in self._compared if (count := found[f"changed_{place}"])},
            examples=[
                self._example(change, texts)
                for change in ("changed", "added", "removed")
                for texts in json.loads(f"[{found.get(f'examples_{change}') or ''}]")
            ],
            repeated_keys=found["repeated_keys"] if self.key else 0,
        )

    @property
    def _grouped(self) -> Sequence[int]:
        return self.key or range(len(self.after.fields))

    @property
    def _compared(self) -> list[int]:
        return sorted(set(range(len(self.after.fields))) - set(self._grouped))

    def _sql(self) -> str:
        keys = [f"c{place}" for place in self._grouped]
        pairs = [
            f"MAX(IF(side = {side}, c{place}, '')) AS {name}{place}"
            for place in self._compared
            for side, name in enumerate("ba")
        ]
        differs = [f"b{place} != a{place}" for place in self._compared]
        is_paired = "n_before = 1 AND n_after = 1"
        tests = {
            "changed": f"{is_paired} AND ({' OR '.join(differs) or 'FALSE'})",
            "added": "n_after > n_before",
            "removed": "n_before > n_after",
        }
        measures = [
            "SUM(n_before) AS rows_before, SUM(n_after) AS rows_after",
            "SUM(GREATEST(n_after - n_before, 0)) AS rows_added, SUM(GREATEST(n_before - n_after, 0)) AS rows_removed",
            f"COUNTIF({tests['changed']}) AS rows_changed, COUNTIF(n_before > 1 OR n_after > 1) AS repeated_keys",
            *(f"COUNTIF({is_paired} AND b{place} != a{place}) AS changed_{place}" for place in self._compared),
        ]
        if self.with_examples and keys:
            row = ", ".join([*keys, *(f"{name}{place}" for place in self._compared for name in "ba")])
            measures += (
                f"STRING_AGG(IF({test}, TO_JSON_STRING([{row}]), NULL), ',' "
                f"ORDER BY {', '.join(keys)} LIMIT {MOST_EXAMPLES}) AS examples_{change}"
                for change, test in tests.items()
            )
        counts = ["COUNTIF(side = 0) AS n_before", "COUNTIF(side = 1) AS n_after"]
        return (
            f"SELECT {', '.join(measures)} FROM (SELECT {', '.join([*keys, *counts, *pairs])} "
            f"FROM ({self._texts(0, self.before, self.after)} UNION ALL {self._texts(1, self.after, self.before)})"
            f"{' GROUP BY ' * bool(keys)}{', '.join(keys)})"
        )

    def _texts(self, number: int, side: Side, other: Side) -> str:
        columns = (
            f", {self._text(own, theirs)} AS c{place}"
            for place, (own, theirs) in enumerate(zip(side.fields, other.fields, strict=True))
        )
        return f"SELECT {number} AS side{''.join(columns)} FROM {quoted(side.table)} AS t WHERE {side.condition}"

    def _text(self, own: Field, theirs: Field) -> str:
        column = f"t.{quoted(own.name)}"
        value = self._comparable(column, own, theirs)
        if own.mode == "REPEATED":
            return f"IF(ARRAY_LENGTH({column}) > 0, TO_JSON_STRING({value}), '[]')"  # A table stores NULL as [].
        return f"IF({column} IS NULL, 'NULL', TO_JSON_STRING({value}))"

    def _comparable(self, value: str, own: Field, theirs: Field, depth: int = 0) -> str:
        is_retyped = own.declared_type != theirs.declared_type
        if own.mode == "REPEATED" or own.type == "STRUCT":
            is_alike = (own.mode == "REPEATED") == (theirs.mode == "REPEATED") and bool(own.fields) == bool(
                theirs.fields
            )
            is_taken_apart = is_alike and (is_retyped or (self.digits and _has_floats(own)))
            return self._part_by_part(value, own, theirs, depth) if is_taken_apart else value
        if own.type == "FLOAT64":
            value = f"({value} + 0)"  # -0 is 0.
            if self.digits and not is_retyped:
                value = f"SAFE_CAST(FORMAT('%.{self.digits - 1}e', {value}) AS FLOAT64)"
        if own.type == "GEOGRAPHY":
            return f"ST_ASTEXT({value})"
        # So 5 and '5' are one value, in a column that is retyped.
        return f"CAST({value} AS STRING)" if is_retyped and own.type not in _NOT_CAST else value

    def _part_by_part(self, value: str, own: Field, theirs: Field, depth: int) -> str:
        """A struct is compared as a row is: by name, in the fields that both sides have."""
        if own.mode == "REPEATED":
            each, place = f"martflow_element{depth}", f"martflow_place{depth}"
            element = self._comparable(each, replace(own, mode="NULLABLE"), replace(theirs, mode="NULLABLE"), depth + 1)
            return f"ARRAY(SELECT {element} FROM UNNEST({value}) AS {each} WITH OFFSET AS {place} ORDER BY {place})"
        parts = []
        for part in sorted(own.fields, key=lambda each: each.name.lower()):
            if twin := find_field(theirs.fields, part.name):
                comparable = self._comparable(f"{value}.{quoted(part.name)}", part, twin, depth)
                parts.append(f"{comparable} AS {quoted(min(part.name, twin.name))}")
        return f"IF({value} IS NULL, NULL, STRUCT({', '.join(parts) or 'TRUE AS is_filled'}))"

    def _example(self, change: str, texts: Sequence[str]) -> Example:
        names, rest = [each.name for each in self.after.fields], texts[len(self._grouped) :]
        key = {names[place]: text for place, text in zip(self._grouped, texts, strict=False)}
        pairs = {
            names[place]: (old, new) for place, old, new in zip(self._compared, rest[::2], rest[1::2], strict=True)
        }
        if change == "changed":
            return Example(change, key, {name: (old, new) for name, (old, new) in pairs.items() if old != new})
        return Example(change, key | {name: old or new for name, (old, new) in pairs.items()})


def _has_floats(column: Field) -> bool:
    return column.type == "FLOAT64" or any(map(_has_floats, column.fields))
