"""A project on one warehouse, as a user reaches it. It works with any release, so it uses only the command line."""

import json
import subprocess
import sys
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from google.cloud import bigquery
from typer.testing import CliRunner

from tests.promises import shop

RELEASES = Path(__file__).with_name("releases")
_TABLE_KEYS = (
    *("tableReference", "schema", "labels", "description", "view"),
    *("timePartitioning", "rangePartitioning", "clustering", "requirePartitionFilter"),
)
_ROUTINE_KEYS = (
    *("routineReference", "routineType", "language", "description"),
    *("arguments", "returnType", "definitionBody"),
)


def command_line():
    """Imported late, so that make_release.py can first choose the checkout."""
    from martflow.cli.app import app

    return app


class Site:
    """With `admin`, a BigQuery client, the target is BigQuery at `endpoint`. Without, it is the local DuckDB."""

    def __init__(self, root, admin=None, endpoint=None):
        self.root, self.admin = root, admin
        if admin:
            target = f'warehouse = "bigquery"\nlocation = "{shop.LOCATION}"\nendpoint = "{endpoint}"\n'
            settings = (root / "pyproject.toml").read_text()
            write(root, {"pyproject.toml": f'{settings}target = "prod"\n[tool.martflow.targets.prod]\n{target}'})

    def call(self, *arguments):
        """The exit code and the JSON document."""
        arguments = [*map(str, arguments), "--json", "--project-dir", str(self.root)]
        result = CliRunner().invoke(command_line(), arguments, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    def expect(self, code, *arguments):
        found, document = self.call(*arguments)
        assert found == code, json.dumps(document, indent=1)
        return document

    def read(self, tables):
        return {table: self.expect(0, "query", f"SELECT * FROM {table}") for table in tables}

    def load(self, schemas=shop.COLUMNS, /, **sources):
        """Replaces the rows of these tables in the dataset raw."""
        for name, rows in sources.items():
            columns = schemas[name]
            if self.admin:
                self.admin.create_dataset("raw", exists_ok=True)
                self.admin.delete_table(f"raw.{name}", not_found_ok=True)
                schema = [bigquery.SchemaField(*column) for column in columns.items()]
                _fill(self.admin, bigquery.Table(f"{shop.PROJECT}.raw.{name}", schema), rows)
            else:
                lines = "".join(",".join(map(str, row)) + "\n" for row in [columns, *rows])
                write(self.root, {f"data/raw/{name}.csv": lines})


def out_of_date(status):
    """The dates in a document of `status --json` that are not current, by the mart's table and by their kind."""
    found = {}
    for name, mart in status["marts"].items():
        for kind in ("missing_dates", "stale_dates", "redefined_dates"):
            if mart[kind]:
                found.setdefault(name.rpartition(".")[2], {})[kind] = [date.fromisoformat(day) for day in mart[kind]]
    return found


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


@contextmanager
def serving(root):
    """Runs `martflow ui`, and yields the address of its API."""
    command = [sys.executable, "-m", "martflow", "ui", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line.rstrip().endswith("}"):
                    break
            addresses = json.loads("".join(lines))
            assert addresses["api_url"] == f"{addresses['url']}/api"
            yield addresses["api_url"]
        finally:
            process.terminate()
    assert process.returncode == 143


def dump_bigquery(admin):
    """Every dataset, function and table, without what BigQuery itself assigns. Views come last."""
    datasets = [admin.get_dataset(each.reference) for each in admin.list_datasets()]
    tables = [admin.get_table(each.reference) for dataset in datasets for each in admin.list_tables(dataset)]
    routines = [admin.get_routine(each.reference) for dataset in datasets for each in admin.list_routines(dataset)]
    # The emulator also lists each function as a table, which has no columns.
    tables = [table for table in tables if table.schema or table.view_query]
    return {
        "routines": [_only(_ROUTINE_KEYS, each) for each in routines],
        "datasets": [_only(("datasetReference", "location", "labels"), each) for each in datasets],
        "tables": [
            {
                "resource": _only(_TABLE_KEYS, table),
                "rows": [] if table.view_query else [row.values() for row in admin.list_rows(table)],
            }
            for table in sorted(tables, key=lambda each: bool(each.view_query))
        ],
    }


def restore_bigquery(admin, dump):
    for resource in dump["datasets"]:
        admin.create_dataset(bigquery.Dataset.from_api_repr(resource))
    for resource in dump.get("routines", ()):
        admin.create_routine(bigquery.Routine.from_api_repr(resource))
    for table in dump["tables"]:
        _fill(admin, bigquery.Table.from_api_repr(table["resource"]), table["rows"])


def _only(keys, resource):
    return {key: value for key, value in resource.to_api_repr().items() if key in keys}


def _fill(admin, table, rows):
    admin.create_table(table)
    named = [dict(zip((field.name for field in table.schema), row, strict=True)) for row in rows]
    if named:
        assert admin.insert_rows_json(table, json.loads(json.dumps(named, default=str))) == []
