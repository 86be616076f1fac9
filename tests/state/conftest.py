import pytest

from tests.state.memory import Memory


@pytest.fixture
def memory(folder):
    return Memory(folder)
