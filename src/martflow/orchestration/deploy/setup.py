"""Saves blocks and automations, comparing first: even an identical update disarms a proactive trigger."""

import itertools
import json
import os
import re
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.blocks.system import Secret
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.events.schemas.automations import AutomationCore
from prefect.settings import get_current_settings

from martflow.alerts.pager import KEY_HEADER
from martflow.orchestration.deploy import channels
from martflow.orchestration.deploy.automations import is_up_to_date, wanted_automations
from martflow.orchestration.deploy.channels import Address, Channel
from martflow.orchestration.deploy.claims import credentials_blocks, refuse_other_projects
from martflow.orchestration.events import load_block
from martflow.orchestration.server.api import password_apart, require_api
from martflow.problems import CannotStartError, listed
from martflow.project.models import format_duration
from martflow.project.names import Names
from martflow.project.settings import DEPLOYMENTS_FILE, Settings, load_settings

PARTS = ("credentials", "webhooks", "automations")
SLACK_URL, PAGER_KEY, PAGER_URL = "MARTFLOW_SLACK_WEBHOOK_URL", "MARTFLOW_PAGER_ROUTING_KEY", "MARTFLOW_PAGER_URL"
DEAD_MANS_SWITCH_URL, KEY_FILE = "MARTFLOW_DEAD_MANS_SWITCH_URL", "MARTFLOW_GCP_KEY_FILE"
REPOSITORY_TOKEN = "MARTFLOW_REPOSITORY_TOKEN"
_PAGE_SIZE = 100


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    action: str
    """create, update, delete, unchanged or left out."""
    note: str = ""

    def __str__(self) -> str:
        return f"{self.action:<9} {self.kind} {self.name}{f': {self.note}' if self.note else ''}"


@dataclass(frozen=True)
class _Wanted:
    kind: Any
    name: str
    variable: str
    block: Any
    """None if the environment does not configure it."""


def variable_of(names: Names, block: str) -> str:
    """The environment variable that a block is saved from."""
    fixed = {names.pager: PAGER_KEY, names.dead_mans_switch: DEAD_MANS_SWITCH_URL}
    return fixed.get(block) or SLACK_URL + block.removeprefix(names.slack).upper().replace("-", "_")


def set_up(root: Path, dry_run: bool = False, parts: Collection[str] = PARTS, take_over: bool = False) -> list[Change]:
    # Every variable is checked before anything is saved.
    settings = load_settings(root)
    names, addresses, switch = settings.names, _addresses(settings), _url(DEAD_MANS_SWITCH_URL)
    credentials = [*_credentials(settings), *_repository_token(root, names)] if "credentials" in parts else []
    if "automations" in parts:
        _check_heartbeat(settings)
    require_api("`martflow setup` saves into a Prefect workspace")
    with password_apart(), get_client(sync_client=True) as client:
        if not take_over:
            new_keys = [each.name for each in credentials if _save_block(each, dry_run=True).action == "update"]
            refuse_other_projects(settings, root, _all_automations(client), new_keys)
        changes = [_save_block(wanted, dry_run) for wanted in credentials]
        before = channels.saved_channels(client, names)
        in_use = {name: saved[0] for name, saved in before.items()}
        if "webhooks" in parts:
            for name, address in (addresses | {name: addresses.get(name) for name in before}).items():
                change, channel = _save_channel(names, name, address, before.get(name, []), dry_run)
                in_use |= {name: channel} if channel else {}
                changes.append(change)
            block: Any = switch and Secret(value=switch)  # type: ignore[arg-type]
            changes.append(_save_block(_Wanted(Secret, names.dead_mans_switch, DEAD_MANS_SWITCH_URL, block), dry_run))
        if "automations" in parts:
            automations = wanted_automations(settings, root, in_use)
            changes += [_save_automation(client, name, wanted, dry_run) for name, wanted in automations.items()]
            # Last, so that a setup that is cut short leaves no automation without its block.
            current = {channel.id for channel in in_use.values()}
            replaced = [old for saved in before.values() for old in saved if old.id not in current]
            changes += [_delete_replaced(client, old, automations.keys(), dry_run) for old in replaced]
    return changes


def _check_heartbeat(settings: Settings) -> None:
    timeout, every = settings.alerts.heartbeat_timeout, get_current_settings().flows.heartbeat_frequency or 0
    if timeout < 1.25 * every:
        raise CannotStartError(
            f"a heartbeat_timeout of {format_duration(timeout)} would mark healthy runs Crashed, "
            f"as Prefect beats every {format_duration(every)}. "
            "Raise it, or lower PREFECT_FLOWS_HEARTBEAT_FREQUENCY here and for the runs."
        )


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if key and (not re.fullmatch(r"[!-~]+", key) or key[0] in "'\""):
        raise CannotStartError(f"{variable} is not a key. Paste it with no quotes or spaces.")
    return key


def _routing_key() -> str:
    key = _key(PAGER_KEY)
    if _url(PAGER_URL) and not key:
        raise CannotStartError(f"{PAGER_URL} is saved together with its key. Set {PAGER_KEY} too.")
    return key


def _url(variable: str) -> str | None:
    url = os.environ.get(variable, "").strip()
    if url and not re.fullmatch(r"https?://[!-~]+", url):
        raise CannotStartError(f"{variable} is not a URL. It should start with https://, with no quotes or spaces.")
    return url or None


