"""Gives each mart a file in the folder that it had in dbt, and each folder the settings that its marts share."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from martflow.importing.drafts import Draft
from martflow.importing.manifest import Manifest, Node
from martflow.project.settings_files import DEFAULTS_STEM, SOURCES_STEM, SQL_FOLDER

Settings = dict[str, Any]
_LONGEST_NAME = 120
_DEEPEST = 12
# A mart can differ from its folder in these. The others hold only where all its marts agree.
_BY_MAJORITY = ("project", "dataset", "mode", "owner")
_SHARED = (*_BY_MAJORITY, "tags", "labels", "grants", "row_policies")


class FileNames:
    """Makes names that stay within their folder, and that differ on a disk that ignores case too."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, folder: PurePosixPath, name: str) -> PurePosixPath:
        """Without a suffix."""
        stem, number = _safe(name), 1
        while (path := str(folder / stem).lower()) in self._taken or stem in (DEFAULTS_STEM, SOURCES_STEM):
            number += 1
            stem = f"{_safe(name)}_{number}"
        self._taken.add(path)
        return folder / stem


def _safe(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore") or "_"


def folder_of(node: Node, manifest: Manifest) -> PurePosixPath:
    """models/staging/orders.sql goes to sql/staging/, and seeds/regions.csv to sql/seeds/."""
    top, *below = node.original_file_path.replace("\\", "/").split("/")
    package = [] if node.package_name == manifest.metadata.project_name else [node.package_name]
    parts = [*package, *([top] if below and node.resource_type != "model" and top != "models" else []), *below[:-1]]
    return PurePosixPath(SQL_FOLDER, *map(_safe, parts[:_DEEPEST]))


def split_settings(
    drafts: Mapping[PurePosixPath, Draft], default_dataset: str
) -> tuple[dict[PurePosixPath, Settings], dict[PurePosixPath, Settings]]:
    """What each mart's own file has to say, and each folder's defaults."""
    wanted = {path: _all_settings(path, draft) for path, draft in drafts.items()}
    inherited: dict[PurePosixPath, Settings] = {
        path: {
            "project": draft.project,
            "dataset": path.parts[1] if path.parts[2:] else default_dataset,
            "mode": "table",
        }
        for path, draft in drafts.items()
    }
    members = defaultdict(list)
    for path in drafts:
        for folder in path.parents[:-1]:
            members[folder].append(path)
    defaults: dict[PurePosixPath, Settings] = defaultdict(dict)
    for folder, paths in sorted(members.items()):
        for key in _SHARED:
            # A seed takes no mode from its folder.
            bound = [path for path in paths if key != "mode" or drafts[path].seed is None]
            value = _shared_value(key, [wanted[path].get(key) for path in bound])
            if value and sum(wanted[path].get(key) == value != inherited[path].get(key) for path in bound) > 1:
                defaults[folder][key] = value
                for path in bound:
                    inherited[path][key] = value
    own = {
        path: {key: value for key, value in wanted[path].items() if inherited[path].get(key) != value}
        for path in drafts
    }
    return own, dict(defaults)


def _all_settings(path: PurePosixPath, draft: Draft) -> Settings:
    name, settings = draft.node.table, draft.settings
    place = {"project": name.project, "dataset": name.dataset} | (
        {} if path.name == name.table else {"table": name.table}
    )
    first = {key: settings[key] for key in ("description", "owner", "tags", "mode") if key in settings}
    last = {key: settings[key] for key in ("used_by", "columns") if key in settings}
    return first | place | {key: value for key, value in settings.items() if key not in last} | last


def _shared_value(key: str, values: Iterable[Any]) -> Any:
    counts = Counter(json.dumps(value) for value in values)
    if not counts or "null" in counts:
        return None
    value, count = counts.most_common(1)[0]
    is_shared = 2 * count > counts.total() if key in _BY_MAJORITY else len(counts) == 1
    # An incremental mode needs further settings, which a new file in the folder would lack.
    return json.loads(value) if is_shared and (key != "mode" or value in ('"table"', '"view"')) else None
