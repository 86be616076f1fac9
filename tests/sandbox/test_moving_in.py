"""The steps of docs/moving-in.md, beside tables that another system fills."""

import pytest

from tests.planning.stored import PARTITION, march

DAILY = "SELECT day, SUM(n) AS n FROM marts.events WHERE day = @ds GROUP BY day"


@pytest.mark.slow
@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_a_branch_is_proved_in_a_sandbox_and_then_taken_over_in_place(site, api):
    def cli(*arguments):
        result = site.folder.cli(*map(site.bench.localised, arguments), "--json")
        assert result.code == 0, result.stderr
        return result.json

    def changed_rows():
        cli("run", "--target", "dev", "--date", str(march(3)), "--select", "marts.daily+")
        marts = cli("diff", "--target", "dev", "--select", "marts.daily+")["marts"].values()
        return [sum(each["rows"][kind] for kind in ("added", "removed", "changed")) for each in marts]

    site.load("s", [(march(day), 1, 10**day) for day in (1, 2, 3)]).bench.admin.create_dataset(site.bench.dataset)
    for table in (
        "marts.events AS SELECT * FROM raw.s",
        f"marts.daily PARTITION BY day AS SELECT day, n FROM raw.s WHERE day != '{march(2)}'",
        "marts.total AS SELECT SUM(n) AS n FROM marts.daily",
    ):
        site.bench.admin.query(site.bench.localised(f"CREATE TABLE {table}")).result()
    settings = (site.folder.root / "pyproject.toml").read_text()
    site.folder.write({"pyproject.toml": settings.replace("timezone", 'date_parameters = ["ds"]\ntimezone')})
    site.marts(daily=(DAILY.replace("SUM(n)", "SUM(n) + 1"), PARTITION), total="SELECT SUM(n) AS n FROM marts.daily")

    cli("pull", "--target", "prod")
    assert cli("check", "--target", "local")["errors"] == []
    assert changed_rows() == [2, 2]
    site.marts(daily=(DAILY, PARTITION))
    assert changed_rows() == [0, 0]

    cli("run", "--target", "prod", "--date", str(march(3)))
    assert list(site.status()["daily"].missing) == []
    assert site.rows("FROM marts.total") == [(1110,)]
