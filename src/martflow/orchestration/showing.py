"""What the Prefect UI shows of a run: its progress, its summary, the table of its nodes, and its log."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prefect import get_run_logger
from prefect.exceptions import CancelledRun, FailedRun

from martflow.orchestration.artifacts import Artifact
from martflow.orchestration.background import repeatedly
from martflow.orchestration.current import current_run, has_run_before, link_to
from martflow.orchestration.outbox import Outbox
from martflow.project.nodes import Kind
from martflow.reporting.nodes import NODES, PROGRESS, SUMMARY, node_rows, within_the_limit
from martflow.reporting.pages import progress_page, summary_page
from martflow.reporting.plan import cautions_of
from martflow.reporting.summary import Summary
from martflow.run.state import Run

_PROGRESS_EVERY = 3
_SUPERSEDED = "## Out of date: the run was started again"


def _is_worth_reading(record: logging.LogRecord) -> bool:
    """A task logs its own outcome, which Prefect would repeat on one line. A returned failure needs no traceback."""
    if record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun):
        return False
    repeats = ("Task run failed with state", "Finished in state")
    is_ours = record.name == "prefect.task_runs" and getattr(record, "task_name", None) in set(Kind)
    return not (is_ours and str(record.msg).startswith(repeats) and "Crashed(" not in str(record.msg))


def tidy_logs() -> None:
    for name in ("prefect.task_runs", "prefect.flow_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_is_worth_reading)


@contextmanager
def shown(run: Run, outbox: Outbox) -> Iterator[None]:
    logger, plans = get_run_logger(), [day.plan for day in run.days[:1]]
    link = link_to(current_run().id)
    where = f"the Artifacts tab{f': {link}?tab=Artifacts' if link else '.'}"
    logger.info("For the progress, and then the summary and a table of every node, see %s", where)
    for error in (each for plan in plans for each in plan.errors):
        logger.error("%s", error)
    for warning in (*(each for plan in plans for each in plan.warnings), *cautions_of(run)):
        logger.warning("%s", warning)
    progress = Artifact(PROGRESS, "What is done, running and waiting")
    page = Artifact(SUMMARY, "Root causes, what they held back, and the slowest marts")
    table = Artifact(NODES, "Every node", "table")
    if has_run_before():
        outbox.put(object(), "the artifacts", partial(_supersede, run, progress, page, table))
    last_shown: tuple[object, object] = (None, None)

    def show_table(has_ended: bool) -> None:
        def write() -> None:
            rows = json.dumps(within_the_limit(node_rows(run, has_ended)))
            table.write(rows, f"As of {run.now():%H:%M %Z on %Y-%m-%d}: every node, with its state and cause")

        outbox.put(table, "the artifacts", write)

    def show_progress() -> None:
        """At least once a minute, so that its time tells a quiet run from a dead one."""
        nonlocal last_shown
        snapshot = run.snapshot()
        if (state := (snapshot, (run.now().minute, snapshot.waiting))) != last_shown:
            outbox.put(progress, "the artifacts", lambda: progress.write(progress_page(run, run.now())))
        if state[1] != last_shown[1]:
            show_table(has_ended=False)
        last_shown = state

    try:
        with repeatedly("update the progress artifact", show_progress, every=_PROGRESS_EVERY):
            yield
    finally:
        summary = Summary.of(run)
        outbox.put(progress, "the artifacts", lambda: progress.write(progress_page(run, run.now(), has_ended=True)))
        show_table(has_ended=True)
        outbox.put(page, "the artifacts", lambda: page.write(summary_page(summary)))
        if summary.resume_command:
            logger.warning("The summary is in %s\nTo go on from here:\n%s", where, summary.resume_command)


def _supersede(run: Run, progress: Artifact, page: Artifact, table: Artifact) -> None:
    progress.take_over()
    table.take_over()
    if earlier := page.take_over():
        news = f"{_SUPERSEDED} at {run.now():%H:%M %Z}\n\nSee {PROGRESS}. Below is the earlier attempt's summary."
        page.write(
            f"{news}\n\n---\n\n{str(earlier).partition('---')[2] if str(earlier).startswith(_SUPERSEDED) else earlier}"
        )
