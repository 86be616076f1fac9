"""What a write would do to the columns of an incremental mart's table. A run and `check` both ask here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from martflow.project.marts import Mart
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName, quoted
from martflow.warehouse.protocol import TableInfo
from martflow.warehouse.schema_change import loses_digits, partitioning_changes, refused_changes


@dataclass(frozen=True)
class ColumnChange:
    mart: Mart
    table: TableInfo
    new: Sequence[Field] | None
    """The query's columns. None before it has run."""
    swapped: Collection[str] = ()
    """The entries of `swaps` that have been made, which no name can tell."""

    @cached_property
    def renames(self) -> dict[str, str]:
        """The stored columns that still have to get their new names. All get them at once."""
        wanted: dict[str, str] = {}
        # Where two columns lead to one name, the nearer gets it.
        for path in sorted(filter(None, map(self._path_of, self.table.fields)), key=len):
            if path[-1].lower() not in map(str.lower, wanted.values()):
                wanted[path[0]] = path[-1]
        while blocked := [old for old, new in wanted.items() if self._stays(new, wanted)]:
            wanted = {old: new for old, new in wanted.items() if old not in blocked}
        return wanted

    def _path_of(self, field: Field) -> list[str]:
        """Its names one after another, up to one that the query gives. Empty if there is no such other name."""
        mapping, path = _mapping(self.mart), [field.name]
        while (name := mapping.pop(path[-1].lower(), None)) and f"{path[-1]}:{name}".lower() not in self.swapped:
            path.append(name)
            if self._is_given(name):
                return path if name.lower() != field.name.lower() else []
        return []

    def _is_given(self, name: str) -> bool:
        if self.new is not None:
            return find_field(self.new, name) is not None
        return name.lower() not in _mapping(self.mart) or find_field(self.table.fields, name) is not None

    def _stays(self, name: str, renames: Mapping[str, str]) -> bool:
        """Whether a stored column has that name, and keeps it."""
        field = find_field(self.table.fields, name)
        return field is not None and field.name not in renames

    @cached_property
    def stored(self) -> list[Field]:
        """The table's columns, under their new names."""
        return [replace(each, name=self.renames.get(each.name, each.name)) for each in self.table.fields]

    def stored_rows(self, table: TableName) -> str:
        """What follows FROM to read the table with those names."""
        if not self.renames:
            return quoted(table)
        pairs = zip(self.table.fields, self.stored, strict=True)
        columns = ", ".join(f"old.{quoted(old.name)} AS {quoted(new.name)}" for old, new in pairs)
        return f"(SELECT {columns} FROM {quoted(table)} AS old)"

    @property
    def _successors(self) -> list[tuple[Field, Field | None]]:
        return [(each, find_field(self.new or (), each.name)) for each in self.stored]

    @property
    def dropped(self) -> list[str]:
        return [old.name for old, new in self._successors if new is None]

    @property
    def changes_values(self) -> bool:
        """Whether a name will stand for other values in the earlier rows."""
        is_swapped = any(find_field(self.table.fields, name) for name in self.renames.values())
        return is_swapped or any(new and loses_digits(old, new) for old, new in self._successors)

    @property
    def is_any(self) -> bool:
        old, new = (
            {(each.name.lower(), each.declared_type.lower()) for each in side}
            for side in (self.table.fields, self.new or ())
        )
        return bool(self.renames) or old != new

    def refusals(self) -> Iterator[str]:
        table = self.table
        before = table.partition_by
        if before and not table.partitioned:  # Locally a partition is only a name.
            before = self.renames.get(before, before)
        if before is not None:
            yield from partitioning_changes(self.mart, before, table.partition_unit)
        if lacking := [name for name in self.mart.mode.added_columns if not find_field(self.stored, name)]:
            yield f"the table has no column {lacking[0]}, which mode {self.mart.mode.name} needs for its earlier rows"
        for name in sorted({*self.renames, *self.dropped} & table.fixed_columns.keys()):
            yield f"the table is {table.fixed_columns[name]} by {name}, which BigQuery can neither rename nor drop"
        yield from refused_changes(self.mart, self.stored, self.new or ())


def _mapping(mart: Mart) -> dict[str, str]:
    return {old.lower(): new for old, new in mart.settings.renamed_columns.items()}


def swaps(mart: Mart, columns: Sequence[Field]) -> tuple[str, ...]:
    """The entries of `renamed_columns` that form a circle among these columns, each as old:new."""
    mapping = {old: new.lower() for old, new in _mapping(mart).items() if find_field(columns, old)}
    while ends := [old for old, new in mapping.items() if new not in mapping or old not in mapping.values()]:
        mapping = {old: new for old, new in mapping.items() if old not in ends}
    return tuple(sorted(f"{old}:{new}" for old, new in mapping.items()))


def one_by_one(renames: Mapping[str, str]) -> list[tuple[str, str]]:
    """Steps in which no new name is still in use."""
    in_use = {name.lower() for name in renames}
    aside = {old: f"martflow_renamed_{n}" for n, (old, new) in enumerate(renames.items()) if new.lower() in in_use}
    first = [(old, aside.get(old, new)) for old, new in renames.items()]
    return [*first, *((name, renames[old]) for old, name in aside.items())]
