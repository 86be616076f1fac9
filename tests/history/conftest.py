import pytest

from tests.driver import Site


@pytest.fixture
def site(bench):
    return Site(bench)
