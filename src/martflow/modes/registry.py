"""Every mode, by the name that settings give it."""

from martflow.modes import append, merge, overwrite, partition, snapshot, table, timed_snapshot, view
from martflow.modes.base import Mode, ModeSettings
from martflow.modes.function import FunctionMode

MODES: dict[str, type[Mode]] = {
    mode.name: mode
    for mode in (
        table.Table,
        view.View,
        partition.Partition,
        overwrite.Overwrite,
        merge.Merge,
        append.Append,
        snapshot.Snapshot,
    )
}
DEFAULT = table.Table.name


def mode_for(name: str, settings: ModeSettings) -> type[Mode]:
    return timed_snapshot.TimedSnapshot if name == snapshot.Snapshot.name and settings.versions else MODES[name]


def stamps_history(stamp: str) -> bool:
    """Whether a table that was built so keeps history. One that this version does not know may."""
    return MODES[stamp].is_incremental if stamp in MODES else stamp != FunctionMode.name
