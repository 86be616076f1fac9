same:
  CAST(ARRAY_CONCAT([STRUCT(1 AS a, 2 AS b)], ARRAY(SELECT AS STRUCT 3 AS b, 4 AS a)) AS ARRAY<STRUCT<b INT64, a INT64>>)[1].b: INT64 3
  CASE STRUCT(1 AS a, 2 AS b) WHEN (SELECT AS STRUCT 1 AS b, 2 AS a) THEN 'y' ELSE 'n' END: STRING y
  NULLIF((SELECT AS STRUCT 1 AS a, 2 AS b), (SELECT AS STRUCT 1 AS b, 2 AS a)) IS NULL: BOOL True
  IFERROR(STRUCT(CAST(note AS INT64) AS a, 2 AS b), STRUCT(3 AS b, 4 AS a)).a: INT64 3
  LAG((SELECT AS STRUCT 1 AS a, 2 AS b), 1, (SELECT AS STRUCT 3 AS b, 4 AS a)) OVER (ORDER BY qty).a: INT64 3
  ARRAY_CONCAT([STRUCT(1 AS a, 2 AS b)], ARRAY(SELECT AS STRUCT 3 AS b, 4 AS a))[1].a: INT64 3
  CREATE TEMP FUNCTION f(s STRUCT<a INT64, b INT64>) AS (s.a); SELECT f(STRUCT(3 AS b, 4 AS a)): INT64 3
  ([STRUCT(1 AS a, 2 AS b), STRUCT(3 AS b, 4 AS a)][1].a): INT64 3
  ARRAY<STRUCT<a INT64, b DATE>>[(1, '2025-01-02')][0].b: DATE 2025-01-02
  IF(qty > 5, ship, ('x', day)).pref: STRING x
  STRUCT(1 AS a) = STRUCT(1 AS b): BOOL True
  (qty, NULL) = (3, 1): BOOL NULL
  (qty, note) != (4, NULL): BOOL True
  (qty, note) IN ((1, 'x'), (3, 'a_b')): BOOL True
  (qty, note) IN (SELECT AS STRUCT 3 AS x, 'a_b' AS y): BOOL True
  (qty, note) IN UNNEST([STRUCT(3 AS x, 'a_b' AS y)]): BOOL True
  ship[OFFSET(0)]: STRING 大阪府
  SELECT SUM(s.a) FROM (SELECT STRUCT(1 AS a) AS s UNION ALL SELECT STRUCT(2) UNION ALL SELECT STRUCT(4 AS b)): INT64 7
  IF(qty > 5, STRUCT('x' AS a, day AS b), ship).a: STRING 大阪府
  (CASE WHEN qty > 5 THEN STRUCT('x' AS a, day AS b) ELSE COALESCE(ship, NULL) END).a: STRING 大阪府
  ([STRUCT('x' AS a, day AS b), ship][1].a): STRING 大阪府
  SELECT MAX(s.n.a) FROM (SELECT STRUCT(STRUCT(1 AS a) AS n) AS s UNION ALL SELECT STRUCT(CAST(STRUCT(2) AS STRUCT<INT64>))): INT64 2
  SELECT COALESCE(NULLIF(a.ship, a.ship), IF(TRUE, b, NULL)).pref FROM shop.orders a, (SELECT note, day FROM shop.orders) b: STRING a_b
  SELECT ship = b FROM shop.orders a, (SELECT ship.pref AS x, ship.due AS y FROM shop.orders) b: BOOL True
  SELECT ship IS DISTINCT FROM b FROM shop.orders a, (SELECT ship.pref AS x, ship.due AS y FROM shop.orders) b: BOOL False
  STRUCT(STRUCT(qty, NULL) AS a) = STRUCT(STRUCT(3, NULL) AS b): BOOL NULL
  ('A', 1.5) IN UNNEST(items): BOOL True
  ship IN UNNEST(ARRAY(SELECT AS STRUCT ship.pref AS x, ship.due AS y)): BOOL True
  SELECT COUNT(*) FROM pairs.a JOIN pairs.b ON a.s = b.s AND a.s IN UNNEST(b.list): INT64 1
  SELECT COUNT(*) FROM pairs.a JOIN pairs.a AS b USING (s): INT64 1
  SELECT SUM(s.x) FROM (SELECT s FROM pairs.a UNION ALL SELECT s FROM pairs.b): INT64 2
  SELECT SUM(list[0].x) FROM (SELECT list FROM pairs.a UNION ALL SELECT list FROM pairs.b): INT64 2
  SELECT (a.list || b.list)[1].x FROM pairs.a, pairs.b: INT64 1
  SELECT (a.list || [STRUCT(5 AS y, 6 AS x)] || b.list)[1].x FROM pairs.a, pairs.b: INT64 5
  (1, (2, NULL)) IN (SELECT (1, (2, CAST(NULL AS INT64)))): BOOL NULL
  (1, IEEE_DIVIDE(0, 0)) = (1, IEEE_DIVIDE(0, 0)): BOOL False
refused:
  SELECT 1 FROM pairs.a JOIN pairs.b USING (s): Join with ON
  SELECT v FROM (SELECT a.s AS p, b.s AS q FROM pairs.a, pairs.b) UNPIVOT (v FOR n IN (p, q)): an UNPIVOT of structs
  STRUCT(1 AS a, 2 AS a): two fields
