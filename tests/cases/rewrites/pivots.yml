same:
  SELECT total_a_b FROM (SELECT note, qty FROM shop.orders) PIVOT (SUM(qty) AS total, COUNT(*) AS n FOR note IN ('a_b', 'c')): INT64 3
  SELECT p._3 / 4 FROM (SELECT qty, price FROM shop.orders) PIVOT (SUM(price) FOR qty IN (3, 4)) AS p: NUMERIC 3.125
  SELECT n_other FROM shop.orders PIVOT (COUNT(*) n FOR note IN ('c' AS other)): INT64 0
  SELECT TO_JSON_STRING(u) FROM (SELECT 1 AS id, 5 AS jan) UNPIVOT (n FOR month IN (jan)) u: STRING {"id":1,"n":5,"month":"jan"}
  SELECT month FROM (SELECT 5 AS jan) UNPIVOT (n FOR month IN (jan AS 1)): INT64 1
  SELECT COUNT(*) FROM (SELECT 5 AS a, NULL AS b) UNPIVOT INCLUDE NULLS (n FOR k IN (a AS 'x y', b AS 'z')) WHERE k IN ('x y', 'z'): INT64 2
  SELECT y FROM (SELECT 1 a, 2 b, 3 c, 4 d) UNPIVOT ((x, y) FOR k IN ((a, b) AS 'p', (c, d) AS 'q')) WHERE k = 'q': INT64 4
  SELECT COUNT(*) FROM (SELECT 1 a, NULL b, NULL c, NULL d) UNPIVOT ((x, y) FOR k IN ((a, b), (c, d))): INT64 1
  SELECT _12_point_5 FROM (SELECT qty, price FROM shop.orders) PIVOT (SUM(qty) FOR price IN (NUMERIC '12.50')): INT64 3
  SELECT _2025_03_16 FROM (SELECT qty, day FROM shop.orders) PIVOT (SUM(qty) FOR day IN ('2025-03-16')): INT64 3
  SELECT due FROM (SELECT ship, qty, 7 AS due FROM shop.orders) PIVOT (MAX(ship.due) FOR qty IN (3)): INT64 7
  SELECT x FROM (SELECT 1 AS a) UNPIVOT (n FOR k IN (a)) PIVOT (SUM(n) FOR k IN ('a' AS x)): INT64 1
refused:
  SELECT * FROM (SELECT qty, paid FROM shop.orders) PIVOT (SUM(qty) FOR paid IN (TIMESTAMP '2025-01-01')): whose columns are not known
