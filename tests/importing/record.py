"""Has dbt build shop/ on the stand-in for five nights, and keeps its rows and its manifest for the tests.

Run `python -m tests.importing.record` after a change to shop/ or to nights.py.
"""

import json
import os
import shutil
import subprocess
from datetime import datetime

from benchmarks.on_bigquery import empty_warehouse, install_tools
from benchmarks.peers import NO_TELEMETRY, TOOLS
from martflow.sql.fields import standard_type
from tests.importing import nights

PROJECT = "shop-prod"
# The stand-in takes no upload. These are the types that dbt gives the seed, and the values that BigQuery loads.
_SEED = (
    "kind STRING, code INT64, weight FLOAT64, label STRING",
    [("sale", 7, 1.5, "Sale"), ("refund", 10, -1, " Refund ")],
)
_OF_THIS_RUN = {"root_path", "created_at", "build_path", "invocation_id", "invocation_started_at", "run_started_at"}
_UNREAD = {
    "checksum",
    "unrendered_config",
    "fqn",
    "refs",
    "extra_ctes",
    "compiled_path",
    "parent_map",
    "child_map",
    "docs",
}


def dbt(root, night, *arguments):
    now = datetime.combine(night, nights.HOUR_OF_DBT).isoformat()
    command = [TOOLS / "dbt-bigquery/bin/python", nights.HERE / "on_a_date.py", now, *arguments]
    subprocess.run(
        [*command, "--profiles-dir", ".", "--no-version-check", "--quiet"],
        cwd=root,
        env=os.environ | NO_TELEMETRY,
        check=True,
    )


def small(value):
    """Without what is empty, belongs to this machine, or is large and never read."""
    if not isinstance(value, dict):
        return value
    kept = {key: small(each) for key, each in value.items() if key not in _OF_THIS_RUN | _UNREAD}
    return {key: each for key, each in kept.items() if each not in (None, "", [], {})}


def write(path, groups):
    """An entry to a line."""
    parts = (
        f'"{group}": {{\n' + ",\n".join(f'"{key}": {json.dumps(each)}' for key, each in sorted(entries.items())) + "\n}"
        for group, entries in groups.items()
    )
    path.parent.mkdir(exist_ok=True)
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def main():
    install_tools()
    with empty_warehouse() as (root, stand_in):
        client, recorded = stand_in.admin(PROJECT), {"columns": {}}
        for dataset in ("raw", "marts"):
            client.create_dataset(dataset)
        client.query(f"CREATE TABLE marts.kinds AS {nights.select(*_SEED)}").result()
        shutil.copytree(nights.HERE / "shop", root)
        output = {"type": "bigquery", "method": "oauth-secrets", "token": "none", "api_endpoint": stand_in.url}
        output |= {"project": PROJECT, "dataset": "marts", "threads": 1}
        (root / "profiles.yml").write_text(json.dumps({"shop": {"target": "prod", "outputs": {"prod": output}}}))
        for night, sources in nights.sources():
            for name, rows in sources.items():
                client.query(
                    f"CREATE OR REPLACE TABLE raw.{name} AS {nights.select(nights.COLUMNS[name], rows)}"
                ).result()
            dbt(root, night, "build", "--resource-type", "model", "--resource-type", "snapshot")
            for table in (each.table_id for each in client.list_tables("marts") if "__dbt" not in each.table_id):
                result = client.query(f"SELECT * FROM marts.{table}").result()
                recorded["columns"][table] = ", ".join(
                    f"{each.name} {standard_type(each.field_type)}" for each in result.schema
                )
                recorded.setdefault(str(night), {})[table] = nights.as_text(result)
        dbt(root, night, "compile", "--exclude", "resource_type:unit_test")
        manifest = small(json.loads((root / "target/manifest.json").read_text()))
    manifest["macros"] = {key: each for key, each in manifest["macros"].items() if each["package_name"] == "shop"}
    manifest["metadata"]["generated_at"] = f"{night}T05:00:00Z"
    write(nights.MANIFEST, manifest)
    write(nights.RECORDED, recorded)


if __name__ == "__main__":
    main()
