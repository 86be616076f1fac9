"""Decides what runs next. It knows no clock, thread or orchestrator."""

import heapq
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from martflow.planning.plan import Plan, Step
from martflow.project.nodes import Kind

# Steps that only report a failure or a skip need no slot. A few at a time keep a mass failure to a few threads.
_REPORTS_AT_ONCE = 4


@dataclass(frozen=True)
class Turn:
    step: Step
    blocked_by: tuple[str, ...]
    """Root causes. With any, the step must report itself blocked and do nothing else."""


@dataclass
class _Queue:
    ready: list[tuple[float, str]] = field(default_factory=list)
    active: set[str] = field(default_factory=set)


class Scheduler:
    """A step gets its turn when all its parents have finished and a slot is free. The highest priority goes first.

    A probe of a source goes before other work, because it is short and may free a longer chain. While other work is
    ready, probes hold at most a quarter of the slots, so that hundreds of late sources cannot starve it.
    """

    def __init__(self, plan: Plan, slots: int, priority: Mapping[str, float]) -> None:
        self._steps = plan.steps
        self._priority = priority
        order = plan.graph
        self._children = order.children
        self._unfinished_parents = {node: len(parents) for node, parents in order.parents.items()}
        self._causes: dict[str, set[str]] = {node: set() for node in plan.steps}
        self._unfinished = len(plan.steps)
        self._slots, self._lent = slots, 0
        self._probes, self._work, self._reports = _Queue(), _Queue(), _Queue()
        for step in plan.steps.values():
            if not order.parents[step.id]:
                self.request_turn(step.id)

    @property
    def done(self) -> bool:
        return self._unfinished == 0

    def next_turns(self) -> list[Turn]:
        """Everything that may start now. Each holds its slot until `pause` or `finish`."""
        turns = []
        while queue := self._next_queue():
            _, node = heapq.heappop(queue.ready)
            queue.active.add(node)
            turns.append(Turn(self._steps[node], tuple(sorted(self._causes[node]))))
        return turns

    def pause(self, node: str) -> None:
        """Frees the slot of a step that waits, until its `request_turn`."""
        self._queue_of(node).active.discard(node)

    def request_turn(self, node: str) -> None:
        heapq.heappush(self._queue_of(node).ready, (-self._priority[node], node))

    def finish(self, node: str, causes: Collection[str] = ()) -> None:
        """`causes` are the root causes that hold back the step's children: none if it went well."""
        self.pause(node)
        self._unfinished -= 1
        for child in self._children[node]:
            self._causes[child].update(causes)
            self._unfinished_parents[child] -= 1
            if self._unfinished_parents[child] == 0:
                self.request_turn(child)

    def lend(self) -> bool:
        """Gives a running step one more slot, until `take_back`, if no other step wants it."""
        is_free = self._in_use < self._slots and not self.is_wanted()
        self._lent += is_free
        return is_free

    def is_wanted(self) -> bool:
        """Whether a step is waiting for a slot."""
        return bool(self._probes.ready or self._work.ready)

    def take_back(self) -> None:
        self._lent -= 1

    @property
    def _in_use(self) -> int:
        return len(self._probes.active) + len(self._work.active) + self._lent

    def _next_queue(self) -> _Queue | None:
        probes, work, reports = self._probes, self._work, self._reports
        if self._in_use < self._slots:
            if probes.ready and (not work.ready or len(probes.active) < max(1, self._slots // 4)):
                return probes
            if work.ready:
                return work
        return reports if reports.ready and len(reports.active) < _REPORTS_AT_ONCE else None

    def _queue_of(self, node: str) -> _Queue:
        step = self._steps[node]
        if self._causes[node] or step.failure or step.skip:
            return self._reports
        return self._probes if step.kind == Kind.SOURCE else self._work
