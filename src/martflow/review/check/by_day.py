"""Which partitioned `table` marts build only their changed days on BigQuery, and what stops the others."""

from martflow.problems import listed
from martflow.sql.days import PARTITION_TIME
from martflow.state.by_day import dated_inputs, why_built_whole
from martflow.state.reads import Reads
from martflow.warehouse.restrictions import Describe


def obstacles(reads: Reads, live: Describe = lambda _: None) -> dict[str, str]:
    """For each such mart: why it is built whole, or nothing. Only `live` tables tell how an input is stored."""
    project = reads.inputs.project
    marts = (node for node in reads.inputs.rank if project.is_plain_table(node) and not project.marts[node].problems)
    partitioned = [node for node in marts if project.marts[node].settings.partition_by]
    return {node: why_built_whole(reads, node) or _of_its_inputs(reads, node, live) for node in partitioned}


def _of_its_inputs(reads: Reads, node: str, live: Describe) -> str:
    project = reads.inputs.project
    infos = {each: live(project.tables[each]) for each in reads.inputs.direct(node) if not project.is_view(each)}
    for name, info in infos.items():
        if info and (info.loses_rows or not info.version):
            return f"the rows of {project.label(name)} can change with no trace in its metadata"
    dated, unpartitioned = dated_inputs(reads, node), []
    for name, each in dated.items():
        unit: str
        if (mart := project.marts.get(name)) is not None:
            column, unit = mart.settings.partition_by, mart.settings.partition_grain
        elif (info := infos[name]) is not None:
            column, unit = info.partition_by or PARTITION_TIME.name, info.partition_unit
        else:
            continue
        if not (column and each.is_partitioned_by(column) and unit in ("day", "hour")):
            unpartitioned.append(f"{project.label(name)} has no daily partitions by `{each.column}`")
    return listed(unpartitioned) if len(unpartitioned) == len(dated) else ""
