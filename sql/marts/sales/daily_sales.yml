description: Sales per day and shop
owner: sales-analytics
tags: [finance]
timeout: 30m
columns:
  order_date: {description: "The day of the order, in shop time"}
  orders: {description: Paid orders}
  sales: {description: "What customers paid, in yen, before returns"}
