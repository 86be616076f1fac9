"""What reaches a value: the stored columns that it comes from, and those that only decide it."""

from typing import NamedTuple

from martflow.sql.names import TableName

ELEMENT, UNSURE = "unnest", "?"
"""Steps that no function makes: taking an array's elements, and a way that cannot be followed."""
UNLISTED = "*"
"""At the end of a path, it stands for the columns or fields whose names are not known."""


class Origin(NamedTuple):
    table: TableName
    path: tuple[str, ...] = ()
    """Of a column or a nested field, in lower case. Empty for the table's choice of rows."""

    @property
    def named(self) -> "Origin":
        """As far as its path is known."""
        return Origin(self.table, self.path[:-1]) if self.path[-1:] == (UNLISTED,) else self

    def at(self, name: str) -> "Origin":
        return Origin(self.table, (*self.named.path, name.lower()))


class Reach(NamedTuple):
    """In `SELECT SUM(a) FROM t WHERE b`, the sum has the value `a`, the decider `b` and the step `sum`."""

    values: frozenset[Origin] = frozenset()
    """It is computed from these."""
    copies: frozenset[Origin] = frozenset()
    """It can hold their values unchanged, if only in some rows, as after a COALESCE or a UNION."""
    deciders: frozenset[Origin] = frozenset()
    """These choose the rows or the elements that it is taken from."""
    doubts: frozenset[Origin] = frozenset()
    """These may change it, in a way that cannot be followed."""
    steps: frozenset[str] = frozenset()
    """The functions, operators and constants that went into it. None if it passes through unchanged."""

    def __bool__(self) -> bool:
        return self is not NOTHING and any(self)

    def __or__(self, other: "Reach") -> "Reach":
        return together(self, other)

    @property
    def sure(self) -> frozenset[Origin]:
        """A change to any of these can change it."""
        return self.values | self.deciders

    @property
    def deciding(self) -> "Reach":
        """The same columns, as they reach what this value chooses."""
        return Reach(deciders=self.sure, doubts=self.doubts) if self.values or self.copies or self.steps else self

    @property
    def doubtful(self) -> "Reach":
        """The same columns, where the way from here cannot be followed."""
        return Reach(copies=self.copies, doubts=self.sure | self.doubts, steps=frozenset([UNSURE])) if self else self

    def computed(self, *steps: str) -> "Reach":
        """Of a new value that is made from this one."""
        return Reach(self.values, frozenset(), self.deciders, self.doubts, self.steps.union(steps)) if self else self

    def with_step(self, step: str) -> "Reach":
        return self | Reach(steps=frozenset([step])) if self else self

    def at(self, name: str) -> "Reach":
        """Of a member that is known only by being used."""
        if not self:
            return self
        member = self._replace(copies=frozenset(each.at(name) for each in self.copies))
        if self.steps - {ELEMENT}:
            return member
        return member._replace(values=frozenset(each.at(name) for each in self.values), steps=frozenset())


NOTHING = Reach()


def together(*reaches: Reach) -> Reach:
    found = [each for each in reaches if each is not NOTHING]
    return Reach(*map(frozenset.union, *found)) if found[1:] else found[0] if found else NOTHING
