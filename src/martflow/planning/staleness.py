"""Which dates of which marts no longer equal a clean build, and why."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property

from martflow.modes.grain import DAYS
from martflow.planning.definitions import Definitions
from martflow.planning.faults import Cause, Evidence, Fault, Faults
from martflow.planning.inputs import Feed, Inputs
from martflow.planning.receipts import (
    NO_RECEIPT,
    UNTIMED,
    Change,
    Flag,
    Holding,
    Occasion,
    Receipt,
    covered_dates,
    missing_dates,
    oldest_kept,
)
from martflow.planning.timeline import newest_within
from martflow.project.calendar import date_range
from martflow.project.project import Project
from martflow.sql.offsets import OWN_DATE, Span

_CAUSES = {
    Occasion.BACKFILL: Cause.RELOADED_INPUT,
    Occasion.PUBLISHED_AGAIN: Cause.NEWER_INPUT,
    Occasion.ARRIVED: Cause.ARRIVED_LATE,
}


class Survey:
    """Takes in the marts one by one, parents first, so that years of receipts are never in memory together."""

    def __init__(
        self, inputs: Inputs, definitions: Definitions, evidence: Evidence, kept_date: date | None = None
    ) -> None:
        self.inputs, self.evidence, self._definitions, self._kept_date = inputs, evidence, definitions, kept_date
        self.project: Project = inputs.project
        self.held: dict[str, Holding] = {}
        """With the receipts of `kept_date`, and of each mart's first and latest, alone."""
        self.own_faults: Faults = {}
        """Those that are not handed down from a parent's."""
        self.own_redefinitions: Faults = {}
        self.restartable: set[str] = set()
        """Marts that show one state, and whose every date can be built again from no rows."""
        self._changes: dict[str, list[Change]] = defaultdict(list)
        for change in sorted(evidence.changes, key=lambda each: each.version):
            self._changes[change.node].append(change)

    def add(self, node: str, holding: Holding | None) -> None:
        faults = self.own_faults[node] = dict.fromkeys(self._missing(node, holding), Fault(Cause.MISSING))
        self.own_redefinitions[node] = {}
        if holding is None:
            return
        kept = {
            day: each
            for day in {self._kept_date, holding.first, holding.latest}
            if day and (each := holding.receipts.get(day))
        }
        self.held[node] = replace(holding, receipts=kept)
        if self._can_restart(node, holding):
            self.restartable.add(node)
        days = self.dates(node)
        receipts = [holding.receipts.get(day, NO_RECEIPT) for day in days]
        for day, fault in self._stale(node, holding, days, receipts):
            faults.setdefault(day, fault)
        self.own_redefinitions[node] = dict(self._redefined(node, holding, days, receipts))

    def dates(self, node: str) -> list[date]:
        """Those that it holds, and that have not expired."""
        if node not in self.held:
            return []
        held, mart = self.held[node], self.project.marts[node]
        oldest = oldest_kept(mart, self.horizon(node)) if mart.mode.keeps_history else date.min
        return [day for day in held.versions if day >= oldest]

    def horizon(self, node: str) -> date:
        return self.evidence.horizon or (self.held[node].latest if node in self.held else date.min)

    def changed(self, node: str, *occasions: Occasion) -> dict[date, int]:
        """The version of the last such change of each date."""
        changes = (each for each in self._changes.get(node, ()) if each.occasion in occasions)
        return {day: each.version for each in changes for day in date_range(each.first, each.last)}

    @cached_property
    def awaited(self) -> dict[str, set[date]]:
        """The dates that a source has not passed for, and for want of which some mart lacks that date."""
        found = defaultdict[str, set[date]](set)
        for node in filter(self.project.keeps_history, self.own_faults) if self.evidence.not_arrived else ():
            missing = {day for day, fault in self.own_faults[node].items() if fault.cause == Cause.MISSING}
            for feed in self.inputs.feeds(node) if missing else ():
                found[feed.origin] |= missing.intersection(self.evidence.not_arrived.get(feed.origin, ()))
        return {source: days for source, days in found.items() if days}

    @cached_property
    def faults(self) -> Faults:
        return self.handed_down(self.own_faults, self.awaited)

    @cached_property
    def redefinitions(self) -> Faults:
        return self.handed_down(self.own_redefinitions)

    def handed_down(
        self,
        seeds: Faults,
        sources: Mapping[str, Collection[date]] = {},
        counts: Callable[[str, date], bool] | None = None,
    ) -> Faults:
        """The seeds, with every date that rests on one of them. A date that `counts` refuses hands nothing down."""
        found: Faults = {}
        for node in self.own_faults:
            days, faults = self.dates(node), dict(seeds.get(node, {}))
            for feed in self.inputs.feeds(node) if days else ():
                theirs = sources.get(feed.origin) or found.get(feed.origin)
                fault = Fault(Cause.NOT_ARRIVED if feed.origin in sources else Cause.INPUT, feed.origin)
                for day in self._reached(node, feed, days, theirs) if theirs else ():
                    faults.setdefault(day, fault)
            if self.project.is_view(node):
                for view in filter(found.get, self.inputs.views(node)) if days else ():
                    faults.setdefault(days[0], Fault(Cause.INPUT, view))
            faults |= {day: faults[by] for day, by in self._covered(node).items() if by in faults} if faults else {}
            faults = {day: fault for day, fault in faults.items() if counts(node, day)} if counts else faults
            if faults and (reach := self._reach_of_own_dates(node)):
                last = min(faults)
                for day in sorted({*days, *faults}):
                    if day not in faults and 0 < (day - last).days <= reach and (not counts or counts(node, day)):
                        faults[day] = Fault(Cause.EARLIER_DATE)
                    last = day if day in faults else last
            found[node] = faults
        return found

    def _reached(self, node: str, feed: Feed, days: Sequence[date], theirs: Collection[date]) -> Iterable[date]:
        if self.project.is_view(node):
            return days
        if self.project.is_plain_table(feed.origin):
            # Its one date says nothing of a reader's earlier ones, which answer for what is behind it themselves.
            is_read_now = self.project.is_plain_table(node) and not feed.via and min(theirs) <= days[0]
            return days if is_read_now else ()
        reached = newest_within(dict.fromkeys(theirs, 1), feed.dates_for(days), feed.span)
        return (day for day, is_reached in zip(days, reached, strict=True) if is_reached)

    def _covered(self, node: str) -> dict[date, date]:
        """Such a date has the version, and the faults, of the date that covers it."""
        mart = self.project.marts[node]
        return covered_dates(mart, self.held[node].versions) if mart.mode.grain is DAYS and node in self.held else {}

    def _reach_of_own_dates(self, node: str) -> float:
        """For how many later dates it matters what a date left."""
        mode = self.project.marts[node].mode
        return math.inf if mode.carries_over else mode.overlap

    def _missing(self, node: str, holding: Holding | None) -> list[date]:
        mart, horizon = self.project.marts[node], self.evidence.horizon or (holding and holding.latest)
        since = holding.beginning.since if holding else self.evidence.first_due(node)
        if horizon and not holding and mart.former_name:  # Its history is due, whether a run has come to it or not.
            since = min(since or horizon, mart.settings.last_due(horizon))
        if not horizon or not (holding or since):
            return []
        if mart.mode.keeps_history:
            accepted = self.changed(node, Occasion.ACCEPTED)
            return [
                day
                for day in missing_dates(mart, holding.versions if holding else {}, horizon, since)
                if day not in accepted
            ]
        due = mart.settings.last_due(horizon)
        return [due] if holding is None or (mart.mode.stores_rows and holding.latest < due) else []

    def _stale(
        self, node: str, holding: Holding, days: list[date], receipts: list[Receipt]
    ) -> Iterator[tuple[date, Fault]]:
        if self.project.is_view(node):
            yield from [(holding.latest, Fault(Cause.SHOWS_PRODUCTION))] * self.evidence.is_unbound(node)
            return
        if (stamp := holding.stamp) and self.project.is_plain_table(node):
            if Flag.WRITING in stamp.flags:
                yield stamp.run_date, Fault(Cause.INTERRUPTED)
            if stamp.version != receipts[0].read_at:
                yield stamp.run_date, Fault(Cause.UNRECORDED)
                return
        if accepted := self.changed(node, Occasion.ACCEPTED):
            receipts = [
                Receipt(accepted[day]) if accepted.get(day, 0) > each.read_at else each
                for day, each in zip(days, receipts, strict=True)
            ]

        def behind(newest: Iterable[int], seen: Iterable[int], fault: Fault) -> Iterator[tuple[date, Fault]]:
            return ((day, fault) for day, theirs, ours in zip(days, newest, seen, strict=True) if theirs > ours)

        read_at = [each.read_at for each in receipts]
        for feed in self.inputs.feeds(node):
            read = feed.via or feed.origin
            seen = [each.inputs.get(read, each.read_at) for each in receipts]
            for cause, versions, span in self._news(node, feed, days):
                yield from behind(newest_within(versions, feed.dates_for(days), span), seen, Fault(cause, feed.origin))
        for day, receipt in zip(days, receipts, strict=True):
            if receipt.off_date or receipt.ahead:
                yield from ((day, Fault(Cause.OFF_DATE, each)) for each in receipt.off_date)
                yield from ((day, Fault(Cause.AHEAD, each)) for each in receipt.ahead if self._can_go_back(node, each))
        if self.project.keeps_history(node) and (asked := self.changed(node, Occasion.BACKFILL)):
            yield from behind(newest_within(asked, days, OWN_DATE), read_at, Fault(Cause.BACKFILL_UNFINISHED))
        if reach := self._reach_of_own_dates(node):
            # Format 1 promised no order between overlapping windows.
            least = 0 if reach == math.inf else UNTIMED
            written = [max(holding.versions[day], least, accepted.get(day, 0)) for day in days]
            yield from behind(
                newest_within(holding.versions, days, Span(-reach, -1)), written, Fault(Cause.EARLIER_DATE_REBUILT)
            )

    def _can_go_back(self, reader: str, origin: str) -> bool:
        """Whether a repair can show the reader what the origin held on an earlier date."""
        feeds = [feed for feed in self.inputs.feeds(reader) if feed.origin == origin]
        return bool(feeds) and self.inputs.shows_one_state(origin) and all(map(self.can_show_the_past, feeds))

    def _news(self, node: str, feed: Feed, days: list[date]) -> Iterator[tuple[Cause, Mapping[date, int], Span]]:
        """When each of an origin's dates last changed, and which of them the reader's date reads."""
        origin, held = feed.origin, self.held.get(feed.origin)
        if self.project.keeps_history(origin):
            if held:
                covered = {day: held.versions[by] for day, by in self._covered(origin).items()}
                yield Cause.NEWER_INPUT, {**held.versions, **covered} if covered else held.versions, feed.span
            return
        for occasion, cause in _CAUSES.items() if origin in self._changes else ():
            yield cause, self.changed(origin, occasion), OWN_DATE if occasion == Occasion.PUBLISHED_AGAIN else feed.span
        # A table that has only moved on to a later date is no news to an earlier one.
        if held and held.stamp:
            if self.project.is_plain_table(node) and not feed.via:
                yield Cause.NEWER_INPUT, held.versions, Span(-math.inf, 0)
            elif Flag.AGAIN in held.stamp.flags:
                yield Cause.NEWER_INPUT, held.versions, OWN_DATE

    def _redefined(
        self, node: str, holding: Holding, days: list[date], receipts: list[Receipt]
    ) -> Iterator[tuple[date, Fault]]:
        definition, basis = self._definitions.in_the_files(node)
        if (stamp := holding.stamp) and not self.project.keeps_history(node):
            changed_mode = stamp.mode != self.project.marts[node].mode.stamp
            receipts = [Receipt(definition=stamp.mode if changed_mode else stamp.definition, basis=stamp.basis)]
        redefined, older = Fault(Cause.REDEFINED), Fault(Cause.OLDER_BASIS)
        for day, receipt in zip(days, receipts, strict=True):
            if (receipt.definition or holding.beginning.definition or definition) != definition:
                yield day, redefined
            elif (receipt.basis or basis) != basis:
                yield day, older

    def _can_restart(self, node: str, holding: Holding) -> bool:
        """A merge mart may be the only copy of keys that a source has since lost, and it can be replayed without."""
        if not (self.inputs.shows_one_state(node) and holding.beginning.is_own) or self.inputs.is_snapshot(node):
            return False
        may_read_sources = self.project.marts[node].mode.takes_each_date_once
        return all(
            self.still_has(feed, holding.first) and self.can_show_the_past(feed)
            if feed.origin in self.project.marts
            else may_read_sources
            for feed in self.inputs.feeds(node)
        )

    def still_has(self, feed: Feed, day: date) -> bool:
        """Whether a mart still holds the days that a reader's date read of it."""
        if not self.project.keeps_history(feed.origin) or feed.origin not in self.held:
            return True
        held, oldest = self.held[feed.origin], oldest_kept(self.project.marts[feed.origin], self.horizon(feed.origin))
        has_expired = held.first < oldest and day.toordinal() + feed.span.first < oldest.toordinal()
        starts = min(held.first, held.beginning.since or held.first)
        return not has_expired and (day >= starts or bool(self.project.marts[feed.origin].settings.run_on))

    def can_show_the_past(self, feed: Feed) -> bool:
        return (
            not self.inputs.shows_one_state(feed.origin) or feed.origin in self.restartable or self.is_replayable(feed)
        )

    def is_replayable(self, feed: Feed) -> bool:
        """Merging a date again brings back that date's own rows, which is enough for a reader of those alone."""
        return feed.span == OWN_DATE and not self.project.marts[feed.origin].mode.takes_each_date_once
