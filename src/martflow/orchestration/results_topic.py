"""Publishes each validation's result, where the target names a topic."""

from collections.abc import Iterator
from contextlib import contextmanager

from martflow.alerts.pubsub import ResultPublisher
from martflow.orchestration.background import attempt
from martflow.orchestration.credentials import credentials_in_use
from martflow.planning.outcomes import Outcome, Status
from martflow.planning.progress import Activity
from martflow.project.nodes import Kind
from martflow.run.state import Day, Run


@contextmanager
def publishing_results(run: Run) -> Iterator[None]:
    project = run.project
    topic = project.settings.find_target(run.target).results_topic
    publisher = topic and attempt(
        "open the results topic",
        lambda: ResultPublisher(topic, project.settings.project, credentials_in_use(project, run.target)),
    )
    if not publisher:
        yield
        return

    def publish(day: Day, change: Activity | Outcome) -> None:
        has_verdict = isinstance(change, Outcome) and change.status in (Status.SUCCEEDED, Status.FAILED, Status.WAIVED)
        if isinstance(change, Outcome) and has_verdict and change.kind == Kind.VALIDATION:
            details = (run.flow_run_id, day.run_date, run.target, project.owner(change.id))
            attempt("publish a validation result", lambda: publisher.publish(change, *details))

    run.listen(publish)
    try:
        yield
    finally:
        attempt("publish the validation results", publisher.close)
