"""What a plan's queries would read, where the warehouse can tell."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from martflow.modes.base import Shape
from martflow.problems import WarehouseError
from martflow.project.marts import Mart
from martflow.run.state import Run
from martflow.sql.days import any_partition
from martflow.sql.names import TableName, quoted
from martflow.warehouse.protocol import Estimator, Query, TableInfo


def estimated_bytes(run: Run) -> dict[str, int]:
    """A dry run of each mart's last date stands for all its dates. A mart whose parents are unbuilt has none."""
    warehouse, marts = run.warehouse, run.project.marts
    if not isinstance(warehouse, Estimator):
        return {}

    def estimate(node: str) -> int | None:
        mart, days = marts[node], run.planned.dates[node]
        try:
            sql = (
                mart.sql
                if mart.problems or not mart.settings.parse
                else warehouse.placement.resolved(mart.sql, mart.path)
            )
            queries = [sql, *_reads_of_its_own_table(run, mart)]
            sizes = (
                warehouse.estimate(Query(each, {"run_date": days[-1]}, mart.path), run.stop).bytes for each in queries
            )
            return sum(sizes) * len(days)
        except WarehouseError:
            return None

    nodes = [
        node for node, days in run.planned.dates.items() if days and node in marts and marts[node].mode.stores_rows
    ]
    with ThreadPoolExecutor(run.concurrency) as pool:
        return {node: size for node, size in zip(nodes, pool.map(estimate, nodes), strict=True) if size is not None}


def _reads_of_its_own_table(run: Run, mart: Mart) -> Iterator[str]:
    """Those that each date makes, as a merge does to find its keys."""
    name = run.warehouse.placement.read(mart.name)
    info = run.warehouse.describe(name, run.stop) if mart.mode.is_incremental else None
    if info and (sql := read_in_publishing(mart, name, info)):
        yield sql


def read_in_publishing(mart: Mart, name: TableName, info: TableInfo, is_whole: bool = False) -> str | None:
    """A query that reads as much of the mart's table as a write does.

    With `is_whole`, that includes the staged rows of a `table`, which are taken to be as large as the stored ones.
    """
    columns = mart.mode.billed_in_full(info.fields, info.partitioned)
    if is_whole and mart.mode.shape is Shape.WHOLE:
        columns = [each.name for each in info.fields]
    listed = ", ".join(f"t.{quoted(each)}" for each in columns)
    return listed and f"SELECT {listed} FROM {quoted(name)} AS t WHERE {any_partition(info.required_filter, 't')}"
