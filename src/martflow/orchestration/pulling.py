"""Prefect reads pyproject.toml as it is imported. If that fails, a run's process dies before it can log a word."""

from contextlib import chdir
from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.runtime import flow_run
from prefect.settings import Settings as PrefectSettings
from prefect.states import Failed

from martflow.problems import CannotStartError, Location, Problem
from martflow.project.changes import with_its_commit
from martflow.project.settings import SETTINGS_FILE, load_settings


def refuse_unreadable_settings(root: Path) -> None:
    """In the process that pulls the code, which has imported Prefect elsewhere. A failed run is not resumed."""
    try:
        with chdir(root):
            PrefectSettings()
    except ValueError as error:
        cause = with_its_commit(_explained(error, root), root)
        if run_id := flow_run.id:
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(run_id, Failed(message=f"Nothing was built: {cause}"))
        raise CannotStartError(cause) from None


def _explained(error: ValueError, root: Path) -> CannotStartError:
    try:
        load_settings(root)
    except CannotStartError as own:
        return own
    # martflow reads a file that begins with a byte order mark, and Prefect does not.
    has_a_mark = (root / SETTINGS_FILE).read_bytes().startswith(b"\xef\xbb\xbf")
    advice = " Save it as UTF-8 without a byte order mark." if has_a_mark else ""
    problem = Problem(Location(SETTINGS_FILE), f"Prefect cannot start with these settings: {error}.{advice}")
    return CannotStartError(str(problem), [problem])
