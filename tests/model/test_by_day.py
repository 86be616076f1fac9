"""A `table` mart that builds only its changed days, against a twin that is built whole each night."""

import random
from datetime import timedelta

import pytest

from martflow.planning.outcomes import describe_savings
from tests.driver import Site
from tests.helpers import DAY, asked_seeds
from tests.history.steps import succeeds

on_bigquery = pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
QUERIES = [
    "SELECT day, id, n FROM raw.s WHERE n != 3",
    "SELECT day, id, SUM(n) AS n FROM raw.s GROUP BY day, id",
    "SELECT s.day, id, s.n + l.n AS n FROM raw.s JOIN raw.l USING (id)",
    "SELECT s.day, s.id, s.n + IFNULL(o.n, 0) AS n FROM raw.s LEFT JOIN raw.o ON o.day = s.day AND o.id = s.id",
    "SELECT s.day, s.id, s.n + o.n AS n FROM raw.s JOIN raw.o ON o.day BETWEEN s.day - 2 AND s.day",
    "SELECT day, id, SUM(n) OVER (PARTITION BY day) AS n FROM raw.s",
    "SELECT day, id, SUM(n) OVER (ORDER BY UNIX_DATE(day) RANGE 2 PRECEDING) AS n FROM raw.s",
    "SELECT day, id, SUM(n) OVER (PARTITION BY id) AS n FROM raw.s",
    "SELECT day + 1 AS day, id, n FROM raw.s UNION ALL SELECT day, id, n FROM raw.o",
    "SELECT IF(n = 2, NULL, day) AS day, id, n FROM raw.s",
    "SELECT IFNULL(day, '2025-03-01') AS day, id, n FROM raw.s",
    "SELECT day, id, n FROM raw.s WHERE n < (SELECT MAX(n) FROM raw.s)",
    "SELECT s.day, s.id, s.n FROM raw.s JOIN raw.o ON o.day IS NOT DISTINCT FROM s.day",
    "CREATE TEMP FUNCTION twice(x INT64) AS (2 * x); SELECT day, id, twice(n) AS n FROM raw.s;",
]
SUITES = [
    "",
    "{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 0}}",
    "{type: expect_column_values_to_be_between, kwargs: {column: n, min_value: 1, mostly: 0.8}}",
    "{type: expect_table_row_count_to_be_between, kwargs: {min_value: 9}}",
    "{type: expect_compound_columns_to_be_unique, kwargs: {column_list: [day, id, n]}}",
    "{type: expect_column_values_to_be_unique, kwargs: {column: id}, severity: warning}",
]
SEEDS = [seed for kind, seed in asked_seeds() if kind == "bigquery"] or [0]


class Estate(Site):
    def sql(self, text):
        self.bench.admin.query(text).result()

    def with_large_sources(self):
        self.skipping().load("l", [(DAY, key, key) for key in range(3)])
        days = "UNNEST(GENERATE_DATE_ARRAY('2025-02-25', '2025-03-10')) AS day"
        for name in "so":
            rows = f"SELECT day, MOD(UNIX_DATE(day), 3) AS id, 1 + MOD(UNIX_DATE(day), 5) AS n FROM {days}"
            self.sql(f"CREATE TABLE raw.{name} PARTITION BY day AS {rows}")
            self.bench.stand_in.meter.enlarge(f"shop-prod.raw.{name}", 10**12)
        self.folder.write({"sql/_sources.yml": "raw.*: {ready: exists}"})
        return self

    def with_suite(self, name, expectation):
        path = self.folder.root / f"expectations/{self.bench.dataset}/{name}.yml"
        path.unlink(missing_ok=True)
        if expectation:
            self.folder.write({str(path.relative_to(self.folder.root)): f"expectations: [{expectation}]"})
        return self

    def twins(self, name, sql, expectation):
        self.marts(**{name: (sql, "partition_by: day"), f"{name}_whole": sql})
        return self.with_suite(name, expectation).with_suite(f"{name}_whole", expectation)


def a_change(rng):
    table = rng.choice("ssssoool")
    day = rng.choice([f"DATE '{DAY - timedelta(days=rng.randrange(-2, 14))}'"] * 7 + ["CAST(NULL AS DATE)"])
    where = "id = 1" if table == "l" else f"day IS NOT DISTINCT FROM {day}"
    value = rng.choice([-1, 0, 1, 2, 3, 4, 9])
    return rng.choice(
        [
            *[f"INSERT INTO raw.{table} VALUES ({day}, {rng.randrange(3)}, {value})"] * 2,
            f"UPDATE raw.{table} SET n = {value} WHERE {where}",
            f"DELETE FROM raw.{table} WHERE {where}",
        ]
    )


