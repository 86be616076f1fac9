"""A team's own expectation types: each is a query with named arguments, in expectations/_types/."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from martflow.problems import InvalidFileError, Location, Problem, did_you_mean
from martflow.project.files import YAML_SUFFIXES, find_files, read_text
from martflow.project.models import Locate, Model, validate
from martflow.project.yaml_file import YamlFile, read_json, read_yaml
from martflow.sql.names import TableName, normalized, quoted
from martflow.sql.placeholders import PLACEHOLDER, edit_code, line_comments, only_code, quoted_parts, replace_in_code
from martflow.sql.references import analyse
from martflow.sql.values import literal

TYPES_FOLDER = "expectations/_types"
COMMON_ARGUMENTS = ("mostly", "row_condition", "condition_parser")
"""Every type takes these, as Great Expectations' own do."""
EXIST_IN = "expect_column_values_to_exist_in"
NO_PYTHON = f"martflow runs no Python class of Great Expectations. Write the rule as a query in {TYPES_FOLDER}/."
Kind = Literal["column", "table", "number", "text"]

_QUERY = "unexpected_rows_query"
_NAME = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NOT_IN_A_COLUMN = re.compile(r"""[!"$()*,./;?@\[\\\]^`{}~\x00-\x1f]""")
_STAND_INS = {"column": "c", "table": "d.t", "number": "1", "text": "a"}


class Argument(Model):
    type: Kind
    """What its value is checked and quoted as."""
    default: Any = None
    """Without one, every suite must give the argument."""
    description: str | None = None


def _argument(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


class TypeFile(Model):
    """An expectation type of your own. Suites use it by the name of its file."""

    description: str | None = None
    """What must hold. Shown in results, with each {argument} filled in."""
    arguments: dict[str, Annotated[Argument, BeforeValidator(_argument, json_schema_input_type=Argument | Kind)]] = (
        Field(default_factory=dict)
    )
    """Each is a column, a table, a number or text."""
    unexpected_rows_query: str
    """Gives the rows that break the rule. {batch} is the rows being checked, and each {argument} is quoted for you."""


@dataclass(frozen=True)
class OwnType:
    name: str
    path: str = ""
    """Empty for one that comes with martflow."""
    query: str = ""
    description: str | None = None
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    """Each default is the text that was typed."""
    problems: tuple[Problem, ...] = ()

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each.default if given.get(name) is None else given[name] for name, each in self.arguments.items()}

    def sql(self, given: Mapping[str, Any], locate: Locate) -> str:
        """Its query, with {batch} still in it. `given` is as it was typed. Raises InvalidFileError."""
        if self.problems:
            raise InvalidFileError(*self.problems)
        known, written = [*self.arguments, *COMMON_ARGUMENTS], {"batch": "{batch}"}
        problems = [
            Problem(locate([name]), f"{self.name} has no argument {name!r}.{_hint(name, known)}")
            for name in given
            if name not in known
        ]
        for name, text in self.values(given).items() if not problems else ():
            try:
                written[name] = _as_sql(self.arguments[name].type, text)
            except ValueError as error:
                problems.append(Problem(locate([name]), f"{name}: {error}"))
        if problems:
            raise InvalidFileError(*problems)
        return edit_code(self.query, lambda code: PLACEHOLDER.sub(lambda found: written[found[1]], code))

    def in_words(self, given: Mapping[str, Any]) -> str:
        """It names every argument, since a waiver holds only while the words stay the same."""
        values, description = self.values(given), " ".join((self.description or "").split()).rstrip(".")
        sentence = PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), description)
        values |= {"mostly": given["mostly"]} if given.get("mostly") else {}
        named = PLACEHOLDER.findall(description)
        others = ", ".join(f"{name} {value}" for name, value in values.items() if name not in named)
        return f"{sentence or self.name.replace('_', ' ').capitalize()}{f' ({others})' if others else ''}."


def _hint(name: str, known: list[str]) -> str:
    if name == "severity":
        return " Put it beside `type`."
    return did_you_mean(name, known, cutoff=0.6) or f" It takes {', '.join(known[:-1])}."


def _as_sql(kind: Kind, text: object) -> str:
    """Spaces and brackets keep a value from joining what stands beside it, as -1 would after a minus."""
    if text is None:
        raise ValueError("this argument is required.")
    if not isinstance(text, str):
        raise ValueError(f"expected one {kind}{' in quotes' * (kind == 'text')}, not a {type(text).__name__}.")
    if kind == "text":
        return f" {literal(text, 'STRING')} "
    text = text.strip()
    if kind == "number":
        if not _NUMBER.fullmatch(text):
            raise ValueError(f"{text!r:.80} is not a number. Write it as 1200 or 0.5.")
        return f" ({text}) " if text[0] in "+-" else f" {text} "
    if kind == "table":
        TableName.parse(text, "any").checked()
        return quoted(text.replace("`", ""))
    if not text or _NOT_IN_A_COLUMN.search(text):
        raise ValueError(f"{text!r:.80} is not the name of a column. Give one name, with no quotes or SQL.")
    return quoted(text)


