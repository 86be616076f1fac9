-- The month to date. Each run replaces its own month, and earlier months stay.
SELECT DATE_TRUNC(day, MONTH) AS month, shop_id, SUM(orders) AS orders, SUM(sales) AS sales
FROM marts.shop_days
WHERE day BETWEEN DATE_TRUNC(@run_date, MONTH) AND @run_date
GROUP BY month, shop_id
