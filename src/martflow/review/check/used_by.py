"""Warns of a change that takes a mart, or one of its columns, from its outside readers.

A removed mart's .yml goes with it, so its readers are looked up where the change is not yet: in git and the warehouse.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from martflow.problems import CannotStartError, Location, Problem, WarehouseError, listed
from martflow.project.changes import write_base
from martflow.project.project import Project, load_project
from martflow.project.settings_files import SQL_FOLDER
from martflow.review.flow import Flow
from martflow.run.outside_readers import readers_when_built
from martflow.sql.fields import of_fields
from martflow.sql.names import TableName
from martflow.sql.types import Type, unknown
from martflow.warehouse.notes import Notes
from martflow.warehouse.protocol import Warehouse
from martflow.warehouse.stop import Stop


class Earlier(NamedTuple):
    """A mart before the change."""

    name: TableName
    readers: Collection[str]
    shape: Type


def in_git(project: Project, flow: Flow, ref: str | None) -> list[Earlier]:
    """As the files stood where this branch left `ref`, or by default the main branch."""
    with TemporaryDirectory(prefix="martflow-") as folder:
        if not write_base(project.root, ref, Path(folder), if_it_has="used_by"):
            return []
        try:
            base = load_project(Path(folder))
        except CannotStartError:
            return []  # Its settings were broken, so nothing was built from it.
        used = [node for node, mart in base.marts.items() if mart.used_by]
        before = Flow(base, flow.shape_of)
        for mart in before.parents_first(base.graph.with_ancestors(used)):
            before.add(mart)
    marts = (base.marts[node] for node in used)
    return [Earlier(mart.name, list(map(str, mart.used_by)), before.shape_of(mart.name)) for mart in marts]


def worth_a_look(project: Project, built: Iterable[TableName]) -> list[TableName]:
    """The tables of marts that have outside readers, or that are gone and may have had some."""
    return [name for name in built if (mart := project.marts.get(str(name))) is None or mart.used_by]


def in_the_warehouse(warehouse: Warehouse, tables: Iterable[TableName]) -> Iterator[Earlier]:
    notes = Notes(warehouse, Stop())
    for name in tables:
        readers, shape = list[str](), unknown()
        with suppress(WarehouseError):  # Whoever checks need not have access to martflow's own dataset.
            info = warehouse.describe(name, Stop())
            shape = of_fields(info.fields) if info else shape
            readers = readers_when_built(notes, name)
        yield Earlier(name, readers, shape)


def warnings(project: Project, flow: Flow, earlier: Iterable[Earlier]) -> Iterator[Problem]:
    for before in earlier:
        label, mart = project.label(str(before.name)), project.marts.get(str(before.name))
        readers = listed(sorted({*before.readers, *map(str, mart.used_by if mart else ())}))
        if not readers:
            continue
        if mart is None:
            yield from _of_a_removed_mart(project, before.name, readers)
            continue
        for column in () if mart.function else _lost_columns(before.shape, flow.shape_of(mart.name)):
            message = f"{label} loses the column {column}, and is used by {readers}. Check that they do without it."
            yield Problem(Location(mart.path), message)


def _of_a_removed_mart(project: Project, name: TableName, readers: str) -> Iterator[Problem]:
    label = project.label(str(name))
    if heir := next((mart for mart in project.marts.values() if mart.former_name == name), None):
        message = f"{label} is no longer built, and was used by {readers}. Point them at {heir.label}."
        yield Problem(heir.places["renamed_from"], message)
    elif not project.source_rules.names_exactly(name):
        message = f"the mart {label} is removed, and was used by {readers}. Move them before its table goes stale."
        yield Problem(Location(SQL_FOLDER), message)


def _lost_columns(before: Type, after: Type) -> Iterator[str]:
    """Fields of structs too. Columns that are unknown now count as kept."""
    before, after = (each.element if each.name == "ARRAY" else each for each in (before, after))
    for name, member in before.members:
        if name and (kept := after.member(name)):
            yield from (f"{name}.{field}" for field in _lost_columns(member, kept))
        elif name:
            yield name
