"""Which dates a repair builds: those with a fault, and whatever must be put back in time for them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import date

from martflow.planning.faults import Cause, Fault, Faults
from martflow.planning.inputs import Feed
from martflow.planning.receipts import Occasion
from martflow.planning.staleness import Survey
from martflow.planning.timetable import MOST_DATES, Timetable, early_sight, timetable_of
from martflow.problems import CannotStartError
from martflow.project.calendar import date_range
from martflow.project.selectors import with_guards


def why_not_rebuilt(survey: Survey, node: str, day: date) -> str | None:
    """Why building this date would lose rows for good, or give it those of another day."""
    project, inputs, held = survey.project, survey.inputs, survey.held.get(node)
    if not project.keeps_history(node):
        return None
    mode = project.marts[node].mode
    if held and mode.takes_each_date_once and day <= held.latest and node not in survey.restartable:
        return "it adds to its own rows, and began with rows that martflow cannot build again"
    if day >= survey.horizon(node):
        return None
    for feed in inputs.feeds(node):
        if not survey.can_show_the_past(feed) and inputs.only_labels_rows(node):
            return f"it copies {project.label(feed.origin)} as it stands, which cannot be put back to that date"
        if held and mode.keeps_dates_apart and day in held.versions and not survey.still_has(feed, day):
            return f"{project.label(feed.origin)} no longer holds the days that it read"
    if held and mode.keeps_dates_apart and day in held.versions and inputs.is_snapshot(node):
        return "it copies its sources as they stand, and they no longer have that date's rows"
    return None


@dataclass
class Repair:
    survey: Survey
    selected: Collection[str]
    reads_changed_source: Callable[[str], bool]
    after: date = date.min
    """Dates of a history up to this one are left as they are."""
    _restarted: set[str] = field(default_factory=set)
    _visits: dict[str, set[date]] = field(default_factory=lambda: defaultdict(set))
    """The earlier dates that a table without a history holds for a moment, for its readers."""
    _cautions: set[str] = field(default_factory=set)

    def timetable(self, redefined_too: bool) -> Timetable:
        survey, project = self.survey, self.survey.project
        seeds: Faults = defaultdict(dict)
        for faults in (survey.faults, *([survey.redefinitions] if redefined_too else ())):
            for node in faults.keys() & set(self.selected):
                # What is only handed down is found again below, unless its cause is out of reach.
                seeds[node] |= {
                    day: each
                    for day, each in faults[node].items()
                    if each.cause not in (Cause.INPUT, Cause.EARLIER_DATE)
                }
        while True:
            wanted = survey.handed_down(seeds, counts=self._may_build)
            needed = {
                (node, day)
                for node, day in self._needed(wanted, seeds)
                if day not in seeds[node] and self._may_build(node, day)
            }
            if not needed:
                break
            for node, day in needed:
                seeds[node][day] = Fault(Cause.INPUT)
        dates = {
            node: self._dates(node, days)
            for node, days in wanted.items()
            if seeds[node] or (days and not project.is_view(node))
        }
        dates = {node: days for node, days in dates.items() if days}
        for node, days in dates.items():
            if len(days) > MOST_DATES:
                raise CannotStartError(
                    f"{project.label(node)} needs over {MOST_DATES:,} dates. Backfill them in parts."
                )
        return timetable_of(
            survey.inputs,
            with_guards(project, dates),
            dates,
            lambda table: self._unchecked(table, wanted),
            restarted=frozenset(self._restarted & dates.keys()),
            cautions=tuple(sorted(self._cautions)),
            must_keep_rows=True,
        )

    def _may_build(self, node: str, day: date) -> bool:
        is_due = day > self.after or not self.survey.project.keeps_history(node)
        return node in self.selected and is_due and why_not_rebuilt(self.survey, node, day) is None

    def _dates(self, node: str, faulty: Collection[date]) -> list[date]:
        if self.survey.project.keeps_history(node) or not faulty:
            return self.survey.project.marts[node].mode.grain.latest(faulty, self.survey.dates(node))
        return sorted({*self._visits[node], self._final_date(node)})

    def _final_date(self, node: str) -> date:
        due = self.survey.project.marts[node].settings.last_due(self.survey.horizon(node))
        return max([due, *self.survey.dates(node)])

    def _needed(self, wanted: Faults, seeds: Faults) -> Iterator[tuple[str, date]]:
        """What must be built besides, for the wanted dates to come out right."""
        survey, project = self.survey, self.survey.project
        for node, faults in wanted.items():
            if not (days := self._dates(node, faults)):
                continue
            held, mode = survey.held.get(node), project.marts[node].mode
            if (
                held
                and node in survey.restartable
                and days[0] <= (held.latest if mode.takes_each_date_once else held.first)
            ):
                yield from self._restart(node)
            for view in survey.inputs.views(node):
                if view not in survey.held or survey.own_redefinitions[view]:
                    yield view, self._final_date(view)
            if project.is_view(node) and not seeds[node]:
                continue
            has_gap = mode.keeps_history and any(fault.cause == Cause.MISSING for fault in faults.values())
            for feed in survey.inputs.feeds(node):
                if feed.origin in survey.own_faults:
                    yield from self._needed_of(node, feed, days, has_gap, wanted)
            if has_gap and days[0] < survey.horizon(node) and survey.inputs.is_snapshot(node):
                self._cautions.add(
                    f"{project.label(node)} copies its sources as they stand, so its missing dates get today's rows."
                )

    def _needed_of(
        self, reader: str, feed: Feed, days: list[date], has_gap: bool, wanted: Faults
    ) -> Iterator[tuple[str, date]]:
        survey, origin, read = self.survey, feed.origin, feed.dates_for(days)
        if survey.project.is_plain_table(origin):
            final = self._final_date(origin)
            earlier = {day for day in read if day < final} if self._changes_with_the_date(origin, wanted) else set()
            self._visits[origin] |= earlier
            # Rows that came late may be in the source, and not yet in the table between.
            if earlier or origin not in survey.held or (has_gap and self.reads_changed_source(origin)):
                yield origin, final
        elif origin not in survey.held:
            yield from ((origin, day) for day in read if survey.project.marts[origin].settings.is_due(day))
        elif survey.inputs.shows_one_state(origin) and read[0] < survey.held[origin].latest:
            if survey.is_replayable(feed):
                yield origin, read[0]
            elif origin in survey.restartable:
                yield from self._restart(origin)
            else:
                self._cautions.add(early_sight(survey.project, origin, [reader]))
        elif survey.inputs.sees_a_month_grow(reader, origin) and not set(read) <= survey.held[origin].versions.keys():
            self._cautions.add(early_sight(survey.project, origin, [reader]))

    def _changes_with_the_date(self, table: str, wanted: Faults) -> bool:
        inputs = self.survey.inputs
        if table in inputs.dated_tables:
            return True
        return any(
            self._visits.get(each) or (inputs.shows_one_state(each) and len(wanted.get(each, ())) > 1)
            for each in inputs.direct(table)
        )

    def _restart(self, node: str) -> Iterator[tuple[str, date]]:
        held, settings = self.survey.held[node], self.survey.project.marts[node].settings
        days = list(
            filter(settings.is_due, date_range(min(held.first, held.beginning.since or held.first), held.latest))
        )
        if all(self._may_build(node, day) for day in days):
            self._restarted.add(node)
            yield from ((node, day) for day in days)

    def _unchecked(self, table: str, wanted: Faults) -> set[date]:
        """The earlier dates whose rows a table is about to take from its sources for the first time."""
        survey, days = self.survey, set[date]()
        built_at = max(survey.held[table].versions.values()) if table in survey.held else 0
        for source in survey.project.sources.keys() & survey.inputs.direct(table):
            days |= {day for day, version in survey.changed(source, Occasion.BACKFILL).items() if version > built_at}
            days |= survey.awaited.get(source, set())
        for reader in filter(
            survey.project.keeps_history, survey.project.graph.with_descendants([table]) & wanted.keys()
        ):
            days |= {day for day, fault in wanted[reader].items() if fault.cause == Cause.MISSING}
        return days
