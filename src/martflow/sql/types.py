"""BigQuery's types, and how they combine."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlglot import exp

from martflow.sql.reach import NOTHING, UNSURE, Reach, together

Member = tuple[str, "Type"]
"""A column or a field. Its name is empty if it has none."""


@dataclass(frozen=True)
class Type:
    """What is known of a value without running anything. A table is a struct."""

    name: str
    parts: tuple["Type", ...] = ()
    """The element of an array, or the members of a struct."""
    names: tuple[str, ...] = ()
    """Of a struct's members."""
    is_open: bool = field(default=False, compare=False)
    """It may have more members than these, in any order, so no name is a mistake."""
    literal: bool = field(default=False, compare=False)
    """A literal gives way to the type of what it meets."""
    reach: Reach = field(default=NOTHING, compare=False)
    """For a table, that of its choice of rows. That of a struct or an array only decides its parts."""
    rest: Reach = field(default=NOTHING, compare=False)
    """The reach of the members that are not known."""

    @cached_property
    def total(self) -> Reach:
        """The reach of any part. Putting values into a struct or an array is a step."""
        total = together(self.reach, self.rest, *[part.total for part in self.parts])
        return total.with_step(self.name.lower()) if self.parts and not self.reach.values else total

    @cached_property
    def _by_name(self) -> dict[str, list["Type"]]:
        found: dict[str, list[Type]] = {}
        for name, member in zip(self.names, self.parts, strict=False):
            found.setdefault(name.lower(), []).append(member)
        return found

    @property
    def members(self) -> list[Member]:
        return list(zip(self.names, self.parts, strict=False))

    @property
    def keys(self) -> list[str]:
        """The names of the members, with the label that BigQuery shows for a field that has none."""
        return [name or f"_field_{number}" for number, name in enumerate(self.names, start=1)]

    @property
    def element(self) -> "Type":
        return self.parts[0].reached(self.reach.deciding) if self.name == "ARRAY" else unknown(self.total)

    def named(self, name: str) -> list["Type"]:
        return self._by_name.get(name.lower(), [])

    def member(self, name: str) -> "Type | None":
        """None only if it certainly has no such member. An array has those of its elements, as arrays."""
        if found := self.named(name):
            first = found[0].settled().reached(self.reach.deciding)
            return first if len(found) == 1 else first.reached(*(other.total for other in found[1:]))
        if self.name == "ARRAY":
            inner = self.element.member(name)
            return array_of(inner) if inner and inner.name != "ARRAY" else inner
        if self.name == "JSON":
            return self.mapped(lambda reach: reach.computed(name))
        return self.unlisted(name) if self.is_open or self in (UNKNOWN, NULL) else None

    def unlisted(self, name: str) -> "Type":
        """A member that is known only by being used."""
        rest = self.rest.at(name)
        if len(rest.values) > 1 and not rest.steps:  # Any of several tables may have it.
            rest = rest.deciding._replace(copies=rest.copies).with_step(UNSURE)
        return unknown(self.reach.deciding if self.name == "STRUCT" else self.reach.at(name), rest)

    def without(self, names: Iterable[str]) -> "Type":
        dropped = {name.lower() for name in names}
        return self.with_members(each for each in self.members if each[0].lower() not in dropped) if dropped else self

    def with_members(self, members: Iterable[Member]) -> "Type":
        new = struct_of(members)
        return replace(self, parts=new.parts, names=new.names)

    def settled(self) -> "Type":
        return replace(self, literal=False) if self.literal else self

    def reached(self, *reaches: Reach) -> "Type":
        reach = together(self.reach, *reaches)
        return self if reach == self.reach else replace(self, reach=reach)

    def mapped(self, change: Callable[[Reach], Reach]) -> "Type":
        """The same, with the reach of every part changed."""
        parts = tuple([part.mapped(change) for part in self.parts])
        rest = change(self.rest) if self.is_open else self.rest
        return Type(self.name, parts, self.names, self.is_open, self.literal, change(self.reach), rest)

    @property
    def deciding(self) -> "Type":
        """The same, where its values are only compared."""
        return self.mapped(lambda reach: reach.deciding) if self.total else self

    def is_same(self, other: "Type") -> bool:
        """Unlike ==, this compares all that is known."""
        own, others = ((each.is_open, each.literal, each.reach, each.rest) for each in (self, other))
        return self == other and own == others and all(map(Type.is_same, self.parts, other.parts))


UNKNOWN = Type("UNKNOWN", is_open=True)
NULL, BOOL, STRING, BYTES, JSON, INTERVAL = map(Type, ("NULL", "BOOL", "STRING", "BYTES", "JSON", "INTERVAL"))
INT64, NUMERIC, BIGNUMERIC, FLOAT64 = NUMBERS = tuple(map(Type, ("INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64")))
DATE, DATETIME, TIMESTAMP, TIME = TEMPORAL = tuple(map(Type, ("DATE", "DATETIME", "TIMESTAMP", "TIME")))

