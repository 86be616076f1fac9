"""Every mode, by the name that settings give it."""

from martflow.modes import append, merge, partition, snapshot, table, view
from martflow.modes.base import Mode
from martflow.modes.function import FunctionMode

MODES: dict[str, type[Mode]] = {
    mode.name: mode
    for mode in (table.Table, view.View, partition.Partition, merge.Merge, append.Append, snapshot.Snapshot)
}
DEFAULT = table.Table.name


def stamps_history(stamp: str) -> bool:
    """Whether a table that was built so keeps history. One that this version does not know may."""
    return MODES[stamp].is_incremental if stamp in MODES else stamp != FunctionMode.name
