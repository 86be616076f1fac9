import os
import pty
import subprocess
import sys
import tomllib

import pytest
from ruamel.yaml import YAML

from martflow import steps
from martflow.project.pin import installed, pin_of
from martflow.project.settings import load_settings
from tests.helpers import REPOSITORY, git

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture
def new(folder):
    (folder.root / "pyproject.toml").unlink()
    return folder


def deployments(folder):
    return YAML(typ="safe").load(folder.root / "prefect.yaml")


def clone_step(folder):
    return deployments(folder)["pull"][0]["prefect.deployments.steps.git_clone"]


def test_it_copies_the_repositorys_own_files_and_overwrites_nothing(new):
    assert new.cli("init").code == 0
    for path in (REPOSITORY / "sql").rglob("*.*"):
        assert (new.root / path.relative_to(REPOSITORY)).read_bytes() == path.read_bytes()
    new.write({"pyproject.toml": "[project]\nname = 'mine'\n", "sql/_sources.yml": "# mine"})
    assert new.cli("init").code == 2
    assert (new.root / "sql/_sources.yml").read_text() == "# mine"


def test_it_adds_its_settings_to_an_existing_pyproject_and_says_how_to_pin(folder):
    result = folder.write({"pyproject.toml": "[project]\nname = 'mine'"}).cli("init")
    written = tomllib.loads((folder.root / "pyproject.toml").read_text())
    assert (written["project"]["name"], written["tool"]["martflow"]["project"]) == ("mine", "shop-prod")
    assert installed().requirement in result.stdout


def test_an_empty_project_has_its_answers_and_nothing_of_the_shop(new, monkeypatch):
    answers = ["--project", "example.com:acme", "--location", "eu", "--timezone", "Europe/Berlin"]
    written = new.cli("init", "--empty", *answers, "--json").json["files"]
    settings, project = load_settings(new.root), new.load()
    assert (list(project.marts), project.problems) == (["example.com:acme.marts.example"], [])
    assert {settings.targets[name].location for name in ("prod", "preview")} == {"EU"}
    schedules = [each for deployment in deployments(new)["deployments"] for each in deployment.get("schedules", ())]
    assert {settings.timezone, *(each["timezone"] for each in schedules)} == {"Europe/Berlin"}
    texts = {path: (new.root / path).read_text() for path in written if not path.startswith("schemas/")}
    assert [path for path, text in texts.items() if "shop" in text or "asia" in text.lower()] == []
    monkeypatch.chdir(new.root)
    assert (
        steps.pin()["image"] == f"europe-west1-docker.pkg.dev/example.com/acme/martflow/project:{installed().revision}"
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("https://github.com/acme/marts.git", "https://github.com/acme/marts.git"),
        (" https://me:s3cret@example.com:8443/acme/marts/ ", "https://example.com:8443/acme/marts"),
        ("git@github.com:acme/marts.git", "https://github.com/acme/marts.git"),
        ("ssh://git@example.com:22/acme/marts.git", "https://example.com/acme/marts.git"),
    ],
)
def test_runs_clone_over_https_with_the_token_block(new, given, expected):
    new.cli("init", "--empty", "--repository", given)
    token = "{{ prefect.blocks.secret.martflow-project-repository-token }}"
    assert clone_step(new) == {"repository": expected, "access_token": token}


def test_in_a_clone_the_repository_is_its_origin(new):
    git(new.root, "init")
    git(new.root, "remote", "add", "origin", "git@example.com:acme/marts.git")
    new.cli("init", "--empty")
    assert clone_step(new)["repository"] == "https://example.com/acme/marts.git"


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--project", 'a"\nb', "is not a project id"),
        ("--location", "Tokyo", "is not a location"),
        ("--timezone", "Europe/Berlim", "Did you mean Europe/Berlin?"),
        ("--repository", "me:s3cret@{{ x }}", "is no repository"),
        ("--pool", "k8s", "is not among cloud-run"),
    ],
)
def test_a_mistaken_answer_writes_nothing(new, option, value, expected):
    result = new.cli("init", option, value)
    assert (result.code, [each.name for each in new.root.rglob("*")]) == (2, ["sql"])
    assert expected in result.stderr
    assert "s3cret" not in result.stderr


@pytest.mark.slow
def test_on_a_terminal_it_asks_for_what_was_not_given_until_the_answer_is_right(new):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Acme Corp\nacme\nEurope/Paris\n\nmanaged\n")
    command = [sys.executable, "-m", "martflow", "init", "--empty", "--location", "EU"]
    result = subprocess.run(command, cwd=new.root, stdin=terminal, capture_output=True, text=True, timeout=60)
    for each in (keyboard, terminal):
        os.close(each)
    settings = load_settings(new.root)
    assert "'Acme Corp' is not a project id" in result.stderr
    assert (settings.project, settings.timezone, settings.image) == ("acme", "Europe/Paris", None)
    assert "pip_packages" in deployments(new)["definitions"]["work_pool"]["job_variables"]


@pytest.mark.parametrize(
    ("requirement", "more", "revision"),
    [
        (f"martflow @ git+https://example.com/m.git@{COMMIT}", "", COMMIT[:12]),
        ("Martflow[pubsub]@git+ssh://git@example.com/m@0123456 ; python_version > '3'", "", "0123456"),
        ("martflow", f'[tool.uv.sources]\nmartflow = {{git = "https://example.com/m", rev = "{COMMIT}"}}', COMMIT[:12]),
        ("martflow == 0.2.0", "", "0.2.0"),
        ("martflow @ https://example.com/martflow-0.2.0-py3-none-any.whl", "", "0.2.0"),
        ("martflow @ git+https://example.com/m.git@main", "", None),
        ("martflow @ file:///home/me/martflow", "", None),
        ("martflow>=0.2", "", None),
    ],
)
def test_only_a_commit_or_a_version_is_a_pin(folder, requirement, more, revision):
    folder.settings(f'[project]\ndependencies = ["martflow-extras==1", "{requirement}"]\n{more}')
    assert pin_of(folder.root).revision == revision
