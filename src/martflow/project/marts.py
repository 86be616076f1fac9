"""Reads sql/ into marts. A broken file gives a mart that carries its problems, so only its branch suffers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

from martflow.modes.base import Mode
from martflow.modes.function import FunctionMode
from martflow.modes.registry import MODES, mode_for
from martflow.problems import InvalidFileError, Location, Problem, WarehouseError
from martflow.project.access_settings import UNRESTRICTED, PolicyTag
from martflow.project.column_settings import ColumnPath, path_of
from martflow.project.files import find_files, read_text, saved_as_text
from martflow.project.mart_settings import MartSettings
from martflow.project.outside_readers import OutsideReader
from martflow.project.parallel_parse import on_all_cores
from martflow.project.seeds import SEED_SUFFIX, find_seeds, is_seed, placeholder_sql, read_seed
from martflow.project.settings import Settings
from martflow.project.settings_files import SQL_FOLDER, SettingsFiles, SettingsFinder, read_settings_files
from martflow.sql.batches import for_each_period
from martflow.sql.edits import has_declarations
from martflow.sql.fields import Field
from martflow.sql.first_rows import no_rows_of_its_own
from martflow.sql.functions import Function, FunctionStatement, function_statement
from martflow.sql.names import TableName, normalized, split_name
from martflow.sql.plain_query import ViewStatement, view_statement, with_parameters
from martflow.sql.recursion import is_recursive
from martflow.sql.references import RUN_DATE, AnalysedSql, UnknownParameterError, analyse
from martflow.sql.statements import UnparsedSqlError
from martflow.sql.steadiness import is_steady

# A tree takes about 200 bytes for each character of its query.
_MOST_CHARACTERS_KEPT = 1_000_000


@dataclass(frozen=True)
class Mart:
    name: TableName
    path: str
    sql: str = ""
    settings: MartSettings = field(default_factory=MartSettings)
    reads: Mapping[TableName, Location] = field(default_factory=dict)
    """Every table that its SQL or `depends_on` names, and where."""
    problems: tuple[Problem, ...] = ()
    settings_unreadable: bool = False
    uses_run_date: bool = False
    trees: dict[str, AnalysedSql] = field(default_factory=dict, compare=False, repr=False)
    """Spares a second parse. Keyed by the text, which a copy may replace. Whoever changes a tree pops it first."""
    own_name: TableName | None = None
    """Set once `name` is that of its table in a sandbox."""
    default_project: str = ""
    """That of the two-part names in its SQL."""
    function: Function | None = None
    """Set if the file defines a function, and no table."""
    seed: bytes | None = field(default=None, repr=False)
    """The content of its file, if that is a CSV. Its `sql` is then a placeholder."""
    calls: Mapping[TableName, Location] = field(default_factory=dict)
    """The project's functions that its SQL calls, and where."""
    former_name: TableName | None = None
    places: Mapping[str, Location] = field(default_factory=dict)
    """Where each of its settings is given."""
    tagged_at: Mapping[ColumnPath, Location] = field(default_factory=dict)
    """The columns that its own file gives a policy tag, and where. Unlike those of a default, they must exist."""
    policy_tags: Callable[[Sequence[Field]], Mapping[ColumnPath, PolicyTag]] | None = field(default=None, compare=False)
    """Set for a build whose rows may be restricted: the tags of a table with these columns."""
    described: frozenset[str] = frozenset()
    """Set for a build: digests of the descriptions that martflow has given its table."""

    def __post_init__(self) -> None:
        if not self.default_project:
            object.__setattr__(self, "default_project", self.name.project)

    @cached_property
    def mode(self) -> Mode:
        return (FunctionMode if self.function else mode_for(self.settings.mode, self.settings))(
            self.settings, reads_itself=self.name in self.reads
        )

    @cached_property
    def is_steady(self) -> bool:
        """Its own SQL gives the same rows whenever what it reads and calls does."""
        return self.settings.parse and is_steady(self.sql, self.default_project, self.calls)

    @property
    def label(self) -> str:
        return (self.own_name or self.name).short(self.default_project)

    @property
    def used_by(self) -> tuple[OutsideReader, ...]:
        return self.settings.used_by

    @property
    def why_unbuilt(self) -> str:
        when = f", but only with a --date on {self.settings.run_on}" if self.settings.run_on else ""
        return f"no table {self.label} yet. `martflow run` builds it from {self.path}{when}."

    def analysed(self) -> AnalysedSql | None:
        """A tree of the caller's own. None if there can be none: the mart has those problems already."""
        with suppress(InvalidFileError):
            return analyse(self.sql, self.path, self.default_project) if self.settings.parse else None
        return None

    def shared_tree(self) -> AnalysedSql | None:
        """The one that loading the project has kept, or else a new one. The caller must not change it."""
        return self.trees.get(self.sql) or self.analysed()

    def take_tree(self) -> AnalysedSql | None:
        """The one that loading the project has kept, for the first caller alone."""
        return self.trees.pop(self.sql, None)

    def first_rows(self) -> str:
        """What stands for its own table, if there is none yet and no columns are declared."""
        if (analysed := self.analysed()) and (rows := no_rows_of_its_own(self.sql, analysed, self.name)):
            return rows
        raise WarehouseError(
            "the mart reads itself, and has no table yet. Declare what it reads in its .yml, "
            "as in `columns: {day: DATE, total: INT64}`, or create the table by hand.",
            self.reads[self.name],
        )

    def with_problems(self, *problems: Problem) -> "Mart":
        return replace(self, problems=(*self.problems, *problems))


