"""Gives a mart with a history its new name, and its columns theirs, before it is built."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date

from martflow.modes.registry import stamps_history
from martflow.problems import Location, Problem, WarehouseError
from martflow.project.marts import Mart
from martflow.sql.names import TableName
from martflow.state.receipts import CLONE, OvertakenError, Stamp
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import TableInfo, Warehouse
from martflow.warehouse.schema_change import renames
from martflow.warehouse.stop import Stop


def with_renames(
    warehouse: Warehouse, mart: Mart, info: TableInfo | None, run_date: date, stop: Stop
) -> TableInfo | None:
    """`info` is of its table as it stands, and the result as it is now."""
    table = warehouse.placement.written(mart.name)
    if info is None and mart.former_name:
        _take_over(warehouse, mart, mart.former_name, run_date, stop)
        info = warehouse.describe(table, stop)
    if info and not info.is_view and (names := renames(mart, info.fields)):
        warehouse.rename_columns(table, names, stop)
        info = warehouse.describe(table, stop)
    return info


def _take_over(warehouse: Warehouse, mart: Mart, former: TableName, run_date: date, stop: Stop) -> None:
    """The table comes last: until it is there, a run starts over. The old one stays, for its outside readers."""
    placement, old = warehouse.placement, replace(mart, name=former)
    info = warehouse.describe(former, stop)
    if info is None or info.is_view:
        raise WarehouseError(
            f"renamed_from: there is no table {old.label} to take rows from. Correct it or, to start empty, remove it.",
            mart.places.get("renamed_from") or Location(mart.path),
        )
    before, ledger = read_ledger(warehouse, old, former, info, stop), placement.ledgers(mart.name)[0]
    warehouse.drop(ledger, stop)
    if warehouse.describe(source := before.former or before.table, stop, with_fields=False):
        warehouse.clone(source, ledger, None, stop)
    stamp = replace(info.stamp or Stamp(mart.mode.stamp, run_date), lineage=CLONE if placement.sandbox else "")
    warehouse.clone(former, placement.written(mart.name), stamp, stop)
    # A run with the older files may have written between the two.
    if read_ledger(warehouse, old, former, info, stop).version != before.version:
        warehouse.drop(placement.written(mart.name), stop)
        raise OvertakenError


def is_alike(mart: Mart, columns: Iterable[str], other: TableInfo) -> bool:
    """Whether a new mart with a history has most of the columns of another table with one."""
    own, theirs = {name.lower() for name in columns}, {field.name.lower() for field in other.fields}
    has_history = other.stamp and stamps_history(other.stamp.mode)
    return bool(mart.mode.keeps_history and has_history and 3 * len(own & theirs) >= 2 * len(own | theirs))


def looks_renamed(mart: Mart, former: str) -> Problem:
    return Problem(
        Location(mart.path),
        f"this mart starts with no rows, and looks like {former}, whose file is gone. To keep that history, "
        f"set `renamed_from: {former}`. That counts only while this mart has no table.",
    )


def likely_renames(warehouse: Warehouse, mart: Mart, gone: Iterable[TableName], stop: Stop) -> Iterator[Problem]:
    """For a mart that has just been built for the first time."""
    for name in gone if mart.mode.keeps_history and not mart.former_name else ():
        own, other = (warehouse.describe(each, stop) for each in (warehouse.placement.written(mart.name), name))
        if own and other and is_alike(mart, (each.name for each in own.fields), other):
            yield looks_renamed(mart, name.short(mart.default_project))
