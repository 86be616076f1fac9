"""Whose objects they are. A project signs its automations, and `setup` leaves those of another project alone."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from martflow.problems import CannotStartError
from martflow.project.files import read_text
from martflow.project.names import slug
from martflow.project.settings import SETTINGS_FILE, Settings

_SIGNATURE = re.compile(r"Saved by `martflow setup` for (?P<project>.+?)(?:, with the credentials (?P<blocks>.+))?\.$")


def _identity(settings: Settings, root: Path) -> str:
    """What every clone of a project has in common, and few other projects."""
    packaging = tomllib.loads(read_text(root, SETTINGS_FILE)).get("project")
    package = packaging.get("name") if isinstance(packaging, dict) else None
    return f"{f'{package} in ' if package else ''}{settings.project}.{settings.dataset}"


def credentials_blocks(settings: Settings) -> list[str]:
    return sorted({target.credentials_block for target in settings.targets.values() if target.credentials_block})


def signature(settings: Settings, root: Path) -> str:
    blocks = " ".join(credentials_blocks(settings))
    credentials = f", with the credentials {blocks}" if blocks else ""
    return f"Saved by `martflow setup` for {_identity(settings, root)}{credentials}."


def refuse_other_projects(
    settings: Settings, root: Path, automations: Iterable[Mapping[str, Any]], new_keys: Collection[str]
) -> None:
    """`new_keys` are the credentials blocks that would be overwritten."""
    names, ours = settings.names, _identity(settings, root)
    take_over = "If that is this project under its earlier settings, add --take-over."
    for each in automations:
        if not (signed := _SIGNATURE.search(each["description"] or "")):
            continue
        has_our_name = each["name"] in (names.slack, names.paging, names.heartbeat, names.resume)
        if has_our_name and signed["project"] != ours:
            raise CannotStartError(
                f"the automation {each['name']} and its blocks belong to another project: {signed['project']}. Nothing "
                f'was saved. Give this one a name of its own, as in name = "{slug(root.name)[:40]}" '
                f"under [tool.martflow]. {take_over}"
            )
        if not has_our_name and (shared := set(new_keys) & set((signed["blocks"] or "").split())):
            raise CannotStartError(
                f"the block {min(shared)} holds the key of another project: {signed['project']}. Nothing was saved. "
                "Give this project's target a credentials_block of its own, "
                "or add --take-over to replace the key for both."
            )
