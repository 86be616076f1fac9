"""Which martflow a project runs. One line of pyproject.toml's dependencies says so, for laptops, CI and runs alike."""

import json
import re
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from martflow.project.changes import head_of, origin_of
from martflow.project.files import read_text
from martflow.project.repository import shared_address
from martflow.project.settings import SETTINGS_FILE

PACKAGE = Path(__file__).resolve().parents[1]
_REQUIREMENT = re.compile(r"(?i)\s*martflow\s*(?P<extras>\[.*?\])?\s*(?P<source>[@=<>~!][^;]*)?(;.*)?")
_COMMIT = r"@ git\+.+@([0-9a-f]{7,64})"
_VERSIONS = (r"==\s*([\w.+!]+)", r"@ .+/martflow-(\d[^-/]*)(?:-[^/]+\.whl|\.tar\.gz)(?:#.*)?")
_SHORT = 12


@dataclass(frozen=True)
class Pin:
    source: str
    """What follows the name in a requirement, such as `@ git+https://…@COMMIT` or `==1.0`."""
    extras: str = ""

    @property
    def requirement(self) -> str:
        return f"martflow{self.extras} {self.source}".strip()

    @property
    def revision(self) -> str | None:
        """A short commit or a version. None for what can change under it: a folder, a branch, a tag or a range."""
        if commit := re.fullmatch(_COMMIT, self.source):
            return commit[1][:_SHORT]
        return next((found[1] for each in _VERSIONS if (found := re.fullmatch(each, self.source))), None)

    @property
    def is_local(self) -> bool:
        return bool(re.match(r"@ (git\+)?file:", self.source))

    def is_met_by(self, revision: str | None) -> bool:
        if not (revision and self.revision):
            return False
        return revision.startswith(self.revision) if re.fullmatch(_COMMIT, self.source) else revision == self.revision

    def image(self, name: str) -> str:
        """An image's tag says which martflow it holds."""
        return f"{name}:{re.sub(r'[+!]', '-', self.revision or 'latest')}"


def pin_of(root: Path) -> Pin | None:
    """None if martflow is not among the project's dependencies."""
    packaging = tomllib.loads(read_text(root, SETTINGS_FILE))
    for requirement in packaging.get("project", {}).get("dependencies", ()):
        if found := _REQUIREMENT.fullmatch(str(requirement)):
            source = re.sub(r"^@\s*", "@ ", (found["source"] or "").strip())
            # `uv add` moves an address there.
            match packaging.get("tool", {}).get("uv", {}).get("sources", {}).get("martflow"):
                case {"git": repository, "rev": commit}:
                    source = f"@ git+{repository}@{commit}"
            return Pin(source, found["extras"] or "")
    return None


@cache
def installed() -> Pin:
    """The very source that this copy came from: a bare name could fetch someone else's package."""
    package = distribution("martflow")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if not origin:
        return Pin(f"=={package.version}")
    url, commit = origin["url"], origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "archive_info" not in origin:
        clone = Path(url2pathname(urlsplit(url).path))
        if origin.get("dir_info", {}).get("editable"):
            clone = PACKAGE.parents[1]
        commit = commit or (head_of(clone) if _is_this_code(clone) else None)
        # Other machines cannot reach the clone, but they can reach what it was cloned from.
        if commit and (remote := origin_of(clone)):
            url = shared_address(remote, clone) or url
    return Pin(f"@ git+{url}@{commit}" if commit else f"@ {url}")


def _is_this_code(clone: Path) -> bool:
    """It may have moved on to another commit since it was installed."""

    def code(package: Path) -> dict[Path, bytes]:
        files = (each.relative_to(package) for each in package.rglob("*.py"))
        return {each: (package / each).read_bytes() for each in files if each.parts[0] != "_template"}

    return code(clone / "src/martflow") == code(PACKAGE)


def how_to_pin(extras: str = "") -> str:
    line = json.dumps(replace(installed(), extras=extras).requirement)
    return f"To pin this one, give martflow as {line} in `dependencies` under [project] in {SETTINGS_FILE}."
