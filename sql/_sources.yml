# What each source is, and when it counts as ready. Keys are names or globs, and rules merge key by key.
#
# The sample rows in data/ are from March 2025, so these rules pass on any day.
# The comments show what a shop with live data would write.

raw.*:
  owner: platform
  ready: exists
  poll: 10s
  # wait: 6h

raw.orders:
  description: One row for each order, from the tills and the online store
  columns:  # A mart's column that passes one of these on unchanged inherits its description.
    order_id: {description: The number on the receipt}
    customer_id: {description: The membership number}
    shop_id: {description: The shop that took the order}
    ordered_at: {description: When the order was placed}
    status: {description: paid or cancelled}
    items: {description: The lines of the order}
    items.sku: {description: The product's code}
    items.quantity: {description: Pieces bought}
    items.unit_price: {description: "The price paid for one piece, in yen"}
  ready:
    query: >-
      SELECT COUNT(*) > 0 FROM ops.load_log
      WHERE table_name = @table AND status = 'done'
  # With live data, add `AND loaded_on > @run_date`, or look at the rows themselves:
  # ready: {column: ordered_at}

raw.shops:
  description: The shops, and the online store
  columns:
    shop_name: {description: "The name on the shop's sign (店舗名)"}

raw.products:
  description: The products on sale
  owner: merchandising
  columns:
    sku: {description: The product's code}
    list_price: {description: "The price on the tag, in yen"}
    unit_cost: {description: "What one piece costs us, in yen"}

analytics.events_*:
  description: The web analytics export, with one table a day
  ready: exists
  # ready: {shard: "%Y%m%d"}
  # lag_days: 1
