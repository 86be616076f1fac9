"""Watches marts' deadlines during a run. It only ever speaks: lateness cancels nothing."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from martflow.planning.forecast import forecast
from martflow.planning.outcomes import Status
from martflow.planning.plan import Plan
from martflow.planning.progress import Snapshot
from martflow.problems import listed
from martflow.project.calendar import date_range, due_at
from martflow.project.models import format_duration
from martflow.project.project import Project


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

    def review(self, snapshot: Snapshot, now: datetime) -> list[Notice]:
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
                ends = ends or forecast(self.plan, snapshot, now, self.seconds, self.priority, self.slots)
                blocker, margin = self._blocker(node, snapshot, now)
                work = "" if margin is None else f"; {format_duration(ends.get(node, 0))} of work remain"
                detail = f"{blocker}{work}; due {due:%H:%M}"
                if now >= due:
                    yield Notice(node, News.MISSED, detail)
                elif margin is None or now + timedelta(seconds=ends.get(node, 0) + margin) > due:
                    yield Notice(node, News.AT_RISK, detail)

    def _blocker(self, node: str, snapshot: Snapshot, now: datetime) -> tuple[str, float | None]:
        """What the mart is behind, and how much to add to the forecast for it: None if the run cannot publish it."""
        label, above = self.project.label, self.plan.graph.with_ancestors([node])
        causes = {cause for each in above & snapshot.outcomes.keys() for cause in snapshot.outcomes[each].causes}
        if causes:
            return f"held back by {listed(sorted(map(label, causes)))}", None
        # Nobody knows when these will end, so the warning comes a margin before it is too late.
        margin = self.project.settings.alerts.deadline_margin
        for each in snapshot.waiting:
            # An optional source ends its own wait in time.
            if each.id in above and not self.project.sources[each.id].rule.optional:
                return f"waiting for {label(each.id)} since {each.since:%H:%M}", margin
        running = sorted((each for each in snapshot.running if each.id in above), key=lambda each: each.since)
        for each in running:
            if (now - each.since).total_seconds() > 1.5 * self.seconds[each.id] + 5:
                return f"{label(each.id)} has been running since {each.since:%H:%M}, longer than usual", margin
        return (f"{label(running[0].id)} is running" if running else "waiting for a slot"), 0
