import pytest

from tests.access.governed import Governed
from tests.bench import Bench


@pytest.fixture
def site(folder, stand_in):
    with Bench(folder, "bigquery", "shop-prod", stand_in).opened() as bench:
        stand_in.access.as_an_owner()
        yield Governed(bench)
