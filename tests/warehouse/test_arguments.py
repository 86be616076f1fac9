"""An argument is worked out once, and in the query that makes the call."""

import random

import pytest

from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop
from tests.driver import Site
from tests.helpers import Folder, on_duckdb
from tests.model.stories import nights

ORDERS = "order_id,customer,amount\n1,ann,10\n2,ann,20\n3,ann,5\n4,bob,15\n"
FUNCTIONS = {
    "tier": "FUNCTION udf.tier(n INT64) AS ((WITH given AS (SELECT n AS v) SELECT IF(v >= 3, 'loyal', 'new') FROM given))",
    "share": "FUNCTION udf.share(part INT64, whole INT64) AS ((SELECT ROUND(ratio, 2) FROM (SELECT part / whole AS ratio)))",
    "arm": "FUNCTION udf.arm(r FLOAT64) AS (CASE WHEN r < 0.5 THEN 'control' WHEN r >= 0.5 THEN 'test' END)",
    "twice_sum": "AGGREGATE FUNCTION udf.twice_sum(v INT64) AS (SUM(v) * 2)",
}
SAME = "CREATE TEMP FUNCTION same(n ANY TYPE) AS ((SELECT MAX(v) FROM (SELECT n AS v) AS orders));"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    files = {f"sql/udf/{name}.sql": f"CREATE OR REPLACE {text}" for name, text in FUNCTIONS.items()}
    folder = Folder(tmp_path_factory.mktemp("arguments") / "project").write(files | {"data/raw/orders.csv": ORDERS})
    with folder.warehouse() as warehouse:
        yield lambda sql: warehouse.query(Query(sql), Stop()).values


def test_an_aggregate_or_a_window_belongs_to_the_calling_query(rows):
    tiers = rows("SELECT customer, udf.tier(COUNT(*)) AS tier FROM raw.orders GROUP BY customer ORDER BY 1")
    assert tiers == [("ann", "loyal"), ("bob", "new")]
    shares = rows("SELECT udf.share(amount, SUM(amount) OVER ()) AS share FROM raw.orders ORDER BY order_id")
    assert shares == [(0.2,), (0.4,), (0.1,), (0.3,)]


SHAPES = [
    "SELECT UPPER(<customer>) AS who, <<COUNT(*)> + 1> AS n FROM raw.orders GROUP BY 1 HAVING <SUM(amount)> > 20",
    "SELECT customer, <COUNT(*)> AS n, <SUM(amount)> / 2 AS half FROM raw.orders GROUP BY ALL HAVING half > 1 AND n > 0 ORDER BY half",
    "SELECT customer, RANK() OVER w AS r FROM raw.orders GROUP BY customer QUALIFY r = 1 WINDOW w AS (ORDER BY <COUNT(*)> DESC)",
    "SELECT * REPLACE (<SUM(amount) OVER w> AS amount), order_id * 2 AS d FROM raw.orders "
    "QUALIFY <ROW_NUMBER() OVER (ORDER BY d DESC)> != 2 WINDOW w AS (ORDER BY order_id) ORDER BY order_id LIMIT 2",
    "SELECT o.* EXCEPT (amount), <STRUCT(COUNT(*) OVER () AS k, <amount> AS j)>.* FROM raw.orders AS o ORDER BY 1",
    "SELECT DISTINCT <<COUNT(*) OVER (PARTITION BY customer)> + 1> AS n FROM raw.orders ORDER BY 1",
    "SELECT IF(SUM(amount) = 15, 0, <COUNT(*)> / (<SUM(amount)> - 15)) AS x FROM raw.orders GROUP BY customer ORDER BY <MAX(order_id)>",
    "SELECT ARRAY(SELECT AS STRUCT customer, <COUNT(*)> AS n FROM raw.orders GROUP BY 1 ORDER BY n), (SELECT <COUNT(*)> FROM raw.orders)",
    "SELECT (SELECT <COUNT(*)> + <o.amount> FROM raw.orders AS p WHERE p.customer = o.customer) FROM raw.orders AS o ORDER BY order_id",
    "SELECT customer, <COUNT(*)> FROM raw.orders GROUP BY ROLLUP (customer) HAVING <COUNT(*)> > 1 ORDER BY 2",
    "SELECT <ARRAY_AGG(amount IGNORE NULLS ORDER BY order_id DESC LIMIT 2)>, <SUM(COUNT(*)) OVER ()> FROM raw.orders",
    "SELECT <COUNT(*)>, <MAX(amount)> FROM raw.orders WHERE amount > 99",
]


