"""`skip_unchanged`: proves that building a table again would give the rows that it has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from importlib.metadata import version

from martflow.planning.definitions import digest
from martflow.planning.receipts import Receipt, parse_receipts
from martflow.planning.resume import definition_hash
from martflow.project.nodes import suite_id
from martflow.project.suites import BATCH
from martflow.run.holdings import Holdings
from martflow.sql.references import RUN_DATE
from martflow.sql.steadiness import is_steady
from martflow.warehouse.protocol import TableInfo

_RELEASE = version("martflow")  # Another may translate local SQL otherwise.


@dataclass
class Unchanged:
    holdings: Holdings
    node: str
    run_date: date
    earlier_receipts: Sequence[str]
    """None may spare a build that a person has asked for, as in a backfill."""

    def seal(self, receipt: Receipt, describe: Callable[[str], TableInfo | None]) -> str:
        """A digest of all that decides the rows. Empty if something could change them unseen."""
        project, inputs = self.holdings.project, self.holdings.inputs
        is_as_in_the_files = receipt.definition == self.holdings.definitions.in_the_files(self.node)[0]
        if receipt.off_date or receipt.ahead or not is_as_in_the_files or not self._is_steady(self.node):
            return ""
        versions = {}
        for parent in (each for each in inputs.direct(self.node) if not project.is_view(each)):
            is_wildcard = parent in project.sources and project.sources[parent].name.is_wildcard
            info = None if is_wildcard else describe(parent)
            if not (info and info.version) or info.loses_rows:
                return ""
            # Skipping a parent changes its labels, and so its version. Its own step sees an edit by hand.
            is_skippable = project.is_plain_table(parent) and info.stamp and self._is_steady(parent)
            versions[parent] = None if is_skippable else info.version
        settings = project.marts[self.node].settings
        layout = (settings.partition_by, settings.cluster_by)
        return digest(_RELEASE, receipt.definition, receipt.lineage, receipt.inputs, versions, layout)

    def receipt_of(self, table: TableInfo, seal: str) -> Receipt | None:
        """The one that speaks for the table's rows, if they are those that this seal would give."""
        if not (seal and table.stamp and table.version) or table.loses_rows:
            return None
        wanted = (table.stamp.version, seal, table.version)
        for receipt in reversed(parse_receipts(self.earlier_receipts)):
            if (receipt.read_at, receipt.seal, receipt.written) == wanted:
                # `status` would call it stale after such news, whatever the versions say.
                tables = (self.node, *self.holdings.inputs.direct(self.node))
                has_news = any(self.holdings.last_news(each, self.run_date) > receipt.read_at for each in tables)
                return None if has_news else receipt
        return None

    @cached_property
    def suite_digest(self) -> str:
        """Of its own suite, if that gives one verdict on the same rows whatever the date."""
        project = self.holdings.project
        validation = project.validations.get(suite_id(self.node))
        if validation is None or validation.learned_bounds or validation.reads:
            return ""
        arguments = [(each.expectation.kwargs, each.suite.suite_parameters) for each in validation.entries]
        sql = f"SELECT 1; {validation.all_sql.replace(BATCH, 'batch')}"
        is_same = RUN_DATE not in repr(arguments) and is_steady(sql, project.settings.project)
        return definition_hash(project, validation.id) if is_same else ""

    def _is_steady(self, node: str) -> bool:
        project, inputs = self.holdings.project, self.holdings.inputs
        validation = project.validations.get(suite_id(node))
        if node in inputs.dated_tables or (validation and any(suite.date_column for suite in validation.suites)):
            return False
        return all(project.marts[each].is_steady for each in (node, *inputs.views(node)))
