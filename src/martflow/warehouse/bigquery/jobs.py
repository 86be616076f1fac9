"""Runs query jobs: labelled, limited, counted, cancelled on a stop, and never run twice for one lost reply."""

import re
import time
import unicodedata
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial
from itertools import count
from typing import Any

from google.cloud import bigquery

from martflow.planning.outcomes import Job
from martflow.problems import Location, WarehouseError
from martflow.sql.edits import has_declarations, without_terminator
from martflow.sql.recursion import enclosed, is_recursive
from martflow.state.receipts import OvertakenError
from martflow.warehouse.bigquery import api
from martflow.warehouse.bigquery.api import ONCE, RefusedError, call
from martflow.warehouse.bigquery.datasets import Datasets
from martflow.warehouse.protocol import (
    OVERTAKEN,
    Charge,
    MissingTableError,
    NeedsPartitionFilterError,
    Parameter,
    Query,
    Rows,
)
from martflow.warehouse.stop import Stop, StoppedError, TimedOutError

_LONGEST_JOB = 6 * 3600  # BigQuery's own limit
_WAIT_FOR_CANCEL = 1.5
_HOLD = 2.0  # A stop is noticed between two held requests.
_POSITION = re.compile(r"\s*at \[(\d+):(\d+)\]")
_CONFLICT = re.compile(r"aborted due to concurrent update|Could not serialize access|[Tt]ransaction conflict")
_OF_THE_QUERY = ("invalidQuery", "invalid")
_TOO_MANY_PARTITIONS = re.compile("[Tt]oo many partitions|number of partitions")


@dataclass(frozen=True)
class Statement:
    """A query with some text of martflow's put in at `offset`, on the same line, so that lines keep their numbers."""

    query: Query
    inserted: str = ""
    offset: int = 0

    @property
    def sql(self) -> str:
        return self.query.sql[: self.offset] + self.inserted + self.query.sql[self.offset :]

    def around(self, before: str, after: str) -> "Statement":
        """With more text on both sides of its query."""
        if is_recursive(self.query.sql):
            return replace(self, query=replace(self.query, sql=enclosed(self.query.sql, before, after)))
        query = replace(self.query, sql=without_terminator(self.query.sql) + after)
        return Statement(query, self.inserted + before, self.offset)

    def explain(self, message: str) -> tuple[str, Location]:
        """BigQuery's message, and its place in the analyst's own file."""
        place, inserted_at = Location(self.query.path), Location.of_offset("", self.query.sql, self.offset)
        if found := _POSITION.search(message):
            line, column = int(found[1]), int(found[2])
            if line == inserted_at.line and column >= inserted_at.column:
                column = max(inserted_at.column, column - len(self.inserted))
            place = Location(self.query.path, line, column)
        return _POSITION.sub("", message).removeprefix("Query error: "), place


def label_value(text: str) -> str:
    """Labels take 63 characters in at most 128 bytes: digits, _, -, and letters that are lower-case or have no case.

    That leaves out accents that stand apart, and letters that only modify another, such as the ー of データ.
    """
    composed = unicodedata.normalize("NFKC", text).lower()
    kept = (each if each == "_" or re.match("Ll|Lo|N", unicodedata.category(each)) else "-" for each in composed)
    return "".join(kept)[:63].encode()[:128].decode(errors="ignore")


