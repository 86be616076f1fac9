"""The marts and the steps of which stories about nights are made."""

from dataclasses import replace
from datetime import timedelta

import pytest

from martflow.warehouse.duckdb.database import Entry
from martflow.warehouse.duckdb.syntax import qualified
from martflow.warehouse.stop import Stop
from tests.planning.stored import PARTITION, march

DAILY = ("SELECT day, SUM(n) AS n FROM raw.s WHERE day = @run_date GROUP BY day", PARTITION)
ROLLING = "SELECT @run_date AS day, SUM(n) AS n FROM {} WHERE day BETWEEN @run_date - 2 AND @run_date"
TODAY = "SELECT * FROM raw.s WHERE day = @run_date"
TALLY = ("SELECT IFNULL((SELECT n FROM marts.total), 0) + SUM(n) AS n FROM {}", "columns: {n: INT64}")
RUNNING = (
    "SELECT day, n + IFNULL((SELECT n FROM marts.total WHERE day = @run_date - 1), 0) AS n FROM raw.s WHERE day = @run_date",
    PARTITION + "columns: {day: DATE, n: INT64}",
)
WINDOWED = (
    "SELECT day, n FROM raw.s WHERE day BETWEEN @run_date - 2 AND @run_date",
    PARTITION + "partition_window: [-2, 0]",
)
MERGE = "mode: merge\nunique_key: id\n"
BY_DAY = {"sql/_sources.yml": 'raw.s: {ready: {query: "SELECT COUNT(*) FROM raw.s WHERE day = @run_date"}}'}
POSITIVE = "expectations: [{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}]"

on_bigquery = pytest.mark.parametrize("bench", ["bigquery"], indirect=True)


def load(site, amounts):
    """Each day of March has one amount, or a list of them. Day 0 is the last of February."""
    lists = {day: each if isinstance(each, list) else [each] for day, each in amounts.items()}
    return site.load("s", [(day_of(day), key, n) for day, each in lists.items() for key, n in enumerate(each)])


def day_of(number):
    return march(1) + timedelta(days=number - 1)


def number_of(day):
    return (day - march(1)).days + 1


def guard(site, mart, suite):
    site.folder.write({f"expectations/{site.bench.dataset}/{mart}.yml": suite})
    return site


def backfill(site, first, last, select="raw.s+", **asked):
    return site.run(day_of(first), day_of(last), select=[select], **asked)


def listed(site):
    """All that `status` lists, as the days of each kind for each mart."""
    found = {}
    for name, status in site.status().items():
        kinds = ("missing", "stale", "rewritten", "redefined", "on_older_sql")
        dates = {kind: [*map(number_of, days)] for kind in kinds if (days := getattr(status, kind))}
        if dates := dates | ({"behind": True} if status.is_behind else {}):
            found[name] = dates
    return found


def built(summary):
    """The days for which a run has published each mart, with those that it mended."""
    ended = [(day.run_date, each) for day in summary.days for each in day.outcomes.values()]
    found = {}
    for day, each in [*ended, *((mend.run_date, mend.outcome) for mend in summary.mends)]:
        if each.kind == "mart" and each.status == "succeeded":
            found.setdefault(each.id.rpartition(".")[2], set()).add(number_of(day))
    return {name: sorted(days) for name, days in found.items()}


def nights(site, *days):
    return [site.run(day_of(day)).result for day in days]


def numbers(site, mart):
    return [n for _, n in site.rows(f"SELECT day, n FROM marts.{mart}")]


def stale(site):
    found = {name: [day.day for day in each.missing + each.stale] for name, each in site.status().items()}
    return {name: sorted(days) for name, days in found.items() if days}


def outcome(summary, name):
    return next(each for each in summary.outcomes if each.id.endswith(f".{name}") and each.kind != "validation")


def repaired(site, **asked):
    summary = site.run(repair=True, **asked)
    assert (summary.result, summary.out_of_date) == ("succeeded", []), [
        each.outcome.message for each in summary.root_causes
    ]
    return {
        (each.id.rpartition(".")[2], day.run_date.day)
        for day in summary.days
        for each in day.outcomes.values()
        if each.kind == "mart"
    }


def fill_by_hand(site, table, select):
    """As another tool would."""
    site.marts(**{table: select})
    site.bench.build(table)
    name = site.bench.write(table).name
    if site.bench.kind == "bigquery":
        site.bench.admin.delete_table(str(name))
        site.bench.admin.query(f"CREATE TABLE `{name}` {'PARTITION BY day ' * ('day' in select)}AS {select}").result()
    else:
        database = site.bench.warehouse.database
        with database.cursor(Stop()) as cursor:
            database.create(cursor, Entry(replace(name, table="spare"), "TABLE"), f"FROM {qualified(name)}")
            database.rename(cursor, replace(name, table="spare"), Entry(name, "TABLE"))
