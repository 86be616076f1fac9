select id, day from {{ ref('stg_events') }}
where day {% if is_incremental() %} = {{ days_ago(1) }} {% else %} < current_date() {% endif %}