def load_marts(root: Path, settings: Settings, keep_trees: bool = False) -> tuple[dict[TableName, Mart], list[Problem]]:
    """The marts, and the problems of files that belong to none."""
    paths, finder = [*find_files(root, SQL_FOLDER, (".sql",)), *find_seeds(root, SQL_FOLDER)], SettingsFinder(root)
    problems = [*finder.orphans(paths), *saved_as_text(root, SQL_FOLDER, SEED_SUFFIX)]
    readings = [partial(_read_mart, root, settings, path, finder.paths_for(path)) for path in paths]
    by_name: dict[TableName, list[Mart]] = defaultdict(list)
    for read in _with_first_trees(readings) if keep_trees else on_all_cores(_without_tree, readings):
        if isinstance(read, Mart):
            by_name[read.name].append(read)
        else:
            problems.append(read)
    return {name: _merge(twins) for name, twins in sorted(by_name.items())}, problems


def _with_first_trees(readings: Sequence[Callable[[], Mart | Problem]]) -> Iterator[Mart | Problem]:
    room = _MOST_CHARACTERS_KEPT
    for reading in readings:
        read = reading() if room > 0 else _without_tree(reading)
        room -= len(read.sql) if isinstance(read, Mart) else 0
        yield read


def _without_tree(reading: Callable[[], Mart | Problem]) -> Mart | Problem:
    return replace(read, trees={}) if isinstance(read := reading(), Mart) else read


def name_by_path(path: PurePath, settings: Settings) -> TableName:
    dataset = path.parts[1] if len(path.parts) > 2 else settings.dataset
    return TableName(settings.project, dataset, normalized(path.stem))


def _name_of(path: Path, settings: Settings, given: Mapping[str, Any]) -> TableName:
    """From the raw settings, so that a mistake in another key does not cut the mart off from its readers."""
    parts = {key: normalized(str(given[key]).strip()) for key in ("project", "dataset", "table") if given.get(key)}
    name = replace(name_by_path(path, settings), **parts).checked()
    if name.dataset in (settings.record_dataset, settings.staging_dataset):
        raise ValueError(f"the dataset {name.dataset} is martflow's own.")
    if name.is_wildcard:
        raise ValueError("a mart's name cannot end in *.")
    return name


def _merge(twins: Sequence[Mart]) -> Mart:
    first, *others = twins
    for other in others:
        message = f"{first.path} and {other.path} both build {first.name}. Rename or remove one."
        first = replace(first, reads={**other.reads, **first.reads})
        first = first.with_problems(
            Problem(Location(other.path), message), *(other.problems if other.seed is None else ())
        )
    return first


def _read_mart(root: Path, settings: Settings, path: Path, yaml_paths: Sequence[Sequence[Path]]) -> Mart | Problem:
    files, problems = read_settings_files(root, yaml_paths)
    try:
        name = _name_of(path, settings, files.given)
    except ValueError as error:
        at = next(filter(None, (files.locate([key]) for key in ("table", "dataset", "project"))), None)
        return Problem(at or Location(path.as_posix()), f"{error}{'' if at else ' Rename the file or its folder.'}")
    mart = Mart(name, path.as_posix(), default_project=settings.project, settings_unreadable=bool(problems))
    if is_seed(mart.path):
        return _with_content(root, _with_settings(mart.with_problems(*problems), files, None))
    text = ""
    try:
        text = read_text(root, mart.path)
        statement = view_statement(text, mart.path) or function_statement(text, mart.path)
    except InvalidFileError as error:
        # It stays a function, if it looks like one, so that its callers wait for it.
        looks_like_one = re.search(r"(?im)^CREATE (OR REPLACE )?(TABLE |AGGREGATE )?FUNCTION", text)
        mart = replace(mart, function=Function("FUNCTION", 0) if looks_like_one else None)
        return _with_settings(mart.with_problems(*problems, *error.problems), files, None)
    mart = _with_settings(mart.with_problems(*problems), files, statement)
    sql = with_parameters(statement.script if statement else text, settings.date_parameters, mart.settings.parameters)
    if mart.settings.partition_batches:
        if has_declarations(sql) or is_recursive(sql):
            message = "partition_batches repeats the query, which can then have no declarations and no WITH RECURSIVE."
            return mart.with_problems(Problem(mart.places["partition_batches"], message))
        sql = for_each_period(sql, *mart.settings.partition_window, mart.settings.partition_grain)
    return _with_reads(replace(mart, sql=sql, function=getattr(statement, "function", None)))


