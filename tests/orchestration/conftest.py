import pytest

from tests.orchestration.nights import deployed
from tests.orchestration.workspace import Workspace


@pytest.fixture
def workspace(folder, api, monkeypatch):
    made = Workspace(folder, monkeypatch)
    yield made
    made.clear()


@pytest.fixture
def nights(workspace, api, monkeypatch):
    with deployed(workspace, api, monkeypatch) as made:
        yield made
