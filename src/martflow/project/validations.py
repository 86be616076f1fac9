"""Reads expectations/ into suites on tables and validation queries."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from martflow.problems import InvalidFileError, Location, Problem
from martflow.project.files import YAML_SUFFIXES, find_files, read_text, saved_as_text
from martflow.project.mart_settings import MartSettings
from martflow.project.marts import Mart
from martflow.project.models import validate
from martflow.project.nodes import check_id, suite_id
from martflow.project.own_types import NO_PYTHON, TYPES_FOLDER, OwnType
from martflow.project.settings import Settings
from martflow.project.suites import QUERY_ARGUMENTS, Entry, LearnedBounds, Suite, entries_of, with_batch
from martflow.project.yaml_file import YamlFile, read_json, read_yaml
from martflow.sql.names import TableName, normalized
from martflow.sql.plain_query import with_parameters
from martflow.sql.references import analyse

FOLDER = "expectations"
CHECKS_FOLDER = "_checks"
SHARED_FOLDER = "_shared"
SUITE_SUFFIXES = (".json", *YAML_SUFFIXES)
_IDENTITY_KEYS = ("column", "column_A", "column_B", "column_list", "row_condition", *QUERY_ARGUMENTS)
_KEYS_OF_0_18 = {
    "expectation_type": "type",
    "expectation_suite_name": "name",
    "evaluation_parameters": "suite_parameters",
    **dict.fromkeys(("data_asset_type", "ge_cloud_id", "expectation_context", "success_on_last_run")),
}


@dataclass(frozen=True)
class Validation:
    id: str
    table: TableName
    """The table whose rows the suite checks. For a validation query, the name its result is staged under."""
    path: str
    file: YamlFile | None = None
    """None if the suite's file is missing or unreadable."""
    suite: Suite = field(default_factory=Suite)
    """Its own file's."""
    entries: tuple[Entry, ...] = ()
    """Its own expectations, and then those of the shared files that apply."""
    query_path: str | None = None
    sql: str | None = None
    """A validation query's text; None if it could not be parsed."""
    reads: Mapping[TableName, Location] = field(default_factory=dict)
    """The other tables that its SQL names."""
    problems: tuple[Problem, ...] = ()
    former_id: str | None = None
    """If its mart was renamed."""
    guards: tuple[str, ...] = ()
    """The marts that wait for it directly."""

    @property
    def is_check(self) -> bool:
        return self.id != suite_id(self.table)

    @property
    def as_a_mart(self) -> Mart | None:
        """A validation query is staged as a mart that nothing reads. Like a suite, it checks the rows that it sees."""
        if not (self.sql and self.query_path):
            return None
        settings = MartSettings(allow_filtered=True, allow_masked=True)
        return Mart(self.table, self.query_path, self.sql, settings, self.reads)

    @cached_property
    def suites(self) -> list[Suite]:
        return [
            self.suite,
            *(entry.suite for entry in self.entries if entry.index == 0 and entry.file is not self.file),
        ]

    @property
    def all_sql(self) -> str:
        queries = (sql for entry in self.entries for _, sql in entry.queries())
        return "\n;\n".join([self.sql or "", *queries])

    @property
    def owner(self) -> str | None:
        return next((suite.owner for suite in self.suites if suite.owner), None)

    @property
    def timeout(self) -> float | None:
        return next((suite.timeout for suite in self.suites if suite.timeout), None)

    @cached_property
    def learned_bounds(self) -> list[tuple[str, LearnedBounds]]:
        """Each with the key of its expectation."""
        return [(self.key_of(entry), entry.expectation.history) for entry in self.entries if entry.expectation.history]

    @property
    def looks_at_the_date(self) -> bool:
        """One that does not gives the same answer for every date."""
        is_dated = self.learned_bounds or any(suite.date_column for suite in self.suites)
        said = f"{[each.expectation for each in self.entries]!r} {self.all_sql}"
        return bool(is_dated) or "run_date" in said.lower()

    def key_of(self, entry: Entry) -> str:
        """By which the record knows an expectation, whatever its bounds."""
        expectation = entry.expectation
        identity = [expectation.type, *(expectation.kwargs.get(key) for key in _IDENTITY_KEYS)]
        if own := entry.own_type:
            identity += (expectation.kwargs.get(name) for name, each in own.arguments.items() if each.type != "number")
        if entry.suite.date_column not in (None, self.suite.date_column):
            identity.append(entry.suite.date_column)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def shows_values(self, by_default: bool) -> bool:
        given = [suite.samples for suite in self.suites if suite.samples is not None]
        # A shared file can hide a table's values, but cannot show those that the project hides.
        return all(given) and (by_default or bool(self.suite.samples))

    def locate(self, *keys: str | int) -> Location:
        return self.file.locate(keys) if self.file else Location(self.path)

    def with_problems(self, *problems: Problem) -> "Validation":
        return replace(self, problems=(*self.problems, *problems))


