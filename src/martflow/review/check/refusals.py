"""What a run would refuse to do to a mart's table. Each is an error, so the pull request fails, not the night."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from martflow.problems import Location, Problem, WarehouseError
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.run.refusals import refuse_to_replace_history
from martflow.run.renames import LateRename, no_former_table
from martflow.run.stored import Stored
from martflow.sql.fields import Field
from martflow.warehouse.column_change import ColumnChange, swaps
from martflow.warehouse.protocol import Estimator, TableInfo, Warehouse
from martflow.warehouse.schema_change import refuse_to_lose_history
from martflow.warehouse.stop import Stop


def of_table(
    mart: Mart, info: TableInfo, fields: Sequence[Field], warehouse: Estimator | None, swapped: Collection[str] = ()
) -> Iterator[Problem]:
    """`fields` are those of its query, and empty if they are not known. `swapped` is as its ledger has it."""
    try:
        refuse_to_replace_history(mart, info)
        renamed: Collection[str] = ()
        if fields and mart.mode.keeps_history and info.fields and not info.is_view:
            # Only its ledger tells whether names have been swapped, so it is enough that one of the two will do.
            changes = (ColumnChange(mart, info, fields, made) for made in ((), swaps(mart, fields)))
            refuse_to_lose_history(mart, min((list(each.refusals()) for each in changes), key=len))
            renamed = ColumnChange(mart, info, fields, swapped).renames
        if fields and warehouse and mart.mode.stores_rows:
            warehouse.check_change(mart, fields, info, Stop(), renamed)
    except WarehouseError as error:
        yield error.problem(Location(mart.path))


def renamed_marts(project: Project) -> list[Mart]:
    return [
        each for each in project.marts.values() if each.former_name and each.mode.keeps_history and not each.problems
    ]


def of_renames(stored: Stored, marts: Iterable[Mart]) -> Iterator[Problem]:
    warehouse: Warehouse = stored.warehouse
    for mart in marts:
        try:
            if info := warehouse.describe(mart.name, stored.stop):
                LateRename(stored, mart, info, stored.ledger(str(mart.name), mart.name, info)).source()
            elif mart.former_name and not warehouse.describe(mart.former_name, stored.stop):
                raise no_former_table(mart)
        except WarehouseError as error:
            yield error.problem(Location(mart.path))
