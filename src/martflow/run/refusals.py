"""The writes that would lose rows, and are refused before any query runs. `check` asks here too."""

from martflow.modes.grain import DAYS
from martflow.modes.registry import MODES, stamps_history
from martflow.modes.table import WHAT_FITS
from martflow.problems import Location, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.date_use import only_filters_by
from martflow.state.coverage import forgets_days
from martflow.state.reads import Reads
from martflow.state.receipts import SPOILT
from martflow.warehouse.protocol import TableInfo
from martflow.warehouse.schema_change import how_to_drop


def is_rebuilt_whole(info: TableInfo) -> bool:
    """Whether a `table` mart wrote these rows, so that they are no history and no other tool's."""
    return info.stamp is not None and not stamps_history(info.stamp.mode) and info.stamp.definition != SPOILT


def refuse_to_replace_history(mart: Mart, info: TableInfo) -> None:
    mode, stamp = mart.mode, info.stamp
    if mode.is_incremental:
        return
    if stamp and stamps_history(stamp.mode) and stamp.mode != mode.stamp:
        how = f"in mode {stamp.mode}" if stamp.mode in MODES else "from its own rows"
        fault = f"the table was last built {how}, and mode {mode.name} would replace its history."
        advice = "Is the mart's .yml missing or misnamed?"
    elif stamp is None and mode.reads_itself and (sql := mart.analysed()) and only_filters_by(sql, mart.name):
        fault, advice = "martflow never built the table, and the query gives none of its rows back.", WHAT_FITS
    elif stamp is None and info.partitioned:
        fault = f"the table is partitioned and martflow never built it, so mode {mode.name} could drop history."
        advice = "Use mode partition, merge or append."
    else:
        return
    raise WarehouseError(f"{fault} {advice} {how_to_drop(mart)}", Location(mart.path))


def refuse_to_forget_days(reads: Reads, node: str) -> None:
    if forgets_days(reads, node):
        raise forgetting(reads.inputs.project.marts[node])


def forgetting(mart: Mart) -> WarehouseError:
    first, last = mart.settings.partition_window
    if mart.mode.grain is DAYS:
        setting, whole = "partition_window", f"every day from @run_date{first:+d} to @run_date{last:+d}"
        advice = "Filter on all those days, or remove partition_window."
    else:
        unit = mart.mode.grain.name
        setting, whole, start = "partition_grain", f"a whole {unit}", f"DATE_TRUNC(@run_date, {unit.upper()})"
        advice = (
            f"Filter from {start} on, or remove partition_grain. "
            f"To keep only each {unit}'s last rows, date them with {start}."
        )
    return WarehouseError(
        f"each run replaces {whole}, and the query leaves out days that the run before it writes. "
        f"Their rows would be deleted. {advice}",
        mart.places.get(setting) or Location(mart.path),
    )