def load_validations(
    root: Path, settings: Settings, types: Mapping[str, OwnType]
) -> tuple[list[Validation], list[Problem]]:
    """The validations, not yet wired to marts, and the problems of files that belong to none."""
    files: dict[tuple[str, TableName], list[Path]] = defaultdict(list)
    problems = [*saved_as_text(root, FOLDER), *(problem for each in types.values() for problem in each.problems)]
    problems += (Problem(Location(path.as_posix()), NO_PYTHON) for path in find_files(root, TYPES_FOLDER, (".py",)))
    for path in find_files(root, FOLDER, (".sql", *SUITE_SUFFIXES)):
        if path.is_relative_to(TYPES_FOLDER):
            continue
        try:
            if path.parts[1] != SHARED_FOLDER or path.suffix.lower() == ".sql":
                files[identify(path, settings)].append(path)
        except ValueError as error:
            problems.append(Problem(Location(path.as_posix()), str(error)))
    found = [_read(root, node, table, paths, settings, types) for (node, table), paths in sorted(files.items())]
    return found, problems


def identify(path: Path, settings: Settings) -> tuple[str, TableName]:
    folders, stem = path.parts[1:-1], normalized(path.stem)
    if folders[:1] == (CHECKS_FOLDER,):
        return check_id(stem), TableName(settings.project, settings.record_dataset, f"check_{stem}").checked()
    if path.suffix.lower() == ".sql":
        raise ValueError(f"a validation query belongs in {FOLDER}/{CHECKS_FOLDER}/. Move it there.")
    if len(folders) not in (1, 2):
        place = f"{FOLDER}/{settings.dataset}/{path.name}"
        raise ValueError(f"a suite belongs in the folder of its table's dataset, such as {place}. Move it there.")
    table = TableName(*[settings.project, *folders, stem][-3:]).checked()
    return suite_id(table), table


def _read(
    root: Path, node: str, table: TableName, paths: Sequence[Path], settings: Settings, types: Mapping[str, OwnType]
) -> Validation:
    queries = [path.as_posix() for path in paths if path.suffix.lower() == ".sql"]
    suites = [path.as_posix() for path in paths if path.suffix.lower() != ".sql"]
    validation = Validation(node, table, (suites or queries)[0], query_path=next(iter(queries), None))
    for rivals in (queries, suites):
        if len(rivals) > 1:
            message = f"{rivals[0]} and {rivals[1]} are both for {node}. Merge them, or rename one."
            validation = validation.with_problems(Problem(Location(rivals[1]), message))
    if validation.is_check and not (queries and suites):
        missing = f"{paths[0].stem}{'.yml with its expectations' if queries else '.sql with its query'}"
        validation = validation.with_problems(Problem(Location(validation.path), f"there is no {missing} beside it."))
    if validation.query_path:
        try:
            sql = with_parameters(read_text(root, validation.query_path), settings.date_parameters, {})
            validation = replace(validation, sql=sql, reads=analyse(sql, validation.query_path, settings.project).reads)
        except InvalidFileError as error:
            validation = validation.with_problems(*error.problems)
    if not suites:
        return validation
    read = read_suite(root, suites[0])
    validation = with_suite(replace(validation, file=read.file, suite=read.suite), read, settings.project, types)
    if read.suite.applies_to is not None:
        message = f"applies_to is for the files in {FOLDER}/{SHARED_FOLDER}/. Move this one there."
        return validation.with_problems(Problem(validation.locate("applies_to"), message))
    return validation


