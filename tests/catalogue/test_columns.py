"""Where columns come from, the descriptions that they inherit, and what `check` says of both."""

import json

import pytest

from martflow.planning.resume import definition_hash
from martflow.project.columns import ColumnLineage
from martflow.review.look_alikes import look_alikes
from martflow.review.sources import LocalSources
from martflow.state.definitions import own_definition
from tests.helpers import commit_all, short

ITEM = [{"name": "sku", "type": "STRING"}, {"name": "n", "type": "INT64"}]
SCHEMAS = {
    "o": [
        *({"name": name, "type": "INT64"} for name in ("id", "shop", "amount", "tax")),
        {"name": "items", "type": "STRUCT", "mode": "REPEATED", "fields": ITEM},
        {"name": "tags", "type": "STRING", "mode": "REPEATED"},
        {"name": "extra", "type": "JSON"},
    ],
    "s": [{"name": "shop", "type": "INT64"}, {"name": "name", "type": "STRING"}],
}
SOURCES = """
raw.o:
  owner: platform
  description: Orders
  columns:
    id: {description: ID}
    Shop: {description: SHOP}
    amount: {description: AMOUNT}
    items: {description: ITEMS}
    items.sku: {description: SKU}
    tags: {description: TAGS}
    extra: {description: EXTRA}
raw.s:
  columns: {shop: {description: KEY}, name: {description: NAME}}
"""
# Each query, where its column x comes from, and the descriptions that the mart inherits.
CASES = [
    ("SELECT id AS x FROM raw.o", "o.id", {"x": "ID"}),
    ("SELECT (o.SHOP) AS x FROM raw.o AS o", "o.shop", {"x": "SHOP"}),
    (
        "WITH a AS (SELECT * FROM raw.o), b AS (SELECT amount AS y FROM a) SELECT y AS x FROM b",
        "o.amount",
        {"x": "AMOUNT"},
    ),
    ("WITH a AS (SELECT * FROM raw.o) SELECT tax AS x FROM a", "o.tax", {}),
    ("SELECT SUM(amount) AS x FROM raw.o WHERE id > 1 GROUP BY shop", "o.amount", {}),
    ("SELECT IF(id > 1, amount, tax) AS x FROM raw.o", "o.amount o.id o.tax", {}),
    ("SELECT CAST(id AS STRING) AS x FROM raw.o", "o.id", {}),
    ("SELECT RANK() OVER (PARTITION BY shop ORDER BY amount) AS x FROM raw.o", "o.amount o.shop", {}),
    ("SELECT COUNT(*) AS x FROM raw.o", "", {}),
    ("SELECT shop AS x FROM raw.o JOIN raw.s USING (shop)", "o.shop", {"x": "SHOP"}),
    ("SELECT shop AS x FROM raw.o RIGHT JOIN raw.s USING (shop)", "s.shop", {"x": "KEY"}),
    ("SELECT shop AS x FROM raw.o FULL JOIN raw.s USING (shop)", "o.shop s.shop", {}),
    ("SELECT id AS x FROM raw.o UNION ALL SELECT id FROM raw.o UNION ALL SELECT NULL", "o.id", {"x": "ID"}),
    ("SELECT id AS x FROM raw.o UNION ALL SELECT amount FROM raw.o", "o.amount o.id", {}),
    ("SELECT id AS x FROM raw.o UNION ALL SELECT 0", "o.id", {}),
    ("SELECT id AS x FROM raw.o EXCEPT DISTINCT SELECT shop FROM raw.s", "o.id", {"x": "ID"}),
    ("SELECT id AS x, 1 AS y FROM raw.o UNION ALL BY NAME SELECT tax AS y, id AS x FROM raw.o", "o.id", {"x": "ID"}),
    ("SELECT items AS x FROM raw.o", "o.items", {"x": "ITEMS", "x.sku": "SKU"}),
    ("SELECT item.sku AS x FROM raw.o, UNNEST(items) AS item", "o.items.sku", {"x": "SKU"}),
    ("SELECT item AS x FROM raw.o AS o, o.items AS item", "o.items", {"x.sku": "SKU"}),
    ("SELECT tag AS x FROM raw.o, UNNEST(tags) AS tag", "o.tags", {}),
    ("SELECT STRUCT(id AS a, tax + 1 AS b) AS x FROM raw.o", "o.id o.tax", {"x.a": "ID"}),
    ("SELECT ARRAY_AGG(STRUCT(id) ORDER BY tax LIMIT 1)[OFFSET(0)].id AS x FROM raw.o", "o.id", {"x": "ID"}),
    ("SELECT (SELECT s.name FROM raw.s AS s WHERE s.shop = o.shop) AS x FROM raw.o AS o", "s.name", {"x": "NAME"}),
    ("SELECT * EXCEPT (shop) REPLACE (UPPER(name) AS name), shop AS x FROM raw.s", "s.shop", {"x": "KEY"}),
    ("CREATE TEMP FUNCTION f(a INT64) AS (a * 2); SELECT f(amount) AS x FROM raw.o", "o.amount", {}),
    ("DECLARE v DEFAULT (SELECT MAX(tax) FROM raw.o); SELECT v AS x FROM raw.s", "o.tax", {}),
    ("SELECT other.f(amount) AS x FROM raw.o", "o.amount", {}),
    ("SELECT x FROM (SELECT amount, tax FROM raw.o) UNPIVOT (x FOR kind IN (amount, tax))", "o.amount o.tax", {}),
    ("SELECT x FROM (SELECT amount, shop FROM raw.o) PIVOT (SUM(amount) FOR shop IN (1 AS x))", "o.amount o.shop", {}),
    ("SELECT y AS x FROM udf.rows_of(1)", "o.amount", {"x": "AMOUNT"}),
    ("SELECT y AS x FROM `marts.shard_*`", "shard_1.y shard_2.y", {"x": "ID"}),
    ("SELECT y AS x FROM marts.own", "own.y", {"x": "Its own"}),
]


