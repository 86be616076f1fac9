"""Which columns get a policy tag, and which may not be shown."""

import pytest

from martflow.problems import WarehouseError
from martflow.project.access_settings import Given, PolicyTag
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.warehouse.protocol import TableInfo
from martflow.warehouse.restrictions import Restrictions
from tests.access.governed import PAY, PII

M = TableName("shop-prod", "marts", "m")
X = [Field("x", "STRING")]
HOME = Field("home", "STRUCT", fields=(Field("street", "STRING"), Field("town", "STRING")))
TAGS = {("email",): PII, ("home", "street"): PII, ("phones",): PII, ("pay",): PAY}
PEOPLE = TableInfo(
    (
        Field("id", "INT64"),
        Field("email", "STRING"),
        HOME,
        Field("phones", "STRING", "REPEATED"),
        Field("pay", "STRING"),
    ),
    policy_tags={path: PolicyTag(tag, Given.BY_HAND) for path, tag in TAGS.items()},
    guarded_columns=set(TAGS),
)
TABLES = {"people": PEOPLE, "seen": TableInfo((Field("e", "STRING"),), view_query="SELECT email AS e FROM raw.people")}


def restrictions(folder, **tables):
    return Restrictions(folder.load(), lambda name: (TABLES | tables).get(name.table))


def tags(folder, sql, fields=X, settings="", **tables):
    folder.marts(m=sql).write({"sql/m.yml": settings})
    return {".".join(path): tag.name for path, tag in restrictions(folder, **tables).tags(M, fields).items()}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT email AS x FROM raw.people",
        "WITH a AS (SELECT * FROM raw.people), b AS (SELECT p.email AS e FROM a AS p) SELECT e AS x FROM b",
        "SELECT 'nobody' AS x UNION ALL SELECT email FROM raw.people",
        "SELECT COALESCE(NULLIF(email, ''), 'unknown') AS x FROM raw.people",
        "SELECT CASE WHEN id = 1 THEN 'a' WHEN id = 2 THEN email END AS x FROM raw.people",
        "SELECT IF(id = 1, NULL, CAST(email AS STRING)) AS x FROM raw.people",
        "SELECT ANY_VALUE(email HAVING MAX id) AS x FROM raw.people",
        "SELECT MAX(email) AS x FROM raw.people",
        "SELECT ARRAY_AGG(DISTINCT email IGNORE NULLS ORDER BY email LIMIT 1)[OFFSET(0)] AS x FROM raw.people",
        "SELECT ARRAY_AGG(p ORDER BY id)[OFFSET(0)].email AS x FROM raw.people AS p",
        "SELECT LAG(email) OVER (ORDER BY id) AS x FROM raw.people",
        "SELECT (SELECT email FROM raw.people LIMIT 1) AS x",
        "SELECT home.street AS x FROM raw.people",
        "SELECT IF(id = 1, NULL, home).street AS x FROM raw.people",
        "SELECT phone AS x FROM raw.people, UNNEST(phones) AS phone",
        "SELECT phones[SAFE_OFFSET(0)] AS x FROM raw.people",
        "SELECT x FROM (SELECT id, email FROM raw.people) UNPIVOT (x FOR kind IN (email))",
        "SELECT * FROM (SELECT email, 'x' AS k FROM raw.people) PIVOT (MAX(email) FOR k IN ('x'))",
        "SELECT e AS x FROM raw.seen",
        "SELECT e AS x FROM marts.shown",
        "SELECT e AS x FROM marts.unbuilt",
        "SELECT udf.same(email) AS x FROM raw.people",
        "CREATE TEMP FUNCTION f(a ANY TYPE) AS (IFNULL(a, '')); SELECT f(email) AS x FROM raw.people",
        "DECLARE v DEFAULT (SELECT MIN(email) FROM raw.people); SELECT v AS x",
        "FROM raw.people |> SELECT email AS x",
        "SELECT `raw.people`.email AS x FROM `raw.people`",
        "WITH RECURSIVE r AS (SELECT email a, '' b, '' x FROM raw.people UNION ALL SELECT '', a, b FROM r) SELECT x FROM r",
        "SELECT CAST(home AS STRUCT<a STRING, b STRING>).a AS x FROM raw.people",
    ],
)
def test_a_tag_follows_the_values_of_its_column(folder, sql):
    folder.marts(shown="CREATE VIEW marts.shown AS SELECT email AS e FROM raw.people", unbuilt="FROM marts.shown")
    folder.write({"sql/udf/same.sql": "CREATE FUNCTION udf.same(a STRING) AS (a)"})
    assert tags(folder, sql) == {"x": PII}


@pytest.mark.parametrize(
    ("value", "is_restricted"),
    [
        ("TO_HEX(SHA256(email))", True),
        ("IF(email IS NULL, 'no', 'yes')", True),
        ("TO_JSON_STRING(p)", True),
        ("home.town", False),
        ("CAST(id AS STRING)", False),
    ],
)
def test_what_is_computed_from_it_gets_no_tag_and_is_never_shown(folder, value, is_restricted):
    assert tags(folder, f"SELECT {value} AS x FROM raw.people AS p WHERE email != ''") == {}
    assert restrictions(folder).is_restricted(M, ("x",)) == is_restricted


def test_only_the_tagged_fields_of_a_struct_get_one(folder):
    rows = Field("rows", "STRUCT", "REPEATED", (Field("id", "INT64"), Field("e", "STRING")))
    sql = "SELECT home, ARRAY_AGG(STRUCT(id, email AS e)) OVER () AS `rows` FROM raw.people"
    assert tags(folder, sql, [HOME, rows]) == {"home.street": PII, "rows.e": PII}


def test_sql_that_cannot_be_followed_goes_by_names(folder):
    fields = [Field(name, "STRING") for name in ("email", "x", "id")]
    settings = "parse: false\ndepends_on: [raw.people]"
    assert tags(folder, "SELECT email, pay AS x, id FROM raw.people", fields, settings) == {"email": PII, "x": PAY}


def test_the_settings_have_the_last_word(folder):
    sql = "SELECT COALESCE(email, pay) AS x FROM raw.people"
    with pytest.raises(WarehouseError, match="different policy tags"):
        tags(folder, sql)
    assert tags(folder, sql, settings=f"columns: {{X: {{policy_tag: {PAY}}}}}") == {"x": PAY}
    assert tags(folder, sql, settings="columns: {x: {policy_tag: none}}") == {}
    assert not restrictions(folder).is_restricted(M, ("x",))
    with pytest.raises(WarehouseError, match=r"sql/m.yml:1:\d+: policy_tag: there is no column xx"):
        tags(folder, sql, settings=f"columns: {{xx: {{policy_tag: {PAY}}}}}")


@pytest.mark.parametrize(("settings", "expected"), [("", {}), ("mode: append", {"x": PII})])
def test_an_inherited_tag_stays_while_earlier_rows_hold_its_values(folder, settings, expected):
    held = TableInfo(tuple(X), policy_tags={("x",): PolicyTag(PII, Given.INHERITED)}, guarded_columns={("x",)})
    assert tags(folder, "SELECT TO_HEX(MD5(email)) AS x FROM raw.people", settings=settings, m=held) == expected
