name: shop
profile: shop
flags: {send_anonymous_usage_stats: false}
models:
  shop:
    +materialized: table
    +meta: {owner: sales}
    staging: {+materialized: view}
    incremental: {+materialized: incremental, +tags: [nightly], +labels: {team: sales}}
