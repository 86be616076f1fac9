"""Whether the query of a `partition` mart gives all the days that its run replaces."""

import math
from datetime import date, timedelta

from martflow.sql.date_use import is_the_date
from martflow.state.partitions import first_due, window_of
from martflow.state.reads import ANY_DATE, How, Reads, span_of

_LONG_AGO = date(1980, 1, 1)
_Input = tuple[str, str, tuple[str, ...]]


def forgets_days(reads: Reads, node: str) -> bool:
    """Whether the SQL proves that a run leaves out rows which the run before it put into the same partition."""
    mart = reads.inputs.project.marts[node]
    earlier = first_due(mart, ANY_DATE)
    later = first_due(mart, earlier + timedelta(days=1))
    shared = sorted({*window_of(mart, earlier)} & {*window_of(mart, later)})
    if not mart.mode.is_partitioned or not shared:
        return False
    column = (mart.settings.partition_by or "").lower()
    if reads.inputs.ask_sql(node, lambda analysed: is_the_date(analysed, column)):
        # A month to date may be dated by its last day.
        return len(window_of(mart, later)) > 1 or not reaches_its_first_day(reads, node, later)
    # A read that dates the mart's rows has no day to give to a partition of long ago.
    dating = {key for key, (first, last) in _days(reads, node, later, _LONG_AGO).items() if first > last}
    its_own_day = max((each for each in shared if each <= earlier), default=shared[0])
    before, after = (_days(reads, node, day, its_own_day) for day in (earlier, later))
    giving = [key for key in dating & before.keys() & after.keys() if before[key][0] <= before[key][1]]
    return bool(giving) and all(after[key][0] > before[key][0] for key in giving)


def reaches_its_first_day(reads: Reads, node: str, run_date: date) -> bool:
    """Whether a filter on the date goes back as far as the run replaces rows."""
    first = (reads.inputs.project.marts[node].mode.days_of(run_date)[0] - run_date).days
    dated = (each for each in reads.as_written(node, run_date) if each.how is How.DATED)
    return any(each.span.first <= first and not (each.is_open and each.span.first == -math.inf) for each in dated)


def _days(reads: Reads, node: str, run_date: date, partition: date) -> dict[_Input, tuple[float, float]]:
    """The first and the last day of each input that a partition reads."""
    days = span_of(run_date, *reads.inputs.project.marts[node].mode.grain.period(partition))
    found: dict[_Input, tuple[float, float]] = {}
    for read in reads.proved(node, run_date, days):
        if read.how is How.DATED and read.input != node:
            key = (read.input, read.watch.column if read.watch else "", read.via)
            span = (run_date.toordinal() + read.span.first, run_date.toordinal() + read.span.last)
            found[key] = min(span, found.get(key, span))
    return found
