"""BigQuery adds a column at a table's end. A reader that goes by the places of columns would then mix them up."""

from martflow.problems import WarehouseError
from martflow.run.stored import Stored
from martflow.sql.column_order import OrderUse, order_use
from martflow.state.receipts import Flag


def order_flags(stored: Stored, node: str) -> frozenset[str]:
    """REORDERED if the mart takes over a wrong order. Raises if it would match such columns by their places."""
    project, inputs = stored.project, stored.inputs
    mart = project.marts[node]
    read = [each for each in inputs.direct(node) if each in project.marts]
    read += [node] if mart.mode.reads_itself else []
    reordered = {each for each in read if (stamp := stored.stamp(each)) and Flag.REORDERED in stamp.flags}
    for reader in sorted([*inputs.views(node), node], key=lambda each: inputs.rank.get(each, 0)) if reordered else ():
        if _passes_on_the_order(stored, reader, reordered):
            reordered.add(reader)
        else:
            reordered.discard(reader)
    return frozenset([Flag.REORDERED] if node in reordered and not mart.mode.keeps_history else [])


def _passes_on_the_order(stored: Stored, reader: str, reordered: set[str]) -> bool:
    project = stored.project
    mart, names = project.marts[reader], {project.marts[each].name: each for each in reordered}
    starred = set(mart.reads) if "*" in mart.sql else set()
    use = order_use(analysed) if (analysed := mart.analysed()) else OrderUse(starred, starred)
    for read in use.by_position:
        if table := next((names[name] for name in names if read.matches(name)), None):
            raise WarehouseError(
                f"{project.label(table)} stores its columns in another order than its query gives them, and "
                "this query matches them by position. Name the columns in place of *.",
                mart.reads[read],
            )
    return any(read.matches(name) for read in use.passed_on for name in names)
