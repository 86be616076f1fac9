"""Renames the columns of an incremental mart, and tells its ledger beforehand what the earlier rows will lose.

BigQuery changes no column within a transaction. So the ledger is written first, and a kill leaves it on the safe side.
"""

from collections.abc import Mapping, Sequence
from datetime import date

from martflow.modes.registry import stamps_history
from martflow.run.mart_build import MartBuild
from martflow.sql.fields import Field
from martflow.state.definitions import digest
from martflow.state.receipts import SPOILT, Beginning, OvertakenError, Receipt, version_after
from martflow.warehouse.column_change import ColumnChange, swaps
from martflow.warehouse.ledger import Ledger, read_ledger, unit_of
from martflow.warehouse.protocol import Estimator, TableInfo


def swaps_made(beginning: Beginning, columns: Sequence[Field]) -> Sequence[str]:
    """A swap that was about to be made has been if the names now stand in another order."""
    _, order, *about_to_be = [*beginning.unfinished.split("\n"), ""]
    return [each for each in beginning.swapped if order != _order(columns) or each not in about_to_be]


def _has_a_ledger(table: TableInfo) -> bool:
    """That of a table which was last built in mode `table` does not count yet."""
    return table.stamp is None or stamps_history(table.stamp.mode)


def _order(columns: Sequence[Field]) -> str:
    return digest([each.name.lower() for each in columns])


def alter(build: MartBuild, ledger: Ledger, change: ColumnChange) -> Ledger:
    """Returns the ledger as it is then. The warehouse drops and widens the columns, when it publishes the rows."""
    warehouse, table = build.warehouse, build.placed.name
    if isinstance(warehouse, Estimator):
        warehouse.check_change(build.placed, change.new or (), change.table, build.stop, change.renames)
    if change.dropped or change.changes_values:
        ledger = _spoilt(build, ledger, change)
    if change.renames:
        warehouse.rename_columns(table, change.renames, build.stop)
        renamed = warehouse.describe(table, build.stop)
        if renamed is None or _order(renamed.fields) != _order(change.stored):
            raise OvertakenError
        if ledger.history.beginning.unfinished:  # The publish may put the columns back into their old order.
            ledger = _written(
                build, change, ledger, ledger.history.receipts, ledger.history.beginning._replace(unfinished="")
            )
    return ledger


def _spoilt(build: MartBuild, ledger: Ledger, change: ColumnChange) -> Ledger:
    """No SQL would give the earlier rows any more, not even their own if that came back."""
    version, history = version_after(ledger.version), ledger.history
    receipts = {day: each._replace(definition=SPOILT) for day, each in history.receipts.items()}
    if change.changes_values:
        receipts = {
            day: each._replace(changed_at=version) if each.changed_at else each for day, each in receipts.items()
        }
    swapped = swaps(build.mart, change.stored)
    unfinished = [str(version), _order(change.table.fields), *(each for each in swapped if each not in change.swapped)]
    beginning = history.beginning._replace(unit=unit_of(build.mart), swapped=swapped, unfinished="\n".join(unfinished))
    return _written(build, change, ledger, receipts, beginning)


def _written(
    build: MartBuild, change: ColumnChange, ledger: Ledger, receipts: Mapping[date, Receipt], beginning: Beginning
) -> Ledger:
    build.warehouse.change_ledger(ledger.replacement(receipts, beginning), build.stop)
    written = read_ledger(build.warehouse, build.mart, build.placed.name, change.table, build.stop)
    if written.history.beginning.unfinished != beginning.unfinished and _has_a_ledger(change.table):
        raise OvertakenError
    return written
