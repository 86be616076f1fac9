"""The tutorial's files are saved and its commands are typed, in order. Each line that it shows must be printed."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from martflow.cli.app import app
from tests.helpers import REPOSITORY

BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)```", re.DOTALL)
GIT = {f"GIT_{role}_{key}": "a@example.com" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


def typed(command):
    """Its exit code and its output."""
    program, *arguments = shlex.split(command)
    if program == "cd":
        os.chdir(*arguments)
        return 0, ""
    if program == "martflow":
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return result.exit_code, result.output
    environment = os.environ | GIT | {"GIT_CONFIG_GLOBAL": os.devnull}
    result = subprocess.run(["sh", "-c", command], capture_output=True, text=True, env=environment, check=False)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("api")
def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed = []
    for lead, language, text in BLOCK.findall((REPOSITORY / "docs/tutorial.md").read_text("utf-8")):
        if language != "console":
            path = Path(re.search(r"`(\S+/\S+)`", lead)[1])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text((path.read_text() if "Add " in lead else "") + text)
            continue
        for command, *shown in (each.splitlines() for each in re.split(r"(?m)^\$ ", text)[1:]):
            code, output = typed(command)
            printed = iter(line.rstrip() for line in output.splitlines())
            failed += [command] if code else []
            for line in shown:
                assert line in printed, f"{command} printed:\n{output}"
    assert failed == ["martflow run --date 2025-03-02"]


@pytest.mark.parametrize("language", ["sql", "console"])
def test_the_readmes_late_row_is_the_tutorials(language):
    shown = re.search(rf"```{language}\n(.*?)```", (REPOSITORY / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert shown in (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
