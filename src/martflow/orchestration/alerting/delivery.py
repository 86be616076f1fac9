"""Delivers alerts and pages. The run sends them itself, and leaves to an automation only what it could not send.

An automation has one address and, on Prefect Cloud, can neither set a dedup key nor resolve. It is also down when
Prefect is. Every alert is an event all the same.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from queue import SimpleQueue
from typing import Any

from prefect import get_run_logger
from prefect.client.orchestration import get_client
from prefect.exceptions import PrefectHTTPStatusError

from martflow.alerts import pager, slack
from martflow.alerts.alert import Alert, Origin
from martflow.orchestration import events
from martflow.orchestration.background import attempt, ends_within, in_background
from martflow.orchestration.deploy.channels import Address, channels_in_use
from martflow.project.names import Names
from martflow.reporting.nodes import NODES

PAUSE = 1.1  # Slack takes about one message a second for a channel.
_FRESH_FOR = 60
"""Seconds for which the routes are not read again, and an address that failed is not tried again."""
_PATIENCE_FOR_ROUTES, _PATIENCE_OF_A_PAGE, _PATIENCE_FOR_NEWER_ROUTES = 180, 30, 8
"""Without routes, an automation sends in the run's place. It can page, but knows no owner's channel or mention."""


@dataclass(frozen=True)
class Routes:
    addresses: Mapping[str, Address] = field(default_factory=dict)
    """By the name of their block."""
    paused: frozenset[str] = frozenset()
    """The automations that a person has paused, which silences the run too."""


def read_routes(names: Names) -> Routes:
    with get_client(sync_client=True) as client:
        channels = channels_in_use(client, names)
        try:
            saved = [each for name in (names.slack, names.paging) for each in client.read_automations_by_name(name)]
        except PrefectHTTPStatusError as error:
            if error.response.status_code != HTTPStatus.FORBIDDEN:
                raise
            saved = []  # A role that cannot see whether they are paused must still tell people.
    return Routes(
        {name: channel.address for name, channel in channels.items() if channel.address},
        frozenset(each.name for each in saved if not each.enabled),
    )


class Delivery:
    """Slack has a thread of its own, so that no page waits behind its pace."""

    def __init__(self, origin: Origin, resource: str) -> None:
        self._origin, self._resource = origin, resource
        self._names = origin.settings.names
        self._for_slack: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._last_routes: Routes | None = None
        self._reading: tuple[float, Future[object]] | None = None
        """When the latest read of the routes began."""
        self._starting_a_read, self._began = threading.Lock(), time.monotonic()
        self._next_post: dict[str, float] = {}
        self._down_until: dict[str, float] = {}

    def __enter__(self) -> "Delivery":
        self._posting = in_background(self._post_all)
        return self

    def __exit__(self, *_: object) -> None:
        self._for_slack.put(None)
        self._posting.result()

    def tell(self, alert: Alert) -> None:
        self._for_slack.put(partial(self._tell, alert))

    def summarise(self, message: Callable[[], dict[str, Any]]) -> None:
        def post() -> None:
            if address := self._routes().addresses.get(self._names.slack):
                self._pace(self._names.slack)
                slack.send(address.url, message())

        self._for_slack.put(post)

    def page(self, alert: Alert, key: str) -> None:
        routes, alert = self._routes(_PATIENCE_OF_A_PAGE), alert.for_a_page()
        address = None if self._names.paging in routes.paused else routes.addresses.get(self._names.pager)
        sent = address and self._reached(
            address, lambda: pager.send(address.url, address.key, "trigger", key, self._origin.page(alert))
        )
        events.emit_page(self._origin, self._resource, alert, key, relay=not sent)

    def resolve(self, key: str) -> bool:
        address = self._routes().addresses.get(self._names.pager)
        done = self._last_routes is not None and (
            not address or self._reached(address, lambda: pager.send(address.url, address.key, "resolve", key, {}))
        )
        if done:
            events.emit_resolve(self._origin, self._resource, key)
        return done

    def _post_all(self) -> None:
        self._routes()  # While the API is known to be up.
        while post := self._for_slack.get():
            attempt("tell Slack", post)

    def _tell(self, alert: Alert) -> None:
        """Of each kind, those past the limit fold into one line. One team's flood does not fold another's news."""
        routes, settings = self._routes(), self._origin.settings
        own = self._names.slack_of(alert.owner or "")
        channel = own if own in routes.addresses else self._names.slack
        is_a_team = own in routes.addresses or settings.owner_named(alert.owner)
        counted = (alert.kind, own if is_a_team else "")
        self._counts[counted] += 1
        if (over := self._counts[counted] - settings.alerts.most_messages) > 1:
            return
        if over == 1:
            whose = f" for {alert.owner}" if is_a_team else ""
            where = "`martflow status`" if alert.kind == "decision" else f"the run's artifact {NODES}"
            rest = f"The rest are in {where}."
            headline = f"More than {settings.alerts.most_messages} messages of the kind {alert.kind}{whose}. {rest}"
            alert = Alert("folded", headline, owner=alert.owner if is_a_team else None)
        if channel in routes.addresses:
            self._pace(channel)
        address = None if self._names.slack in routes.paused else routes.addresses.get(channel)
        sent = address and self._reached(address, lambda: slack.send(address.url, self._origin.slack_message(alert)))
        events.emit_alert(self._origin, self._resource, alert, relay=not sent)

    def _pace(self, channel: str) -> None:
        time.sleep(max(0, self._next_post.get(channel, 0) - time.monotonic()))
        self._next_post[channel] = time.monotonic() + PAUSE

    def _reached(self, address: Address, send: Callable[[], None]) -> bool:
        if time.monotonic() < self._down_until.get(address.url, 0):
            return False
        try:
            send()
        except slack.NotSentError as error:
            get_run_logger().warning("Could not send an alert: %s.", error)
            self._down_until[address.url] = time.monotonic() + _FRESH_FOR
            return False
        return True

    def _routes(self, patience: float = _PATIENCE_FOR_ROUTES) -> Routes:
        """In an outage of Prefect, those that were read last. An answer that comes late still counts."""
        with self._starting_a_read:
            if self._reading is None or self._is_time_to_read_again(*self._reading):
                self._reading = (
                    time.monotonic(),
                    in_background(partial(attempt, "read the channels", self._read_routes)),
                )
            began, reading = self._reading
        give_up_at = max(began + _PATIENCE_FOR_NEWER_ROUTES, 0 if self._last_routes else self._began + patience)
        ends_within(reading, max(0, give_up_at - time.monotonic()))
        return self._last_routes or Routes()

    def _is_time_to_read_again(self, began: float, reading: "Future[object]") -> bool:
        return reading.done() and (self._last_routes is None or time.monotonic() - began > _FRESH_FOR)

    def _read_routes(self) -> None:
        self._last_routes = read_routes(self._names)
