"""Publishes a view that has a suite."""

from dataclasses import replace
from datetime import date

from martflow.project.marts import Mart
from martflow.run.mart_build import MartBuild
from martflow.run.mart_task import MartTask
from martflow.state.receipts import Stamp
from martflow.warehouse.protocol import TableInfo


def publish_view(
    task: MartTask, build: MartBuild, query: Mart, stamp: Stamp, info: TableInfo | None, day: date
) -> None:
    """A new definition is checked under another name first. One that is in place already is checked as it stands."""
    unchecked, held = replace(build, validate=None), task.run.stored.stamp(task.node)
    if info and info.is_view and held and (held.definition, held.lineage) == (stamp.definition, stamp.lineage):
        unchecked.replace_all(query, stamp, info)  # Its columns follow those of its parents.
        task.validate(None, day)
        return
    staged = build.stage(query, day)
    task.validate(staged, day)
    unchecked.replace_all(query, stamp, info)
    build.warehouse.discard(staged)
    task.run.stored.rejections.clear_shown(task.node)
