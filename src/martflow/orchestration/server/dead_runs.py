"""Ends the runs that commands left Running: those that were killed, or that ended while the API was out of reach.

A command holds a lock on a note of its run. A note whose lock is free is that of a dead run.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from filelock import FileLock, Timeout

from martflow.project.files import STATE_FOLDER, state_folder

_KEPT_FOR = 30 * 24 * 3600
_DIED = {"type": "CRASHED", "message": "Its process ended without a word."}


class Note:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.keep(_DIED)

    def keep(self, state: dict[str, str]) -> None:
        self._path.write_text(json.dumps(state), encoding="utf-8")

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)


@contextmanager
def noted(root: Path, run_id: str) -> Iterator[Note]:
    path = state_folder(root, "prefect", "runs") / f"{run_id}.json"
    with FileLock(path.with_suffix(".lock")):
        yield Note(path)
    path.with_suffix(".lock").unlink(missing_ok=True)


def dead_runs(root: Path) -> Iterator[Path]:
    for path in sorted((root / STATE_FOLDER / "prefect/runs").glob("*.json")):
        with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
            yield path


def end_dead_runs(root: Path, api_url: str | None = None) -> None:
    """On this API, by default the configured one. The note of a run that it does not know is kept for another."""
    for path in dead_runs(root):
        with suppress(Exception):  # It is tried again next time.
            if time.time() - path.stat().st_mtime > _KEPT_FOR or _end(path, api_url):
                path.unlink()
                path.with_suffix(".lock").unlink()


def _end(note: Path, api_url: str | None) -> bool:
    from prefect.client.orchestration import SyncPrefectClient, get_client
    from prefect.exceptions import ObjectNotFound

    from martflow.orchestration.remains import clear_up_after, end_tasks_of

    with SyncPrefectClient(api_url) if api_url else get_client(sync_client=True) as client:
        try:
            state = client.read_flow_run(UUID(note.stem)).state
        except ObjectNotFound:
            return False
        noted_state = json.loads(note.read_text(encoding="utf-8"))
        (clear_up_after if noted_state == _DIED else end_tasks_of)(client, note.stem)
        if not (state and state.is_final()) or (state.is_crashed() and noted_state != _DIED):
            body = {"state": noted_state, "force": True}
            client.request("POST", "/flow_runs/{id}/set_state", path_params={"id": note.stem}, json=body)
    return True
