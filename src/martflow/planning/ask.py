"""What a request asks of each mart. A night, a backfill and a repair differ in nothing else."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import date

from martflow.planning.request import Permissions, Request
from martflow.project.settings import Settings
from martflow.state.verdicts import Asker

MOST_DATES = 3660


@dataclass(frozen=True, kw_only=True)
class Ask:
    first: date = date.max
    last: date = date.min
    """The dates that are named. A repair names none."""
    asker: Asker = Asker.PERSON
    """Of those dates."""
    is_backfill: bool = False
    missing_from: date = date.min
    stale_from: date = date.min
    until: date = date.max
    """Between these, martflow mends what is missing or stale by itself."""
    redefined: bool = False
    """It also mends what was built with older SQL."""
    resumes: bool = False
    """A named date is left alone if it is current."""
    began: int = 0
    """For a backfill that resumes: the version at which it began. What was built earlier is still to do."""
    again: Collection[tuple[str, date]] = ()
    """For a run that resumes: the marts and dates whose last attempt went badly, or had other settings."""
    rebuild_reloaded: bool = False
    needed: Collection[str] = ()
    """The tables and views that are behind, and above a mart that is to be built."""
    permissions: Permissions = field(default_factory=Permissions)
    in_a_sandbox: bool = False
    named_days: dict[str, set[int]] = field(default_factory=dict)
    """For a backfill: the days of each mart that it has come to count as named, for having read named days."""

    def names(self, day: date) -> bool:
        return self.first <= day <= self.last

    def only_mending(self) -> "Ask":
        """For a second pass. The first has built what was named, and the tables that were behind."""
        unnamed = replace(self, first=date.max, last=date.min, permissions=Permissions())
        return replace(unnamed, resumes=False, again=(), needed=())


def ask_of(request: Request, settings: Settings, started: date | None, has_a_calendar: bool) -> Ask:
    """`started` is the latest date for which a run has been started, this one included."""
    target = settings.find_target(request.target or settings.target)
    ask = Ask(permissions=request.permissions, in_a_sandbox=bool(target.write_to), redefined=request.redefined)
    if request.first is None:
        return ask
    started = started or date.min
    recent = _days_before(max(started, request.last) if request.last else request.first, settings.catch_up_days)
    ask = replace(ask, first=request.first, last=request.last or request.first, missing_from=recent)
    if ask.in_a_sandbox:  # Its tables are clones, so nothing can be lost.
        ask = replace(ask, asker=Asker.TONIGHT)
    if request.last:
        last = max(request.last, started) if request.permissions.full_refresh else request.last
        return replace(ask, is_backfill=True, last=last)
    is_late = has_a_calendar and request.first < settings.run_date(request.scheduled)
    if request.first >= started and not is_late:
        ask = replace(ask, asker=Asker.TONIGHT)
    mends = settings.catch_up_days > 0 and not request.permissions.full_refresh
    return replace(
        ask,
        stale_from=recent,
        until=started if mends else date.min,
        resumes=request.resume,
        rebuild_reloaded=request.rebuild_reloaded,
    )


def _days_before(day: date, days: int) -> date:
    return date.fromordinal(max(1, day.toordinal() - days))
