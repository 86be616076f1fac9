"""Finds the place of each of dbt's tests: in the suite of its table, or else in a validation query."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from martflow.importing.drafts import Draft
from martflow.importing.expectations import Counterpart, counterpart_of
from martflow.importing.macros import Macros
from martflow.importing.manifest import Manifest, Node
from martflow.importing.sql_text import indented, query_of, with_jinja_comments
from martflow.importing.verdicts import LeftError, Verdict
from martflow.problems import InvalidFileError
from martflow.sql.edits import without_terminator
from martflow.sql.names import TableName
from martflow.sql.references import analyse

_ANY_ROW = ("!=0", "<>0", ">0", ">=1")
_LONGEST_FILE_NAME = 200


@dataclass
class Rule:
    node: Node
    verdict: Verdict = field(default_factory=Verdict)
    expectations: list[dict[str, Any]] = field(default_factory=list)
    table: TableName | None = None
    """The one whose suite it joins."""
    query: str | None = None
    """Set if it is a validation query."""
    is_compiled: bool = True
    """It is dbt's SQL, and no type of Great Expectations."""


@dataclass
class Placer:
    manifest: Manifest
    macros: Macros
    marts: Mapping[str, Draft]
    """Those that are written, by dbt's id."""
    sources: Collection[TableName]
    """Those that they read."""
    _waits_for: dict[str, set[str]] = field(default_factory=dict)
    """For each table: the others that its suite reads."""

    def place(self, test: Node, may_be_converted: bool) -> Rule:
        rule = Rule(test)
        try:
            self._refuse_missing_views(test)
            table = self._table_of(test)
            found = self._counterpart(test, table) if table and may_be_converted else None
            if table and found and self._fits(found, table):
                self._as_counterpart(rule, table, found)
            else:
                self._as_query(rule, table if may_be_converted else None)
        except LeftError as error:
            rule.verdict.why_left = str(error)
        if test.config.model_extra and test.config.model_extra.get("store_failures"):
            rule.verdict.remarks.append("Its failures are not stored. Each failure gives the query of its rows.")
        return rule

    def _refuse_missing_views(self, test: Node) -> None:
        for parent in self.manifest.parents_of(test):
            if parent.is_ephemeral and parent.unique_id not in self.marts:
                raise LeftError(f"It reads the ephemeral model {parent.name}, which is left. Move that first.")

    def _table_of(self, test: Node) -> Node | None:
        """None unless it is about one table, and that can have a suite."""
        parents = self.manifest.parents_of(test)
        about = [each for each in parents if each.unique_id == test.attached_node] or parents
        if len(about) > 1 and test.test_metadata:  # A test of a source is attached to nothing.
            given = str(test.test_metadata.kwargs.get("model"))
            about = [each for each in parents if f"source('{each.source_name}', '{each.name}')" in given]
        if len(about) != 1 or not (about[0].unique_id in self.marts or about[0].table in self.sources):
            return None
        name = about[0].table
        has_a_file_name = not (name.is_wildcard or name.dataset.startswith("_"))
        return about[0] if has_a_file_name and len(str(name).encode()) < _LONGEST_FILE_NAME else None

    def _counterpart(self, test: Node, table: Node) -> Counterpart | None:
        generic, where = test.test_metadata, test.config.where
        if (
            not generic
            or _thresholds(test)
            or self.macros.is_overridden(f"test_{generic.name}", generic.namespace or "dbt")
        ):
            return None
        # A project's own macro can make anything of `where`.
        if self.macros.is_overridden("get_where_subquery", "dbt") and (where or "") not in (test.compiled_code or ""):
            return None
        return counterpart_of(test, table, self.manifest)

    def _fits(self, found: Counterpart, table: Node) -> bool:
        """The suite of an incremental mart sees only the rows that a run brings, and none can wait for itself."""
        draft = self.marts.get(table.unique_id)
        if draft and draft.is_incremental:
            return draft.settings["mode"] != "snapshot" and (found.is_by_row or _is_of_the_key(found, draft))
        return found.other is None or not self._leads_to(found.other, table)

    def _leads_to(self, first: Node, last: Node) -> bool:
        """Whether the first waits for the last, through the marts and the suites so far."""
        seen, pending = set[str](), [first.unique_id]
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                pending += self._waits_for.get(each, ())
                pending += self.marts[each].node.depends_on.nodes if each in self.marts else ()
        return last.unique_id in seen

    def _as_counterpart(self, rule: Rule, table: Node, found: Counterpart) -> None:
        if found.other:
            self._waits_for.setdefault(table.unique_id, set()).add(found.other.unique_id)
        rule.table, rule.is_compiled = table.table, False
        rule.expectations = [_labelled(each, rule.node, _severity(rule.node)) for each in found.expectations]

    def _as_query(self, rule: Rule, table: Node | None) -> None:
        test = rule.node
        sql = without_terminator(query_of(test, self.manifest))
        rule.verdict.doubts += self.macros.doubts(test, sql)
        try:
            analysed = analyse(sql, test.name, self.manifest.project)
        except InvalidFileError as error:
            raise LeftError(f"martflow cannot read its query: {error.problems[0].message} Move it by hand.") from None
        if not analysed.reads and self.manifest.parents_of(test):
            raise LeftError(
                "dbt judged it while compiling, so its query reads no table. Write it in the table's suite."
            )
        sql = with_jinja_comments(sql, test.raw_code)
        draft = self.marts.get(table.unique_id) if table else None
        is_alone = table and set(analysed.reads) == {table.table} and not (draft and draft.is_incremental)
        # Great Expectations has its own meanings for these.
        in_suite = is_alone and not re.search(r"\{\{|\}\}|\{batch\}|\\:", sql)
        limits = _thresholds(test)
        if not limits and not _has_storable_columns(analysed.script.query):
            limits = {_severity(test): "!= 0"}
        if limits:
            limit = "" if test.config.limit is None else f"\n  LIMIT {test.config.limit}"
            sql = f"SELECT {test.config.fail_calc} AS failures FROM (\n{indented(sql)}{limit}\n)"
        rows = f"(\n{indented(sql)}\n)" if in_suite else "{batch}"
        queries = {severity: f"SELECT * FROM {rows} WHERE failures {test}" for severity, test in limits.items()}
        for severity, query in (queries or {_severity(test): sql if in_suite else "SELECT * FROM {batch}"}).items():
            expectation = {
                "type": "unexpected_rows_expectation",
                "description": test.name,
                "kwargs": {"unexpected_rows_query": query},
            }
            rule.expectations.append(_labelled(expectation, test, severity))
        rule.table, rule.query = (table.table, None) if table and in_suite else (None, sql)