def _with_content(root: Path, seed: Mart) -> Mart:
    content = b""
    try:
        content = read_seed(root, seed.path)
    except InvalidFileError as error:
        seed = seed.with_problems(*error.problems)
    return replace(seed, seed=content, sql=placeholder_sql(content, seed.settings))


def _with_reads(mart: Mart) -> Mart:
    if not mart.settings.parse:
        return replace(mart, uses_run_date=f"@{RUN_DATE}" in mart.sql.lower())
    try:
        analysed = analyse(mart.sql, mart.path, mart.default_project)
    except UnparsedSqlError as error:
        way_out = (
            f" If BigQuery accepts this SQL, set `parse: false` in {Path(mart.path).stem}.yml "
            "and list the tables it reads under `depends_on`."
        )
        return mart.with_problems(*(replace(each, message=each.message + way_out) for each in error.problems))
    except InvalidFileError as error:
        if mart.settings_unreadable and isinstance(error, UnknownParameterError):
            return mart  # The file that cannot be read may give them.
        way_out = " Give it a value under `parameters` in the mart's .yml, or add it to `date_parameters`."
        return mart.with_problems(
            *(
                replace(each, message=each.message + way_out * isinstance(error, UnknownParameterError))
                for each in error.problems
            )
        )
    mart = replace(mart, reads={**mart.reads, **analysed.reads}, uses_run_date=RUN_DATE in analysed.parameters)
    mart.trees[mart.sql] = analysed
    return mart.with_problems(*mart.mode.refused_sql(mart.name, mart.path, analysed))


def _with_settings(mart: Mart, files: SettingsFiles, statement: ViewStatement | FunctionStatement | None) -> Mart:
    at = Location(mart.path)
    try:
        settings = files.settings(at, is_view=bool(statement or mart.function))
    except InvalidFileError as error:
        return replace(mart, settings_unreadable=True).with_problems(*error.problems)
    reads, problems = {}, list(_faults_of(statement, mart, settings)) if statement else []
    for index, text in enumerate(settings.depends_on):
        location = files.locate(["depends_on", index]) or at
        try:
            reads[TableName.parse(text, mart.default_project)] = location
        except ValueError as error:
            problems.append(Problem(location, f"depends_on: {error}"))
    try:
        if settings.renamed_from:
            mart = replace(mart, former_name=TableName.parse(settings.renamed_from, mart.default_project))
    except ValueError as error:
        problems.append(Problem(files.locate(["renamed_from"]) or at, f"renamed_from: {error}"))
    problems += (Problem(files.locate([key]) or at, message) for key, message in settings.conflicts())
    places = {key: files.locate([key]) or at for key in settings.model_fields_set}
    places |= {f"columns.{name}": files.locate(["columns", name]) or at for name in settings.columns}
    tagged_at = {
        path_of(name): places[f"columns.{name}"]
        for name, column in settings.columns.items()
        if column.policy_tag not in (None, UNRESTRICTED) and files.is_own("columns", name, "policy_tag")
    }
    if not MODES[settings.mode](settings, reads_itself=False).stores_rows:
        message = "BigQuery keeps no policy tag on a view. Give it to the column of the table behind."
        problems += (Problem(place, message) for place in tagged_at.values())
    if isinstance(statement, FunctionStatement):
        unfit = (key for key in ("labels", "grants") if files.is_own(key))
        problems += (Problem(places[key], f"martflow gives a function no {key}. Remove it.") for key in unfit)
    return replace(mart, settings=settings, reads=reads, places=places, tagged_at=tagged_at).with_problems(*problems)


def _faults_of(statement: ViewStatement | FunctionStatement, mart: Mart, settings: MartSettings) -> Iterator[Problem]:
    parts = split_name(statement.name)
    # The name only confirms the file's own, so it may leave out the project, whichever that is.
    if len(parts) < 2 or [mart.name.project, *parts][-3:] != split_name(str(mart.name)):
        advice = "Correct the name, or set `project`, `dataset` or `table` in a .yml beside it."
        yield Problem(statement.at, f"this creates {'.'.join(parts)}, but the file builds {mart.label}. {advice}")
    if MODES[settings.mode](settings, reads_itself=False).stores_rows:
        yield Problem(statement.at, f"this stores no rows, but its .yml says mode {settings.mode}. Remove that.")