def _addresses(settings: Settings) -> dict[str, Address | None]:
    """By block. An owner needs no entry in the settings to have a channel."""
    names, key = settings.names, _routing_key()
    pager = Address(_url(PAGER_URL) or channels.PAGERDUTY_URLS["us"], key) if key else None
    variables = {names.slack_of(owner): variable_of(names, names.slack_of(owner)) for owner in settings.owners}
    variables |= {
        names.slack_of(each.removeprefix(SLACK_URL)): each
        for each in sorted(os.environ)
        if each.startswith(f"{SLACK_URL}_")
    }
    slack = {
        name: Address(url) if (url := _url(each)) else None
        for name, each in {names.slack: SLACK_URL, **variables}.items()
    }
    return slack | {names.pager: pager}


def _save_channel(
    names: Names, name: str, address: Address | None, saved: list[Channel], dry_run: bool
) -> tuple[Change, Channel | None]:
    """On Prefect Cloud, a new address may need another type of block than the saved one."""
    old = next(iter(saved), None)
    variable = variable_of(names, name)
    if not address:
        return Change("block", name, "unchanged" if old else "left out", f"{variable} is not set"), old
    block = channels.block_for(name, address)
    block_type = block.get_block_type_slug()
    if old and old.block_type == block_type:
        return _save_block(_Wanted(type(block), name, variable, block), dry_run), old
    if dry_run:
        block_id = next((each.id for each in saved if each.block_type == block_type), uuid.uuid4())
    else:
        block_id = block.save(name, overwrite=True, _sync=True)  # type: ignore[assignment,call-arg]
    notes = [f"now a {block_type} block, in place of the {old.block_type}"] if old else []
    if name == names.pager and block_type == channels.WEBHOOK:
        notes.append(f"its key goes in the header {KEY_HEADER}, so try `martflow doctor --send-alerts`")
    change = Change("block", name, "update" if old else "create", "; ".join(notes))
    return change, Channel(name, block_id, block_type, name == names.pager, address)


def _delete_replaced(client: SyncPrefectClient, old: Channel, ours: Collection[str], dry_run: bool) -> Change:
    users = [each["name"] for each in _all_automations(client) if each["name"] not in ours and str(old.id) in str(each)]
    if users:
        return Change("block", old.name, "unchanged", f"the old {old.block_type} is still used by {listed(users)}")
    if not dry_run:
        client.delete_block_document(old.id)
    return Change("block", old.name, "delete", f"the old {old.block_type}")


def _all_automations(client: SyncPrefectClient) -> Iterator[dict[str, Any]]:
    """As plain JSON: other people's may have actions that this client does not know."""
    for offset in itertools.count(step=_PAGE_SIZE):
        page = client.request("POST", "/automations/filter", json={"offset": offset, "limit": _PAGE_SIZE}).json()
        yield from page
        if len(page) < _PAGE_SIZE:
            return


def _credentials(settings: Settings) -> Iterator[_Wanted]:
    names = credentials_blocks(settings)
    for name in names:
        from prefect_gcp import GcpCredentials  # type: ignore[import-untyped]

        # With several blocks, each key has a variable of its own.
        variable = KEY_FILE if len(names) == 1 else f"{KEY_FILE}_{name.upper().replace('-', '_')}"
        block, path = None, os.environ.get(variable, "").strip()
        try:
            if path:
                text = Path(path).expanduser().read_text(encoding="utf-8-sig")
                if not json.loads(text)["private_key"]:
                    raise ValueError  # The block would look for default credentials instead.
                block = GcpCredentials(service_account_info=text)
        except Exception as error:
            raise CannotStartError(
                f"{variable} names no readable service account key ({type(error).__name__})."
            ) from None
        yield _Wanted(GcpCredentials, name, variable, block)


def _repository_token(root: Path, names: Names) -> Iterator[_Wanted]:
    """Only a project that clones with it hears that it is not set."""
    token, file = _key(REPOSITORY_TOKEN), root / DEPLOYMENTS_FILE
    lines = file.read_text(encoding="utf-8", errors="replace").splitlines() if file.is_file() else []
    if token or any(f"secret.{names.repository_token}" in line.partition("#")[0] for line in lines):
        block: Any = Secret(value=token) if token else None  # type: ignore[arg-type]
        yield _Wanted(Secret, names.repository_token, REPOSITORY_TOKEN, block)


def _save_block(wanted: _Wanted, dry_run: bool) -> Change:
    saved = load_block(wanted.kind, wanted.name)
    if wanted.block is None:
        return Change("block", wanted.name, "unchanged" if saved else "left out", f"{wanted.variable} is not set")
    reveal = {"context": {"include_secrets": True}, "include": set(type(wanted.block).model_fields)}
    if saved and saved.model_dump(**reveal) == wanted.block.model_dump(**reveal):
        return Change("block", wanted.name, "unchanged")
    if not dry_run:
        wanted.block.save(wanted.name, overwrite=True, _sync=True)
    return Change("block", wanted.name, "update" if saved else "create")


def _save_automation(client: SyncPrefectClient, name: str, wanted: AutomationCore | str, dry_run: bool) -> Change:
    saved = client.read_automations_by_name(name)
    # Names are not unique, and a second copy would send everything twice.
    surplus = saved if isinstance(wanted, str) else saved[1:]
    for automation in surplus if not dry_run else ():
        client.delete_automation(automation.id)
    if isinstance(wanted, str):
        return Change("automation", name, "delete" if saved else "left out", wanted)
    if not saved:
        if not dry_run:
            client.create_automation(wanted)
        return Change("automation", name, "create")
    same, is_on = is_up_to_date(saved[0], wanted), saved[0].enabled
    if not same and not dry_run:
        client.update_automation(saved[0].id, wanted.model_copy(update={"enabled": is_on}))
    paused = "" if is_on else f"it is paused, and stays so. To resume it: prefect automation resume --id {saved[0].id}"
    return Change("automation", name, "unchanged" if same and not surplus else "update", paused)
