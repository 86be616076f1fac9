"""Months and renames, tried in a sandbox first."""

from datetime import date

from tests.helpers import on_both, on_duckdb
from tests.model.test_changes import BEFORE, CHANGES, FEBRUARY, MONTH_TO_DATE, load
from tests.planning.stored import PARTITION, march
from tests.sandbox.test_building import dev
from tests.sandbox.test_diff import diff


@on_duckdb
def test_an_edited_month_replaces_its_own_month_of_the_clone_and_a_repair_the_others(site):
    load(site).marts(m=MONTH_TO_DATE)
    for day in (date(2025, 2, 28), march(2)):
        site.run(day)
    site.marts(m=(MONTH_TO_DATE[0].replace("SUM(n)", "SUM(n) * 10"), MONTH_TO_DATE[1]))
    assert dev(site, day=1).result == "succeeded"  # A month is built for its latest date, whichever is named.
    assert site.rows("FROM marts.m", "dev") == [(FEBRUARY, 3), (march(1), 20)]
    assert site.run(target="dev", repair=True, redefined=True).result == "succeeded"
    assert site.rows("FROM marts.m", "dev") == [(FEBRUARY, 30), (march(1), 20)]
    assert site.rows("FROM marts.m") == [(FEBRUARY, 3), (march(1), 2)]


@on_both
def test_a_rename_starts_from_productions_old_table_and_is_compared_with_it(site):
    load(site).marts(old=(BEFORE, PARTITION))
    for day in (1, 2):
        site.run(march(day))
    for file in list(site.folder.root.glob("sql/old.*")):
        file.unlink()
    site.marts(new=(CHANGES["column"][1], f"{PARTITION}renamed_from: marts.old\nrenamed_columns: {{n: m}}"))
    assert dev(site).result == "succeeded"
    assert site.rows("SELECT day, m FROM marts.new", "dev") == site.rows("SELECT day, n FROM marts.old")
    assert (site.status("dev")["new"].missing, site.status()["new"].state) == ([], "unbuilt")
    (found,) = diff(site, "--json").json["marts"].values()
    assert (found["rows"]["before"], found["rows"]["added"], found["columns"]["renamed"]) == (1, 0, {"n": "m"})
