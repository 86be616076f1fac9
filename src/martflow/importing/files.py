"""The text of every file that comes from the dbt project."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from martflow.importing.data_tests import Rule
from martflow.importing.drafts import Draft
from martflow.importing.folders import FileNames, folder_of, split_settings
from martflow.importing.manifest import Manifest
from martflow.importing.sql_text import as_comment
from martflow.importing.unit_tests import Case
from martflow.importing.yaml_text import yaml_text
from martflow.project.files import MAX_FILE_BYTES
from martflow.project.seeds import SEED_SUFFIX
from martflow.project.settings import Settings
from martflow.project.settings_files import DEFAULTS_STEM
from martflow.project.source_rules import SOURCES_PATHS
from martflow.project.validations import CHECKS_FOLDER, FOLDER
from martflow.review.unit_tests.files import FOLDER as UNIT_TESTS_FOLDER

SOURCES_PATH = SOURCES_PATHS[0]
_DEFAULT_DATASET = Settings.model_fields["dataset"].default


@dataclass
class Files:
    """With what each file came from, so that a mistake in it can be traced back."""

    manifest: Manifest
    is_for_trial: bool
    contents: dict[str, bytes] = field(default_factory=dict)
    marts: dict[str, Draft] = field(default_factory=dict)
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    """The rule of each expectation in a file, in order."""
    cases: dict[str, list[Case]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _names: FileNames = field(default_factory=FileNames)

    def add_marts(self, drafts: Iterable[Draft]) -> None:
        by_path = {self._names.new(folder_of(each.node, self.manifest), each.node.table.table): each for each in drafts}
        own, defaults = split_settings(by_path, _DEFAULT_DATASET)
        for stem, draft in by_path.items():
            review = "".join(as_comment(f"Review: {doubt}") for doubt in dict.fromkeys(draft.verdict.doubts))
            if draft.seed is None:
                self._add(path := f"{stem}.sql", f"{review}{draft.sql}\n")
            else:
                self.contents[path := f"{stem}{SEED_SUFFIX}"] = draft.seed
            self._add_yaml(f"{stem}.yml", _in_brief(own[stem]) if self.is_for_trial else own[stem])
            self.marts |= {path: draft, f"{stem}.yml": draft}
        for folder, settings in defaults.items():
            self._add_yaml(f"{folder / DEFAULTS_STEM}.yml", settings)

    def add_sources(self, rules: dict[str, dict[str, Any]]) -> None:
        self._add_yaml(SOURCES_PATH, rules)
        if len(self.contents.get(SOURCES_PATH, b"")) > MAX_FILE_BYTES:
            self.notes.append(
                f"Not moved: the descriptions of the sources' columns. {SOURCES_PATH} may have only 1 MB."
            )
            self._add_yaml(SOURCES_PATH, {name: _without(rule, "columns") for name, rule in rules.items()})

    def add_rules(self, rules: Iterable[Rule]) -> None:
        suites = defaultdict(list)
        for rule in rules:
            if table := rule.table:
                project = [] if table.project == self.manifest.project else [table.project]
                suites["/".join([FOLDER, *project, table.checked().dataset, f"{table.table}.yml"])].append(rule)
            elif rule.query:
                stem = self._names.new(PurePosixPath(FOLDER, CHECKS_FOLDER), rule.node.name)
                self._add(f"{stem}.sql", f"{rule.query}\n")
                self.rules[f"{stem}.sql"] = [rule]
                suites[f"{stem}.yml"].append(rule)
        for path, members in suites.items():
            # dbt's tests pass where there are no rows.
            self._add_yaml(
                path, {"allow_empty": True, "expectations": [each for rule in members for each in rule.expectations]}
            )
            self.rules[path] = [rule for rule in members for _ in rule.expectations]

    def add_cases(self, cases: Iterable[Case]) -> None:
        by_mart: Mapping[str, list[Case]] = defaultdict(list)
        for case in cases:
            if case.mart and not case.verdict.why_left:
                by_mart[self.manifest.label(case.mart.node)].append(case)
        for label, members in by_mart.items():
            path = f"{self._names.new(PurePosixPath(UNIT_TESTS_FOLDER), label.rpartition('.')[2])}.yml"
            self._add_yaml(path, {"mart": label, "tests": [each.content for each in members]})
            self.cases[path] = members

    def _add_yaml(self, path: str, data: dict[str, Any]) -> None:
        if data:
            self._add(path, yaml_text(data))

    def _add(self, path: str, text: str) -> None:
        self.contents[path] = text.encode(errors="replace")


def _without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _in_brief(settings: dict[str, Any]) -> dict[str, Any]:
    """Without what takes `check` longest, and needs no trial: descriptions, and the further copies of a batch."""
    batches = ("partition_batches", "partition_window") if "partition_batches" in settings else ()
    given = {
        name: each if isinstance(each, str) else each.get("type") for name, each in settings.get("columns", {}).items()
    }
    types = {name: kind for name, kind in given.items() if kind}
    return _without(settings, "description", "used_by", "columns", *batches) | ({"columns": types} if types else {})
