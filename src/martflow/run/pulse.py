"""A run's sign of life in the warehouse, which is the one thing that it must reach in order to do anything.

Prefect takes a run that it cannot hear for dead. By the pulse, a resume knows better.
"""

import time
from dataclasses import dataclass

from martflow.state.receipts import version_after
from martflow.warehouse.protocol import NOTE_FIELDS, Warehouse
from martflow.warehouse.stop import Stop

TABLE = "pulses"
_BEATS_MISSED_BY_THE_DEAD = 2.5


@dataclass(frozen=True)
class Pulse:
    warehouse: Warehouse
    run_id: str
    every: float
    """Seconds between beats."""

    def beat(self) -> None:
        self.warehouse.put(self.warehouse.placement.record(TABLE), [(self.run_id, version_after(), "")])

    def is_felt(self, stop: Stop) -> bool:
        rows = self.warehouse.small_table(self.warehouse.placement.record(TABLE), NOTE_FIELDS, stop) or ()
        latest = max((version or 0 for name, version, _ in rows if name == self.run_id), default=0)
        return time.time() - latest / 1e6 < _BEATS_MISSED_BY_THE_DEAD * self.every
