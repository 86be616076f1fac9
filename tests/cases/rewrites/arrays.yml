same:
  tags[0]: STRING new
  tags[ORDINAL(qty - 1)]: STRING sale
  tags[OFFSET(ARRAY_LENGTH(tags) - 1)]: STRING sale
  tags[SAFE_OFFSET(-2)]: STRING NULL
  tags[SAFE_ORDINAL(0)]: STRING NULL
  tags[OFFSET(NULL)]: STRING NULL
  CAST(NULL AS ARRAY<INT64>)[OFFSET(3)]: INT64 NULL
  items[OFFSET(1)].cost / 4: NUMERIC 0.625
  ARRAY_LAST(tags): STRING sale
  ARRAY_CONCAT(tags, NULL) IS NULL: BOOL True
  tags || ['x']: ARRAY<STRING> [new, sale, x]
  ARRAY_SLICE([1, 2, 3, 4], 1, -2): ARRAY<INT64> [2, 3]
  ARRAY_TO_STRING(['a', NULL], '-', '?'): STRING a-?
  GENERATE_ARRAY(0, 1, 0.5): ARRAY<FLOAT64> [0.0, 0.5, 1.0]
  GENERATE_ARRAY(qty, 1, -2): ARRAY<INT64> [3, 1]
  ARRAY(SELECT x FROM UNNEST(tags) x WHERE FALSE): ARRAY<STRING> []
  ARRAY(SELECT 1 UNION ALL SELECT 1): ARRAY<INT64> [1, 1]
  ([(SELECT 1), 2]): ARRAY<INT64> [1, 2]
  2 NOT IN UNNEST([1, NULL]): BOOL NULL
  SELECT ARRAY_AGG(qty) AS a FROM shop.orders WHERE FALSE: ARRAY<INT64> []
  SELECT o.tags FROM (SELECT 0 AS qty) LEFT JOIN shop.orders o USING (qty): ARRAY<STRING> []
  IF(qty > 5, tags, NULL) AS a: ARRAY<STRING> []
  ARRAY_TO_STRING([CAST(NULL AS STRING)], ',') = '': BOOL True
  ARRAY_TO_STRING(tags, note): STRING newa_bsale
  ARRAY((SELECT x FROM UNNEST(tags) x ORDER BY x DESC)): ARRAY<STRING> [sale, new]
  ([(SELECT 1 FROM UNNEST(tags) WHERE FALSE)][0]): INT64 NULL
  SELECT ARRAY_AGG(qty) FROM shop.orders WHERE FALSE: ARRAY<INT64> []
  SELECT SUM(a) FROM UNNEST(ARRAY<STRUCT<a INT64, b DATE>>[STRUCT(1, DATE '2025-01-01'), STRUCT(2, NULL)]): INT64 3
fails:
  tags[OFFSET(-1)]: no position -1
  tags[ORDINAL(qty)]: no position 3
  ARRAY_FIRST(ARRAY<INT64>[]): empty array
  SELECT [1, NULL] AS a: holds a NULL
  SELECT [STRUCT([1, NULL] AS b)] AS a: the array a.b holds a NULL
refused:
  ship[OFFSET(qty)]: position in a struct