def _is_of_the_key(found: Counterpart, draft: Draft) -> bool:
    """A merge keeps its key unique in the whole table."""
    (first, *_), key = found.expectations, {name.lower() for name in draft.settings.get("unique_key", ())}
    columns = first["kwargs"].get("column_list") or [first["kwargs"].get("column", "")]
    return first["type"].endswith("_unique") and bool(key) and key <= {name.lower() for name in columns}


def _severity(test: Node) -> str:
    return "warning" if test.config.severity.lower() == "warn" else "critical"


def _thresholds(test: Node) -> dict[str, str]:
    """For each severity: what the number of failures must meet. Empty if one row fails the test."""
    config = test.config
    limits = {"critical": config.error_if} if _severity(test) == "critical" else {}
    if config.warn_if != limits.get("critical"):
        limits["warning"] = config.warn_if
    counts_rows = "".join(config.fail_calc.lower().split()) == "count(*)" and config.limit != 0
    return {} if counts_rows and "".join(limits[_severity(test)].split()) in _ANY_ROW else limits


def _has_storable_columns(query: exp.Query) -> bool:
    """dbt only counts the rows, so their columns may have no names, or the same."""
    names = [each.output_name.lower() if not isinstance(each, exp.Literal) else "" for each in query.selects]
    may_repeat = "*" in names and (len(names) > 1 or bool(query.args.get("joins")))
    return all(names) and len(set(names)) == len(names) and not may_repeat


def _labelled(expectation: dict[str, Any], test: Node, severity: str) -> dict[str, Any]:
    more = {"severity": "" if severity == "critical" else severity, "notes": test.description.strip()}
    return expectation | {key: value for key, value in more.items() if value}
