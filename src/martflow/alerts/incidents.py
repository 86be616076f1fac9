"""Decides what pages, and when an incident ends.

A run opens at most one incident for each kind of trouble, and only one for a failure and the deadlines behind it. Its
causes are remembered from run to run, so the same cause on a later night adds to the same incident. That is resolved
when the last of its causes is mended.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import count
from typing import Protocol

from martflow.alerts.alert import Alert
from martflow.problems import listed

FAILURE, DEADLINE, CRASH = "failure", "deadline", "crash"
_UNRESOLVED = "unresolved"
"""An incident whose causes are mended, but which the pager would not resolve."""
_LONGEST_KEY = 200  # PagerDuty takes 255.
Id = tuple[str, str]
"""A kind and a node."""


@dataclass(frozen=True)
class Cause:
    """Trouble that this run has met."""

    kind: str
    node: str
    label: str
    run_date: date
    alert: Alert
    pages: bool
    weight: int = 0
    """How many marts it holds back."""
    behind: frozenset[str] = frozenset()
    """For a deadline: the failed nodes, or else the late sources, that hold its mart back."""

    @property
    def roots(self) -> frozenset[str]:
        return frozenset([self.node]) if self.kind == FAILURE else self.behind


@dataclass(frozen=True)
class Trouble:
    """A cause that has not been mended."""

    since: date
    latest: date
    seen_at: float
    keys: tuple[str, ...] = ()
    """The pager's, oldest first. There are none if it has paged nobody."""

    def merged(self, earlier: "Trouble | None") -> "Trouble":
        if earlier is None:
            return self
        keys = tuple(dict.fromkeys(earlier.keys + self.keys))[-10:]
        return Trouble(min(self.since, earlier.since), max(self.latest, earlier.latest), self.seen_at, keys)


@dataclass(frozen=True)
class Mend:
    run_date: date
    at: float
    alert: Alert | None
    """None if Slack hears of it anyway."""


class Memory(Protocol):
    def read(self) -> Mapping[Id, Trouble]: ...

    def write(self, changes: Mapping[Id, Trouble | None]) -> None:
        """None forgets it."""


class Messenger(Protocol):
    def tell(self, alert: Alert) -> None: ...

    def page(self, alert: Alert, key: str) -> None: ...

    def resolve(self, key: str) -> bool:
        """False if the pager did not take it."""


class Incidents:
    """One attempt of one run."""

    def __init__(self, memory: Memory, messenger: Messenger, key_prefix: str, is_retry: bool) -> None:
        self._memory, self._messenger, self._key_prefix, self._is_retry = memory, messenger, key_prefix, is_retry
        self._unpaged: list[Cause] = []
        self._retried: set[Id] = set()
        self._opened: dict[str, str] = {}
        """For each kind, the key of the incident that it has opened."""
        self._paged: set[str] = set()
        self._rung_for: dict[str, str] = {}
        """For each node at the root of trouble that has rung, the key of that incident."""

    def report(self, causes: Sequence[Cause], now: float) -> None:
        """Tells Slack at once. Those that page wait for `page`."""
        known = self._memory.read()
        changes = {}
        for cause in causes:
            earlier = known.get(name := (cause.kind, cause.node))
            changes[name] = trouble = Trouble(cause.run_date, cause.run_date, now).merged(earlier)
            if trouble.since < cause.run_date:
                cause = replace(cause, alert=_saying(cause.alert, f"It has been {_since(cause.kind, trouble)}."))
            if self._is_retry and earlier and earlier.latest >= cause.run_date:
                self._retried.add(name)
            self._messenger.tell(cause.alert)
            self._unpaged += [cause] if cause.pages else []
        self._memory.write(changes)

    def page(self, kind: str) -> None:
        causes = sorted((each for each in self._unpaged if each.kind == kind), key=lambda c: (-c.weight, c.label))
        self._unpaged = [each for each in self._unpaged if each.kind != kind]
        known = self._memory.read() if causes else {}
        causes = [each for each in causes if (kind, each.node) in known]
        # A pager rings only for a key that has no open incident, so a Retry needs a new one.
        new = [each for each in causes if not known[kind, each.node].keys or (kind, each.node) in self._retried]
        keys = {each.node: key for each in new if (key := self._already_rung(each))}
        if unheard := [each for each in new if each.node not in keys]:
            if kind not in self._opened:
                self._opened[kind] = self._new_key(unheard[0], _keys(known.values()))
                self._send(unheard[0], causes, self._opened[kind])
            keys |= {each.node: self._opened[kind] for each in unheard}
            self._rung_for |= {root: self._opened[kind] for each in unheard for root in each.roots}
        elif causes and not new and kind not in self._paged:
            self._send(causes[0], causes, known[kind, causes[0].node].keys[-1])
        if keys:
            self._memory.write({(kind, node): replace(known[kind, node], keys=(key,)) for node, key in keys.items()})

    def _already_rung(self, cause: Cause) -> str | None:
        """The key of the incident that has woken someone for the same roots."""
        return self._rung_for[min(cause.roots)] if cause.roots and cause.roots <= self._rung_for.keys() else None

    def mend(self, mends: Mapping[Id, Mend]) -> None:
        """A success counts only if it came after the trouble, and is for the same date or a later one."""
        known = self._memory.read()
        ended = {
            name: trouble
            for name, trouble in known.items()
            if name[0] == _UNRESOLVED
            or (name in mends and mends[name].run_date >= trouble.latest and mends[name].at >= trouble.seen_at)
        }
        changes: dict[Id, Trouble | None] = dict.fromkeys(ended)
        still_open = _keys(trouble for name, trouble in known.items() if name not in ended)
        for key in sorted(_keys(ended.values()) - still_open):
            if not self._messenger.resolve(key):
                changes[_UNRESOLVED, key] = Trouble(date.min, date.min, 0, (key,))
        for name, trouble in ended.items():
            if name in mends and (alert := mends[name].alert):
                self._messenger.tell(_saying(alert, f"It had been {_since(name[0], trouble)}."))
        self._memory.write(changes)

    def _send(self, lead: Cause, causes: Sequence[Cause], key: str) -> None:
        others = [each.label for each in causes if each is not lead]
        self._paged.add(lead.kind)
        self._messenger.page(_saying(lead.alert, f"Also: {listed(others)}.") if others else lead.alert, key)

    def _new_key(self, cause: Cause, taken: Collection[str]) -> str:
        """The same on every night, so that the pager still sees one incident if the memory is out of reach."""
        key = f"{self._key_prefix}/{cause.kind}/{cause.label}"
        if len(key.encode()) > _LONGEST_KEY:
            key = f"{key.encode()[:_LONGEST_KEY].decode(errors='ignore')}{zlib.crc32(key.encode()):08x}"
        return next(each for n in count(1) if (each := key if n == 1 else f"{key}/{n}") not in taken)


def _keys(troubles: Iterable[Trouble]) -> set[str]:
    return {key for trouble in troubles for key in trouble.keys}


def _since(kind: str, trouble: Trouble) -> str:
    return f"{'late' if kind == DEADLINE else 'failing'} since {trouble.since}"


def _saying(alert: Alert, sentence: str) -> Alert:
    return replace(alert, headline=f"{alert.headline} {sentence}")
