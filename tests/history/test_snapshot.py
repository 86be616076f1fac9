"""Mode snapshot keeps each version of each key."""

import random
from datetime import timedelta

import pytest

from tests.helpers import on_both, on_duckdb
from tests.history.steps import errors_of_check, failure, killed_at, succeeds
from tests.model.stories import POSITIVE, backfill, fill_by_hand, guard, listed, nights, numbers
from tests.planning.stored import PARTITION, march

SNAPSHOT = "mode: snapshot\nunique_key: id\n"
PRESENT = "SELECT id, NULLIF(n, 0) AS n FROM raw.s"


def holds(site, rows):
    return site.table("s", "id INT64, n INT64", list(rows.items()))


def versions(site, columns="id, n", target=None):
    rows = site.rows(f"SELECT valid_from, {columns}, valid_to FROM marts.m", target)
    return [(*values, first.day, last and last.day) for first, *values, last in rows]


def in_plain_python(seen):
    """`seen` has the rows of each date's last run."""
    found, present = [], {}
    for day, rows in sorted(seen.items()):
        for key, version in list(present.items()):
            if key not in rows or version[2] != rows[key]:
                version[3] = day
                del present[key]
        for key in rows.keys() - present.keys():
            present[key] = [key, day, rows[key], None]
            found.append(present[key])
    return sorted(map(tuple, found))


@pytest.mark.parametrize(
    ("bench", "days"),
    [
        pytest.param("duckdb", 60, marks=pytest.mark.slow),
        pytest.param("bigquery", 12, marks=pytest.mark.slow),
        pytest.param("bigquery", 60, marks=pytest.mark.long),
    ],
    indirect=["bench"],
)
def test_it_equals_plain_python_through_changes_deletes_returns_gaps_and_kills(site, days):
    rng, rows, seen = random.Random(days), {}, {}
    site.marts(m=(PRESENT, SNAPSHOT + "partition_by: valid_from\nrequire_partition_filter: true"))
    for day in (march(1) + timedelta(days=n) for n in range(days)):
        for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
            rows = {key: rng.choice([n, n, rng.randrange(3)]) for key, n in rows.items() if rng.random() < 0.85}
            rows |= {rng.randrange(6): rng.randrange(3) for _ in range(rng.randrange(3))}
            holds(site, rows)
            if rng.random() < 0.15:
                site.start(day, on_request=killed_at(rng.randrange(25))).finish()
            succeeds(site.run(day))
            seen[day] = {key: n or None for key, n in rows.items()}
    stored = site.rows("SELECT id, valid_from, n, valid_to FROM marts.m WHERE valid_from > '2000-01-01'")
    assert stored == in_plain_python(seen)
    assert len(stored) > days / 2
    assert listed(site) == {}


@on_both
def test_an_earlier_date_is_refused_and_nothing_replays_it(site):
    site.marts(m=(PRESENT, SNAPSHOT))
    for day in (1, 3):
        succeeds(holds(site, {1: day}).run(march(day)))
    holds(site.marts(m=(PRESENT + " WHERE TRUE", SNAPSHOT)), {1: 9})
    for day in (1, 2):
        assert "takes in no earlier date" in failure(site.run(march(day), allow_rollback=True))
    succeeds(backfill(site, 1, 3))
    succeeds(site.run(repair=True, redefined=True))
    succeeds(site.run(march(1), resume=True))
    assert versions(site) == [(1, 1, 1, 3), (1, 3, 3, None)]
    assert listed(site) == {}


@on_both
def test_duplicate_keys_are_refused_and_a_suite_guards_the_present_rows(site):
    nights(holds(guard(site.marts(m=(PRESENT, SNAPSHOT)), "m", POSITIVE), {1: 1}), 1)
    assert "1 duplicate value" in failure(site.table("s", "id INT64, n INT64", [(1, 1), (1, 1)]).run(march(2)))
    assert holds(site, {1: -1}).run(march(2)).result == "failed"
    assert versions(site) == [(1, 1, 1, None)]
    assert listed(site) == {"m": {"missing": [2]}}
    succeeds(holds(site, {1: 2}).run(repair=True))
    assert versions(site) == [(1, 1, 1, 2), (1, 2, 2, None)]


@on_both
def test_null_keys_nested_values_and_new_columns(site):
    nested = "SELECT NULLIF(id, 0) AS id, [n] AS list, STRUCT({}n AS n) AS pair FROM raw.s; -- Done"
    nights(holds(site.marts(m=(nested.format(""), SNAPSHOT)), {0: 1}), 1, 2)
    assert versions(site, "pair.n") == [(1, 1, None)]
    site.marts(m=(nested.format("7 AS first, "), SNAPSHOT), reader="SELECT valid_to FROM marts.m")
    assert errors_of_check(site) == ""
    assert nights(site, 3, 4) == ["succeeded"] * 2
    assert versions(site, "pair.first") == [(None, 1, 3), (7, 3, None)]


