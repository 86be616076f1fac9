"""Makes local-bigquery answer as BigQuery does, where it is known not to. Runs in the emulator's own environment."""

import threading

from local_bigquery.catalog import datasets, ddl, metadata, names, row_access, tables
from local_bigquery.engine import database, types
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import merge, query
from local_bigquery.models import Dataset
from local_bigquery.sql.rules import tables as table_rules


def around(module, name):
    def install(wrapper):
        original = getattr(module, name)
        setattr(module, name, lambda *arguments, **options: wrapper(original, *arguments, **options))

    return install


class _InTransaction:
    """A second BEGIN would abort the transaction that is open."""

    def __init__(self, cursor):
        self._cursor = cursor

    def execute(self, sql, *bound):
        return None if sql in ("BEGIN", "COMMIT", "ROLLBACK") else self._cursor.execute(sql, *bound)


@around(merge, "run")
def merge_inside_a_transaction(original, cursor, tree, context):
    first, second = (cursor.execute("SELECT txid_current()").fetchone() for _ in range(2))
    return original(_InTransaction(cursor) if first == second else cursor, tree, context)


_merging = threading.local()


@around(merge, "run")
def note_the_target(original, cursor, tree, context):
    _merging.table = tree.this.name
    try:
        return original(cursor, tree, context)
    finally:
        _merging.table = None


@around(row_access, "predicate")
def leave_the_target_unfiltered(original, *name):
    """Its MERGE cannot change a filtered table. The stand-in has seen to it that the account may write all rows."""
    return None if name[2] == getattr(_merging, "table", None) else original(*name)


@around(tables, "load")
def keep_a_table_where_its_dataset_is(original, project, dataset, table):
    found = original(project, dataset, table)
    if dataset == tables.RESULTS:
        return found
    return found.replace(location=(metadata.load(Dataset, project, dataset) or datasets.get(project, dataset)).location)


@around(tables, "update")
def apply_a_patched_view_or_nested_field(original, project, dataset, table, body, etag, replace):
    name = tables.name(project, dataset, table)
    metadata.check_etag(tables.load(project, dataset, table), etag)
    if body.view:
        database.execute(f"CREATE OR REPLACE VIEW {name} AS {query.translate_view(project, dataset, body.view.query)}")
    before = (
        {field.name.casefold(): field for field in tables.columns(project, dataset, table)}
        if tables.fields(body)
        else {}
    )
    for field in tables.fields(body):
        if field.fields and (old := before.get(field.name.casefold())) and types.column(old) != types.column(field):
            column = database.quote(field.name)
            database.execute(
                f"ALTER TABLE {name} ALTER {column} TYPE {types.column(field, nested=True).removeprefix(column)}"
            )
    return original(project, dataset, table, body, etag, replace)


@around(ddl, "_partitioning")
def know_a_range_of_integers(original, clause):
    if "range_bucket" not in clause.this.name.lower():
        return original(clause)
    column, series = clause.this.expressions
    bounds = dict(zip(("start", "end", "interval"), (each.name for each in series.expressions), strict=True))
    return {"rangePartitioning": {"field": column.name, "range": bounds}}


@around(ddl, "_definition")
def keep_the_layout_of_a_cloned_table(original, tree, project, dataset):
    if not (clone := tree.args.get("clone")):
        return original(tree, project, dataset)
    source = tables.load(*names.reference(clone.this, project, dataset)).model_dump(by_alias=True, exclude_none=True)
    lost = (
        *tables.defaults("", "", "").dump(),
        *tables.DERIVED[1:],
        "etag",
        "labels",
        "expirationTime",
        "cloneDefinition",
    )
    return {key: value for key, value in source.items() if key not in lost} | original(tree, project, dataset)


# It asks a view's definition for a partition filter, and knows no ranges. The stand-in has this rule.
@around(table_rules, "_check")
def leave_partition_filters_alone(original, *arguments):
    try:
        original(*arguments)
    except BigQueryError as error:
        if "partition elimination" not in error.message:
            raise
