"""What a build tells people: its failures and what they had held up, its deadlines, and its summary."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from functools import partial
from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.runtime import flow_run

from martflow.alerts import messages
from martflow.alerts.alert import Alert, Origin
from martflow.alerts.incidents import DEADLINE, FAILURE, Mend
from martflow.orchestration import events
from martflow.orchestration.alerting.announcer import Announcer
from martflow.orchestration.alerting.audience import is_on_call, is_shared
from martflow.orchestration.alerting.crashes import Crash, crashes_ended_by
from martflow.orchestration.background import attempt, in_background, repeatedly
from martflow.orchestration.current import current_run, link_to
from martflow.orchestration.outbox import Outbox
from martflow.orchestration.remains import clear_up_after
from martflow.planning.deadlines import DeadlineWatch, News, Notice, deadlines_of
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.problems import CannotStartError
from martflow.project.project import Project
from martflow.project.settings import Settings, load_settings, names_around, project_root
from martflow.reporting.commands import going_on
from martflow.reporting.slack import summary_message
from martflow.reporting.summary import Summary
from martflow.run.state import Day, Run

_TOLD = "dates told to their owners"


def tell_not_started(reason: str) -> None:
    """The event alone. The automations speak for such a run, as they do for one that crashes."""
    if events.DEPLOYED_TAG in flow_run.tags:
        try:
            settings = load_settings(project_root(flow_run.parameters.get("project_dir")))
        except CannotStartError:
            name = names_around(Path.cwd()).name
            settings = Settings.model_construct(project=name or "martflow", name=name)
        origin = Origin(settings, str(flow_run.parameters.get("target")), link_to(flow_run.id))
        alert = Alert("failure", f"The run {flow_run.name} built nothing: {reason}")
        events.emit_alert(origin, events.run_resource(flow_run.id), alert, relay=False)


def due_times(day: Day, scheduled: datetime) -> dict[str, datetime]:
    settings = day.project.settings
    due = deadlines_of(day.project, day.run_date, scheduled.astimezone(settings.zone).date())
    return {node: at for node, at in due.items() if node in day.plan.steps and node not in day.plan.outside}


@contextmanager
def alerting(run: Run, outbox: Outbox, after_a_crash: bool) -> Iterator[Announcer | None]:
    """Ends with the summary in Slack. A notification never fails a build."""
    settings, request = run.project.settings, run.request
    if not is_shared(settings, run.target):
        yield None
        return
    origin, on_call = Origin(settings, run.target, link_to(flow_run.id)), is_on_call(settings, run.target)
    # Someone believed it mended. A run that follows a load or a crash resumes too, but believes nothing.
    is_retry = flow_run.run_count > 1 or (flow_run.parameters.get("resume", False) and not request.rebuild_reloaded)
    resource = events.run_resource(flow_run.id)
    announcer = Announcer(run.project, origin, resource, outbox, is_retry and not after_a_crash, after_a_crash)
    with announcer.delivery:
        try:
            with announcer.announcing():
                yield announcer
                summary = Summary.of(run)
                attempt("review the other dates", partial(_announce_other_dates, announcer, run))
                if got_to_its_end := on_call and bool(run.days) and summary.result != "stopped":
                    attempt("review the run", partial(_review_whole_run, announcer, summary))
                    attempt("ask for decisions", partial(_ask_for_decisions, announcer, run, summary))
            if got_to_its_end:
                attempt("resolve a crash", partial(_end_crashes, announcer, run, summary))
        finally:
            announcer.delivery.summarise(lambda: summary_message(Summary.of(run), origin.link))


def _review_whole_run(announcer: Announcer, summary: Summary) -> None:
    """For the trouble that no node's outcome speaks of."""
    project, run_date = summary.project, summary.days[-1].run_date

    def mended(kind: str, node: str, how: str) -> None:
        announcer.mended(kind, node, Mend(run_date, time.time(), messages.resolved(project, node, how)))

    if summary.stray_errors:
        announcer.failed(messages.errors(summary))
    elif not summary.request.is_partial:
        mended(FAILURE, messages.ERRORS, f"for {run_date} had no errors outside its marts")
    for kind, node in announcer.troubles:
        mart = project.marts.get(node)
        if kind == FAILURE and node != messages.ERRORS and node not in project.order.parents and not project.problems:
            mended(kind, node, "is no longer in the project")
        elif kind == DEADLINE and not (mart and (mart.settings.deadline or mart.problems)):
            mended(kind, node, "no longer has a deadline")


def _ask_for_decisions(announcer: Announcer, run: Run, summary: Summary) -> None:
    """An owner hears of each such date once."""
    notes = run.stored.notes
    told = notes.get(_TOLD, dict[str, list[str]]) or {}
    for node, status in summary.marts.items():
        dates = [str(day) for day in status.undecided]
        if not set(dates) <= set(told.get(node, ())):
            announcer.delivery.tell(messages.decision(summary, node))
        told = told | {node: dates}
    notes.set(_TOLD, {node: dates for node, dates in told.items() if dates})
    notes.save()


