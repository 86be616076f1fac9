"""Finds the files in data/ that look like seeds. Only the local target reads them, so production ignores each edit."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from martflow.problems import Location, Problem, WarehouseError
from martflow.project.project import Project, Source
from martflow.project.seeds import MAX_SEED_BYTES, is_seed
from martflow.project.settings_files import SQL_FOLDER
from martflow.review.sources import LocalSources
from martflow.sql.names import TableName
from martflow.warehouse.protocol import TableInfo

_Describe = Callable[[TableName], TableInfo | None]
_SAY_THAT_IT_IS_LOADED = {"ready", "wait", "date_column", "optional"}
_MOMENTS = ("DATE", "DATETIME", "TIMESTAMP")


def warnings(project: Project, describe: _Describe) -> Iterator[Problem]:
    with LocalSources(project) as local:
        for node, source in project.sources.items():
            for path in filter(is_seed, local.data.paths(source.name)[1]):
                with suppress(OSError, WarehouseError):  # The dry runs report a table that cannot be described.
                    if (project.root / path).stat().st_size <= MAX_SEED_BYTES and _fits(project, source, describe):
                        yield Problem(Location(path), _advice(project, node, source.name))


def _fits(project: Project, source: Source, describe: _Describe) -> bool:
    """The file of a table that something loads is only a sample. Such a table has a rule, or dated rows."""
    name, rule = source.name, source.rule
    if (info := describe(name)) is None:
        return not rule.wait
    if rule.model_fields_set & _SAY_THAT_IT_IS_LOADED or info.is_view:
        return False
    among_marts = any(
        (each.name.project, each.name.dataset) == (name.project, name.dataset) for each in project.marts.values()
    )
    return among_marts or not any(field.type in _MOMENTS for field in info.fields)


def _advice(project: Project, node: str, name: TableName) -> str:
    place = f"{SQL_FOLDER}/{name.dataset}/{name.table}.csv"
    setting = (
        "" if name.project == project.settings.project else f", with `project: {name.project}` in a .yml beside it"
    )
    return (
        f"production does not read this file, so no edit of it reaches {project.label(node)}. If it holds all the "
        f"table's rows, move it to {place}{setting}, which makes it a seed. If it is a sample of a table that "
        f"something else loads, give that a `ready` rule in {SQL_FOLDER}/_sources.yml."
    )
