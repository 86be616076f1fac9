"""The format of a unit-test file."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from martflow.problems import InvalidFileError, Location, Problem, did_you_mean, listed
from martflow.project.column_settings import ColumnType
from martflow.project.files import YAML_SUFFIXES, find_files
from martflow.project.functions import inlined
from martflow.project.marts import Mart
from martflow.project.models import Model, validate
from martflow.project.project import Project
from martflow.project.yaml_file import YamlFile, read_yaml
from martflow.sql.names import TableName, normalized

FOLDER = "tests/marts"
Rows = tuple[dict[str, Any], ...]


def _day(value: object) -> date:
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"{str(value)!r} is not a date. Write it as 2025-01-31.") from None


class UnitTest(Model):
    name: Annotated[str, Field(min_length=1)]
    """What the test shows, as a sentence."""
    run_date: Annotated[date, BeforeValidator(_day)] | None = None
    """@run_date. Required if the mart uses it."""
    given: dict[str, Rows] = Field(default_factory=dict)
    """Rows for tables that the mart reads. A column that is left out is NULL, and a table that is left out is empty."""
    types: dict[str, dict[str, ColumnType]] = Field(default_factory=dict)
    """For a table whose schema martflow does not have: the types that its given values do not show."""
    expect: Rows
    """All the rows of the result. Only the columns named here are compared."""
    ordered: StrictBool = False
    """The rows must come in this order."""


class UnitTestFile(Model):
    """Unit tests of one mart."""

    mart: str | None = None
    """As table or dataset.table. By default, the file's name."""
    tests: tuple[UnitTest, ...]


@dataclass(frozen=True)
class Case:
    mart: Mart
    test: UnitTest
    file: YamlFile
    index: int

    def locate(self, *keys: str | int) -> Location:
        return self.file.locate(["tests", self.index, *keys])

    def rows(self, *keys: str) -> list[dict[str, Any]]:
        return list(self.file.as_written(["tests", self.index, *keys]))

    def table(self, written: str) -> TableName | None:
        """The table that a key of `given` names, if the mart reads it."""
        if "." not in written:
            shards = [TableName(read.project, read.dataset, written) for read in self.mart.reads]
            found = {name for name in shards if any(read.matches(name) for read in self.mart.reads)}
            return found.pop() if len(found) == 1 else None
        try:
            name = TableName.parse(written, self.mart.default_project)
        except ValueError:
            return None
        return name if any(read.matches(name) for read in self.mart.reads) else None


def load_cases(project: Project) -> tuple[list[Case], list[Problem]]:
    """The tests that can run, and the mistakes of the others."""
    cases: list[Case] = []
    problems: list[Problem] = []
    for path in find_files(project.root, FOLDER, YAML_SUFFIXES):
        try:
            found = _read(project, path.as_posix())
        except InvalidFileError as error:
            problems += error.problems
            continue
        for case in found:
            mistakes = list(_mistakes(case, found))
            problems += mistakes
            cases += [] if mistakes else [case]
    return cases, problems


def _read(project: Project, path: str) -> list[Case]:
    file = read_yaml(project.root, path)
    content = validate(UnitTestFile, file.data, file.locate)
    if not content.tests:
        raise InvalidFileError.at(file.locate(["tests"]), "there are no tests here. Add one, or remove the file.")
    mart = _mart(project, normalized(content.mart or PurePosixPath(path).stem), file.locate(["mart"]))
    return [Case(mart, test, file, index) for index, test in enumerate(content.tests)]


def _mart(project: Project, written: str, location: Location) -> Mart:
    marts = (mart for mart in project.marts.values() if not mart.function)
    found = [inlined(mart, project.marts) for mart in marts if written in mart.name.spellings(written)]
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(f"`mart: {project.label(str(mart.name))}`" for mart in found)
        raise InvalidFileError.at(location, f"several marts are named {written}. Write {choices}.")
    hint = did_you_mean(written, (name for mart in project.marts.values() for name in mart.name.spellings(written)))
    raise InvalidFileError.at(location, f"no mart {written}.{hint or ' Name the file after its mart, or set `mart`.'}")


def _mistakes(case: Case, neighbours: list[Case]) -> Iterator[Problem]:
    test, mart = case.test, case.mart
    if any(other.test.name == test.name for other in neighbours[: case.index]):
        yield Problem(case.locate("name"), "another test in this file has this name. Rename one.")
    if mart.uses_run_date and not test.run_date:
        yield Problem(case.locate(), "the mart uses @run_date. Give the test one, as in `run_date: 2025-01-31`.")
    if test.expect and not any(test.expect):
        yield Problem(case.locate("expect"), "these rows name no column, so no value could fail. Name at least one.")
    if not test.expect and mart.reads and not any(test.given.values()):
        message = "no rows from no rows is a test that cannot fail. Give a row that the mart must leave out."
        yield Problem(case.locate("expect"), message)
    reads = sorted(name.short(mart.default_project) for name in mart.reads)
    for key, tables in (("given", test.given), ("types", test.types)) if not mart.problems else ():
        seen = set()
        for written in tables:
            name = case.table(written)
            if name is None:
                hint = did_you_mean(written, reads) or f" It reads {listed(reads) or 'no table'}."
                yield Problem(case.locate(key, written), f"the mart does not read {written}.{hint}")
            elif name.is_wildcard and key == "given":
                shard = f"{written.removesuffix('*')}{test.run_date or date(2025, 1, 31):%Y%m%d}"
                yield Problem(case.locate(key, written), f"give the rows of each shard under its name, as in {shard}.")
            elif name in seen:
                yield Problem(case.locate(key, written), f"{written} is listed twice, under two spellings. Keep one.")
            seen.add(name)
