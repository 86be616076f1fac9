"""Waits for a source, by its `ready` rule or else for the day that its readers ask for."""

import time
from dataclasses import replace
from datetime import date, timedelta

from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.problems import Location, Problem
from martflow.project.models import format_duration
from martflow.project.source_rules import SOURCES_PATHS
from martflow.run.work import Turn, Work
from martflow.state.digests import NEVER, Days
from martflow.warehouse.readiness import Probe, ProbeResult

_REGULAR_DAYS = 14


def await_source(work: Work, turn: Turn | None, may_wait: bool) -> Outcome:
    """Without a turn, it probes once."""
    run, source, started = work.run, work.run.project.sources[work.node], work.run.now()
    probe = Probe(run.project, work.warehouse, source, work.run_date, run.stop)
    wait = source.rule.wait if turn and may_wait else 0
    if turn and wait and source.rule.optional:
        wait = min(wait, turn.seconds_to_spare())
    give_up_at, reported = time.monotonic() + wait, None
    while True:
        last = time.monotonic() >= give_up_at
        result = probe.run(last)
        if turn:
            run.stored.forget(work.node)
        else:  # The probe may have picked up a newer file.
            run.stored.looks.refresh(work.node)
        result = _has_its_day(work) or result if result.ready else result
        if result.ready:
            return work.ended(Status.SUCCEEDED, f"ready: {result.seen}")
        if last or turn is None:
            return _not_ready(work, result, wait)
        if result.seen != reported:
            reported = result.seen
            work.logger.info("%s: waiting up to %s; %s", work.label, format_duration(wait), reported)
            run.report(work.run_date, Activity(work.node, started, reported, started + timedelta(seconds=wait)))
        turn.await_next_probe(source.rule.poll, give_up_at)


def _not_ready(work: Work, result: ProbeResult, wait: float) -> Outcome:
    seen = f"not ready after waiting {format_duration(wait)}. Last seen: {result.seen}" if wait else result.seen
    if not work.run.project.sources[work.node].rule.optional:
        return replace(work.ended(Status.FAILED, seen), quotes=result.quotes)
    if result.lacks_a_table:
        advice = "It is optional, but its readers cannot run without a table that can be read. An empty one will do."
        return replace(work.ended(Status.FAILED, f"{seen}\n{advice}"), quotes=result.quotes)
    dates = "some dates" if work.run.request.has_many_dates else work.run_date
    going_on = (
        f"{work.label} is optional and was not ready for {dates}, so its readers went on without those rows. "
        "A later run takes them in when they come."
    )
    skipped = work.ended(Status.SKIPPED, f"it is optional, so its readers go on; {seen}")
    return replace(skipped, warnings=(Problem(Location(SOURCES_PATHS[0]), going_on),))


def _has_its_day(work: Work) -> ProbeResult | None:
    """None if the source is not expected to have a row for each day."""
    looks, rule = work.run.stored.looks, work.run.project.sources[work.node].rule
    result = None
    for watch, last in looks.watches.awaited(work.node, work.run_date).items():
        found, day = looks.days(work.node, watch.key), work.run_date.toordinal() + last - rule.lag_days
        if found is None or day <= _REGULAR_DAYS:
            continue
        dated = f"{watch.column} dated {date.fromordinal(day)} or later"
        if found[0].rows(day, NEVER):
            result = ProbeResult(True, f"it has a row with {dated}.")
        elif rule.optional:
            return ProbeResult(False, f"no row with {dated}.")
        elif _has_come_daily(found[0], day):
            advice = "If it can have days without rows, give it `ready: exists` in sql/_sources.yml."
            return ProbeResult(False, f"no row with {dated}, though it has had rows for each day before. {advice}")
    return result


def _has_come_daily(days: Days, day: int) -> bool:
    before = range(max(days.oldest, day - _REGULAR_DAYS), day)
    return bool(before) and all(days.rows(each, each) for each in before)
