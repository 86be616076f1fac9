same:
  CREATE TEMP FUNCTION half(x ANY TYPE) AS (x / 2); SELECT CONCAT(half(price), ' ', half(qty + 1)) FROM shop.orders: STRING 6.25 2
  CREATE TEMP FUNCTION next(d DATE) AS (d + 1); CREATE TEMP FUNCTION twice(d DATE) AS (next(next(d))); SELECT DATE_TRUNC(twice(day), ISOWEEK) FROM shop.orders: DATE 2025-03-17
  CREATE TEMP FUNCTION cost_of(rows_ ANY TYPE, wanted STRING) AS ((SELECT cost FROM UNNEST(rows_) WHERE sku = wanted)); SELECT cost_of(items, 'B') FROM shop.orders: NUMERIC 2.5
  CREATE TEMP FUNCTION pick(xs ANY TYPE, k STRING) AS ((SELECT cost FROM UNNEST(xs) WHERE sku = k)); SELECT pick(items, sku) FROM (SELECT items, 'B' AS sku FROM shop.orders): NUMERIC 2.5
  CREATE TEMP FUNCTION f(x FLOAT64) RETURNS FLOAT64 AS (x * 2); SELECT f(qty + 1) FROM shop.orders GROUP BY f(qty + 1): FLOAT64 8.0
  SAFE.SUBSTR(note, 1, -qty): STRING NULL
  SAFE.DATE(2025, 2, qty * 10): DATE NULL
  SAFE.PARSE_DATE('%F', MAX(note)): DATE NULL
  SAFE.FORMAT_DATE('%Y', day): STRING 2025
  SAFE.DATE_ADD(day, INTERVAL qty DAY): DATE 2025-03-19
  SAFE.TIMESTAMP(note): TIMESTAMP NULL
  IFERROR(price / (qty - 3), 0.1): NUMERIC 0.1
  IFERROR(NULLIFZERO(qty - 3), 1): INT64 NULL
  ISERROR(CAST(note AS DATE)): BOOL True
  ZEROIFNULL(NULLIFERROR(LENGTH(tags[qty]))): INT64 0
  SELECT COUNT(*) FROM shop.orders TABLESAMPLE SYSTEM (100 PERCENT): INT64 1
  CREATE TEMP FUNCTION f(x INT64) AS (1 / x); SELECT SAFE.f(qty - 3) FROM shop.orders: FLOAT64 NULL
fails:
  SAFE.LN(1 / (qty - 3)): division by zero
refused:
  SAFE.NET.HOST(note): NET.HOST
  IFERROR(IF(qty > 1, ERROR('no'), 1), 0): IFERROR around ERROR
  SELECT * FROM ML.PREDICT(MODEL models.m, TABLE shop.orders): ML.PREDICT
  SELECT * FROM ML.FORECAST(MODEL models.m, STRUCT(3 AS horizon)): ML.FORECAST
  SELECT * FROM AI.GENERATE_TEXT(MODEL models.m, TABLE shop.orders): AI.GENERATE_TEXT
  AI.GENERATE('x'): AI.GENERATE
  ML.DISTANCE([1.0], [2.0]): ML.DISTANCE
  SELECT * FROM VECTOR_SEARCH(TABLE shop.orders, 'tags', TABLE shop.orders): VECTOR_SEARCH
  SELECT * FROM GAP_FILL(TABLE shop.orders, ts_column => 'day', bucket_width => INTERVAL 1 DAY): GAP_FILL
  CREATE TEMP FUNCTION f(x INT64) RETURNS INT64 LANGUAGE js AS 'return x'; SELECT f(1): f, which is written in JavaScript
  util.clean(note): the persistent function util.clean
  util.upper(note): the persistent function util.upper
  (`shop-prod.util.clean`(note)): the persistent function shop-prod.util.clean
  SELECT * FROM util.rows_of(1): the table function util.rows_of
  HLL_COUNT.INIT(qty): HLL_COUNT.INIT
  NET.HOST(note): NET.HOST
  ST_GEOGPOINT(1, 2): ST_GEOGPOINT
  COLLATE(note, 'und:ci'): COLLATE
  SELECT * FROM shop.orders FOR SYSTEM_TIME AS OF CURRENT_TIMESTAMP(): SYSTEM_TIME
  IFERROR(1 / SUM(qty), 0): IFERROR around an aggregate
  JSON_STRIP_NULLS(JSON '[null]'): JSON_STRIP_NULLS
  JSON_CONTAINS(JSON '[[1]]', JSON '1'): JSON_CONTAINS
  SELECT * FROM EXTERNAL_QUERY('us.shop', 'SELECT 1'): EXTERNAL_QUERY
  AEAD.ENCRYPT(b'k', note, 'a'): AEAD.ENCRYPT
  SAFE.AEAD.DECRYPT_STRING(b'k', b'c', 'a'): AEAD.DECRYPT_STRING
  KEYS.NEW_KEYSET('AEAD_AES_GCM_256'): KEYS.NEW_KEYSET
  DETERMINISTIC_ENCRYPT(b'k', note, 'a'): DETERMINISTIC_ENCRYPT
  MEDIAN(qty): MEDIAN
  list_value(1): LIST_VALUE
