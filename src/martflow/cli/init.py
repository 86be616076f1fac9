"""`martflow init`."""

import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from martflow.cli.options import Json, ProjectDir
from martflow.cli.terminal import OK, console, plain, print_json, print_warnings
from martflow.problems import CannotStartError, counted
from martflow.project.changes import origin_of
from martflow.project.pin import how_to_pin, pin_of
from martflow.project.repository import shared_address
from martflow.project.settings import known_location, known_timezone, project_root
from martflow.project.template import EMPTY, SHOP, Answers, Pool, require_room, write_project
from martflow.sql.names import PROJECT_PATTERN

_QUESTIONS = {
    "project": "The Google project that holds the marts",
    "location": "The BigQuery location of your data, such as US or europe-west2",
    "timezone": "The time zone of run dates and schedules, such as Europe/London",
    "repository": "The git repository that runs will clone, if there is one yet",
    "pool": "Where runs execute: cloud-run, managed (by Prefect) or process (your own machine)",
}


def _option(name: str, metavar: str) -> Any:
    return typer.Option(f"--{name}", metavar=metavar, help=f"{_QUESTIONS[name]}.")


def command(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default the working folder.")] = None,
    empty: Annotated[bool, typer.Option("--empty", help="Write one mart, and leave the shop out.")] = False,
    project: Annotated[str | None, _option("project", "ID")] = None,
    location: Annotated[str | None, _option("location", "NAME")] = None,
    timezone: Annotated[str | None, _option("timezone", "NAME")] = None,
    repository: Annotated[str | None, _option("repository", "URL")] = None,
    pool: Annotated[str | None, _option("pool", "KIND")] = None,
    as_json: Json = False,
    project_dir: ProjectDir = None,
) -> int:
    root, usual = project_root(folder or project_dir or Path()), EMPTY if empty else SHOP
    require_room(root, empty)
    may_ask = sys.stdin.isatty() and not as_json
    answers = Answers(
        project=_answer("project", project, usual.project, _project, may_ask),
        location=_answer("location", location, usual.location, known_location, may_ask),
        timezone=_answer("timezone", timezone, usual.timezone, known_timezone, may_ask),
        repository=_answer("repository", repository, _own_repository(root), _repository, may_ask),
        pool=Pool(_answer("pool", pool, usual.pool.value, _pool, may_ask)),
    )
    written = write_project(root, answers, empty)
    output = console(stderr=as_json)
    change_folder = "" if root == Path.cwd().resolve() else f"  cd {shlex.quote(str(root))}\n"
    output.print(plain(f"Wrote {counted(len(written), 'file')} to {root}. Next:\n{change_folder}  martflow run"))
    print_warnings(output, _about_the_pin(root))
    if as_json:
        print_json({"project_dir": str(root), "files": written})
    return OK


def _answer(name: str, given: str | None, default: str, checked: Callable[[str], str], may_ask: bool) -> str:
    is_asked = may_ask and given is None
    while True:
        if is_asked:
            given = typer.prompt(_QUESTIONS[name], default, show_default=bool(default), err=True)
        try:
            return checked(default if given is None else given.strip())
        except ValueError as error:
            if not is_asked:
                raise CannotStartError(f"--{name}: {error}") from None
            console(stderr=True).print(plain(error, "red"))


def _project(text: str) -> str:
    if not re.fullmatch(PROJECT_PATTERN, text):
        raise ValueError(f"{text!r} is not a project id. Use letters, digits and hyphens.")
    return text


def _repository(text: str) -> str:
    """The text is never shown, as it may hold a token."""
    address = shared_address(text, Path.cwd()) if text else ""
    if address is None:
        raise ValueError("that is no repository. Give a URL such as https://github.com/acme/marts.git, or a folder.")
    return address


def _own_repository(root: Path) -> str:
    origin = origin_of(root)
    return (origin and shared_address(origin, root)) or ""


def _pool(text: str) -> str:
    if text not in list(Pool):
        raise ValueError(f"{text!r} is not among {', '.join(Pool)}.")
    return text


def _about_the_pin(root: Path) -> list[str]:
    if not (pin := pin_of(root)):
        return [f"CI and the image install the project's dependencies, and martflow is not among them. {how_to_pin()}"]
    if pin.is_local:
        return [
            "pyproject.toml takes martflow from this machine. Before you deploy, push martflow to a repository that "
            "CI can read, and name it there, as in `martflow @ git+https://HOST/PATH@COMMIT`."
        ]
    return []
