"""What is out of date, in a sentence for each reason."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from martflow.problems import counted
from martflow.project.calendar import date_spans
from martflow.project.project import Project
from martflow.state.verdicts import Held, Hold, MartState, State, Verdict
from martflow.state.wording import why_held, why_unwatched

Way = Literal["repair", "wait", "redefined", "backfill", "restate", "refresh", "accept"]
"""What settles a listed date. One that waits is repaired once the dates that it reads are settled."""
DECISIONS: tuple[Way, ...] = ("backfill", "restate", "refresh", "accept")
_OLDER_SQL = "on older SQL"


@dataclass(frozen=True)
class MartStatus:
    label: str
    state: Literal["current", "stale", "unbuilt"]
    missing: list[date]
    stale: list[date]
    rewritten: list[date]
    redefined: list[date]
    on_older_sql: list[date]
    """Built with its present SQL, but from rows that were not."""
    is_behind: bool
    faults: list[str]
    """Why dates are missing or stale, and which of them martflow leaves alone."""
    corrections: list[str]
    """Which dates read rows that have been rewritten since."""
    other_notes: list[str]
    ways: Mapping[Way, list[date]] = field(default_factory=dict)
    undecided: list[date] = field(default_factory=list)
    """The dates that stay missing, stale or rewritten until a person decides."""

    @property
    def notes(self) -> list[str]:
        """What is listed, and fails nothing."""
        return self.corrections + self.other_notes

    def to_json(self) -> dict[str, object]:
        dates = {
            "missing_dates": self.missing,
            "stale_dates": self.stale,
            "rewritten_dates": self.rewritten,
            "redefined_dates": self.redefined,
            "dates_on_older_sql": self.on_older_sql,
        }
        return {
            "state": self.state,
            **{name: [*map(str, days)] for name, days in dates.items()},
            "behind": self.is_behind,
            "reasons": self.faults + self.notes,
        }


def statuses(
    project: Project, states: Mapping[str, MartState], is_told: Callable[[str, date], bool] | None = None
) -> dict[str, MartStatus]:
    """`is_told` leaves out dates that the reader hears of anyway."""
    found = {}
    for node, state in states.items():
        verdicts = {
            partition: each
            for partition, each in state.verdicts.items()
            if not (is_told and each.is_due and is_told(node, each.run_date))
        }
        found[node] = _status(project, node, state, verdicts)
    return found


def _status(project: Project, node: str, state: MartState, verdicts: Mapping[date, Verdict]) -> MartStatus:
    label = project.label(node)

    def dates(wanted: Callable[[Verdict], object]) -> list[date]:
        return sorted({each.run_date for each in verdicts.values() if wanted(each)})

    def sentences(describe: Callable[[Project, str, Verdict], str | None]) -> list[str]:
        return _grouped(label, ((describe(project, node, each), each.run_date) for each in verdicts.values()))

    missing, redefined = dates(lambda each: each.state is State.MISSING), dates(lambda each: each.is_redefined)
    held = {partition: state.holds[partition] for partition in verdicts if partition in state.holds}
    left = [
        (f"is left as it is for {{dates}}: {why_held(project, why)}", verdicts[each]) for each, (why, _) in held.items()
    ]
    faults = sentences(_fault) + _grouped(label, ((words, each.run_date) for words, each in left if each.is_due))
    unbuilt = [f"{label} has not been built."] if state.latest is None and not faults else []
    older = _grouped(label, ((words, each.run_date) for words, each in left if each.state is State.CURRENT))
    ways = _ways(verdicts, held, state.waiting)
    unsettled = set(dates(lambda each: each.state is not State.CURRENT))
    decided = {day for way, days in ways.items() if way in DECISIONS for day in days}
    return MartStatus(
        label,
        "unbuilt" if state.latest is None else "stale" if faults else "current",
        missing,
        sorted(set(dates(lambda each: each.state is State.STALE)) - set(missing)),
        dates(lambda each: each.state is State.REWRITTEN),
        redefined,
        sorted(set(dates(lambda each: each.rests_on_older_sql)) - set(redefined)),
        state.is_behind,
        faults,
        sentences(_correction),
        [*unbuilt, *sentences(_note), *older, *(f"{label} {why_unwatched(project, each)}" for each in state.unwatched)],
        ways,
        sorted(unsettled & decided),
    )


def _grouped(label: str, described: Iterable[tuple[str | None, date]]) -> list[str]:
    dates = defaultdict[str, set[date]](set)
    for words, day in described:
        if words:
            dates[words].add(day)
    return [f"{label} {words.replace('{dates}', date_spans(sorted(days)))}." for words, days in dates.items()]


def _fault(project: Project, node: str, verdict: Verdict) -> str | None:
    if verdict.state is not State.STALE:
        return "lacks {dates}" if verdict.state is State.MISSING else None
    if verdict.cause is None and verdict.waits_for == node:
        return "rests, for {dates}, on an earlier date of its own that is missing or stale"
    if verdict.cause is None:
        return f"rests, for {{dates}}, on dates of {project.label(verdict.waits_for or '')} that are missing or stale"
    if verdict.cause == node:
        return _OWN_CAUSES[project.is_view(node), project.marts[node].mode.carries_over]
    if verdict.cause in project.validations:
        return f"shows rows that {project.label(verdict.cause)} has rejected"
    if verdict.cause in project.marts:
        return f"built {{dates}} before {project.label(verdict.cause)} was built again"
    return f"built {{dates}} before {project.label(verdict.cause)} got other rows for the days that it read"


_OWN_CAUSES = {
    (True, False): "is a view that does not show the sandbox's tables as they are now",
    (False, True): "took in {dates} before an earlier date, or what it read, was built again",
    (False, False): "must build {dates} again: its write was interrupted, or what it read has changed since",
}
"""By whether the mart is a view, and whether it builds on its earlier dates."""


def _correction(project: Project, _: str, verdict: Verdict) -> str | None:
    if verdict.state is not State.REWRITTEN:
        return None
    if verdict.cause is None:
        return "merged {dates} again, and may still hold keys that its query no longer gives"
    return f"built {{dates}} from rows of {project.label(verdict.cause)} that have been rewritten since"


def _note(project: Project, node: str, verdict: Verdict) -> str | None:
    if verdict.state is State.BEHIND:
        return "is behind: a source has changed since it was built for {dates}"
    if verdict.is_redefined and project.marts[node].seed is not None:
        return "holds the rows of an earlier version of its file, from {dates}"
    if verdict.is_redefined:
        kept = ". Merging them again could remove no key" if verdict.keeps_old_keys else ""
        return f"built {{dates}} with older SQL{kept}"
    if verdict.rests_on_older_sql == node:
        return "rests, for {dates}, on an earlier date that it built with older SQL"
    if verdict.rests_on_older_sql:
        return f"rests, for {{dates}}, on rows that {project.label(verdict.rests_on_older_sql)} built with older SQL"
    return None


def _ways(
    verdicts: Mapping[date, Verdict], held: Mapping[date, tuple[Held, bool]], waiting: Collection[date]
) -> dict[Way, list[date]]:
    ways = defaultdict[Way, set[date]](set)
    for partition, verdict in verdicts.items():
        if not verdict.is_listed or verdict.state is State.BEHIND:
            continue
        if verdict.keeps_old_keys:
            ways["refresh"].add(verdict.run_date)
        elif partition not in held and partition in waiting:
            ways["wait"].add(verdict.run_date)
        elif partition not in held:
            ways["repair" if verdict.is_due and not verdict.is_inherited else "redefined"].add(verdict.run_date)
        else:
            why, can_be_backfilled = held[partition]
            way: Way = "backfill" if can_be_backfilled else _WAYS.get(why.hold, "accept")
            ways[way].add(verdict.run_date)
    return {way: sorted(days) for way, days in ways.items()}


_WAYS: dict[Hold, Way] = {Hold.SNAPSHOT: "restate", Hold.OWN_ROWS: "refresh"}


def worth_counting(project: Project, found: Mapping[str, MartStatus]) -> dict[str, MartStatus]:
    """People do not count a function among their marts, so one counts only while it is out of date."""
    return {node: each for node, each in found.items() if each.faults or each.notes or not project.marts[node].function}


def state_line(marts: Mapping[str, MartStatus]) -> str:
    kinds: dict[str, Callable[[MartStatus], object]] = {
        "missing or stale": lambda each: each.missing or each.stale,
        "not built": lambda each: each.state == "unbuilt",
        "with rewritten dates": lambda each: each.rewritten,
        "with a changed source": lambda each: each.is_behind,
        _OLDER_SQL: lambda each: each.redefined or each.on_older_sql,
    }
    counts = defaultdict[str, int](int)
    for status in marts.values():
        if kind := next((words for words, applies in kinds.items() if applies(status)), None):
            counts[kind] += 1
    total = counted(len(marts), "mart")
    if not counts:
        return f"{total}, all current."
    if counts.keys() == {_OLDER_SQL}:  # As after every edit of an incremental mart. Nothing has gone wrong.
        return f"{total}, none missing or stale. Older SQL built some dates of {counts[_OLDER_SQL]:,}."
    details = ", ".join(f"{counts[words]:,} {words}" for words in kinds if words in counts)
    return f"Out of date: {sum(counts.values()):,} of {total} ({details})."
