"""Google Pub/Sub: validation results out, load-complete messages in. The client honours PUBSUB_EMULATOR_HOST."""

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from martflow.planning.outcomes import Outcome
from martflow.problems import CannotStartError, counted
from martflow.project.diagnosis import Diagnosis
from martflow.warehouse.stop import Stop

PATIENCE = 10.0
RESULT_FORMAT = 1
_LEASE = 60


def _library() -> Any:
    try:
        from google.cloud import pubsub_v1  # type: ignore[attr-defined]
    except ImportError:
        raise CannotStartError("Pub/Sub needs martflow's pubsub extra. Install martflow[pubsub].") from None
    return pubsub_v1


def path_of(kind: str, name: str, project: str) -> str:
    return name if name.startswith("projects/") else f"projects/{project}/{kind}/{name}"


class ResultPublisher:
    def __init__(self, topic: str, project: str, credentials: object) -> None:
        self._client = _library().PublisherClient(**({"credentials": credentials} if credentials else {}))
        self._topic = path_of("topics", topic, project)
        self._sent: list[Future[str]] = []

    def publish(self, outcome: Outcome, run_id: str | None, run_date: date, target: str, owner: str | None) -> None:
        """Returns at once. Samples stay out even where they may travel: a topic has readers of its own."""
        from google.api_core.retry import Retry

        expectations = [
            {key: value for key, value in each.to_json().items() if key != "samples"} for each in outcome.findings
        ]
        document = {
            "format_version": RESULT_FORMAT,
            "flow_run_id": run_id,
            "date": run_date.isoformat(),
            "target": target,
            "id": outcome.id,
            "status": outcome.status.value,
            "owner": owner,
            "ended_at": outcome.ended_at and outcome.ended_at.isoformat(),
            "message": outcome.message.partition("\n")[0],
            "waiver_reason": outcome.waiver,
            "expectations": expectations,
        }
        # `timeout` alone would leave the client retrying for ten minutes.
        limits = {"retry": Retry(timeout=PATIENCE), "timeout": PATIENCE}
        data = json.dumps(document, ensure_ascii=False).encode()
        self._sent.append(self._client.publish(self._topic, data, **limits, id=outcome.id, status=outcome.status.value))

    def close(self) -> None:
        done, _ = wait(self._sent, timeout=PATIENCE + 1)
        if lost := len(self._sent) - sum(future.exception() is None for future in done):
            raise ConnectionError(f"{counted(lost, 'result')} did not reach {self._topic}")


def check_topic(topic: str, project: str, credentials: object) -> Diagnosis:
    """Only asks: a trial message would reach the topic's readers."""
    path, permission = path_of("topics", topic, project), "pubsub.topics.publish"
    try:
        with _library().PublisherClient(**({"credentials": credentials} if credentials else {})) as client:
            request = {"resource": path, "permissions": [permission]}
            held = client.test_iam_permissions(request, retry=None, timeout=PATIENCE).permissions
    except Exception as error:
        return Diagnosis("results topic", "failed", f"{path} cannot be used: {error} Check results_topic.")
    if permission not in held:
        return Diagnosis("results topic", "failed", f"{permission} is missing on {path}. Grant roles/pubsub.publisher.")
    return Diagnosis("results topic", "passed", f"results can be published to {path}.")


@dataclass(frozen=True)
class LoadComplete:
    id: str
    published_at: datetime
    run_date: date | None


def _parse(message: Any) -> LoadComplete:
    """Raises ValueError for a malformed message."""
    body = json.loads(message.data) if message.data.strip() else {}
    if not isinstance(body, dict):
        raise ValueError('its data is not a JSON object such as {"date": "2025-01-31"}')
    written = body.get("date", message.attributes.get("date"))
    return LoadComplete(
        message.message_id, message.publish_time, None if written is None else date.fromisoformat(str(written))
    )


@contextmanager
def _leased(client: Any, path: str, ack_id: str) -> Iterator[None]:
    """Starting a run can take longer than a message's lease, and then it could no longer be acknowledged."""
    from google.api_core.exceptions import GoogleAPIError

    done = threading.Event()

    def extend() -> None:
        while not done.is_set():
            with suppress(GoogleAPIError):  # At worst the message comes again.
                client.modify_ack_deadline(
                    subscription=path, ack_ids=[ack_id], ack_deadline_seconds=_LEASE, retry=None, timeout=5
                )
            done.wait(_LEASE / 3)

    extending = threading.Thread(target=extend, daemon=True)
    extending.start()
    try:
        yield
    except BaseException:
        done.set()
        extending.join()
        with suppress(GoogleAPIError):  # So that it comes again at once.
            client.modify_ack_deadline(
                subscription=path, ack_ids=[ack_id], ack_deadline_seconds=0, retry=None, timeout=5
            )
        raise
    done.set()
    extending.join()


def _acknowledge(client: Any, path: str, ack_id: str, say: Callable[[str], None]) -> None:
    from google.api_core.exceptions import InvalidArgument

    try:
        client.acknowledge(subscription=path, ack_ids=[ack_id], retry=None, timeout=10)
    except InvalidArgument:  # With exactly-once delivery, that is the answer for a lease that has run out.
        say("A message could not be acknowledged in time, so it will come again.")


def listen(
    subscription: str,
    project: str,
    credentials: object,
    start: Callable[[LoadComplete], None],
    say: Callable[[str], None],
    stop: Stop,
) -> None:
    """Calls `start` for each message, until stopped. A message is acknowledged only after `start` has returned."""
    from google.api_core import exceptions

    path = path_of("subscriptions", subscription, project)
    with _library().SubscriberClient(**({"credentials": credentials} if credentials else {})) as client:
        say(f"Listening on {path}.")
        pause = 1
        while not stop.requested:
            try:
                received = client.pull(subscription=path, max_messages=1, retry=None, timeout=5).received_messages
                for each in received:
                    try:
                        load = _parse(each.message)
                    except (ValueError, RecursionError) as error:
                        say(f"Message {each.message.message_id} is malformed, and is dropped: {error}.")
                    else:
                        with _leased(client, path, each.ack_id):
                            start(load)
                    _acknowledge(client, path, each.ack_id, say)
                pause = 1
            except exceptions.DeadlineExceeded:
                continue
            except (exceptions.NotFound, exceptions.PermissionDenied, exceptions.InvalidArgument) as error:
                raise CannotStartError(f"the subscription {path} cannot be read: {error.message}") from None
            except Exception as error:
                say(f"Nothing is lost; trying again in {pause}s. {type(error).__name__}: {error}")
                stop.sleep(pause)
                pause = min(2 * pause, 60)
            else:
                stop.sleep(0 if received else 0.2)
