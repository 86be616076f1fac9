"""Small manifests, as dbt writes them, and what the import makes of them before its trial."""

import json
from pathlib import Path

from martflow.importing.conversion import Conversion
from martflow.importing.manifest import Manifest

EVENTS = "`shop-prod`.`raw`.`events`"
BY_DAY = {"field": "day", "data_type": "date"}
METADATA = {
    "dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json",
    "adapter_type": "bigquery",
    "project_name": "shop",
    "generated_at": "2025-03-10T05:00:00Z",
}


def relation(name):
    return f"`shop-prod`.`marts`.`{name}`"


def model(name="m", sql=f"select * from {EVENTS}", raw=None, parents=("source.shop.events",), node=None, **config):
    kind = config.setdefault("materialized", "table")
    kind = kind if kind in ("seed", "snapshot", "test") else "model"
    return {
        "unique_id": f"{kind}.shop.{name}",
        "resource_type": kind,
        "name": name,
        "package_name": "shop",
        "database": "shop-prod",
        "schema": "marts",
        "original_file_path": f"{kind}s/{name}.{'csv' if kind == 'seed' else 'sql'}",
        "raw_code": raw or sql,
        "compiled_code": sql,
        "config": config,
        "depends_on": {"nodes": list(parents)},
    } | (node or {})


def incremental(sql=f"select * from {EVENTS}", raw=None, **config):
    return model("m", sql, raw, materialized="incremental", **config)


def generic_test(kind, sql, name="t", on="m", config=None, **kwargs):
    namespace, _, short = kind.rpartition(".")
    more = {
        "attached_node": f"model.shop.{on}",
        "test_metadata": {"name": short, "namespace": namespace or None, "kwargs": kwargs},
    }
    return model(name, sql, "{{ test() }}", [f"model.shop.{on}"], more, materialized="test", **(config or {}))


def document(*nodes, macros=None, source=None, **more):
    """Each node may call each macro."""
    macros = {
        f"macro.shop.{name}": {
            "name": name,
            "package_name": "shop",
            "macro_sql": f"{{% macro {name}{rest}{{% endmacro %}}",
        }
        for name, rest in (macros or {}).items()
    }
    for node in nodes:
        node["depends_on"]["macros"] = list(macros)
    events = model("events", parents=()) | {"unique_id": "source.shop.events", "resource_type": "source"}
    events |= {"schema": "raw", "source_name": "raw"} | (source or {})
    nodes = {each["unique_id"]: each for each in nodes}
    return {"metadata": METADATA, "nodes": nodes, "macros": macros, "sources": {"source.shop.events": events}} | more


def converted(*nodes, folder=Path(), **more):
    conversion = Conversion(Manifest.model_validate(document(*nodes, **more)), folder)
    return conversion, {path: content.decode() for path, content in conversion.files().contents.items()}


def draft(*nodes, **more):
    """Of the first."""
    return converted(*nodes, **more)[0].drafts[nodes[0]["unique_id"]]


def saved(folder, *nodes, **more):
    path = folder / "dbt/target/manifest.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document(*nodes, **more)))
    return path
