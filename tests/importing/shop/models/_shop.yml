sources:
  - name: raw
    tables:
      - name: events
        description: What the tills report.
        config:
          loaded_at_field: happened_at
          freshness: {error_after: {count: 30, period: hour}}
        columns:
          - {name: id, data_tests: [unique]}
      - name: customers
      - name: landing

snapshots:
  - name: by_timestamp
    relation: source('raw', 'customers')
    config: {unique_key: id, strategy: timestamp, updated_at: updated_at}
  - name: by_all_columns
    relation: source('raw', 'customers')
    config: {unique_key: id, strategy: check, check_cols: all, hard_deletes: invalidate}
  - name: by_one_column
    relation: source('raw', 'customers')
    config: {unique_key: id, strategy: check, check_cols: [tier], snapshot_meta_column_names: {dbt_valid_to: ended_at}}

models:
  - name: stg_events
    columns:
      - name: kind
        description: What happened.
        data_tests:
          - not_null
          - accepted_values: {arguments: {values: [sale, refund]}, config: {where: n < 1000}}
          - relationships: {arguments: {to: ref('kinds'), field: kind}, config: {severity: warn}}
      - name: n
        data_tests:
          - not_null: {config: {warn_if: "> 0", error_if: "> 1"}}
      - {name: gone, description: A column that it no longer has.}
  - name: append_by_max
    columns:
      - {name: id, data_tests: [unique, not_null]}

exposures:
  - {name: trading, label: Weekly trading, type: dashboard, url: bi.example.com/42, owner: {name: finance}, depends_on: [ref('totals')]}

unit_tests:
  - name: sales_are_weighted
    model: totals
    given:
      - {input: ref('kinds'), format: csv, rows: "kind,code,weight\nsale,7,1.5"}
      - {input: ref('sales'), rows: [{kind: sale, n: 2, day: 2025-03-01}, {kind: sale, n: 4}]}
    expect:
      rows: [{kind: sale, total: 9}]
