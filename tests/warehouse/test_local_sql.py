"""A local run gives BigQuery's answers, or refuses.

cases/semantics.jsonl holds results of Google's reference evaluator. The cases in cases/rewrites/ are model-written, one
file to a module of rules. Each is a query, or an expression over the one row of shop.orders, under what it should do:
`same` gives a type and value, `fails` is an error on BigQuery too, and `refused` gives part of a message.
"""

import json
import pkgutil
import re
from decimal import Decimal

import pytest
from ruamel.yaml import YAML

from martflow.problems import WarehouseError
from martflow.sql.fields import Field
from martflow.sql.names import TableName
from martflow.state.receipts import Stamp
from martflow.warehouse.duckdb import rewrites
from martflow.warehouse.duckdb.syntax import field_of
from martflow.warehouse.duckdb.translate import translate
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.helpers import DAY, REPOSITORY, Folder

CASES = REPOSITORY / "tests/cases"
REFERENCE = [json.loads(line) for line in (CASES / "semantics.jsonl").read_text().splitlines()]
KINDS = {path.stem: YAML(typ="base").load(path) for path in sorted((CASES / "rewrites").glob("*.yml"))}
ORDERS = """
SELECT 3 AS qty, 0.5 AS rate, NUMERIC '12.5' AS price, 'a_b' AS note, DATE '2025-03-16' AS day,
  DATETIME '2025-03-16 08:30:00' AS sold, TIMESTAMP '2025-03-16 16:00:00.12' AS paid, ['new', 'sale'] AS tags,
  STRUCT('大阪府' AS pref, DATE '2025-03-31' AS due) AS ship,
  [STRUCT('A' AS sku, NUMERIC '1.5' AS cost), ('B', 2.5)] AS items
"""


def cases(outcome):
    return [
        pytest.param(sql, expected, id=f"{kind}: {sql[:70]}")
        for kind, outcomes in KINDS.items()
        for sql, expected in outcomes.get(outcome, {}).items()
    ]


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("local") / "project").write(
        {
            "sql/shop/orders.sql": ORDERS,
            "data/stats/orders.csv": "orders\n7\n",
            "data/pairs/a.jsonl": '{"s": {"x": 1, "y": 2}, "list": [{"x": 1, "y": 2}]}',
            "data/pairs/b.jsonl": '{"s": {"y": 1, "x": 2}, "list": [{"y": 1, "x": 2}]}',
        }
    )
    with folder.warehouse() as opened:
        opened.build(folder.load().marts["shop-prod.shop.orders"], Stamp("table", DAY), None, Stop())
        yield opened


@pytest.fixture
def answer(warehouse):
    """The type and the only value of a query."""

    def run(sql):
        sql = sql if re.match("SELECT|FROM |WITH|DECLARE|CREATE", sql) else f"SELECT {sql} FROM shop.orders"
        with warehouse._prepared(Query(sql, {"run_date": DAY}, "m.sql"), Stop()) as (cursor, select):
            ((value,),) = cursor.execute(select).fetchall()
            return field_of(*cursor.description[0][:2]).declared_type, value

    return run


def shown(value):
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    return "NULL" if value is None else f"{value.normalize():f}" if isinstance(value, Decimal) else str(value)


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_the_reference_evaluators_result_is_given(answer, case):
    if case.get("error"):
        with pytest.raises(WarehouseError, match=r"^m.sql:1:\d\d+: "):
            answer(case["sql"])
    else:
        kind, value = answer(case["sql"])
        assert (kind, shown(value)) == (case["type"], shown(case["value"]))


@pytest.mark.parametrize(("sql", "expected"), cases("same"))
def test_type_and_value_are_bigquerys(answer, sql, expected):
    kind, value = answer(sql)
    assert f"{kind} {shown(value)}" == expected


@pytest.mark.parametrize(("sql", "expected"), cases("fails"))
def test_what_fails_on_bigquery_fails(answer, sql, expected):
    with pytest.raises(WarehouseError, match=rf"^m.sql:1:\d+: (?!the local target).*{re.escape(expected)}"):
        answer(sql)


@pytest.mark.parametrize(("sql", "expected"), cases("refused"))
def test_what_cannot_be_made_equal_is_refused_by_name(answer, sql, expected):
    with pytest.raises(WarehouseError, match=rf"^m.sql:1:\d+: the local target cannot run .*{re.escape(expected)}"):
        answer(sql)


