"""Gets descriptions to a warehouse that keeps them. They decide no row, so they never cause a build."""

import logging
from dataclasses import replace

from martflow.project.column_settings import Column
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.warehouse.protocol import Describer, TableInfo, Warehouse
from martflow.warehouse.stop import Stop


def with_inherited_descriptions(project: Project, warehouse: Warehouse, node: str) -> Mart:
    """The mart as if its own settings gave them."""
    mart = project.marts[node]
    if mart.function or not isinstance(warehouse, Describer):
        return mart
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
    wanted = function.settings.description
    if isinstance(warehouse, Describer) and info and info.stamp and wanted not in (None, "", info.descriptions.get(())):
        warehouse.redescribe_function(function, info.stamp, stop)
