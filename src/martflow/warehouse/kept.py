"""The clones that `undo` puts back. They lie in the staging dataset, and their names say all about them."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from martflow.project.placement import Placement
from martflow.sql.names import TableName
from martflow.state.definitions import digest

KEPT_LIFETIME = timedelta(days=7)
_LEDGER = "_ledger"


class Kept(NamedTuple):
    """A mart's table and its ledger, as they were before a run wrote them."""

    stem: str
    version: int
    run: str
    """The start of that run's id."""

    @classmethod
    def of(cls, mart: TableName, version: int, run_id: str) -> "Kept":
        return cls(_stem(mart), version, short_id(run_id))

    @classmethod
    def named(cls, table: str) -> "Kept | None":
        found = re.fullmatch(rf"(.+__kept_[0-9a-f]+)_(\d+)_([0-9a-z]*)(?:{_LEDGER})?", table)
        return cls(found[1], int(found[2]), found[3]) if found else None

    def is_of(self, mart: TableName) -> bool:
        return self.stem == _stem(mart)

    def table(self, placement: Placement) -> TableName:
        return replace(placement.staging, table=f"{self.stem}_{self.version}_{self.run}")

    def ledger(self, placement: Placement) -> TableName:
        return replace(placement.staging, table=self.table(placement).table + _LEDGER)

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.version / 1e6, UTC)

    @property
    def has_expired(self) -> bool:
        return self.at + KEPT_LIFETIME <= datetime.now(UTC)


def short_id(run_id: str) -> str:
    return re.sub(r"[^0-9a-z]", "", run_id.lower())[:8]


def _stem(mart: TableName) -> str:
    """The digest tells a__b.c from a.b__c, and one project from another."""
    return f"{mart.dataset}__{mart.table}__kept_{digest(str(mart))}"
