"""Writes the site into a folder. It replaces and removes only files that it wrote there itself."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from martflow.problems import CannotStartError, listed

MANIFEST = ".martflow-docs.json"
_OWN_PATH = re.compile(r"(\w[\w-]*/)*[\w-][\w.-]*", re.ASCII)
"""Whatever a manifest says, nothing outside the folder is touched."""


def write_site(folder: Path, files: Mapping[str, str]) -> None:
    """Raises CannotStartError, before it writes anything if a file is in the way."""
    try:
        earlier = _earlier_files(folder)
        if taken := [path for path in files if path not in earlier and os.path.lexists(folder / path)]:
            raise CannotStartError(
                f"{folder} has {listed(taken)}, which `martflow docs` did not write. Choose another folder with --out."
            )
        folder.mkdir(parents=True, exist_ok=True)
        _note(folder, {*earlier, *files})  # First, so that the next call knows the files of one that was killed.
        for path, text in files.items():
            _replace(folder / path, text)
        for path in earlier - files.keys():
            if (folder / path).resolve().is_relative_to(folder.resolve()):
                (folder / path).unlink(missing_ok=True)
        _note(folder, files)
    except OSError as error:
        raise CannotStartError(f"the site cannot be written to {error.filename or folder}: {error.strerror}.") from None


def _earlier_files(folder: Path) -> set[str]:
    try:
        return {path for path in json.loads((folder / MANIFEST).read_bytes())["files"] if _OWN_PATH.fullmatch(path)}
    except FileNotFoundError:
        return set()
    except (ValueError, KeyError, TypeError):
        raise CannotStartError(
            f"{folder / MANIFEST} is damaged. Remove the site there, or choose another --out."
        ) from None


def _note(folder: Path, paths: Collection[str]) -> None:
    _replace(folder / MANIFEST, json.dumps({"files": sorted(paths)}))


def _replace(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, and a link in its place is not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".martflow-docs.tmp")
    draft.unlink(missing_ok=True)
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    draft.replace(path)
