"""Turns a BigQuery script into DuckDB statements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from typing import Protocol

import duckdb
from sqlglot import exp
from sqlglot.errors import SqlglotError

from martflow.problems import InvalidFileError, Location, Problem, WarehouseError
from martflow.sql.edits import TABLE_SUFFIX
from martflow.sql.fields import Field, of_fields
from martflow.sql.names import TableName
from martflow.sql.references import AnalysedSql, Reference, analyse
from martflow.sql.scopes import alias_of
from martflow.sql.statements import UnparsedSqlError
from martflow.sql.types import UNKNOWN, Type
from martflow.warehouse.duckdb.declarations import Declarations
from martflow.warehouse.duckdb.metadata_views import metadata_view
from martflow.warehouse.duckdb.pipes import with_steps_apart
from martflow.warehouse.duckdb.query_types import SHARDS
from martflow.warehouse.duckdb.results import as_result, why_not_storable
from martflow.warehouse.duckdb.rewrites.registry import RULES
from martflow.warehouse.duckdb.syntax import catalog_of
from martflow.warehouse.duckdb.writer import Context, Writer
from martflow.warehouse.protocol import MissingTableError, Parameter, Query


class Catalog(Protocol):
    def resolve(self, name: TableName) -> list[TableName]:
        """The existing tables that a name, which may be a wildcard, stands for."""

    def fields(self, name: TableName) -> Sequence[Field]: ...

    def dataset(self, project: str, dataset: str) -> Mapping[TableName, str]:
        """The kind, TABLE or VIEW, of each table. An empty `dataset` means all of them."""

    def explain_missing(self, name: TableName) -> str: ...


@dataclass(frozen=True)
class Translation:
    setup: tuple[str, ...]
    """To run first, on the same cursor."""
    select: str
    refusal: Problem | None = None
    """Of a value whose type is not known."""
    unstorable: Problem | None = None
    """Why BigQuery would run the query but make no table or view of it."""

    def prepare(self, cursor: duckdb.DuckDBPyConnection) -> None:
        for statement in self.setup:
            cursor.execute(statement)
        if self.refusal:
            cursor.sql(self.select)  # A mistyped column has no known type either, and DuckDB's error says more.
            raise WarehouseError.of(self.refusal)


def translate(query: Query, default_project: str, catalog: Catalog) -> Translation:
    try:
        analysed = query.analysed or analyse(query.sql, query.path, default_project, query.parameters)
        if analysed.script.first_pipe:
            query = replace(query, sql=with_steps_apart(query.sql))
            analysed = analyse(query.sql, query.path, default_project, query.parameters)
    except UnparsedSqlError as error:
        (problem,) = error.problems
        message = f"{problem.message} The local target runs only SQL that martflow can parse."
        raise WarehouseError(message, problem.location) from None
    except InvalidFileError as error:
        raise WarehouseError.of(*error.problems) from None
    try:
        return _translate(analysed, query, catalog)
    except (SqlglotError, RecursionError) as error:
        raise WarehouseError(f"the local target cannot run this SQL: {error}", Location(query.path)) from None


def _translate(analysed: AnalysedSql, query: Query, catalog: Catalog) -> Translation:
    tables = {name: catalog.resolve(name) for name in analysed.reads if not name.is_metadata}
    if missing := sorted((analysed.reads[name], name) for name, found in tables.items() if not found):
        raise MissingTableError.of(*(Problem(at, catalog.explain_missing(name)) for at, name in missing))
    for reference in analysed.references:
        if reference.name.is_metadata:
            _replace_with_subquery(reference.node, metadata_view(reference, catalog.dataset, catalog.fields))
        elif reference.name.is_wildcard:
            _expand_wildcard(reference, tables[reference.name])
        else:
            _point_at(reference.node, reference.name)
    for statement in analysed.script.statements if analysed.parameters else ():
        _bind_parameters(statement, query.parameters)
    names = {(catalog_of(name.project), name.dataset, name.table): name for found in tables.values() for name in found}

    @cache
    def columns_of(name: TableName | None) -> Type:
        return of_fields(fields) if name and (fields := catalog.fields(name)) else UNKNOWN

    def stored(node: exp.Table) -> Type:
        return columns_of(names.get((node.catalog, node.db, node.name)))

    context = Context(query.path, query.sql, stored, RULES, is_own=query.is_own)
    declarations = Declarations(context, analysed.script.declarations)
    writer = Writer(context, analysed.script.query, declarations.variables)
    select = as_result(writer.write(), writer)
    return Translation(tuple(declarations.setup), select, next(iter(context.untyped), None), why_not_storable(writer))


def _point_at(node: exp.Table, name: TableName) -> exp.Table:
    for key, part in (("catalog", catalog_of(name.project)), ("db", name.dataset), ("this", name.table)):
        node.set(key, exp.to_identifier(part, quoted=True))
    return node


def _replace_with_subquery(node: exp.Table, select: exp.Query) -> None:
    alias = node.args.get("alias") or exp.TableAlias(this=exp.to_identifier(node.name.split(".")[-1]))
    kept = {key: node.args[key] for key in ("joins", "pivots", "sample") if node.args.get(key)}
    node.replace(exp.Subquery(this=select, alias=alias, **kept))


def _expand_wildcard(reference: Reference, shards: Sequence[TableName]) -> None:
    node = reference.node
    select = node.find_ancestor(exp.Select)
    uses_suffix = select and any(column.name.upper() == TABLE_SUFFIX for column in select.find_all(exp.Column))
    parts: list[exp.Query] = []
    for shard in shards:
        suffix = exp.Literal.string(shard.table.removeprefix(reference.name.prefix)).as_(TABLE_SUFFIX)
        columns = [exp.Star(), suffix] if uses_suffix else [exp.Star()]
        parts.append(exp.Select(expressions=columns).from_(_point_at(exp.Table(), shard), copy=False))
    if select and uses_suffix:
        _hide_suffix_from_stars(select, alias_of(node).lower())
    _replace_with_subquery(node, _union_of(parts))


def _union_of(parts: Sequence[exp.Query]) -> exp.Query:
    """Balanced: years of daily shards in one long chain would pass DuckDB's limit on depth."""
    if not (middle := len(parts) // 2):
        return parts[0]
    left, right = (exp.Subquery(this=_union_of(half)) for half in (parts[:middle], parts[middle:]))
    union = exp.Union(this=left, expression=right, distinct=False, by_name=True)
    union.meta[SHARDS] = True
    return union


def _hide_suffix_from_stars(select: exp.Select, alias: str) -> None:
    """_TABLE_SUFFIX is a pseudo-column: `*` leaves it out."""
    for item in select.expressions:
        star = item.this if isinstance(item, exp.Column) and item.table.lower() == alias else item
        if isinstance(star, exp.Star) and not any(each.name == TABLE_SUFFIX for each in star.args.get("except_") or ()):
            star.append("except_", exp.column(TABLE_SUFFIX))


def _bind_parameters(statement: exp.Expr, parameters: Mapping[str, Parameter]) -> None:
    for node in list(statement.find_all(exp.Parameter)):
        if isinstance(node.this, exp.Var | exp.Identifier) and not isinstance(node.parent, exp.Parameter):
            node.replace(_constant(parameters[node.name.lower()]))


def _constant(value: Parameter) -> exp.Expr:
    if isinstance(value, datetime):
        return exp.cast(exp.Literal.string(value.isoformat(" ")), "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP")
    if isinstance(value, date):
        return exp.cast(exp.Literal.string(value.isoformat()), "DATE")
    return exp.convert(value)
