"""The imported shop against the rows that dbt itself built, night by night. record.py has them built again."""

import json
from dataclasses import replace
from unittest import mock

import pytest

from martflow.warehouse.duckdb.database import Entry
from martflow.warehouse.duckdb.syntax import qualified
from martflow.warehouse.stop import Stop
from tests.helpers import on_both, on_duckdb
from tests.history.steps import succeeds
from tests.importing import nights

pytestmark = pytest.mark.slow
DBT = json.loads(nights.RECORDED.read_text())
BY_THE_CLOCK = ("by_all_columns", "by_one_column")
WITH_EARLIER_DAYS = ["merge_by_clock", "append_by_clock", "overwrite_by_clock", "overwrite_listed", "batch_*"]


def load(site, sources):
    for name, rows in sources.items():
        site.table(name, nights.COLUMNS[name], rows)


def comparable(table, rows):
    """A snapshot that goes by the clock has other times. It must have the same versions, open and closed."""
    if table not in BY_THE_CLOCK:
        return rows
    return sorted(([*row[:-4], row[-1] is None] for row in rows), key=str)


def assert_as_in_dbt(site, night):
    for table, theirs in DBT[str(night)].items():
        names = ", ".join(each.split()[0] for each in DBT["columns"][table].split(", "))
        ours = nights.as_text(site.bench.rows(f"SELECT {names} FROM marts.{table}"))
        assert comparable(table, ours) == comparable(table, theirs), f"{table} on {night}"


def leave_dbts_tables(site, night):
    """With no stamp and no ledger."""
    bench, marts = site.bench, site.folder.load().marts
    for table, rows in DBT[str(night)].items():
        mart, select = marts[site.prefix + table], nights.select(DBT["columns"][table], rows)
        if not mart.mode.stores_rows:
            continue
        if bench.kind == "bigquery":
            column = "DATE_TRUNC(day, MONTH)" if mart.settings.partition_grain == "month" else "day"
            layout = f"PARTITION BY {column}" if mart.settings.partition_by else ""
            bench.admin.create_dataset(bench.dataset, exists_ok=True)
            bench.admin.query(f"CREATE TABLE `{mart.name}` {layout} AS {select}").result()
        else:
            bench.build("spare", select)
            database, spare = bench.warehouse.database, replace(mart.name, table="spare")
            with database.cursor(Stop()) as cursor:
                database.create(cursor, Entry(mart.name, "TABLE"), f"FROM {qualified(spare)}")
    (site.folder.root / "sql/spare.sql").unlink(missing_ok=True)


@on_both
def test_five_nights_from_nothing_give_dbts_rows(site):
    for night, sources in nights.sources():
        load(site, sources)
        succeeds(site.run(night))
        if night == nights.NIGHTS[0]:
            succeeds(site.run(nights.FIRST_DAY, night, select=WITH_EARLIER_DAYS))
        assert_as_in_dbt(site, night)


@on_both
def test_it_takes_over_dbts_tables_after_the_third_night(site):
    leave_dbts_tables(site, nights.NIGHTS[2])
    for night, sources in list(nights.sources())[3:]:
        load(site, sources)
        succeeds(site.run(night))
        assert_as_in_dbt(site, night)
    assert {each.state for each in site.status().values()} == {"current"}
    versions = site.rows("SELECT dbt_scd_id FROM marts.by_all_columns")
    assert {row[-4] for row in DBT[str(nights.NIGHTS[2])]["by_all_columns"]} < {each for (each,) in versions}


@on_duckdb
def test_a_sandbox_that_runs_dbts_last_night_again_shows_no_difference(site):
    with (site.folder.root / "pyproject.toml").open("a") as settings:
        settings.write('\n[tool.martflow.targets.dev]\nwrite_to = "dev_{dataset}"\n')
    night, sources = list(nights.sources())[-1]
    leave_dbts_tables(site, night)
    load(site, sources)
    succeeds(site.run(night, target="dev"))
    with mock.patch("martflow.cli.diff.connect", site.connect):
        found = site.folder.cli("diff", "--target", "dev", "--json").json["marts"]
    differing = {
        node.removeprefix(site.prefix)
        for node, each in found.items()
        if each["verdict"] not in ("the same", "uncertain")
    }
    # The views are new here, and the manual says why an append gets the night's rows twice.
    assert differing == {"stg_events", "sales", "append_by_clock"}