_PARSED = {
    **dict.fromkeys(exp.DataType.INTEGER_TYPES, INT64),
    **dict.fromkeys(exp.DataType.TEXT_TYPES, STRING),
    **dict.fromkeys(exp.DataType.FLOAT_TYPES, FLOAT64),
    **dict.fromkeys((exp.DType.BINARY, exp.DType.VARBINARY), BYTES),
    **dict.fromkeys((exp.DType.DATETIME, exp.DType.TIMESTAMP), DATETIME),
    exp.DType.TIMESTAMPTZ: TIMESTAMP,
    exp.DType.DECIMAL: NUMERIC,
    exp.DType.BIGDECIMAL: BIGNUMERIC,
    exp.DType.BOOLEAN: BOOL,
    exp.DType.DATE: DATE,
    exp.DType.TIME: TIME,
    exp.DType.JSON: JSON,
    exp.DType.INTERVAL: INTERVAL,
    exp.DType.GEOGRAPHY: Type("GEOGRAPHY"),
    exp.DType.RANGE: Type("RANGE"),
}


def unknown(*reaches: Reach) -> Type:
    return UNKNOWN.reached(*reaches)


def array_of(element: Type) -> Type:
    return Type("ARRAY", (element,))


def struct_of(members: Iterable[Member]) -> Type:
    pairs = list(members)
    return Type("STRUCT", tuple([kind for _, kind in pairs]), tuple([name for name, _ in pairs]))


def side_by_side(*tables: Type) -> Type:
    return Type(
        "STRUCT",
        tuple([part for table in tables for part in table.parts]),
        tuple([name for table in tables for name in table.names]),
        is_open=any(table.is_open for table in tables),
        reach=together(*[table.reach for table in tables]),
        rest=together(*[table.rest for table in tables]),
    )


def written_type(node: exp.Expr | exp.DType | str | None) -> Type:
    if isinstance(node, str):
        node = exp.DataType.build(node, dialect="bigquery")
    if isinstance(node, exp.DType):
        return _PARSED.get(node, UNKNOWN)
    if not isinstance(node, exp.DataType):
        return UNKNOWN
    if node.this == exp.DType.ARRAY:
        return array_of(written_type(next(iter(node.expressions), None)))
    if node.this == exp.DType.STRUCT:
        return struct_of(
            (each.name, written_type(each.kind)) if isinstance(each, exp.ColumnDef) else ("", written_type(each))
            for each in node.expressions
        )
    return _PARSED.get(node.this, UNKNOWN)


def supertype(types: Iterable[Type]) -> Type:
    """The type in which values meet: the branches of a CASE, the operands of +, the sides of a UNION."""
    given = list(types)
    kinds = [kind for kind in given if kind.name != "NULL"] or [NULL]
    if all(kind is kinds[0] for kind in kinds):
        met = kinds[0]
    elif any(kind.name == "ARRAY" for kind in kinds):
        met = array_of(supertype(kind.element for kind in kinds))
    elif any(kind.name == "STRUCT" for kind in kinds):
        met = _by_position(*kinds)
    else:
        met = _common_scalar(kinds).reached(*(kind.total for kind in kinds))
    return met.reached(*(kind.reach for kind in given))


def _common_scalar(kinds: Sequence[Type]) -> Type:
    firm = [kind for kind in kinds if not kind.literal]
    if UNKNOWN in kinds:
        return next((kind for kind in firm if kind not in (UNKNOWN, INT64, NUMERIC)), UNKNOWN)
    if all(kind in NUMBERS for kind in kinds):
        widest = max(firm if NUMERIC in firm or BIGNUMERIC in firm else kinds, key=NUMBERS.index)
        return widest.settled() if firm else widest
    names = {kind.name for kind in firm or kinds}
    return (firm or kinds)[0] if len(names) == 1 else DATETIME if names == {"DATE", "DATETIME"} else UNKNOWN


def _by_position(first: Type, *others: Type) -> Type:
    """Structs, or the rows of tables. The first one names the members."""
    if not any(each.is_open or len(each.parts) != len(first.parts) for each in (first, *others)):
        return replace(first, parts=tuple(map(supertype, zip(*(each.parts for each in (first, *others)), strict=True))))
    # Which member meets which is not known.
    members = (replace(each, reach=NOTHING) if each.name == "STRUCT" else each for each in others)
    inside = together(*(each.total for each in members)).doubtful
    parts = tuple(supertype((part, unknown(inside))) for part in first.parts)
    return replace(first, parts=parts, rest=first.rest | inside if first.is_open else NOTHING)


def _of_shards(pair: Sequence[Type]) -> Type:
    """The fields of a struct may differ between shards too."""
    one, other = pair
    if one.name == other.name == "ARRAY":
        return array_of(_of_shards((one.element, other.element)))
    return by_name(one, other) if one.names and other.names else supertype(pair)


def by_name(first: Type, second: Type, merge: Callable[[Sequence[Type]], Type] = _of_shards) -> Type:
    """The rows of two tables, whose columns pair up by name."""

    def column(table: Type, name: str) -> Type:
        return next(iter(table.named(name)), table.unlisted(name) if table.is_open else NULL)

    names = filter(None, (*first.names, *second.without(first.names).names))
    merged = ((name, merge((column(first, name), column(second, name)))) for name in names)
    return side_by_side(first, second).with_members(merged)
