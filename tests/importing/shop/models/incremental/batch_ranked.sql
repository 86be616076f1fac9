{{ config(incremental_strategy='microbatch', event_time='day', begin='2025-02-25', batch_size='day', lookback=1, partition_by={'field': 'day', 'data_type': 'date', 'granularity': 'day'}) }}
-- Each batch ranks its own rows.
select day, kind, row_number() over (order by n, kind) as place from {{ ref('batch_daily') }}
