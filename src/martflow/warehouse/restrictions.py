"""Which columns are restricted. A policy tag follows the values of its column, and so does the ban on showing them."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from martflow.problems import Location, WarehouseError, suggestion
from martflow.project.access_settings import UNRESTRICTED, Given, PolicyTag
from martflow.project.column_settings import ColumnPath, leaves_of, policy_tags_in
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.sql.fields import Field, of_fields
from martflow.sql.lineage import follow_columns, origins_of, stored
from martflow.sql.names import TableName
from martflow.sql.reach import UNSURE, Origin
from martflow.sql.types import UNKNOWN, Type
from martflow.warehouse.protocol import Describer, TableInfo, Warehouse
from martflow.warehouse.stop import Stop, StoppedError, TimedOutError

Describe = Callable[[TableName], TableInfo | None]
"""Takes a name as the files have it. Of a wildcard, it gives the last shard."""


class _Way(NamedTuple):
    """How a column comes about."""

    copies: frozenset[Origin]
    """The columns whose values it can hold unchanged."""
    origins: frozenset[Origin]
    """All that go into it."""


class Restrictions:
    def __init__(self, project: Project, describe: Describe) -> None:
        self._project, self._describe = project, describe
        self._infos: dict[TableName, TableInfo | None] = {}
        self._shapes: dict[TableName, Type] = {}
        self._has_any: dict[TableName, bool] = {}
        self._found: dict[TableName, dict[tuple[bool, ColumnPath], frozenset[str]]] = {}
        self._by_rows: dict[TableName, bool] = {}
        self._lock = threading.RLock()
        self.parents, self._query = cache(self._parents), cache(self._query_of)

    @classmethod
    def of(cls, project: Project, warehouse: Warehouse, stop: Stop) -> "Restrictions":
        return cls(project, lambda name: describe_in(warehouse, warehouse.placement, name, stop))

    def forget(self, name: TableName) -> None:
        with self._lock:
            for known in (self._infos, self._shapes, self._has_any, self._found):
                known.pop(name, None)

    def has_any(self, name: TableName) -> bool:
        """Whether a column of the table, or of any above it, is restricted. Most tables need no more than this."""
        pending, entered, known = [name], set[TableName](), dict[TableName, bool]()
        while pending:  # Nothing recurses, so depth is no limit.
            each = pending[-1]
            if (found := self._has_any.get(each)) is None and each not in entered:
                entered.add(each)
                pending += (parent for parent in self.parents(each) if parent not in entered)
                continue
            if found is None:
                found = self._has_its_own(each) or any(known.get(parent) for parent in self.parents(each))
            known[pending.pop()] = self._has_any[each] = found
        return known[name]

    def tagging(self, mart: Mart, warehouse: Warehouse) -> Mart:
        """The mart as a warehouse that has policy tags must get it."""
        has_tags = isinstance(warehouse, Describer) and mart.mode.stores_rows and self.has_any(mart.name)
        return replace(mart, policy_tags=partial(self.tags, mart.name)) if has_tags else mart

    def tags(self, name: TableName, fields: Sequence[Field]) -> dict[ColumnPath, PolicyTag]:
        """Those that a mart's table must have before it gets rows with these columns."""
        mart, paths = self._query(name), list(leaves_of(fields))
        assert mart
        for column, place in mart.tagged_at.items():
            if not any(path[: len(column)] == column for path in paths):
                hint = suggestion(".".join(column), map(".".join, paths))
                raise WarehouseError(f"policy_tag: there is no column {'.'.join(column)}.{hint}", place)
        with self._lock:
            return {path: tag for path in paths if (tag := self._tag(mart, path))}

    def tags_within(self, name: TableName) -> set[str]:
        """For a mart whose columns are not known: those of the columns that its SQL shows."""
        mart = self._query(name)
        assert mart
        with self._lock:
            paths = [(each.lower(),) for each in self._shape(mart).names]
            own = (path for path in paths if not self._declared(name, path))
            return {tag for path in own for tag in self._inherited(name, path, unchanged=True)}

    def _tag(self, mart: Mart, path: ColumnPath) -> PolicyTag | None:
        if declared := self._declared(mart.name, path):
            return None if declared == UNRESTRICTED else PolicyTag(declared, Given.DECLARED)
        held = self._held(mart, path)
        if held and held.given is Given.BY_HAND:
            return held
        inherited = sorted(self._inherited(mart.name, path, unchanged=True))
        if inherited[1:]:
            column = ".".join(path)
            raise WarehouseError(
                f"the column {column} gets values with different policy tags, and can have only one. Choose in its "
                f".yml, as in `columns: {{{column}: {{policy_tag: {inherited[0]}}}}}`, or {inherited[1]}.",
                Location(mart.path),
            )
        # The rows of earlier dates still hold the values that it came with.
        stays = held if held and held.given is Given.INHERITED and mart.mode.keeps_history else None
        return PolicyTag(inherited[0], Given.INHERITED) if inherited else stays

    def _held(self, mart: Mart, path: ColumnPath) -> PolicyTag | None:
        """The tag of that column in the mart's table, under its present or its former name."""
        info = self.info(mart.name) or (self.info(mart.former_name) if mart.former_name else None)
        tags = info.policy_tags if info else {}
        older = [old.lower() for old, new in mart.settings.renamed_columns.items() if new.lower() == path[0]]
        return tags.get(path) or next((tags[each] for old in older if (each := (old, *path[1:])) in tags), None)

    def is_restricted(self, name: TableName, path: ColumnPath = ()) -> bool:
        """Whether a column, or with no path any column, has a policy, or is computed from one that has."""
        if not self.has_any(name):
            return False
        with self._lock:
            return bool(self._reaching(Origin(name, path), unchanged=False))

    def may_leave(
        self, tables: Sequence[TableName], columns: Sequence[str] | None, warehouse: Warehouse, stop: Stop
    ) -> bool:
        """Whether `samples: true` covers the values of these columns or, with None, anything that the tables read."""
        try:
            if columns is None and any(map(self.has_any, tables)):
                return False
            if any(self.is_restricted(name, (column.lower(),)) for name in tables for column in columns or ()):
                return False
            return not any(self._has_row_policies(name, warehouse, stop) for name in self._with_ancestors(tables))
        except (WarehouseError, StoppedError, TimedOutError):
            return False

    def _with_ancestors(self, tables: Sequence[TableName]) -> set[TableName]:
        found, pending = set[TableName](), list(tables)
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += self.parents(each)
        return found

    def _has_row_policies(self, name: TableName, warehouse: Warehouse, stop: Stop) -> bool:
        mart = self._project.marts.get(str(name))
        if mart and (mart.settings.row_policies or mart.settings.allow_filtered):
            return True
        if name not in self._by_rows:
            # A wildcard cannot be read over them, and a view is known by the tables behind it.
            is_stored = not name.is_wildcard and (mart is None or mart.mode.stores_rows)
            self._by_rows[name] = is_stored and warehouse.has_row_policies(name, stop)
        return self._by_rows[name]

    def _reaching(self, column: Origin, unchanged: bool) -> frozenset[str]:
        """The policies on a column or on its fields. Without `unchanged`, also those of what it is computed from."""
        name, path = column
        if not self.has_any(name):
            return frozenset()
        found = self._found.setdefault(name, {})
        if (unchanged, path) not in found:
            found[unchanged, path] = frozenset()  # For a cycle.
            fields = [each for each in self._leaves(name) if each[: len(path)] == path or path[: len(each)] == each]
            tags = (self._on_a_field(name, each, unchanged) for each in fields or [path])
            found[unchanged, path] = frozenset[str]().union(*tags)
        return found[unchanged, path]

    def _on_a_field(self, name: TableName, path: ColumnPath, unchanged: bool) -> frozenset[str]:
        info, declared = self.info(name), self._declared(name, path)
        held = info.policy_tags.get(path) if info else None
        if info and path in info.guarded_columns and not unchanged:
            return frozenset(["a policy of its own"])
        if declared:
            return frozenset([declared]) - {UNRESTRICTED}
        return frozenset([held.name]) if held else self._inherited(name, path, unchanged)

    def _inherited(self, name: TableName, path: ColumnPath, unchanged: bool) -> frozenset[str]:
        way = self._way(name, path)
        columns = way.copies if unchanged else way.origins
        above = (Origin(table, each.path) for each in columns for table in self._behind(each.table) if table != name)
        return frozenset[str]().union(*(self._reaching(each, unchanged) for each in above))

    def _way(self, name: TableName, path: ColumnPath) -> _Way:
        if (mart := self._query(name)) is None:
            return _Way(frozenset(), frozenset())
        shape = self._shape(mart)
        kind: Type | None = shape
        for part in path:
            kind = kind and (kind.element if kind.name == "ARRAY" else kind).member(part)
        copies = frozenset(each.named for each in (kind or UNKNOWN).total.copies)
        if kind and shape != UNKNOWN and UNSURE not in kind.total.steps:
            return _Way(copies, frozenset(origins_of(kind)))
        if kind is None and path[0] in mart.mode.added_columns:
            return _Way(frozenset(), frozenset())
        everything = frozenset(map(Origin, self.parents(name)))
        return _Way(frozenset(self._by_name(mart, path)) | copies, everything)

    def _by_name(self, mart: Mart, path: ColumnPath) -> Iterator[Origin]:
        """Where the SQL cannot be followed: the columns of the same name, and those that it gives this name."""
        alias = rf"(\w+)`?\)*\s+(?:AS\s+)?`?{re.escape(path[-1])}\b" if path else "(?!)"
        names = {*path[-1:], *map(str.lower, re.findall(alias, mart.sql, re.IGNORECASE))}
        for parent in self.parents(mart.name):
            yield from (Origin(parent, each) for each in self._leaves(parent) if each[-1] in names)
            yield from [Origin(parent, path)] if path else ()

    def is_unfollowed(self, name: TableName) -> bool:
        """Whether only their names tell which of its columns come from restricted ones."""
        mart = self._query(name)
        with self._lock:
            return bool(mart and any(map(self.has_any, self.parents(name))) and self._shape(mart) == UNKNOWN)

    def _shape(self, mart: Mart) -> Type:
        def shape_of(name: TableName) -> Type:
            info = self.info(name)
            return stored(of_fields(info.fields) if info and info.fields else UNKNOWN, name)

        if mart.name not in self._shapes:
            analysed = inlined(mart, self._project.marts).analysed()
            self._shapes[mart.name] = follow_columns(analysed, shape_of).shape if analysed else UNKNOWN
        return self._shapes[mart.name]

    def _leaves(self, name: TableName) -> list[ColumnPath]:
        info = self.info(name)
        return list(leaves_of(info.fields)) if info and info.fields else list(self._declarations(name))

    def _has_its_own(self, name: TableName) -> bool:
        if set(self._declarations(name).values()) - {UNRESTRICTED}:
            return True
        mart = self._project.marts.get(str(name))
        infos = map(self.info, filter(None, [name, mart.former_name if mart else None]))
        return any(info and info.guarded_columns for info in infos)

    def _declared(self, name: TableName, path: ColumnPath) -> str | None:
        """A struct's tag is that of all its fields."""
        declared = self._declarations(name)
        return next((declared[path[:end]] for end in range(len(path), 0, -1) if path[:end] in declared), None)

    def _declarations(self, name: TableName) -> Mapping[ColumnPath, str]:
        is_known = str(name) in self._project.graph.parents
        return policy_tags_in(self._project.settings_of(str(name)).columns) if is_known else {}

    def _parents(self, name: TableName) -> list[TableName]:
        mart = self._query(name)
        reads = inlined(mart, self._project.marts).reads if mart else ()
        return [each for read in reads if not read.is_metadata for each in self._behind(read) if each != name]

    def _behind(self, name: TableName) -> list[TableName]:
        """A wildcard can stand for several marts."""
        marts = self._project.marts.values() if name.is_wildcard else ()
        return [*(each.name for each in marts if name.matches(each.name)), name]

    def _query_of(self, name: TableName) -> Mart | None:
        """That of a mart, of a validation, or of a source that is a view, since BigQuery shows no tags on a view."""
        if known := self._project.marts.get(str(name)) or self._validation_queries.get(name):
            return known
        if not ((info := self.info(name)) and info.view_query):
            return None
        view = Mart(name, str(name), info.view_query)
        return replace(view, reads=analysed.reads if (analysed := view.analysed()) else {})

    @cached_property
    def _validation_queries(self) -> dict[TableName, Mart]:
        return {each.table: query for each in self._project.validations.values() if (query := each.as_a_mart)}

    def info(self, name: TableName) -> TableInfo | None:
        info = self._infos.get(name, _NOT_ASKED)
        if info is _NOT_ASKED:
            try:
                info = self._describe(name)
            except WarehouseError as error:
                if not error.is_denial:
                    raise
                info = None  # As behind an authorized view. A query that names the table itself fails.
            self._infos[name] = info
        return info


_NOT_ASKED = TableInfo(())


def describe_in(warehouse: Warehouse, placement: Placement, name: TableName, stop: Stop) -> TableInfo | None:
    if name.is_wildcard:
        name = max(filter(name.matches, warehouse.tables(name.project, name.dataset)), default=name)
    return None if name.is_wildcard else warehouse.describe(placement.read(name), stop)
