"""Who can reach martflow's own datasets, and whether the account can give marts the access of their settings."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from google.cloud import bigquery

from martflow.problems import WarehouseError, listed
from martflow.project.access_settings import Given, PolicyTag, RowPolicy
from martflow.project.diagnosis import Diagnosis
from martflow.review.doctor.permissions import Account
from martflow.review.iam.grants import OWNER, TAG_READER, Grant, Kind, edit_of_access
from martflow.review.iam.needs import Governed
from martflow.sql.names import TableName, quoted
from martflow.warehouse.bigquery import tags
from martflow.warehouse.bigquery.access import policy_creation
from martflow.warehouse.bigquery.api import RefusedError
from martflow.warehouse.bigquery.catalog import reference
from martflow.warehouse.bigquery.datasets import DatasetName, basic_readers, entry_for
from martflow.warehouse.bigquery.jobs import Statement
from martflow.warehouse.protocol import Query

CLOSED_CHECK = "closed datasets"
_EVERYONE = ("allAuthenticatedUsers", "allUsers")
_BASIC_ROLES = {"projectReaders": "projectViewer:", "projectWriters": "projectEditor:"}
_READING = ("READER", "roles/bigquery.dataViewer", "roles/bigquery.metadataViewer")


def check_closed(account: Account) -> Diagnosis:
    datasets, fixes, unseen = account.warehouse.catalog.datasets, [], []
    for name in datasets.written:
        if (readers := basic_readers(datasets.placement, name)) is None:
            continue
        try:
            dataset = datasets.get(name, account.stop)
        except RefusedError:
            unseen.append(".".join(name))
            continue
        entries = [each.to_api_repr() for each in dataset.access_entries] if dataset else []
        if opening := [each for each in entries if _opens(each, may_read=bool(readers))]:
            fixes.append((".".join(name), _how_to_close(account, name, entries, opening, may_read=bool(readers))))
    if fixes:
        names, commands = listed([name for name, _ in fixes]), "\n".join(command for _, command in fixes)
        fault = f"every basic viewer or editor of the project, or a wider group, can read or change {names}"
        return Diagnosis(CLOSED_CHECK, "failed", f"{fault}. Have an owner run:\n{commands}")
    if unseen:
        return Diagnosis(CLOSED_CHECK, "skipped", f"who may use {listed(unseen)} cannot be seen.")
    return Diagnosis(CLOSED_CHECK, "passed", "no basic role but owner can read staged rows or change the record.")


def _opens(entry: dict[str, Any], may_read: bool) -> bool:
    who = entry.get("specialGroup") or entry.get("iamMember") or ""
    is_wide = who in (*_EVERYONE, *_BASIC_ROLES) or who.startswith(tuple(_BASIC_ROLES.values()))
    return is_wide and not (may_read and entry.get("role") in _READING)


def _how_to_close(
    account: Account, name: DatasetName, entries: list[dict[str, Any]], opening: list[dict[str, Any]], may_read: bool
) -> str:
    """It edits the list as that stands then. The account may have owed its own rights to one of those entries."""
    datasets = account.warehouse.catalog.datasets
    own = [entry_for(datasets.account(account.stop), role) for role in ("WRITER", "OWNER")]
    added = [each | {"role": "READER"} for each in opening] if may_read else []
    added = [each for each in added if each not in entries] + ([] if any(map(entries.__contains__, own)) else own[:1])
    return edit_of_access(name, f".access = .access - {json.dumps(opening)} + {json.dumps(added)}")


def check_settings(account: Account, pool: Executor) -> Iterator[Diagnosis]:
    """For each dataset whose tables get grants, row policies or policy tags."""
    try:
        governed = account.needs.governed
    except WarehouseError as error:
        yield Diagnosis("access", "skipped", f"the policy tags of the sources cannot be seen: {error}")
        return
    yield from pool.map(partial(_try, account), governed, governed.values())


def _try(account: Account, dataset: DatasetName, wanted: Governed) -> Diagnosis:
    warehouse, stop, check = account.warehouse, account.stop, f"access in {'.'.join(dataset)}"
    name, catalog = TableName(*dataset, f"martflow_doctor_{account.token}_access"), warehouse.catalog
    attempts: dict[str, Callable[[], object]] = {}
    if wanted.grants:
        attempts["grants"] = lambda: catalog.set_iam_policy(name, catalog.iam_policy(name, stop), stop)
    if wanted.row_policies:
        attempts["row policies"] = partial(_try_a_row_policy, account, name)
    for tag in sorted(wanted.tags):
        attempts[f"the policy tag {tag}"] = partial(_try_a_tag, account, name, tag)
    try:
        if catalog.datasets.get(dataset, stop) is None:
            return Diagnosis(check, "skipped", "it does not exist yet. The account that creates it may do all there.")
        faults = _attempt_all(account, name, attempts)
    except WarehouseError as error:
        return Diagnosis(check, "failed", f"a trial table could not be used: {error}")
    if not faults:
        return Diagnosis(check, "passed", f"a trial table took {listed(list(attempts))}.")
    roles = [Grant.on_dataset(OWNER, dataset), *dict.fromkeys(map(Grant.to_set, sorted(wanted.tags)))]
    roles += (Grant(TAG_READER, Kind.TAG, tag) for tag in sorted(wanted.tags & account.needs.tags_read))
    return Diagnosis(check, "failed", f"{' '.join(faults)} {account.how_to_grant(*roles)}")


def _attempt_all(account: Account, name: TableName, attempts: dict[str, Callable[[], object]]) -> list[str]:
    table, faults = bigquery.Table(reference(name), [bigquery.SchemaField("n", "INT64")]), []
    table.expires = datetime.now(UTC) + timedelta(hours=1)  # Should it not be removed.
    account.warehouse.catalog.insert(table, account.stop)
    try:
        for what, attempt in attempts.items():
            try:
                attempt()
            except RefusedError as error:
                faults.append(f"It cannot set {what}: {error.message}")
    finally:
        account.warehouse.catalog.drop(name)
    return faults


def _try_a_tag(account: Account, name: TableName, tag: str) -> None:
    warehouse, stop = account.warehouse, account.stop
    warehouse.catalog.update(name, partial(tags.set_tags, wanted={("n",): PolicyTag(tag, Given.DECLARED)}), stop)
    if tag in account.needs.tags_read:
        warehouse.jobs.run(Statement(Query(f"SELECT n FROM {quoted(name)}")), stop, use_query_cache=False)


def _try_a_row_policy(account: Account, name: TableName) -> None:
    warehouse, stop = account.warehouse, account.stop
    policy = RowPolicy.model_construct(grantees=(warehouse.catalog.datasets.account(stop),), filter="TRUE")
    warehouse.jobs.run(Statement(Query(policy_creation(name, "trial", policy))), stop)
    warehouse.catalog.row_policies(name, stop)
    warehouse.jobs.run(Statement(Query(f"DROP ALL ROW ACCESS POLICIES ON {quoted(name)}")), stop)