def test_the_manual_lists_each_module_of_rules_that_refuses_something():
    modules = {module.name for module in pkgutil.iter_modules(rewrites.__path__)} - {"registry"}
    manual = (REPOSITORY / "docs/local-sql.md").read_text()
    topics = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)))
    tested = {kind for kind in KINDS if "refused" in KINDS[kind]}
    assert set(KINDS) == modules
    assert set(topics) == tested
    for kind in modules:
        source = (REPOSITORY / f"src/martflow/warehouse/duckdb/rewrites/{kind}.py").read_text()
        assert "w.refus" not in source or kind in tested


class RecordingCatalog:
    def __init__(self):
        self.looked_up = []

    def resolve(self, name):
        return [name]

    def fields(self, name):
        self.looked_up.append(name)
        return [Field("id", "INT64"), Field("amount", "NUMERIC")]


def test_a_schema_is_looked_up_only_when_a_rule_needs_it_and_then_once():
    catalog = RecordingCatalog()
    translate(Query("SELECT * FROM raw.a"), "p", catalog)
    assert catalog.looked_up == []
    translate(Query("SELECT id, SUM(a.amount) / SUM(a.id) AS total FROM raw.a AS a GROUP BY id"), "p", catalog)
    assert catalog.looked_up == [TableName("p", "raw", "a")]


def test_nesting_does_not_multiply_the_sql():
    def size(depth):
        nested = "ROUND(1 / " * depth + "amount" + ", 2)" * depth
        return len(translate(Query(f"SELECT {nested} AS v FROM raw.a"), "p", RecordingCatalog()).select)

    assert size(20) < 3 * size(10)


def test_a_long_chain_of_unions_is_typed_once():
    """Each step reads the one before twice, so typing without a memory would never end."""
    steps = (f"s{n + 1} AS (SELECT * FROM s{n} UNION ALL SELECT * FROM s{n})" for n in range(60))
    sql = f"WITH s0 AS (SELECT amount FROM raw.a), {', '.join(steps)} SELECT amount * 0.5 AS v FROM s60"
    translation = translate(Query(sql), "p", RecordingCatalog())
    assert "CAST('0.5' AS DECIMAL(38, 9))" in translation.select
    assert translation.refusal is None


def test_an_error_in_a_row_points_at_the_expression(answer):
    with pytest.raises(WarehouseError, match=r"^m.sql:3:3: division by zero"):
        answer("SELECT\n  1 / qty +\n  rate / (qty - 3)\nFROM shop.orders")


@pytest.mark.parametrize(
    "fault", ["ABS(note)", "qty + [1]", "SUM(SUM(qty))", "qty * 9223372036854775807 AS n, day > 5"]
)
def test_an_error_of_duckdbs_own_points_at_its_line(answer, fault):
    with pytest.raises(WarehouseError, match=r"^m.sql:4:"):
        answer(f"SELECT\n  ABS(qty) AS a,\n  LENGTH(note) AS b,\n  {fault}\nFROM shop.orders")


def test_an_array_in_a_struct_leaves_empty_for_null(answer):
    assert answer("STRUCT(qty, IF(qty > 5, tags, NULL) AS kept) AS s")[1] == {"qty": 3, "kept": []}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("|> ORDER BY x |> LIMIT 2 |> WHERE x > 1 |> AGGREGATE SUM(x) AS n", 2),
        ("|> ORDER BY x |> SELECT -x AS x |> LIMIT 1", -1),
        ("|> AGGREGATE COUNT(*) AS n GROUP AND ORDER BY -x AS k |> LIMIT 1 |> SELECT k", -3),
        ("|> AGGREGATE COUNT(*) AS n group and order  by x > 1 AS k DESC, x |> LIMIT 1 |> SELECT x", 2),
        ("|> AGGREGATE MAX(x) AS n GROUP AND ORDER BY NULLIF(x, 2) AS k |> LIMIT 1 |> SELECT n", 2),
        ("|> AGGREGATE MAX(x) AS n DESC GROUP BY x < 3 AS k DESC, x |> LIMIT 1 |> SELECT n", 2),
        ("|> AGGREGATE MAX(x) AS n ASC GROUP BY x < 3 AS k DESC, x |> LIMIT 1 |> SELECT n", 1),
        ("|> AGGREGATE GROUP AND ORDER BY -x AS k |> LIMIT 1", -3),
        ("|> DISTINCT |> AGGREGATE COUNT(*) AS n", 3),
        ("|> WHERE x > 5 |> RIGHT JOIN (SELECT 1 AS y) ON x = y |> AGGREGATE COUNT(*) AS n", 1),
        ("|> EXTEND x * 2 AS y |> AS u |> WHERE u.y * 1.5 > 6 |> AGGREGATE COUNT(*) AS n", 2),
    ],
)
def test_the_steps_of_a_pipe_run_in_their_order(answer, steps, expected):
    assert answer(f"FROM UNNEST([3, 1, 2, 3]) AS x {steps}") == ("INT64", expected)


