"""Which days of a `table` mart can differ from a full build, given the days of its inputs that have changed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date
from typing import NamedTuple

from martflow.problems import listed
from martflow.sql.days import PARTITION_TIME
from martflow.sql.recursion import is_recursive
from martflow.state.definitions import digest
from martflow.state.reads import Read, Reads

_WIDEST_SPAN = 400
_DAY, _DIGEST = 6, 8
"""The lengths of the two parts of an entry: a day's ordinal, and a digest of what it read."""


class DatedInput(NamedTuple):
    """Each day of the mart reads only these days of the input, counted from itself, and its rows with no day."""

    column: str
    first: int
    last: int

    def is_partitioned_by(self, column: str) -> bool:
        return self.column == column.lower() or (column == PARTITION_TIME.name and self.column.startswith("_partition"))


def dated_inputs(reads: Reads, node: str) -> dict[str, DatedInput]:
    """Any other input is a lookup."""
    inputs, by_input = reads.inputs, defaultdict[str, list[Read]](list)
    for read in reads.of_a_day(node):
        by_input[read.input].append(read)
    views = [each for each in by_input if inputs.project.is_view(each)]
    hidden = {behind for view in views for behind in (view, *inputs.direct(view))}
    found = {name: _dated(reads, its) for name, its in by_input.items() if name not in hidden}
    return {name: each for name, each in found.items() if each}


def _dated(reads: Reads, its: list[Read]) -> DatedInput | None:
    """Partitions hold plain days, so a day in another time zone, or in text, has no mark."""
    if not all(each.is_bounded for each in its):
        return None
    (column, form), *others = {reads.day_of(each) for each in its}
    first, last = min(each.span.first for each in its), max(each.span.last for each in its)
    return None if others or form or last - first > _WIDEST_SPAN else DatedInput(column, int(first), int(last))


def why_built_whole(reads: Reads, node: str) -> str:
    """For a `table` mart with `partition_by`. Empty if its files allow it to build only some days."""
    project = reads.inputs.project
    mart = project.marts[node]
    settings, shards = mart.settings, [each for each in reads.inputs.direct(node) if project.tables[each].is_wildcard]
    if not project.settings.skip_unchanged:
        return "skip_unchanged is off"
    if settings.partition_range or settings.partition_grain != "day":
        return "it is not partitioned by day"
    if settings.partition_expiration_days:
        return "its partitions expire"
    if not settings.parse or is_recursive(mart.sql):
        return "martflow cannot follow its SQL"
    if settings.allow_filtered or settings.allow_masked:
        return "a policy can change what it sees"
    if not reads.inputs.is_steady(node):
        return "its rows or its suite depend on the date, the clock or chance"
    if shards:
        return f"it reads the wildcard {listed(list(map(project.label, shards)))}"
    if not dated_inputs(reads, node):
        return "its SQL does not tie its days to those of any input"
    return ""


def digests_by_day(dated: Mapping[str, DatedInput], marks: Mapping[str, Mapping[date, str]]) -> str:
    """One entry for each day of the mart that reads any partition. Most tables have hundreds, so they are packed."""
    read = defaultdict[int, list[str]](list)
    for name, each in sorted(dated.items()):
        for day, mark in sorted(marks[name].items()):
            for ordinal in range(day.toordinal() - each.last, day.toordinal() - each.first + 1):
                read[ordinal].append(f"{name} {day} {mark}")
    return "".join(f"{ordinal:0{_DAY}}{digest(read[ordinal]):.{_DIGEST}}" for ordinal in sorted(read))


def changed_days(before: str, now: str) -> list[date]:
    """Those that have come or gone, too."""
    return sorted({date.fromordinal(int(entry[:_DAY])) for entry in set(_entries(before)) ^ set(_entries(now))})


def _entries(packed: str) -> Iterator[str]:
    return (packed[start : start + _DAY + _DIGEST] for start in range(0, len(packed), _DAY + _DIGEST))
