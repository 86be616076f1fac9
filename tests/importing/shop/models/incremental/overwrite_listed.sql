{% set days = ['current_date()', 'date_sub(current_date(), interval 1 day)'] %}
{{ config(incremental_strategy='insert_overwrite', partition_by={'field': 'day', 'data_type': 'date'}, partitions=days) }}
select day, sum(n) as n from {{ ref('stg_events') }}
{% if is_incremental() %} where day in ({{ days | join(', ') }}) {% endif %}
group by day