def with_calls(shape, is_called):
    """`<x>` becomes a call of the function that gives its argument back, or x in brackets."""
    pieces = shape.replace(" > ", " \0 ").replace(">", ")").replace("\0", ">").split("<")
    return pieces[0] + "".join(("same(" if is_called() else "(") + piece for piece in pieces[1:])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_function_that_gives_back_its_argument_changes_no_result(rows, shape):
    rng, expected = random.Random(shape), rows(with_calls(shape, lambda: False))
    assert expected
    assert rows(SAME + with_calls(shape, lambda: True)) == expected
    assert rows(SAME + with_calls(shape, lambda: rng.random() < 0.5)) == expected


@pytest.mark.parametrize(
    ("value", "outcomes"),
    [
        ("udf.arm(RAND())", {"control", "test"}),
        ("udf.arm(draw())", {"control", "test"}),
        ("udf.arm(same(RAND()))", {"control", "test"}),
        ("is_itself(GENERATE_UUID())", {True}),
        ("GREATEST(IF(RAND() < 0.5, NULL, 5), 1)", {None, 5}),
        ("NULLIF(RAND() < 0.5, TRUE)", {None, False}),
        ("NULLIFZERO(IF(RAND() < 0.5, 0, 1))", {None, 1}),
        ("CASE RAND() < 0.5 WHEN TRUE THEN 1 WHEN FALSE THEN 2 END", {1, 2}),
    ],
)
def test_a_random_argument_is_drawn_once_for_each_row(rows, value, outcomes):
    functions = "CREATE TEMP FUNCTION draw() AS (RAND()); CREATE TEMP FUNCTION is_itself(x STRING) AS (x = x);"
    found = rows(f"{SAME} {functions} SELECT {value} FROM UNNEST(GENERATE_ARRAY(1, 300))")
    assert {each for (each,) in found} == outcomes


def test_the_fields_of_one_call_and_the_values_of_an_aggregate_come_from_one_draw(rows):
    both = "CREATE TEMP FUNCTION both(r FLOAT64) AS (STRUCT(r AS p, r AS q));"
    drawn = "SELECT both(RAND()).* FROM UNNEST(GENERATE_ARRAY(1, 300))"
    assert rows(f"{both} SELECT COUNTIF(p = q), COUNT(DISTINCT p) FROM ({drawn})") == [(300, 300)]
    ((kept,),) = rows(f"{both} SELECT ARRAY_AGG(IF(RAND() < 0.5, 1, NULL) IGNORE NULLS) FROM ({drawn})")
    assert set(kept) == {1}


def test_calls_within_calls_do_not_multiply(rows):
    functions = "CREATE TEMP FUNCTION f0(x INT64) AS (x + x - x + 1);"
    functions += "".join(f"CREATE TEMP FUNCTION f{n + 1}(x INT64) AS (f{n}(f{n}(x)));" for n in range(5))
    assert rows(f"{functions} SELECT f5(order_id) FROM raw.orders WHERE order_id = 1") == [(33,)]


@on_duckdb
def test_an_aggregate_function_has_a_file_like_any_other(bench):
    site = Site(bench)
    function = f"CREATE OR REPLACE {FUNCTIONS['twice_sum']}"
    site.folder.write({"sql/udf/twice_sum.sql": function, "data/raw/orders.csv": ORDERS})
    totals = "SELECT customer, udf.twice_sum(amount) AS total FROM raw.orders GROUP BY customer"
    site.marts(totals=totals, shown=(totals, "mode: view"))
    assert nights(site, 2) == ["succeeded"]
    assert sorted(site.bench.rows("FROM marts.totals")) == [("ann", 70), ("bob", 30)]
    assert sorted(site.bench.rows("FROM marts.shown")) == [("ann", 70), ("bob", 30)]


def test_check_follows_an_aggregate_function(folder):
    function = f"CREATE OR REPLACE {FUNCTIONS['twice_sum']}"
    folder.write({"sql/udf/twice_sum.sql": function, "data/raw/orders.csv": ORDERS})
    assert folder.marts(m="SELECT udf.twice_sum(amount) AS n FROM raw.orders").cli("check").code == 0
    assert "no column amont" in folder.marts(m="SELECT udf.twice_sum(amont) AS n FROM raw.orders").cli("check").stdout
