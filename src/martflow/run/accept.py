"""`repair --accept`: takes the listed dates of incremental marts as current, and builds nothing."""

from collections.abc import Collection
from datetime import date

from martflow.run.look import focus_of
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
        info = stored.tables.info(node) if node in selected and project.keeps_history(node) else None
        is_its_own = stored.tables.table(node) == stored.warehouse.placement.written(project.marts[node].name)
        if info is None or not is_its_own or project.marts[node].problems:
            continue
        ledger = stored.ledger(node, stored.tables.table(node), info)
        judge = survey.judge(node, ledger.history)
        listed = {partition: each for partition, each in judge.verdicts.items() if each.is_listed}
        if not listed:
            continue
        accepted[node] = sorted({each.run_date for each in listed.values()})
        if not dry_run:
            version = version_after(ledger.version)
            receipts = {partition: _accepted(judge, partition, each, version) for partition, each in listed.items()}
            beginning = ledger.history.beginning._replace(since=judge.since, unit=unit_of(judge.mart))
            stored.warehouse.change_ledger(ledger.change(receipts, beginning, guards_all=True), stored.stop)
            survey.forget(node)
    if not dry_run:
        stored.notes.save()
    return accepted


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
