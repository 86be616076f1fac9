"""Checks the blocks and automations against what `martflow setup` would save."""

from collections.abc import Iterator, Sequence

from prefect.blocks.system import Secret
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.schemas.automations import Automation, AutomationCore

from martflow.orchestration.deploy.automations import is_up_to_date, wanted_automations
from martflow.orchestration.deploy.channels import CUSTOM, Channel, channels_in_use, on_cloud
from martflow.orchestration.deploy.doctor.findings import diagnose
from martflow.orchestration.deploy.setup import variable_of
from martflow.orchestration.events import load_block
from martflow.project.diagnosis import Diagnosis
from martflow.project.names import Names
from martflow.project.project import Project
from martflow.project.settings import Settings

_SETUP = "Run `martflow setup`."


def save_again(names: Names, block: str) -> str:
    return f"Set {variable_of(names, block)}, and run `martflow setup`."


def check_blocks(client: SyncPrefectClient, settings: Settings) -> Iterator[Diagnosis]:
    names = settings.names
    channels = channels_in_use(client, names)
    for name in dict.fromkeys([names.slack, names.pager, *map(names.slack_of, settings.owners), *channels]):
        fix = save_again(names, name)
        if channel := channels.get(name):
            yield diagnose(f"block {name}", _block_faults(channel, fix), f"It is a {channel.block_type} block.")
        elif channels:
            yield Diagnosis(f"block {name}", "skipped", f"It is not saved. To add it: {fix}")
        else:
            yield Diagnosis(f"block {name}", "failed", f"No channel is saved, so nobody is told. {fix}")
    name = f"block {names.dead_mans_switch}"
    if load_block(Secret, names.dead_mans_switch):
        yield Diagnosis(name, "passed", "It is saved. Only the watchdog pings it.")
    else:
        fix = save_again(names, names.dead_mans_switch)
        yield Diagnosis(name, "skipped", f"Without it, nobody hears when Prefect or the worker stops. To add it: {fix}")


def _block_faults(channel: Channel, fix: str) -> Iterator[str]:
    if not channel.address:
        yield f"It does not hold the secrets that martflow saves. {fix}"
    elif on_cloud() and channel.block_type == CUSTOM:
        yield f"Prefect Cloud is reported not to run a {CUSTOM} block. {fix}"


def expected_automations(client: SyncPrefectClient, project: Project) -> dict[str, AutomationCore | str]:
    return wanted_automations(project.settings, project.root, channels_in_use(client, project.settings.names))


def check_automations(client: SyncPrefectClient, project: Project) -> Iterator[Diagnosis]:
    for name, wanted in expected_automations(client, project).items():
        saved = client.read_automations_by_name(name)
        if isinstance(wanted, str) and not saved:
            yield Diagnosis(f"automation {name}", "skipped", f"It is left out: {wanted}.")
        else:
            yield diagnose(f"automation {name}", automation_faults(saved, wanted), "It is on, and up to date.")


def automation_faults(saved: Sequence[Automation], wanted: AutomationCore | str) -> Iterator[str]:
    if isinstance(wanted, str):
        yield f"It is left over: {wanted}. {_SETUP}"
    elif not saved:
        yield f"It does not exist. {_SETUP}"
    elif len(saved) > 1:
        yield f"There are {len(saved)} of this name, and each one acts. {_SETUP}"
    elif not is_up_to_date(saved[0], wanted):
        yield f"It does not match the settings and blocks. {_SETUP}"
    elif not saved[0].enabled:
        yield f"It is paused. Run `prefect automation resume --id {saved[0].id}`."