@pytest.fixture
def shop(folder):
    schemas = {f"data/raw/{name}.schema.json": json.dumps(fields) for name, fields in SCHEMAS.items()}
    return folder.write({"sql/_sources.yml": SOURCES, **schemas})


@pytest.mark.parametrize("has_schemas", [True, False], ids=["with schemas", "from sql/ alone"])
def test_a_column_is_followed_to_its_parents_and_inherits_only_if_it_is_unchanged(shop, has_schemas):
    shop.marts(**{f"m{number}": sql for number, (sql, _, _) in enumerate(CASES)})
    shop.marts(**dict.fromkeys(("shard_1", "shard_2", "own"), "SELECT id AS y FROM raw.o"))
    function = "CREATE TABLE FUNCTION udf.rows_of(n INT64) AS SELECT o.amount AS y FROM raw.o AS o WHERE id = n"
    project = shop.write(
        {"sql/udf/rows_of.sql": function, "sql/own.yml": "columns: {y: {description: Its own}}"}
    ).load()
    assert project.problems == []
    with LocalSources(project) as sources:
        lineage = ColumnLineage(project, sources.shape_of) if has_schemas else project.columns
        for number, (sql, parents, descriptions) in enumerate(CASES):
            node = f"shop-prod.marts.m{number}"
            found = (".".join([each.node.split(".")[2], *each.path]) for each in lineage.column(node, ("x",)).parents)
            inherited = {".".join(path): each.text for path, each in lineage.descriptions(node).items()}
            assert (" ".join(sorted(found)), inherited) == (parents, descriptions), sql


def test_a_field_of_json_and_a_name_that_two_unknown_tables_may_have_inherit_nothing(shop):
    project = shop.marts(
        m="SELECT extra.color AS x FROM raw.o", n="SELECT (SELECT id FROM raw.unknown LIMIT 1) AS x FROM raw.o"
    ).load()
    with LocalSources(project) as sources:
        lineage = ColumnLineage(project, sources.shape_of)
        assert [lineage.descriptions(node) for node in project.marts] == [{}, {}]


def test_a_description_passes_down_a_chain_deeper_than_pythons_stack(shop):
    chain = {f"m{n}": f"SELECT id FROM marts.m{n - 1}" for n in range(1, 400)}
    project = shop.marts(m0="SELECT id FROM raw.o", **chain).load()
    (description,) = project.columns.descriptions("shop-prod.marts.m399").values()
    assert (description.text, description.given_by) == ("ID", ("shop-prod.raw.o", ("id",)))


def test_descriptions_redefine_nothing_and_leave_resume_alone(folder):
    def digests(mart, source):
        project = folder.write({"sql/m.yml": mart, "sql/_sources.yml": source}).load()
        assert project.problems == []
        return own_definition(project.marts["shop-prod.marts.m"]), [definition_hash(project, n) for n in project.tables]

    folder.marts(m="SELECT id, 1 AS n FROM raw.o")
    described = digests("columns: {id: {type: INT64, description: A}, n: {description: B}}", SOURCES)
    assert described == digests("columns: {id: INT64}", "") != digests("columns: {id: STRING}", "")


