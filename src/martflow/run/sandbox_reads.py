"""What a run in a sandbox read without building it, and what it could not try."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial

from martflow.planning.outcomes import Outcome, Status
from martflow.problems import WarehouseError
from martflow.project.calendar import date_spans
from martflow.run.standing import Read, Standing
from martflow.run.state import Run
from martflow.state.receipts import UNTIMED
from martflow.state.verdicts import MartState
from martflow.warehouse.protocol import LOOKUPS_AT_ONCE
from martflow.warehouse.stop import StoppedError


def with_sandbox_reads(run: Run, standing: Standing) -> Standing:
    if run.warehouse.placement.sandbox is None or standing.failure:
        return standing
    project = run.project
    outcomes = [
        (day.run_date, outcome)
        for day in run.days
        for node, outcome in day.progress.snapshot().outcomes.items()
        if node in project.marts
    ]
    built = {outcome.id for _, outcome in outcomes if outcome.status == Status.SUCCEEDED}
    inputs = {parent for node in built for parent in run.stored.inputs.direct(node)} - built
    marts = [_mart(run, standing.states.get(node, MartState()), node) for node in sorted(inputs & project.marts.keys())]
    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        sources = list(pool.map(partial(_source, run), sorted(inputs & project.sources.keys())))
    return replace(standing, reads=[*marts, *sources], cautions=list(dict.fromkeys(_cautions(run, outcomes))))


def _mart(run: Run, state: MartState, node: str) -> Read:
    is_own = run.warehouse.placement.holds(run.project.marts[node].name)
    if state.latest is None:
        return Read(node, is_own)
    written = datetime.fromtimestamp(state.changed_at / 1e6, UTC) if state.changed_at > UNTIMED else None
    latest = [each for each in state.verdicts.values() if each.run_date == state.latest]
    is_whole = not run.project.keeps_history(node)
    has_older_sql = any(each.is_redefined or (is_whole and each.rests_on_older_sql) for each in latest)
    return Read(node, is_own, written, None if run.project.is_view(node) else state.latest, has_older_sql)


def _source(run: Run, node: str) -> Read:
    name = run.project.sources[node].name
    with suppress(WarehouseError, StoppedError):
        if name.is_wildcard:
            name = max(filter(name.matches, run.warehouse.tables(name.project, name.dataset)), default=name)
        if info := run.warehouse.describe(name, run.stop, with_fields=False):
            return Read(node, False, info.modified)
    return Read(node, False)


def _cautions(run: Run, outcomes: Sequence[tuple[date, Outcome]]) -> Iterator[str]:
    for node, days in sorted(run.sandbox_tables.dropped_dates.items()):
        yield (
            f"{run.project.label(node)} had fallen behind production, so it was cloned again, "
            f"without what the sandbox had built for {date_spans(days)}."
        )
    for day, outcome in outcomes:
        mart = run.project.marts[outcome.id]
        was_cloned = day in run.sandbox_tables.cloned_dates.get(outcome.id, ())
        if outcome.status == Status.SKIPPED and not run.warehouse.placement.holds(mart.name):
            why = (
                f"it adds to its own rows, and production has taken in {day} already."
                if was_cloned
                else outcome.message
            )
            yield f"{mart.label} was not tried, and its readers got production's rows: {why}"
        elif outcome.status == Status.SUCCEEDED and was_cloned and mart.mode.keeps_old_keys:
            yield (
                f"{mart.label} began with the rows that production had written for {day}. "
                "Those that its query no longer gives are still there."
            )
