{{ config(incremental_strategy='microbatch', event_time='day', begin='2025-02-25', batch_size='day', lookback=2, partition_by={'field': 'day', 'data_type': 'date', 'granularity': 'day'}) }}
select date(happened_at) as day, kind, sum(n) as n from {{ ref('stg_events') }} group by 1, 2
