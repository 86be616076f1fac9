same:
  JSON_VALUE('{"a":10.50}', '$.a'): STRING 10.50
  JSON_VALUE('{"a b":{"c":"x\\"1"}}', '$."a b".c'): STRING x"1
  JSON_EXTRACT_SCALAR('{"a.b":true}', "$['a.b']"): STRING true
  JSON_VALUE('{"a":[1]}', '$.a'): STRING NULL
  JSON_VALUE('{"a":null}', '$.a'): STRING NULL
  JSON_VALUE(note, '$.a'): STRING NULL
  JSON_QUERY('{"a":[1, "x"]}', '$.a'): STRING [1,"x"]
  JSON_QUERY('{"a":null}', '$.a'): STRING NULL
  JSON_QUERY(JSON '{"a":1}', '$.a'): JSON 1
  JSON_QUERY_ARRAY('["a",{"b":1}]'): ARRAY<STRING> ["a", {"b":1}]
  JSON_VALUE_ARRAY('{"a":["x",1]}', '$.a'): ARRAY<STRING> [x, 1]
  JSON_VALUE_ARRAY('{"a":1}', '$.a') IS NULL: BOOL True
  SELECT SUM(CAST(JSON_VALUE(e, '$.n') AS INT64)) FROM UNNEST(JSON_QUERY_ARRAY('[{"n":1},{"n":2}]')) e: INT64 3
  SELECT STRING(j.a[0].b) FROM (SELECT PARSE_JSON('{"a":[{"b":"x"}]}') AS j): STRING x
  SELECT INT64(j['n']) FROM (SELECT JSON '{"n":4}' AS j): INT64 4
  SAFE.INT64(JSON '"4"'): INT64 NULL
  SAFE.PARSE_JSON(note) IS NULL: BOOL True
  JSON_TYPE(JSON '1.5'): STRING number
  TO_JSON_STRING(STRUCT(price, qty / 1 AS f, paid, tags, NULL AS n)): STRING {"price":"12.5","f":3,"paid":"2025-03-16T16:00:00.120Z","tags":["new","sale"],"n":null}
  TO_JSON_STRING(items): STRING [{"sku":"A","cost":"1.5"},{"sku":"B","cost":"2.5"}]
  TO_JSON_STRING(JSON '{"b":1,"a":2}'): STRING {"a":2,"b":1}
  TO_JSON(ship): JSON {"due":"2025-03-31","pref":"大阪府"}
  JSON_QUERY('{"a":[1.50,"2.0"]}', '$.a'): STRING [1.50,"2.0"]
  JSON_VALUE(JSON_QUERY_ARRAY('[{"yen":19.90}]')[0], '$.yen'): STRING 19.90
  JSON_VALUE("{'a':'x'}", '$.a'): STRING x
  SAFE.PARSE_JSON('[1,]') IS NULL: BOOL True
  PARSE_JSON('[1]')[-1] IS NULL: BOOL True
  LAX_INT64(JSON '"2.5"'): INT64 3
  LAX_FLOAT64(JSON 'true'): FLOAT64 NULL
  LAX_BOOL(JSON '"TRUE"'): BOOL True
  LAX_STRING(JSON '1e2'): STRING 100
  JSON_VALUE('{"a":1.50,"b":', '$.a'): STRING 1.50
  JSON_QUERY('{"a":[1],"b":x}', '$.a'): STRING [1]
  JSON_QUERY('{"a":[1,2', '$.a'): STRING NULL
  JSON_VALUE('{"a":NaN}', '$.a'): STRING NULL
  JSON_VALUE('{"b":NaN,"a":1}', '$.a'): STRING NULL
  JSON_VALUE('[5]', '$.0'): STRING 5
  JSON_VALUE(JSON '{"0":5}', '$[0]'): STRING 5
  CREATE TEMP FUNCTION f(path STRING) AS (JSON_VALUE('{"a/b":[7]}', path)); SELECT f('$."a/b"[0]'): STRING 7
  PARSE_JSON('{"b":1,"b":2,"a":1e20}'): JSON {"a":1e+20,"b":1}
  JSON_OBJECT('b', price, 'a', paid, 'b', 3): JSON {"a":"2025-03-16T16:00:00.120Z","b":12.5}
  SELECT JSON_OBJECT(key, value) FROM (SELECT 'a' AS key, 1 AS value): JSON {"a":1}
  JSON_OBJECT(tags, [2, 1]): JSON {"new":2,"sale":1}
  JSON_ARRAY(tags, NULL, ship): JSON [["new","sale"],null,{"due":"2025-03-31","pref":"大阪府"}]
  JSON_KEYS(JSON '{"b":{"c":1},"a":2}'): ARRAY<STRING> [a, b, b.c]
  JSON_KEYS(JSON '[{"a.x":[{"b":{"c":1}}]}]', 2, mode => 'lax'): ARRAY<STRING> ["a.x", "a.x".b]
  JSON_ARRAY_APPEND(JSON '{"a":[1],"b":null}', '$.a', tags, '$.b', 2): JSON {"a":[1,"new","sale"],"b":[2]}
  TO_JSON_STRING(MAKE_INTERVAL(1, 6, 15, 10, 0, 20)): STRING "P1Y6M15DT10H20S"
fails:
  BOOL(JSON '1'): no BOOL
  JSON_VALUE('{"a":1}', 'a'): a path that JSON_VALUE does not take
  JSON_OBJECT(tags, [1]): one key that is not NULL for each value
  PARSE_JSON('922337203685477580701'): a number that is too long
refused:
  TO_JSON_STRING(ship, TRUE): TO_JSON_STRING
  JSON_QUERY(JSON '[]', 'lax $.a'): a lax JSON path
