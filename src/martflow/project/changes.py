"""Asks git which nodes and files have been edited."""

import os
import subprocess
import tarfile
import tomllib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile

from martflow.problems import CannotStartError, InvalidFileError, did_you_mean
from martflow.project.files import YAML_SUFFIXES
from martflow.project.marts import name_by_path
from martflow.project.own_types import TYPES_FOLDER
from martflow.project.project import Project, Source
from martflow.project.seeds import SEED_SUFFIX
from martflow.project.settings import SETTINGS_FILE, Settings
from martflow.project.settings_files import DEFAULTS_STEM, SOURCES_STEM, SQL_FOLDER
from martflow.project.source_rules import SOURCES_PATHS, rules_in
from martflow.project.validations import FOLDER as VALIDATIONS_FOLDER
from martflow.project.validations import identify
from martflow.sql.functions import calls_in
from martflow.sql.names import TableName, normalized

CHANGED_PREFIX = "changed:"
_READ_SUFFIXES = (".sql", ".json", ".toml", *YAML_SUFFIXES)
_MART_SUFFIXES = (".sql", SEED_SUFFIX)
_PLACES = ("--", SQL_FOLDER, VALIDATIONS_FOLDER, SETTINGS_FILE)
_BEARS_ON_ALL = ("project", "dataset", "timezone", "run_date_offset", "date_parameters", "maximum_bytes_billed")


def changed_nodes(project: Project, ref: str) -> set[str]:
    """All that this branch has edited since it left `ref`: marts, functions, validations and the rules of sources."""
    base = _base(project.root, ref)
    paths = _changed_paths(project.root, base, ref)
    if SETTINGS_FILE in map(str, paths) and _settings_differ(project, base):
        return {*project.marts, *project.validations}
    removed = _removed(project, paths)
    callers = {node for node, mart in project.marts.items() if calls_in(mart.sql, mart.default_project, removed)}
    sources = _changed_sources(project, base) if any(path.stem == SOURCES_STEM for path in paths) else set()
    return _changed_tables(project, paths) | callers | sources | _changed_validations(project, paths, removed)


def changed_tables(project: Project, ref: str) -> set[str]:
    """Marts whose SQL or settings differ from where this branch left `ref`. A removed one counts while it is read."""
    return _changed_tables(project, _changed_paths(project.root, _base(project.root, ref), ref))


def write_base(root: Path, ref: str | None, folder: Path, if_it_has: str) -> bool:
    """Writes sql/ and the settings as they were where this branch left `ref`, or by default the main branch.

    False if git cannot tell, if they are the same now, or if no file in sql/ had that word.
    """
    base = _base(root, ref, asked_by="--base ") if ref is not None else _default_base(root)
    if not (base and _git(root, "grep", "-l", "-F", if_it_has, base, "--", SQL_FOLDER)):
        return False
    if _git(root, "diff", "--quiet", base, "--", SQL_FOLDER, SETTINGS_FILE) is not None:
        return False
    with NamedTemporaryFile(suffix=".tar") as file:
        if _git(root, "archive", "--output", file.name, base, SQL_FOLDER, SETTINGS_FILE) is None:
            return False
        with tarfile.open(file.name) as archive:
            archive.extractall(folder, [each for each in archive if each.isfile()], filter="data")
    return True


def _default_base(root: Path) -> str | None:
    """That of a pull request on GitHub comes first. With no main branch, only uncommitted edits are a change."""
    requested = [f"origin/{branch}"] if (branch := os.environ.get("GITHUB_BASE_REF")) else []
    for ref in (*requested, "origin/HEAD", "origin/main", "origin/master", "main", "master", "HEAD"):
        with suppress(CannotStartError):
            if base := _git(root, "merge-base", ref, "HEAD"):
                return base.strip()
    return None


def _changed_paths(root: Path, base: str, ref: str) -> list[PurePosixPath]:
    edited = _git(root, "diff", "--name-only", "-z", "--no-renames", "--relative", base, *_PLACES)
    new = _git(root, "ls-files", "-z", "--others", "--exclude-standard", *_PLACES)
    if edited is None or new is None:
        raise CannotStartError(f"{CHANGED_PREFIX}{ref}: git cannot list the changes. See what `git status` says.")
    return [PurePosixPath(normalized(path)) for path in (edited + new).split("\0") if path]


def _text_at(root: Path, base: str, path: str) -> str | None:
    text = _git(root, "cat-file", "blob", f"{base}:./{path}")
    return text and text.removeprefix("\ufeff")


def _settings_differ(project: Project, base: str) -> bool:
    """In a key that can change any mart's rows, or any verdict."""
    try:
        table = tomllib.loads(_text_at(project.root, base, SETTINGS_FILE) or "")["tool"]["martflow"]
        before = Settings.model_validate({key: table[key] for key in _BEARS_ON_ALL if key in table})
    except (ValueError, KeyError, TypeError):
        return True
    return any(getattr(before, key) != getattr(project.settings, key) for key in _BEARS_ON_ALL)


