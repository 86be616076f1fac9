"""Has `check` and `test` try the files, and traces each mistake back to the model or the test that it came from."""

from collections.abc import Sequence
from pathlib import Path

from martflow.importing.conversion import Conversion
from martflow.importing.drafts import Draft
from martflow.importing.files import SOURCES_PATH, Files
from martflow.problems import InvalidFileError, Problem
from martflow.project.models import KeyPath
from martflow.project.project import Project, load_project
from martflow.project.settings import LOCAL_TARGET
from martflow.project.yaml_file import read_yaml
from martflow.review.check.descriptions import missing_part
from martflow.review.check.run import check_locally
from martflow.review.unit_tests.run import run_unit_tests
from martflow.sql.types import UNKNOWN, Type

_UNPARSED = "set `parse: false`"


class Trial:
    def __init__(self, conversion: Conversion, files: Files, root: Path) -> None:
        """`root` holds the files."""
        self._conversion, self._files, self._root = conversion, files, root
        self._refused: set[str] = set()
        self.needs_another = False
        """What it has changed may bring out other mistakes."""
        self.untraced: list[Problem] = []

    def run(self) -> None:
        project = load_project(self._root, keep_trees=True)
        self._conversion.sources = {source.name for source in project.sources.values()}
        checked = check_locally(project, LOCAL_TARGET)
        for problem in checked.errors:
            path = problem.location.path
            if problem.message.startswith("no table "):
                continue  # The next files name it as a source.
            if path in self._files.marts:
                self._blame_mart(self._files.marts[path], problem)
            elif path in self._files.rules:
                self._blame_tests(problem)
            elif path == SOURCES_PATH and problem.message.startswith("ready"):
                self._blame_source(problem)
            else:
                self.untraced.append(problem)
        if self.needs_another:
            return
        for draft in self._conversion.marts.values():
            _drop_stale_descriptions(draft, checked.shapes.get(str(draft.node.table), UNKNOWN))
        if self._files.cases:
            self._try_unit_tests(project)

    def _blame_mart(self, draft: Draft, problem: Problem) -> None:
        self.needs_another = True
        if _UNPARSED in problem.message and not draft.is_incremental:
            manifest = self._conversion.manifest
            draft.settings |= {"parse": False, "depends_on": list(map(manifest.label, manifest.parents_of(draft.node)))}
            draft.verdict.remarks.append(
                "martflow cannot parse its SQL, so it runs on BigQuery alone, with dbt's parents."
            )
        elif draft.is_written:
            draft.verdict.why_left = f"`check` refuses it: {problem.message}"

    def _blame_tests(self, problem: Problem) -> None:
        rules = self._files.rules[problem.location.path]
        for index in self._culprits(problem, [["expectations", index] for index in range(len(rules))]):
            if (key := rules[index].node.unique_id) not in self._refused:
                self._refused.add(key)
                # A validation query is the last form that there is to try.
                self._conversion.refusals.setdefault(key, []).extend(
                    [problem.message] * (2 if rules[index].query else 1)
                )
        self.needs_another = True

    def _blame_source(self, problem: Problem) -> None:
        keys = list(read_yaml(self._root, SOURCES_PATH).as_text([]))
        for index in self._culprits(problem, [[key] for key in keys]):
            self._conversion.unfit_sources[keys[index]] = problem.message

    def _culprits(self, problem: Problem, entries: Sequence[KeyPath]) -> list[int]:
        """The entry of its file in which it lies, or else all of them."""
        try:
            file = read_yaml(self._root, problem.location.path) if entries[1:] else None
        except InvalidFileError:
            file = None
        before = [index for index, keys in enumerate(entries) if file and file.locate(keys) <= problem.location]
        return before[-1:] or list(range(len(entries)))

    def _try_unit_tests(self, project: Project) -> None:
        results, problems = run_unit_tests(project)
        failures = (Problem(each.case.locate(), str(each.diff).partition("\n")[0]) for each in results if each.diff)
        for problem in (*problems, *failures):
            cases = self._files.cases.get(problem.location.path, [])
            if not cases:  # Its mart cannot run locally.
                cases = [each for members in self._files.cases.values() for each in members]
                blamed = [each for each in cases if each.mart is self._files.marts.get(problem.location.path)]
            else:
                blamed = [
                    cases[index] for index in self._culprits(problem, [["tests", at] for at in range(len(cases))])
                ]
            for case in blamed:
                self._conversion.case_doubts[case.key] = (
                    f"It does not pass here: {problem.message} Try `martflow test` again after `martflow pull`."
                )


def _drop_stale_descriptions(draft: Draft, shape: Type) -> None:
    """dbt lets a project describe a column that is gone."""
    columns = draft.settings.get("columns", {})
    for name in [name for name in columns if missing_part(shape, name, "")]:
        notes = draft.verdict.doubts if "policy_tag" in columns.pop(name) else draft.verdict.remarks
        notes.append(f"It has no column {name}, so what dbt said of that did not move.")
    if not columns:
        draft.settings.pop("columns", None)
