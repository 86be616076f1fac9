"""A project with each thing that a release can store and the shop lacks, and with a date out of date in each way.

Each story has a source and marts of its own, so that no story hides another. The source of each stale date has
really changed since that date was built. Each incremental mart has the column `write_id`, which is new in every
build, so that a test can tell from the rows alone which dates were built again.
"""

from datetime import date, timedelta

from tests.promises import shop
from tests.promises.sites import write

# From a Thursday to a Monday, across the end of a month.
DAYS = D1, D2, D3, D4, D5 = [date(2025, 2, 27) + timedelta(days=n) for n in range(5)]
NEXT_DATE = D5 + timedelta(days=1)
DATED_SOURCES = ("sales", "refunds", "clicks", "costs", "fees")
COLUMNS = {
    **{name: {"day": "DATE", "n": "INT64"} for name in DATED_SOURCES},
    "prices": {"item": "STRING", "n": "INT64"},
    "stock": {"item": "STRING", "n": "INT64"},
    "shops": {"shop": "STRING", "region": "STRING"},
}

_PARTITION = "mode: partition\npartition_by: day\n"
_MERGE = "mode: merge\nunique_key: [day]\n"
_ID = "GENERATE_UUID() AS write_id"
_ONE_DAY = f"SELECT day, SUM(n) AS n, {_ID} FROM {{}} WHERE day = @run_date GROUP BY day\n"
_DAYS = "day BETWEEN DATE_SUB(@run_date, INTERVAL 1 DAY) AND @run_date"
_TWO_DAYS = f"SELECT @run_date AS day, SUM(n) AS n, {_ID} FROM {{}} WHERE {_DAYS}\n"
_SNAPSHOT = f"SELECT @run_date AS day, item, n, {_ID} FROM {{}}\n"
_BELOW_1000 = "expectations:\n  - {type: expect_column_values_to_be_between, kwargs: {column: n, max_value: 1000}}\n"

# The SQL and the settings of each mart, as they are on the first night.
_MARTS = {
    # These end current.
    "daily": (_ONE_DAY.format("raw.sales"), _PARTITION),
    "windowed": (
        f"SELECT day, SUM(n) AS n, {_ID} FROM raw.sales WHERE {_DAYS} GROUP BY day\n",
        _PARTITION + "partition_window: [-1, 0]\n",
    ),
    "monthly": (
        f"SELECT DATE_TRUNC(@run_date, MONTH) AS day, SUM(n) AS n, {_ID} FROM marts.daily\n"
        "WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date\n",
        _PARTITION + "partition_grain: month\n",
    ),
    "weekly": ("SELECT SUM(n) AS n FROM marts.daily WHERE day <= @run_date\n", "run_on: friday\n"),
    "fridays": (_TWO_DAYS.format("marts.daily"), _PARTITION + "run_on: friday\n"),
    "merged": (_ONE_DAY.format("marts.daily"), _MERGE),
    "doubled": (f"SELECT day, udf.twice(n) AS n, {_ID} FROM marts.daily WHERE day = @run_date\n", _PARTITION),
    "today": ("SELECT day, SUM(n) AS n FROM raw.sales WHERE day = @run_date GROUP BY day\n", ""),
    "today_kept": (f"SELECT day, n, {_ID} FROM marts.today\n", _PARTITION),
    "old_name": (_ONE_DAY.format("raw.sales"), _PARTITION),
    "snapshot": (_SNAPSHOT.format("raw.prices"), _PARTITION),
    "shops": ("SELECT shop, region FROM raw.shops\n", ""),
    "regions": ("SELECT region, COUNT(*) AS n FROM marts.shops GROUP BY region\n", ""),
    # One night leaves out the first, and the second is edited.
    "with_gap": (_ONE_DAY.format("raw.sales"), _PARTITION),
    "edited": (_ONE_DAY.format("raw.sales"), _PARTITION),
    # The parent runs a corrected date again.
    "refunds": (_ONE_DAY.format("raw.refunds"), _PARTITION),
    "refunds_rolling": (_TWO_DAYS.format("marts.refunds"), _PARTITION),
    "refunds_merged": (_ONE_DAY.format("marts.refunds"), _MERGE),
    # The source is waived on a date for which it is late. When that day has come, only the first is built again.
    "clicks": (_ONE_DAY.format("raw.clicks"), _PARTITION),
    "clicks_rolling": (_TWO_DAYS.format("raw.clicks"), _PARTITION),
    # One backfill excludes a mart, and a suite stops another.
    "costs": (_ONE_DAY.format("raw.costs"), _PARTITION),
    "costs_excluded": (_ONE_DAY.format("raw.costs"), _PARTITION),
    "fees_stopped": (_ONE_DAY.format("raw.fees"), _PARTITION),
    # A backfill excludes two snapshots, and a person accepts one of them.
    "stock": ("SELECT item, n FROM raw.stock\n", ""),
    "snapshot_stale": (_SNAPSHOT.format("raw.stock"), _PARTITION),
    "snapshot_accepted": (_SNAPSHOT.format("raw.stock"), _PARTITION),
}

