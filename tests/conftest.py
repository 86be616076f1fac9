import gc
import os
import tempfile
from pathlib import Path

import certifi
import pytest

# Before anything imports Prefect: no test may see the developer's own profile, or reach beyond loopback.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "GITHUB_"))]:
    del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="martflow-tests-")
os.environ.update(PREFECT_HOME=_home.name, DO_NOT_TRACK="1", NO_GCE_CHECK="true", NO_COLOR="1")
# Each new client of Prefect's parses every certificate that it trusts, and loopback needs none.
_certificate = Path(_home.name, "certificate.pem")
_certificate.write_text(certifi.contents().strip().rpartition("\n\n")[2])
os.environ["PREFECT_API_SSL_CERT_FILE"] = str(_certificate)
gc.set_threshold(50_000)  # As the command does.

from martflow.orchestration.server.local import serving_ui  # noqa: E402
from martflow.warehouse.stop import Stop  # noqa: E402
from tests.bench import Bench  # noqa: E402
from tests.helpers import Folder, PrefectApi  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--long", action="store_true", help="also run further seeds and variants")


def pytest_sessionfinish(session):
    """With --slow nothing may be skipped, so that CI cannot pass without the emulator."""
    if hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--slow") and reporter.stats.get("skipped"):
        reporter.write_line("\n--slow allows no skipped test", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "project")


@pytest.fixture(scope="session")
def _emulator(tmp_path_factory):
    """The address of the local-bigquery emulator. Tests reach it through `stand_in`."""
    python = os.environ.get("MARTFLOW_EMULATOR_PYTHON")
    if not python:
        pytest.skip("no BigQuery emulator: see docs/development.md")
    from tests.strict.emulator import running_emulator

    with running_emulator(python, tmp_path_factory.mktemp("emulator")) as address:
        yield address


@pytest.fixture
def stand_in(_emulator, monkeypatch):
    from tests.strict.stand_in import StrictBigQuery

    monkeypatch.setattr("martflow.warehouse.bigquery.api.FIRST_PAUSE", 0.01)
    with StrictBigQuery(_emulator) as strict:
        yield strict


@pytest.fixture(params=["duckdb", "bigquery"])
def bench(request, folder):
    """A project on each warehouse. MARTFLOW_TEST_PROJECT puts a real BigQuery project in the stand-in's place."""
    real = os.environ.get("MARTFLOW_TEST_PROJECT") if request.param == "bigquery" else None
    strict = request.getfixturevalue("stand_in") if request.param == "bigquery" and not real else None
    with Bench(folder, request.param, real or "shop-prod", strict).opened() as opened:
        yield opened


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    with serving_ui(tmp_path_factory.mktemp("server"), port=0) as server:
        yield server.wait_until_ready(Stop())
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all(at_exit=False)


@pytest.fixture
def api(_server, monkeypatch):
    """One real Prefect server for all the tests of this process, configured for it and its children."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", f"{_server}/api")
    with temporary_settings({PREFECT_API_URL: f"{_server}/api"}):
        yield PrefectApi(f"{_server}/api")


@pytest.fixture(autouse=True)
def _without_the_calendar(request, monkeypatch):
    """Most tests build dates of 2025, and on BigQuery every date since would be missing."""
    if not request.node.get_closest_marker("calendar"):
        monkeypatch.setattr("martflow.run.stored.goes_by_the_calendar", lambda *_: False)
