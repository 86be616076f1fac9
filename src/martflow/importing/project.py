"""The import, from the manifest to the folder."""

import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from martflow.importing.conversion import Conversion
from martflow.importing.manifest import Manifest, read_manifest
from martflow.importing.report import REPORT_FILE, Report, report_of
from martflow.importing.trial import Trial
from martflow.problems import CannotStartError
from martflow.project.names import slug
from martflow.project.settings import SETTINGS_FILE
from martflow.project.settings_files import SQL_FOLDER
from martflow.project.template import Answers, write_project
from martflow.sql.names import TableName


def import_dbt(manifest_path: Path, out: Path, location: str) -> tuple[Report, list[str]]:
    """The report, and the paths written. Raises CannotStartError."""
    _require_empty(out)
    manifest = read_manifest(manifest_path)
    with TemporaryDirectory() as scratch:
        frame = _frame(manifest, location, Path(scratch))
        conversion = Conversion(manifest, manifest_path.resolve().parent.parent)
        # Each trial that asks for another has given up some form of a model or a test, so this ends.
        for number in count():
            files, root = conversion.files(for_trial=True), Path(scratch, "trials", str(number))
            _write(frame | files.contents, root)
            trial = Trial(conversion, files, root)
            trial.run()
            if not trial.needs_another:
                break
    files = conversion.files()
    report = report_of(conversion, [*files.notes, *(f"`martflow check` reports {each}" for each in trial.untraced)])
    contents = frame | files.contents
    contents[REPORT_FILE] = report.as_markdown().encode(errors="replace")
    _write(contents, out)
    return report, sorted(contents)


def _require_empty(out: Path) -> None:
    try:
        if out.exists() and any(out.iterdir()):
            raise CannotStartError(f"{out} is not empty. Nothing was written; choose a new folder.")
    except OSError as error:
        raise CannotStartError(f"{out} cannot be used as a folder: {error.strerror}.") from None


def _frame(manifest: Manifest, location: str, scratch: Path) -> dict[str, bytes]:
    """What `init --empty` writes, under the dbt project's name, and with dbt's today as the run date."""
    try:
        TableName(manifest.project, "any", "table").checked()
    except ValueError as error:
        raise CannotStartError(f"the manifest's database is not BigQuery's: {error}") from None
    root = scratch / "frame" / (slug(manifest.metadata.project_name)[:40] or "marts")
    paths = write_project(root, Answers(manifest.project, location, "UTC"), empty=True)
    files = {path: (root / path).read_bytes() for path in paths if not path.startswith(f"{SQL_FOLDER}/")}
    today = b"run_date_offset = 0       # @run_date stands where dbt had CURRENT_DATE()"
    return files | {SETTINGS_FILE: re.sub(rb"(?m)^run_date_offset = .*", today, files[SETTINGS_FILE])}


def _write(contents: Mapping[str, bytes], root: Path) -> None:
    try:
        (root / SQL_FOLDER).mkdir(parents=True)
        for path, content in contents.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
    except OSError as error:
        raise CannotStartError(f"the project cannot be written: {error}") from None
