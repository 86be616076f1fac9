same:
  IEEE_DIVIDE(1, 0) * 2 - rate: FLOAT64 inf
  SELECT rate * 2 + COUNT(*) FROM shop.orders GROUP BY rate * 2: FLOAT64 2.0
fails:
  1e308 * qty: overflows FLOAT64
  (1e308 + 1e308 * (rate + rate)) * 0: overflows FLOAT64
