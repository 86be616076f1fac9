"""Probes a source, by its rule. To add a rule, add its key to `Ready` and its method here."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache, cached_property
from typing import Any

from martflow.planning.disclosure import Forms, passages_of, without_values
from martflow.problems import WarehouseError
from martflow.project.project import Project, Source
from martflow.project.source_rules import READY_PARAMETERS, Ready
from martflow.sql import days
from martflow.sql.edits import on_one_line
from martflow.sql.names import TableName, quoted
from martflow.sql.references import analyse
from martflow.sql.steadiness import is_steady
from martflow.warehouse.protocol import MissingTableError, Query, TableInfo, UnreadableSourceError, Warehouse
from martflow.warehouse.stop import Stop

_READY_QUERY = "its readiness query"
# Google does not promise that every way of writing to a table moves its time at once.
_TRUST_METADATA_FOR = 900


@cache
def _tables_of(sql: str, default_project: str) -> tuple[TableName, ...]:
    return tuple(analyse(sql, _READY_QUERY, default_project, READY_PARAMETERS).reads)


@cache
def _is_steady(sql: str, default_project: str) -> bool:
    return is_steady(on_one_line(sql, dict.fromkeys(READY_PARAMETERS, "0")), default_project)


@dataclass(frozen=True)
class ProbeResult:
    ready: bool
    seen: str
    quotes: tuple[Forms[str], ...] = ()
    lacks_a_table: bool = False
    """The source, or a table of its rule, is missing or cannot be read."""


@dataclass(frozen=True)
class _Answer:
    values: list[tuple[Any, ...]]
    versions: list[str | None]
    good_until: float


@dataclass(frozen=True)
class Probe:
    project: Project
    warehouse: Warehouse
    source: Source
    run_date: date
    stop: Stop
    _answers: dict[tuple[str, object], _Answer] = field(default_factory=dict)

    def run(self, last: bool) -> ProbeResult:
        """The `last` probe may spend a query on saying what is there instead.

        Raises WarehouseError for what no wait can mend, such as a rule that names no column.
        """
        ready = self.source.rule.ready or Ready.model_construct()
        if last:
            vars(self).pop("_why_missing", None)
            self._answers.clear()
        try:
            if last and self.source.rule.optional:  # Its readers will need the table, whatever the rule says.
                self.warehouse.refresh([self.source.name], self.stop)
                self._require_table()
            if ready.query and not self._query_holds(ready.query):
                return ProbeResult(False, f"its readiness query is not true for {self.run_date}.")
            self.warehouse.refresh([self.source.name], self.stop)
            if ready.shard and self.source.name.is_wildcard:
                return self._has_shard(ready.shard)
            if ready.column:
                return self._has_fresh_row(ready.column, last)
            self._require_table()
            return ProbeResult(True, "its readiness query is true." if ready.query else "the table exists.")
        except (MissingTableError, UnreadableSourceError) as error:
            return ProbeResult(False, without_values(error), passages_of(error), lacks_a_table=True)
        except WarehouseError as error:
            if not error.may_pass:
                raise
            return ProbeResult(False, f"the probe failed: {error.message}")

    def _ask(self, query: Query, tables: Sequence[TableInfo | None]) -> list[tuple[Any, ...]]:
        """Metadata is free, and a scan is not, so a query runs again only once one of its tables has changed."""
        key, versions = (
            (query.sql, query.parameters.get("run_date")),
            [each.version if each else None for each in tables],
        )
        known = self._answers.get(key)
        if not (
            known and versions and all(versions) and known.versions == versions and time.monotonic() < known.good_until
        ):
            values = self.warehouse.query(query, self.stop).values
            self._answers[key] = _Answer(values, versions, time.monotonic() + _TRUST_METADATA_FOR)
        return self._answers[key].values

    @property
    def _fresh_dates(self) -> list[date]:
        return [self.run_date - timedelta(days=lag) for lag in range(self.source.rule.lag_days + 1)]

    def _require_table(self) -> TableInfo:
        """The source's table or, for a wildcard, its last shard."""
        name = self.source.name
        table = max(self._shards(), default=None) if name.is_wildcard else name
        if table is None or (info := self.warehouse.describe(table, self.stop)) is None:
            raise MissingTableError(self._why_missing, self.source.first_read_at)
        return info

    @cached_property
    def _why_missing(self) -> str:
        """Looking for a similar name lists whole datasets, which is too much for every probe."""
        return self.warehouse.explain_missing(self.source.name)

    def _shards(self) -> list[TableName]:
        name = self.source.name
        tables = self.warehouse.tables(name.project, name.dataset)
        return [table for table in tables if name.matches(table) and str(table) not in self.project.marts]

    def _query_holds(self, sql: str) -> bool:
        names = _tables_of(sql, self.project.settings.project)
        self.warehouse.refresh(names, self.stop)
        can_tell = _is_steady(sql, self.project.settings.project) and not any(name.is_wildcard for name in names)
        tables = [self.warehouse.describe(name, self.stop, with_fields=False) for name in names if can_tell]
        for day in self._fresh_dates:
            query = Query(sql, {"run_date": day, "table": self.source.name.table}, _READY_QUERY)
            match self._ask(query, tables):
                case [] | [(None,)] | [(int(),)] as values:
                    if values and (values[0][0] or 0) > 0:
                        return True
                case _:
                    raise WarehouseError(
                        f"{_READY_QUERY} must give one BOOL or count, as `SELECT COUNT(*) FROM …` does."
                    )
        return False

    def _has_shard(self, date_format: str) -> ProbeResult:
        prefix = self.source.name.prefix
        shards = [shard.table for shard in self._shards()]
        for day in self._fresh_dates:
            suffix = day.strftime(date_format)
            # The length test keeps events_intraday_20250101 from passing for events_20250101.
            for shard in shards:
                if shard.endswith(suffix) and len(shard) - len(suffix) <= len(prefix):
                    return ProbeResult(True, f"the shard {shard} exists.")
        newest = f"the last one is {shards[-1]}" if shards else "there is none at all"
        return ProbeResult(False, f"no shard for {self.run_date.strftime(date_format)}; {newest}.")

    def _has_fresh_row(self, column: str, last: bool) -> ProbeResult:
        info = self._require_table()
        oldest, zone = self._fresh_dates[-1], self.project.settings.zone

        def select(what: str, condition: str, on: str = "") -> list[tuple[Any, ...]]:
            where = days.in_any_partition(condition, on, info.required_filter, "t")
            sql = f"SELECT {what} FROM {quoted(self.source.name)} AS t WHERE {where} LIMIT 1"
            return self._ask(Query(sql), [] if self.source.name.is_wildcard else [info])

        try:
            dated = days.date_field(days.filterable(info.fields), column, "its `ready` rule")
        except WarehouseError:
            # A local file without rows has no types yet.
            if not select("1", "TRUE"):
                return ProbeResult(False, "the table has no rows.")
            raise
        name, start = f"t.{quoted(dated.name)}", days.literal(days.window_of(dated, oldest, oldest, zone).start)
        if select("1", f"{name} >= {start}", dated.name):
            return ProbeResult(True, f"it has a row with {column} dated {oldest} or later.")
        missing = f"no row with {column} dated {oldest} or later"
        if not last or (dated.name.lower(),) in info.guarded_columns:
            return ProbeResult(False, f"{missing}.")
        ((newest,),) = select(f"MAX({name})", f"{name} < {start}", dated.name)
        if newest is None:
            return ProbeResult(False, f"{missing}, nor any older one.")
        return ProbeResult(
            False, f"{missing}; the newest is {newest.astimezone(zone) if dated.type == 'TIMESTAMP' else newest}."
        )
