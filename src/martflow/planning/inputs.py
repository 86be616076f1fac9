"""What each mart reads, and which dates of it. A view is transparent: its reader's inputs are those behind it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property, lru_cache

from martflow.modes.grain import DAYS, MONTHS
from martflow.project.calendar import date_range
from martflow.project.mart_settings import MartSettings
from martflow.project.nodes import suite_id
from martflow.project.project import Project
from martflow.sql.date_use import picks_rows_by_date
from martflow.sql.offsets import ANY_DAY, OWN_DATE, Span
from martflow.sql.spans import Bounds, bounded_reads

_Route = tuple[str, str | None, tuple[str, ...]]
"""An origin, the first table on the way to it, and the marts with a `run_on` on that way."""


@dataclass(frozen=True)
class Feed:
    """A source or a stored mart whose rows reach a reader."""

    origin: str
    span: Span
    """The origin's run dates that the reader's date reads."""
    is_filtered: bool
    """The SQL or a setting bounds its dates, at one end at least."""
    via: str | None = None
    """The table without a history that the reader reads it through."""
    calendars: Sequence[MartSettings] = ()
    weekly_tables: Sequence[str] = ()
    """The tables with a `run_on` between the two. They read the origin on their own dates."""

    def dates_for(self, days: Sequence[date]) -> Sequence[date]:
        """The dates that the span counts from. A weekly table shows its last due date all week."""
        for settings in self.calendars:
            days = [settings.last_due(day) for day in days]
        return days


class Inputs:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.direct, self.feeds = cache(self._direct), cache(self._feeds)
        self._analysed = lru_cache(64)(
            lambda node: project.marts[node].take_tree() or project.marts[node].analysed()
        )  # A tree is large.
        self._reads, self._picks_rows = cache(self._bounded_reads), cache(self._picks_rows_by_date)

    @cached_property
    def rank(self) -> dict[str, int]:
        """The marts that are on no cycle, parents first."""
        graph = self.project.graph
        order = graph.restricted_to(self.project.marts.keys() - graph.on_cycles()).parents_first()
        return {node: place for place, node in enumerate(order)}

    def _direct(self, node: str) -> list[str]:
        """Its parents, and what is behind those that are views."""
        return sorted(self.project.through_views(node, self.project.graph) - {node})

    def views(self, node: str) -> list[str]:
        return [each for each in self.direct(node) if self.project.is_view(each)]

    def tables(self, node: str) -> list[str]:
        return [each for each in self.direct(node) if self.project.is_plain_table(each)]

    @cached_property
    def dated_tables(self) -> set[str]:
        """Tables without a history whose rows depend on @run_date. Each holds the rows of one date."""
        project, found = self.project, set[str]()
        for node in filter(project.is_plain_table, self.rank):
            if project.marts[node].uses_run_date or not found.isdisjoint(self.tables(node)):
                found.add(node)
        return found

    def shows_one_state(self, node: str) -> bool:
        """It has a history, but later dates change its rows, so it cannot be read as it was on an earlier one."""
        return self.project.keeps_history(node) and not self.project.marts[node].mode.keeps_dates_apart

    def sees_a_month_grow(self, reader: str, origin: str) -> bool:
        """The reader keeps each date, but the origin's later dates of a month write over those that it read."""
        if not (self.project.keeps_history(reader) and origin in self.project.marts):
            return False
        own, other = self.project.marts[reader], self.project.marts[origin]
        a_month = date_range(*MONTHS.period(date.min))
        return own.mode.grain is DAYS and other.mode.grain is MONTHS and sum(map(other.settings.is_due, a_month)) > 1

    def outlasts_its_inputs(self, node: str) -> bool:
        """Its dates stay when the tables that it read move on, so it must answer for what is behind them."""
        return self.project.keeps_history(node) or bool(self.project.marts[node].settings.run_on)

    def only_labels_rows(self, node: str) -> bool:
        """Nothing on the way picks rows by the date, so any date gets the rows that its inputs have now."""
        tables = (origin for origin, _, _ in self._routes(node) if self.project.is_plain_table(origin))
        return not (self._picks_rows(node) or any(map(self._picks_rows, tables)))

    def is_snapshot(self, node: str) -> bool:
        """It keeps copies of its sources as they were, which cannot be made again."""
        if not self.project.keeps_history(node) or not self.only_labels_rows(node):
            return False
        return any(origin in self.project.sources for origin, _, _ in self._routes(node))

    def _feeds(self, node: str) -> list[Feed]:
        project, settings = self.project, self.project.marts[node].settings
        routes = self._routes(node)
        is_snapshot = not any(span != ANY_DAY for span, _ in routes.values()) and self.is_snapshot(node)
        feeds = []
        for (origin, via, weekly), (proved, span) in routes.items():
            back = 0 if is_snapshot and not project.keeps_history(origin) else settings.look_back_days
            first = span.first if back is None else min(-back, self._window_start(node))
            span = Span(first, span.last if settings.look_ahead_days is None else settings.look_ahead_days)
            calendars = [project.marts[each].settings for each in weekly]
            between, is_filtered = [each for each in weekly if each != origin], proved != ANY_DAY or back is not None
            feeds.append(Feed(origin, self._as_run_dates(origin, span), is_filtered, via, calendars, between))
        return feeds

    def _routes(self, node: str) -> dict[_Route, tuple[Span, Span]]:
        """For each, the days that are proved, and those that count: later ones only as far as they are shown."""
        project, sees_through = self.project, self.outlasts_its_inputs(node)
        routes: dict[_Route, tuple[Span, Span]] = {}
        pending: list[tuple[str, Bounds, str | None, tuple[str, ...]]] = [(node, frozenset(), None, ())]
        seen = set(pending)
        while pending:
            reader, wanted, via, weekly = pending.pop()
            for parent, bounds in self._reads(reader, wanted):
                following = (parent, bounds, via, weekly)
                if not project.is_view(parent):
                    mart = project.marts.get(parent)
                    is_weekly = bool(mart and mart.settings.run_on and not mart.mode.keeps_dates_apart)
                    route = (parent, via, (*weekly, parent) if is_weekly else weekly)
                    proved = self._days(parent, bounds)
                    span = proved if proved.last < math.inf else Span(proved.first, max(proved.first, 0))
                    before = routes.get(route, (proved, span))
                    routes[route] = (proved.joined(before[0]), span.joined(before[1]))
                    if not (sees_through and project.is_plain_table(parent)):
                        continue
                    following = (parent, frozenset() if is_weekly else bounds, via or parent, route[2])
                if following not in seen and parent in self.rank:
                    seen.add(following)
                    pending.append(following)
        return routes

    def _days(self, origin: str, bounds: Bounds) -> Span:
        """Where no column is known to hold the origin's dates, the one with the narrowest filter is taken."""
        if column := self._date_column(origin):
            spans = [bound.span for bound in bounds if bound.column == column.lower()]
            return Span(
                max((each.first for each in spans), default=-math.inf),
                min((each.last for each in spans), default=math.inf),
            )
        sure = sorted(bound.span for bound in bounds if bound.is_sure)
        return min(sure, key=lambda span: (span.last - span.first, span.last), default=ANY_DAY)

    def _date_column(self, origin: str) -> str | None:
        if source := self.project.sources.get(origin):
            suite, ready = self.project.validations.get(suite_id(origin)), source.rule.ready
            return (suite.suite.date_column if suite else None) or (ready.column if ready else None)
        mart = self.project.marts[origin]
        return mart.settings.partition_by if mart.mode.keeps_dates_apart else None

    def _as_run_dates(self, origin: str, days: Span) -> Span:
        mart = self.project.marts.get(origin)
        if mart is None or not mart.mode.keeps_dates_apart:
            return days.joined(OWN_DATE) if mart else days
        # A later date that writes these days again is no news: it came after the reader in a clean build too.
        first, last = self._window_start(origin), mart.settings.partition_window[1]
        last = last if mart.mode.grain is DAYS else (last + 1) * mart.mode.grain.longest
        latest = min(days.last - first, max(days.last, 0))
        return Span(min(days.first - last, latest), latest)

    def _window_start(self, node: str) -> int:
        """In days from its run date, at the earliest."""
        mart = self.project.marts[node]
        return (mart.settings.partition_window[0] - 1) * mart.mode.grain.longest + 1

    def _bounded_reads(self, node: str, wanted: Bounds) -> list[tuple[str, Bounds]]:
        mart, parents = self.project.marts[node], self.project.graph.parents[node]
        analysed = self._analysed(node) if parents and (wanted or mart.uses_run_date) else None
        reads = bounded_reads(analysed, wanted, self.project.settings.zone) if analysed else set()

        def of(parent: str) -> Iterator[Bounds]:
            name = (self.project.marts.get(parent) or self.project.sources[parent]).name
            yield from [bounds for read, bounds in reads if read == name or read.matches(name)] or [frozenset()]

        return [(parent, bounds) for parent in parents for bounds in of(parent)]

    def _picks_rows_by_date(self, node: str) -> bool:
        mart = self.project.marts[node]
        analysed = self._analysed(node) if mart.uses_run_date else None
        return picks_rows_by_date(analysed, mart.name) if analysed else mart.uses_run_date
