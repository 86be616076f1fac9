"""sql/_sources.yml: when a source counts as ready, how long to wait, and how to read its local file."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from martflow.problems import InvalidFileError, Location, Problem, did_you_mean
from martflow.project.column_settings import Columns
from martflow.project.csv_settings import CsvSettings
from martflow.project.files import YAML_SUFFIXES, read_text
from martflow.project.models import DURATION_SCHEMA, Model, Seconds, validate
from martflow.project.settings_files import SOURCES_STEM, SQL_FOLDER
from martflow.project.yaml_file import YamlFile, parse_yaml
from martflow.sql.names import TableName, split_name
from martflow.sql.references import RUN_DATE, analyse

READY_PARAMETERS = (RUN_DATE, "table")
SOURCES_PATHS = tuple(f"{SQL_FOLDER}/{SOURCES_STEM}{suffix}" for suffix in YAML_SUFFIXES)
_ABOUT_ITS_FILE = re.compile("(?i)encod|skip|delim")
_GLOB_CHARACTER = re.compile(r"[*?\[]")


class Ready(Model):
    """With no key set, the table only has to exist."""

    column: str | None = None
    """The table has a row whose date in this column is @run_date or later."""
    shard: str | None = None
    """The shard of @run_date exists. A date format, such as "%Y%m%d"."""
    query: str | None = None
    """This query gives true. It may use @run_date and @table."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if len(self.model_fields_set) != 1 or not (self.column or self.shard or self.query):
            raise ValueError("give exactly one of column, shard and query, or write `ready: exists`.")
        if self.shard and "%" not in self.shard:
            raise ValueError(f'shard needs a date format such as "%Y%m%d", not {self.shard!r}.')
        return self


def _ready(value: object) -> object:
    if value == "exists":
        return None
    if isinstance(value, str):
        hint = did_you_mean(value, ["exists"]) or " Write exists, {column: …}, {shard: …} or {query: …}."
        raise ValueError(f"unknown rule {value!r}.{hint}")
    return value


