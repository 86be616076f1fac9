"""Checks the columns that settings, suites and readiness rules name, against those their table will have."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from martflow.problems import InvalidFileError, Location, Problem, suggestion
from martflow.project.marts import Mart
from martflow.project.models import KeyPath
from martflow.project.project import Project, Source
from martflow.project.source_rules import READY_PARAMETERS
from martflow.project.suites import Entry, with_batch
from martflow.project.validations import Validation
from martflow.project.yaml_file import read_yaml
from martflow.review.check import limits
from martflow.review.flow import Flow
from martflow.sql.days import DATE_TYPES
from martflow.sql.fields import as_field
from martflow.sql.references import analyse
from martflow.sql.types import NULL, UNKNOWN, Type

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list", "column_set")


def problems(project: Project, flow: Flow) -> Iterator[Problem]:
    for faults in flow.unstorable.values():
        yield from faults
    for mart in project.marts.values():
        yield from of_mart(project, mart, flow)
    for validation in project.validations.values():
        yield from _of_suite(project, validation, flow)
    for source in project.sources.values():
        yield from _of_rule(project, source, flow)


def _fault(shape: Type, column: str, label: str, needs_date: bool = False) -> str | None:
    found = shape.member(column)
    if found is None:
        return f"no column {column} in {label}.{suggestion(column, shape.names)}"
    if needs_date and found.name not in DATE_TYPES and found not in (UNKNOWN, NULL):
        spelled = field.declared_type if (field := as_field(column, found)) else found.name
        return f"{column} is {spelled}, not a DATE, DATETIME or TIMESTAMP."
    return None


def of_mart(project: Project, mart: Mart, flow: Flow) -> Iterator[Problem]:
    settings, label, shape = mart.settings, project.label(str(mart.name)), flow.shape_of(mart.name)
    yield from limits.of_query(mart, shape)
    yield from limits.of_recursion(mart.sql, mart.path, is_function=bool(mart.function))
    named: list[tuple[KeyPath, str]] = [(["partition_by"], settings.partition_by)] if settings.partition_by else []
    named += (
        ([key, index], name)
        for key in ("cluster_by", "unique_key")
        for index, name in enumerate(getattr(settings, key))
    )
    for keys, column in named:
        if fault := _fault(shape, column, label, needs_date=keys[0] == "partition_by" and not settings.partition_range):
            yield Problem(_setting_at(project, mart, keys), f"{keys[0]}: {fault}")
    for keys, fault in limits.of_settings(mart, shape):
        yield Problem(_setting_at(project, mart, keys), f"{keys[0]}: {fault}")


def _setting_at(project: Project, mart: Mart, keys: KeyPath) -> Location:
    with suppress(InvalidFileError, KeyError):
        return read_yaml(project.root, mart.places[str(keys[0])].path).locate(keys)
    return Location(mart.path)


def _of_suite(project: Project, validation: Validation, flow: Flow) -> Iterator[Problem]:
    if validation.is_check and not validation.sql:
        return
    yield from limits.of_recursion(validation.sql or "", validation.query_path or validation.path)
    shape = flow.shape_of(validation.table)
    label = f"the result of {validation.query_path}" if validation.is_check else project.label(str(validation.table))
    for entry in validation.entries:
        if entry.index == 0:
            yield from _of_suite_keys(
                entry, shape, label, is_key_used=entry.file is validation.file or not validation.suite.key
            )
        locate = partial(entry.locate, "kwargs")
        faults = [(keys, _fault(shape, column, label)) for keys, column in _columns_of(entry)]
        yield from (Problem(locate(*keys), f"{keys[0]}: {fault}") for keys, fault in faults if fault)
        for argument, sql in entry.queries():
            yield from _of_query(project, with_batch(sql, f"`{validation.table}`"), argument, locate, flow)
        if not validation.problems and not any(fault for _, fault in faults):
            yield from _of_types(
                project, entry, shape, "" if entry.file is validation.file else f" It is about {label}."
            )


def _of_suite_keys(entry: Entry, shape: Type, label: str, is_key_used: bool) -> Iterator[Problem]:
    column = entry.suite.date_column or ""
    is_pseudo = column.upper().startswith(("_PARTITION", "_TABLE_SUFFIX"))
    if column and not is_pseudo and (fault := _fault(shape, column, label, needs_date=True)):
        yield Problem(entry.file.locate(["date_column"]), f"date_column: {fault}")
    for index, name in enumerate(entry.suite.key if is_key_used else ()):
        if fault := _fault(shape, name, label):
            yield Problem(entry.file.locate(["key", index]), f"key: {fault}")


def _of_types(project: Project, entry: Entry, shape: Type, about: str) -> Iterator[Problem]:
    from martflow.validation.conversions import type_fault

    if fault := type_fault(
        entry, [field for member in shape.members if (field := as_field(*member))], project.settings.zone
    ):
        yield Problem(entry.locate(*fault.keys), f"{fault}{about}")


def _columns_of(entry: Entry) -> Iterator[tuple[KeyPath, str]]:
    """Only the query of a team's own type tells which table each of its columns is of."""
    expectation = entry.expectation
    for argument in () if entry.own_type else _COLUMN_ARGUMENTS:
        value = expectation.kwargs.get(argument)
        if isinstance(value, str):
            yield [argument], value
        elif isinstance(value, list):
            yield from (((argument, index), each) for index, each in enumerate(value) if isinstance(each, str))
    condition = expectation.kwargs.get("row_condition")
    if isinstance(condition, str) and (found := re.match(r'\s*col\("([^"]+)"\)', condition)):
        yield ["row_condition"], found[1]


def _of_query(project: Project, sql: str, key: str, locate: Callable[[str], Location], flow: Flow) -> Iterator[Problem]:
    with suppress(InvalidFileError):  # The project has these problems already.
        analysed = analyse(sql, key, project.settings.project, READY_PARAMETERS)
        found = [*flow.trace(analysed, sql, key).problems, *limits.of_recursion(sql, key)]
        yield from (Problem(locate(key), f"{key}: {each.message}") for each in found)


def _of_rule(project: Project, source: Source, flow: Flow) -> Iterator[Problem]:
    if not (ready := source.rule.ready):
        return
    location = project.source_rules.place_of_ready(source.rule)
    label = project.label(str(source.name))
    is_pseudo = ready.column and ready.column.upper().startswith("_PARTITION")
    if ready.column and not is_pseudo and (fault := _fault(flow.shape_of(source.name), ready.column, label, True)):
        yield Problem(location, f"ready: {fault}")
    if ready.query:
        yield from _of_query(project, ready.query, "ready", lambda _: location, flow)