@pytest.mark.slow
@on_bigquery
@pytest.mark.parametrize("seed", SEEDS)
def test_it_gives_the_table_and_the_verdicts_of_a_full_build(bench, seed):
    rng, site, by_day = random.Random(seed), Estate(bench).with_large_sources(), 0
    bench.stand_in.miss_deletes()
    # Five seeds in a row try every query.
    marts = {f"m{n}": (QUERIES[(3 * seed + n) % len(QUERIES)], rng.choice(SUITES)) for n in range(3)}
    marts["plain"] = (QUERIES[0], "")
    for night in range(4):
        for name, mart in marts.items():
            site.twins(name, *mart)
        outcomes = {each.id: each for each in site.run(DAY + timedelta(days=night)).outcomes}
        for name in marts:
            own, whole = (outcomes[site.prefix + each] for each in (name, f"{name}_whole"))
            assert bool(own.causes) == bool(whole.causes), (night, marts[name], own.message, whole.message)
            if suite := outcomes.get(f"suite:{own.id}"):
                theirs = outcomes[f"suite:{whole.id}"]
                assert (suite.causes == (), suite.has_warnings) == (theirs.causes == (), theirs.has_warnings)
            if not own.causes:
                rows = [sorted(bench.rows(f"FROM marts.{each}"), key=repr) for each in (name, f"{name}_whole")]
                assert rows[0] == rows[1], (night, marts[name])
            by_day += "other days" in own.message
        for _ in range(rng.randint(1, 2)):
            site.sql(a_change(rng) if night else f"INSERT INTO raw.s VALUES (DATE '{DAY}', 0, 7)")
        if rng.random() < 0.3 and night:
            marts["m0"] = (rng.choice([marts["m0"][0], rng.choice(QUERIES)]), rng.choice(SUITES))
    assert by_day


@pytest.mark.slow
@on_bigquery
def test_it_pays_for_its_days_alone_says_so_and_sees_an_edit_by_hand(bench):
    site = Estate(bench).with_large_sources()
    below = ("SELECT day, SUM(n) AS n FROM marts.m GROUP BY day", "partition_by: day\nrequire_partition_filter: true")
    site.marts(m=(QUERIES[1], "partition_by: day"), below=below).with_suite("m", SUITES[1])
    first = succeeds(site.run(DAY))
    site.sql(f"INSERT INTO raw.s VALUES (DATE '{DAY}', 7, 7)")
    summary = succeeds(site.run(DAY + timedelta(days=1)))
    outcomes = {each.id.removeprefix(site.prefix): each for each in summary.outcomes}
    assert outcomes["m"].message == f"published 2 rows of {DAY}. The inputs of its other days are unchanged."
    assert (outcomes["below"].rows, len(outcomes["below"].jobs)) == (1, 1)
    assert sum(job.bytes_billed for job in summary.jobs) < sum(job.bytes_billed for job in first.jobs) / 4
    assert "Building only the changed days of 2 tables saved about" in describe_savings(summary.outcomes)
    assert "Watching for changed rows took 20.0 MiB of that." in summary.cost

    site.sql(bench.localised("DELETE FROM marts.m WHERE day = '2025-03-01'"))
    site.sql(f"INSERT INTO raw.s VALUES (DATE '{DAY}', 8, 8)")
    succeeds(site.run(DAY + timedelta(days=2)))
    assert site.rows("FROM marts.m") == site.rows(QUERIES[1])


def test_check_says_which_tables_get_it_and_what_stops_the_others(folder):
    marts = {
        "daily": QUERIES[1],
        "running": "SELECT day, SUM(n) OVER (ORDER BY day) AS n FROM raw.s",
        "clocked": "SELECT day, CURRENT_DATE() AS today FROM raw.s",
        "below": "SELECT day FROM marts.flat",
    }
    folder.settings("skip_unchanged = true").marts(flat="FROM raw.s", **marts)
    folder.write({f"sql/{name}.yml": "partition_by: day" for name in marts})
    result = folder.write({"data/raw/s.csv": "day,id,n\n2025-03-01,1,1\n"}).cli("check", "--json")
    assert {node.rpartition(".")[2]: each["reason"] for node, each in result.json["by_day"].items()} == {
        "daily": None,
        "running": "its SQL does not tie its days to those of any input",
        "clocked": "its rows or its suite depend on the date, the clock or chance",
        "below": "marts.flat has no daily partitions by `day`",
    }
    assert "marts.daily builds only its changed days on BigQuery." in result.stderr
