"""martflow's public Python interface: its Prefect flows.

Imported in the folder of a project that has a `name`, the flows carry it, and so its deployments are its own.
"""

from pathlib import Path

from martflow.orchestration import flow as _building
from martflow.orchestration import watchdog as _watching
from martflow.orchestration.revisions import report_revision
from martflow.project.settings import names_around

__all__ = ["backfill", "build_marts", "watchdog"]

_names = names_around(Path.cwd())
backfill, build_marts, watchdog = (
    each.with_options(name=_names.flow(each.name), on_running=[*each.on_running_hooks, report_revision])
    for each in (_building.backfill, _building.build_marts, _watching.watchdog)
)