@on_duckdb
def test_it_refuses_its_own_column_names_and_a_table_that_lacks_them(site):
    holds(site.marts(m=("SELECT id, @run_date AS valid_from FROM raw.s", SNAPSHOT)), {1: 1})
    assert "adds the column valid_from itself" in errors_of_check(site)
    assert "two columns are called valid_from" in failure(site.run(march(1)))
    succeeds(site.marts(m=(PRESENT, "mode: merge\nunique_key: id")).run(march(1)))
    assert "no column valid_from" in errors_of_check(site.marts(m=(PRESENT, SNAPSHOT)))
    assert "no column valid_from" in failure(site.run(march(2)))


@on_duckdb
def test_dated_dumps_fill_a_missed_night_and_a_backfill(site):
    site.load("s", [(march(day), 1, day) for day in range(1, 5)])
    site.marts(m=("SELECT id, n FROM raw.s WHERE day = @run_date", SNAPSHOT))
    succeeds(backfill(site, 1, 2))
    succeeds(site.run(march(4)))
    assert versions(site) == [(1, 1, 1, 2), (1, 2, 2, 3), (1, 3, 3, 4), (1, 4, 4, None)]


@on_duckdb
def test_a_late_row_gets_the_price_of_its_own_day(site):
    priced = (
        "SELECT o.day, SUM(o.n * m.n) AS n FROM raw.orders AS o JOIN marts.m ON m.id = o.id AND m.valid_from <= o.day "
        "AND (m.valid_to IS NULL OR m.valid_to > o.day) WHERE o.day = @run_date GROUP BY 1"
    )
    site.marts(m=(PRESENT, SNAPSHOT), sales=(priced, PARTITION))
    orders = [(march(day), 1, 1) for day in (1, 2, 3)]
    for day in (1, 2):
        succeeds(holds(site.load("orders", orders), {1: 10 * day}).run(march(day)))
    succeeds(holds(site.load("orders", [*orders, (march(1), 1, 2)]), {1: 30}).run(march(3)))
    assert numbers(site, "sales") == [30, 20, 30]
    assert listed(site) == {}


@on_duckdb
def test_a_sandbox_goes_on_from_productions_versions(site):
    site.folder.write({"pyproject.toml": (site.folder.root / "pyproject.toml").read_text() + DEV})
    nights(holds(site.marts(m=(PRESENT, SNAPSHOT)), {1: 1}), 1)
    succeeds(holds(site, {1: 2}).run(march(2), target="dev"))
    assert versions(site, target="dev") == [(1, 1, 1, 2), (1, 2, 2, None)]
    assert versions(site) == [(1, 1, 1, None)]


DEV = '\n[tool.martflow.targets.dev]\nwrite_to = "dev_{dataset}"\n'


@on_duckdb
def test_a_second_run_that_only_opens_keys_again_makes_its_readers_stale(site):
    counted = "SELECT @run_date AS day, COUNT(*) AS n FROM marts.m WHERE valid_from <= @run_date AND IFNULL(valid_to > @run_date, TRUE)"
    nights(holds(site.marts(m=(PRESENT, SNAPSHOT), keys=(counted, PARTITION)), {1: 1, 2: 2}), 1)
    nights(holds(site, {1: 1}), 2)
    succeeds(holds(site, {1: 1, 2: 2}).run(march(2), select=["m"]))
    assert listed(site) == {"keys": {"stale": [2]}}
    nights(site, 3)
    assert numbers(site, "keys") == [2, 2, 2]
    assert "builds no past date" in site.undo("m").lines[2]


@on_duckdb
def test_another_tools_versions_are_not_taken_back_by_an_earlier_date(site):
    fill_by_hand(site, "m", "SELECT 1 AS id, 5 AS n, DATE '2025-03-05' AS valid_from, CAST(NULL AS DATE) AS valid_to")
    holds(site.marts(m=(PRESENT, SNAPSHOT)), {1: 6})
    assert "versions from after 2025-03-02" in failure(site.run(march(2)))
    succeeds(site.run(march(6)))
    assert versions(site) == [(1, 5, 5, 6), (1, 6, 6, None)]


@on_duckdb
@pytest.mark.parametrize(
    ("ends", "versions", "why"),
    [
        ("day", "", "and NULL in ended"),
        ("CAST(NULL AS DATE)", ", compare: [m]", "versions: there is no column m"),
        ("CAST(NULL AS DATE)", ", ignore: [id, n]", "no column is left to compare"),
    ],
)
def test_versions_that_could_never_be_closed_are_refused(site, ends, versions, why):
    settings = f"{SNAPSHOT}versions: {{valid_from: day, valid_to: ended{versions}}}"
    site.load("s", [(march(1), 1, 1)]).marts(m=(f"SELECT *, {ends} AS ended FROM raw.s", settings))
    assert why in failure(site.run(march(1)))
