"""The state of an import: the drafts, and what the trials have found out about them."""

from contextlib import suppress
from pathlib import Path

from martflow.importing.data_tests import Placer, Rule
from martflow.importing.drafts import Draft
from martflow.importing.files import Files
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest
from martflow.importing.models import draft_of
from martflow.importing.sources import source_rules
from martflow.importing.unit_tests import Case, case_of
from martflow.importing.verdicts import Verdict
from martflow.sql.names import TableName


class Conversion:
    def __init__(self, manifest: Manifest, folder: Path) -> None:
        self.manifest, self.macros = manifest, Macros(manifest)
        self.drafts = {node.unique_id: draft_of(node, manifest, self.macros, folder) for node in manifest.models}
        self.rules: dict[str, Rule] = {}
        self.cases: dict[str, Case] = {}
        self.sources: set[TableName] | None = None
        """The tables that the files read and do not build. Until the first trial, dbt's graph has to tell."""
        self.refusals: dict[str, list[str]] = {}
        """What `check` has said against each test, in each form that was tried."""
        self.unfit_sources: dict[str, str] = {}
        """And against the rules of a source."""
        self.case_doubts: dict[str, str] = {}

    @property
    def marts(self) -> dict[str, Draft]:
        return {key: draft for key, draft in self.drafts.items() if draft.is_written}

    def files(self, for_trial: bool = False) -> Files:
        self._leave_twins()
        self._leave_readers_of_missing_views()
        marts, files = self.marts, Files(self.manifest, for_trial)
        parents = {parent.table for draft in marts.values() for parent in self.manifest.parents_of(draft.node)}
        read = _valid(parents) - {draft.node.table for draft in marts.values()}
        placer = Placer(self.manifest, self.macros, marts, read)
        self.rules = {test.unique_id: self._rule(placer, test.unique_id) for test in self.manifest.of_type("test")}
        self.cases = {key: self._case(key) for key in sorted(self.manifest.unit_tests)}
        rules = source_rules(read if self.sources is None else self.sources, self.manifest)
        files.add_marts(marts.values())
        files.add_sources(rules | {key: {"ready": "exists"} for key in self.unfit_sources if key in rules})
        files.add_rules(rule for rule in self.rules.values() if not rule.verdict.why_left)
        files.add_cases(self.cases.values())
        return files

    def _rule(self, placer: Placer, key: str) -> Rule:
        """If `check` refuses it in a suite, dbt's own query is tried as a validation query."""
        test, refusals = self.manifest.nodes[key], self.refusals.get(key, [])
        if refusals[1:]:
            return Rule(test, Verdict(why_left=f"`check` refuses it: {refusals[-1]}"))
        return placer.place(test, may_be_converted=not refusals)

    def _case(self, key: str) -> Case:
        case = case_of(key, self.manifest, self.marts)
        case.verdict.doubts += filter(None, [self.case_doubts.get(key)])
        return case

    def _leave_twins(self) -> None:
        """An ephemeral model had no table, so its name may be another's."""
        taken = {node.table for node in self.manifest.sources.values()}
        taken |= {draft.node.table for draft in self.drafts.values() if not draft.node.is_ephemeral}
        for draft in self.marts.values():
            if draft.node.is_ephemeral and draft.node.table in taken:
                draft.verdict.why_left = "As a view, it would take the place of another table. Give it an alias."

    def _leave_readers_of_missing_views(self) -> None:
        """An ephemeral model that is left has no table that could be a source."""
        has_changed = True
        while has_changed:
            has_changed = False
            for draft in self.marts.values():
                for parent in self.manifest.parents_of(draft.node):
                    if parent.is_ephemeral and not self.drafts[parent.unique_id].is_written:
                        draft.verdict.why_left = (
                            f"It reads the ephemeral model {parent.name}, which is left. Move that first."
                        )
                        has_changed = True


def _valid(tables: set[TableName]) -> set[TableName]:
    valid = set()
    for table in tables:
        with suppress(ValueError):
            valid.add(table.checked())
    return valid
