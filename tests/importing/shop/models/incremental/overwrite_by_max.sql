{{ config(incremental_strategy='insert_overwrite', partition_by={'field': 'day', 'data_type': 'date'}) }}
select day, count(*) as events from {{ ref('stg_events') }}
{% if is_incremental() %} where day >= date_sub(_dbt_max_partition, interval 1 day) {% endif %}
group by day
