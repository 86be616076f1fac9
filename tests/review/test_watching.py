"""`check` says what would keep martflow from following a mart's days."""

import json

import pytest

from martflow.review.check.run import check_locally, check_on_bigquery
from tests.driver import Site
from tests.helpers import DAY
from tests.review.tables import schema

PARTITION = "mode: partition\npartition_by: day\n"
MERGE = "mode: merge\nunique_key: id\n"
TODAY = "SELECT day, id FROM raw.t WHERE day = @run_date"
BY_THE_CLOCK = "SELECT day, id FROM raw.t\nWHERE day = CURRENT_DATE()"
UNFOLLOWED = "SELECT @run_date AS day, id\nFROM raw.t WHERE MOD(UNIX_DATE(day), 7) = MOD(UNIX_DATE(@run_date), 7)"


@pytest.fixture
def checked(folder):
    """The errors and the warnings about marts, each given as its SQL and its settings."""
    fields = schema("id", day={"type": "DATE"}, seen={"type": "TIMESTAMP"})
    folder.write({"data/raw/t.schema.json": json.dumps(fields)})

    def check(sources="", **marts):
        for name, (sql, settings) in marts.items():
            folder.write({f"sql/{name}.sql": sql, f"sql/{name}.yml": settings})
        found = check_locally(folder.write({"sql/_sources.yml": sources}).load(), "local")
        return list(map(str, found.errors)), list(map(str, found.warnings))

    return check


@pytest.mark.parametrize("settings", [PARTITION, MERGE, PARTITION + "restate: never"])
def test_the_clock_in_an_incremental_marts_filter_is_an_error_at_its_place(checked, settings):
    (error,), _ = checked(m=(BY_THE_CLOCK, settings))
    assert error.startswith("sql/m.sql:2:13: the clock picks the rows of marts.m")
    assert error.endswith("Filter on @run_date instead.")


@pytest.mark.parametrize(
    "sql",
    [
        f"{TODAY} AND seen > TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 1 DAY)",
        f"{TODAY} AND day < CURRENT_DATE",
        f"{TODAY} AND DATETIME(seen) < CURRENT_DATETIME()",
        f"{TODAY} GROUP BY day, id HAVING MAX(seen) < CURRENT_TIMESTAMP()",
        f"{TODAY} QUALIFY MAX(seen) OVER () < CURRENT_TIMESTAMP()",
        "SELECT a.day, a.id FROM raw.t AS a JOIN raw.t AS b ON b.day = CURRENT_DATE() WHERE a.day = @run_date",
        "WITH t AS (SELECT * FROM raw.t WHERE day = CURRENT_DATE()) SELECT day, id FROM t",
        "WITH t AS (SELECT *, CURRENT_DATE() AS today FROM raw.t) SELECT day, id FROM t WHERE day = today",
        "DECLARE today DATE DEFAULT CURRENT_DATE(); SELECT day, id FROM raw.t WHERE day = today",
    ],
)
def test_the_clock_is_found_in_any_filter(checked, sql):
    (error,), _ = checked(m=(sql, PARTITION))
    assert "the clock picks the rows of marts.m" in error


def test_the_clock_is_found_in_a_view_that_the_mart_reads_by_date(checked):
    (error,), _ = checked(v=(BY_THE_CLOCK, "mode: view"), m=(TODAY.replace("raw.t", "marts.v"), PARTITION))
    assert error.startswith("sql/v.sql:2:13: the clock picks the rows of marts.m")


def test_the_clock_may_fill_a_column_and_may_filter_a_mart_that_keeps_no_dates(checked):
    stamped = TODAY.replace("id", "id, CURRENT_TIMESTAMP() AS built_at")
    assert checked(m=(stamped, PARTITION), t=(BY_THE_CLOCK, ""), v=(BY_THE_CLOCK, "mode: view")) == ([], [])


def test_a_read_that_cannot_be_followed_is_named_with_the_settings_that_would_say_it(checked):
    errors, (warning,) = checked(m=(UNFOLLOWED, PARTITION))
    assert errors == []
    assert warning.startswith("sql/m.sql:2:6: this mart picks rows of raw.t by @run_date")
    assert warning.endswith("Set `look_back_days` in its .yml, and `date_column` for raw.t in sql/_sources.yml.")
    assert checked("raw.t: {date_column: day}", m=(UNFOLLOWED, PARTITION + "look_back_days: 28")) == ([], [])


def test_a_partition_mart_is_watched_however_its_reader_picks_its_rows(checked):
    reader = UNFOLLOWED.replace("raw.t", "marts.daily")
    assert checked(daily=(TODAY, PARTITION), m=(reader, PARTITION)) == ([], [])


@pytest.mark.parametrize(
    "mart",
    [
        (TODAY, PARTITION),
        (TODAY, MERGE),
        ("SELECT @run_date AS day, id FROM raw.t", PARTITION),
        (UNFOLLOWED, PARTITION + "restate: never"),
        (UNFOLLOWED, ""),
    ],
    ids=["dated", "merge", "snapshot", "final", "table"],
)
def test_nothing_is_said_of_a_mart_that_is_watched_or_need_not_be(checked, mart):
    assert checked(m=mart) == ([], [])


def test_a_date_column_that_the_source_lacks_is_an_error(checked):
    (error,), _ = checked("raw.t: {date_column: dya}", m=(TODAY, PARTITION))
    assert error.endswith("date_column: raw.t has no column dya.")


@pytest.mark.parametrize("bench", ["bigquery"], indirect=True)
def test_bigquery_gives_the_same_and_names_only_the_sources_that_nothing_waits_for(bench):
    site = Site(bench).load("t", [(DAY, 1, 1)]).load("awaited", [(DAY, 1, 1)])
    site.marts(a=(BY_THE_CLOCK, PARTITION), b=(UNFOLLOWED, PARTITION), c=TODAY.replace("raw.t", "raw.awaited"))
    found = check_on_bigquery(site.folder.load(), bench.warehouse, "prod", DAY)
    (error,) = map(str, found.errors)
    assert error.startswith("sql/a.sql:2:13: the clock picks the rows")
    _, unready, unwatched = (each.message for each in found.warnings)
    assert unready.startswith("raw.t has no readiness rule")
    assert "is not watched for late rows" in unwatched