def _end_crashes(announcer: Announcer, run: Run, summary: Summary) -> None:
    read = partial(crashes_ended_by, run.project.settings, run.target, current_run())
    if not (crashes := announcer.outbox.ask("the earlier crashes", read)):
        return
    keys = dict.fromkeys(key for crash in crashes for key in crash.keys)
    refused = [key for key in keys if not announcer.delivery.resolve(key)]
    dates = sorted({crash.run_date for crash in crashes if crash.run_date})
    if alert := messages.crash_ended(summary, dates, is_refused=bool(refused)):
        announcer.delivery.tell(alert)
    _take_over(announcer.outbox, crashes)


def _take_over(outbox: Outbox, crashes: Sequence[Crash]) -> None:
    """No resume or page may follow for the runs whose work is now done."""

    def clear_up(crashed: FlowRun) -> None:
        with get_client(sync_client=True) as client:
            clear_up_after(client, crashed.id)

    for crash in crashes:
        if not (crashed := crash.run) or crashed.id == current_run().id:
            continue
        if crash.is_of_the_daily_run:
            events.emit_taken_over(crashed, crashed.run_count, str(flow_run.flow_name))
        if crashed.state and crashed.state.is_crashed():
            outbox.put(crashed.id, "the crashed run's artifacts", partial(clear_up, crashed))


def announce_outcomes(announcer: Announcer | None, run: Run) -> None:
    if announcer:
        run.listen(partial(_announce, announcer, is_on_call(run.project.settings, run.target)))


def _announce(announcer: Announcer, on_call: bool, day: Day, change: Activity | Outcome) -> None:
    if not isinstance(change, Outcome):
        return
    project, node, run_date = day.project, change.id, day.run_date
    if change.is_root_cause:
        resumed = going_on(day.run.request, [change], sorted(map(project.label, day.plan.outside)))
        cause = messages.failure(project, change, day.marts_below(node), run_date, resumed)
        if on_call:
            announcer.failed(cause)
        else:
            announcer.delivery.tell(cause.alert)
    else:
        if change.status == Status.WAIVED or change.has_warnings:
            announcer.delivery.tell(messages.caution(project, change, run_date, day.run.request))
        if not day.run.request.has_many_dates:
            _announce_success(announcer, project, change, run_date)


def _announce_other_dates(announcer: Announcer, run: Run) -> None:
    """A night's past dates and a backfill's count too, but only once no later date can fail any more."""
    outcomes = [(each.run_date, each.outcome) for each in run.mends]
    if run.request.has_many_dates:
        outcomes += [(day.run_date, each) for day in run.days for each in day.progress.snapshot().outcomes.values()]
    for run_date, outcome in sorted(outcomes, key=lambda each: each[0], reverse=True):
        failures = run.failures.get(outcome.id, {})
        if not any(day > run_date and failure.is_root_cause for day, failure in failures.items()):
            _announce_success(announcer, run.project, outcome, run_date)


def _announce_success(announcer: Announcer, project: Project, outcome: Outcome, run_date: date) -> None:
    if outcome.status in (Status.SUCCEEDED, Status.WAIVED) or outcome.saved:
        how = f"{'was waived' if outcome.status == Status.WAIVED else 'succeeded'} for {run_date}"
        announcer.mended(FAILURE, outcome.id, Mend(run_date, time.time(), messages.resolved(project, outcome.id, how)))


@contextmanager
def watching_deadlines(
    day: Day,
    announcer: Announcer | None,
    due: Mapping[str, datetime],
    seconds: Mapping[str, float],
    priority: Mapping[str, float],
) -> Iterator[None]:
    if not (announcer and due):
        yield
        return
    run, started = day.run, day.run.now()

    def read_told() -> set[tuple[str, News]]:
        read = partial(events.told_about, day.project, day.run_date, run.target)
        return announcer.outbox.ask("the deadline events", read) or set()

    is_current = day.run_date == day.project.settings.run_date(flow_run.scheduled_start_time)
    watch = DeadlineWatch(day.project, day.plan, due, seconds, priority, run.concurrency, set(), read_told)
    on_call, told_before = is_on_call(day.project.settings, run.target), in_background(read_told)

    def review() -> None:
        watch.told |= told_before.result()
        troubled, notices = {node for node, _ in told_before.result()}, []
        for notice in watch.review(day.progress.snapshot(), run.now()):
            # A run that is not on call, or is for another date and began too late, only brings good news.
            if on_call and (is_current or due[notice.node] > started):
                notices.append(notice)
            elif notice.news in (News.MET, News.RECOVERED):
                notices.append(
                    Notice(notice.node, News.RECOVERED if notice.node in troubled else News.MET, notice.detail)
                )
        if notices:
            announcer.deadlines(notices, day.run_date)

    with repeatedly("watch the deadlines", review, every=min(30, 1 + len(day.plan.steps) / 100)):
        yield
