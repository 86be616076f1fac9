{{ config(incremental_strategy='insert_overwrite', partition_by={'field': 'day', 'data_type': 'date'}) }}
select day, id, n from {{ source('raw', 'landing') }}
{% if is_incremental() %} where day >= {{ days_ago(2) }} {% endif %}
