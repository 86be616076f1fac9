"""The checks in their order. One that others rest on has them skipped when it fails."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from martflow.problems import CannotStartError, WarehouseError, listed
from martflow.project.diagnosis import Diagnosis
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.project.sandbox import sandbox_of
from martflow.review.doctor.access import CLOSED_CHECK, check_closed, check_settings
from martflow.review.doctor.expiry import check_expiry
from martflow.review.doctor.partitions import METADATA_CHECK, check_source_partitions
from martflow.review.doctor.permissions import Account
from martflow.review.doctor.trial import Trial
from martflow.review.iam.grants import JOB_USER, Grant, Kind
from martflow.review.iam.needs import Needs
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.datasets import Datasets
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.protocol import Charge, Query
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.stop import Stop


def skipped_from(first: str, reason: str) -> Iterator[Diagnosis]:
    names = ["credentials", "jobs", "locations", "expiry", CLOSED_CHECK, "permissions", "sources"]
    names += ["trial builds", METADATA_CHECK]
    return (Diagnosis(name, "skipped", reason) for name in names[names.index(first) :])


def check_bigquery(project: Project, target: str, credentials: object, stop: Stop) -> Iterator[Diagnosis]:
    try:
        placement = Placement(project.settings, sandbox_of(project, target))
        warehouse = BigQueryWarehouse.untried(project, target, credentials, placement)
    except CannotStartError as error:
        yield Diagnosis("credentials", "failed", str(error))
        yield from skipped_from("jobs", "there are no credentials.")
        return
    with closing(warehouse), ThreadPoolExecutor(project.settings.concurrency_of(target)) as pool:
        warehouse = warehouse.on_behalf_of(Charge(node="doctor"))
        needs = Needs(project, target, placement, Restrictions.of(project, warehouse, stop))
        email = getattr(credentials, "service_account_email", None)
        account = Account(warehouse, needs, email, uuid.uuid4().hex[:8], stop)
        try:
            ((account.email,),) = warehouse.query(Query("SELECT SESSION_USER() AS email"), stop).values
        except WarehouseError as error:
            yield from _without_jobs(account, error)
            return
        yield Diagnosis("credentials", "passed", f"BigQuery knows them as {account.email}.")
        yield Diagnosis("jobs", "passed", f"they run in {warehouse.jobs.client.project}, which pays.")
        try:
            yield (locations := _locations(warehouse.catalog.datasets, stop))
        except WarehouseError as error:
            yield (locations := Diagnosis("locations", "failed", f"{error} Try again."))
        try:
            yield check_expiry(project, warehouse.catalog, pool, stop)
        except WarehouseError as error:
            yield Diagnosis("expiry", "skipped", f"{error} See the permissions below.")
        try:
            yield check_closed(account)
        except WarehouseError as error:
            yield Diagnosis(CLOSED_CHECK, "skipped", f"{error} Try again.")
        trial = Trial(warehouse, account)
        with trial.scratch_dataset() as removal:
            yield from pool.map(partial(account.may_write, may_create=trial.may_create), needs.written)
            yield from check_settings(account, pool)
            yield from pool.map(account.may_read, needs.read)
            yield from filter(None, pool.map(partial(check_source_partitions, account), needs.read))
            if locations.status == "passed":
                yield from trial.run(pool)
                yield trial.try_partitions()
            else:
                yield from skipped_from("trial builds", "see locations.")
        yield from removal


def _without_jobs(account: Account, error: WarehouseError) -> Iterator[Diagnosis]:
    cause = error.message
    if isinstance(error, RefusedError) and error.is_denial:
        payer = account.warehouse.jobs.client.project
        yield Diagnosis("credentials", "passed", "BigQuery accepts them.")
        advice = account.how_to_grant(Grant(JOB_USER, Kind.PROJECT, payer))
        message = f"bigquery.jobs.create is missing on {payer} ({cause}). {advice}"
        yield Diagnosis("jobs", "failed", message)
    else:
        advice = "Check the target's project, billing_project and location, and that its key is still valid."
        yield Diagnosis("credentials", "failed", f"a first query failed: {cause} {advice}")
        yield Diagnosis("jobs", "skipped", "see credentials.")
    yield from skipped_from("locations", "no job can run.")


def _locations(datasets: Datasets, stop: Stop) -> Diagnosis:
    try:
        home = datasets.home(stop) or "US"
    except WarehouseError as error:
        return Diagnosis("locations", "failed", str(error))
    found = datasets.locations([*datasets.read, *datasets.written], stop)
    if strays := [f"{'.'.join(name)} is in {at}" for name, at in found.items() if at.lower() != home.lower()]:
        advice = (
            "A job uses one location, and a dataset cannot move. "
            f"Copy each to a new one in {home}, or remove it if it is empty."
        )
        return Diagnosis("locations", "failed", f"jobs run in {home}, but {listed(strays, most=20)}. {advice}")
    if unseen := [".".join(name) for name in datasets.read if name not in found]:
        return Diagnosis("locations", "passed", f"jobs run in {home}. Where {listed(unseen)} is cannot be seen.")
    return Diagnosis("locations", "passed", f"every dataset is in {home}, or will be created there.")
