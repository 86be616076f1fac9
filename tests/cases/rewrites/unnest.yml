same:
  SELECT SUM(cost) FROM shop.orders, UNNEST(items): NUMERIC 4
  SELECT SUM(items.cost) FROM shop.orders CROSS JOIN UNNEST(items) AS items: NUMERIC 4
  SELECT SUM(cost) FROM shop.orders o, o.items: NUMERIC 4
  SELECT MAX(tags) FROM shop.orders, UNNEST(tags) AS tags: STRING sale
  SELECT COUNT(*) FROM shop.orders, UNNEST(items), UNNEST([STRUCT(1 AS n)]) WHERE n = 1 AND sku = 'A': INT64 1
  SELECT i.sku FROM shop.orders, UNNEST(items) i WITH OFFSET WHERE offset = 1 GROUP BY sku: STRING B
  SELECT i IS NULL FROM shop.orders LEFT JOIN UNNEST(items) i WITH OFFSET n ON i.sku = 'Z': BOOL True
  SELECT TO_JSON_STRING(r) FROM (SELECT * FROM UNNEST([STRUCT(5 AS a)]) WITH OFFSET AS n) r: STRING {"a":5,"n":0}
  SELECT i.* EXCEPT (cost) FROM shop.orders, UNNEST(items) i WITH OFFSET ORDER BY offset LIMIT 1: STRING A
  SELECT * FROM UNNEST(['a']): STRING a
  SELECT n FROM shop.orders, UNNEST(items) JOIN (SELECT 'B' AS sku, 9 AS n) USING (sku): INT64 9
  (SELECT STRING_AGG(x ORDER BY n DESC) FROM UNNEST(tags) x WITH OFFSET n): STRING sale,new
  (SELECT SUM(items.cost) FROM UNNEST(items) items): NUMERIC 4
  EXISTS(SELECT 1 FROM UNNEST(items) WHERE cost < qty AND sku IN UNNEST(['B'])): BOOL True
  SELECT SUM(y) FROM UNNEST([STRUCT([1, 2] AS ys), STRUCT([4])]) x, UNNEST(x.ys) y: INT64 7
refused:
  SELECT x FROM UNNEST(ARRAY_TRANSFORM([1], e -> e + 1)) x: whose type is not known
