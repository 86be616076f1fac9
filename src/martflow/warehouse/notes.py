"""What martflow has last seen of its inputs, each under a name, in the table `digests` beside the ledgers.

Unlike a receipt, a note vouches for no rows. One that a kill loses is made again by the next look.
"""

import json
import threading
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from martflow.state.receipts import version_after
from martflow.warehouse.protocol import NOTE_FIELDS, Warehouse
from martflow.warehouse.stop import Stop

TABLE = "digests"


class Notes:
    def __init__(self, warehouse: Warehouse, stop: Stop) -> None:
        self._warehouse, self._stop = warehouse, stop
        self._unsaved: set[str] = set()
        self._lock, self._saving = threading.Lock(), threading.Lock()

    @cached_property
    def _notes(self) -> dict[str, tuple[int, str]]:
        """A sandbox starts from production's."""
        placement, notes = self._warehouse.placement, dict[str, tuple[int, str]]()
        for table in dict.fromkeys([placement.production.record(TABLE), placement.record(TABLE)]):
            rows = [each for each in self._warehouse.small_table(table, NOTE_FIELDS, self._stop) or () if all(each)]
            notes |= {name: (version, content) for name, version, content in sorted(rows, key=lambda each: each[1])}
        return notes

    def get(self, name: str) -> Any:
        """None if there is none, or it cannot be read."""
        with self._lock:
            _, content = self._notes.get(name, (0, "null"))
        with suppress(ValueError):
            return from_json(content)
        return None

    def set(self, name: str, value: object) -> None:
        content = json.dumps(value, separators=(",", ":"))
        with self._lock:
            version, stored = self._notes.get(name, (0, ""))
            if content != stored:
                self._notes[name] = (version_after(version), content)
                self._unsaved.add(name)

    def save(self) -> None:
        """What cannot be written stays for the next call."""
        with self._saving:
            with self._lock:
                rows = [(name, *self._notes[name]) for name in sorted(self._unsaved)]
            if rows:
                self._warehouse.put(self._warehouse.placement.record(TABLE), rows)
            with self._lock:
                self._unsaved -= {name for name, version, _ in rows if self._notes[name][0] == version}
