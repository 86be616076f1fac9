"""Has BigQuery judge the SQL of suites and readiness rules, by evaluating them on a warehouse that only dry-runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import chain
from typing import Any, cast

from martflow.problems import InvalidFileError, Problem, WarehouseError
from martflow.project.project import Project, Source
from martflow.project.source_rules import READY_PARAMETERS
from martflow.project.validations import Validation
from martflow.sql.edits import replace_tables
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.sql.references import analyse
from martflow.validation.subject import Subject
from martflow.warehouse.protocol import Estimator, Query, Rows, TableInfo, Warehouse, no_rows
from martflow.warehouse.readiness import Probe
from martflow.warehouse.stop import Stop


@dataclass
class _DryWarehouse:
    real: Warehouse
    default_project: str
    planned: Mapping[TableName, tuple[Field, ...]]
    """The columns of the tables that are not yet as a run will find them."""
    refusals: list[str] = field(default_factory=list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def describe(self, name: TableName, stop: Stop, with_fields: bool = True) -> TableInfo | None:
        return TableInfo(self.planned[name]) if name in self.planned else self.real.describe(name, stop, with_fields)

    def query(self, query: Query, stop: Stop) -> Rows:
        try:
            fields = cast(Estimator, self.real).estimate(replace(query, sql=self._with_stand_ins(query)), stop).fields
        except WarehouseError as error:
            self.refusals.append(error.message)
            raise
        return Rows(tuple(each.name for each in fields), [(None,) * len(fields)])

    def _with_stand_ins(self, query: Query) -> str:
        stand_ins = {
            name: no_rows({each.name: each.sql_type() for each in fields})
            for name, fields in self.planned.items()
            if name.table in query.sql
        }
        try:
            analysed = analyse(query.sql, query.path, self.default_project, READY_PARAMETERS) if stand_ins else None
        except InvalidFileError as error:
            raise WarehouseError.of(*error.problems) from None
        return replace_tables(query.sql, analysed, stand_ins) if analysed else query.sql


@dataclass(frozen=True)
class SuiteDryRuns:
    project: Project
    warehouse: Warehouse
    run_date: date
    planned: Mapping[TableName, tuple[Field, ...]]

    def of_suite(self, validation: Validation, staged: tuple[Field, ...] | None) -> list[Problem]:
        """`staged` are the columns of the rows that a run stages for it, if it checks those."""
        from martflow.validation.expectations import Prepared
        from martflow.validation.measures import batches, statement
        from martflow.validation.verdict import aggregates_of, prepare

        table = replace(validation.table, table=f"{validation.table.table}__staged") if staged else validation.table
        dry = cast(Warehouse, self._dry({table: staged} if staged else {}))
        subject = Subject(self.project, dry, validation, table, self.run_date, Stop())

        def refusal(some: Sequence[Prepared]) -> str | None:
            try:
                for batch in batches(chain(*map(aggregates_of, some))):
                    subject.query(statement(batch))
                for query in chain(*(each.measure.queries for each in some)):
                    subject.query(query)
            except WarehouseError as error:
                return f"BigQuery refuses its SQL: {error.message}"
            return None

        try:
            ready = [each for each in prepare(subject) if isinstance(each, Prepared)]
        except WarehouseError:
            return []  # A mistake in its columns is reported without BigQuery.
        if not ready or not (shared := refusal(ready)):
            return []
        # Expectations share one statement, so it takes each alone to tell whose fault it is.
        found = [Problem(each.entry.locate(), own) for each in ready if (own := refusal([each]))]
        return found or [Problem(validation.locate(), shared)]

    def of_rule(self, source: Source) -> Iterator[Problem]:
        dry = self._dry({})
        place = self.project.source_rules.place_of_ready(source.rule)
        try:
            Probe(self.project, cast(Warehouse, dry), source, self.run_date, Stop()).run(last=True)
        except WarehouseError as error:
            # A mistake in a rule's column is reported without BigQuery.
            if not dry.refusals and source.rule.ready and source.rule.ready.query:
                yield Problem(place, f"ready: {error.message}")
        for refusal in dry.refusals[:1]:
            yield Problem(place, f"ready: BigQuery refuses it: {refusal}")

    def _dry(self, more: Mapping[TableName, tuple[Field, ...]]) -> _DryWarehouse:
        return _DryWarehouse(self.warehouse, self.project.settings.project, {**self.planned, **more})
