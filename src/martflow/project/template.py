"""Writes a new project that is ready to deploy, with the example shop or without it."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import distribution
from pathlib import Path

from martflow.problems import CannotStartError, InvalidFileError, listed
from martflow.project.files import find_files, read_text
from martflow.project.image import image_for, region_of
from martflow.project.names import Names, slug
from martflow.project.pin import PACKAGE, installed
from martflow.project.settings import DEPLOYMENTS_FILE, SETTINGS_FILE, has_settings

_FOLDERS = (".vscode", "blocks", "flows", "schemas")
_FOLDERS_OF_THE_SHOP = ("data", "expectations", "sql", "tests/marts")
_SUFFIXES = (".csv", ".json", ".jsonl", ".py", ".sql", ".tsv", ".yml")
_STARTER = Path(__file__).with_name("starter")
_KEPT_IF_THERE = (".gitignore", ".vscode/settings.json")
_GITIGNORE = b".martflow/\n.venv/\n__pycache__/\n"
_COMMENT_COLUMN = 25
_FOLDER_STEP = "  - martflow.steps.folder:\n      id: project\n"
_PIN_STEP = """\
  # Reads which martflow pyproject.toml pins, for job_variables.
  - martflow.steps.pin:
      id: martflow
"""


class Pool(StrEnum):
    CLOUD_RUN = "cloud-run"
    MANAGED = "managed"
    PROCESS = "process"


@dataclass(frozen=True)
class Answers:
    """What differs from one project to the next. The defaults are the shop's."""

    project: str = "shop-prod"
    location: str = "asia-northeast1"
    timezone: str = "Asia/Tokyo"
    repository: str | None = None
    pool: Pool = Pool.CLOUD_RUN


SHOP, EMPTY = Answers(), Answers("my-project", "US", "UTC")


def require_room(root: Path, empty: bool) -> None:
    """So that nobody answers questions in vain."""
    if has_settings(root):
        raise CannotStartError(f"{root / SETTINGS_FILE} has martflow's settings already, or cannot be read.")
    paths = [DEPLOYMENTS_FILE, *_copies(empty)]
    if taken := [path for path in paths if path not in _KEPT_IF_THERE and (root / path).exists()]:
        raise CannotStartError(f"{root} already has {listed(taken)}. Nothing was written; choose another folder.")


def write_project(root: Path, answers: Answers = SHOP, empty: bool = False) -> list[str]:
    """Returns the paths written. An existing pyproject.toml gains the settings; nothing is overwritten."""
    require_room(root, empty)
    # With a name, and a key, of its own, it can share a Prefect workspace with other projects.
    name = slug(root.name)[:40].rstrip("-")
    try:
        files = {path: source.read_bytes() for path, source in _copies(empty).items()} | {".gitignore": _GITIGNORE}
        files = {path: content for path, content in files.items() if not (root / path).exists()}
        before = read_text(root, SETTINGS_FILE) if (root / SETTINGS_FILE).exists() else _packaging(root)
        files[SETTINGS_FILE] = f"{before}\n[tool.martflow]\n{_settings(name, answers)}".encode()
        files[DEPLOYMENTS_FILE] = _deployments(name, answers).encode()
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
    except (OSError, InvalidFileError) as error:
        raise CannotStartError(f"the project cannot be written: {error}") from None
    return sorted(files)


def _shop() -> Path:
    """A wheel carries the shop inside the package; in a checkout it is the repository's root."""
    return PACKAGE / "_template" if (PACKAGE / "_template").is_dir() else PACKAGE.parents[1]


def _copies(empty: bool) -> dict[str, Path]:
    """The files that are the same in every project, each with its original."""
    folders = _FOLDERS if empty else (*_FOLDERS, *_FOLDERS_OF_THE_SHOP)
    paths = [path.as_posix() for folder in folders for path in find_files(_shop(), folder, _SUFFIXES)]
    copies = {path: _shop() / path for path in (*paths, ".github/workflows/marts.yml")}
    starters = ["Dockerfile", ".github/workflows/deploy.yml", *(["sql/example.sql"] if empty else [])]
    return copies | {path: _STARTER / Path(path).name for path in starters}


def _packaging(root: Path) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", root.name.lower()).strip("-")
    return (
        f'[project]\nname = "{name if name not in ("", "martflow") else "marts"}"\nversion = "0.1.0"\n'
        f'requires-python = "{distribution("martflow").metadata["Requires-Python"]}"\n'
        "# The one place that says which martflow runs: in CI, in the image and on workers.\n"
        f"dependencies = [{json.dumps(installed().requirement)}]\n"
    )


def _settings(name: str, answers: Answers) -> str:
    text = read_text(_shop(), SETTINGS_FILE).rpartition("\n[tool.martflow]\n")[2]
    first = f'name = "{name}" # in messages, and in the names of its objects in Prefect\n'
    if answers.pool == Pool.CLOUD_RUN:
        first += f'image = "{image_for(answers.project, answers.location, name)}"\n'
    values = {
        "project": answers.project,
        "location": answers.location,
        "timezone": answers.timezone,
        "credentials_block": f"martflow-{name}",
    }
    for key, value in values.items():
        text = re.sub(rf'(?m)^{key} = ".*?"', f'{key} = "{value}"', text)
    if answers.project != SHOP.project:
        text = text.replace('write_to = "shop-dev.', 'write_to = "')
    return re.sub(r'(?m)^(\w+ = ".*?") +#', lambda line: f"{line[1]:<{_COMMENT_COLUMN}} #", first + text)


def _deployments(name: str, answers: Answers) -> str:
    text = read_text(_shop(), DEPLOYMENTS_FILE).replace("\nname: shop\n", f'\nname: "{name}"\n')
    text = text.replace(f"timezone: {SHOP.timezone}", f"timezone: {answers.timezone}")
    variables = {
        Pool.CLOUD_RUN: ['image: "{{ martflow.image }}"', f"region: {region_of(answers.location)}", "memory: 2Gi"],
        Pool.MANAGED: ['pip_packages: ["{{ martflow.requirement }}"]'],
    }.get(answers.pool)
    if variables:
        text = text.replace(_FOLDER_STEP, _FOLDER_STEP + _PIN_STEP)
        text = text.replace("job_variables:\n", "\n      ".join(["job_variables:", *variables]) + "\n")
    text = text.replace(Names(None).repository_token, Names(name).repository_token)
    if repository := answers.repository:
        text = re.sub(r"(?s)# A worker runs the project.*?access_token.*?\n", lambda _: _pull(name, repository), text)
        text = text.replace(_FOLDER_STEP, "").replace("build:\n\n", "")
    return text


def _pull(name: str, repository: str) -> str:
    lines = ["pull:", "  - prefect.deployments.steps.git_clone:", f"      repository: {json.dumps(repository)}"]
    if repository.startswith("https://"):
        lines += [
            "      # `martflow setup` saves it from MARTFLOW_REPOSITORY_TOKEN. A public repository needs none.",
            f'      access_token: "{{{{ prefect.blocks.secret.{Names(name).repository_token} }}}}"',
        ]
    return "\n".join(["# Each run clones the default branch.", *lines, ""])
