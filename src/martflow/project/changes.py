"""Asks git which marts and files have been edited."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path, PurePosixPath

from martflow.problems import CannotStartError, did_you_mean
from martflow.project.files import YAML_SUFFIXES
from martflow.project.marts import name_by_path
from martflow.project.project import Project
from martflow.project.settings import SETTINGS_FILE
from martflow.project.settings_files import DEFAULTS_STEM, SQL_FOLDER
from martflow.project.validations import FOLDER as VALIDATIONS_FOLDER
from martflow.sql.names import normalized

CHANGED_PREFIX = "changed:"
_READ_SUFFIXES = (".sql", ".json", ".toml", *YAML_SUFFIXES)


def changed_tables(project: Project, ref: str) -> set[str]:
    """Marts whose SQL or settings differ from where this branch left `ref`. A removed one counts while it is read."""
    root, settings = project.root, project.settings
    base = _base(root, ref)
    edited = _git(root, "diff", "--name-only", "-z", "--no-renames", "--relative", base, "--", SQL_FOLDER)
    new = _git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", SQL_FOLDER)
    if edited is None or new is None:
        raise CannotStartError(f"{CHANGED_PREFIX}{ref}: git cannot list the changes. See what `git status` says.")
    paths = [PurePosixPath(normalized(path)) for path in (edited + new).split("\0") if path]
    stems = {path.with_suffix("") for path in paths if path.suffix.lower() in (".sql", *YAML_SUFFIXES)}
    files = {node: PurePosixPath(normalized(mart.path)) for node, mart in project.marts.items()}
    changed = {
        node
        for node, path in files.items()
        if not stems.isdisjoint([path.with_suffix(""), *(folder / DEFAULTS_STEM for folder in path.parents)])
    }
    gone = {path for path in paths if path.suffix.lower() == ".sql"} - set(files.values())
    removed = [name for path in gone if str(name := name_by_path(path, settings)) not in project.marts]
    # A removed shard leaves no node behind from which `+` could reach its readers.
    lost_a_shard = {
        node
        for node, mart in project.marts.items()
        if any(read.is_wildcard and read.matches(name) for read in mart.reads for name in removed)
    }
    return changed | (set(map(str, removed)) & project.sources.keys()) | lost_a_shard


def is_under_git(root: Path) -> bool:
    return any((folder / ".git").exists() for folder in (root, *root.parents))


def uncommitted_files(root: Path) -> list[str] | None:
    """Those that a run reads, and that differ from the last commit or are not in it. None if git cannot tell."""
    places = ("--", SQL_FOLDER, VALIDATIONS_FOLDER, SETTINGS_FILE)
    with suppress(CannotStartError):
        has_a_commit = _git(root, "rev-parse", "--verify", "--quiet", "HEAD")
        edited = ("diff", "--name-only", "--no-renames", "--relative", "HEAD") if has_a_commit else ("ls-files",)
        # Git's ignored files are listed too, since a run does not ignore them.
        listings = [_git(root, *command, "-z", *places) for command in (edited, ("ls-files", "--others"))]
        if None not in listings:
            paths = map(PurePosixPath, {path for listing in listings for path in (listing or "").split("\0") if path})
            return sorted(
                str(path)
                for path in paths
                if (path.suffix.lower() in _READ_SUFFIXES or (root / path).is_dir())
                and not any(part.startswith(".") for part in path.parts)
            )
    return None


def is_tracked(root: Path, path: str) -> bool:
    """Git goes on committing such a file, even if it is told to ignore it."""
    with suppress(CannotStartError):
        return bool(_git(root, "--literal-pathspecs", "ls-files", "--", path))
    return False


def git_commit(root: Path) -> str | None:
    """That of the checkout, with "-dirty" after it if a tracked file differs."""
    with suppress(CannotStartError):
        return (_git(root, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*") or "").strip() or None
    return None


def _base(root: Path, ref: str) -> str:
    """A commit's id. Only that goes on to other commands, so no ref is ever read as an option."""
    selector = f"{CHANGED_PREFIX}{ref}"
    if not ref:
        raise CannotStartError(f"{selector} needs a git ref, as in {CHANGED_PREFIX}main.")
    if _git(root, "rev-parse", "--git-dir") is None:
        raise CannotStartError(f"{selector}: {root} is not in a git repository, or git refuses it. Try `git status`.")
    commit = None if ref.startswith("-") else _git(root, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
    if not commit or not commit.strip().isalnum():
        known = (_git(root, "for-each-ref", "--format=%(refname:short)") or "").split()
        hint = did_you_mean(ref, known) or " In a shallow clone, fetch it first."
        raise CannotStartError(f"{selector}: git knows no commit {ref!r}.{hint}")
    # What others have merged since this branch began was not edited here.
    return (_git(root, "merge-base", commit.strip(), "HEAD") or commit).strip()


def _git(root: Path, *arguments: str) -> str | None:
    """None if it fails."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=root, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise CannotStartError(f"{CHANGED_PREFIX} needs git, which cannot be run: {error}.") from None
    return None if done.returncode else os.fsdecode(done.stdout)