def _poll(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than 0, such as 1m.")
    return seconds


class SourceRule(CsvSettings):
    """Rules for the sources that the key names. Every key is optional."""

    description: str | None = None
    """What one row of the source is."""
    owner: str | None = None
    """Who to ask when it is late or wrong."""
    columns: Columns = Field(default_factory=dict)
    """Descriptions, which the columns of marts inherit, and types."""
    ready: Annotated[Ready | None, BeforeValidator(_ready, json_schema_input_type=Ready | Literal["exists"])] = None
    """When the source counts as ready: exists, or one of column, shard and query."""
    date_column: str | None = None
    """The column that dates its rows. By default that of its suite, or of its `ready` rule."""
    wait: Annotated[Seconds, DURATION_SCHEMA] = 0
    """How long to keep probing, such as 6h. By default there is one probe."""
    optional: StrictBool = False
    """After its wait its readers go on without the day's rows, and a later run takes those in."""
    poll: Annotated[Seconds, AfterValidator(_poll), DURATION_SCHEMA] = 60
    """The time between probes."""
    lag_days: Annotated[StrictInt, Field(ge=0, le=36500)] = 0
    """How many days older than @run_date is still fresh."""


@dataclass(frozen=True)
class RuleEntry:
    pattern: str
    """The key, completed with the project."""
    location: Location
    values: Mapping[str, Any] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    key: str = ""
    """As it is written."""

    @property
    def literal_prefix(self) -> str:
        return _GLOB_CHARACTER.split(self.pattern)[0]

    def matches(self, name: TableName) -> bool:
        return self.pattern == str(name) or fnmatchcase(str(name), self.pattern)


@dataclass(frozen=True)
class SourceRules:
    entries: tuple[RuleEntry, ...] = ()

    def names_exactly(self, name: TableName) -> bool:
        return any(entry.pattern == str(name) for entry in self.entries)

    def place_of_ready(self, rule: SourceRule) -> Location:
        return next(entry.location for entry in self.entries if entry.values.get("ready") is rule.ready)

    def rule_for(self, name: TableName) -> SourceRule:
        """Raises InvalidFileError when an entry that covers the source is broken."""
        matching = [entry for entry in self.entries if entry.matches(name)]
        if problems := [problem for entry in matching for problem in entry.problems]:
            raise InvalidFileError(*problems)
        matching.sort(key=lambda each: (each.pattern == str(name), len(each.literal_prefix), len(each.pattern)))
        return SourceRule.model_construct(**{key: value for each in matching for key, value in each.values.items()})


def load_source_rules(root: Path, default_project: str) -> SourceRules:
    try:
        return rules_in(_texts(root), default_project)
    except InvalidFileError as error:
        return _unknown(error)


def _texts(root: Path) -> dict[str, str]:
    return {path: read_text(root, path) for path in SOURCES_PATHS if (root / path).exists()}


def rules_in(texts: Mapping[str, str], default_project: str) -> SourceRules:
    """From the text of the file, by its path."""
    if not (paths := list(texts)):
        return SourceRules()
    try:
        if len(paths) > 1:
            raise InvalidFileError.at(Location(paths[1]), f"{paths[0]} exists too. Merge the two files.")
        file = parse_yaml(texts[paths[0]], paths[0])
        return SourceRules(tuple(_read_entry(file, *each, default_project) for each in _sources_in(file)))
    except InvalidFileError as error:
        return _unknown(error)


def _unknown(error: InvalidFileError) -> SourceRules:
    """No source's rules are known, so none may pass."""
    return SourceRules((RuleEntry("*", Location(error.problems[0].location.path), problems=error.problems),))


def _sources_in(file: YamlFile) -> list[tuple[str, object]]:
    data = {} if file.data is None else file.data
    if not isinstance(data, dict):
        message = "expected sources with their rules, such as `raw.orders: {wait: 1h}`."
        raise InvalidFileError.at(Location(file.path), message)
    return [(str(key), value) for key, value in data.items()]


def readable_rules(root: Path, default_project: str) -> tuple[SourceRules, list[Problem]]:
    """All that can be made out of a broken file, and the mistakes in the rest. A run never goes by these.

    A source stays broken only if it is in doubt how its local file is to be read.
    """
    entries, problems = list[RuleEntry](), list[Problem]()
    try:
        texts = _texts(root)
    except InvalidFileError:
        return SourceRules(), []
    for path, text in texts.items():
        for file, block in _blocks(text, path):
            try:
                sources = _sources_in(file or parse_yaml(block, path))
            except InvalidFileError as error:
                key = block.strip().partition(":")[0].strip("\"' ")
                entry = _read_entry(YamlFile(path, None, None), key, None, default_project)
                is_in_doubt = entry.pattern != "*" and _ABOUT_ITS_FILE.search(block)
                entries += (
                    [replace(entry, problems=error.problems if is_in_doubt else ())] if not entry.problems else []
                )
                continue
            assert file
            for key, value in sources:
                entry = _read_entry(file, key, value, default_project)
                problems += entry.problems
                if entry.pattern != "*" or key == "*":
                    entries.append(_with_its_sound_keys(entry, file, value, default_project))
    return SourceRules(tuple(entries)), problems


def _blocks(text: str, path: str) -> Iterator[tuple[YamlFile | None, str]]:
    """The whole file if it parses, and otherwise each top-level key apart, on the lines that it has."""
    with suppress(InvalidFileError):
        yield parse_yaml(text, path), text
        return
    lines = 0
    for part in re.split(r"(?m)^(?=[^\s#])", text):
        block, file = "\n" * lines + part, None
        lines += part.count("\n")
        with suppress(InvalidFileError):
            file = parse_yaml(block, path)
        yield file, block


def _with_its_sound_keys(entry: RuleEntry, file: YamlFile, value: object, default_project: str) -> RuleEntry:
    if not entry.problems:
        return entry
    values: dict[str, Any] = {}
    for name, given in value.items() if isinstance(value, dict) else ():
        alone = _read_entry(file, entry.key, {name: given}, default_project)
        if alone.problems and _ABOUT_ITS_FILE.search(str(name)):
            return entry
        values |= alone.values
    return replace(entry, values=values, problems=())


def _read_entry(file: YamlFile, key: str, value: object, default_project: str) -> RuleEntry:
    parts, location = split_name(key), file.locate([key])
    if key != "*" and len(parts) not in (2, 3):
        message = f"{key!r} is not a source. Write dataset.table or a glob such as raw.*, with its rules below it."
        return RuleEntry("*", location, problems=(Problem(location, message),))
    entry = RuleEntry(".".join([default_project, *parts] if len(parts) == 2 else parts), location, key=key)
    try:
        rule = validate(SourceRule, value, lambda keys: file.locate([key, *keys]))
        if rule.ready:
            _check_ready(rule.ready, key, file.locate([key, "ready"]), default_project)
    except InvalidFileError as error:
        return replace(entry, problems=error.problems)
    return replace(entry, values={name: getattr(rule, name) for name in rule.model_fields_set})


def _check_ready(ready: Ready, key: str, location: Location, default_project: str) -> None:
    if ready.shard and not _GLOB_CHARACTER.search(key):
        raise InvalidFileError.at(location, f"ready: a shard rule needs a wildcard table, such as {key}_*.")
    if ready.query:
        try:
            analyse(ready.query, location.path, default_project, READY_PARAMETERS)
        except InvalidFileError as error:
            problems = (Problem(location, f"ready: in the query, {each.message}") for each in error.problems)
            raise InvalidFileError(*problems) from None
