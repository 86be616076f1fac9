{{ config(incremental_strategy='microbatch', event_time='day', begin='2025-02-25', batch_size='month', partition_by={'field': 'day', 'data_type': 'date', 'granularity': 'month'}) }}
select date(happened_at) as day, sum(n) as n from {{ ref('stg_events') }} group by 1
