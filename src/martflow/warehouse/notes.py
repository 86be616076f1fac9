"""What martflow has last seen of its inputs, each under a name, in the table `digests` beside the ledgers.

Unlike a receipt, a note vouches for no rows. One that a kill loses is made again by the next look.
"""

import json
import threading
from functools import cached_property
from typing import TypeVar

from martflow.sql.names import TableName
from martflow.state.receipts import version_after
from martflow.warehouse.protocol import NOTE_FIELDS, Warehouse
from martflow.warehouse.stop import Stop
from martflow.warehouse.stored_json import read_json

TABLE = "digests"
T = TypeVar("T")


class Notes:
    def __init__(self, warehouse: Warehouse, stop: Stop) -> None:
        self._warehouse, self._stop = warehouse, stop
        self.damaged: set[str] = set()
        """A sentence for each row that it has had to pass over."""
        self._tables: dict[str | None, TableName] = {}
        self._unsaved: set[str] = set()
        self._lock, self._saving = threading.Lock(), threading.Lock()

    @cached_property
    def _notes(self) -> dict[str, tuple[int, str]]:
        """A sandbox starts from production's."""
        placement, notes = self._warehouse.placement, dict[str, tuple[int, str]]()
        for table in dict.fromkeys([placement.production.record(TABLE), placement.record(TABLE)]):
            rows = self._warehouse.small_table(table, NOTE_FIELDS, self._stop) or ()
            for name, version, content in sorted(rows, key=lambda each: each[1] or 0):
                self._tables[name] = table
                if name and version:
                    notes[name] = (version, content or "")
                else:
                    self._pass_over(name)
        return notes

    def get(self, name: str, shape: type[T]) -> T | None:
        """None if there is none, or it is not of that shape."""
        with self._lock:
            if name not in self._notes:
                return None
            _, content = self._notes[name]
        value = read_json(content, shape)
        if value is None:
            self._pass_over(name)
        return value

    def _pass_over(self, name: str | None) -> None:
        remedy = "It is passed over until a run writes it again." if name else "It is passed over, and can be deleted."
        self.damaged.add(f"{self._tables[name]} has a damaged row with the name {name or 'NULL'}. {remedy}")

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
