"""Finds the .yml files of each mart, its own and the _defaults.yml of the folders above it, and merges them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from martflow.modes.table import Table
from martflow.modes.view import View
from martflow.problems import InvalidFileError, Location, Problem, did_you_mean
from martflow.project.csv_settings import CsvSettings
from martflow.project.files import YAML_SUFFIXES, find_files, read_text
from martflow.project.mart_settings import MartSettings
from martflow.project.models import KeyPath, validate
from martflow.project.seeds import is_seed
from martflow.project.yaml_file import Scalar, YamlFile, parse_yaml, read_yaml

SQL_FOLDER = "sql"
SOURCES_STEM = "_sources"
DEFAULTS_STEM = "_defaults"
_NO_DEFAULTS = ("table", "renamed_from", "renamed_columns", "dropped_columns")
_WITH_CODES = ("parameters", "dataset", "table", "tags", "labels")
_NUMBER = re.compile(
    r"-?(0|[1-9]\d{0,18}|[1-9]\d{0,2}(_\d{3})+|\.(?i:inf|nan)|((0|[1-9]\d*)\.\d*|\.\d+)([eE][+-]?\d+)?|\d[eE][+-]?\d\d?)"
)
_BY_ENTRY = ("labels", "grants", "row_policies")
_OF_QUERIES = ("parameters", "depends_on", "parse", "allow_filtered", "allow_masked")
_NO_DEFAULTS_OF_SEEDS = ("mode", "partition_by", "cluster_by", "unique_key", *_OF_QUERIES)


@dataclass(frozen=True)
class SettingsFiles:
    """Of one mart."""

    own: YamlFile | None = None
    defaults: tuple[YamlFile, ...] = ()
    """The nearest first."""

    @property
    def given(self) -> dict[str, Any]:
        """The nearest file wins, key by key. A key with no value there undoes a default."""
        given: dict[str, Any] = {}
        for file in reversed(self._files):
            given |= {key: _overriding(key, given.get(key), value) for key, value in _keys_of(file).items()}
        return given

    def locate(self, keys: KeyPath) -> Location | None:
        with_key = [file for file in self._files if keys[0] in _keys_of(file)]
        with_entry = [file for file in with_key if keys[1:] and keys[1] in _entries_of(_keys_of(file)[str(keys[0])])]
        return next((file.locate(keys) for file in (*with_entry, *with_key)), None)

    def is_own(self, *keys: str) -> bool:
        """Whether the mart's own file gives it, and not only a default."""
        value: Any = _keys_of(self.own)
        for key in keys:
            value = _entries_of(value).get(key)
        return value is not None

    def settings(self, at: Location, is_view: bool) -> MartSettings:
        """`at` is the mart's file. Raises InvalidFileError."""
        given, own = self.given, _keys_of(self.own)
        not_meant = {*(_NO_DEFAULTS_OF_SEEDS if is_seed(at.path) else CsvSettings.model_fields)} - own.keys()
        given = {key: value for key, value in given.items() if key not in not_meant}
        if is_view:
            given["mode"] = own.get("mode") or View.name
        settings = validate(MartSettings, given, lambda keys: self.locate(keys) or at)
        if problems := [each for file in self._files for each in _misread_codes(file)]:
            raise InvalidFileError(*problems)
        if problems := [Problem(self.locate([key]) or at, why) for key, why in _unfit_for(at.path, settings)]:
            raise InvalidFileError(*problems)
        # A folder's partition_by, say, is not meant for the view among its tables.
        while unfit := {key for key, _ in settings.conflicts()} & given.keys() - {*own, "mode", "parse", "parameters"}:
            given = {key: value for key, value in given.items() if key not in unfit}
            settings = MartSettings.model_validate(given)
        return settings

    @property
    def _files(self) -> list[YamlFile]:
        return [*filter(None, [self.own]), *self.defaults]


def _unfit_for(path: str, settings: MartSettings) -> Iterator[tuple[str, str]]:
    """The keys that are for the other kind of file, each with the reason."""
    given = settings.model_fields_set
    if not is_seed(path):
        for key in sorted(given.intersection(CsvSettings.model_fields)):
            yield key, f"{key} is for a seed, and this mart is a query. Remove it."
        return
    if settings.mode != Table.name:
        yield "mode", f"a seed is a table. For mode {settings.mode}, write a mart that reads it."
    for key in sorted(given.intersection(_OF_QUERIES)):
        yield key, f"{key} is for a query, and this mart is a seed. Remove it."


