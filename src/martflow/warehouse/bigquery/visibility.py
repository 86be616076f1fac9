"""Whether a mart's query sees its inputs as they are. BigQuery filters rows and masks values without any error."""

from dataclasses import dataclass
from typing import Any

from martflow.problems import Location, WarehouseError, listed
from martflow.project.marts import Mart
from martflow.sql.names import TableName
from martflow.warehouse.bigquery.catalog import Catalog
from martflow.warehouse.bigquery.jobs import Jobs, was_filtered, was_masked
from martflow.warehouse.stop import Stop

_MOST_LISTED = 50
"""A job that reads more tables may not list them all."""


@dataclass(frozen=True)
class Visibility:
    jobs: Jobs
    catalog: Catalog
    mart: Mart
    stop: Stop

    @property
    def _allows_filtered(self) -> bool:
        return self.mart.settings.allow_filtered or self.catalog.datasets.target.allow_filtered

    @property
    def _allows_masked(self) -> bool:
        return self.mart.settings.allow_masked or self.catalog.datasets.target.allow_masked

    def is_sure(self, dry_run: Any) -> bool:
        """Whether the job is known beforehand to pass `require_all`, so that it may write straight into the mart."""
        if self._allows_filtered and self._allows_masked:
            return True
        tables = _tables_read(dry_run)
        return len(tables) < _MOST_LISTED and all(self.catalog.shows_everything(each, self.stop) for each in tables)

    def require_all(self, job: Any) -> None:
        for each in self.jobs.statements_of(job, self.stop):
            if was_masked(each) and not self._allows_masked:
                raise self._refusal(
                    "the account is shown masked values. Give it roles/datacatalog.categoryFineGrainedReader "
                    "on the policy tags of the columns that are read.",
                    "allow_masked",
                )
            if was_filtered(each) and not self._allows_filtered:
                self._require_all_rows(_tables_read(each))

    def _require_all_rows(self, tables: list[TableName]) -> None:
        """A job tells only that a table has row policies, even where one of them shows this account every row."""
        filtered = [each for each in tables if not self.catalog.shows_all_rows(each, self.stop)]
        if filtered or not 0 < len(tables) < _MOST_LISTED:
            names = listed([each.short(self.mart.default_project) for each in filtered]) or "a table that it reads"
            raise self._refusal(
                f"row access policies can hide rows of {names} from the account. "
                "Give it a policy with FILTER USING (TRUE) there.",
                "allow_filtered",
            )

    def _refusal(self, fault: str, setting: str) -> WarehouseError:
        return WarehouseError(
            f"{fault} If a mart is meant to be built so, set `{setting}: true`.", Location(self.mart.path)
        )


def _tables_read(job: Any) -> list[TableName]:
    return [TableName(each.project, each.dataset_id, each.table_id) for each in job.referenced_tables]
