import pytest

from tests.helpers import commit_all, on_both
from tests.planning.stored import march
from tests.sandbox.test_building import dev, numbers
from tests.sandbox.test_diff import marts_of


@on_both
@pytest.mark.slow
def test_an_edited_seed_is_built_in_the_sandbox_and_compared(site):
    site.marts(total="SELECT SUM(n) AS n FROM marts.rates").folder.write({"sql/rates.csv": "n\n1\n2\n"})
    site.run(march(2))
    commit_all(site.folder.root)
    site.folder.write({"sql/rates.csv": "n\n1\n5\n"})
    assert dev(site, "changed:main+").result == "succeeded"
    assert numbers(site, "total") == [6]
    assert numbers(site, "rates", target=None) == [1, 2]
    assert marts_of(site)["rates"]["rows"] == {"before": 2, "after": 2, "added": 1, "removed": 1, "changed": 0}
