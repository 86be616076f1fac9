"""Keeps the run record current while builds run, and closes it however the run ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prefect import get_run_logger
from prefect.runtime import flow_run

from martflow.orchestration.background import in_background, repeatedly
from martflow.orchestration.current import current_run
from martflow.planning.outcomes import bytes_billed, saved_bytes
from martflow.reporting.summary import Summary
from martflow.run.recording import open_record, take_stock, user_name, write_record
from martflow.run.state import Run

# At most one INSERT a table this often: BigQuery allows a table 25 statements in 10 seconds, from all runs together.
_RECORD_EVERY = 5


@contextmanager
def recorded(run: Run) -> Iterator[None]:
    started = time.monotonic()
    record = open_record(run, flow_run.run_count, starter())
    write = partial(write_record, run, record)
    try:
        with repeatedly("write the run record", write, every=_RECORD_EVERY):
            yield
            last_outcomes = in_background(write)  # Each of the two waits for a statement.
            take_stock(run)
            last_outcomes.result()
    finally:
        run.seconds += time.monotonic() - started
        for day in run.days:
            summary = Summary.of(run, [day])
            costs = {"watching_bytes": bytes_billed(summary.watching), "saved_bytes": saved_bytes(summary.outcomes)}
            record.end(day.run_date, summary.result, summary.verdict, summary.jobs, run.now(), **costs)
        write()
        if run.record_failure:
            get_run_logger().error("The run record could not be written: %s", run.record_failure)


def person_who_started() -> str | None:
    """Only Prefect Cloud knows. An automation or a service account is no person."""
    creator = current_run().created_by
    return creator.display_value if creator and creator.type == "USER" else None


def starter() -> str:
    """On a worker, the account that the process runs under says nothing. Prefect Cloud knows the person."""
    run = current_run()
    if run.created_by and run.created_by.display_value:
        return f"{run.created_by.display_value} ({(run.created_by.type or 'Prefect').lower()})"
    return "a Prefect deployment" if run.deployment_id else user_name()