FILES = {
    "pyproject.toml": f'[tool.martflow]\nproject = "{shop.PROJECT}"\nskip_unchanged = true\n',
    "sql/_sources.yml": "".join(f"raw.{name}: {{ready: {{column: day}}}}\n" for name in DATED_SOURCES),
    "sql/udf/twice.sql": "CREATE OR REPLACE FUNCTION udf.twice(n INT64) AS (2 * n)\n",
    **{f"sql/{name}.sql": sql for name, (sql, _) in _MARTS.items()},
    **{f"sql/{name}.yml": settings for name, (_, settings) in _MARTS.items() if settings},
    "expectations/marts/regions.yml": _BELOW_1000,
    "expectations/marts/fees_stopped.yml": _BELOW_1000,
}

INCREMENTAL = ["new_name", *(name for name, (sql, _) in _MARTS.items() if _ID in sql and name != "old_name")]
TABLES = [
    *(f"marts.{name}" for name in [*_MARTS, "new_name"]),
    *(f"raw.{name}" for name in COLUMNS),
    *shop.RECORD,
    "martflow.changes",
]

OUT_OF_DATE = {
    "with_gap": {"missing_dates": [D3]},
    "edited": {"redefined_dates": [D1, D2, D3]},
    "refunds_rolling": {"stale_dates": [D2, D3]},
    "refunds_merged": {"stale_dates": [D2, D3, D4, D5]},
    "clicks_rolling": {"stale_dates": [D3, D4]},
    "costs_excluded": {"stale_dates": [D2]},
    "fees_stopped": {"stale_dates": [D3]},
    "snapshot_stale": {"stale_dates": [D2]},
}
"""What the stories leave. Every other date is current."""

REWRITTEN_BY_THE_NEXT_DATE = {"windowed": {D5}, "monthly": {D3}}
"""The stored partitions that the next date's own window covers. D3 is the first day of its month."""


def rows(until, corrected=None):
    """A row for each day: 10, 20, 30 and so on, unless it is `corrected`."""
    usual = {day: 10 * n for n, day in enumerate(DAYS, 1) if day <= until}
    return list((usual | (corrected or {})).items())


def live_through(site):
    site.load(COLUMNS, shops=[("a", "east"), ("b", "east"), ("c", "west")])
    _night(site, D1)
    _night(site, D2)
    _night(
        site, D3, "--exclude", "with_gap", "--waive", "raw.clicks", "--reason", "The feed is down.", late={"clicks": D3}
    )
    _edit_and_rename(site.root)
    _night(site, D4, late={"clicks": D3})
    _night(site, D5, late={"clicks": D3})

    site.load(COLUMNS, clicks=rows(D5))
    site.expect(0, "run", "--date", D3, "--select", "marts.clicks")

    site.load(COLUMNS, refunds=rows(D5, {D2: 21}))
    site.expect(0, "run", "--date", D2, "--select", "marts.refunds")

    site.load(COLUMNS, costs=rows(D5, {D2: 22}))
    site.expect(0, "backfill", "--from", D2, "--to", D2, "--select", "raw.costs+", "--exclude", "costs_excluded")

    site.load(COLUMNS, fees=rows(D5, {D2: 23, D3: 9000}))
    site.expect(1, "backfill", "--from", D2, "--to", D3, "--select", "raw.fees+")

    _accept_a_snapshot(site)


def load_the_next_date(site):
    """Each source keeps the days that it has and gains one, and the fee that a suite refused is corrected."""
    corrected = {"refunds": {D2: 21}, "costs": {D2: 22}, "fees": {D2: 23, D3: 33}}
    dated = {name: [*rows(D5, corrected.get(name)), (NEXT_DATE, 60)] for name in DATED_SOURCES}
    site.load(COLUMNS, prices=[("nails", 10)], stock=[("nails", 95)], **dated)


def _night(site, day, *options, late=None):
    """`late` gives, by source, a day that has not come yet."""
    dated = {name: [row for row in rows(day) if row[0] != (late or {}).get(name)] for name in DATED_SOURCES}
    age = DAYS.index(day)
    site.load(COLUMNS, prices=[("nails", 5 + age)], stock=[("nails", 100 - age)], **dated)
    site.expect(0, "run", "--date", day, *options)


def _edit_and_rename(root):
    write(root, {"sql/edited.sql": _ONE_DAY.format("raw.sales").replace("SUM(n)", "SUM(n) + 1")})
    (root / "sql/old_name.sql").rename(root / "sql/new_name.sql")
    (root / "sql/old_name.yml").unlink()
    write(root, {"sql/new_name.yml": _PARTITION + "renamed_from: marts.old_name\n"})


def _accept_a_snapshot(site):
    site.expect(0, "backfill", "--from", D2, "--to", D2, "--select", "raw.stock+", "--exclude", "snapshot_*")
    accepted = site.expect(0, "repair", "--accept", "--select", "snapshot_accepted")["accepted"]
    assert accepted == {f"{shop.PROJECT}.marts.snapshot_accepted": [str(D2)]}
