"""A target with `write_to`: where its tables go, and that none of them is production's.

A sandbox lies over production: a mart is read from it only while it holds that mart. `warehouse/sandbox.py` finds those
marts, and `placement.py` replaces their names in SQL. `run/sandbox_tables.py` makes the clones and views that a step
needs. `record/sandbox.py` joins the two records, so that planning and `status` need not know of sandboxes.
"""

import getpass
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from martflow.problems import CannotStartError
from martflow.project.project import Project
from martflow.sql.names import TableName

_RECORD_TABLES = r"runs|node_outcomes|validation_results|changes|ledger[_-].*|check_.*"


@dataclass
class Sandbox:
    pattern: str
    """With the user filled in."""
    lifetime: timedelta
    held: dict[TableName, str] = field(default_factory=dict)
    """The marts that are read from the sandbox, each with the lineage that it was built with."""
    list_tables: Callable[[str, str], Sequence[TableName]] = lambda project, dataset: ()
    """Of a dataset. A wildcard is replaced by the tables that it matches."""

    def table(self, name: TableName) -> TableName:
        project, _, dataset = self.pattern.replace("{dataset}", name.dataset).rpartition(".")
        return TableName(project or name.project, dataset, name.table)


def known_user() -> str | None:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("MARTFLOW_USER") or getpass.getuser()
    return None


def sandbox_of(project: Project, target_name: str) -> Sandbox | None:
    """None for a target that writes production. Raises CannotStartError for a pattern that is not safe."""
    target = project.settings.find_target(target_name)
    if target.write_to is None:
        return None
    pattern = target.write_to.replace("{user}", _user()) if "{user}" in target.write_to else target.write_to
    sandbox = Sandbox(pattern, timedelta(days=target.expiration_days))
    if fault := next(_faults(project, sandbox), None):
        raise CannotStartError(f'the target {target_name} has write_to = "{target.write_to}", which {fault}')
    return sandbox


def _user() -> str:
    """As a part of a dataset's name. A digest keeps apart the names that lose characters, as a.b and a-b do."""
    if not (user := (known_user() or "").strip().lower()):
        raise CannotStartError("a sandbox is named after its user, and there is no login name. Set MARTFLOW_USER.")
    allowed = re.sub(r"[^a-z0-9_]+", "_", user).strip("_")
    return user if allowed == user else f"{allowed or 'user'}_{hashlib.sha256(os.fsencode(user)).hexdigest()[:6]}"


def _faults(project: Project, sandbox: Sandbox) -> Iterator[str]:
    """Names are compared without case, as DuckDB and some of BigQuery's datasets do."""
    settings, label = project.settings, project.label
    own = [TableName(settings.project, each, "*") for each in (settings.record_dataset, settings.staging_dataset)]
    marts = [mart.name for mart in project.marts.values()]
    production = {f"{each.project}.{each.dataset}".lower() for each in (*project.tables.values(), *own)}
    taken: dict[str, TableName] = {}
    for name in (*marts, *own):
        table = sandbox.table(name)
        if (dataset := f"{table.project}.{table.dataset}").lower() in production:
            yield (
                f"puts {label(str(name))} in production's dataset {dataset}. "
                'Name datasets of its own, as "{user}_{dataset}" does.'
            )
        rival = taken.setdefault(str(table).lower(), name)
        if name in marts and str(rival).lower() != str(name).lower():
            yield f"puts both {label(str(rival))} and {label(str(name))} in {table}. Add {{dataset}} to it."
    record = sandbox.table(own[0])
    for name in marts:
        if record.matches(sandbox.table(name)) and re.fullmatch(_RECORD_TABLES, name.table.lower()):
            yield f"puts {label(str(name))} where a table of the run record belongs. Add {{dataset}} to it."
