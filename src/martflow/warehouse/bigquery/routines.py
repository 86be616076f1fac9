"""Persistent functions. They have no labels, so the last line of their description holds the stamp."""

import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from martflow.problems import Location, Problem
from martflow.project.marts import Mart
from martflow.project.project import Project
from martflow.sql.edits import with_project
from martflow.sql.names import TableName
from martflow.state.receipts import Stamp
from martflow.warehouse.bigquery.api import ONCE, call
from martflow.warehouse.bigquery.authorizations import Authorizations
from martflow.warehouse.bigquery.catalog import Catalog, stamp_in, stamp_labels
from martflow.warehouse.bigquery.jobs import Jobs, Statement
from martflow.warehouse.descriptions import digest_of
from martflow.warehouse.protocol import MissingTableError, Query, TableInfo
from martflow.warehouse.stop import Stop

_MARK = "martflow: "


@dataclass(frozen=True)
class Routines:
    jobs: Jobs
    catalog: Catalog

    def describe(self, name: TableName, stop: Stop) -> TableInfo | None:
        if (routine := self.request("GET", name, stop)) is None:
            return None
        stamp, text = None, routine.get("description", "")
        with suppress(ValueError, TypeError):
            stamp = stamp_in(json.loads(text.rpartition(_MARK)[2]))
        return TableInfo((), stamp, is_view=True, descriptions={(): _without_stamp(text)})

    def publish(self, project: Project, mart: Mart, stamp: Stamp, stop: Stop) -> None:
        """A kill before the stamp is written leaves none, so the next run creates it again."""
        assert mart.function
        analysed = mart.analysed()
        # Its two-part names would mean the caller's project.
        script = with_project(mart.sql, analysed, mart.default_project) if analysed else mart.sql
        self.catalog.ensure_dataset(mart.name, stop)
        before = self.describe(mart.name, stop)  # Replacing it loses what was written in the console.
        with Authorizations.of(self.jobs.client, project, mart, stop).kept(stop) if before else nullcontext():
            self.jobs.run(Statement(Query(mart.function.creation(mart.name, script), path=mart.path)), stop)
            self._write_description(mart, stamp, Stop(), before.descriptions[()] if before else "")

    def redescribe(self, project: Project, mart: Mart, stamp: Stamp, stop: Stop) -> None:
        """A description is not worth an authorization, so in doubt it waits for the next change of the SQL."""
        authorizations = Authorizations.of(self.jobs.client, project, mart, stop)
        if authorizations.found or not authorizations.is_whole:
            message = "its description is left as it is, since any update ends the authorization of a routine."
            self.jobs.charge.warnings.append(Problem(Location(mart.path), message))
        else:
            self._write_description(mart, stamp, stop)

    def _write_description(self, mart: Mart, stamp: Stamp, stop: Stop, former: str = "") -> None:
        if routine := self.request("GET", mart.name, stop):
            held = _without_stamp(routine.get("description", "")) or former
            text = mart.settings.description or ("" if digest_of((), held) in mart.described else held)
            lines = (text, _MARK + json.dumps(stamp_labels(stamp)))
            self.request("PUT", mart.name, stop, routine | {"description": "\n".join(filter(None, lines))})

    def drop(self, name: TableName, stop: Stop) -> None:
        self.request("DELETE", name, stop)

    def request(self, method: str, name: TableName, stop: Stop, body: object = None) -> dict[str, Any] | None:
        """The client's own update leaves out the fields that it does not know, and BigQuery replaces the whole."""
        connection: Any = self.jobs.client._connection
        path = quote(f"/projects/{name.project}/datasets/{name.dataset}/routines/{name.table}")
        with suppress(MissingTableError):
            return dict(
                call(lambda: connection.api_request(method, path, data=body, timeout=ONCE["timeout"]), stop) or {}
            )
        return None


def _without_stamp(description: str) -> str:
    return "\n".join(line for line in description.split("\n") if not line.startswith(_MARK + "{"))