def _changed_sources(project: Project, base: str) -> set[str]:
    texts = {path: text for path in SOURCES_PATHS if (text := _text_at(project.root, base, path))}
    before = rules_in(texts, project.settings.project)

    def differs(source: Source) -> bool:
        with suppress(InvalidFileError):
            return bool(source.problems) or before.rule_for(source.name).__dict__ != source.rule.__dict__
        return True

    return {node for node, source in project.sources.items() if differs(source)}


def _changed_validations(project: Project, paths: Sequence[PurePosixPath], removed: Collection[TableName]) -> set[str]:
    """A removed file counts too: a table's own suite has keys that hold for its shared expectations."""
    files = {str(path) for path in paths if path.is_relative_to(VALIDATIONS_FOLDER)}
    types = {path.stem for path in paths if path.is_relative_to(TYPES_FOLDER)}
    changed = set()
    for path in files:
        with suppress(ValueError):
            changed.add(identify(Path(path), project.settings)[0])
    for node, validation in project.validations.items():
        own = {validation.path, *(each.file.path for each in validation.entries)}
        own |= {each.location.path for each in validation.problems}
        if (
            not files.isdisjoint(map(normalized, own))
            or any(each.expectation.type in types for each in validation.entries)
            or calls_in(validation.all_sql, project.settings.project, removed)
        ):
            changed.add(node)
    return changed & project.validations.keys()


def _is_of_a_mart(path: PurePosixPath) -> bool:
    is_litter = path.name.startswith("~$")
    return path.suffix.lower() in _MART_SUFFIXES and path.is_relative_to(SQL_FOLDER) and not is_litter


def _removed(project: Project, paths: Sequence[PurePosixPath]) -> list[TableName]:
    """The marts and functions whose files are gone."""
    files = {PurePosixPath(normalized(mart.path)) for mart in project.marts.values()}
    gone = {path for path in paths if _is_of_a_mart(path)} - files
    return [name for path in gone if str(name := name_by_path(path, project.settings)) not in project.marts]


def _changed_tables(project: Project, paths: Sequence[PurePosixPath]) -> set[str]:
    stems = {path.with_suffix("") for path in paths if path.suffix.lower() in (*_MART_SUFFIXES, *YAML_SUFFIXES)}
    files = {node: PurePosixPath(normalized(mart.path)) for node, mart in project.marts.items()}
    changed = {
        node
        for node, path in files.items()
        if not stems.isdisjoint([path.with_suffix(""), *(folder / DEFAULTS_STEM for folder in path.parents)])
    }
    removed = _removed(project, paths)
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
    with suppress(CannotStartError):
        has_a_commit = _git(root, "rev-parse", "--verify", "--quiet", "HEAD")
        edited = ("diff", "--name-only", "--no-renames", "--relative", "HEAD") if has_a_commit else ("ls-files",)
        # Git's ignored files are listed too, since a run does not ignore them.
        listings = [_git(root, *command, "-z", *_PLACES) for command in (edited, ("ls-files", "--others"))]
        if None not in listings:
            paths = map(PurePosixPath, {path for listing in listings for path in (listing or "").split("\0") if path})
            return sorted(
                str(path)
                for path in paths
                if (path.suffix.lower() in _READ_SUFFIXES or _is_of_a_mart(path) or (root / path).is_dir())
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


def with_its_commit(error: CannotStartError, root: Path) -> str:
    """Its message. For a mistake in a file, that ends with the commit to look at."""
    if not (error.problems and is_under_git(root)):
        return str(error)
    path, show = error.problems[0].location.path, ("log", "-1", "--no-show-signature", "--format=%h by %an (%s)")
    with suppress(CannotStartError):
        head = (_git(root, *show) or "").strip()
        if head and _git(root, "status", "--porcelain", "--", path):
            return f"{error} The file has changes that are not committed, on top of commit {head}."
        # A worker's shallow clone knows only its last commit, which may not be the one at fault.
        if head and (_git(root, "rev-parse", "--is-shallow-repository") or "").strip() == "true":
            return f"{error} The code is at commit {head}."
        if last := (_git(root, *show, "--", path) or "").strip():
            return f"{error} The file was last changed in commit {last}."
    return str(error)


def head_of(clone: Path) -> str | None:
    return _ask_a_clone(clone, "rev-parse", "--verify", "--quiet", "HEAD")


def origin_of(clone: Path) -> str | None:
    return _ask_a_clone(clone, "config", "--get", "remote.origin.url")


def _ask_a_clone(clone: Path, *arguments: str) -> str | None:
    """None for any other folder, even one within a clone."""
    with suppress(CannotStartError):
        if (clone / ".git").exists():
            return (_git(clone, *arguments) or "").strip() or None
    return None


def _base(root: Path, ref: str, asked_by: str = CHANGED_PREFIX) -> str:
    """A commit's id. Only that goes on to other commands, so no ref is ever read as an option."""
    selector = f"{asked_by}{ref}"
    if not ref:
        raise CannotStartError(f"{selector} needs a git ref, as in {asked_by}main.")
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
