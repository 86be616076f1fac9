"""Finds and reads the files that people write."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from martflow.problems import CannotStartError, InvalidFileError, Location, Problem, readable

MAX_FILE_BYTES = 1024 * 1024
STATE_FOLDER = ".martflow"
YAML_SUFFIXES = (".yml", ".yaml")


def find_files(root: Path, folder: str, suffixes: Collection[str]) -> list[Path]:
    """Files below `folder`, sorted and relative to `root`. Hidden ones are editors' and systems' litter."""
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(root / folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        here = Path(parent).relative_to(root)
        paths = (here / name for name in names if not name.startswith("."))
        found += (path for path in paths if path.suffix.lower() in suffixes)
    return sorted(found)


def saved_as_text(root: Path, folder: str, *more_suffixes: str) -> Iterator[Problem]:
    """Notepad adds .txt to a name, and Windows then hides it."""
    read = (".sql", ".json", *YAML_SUFFIXES, *more_suffixes)
    for path in find_files(root, folder, (".txt",)):
        if Path(path.stem).suffix.lower() in read:
            yield Problem(Location(path.as_posix()), f"a file that ends in .txt is not read. Rename it to {path.stem}.")


def read_text(root: Path, path: str) -> str:
    file = root / path
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            message = f"the file has {size:,} bytes, over the limit of 1 MB. Split it, or move rows to a table."
            raise InvalidFileError.at(Location(path), message)
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        location = Location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise InvalidFileError.at(location, "the file is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidFileError.at(Location(path), f"the file cannot be read: {error.strerror}.") from None


def odd_space_hint(text: str, line: int) -> str | None:
    """Pasted text and Japanese input leave spaces that look ordinary and that YAML and TOML do not take."""
    if found := re.search("[\u00a0\u3000]", "".join(text.split("\n")[line - 1 : line])):
        return f"Column {found.start() + 1} holds a no-break or full-width space. Type an ordinary one."
    return None


def state_folder(root: Path, *parts: str) -> Path:
    """A folder under `.martflow/`, made on first use and ignored by git."""
    if readable(str(root)) != str(root):
        raise CannotStartError(f"the name of the folder {root} is not UTF-8, so no database opens in it. Rename it.")
    folder = root.joinpath(STATE_FOLDER, *parts)
    folder.mkdir(parents=True, exist_ok=True)
    ignore = root / STATE_FOLDER / ".gitignore"
    if not ignore.exists():
        ignore.write_text("*\n", encoding="utf-8")
    return folder
