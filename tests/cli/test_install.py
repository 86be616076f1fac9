"""martflow installed outside its checkout: as the README says, and as the Dockerfile does."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture
def call(tmp_path):
    own = {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "UV_PYTHON": sys.executable,
    }
    own["UV_CONSTRAINT"] = str(REPOSITORY / "constraints.txt")
    kept = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV", "UV_NO_SYNC")
    }

    def call(*command, cwd=tmp_path):
        result = subprocess.run(
            command, cwd=cwd, env=kept | own, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return call


def test_a_wheel_runs_init_and_then_run(tmp_path, api, call):
    call("uv", "build", "--out-dir", "dist", REPOSITORY)
    call("uv", "venv", "env")
    call("uv", "pip", "install", "--python", "env", *tmp_path.glob("dist/*.whl"))
    call(tmp_path / "env/bin/martflow", "init", "shop")
    assert "succeeded after" in call(tmp_path / "env/bin/martflow", "run", "--project-dir", "shop")
    assert "martflow @ file://" in (tmp_path / "shop/pyproject.toml").read_text()


def test_the_readmes_install_gives_prefect_and_pins_the_commit_that_the_image_gets(tmp_path, call):
    call("git", "clone", REPOSITORY, "clone")
    commit = call("git", "rev-parse", "HEAD", cwd=tmp_path / "clone").strip()
    (install,) = re.findall("(?m)^uv tool install .*", (REPOSITORY / "README.md").read_text("utf-8"))
    call(*shlex.split(install), "--no-compile-bytecode", cwd=tmp_path / "clone")
    assert (tmp_path / "bin/prefect").exists()
    call(tmp_path / "bin/martflow", "init", "--empty", "sales")
    settings = (tmp_path / "sales/pyproject.toml").read_text()
    assert f'"martflow @ git+{REPOSITORY.as_uri()}@{commit}"' in settings

    (image := tmp_path / "image").mkdir()
    (image / "pyproject.toml").write_text(settings)
    (sync,) = re.findall("RUN (uv sync .*)", (tmp_path / "sales/Dockerfile").read_text())
    call(*(each for each in sync.split() if each not in ("--no-cache", "--compile-bytecode")), cwd=image)
    revision = "from martflow.project.pin import installed; print(installed().revision)"
    assert call(image / ".venv/bin/python", "-c", revision).strip() == commit[:12]
    assert (image / ".venv/bin/prefect").exists()