def test_a_pipe_takes_the_whole_query_before_it(answer):
    assert answer("SELECT x + 1 AS x FROM UNNEST([3, 1]) AS x |> WHERE x > 3") == ("INT64", 4)
    assert answer("SELECT 1 AS x UNION ALL SELECT 2 |> WHERE x > 1") == ("INT64", 2)
    assert answer("SELECT '|>'") == ("STRING", "|>")


def test_a_mistyped_column_is_named_though_its_type_is_not_known(answer):
    with pytest.raises(WarehouseError, match=r'Did you mean "qty"'):
        answer("qtty / 2")


def test_text_in_a_format_or_a_name_stays_text(answer):
    assert answer("""FORMAT_DATE("') || ('%Y{0}", day) || FORMAT("'%s'; --", note)""") == (
        "STRING",
        "') || ('2025{0}'a_b'; --",
    )
    assert answer("""SELECT `a"b` FROM UNNEST([STRUCT("'" AS `a"b`)])""") == ("STRING", "'")


def test_columns_are_named_as_the_query_spells_them_and_rows_keep_their_order(warehouse):
    sql = "SELECT QTY, o.Ship.Pref, 1, n AS N, 2 FROM shop.orders o, UNNEST(GENERATE_ARRAY(1, 5000)) n ORDER BY n DESC"
    rows = warehouse.query(Query(sql), Stop())
    assert rows.columns == ("QTY", "Pref", "f0_", "N", "f1_")
    assert [row[3] for row in rows.values] == list(range(5000, 0, -1))
    assert warehouse.query(Query("SELECT * FROM (SELECT Qty FROM shop.orders)"), Stop()).columns == ("Qty",)
    joined = warehouse.query(Query("SELECT * FROM (SELECT 5 AS z, 1 AS k) JOIN (SELECT 1 k, 2 b) USING (k)"), Stop())
    assert (joined.columns, joined.values) == (("k", "z", "b"), [(1, 5, 2)])
    assert warehouse.query(Query("SELECT * FROM (SELECT 1 k) JOIN (SELECT 1 k) USING (K)"), Stop()).columns == ("K",)
    assert warehouse.query(Query("SELECT * FROM UNNEST([(1, 2)])"), Stop()).columns == ("_field_1", "_field_2")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT id,\n  id + 1 FROM raw.a", "2:3: column 2 has no name"),
        ("SELECT * FROM (SELECT COUNT(*) FROM raw.a)", "1:8: column 1 has no name"),
        ("SELECT id,\n  1 AS ID FROM raw.a", "2:3: two columns are called ID"),
        ("SELECT * FROM raw.a x JOIN raw.a y ON x.id = y.id", "1:8: two columns are called id"),
        ("SELECT * FROM raw.a x JOIN raw.a y USING (id)", None),
        ("SELECT * EXCEPT (id), 1 AS id FROM raw.a UNION ALL SELECT 2, 3", None),
    ],
)
def test_a_table_needs_distinct_names_for_its_columns(sql, message):
    class OneColumn(RecordingCatalog):
        def fields(self, name):
            return super().fields(name)[: 2 if "EXCEPT" in sql else 1]

    reason = translate(Query(sql, path="m.sql"), "p", OneColumn()).unstorable
    assert reason is None if message is None else str(reason).startswith(f"m.sql:{message}")


def test_a_mart_with_an_unnamed_column_is_not_built(folder):
    with folder.marts(m="SELECT 1").warehouse() as opened, pytest.raises(WarehouseError, match="column 1 has no name"):
        opened.build(folder.load().marts["shop-prod.marts.m"], Stamp("table", DAY), None, Stop())


def test_an_array_from_a_null_struct_leaves_empty(answer):
    assert answer("IF(qty > 5, STRUCT(tags), NULL).tags") == ("ARRAY<STRING>", [])
