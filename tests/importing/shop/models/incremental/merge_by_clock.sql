{{ config(unique_key=['day', 'kind']) }}
select day, kind, sum(n) as n from {{ ref('stg_events') }}
{% if is_incremental() %} where day >= date(timestamp_sub(current_timestamp(), interval 2 day)) {% endif %}
group by day, kind
