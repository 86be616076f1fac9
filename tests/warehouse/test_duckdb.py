import threading

import pytest

from martflow.problems import WarehouseError
from martflow.state.receipts import Stamp
from martflow.warehouse.protocol import Query
from martflow.warehouse.stop import Stop, StoppedError, TimedOutError
from tests.helpers import DAY, ENDLESS, finish


def build(folder, name="m", stop=None):
    with folder.warehouse() as warehouse:
        warehouse.build(folder.load().marts[f"shop-prod.marts.{name}"], Stamp("table", DAY), None, stop or Stop())


def test_a_reader_sees_only_whole_versions_while_a_mart_is_rebuilt(folder):
    build(folder.marts(m="SELECT n FROM UNNEST(GENERATE_ARRAY(1, 5000)) AS n"))
    mart, seen, done = folder.load().marts["shop-prod.marts.m"], [], threading.Event()
    with folder.warehouse() as warehouse:

        def read():
            while not done.is_set():
                try:
                    seen.append(warehouse.query(Query("SELECT COUNT(*) FROM marts.m"), Stop()).values[0][0])
                except WarehouseError as error:
                    seen.append(str(error))

        reader = threading.Thread(target=read)
        reader.start()
        for _ in range(30):
            warehouse.build(mart, Stamp("table", DAY), None, Stop())
        done.set()
        reader.join()
    assert set(seen) == {5000}


def test_a_query_is_interrupted_by_its_time_limit_or_a_stop_and_the_old_table_stays(folder):
    build(folder.marts(m="SELECT 1 AS n"))
    folder.marts(m=ENDLESS)
    with pytest.raises(TimedOutError):
        build(folder, stop=Stop().within(0.5))
    stop = Stop()
    threading.Timer(0.5, stop.request).start()
    with pytest.raises(StoppedError):
        build(folder, stop=stop)
    assert folder.rows("SELECT * FROM marts.m") == [(1,)]


def test_a_second_process_is_told_that_the_database_is_busy(folder):
    with folder.marts(m="SELECT 1 AS n").warehouse():
        result = finish(folder.start("run"))
    assert result.code == 2
    assert "is in use by process" in result.stderr


def test_an_error_points_into_the_analysts_file(folder):
    folder.write({"data/raw/orders.csv": "amount\n1\n"})
    with pytest.raises(WarehouseError, match=r"^sql/m.sql:3:3: .*amont.*amount"):
        build(folder.marts(m="-- amont\nSELECT\n  amont\nFROM raw.orders"))
    with pytest.raises(WarehouseError, match=r"^sql/m.sql:1:15: no table raw.Orders. Did you mean raw.orders\?"):
        build(folder.marts(m="SELECT * FROM raw.Orders"))


def test_marts_that_differ_only_in_case_do_not_overwrite_each_other(folder):
    with pytest.raises(WarehouseError, match="differ only in case"):
        build(folder.marts(m="SELECT 1 AS n").write({"sql/marts/M.sql": "SELECT 2 AS n"}))


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT * FROM `web.hits_*` ORDER BY n", [(1, None), (2, "x")]),
        ("SELECT * FROM `web.hits_*` WHERE _TABLE_SUFFIX = '02'", [(2, "x")]),
        ("SELECT h.*, h._table_suffix AS s FROM `web.hits_0*` AS h ORDER BY n LIMIT 1", [(1, None, "1")]),
        ("SELECT PARSE_DATE('%d', MAX(_TABLE_SUFFIX)) + MAX(n) AS d FROM `web.hits_*`", [("1970-01-04",)]),
        ("SELECT goal FROM `shop-prod.raw.sales` JOIN `sales.targets` USING (id)", [(7,)]),
        ("SELECT x, i FROM (SELECT [5, 6] AS xs) AS o, o.xs AS x WITH OFFSET AS i ORDER BY i", [(5, 0), (6, 1)]),
        ("SELECT DATE_SUB(@run_date, INTERVAL 1 DAY) AS d, '@run_date' AS t", [("2025-03-09", "@run_date")]),
        ("SELECT 1.5 AS f, CAST('0.006734' AS NUMERIC) AS n", [(1.5, "0.006734")]),
        ("DECLARE a INT64 DEFAULT 2; DECLARE b DEFAULT a * 3; SELECT b, id + a AS c FROM raw.sales", [(6, 3)]),
        ("DECLARE id INT64 DEFAULT 9; SELECT id, (SELECT id) AS inner_id FROM raw.sales", [(1, 1)]),
        ("DECLARE s DEFAULT STRUCT(4 AS n); SELECT s.n AS v", [(4,)]),
        ("DECLARE d DATE DEFAULT @run_date; SELECT d FROM raw.sales WHERE d > '2025-01-01'", [("2025-03-10",)]),
        ("CREATE TEMP FUNCTION nvl(x ANY TYPE) AS (x + 1); SELECT nvl(id) AS v FROM raw.sales", [(2,)]),
        (
            "CREATE TEMP FUNCTION goal_of(k INT64) RETURNS STRING AS "
            "((SELECT CAST(goal AS STRING) FROM sales.targets WHERE id = k)); SELECT goal_of(1) AS v",
            [("7",)],
        ),
        ("SELECT column_name, data_type FROM raw.INFORMATION_SCHEMA.COLUMNS", [("id", "INT64")]),
    ],
)
def test_bigquery_sql_builds_locally(folder, sql, rows):
    folder.write(
        {
            "data/web/hits_01.csv": "n\n1\n",
            "data/web/hits_02.csv": "n,added\n2,x\n",
            "data/raw/sales.csv": "id\n1\n",
            "data/sales/targets.csv": "id,goal\n1,7\n",
        }
    )
    build(folder.marts(m=sql))
    assert folder.rows("SELECT * FROM marts.m") == rows
