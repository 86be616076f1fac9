-- The prices as they are now. The mode keeps the earlier ones, with the dates on which each held.
SELECT sku, list_price, unit_cost
FROM staging.products
