"""A table keeps each property of Google's REST reference through every write, or the write is refused."""

from datetime import date, timedelta
from itertools import pairwise

import pytest

from martflow.problems import WarehouseError
from tests.access.governed import PII
from tests.helpers import DAY
from tests.history.steps import errors_of_check, rename

pytestmark = pytest.mark.slow
KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/c"
CARRIED = {
    "friendlyName": "Ours",
    "description": "By hand",
    "labels": {"by": "hand"},
    "expirationTime": "4102444800000",
    "encryptionConfiguration": {"kmsKeyName": KEY},
    "clustering": {"fields": ["id"]},
}
OF_A_TABLE = {
    "defaultCollation": "und:ci",
    "defaultRoundingMode": "ROUND_HALF_EVEN",
    "maxStaleness": "0-0 0 4:0:0",
    "tableConstraints": {"primaryKey": {"columns": ["id"]}},
    "resourceTags": {"1/environment": "production"},
    "replicas": [{"projectId": "p", "datasetId": "d", "tableId": "t"}],
    "externalCatalogTableOptions": {"connectionId": "c"},
    "biglakeConfiguration": {"connectionId": "c"},
    "somethingNew": {"of": "next year"},
}
OF_COLUMNS = {
    "id": {"mode": "REQUIRED", "defaultValueExpression": "0", "dataPolicies": [{"name": "p"}]},
    "s": {"collation": "und:ci", "maxLength": "9", "dataPolicyList": {"dataPolicies": [{"name": "p"}]}},
    "d": {"precision": "5", "scale": "2", "roundingMode": "ROUND_HALF_EVEN", "generatedColumn": {"generatedMode": "GENERATED_BY_DEFAULT"}},
    "t": {"policyTags": {"names": [PII]}, "dataGovernanceTagsInfo": {"dataGovernanceTags": {"1/pii": "yes"}}},
}  # fmt: skip
COLUMNS = ["@run_date AS day", "1 AS id", "'s' AS s", "NUMERIC '1.5' AS d", "'t' AS t", "2 AS spare"]
CHANGES = {
    "none": COLUMNS,
    "order": COLUMNS[::-1],
    "a column in the middle": [*COLUMNS[:2], "3 AS added", *COLUMNS[2:]],
    "a column goes": [*COLUMNS[:2], "3 AS added", *COLUMNS[2:-1]],
}


def kept(site):
    table = site.resource("marts.m")
    columns = {each["name"]: each for each in table["schema"]["fields"]}
    of_columns = {name: {key: columns[name].get(key) for key in wanted} for name, wanted in OF_COLUMNS.items()}
    of_table = {key: table.get(key) for key in CARRIED | OF_A_TABLE} | {"labels": site.labels("marts.m")}
    return of_table, of_columns, site.grants("marts.m")


@pytest.mark.parametrize("mode", ["", "mode: partition\npartition_by: day", "mode: merge\nunique_key: id"])
def test_every_property_outlasts_every_write_that_is_not_refused(site, mode):
    build, refusals = site.bench.build, {}
    build("m", f"SELECT {', '.join(COLUMNS)}", mode)
    site.patch("marts.m", **CARRIED, **OF_A_TABLE).edit_columns("marts.m", **OF_COLUMNS).grant(
        "marts.m", "group:a@x.com"
    )
    before = kept(site)
    assert before[:2] == (CARRIED | OF_A_TABLE, OF_COLUMNS)
    writes = [
        (name, columns, mode + "\ndropped_columns: spare" * ("goes" in name), {}) for name, columns in CHANGES.items()
    ]
    writes += [("a refresh", ["'x' AS added", *COLUMNS], mode, {"full_refresh": True})]
    writes += [("a view", ["1 AS id"], "mode: view", {"full_refresh": True})]
    for night, (name, columns, settings, permissions) in enumerate(writes, start=1):
        try:
            build("m", f"SELECT {', '.join(columns)}", settings, DAY + timedelta(days=night), **permissions)
        except WarehouseError as error:
            refusals[name] = error.message
        assert kept(site) == before, name
    assert list(refusals) == [*([] if mode else ["a column goes"]), "a refresh", "a view"]
    for key in (
        *OF_A_TABLE,
        *(key for each in OF_COLUMNS.values() for key in each if key not in ("mode", "policyTags")),
    ):
        assert key in refusals["a refresh"]


def test_what_can_be_carried_over_to_a_new_table_is(site):
    site.bench.build("m", "SELECT @run_date AS day, 1 AS id, 2 AS spare")
    site.patch("marts.m", **CARRIED).edit_columns("marts.m", id={"description": "By hand"})
    for sql, settings in (("SELECT @run_date AS day, 1 AS id", ""), (None, "partition_by: day")):
        site.bench.build("m", sql, settings)
        table = site.resource("marts.m") | {"labels": site.labels("marts.m")}
        assert {key: table.get(key) for key in CARRIED} == CARRIED
        assert table["schema"]["fields"][1]["description"] == "By hand"


