"""Gets descriptions to a warehouse that keeps them. They decide no row, so they never cause a build."""

import logging
from dataclasses import replace

from martflow.project.column_settings import Column
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.run.stored import Stored
from martflow.sql.names import TableName
from martflow.warehouse.descriptions import digest_of, given_by
from martflow.warehouse.protocol import Describer, TableInfo, Warehouse
from martflow.warehouse.stop import Stop


def described(stored: Stored, node: str) -> Mart:
    """The mart with the descriptions that it inherits, and with the digests of those that martflow gave it last."""
    mart = stored.project.marts[node]
    if not isinstance(stored.warehouse, Describer):
        return mart
    names = filter(None, [mart.name, mart.former_name])
    earlier = next(filter(None, (stored.notes.get(_note(name), frozenset[str]) for name in names)), frozenset[str]())
    return replace(mart if mart.function else _with_inherited(stored.project, node), described=earlier)


def remember_descriptions(stored: Stored, node: str) -> None:
    """Once they are published. They go into a note, since a wide table's would not fit into its labels."""
    if not isinstance(stored.warehouse, Describer):
        return
    mart = described(stored, node)
    digests = sorted(digest_of(path, text) for path, text in given_by(mart).items())
    if digests or mart.described:
        stored.notes.set(_note(mart.name), digests)


def _note(name: TableName) -> str:
    return f"descriptions of {name}"


def _with_inherited(project: Project, node: str) -> Mart:
    mart = project.marts[node]
    try:
        descriptions, columns = project.columns.descriptions(node), dict(mart.settings.columns)
    except Exception:  # SQL that BigQuery takes must be built, even if its columns cannot be followed.
        logging.getLogger(__name__).warning("%s inherits no descriptions.", mart.label, exc_info=True)
        return mart
    for path, description in descriptions.items():
        if description.given_by.node != node:
            name = next((each for each in columns if each.lower() == ".".join(path)), ".".join(path))
            columns[name] = columns.get(name, Column()).model_copy(update={"description": description.text})
    return replace(mart, settings=mart.settings.model_copy(update={"columns": columns}))


def redescribe_function(warehouse: Warehouse, function: Mart, info: TableInfo | None, stop: Stop) -> None:
    """For one whose SQL is unchanged. A table's descriptions go with its labels, which every run sets."""
    held = info.descriptions.get((), "") if info else ""
    wanted = function.settings.description or ("" if digest_of((), held) in function.described else held)
    if isinstance(warehouse, Describer) and info and info.stamp and wanted != held:
        warehouse.redescribe_function(function, info.stamp, stop)