@dataclass(frozen=True)
class Jobs:
    client: bigquery.Client
    datasets: Datasets
    charge: Charge

    def run(self, statement: Statement, stop: Stop, tag: str | None = None, **options: Any) -> Any:
        """A job that failed changed nothing, so one that failed for a transient reason is run anew.

        With a `tag`, another process can find the job.
        """
        pauses, names = api.pauses(), (f"{tag or uuid.uuid4().hex}_{attempt}" for attempt in count())
        while True:
            config = self._config(statement, stop, **options)
            job = self._finished(self._start(statement, config, next(names), stop), stop)
            self.charge.jobs.append(_counted(job))
            if not job.error_result:
                return job
            stop.check()
            reason, message = job.error_result.get("reason", ""), job.error_result.get("message", "")
            transient = reason.lower().removeprefix("job") in map(str.lower, api.TRANSIENT_REASONS)
            pause = next(pauses, None) if transient or _CONFLICT.search(message) else None
            if pause is None:
                failure = _failure(statement, reason, message, may_pass=transient)
                if (
                    reason in _OF_THE_QUERY
                    and type(failure) is RefusedError
                    and not self._fails_dry(statement, message, stop)
                ):
                    failure.quoting(failure.message, kept_in=f"on a terminal and in the job {job.job_id}")
                raise failure
            stop.sleep(pause)

    def fill(self, table: bigquery.TableReference, query: Query, key: str | None, stop: Stop) -> Any:
        """Runs a query into a table that exists, and keeps its schema with the policy tags."""
        writing = {"create_disposition": "CREATE_NEVER", "write_disposition": "WRITE_TRUNCATE_DATA"}
        return self.run(Statement(query), stop, destination=table, **writing, **encrypted_with(key))

    def _fails_dry(self, statement: Statement, message: str, stop: Stop) -> bool:
        """A dry run reads no row, so an error that it gives too can quote none."""
        try:
            self.dry_run(statement, stop)
        except WarehouseError as error:
            return statement.explain(message)[0] in error.message
        return False

    def statements_of(self, job: Any, stop: Stop) -> list[Any]:
        """Each statement of a script is a job of its own, with statistics of its own."""
        if not job.num_child_jobs:
            return [job]
        return call(lambda: list(self.client.list_jobs(parent_job=job.job_id, **ONCE)), stop)

    def rows(self, query: Query, stop: Stop) -> Rows:
        key = self.datasets.target.kms_key  # BigQuery keeps a result in a table for a day.
        job = self.run(
            Statement(query), stop, **encrypted_with(key if key and not has_declarations(query.sql) else None)
        )

        def fetch() -> Rows:
            result = job.result(job_retry=None, **ONCE)
            values = [tuple(row.values()) for row in result]
            return Rows(tuple(field.name for field in result.schema), values)

        return call(fetch, stop)

    def dry_run(self, statement: Statement, stop: Stop) -> Any:
        return self._start(statement, self._config(statement, stop, dry_run=True), uuid.uuid4().hex, stop)

    def tagged(self, tag: str, stop: Stop) -> list[Any]:
        """The attempts of the job with this tag that BigQuery shows."""
        attempts = []
        with suppress(WarehouseError):
            for attempt in count():
                attempts.append(self._find(self._id(f"{tag}_{attempt}"), None, stop, patient=False))
        return attempts

    def take_next(self, statement: Statement, tag: str, attempt: int, stop: Stop) -> Any:
        """Starts a statement in the place of that attempt. Returns the attempt itself if it has come first."""
        return self._start(statement, self._config(statement, stop), f"{tag}_{attempt}", stop)

    def has_failed(self, tag: str, error: Exception) -> bool:
        """Whether the job with this tag, whose run has raised the error, is known to have changed nothing."""
        with suppress(TimedOutError):
            if attempts := self.tagged(tag, Stop().within(10)):
                return bool(attempts[-1].error_result)
            return isinstance(error, RefusedError) and bool(error.reason)
        return False

    def _id(self, name: str) -> str:
        return f"martflow_{re.sub(r'[^A-Za-z0-9_-]', '_', self.charge.node)[:200]}_{name}"

    def _config(self, statement: Statement, stop: Stop, **options: Any) -> bigquery.QueryJobConfig:
        charge = self.charge
        labels = {"tool": "martflow", "mart": charge.node, "run": charge.run_id, "owner": charge.owner}
        config = bigquery.QueryJobConfig(
            query_parameters=_parameters(statement.query.parameters, statement.sql),
            labels={key: label_value(value) for key, value in labels.items() if value},
            # BigQuery ends the job itself, should this process die first.
            job_timeout_ms=round(1000 * ((stop.seconds_left or _LONGEST_JOB - 1) + 1)),
            **options,
        )
        if charge.maximum_bytes_billed:
            config.maximum_bytes_billed = charge.maximum_bytes_billed
        return config

    def _start(self, statement: Statement, config: bigquery.QueryJobConfig, name: str, stop: Stop) -> Any:
        stop.check()
        # The id is chosen before the request, so repeating a request whose reply was lost finds the same job.
        job_id = self._id(name)
        try:
            return call(lambda: self.client.query(statement.sql, config, job_id=job_id, job_retry=None, **ONCE), stop)
        except (StoppedError, TimedOutError):
            self._cancel(job_id)
            raise
        except RefusedError as error:
            if error.status == 409 and not config.dry_run:
                return self._find(job_id, None, stop)
            if error.status is None or error.status >= 500:  # The job may have been taken all the same.
                self._cancel(job_id)
            raise _failure(statement, error.reason or "", str(error), error.may_pass) from None
        except MissingTableError as error:
            raise _failure(statement, "notFound", str(error)) from None

    def _find(self, job_id: str, location: str | None, stop: Stop, patient: bool = True) -> Any:
        """BigQuery has taken this job, so a 404 only means that it cannot show it yet."""
        pauses = api.pauses() if patient else iter(())
        while True:
            for each in [location] if location else self.datasets.job_locations(stop):
                with suppress(MissingTableError):
                    return call(partial(self.client.get_job, job_id, location=each, **ONCE), stop, patient)
            if (pause := next(pauses, None)) is None:
                message = f"BigQuery took the job {job_id}, and does not show it. It may have run."
                raise RefusedError(message, may_pass=True)
            stop.sleep(pause)

    def _cancel(self, job_id: str, location: str | None = None) -> None:
        briefly: dict[str, Any] = ONCE | {"timeout": 5}
        with suppress(WarehouseError, TimedOutError):
            for each in [location] if location else self.datasets.job_locations(Stop().within(_WAIT_FOR_CANCEL)):
                with suppress(MissingTableError):
                    call(partial(self.client.cancel_job, job_id, location=each, **briefly), Stop(), patient=False)

    def _await_end(self, job_id: str, location: str | None, stop: Stop) -> None:
        """BigQuery holds each request until the job ends. An error may be the job's own, so the job is asked."""
        connection: Any = self.client._connection  # The client's own wait cannot be stopped.
        path = f"/projects/{self.client.project}/queries/{job_id}"
        with suppress(*api.FAILURES):
            while True:
                stop.check()
                hold = round(1000 * min(_HOLD, stop.seconds_left or _HOLD))
                options = {"timeoutMs": hold, "maxResults": 0} | ({"location": location} if location else {})
                if connection.api_request("GET", path, options, timeout=5 * _HOLD).get("jobComplete") is not False:
                    return

    def _finished(self, job: Any, stop: Stop) -> Any:
        job_id, location, pause = job.job_id, job.location, 0.05
        try:
            while job.state != "DONE":
                self._await_end(job_id, location, stop)
                if (job := self._find(job_id, location, stop)).state != "DONE":
                    stop.sleep(pause)  # Holding failed.
                    pause = min(pause * 1.5, _HOLD)
        except (StoppedError, TimedOutError, WarehouseError):
            self._cancel(job_id, location)
            # A cancel can come too late. If the write went through, say so rather than that it was stopped.
            give_up_at = time.monotonic() + _WAIT_FOR_CANCEL
            with suppress(WarehouseError):
                while job.state != "DONE" and time.monotonic() < give_up_at:
                    time.sleep(0.1)
                    job = self._find(job_id, location, Stop(), patient=False)
            if job.state != "DONE" or job.error_result:
                self.charge.jobs.append(_counted(job))
                raise
        return job


