"""Watches marts' deadlines during a run. It only ever speaks: lateness cancels nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from martflow.planning.forecast import forecast
from martflow.planning.outcomes import Status
from martflow.planning.plan import Plan
from martflow.planning.progress import Snapshot
from martflow.problems import listed
from martflow.project.calendar import date_range, due_at
from martflow.project.models import format_duration
from martflow.project.project import Project

_FIRST_LOOK = timedelta(minutes=1)
"""For so long, bad news waits for a source's first probe, which tells whether that source is the cause."""


class News(StrEnum):
    AT_RISK = "at-risk"
    MISSED = "missed"
    MET = "met"
    RECOVERED = "recovered"


@dataclass(frozen=True)
class Notice:
    node: str
    news: News
    detail: str
    behind: frozenset[str] = frozenset()
    """The failed nodes, or else the late sources, that hold the mart back."""


class _Blocker(NamedTuple):
    words: str
    margin: float | None
    """How much to add to the forecast. None if the run cannot publish the mart."""
    behind: frozenset[str] = frozenset()


def deadlines_of(project: Project, run_date: date, scheduled_day: date) -> dict[str, datetime]:
    return {
        node: due_at(mart.settings.deadline, scheduled_day, project.settings.zone)
        for node, mart in project.marts.items()
        if mart.settings.deadline and mart.settings.is_due(run_date)
    }


def deadlines_between(project: Project, start: datetime, end: datetime) -> Iterator[tuple[date, str, datetime]]:
    """The run date, mart and moment of each deadline after `start`, up to `end`."""
    first, last = (moment.astimezone(project.settings.zone).date() for moment in (start, end))
    for day in date_range(first - timedelta(days=longest_deadline(project).days), last):
        run_date = day + timedelta(days=project.settings.run_date_offset)
        for node, due in deadlines_of(project, run_date, day).items():
            if start < due <= end:
                yield run_date, node, due


def deadlines_passed(project: Project, now: datetime, within: timedelta) -> Iterator[tuple[date, str, datetime]]:
    return deadlines_between(project, now - within, now)


def due_by_the_calendar(project: Project, now: datetime) -> dict[str, date]:
    """The latest date of each mart that has fallen due: at its deadline, or else at the end of its scheduled day.

    A date that is due for a mart is due for all above it.
    """
    settings, due = project.settings, dict[str, date]()
    today = now.astimezone(settings.zone).date()
    graph = project.graph.restricted_to(project.marts.keys() - project.graph.on_cycles())
    for node in reversed(graph.parents_first()):
        deadline, day = project.marts[node].settings.deadline, today
        while due_at(deadline or "00:00+1d", day, settings.zone) > now:
            day -= timedelta(days=1)
        own = day + timedelta(days=settings.run_date_offset)
        due[node] = max([own, *(due[child] for child in graph.children[node])])
    return due


def longest_deadline(project: Project) -> timedelta:
    """From the start of the day on which a run is scheduled."""
    midnight = datetime(2001, 1, 1, tzinfo=ZoneInfo("UTC"))
    deadlines = {mart.settings.deadline for mart in project.marts.values() if mart.settings.deadline}
    return max((due_at(each, midnight.date(), ZoneInfo("UTC")) for each in deadlines), default=midnight) - midnight


@dataclass
class DeadlineWatch:
    project: Project
    plan: Plan
    due: Mapping[str, datetime]
    seconds: Mapping[str, float]
    priority: Mapping[str, float]
    slots: int
    told: set[tuple[str, News]] = field(default_factory=set)
    """What has been said for this date. Nothing is said twice."""
    told_by_others: Callable[[], set[tuple[str, News]]] = set
    """Asked before any bad news: a recovery run may have published the mart, or the watchdog have spoken."""
    began: datetime | None = None

    def review(self, snapshot: Snapshot, now: datetime) -> list[Notice]:
        self.began = self.began or now
        notices = list(self._notices(snapshot, now))
        if any(notice.news in (News.AT_RISK, News.MISSED) for notice in notices):
            self.told |= self.told_by_others()
            notices = list(self._notices(snapshot, now))
        self.told |= {(notice.node, notice.news) for notice in notices}
        return notices

    def _notices(self, snapshot: Snapshot, now: datetime) -> Iterator[Notice]:
        ends = None
        for node, due in self.due.items():
            told = {news for news in News if (node, news) in self.told}
            outcome = snapshot.outcomes.get(node)
            if told & {News.MET, News.RECOVERED}:
                continue
            if outcome and outcome.status in (Status.SUCCEEDED, Status.SKIPPED) and outcome.ended_at:
                late = outcome.status == Status.SUCCEEDED and outcome.ended_at > due
                detail = f"published at {outcome.ended_at:%H:%M}; due {due:%H:%M}"
                if late and News.MISSED not in told:
                    yield Notice(node, News.MISSED, detail)
                yield Notice(node, News.RECOVERED if told or late else News.MET, detail)
            elif News.MISSED not in told and (now >= due or News.AT_RISK not in told):
                if not (blocker := self._blocker(node, snapshot, now)):
                    continue
                ends = ends or forecast(self.plan, snapshot, now, self.seconds, self.priority, self.slots)
                seconds, margin = ends.get(node, 0), blocker.margin
                when = "follow once that has come" if blocker.behind else "remain"
                work = "" if margin is None else f"; {format_duration(seconds)} of work {when}"
                detail = f"{blocker.words}{work}; due {due:%H:%M}"
                if now >= due:
                    yield Notice(node, News.MISSED, detail, blocker.behind)
                elif margin is None or now + timedelta(seconds=seconds + margin) > due:
                    yield Notice(node, News.AT_RISK, detail, blocker.behind)

    def _blocker(self, node: str, snapshot: Snapshot, now: datetime) -> _Blocker | None:
        """What the mart is behind. None while it is too early to tell."""
        label, above = self.project.label, self.plan.graph.with_ancestors([node])
        causes = {cause for each in above & snapshot.outcomes.keys() for cause in snapshot.outcomes[each].causes}
        if causes:
            return _Blocker(f"held back by {listed(sorted(map(label, causes)))}", None, frozenset(causes))
        # An optional source ends its own wait in time.
        sources = self.project.sources
        needed = {
            each for each in (above & sources.keys()) - snapshot.outcomes.keys() if not sources[each].rule.optional
        }
        waiting = [each for each in snapshot.waiting if each.id in needed]
        late = frozenset(each.id for each in waiting)
        unseen = sorted(needed - late)
        if unseen and now - (self.began or now) < _FIRST_LOOK:
            return None
        # Nobody knows when these will end, so the warning comes a margin before it is too late.
        margin = self.project.settings.alerts.deadline_margin
        if waiting:
            since = min(each.since for each in waiting)
            return _Blocker(f"waiting for {listed(sorted(map(label, late)))} since {since:%H:%M}", margin, late)
        if unseen:
            return _Blocker(f"still looking for {listed([*map(label, unseen)])}", margin, frozenset(unseen))
        running = sorted((each for each in snapshot.running if each.id in above), key=lambda each: each.since)
        for each in running:
            if (now - each.since).total_seconds() > 1.5 * self.seconds[each.id] + 5:
                return _Blocker(
                    f"{label(each.id)} has been running since {each.since:%H:%M}, longer than usual", margin
                )
        return _Blocker(f"{label(running[0].id)} is running" if running else "waiting for a slot", 0)
