"""Has BigQuery judge each query. A parent that is new, or whose columns change, is stood in for by an empty SELECT."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from graphlib import TopologicalSorter
from zoneinfo import ZoneInfo

from sqlglot import exp

from martflow.problems import CannotStartError, Location, Problem, WarehouseError, counted
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.project.nodes import suite_id
from martflow.project.project import Project, Source
from martflow.project.validations import Validation
from martflow.review.check import named_columns, refusals
from martflow.review.check.missing_tables import places_reading
from martflow.review.check.suite_dry_runs import SuiteDryRuns
from martflow.review.flow import Flow, validation_queries
from martflow.review.sources import LiveSources
from martflow.run.alteration import swaps_made
from martflow.run.cost import read_in_publishing
from martflow.sql.edits import place_in_original, replace_tables
from martflow.sql.fields import Field, find_field, known_fields, of_fields
from martflow.sql.functions import is_any_type
from martflow.sql.names import TableName
from martflow.sql.recursion import with_columns
from martflow.sql.types import Type, unknown
from martflow.state.receipts import Stamp
from martflow.warehouse.column_change import swaps
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import (
    Charge,
    Estimate,
    Estimator,
    NeedsPartitionFilterError,
    Query,
    TableInfo,
    Warehouse,
    no_rows,
)
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class Scan:
    bytes: int
    stand_ins: tuple[str, ...] = ()
    """New or changed parents, whose bytes are not counted."""


class DryRuns:
    def __init__(self, project: Project, warehouse: Warehouse, run_date: date) -> None:
        self._project, self._warehouse, self._run_date = project, warehouse, run_date
        self._live = LiveSources(warehouse)
        self.live_info = self._live.info
        self._usable: dict[TableName, str | None] = {}
        """The tables that a dry run can read, each with its stand-in if it needs one."""
        self.columns: dict[TableName, tuple[Field, ...]] = {}
        """Of each result, as BigQuery gave them."""
        self._not_created: dict[str, list[Mart]] = defaultdict(list)
        """The marts whose CREATE statement had no dry run, by the reason."""
        self.flow = Flow(project, self._source_shape)
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self.scans: dict[str, Scan] = {}

    def run(self, pool: Executor) -> None:
        list(pool.map(self._look_up, self._project.sources.values()))
        marts = {str(mart.name): mart for mart in self.flow.parents_first()}
        order = TopologicalSorter(self._project.graph.restricted_to(marts).parents)
        order.prepare()
        while ready := order.get_ready():
            list(pool.map(self._check, (marts[node] for node in ready)))
            order.done(*ready)
        list(pool.map(self._check, validation_queries(self._project)))
        for reason, skipped in self._not_created.items():
            message = f"no dry run of the CREATE statement of {counted(len(skipped), 'mart')}: {reason}."
            self.warnings.append(Problem(Location(min(mart.path for mart in skipped)), message))
        self._check_suites_and_rules(pool)

    def _check_suites_and_rules(self, pool: Executor) -> None:
        """Those whose tables are broken or missing are left out, since that has been reported."""
        project, usable = self._project, self._usable
        planned = {name: fields for name, fields in self.columns.items() if usable.get(name)}
        dry_runs = SuiteDryRuns(project, self._warehouse, self._run_date, planned)

        def of_suite(validation: Validation) -> list[Problem]:
            is_readable = all(name in usable or name.is_metadata for name in [validation.table, *validation.reads])
            if validation.problems or not is_readable:
                return []
            return dry_runs.of_suite(validation, self.columns.get(validation.table))

        def of_rule(source: Source) -> list[Problem]:
            return list(dry_runs.of_rule(source)) if source.name in usable and source.rule.ready else []

        for problems in (
            *pool.map(of_suite, project.validations.values()),
            *pool.map(of_rule, project.sources.values()),
        ):
            self.errors += problems

    def stamped_tables(self, pool: Executor) -> dict[TableName, TableInfo]:
        """Tables that a mart once built, in the marts' datasets or among the sources."""
        project, names = self._project, {source.name for source in self._project.sources.values()}
        datasets = {(mart.name.project, mart.name.dataset) for mart in project.marts.values()}
        datasets.add((project.settings.project, project.settings.dataset))
        for dataset in datasets:
            with suppress(WarehouseError):
                names.update(self._live.tables(*dataset))

        def look_up(name: TableName) -> TableInfo | None:
            with suppress(WarehouseError):
                return self._live.info(name)
            return None

        ours = (name for name in names if name.project in dict(datasets) and not name.is_wildcard)
        tables = sorted(ours)
        return {name: info for name, info in zip(tables, pool.map(look_up, tables), strict=True) if info and info.stamp}

    def _source_shape(self, name: TableName) -> Type:
        with suppress(WarehouseError):
            return self._live.shape_of(name)
        return unknown()

    def _look_up(self, source: Source) -> None:
        try:
            if self._live.info(source.name):
                self._usable[source.name] = None
                return
            message = self._warehouse.explain_missing(source.name)
        except WarehouseError as error:
            self.errors.append(Problem(source.first_read_at, f"{self._project.label(str(source.name))}: {error}"))
            return
        if source.rule.wait and self._project.source_rules.names_exactly(source.name):
            self.warnings.append(
                Problem(source.first_read_at, f"{message} A run waits for it; its readers had no dry run.")
            )
        else:
            self.errors += (Problem(place, message) for place in places_reading(self._project, source.name))

    def _check(self, mart: Mart) -> None:
        """BigQuery has the last word. It names one mistake only, so martflow's own list is shown if there is one."""
        node, problems = str(mart.name), self.flow.add(mart).problems
        try:
            is_called_safely = all(name in self._usable for name in mart.calls)
            # Its functions may be new or changed, so they come along.
            mart = inlined(mart, self._project.marts, self._usable.get)
            if not mart.problems and is_called_safely and (stand_ins := self._stand_ins(mart)) is not None:
                self._dry_run(mart, stand_ins)
                return
        except WarehouseError as error:
            problems = problems or (error.problem(Location(mart.path)),)
            self.flow.shapes[node] = unknown()
        self.errors += problems

    def _stand_ins(self, mart: Mart) -> dict[TableName, str] | None:
        """None if a parent is broken or missing, which has been reported."""
        stand_ins = {}
        for name in mart.reads:
            built = (
                [each.name for each in self._project.marts.values() if name.matches(each.name)]
                if name.is_wildcard
                else []
            )
            if name == mart.name:
                own = self._live.info(name)
                # A run adds the partition filter that a mart's read of itself may lack.
                if not own or (own.required_filter and mart.mode.is_partitioned):
                    stand_ins[name] = no_rows(_types(own.fields)) if own else self._first_rows(mart)
            elif not name.is_metadata and not all(
                each in self._usable for each in built or [name] if each != mart.name
            ):
                return None
            elif any(self._usable.get(each) for each in built):
                return self._skip(mart, f"a mart that {self._project.label(str(name))} matches is new or changed")
            elif stand_in := self._usable.get(name):
                stand_ins[name] = stand_in
        if stand_ins and _needs_real_tables(mart, stand_ins):
            return self._skip(mart, "a parent is new or changed, and no subquery can stand in for it here")
        return stand_ins

    def _first_rows(self, mart: Mart) -> str:
        return no_rows(mart.settings.column_types) if mart.settings.column_types else mart.first_rows()

    def _skip(self, mart: Mart, reason: str) -> dict[TableName, str] | None:
        self.warnings.append(Problem(Location(mart.path), f"no dry run of this mart or those below it: {reason}."))
        return None

    def _dry_run(self, mart: Mart, stand_ins: Mapping[TableName, str]) -> None:
        node, analysed = str(mart.name), mart.shared_tree() if stand_ins else None
        sql = replace_tables(mart.sql, analysed, stand_ins) if analysed else mart.sql
        if not self.flow.unstorable[node]:
            sql = with_columns(sql, mart.mode.added_columns)
        warehouse = self._warehouse.on_behalf_of(Charge(node=node, owner=mart.settings.owner))
        if not isinstance(warehouse, Estimator):
            raise CannotStartError("this warehouse has no dry runs.")
        try:
            is_templated = mart.function and any(is_any_type(kind) for _, kind in mart.function.parameters)
            estimate = Estimate((), 0) if is_templated else self._estimate(warehouse, replace(mart, sql=sql))
        except WarehouseError as error:
            at = place_in_original(error.at or Location(mart.path), sql, mart.sql)
            raise WarehouseError(error.message, at) from None
        if mart.function:
            fields = estimate.fields or known_fields(self.flow.shapes[node])
            self._usable[mart.name] = no_rows(_types(fields)) if fields and mart.function.gives_table else None
            return
        if node in self._project.marts:
            self.scans[node] = Scan(estimate.bytes, tuple(sorted(map(str, stand_ins))))
            self.warnings += self._over_its_limit(warehouse, mart, estimate.bytes)
        # BigQuery makes up names for a query's result, which the mended mart will not have.
        if not self.flow.unstorable[node]:
            fields = estimate.fields or known_fields(self.flow.shapes[node])
            self._remember(mart, fields)
            if node in self._project.marts:
                self._check_creation(warehouse, replace(mart, sql=sql), fields)
                self.warnings += self._risks(mart)
                if live := self._live.info(mart.name) or (mart.former_name and self._live.info(mart.former_name)):
                    self.errors += refusals.of_table(
                        self._project.marts[node], live, fields, warehouse, self._swapped(mart, live)
                    )

    def _swapped(self, mart: Mart, live: TableInfo) -> Sequence[str]:
        if not (mart.mode.keeps_history and swaps(mart, live.fields)):
            return ()
        return swaps_made(read_ledger(self._warehouse, mart, mart.name, live, Stop()).history.beginning, live.fields)

    def _over_its_limit(self, warehouse: Estimator, mart: Mart, scanned: int) -> Iterator[Problem]:
        """The limit is for each job, and the one that publishes the rows can read more than the query."""
        limit = mart.settings.maximum_bytes_billed or self._project.settings.maximum_bytes_billed
        if not limit:
            return
        sizes = {"it would scan": scanned}
        if (live := self._live.info(mart.name)) and (
            sql := read_in_publishing(mart, mart.name, live, is_whole=suite_id(mart.name) in self._project.validations)
        ):
            with suppress(WarehouseError):
                sizes["publishing its rows would bill up to"] = warehouse.estimate(Query(sql), Stop()).bytes
        for what, size in sizes.items():
            if size > limit:
                yield Problem(
                    Location(mart.path), f"{what} {size:,} bytes, over its maximum_bytes_billed of {limit:,}."
                )

    def _risks(self, mart: Mart) -> Iterator[Problem]:
        """What BigQuery may refuse or bill, and no dry run shows."""
        dated, zone = (
            find_field(self.columns.get(mart.name, ()), mart.settings.partition_by or ""),
            self._project.settings.timezone,
        )
        if (
            mart.mode.is_partitioned
            and dated
            and dated.type == "TIMESTAMP"
            and _is_off_utc(self._project.settings.zone)
        ):
            yield Problem(
                mart.places.get("partition_by") or Location(mart.path),
                f"BigQuery partitions a TIMESTAMP by UTC, so each day in {zone} lies in two partitions, and "
                f"replacing it bills both in full. Partition by a column such as DATE({dated.name}, '{zone}').",
            )
        for name, place in mart.reads.items() if mart.mode.stores_rows else ():
            parent, stored = self._project.marts.get(str(name)), self._live.info(name)
            is_seen = stored and stored.required_filter and not self._usable.get(name)
            if parent and name != mart.name and parent.settings.require_partition_filter and not is_seen:
                column = parent.settings.partition_by or ""
                if not re.search(rf"(?is)\b(WHERE|ON|USING|QUALIFY)\b.*\b{re.escape(column)}\b", mart.sql):
                    yield Problem(place, f"{parent.label} will require a filter on {column}, and this query has none.")

    def _estimate(self, warehouse: Estimator, mart: Mart) -> Estimate:
        try:
            return warehouse.estimate(Query(mart.sql, {"run_date": self._run_date}, mart.path), Stop())
        except NeedsPartitionFilterError:
            if mart.mode.stores_rows:
                raise
            return Estimate((), 0)  # A view may leave the filter to its readers.

    def _check_creation(self, warehouse: Estimator, mart: Mart, fields: Sequence[Field]) -> None:
        """Unless the files already show why it would fail. Its readers can be checked either way."""
        if any(named_columns.of_mart(self._project, mart, self.flow)):
            return
        if mart.mode.stores_rows and not fields:
            self._not_created["BigQuery does not tell the columns of a script before it has run"].append(mart)
            return
        try:
            if reason := warehouse.check_creation(mart, fields, Stamp(mart.mode.stamp, self._run_date), Stop()):
                self._not_created[reason].append(mart)
        except WarehouseError as error:
            self.errors.append(Problem(Location(mart.path), f"BigQuery would not create its table: {error.message}"))

    def _remember(self, mart: Mart, fields: Sequence[Field]) -> None:
        node = str(mart.name)
        live = self._live.info(mart.name) if node in self._project.marts else None
        if fields:
            self.flow.shapes[node], self.columns[mart.name] = of_fields(fields), tuple(fields)
            unchanged = live and _types(live.fields) == _types(fields)
            self._usable[mart.name] = None if unchanged else no_rows(_types(fields))
        elif live and tuple(each.name for each in live.fields) == self.flow.shapes[node].names:
            self._usable[mart.name] = None
        elif self._project.graph.children.get(node) or suite_id(node) in self._project.validations:
            message = "no dry run of its suite or the marts below it: its new columns are unknown until it is built."
            self.warnings.append(Problem(Location(mart.path), message))


def _is_off_utc(zone: ZoneInfo) -> bool:
    return any(zone.utcoffset(datetime(2025, month, 1, tzinfo=zone)) for month in (1, 7))


def _needs_real_tables(mart: Mart, names: Collection[TableName]) -> bool:
    if not (analysed := mart.shared_tree()):
        return True
    nodes = (each.node for each in analysed.references if each.name in names)
    return any(
        node.args.get("version") or node.args.get("sample") or isinstance(node.parent, exp.TableArgument)
        for node in nodes
    )


def _types(fields: Sequence[Field]) -> dict[str, str]:
    return {each.name: each.sql_type() for each in fields}
