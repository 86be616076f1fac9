"""The rules of the tables that the marts read, and that dbt or a loader still fills."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from martflow.importing.drafts import column_named
from martflow.importing.manifest import Age, Manifest, Node
from martflow.importing.models import columns_of, owner_of
from martflow.importing.sql_text import written
from martflow.sql.names import TableName

_A_DAY = {"minute": 1440, "hour": 24, "day": 1}


def source_rules(tables: Iterable[TableName], manifest: Manifest) -> dict[str, dict[str, Any]]:
    """dbt waited for none, so one with no freshness only has to exist."""
    nodes = {node.table: node for node in (*manifest.models, *(each for _, each in sorted(manifest.sources.items())))}
    rules = {}
    for table in sorted(tables):
        rule = _rule(nodes[table], manifest) if table in nodes else {}
        rules[table.short(manifest.project)] = {key: value for key, value in rule.items() if value} | {
            "ready": rule.get("ready") or "exists"
        }
    return rules


def remarks(tables: Iterable[TableName], manifest: Manifest) -> Iterator[str]:
    """On what did not move."""
    read = set(tables)
    for _, node in sorted(manifest.sources.items()):
        if _age(node) and node.table not in read:
            yield f"No mart reads {manifest.label(node)}, so nothing checks its freshness."
        elif _age(node) and not node.loaded_at_field:
            yield f"The freshness of {manifest.label(node)} has no loaded_at_field. Give it a `ready` rule by hand."
        elif node.freshness.error_after.count is not None and node.freshness.warn_after.count is not None:
            yield f"{manifest.label(node)} is ready within its error_after. Its warn_after did not move."


def _age(node: Node) -> Age | None:
    return next((age for age in (node.freshness.error_after, node.freshness.warn_after) if age.count is not None), None)


def _rule(node: Node, manifest: Manifest) -> dict[str, Any]:
    columns = {
        name: {"description": each["description"]} for name, each in columns_of(node).items() if "description" in each
    }
    rule: dict[str, Any] = {
        "description": node.description.strip(),
        "owner": owner_of(node, manifest),
        "columns": columns,
    }
    if (age := _age(node)) is None or not node.loaded_at_field:
        return rule
    # In whole days, rounded up, so that what dbt took for fresh is always ready.
    days = math.ceil((age.count or 0) / _A_DAY.get(age.period, 1))
    rule["optional"] = age is not node.freshness.error_after
    if (column := column_named(node.loaded_at_field)) and not node.freshness.filter:
        return rule | {"ready": {"column": column}, "lag_days": days}
    where = f" WHERE {node.freshness.filter}" if node.freshness.filter else ""
    is_fresh = f"DATE(MAX({node.loaded_at_field})) >= DATE_SUB(@run_date, INTERVAL {days} DAY)"
    return rule | {"ready": {"query": f"SELECT {is_fresh} FROM {written(node.table, manifest.project)}{where}"}}