@dataclass(frozen=True)
class SuiteFile:
    path: str
    file: YamlFile | None
    suite: Suite
    """Empty if the file is too broken to tell."""
    problems: tuple[Problem, ...] = ()


def read_suite(root: Path, path: str) -> SuiteFile:
    file = None
    try:
        file = (read_json if path.lower().endswith(".json") else read_yaml)(root, path)
        if conversion := _conversion_from_0_18(file.data):
            return SuiteFile(path, file, Suite(), (Problem(Location(path), conversion),))
        suite = validate(Suite, file.data, file.locate)
    except InvalidFileError as error:
        return SuiteFile(path, file, (file and _without_severities(file)) or Suite(), error.problems)
    if not suite.expectations:
        message = "the suite has no expectations, so it could never fail. Add one, or remove the file."
        return SuiteFile(path, file, suite, (Problem(file.locate(["expectations"]), message),))
    return SuiteFile(path, file, suite)


def _conversion_from_0_18(data: object) -> str | None:
    """One message for the whole file, where each of its keys would get one."""
    if not isinstance(data, dict):
        return None
    listed = data.get("expectations")
    keys = {
        *data,
        *(key for each in (listed if isinstance(listed, list) else ()) if isinstance(each, dict) for key in each),
    }
    steps = [f"rename {old} to {new}" if new else f"remove {old}" for old, new in _KEYS_OF_0_18.items() if old in keys]
    if not keys & {"expectation_suite_name", "expectation_type"}:
        return None
    return f"this suite is in the format of Great Expectations 0.18 or earlier. To convert it: {', '.join(steps)}."


def _without_severities(file: YamlFile) -> Suite | None:
    """No other check depends on a severity, so a mistyped one need not hide the suite's other mistakes."""
    match file.data:
        case {"expectations": list(expectations), **rest} if all(isinstance(each, dict) for each in expectations):
            with suppress(InvalidFileError):
                plain = [each | {"severity": None} for each in expectations]
                return validate(Suite, {**rest, "expectations": plain}, file.locate)
    return None


def with_suite(
    validation: Validation, read: SuiteFile, default_project: str, types: Mapping[str, OwnType]
) -> Validation:
    """Adds a file's expectations, the tables that their SQL reads, and its problems."""
    problems, reads = list(read.problems), dict[TableName, Location]()
    entries = entries_of(read.suite, read.file, types) if read.file else ()
    if read.file and read.suite.guards is not None and not validation.is_check:
        message = "guards is for validation queries. A suite on a table guards whatever reads the table."
        problems.append(Problem(read.file.locate(["guards"]), message))
    for entry in entries:
        try:
            _ = entry.own_query
        except InvalidFileError as error:
            problems += error.problems
        for argument, sql in entry.queries():
            at = entry.locate("kwargs", argument)
            try:
                analysed = analyse(with_batch(sql, f"`{validation.table}`"), read.path, default_project)
            except InvalidFileError as error:
                problems.append(Problem(at, f"{argument}: {error.problems[0].message}"))
                continue
            if analysed.script.declarations:
                problems.append(Problem(at, f"{argument}: temp functions and variables need a validation query."))
            reads |= {name: at for name in analysed.reads if name != validation.table}
    more = replace(validation, entries=(*validation.entries, *entries), reads={**reads, **validation.reads})
    return more.with_problems(*problems)
