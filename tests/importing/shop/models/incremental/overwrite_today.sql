{{ config(incremental_strategy='insert_overwrite', partition_by={'field': 'day', 'data_type': 'date'}) }}
select current_date() as day, count(*) as customers from {{ source('raw', 'customers') }}
