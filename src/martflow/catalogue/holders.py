"""Replays the record to find the tables that hold waived rows. Each write takes on the marks of what it read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cache, partial
from math import inf
from typing import NamedTuple

from martflow.catalogue.facts import Facts, checked_date_column
from martflow.planning.outcomes import Status
from martflow.project.nodes import suite_id
from martflow.state.reads import How, Read


class Mark(NamedTuple):
    """From `since` to `until`, a validation or a source let rows through."""

    node: str
    run_date: date | None
    """Set if it concerns the rows of that date alone."""
    since: float
    until: float


_Marks = dict[date | None, frozenset[Mark]]
"""A node's, by the run date whose rows they are on."""
_Step = tuple[float, Callable[[], None]]


def holders_of(facts: Facts, marks: Sequence[Mark]) -> dict[Mark, set[str]]:
    """The nodes that have those rows now, or rows that were made from them."""
    replay, project = _Replay(facts), facts.project
    tables = [table for each in marks if (table := replay.table_of(each))]
    below = project.order.with_descendants([*(each.node for each in marks), *tables])
    steps: list[_Step] = [(each.since, partial(replay.open, each)) for each in marks]
    steps += [(each.until, partial(replay.close, each)) for each in marks if each.until < inf]
    steps += [step for node in facts.states if node in below for step in replay.steps_of(node)]
    for _, step in sorted(steps, key=lambda each: each[0]):
        step()
    holders = defaultdict[Mark, set[str]](set)
    for node in below:
        for mark in replay.on_all_rows(node):
            holders[mark].add(node)
    for mark in marks:
        if mark.node in holders[mark]:
            holders[mark].update(facts.marts_checked_by(mark.node))
    return holders


class _Replay:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._project = facts, facts.project
        self._marks = defaultdict[str, _Marks](dict)
        self._written = defaultdict[str, list[tuple[float, _Marks]]](list)
        """Each mart's marks after each write, for an undo to go back to."""
        self._reads = cache(lambda mart: facts.reads.as_written(mart, None))
        self._above = cache(self._nodes_above)

    def table_of(self, mark: Mark) -> str | None:
        validation = self._project.validations.get(mark.node)
        return str(validation.table) if validation and not validation.is_check else None

    def open(self, mark: Mark) -> None:
        for node in filter(None, [mark.node, self.table_of(mark)]):
            held = self._marks[node]
            self._marks[node] = held | {mark.run_date: held.get(mark.run_date, frozenset()) | {mark}}

    def close(self, mark: Mark) -> None:
        for node in filter(None, [mark.node, self.table_of(mark)]):
            self._marks[node] = {day: each - {mark} for day, each in self._marks[node].items()}

    def steps_of(self, mart: str) -> Iterator[_Step]:
        """A table that was found unchanged is as good as built."""
        dates = {} if self._project.is_view(mart) else self._facts.past.get(mart, {})
        for day, outcomes in dates.items():
            for each in outcomes:
                if each.undone_to:
                    yield each.ended_at, partial(self._undo, mart, each.ended_at, each.undone_to)
                elif each.status == Status.SUCCEEDED or each.is_unchanged:
                    yield each.ended_at, partial(self._write, mart, each.ended_at, day)

    def _write(self, mart: str, at: float, run_date: date) -> None:
        earlier = self._marks[mart] if self._project.keeps_history(mart) else {}
        # Once a late source's rows come, `status` tells which dates lack them.
        staying = {
            day: frozenset(mark for mark in each if mark.node in self._project.validations)
            for day, each in earlier.items()
            if day != run_date
        }
        self._marks[mart] = staying  # A mart that reads itself does not see the date that it replaces.
        self._keep(mart, at, staying | {run_date: self._read_by(mart, run_date)})

    def _undo(self, mart: str, at: float, back_to: float) -> None:
        before = next((marks for since, marks in reversed(self._written[mart]) if since < back_to), {})
        newer = self._marks[mart] if self._project.marts[mart].mode.is_partitioned else {}
        self._keep(mart, at, newer | before)

    def _keep(self, mart: str, at: float, marks: _Marks) -> None:
        self._marks[mart] = marks
        self._written[mart].append((at, marks))

    def on_all_rows(self, node: str) -> frozenset[Mark]:
        """A view stores nothing, and shows what is behind it now."""
        behind = self._project.through_views(node) if self._project.is_view(node) else ()
        return frozenset[Mark]().union(*(marks for each in (node, *behind) for marks in self._marks[each].values()))

    def _on_date(self, node: str, run_date: date) -> frozenset[Mark]:
        marks = self._marks[node]
        return marks.get(run_date, frozenset()) | marks.get(None, frozenset())

    def _read_by(self, mart: str, run_date: date) -> frozenset[Mark]:
        project, found = self._project, set[Mark]()
        if not any(any(self._marks[each].values()) for each in self._above(mart)):
            return frozenset()  # This spares most marts the analysis of their SQL.
        reads = self._reads(mart)
        on_the_way = {each for read in reads for each in read.via}
        for node in (mart, *on_the_way):
            guards = project.validations.keys() & {suite_id(node), *project.order.parents[node]}
            found.update(*(self._on_date(each, run_date) for each in guards))
        found.update(*(self._on_date(each, run_date) for each in on_the_way))
        found.update(*(self._of_a_read(each, run_date) for each in reads))
        unfollowed = set(project.graph.parents[mart]) - on_the_way - {each.input for each in reads}
        return frozenset(found.union(*map(self.on_all_rows, unfollowed)))

    def _nodes_above(self, mart: str) -> set[str]:
        """All whose marks a write can take on. A past date also reads what is behind a table that uses @run_date."""
        behind = map(self._above, self._facts.reads.inputs.seen_through(mart))
        return {mart, suite_id(mart), *self._project.through_views(mart)}.union(*behind)

    def _of_a_read(self, read: Read, run_date: date) -> frozenset[Mark]:
        """Only the days that it reads, if it picks them by the column that dates the input's marks."""
        node, mart = read.input, self._project.marts.get(read.input)
        column = self._facts.reads.date_column(node) if mart else checked_date_column(self._project, node)
        if not (read.how is How.DATED and column and self._facts.reads.is_by_day_of(read, column)):
            return self.on_all_rows(node)

        def is_read(day: date | None) -> bool:
            if day is None:
                return True
            first, last = mart.mode.days_of(day) if mart else (day, day)
            return (first - run_date).days <= read.span.last and (last - run_date).days >= read.span.first

        return frozenset[Mark]().union(*(marks for day, marks in self._marks[node].items() if marks and is_read(day)))
