"""Adds each file in expectations/_shared/ to the suites of the tables that it applies to."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path

from martflow.problems import InvalidFileError, Location, Problem, did_you_mean
from martflow.project.files import find_files, read_text
from martflow.project.marts import Mart
from martflow.project.models import validate
from martflow.project.nodes import check_id, suite_id
from martflow.project.own_types import OwnType
from martflow.project.suites import Suite
from martflow.project.validations import (
    FOLDER,
    SHARED_FOLDER,
    SUITE_SUFFIXES,
    SuiteFile,
    Validation,
    read_suite,
    with_suite,
)
from martflow.project.yaml_file import parse_yaml
from martflow.sql.names import TableName, normalized

_TAG = "tag:"
_APPLIES_TO = re.compile(r"^applies_to\s*:.*(?:\n[ \t#-].*)*", re.MULTILINE)


def with_shared_suites(
    root: Path,
    validations: Sequence[Validation],
    marts: Collection[Mart],
    sources: Collection[TableName],
    default_project: str,
    types: Mapping[str, OwnType],
) -> tuple[list[Validation], list[Problem]]:
    """The validations, with a new one for each table that had none, and the problems that belong to no table."""
    by_id = {each.id: each for each in validations}
    stray: list[Problem] = []
    tags = dict.fromkeys(sources, tuple[str, ...]()) | {m.name: m.settings.tags for m in marts if not m.function}
    for path in find_files(root, f"{FOLDER}/{SHARED_FOLDER}", SUITE_SUFFIXES):
        read = read_suite(root, path.as_posix())
        if not (patterns := _patterns(root, read)):
            unknown = _of_unknown_reach(read, default_project)
            by_id[unknown.id] = unknown
            continue
        tables: set[TableName] = set()
        for index, pattern in enumerate(patterns):
            names = {table: _names(table, its_tags, pattern) for table, its_tags in tags.items()}
            matched = {table for table in names if any(fnmatchcase(name, pattern) for name in names[table])}
            if not matched:
                at = read.file.locate(["applies_to", index]) if read.file else Location(read.path)
                hint = did_you_mean(pattern, chain(*names.values())) or " Correct it, or remove it."
                stray.append(Problem(at, f"applies_to: no source or mart matches {pattern}.{hint}"))
            tables |= matched
        stray += () if tables else read.problems
        for table in tables:
            own = by_id.get(suite_id(table)) or Validation(suite_id(table), table, read.path)
            by_id[own.id] = with_suite(own, read, default_project, types)
    return [by_id[node] for node in sorted(by_id)], stray


def _names(table: TableName, tags: Sequence[str], pattern: str) -> list[str]:
    return [_TAG + tag for tag in tags] if pattern.startswith(_TAG) else table.spellings(pattern)


def _patterns(root: Path, read: SuiteFile) -> list[str]:
    """Read apart from the rest, so that a mistake elsewhere in the file holds back only these tables."""
    with suppress(InvalidFileError):
        if read.file:
            data = read.file.data
        else:
            data = parse_yaml("".join(_APPLIES_TO.findall(read_text(root, read.path))), read.path).data
        listed = data.get("applies_to") if isinstance(data, dict) else None
        patterns = validate(Suite, {"applies_to": listed}, lambda _: Location(read.path)).applies_to
        return [normalized(each).replace("`", "") for each in patterns or ()]
    return []


def _of_unknown_reach(read: SuiteFile, default_project: str) -> Validation:
    """Like a validation query that does not parse, it holds back every mart."""
    message = "a shared suite needs applies_to, such as [raw.order*]. Until it has that, it holds back every mart."
    name = Path(read.path).relative_to(FOLDER).with_suffix("").as_posix()
    problems = (*read.problems, Problem(Location(read.path), message))
    return Validation(check_id(name), TableName(default_project, "", name), read.path, problems=problems)