SHIPPED = {
    EXIST_IN: OwnType(
        EXIST_IN,
        query=(
            "SELECT martflow_row.* FROM {batch} AS martflow_row WHERE martflow_row.{column} IS NOT NULL AND NOT EXISTS "
            "(SELECT 1 FROM {table} AS martflow_other WHERE martflow_other.{other_column} = martflow_row.{column})"
        ),
        description="{column} values must exist in {table}.{other_column}",
        arguments={
            "column": Argument(type="column", description="Its NULLs are skipped."),
            "table": Argument(type="table", description="The table that it refers to."),
            "other_column": Argument(type="column", description="The column of that table."),
        },
    )
}


def load_types(root: Path) -> dict[str, OwnType]:
    """By name. A broken file gives a type that carries its problems, and so fails the suites that use it."""
    found: dict[str, OwnType] = {}
    for path in find_files(root, TYPES_FOLDER, (".json", ".sql", *YAML_SUFFIXES)):
        own = OwnType(normalized(path.stem), path.as_posix())
        try:
            if twin := found.get(own.name):
                raise InvalidFileError.at(Location(own.path), f"{twin.path} defines {own.name} too. Keep one.")
            found[own.name] = _read(root, own)
        except InvalidFileError as error:
            found[own.name] = replace(own, problems=error.problems)
    return SHIPPED | found


def _read(root: Path, own: OwnType) -> OwnType:
    at, suffix = Location(own.path), Path(own.path).suffix.lower()
    if suffix == ".sql":
        raise InvalidFileError.at(at, f"a type is one .yml file. Put this query in {own.name}.yml, under {_QUERY}.")
    if not _NAME.fullmatch(own.name):
        raise InvalidFileError.at(at, "a type is named after its file, in letters, digits and _. Rename it.")
    file = (read_json if suffix == ".json" else read_yaml)(root, own.path)
    read = validate(TypeFile, file.data, file.locate)
    typed = {normalized(name.strip()): each for name, each in (file.as_text([]).get("arguments") or {}).items()}
    arguments = {
        name: each.model_copy(update={"default": None if each.default is None else typed[normalized(name)]["default"]})
        for name, each in read.arguments.items()
    }
    own = replace(own, query=read.unexpected_rows_query, description=read.description, arguments=arguments)
    faults = [
        Problem(file.locate([_QUERY]), f"{_QUERY}: {each}") for each in _query_faults(own, read_text(root, own.path))
    ]
    if problems := faults or list(_argument_problems(own, file)):
        raise InvalidFileError(*problems)
    sql = own.sql({name: _STAND_INS[each.type] for name, each in arguments.items()}, file.locate)
    try:
        analyse(replace_in_code(sql, "{batch}", "`d.batch`"), own.path, "any")
    except InvalidFileError as error:
        raise InvalidFileError.at(file.locate([_QUERY]), f"{_QUERY}: {error.problems[0].message}") from None
    return own


def _query_faults(own: OwnType, file_text: str) -> Iterator[str]:
    known, code = ["batch", *own.arguments], only_code(own.query)
    for comment in line_comments(own.query):
        if comment.strip() not in file_text and " ".join(comment.split()) in " ".join(file_text.split()):
            yield "YAML joins these lines, so a comment would swallow the SQL after it. Start the query with |."
            return
    if re.search(r"[{}]", PLACEHOLDER.sub("", code)):
        yield "write an argument as {name}, in single braces. Templates are not expanded."
        return
    in_quotes = [name for part in quoted_parts(own.query) for name in PLACEHOLDER.findall(part) if name in known]
    for name in dict.fromkeys(in_quotes):
        yield f"{{{name}}} stands in quotes. Remove them: martflow quotes each argument itself."
    for name in dict.fromkeys(PLACEHOLDER.findall(code)):
        if name not in known:
            yield f"there is no argument {name}.{did_you_mean(name, known) or ' Add it under arguments.'}"
    if "batch" not in (*PLACEHOLDER.findall(code), *in_quotes):
        yield "it does not read {batch}, so it would check nothing."


def _argument_problems(own: OwnType, file: YamlFile) -> Iterator[Problem]:
    used = PLACEHOLDER.findall(only_code(own.query))
    for name, argument in own.arguments.items():
        at = file.locate(["arguments", name])
        if name in ("batch", *COMMON_ARGUMENTS):
            yield Problem(at, f"every type has {name} already. Give this argument another name.")
        elif name not in used:
            yield Problem(
                at, f"the query does not use {{{name}}}, so its value would be ignored. Use it, or remove it."
            )
        elif argument.default is not None:
            try:
                _as_sql(argument.type, argument.default)
            except ValueError as error:
                yield Problem(file.locate(["arguments", name, "default"]), f"default: {error}")
