"""Finds the marts that a sandbox holds. It runs no job, and changes nothing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache

from martflow.modes.registry import stamps_history
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.sql.names import TableName
from martflow.state.inputs import Inputs
from martflow.state.receipts import Flag, version_at
from martflow.warehouse.formats import StoredDefinitions
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import LOOKUPS_AT_ONCE, Warehouse
from martflow.warehouse.stop import Stop


@dataclass(frozen=True)
class LastBuild:
    """Of a mart's table. In a sandbox, the dates that came with a clone do not count."""

    dates: list[date]
    version: int
    definition: str
    lineage: str


def last_build(warehouse: Warehouse, mart: Mart, table: TableName, stop: Stop) -> LastBuild | None:
    info = warehouse.describe(table, stop, with_fields=False)
    if info is None or (stamp := info.stamp) is None or Flag.WRITING in stamp.flags:
        return None
    if not stamps_history(stamp.mode) or not mart.mode.keeps_history:
        return LastBuild([stamp.run_date], stamp.version, stamp.definition, stamp.lineage)
    history = read_ledger(warehouse, mart, table, info, stop).history
    receipts = [each for each in history.receipts.values() if each.lineage or table == mart.name]
    if not receipts:
        return None
    last = max(receipts, key=lambda each: each.read_at)
    return LastBuild(sorted({each.run_date for each in receipts}), last.read_at, last.definition, last.lineage)


def production_has_its_sql(warehouse: Warehouse, definitions: StoredDefinitions, mart: Mart, stop: Stop) -> bool:
    theirs = last_build(warehouse, mart, mart.name, stop)
    node = str(mart.name)
    return bool(theirs and definitions.translated(node, theirs.definition) == definitions.in_the_files(node))


def _marts_with_a_table(project: Project, warehouse: Warehouse) -> list[str]:
    """In the sandbox, whatever they were built from."""
    tables = {node: warehouse.placement.written(mart.name) for node, mart in project.marts.items()}
    there = {
        name for each in {(name.project, name.dataset) for name in tables.values()} for name in warehouse.tables(*each)
    }
    return [node for node, table in tables.items() if table in there or project.marts[node].function]


def find_held(project: Project, warehouse: Warehouse, stop: Stop) -> None:
    """Tells the placement of each mart that the sandbox has built from its present SQL."""
    placement, inputs = warehouse.placement, Inputs(project)
    sandbox, definitions = placement.sandbox, StoredDefinitions(inputs)
    assert sandbox
    sandbox.list_tables = cache(warehouse.tables)
    marts = [project.marts[node] for node in _marts_with_a_table(project, warehouse)]
    marts.sort(key=lambda mart: inputs.rank.get(str(mart.name), 0))
    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        builds = list(pool.map(lambda mart: last_build(warehouse, mart, sandbox.table(mart.name), stop), marts))

    oldest = version_at(datetime.now(UTC) - sandbox.lifetime)
    for mart, build in zip(marts, builds, strict=True):
        if build is None or build.version <= oldest:
            continue
        present = definitions.lineage(str(mart.name), placement.holds)
        stored = definitions.translated_lineage(str(mart.name), build.lineage, placement.holds)
        if stored.split("-")[0] != present.split("-")[0]:
            continue
        # Once the SQL above it has changed, its table is of use only for an edit of its own.
        if stored == present or not production_has_its_sql(warehouse, definitions, mart, stop):
            sandbox.held[mart.name] = stored