def _keys_of(file: YamlFile | None) -> dict[str, Any]:
    return file.data if file and isinstance(file.data, dict) else {}


def _misread_codes(file: YamlFile) -> Iterator[Problem]:
    """YAML makes numbers of 010, +81 and 12e3, which may well be codes."""

    def within(keys: KeyPath, value: Any) -> Iterator[Problem]:
        if isinstance(value, dict | list):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from within([*keys, key], each)
        elif isinstance(value, Scalar) and value.kind in ("int", "float") and not _NUMBER.fullmatch(value.text):
            advice = f'If it is text, write "{value.text}". If not, write a plain number, such as 10 or 0.5.'
            yield Problem(file.locate(keys), f"{value.text} could be a code or a number. {advice}")

    for key in _keys_of(file).keys() & _WITH_CODES:
        yield from within([key], file.as_written([key]))


def _entries_of(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def _overriding(key: str, default: Any, nearer: Any) -> Any:
    """Access goes entry by entry. Or a mart that describes one column would lose its folder's policy tags."""
    if not (isinstance(default, dict) and isinstance(nearer, dict)):
        return nearer
    if key != "columns":
        return default | nearer if key in _BY_ENTRY else nearer
    columns, spelled = dict(nearer), {str(name).lower(): name for name in nearer}
    for name, column in default.items():
        if tag := _entries_of(column).get("policy_tag"):
            own = columns.get(name := spelled.get(str(name).lower(), name)) or {}
            columns[name] = {"policy_tag": tag} | (own if isinstance(own, dict) else {"type": own})
    return columns


class SettingsFinder:
    def __init__(self, root: Path) -> None:
        self._paths: dict[Path, list[Path]] = defaultdict(list)
        for path in find_files(root, SQL_FOLDER, YAML_SUFFIXES):
            if path.with_suffix("") != Path(SQL_FOLDER, SOURCES_STEM):
                self._paths[path.with_suffix("")].append(path)

    def paths_for(self, sql_file: Path) -> list[list[Path]]:
        """The paths of its own file, and then of each folder's defaults. One each, unless there is a mistake."""
        stems = [sql_file.with_suffix(""), *(folder / DEFAULTS_STEM for folder in sql_file.parents)]
        return [self._paths.get(stem, []) for stem in stems]

    def orphans(self, sql_files: Sequence[Path]) -> Iterator[Problem]:
        """A misspelt name would otherwise switch a mart's settings off in silence."""
        stems = {path.with_suffix("") for path in sql_files}
        for stem, (path, *_) in self._paths.items():
            if stem not in stems and stem.name != DEFAULTS_STEM:
                names = [*(each.name for each in stems if each.parent == stem.parent), SOURCES_STEM, DEFAULTS_STEM]
                hint = did_you_mean(path.name, [name + path.suffix for name in names]) or " Rename or remove it."
                if stem.name == SOURCES_STEM:
                    hint = f" Rules for sources belong in {SQL_FOLDER}/{path.name}."
                yield Problem(Location(path.as_posix()), f"there is no {stem.name}.sql beside this file.{hint}")


def read_settings_files(root: Path, paths: Sequence[Sequence[Path]]) -> tuple[SettingsFiles, list[Problem]]:
    """Those that can be read, and the problems of the others."""
    files: list[YamlFile | None] = []
    problems: list[Problem] = []
    for rivals in paths:
        try:
            files.append(_read(root, rivals) if rivals else None)
        except InvalidFileError as error:
            files.append(None)
            problems += error.problems
    return SettingsFiles(files[0], tuple(filter(None, files[1:]))), problems


def _read(root: Path, rivals: Sequence[Path]) -> YamlFile:
    path = rivals[0].as_posix()
    if len(rivals) > 1:
        message = f"{rivals[0].name} and {rivals[1].name} both hold settings of this mart. Keep one."
        raise InvalidFileError.at(Location(rivals[1].as_posix()), message)
    if rivals[0].stem == DEFAULTS_STEM:
        return _parsed_defaults(read_text(root, path), path)
    file = read_yaml(root, path)
    if not isinstance(file.data, dict):
        validate(MartSettings, file.data, file.locate)
    return file


@lru_cache(256)
def _parsed_defaults(text: str, path: str) -> YamlFile:
    """Checked whole, so that a mistake shows even where every mart overrides it."""
    file = parse_yaml(text, path)
    validate(MartSettings, file.data, file.locate)
    for key in _keys_of(file).keys() & _NO_DEFAULTS:
        raise InvalidFileError.at(file.locate([key]), f"{key} is about one mart. Move it to that mart's own .yml.")
    return file