def encrypted_with(key: str | None) -> dict[str, Any]:
    """Options of a job."""
    return {"destination_encryption_configuration": bigquery.EncryptionConfiguration(key)} if key else {}


def _statistic(job: Any, group: str, name: str) -> bool:
    return bool(job._properties.get("statistics", {}).get(group, {}).get(name))  # The client has no property for these.


def was_filtered(job: Any) -> bool:
    return _statistic(job, "rowLevelSecurityStatistics", "rowLevelSecurityApplied")


def was_masked(job: Any) -> bool:
    return _statistic(job, "dataMaskingStatistics", "dataMaskingApplied")


def _counted(job: Any) -> Job:
    """A script may leave it to the jobs of its statements to say why it shows no bytes."""
    is_hidden = was_filtered(job) or (job.total_bytes_billed is None and job.num_child_jobs)
    billed = job.total_bytes_billed or (None if is_hidden else 0)
    return Job(str(job.job_id), billed, job.slot_millis or 0, was_filtered(job) or was_masked(job))


def _failure(statement: Statement, reason: str, message: str, may_pass: bool = False) -> WarehouseError:
    if OVERTAKEN in message or reason == "duplicate":
        return OvertakenError(message)
    if reason == "bytesBilledLimitExceeded":
        message += " Make it read less, or raise maximum_bytes_billed."
    if _TOO_MANY_PARTITIONS.search(message):
        message += " Set `partition_grain: month` or `year`, or a wider step in partition_range."
        return WarehouseError(*statement.explain(message))
    explained = statement.explain(message)
    if "can be used for partition elimination" in message:
        return NeedsPartitionFilterError(*explained)
    if reason == "notFound":
        return MissingTableError(*explained)
    return RefusedError(*explained, reason=reason, may_pass=may_pass)


def _parameters(values: Mapping[str, Parameter], sql: str) -> list[bigquery.ScalarQueryParameter]:
    def type_of(value: Parameter) -> str:
        if isinstance(value, datetime):
            return "TIMESTAMP" if value.tzinfo else "DATETIME"
        return "DATE" if isinstance(value, date) else "INT64" if isinstance(value, int) else "STRING"

    used = {name: value for name, value in values.items() if f"@{name}" in sql.lower()}
    return [bigquery.ScalarQueryParameter(name, type_of(value), value) for name, value in used.items()]
