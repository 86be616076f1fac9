"""What becomes of a table's policies and other properties when it is written, changed, renamed or copied."""

import json

from local_bigquery import app
from local_bigquery.catalog import ddl, iam, metadata, names, options, row_access, tables
from local_bigquery.models import Dataset, RowAccessPolicy, Table
from local_bigquery.sql.rules import information_schema
from mends import around
from sqlglot import exp

_fine_grained = set()


def forget():
    _fine_grained.clear()


def _policies(name):
    return metadata.list_(RowAccessPolicy, *name)


def _resource(name):
    return "projects/{}/datasets/{}/tables/{}".format(*name)


@around(tables, "forget")
def drop_the_row_policies_with_their_table(original, *name):
    if _policies(name):
        metadata.delete(RowAccessPolicy, *name)
    original(*name)


@around(tables, "rename")
def keep_access_through_a_rename(original, project, dataset, table, new_table):
    """From docs/managing-tables#renaming-table."""
    name, new_name = (project, dataset, table), (project, dataset, new_table)
    policies, grants = _policies(name), iam._load(_resource(name))
    original(*name, new_table)
    for policy in policies:
        row_access.save(*new_name, policy)
    if grants.bindings:
        iam.set_(_resource(new_name), grants.without("etag"))


@around(tables, "write")
def strip_a_table_whose_schema_is_replaced(original, cursor, sql, bound, name, config, *rest, **more):
    """From the writeDisposition of docs/reference/rest/v2/Job, and docs/using-row-level-security-with-features."""
    created = original(cursor, sql, bound, name, config, *rest, **more)
    if config.writeDisposition == "WRITE_TRUNCATE" and not created and name[1] != tables.RESULTS:
        tables.record(*name, metadata.load(Table, *name).without("schema", "tableConstraints"))
        metadata.delete(RowAccessPolicy, *name)
    return created


@around(tables, "_overlay")
def keep_not_null(original, fields, extras, nested=False):
    """The emulator makes the table anew for WRITE_TRUNCATE_DATA too."""
    return original(fields, extras, True)


@around(tables, "defaults")
def take_the_key_of_its_dataset(original, project, dataset, table):
    stored = metadata.load(Dataset, project, dataset)
    key = stored and stored.defaultEncryptionConfiguration
    return original(project, dataset, table).replace(**({"encryptionConfiguration": key.dump()} if key else {}))


options.TABLE_OPTIONS["kms_key_name"] = options.Option(
    "encryptionConfiguration",
    parse=lambda node, evaluate: {"kmsKeyName": evaluate(node)},
    render=lambda value: json.dumps(value["kmsKeyName"]),
)


@around(ddl, "apply")
def follow_what_a_statement_does(original, tree, project, dataset, evaluate):
    if (tree.args.get("kind") or "").upper() != "TABLE" or tree.find(exp.TemporaryProperty):
        return original(tree, project, dataset, evaluate)
    name = names.reference(tree.find(exp.Table), project, dataset)
    if isinstance(tree, exp.Alter):
        for action in tree.args.get("actions") or ():
            _follow_a_column(name, action)
    original(tree, project, dataset, evaluate)
    if isinstance(tree, exp.Create) and tree.args.get("replace") and _policies(name):
        metadata.delete(RowAccessPolicy, *name)
    if isinstance(tree, exp.Create) and (clone := tree.args.get("clone")):  # From docs/table-clones-create.
        for policy in _policies(names.reference(clone.this, project, dataset)):
            row_access.save(*name, policy)
    return None


def _follow_a_column(name, action):
    stored = metadata.load(Table, *name)
    if isinstance(action, exp.RenameColumn):
        old, new = action.this.name.lower(), action.args["to"].name
    elif isinstance(action, exp.Drop) and action.args.get("kind") == "COLUMN":
        old, new = action.find(exp.Identifier).name.lower(), None
    else:
        return
    fields = [each.replace(name=new) if each.name.lower() == old else each for each in tables.fields(stored)]
    tables.record(*name, stored.replace(schema={"fields": [each.dump() for each in fields if each.name]}))


@app.post("/fine-grained-dml/{table}")
def turn_on_fine_grained_dml(table: str):
    _fine_grained.add(table)


def _tables_view(project, dataset, original=information_schema.VIEWS["TABLES"]):
    columns, rows = original(project, dataset)
    flagged = [[*row, "YES" if ".".join(row[:3]) in _fine_grained else "NO"] for row in rows]
    return [*columns, "is_fine_grained_mutations_enabled"], flagged


information_schema.VIEWS["TABLES"] = _tables_view
