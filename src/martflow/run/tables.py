"""What the metadata of the project's tables says. Each is asked for once, until it is known to have changed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from martflow.problems import WarehouseError
from martflow.sql.days import SHARD_SUFFIX, filterable
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.state.definitions import digest
from martflow.state.receipts import Flag, Stamp
from martflow.warehouse.formats import StoredDefinitions
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.stop import Stop


class Tables:
    def __init__(self, definitions: StoredDefinitions, warehouse: Warehouse, stop: Stop) -> None:
        self.project, self.warehouse, self.stop = definitions.inputs.project, warehouse, stop
        self._definitions = definitions
        self._infos: dict[str, TableInfo | None] = {}
        self._shards: dict[str, list[TableName]] = {}

    def forget(self, node: str) -> None:
        self._infos.pop(node, None)
        self._shards.pop(node, None)

    def name(self, node: str) -> TableName:
        return (self.project.marts.get(node) or self.project.sources[node]).name

    def table(self, node: str) -> TableName:
        """The one that a query reads."""
        return self.warehouse.placement.read(self.name(node))

    def behind(self, node: str) -> list[str]:
        """For a view: the tables that it shows."""
        direct = self._definitions.inputs.direct(node) if self.project.is_view(node) else ()
        return [each for each in direct if not self.project.is_view(each)]

    def info(self, node: str, with_fields: bool = False) -> TableInfo | None:
        """Of a wildcard, its last shard's."""
        info = self._infos.get(node, _UNKNOWN)
        if info is _UNKNOWN or (info and with_fields and not info.fields):
            table = self.table(node)
            last = max(self.shards(node), key=_dated_last, default=None) if table.is_wildcard else table
            info = self._infos[node] = self.warehouse.describe(last, self.stop, with_fields) if last else None
        return info

    def shards(self, node: str) -> list[TableName]:
        if (shards := self._shards.get(node)) is None:
            name = self.name(node)
            shards = self._shards[node] = list(filter(name.matches, self.warehouse.tables(name.project, name.dataset)))
        return shards

    def fields(self, node: str) -> Sequence[Field] | None:
        """With those that only a filter can name. None if they cannot be known."""
        with suppress(WarehouseError):  # Its probe, or the query that reads it, says what is wrong.
            if (info := self.info(node, with_fields=True)) and info.fields:
                name = self.name(node)
                suffixes = (
                    [each.table.removeprefix(name.prefix) for each in self.shards(node)] if name.is_wildcard else []
                )
                is_by_day = any(re.fullmatch(r"(19|20)\d{6}", each) for each in suffixes)
                return [*filterable(info.fields), *([SHARD_SUFFIX] if is_by_day else [])]
        return None

    def stamp(self, node: str) -> Stamp | None:
        info = self.info(node)
        if info is None or info.stamp is None:
            return None
        return replace(info.stamp, definition=self._definitions.translated(node, info.stamp.definition))

    def version(self, node: str) -> str | None:
        """For a wildcard, it goes by the names of the shards and by the last one, so it can miss a change."""
        with suppress(WarehouseError):
            if (info := self.info(node)) and info.version:
                return digest(self.shards(node), info.version) if self.name(node).is_wildcard else info.version
        return None

    def version_of_rows(self, node: str) -> str | None:
        """It changes whenever the rows may have, and not for a new label. None where that cannot be known."""
        mart = self.project.marts.get(node)
        if mart is None:
            return self._version_of_source(node)
        info, stamp = self.info(node), self.stamp(node)
        if info is None or stamp is None or Flag.WRITING in stamp.flags:
            return None
        if mart.mode.keeps_history:
            return str(read_ledger(self.warehouse, mart, self.table(node), info, self.stop).version)
        if mart.mode.stores_rows:
            return str(stamp.version)
        views = [node, *self._definitions.inputs.views(node)]
        versions = [self.version_of_rows(each) for each in self.behind(node)]
        is_known = all(versions) and all(self.project.marts[each].is_steady for each in views)
        return (
            digest([(each := self.stamp(view)) and each.definition for view in views], versions) if is_known else None
        )

    def _version_of_source(self, node: str) -> str | None:
        if not self.name(node).is_wildcard:
            return self.version(node)
        infos = (self.warehouse.describe(each, self.stop, with_fields=False) for each in self.shards(node))
        versions = [info and info.version for info in infos]
        return digest(self.shards(node), versions) if all(versions) else None


_UNKNOWN = TableInfo(())


def _dated_last(shard: TableName) -> tuple[str, str]:
    return shard.table[-8:], shard.table