def test_check_reports_a_described_column_that_does_not_exist(shop):
    shop.marts(m="SELECT id, items FROM raw.o", n="SELECT name FROM raw.s").write(
        {
            "sql/m.yml": "columns:\n  ID: {description: a}\n  idd: {description: b}\n  items.skuu: {description: c}",
            "sql/_defaults.yml": "columns:\n  name: {description: a}\n  nowhere: {description: b}",
            "sql/o.sql": "SELECT 1 AS a",
            "sql/_sources.yml": "raw.*:\n  columns:\n    tax: {description: a}\n    taxx: {description: b}\nraw.ss:\n  owner: x",
        }
    )
    found = shop.cli("check", "--json").json
    assert [(each["path"], each["line"], each["message"].split(" Its")[0]) for each in found["errors"]] == [
        ("sql/_defaults.yml", 3, "columns: no column nowhere in marts.n."),
        ("sql/_sources.yml", 4, "columns: no column taxx in raw.o. Did you mean tax?"),
        ("sql/m.yml", 3, "columns: no column idd in marts.m. Did you mean id?"),
        ("sql/m.yml", 4, "columns: no field skuu in marts.m.items. Did you mean sku?"),
    ]
    assert [each["message"] for each in found["warnings"]] == [
        "no mart reads raw.ss, so this describes nothing. Did you mean raw.s?"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "late: Flights that were late",
            "late: 'Flights that were late' is not a type. Write one of BigQuery's, such as INT64 or DATE. A description goes under `description:`.",
        ),
        (
            "late: {description: Late, in minutes}",
            "late: a comma ends the description before 'in minutes'. Put it in quotes.",
        ),
        ("late: {descripton: x}", "unknown key 'descripton'. Did you mean description?"),
        (
            "late: [a, b]",
            "late: expected a type, or {description: …}. Name a nested field with a dot, as in items.sku.",
        ),
    ],
)
def test_a_mistake_under_columns_is_explained(folder, text, message):
    (problem,) = folder.marts(m="SELECT 1 AS late").write({"sql/m.yml": f"columns:\n  {text}"}).load().problems
    assert (problem.location.line, problem.message) == (2, message)


def test_graph_gives_owners_descriptions_and_tags_and_a_sources_suite_has_its_owner(shop):
    suite = "expectations: [{type: expect_column_values_to_be_unique, kwargs: {column: id}}]"
    shop.marts(m="SELECT id FROM raw.o")
    shop.write({"sql/m.yml": "{owner: crm, description: 売上, tags: [a]}", "expectations/raw/o.yml": suite})
    graph = shop.cli("graph", "--json").json
    assert graph["marts"]["shop-prod.marts.m"].items() >= {"owner": "crm", "description": "売上", "tags": ["a"]}.items()
    assert graph["sources"] == {"shop-prod.raw.o": {"owner": "platform", "description": "Orders"}}
    assert shop.load().owner("suite:shop-prod.raw.o") == "platform"


SALES = "SELECT shop, SUM(amount) AS sales, COUNT(*) AS orders FROM raw.o GROUP BY shop"
REVENUE = "SELECT COUNT(*) AS n, IFNULL(SUM(yen), 0) AS revenue, store FROM marts.clean GROUP BY store"


def test_look_alikes_compute_the_same_by_any_name_and_route(shop):
    project = shop.marts(
        sales=SALES,
        clean="SELECT id, shop AS store, amount AS yen FROM raw.o",
        revenue=REVENUE,
        reader="SELECT shop, sales, orders FROM marts.sales WHERE orders > 1",
        averages=SALES.replace("SUM", "AVG"),
        taxes=SALES.replace("amount", "tax"),
        first="SELECT shop, MAX(IF(id = 1, amount, NULL)) AS v FROM raw.o GROUP BY shop",
        second="SELECT shop, MAX(IF(id = 2, amount, NULL)) AS v FROM raw.o GROUP BY shop",
        wide="SELECT id, shop, tax, tags, items, extra, amount * 2 AS v FROM raw.o",
        wider="SELECT id, shop, tax, tags, items, extra, amount * 3 AS v FROM raw.o",
    ).load()
    found = look_alikes(project.columns, project.marts)
    assert {short(node): [short(each.other) for each in likes] for node, likes in found.items()} == {
        "sales": ["revenue"],
        "reader": ["revenue"],
        "revenue": ["reader", "sales"],
    }
    assert found["shop-prod.marts.sales"][0].columns == (("shop", "store"), ("sales", "revenue"), ("orders", "n"))


def test_check_mentions_the_look_alike_of_a_changed_mart_only(shop):
    def warnings():
        result = shop.cli("check", "--json")
        assert result.code == 0
        return [(each["path"], each["message"]) for each in result.json["warnings"]]

    shop.marts(sales=SALES, clean="SELECT shop AS store, amount AS yen FROM raw.o JOIN raw.s USING (shop)")
    commit_all(shop.write({"sql/sales.yml": "owner: finance"}).root)
    shop.marts(revenue=REVENUE.replace("marts.clean", "(SELECT shop AS store, amount AS yen FROM raw.o)"))
    message = "marts.revenue looks like marts.sales (owner finance), which computes 3 columns the same way from the same sources. Unless you need other rows, read that one."
    assert warnings() == [("sql/revenue.sql", message)]
    commit_all(shop.root)
    assert warnings() == []
