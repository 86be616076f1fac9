"""The shell commands that prepare Google Cloud for a target. Each is safe to run again."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from martflow.alerts.pubsub import path_of
from martflow.problems import CannotStartError, WarehouseError, listed
from martflow.project.names import slug
from martflow.project.placement import Placement
from martflow.project.project import Project
from martflow.project.sandbox import sandbox_of
from martflow.review.iam.grants import SUBSCRIBER, Grant, Kind, edit_of_access, repository_arguments
from martflow.review.iam.needs import Needs
from martflow.warehouse.bigquery.datasets import DatasetName, basic_readers, principal_of
from martflow.warehouse.bigquery.warehouse import BigQueryWarehouse
from martflow.warehouse.restrictions import Restrictions
from martflow.warehouse.stop import Stop

_MEMBER = re.compile(r"(?:(user|group|serviceAccount):)?[\w.+'-]+@[\w.-]+", re.ASCII)
_LONGEST_ACCOUNT = 30


@dataclass
class Preparation:
    member: str
    commands: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def prepare(project: Project, target_name: str, account: str | None, subscription: str | None) -> Preparation:
    """It looks at BigQuery as the person who asks, since the account may not exist yet."""
    target, stop = project.settings.find_target(target_name), Stop()
    placement, location = Placement(project.settings, sandbox_of(project, target_name)), target.location
    member = _member(account) if account else None
    with ExitStack() as stack:
        try:
            opened = BigQueryWarehouse.open(project, target_name, None, placement, only_reads=True)
        except CannotStartError:
            restrictions = Restrictions(project, lambda _: None)
        else:
            warehouse = stack.enter_context(closing(opened))
            restrictions = Restrictions.of(project, warehouse, stop)
            location = _home(warehouse, stop)
        if not location:
            raise CannotStartError(f"a dataset can never move. Give the target {target_name} a `location` first.")
        needs = Needs(project, target_name, placement, restrictions)
        try:
            roles = list(needs.roles())
            tables = [each.name for each in needs.sources if not each.name.is_metadata]
            unseen = [project.label(str(each)) for each in tables if not restrictions.info(each)]
        except WarehouseError as error:
            raise CannotStartError(f"the sources' policy tags cannot be read: {error}") from None
    if subscription:
        path = path_of("subscriptions", subscription, project.settings.project)
        roles.append(Grant(SUBSCRIBER, Kind.SUBSCRIPTION, path))
    made = Preparation(member or principal_of(_own_account(needs)))
    made.commands += [] if member else [_create_account(made.member.partition(":")[2], needs.payer)]
    made.commands += _create_what_is_missing(needs, roles, location)
    made.commands += (each.command(made.member, needs.payer) for each in roles)
    if unseen:
        made.warnings.append(
            f"{listed(unseen)} cannot be seen from here, so any policy tags there are left out. "
            "Run this again after `gcloud auth application-default login`, or let `martflow doctor` name them."
        )
    return made


def _home(warehouse: BigQueryWarehouse, stop: Stop) -> str | None:
    try:
        return warehouse.catalog.datasets.home(stop)
    except WarehouseError as error:
        raise CannotStartError(str(error)) from None


def _member(account: str) -> str:
    if not (found := _MEMBER.fullmatch(account.strip())):
        raise CannotStartError(f"--account {account!r} is not an address. Write a@example.com or group:a@example.com.")
    return found[0] if found[1] else principal_of(found[0])


def _own_account(needs: Needs) -> str:
    """The target's name is never cut off, or a sandbox could get production's account."""
    ending = "-" + slug(needs.target_name)[-20:]
    name = needs.project.settings.names.of("")[: _LONGEST_ACCOUNT - len(ending)].rstrip("-") + ending
    domain, _, project = needs.payer.rpartition(":")
    return f"{name}@{'.'.join(filter(None, [project, domain]))}.iam.gserviceaccount.com"


def _unless(look: list[str], *then: str) -> str:
    """The look gets no input, as a question of its own would be hidden and take the next pasted line for an answer."""
    return f"{shlex.join(look)} < /dev/null > /dev/null 2>&1 || {{ {' && '.join(then)}; }}"


def _create_account(email: str, project: str) -> str:
    accounts, where = ["gcloud", "iam", "service-accounts"], f"--project={project}"
    create = shlex.join([*accounts, "create", email.partition("@")[0], where])
    # Google says that a new account can take a minute to be known everywhere.
    return _unless([*accounts, "describe", email, where], create, "sleep 60")


def _create_what_is_missing(needs: Needs, roles: list[Grant], location: str) -> Iterator[str]:
    yield from (_create_dataset(needs, name, location) for name in needs.written if name[0] not in needs.own_projects)
    for image in (each.resource for each in roles if each.kind == Kind.IMAGE):
        repositories, (name, project, region) = ["gcloud", "artifacts", "repositories"], repository_arguments(image)
        yield shlex.join(["gcloud", "services", "enable", "artifactregistry.googleapis.com", project])
        create = shlex.join([*repositories, "create", name, project, region, "--repository-format=docker"])
        yield _unless([*repositories, "describe", name, project, region], create)


def _create_dataset(needs: Needs, name: DatasetName, location: str) -> str:
    """As a run would create it. One that exists is left as it is."""
    key = [f"--default_kms_key={needs.target.kms_key}"] if needs.target.kms_key else []
    steps = [shlex.join(["bq", f"--location={location}", "mk", "--dataset", *key, ":".join(name)])]
    if (readers := basic_readers(needs.placement, name)) is not None:
        entries = [{"role": "READER", "specialGroup": each} for each in readers]
        edit = '.access |= map(select(.role == "OWNER"))' + (f" + {json.dumps(entries)}" if entries else "")
        steps.append(edit_of_access(name, edit))
    return _unless(["bq", "show", ":".join(name)], *steps)
