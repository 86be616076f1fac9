# A suite on a source runs once the source is ready, and guards every mart that reads it.
owner: merchandising
samples: true  # A product is nobody's secret, so alerts may quote its failing values.
expectations:
  - type: expect_column_values_to_be_unique
    kwargs: {column: sku}
  - type: expect_column_values_to_match_regex
    kwargs: {column: sku, regex: '^[A-Z]{3}-\d{3}$'}
  - type: expect_column_values_to_be_between
    kwargs: {column: list_price, min_value: 1}
  - type: expect_column_values_to_be_in_set
    kwargs: {column: category, value_set: [tops, bottoms, outerwear, shoes, accessories]}
    severity: warning  # A new category is worth a look, not a late report.
  - type: expect_table_row_count_to_be_between
    history: {within: 30%}  # of the median of the last 7 runs
