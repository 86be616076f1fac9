"""Runs each test: fills the mart's parents, runs its query, and compares."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from martflow.problems import InvalidFileError, Problem, WarehouseError, closest, listed
from martflow.project.project import Project
from martflow.project.selectors import select_nodes
from martflow.review.sources import LocalSources
from martflow.review.unit_tests.diff import Diff, as_stored, compare
from martflow.review.unit_tests.files import Case, load_cases
from martflow.review.unit_tests.inputs import ANY_DAY, Columns, Schemas, with_unnamed_columns
from martflow.review.unit_tests.scratch import Row, Scratch
from martflow.review.unit_tests.values import BadValueError, read_row
from martflow.sql import days
from martflow.sql.fields import Field, find_field
from martflow.sql.names import TableName


@dataclass(frozen=True)
class Result:
    case: Case
    diff: Diff | None = None
    """None if the test could not be run."""
    problems: tuple[Problem, ...] = ()

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        return "error" if self.diff is None else "failed" if self.diff else "passed"

    def to_json(self) -> dict[str, object]:
        at, diff = self.case.locate(), self.diff
        return {
            "mart": str(self.case.mart.name),
            "name": self.case.test.name,
            "path": at.path,
            "line": at.line,
            "status": self.status,
            "message": str(diff) if diff else "\n".join(map(str, self.problems)),
            "missing": diff.missing if diff else [],
            "unexpected": diff.unexpected if diff else [],
        }


def run_unit_tests(project: Project, select: Sequence[str] = ()) -> tuple[list[Result], list[Problem]]:
    """The results, and every mistake that kept a test from running."""
    selected = select_nodes(project, select) if select else project.marts.keys()
    cases, problems = load_cases(project)
    with LocalSources(project) as sources, closing(Scratch()) as empty:
        schemas = Schemas(project, sources, empty)
        results = [_result(project, case, schemas) for case in cases if str(case.mart.name) in selected]
    return results, sorted({*problems, *sources.problems, *(each for result in results for each in result.problems)})


def _result(project: Project, case: Case, schemas: Schemas) -> Result:
    if case.mart.problems:
        return Result(case, problems=case.mart.problems)
    columns = _input_columns(case, schemas)
    try:
        with closing(Scratch()) as scratch:
            _fill(scratch, project, case, schemas, columns)
            fields, rows = scratch.run(case.mart, case.test.run_date or ANY_DAY)
        return Result(case, _compared(case, fields, rows))
    except InvalidFileError as error:
        return Result(case, problems=error.problems)
    except WarehouseError as error:
        guessed = [project.label(str(name)) for name, each in columns.items() if each.guessed]
        hint = f" The types of {listed(guessed)} were guessed; a test sets them under `types`." if guessed else ""
        return Result(case, problems=(Problem(error.at or case.locate(), error.message + hint),))


def _keys_for(case: Case, read: TableName, written: Sequence[str]) -> dict[TableName, str]:
    return {name: key for key in written if (name := case.table(key)) and read.matches(name)}


def _input_columns(case: Case, schemas: Schemas) -> dict[TableName, Columns]:
    columns, test = {}, case.test
    for read in case.mart.reads:
        if not read.is_metadata:
            rows = [row for key in _keys_for(case, read, list(test.given)).values() for row in case.rows("given", key)]
            types = [test.types[key] for key in _keys_for(case, read, list(test.types)).values()]
            columns[read] = schemas.columns(read, rows, {name: kind for each in types for name, kind in each.items()})
    return with_unnamed_columns(case.mart, columns)


def _fill(scratch: Scratch, project: Project, case: Case, schemas: Schemas, columns: dict[TableName, Columns]) -> None:
    problems: list[Problem] = []
    for read, table in columns.items():
        fields = table.fields or (Field("_", "STRING"),)
        given = _keys_for(case, read, list(case.test.given))
        if not given:
            scratch.put(schemas.stand_in(read, case.test.run_date or ANY_DAY), fields)
        for name, key in given.items():
            rows = _typed_rows(case, ("given", key), fields, key, problems)
            problems += _likely_typos(case, key, fields) if table.is_open else ()
            scratch.put(name, fields, _earlier(project, case, fields, rows) if name == case.mart.name else rows)
    if problems:
        raise InvalidFileError(*problems)


def _typed_rows(
    case: Case, keys: tuple[str, ...], fields: Sequence[Field], label: str, problems: list[Problem]
) -> list[Row]:
    rows = []
    for index, row in enumerate(case.rows(*keys)):
        try:
            rows.append(read_row(row, fields, label, [*keys, index]))
        except BadValueError as error:
            problems.append(Problem(case.locate(*error.keys), str(error)))
    return rows


def _likely_typos(case: Case, key: str, fields: Sequence[Field]) -> Iterator[Problem]:
    """With no schema to go by: a name that the SQL lacks, and that resembles one which it reads and no row gives."""
    rows = case.rows("given", key)
    left_out = [
        each.name for each in fields if not any(name.lower() == each.name.lower() for row in rows for name in row)
    ]
    for index, row in enumerate(rows):
        for name in row:
            if name.lower() not in case.mart.sql.lower() and (meant := closest(name, left_out, cutoff=0.8)):
                yield Problem(
                    case.locate("given", key, index, name), f"the mart reads no {name}. Did you mean {meant}?"
                )


def _earlier(project: Project, case: Case, fields: Sequence[Field], rows: list[Row]) -> list[Row]:
    """As in a run, a partition mart sees only its rows from before the days that it replaces."""
    settings, run_date = case.mart.settings, case.test.run_date
    if (
        not case.mart.mode.is_partitioned
        or not run_date
        or not rows
        or not find_field(fields, settings.partition_by or "")
    ):
        return rows
    field = days.date_field(fields, settings.partition_by or "", "partition_by")
    first = case.mart.mode.days_of(run_date)[0]
    start = days.window_of(field, first, first, project.settings.zone).start
    return [row for row in rows if row[field.name] is not None and row[field.name] < start]


def _compared(case: Case, fields: Sequence[Field], rows: Sequence[Row]) -> Diff:
    problems: list[Problem] = []
    expected = _typed_rows(case, ("expect",), fields, "the result", problems)
    if problems:
        raise InvalidFileError(*problems)
    named = {name.lower() for row in case.rows("expect") for name in row}
    compared = [each for each in fields if each.name.lower() in named or not named]
    return compare(
        [{each.name: row[each.name] for each in compared} for row in expected],
        [{each.name: as_stored(row[each.name], each) for each in compared} for row in rows],
        case.test.ordered,
    )
