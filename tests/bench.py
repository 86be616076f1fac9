"""Builds single marts on a warehouse, without Prefect. Its datasets are its own, and are dropped afterwards."""

import uuid
from contextlib import ExitStack, contextmanager

from martflow.planning.request import Permissions
from martflow.run.increment_build import build_alone
from martflow.run.mart_build import MartBuild
from martflow.warehouse.ledger import read_ledger
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, bigquery_target


class Bench:
    def __init__(self, folder, kind, project, stand_in, target_settings=""):
        self.folder, self.kind, self.project, self.stand_in = folder, kind, project, stand_in
        self.dataset = f"martflow_test_{uuid.uuid4().hex[:8]}"
        self.datasets = {
            key: self.dataset + key.removesuffix("dataset") for key in ("dataset", "record_dataset", "staging_dataset")
        }
        settings = "".join(f'{key} = "{name}"\n' for key, name in self.datasets.items()) + 'timezone = "Asia/Tokyo"\n'
        target = f"{bigquery_target(stand_in and stand_in.url)}\n{target_settings}" if kind == "bigquery" else ""
        folder.settings(settings + target, project)

    @property
    def admin(self):
        return self.stand_in.admin(self.project) if self.stand_in else self.warehouse.jobs.client

    @contextmanager
    def opened(self):
        with ExitStack() as self._closing:
            self.reopen()
            yield self
            for name in self.datasets.values() if self.kind == "bigquery" else ():
                self.admin.delete_dataset(name, delete_contents=True, not_found_ok=True)

    def reopen(self):
        self.warehouse = self._closing.enter_context(self.folder.warehouse())

    def localised(self, text):
        return text.replace("marts.", f"{self.dataset}.")

    def write(self, name, sql=None, settings=None):
        files = {f"sql/{name}.sql": sql, f"sql/{name}.yml": settings}
        self.folder.write({path: self.localised(text) for path, text in files.items() if text is not None})
        mart = self.folder.load().marts[f"{self.project}.{self.dataset}.{name}"]
        assert mart.problems == ()
        return mart

    def build(self, name, sql=None, settings=None, day=DAY, validate=None, stop=None, warehouse=None, **permissions):
        """Returns the count of rows. `validate` takes the staged rows."""
        mart, check = self.write(name, sql, settings), validate and (lambda staged, _: validate(staged))
        build = MartBuild(warehouse or self.warehouse, mart, stop or Stop(), Permissions(**permissions), check)
        return build_alone(build, day)

    def rows(self, sql):
        return sorted(self.warehouse.query(Query(self.localised(sql)), Stop()).values, key=str)

    def dates(self, name):
        """In the mart's ledger."""
        mart = self.write(name)
        ledger = read_ledger(self.warehouse, mart, mart.name, self.warehouse.describe(mart.name, Stop()), Stop())
        return sorted({each.run_date for each in ledger.history.receipts.values()})