@pytest.mark.parametrize(("column", "use"), [("day", "partitioned"), ("id", "keyed")])
def test_check_refuses_to_drop_a_column_that_bigquery_would_not(site, column, use):
    site.bench.build("m", "SELECT @run_date AS day, 1 AS id, 2 AS n", "mode: append\npartition_by: day")
    site.patch("marts.m", tableConstraints=OF_A_TABLE["tableConstraints"])
    rest = "1 AS id" if column == "day" else "@run_date AS day"
    site.bench.write("m", f"SELECT {rest}, 2 AS n", f"mode: append\ndropped_columns: {column}")
    assert f"is {use} by {column}" in errors_of_check(site)


@pytest.mark.parametrize("mode", ["", "mode: merge\nunique_key: n\n"])
def test_a_table_is_partitioned_by_ranges_months_or_years(site, mode):
    site.stand_in.counts_partitions = not mode
    sql = "SELECT day, UNIX_DATE(day) AS n FROM UNNEST(GENERATE_DATE_ARRAY('2000-01-01', '2012-01-01')) AS day"
    if not mode:
        with pytest.raises(WarehouseError, match="partition_grain: month"):
            site.bench.build("m", sql, "partition_by: day")
    site.bench.build("m", sql, f"{mode}partition_by: day\npartition_grain: month")
    assert site.resource("marts.m")["timePartitioning"]["type"] == "MONTH"
    if mode:
        with pytest.raises(WarehouseError, match="now partitioned by year"):
            site.bench.build("m", sql, f"{mode}partition_by: day\npartition_grain: year")
    site.bench.build("m", sql, f"{mode}partition_by: day\npartition_grain: year", full_refresh=True)
    assert site.resource("marts.m")["timePartitioning"]["type"] == "YEAR"
    by_range = (
        f"{mode}partition_by: n\npartition_range: {{start: 10, end: 20000, step: 100}}\nrequire_partition_filter: true"
    )
    for refresh in (True, False):
        assert site.bench.build("m", sql, by_range, full_refresh=refresh) == 4384
    assert site.resource("marts.m")["rangePartitioning"]["range"] == {"start": "10", "end": "20000", "interval": "100"}


def test_a_recursive_query_can_change_the_order_of_its_columns(site):
    rows = "WITH RECURSIVE r AS (SELECT 1 AS a UNION ALL SELECT a + 1 FROM r WHERE a < 2) SELECT {} FROM r"
    for columns in ("a, 5 AS b", "7 AS b, a"):
        site.bench.build("m", rows.format(columns))
    assert site.rows("SELECT * FROM marts.m") == [(1, 7), (2, 7)]


def test_a_partition_mart_replaces_a_year(site):
    sql = "SELECT day, n FROM raw.s WHERE day BETWEEN DATE_TRUNC(@run_date, YEAR) AND @run_date"
    site.marts(m=(sql, "mode: partition\npartition_by: day\npartition_grain: year"))
    rows = [(date(2024, 12, 31), 1, 1), (date(2025, 1, 1), 2, 2), (date(2025, 3, 1), 3, 4)]
    site.load("s", rows).night(date(2024, 12, 31))
    site.night(date(2025, 3, 1))
    site.load("s", [rows[0], rows[2], (date(2025, 3, 2), 4, 8)]).night(date(2025, 3, 2))
    assert site.rows("SELECT n FROM marts.m") == [(1,), (4,), (8,)]
    assert site.resource("marts.m")["timePartitioning"]["type"] == "YEAR"


def test_a_mart_can_be_renamed_more_often_than_clones_can_be_chained(site):
    sql, names = "SELECT @run_date AS day", [f"m{n}" for n in range(6)]
    site.marts(m0=(sql, "mode: append")).night()
    site.grant("marts.m0", "group:hand@x.com")
    for old, new in pairwise(names):
        rename(site, old, new, sql, "mode: append\n").night()
    assert site.rows("FROM marts.m5") == [(DAY,)]
    assert site.grants("marts.m5") == {("dataViewer", "group:hand@x.com")}


def test_check_refuses_a_swap_of_columns_under_a_row_policy(site):
    settings = "mode: append\nrow_policies: {all: {grantees: 'group:a@x.com', filter: 'TRUE'}}\n"
    site.marts(m=("SELECT 1 AS a, 2 AS b", settings)).night()
    site.marts(m=("SELECT 1 AS b, 2 AS a", settings + "renamed_columns: {a: b, b: a}"))
    assert "can neither rename nor drop" in errors_of_check(site)


def test_check_warns_of_what_publishing_would_bill(site):
    wide = ("SELECT 1 AS id, REPEAT('x', 2000) AS text", "mode: merge\nunique_key: id\n")
    site.marts(wide=wide).night()
    site.stand_in.meter.enlarge(site.prefix + "wide", 10**9)
    timed = ("SELECT TIMESTAMP(@run_date, 'Asia/Tokyo') AS at_", "mode: partition\npartition_by: at_")
    site.marts(wide=(wide[0], wide[1] + "maximum_bytes_billed: 1000"), timed=timed)
    warnings = {each["path"]: each["message"] for each in site.folder.cli("check", "--json").json["warnings"]}
    assert "publishing its rows would bill up to" in warnings["sql/wide.sql"]
    assert "lies in two partitions" in warnings["sql/timed.yml"]
