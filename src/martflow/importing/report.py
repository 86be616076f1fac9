"""Says what became of everything in the dbt project."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from martflow.importing import sources
from martflow.importing.conversion import Conversion
from martflow.importing.verdicts import Status, Verdict
from martflow.problems import counted, listed
from martflow.reporting import markdown

REPORT_FILE = "import-report.md"


@dataclass(frozen=True)
class Report:
    project: str
    marts: Mapping[str, Verdict]
    tests: Mapping[str, Verdict]
    frozen: Mapping[str, int]
    """Each macro and variable, with the number of files that now hold its result."""
    notes: Sequence[str]

    def to_json(self) -> dict[str, object]:
        return {
            "marts": {name: verdict.to_json() for name, verdict in self.marts.items()},
            "tests": {name: verdict.to_json() for name, verdict in self.tests.items()},
            "frozen": self.frozen,
            "notes": self.notes,
        }

    def totals(self) -> list[str]:
        found = []
        for noun, verdicts in (("model", self.marts), ("test", self.tests)):
            counts = Counter(each.status for each in verdicts.values())
            found.append(f"{counted(len(verdicts), noun)}: {', '.join(f'{counts[each]:,} {each}' for each in Status)}.")
        return found

    def with_status(self, status: Status) -> dict[str, list[str]]:
        """Each note that gives this status, with the models and tests that have it."""
        by_note = defaultdict(list)
        for name, verdict in (*self.marts.items(), *self.tests.items()):
            for note in verdict.reasons_for(status):
                by_note[note].append(name.removeprefix(f"{self.project}."))
        return dict(sorted(by_note.items(), key=lambda each: (-len(each[1]), each[0])))

    def as_markdown(self) -> str:
        parts = ["# What became of the dbt project", markdown.lines(self.totals())]
        headings = {Status.LEFT: "Left in dbt", Status.REVIEW: "To review", Status.MOVED: "Worth knowing"}
        for status, heading in headings.items():
            if by_note := self.with_status(status):
                parts.append(f"## {heading}")
                parts += (
                    f"{markdown.text(note)}\n\n{markdown.lines(names, sys.maxsize)}" for note, names in by_note.items()
                )
        if self.frozen:
            table = markdown.table(["Macro or variable", "Files"], self.frozen.items(), sys.maxsize)
            parts += ["## Frozen", "The files hold what these gave when dbt compiled them.", table]
        if self.notes:
            parts += ["## The rest", markdown.lines(self.notes, sys.maxsize)]
        return "\n\n".join(parts) + "\n"


def report_of(conversion: Conversion, more_notes: Sequence[str]) -> Report:
    marts: dict[str, Verdict] = {}
    for key, draft in sorted(conversion.drafts.items(), key=lambda each: (each[1].node.table, not each[1].is_written)):
        marts[key if str(draft.node.table) in marts else str(draft.node.table)] = draft.verdict
    tests = {key: each.verdict for key, each in conversion.rules.items()}
    tests |= {key: each.verdict for key, each in conversion.cases.items()}
    notes = [*_on_the_rest(conversion), *more_notes]
    return Report(conversion.manifest.project, marts, tests, _frozen(conversion), notes)


def _frozen(conversion: Conversion) -> dict[str, int]:
    macros, counts = conversion.macros, Counter[str]()
    queries = (rule.node for rule in conversion.rules.values() if rule.is_compiled and not rule.verdict.why_left)
    for node in (*(draft.node for draft in conversion.marts.values()), *queries):
        counts.update({f"{macro.package_name}.{macro.name}" for macro in macros.called_by(node)})
        counts.update(f"variable {name}" for name in macros.variables_of(node))
    return dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))


def _on_the_rest(conversion: Conversion) -> Iterator[str]:
    manifest, marts, read = conversion.manifest, conversion.marts, conversion.sources or set()
    if any(draft.settings.get("restate") for draft in marts.values()):
        yield "Incremental marts have `restate: never`, so that they miss the late rows that dbt misses."
    yield from sources.remarks(read, manifest)
    for label, why in sorted(conversion.unfit_sources.items()):
        yield f"The rules of the source {label} did not move: {why}"
    for _, exposure in sorted(manifest.exposures.items()):
        if others := [manifest.label(each) for each in manifest.parents_of(exposure) if each.unique_id not in marts]:
            yield f"The exposure {exposure.name} also reads {listed(others)}. Only a mart has `used_by`."
    unmoved = {
        "on-run-start and on-run-end hooks": [each.name for each in manifest.of_type("operation")],
        "sources that nothing reads": sorted(
            manifest.label(each) for each in manifest.sources.values() if each.table not in read
        ),
        "analyses": [each.name for each in manifest.of_type("analysis")],
        "functions, which the marts go on calling": sorted(manifest.functions),
        "metrics and semantic models": sorted([*manifest.metrics, *manifest.semantic_models, *manifest.saved_queries]),
        "what is disabled": sorted(manifest.disabled),
    }
    yield from (f"Not moved: {kind} ({listed(names, most=3)})." for kind, names in unmoved.items() if names)
