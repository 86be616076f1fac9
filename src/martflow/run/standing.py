"""What is out of date when a run ends."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import NamedTuple

from martflow.planning.disclosure import without_values
from martflow.problems import CannotStartError, WarehouseError
from martflow.run.stored import Stored
from martflow.state.survey import Survey
from martflow.state.verdicts import MartState
from martflow.warehouse.stop import StoppedError


class Read(NamedTuple):
    """A table that a run in a sandbox read as it stood."""

    node: str
    is_in_the_sandbox: bool
    written_at: datetime | None = None
    run_date: date | None = None
    has_older_sql: bool = False
    """Than the files have, for it or for a mart above it."""


@dataclass(frozen=True)
class Standing:
    states: Mapping[str, MartState] = field(default_factory=dict)
    """Parents first."""
    failure: str | None = None
    """Why there are none."""
    changed_sources: Mapping[str, list[str]] = field(default_factory=dict)
    """Each with the marts that read it before it changed, and that the run left alone."""
    warnings: Sequence[str] = ()
    reads: Sequence[Read] = ()
    cautions: Sequence[str] = ()
    """These two are of a sandbox."""


def standing_of(stored: Stored, selected: Collection[str], left_alone: Collection[str] = ()) -> Standing | None:
    """Of the selected marts, and all that are above or below them. None if the run is stopped."""
    project = stored.project
    stored.asked_through = None
    stored.focus = stored.focus and replace(stored.focus, hashes=False, named=range(0), reloaded=())
    for node in (*project.marts, *(source for mart in left_alone for source in stored.inputs.sources(mart))):
        stored.tables.forget(node)
    try:
        stored.stop.check()
        survey = Survey(stored)
        below = project.graph.with_descendants(project.marts.keys() & set(selected))
        states = survey.states(project.graph.with_ancestors(below) & project.marts.keys())
        changed = _changed_sources(survey, stored, left_alone)
        return Standing(states, changed_sources=changed, warnings=stored.warnings())
    except StoppedError:
        return None
    except (WarehouseError, CannotStartError) as error:
        return Standing(failure=without_values(error))


def _changed_sources(survey: Survey, stored: Stored, marts: Collection[str]) -> dict[str, list[str]]:
    """A stamp holds one digest of all its sources, so their times tell which of them it was."""
    changed: dict[str, list[str]] = {}
    for mart in sorted(marts):
        state, sources = survey.state(mart), stored.inputs.sources(mart)
        if state.is_behind:
            infos = {each: stored.tables.info(each) for each in sources}
            times = {each: info.modified.timestamp() * 1e6 for each, info in infos.items() if info and info.modified}
            for source in [each for each in times if times[each] > state.changed_at] or sources:
                changed.setdefault(source, []).append(mart)
    return changed
