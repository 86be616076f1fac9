"""Takes a run's news from any thread, and passes it on in a thread of its own, so that no mart waits."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from queue import SimpleQueue

from martflow.alerts import messages
from martflow.alerts.alert import Alert, Origin
from martflow.alerts.incidents import DEADLINE, FAILURE, Cause, Id, Incidents, Mend
from martflow.orchestration import events
from martflow.orchestration.alerting.crashes import key_prefix
from martflow.orchestration.alerting.delivery import Delivery
from martflow.orchestration.alerting.memory import SavedTroubles
from martflow.orchestration.background import attempt, in_background, repeatedly
from martflow.orchestration.outbox import Outbox
from martflow.planning.deadlines import News, Notice
from martflow.project.project import Project

GATHER = 30
"""Seconds for which a page waits for further failures, so that it can name the one that holds back most."""


class Announcer:
    def __init__(
        self,
        project: Project,
        origin: Origin,
        resource: str,
        outbox: Outbox,
        is_retry: bool = False,
        after_a_crash: bool = False,
    ) -> None:
        # A crash has woken nobody, so after it a deadline that is only at risk pages too.
        self._paging = (News.MISSED, News.AT_RISK) if after_a_crash else (News.MISSED,)
        self._project, self._origin, self.outbox = project, origin, outbox
        self.delivery = Delivery(origin, resource)
        self._memory = SavedTroubles(project.settings.names, origin.target, outbox)
        self._incidents = Incidents(self._memory, self.delivery, key_prefix(project.settings, origin.target), is_retry)
        self._news: SimpleQueue[list[Cause] | tuple[Id, Mend] | Alert] = SimpleQueue()
        self._mends: dict[Id, Mend] = {}
        """Of nodes with no known trouble. By the end, a run beside this one may have reported some."""
        self._page_at: float | None = None

    @contextmanager
    def announcing(self) -> Iterator[None]:
        """Within `delivery`."""
        first_read = in_background(self._memory.refresh)
        try:
            with repeatedly("raise the alerts", lambda: self._review() if first_read.done() else None, every=0.5):
                yield
        finally:
            first_read.exception()
            attempt("raise the alerts", lambda: self._review(is_last=True))

    @property
    def troubles(self) -> Collection[Id]:
        """As last read."""
        return self._memory.read().keys()

    def failed(self, cause: Cause) -> None:
        self._news.put([cause])

    def mended(self, kind: str, node: str, mend: Mend) -> None:
        """For any node that went well, whether or not it had been in trouble."""
        self._news.put(((kind, node), mend))

    def deadlines(self, notices: Sequence[Notice], run_date: date, advice: Sequence[tuple[str, str]] = ()) -> None:
        project, paging = self._project, self._paging
        alerts = {notice: messages.deadline(project, notice, run_date, advice) for notice in notices}
        # Together, so that the page names the worst.
        if late := [messages.late(project, each, run_date, alerts[each]) for each in notices if each.news in paging]:
            self._news.put(late)
        for notice, alert in alerts.items():
            events.emit_deadline(self._origin, notice, run_date, alert.owner)
            if notice.news != News.MET and notice.news not in paging:
                self._news.put(alert)
            if notice.news in (News.MET, News.RECOVERED):
                met = messages.resolved(project, notice.node, f"met its deadline for {run_date}")
                self.mended(DEADLINE, notice.node, Mend(run_date, math.inf, met if notice.news == News.MET else None))

    def _review(self, is_last: bool = False) -> None:
        batch, troubles = [self._news.get() for _ in range(self._news.qsize())], self.troubles
        if is_last or any(
            isinstance(each, list) or (isinstance(each, tuple) and each[0] in troubles) for each in batch
        ):
            self._memory.refresh()
        for news in batch:
            if isinstance(news, Alert):
                self.delivery.tell(news)
            elif isinstance(news, list):
                self._report(news)
            elif news[0] in self.troubles:
                self._incidents.mend({news[0]: news[1]})
            elif news[1].run_date >= self._mends.get(*news).run_date:  # A backfill's dates end in any order.
                self._mends[news[0]] = news[1]
        if self._page_at is not None and (is_last or time.monotonic() >= self._page_at):
            self._page_at = None
            self._incidents.page(FAILURE)
        if is_last:
            self._incidents.mend(self._mends)

    def _report(self, causes: Sequence[Cause]) -> None:
        self._incidents.report(causes, time.time())
        if causes[0].kind == DEADLINE:
            if any(each.behind for each in causes):  # The failure's page has the cause and the command.
                self._incidents.page(FAILURE)
            self._incidents.page(DEADLINE)
        elif self._page_at is None and causes[0].pages:
            self._page_at = time.monotonic() + GATHER
