"""`repair --accept`: takes the listed dates of incremental marts as current, and builds nothing."""

from collections.abc import Collection
from datetime import date

from martflow.planning.ask import Ask
from martflow.run.look import focus_of
from martflow.run.sandbox_tables import SandboxTables
from martflow.run.stored import Stored, now
from martflow.state.ledgers import Judge
from martflow.state.receipts import Mark, Receipt, version_after
from martflow.state.survey import Survey
from martflow.state.verdicts import Verdict
from martflow.warehouse.ledger import unit_of


def accept_dates(stored: Stored, selected: Collection[str], dry_run: bool) -> dict[str, list[date]]:
    """The run dates of each mart. One that only waits for a parent is current once the parent's date is."""
    project, survey, accepted = stored.project, Survey(stored), {}
    stored.focus = focus_of(stored.started or now().date(), project.settings.catch_up_days)
    for node in stored.inputs.rank:
        if node not in selected or not project.keeps_history(node) or project.marts[node].problems:
            continue
        listed = _listed(survey.judge(node)) if stored.tables.info(node) else {}
        if listed:
            accepted[node] = sorted({each.run_date for each in listed.values()})
        if listed and not dry_run:
            _accept(stored, survey, node, accepted[node][-1])
    if not dry_run:
        stored.notes.save()
    return accepted


def _listed(judge: Judge) -> dict[date, Verdict]:
    return {partition: each for partition, each in judge.verdicts.items() if each.is_listed}


def _accept(stored: Stored, survey: Survey, node: str, run_date: date) -> None:
    """A sandbox accepts a date in a clone of its own."""
    warehouse, mart = stored.warehouse, stored.project.marts[node]
    if (sandbox := warehouse.placement.sandbox) and mart.name not in sandbox.held:
        SandboxTables(stored, version_after()).prepare(node, warehouse, run_date, Ask())
        sandbox.held[mart.name] = stored.lineage(node)
        stored.forget(node)
    ledger = stored.ledger(node, stored.tables.table(node), stored.tables.info(node))
    judge, version = survey.judge(node, ledger.history), version_after(ledger.version)
    receipts = {
        partition: _accepted(judge, partition, each, version)._replace(lineage=stored.lineage(node))
        for partition, each in _listed(judge).items()
    }
    beginning = ledger.history.beginning._replace(since=judge.since, unit=unit_of(mart))
    if receipts:
        warehouse.change_ledger(ledger.change(receipts, beginning, guards_all=True), stored.stop)
    survey.forget(node)


def _accepted(judge: Judge, partition: date, verdict: Verdict, version: int) -> Receipt:
    """Its rows keep their identity and their lookups, and still count as having read the days that have since left."""
    fresh = judge.receipt(partition, verdict.run_date, version)._replace(mark=Mark.ACCEPTED)
    before = judge.receipts.get(partition)
    if before is None:
        return fresh._replace(changed_at=0, rows=0, lookups=None)
    oldest = {entry[0]: entry[4] for entry in before.reads or () if entry[4] and judge.lost_input(partition, before)}
    reads = fresh.reads and [(*entry[:4], oldest.get(entry[0], entry[4]), *entry[5:]) for entry in fresh.reads]
    rows = 0 if partition in judge.history.gone else before.rows
    return before._replace(
        day=fresh.day, read_at=version, definition=fresh.definition, rows=rows, reads=reads, mark=fresh.mark
    )
